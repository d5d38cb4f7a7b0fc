"""Which stored time holds a lossy codec's reconstruction, known without opening a block."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, select

from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.overlaps import JITTER_NS
from vitalward.store.database import append
from vitalward.store.schema.packets import reconstructed


class Stretch(NamedTuple):
    start_ns: int
    end_ns: int
    codec: str


def in_frames(frames: Iterable[Frame]) -> list[Stretch]:
    """Of one signal's frames."""
    lossy = (frame for frame in frames if isinstance(frame, Waveform) and frame.codec)
    return _joined(Stretch(frame.start_ns, frame.end_ns, frame.codec) for frame in lossy)


def add(connection: Connection, found: Iterable[tuple[str, str, Stretch]]) -> None:
    rows = [{"patient": p, "signal": signal, **one._asdict()} for p, signal, one in found]
    append(connection, reconstructed, rows)


def stretches(
    connection: Connection,
    patient: str,
    signal: str,
    start_ns: int,
    end_ns: int,
    tail: Iterable[Frame] = (),
) -> list[Stretch]:
    """Those that touch a range of time, in order, with those in the patient's `tail`."""
    columns = reconstructed.c
    query = select(*columns[Stretch._fields]).filter_by(patient=patient, signal=signal)
    rows = connection.execute(query.where(columns.end_ns > start_ns, columns.start_ns < end_ns))
    recent = in_frames(frame for frame in tail if frame.signal == signal)
    found = _joined([*(Stretch(*row) for row in rows), *recent])
    return [one for one in found if one.start_ns < end_ns and start_ns < one.end_ns]


def _joined(parts: Iterable[Stretch]) -> list[Stretch]:
    found: list[Stretch] = []
    for part in sorted(parts):
        if found and part.codec == found[-1].codec and part.start_ns - found[-1].end_ns < JITTER_NS:
            found[-1] = found[-1]._replace(end_ns=max(found[-1].end_ns, part.end_ns))
        else:
            found.append(part)
    return found
