"""Notices that wait for delivery. They are queued in the transaction that makes them true."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, select

from vitalward.store.database import append
from vitalward.store.schema import outbox


class Notice(NamedTuple):
    channel: str
    patient: str
    notice: Mapping[str, Any]
    queued_ns: int


def add(connection: Connection, notices: Iterable[Notice]) -> None:
    append(connection, outbox, [notice._asdict() for notice in notices])


def oldest(connection: Connection, channel: str, most: int) -> dict[int, Notice]:
    """A channel's next notices, by id."""
    query = select(outbox).where(outbox.c.channel == channel).order_by(outbox.c.id).limit(most)
    return {row[0]: Notice(*row[1:]) for row in connection.execute(query)}


def delivered(connection: Connection, ids: Sequence[int]) -> None:
    connection.execute(delete(outbox).where(outbox.c.id.in_(ids)))


def waiting(connection: Connection) -> dict[str, int]:
    """How many notices each channel has."""
    query = select(outbox.c.channel, func.count()).group_by(outbox.c.channel)
    return dict(connection.execute(query).all())
