"""A case is an alert and how it has been handled. Each change to one is decided here."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import (
    Connection,
    func,
    select,
)

from vitalward.errors import InputError
from vitalward.monitors.alerts import Priority
from vitalward.settings.alarms import Timing
from vitalward.signals.times import FOREVER, format_time
from vitalward.store import alerts, schema
from vitalward.store.alerts import URGENCY, StoredAlert
from vitalward.store.database import upsert
from vitalward.store.handling import snoozes
from vitalward.store.handling.actions import DAEMON, checked_note, record
from vitalward.store.schema.handling import alert_marks

Event = Literal[
    "raised", "worsened", "escalated", "reminder", "unsnoozed",
    "eased", "acknowledged", "snoozed", "expired", "resolved",
]  # fmt: skip
# These ask for someone's attention, and a snooze holds them back.
LOUD: frozenset[Event] = frozenset(("raised", "worsened", "escalated", "reminder", "unsnoozed"))


class Marks(Struct, frozen=True):
    """`priority` and `ended` are the alert's when it was last news.

    A `latched` alert has been of high priority and waits to be acknowledged. `since_ns` is when it
    last began to need attention, and `calls` counts the loud events that no snooze held back.
    """

    id: str
    patient: str
    priority: Priority
    ended: bool
    latched: bool
    since_ns: int
    calls: int = 0
    snoozed_until_ns: int | None = None
    escalated_ns: int | None = None
    reminded_ns: int | None = None
    acknowledged_ns: int | None = None
    acknowledged_by: str | None = None
    note: str = ""


class Case(NamedTuple):
    alert: StoredAlert
    marks: Marks

    @classmethod
    def unhandled(cls, alert: StoredAlert, calls: int = 0) -> Self:
        ended, since_ns = alert.resolved_ns is not None, alert.recorded_ns
        latched = alert.priority == "high" and not ended
        return cls(
            alert, Marks(alert.id, alert.patient, alert.priority, ended, latched, since_ns, calls)
        )

    @property
    def on_screen(self) -> bool:
        return self.alert.resolved_ns is None or self.marks.latched

    @property
    def snoozed(self) -> bool:
        return self.on_screen and self.marks.snoozed_until_ns is not None

    @property
    def sounding(self) -> bool:
        waiting = self.on_screen and self.marks.acknowledged_ns is None
        return waiting and not self.snoozed and not self.alert.withdrawn

    @property
    def escalated(self) -> bool:
        """Whether it has gone unanswered for too long since it last began to need attention."""
        return (self.marks.escalated_ns or 0) > self.marks.since_ns

    @property
    def untold(self) -> bool:
        """A start that judges the log again, under other limits, can raise an alert in silence."""
        return self.marks.calls == 0 and self.alert.resolved_ns is None

    def due_ns(self, timing: Timing) -> int:
        """When it will escalate, or be notified once more, if nobody answers."""
        alert, marks = self
        if not self.sounding:
            return FOREVER
        if self.untold:
            return marks.since_ns
        if not self.escalated:
            return min(marks.since_ns + timing.escalate_after_ns[alert.priority], FOREVER)
        if alert.priority == "high" and alert.resolved_ns is None:
            return min((marks.reminded_ns or 0) + timing.remind_every_ns, FOREVER)
        return FOREVER

    def as_json(self) -> dict[str, Any]:
        marks = self.marks
        acknowledged = marks.acknowledged_ns and {
            "by": marks.acknowledged_by,
            "time": format_time(marks.acknowledged_ns),
            "note": marks.note,
        }
        return self.alert.as_json() | {
            "acknowledged": acknowledged,
            "escalated": format_time(marks.escalated_ns or 0) if self.escalated else None,
            "snoozed_until": format_time(marks.snoozed_until_ns or 0) if self.snoozed else None,
            "on_screen": self.on_screen,
            "sounding": self.sounding,
            "calls": marks.calls,
        }


class Change(NamedTuple):
    case: Case
    event: Event


def of(connection: Connection, found: Sequence[StoredAlert]) -> list[Case]:
    """Any alerts, with their handling."""
    marks = _find_marks(connection, [alert.id for alert in found])
    return [Case(a, marks[a.id]) if a.id in marks else Case.unhandled(a) for a in found]


def named(connection: Connection, ids: Collection[str]) -> list[Case]:
    return of(connection, alerts.find(connection, schema.alerts.c.id.in_(list(ids)))) if ids else []


def on_screen(
    connection: Connection, patients: Collection[str] | None = None, most_ended: int | None = None
) -> list[Case]:
    """The active alerts, and each patient's newest that ended but wait to be acknowledged."""
    table = schema.alerts
    place = func.row_number().over(
        partition_by=alert_marks.c.patient, order_by=alert_marks.c.since_ns.desc()
    )
    latched = select(alert_marks.c.id, place.label("place")).where(alert_marks.c.latched)
    active = [table.c.resolved_ns.is_(None)]
    if patients is not None:
        active = [*active, table.c.patient.in_(list(patients))]
        latched = latched.where(alert_marks.c.patient.in_(list(patients)))
    ranked = latched.subquery()
    newest = select(ranked.c.id).where(ranked.c.place <= (most_ended or FOREVER))
    ended = alerts.find(connection, table.c.id.in_(newest))
    return of(
        connection,
        alerts.find(connection, *active) + [a for a in ended if a.resolved_ns is not None],
    )


def _find_marks(connection: Connection, ids: Sequence[str]) -> dict[str, Marks]:
    pages = (ids[first : first + 5_000] for first in range(0, len(ids), 5_000))  # SQLite's limit
    queries = (select(alert_marks).where(alert_marks.c.id.in_(page)) for page in pages)
    return {row.id: Marks(*row) for query in queries for row in connection.execute(query)}


def _save(connection: Connection, changed: Iterable[Case]) -> None:
    upsert(connection, alert_marks, [asdict(case.marks) for case in changed])


def _snoozed_until(
    covering: Iterable[snoozes.Snooze], alert: StoredAlert, now_ns: int
) -> int | None:
    own = (s for s in covering if s.rule == alert.rule and s.patient == alert.patient)
    return next((s.until_ns for s in own if s.covers(alert.priority, now_ns)), None)


def _calling(marks: Marks, now_ns: int) -> Marks:
    """The alert needs attention anew, whatever was done about it before."""
    return replace(
        marks,
        since_ns=now_ns,
        latched=marks.latched or marks.priority == "high",
        calls=marks.calls + (marks.snoozed_until_ns is None),
        acknowledged_ns=None,
        acknowledged_by=None,
        note="",
    )


def hear(connection: Connection, news: Sequence[StoredAlert], now_ns: int) -> list[Change]:
    """Part of the transaction that stores alerts that were raised, changed or resolved."""
    if not news:
        return []
    known = _find_marks(connection, [alert.id for alert in news])
    covering = snoozes.find(connection, {alert.patient for alert in news})
    changes = []
    for alert in news:
        old, ended = known.get(alert.id), alert.resolved_ns is not None
        marks = replace(old or Case.unhandled(alert).marks, priority=alert.priority, ended=ended)
        until_ns = _snoozed_until(covering, alert, now_ns)
        event: Event
        if old is None or (old.ended and not ended):
            event = "raised"
        elif URGENCY[alert.priority] > URGENCY[old.priority]:
            event = "worsened"
        else:
            event = "resolved" if ended else "eased"
        # After a quiet event it is for `review` to end a snooze, since that must call again.
        if event in LOUD:
            marks = _calling(replace(marks, snoozed_until_ns=until_ns), now_ns)
        known[alert.id] = marks
        changes.append(Change(Case(alert, marks), event))
    _save(connection, (change.case for change in changes))
    return changes


def review(
    connection: Connection, shown: Sequence[Case], timing: Timing, now_ns: int
) -> list[Change]:
    """Bring cases that are on screen up to date with the snoozes and the time."""
    covering = snoozes.find(connection, {case.alert.patient for case in shown})
    changes = []
    for case in shown:
        alert, marks = case
        until_ns = _snoozed_until(covering, alert, now_ns)
        event: Event
        if until_ns != marks.snoozed_until_ns:
            marks = replace(marks, snoozed_until_ns=until_ns)
            if until_ns:
                event = "snoozed"
            elif alert.resolved_ns is None:
                event, marks = "unsnoozed", _calling(marks, now_ns)
            else:
                event, marks = "expired", replace(marks, since_ns=now_ns)
        elif case.sounding and case.untold:
            event, marks = "raised", _calling(marks, now_ns)
        elif case.due_ns(timing) <= now_ns:
            event = "reminder" if case.escalated else "escalated"
            marks = replace(marks, reminded_ns=now_ns, calls=marks.calls + 1)
            if event == "escalated":
                marks = replace(marks, escalated_ns=now_ns)
                details = {"alert": alert.id, "rule": alert.rule}
                record(connection, DAEMON, "escalate", alert.patient, now_ns, **details)
        else:
            continue
        changes.append(Change(Case(alert, marks), event))
    _save(connection, (change.case for change in changes))
    return changes


def acknowledge(
    connection: Connection,
    who: str,
    alert_id: str,
    note: str,
    now_ns: int,
    seen: Priority | None = None,
) -> Case:
    """Doing it again changes nothing, though a new note is added to the record.

    `seen` is the priority that the person had before them. If it has risen since, this refuses.
    """
    note = checked_note(note)
    if not (found := named(connection, [alert_id] if alert_id.isalnum() else [])):
        raise InputError(f"alert: there is no {alert_id[:80]!r}; `vitalward alert list` names them")
    alert, marks = case = found[0]
    if seen is not None and alerts.urgency(seen) < URGENCY[alert.priority]:
        raise InputError(f"priority: has risen to {alert.priority}; look again, then acknowledge")
    details = {"alert": alert.id, "rule": alert.rule, "priority": alert.priority, "note": note}
    if marks.acknowledged_ns is None:
        marks = replace(
            marks, latched=False, acknowledged_ns=now_ns, acknowledged_by=who, note=note
        )
        _save(connection, [case := Case(alert, marks)])
        record(connection, who, "acknowledge", alert.patient, now_ns, **details)
    elif note and (who, note) != (marks.acknowledged_by, marks.note):
        record(connection, who, "note", alert.patient, now_ns, **details)
    return case
