"""The gateway's settings. Each comes from an argument, or from the variable UNHAZE_ and its name."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from unhaze.core.limits import Limits
from unhaze.deployment import ModelSettings
from unhaze_api.errors import SettingsError

GIB = 1024**3


def _split(value: Any) -> Any:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


_Commas = BeforeValidator(_split)


class Settings(BaseSettings):
    """docs/serving.md says what each one means. Lists are separated by commas."""

    model_config = SettingsConfigDict(env_prefix="UNHAZE_", env_ignore_empty=True, protected_namespaces=())

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    grpc_port: int = Field(8001, ge=0, le=65535)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    model_repository: Path | None = None
    models: str | None = None
    trust: Annotated[list[Path], NoDecode, _Commas] = []
    models_dir: Path | None = None
    models_poll_seconds: PositiveFloat = ModelSettings.poll_seconds
    provider: Annotated[str, AfterValidator(str.lower)] | None = None
    engine_cache: Path | None = None
    triton: str | None = None

    ray: str | None = None
    ray_token: SecretStr | None = None
    ray_files: PositiveInt | None = None

    api_keys: Annotated[list[SecretStr], NoDecode, _Commas] = []
    device_keys: Annotated[list[SecretStr], NoDecode, _Commas] = []
    s3_prefixes: Annotated[list[str], NoDecode, _Commas] = []

    data_dir: Path = Path("unhaze-data")
    storage: str | None = None
    s3_public_endpoint: str | None = Field(None, pattern=r"^https?://[^\s/]+/?$")
    database_url: SecretStr | None = None
    keep_days: PositiveFloat | None = None
    webhook_hosts: Annotated[list[str], NoDecode, _Commas] = []
    webhook_secret: SecretStr | None = None

    workers: PositiveInt | None = None
    max_bytes: PositiveInt = Limits.max_bytes
    max_pixels: PositiveInt = Limits.max_pixels
    max_mosaic_pixels: PositiveInt = Limits.max_mosaic_pixels
    budget_pixels: PositiveInt | None = None
    queue_pictures: PositiveInt = 32
    queue_bytes: PositiveInt = GIB
    queue_seconds: PositiveFloat = 60
    max_transfers: PositiveInt = 32
    max_jobs: PositiveInt = 100
    max_upload_files: PositiveInt = 50_000
    max_upload_bytes: PositiveInt = 256 * GIB
    stall_seconds: PositiveFloat = 60
    stop_seconds: PositiveInt = 10

    def limits(self) -> Limits:
        return Limits(self.max_bytes, self.max_pixels, self.max_mosaic_pixels)

    def model_settings(self) -> ModelSettings:
        """Raises InvalidOptionError for settings that do not go together."""
        return ModelSettings(
            repository=self.model_repository,
            models=self.models,
            trust=tuple(self.trust),
            copy_dir=self.models_dir or (self.data_dir / "models" if self.models else None),
            poll_seconds=self.models_poll_seconds,
            triton=self.triton,
            provider=self.provider,
            engine_cache=self.engine_cache,
        )


def load_settings(**arguments: Any) -> Settings:
    """Arguments that are None are left to the environment. Raises SettingsError, which repeats no value."""
    try:
        return Settings(**{name: value for name, value in arguments.items() if value is not None})
    except ValidationError as error:
        faults = (f"UNHAZE_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise SettingsError("; ".join(faults)) from None
