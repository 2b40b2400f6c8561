"""Keeps the verified copy that a Triton server loads from, since Triton itself checks no signature."""

import logging
from collections.abc import Collection
from pathlib import Path

from unhaze.errors import ModelError, TemporaryError
from unhaze.models.providers import verify_on_cpu
from unhaze.models.releases.errors import RepositoryError
from unhaze.models.releases.keys import read_trusted
from unhaze.models.releases.local import LocalCopy
from unhaze.models.releases.manifest import Manifest, Version
from unhaze.models.releases.origins import Origin, read_manifest
from unhaze.models.releases.retries import Retries
from unhaze.models.triton import Triton

log = logging.getLogger(__name__)


class TritonCopy:
    """It cannot know which versions jobs still use, so it holds all, or each model's newest `keep`."""

    def __init__(
        self,
        copy: LocalCopy,
        origin: Origin,
        trust: Collection[Path],
        triton: str | None = None,
        keep: int | None = None,
    ) -> None:
        self._copy, self._origin, self._trust, self._keep = copy, origin, trust, keep
        self._triton = Triton(triton) if triton else None
        self._copied: Manifest | None = None
        self._loaded: Manifest | None = None
        self._sound: set[Version] = set()
        self._retries = Retries()
        read_trusted(trust)

    def refresh(self) -> Manifest | None:
        """The manifest, if it has just been taken up. Raises UnhazeError, and can then be called again."""
        manifest = read_manifest(self._origin, read_trusted(self._trust))
        if manifest != self._copied:
            self._retries.attempt(manifest, lambda: self._take(manifest))
            self._copied = manifest
        if manifest == self._loaded:
            return None
        refusals = [self._triton.reload(name) for name in manifest.defaults()] if self._triton else []
        for refusal in filter(None, refusals):
            raise TemporaryError(f"the copy is up to date, but Triton has not loaded it: {refusal}")
        self._loaded = manifest
        return manifest

    def _take(self, manifest: Manifest) -> None:
        self._copy.update(manifest, self._origin, verify_on_cpu)
        self._sound |= manifest.defaults().items()
        wanted = {
            (name, version)
            for name, versions in manifest.versions.items()
            for version in sorted(versions, reverse=True)[: self._keep]
        }
        for version in wanted:
            # A version that was withdrawn for being broken must not hold up the release that withdrew it.
            try:
                model = self._copy.hold(manifest, *version, self._origin)
                if version not in self._sound:
                    verify_on_cpu(model)
                    self._sound.add(version)
            except (ModelError, RepositoryError) as error:
                log.warning("%s version %d is left out: %s", *version, error)
                wanted = wanted - {version}
        self._copy.prune(wanted)
