"""Brings the device's copy of the models up to date. An agent that is running notices by itself."""

import logging
import os
from collections.abc import Collection, Generator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from unhaze.core.options import DEFAULT_MODEL
from unhaze.errors import TemporaryError, UnhazeError
from unhaze.models.providers import Providers
from unhaze.models.releases.keys import read_trusted
from unhaze.models.releases.local import LocalCopy, Release
from unhaze.models.releases.manifest import Manifest
from unhaze.models.releases.origins import Origin, StoredOrigin, read_manifest
from unhaze.models.repository import Model
from unhaze.models.runtime import verify
from unhaze_edge.base_station import BaseStation
from unhaze_edge.data_folder import DataFolder
from unhaze_edge.status import device_report

log = logging.getLogger(__name__)


def open_any_origin(location: str, api_key: str | None) -> Origin:
    """A gateway's URL, an s3:// prefix or a folder."""
    is_gateway = location.startswith(("http://", "https://"))
    return BaseStation(location, api_key) if is_gateway else StoredOrigin(location)


@dataclass(frozen=True)
class Synced:
    release: Release
    is_new: bool
    fetched_bytes: int


@dataclass(frozen=True)
class Sync:
    """`models` are taken beside the default one. Without any, the device keeps to those that it has."""

    data: DataFolder
    origin: Origin
    trust: Collection[Path]
    models: Collection[str] = ()

    def run(self) -> Synced:
        """Raises UnhazeError, after which the old release is in force and downloads are kept to resume."""
        try:
            self.data.make_private()
            synced = self._update()
        except UnhazeError as error:
            self._tell(error)
            raise
        self._tell(None)
        return synced

    def _update(self) -> Synced:
        copy = LocalCopy(self.data.models)
        manifest = read_manifest(self.origin, read_trusted(self.trust))
        before = copy.releases()[:1]
        held = [name for release in before for name in release.defaults if name in manifest.defaults()]
        link = _Link(self.origin)
        release = self._persist(copy, manifest, link, {DEFAULT_MODEL, *(self.models or held)})
        # An agent that could not load the last release still needs the one before it.
        serving = (self.data.read_note("agent") or {}).get("models", {})
        copy.prune(serving.items() if self.data.has_agent() else ())
        return Synced(release, [release] != before, link.received)

    def _persist(self, copy: LocalCopy, manifest: Manifest, link: "_Link", names: set[str]) -> Release:
        """A poor link breaks often, so go on for as long as each attempt gets further than the last."""
        while True:
            reached = len(link.fruitful)
            try:
                return copy.update(manifest, link, self._check, names)
            except TemporaryError:
                if len(link.fruitful) == reached:
                    raise

    def _check(self, model: Model) -> None:
        """Under auto the CPU decides: the agent checks the GPU again, and passes over one that fails."""
        providers = Providers(
            engine_cache=None if os.environ.get("UNHAZE_ENGINE_CACHE") else self.data.engines
        )
        provider = "cpu" if providers.choice == "auto" else providers.candidates()[0]
        verify(providers.open_on(model, provider), model)

    def _tell(self, error: UnhazeError | None) -> None:
        fault = error and {"code": error.code, "message": str(error)}
        clock = datetime.now(timezone.utc).isoformat(timespec="seconds")  # only ever shown
        self.data.write_note("sync", {"source": self.origin.location, "device_time": clock, "error": fault})
        if isinstance(self.origin, BaseStation):
            # Most of all after a refusal, so that base sees a device that is in touch and yet behind.
            try:
                self.origin.report(device_report(self.data))
            except UnhazeError as refusal:
                if not error:
                    log.warning("the gateway did not take the device's report: %s", refusal)


class _Link:
    """An origin that notes each file and offset from which something came."""

    def __init__(self, origin: Origin) -> None:
        self.location, self._origin = origin.location, origin
        self.received = 0
        self.fruitful: set[tuple[str, int]] = set()

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        with closing(self._origin.read(name, start)) as chunks:
            for chunk in chunks:
                self.received += len(chunk)
                self.fruitful.add((name, start))
                yield chunk
