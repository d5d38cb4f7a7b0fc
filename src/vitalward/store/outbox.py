"""Notices that wait for delivery. They are queued in the transaction that makes them true.

These leave in order. The notifiers' leave by urgency, and are in `pending`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, select

from vitalward.store.database import append
from vitalward.store.schema import outbox
from vitalward.store.schema.handling import pending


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


def newest(connection: Connection) -> tuple[int | None, ...]:
    """It changes whenever a notice is queued."""
    ids = (select(func.max(table.c.id)).scalar_subquery() for table in (outbox, pending))
    return tuple(connection.execute(select(*ids)).one())


def waiting(connection: Connection) -> dict[str, int]:
    """How many notices each channel has."""
    channels = outbox.c.channel, pending.c.channel
    counts = (select(channel, func.count()).group_by(channel) for channel in channels)
    return {name: count for query in counts for name, count in connection.execute(query)}
