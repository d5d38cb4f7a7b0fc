"""Which old samples may be deleted: never what is quarantined, nor what has yet to be delivered."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from vitalward.signals.catalogue import DERIVED
from vitalward.signals.times import DAY, FOREVER, HOUR, NEVER
from vitalward.store import backfill, release, schema
from vitalward.store.samples import LONGEST_FRAME_NS
from vitalward.store.schema import blocks, readings, streams

# What one transaction deletes from: 60 blocks, or up to 8,640 readings of a trend.
_STEP_NS = {"waveforms": HOUR, "readings": DAY}
_TIMES = {
    "waveforms": (blocks.c.start_ns, blocks.c.end_ns),
    "readings": (readings.c.time_ns, readings.c.time_ns + 1),
}

Range = tuple[int, int]


class Stream(NamedTuple):
    """`kind` is waveforms or readings."""

    patient: str
    signal: str
    kind: str


def present_ns(connection: Connection, now_ns: int) -> int:
    """Ages count from the newest sample if that is earlier, in case our clock has leapt ahead."""
    return min(now_ns, connection.scalar(select(func.max(streams.c.end_ns))) or NEVER)


def next_step(connection: Connection, stream: Stream, from_ns: int, until_ns: int) -> Range | None:
    """The next range of time that holds samples."""
    start, _ = _TIMES[stream.kind]
    own = start.table.c.patient == stream.patient, start.table.c.signal == stream.signal
    first_ns = connection.scalar(select(func.min(start)).where(*own, start >= from_ns))
    if first_ns is None or first_ns >= until_ns:
        return None
    return first_ns, min(first_ns + _STEP_NS[stream.kind], until_ns)


def expire(
    connection: Connection, stream: Stream, step: Range, until_ns: int, *, delivering: bool
) -> int:
    """Delete what may go of the rows that start in `step` and end by `until_ns`, and count them."""
    if backfill.waiting(connection, stream.patient):  # it is judged with the samples around it
        return 0
    start, end = _TIMES[stream.kind]
    own = start.table.c.patient == stream.patient, start.table.c.signal == stream.signal
    held = sorted(_held(connection, stream, step[0], min(step[1] + HOUR, until_ns), delivering))
    count, from_ns = 0, step[0]
    for held_from_ns, held_until_ns in [*held, (until_ns, FOREVER)]:
        if from_ns < min(held_from_ns, step[1]):
            before_ns = min(held_from_ns, until_ns)
            free = start >= from_ns, start < min(before_ns, step[1]), end <= before_ns
            count += connection.execute(delete(start.table).where(*own, *free)).rowcount
        from_ns = max(from_ns, held_until_ns)
    return count


def _held(
    connection: Connection, stream: Stream, start_ns: int, end_ns: int, delivering: bool
) -> Iterator[Range]:
    patient, signal, _ = stream
    if signal in DERIVED:
        return
    for stretch in release.stretches(connection, patient, signal, start_ns, end_ns):
        if not stretch.may_leave:
            yield stretch.start_ns, stretch.end_ns
    # A parcel's keys are its frames' stamps, give or take a frame.
    own = {"patient": patient, "signal": signal}
    ledger, unconfirmed = schema.release.ledger.c, schema.release.unconfirmed.c
    waiting = ledger.first.in_(select(unconfirmed.first).filter_by(**own))
    parcels = select(ledger.first, ledger.stop).filter_by(**own).where(waiting)
    for first, stop in connection.execute(parcels):
        yield first - LONGEST_FRAME_NS, stop + LONGEST_FRAME_NS
    if delivering:
        searches = connection.execute(select(schema.release.unsent).filter_by(**own)).all()
        if signal in release.MODEL_OF and all(one.end_ns != FOREVER for one in searches):
            yield NEVER, FOREVER  # the search has not begun
        for one in searches:
            yield max(one.start_ns, one.seen_ns), one.end_ns
