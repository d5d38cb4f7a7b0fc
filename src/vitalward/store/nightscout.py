"""Nightscout's treatments, which change, and their doses in the record, which does not.

For each millisecond, the record must come to the total of the treatments there. What is missing
is added as a further dose a microsecond on. Each dose gets its place here before it is submitted,
so submitting it again after a crash only repeats it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import (
    Connection,
    Text,
    cast,
    select,
    update,
)

from vitalward.signals.frames import Readings
from vitalward.signals.overlaps import clip
from vitalward.signals.recordings.nightscout import nightscout_readings
from vitalward.signals.times import DAY, MILLISECOND, format_time
from vitalward.store import aside
from vitalward.store.database import append, upsert
from vitalward.store.schema.nightscout import cursors, doses, treatments

Document = dict[str, Any]

# This many treatments keep a write transaction to a few milliseconds.
AT_ONCE = 200
_DOSES = "bolus", "carbs"
_MICROSECOND = 1_000
_LEAST_DOSE = 1e-6


_own = treatments.c


class Treatment(NamedTuple):
    id: str
    time_ns: int
    document: Document


class Settlement(NamedTuple):
    """Submit `frames`, then call `settled` with `ids`.

    `overstated` counts the times at which the record holds more than the treatments now do.
    """

    ids: list[str]
    frames: list[Readings]
    overstated: int


def put(connection: Connection, patient: str, given: Sequence[Treatment]) -> None:
    """Add or edit up to AT_ONCE treatments."""
    query = select(treatments).where(_own.patient == patient, _own.id.in_([t.id for t in given]))
    known = {row.id: row for row in connection.execute(query)}
    rows = []
    for id_, time_ns, document in {treatment.id: treatment for treatment in given}.values():
        old = known.get(id_)
        if old is None or old.deleted or old.document != document:
            counted = old is not None and old.counted
            place_ns = old.time_ns if old and counted else time_ns - time_ns % MILLISECOND
            row = {"patient": patient, "id": id_, "time_ns": place_ns, "document": document}
            rows.append(row | {"deleted": False, "waiting": True, "counted": counted})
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


def settle(connection: Connection, patient: str, until_ns: int) -> Settlement | None:
    """What the record needs for the oldest waiting treatments, if any is due."""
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
    given, overstated = _give(connection, patient, sorted(set(due.values())), totals)
    frames = given + [frame for frame in others if isinstance(frame, Readings)]
    return Settlement(list(due), frames, overstated)


def _give(
    connection: Connection,
    patient: str,
    times_ns: Sequence[int],
    totals: Mapping[tuple[str, int], float],
) -> tuple[list[Readings], int]:
    """All the doses at these times, once they come to the totals, and how many exceed them."""
    within = doses.c.time_ns.between(times_ns[0], times_ns[-1] + MILLISECOND - 1)
    query = select(doses).where(doses.c.patient == patient, within).order_by(doses.c.time_ns)
    given: dict[tuple[str, int], list[float]] = defaultdict(list)
    for row in connection.execute(query):
        given[row.signal, row.time_ns - row.time_ns % MILLISECOND].append(row.amount)
    frames, rows, corrections = [], [], []
    for signal in _DOSES:
        places: dict[int, float] = {}
        for time_ns in times_ns:
            amounts, total = given[signal, time_ns], totals.get((signal, time_ns), 0.0)
            missing, offset_ns = round(total - sum(amounts), 9), len(amounts) * _MICROSECOND
            if missing > _LEAST_DOSE and offset_ns < MILLISECOND:
                amounts.append(missing)
                rows.append((patient, time_ns + offset_ns, signal, missing))
            elif abs(missing) > _LEAST_DOSE:
                corrections.append(_frame(patient, signal, {time_ns: total}))
            places |= {time_ns + i * _MICROSECOND: amount for i, amount in enumerate(amounts)}
        if places:
            frames.append(_frame(patient, signal, places))
    append(connection, doses, [dict(zip(doses.c.keys(), row, strict=True)) for row in rows])
    aside.keep(connection, "conflict", corrections)
    return frames, len(corrections)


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
    named = (cursors.c.patient == patient) & (cursors.c.source == _source(url))
    time_ns: int | None = connection.scalar(select(cursors.c.time_ns).where(named))
    return time_ns


def save_cursor(connection: Connection, patient: str, url: str, time_ns: int) -> None:
    upsert(connection, cursors, [{"patient": patient, "source": _source(url), "time_ns": time_ns}])


def _source(url: str) -> str:
    """The address of an open site is all that anyone needs to read it."""
    return hashlib.sha256(url.encode()).hexdigest()
