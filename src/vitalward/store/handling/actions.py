"""The record of who did what and when. Nothing changes or removes an entry."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, insert, select

from vitalward.errors import InputError
from vitalward.signals.times import format_time
from vitalward.store.database import take_turn, upsert
from vitalward.store.schema.handling import actions, actions_followed

# Who acts when a time runs out or data arrives. No user's name can start with a bracket.
DAEMON = "(vitalward)"
LONGEST_NOTE = 1_000


class Action(NamedTuple):
    id: int
    time_ns: int
    who: str
    action: str
    patient: str
    details: Mapping[str, Any]

    def as_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "time": format_time(self.time_ns),
            "who": self.who,
            "action": self.action,
            "patient": self.patient,
            "details": self.details,
        }


def record(
    connection: Connection, who: str, action: str, patient: str, now_ns: int, /, **details: Any
) -> None:
    """Call it in the transaction that does the thing. `details` are JSON values."""
    row = {"time_ns": now_ns, "who": who, "action": action, "patient": patient, "details": details}
    take_turn(connection)  # whoever follows the ids must never find an earlier one later
    connection.execute(insert(actions), row)


def checked_note(note: object) -> str:
    if not isinstance(note, str) or any("\ud800" <= c <= "\udfff" for c in note[:LONGEST_NOTE]):
        raise InputError("note: is not text; give it as a UTF-8 string")
    if "\0" in note:
        raise InputError("note: holds a NUL character; remove it")
    if len(note) > LONGEST_NOTE:
        raise InputError(f"note: is over {LONGEST_NOTE:,} characters; shorten it")
    return note.strip()


def latest(
    connection: Connection, patient: str | None = None, most: int = 200, before: int | None = None
) -> list[Action]:
    """Newest first. `before` is an action's id, to page by."""
    query = select(actions).order_by(actions.c.id.desc()).limit(most)
    if patient is not None:
        query = query.where(actions.c.patient == patient)
    if before is not None:
        query = query.where(actions.c.id < before)
    return [Action(*row) for row in connection.execute(query)]


def after(connection: Connection, action: int, most: int) -> list[Action]:
    query = select(actions).where(actions.c.id > action).order_by(actions.c.id).limit(most)
    return [Action(*row) for row in connection.execute(query)]


def followed(connection: Connection, partition: int = 0) -> int:
    return connection.scalar(select(actions_followed.c.action).filter_by(partition=partition)) or 0


def mark_followed(connection: Connection, action: int, partitions: Iterable[int] = (0,)) -> None:
    upsert(
        connection, actions_followed, [{"partition": one, "action": action} for one in partitions]
    )
