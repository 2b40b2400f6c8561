"""The settings of any process that works on pictures: all of a replica's, and part of a gateway's."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from unhaze.core.limits import Limits
from unhaze.deployment import ModelSettings


def _split(value: Any) -> Any:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


Commas = BeforeValidator(_split)


class WorkerSettings(BaseSettings):
    """Each comes from an argument, or from the variable UNHAZE_ and its name. See docs/serving.md."""

    model_config = SettingsConfigDict(
        env_prefix="UNHAZE_", env_ignore_empty=True, protected_namespaces=(), hide_input_in_errors=True
    )

    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    model_repository: Path | None = None
    models: str | None = None
    trust: Annotated[list[Path], NoDecode, Commas] = []
    models_dir: Path | None = None
    models_poll_seconds: PositiveFloat = ModelSettings.poll_seconds
    provider: Annotated[str, AfterValidator(str.lower)] | None = None
    engine_cache: Path | None = None
    triton: str | None = None

    ray_token: SecretStr | None = None
    s3_prefixes: Annotated[list[str], NoDecode, Commas] = []
    data_dir: Path = Path("unhaze-data")
    storage: str | None = None

    max_bytes: PositiveInt = Limits.max_bytes
    max_pixels: PositiveInt = Limits.max_pixels
    max_mosaic_pixels: PositiveInt = Limits.max_mosaic_pixels
    budget_pixels: PositiveInt | None = None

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
