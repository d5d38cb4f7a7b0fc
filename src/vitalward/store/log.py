"""The log of arrivals, and the checkpoints that say how much of it each patient still needs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from vitalward.signals.frames import Frame
from vitalward.store import schema
from vitalward.store.database import append, upsert
from vitalward.store.packing import pack, unpack


class Entry(NamedTuple):
    position: int
    received_ns: int
    frames: Sequence[Frame]


class Checkpoint(NamedTuple):
    """`state` is a cache that another release may rebuild. `profiles`, by model, are kept."""

    patient: str
    position: int
    state: bytes
    profiles: Mapping[str, bytes]


def add(connection: Connection, entry: Entry) -> None:
    append(connection, schema.log, [{**entry._asdict(), "frames": pack(entry.frames)}])


def entries(connection: Connection, after: int = 0) -> Iterator[Entry]:
    log = schema.log
    query = select(log).where(log.c.position > after).order_by(log.c.position)
    for position, received_ns, frames in connection.execute(query):
        yield Entry(position, received_ns, unpack(frames))


def trim(connection: Connection, before: int) -> None:
    """Drop the entries whose frames are all in the sample tables."""
    connection.execute(delete(schema.log).where(schema.log.c.position < before))


def last_position(connection: Connection) -> int:
    tables = schema.log, schema.checkpoints
    return max(connection.scalar(select(func.max(table.c.position))) or 0 for table in tables)


def tail(connection: Connection, patient: str) -> list[Frame]:
    """A patient's frames that are only in the log."""
    table = schema.checkpoints
    after = connection.scalar(select(table.c.position).where(table.c.patient == patient))
    found = (frame for entry in entries(connection, after or 0) for frame in entry.frames)
    return [frame for frame in found if frame.patient == patient]


def save_checkpoints(connection: Connection, saved: Sequence[Checkpoint]) -> None:
    rows = [{"patient": c.patient, "position": c.position, "state": c.state} for c in saved]
    upsert(connection, schema.checkpoints, rows)
    patients = [checkpoint.patient for checkpoint in saved]
    connection.execute(delete(schema.profiles).where(schema.profiles.c.patient.in_(patients)))
    profiles = [
        {"patient": checkpoint.patient, "model": model, "profile": profile}
        for checkpoint in saved
        for model, profile in checkpoint.profiles.items()
    ]
    append(connection, schema.profiles, profiles)


def checkpoints(connection: Connection) -> Iterator[Checkpoint]:
    profiles: dict[str, dict[str, bytes]] = {}
    for patient, model, profile in connection.execute(select(schema.profiles)):
        profiles.setdefault(patient, {})[model] = profile
    for patient, position, state in connection.execute(select(schema.checkpoints)):
        yield Checkpoint(patient, position, state, profiles.get(patient, {}))
