"""Frames that did not come by MQTT, each lot with a sender who waits until it is committed."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from vitalward.signals.frames import Frame
from vitalward.signals.times import FOREVER, NEVER
from vitalward.signals.wire import Refusal

MOST_WAITING = 256
NOT_OURS = "the patient is changing hands between workers"


class Submission(NamedTuple):
    frames: Sequence[Frame]
    committed: asyncio.Future[None]


class Submissions:
    def __init__(self) -> None:
        self._waiting: list[Submission] = []

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, frames: Sequence[Frame]) -> asyncio.Future[None]:
        # The store would refuse such a time, and with it every other patient's frames.
        if not all(NEVER < frame.start_ns < frame.end_ns < FOREVER for frame in frames):
            raise Refusal("time", "a time is too far from the present to be stored")
        if len(self._waiting) >= MOST_WAITING:
            raise ConnectionError("too many uploads are waiting")
        self._waiting.append(Submission(frames, asyncio.get_running_loop().create_future()))
        return self._waiting[-1].committed

    def take(self) -> list[Submission]:
        taken, self._waiting = self._waiting, []
        return taken

    def turn_away(self, has_left: Callable[[str], bool]) -> None:
        """Fail those for patients who have left for another worker."""
        for frames, committed in self._waiting:
            if any(has_left(frame.patient) for frame in frames) and not committed.done():
                committed.set_exception(ConnectionError(NOT_OURS))
        self._waiting = [one for one in self._waiting if not one.committed.done()]


def confirm(taken: Iterable[Submission]) -> None:
    for _, committed in taken:
        if not committed.done():
            committed.set_result(None)
