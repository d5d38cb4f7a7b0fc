"""What has happened and has yet to enter the audit chain.

Each is noted in the transaction that does it. That needs no key and costs one row.
"""

import hashlib
import json
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, Text, cast, select

from vitalward.store import schema
from vitalward.store.database import append, take_turn, upsert
from vitalward.store.handling.actions import DAEMON
from vitalward.store.log import Checkpoint
from vitalward.store.schema.audit import events, noted_rules
from vitalward.store.schema.columns import Json

if TYPE_CHECKING:
    from vitalward.settings import Policy

ALERT, ALERT_REMOVED = "alert", "alert removed"
_ALERT = schema.alerts.c

Row = dict[str, Any]


def note(
    connection: Connection, who: str, what: str, patient: str, now_ns: int, /, **details: Any
) -> None:
    """`details` are JSON values and hold no secret. `patient` may be empty."""
    row = {"time_ns": now_ns, "who": who, "what": what, "patient": patient, "details": details}
    take_turn(connection)  # the chain must never find an earlier id later
    append(connection, events, [row])


def note_enrolments(connection: Connection, saving: Sequence[Checkpoint], now_ns: int) -> None:
    """Call it before the checkpoints are saved: a profile that is not there yet is new."""
    learned = {(one.patient, model) for one in saving for model in one.profiles}
    if learned:
        own = schema.profiles.c
        query = select(own.patient, own.model).where(own.patient.in_([c.patient for c in saving]))
        for patient, model in sorted(learned - set(map(tuple, connection.execute(query)))):
            note(connection, DAEMON, "enrolled", patient, now_ns, model=model)


def note_rules(connection: Connection, policy: "Policy", now_ns: int) -> None:
    """The rules in force, if they are not those last noted. Patients' limits go in as a hash."""
    rules = {
        name: {
            "require": str(rule.require),
            "clear": rule.clear and str(rule.clear),
            "medium_if": [str(formula) for formula in rule.medium_if],
            "ahead": [rule.ahead_ns, rule.confidence] if rule.ahead_ns else None,
            "shapes": {name: shape.entry.match for name, shape in rule.shapes.items()},
            "patients": rule.patients and _hashed(sorted(rule.patients)),
            "priority": rule.priority,
            "parameters": dict(rule.parameters),
        }
        for name, rule in policy.rule_set.rules.items()
    }
    details = {"rules": rules, "patients_limits": _hashed(policy.parameters)}
    if connection.scalar(select(noted_rules.c.digest)) != (digest := _hashed(details)):
        upsert(connection, noted_rules, [{"name": "daemon", "digest": digest}])
        note(connection, DAEMON, "rules changed", "", now_ns, **details)


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def stored_alerts(connection: Connection, *conditions: ColumnElement[bool]) -> Iterator[Row]:
    """Rows of `alerts` exactly as they are stored, with their JSON as text."""
    columns = (cast(c, Text).label(c.name) if isinstance(c.type, Json) else c for c in _ALERT)
    return (row._asdict() for row in connection.execute(select(*columns).where(*conditions)))


@contextmanager
def noting_alerts(connection: Connection, ids: Collection[str]) -> Iterator[None]:
    """Note what the block does to these alerts. A change made any other way shows as a fault.

    The details of an alert that was there already have its old row as `before`.
    """

    def rows() -> dict[str, Row]:
        return {row["id"]: row for row in stored_alerts(connection, _ALERT.id.in_(ids))}

    take_turn(connection)
    before = rows()
    yield
    after, noted = rows(), []
    common = {"time_ns": time.time_ns(), "who": DAEMON}
    for id_ in ids:
        if (old := before.get(id_)) != (new := after.get(id_)):
            details = new | {"before": old} if new and old else new or old or {}
            what = ALERT if new else ALERT_REMOVED
            noted.append(common | {"what": what, "patient": details["patient"], "details": details})
    append(connection, events, noted)
