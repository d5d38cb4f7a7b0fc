"""The log of arrivals, and the checkpoints that say how much of it each patient still needs."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from vitalward.signals.frames import Frame
from vitalward.store import schema
from vitalward.store.database import append, upsert
from vitalward.store.packing import pack, unpack
from vitalward.store.partitions import count, partition_of

_AT_ONCE = 200


class Entry(NamedTuple):
    position: int
    received_ns: int
    frames: Sequence[Frame]


class Checkpoint(NamedTuple):
    """`state` is a cache that another release may rebuild. `profiles`, by model, are kept.

    Unless it `renews_profiles` it has none, and those in the store stand.
    """

    patient: str
    position: int
    state: bytes
    profiles: Mapping[str, bytes]
    renews_profiles: bool = True


def add(connection: Connection, entry: Entry, partitions: int = 1) -> None:
    shares: Mapping[int, Sequence[Frame]] = {0: entry.frames}
    if partitions > 1:
        shares = split = defaultdict[int, list[Frame]](list)
        for frame in entry.frames:
            split[partition_of(frame.patient, partitions)].append(frame)
    common = {"position": entry.position, "received_ns": entry.received_ns}
    rows = [common | {"partition": one, "frames": pack(own)} for one, own in shares.items()]
    append(connection, schema.log, rows)


def entries(
    connection: Connection, after: int = 0, partitions: Collection[int] | None = None
) -> Iterator[Entry]:
    """Of some partitions, or of all: each in its own order, and together by time of arrival."""
    log = schema.log.c
    query = select(log.position, log.received_ns, log.frames).where(log.position > after)
    wanted = range(count(connection)) if partitions is None else sorted(partitions)
    each = [connection.execute(query.filter_by(partition=p).order_by(log.position)) for p in wanted]
    for position, received_ns, frames in heapq.merge(*each, key=itemgetter(1)):
        yield Entry(position, received_ns, unpack(frames))


def trim(connection: Connection, before: int, partitions: Collection[int] = (0,)) -> None:
    """Drop the entries whose frames are all in the sample tables."""
    log = schema.log.c
    connection.execute(
        delete(schema.log).where(log.partition.in_(partitions), log.position < before)
    )


def last_position(connection: Connection) -> int:
    tables = schema.log, schema.checkpoints
    return max(connection.scalar(select(func.max(table.c.position))) or 0 for table in tables)


def tail(connection: Connection, patient: str) -> list[Frame]:
    """A patient's frames that are only in the log."""
    table = schema.checkpoints
    after = connection.scalar(select(table.c.position).where(table.c.patient == patient))
    own = [partition_of(patient, count(connection))]
    found = (frame for entry in entries(connection, after or 0, own) for frame in entry.frames)
    return [frame for frame in found if frame.patient == patient]


def save_checkpoints(connection: Connection, saved: Sequence[Checkpoint]) -> None:
    rows = [{"patient": c.patient, "position": c.position, "state": c.state} for c in saved]
    upsert(connection, schema.checkpoints, rows)
    if patients := [checkpoint.patient for checkpoint in saved if checkpoint.renews_profiles]:
        connection.execute(delete(schema.profiles).where(schema.profiles.c.patient.in_(patients)))
    profiles = [
        {"patient": checkpoint.patient, "model": model, "profile": profile}
        for checkpoint in saved
        for model, profile in checkpoint.profiles.items()
    ]
    append(connection, schema.profiles, profiles)


def checkpointed(connection: Connection, is_wanted: Callable[[str], bool]) -> list[str]:
    return sorted(filter(is_wanted, connection.scalars(select(schema.checkpoints.c.patient))))


def checkpoints(
    connection: Connection, is_wanted: Callable[[str], bool] = bool
) -> Iterator[Checkpoint]:
    saved, learned = schema.checkpoints, schema.profiles
    patients = checkpointed(connection, is_wanted)
    for first in range(0, len(patients), _AT_ONCE):
        some = patients[first : first + _AT_ONCE]
        profiles: dict[str, dict[str, bytes]] = defaultdict(dict)
        for row in connection.execute(select(learned).where(learned.c.patient.in_(some))):
            profiles[row.patient][row.model] = row.profile
        for row in connection.execute(select(saved).where(saved.c.patient.in_(some))):
            yield Checkpoint(row.patient, row.position, row.state, profiles[row.patient])
