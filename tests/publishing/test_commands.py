import pytest
from click.testing import CliRunner

from tests.support.publishing import Published, altered, serving, write_version
from unhaze.models.releases import keys
from unhaze.models.repository import ModelRepository
from unhaze.storage import LocalStorage, StorageUnavailableError
from unhaze_cli.main import main


def models(*arguments, status=0):
    result = CliRunner().invoke(main, ["models", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_a_key_is_private_and_never_replaced(tmp_path):
    models("keygen", tmp_path / "key")
    secret = (tmp_path / "key").read_bytes()
    assert (tmp_path / "key").stat().st_mode & 0o077 == 0
    assert "never replaced" in models("keygen", tmp_path / "key", status=1)
    assert (tmp_path / "key").read_bytes() == secret


def test_the_wrong_half_of_a_key_is_named(published, tmp_path):
    assert "without .pub" in models("rollback", published.location, "--key", published.trust, status=1)
    output = models(
        "sync", "--from", published.location, "--trust", published.key, "--to", tmp_path, status=1
    )
    assert "ends in .pub" in output


def test_each_release_and_each_rollback_has_a_higher_number(anywhere, tmp_path):
    common = anywhere.location, "--key", anywhere.key
    two, dunet = write_version(tmp_path / "two", 2), write_version(tmp_path / "dunet", 1, "dunet")
    assert "release 2: fast version 2" in models("publish", *common, "--from", two)
    assert "release 2: " in models("publish", *common, "--from", two)
    assert "release 3: fast version 2, dunet version 1" in models("publish", *common, "--from", dunet)
    assert models("rollback", *common).endswith("release 4: fast version 2\n")
    assert models("rollback", *common).endswith("release 5: fast version 1\n")
    assert "no earlier release" in models("rollback", *common, status=1)


def test_a_version_number_is_never_given_to_other_files(published, tmp_path):
    other = write_version(tmp_path / "other", 1, levels=11)
    output = models("publish", published.location, "--key", published.key, "--from", other, status=1)
    assert "published with other files" in output


def test_what_a_file_manager_leaves_behind_is_not_a_change(published):
    (published.folder / "made-fast-1/fast-field/1/.DS_Store").write_text("x")
    assert published.publish(1).sequence == 1


def test_a_model_that_fails_its_reference_is_not_published(published, tmp_path):
    drifting = write_version(tmp_path / "drifting", 2, levels=30)
    output = models("publish", published.location, "--key", published.key, "--from", drifting, status=1)
    assert "from its reference" in output
    assert published.manifest().sequence == 1


@pytest.mark.parametrize("writes", range(4))
def test_a_publisher_that_is_cut_off_changes_nothing_and_can_go_on(published, follow, monkeypatch, writes):
    write, allowed = LocalStorage.write, iter(range(writes))

    def failing(*arguments):
        if next(allowed, None) is None:
            raise StorageUnavailableError("the link is down")
        write(*arguments)

    with monkeypatch.context() as patch, pytest.raises(StorageUnavailableError):
        patch.setattr(LocalStorage, "write", failing)
        published.publish(2)
    assert serving(follow(published)) == 1
    published.publish(2)
    assert serving(follow(published)) == 2


def test_a_rollback_to_altered_files_is_refused_until_they_are_published_again(published):
    network = published.publish(2).versions["fast"][1]["model.onnx"].name
    published.storage.write(network, altered(published.storage.read(network)))
    assert "missing or altered" in models("rollback", published.location, "--key", published.key, status=1)
    assert published.publish(1).defaults() == {"fast": 1}
    assert (
        published.storage.read(network)
        == (published.folder / "made-fast-1/fast-field/1/model.onnx").read_bytes()
    )


def test_keys_change_only_by_naming_the_earlier_one(published, follow, tmp_path):
    new = keys.generate(tmp_path / "new")
    arguments = (
        "publish",
        published.location,
        "--key",
        tmp_path / "new",
        "--from",
        published.folder / "made-fast-1",
    )
    assert "--trust" in models(*arguments, status=1)
    assert "release 2" in models(*arguments, "--trust", published.trust)
    both = tmp_path / "both.pub"
    both.write_bytes(published.trust.read_bytes() + new.read_bytes())
    assert follow(published, trust=(both,)).sequence == 2


@pytest.mark.parametrize(("keep", "held"), [((), [1, 2, 3]), (("--keep", 2), [2, 3]), (("--keep", 0), [3])])
def test_sync_holds_older_versions_for_jobs(published, tmp_path, keep, held):
    published.publish(2)
    published.publish(3)
    models("sync", "--from", published.location, "--trust", published.trust, "--to", tmp_path / "copy", *keep)
    assert ModelRepository(tmp_path / "copy/repository").versions("fast") == held


def test_sync_takes_the_rollback_of_a_spoilt_version_and_leaves_that_one_out(published, tmp_path):
    sync = "sync", "--from", published.location, "--trust", published.trust, "--to", tmp_path / "copy"
    published.publish_spoilt(2, altered)
    assert "not what the manifest says" in models(*sync, status=1)
    published.publisher.rollback()
    assert "release 3" in models(*sync)
    assert ModelRepository(tmp_path / "copy/repository").versions("fast") == [1]


def test_the_packaged_models_arrive_file_for_file(tmp_path):
    base, packaged = Published(tmp_path), ModelRepository().root
    models("publish", base.location, "--key", base.key)
    models("sync", "--from", base.location, "--trust", base.trust, "--to", tmp_path / "copy")
    there, here = (
        {path.relative_to(root): path.read_bytes() for path in root.glob("*/**/*") if path.is_file()}
        for root in (packaged, tmp_path / "copy/repository")
    )
    assert here == there
