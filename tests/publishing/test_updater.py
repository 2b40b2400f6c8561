import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.publishing import Published, altered, halved, serving, write_version
from tests.support.servers import wait_for
from unhaze.deployment import ModelSettings
from unhaze.errors import InvalidOptionError, TemporaryError, UnknownModelError
from unhaze.models.releases import keys, publish, updater
from unhaze.models.releases.errors import AlteredFileError, SignatureError
from unhaze.models.releases.live_repository import LiveRepository
from unhaze.models.releases.local import LocalCopy
from unhaze.models.releases.retries import Retries
from unhaze.models.repository import ModelRepository
from unhaze.storage import MissingFileError


def test_a_release_is_warm_before_it_serves_and_a_rollback_returns(anywhere, follow):
    dehazer = follow(anywhere)
    anywhere.publish(2)
    assert serving(dehazer) == 1
    dehazer.updater.poll()
    assert 2 in [model.version for model in dehazer.loaded.models()]
    assert (serving(dehazer), dehazer.sequence) == (2, 2)
    anywhere.publisher.rollback()
    dehazer.updater.poll()
    assert (serving(dehazer), serving(dehazer, version=2), dehazer.sequence) == (1, 2, 3)
    assert [model.version for model in dehazer.repository.models()] == [1]


@pytest.mark.parametrize(
    ("spoil", "code"),
    [(halved, "incomplete_file"), (altered, "altered_file"), (lambda data: data * 2, "altered_file")],
)
def test_a_spoilt_version_never_serves_until_it_is_mended(anywhere, follow, spoil, code):
    dehazer = follow(anywhere)
    anywhere.publish_spoilt(2, spoil)
    for _ in range(2):
        dehazer.updater.poll()
    assert (serving(dehazer), dehazer.updater.error.code) == (1, code)
    assert dehazer.loaded.refusals() == {("", code): 1}
    with pytest.raises(type(dehazer.updater.error)):
        serving(dehazer, version=2)
    anywhere.publish(2)
    assert serving(follow(anywhere)) == 2


def test_a_request_pinned_to_a_packaged_version_outlasts_the_first_release(published, tmp_path):
    copy, packaged = LocalCopy(tmp_path / "copy"), ModelRepository(write_version(tmp_path / "packaged", 5))
    repository = LiveRepository(copy, packaged, None, lambda: None)
    pinned = repository.resolve("fast")
    repository.release = copy.update(published.manifest(), published.source, lambda model: None)
    assert repository.resolve("fast").version == 1
    assert repository.resolve("fast", 5) == pinned


def test_a_forged_or_replayed_manifest_leaves_the_old_model_serving(published, follow):
    first = published.storage.read("manifest.json")
    published.publish(2)
    dehazer = follow(published)
    published.edit_manifest('"sequence":2', '"sequence":3')
    dehazer.updater.poll()
    published.storage.write("manifest.json", first)
    dehazer.updater.poll()
    assert dehazer.loaded.refusals() == {("", "bad_signature"): 1, ("", "replayed_manifest"): 1}
    assert serving(dehazer) == serving(follow(published)) == 2


def test_a_signed_version_that_drifts_here_is_refused_and_counted(published, follow, tmp_path, monkeypatch):
    dehazer = follow(published)
    monkeypatch.setattr(publish, "verify_on_cpu", lambda model: None)
    published.publisher.publish(ModelRepository(write_version(tmp_path / "drifting", 2, levels=30)))
    dehazer.updater.poll()
    assert serving(dehazer) == 1
    assert dehazer.loaded.refusals() == {("fast", "model_output_invalid"): 1}
    published.publish(3)
    dehazer.updater.poll()
    assert (serving(dehazer), dehazer.updater.error) == (3, None)


def test_with_nothing_verified_a_start_fails_rather_than_serve_other_models(published, follow, tmp_path):
    with pytest.raises(SignatureError):
        follow(published, trust=(keys.generate(tmp_path / "other"),))
    with pytest.raises(MissingFileError, match="nothing is published"):
        follow(published, models=str(tmp_path / "mistyped"))


def test_a_restart_needs_no_source_and_mends_a_damaged_file(published, follow, tmp_path):
    follow(published)
    shutil.rmtree(published.location)
    network = tmp_path / "copy/repository/fast-field/1/model.onnx"
    sound = network.read_bytes()
    network.write_bytes(altered(sound))
    assert serving(follow(published)) == 1
    assert network.read_bytes() == sound


def test_a_release_that_no_longer_loads_gives_way_to_the_one_before(published, follow, tmp_path):
    follow(published)
    network = published.publish(2).versions["fast"][2]["model.onnx"]
    follow(published)
    for path in ("repository/fast-field/2/model.onnx", network.name):
        (tmp_path / "copy" / path).write_bytes(b"")
    assert serving(follow(published, models=None)) == 1


def test_a_device_serves_its_own_models_until_another_process_has_synced(published, follow, tmp_path):
    own = write_version(tmp_path / "own", 5)
    device = follow(published, models=None, wait_for_source=False, repository=own, poll_seconds=0.02)
    assert (serving(device), device.sequence) == (5, None)
    follow(published)
    wait_for(lambda: serving(device) == 1)


def test_a_replica_serves_any_published_version_ahead_of_it_or_behind(published, follow):
    published.publish(2)
    replica = follow(published)
    published.publish(3)
    assert [serving(replica, version=version) for version in (3, 1, None)] == [3, 1, 2]
    for options in ({"version": 4}, {"model": "../fast"}, {"model": "../fast", "version": 1}):
        with pytest.raises(UnknownModelError):
            serving(replica, **options)


def test_versions_are_pruned_only_when_no_job_names_them(published, follow, tmp_path, monkeypatch):
    def database_is_away():
        raise TemporaryError

    monkeypatch.setattr(updater, "IDLE_SECONDS", 0)
    dehazer, on_disk = follow(published), ModelRepository(tmp_path / "copy/repository")
    dehazer.keep(lambda: {("fast", 1)})
    for version in (2, 3, 4):
        published.publish(version)
        dehazer.updater.poll()
    assert on_disk.versions("fast") == [1, 3, 4]
    dehazer.keep(database_is_away)
    dehazer.updater.poll()
    assert on_disk.versions("fast") == [1, 3, 4]
    dehazer.keep(set)
    dehazer.updater.poll()
    assert on_disk.versions("fast") == [3, 4]
    assert [model.version for model in dehazer.loaded.models()] == [4]


def test_replicas_share_one_copy(published, follow):
    with ThreadPoolExecutor(4) as threads:
        replicas = list(threads.map(lambda _: follow(published), range(4)))
        for version in (2, 3, 4):
            published.publish(version)
            list(threads.map(lambda replica: replica.updater.poll(), replicas))
            assert [(serving(r), r.updater.error) for r in replicas] == [(version, None)] * 4
    assert serving(replicas[0], version=1) == 1


def test_a_refused_release_is_tried_less_and_less_often():
    now, tries = [0], []

    def refuse():
        tries.append(now[0])
        raise AlteredFileError

    retries = Retries(lambda: now[0])
    for now[0] in range(20):
        with pytest.raises(AlteredFileError):
            retries.attempt("release 2", refuse)
    assert tries == [0, 1, 3, 7, 15]


def test_settings_pickle_and_refuse_what_cannot_work(tmp_path):
    settings = Published(tmp_path).settings(tmp_path)
    assert pickle.loads(pickle.dumps(settings)) == settings
    for wrong in ({"models": "s3://b", "copy_dir": tmp_path}, {"triton": "localhost:1", "provider": "cuda"}):
        with pytest.raises(InvalidOptionError):
            ModelSettings(**wrong)
