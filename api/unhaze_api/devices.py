"""The devices that sync through the gateway: their keys, the repository they read, and what they report."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field, ValidationError

from unhaze.core.background import BackgroundLoop
from unhaze.models.releases.origins import StoredOrigin
from unhaze.storage import MissingFileError, Storage, StorageError, StorageUnavailableError, open_storage
from unhaze_api.access import Caller, Keys
from unhaze_api.errors import NoSuchFileError, UnauthorizedError
from unhaze_api.settings import Settings

log = logging.getLogger(__name__)

REFRESH_SECONDS = 30.0

_Count = Annotated[int, Field(ge=0, lt=2**53)]
_ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$")]


class DeviceReport(BaseModel):
    """What a device holds after a sync."""

    sequence: _Count = Field(description="Its release, or 0 for the packaged models.")
    models: dict[_ModelName, _Count] = Field(max_length=32, description="Each model's version.")
    outbox_files: _Count = Field(0, description="Results that it has not uploaded yet.")


class _Contact(DeviceReport):
    format: Literal[1] = 1
    time: float


class Devices(Collector):
    """A device is known by its key's name. Reports are kept in storage, for every gateway and the next.

    Raises SettingsError, or InvalidNameError.
    """

    def __init__(self, settings: Settings, location: str, api_keys: Keys) -> None:
        self.source = StoredOrigin(location)
        self._home = settings.storage or settings.data_dir
        self._api_keys = api_keys
        self._own_keys = Keys([key.get_secret_value() for key in settings.device_keys])
        self._contacts: dict[str, _Contact] = {}
        self._lock = threading.Lock()
        # On a thread of its own, so that no scrape waits for storage that is away.
        self._refresher = BackgroundLoop("reading of devices' reports", self._refresh, REFRESH_SECONDS)
        self._refresher.start()

    def close(self) -> None:
        self._refresher.stop()

    def authenticate(self, authorization: str | None) -> Caller:
        """A device's key, or any API key. Raises UnauthorizedError."""
        if self._own_keys.required:
            with suppress(UnauthorizedError):
                return self._own_keys.authenticate(authorization)
        return self._api_keys.authenticate(authorization)

    def size_of(self, name: str) -> int:
        """Of a file in the published repository. Raises NoSuchFileError or TemporaryError."""
        try:
            entry = open_storage(self.source.location).stat(name)
        except StorageError as error:
            log.warning("the published models cannot be read", extra={"cause": str(error)})
            raise StorageUnavailableError("the gateway cannot read the published models") from error
        if entry is None:
            raise NoSuchFileError(f"the published repository has no {name}")
        return entry.size

    def record(self, device: str, report: DeviceReport) -> None:
        """The time is ours, since a device's clock may say anything. Raises StorageError."""
        contact = _Contact(time=time.time(), **report.model_dump())
        self._remember(device, contact)
        self._storage().write(f"{device}.json", contact.model_dump_json().encode())

    def collect(self) -> Iterator[Metric]:
        seen, sequence, outbox, models = (
            GaugeMetricFamily(f"unhaze_device_{name}", meaning, labels=["device", *labels])
            for name, meaning, *labels in [
                ("last_contact_timestamp_seconds", "When it last synced, by the gateway's clock."),
                ("models_sequence", "The release that it holds; 0 for the packaged models."),
                ("outbox_files", "Results that it had not uploaded."),
                ("model_info", "The version of each model that it holds.", "model", "version"),
            ]
        )
        for device, contact in self._contacts.copy().items():
            seen.add_metric([device], contact.time)
            sequence.add_metric([device], contact.sequence)
            outbox.add_metric([device], contact.outbox_files)
            for model, version in contact.models.items():
                models.add_metric([device, model, str(version)], 1)
        yield from (seen, sequence, outbox, models)

    def _storage(self) -> Storage:
        return open_storage(self._home).child("devices")

    def _remember(self, device: str, contact: _Contact) -> None:
        with self._lock:
            if device not in self._contacts or contact.time >= self._contacts[device].time:
                self._contacts[device] = contact

    def _refresh(self) -> None:
        """A device whose key is withdrawn is no longer read, and so leaves the metrics."""
        names, storage = self._api_keys.names | self._own_keys.names, self._storage()
        for device in names & {entry.name.removesuffix(".json") for entry in storage.list()}:
            with suppress(MissingFileError, ValidationError):
                self._remember(device, _Contact.model_validate_json(storage.read(f"{device}.json")))
