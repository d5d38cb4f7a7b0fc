"""Patients' samples, each stored once: waveforms in blocks, readings in rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np
from sqlalchemy import BigInteger, Connection, bindparam, func, select

from vitalward.signals.frames import MISSING_SAMPLE, Frame, Readings, Waveform
from vitalward.signals.overlaps import JITTER_NS, clip, overlap_ns, runs, unseen
from vitalward.signals.times import FOREVER, MINUTE, NEVER, SECOND
from vitalward.store import reconstructed
from vitalward.store.blocks import pack, unpack
from vitalward.store.database import append, upsert
from vitalward.store.schema import blocks, readings, streams

# A block's frames start within _BLOCK_NS of each other and none is over LONGEST_FRAME_NS long,
# which bounds how far before a time a query must look.
_BLOCK_NS = 2 * MINUTE
LONGEST_FRAME_NS = MINUTE
_REACH_NS = _BLOCK_NS + LONGEST_FRAME_NS + SECOND

_START = attrgetter("start_ns")


def _of_stream(table: Any) -> Any:
    return (table.c.patient == bindparam("patient")) & (table.c.signal == bindparam("signal"))


_start, _end = bindparam("start", type_=BigInteger), bindparam("end", type_=BigInteger)
_IN_BLOCKS = _of_stream(blocks) & (blocks.c.start_ns >= bindparam("reach"))
_IN_BLOCKS &= (blocks.c.start_ns < _end) & (blocks.c.end_ns > _start)
_IN_READINGS = _of_stream(readings) & (readings.c.time_ns >= _start) & (readings.c.time_ns < _end)
_BLOCKS = select(blocks.c.frames).where(_IN_BLOCKS)
_READINGS = (
    select(readings.c.time_ns, readings.c.value).where(_IN_READINGS).order_by(readings.c.time_ns)
)
_STREAMS = select(streams).where(streams.c.patient.in_(bindparam("patients", expanding=True)))


class Added(NamedTuple):
    """`late` is what was new but lay behind its signal's newest sample."""

    late: list[Frame]
    conflicts: list[Frame]


def add(connection: Connection, frames: Iterable[Frame]) -> Added:
    """Store what is new in frames given in order of arrival. The first value for a time stands."""
    by_stream: dict[tuple[str, str], list[Frame]] = defaultdict(list)
    for frame in frames:
        by_stream[frame.patient, frame.signal].append(frame)
    known = extents(connection, {patient for patient, _ in by_stream})
    added = Added([], [])
    block_rows, reading_rows, stream_rows, lossy = [], [], [], []
    for (patient, signal), arrivals in by_stream.items():
        start_ns, end_ns = known.get((patient, signal), (FOREVER, NEVER))
        new, behind = part_in_order(arrivals, end_ns)
        if behind:
            newest_ns = max([end_ns, *(frame.end_ns for frame in new[-1:])])
            stored = [
                frame
                for run in runs(behind, _BLOCK_NS)
                for frame in _overlapping(connection, patient, signal, *extent(run))
            ]
            more, conflicts = unseen(stored + new, behind)
            added.late.extend(frame for frame in more if frame.start_ns < newest_ns - 1)
            added.conflicts.extend(conflicts)
            new += more
        if new:
            names = {"patient": patient, "signal": signal}
            waves = [frame for frame in new if isinstance(frame, Waveform)]
            if waves:
                block_rows += [names | row for row in _block_rows(waves)]
                lossy += [(patient, signal, one) for one in reconstructed.in_frames(waves)]
            if len(waves) < len(new):
                reading_rows += [names | row for row in _reading_rows(new)]
            # Frames that came in order end in order.
            first_ns, last_ns = extent(new if behind else [min(new, key=_START), new[-1]])
            bounds = {"start_ns": min(start_ns, first_ns), "end_ns": max(end_ns, last_ns)}
            stream_rows.append(names | bounds)
    append(connection, blocks, block_rows)
    append(connection, readings, reading_rows)
    upsert(connection, streams, stream_rows)
    reconstructed.add(connection, lossy)
    return added


def extent(frames: Sequence[Frame]) -> tuple[int, int]:
    return min(frame.start_ns for frame in frames), max(frame.end_ns for frame in frames)


def part_in_order(frames: list[Frame], end_ns: int) -> tuple[list[Frame], list[Frame]]:
    """The frames that follow all before them, which are surely new, and the others."""
    starts_ns = np.array([frame.start_ns for frame in frames])
    ends_ns = np.array([end_ns, *(frame.end_ns for frame in frames)])
    allowed_ns = overlap_ns(ends_ns[1:] - starts_ns) * [isinstance(f, Waveform) for f in frames]
    behind = (np.maximum.accumulate(ends_ns[:-1]) - starts_ns > allowed_ns).tolist()
    if not any(behind):
        return list(frames), []
    pairs = list(zip(frames, behind, strict=True))
    return [frame for frame, late in pairs if not late], [frame for frame, late in pairs if late]


def _block_rows(frames: list[Waveform]) -> Iterator[dict[str, Any]]:
    pieces: list[Frame] = []
    for frame in frames:
        count, most = len(frame.samples), frame.rate_hz * (LONGEST_FRAME_NS // SECOND)
        if count <= most:
            pieces.append(frame)
        else:
            pieces += (frame.cut(first, first + int(most)) for first in range(0, count, int(most)))
    for run in cast(list[list[Waveform]], runs(pieces, 2 * JITTER_NS, _BLOCK_NS)):
        low, high = _range(run)
        yield {
            "start_ns": run[0].start_ns,
            "end_ns": run[-1].end_ns,
            "low": low,
            "high": high,
            "frames": pack(run),
        }


def _range(run: list[Waveform]) -> tuple[float | None, float | None]:
    gain = run[0].gain
    if gain and all(frame.gain == gain for frame in run):
        counts = np.concatenate([frame.samples for frame in run])
        known = counts if counts.min() != MISSING_SAMPLE else counts[counts != MISSING_SAMPLE]
        values = np.array([known.min(), known.max()]) * gain if len(known) else known
    else:
        values = np.concatenate([frame.values for frame in run])
        values = values[~np.isnan(values)]
    return (float(values.min()), float(values.max())) if len(values) else (None, None)


def _reading_rows(frames: list[Frame]) -> Iterator[dict[str, Any]]:
    for frame in frames:
        if isinstance(frame, Readings):
            for time_ns, value in zip(frame.times_ns.tolist(), frame.values.tolist(), strict=True):
                yield {"time_ns": time_ns, "value": value if value == value else None}


def extents(
    connection: Connection, patients: Iterable[str]
) -> dict[tuple[str, str], tuple[int, int]]:
    """Where the stored samples start and end, by patient and signal."""
    rows = connection.execute(_STREAMS, {"patients": list(patients)})
    return {(patient, signal): (start_ns, end_ns) for patient, signal, start_ns, end_ns in rows}


def _bounds(patient: str, signal: str, start_ns: int, end_ns: int) -> dict[str, Any]:
    times = {"start": start_ns, "end": end_ns, "reach": start_ns - _REACH_NS}
    return {"patient": patient, "signal": signal, **times}


def _overlapping(
    connection: Connection, patient: str, signal: str, start_ns: int, end_ns: int
) -> list[Frame]:
    bounds = _bounds(patient, signal, start_ns, end_ns)
    packed = connection.scalars(_BLOCKS, bounds)
    frames = [f for block in packed for f in unpack(block) if f.start_ns < end_ns]
    if rows := connection.execute(_READINGS, bounds).all():
        times_ns, values = zip(*rows, strict=True)
        frames.append(Readings(patient, signal, np.array(times_ns), np.array(values, np.float64)))
    return [frame for frame in frames if frame.end_ns > start_ns]


def read(
    connection: Connection,
    patient: str,
    signal: str,
    start_ns: int,
    end_ns: int,
    tail: Iterable[Frame] = (),
) -> list[Frame]:
    """A signal's samples in a range of time, in order, with what is new in the patient's `tail`.

    Readings come as one frame. Waveforms come as they were sent, with the jitter of their stamps.
    """
    frames = _frames_over(connection, patient, signal, start_ns, end_ns, tail)
    return clip(frames, start_ns, end_ns)


def _frames_over(
    connection: Connection,
    patient: str,
    signal: str,
    start_ns: int,
    end_ns: int,
    tail: Iterable[Frame],
) -> list[Frame]:
    recent = [f for f in tail if f.signal == signal and f.start_ns < end_ns and start_ns < f.end_ns]
    if recent:
        first_ns, last_ns = extent(recent)
        start_ns, end_ns = min(start_ns, first_ns), max(end_ns, last_ns)
    stored = _overlapping(connection, patient, signal, start_ns, end_ns)
    if stored and isinstance(stored[0], Readings):
        return unseen([], stored + recent)[0]
    return stored + unseen(stored, recent)[0] if recent else stored


def next_slice(
    connection: Connection,
    patient: str,
    cursors_ns: dict[str, int],
    span_ns: int,
    tail: Sequence[Frame] = (),
) -> list[Frame]:
    """The next frames of some signals, in order, or none at the end. Empty time is skipped.

    `cursors_ns` says from when each signal is wanted, and is moved past what is returned. A
    waveform frame is whole in the slice in which it starts. A slice of one signal ends where its
    codec changes, so that what is joined from it has one label.
    """
    from_ns = dict(cursors_ns)
    frames: list[Frame] = []
    while not frames:
        starts = (_next_start(connection, patient, *stream, tail) for stream in from_ns.items())
        start_ns = min(starts, default=FOREVER)
        if start_ns == FOREVER:
            break
        end_ns = start_ns + span_ns
        for signal, first_ns in from_ns.items():
            if first_ns < end_ns:
                for frame in _frames_over(connection, patient, signal, first_ns, end_ns, tail):
                    if isinstance(frame, Readings):
                        frames += clip([frame], first_ns, end_ns)
                    elif first_ns <= frame.start_ns < end_ns:
                        frames.append(frame)
                from_ns[signal] = end_ns
    frames.sort(key=lambda frame: frame.start_ns)
    if len(cursors_ns) == 1 and frames and isinstance(head := frames[0], Waveform):
        frames = list(takewhile(lambda f: getattr(f, "codec", "") == head.codec, frames))
    for frame in frames:
        cursors_ns[frame.signal] = (
            frame.end_ns if isinstance(frame, Readings) else frame.start_ns + 1
        )
    return frames


def _next_start(
    connection: Connection, patient: str, signal: str, start_ns: int, tail: Sequence[Frame]
) -> int:
    """A time from `start_ns` on, before which the signal has no more samples."""
    bounds = _bounds(patient, signal, start_ns, FOREVER)
    found = [
        connection.scalar(select(func.min(blocks.c.start_ns)).where(_IN_BLOCKS), bounds),
        connection.scalar(select(func.min(readings.c.time_ns)).where(_IN_READINGS), bounds),
        *(frame.start_ns for frame in tail if frame.signal == signal and frame.end_ns > start_ns),
    ]
    return max(min((time for time in found if time is not None), default=FOREVER), start_ns)


def is_waveform(connection: Connection, patient: str, signal: str, tail: Iterable[Frame]) -> bool:
    query = select(blocks.c.id).where(_of_stream(blocks)).limit(1)
    stored = connection.scalar(query, {"patient": patient, "signal": signal}) is not None
    return stored or any(isinstance(f, Waveform) and f.signal == signal for f in tail)


def overview(
    connection: Connection, patient: str, signal: str, start_ns: int, end_ns: int
) -> Sequence[tuple[int, int, float | None, float | None]]:
    """The start, end, lowest and highest value of each block in a range of time."""
    query = select(blocks.c.start_ns, blocks.c.end_ns, blocks.c.low, blocks.c.high)
    query = query.where(_IN_BLOCKS).order_by(blocks.c.start_ns)
    return connection.execute(query, _bounds(patient, signal, start_ns, end_ns)).all()
