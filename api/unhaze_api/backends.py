"""Chooses from the settings where pictures are processed."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from unhaze.batch.budget import PixelBudget
from unhaze.deployment import ServiceDehazer
from unhaze.errors import InvalidOptionError, TemporaryError
from unhaze.pipeline import Dehazer
from unhaze.storage import is_s3
from unhaze_api.access import is_loopback
from unhaze_api.errors import SettingsError
from unhaze_api.settings import Settings
from unhaze_workers.backends import Backend, LocalBackend
from unhaze_workers.replicas.private import private_cluster
from unhaze_workers.replicas.remote import RemoteBackend, Replicas
from unhaze_workers.replicas.wire import SignatureError, Signer
from unhaze_workers.settings import WorkerSettings

log = logging.getLogger(__name__)

CLUSTER_FILES = 32
FILES_PER_LOCAL_REPLICA = 3


def open_dehazer(settings: Settings) -> ServiceDehazer:
    """With replicas, the gateway's own networks only check new versions, and so need no GPU.

    Triton is kept: a version must not become the default before Triton has it.
    """
    models = settings.model_settings()
    return ServiceDehazer(
        replace(models, provider="cpu") if settings.ray and not settings.triton else models, settings.limits()
    )


@contextmanager
def open_backend(settings: Settings, dehazer: Dehazer, budget: PixelBudget, jobs: bool) -> Iterator[Backend]:
    """Raises SettingsError, or RayStartError."""
    if not settings.ray:
        yield LocalBackend(dehazer, budget)
        return
    with ExitStack() as parts:
        if settings.ray == "local":
            token = secrets.token_hex(32)
            cluster = parts.enter_context(private_cluster(_replica_settings(settings, token), budget.slots))
            replicas = Replicas(cluster.url, Signer(token))
            files = settings.ray_files or FILES_PER_LOCAL_REPLICA * budget.slots
            backend = RemoteBackend(replicas, files, settings.queue_pictures, cluster.check)
        else:
            replicas = Replicas(_cluster_url(settings.ray, settings.storage, jobs), _signer(settings))
            backend = RemoteBackend(replicas, settings.ray_files or CLUSTER_FILES, settings.queue_pictures)
        parts.enter_context(closing(replicas))
        _check(backend, settings)
        yield backend


def _replica_settings(settings: Settings, token: str) -> dict[str, Any]:
    values = settings.model_dump(mode="json", include=set(WorkerSettings.model_fields))
    # Only this gateway has the token, and without keys it may name any prefix.
    return values | {"ray_token": token, "s3_prefixes": ["s3://"]}


def _cluster_url(url: str, storage: str | None, jobs: bool) -> str:
    try:
        parts = urlsplit(url)
        host = parts.hostname if parts.scheme in ("http", "https") and parts.port != 0 else None
    except ValueError:
        host = None
    if not host:
        raise SettingsError("UNHAZE_RAY must be `local`, or Ray Serve's HTTP address: http://HOST:8000")
    if jobs and not is_loopback(host) and not is_s3(storage or ""):
        raise SettingsError("replicas on other machines cannot read a folder: set UNHAZE_STORAGE to s3://...")
    return url


def _signer(settings: Settings) -> Signer:
    try:
        return Signer.of(settings)
    except InvalidOptionError as error:
        raise SettingsError(str(error)) from None


def _check(backend: RemoteBackend, settings: Settings) -> None:
    """A wrong setting stops the start. Replicas that are away do not, since they may be starting too."""
    try:
        providers = set(backend.ask_providers().values())
    except SignatureError as error:
        raise SettingsError(str(error)) from None
    except TemporaryError as error:
        log.warning("the replicas are unavailable for now", extra={"code": error.code, "cause": str(error)})
        return
    wanted = "triton" if settings.triton else settings.provider
    if wanted not in (None, "auto") and (others := providers - {wanted}):
        raise SettingsError(
            f"{wanted} was asked for, but the replicas run on {min(others)}: "
            "a cluster's replicas take UNHAZE_TRITON and UNHAZE_PROVIDER from their own environment"
        )
