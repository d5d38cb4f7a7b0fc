"""Who is running on a PostgreSQL store, and who owns which partition: all are advisory locks.

A lock lasts as long as its connection. Take them on the one that `Database.pin` keeps.
"""

import zlib
from typing import NamedTuple

from sqlalchemy import Connection, func, select, text

from vitalward.store.database import LOCKS, upsert
from vitalward.store.schema.cluster import workers

# A daemon holds its NAME while it runs, and a worker holds WORKING once it can take partitions.
# It holds CONNECTED while it reaches NATS.
NAME, WORKING, PARTITION, CONNECTED = range(LOCKS + 1, LOCKS + 5)

_GRANTED = """
    FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_HELD = text(f"SELECT classid::bigint, objid::bigint, pid {_GRANTED}")
# PostgreSQL's own idle timeouts miss a client that stops in the middle of a pipeline.
_EVICT = text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE wait_event_type = 'Client' AND state_change < now() - :lease_s * interval '1 second'
    AND pid IN (SELECT pid {_GRANTED} AND classid = {NAME} AND objid::bigint != :spared)""")


class Roll(NamedTuple):
    """`owners` lacks the partitions that are free. `working` is sorted."""

    running: set[str]
    working: list[str]
    owners: dict[int, str]
    connected: set[str]


def key_of(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


def take(connection: Connection, kind: int, key: int) -> bool:
    """False if another has it."""
    return bool(connection.scalar(select(func.pg_try_advisory_lock(kind, key))))


def release(connection: Connection, kind: int, key: int) -> None:
    connection.execute(select(func.pg_advisory_unlock(kind, key)))


def take_name(connection: Connection, name: str) -> bool:
    upsert(connection, workers, [{"key": key_of(name), "name": name}])
    return take(connection, NAME, key_of(name))


def show_life(connection: Connection) -> None:
    connection.exec_driver_sql("SELECT 1")


def evict(connection: Connection, lease_s: float, spared: str | None = None) -> int:
    """End the connection of each daemon that has been silent for a lease, by the server's clock."""
    given = {"lease_s": lease_s, "spared": -1 if spared is None else key_of(spared)}
    return len(connection.execute(_EVICT, given).all())


def roll(connection: Connection) -> Roll:
    names = {row.key: row.name for row in connection.execute(select(workers))}
    held = connection.execute(_HELD).all()
    who = {pid: names[key] for kind, key, pid in held if kind == NAME and key in names}
    return Roll(
        set(who.values()),
        sorted(who[pid] for kind, _, pid in held if kind == WORKING and pid in who),
        {key: who[pid] for kind, key, pid in held if kind == PARTITION and pid in who},
        {who[pid] for kind, _, pid in held if kind == CONNECTED and pid in who},
    )
