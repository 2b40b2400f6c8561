"""The gateway's settings. Each comes from an argument, or from the variable UNHAZE_ and its name."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import NoDecode

from unhaze_api.errors import SettingsError
from unhaze_workers.settings import Commas, WorkerSettings

GIB = 1024**3


class Settings(WorkerSettings):
    """docs/serving.md says what each one means. Lists are separated by commas."""

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    grpc_port: int = Field(8001, ge=0, le=65535)
    tls_cert: Path | None = None
    tls_key: Path | None = None

    ray: str | None = None
    ray_files: PositiveInt | None = None

    api_keys: Annotated[list[SecretStr], NoDecode, Commas] = []
    device_keys: Annotated[list[SecretStr], NoDecode, Commas] = []

    s3_public_endpoint: str | None = Field(None, pattern=r"^https?://[^\s/]+/?$")
    database_url: SecretStr | None = None
    reserve_bytes: NonNegativeInt | None = None
    quota_bytes: PositiveInt | None = None
    keep_days: PositiveFloat | None = None
    webhook_hosts: Annotated[list[str], NoDecode, Commas] = []
    webhook_secret: SecretStr | None = None

    workers: PositiveInt | None = None
    queue_pictures: PositiveInt = 32
    queue_bytes: PositiveInt = GIB
    queue_seconds: PositiveFloat = 60
    max_transfers: PositiveInt = 32
    max_jobs: PositiveInt = 100
    max_upload_files: PositiveInt = 50_000
    max_upload_bytes: PositiveInt = 256 * GIB
    stall_seconds: PositiveFloat = 60
    stop_seconds: PositiveInt = 10


def load_settings(**arguments: Any) -> Settings:
    """Arguments that are None are left to the environment. Raises SettingsError, which repeats no value."""
    try:
        return Settings(**{name: value for name, value in arguments.items() if value is not None})
    except ValidationError as error:
        faults = (f"UNHAZE_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise SettingsError("; ".join(faults)) from None
