"""The notifiers' part of the outbox: for each channel and alert, one notice with its latest state.

However long a receiver is away, it is then told each alert once, and the urgent ones first.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    delete,
    func,
    select,
    update,
)

from vitalward.store.alerts import URGENCY
from vitalward.store.database import append
from vitalward.store.schema.handling import pending

_MOST_URGENT = pending.c.urgency.desc(), pending.c.id.desc()


class Pending(NamedTuple):
    """`strikes` counts the failures that came although another notice had just got through."""

    id: int | None
    channel: str
    alert: str
    urgency: int
    failures: int = 0
    strikes: int = 0
    failing_ns: int | None = None
    tried_ns: int = 0
    due_ns: int = 0
    notice: Mapping[str, Any] = {}


def _waiting(connection: Connection, alerts: Collection[str]) -> dict[tuple[str, str], Pending]:
    rows = connection.execute(select(pending).where(pending.c.alert.in_(list(alerts))))
    return {(row.channel, row.alert): Pending(*row) for row in rows}


def add(connection: Connection, notices: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
    """Each is a channel and a notice. It replaces any that waits, and takes over its `events`."""
    if not notices:
        return
    waiting, new = _waiting(connection, {notice["id"] for _, notice in notices}), {}
    replaced = []
    for channel, notice in notices:
        key = channel, notice["id"]
        old = waiting.get(key, Pending(None, *key, 0, notice={"events": []}))
        replaced += [old.id] if old.id else []
        events = list(dict.fromkeys([*old.notice["events"], *notice["events"]]))
        urgency = 2 * URGENCY[notice["priority"]] + (notice["resolved"] is None)
        waiting[key] = new[key] = old._replace(
            id=None, urgency=urgency, due_ns=0, notice={**notice, "events": events}
        )
    if replaced:
        connection.execute(delete(pending).where(pending.c.id.in_(replaced)))
    rows = [dict(zip(Pending._fields[1:], one[1:], strict=True)) for one in new.values()]
    append(connection, pending, rows)


def due(
    connection: Connection, channel: str, now_ns: int, most: int, *, least_tried: bool
) -> list[Pending]:
    """The most urgent first, and of those the newest."""
    order = (pending.c.failures, *_MOST_URGENT) if least_tried else _MOST_URGENT
    query = select(pending).where(pending.c.channel == channel, pending.c.due_ns <= now_ns)
    return [Pending(*row) for row in connection.execute(query.order_by(*order).limit(most))]


def settle(connection: Connection, done: Sequence[Pending]) -> None:
    """Remove notices. One that replaced them meanwhile need not repeat their events."""
    connection.execute(delete(pending).where(pending.c.id.in_([one.id for one in done])))
    later = _waiting(connection, [one.alert for one in done])
    for one in done:
        if (new := later.get((one.channel, one.alert))) and new.notice["calls"] == one.notice[
            "calls"
        ]:
            events = [event for event in new.notice["events"] if event not in one.notice["events"]]
            notice = {**new.notice, "events": events or new.notice["events"][-1:]}
            change = {"notice": notice, "failures": 0, "strikes": 0, "failing_ns": None}
            connection.execute(update(pending).where(pending.c.id == new.id).values(change))


def note_failure(connection: Connection, failed: Pending) -> None:
    fields = "failures", "strikes", "failing_ns", "tried_ns", "due_ns"
    change = {field: getattr(failed, field) for field in fields}
    connection.execute(update(pending).where(pending.c.id == failed.id).values(change))


def backlog(connection: Connection, channel: str) -> tuple[int, int | None]:
    """How many notices wait, and since when one has been failing."""
    query = select(func.count(), func.min(pending.c.failing_ns)).where(pending.c.channel == channel)
    count, failing_ns = connection.execute(query).one()
    return count, failing_ns


def trim(connection: Connection, channel: str, most: int) -> int:
    """Drop all but the most urgent, and return how many were dropped."""
    rest = select(pending.c.id).where(pending.c.channel == channel).order_by(*_MOST_URGENT)
    return connection.execute(delete(pending).where(pending.c.id.in_(rest.offset(most)))).rowcount


def keep_only(connection: Connection, channels: Collection[str]) -> int:
    return connection.execute(delete(pending).where(pending.c.channel.not_in(channels))).rowcount
