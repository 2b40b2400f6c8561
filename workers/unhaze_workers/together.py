"""Lets threads that each want one thing from the database share a transaction."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Asked = TypeVar("Asked")
Answer = TypeVar("Answer")


@dataclass
class _Call(Generic[Asked, Answer]):
    asked: Asked
    answers: list[Answer] = field(default_factory=list)
    error: BaseException | None = None
    woken: threading.Event = field(default_factory=threading.Event)


class Together(Generic[Asked, Answer]):
    """`work` gives an answer for each thing asked. Calls that come while it is busy are done together next.

    So a lone caller never waits for others, and the busier the callers are, the less each call costs.
    """

    def __init__(self, work: Callable[[list[Asked]], Sequence[Answer]]) -> None:
        self._work = work
        self._lock = threading.Lock()
        self._calls: list[_Call[Asked, Answer]] = []

    def __call__(self, asked: Asked) -> Answer:
        """Raises what `work` does."""
        call = _Call[Asked, Answer](asked)
        with self._lock:
            self._calls.append(call)
            is_first = len(self._calls) == 1
        if not is_first:
            call.woken.wait()
        if not call.answers and not call.error:
            self._work_for_all()
        if call.error:
            raise call.error
        return call.answers[0]

    def _work_for_all(self) -> None:
        calls = self._calls.copy()
        try:
            for call, answer in zip(calls, self._work([call.asked for call in calls]), strict=True):
                call.answers.append(answer)
        except BaseException as error:  # noqa: BLE001 (each caller raises it again)
            for call in calls:
                call.error = error
        with self._lock:
            del self._calls[: len(calls)]
            for call in calls + self._calls[:1]:
                call.woken.set()
