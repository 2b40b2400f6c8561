"""A model repository that serves from a local copy, and so can change while it is in use."""

import time
from collections.abc import Callable

from unhaze.errors import ModelError, UnknownModelError
from unhaze.models.releases.local import LocalCopy, Release
from unhaze.models.releases.manifest import Manifest, Version
from unhaze.models.releases.origins import Origin
from unhaze.models.repository import Model, ModelRepository


class LiveRepository(ModelRepository):
    """Its defaults are those of `release`, or those of `fallback` until there is one.

    Any other published version can be asked for by number, and is fetched if need be: a replica must serve
    what a gateway chose, whether that is ahead of it or behind. `read_newest` gives the origin's manifest.
    """

    def __init__(
        self,
        copy: LocalCopy,
        fallback: ModelRepository,
        origin: Origin | None,
        read_newest: Callable[[], Manifest | None],
    ) -> None:
        super().__init__(copy.repository)
        self.release: Release | None = None
        self._copy, self._fallback, self._origin, self._read_newest = copy, fallback, origin, read_newest
        self._asked: dict[Version, float] = {}
        # Work that was pinned to one of the fallback's versions must outlast the first release's arrival.
        self._from_fallback: dict[Version, Model] = {}

    def names(self) -> list[str]:
        return sorted(self.release.defaults) if self.release else self._fallback.names()

    def versions(self, name: str) -> list[int]:
        if not self.release:
            return self._fallback.versions(name)
        return sorted(self.release.manifest.versions.get(name, ()))

    def resolve(self, name: str, version: int | None = None) -> Model:
        """Also raises StorageError or RepositoryError, for a version that has to be fetched."""
        if not (release := self.release):
            early = self._fallback.resolve(name, version)
            self._from_fallback[name, early.version] = early
            return early
        if version is None:
            if name not in release.defaults:
                raise UnknownModelError(f"there is no model {name!r}: choose from {', '.join(self.names())}")
            version = release.defaults[name]
        model = self._models.get((name, version))
        if not (model and model.folder.is_dir()):
            manifest: Manifest | None = release.manifest
            if not release.manifest.files(name, version):
                if (name, version) in self._from_fallback:
                    return self._from_fallback[name, version]
                manifest = self._read_newest()
            if not (manifest and manifest.files(name, version)):
                raise UnknownModelError(f"version {version} of model {name!r} is not published")
            try:
                model = self.hold(manifest, name, version)
            except ModelError as error:
                if self._origin or release.defaults.get(name) == version:
                    raise
                raise UnknownModelError(f"version {version} of model {name!r} is not held here") from error
        self._asked[name, version] = time.monotonic()
        return model

    def hold(self, manifest: Manifest, name: str, version: int) -> Model:
        model = self._copy.hold(manifest, name, version, self._origin)
        _ = model.digest  # read now, in case another process prunes the file
        self._models[name, version] = model
        return model

    def asked_within(self, seconds: float) -> set[Version]:
        since = time.monotonic() - seconds
        return {version for version, when in self._asked.copy().items() if when > since}
