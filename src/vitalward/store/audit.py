"""The audit chain in the store: over `actions`, and over the `events` that wait for it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    LargeBinary,
    Text,
    cast,
    delete,
    func,
    select,
    update,
)

from vitalward.errors import InputError
from vitalward.security.audit import (
    AuditChain,
    Checkpoint,
    Entry,
    Fault,
    Verification,
    read_checkpoint,
)
from vitalward.store.database import append
from vitalward.store.events import ALERT, ALERT_REMOVED, stored_alerts
from vitalward.store.handling import actions
from vitalward.store.schema.audit import checkpoints, entries, events, noted_rules
from vitalward.store.schema.handling import actions as action_rows

Content = dict[str, Any]

# An edit by hand can leave text where there were bytes, and must be a fault rather than a crash.
_ENTRIES = select(entries.c.number, *(cast(c, LargeBinary) for c in entries.c[Entry._fields[1:]]))
_LAST = _ENTRIES.order_by(entries.c.number.desc()).limit(1)
_LAST_ACTION = select(func.coalesce(func.max(entries.c.action), 0))
_WAITING = select(events).order_by(events.c.id)


class Report(NamedTuple):
    """`waiting` counts what the daemon has yet to chain, which nothing protects."""

    chain: Verification
    waiting: int


def is_behind(connection: Connection) -> bool:
    return bool(_due(connection, 1))


def extend(connection: Connection, chain: AuditChain, now_ns: int, most: int = 100) -> int:
    """Chain some of what waits, and sign the new end. Returns how many entries that made."""
    due, last, rows = _due(connection, most), _last(connection), []
    for _, content in due:
        last = chain.append(last, json.dumps(content, separators=(",", ":")).encode())
        rows.append(last._asdict() | {"action": content.get("action")})
    if rows:
        append(connection, entries, rows)
        append(connection, checkpoints, [{"checkpoint": chain.checkpoint(last, now_ns).export()}])
        connection.execute(delete(events).where(events.c.id <= max(id_ for id_, _ in due)))
    return len(rows)


def checkpoint(connection: Connection, chain: AuditChain, now_ns: int) -> Checkpoint:
    return chain.checkpoint(_last(connection), now_ns)


def latest(connection: Connection, most: int) -> list[tuple[int, Content]]:
    """Numbers and contents, newest first, as they are stored. `verify` says if they are true."""
    found = []
    for row in connection.execute(_LAST.where(entries.c.content.is_not(None)).limit(most)):
        try:
            found.append((row.number, json.loads(row[-1])))
        except ValueError:
            raise InputError(f"entry {row.number} is damaged: run `audit verify`") from None
    return found


def length(connection: Connection) -> int:
    return connection.scalar(select(func.max(entries.c.number))) or 0


def about(connection: Connection, patient: str, after: int = 0) -> list[Entry]:
    """The entries that name a patient. It reads the whole chain from a number on."""
    named = f'"patient":{json.dumps(patient)}'.encode()
    return [entry for entry in _entries(connection, after) if named in (entry.content or b"")]


def erase(connection: Connection, chain: AuditChain, found: Iterable[Entry]) -> None:
    """Remove entries' contents. The alerts and actions that they tell of must go with them."""
    for entry in found:
        connection.execute(
            update(entries).filter_by(number=entry.number).values(chain.erase(entry)._asdict())
        )


def start_again(connection: Connection) -> None:
    """For a lost key file. The actions, alerts and rules are chained anew, as they stand now."""
    for table in (entries, checkpoints, noted_rules):
        connection.execute(delete(table))
    who = {"who": actions.DAEMON, "what": ALERT}
    rows = [
        who | {"time_ns": alert["recorded_ns"], "patient": alert["patient"], "details": alert}
        for alert in stored_alerts(connection)
    ]
    append(connection, events, rows)


def verify(
    connection: Connection, chain: AuditChain, exported: Iterable[Checkpoint] = ()
) -> Report:
    """Check the chain, and then that the alerts and actions in the store are what it says."""
    points, fault = list(exported), None
    for id_, text in connection.execute(
        select(checkpoints.c.id, cast(checkpoints.c.checkpoint, LargeBinary))
    ):
        try:
            points.append(read_checkpoint(text, ""))
        except InputError:
            fault = Fault("checkpoint", 0, f"stored checkpoint {id_} was altered")
    result = chain.verify(_entries(connection), points)
    fault = result.fault or fault or _first_difference(connection)
    unchained = action_rows.c.id > _LAST_ACTION.scalar_subquery()
    counts = select(func.count()).select_from(events), select(func.count()).where(unchained)
    waiting = sum(connection.execute(count).scalar_one() for count in counts)
    return Report(result._replace(fault=fault), waiting)


def _last(connection: Connection) -> Entry | None:
    row = connection.execute(_LAST).first()
    return Entry._make(row) if row else None


def _entries(connection: Connection, after: int = 0) -> Iterator[Entry]:
    """All of them include any that was slipped in under a number that none can have."""
    query = _ENTRIES.where(entries.c.number > after) if after else _ENTRIES
    ordered = query.order_by(entries.c.number).execution_options(yield_per=1_000)
    with connection.execute(ordered) as rows:
        yield from (Entry(*row) for row in rows)


def _due(connection: Connection, most: int) -> list[tuple[int, Content]]:
    """Each content, with its event's id or else 0. Both kinds keep their own order."""
    new = actions.after(connection, connection.execute(_LAST_ACTION).scalar_one(), most)
    noted = connection.execute(_WAITING.limit(most))
    return [(row.id, _of_event(row)) for row in noted] + [(0, _of_action(one)) for one in new]


def _of_action(action: actions.Action) -> Content:
    id_, *fields = action
    names = "time_ns", "who", "what", "patient", "details"
    return {"action": id_, **dict(zip(names, fields, strict=True))}


def _of_event(row: Any) -> Content:
    content = {name: value for name, value in row._asdict().items() if name != "id"}
    if row.what in (ALERT, ALERT_REMOVED):
        content["details"] = _brief(row.details)
        if before := content["details"].pop("before", None):
            content["before"] = _hashed(_brief(before))
    return content


def _brief(alert: Mapping[str, Any]) -> Content:
    """The evidence is large, so only its hash is kept."""
    return {**alert, "evidence": hashlib.sha256(str(alert["evidence"]).encode()).hexdigest()}


def _hashed(content: Content) -> str:
    return hashlib.sha256(json.dumps(content, default=repr).encode()).hexdigest()


def _first_difference(connection: Connection) -> Fault | None:
    """Of a chain that is sound in itself."""
    faults, count, newest_action = [], 0, 0
    said: dict[tuple[str, object], tuple[int, str]] = {}  # each row's last entry, and its hash

    def hear(number: int, content: Content) -> None:
        """A change to an alert says what it found there, which shows an edit since the last."""
        if "action" in content:
            said["action", content["action"]] = number, _hashed(content)
        elif content["what"] == ALERT:
            id_ = content["details"]["id"]
            if "before" in content:
                compare("alert", id_, content["before"], number)
            elif ("alert", id_) in said:
                report_missing("alert", id_)
            said["alert", id_] = number, _hashed(content["details"])
        elif content["what"] == ALERT_REMOVED:
            compare("alert", content["details"]["id"], _hashed(content["details"]), number)

    def compare(kind: str, id_: object, found: str, at: int) -> None:
        number, hashed = said.pop((kind, id_), (at, None))
        if hashed is None:
            faults.append(Fault("missing", number, f"{kind} {id_!r:.40} has no entry in the chain"))
        elif hashed != found:
            summary = f"{kind} {id_} was altered: it differs from entry {number}"
            faults.append(Fault("altered", number, summary))

    def report_missing(kind: str, id_: object) -> None:
        number, _ = said[kind, id_]
        faults.append(Fault("missing", number, f"{kind} {id_} of entry {number} is missing"))

    for count, *_, text in _entries(connection):
        if isinstance(text, bytes):
            hear(count, content := json.loads(text))
            newest_action = content.get("action", newest_action)
    for row in connection.execute(_WAITING):
        hear(count + 1, _of_event(row))
    for alert in stored_alerts(connection):
        compare("alert", alert["id"], _hashed(_brief(alert)), count + 1)
    chained = action_rows.c.id <= max(newest_action, connection.scalar(_LAST_ACTION) or 0)
    as_text = *action_rows.c[actions.Action._fields[:-1]], cast(action_rows.c.details, Text)
    for *fields, details in connection.execute(select(*as_text).where(chained)):
        with suppress(ValueError):
            details = json.loads(details)
        action = _of_action(actions.Action._make([*fields, details]))
        compare("action", fields[0], _hashed(action), count + 1)
    for kind, id_ in said:
        report_missing(kind, id_)
    return min(faults, key=lambda fault: fault.number, default=None)
