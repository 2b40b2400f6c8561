"""Builds the dehazer of a service: where its models come from, and where their networks run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from unhaze.core.limits import Limits
from unhaze.errors import InvalidOptionError
from unhaze.models.loaded import LoadedModels
from unhaze.models.providers import Providers
from unhaze.models.repository import ModelRepository
from unhaze.pipeline import DEFAULT_LIMITS, Dehazer

if TYPE_CHECKING:
    from unhaze.models.releases.updater import ModelUpdater
    from unhaze.models.triton import Triton


@dataclass(frozen=True)
class ModelSettings:
    """Plain values, to be sent to another process. Paths are those of the machine that opens them."""

    repository: Path | None = None
    """A folder of models, by default the packaged ones, for when no published repository is followed."""
    models: str | None = None
    """The published repository to follow: a folder or an s3:// URL."""
    trust: tuple[Path, ...] = ()
    """Files of the public keys that may sign it."""
    copy_dir: Path | None = None
    """Where its verified copy is kept. Without `models`, a copy that another process updates is followed."""
    only: tuple[str, ...] = ()
    """The models to take from it, by default all."""
    poll_seconds: float = 10.0
    wait_for_source: bool = True
    """If false, start at once from the copy or else from `repository`, and update in the background."""
    triton: str | None = None
    provider: str | None = None
    engine_cache: Path | None = None

    def __post_init__(self) -> None:
        if self.models and not self.trust:
            raise InvalidOptionError("--models needs --trust, the public key that signs the repository")
        if self.models and not self.copy_dir:
            raise InvalidOptionError("--models needs a folder for its verified copy")
        if self.triton and self.provider not in (None, "auto"):
            raise InvalidOptionError("--provider cannot be given with --triton, which chooses its own")
        if not self.poll_seconds > 0:
            raise InvalidOptionError("the time between polls of the models must be above 0")


class ServiceDehazer(Dehazer):
    """A dehazer that uses no model before checking it, and may follow a published repository. Close it.

    Raises InvalidOptionError, ModelError for a provider that is absent, or why there is no release to serve.
    """

    def __init__(self, settings: ModelSettings, limits: Limits = DEFAULT_LIMITS) -> None:
        self.settings = settings
        self.updater: ModelUpdater | None = None
        self._triton: Triton | None = None
        self.provider_refusals: dict[str, str] = {}
        """As `Providers.refusals`."""
        runtimes: Triton | Providers
        if settings.triton:
            from unhaze.models import triton  # gRPC is slow to import

            runtimes = self._triton = triton.Triton(settings.triton)
        else:
            runtimes = Providers(
                settings.provider,
                settings.engine_cache,
                lambda model, provider: self.loaded.record_refusal(model.name, provider),
            )
            runtimes.candidates()
            self.provider_refusals = runtimes.refusals
        super().__init__(ModelRepository(settings.repository), limits, runtimes.open)
        self.loaded = LoadedModels(runtimes.open, strict=True)
        if settings.copy_dir:
            self._follow(settings.copy_dir)

    @property
    def sequence(self) -> int | None:
        """The number of the published release that is serving, if one is."""
        release = self.updater and self.updater.repository.release
        return release.manifest.sequence if release else None

    def keep(self, in_use: Callable[[], Iterable[tuple[str, int]]]) -> None:
        """Never prune the (name, version) pairs that `in_use` returns, nor anything while it raises."""
        if self.updater:
            self.updater.in_use = in_use

    def close(self) -> None:
        if self.updater:
            self.updater.stop()
        if self._triton:
            self._triton.close()

    def _follow(self, copy_dir: Path) -> None:
        from unhaze.models.releases import local, origins, updater

        settings = self.settings
        origin = origins.StoredOrigin(settings.models) if settings.models else None
        self.updater = updater.ModelUpdater(
            local.LocalCopy(copy_dir), origin, settings.trust, self.loaded, self.repository, settings.only
        )
        if self._triton:
            self.updater.on_change = self._triton.reload
        self.repository = self.updater.repository
        self.updater.start(settings.poll_seconds, settings.wait_for_source)
