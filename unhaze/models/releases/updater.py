"""Keeps a process on the newest sound release: verify, load, warm, and only then switch."""

import logging
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from unhaze.core.background import BackgroundLoop
from unhaze.core.options import DEFAULT_MODEL
from unhaze.errors import ModelError, TemporaryError, UnhazeError
from unhaze.models.loaded import LoadedModels
from unhaze.models.releases.errors import RepositoryError
from unhaze.models.releases.keys import read_trusted
from unhaze.models.releases.live_repository import LiveRepository
from unhaze.models.releases.local import LocalCopy, Release
from unhaze.models.releases.manifest import Manifest, Version
from unhaze.models.releases.origins import Origin, read_manifest
from unhaze.models.releases.retries import Retries
from unhaze.models.repository import Model, ModelRepository
from unhaze.storage import StorageError

log = logging.getLogger(__name__)

# Longer than a request lasts, and than a new job takes to reach the database.
IDLE_SECONDS = 600.0


class ModelUpdater:
    """Without an origin it follows the copy alone, which another process updates.

    `in_use` names versions to keep, and `on_change` is told the name of each model whose files changed.
    """

    def __init__(
        self,
        copy: LocalCopy,
        origin: Origin | None,
        trust: Collection[Path],
        loaded: LoadedModels,
        fallback: ModelRepository,
        only: Collection[str] = (),
    ) -> None:
        self.repository = LiveRepository(copy, fallback, origin, self._read_newest)
        self.in_use: Callable[[], Iterable[Version]] = set
        self.on_change: Callable[[str], object] = lambda name: None
        self.error: UnhazeError | None = None
        """Why the last poll failed, if it did."""
        self._copy, self._origin, self._trust, self._only = copy, origin, trust, only
        self._loaded = loaded
        self._synced: Manifest | None = None
        self._updates, self._switches = Retries(), Retries()
        self._kept: set[Version] | None = None
        self._faults: dict[str, str] = {}
        self._loop: BackgroundLoop | None = None
        read_trusted(trust)  # a wrong key file is a wrong setting, to be told at once

    def start(self, interval: float, wait_for_source: bool) -> None:
        """Take up what the copy holds, and poll in a thread until `stop`.

        With `wait_for_source` the copy is updated first, and having no release is an error. Without it, the
        fallback serves until there is one.
        """
        failure = self._survive(self._sync) if wait_for_source else None
        self.error = self._survive(self._resume) or failure
        if wait_for_source and not self.repository.release:
            raise self.error or ModelError(f"{self._copy.root} holds no release")
        self._loop = BackgroundLoop("models", self.poll, interval)
        self._loop.start(after=interval if wait_for_source else 0)

    def stop(self) -> None:
        """It does not wait for a download, which is safe to abandon at any point."""
        if self._loop:
            self._loop.stop()

    def poll(self) -> None:
        """One round. It raises nothing: the release in force goes on serving, and `error` says why."""
        failures = [self._survive(self._sync), self._survive(self._catch_up)]
        # Pruning now would take the files of an update that is to be resumed.
        self.error = failures[0] or failures[1] or self._survive(self._prune)

    def _read_newest(self) -> Manifest | None:
        history = self._copy.releases()  # first, or another process could get ahead of what the origin gave
        if not self._origin:
            return history[0].manifest if history else None
        manifest = read_manifest(self._origin, read_trusted(self._trust))
        if history:
            manifest.check_follows(history[0].manifest)
        return manifest

    def _sync(self) -> None:
        if (origin := self._origin) and (manifest := self._read_newest()) and manifest != self._synced:
            self._updates.attempt(
                manifest, lambda: self._copy.update(manifest, origin, self._warm, self._only)
            )
            self._synced = manifest

    def _resume(self) -> None:
        """Serve the copy's release or, if that does not load, the one before."""
        history = self._copy.releases()
        for release in history:
            try:
                return self._switch(release, starting=True)
            except (ModelError, StorageError) as error:  # the latter when a full disk prevents a repair
                if release is history[-1]:
                    raise
                log.warning("release %d does not load: %s", release.manifest.sequence, error)
        return None

    def _catch_up(self) -> None:
        history = self._copy.releases()
        if history and history[0] != self.repository.release:
            self._switches.attempt(history[0], lambda: self._switch(history[0]))

    def _switch(self, release: Release, starting: bool = False) -> None:
        for name, version in release.defaults.items():
            model = self.repository.hold(release.manifest, name, version)
            if self._is_wanted(model):
                self._check(model, may_wait=starting)
        self.repository.release = release
        log.info(
            "serving a release", extra={"sequence": release.manifest.sequence, "models": release.defaults}
        )
        for name in release.defaults:
            self.on_change(name)

    def _check(self, model: Model, may_wait: bool) -> None:
        """With nothing else to serve, a Triton that is still starting is checked at its first use instead."""
        try:
            self._loaded.check(model)
        except TemporaryError:
            if not may_wait:
                raise

    def _is_wanted(self, model: Model) -> bool:
        """Models that nobody has used stay out of memory. They are checked again if they are loaded."""
        return model.name in {DEFAULT_MODEL, *(other.name for other in self._loaded.models())}

    def _warm(self, model: Model) -> None:
        wanted = self._is_wanted(model)
        self._check(model, may_wait=not self._copy.releases())
        if not wanted:
            self._loaded.drop(model)

    def _prune(self) -> None:
        if not (release := self.repository.release):
            return
        kept = {*release.defaults.items(), *self.repository.asked_within(IDLE_SECONDS), *self.in_use()}
        for model in self._loaded.models():
            if (model.name, model.version) not in kept or self.repository.root not in model.folder.parents:
                self._loaded.drop(model)
        # Only on a change, or processes that share the copy would keep removing each other's versions.
        if self._origin and kept != self._kept:
            for name in self._copy.prune(kept) & release.defaults.keys():
                self.on_change(name)
            self._kept = kept

    def _survive(self, step: Callable[[], None]) -> UnhazeError | None:
        """A fault that lasts is logged and counted once."""
        last = self._faults.pop(step.__name__, None)
        try:
            step()
        except UnhazeError as error:
            if str(error) != last:
                log.warning("the models are not updated", extra={"code": error.code, "cause": str(error)})
                if isinstance(error, RepositoryError):
                    self._loaded.record_refusal("", error.code)
            self._faults[step.__name__] = str(error)
            return error
        except Exception:
            log.exception("unexpected error while following the models")
            return UnhazeError("following the models failed unexpectedly: see the log")
        return None
