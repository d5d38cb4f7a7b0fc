"""Plays recorded or simulated frames as a worn device would send them."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from vitalward.sensor.client import Sensor
from vitalward.signals.frames import Frame, Readings
from vitalward.signals.times import FOREVER, MILLISECOND, SECOND


async def play(
    sensor: Sensor,
    chunks: Iterable[Sequence[Frame]],
    *,
    shift_to_now: bool = True,
    on_sent: Callable[[Frame], None] | None = None,
) -> None:
    """Publish each second of a waveform once its last sample is due, and each reading when due.

    `chunks` is in time order, and is read one chunk ahead. With `shift_to_now` the first frame
    starts now. Without it times are kept, so whatever is already past goes at once, as a backlog.
    """
    shift_ns = None if shift_to_now else 0
    for first_ns, due_ns, frame in _in_order_due(chunks):
        if shift_ns is None:
            shift_ns = time.time_ns() // MILLISECOND * MILLISECOND - first_ns
        await asyncio.sleep(max(0, due_ns + shift_ns - time.time_ns()) / SECOND)
        shifted = _shifted(frame, shift_ns)
        await sensor.publish(shifted)
        if on_sent:
            on_sent(shifted)


def _in_order_due(chunks: Iterable[Sequence[Frame]]) -> Iterator[tuple[int, int, Frame]]:
    """The time the first chunk starts, then when each piece is due, and the piece."""
    waiting: list[tuple[int, int, Frame, Iterator[tuple[int, Frame]]]] = []
    order = itertools.count()
    first_ns = FOREVER
    for chunk in itertools.chain(filter(None, chunks), [()]):
        start_ns = min((frame.start_ns for frame in chunk), default=FOREVER)
        first_ns = min(first_ns, start_ns)
        while waiting and waiting[0][0] < start_ns:
            due_ns, rank, piece, rest = heapq.heappop(waiting)
            yield first_ns, due_ns, piece
            if following := next(rest, None):
                heapq.heappush(waiting, (following[0], rank, following[1], rest))
        for pieces in map(_pieces, chunk):
            due_ns, piece = next(pieces)
            heapq.heappush(waiting, (due_ns, next(order), piece, pieces))


def _pieces(frame: Frame) -> Iterator[tuple[int, Frame]]:
    if isinstance(frame, Readings):
        for index in range(len(frame.values)):
            yield int(frame.times_ns[index]), frame.cut(index, index + 1)
    else:
        step = max(1, round(frame.rate_hz))
        for first in range(0, len(frame.samples), step):
            second = frame.cut(first, first + step)
            yield second.end_ns - round(SECOND / frame.rate_hz), second


def _shifted(frame: Frame, shift_ns: int) -> Frame:
    if isinstance(frame, Readings):
        return msgspec.structs.replace(frame, times_ns=frame.times_ns + shift_ns)
    return msgspec.structs.replace(frame, start_ns=frame.start_ns + shift_ns)
