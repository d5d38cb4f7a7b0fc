"""Alert episodes: one row each, however often the pipeline or history reports one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import ColumnElement, Connection, bindparam, delete, select

from vitalward.errors import InputError
from vitalward.monitors.alerts import Alert, Priority
from vitalward.pipeline.spans import annotate
from vitalward.signals.times import FOREVER, SECOND
from vitalward.store import events, verdicts
from vitalward.store.database import take_turn, upsert
from vitalward.store.schema import alerts

URGENCY: dict[Priority, int] = {"low": 0, "medium": 1, "high": 2}
_AT_ONCE = 5_000  # a query has room for only so many ids

# Two queries, since with OR the index would not narrow the search to the recent alerts.
_OF_PATIENTS = select(alerts).where(alerts.c.patient.in_(bindparam("patients", expanding=True)))
_SINCE = _OF_PATIENTS.where(alerts.c.resolved_ns.is_(None)).union_all(
    _OF_PATIENTS.where(alerts.c.resolved_ns >= bindparam("time"))
)


def urgency(priority: Priority) -> int:
    """Of a priority that a user gave."""
    if priority not in list(URGENCY):
        raise InputError(f"priority: cannot be {str(priority)[:40]!r}; use high, medium or low")
    return URGENCY[priority]


class StoredAlert(Alert, frozen=True):
    """A `history` alert was found in backfill. A `withdrawn` one was disproved by backfill."""

    episode: str
    recorded_ns: int
    history: bool = False
    withdrawn: bool = False

    def as_json(self) -> dict[str, Any]:
        age_s = round(max(self.recorded_ns - self.raised_ns, 0) / SECOND, 3)
        marks = {"age_s": age_s, "history": self.history, "withdrawn": self.withdrawn}
        return super().as_json() | marks


def stored(alert: Alert, now_ns: int, *, history: bool = False) -> StoredAlert:
    marks: dict[str, Any] = {"episode": alert.id, "recorded_ns": now_ns, "history": history}
    return StoredAlert(**marks | asdict(alert))


def find(
    connection: Connection, *conditions: ColumnElement[bool], most: int | None = None
) -> list[StoredAlert]:
    """The alerts that meet conditions on `schema.alerts`, newest first."""
    query = select(alerts).where(*conditions)
    # Asked for an order, SQLite would rather walk a patient's whole history than sort a few rows.
    if most is not None:
        query = query.order_by(alerts.c.raised_ns.desc(), alerts.c.id).limit(most)
    return _newest_first(connection.execute(query))


def _newest_first(rows: Iterable[Any]) -> list[StoredAlert]:
    found = (msgspec.convert(row, StoredAlert, from_attributes=True) for row in rows)
    return sorted(found, key=lambda alert: (-alert.raised_ns, alert.id))


def active(connection: Connection, patient: str | None = None) -> list[StoredAlert]:
    own = [] if patient is None else [alerts.c.patient == patient]
    return find(connection, alerts.c.resolved_ns.is_(None), *own)


def since(connection: Connection, patients: Iterable[str], time_ns: int) -> list[StoredAlert]:
    """Some patients' alerts that had not resolved before a time."""
    return _newest_first(connection.execute(_SINCE, {"patients": list(patients), "time": time_ns}))


def annotated(connection: Connection, alert: StoredAlert) -> StoredAlert:
    """The alert with the verdicts on its signals, as they stand now."""
    moment = alert.raised_ns, alert.raised_ns + 1
    spans = {s: verdicts.spans(connection, alert.patient, s, *moment) for s in alert.signals}
    return replace(alert, evidence=annotate(alert, spans).evidence)


def save(connection: Connection, changed: Iterable[StoredAlert]) -> None:
    rows = list({alert.id: asdict(alert) for alert in changed}.values())
    for first in range(0, len(rows), _AT_ONCE):
        some = rows[first : first + _AT_ONCE]
        with events.noting_alerts(connection, [row["id"] for row in some]):
            upsert(connection, alerts, some)


def record(connection: Connection, reports: Sequence[Alert], now_ns: int) -> list[StoredAlert]:
    """Store the live pipeline's reports, and return those that are news.

    A restart reports episodes again, in earlier states too. Those change nothing.
    """
    if not reports:
        return []
    take_turn(connection)
    earliest_ns = min(report.onset_ns for report in reports)
    rows: dict[tuple[object, ...], dict[str, StoredAlert]] = defaultdict(dict)
    for old in since(connection, {report.patient for report in reports}, earliest_ns):
        rows[_subject(old)][old.id] = old

    news = []
    for report in reports:
        known = rows[_subject(report)]
        row = next((row for row in known.values() if report.id in (row.episode, row.id)), None)
        if row is None:
            # A rule has one episode at a time, so any other has lost its state and cannot end.
            changes = [
                replace(row, resolved_ns=max(report.onset_ns, row.raised_ns))
                for row in known.values()
                if row.resolved_ns is None and row.raised_ns <= report.raised_ns
            ]
            changes.append(stored(report, now_ns))
        elif row.resolved_ns is None:
            changes = [_updated(row, report)] if _is_news(row, report) else []
        else:
            changes = []
        known |= {change.id: change for change in changes}
        news += changes
    save(connection, news)
    return news


def _subject(alert: Alert) -> tuple[object, ...]:
    """In a cluster, each worker has its own alerts about itself."""
    return alert.patient, alert.rule, alert.signals, alert.evidence.get("worker")


def _is_news(row: StoredAlert, report: Alert) -> bool:
    ended = row.resolved_ns is None and report.resolved_ns is not None
    return ended or (row.priority != "high" and report.priority != row.priority)


def _updated(row: StoredAlert, report: Alert) -> StoredAlert:
    if row.priority != "high" and report.priority != row.priority:
        row = replace(
            row, priority=report.priority, summary=report.summary, evidence=report.evidence
        )
    if "ended_by" in report.evidence:
        row = replace(row, evidence=row.evidence | {"ended_by": report.evidence["ended_by"]})
    return replace(row, resolved_ns=report.resolved_ns)


def reconcile(
    connection: Connection,
    known: Sequence[StoredAlert],
    found: Sequence[Alert],
    now_ns: int,
) -> list[StoredAlert]:
    """Make the `known` alerts of some time and rules into those that history `found` there.

    Returns the news: what is still going on, what has just ended, and each new finding of high
    priority. An episode that overlaps a known one is that one, with corrected times.
    """
    changed, news = [], []
    unmatched = {row.id: row for row in sorted(known, key=lambda row: row.raised_ns)}
    for episode in found:
        row = unmatched.get(episode.id) or next(
            (row for row in unmatched.values() if overlap(row, episode)), None
        )
        if row is None:
            changed.append(stored(episode, now_ns, history=True))
            if episode.resolved_ns is None or episode.priority == "high":
                news.append(changed[-1])
            continue
        del unmatched[row.id]
        corrected = asdict(episode) | {"id": row.id, "episode": episode.id, "withdrawn": False}
        changed.append(replace(row, **corrected))
        opened_or_ended = (row.resolved_ns is None) != (episode.resolved_ns is None)
        if opened_or_ended or (episode.priority == "high" and row.priority != "high"):
            news.append(changed[-1])
    for row in unmatched.values():
        if row.resolved_ns is None:
            changed.append(replace(row, withdrawn=True, resolved_ns=row.raised_ns))
            news.append(changed[-1])
        elif row.history and row.priority != "high":  # found in half a backlog, and never told
            with events.noting_alerts(connection, [row.id]):
                connection.execute(delete(alerts).where(alerts.c.id == row.id))
        else:
            changed.append(replace(row, withdrawn=True))
    save(connection, changed)
    return news


def overlap(one: Alert, other: Alert) -> bool:
    ends_ns = (FOREVER if a.resolved_ns is None else a.resolved_ns for a in (one, other))
    return one.rule == other.rule and max(one.raised_ns, other.raised_ns) < min(ends_ns)
