import errno
import os
import shutil
from pathlib import Path

import pytest

from tests.support.publishing import serving
from unhaze.errors import ModelError
from unhaze.models.providers import verify_on_cpu
from unhaze.models.releases.local import LocalCopy
from unhaze.models.repository import ModelRepository
from unhaze.storage import StorageUnavailableError


class Link:
    """A source that notes what it sends, and stalls halfway through the file named `stalls`."""

    def __init__(self, source, stalls=None):
        self.location, self.source, self.stalls, self.sent = source.location, source, stalls, {}

    def read(self, name, start=0):
        data = b"".join(self.source.read(name, start))
        self.sent[name] = len(data) // 2 if name == self.stalls else len(data)
        yield data[: self.sent[name]]
        if name == self.stalls:
            raise StorageUnavailableError("the link stalled")


def update(root, repository, source=None, check=verify_on_cpu, **choices):
    return LocalCopy(root).update(repository.manifest(), source or repository.source, check, **choices)


def in_force(root):
    return LocalCopy(root).releases()[0].defaults


@pytest.mark.parametrize("garbled", [False, True])
def test_a_stalled_download_resumes_and_takes_only_what_changed(anywhere, tmp_path, garbled):
    copy = tmp_path / "copy"
    update(copy, anywhere)
    files = anywhere.publish(2).versions["fast"][2]
    network = files["model.onnx"]
    first, second = Link(anywhere.source, network.name), Link(anywhere.source)
    with pytest.raises(StorageUnavailableError):
        update(copy, anywhere, first)
    assert in_force(copy) == {"fast": 1}
    if garbled:  # as a power cut can leave a file's last blocks
        next(copy.glob("blobs/*.part")).write_bytes(bytes(network.size // 2))
    assert update(copy, anywhere, second).defaults == {"fast": 2}
    assert second.sent[network.name] == network.size - (0 if garbled else network.size // 2)
    assert {*first.sent, *second.sent} == {blob.name for blob in files.values()}


def test_a_source_has_nothing_past_the_end_of_a_file(anywhere):
    size = anywhere.storage.stat("manifest.json").size
    assert b"".join(anywhere.source.read("manifest.json", size - 1)) == b"}"
    assert list(anywhere.source.read("manifest.json", size)) == []


def at_each_step(monkeypatch, action):
    """Call `action` before every operation that changes or flushes a file."""
    inside = []

    def wrap(original):
        def step(*arguments, **options):
            if not inside:
                inside.append(True)
                try:
                    action()
                finally:
                    inside.clear()
            return original(*arguments, **options)

        return step

    for owner, name in [(os, "fsync"), *((Path, name) for name in ("replace", "rename", "unlink", "mkdir"))]:
        monkeypatch.setattr(owner, name, wrap(getattr(owner, name)))


def test_a_kill_at_any_step_leaves_a_whole_model_and_an_update_that_finishes(
    published, follow, tmp_path, monkeypatch
):
    copy, remains = tmp_path / "copy", []
    for version in (1, 2, 3):
        published.publish(version)
        if version < 3:
            update(copy, published)
    with monkeypatch.context() as patch:
        at_each_step(patch, lambda: remains.append(shutil.copytree(copy, tmp_path / f"cut-{len(remains)}")))
        update(copy, published)
        LocalCopy(copy).prune()
    seen = []
    for root in remains:
        assert all(len(list(folder.iterdir())) == 3 for folder in root.glob("repository/*/[0-9]"))
        seen.append(serving(follow(published, root.name, models=None)))
        update(root, published)
        LocalCopy(root).prune()
        assert ModelRepository(root / "repository").versions("fast") == [2, 3]
        assert not [*root.rglob("*.part")]
    assert seen == sorted(seen) and set(seen) == {2, 3}


def test_a_full_disk_at_any_step_leaves_a_whole_model(published, follow, tmp_path, monkeypatch):
    update(tmp_path / "start", published)
    published.publish(2)
    for steps in range(200):
        copy, allowed = shutil.copytree(tmp_path / "start", tmp_path / f"full-{steps}"), iter(range(steps))

        def fill(allowed=allowed):
            if next(allowed, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            at_each_step(patch, fill)
            try:
                update(copy, published)
                break
            except StorageUnavailableError as error:
                assert "No space" in str(error)
        assert serving(follow(published, copy.name, models=None)) in (1, 2)
    assert steps > 10 and in_force(copy) == {"fast": 2}


def test_a_version_that_fails_its_check_here_is_not_switched_to(published, tmp_path):
    def refuse(model):
        raise ModelError("it drifts")

    update(tmp_path / "copy", published)
    published.publish(2)
    with pytest.raises(ModelError):
        update(tmp_path / "copy", published, check=refuse)
    assert ModelRepository(tmp_path / "copy/repository").versions("fast") == [1]
    assert in_force(tmp_path / "copy") == {"fast": 1}


def test_only_the_chosen_models_are_taken(published, tmp_path):
    published.publish(1, "dunet")
    update(tmp_path / "copy", published, only=["dunet"])
    assert ModelRepository(tmp_path / "copy/repository").names() == ["dunet"]
    assert update(tmp_path / "copy", published).defaults == {"fast": 1, "dunet": 1}
