"""A verified copy of a published repository, which is whole whenever the power fails.

    state.json      the release in force and the one before; replacing this file is the switch
    repository/     a model repository, for our runtimes and for Triton; a version's folder arrives whole
    blobs/          checked downloads, and unfinished ones

Processes may share a copy: those that change it take turns, and those that read never wait.
"""

import json
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from unhaze.errors import ModelError, UnknownModelError
from unhaze.models.releases.blobs import download, holds
from unhaze.models.releases.errors import RepositoryError
from unhaze.models.releases.manifest import Blob, Files, Manifest, Version, is_triton_file
from unhaze.models.releases.origins import Origin
from unhaze.models.repository import Model, read_model
from unhaze.storage import StorageUnavailableError
from unhaze.storage.atomic import flush_folder, make_folder, write_atomic
from unhaze.storage.scratch import sweep_folder

STATE_FORMAT = 1


@dataclass(frozen=True)
class Release:
    """A manifest, and the default version of each model that was taken from it."""

    manifest: Manifest
    defaults: dict[str, int]


class LocalCopy:
    """Methods that write raise StorageUnavailableError when the disk is full or fails."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.repository = self.root / "repository"
        self._blobs, self._scratch = self.root / "blobs", self.root / "scratch"
        self._state = self.root / "state.json"
        self._lock = FileLock(self.root / "lock")

    def releases(self) -> list[Release]:
        """The release in force, then the one before; none before the first update. Raises RepositoryError.

        Signatures were checked on the way in: a key that is retired since does not leave a drone modelless.
        """
        try:
            state = json.loads(self._state.read_bytes())
            if state["format"] != STATE_FORMAT:
                raise RepositoryError(f"{self._state} was written by a newer unhaze")
            return [Release(Manifest.from_json(r["manifest"]), r["defaults"]) for r in state["releases"]]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RepositoryError(f"{self._state} cannot be read ({error!r}): remove it and sync") from error

    def is_whole(self, release: Release) -> bool:
        """Whether every file of a release's models has its size and hash."""
        versions = release.manifest.versions
        return all(
            _is_whole(self._folder(name, n), versions[name][n]) for name, n in release.defaults.items()
        )

    def update(
        self, manifest: Manifest, origin: Origin, check: Callable[[Model], object], only: Collection[str] = ()
    ) -> Release:
        """Fetch a manifest's default versions, let `check` raise for any that is new, and then switch.

        `only` chooses models. After any error the old release is still in force, and downloads are kept.
        """
        if unknown := set(only) - manifest.defaults().keys():
            raise UnknownModelError(f"{origin.location} has no model {', '.join(sorted(unknown))}")
        new = Release(manifest, manifest.defaults(only))
        with self._changing():
            history = self.releases()
            if history:
                manifest.check_follows(history[0].manifest)
            models = [self.hold(manifest, *version, origin) for version in new.defaults.items()]
            triton = _triton_files(new)
            for blob in triton.values():
                self._fetch(blob, origin)
            if history[:1] != [new]:
                in_force = history[0].defaults if history else {}
                for model in models:
                    if in_force.get(model.name) != model.version:
                        self._try(model, check)
                # A release that changes no default, as when keys change, must not push out the previous one.
                self._write_state([new, *history[1:]] if in_force == new.defaults else [new, *history[:1]])
            self._lay_out(triton, new.defaults)
        return new

    def hold(self, manifest: Manifest, name: str, version: int, origin: Origin | None = None) -> Model:
        """A version of the manifest, with every file checked. What is absent or damaged is put back.

        Raises ModelError if that needs an origin and there is none.
        """
        folder, files = self._folder(name, version), manifest.versions[name][version]
        if not _is_whole(folder, files):
            if origin is None:  # it fails here, rather than after the wait for another process's download
                for blob in files.values():
                    self._fetch(blob, None)
            with self._changing():
                if not _is_whole(folder, files):
                    # Triton cannot try a model's first version without its configuration.
                    default = manifest.releases[-1].get(name)
                    for path, blob in default.triton.items() if default else ():
                        if (
                            path.startswith(f"{folder.parent.name}/")
                            and not (self.repository / path).exists()
                        ):
                            self._place(self._fetch(blob, origin), self.repository / path)
                    self._install(folder, {path: self._fetch(blob, origin) for path, blob in files.items()})
        return read_model(name, version, folder)

    def prune(self, keep: Iterable[Version] = ()) -> set[str]:
        """Remove all but the two releases and `keep`. Returns the names of models that lost a version."""
        with self._changing():
            if not (history := self.releases()):
                return set()
            kept = {*keep, *(version for release in history for version in release.defaults.items())}
            manifest, changed = history[0].manifest, set()
            folders = {self._folder(*version) for version in kept}
            for folder in set(self.repository.glob("*-field/[0-9]*")) - folders:
                self._remove(folder)
                changed.add(folder.parent.name.removesuffix("-field"))
            names = {name for name, _ in kept}
            owned = {name + part for name in names for part in ("", "-field", "-resize", "-apply")}
            for folder in list(self.repository.iterdir()):
                if folder.name not in owned:
                    self._remove(folder)
            needed = [*map(_triton_files, history), *(manifest.files(*version) or {} for version in kept)]
            hashes = {blob.sha256 for files in needed for blob in files.values()}
            for path in list(self._blobs.iterdir()):
                if path.name not in hashes:
                    path.unlink()
            sweep_folder(self.root)
        return changed

    def _try(self, model: Model, check: Callable[[Model], object]) -> None:
        try:
            check(model)
        except ModelError:
            self._remove(model.folder)  # one version that does not load fails all of them on Triton
            raise

    def _folder(self, name: str, version: int) -> Path:
        return self.repository / f"{name}-field" / str(version)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            for folder in (self.repository, self._blobs):
                make_folder(folder)
            with self._lock:
                yield
        except OSError as error:
            raise StorageUnavailableError(f"{self.root} cannot be updated: {error}") from error

    def _fetch(self, blob: Blob, origin: Origin | None) -> Path:
        path = self._blobs / blob.sha256
        if not holds(path, blob):
            if origin is None:
                raise ModelError(f"a model's file is damaged or missing in {self.root}: sync it again")
            download(origin, blob, path)
        return path

    def _clean_scratch(self) -> Path:
        """Outside the repository, where Triton would take any folder for a model."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        return self._scratch

    def _install(self, folder: Path, origins: dict[str, Path]) -> None:
        if folder.exists():
            self._remove(folder)
        staged = self._clean_scratch() / "version"
        for path, origin in origins.items():
            _write(staged / path, origin.read_bytes())
        _move(staged, folder)

    def _place(self, origin: Path, target: Path) -> None:
        staged = self._clean_scratch() / "file"
        _write(staged, origin.read_bytes())
        _move(staged, target)

    def _remove(self, path: Path) -> None:
        """In one step, so that no half version is ever seen."""
        path.rename(self._clean_scratch() / "removed")
        self._clean_scratch()

    def _write_state(self, history: list[Release]) -> None:
        releases = [{"manifest": r.manifest.to_json(), "defaults": r.defaults} for r in history]
        _write(self._state, json.dumps({"format": STATE_FORMAT, "releases": releases}).encode())

    def _lay_out(self, files: Files, names: Collection[str]) -> None:
        """Make Triton's files those of the release. Each update does, in case one was cut off."""
        for path, blob in sorted(files.items(), key=lambda item: item[0].endswith(".pbtxt")):
            if not holds(self.repository / path, blob):
                self._place(self._blobs / blob.sha256, self.repository / path)
        for found in sorted(self.repository.glob("*/**/*")):
            path = found.relative_to(self.repository).as_posix()
            wanted = any(f"{file}/".startswith(f"{path}/") for file in files)
            if not wanted and found.exists() and any(is_triton_file(name, path) for name in names):
                self._remove(found)


def _triton_files(release: Release) -> Files:
    defaults = release.manifest.releases[-1]
    return {path: blob for name in release.defaults for path, blob in defaults[name].triton.items()}


def _is_whole(folder: Path, files: Files) -> bool:
    return all(holds(folder / path, blob) for path, blob in files.items())


def _write(path: Path, data: bytes) -> None:
    make_folder(path.parent)
    write_atomic(path, data)
    flush_folder(path.parent)


def _move(staged: Path, target: Path) -> None:
    make_folder(target.parent)
    staged.replace(target)
    flush_folder(target.parent)
