"""What has happened and has yet to enter the audit chain.

Each is noted in the transaction that does it. That needs no key and costs one row.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import JSON, BigInteger, Connection, Engine, Table, event, select

from vitalward.settings import Policy
from vitalward.store import schema
from vitalward.store.database import append, upsert
from vitalward.store.handling.actions import DAEMON
from vitalward.store.log import Checkpoint
from vitalward.store.schema import _key, _required, _serial, metadata

events = Table(
    "audit_waiting",
    metadata,
    _serial(),
    _required("time_ns", BigInteger),
    _required("who"),
    _required("what"),
    _required("patient"),
    _required("details", JSON),
)
noted_rules = Table("audit_rules", metadata, _key("name"), _required("digest"))

ALERT, ALERT_REMOVED = "alert", "alert removed"
_SQL_NOW_NS = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER) * 1000000"


def note(
    connection: Connection, who: str, what: str, patient: str, now_ns: int, /, **details: Any
) -> None:
    """`details` are JSON values and hold no secret. `patient` may be empty."""
    row = {"time_ns": now_ns, "who": who, "what": what, "patient": patient, "details": details}
    append(connection, events, [row])


def note_enrolments(connection: Connection, saving: Sequence[Checkpoint], now_ns: int) -> None:
    """Call it before the checkpoints are saved: a profile that is not there yet is new."""
    learned = {(one.patient, model) for one in saving for model in one.profiles}
    if learned:
        own = schema.profiles.c
        query = select(own.patient, own.model).where(own.patient.in_([c.patient for c in saving]))
        for patient, model in sorted(learned - set(map(tuple, connection.execute(query)))):
            note(connection, DAEMON, "enrolled", patient, now_ns, model=model)


def note_rules(connection: Connection, policy: Policy, now_ns: int) -> None:
    """The rules in force, if they are not those last noted. Patients' limits go in as a hash."""
    rules = {
        name: {
            "require": str(rule.require),
            "clear": rule.clear and str(rule.clear),
            "medium_if": [str(formula) for formula in rule.medium_if],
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


def alert_as_json(row: str) -> str:
    """SQL for a row of `alerts`, exactly as it is stored."""
    pairs = ", ".join(f"'{name}', {row}.{name}" for name in schema.alerts.c.keys())  # noqa: SIM118
    return f"json_object({pairs})"


def watch_alerts(engine: Engine) -> None:
    """Note every change that this process makes to an alert, whichever code makes it.

    The triggers are temporary, so a change by another program is not noted, and shows as a fault.
    """
    new, old = alert_as_json("new"), alert_as_json("old")
    triggers = [
        f"CREATE TEMP TRIGGER audit_{change} AFTER {change} ON main.alerts {when} BEGIN "
        f"INSERT INTO {events.name} (time_ns, who, what, patient, details) "
        f"VALUES ({_SQL_NOW_NS}, '{DAEMON}', '{what}', {row}.patient, {alert_as_json(row)}); END"
        for change, when, what, row in (
            ("insert", "", ALERT, "new"),
            ("update", f"WHEN {new} != {old}", ALERT, "new"),
            ("delete", "", ALERT_REMOVED, "old"),
        )
    ]

    @event.listens_for(engine, "checkout")
    def add_triggers(connection: Any, record: Any, _: object) -> None:
        if not record.info.get("watches_alerts"):
            for trigger in triggers:
                connection.execute(trigger)
            record.info["watches_alerts"] = True
