"""Snoozes. One covers a rule for a patient and not an episode, so a brief dip does not end it."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, select

from vitalward.errors import InputError, suggest
from vitalward.monitors.alerts import Priority
from vitalward.signals.times import SECOND, format_duration, format_time
from vitalward.store import alerts, schema
from vitalward.store.alerts import URGENCY
from vitalward.store.database import upsert
from vitalward.store.handling.actions import DAEMON, checked_note, record
from vitalward.store.handling.terms import Terms
from vitalward.store.schema.handling import rule_snoozes


class Snooze(NamedTuple):
    """It silences the rule's alerts of `priority` and below."""

    patient: str
    rule: str
    priority: Priority
    until_ns: int
    who: str
    note: str

    def covers(self, priority: Priority, now_ns: int) -> bool:
        return now_ns < self.until_ns and URGENCY[priority] <= URGENCY[self.priority]

    def as_json(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "priority": self.priority,
            "until": format_time(self.until_ns),
            "by": self.who,
            "note": self.note,
        }


def find(connection: Connection, patients: Collection[str] | None = None) -> list[Snooze]:
    """With those that have run out since the daemon last looked."""
    own = [] if patients is None else [rule_snoozes.c.patient.in_(list(patients))]
    return [Snooze(*row) for row in connection.execute(select(rule_snoozes).where(*own))]


def snooze(
    connection: Connection,
    terms: Terms,
    who: str,
    patient: str,
    rule: str,
    duration_ns: int,
    note: str,
    now_ns: int,
    seen: Priority | None = None,
) -> Snooze:
    """It is made at the priority of the rule's active alert, or else at the rule's lowest.

    `seen` is the priority that the person had before them: the snooze goes no higher.
    """
    table = schema.alerts
    if not isinstance(rule, str) or not rule.isidentifier():
        raise InputError(f"rule: {str(rule)[:80]!r} is not a rule's name; give one like GlucoseLow")
    own = table.c.patient == patient, table.c.rule == rule
    active = alerts.find(connection, *own, table.c.resolved_ns.is_(None))
    priority = max((a.priority for a in active), key=URGENCY.__getitem__, default=None)
    priority = priority or terms.rules.get(rule)
    if priority is None:
        if not (last := alerts.find(connection, *own, most=1)):
            raise InputError(f"rule: there is no {rule[:80]!r}; {suggest(rule, terms.rules)}")
        priority = last[0].priority
    if seen is not None and alerts.urgency(seen) < URGENCY[priority]:
        priority = seen
    longest_ns = terms.longest_snooze_ns[priority]
    if not SECOND <= duration_ns <= longest_ns:
        raise InputError(
            f"duration: a snooze of {priority} priority lasts 1 s to "
            f"{format_duration(longest_ns)}; give a time in that range"
        )
    made = Snooze(patient, rule, priority, now_ns + duration_ns, who, checked_note(note))
    upsert(connection, rule_snoozes, [made._asdict()])
    details = {key: value for key, value in made.as_json().items() if key != "by"}
    record(connection, who, "snooze", patient, now_ns, **details)
    return made


def unsnooze(connection: Connection, who: str, patient: str, rule: str, now_ns: int) -> bool:
    """False if there was no such snooze."""
    named = rule_snoozes.c.patient == patient, rule_snoozes.c.rule == rule
    if ended := bool(connection.execute(delete(rule_snoozes).where(*named)).rowcount):
        record(connection, who, "unsnooze", patient, now_ns, rule=rule)
    return ended


def expire(connection: Connection, patients: Collection[str], now_ns: int) -> None:
    for old in find(connection, patients):
        if old.until_ns <= now_ns:
            unsnooze(connection, DAEMON, old.patient, old.rule, now_ns)
