"""Nightscout's treatments, and their doses in the record, which follow them as they change.

For each millisecond, the record holds the total of the treatments there. `doses` notes what they
have put in it, before that is submitted, so submitting it again after a crash only repeats it.
A dose that changes is replaced in the store, and the time after it is judged again as backfill.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Text, cast, select, update

from vitalward.signals.frames import Frame, Readings
from vitalward.signals.overlaps import clip
from vitalward.signals.recordings.nightscout import nightscout_readings
from vitalward.signals.times import DAY, MILLISECOND, format_time
from vitalward.store import aside, backfill, samples
from vitalward.store.database import upsert
from vitalward.store.schema import readings
from vitalward.store.schema.nightscout import cursors, doses, treatments

Document = dict[str, Any]

# This many treatments keep a write transaction to a few milliseconds.
AT_ONCE = 200
_DOSES = "bolus", "long_acting", "carbs"

_own = treatments.c


class Treatment(NamedTuple):
    id: str
    time_ns: int
    document: Document


class Settlement(NamedTuple):
    """Submit `frames`, then call `settled` with `ids`. `amended` doses have left backfill."""

    ids: list[str]
    frames: list[Readings]
    amended: int


def put(connection: Connection, patient: str, given: Sequence[Treatment]) -> None:
    """Add or edit up to AT_ONCE treatments."""
    query = select(treatments).where(_own.patient == patient, _own.id.in_([t.id for t in given]))
    known = {row.id: row for row in connection.execute(query)}
    rows = []
    for id_, time_ns, document in {treatment.id: treatment for treatment in given}.values():
        old = known.get(id_)
        if old and not old.deleted and old.document == document:
            continue
        row = {"patient": patient, "id": id_, "time_ns": time_ns - time_ns % MILLISECOND}
        row |= {"document": document, "deleted": False, "waiting": True, "counted": False}
        if old and old.counted:
            # A finger stick or a basal rate cannot be taken out of the record, and would double.
            is_fixed = "glucose" in old.document or old.document.get("eventType") == "Temp Basal"
            if is_fixed or old.time_ns == row["time_ns"]:
                row |= {"time_ns": old.time_ns, "counted": True}
            else:  # a deleted twin stays behind, to have the old time settled
                twin = {"id": f"{id_} at {old.time_ns}", "deleted": True, "waiting": True}
                rows.append(old._asdict() | twin)
        rows.append(row)
    upsert(connection, treatments, rows)


def delete(connection: Connection, patient: str, ids: Sequence[str]) -> int:
    named = (_own.patient == patient) & _own.id.in_(ids) & ~_own.deleted
    change = update(treatments).where(named).values(deleted=True, waiting=True)
    return connection.execute(change).rowcount


def between(
    connection: Connection, patient: str, start_ns: int, end_ns: int, most: int | None = None
) -> list[Treatment]:
    """The treatments that stand, newest first, with both ends of the range included."""
    query = select(*_own[Treatment._fields]).order_by(_own.time_ns.desc()).limit(most)
    query = query.where(_own.patient == patient, _own.time_ns.between(start_ns, end_ns))
    return [Treatment(*row) for row in connection.execute(query.where(~_own.deleted))]


def patients_waiting(connection: Connection, until_ns: int) -> Sequence[str]:
    query = select(_own.patient).where(_own.waiting.is_(True), _own.time_ns <= until_ns)
    return connection.scalars(query.distinct()).all()


def settle(
    connection: Connection,
    patient: str,
    until_ns: int,
    tail: Sequence[Frame],
    is_keyed: Callable[[str], bool],
) -> Settlement | None:
    """What the record needs for the oldest waiting treatments, if any is due.

    A signal that `is_keyed` is taken only sealed, so its record is left as it is.
    """
    query = select(_own.id, _own.time_ns).order_by(_own.time_ns).limit(AT_ONCE)
    query = query.where(_own.waiting.is_(True), _own.patient == patient, _own.time_ns <= until_ns)
    rows = connection.execute(query).all()
    if not rows:
        return None
    start_ns = rows[0].time_ns
    due = {id_: time_ns for id_, time_ns in rows if time_ns < start_ns + DAY}
    end_ns = max(due.values())
    _mark(connection, patient, list(due), counted=True)

    # The end of a temporary basal is known only beside the next, so the one before comes along.
    before = select(*_own[Treatment._fields]).order_by(_own.time_ns.desc()).limit(1)
    before = before.where(_own.patient == patient, ~_own.deleted)
    before = before.where(_own.time_ns.between(start_ns - DAY, start_ns - 1))
    before = before.where(cast(_own.document, Text).contains('"eventType": "Temp Basal"'))
    earlier = [Treatment(*row) for row in connection.execute(before)]
    standing = earlier + between(connection, patient, start_ns, end_ns)
    items = [t.document | {"created_at": format_time(t.time_ns)} for t in standing]
    found = nightscout_readings(items, patient)
    from_ns = earlier[0].time_ns + 1 if earlier else start_ns
    others = clip([f for f in found if f.signal not in _DOSES], from_ns, end_ns + 1)
    totals = {
        (frame.signal, time_ns): amount
        for frame in found
        for time_ns, amount in zip(frame.times_ns.tolist(), frame.values.tolist(), strict=True)
    }
    times_ns = sorted(set(due.values()))
    noted = select(doses).where(doses.c.patient == patient, doses.c.time_ns.in_(times_ns))
    given = {(row.signal, row.time_ns): row.amount for row in connection.execute(noted)}
    frames, amended = [frame for frame in others if isinstance(frame, Readings)], 0
    for signal in _DOSES:
        if amounts := {t: totals[signal, t] for t in times_ns if (signal, t) in totals}:
            frames.append(_frame(patient, signal, amounts))
        old = {t: given[signal, t] for t in times_ns if (signal, t) in given}
        new = {t: a for t, a in (dict.fromkeys(old, 0.0) | amounts).items() if a != old.get(t)}
        if new and not is_keyed(signal):
            stream = {"patient": patient, "signal": signal}
            upsert(connection, doses, [stream | {"time_ns": t, "amount": new[t]} for t in new])
            if changes := {t: (old[t], new[t]) for t in old if t in new}:
                amended += _amend(connection, patient, signal, changes, tail)
    return Settlement(list(due), frames, amended)


def _amend(
    connection: Connection,
    patient: str,
    signal: str,
    changes: Mapping[int, tuple[float, float]],
    tail: Sequence[Frame],
) -> int:
    """Replace old amounts with new, unless another device's came first for their time.

    A deleted dose becomes 0, since a stored value is what keeps out the one still in the `tail`.
    """
    held = {
        time_ns: amount
        for frame in samples.read(connection, patient, signal, min(changes), max(changes) + 1, tail)
        if isinstance(frame, Readings)
        for time_ns, amount in zip(frame.times_ns.tolist(), frame.values.tolist(), strict=True)
        if time_ns in changes and amount == changes[time_ns][0]
    }
    if held:
        aside.keep(connection, "conflict", [_frame(patient, signal, held)])
        own = readings.delete().filter_by(patient=patient, signal=signal)
        connection.execute(own.where(readings.c.time_ns.in_(held)))
        samples.add(connection, [_frame(patient, signal, {t: changes[t][1] for t in held})])
        backfill.add(connection, [backfill.Range(patient, signal, min(held), max(held) + 1)])
    return len(held)


def _frame(patient: str, signal: str, amounts: Mapping[int, float]) -> Readings:
    return Readings(patient, signal, np.array([*amounts]), np.array([*amounts.values()], float))


def settled(connection: Connection, patient: str, ids: Sequence[str]) -> None:
    _mark(connection, patient, ids, waiting=False)


def _mark(connection: Connection, patient: str, ids: Sequence[str], **marks: bool) -> None:
    connection.execute(
        update(treatments).where(_own.patient == patient, _own.id.in_(ids)).values(marks)
    )


def cursor(connection: Connection, patient: str, url: str) -> int | None:
    """Up to when a followed collection has been read."""
    named = (cursors.c.patient == patient) & (cursors.c.source == source(url))
    time_ns: int | None = connection.scalar(select(cursors.c.time_ns).where(named))
    return time_ns


def save_cursor(connection: Connection, patient: str, url: str, time_ns: int) -> None:
    upsert(connection, cursors, [{"patient": patient, "source": source(url), "time_ns": time_ns}])


def source(url: str) -> str:
    """The address of an open site is all that anyone needs to read it."""
    return hashlib.sha256(url.encode()).hexdigest()
