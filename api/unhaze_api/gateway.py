"""Builds the gateway's parts from its settings, and connects them."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from unhaze.batch.budget import PixelBudget
from unhaze.deployment import ServiceDehazer
from unhaze.errors import TemporaryError
from unhaze.pipeline import Dehazer, Model, Options
from unhaze_api.access import Keys, is_loopback
from unhaze_api.backends import open_backend, open_dehazer
from unhaze_api.listening import Certificate, read_certificate
from unhaze_api.metrics import Metrics
from unhaze_api.models import Models
from unhaze_api.pictures import Pictures
from unhaze_api.previews import Previews
from unhaze_api.settings import Settings
from unhaze_workers.backends import Backend

if TYPE_CHECKING:
    from unhaze_api.devices import Devices
    from unhaze_api.jobs.service import Jobs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gateway:
    """All that a transport needs. Transports that share one share its keys, limits and metrics."""

    settings: Settings
    keys: Keys
    certificate: Certificate | None
    metrics: Metrics
    models: Models
    backend: Backend
    pictures: Pictures
    previews: Previews
    jobs: "Jobs | None"
    devices: "Devices | None"

    def check_ready(self) -> None:
        """Raises TemporaryError. It waits for nothing, and asks no other server."""
        self.models.check_ready()
        self.backend.check_ready()


def read_keys(settings: Settings) -> Keys:
    """Raises SettingsError, also if the settings would open the server to the network without keys."""
    keys = Keys([key.get_secret_value() for key in settings.api_keys], settings.s3_prefixes)
    keys.check_address(settings.host)
    return keys


@contextmanager
def open_gateway(settings: Settings, dehazer: Dehazer | None = None, jobs: bool = True) -> Iterator[Gateway]:
    """A gateway whose default model has been tried. Without `jobs` it touches no database and no storage.

    Raises SettingsError, ModelError, or the error of a database or storage that is set up wrongly.
    """
    keys, metrics = read_keys(settings), Metrics()
    certificate = read_certificate(settings)
    if not (certificate or is_loopback(settings.host)):
        log.warning(
            "keys and pictures cross the network in plain text, unless a proxy ends TLS: see --tls-cert"
        )
    budget = PixelBudget(settings.budget_pixels, settings.workers)
    if not settings.ray:
        metrics.watch_budget(budget)
    with ExitStack() as parts:
        dehazer = dehazer or parts.enter_context(closing(open_dehazer(settings)))
        models = Models(dehazer)
        default = _try_default(models)
        backend = parts.enter_context(open_backend(settings, dehazer, budget, jobs))
        metrics.watch_models(dehazer, backend.providers)
        pictures = parts.enter_context(closing(Pictures(settings, keys, dehazer, models, backend, metrics)))
        previews = parts.enter_context(closing(Previews(settings, keys, dehazer, budget.pixels // 4)))
        metrics.watch_queue("previews", previews.queue.depth_and_age)
        service = None
        if jobs:
            from unhaze_api.jobs.wiring import open_jobs  # it brings in SQLAlchemy

            service = parts.enter_context(open_jobs(settings, keys, backend.processor, models, metrics))
            if isinstance(dehazer, ServiceDehazer):
                dehazer.keep(service.store.versions_in_use)
        devices = None
        if settings.models:
            from unhaze_api.devices import Devices  # it brings in cryptography

            devices = parts.enter_context(closing(Devices(settings, settings.models, keys)))
            metrics.registry.register(devices)
        log.info(
            "started", extra={"model": default.name, "version": default.version, "workers": budget.slots}
        )
        yield Gateway(
            settings, keys, certificate, metrics, models, backend, pictures, previews, service, devices
        )
    log.info("stopped")


def _try_default(models: Models) -> Model:
    try:
        models.activate(Options())
    except TemporaryError as error:  # Triton may be starting too, and is checked at its first use
        log.warning("the model is unavailable for now", extra={"code": error.code, "cause": str(error)})
    return models.resolve(Options())
