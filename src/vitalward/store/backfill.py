"""The queue of stored time that has yet to be judged as history."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from vitalward.store import dispatch
from vitalward.store.database import append, take_turn
from vitalward.store.schema import backfill


class Range(NamedTuple):
    patient: str
    signal: str
    start_ns: int
    end_ns: int


def add(connection: Connection, ranges: Iterable[Range]) -> None:
    append(connection, backfill, [one._asdict() for one in ranges])


def patients(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(backfill.c.patient).distinct()).all()


def waiting(connection: Connection, patient: str) -> dict[int, Range]:
    """A patient's ranges, by id."""
    rows = connection.execute(select(backfill).where(backfill.c.patient == patient))
    return {row[0]: Range(*row[1:]) for row in rows}


def done(connection: Connection, ids: Iterable[int]) -> None:
    """Backfill lies behind the search for what may leave, so this sends that search back."""
    take_turn(connection)
    ended = delete(backfill).where(backfill.c.id.in_(list(ids)))
    for row in sorted(connection.execute(ended.returning(*backfill.c[Range._fields]))):
        dispatch.look_again_if_followed(connection, *row)
