"""The models that the gateway serves. None is used before it has reproduced its reference outputs."""

from unhaze.errors import TemporaryError, UnhazeError
from unhaze.pipeline import Dehazer, Model, Options


class Models:
    def __init__(self, dehazer: Dehazer) -> None:
        self._dehazer = dehazer
        self._active: set[Model] = set()

    def defaults(self) -> list[Model]:
        """The version of each that serves unless another is asked for."""
        return self._dehazer.repository.models()

    def versions(self, name: str) -> list[int]:
        return self._dehazer.repository.versions(name)

    def resolve(self, options: Options) -> Model:
        """Without loading it. Raises UnknownModelError or ModelError."""
        return self._dehazer.resolve(options)

    def activate(self, options: Options) -> Options:
        """`options` with the version filled in. Raises UnknownModelError or ModelError.

        A version's first use waits for its check, so that a start need not load every model.
        """
        pinned = self._dehazer.pin(options)
        if not self._active.issuperset(models := self._dehazer.estimator(pinned).models):
            self._dehazer.warm_up(pinned)
            self._active.update(models)
        return pinned

    def check_ready(self) -> None:
        """Raises TemporaryError if the default model has gone from the repository."""
        try:
            self._dehazer.resolve(Options())
        except UnhazeError as error:
            raise TemporaryError("the default model is not available") from error
