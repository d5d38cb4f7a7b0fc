"""Frames that are kept as evidence but are not part of a patient's record."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from sqlalchemy import Connection, delete, select, update

from vitalward.signals.frames import Frame
from vitalward.store.database import upsert
from vitalward.store.packing import pack, unpack
from vitalward.store.schema import aside

# conflict: other values came first for its time. future: it waits for its time to come.
# misdated: its time had not come when its device's clock was put right.
Why = Literal["conflict", "future", "misdated"]


def _digest(frame: Frame) -> bytes:
    """Of the frame as it is read back, where a rate of 250 has become 250.0."""
    return hashlib.sha256(pack(unpack(pack([frame])))).digest()[:16]


def keep(connection: Connection, why: Why, frames: Iterable[Frame]) -> None:
    rows = [
        {
            "digest": _digest(frame),
            "why": why,
            "patient": frame.patient,
            "signal": frame.signal,
            "end_ns": frame.end_ns,
            "frames": pack([frame]),
        }
        for frame in frames
    ]
    upsert(connection, aside, rows)


def due(connection: Connection, until_ns: int, most: int) -> list[Frame]:
    """The oldest frames from the future whose time has come."""
    waiting = (aside.c.why == "future") & (aside.c.end_ns <= until_ns)
    query = select(aside.c.frames).where(waiting).order_by(aside.c.end_ns).limit(most)
    return [frame for packed in connection.scalars(query) for frame in unpack(packed)]


def remove(connection: Connection, frames: Sequence[Frame]) -> None:
    digests = [_digest(frame) for frame in frames]
    connection.execute(delete(aside).where(aside.c.digest.in_(digests)))


def give_up(connection: Connection, patient: str, signal: str, after_ns: int) -> None:
    """Stop waiting for a signal's frames that end after a time."""
    stream = (aside.c.patient == patient) & (aside.c.signal == signal)
    waiting = (aside.c.why == "future") & (aside.c.end_ns > after_ns)
    connection.execute(update(aside).where(stream & waiting).values(why="misdated"))


def revive(connection: Connection, after_ns: int, until_ns: int) -> None:
    """Wait again for the frames in a time that our own clock has just jumped over."""
    jumped = (aside.c.why == "misdated") & aside.c.end_ns.between(after_ns, until_ns)
    connection.execute(update(aside).where(jumped).values(why="future"))


def kept(connection: Connection, patient: str) -> Iterator[tuple[Why, Frame]]:
    query = select(aside.c.why, aside.c.frames).where(aside.c.patient == patient)
    for why, packed in connection.execute(query.order_by(aside.c.end_ns)):
        yield why, unpack(packed)[0]
