"""The bookkeeping of delivery to a health record: how far to go, where to look, what has left."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    bindparam,
    case,
    delete,
    func,
    insert,
    literal,
    select,
    update,
)

from vitalward.pipeline.vetting import VETTED
from vitalward.signals.times import FOREVER, NEVER
from vitalward.store.database import append, upsert
from vitalward.store.samples import LONGEST_FRAME_NS
from vitalward.store.schema import streams
from vitalward.store.schema.release import ledger, settled, unconfirmed, unsent


class Search(NamedTuple):
    """A row of `unsent`. It has no more to give once it has seen up to `goal_ns`."""

    id: int
    patient: str
    signal: str
    start_ns: int
    end_ns: int
    seen_ns: int
    goal_ns: int


_SETTLED = select(settled.c.settled_ns).where(
    settled.c.patient == bindparam("patient"), settled.c.model == bindparam("model")
)
_MODEL = case({s: model for model, own in VETTED.items() for s in own}, value=streams.c.signal)
_SAME_STREAM = (unsent.c.patient == streams.c.patient) & (unsent.c.signal == streams.c.signal)
_UNFOLLOWED = select(
    streams.c.patient, streams.c.signal, literal(NEVER), literal(FOREVER), literal(NEVER)
).where(
    _MODEL.is_not(None), ~select(unsent).where(_SAME_STREAM, unsent.c.end_ns == FOREVER).exists()
)
_GOAL = case(
    (unsent.c.end_ns < FOREVER, unsent.c.end_ns),
    (streams.c.end_ns < settled.c.settled_ns, streams.c.end_ns),
    else_=settled.c.settled_ns,
)
_WITH_NEWS = (
    select(unsent, _GOAL)
    .select_from(unsent)
    .join(streams, _SAME_STREAM)
    .outerjoin(settled, (settled.c.patient == streams.c.patient) & (settled.c.model == _MODEL))
    .where(unsent.c.seen_ns < _GOAL)
)
_SEARCHES = _WITH_NEWS.where(unsent.c.patient == bindparam("patient")).order_by(unsent.c.id)
_TAKEN = select(ledger.c.first, ledger.c.stop).where(
    ledger.c.patient == bindparam("patient"),
    ledger.c.signal == bindparam("signal"),
    ledger.c.first.between(bindparam("least"), bindparam("most")),
)
_UNCONFIRMED = (
    select(unconfirmed)
    .where(unconfirmed.c.patient == bindparam("patient"))
    .order_by(unconfirmed.c.retry_ns, unconfirmed.c.first)
)
_THE_PARCEL = [unconfirmed.c[name] == bindparam(f"its_{name}") for name in ledger.c.keys()[:3]]
_CONFIRM = delete(unconfirmed).where(*_THE_PARCEL)
_REFUSE = update(unconfirmed).where(*_THE_PARCEL)
_ADVANCE = update(unsent).where(unsent.c.id == bindparam("search"))

# A patient, a signal and the key of the first sample.
Name = tuple[str, str, int]


def settled_ns(connection: Connection, patient: str, model: str) -> int:
    found = connection.scalar(_SETTLED, {"patient": patient, "model": model})
    return NEVER if found is None else int(found)


def all_settled_ns(connection: Connection) -> dict[tuple[str, str], int]:
    return {(row.patient, row.model): row.settled_ns for row in connection.execute(select(settled))}


def settle(connection: Connection, times_ns: Mapping[tuple[str, str], int]) -> None:
    """Record settled times by patient and model, once the verdicts before them are committed."""
    rows = [{"patient": p, "model": model, "settled_ns": t} for (p, model), t in times_ns.items()]
    upsert(connection, settled, rows)


def look_again(
    connection: Connection, patient: str, signal: str, start_ns: int, end_ns: int
) -> None:
    times = {"start_ns": start_ns - LONGEST_FRAME_NS, "end_ns": end_ns, "seen_ns": NEVER}
    append(connection, unsent, [{"patient": patient, "signal": signal, **times}])


def look_again_if_followed(
    connection: Connection, patient: str, signal: str, start_ns: int, end_ns: int
) -> None:
    """For a signal that is being searched, or with "" for each of the patient's that is."""
    query = select(unsent.c.signal).where(unsent.c.patient == patient, unsent.c.end_ns == FOREVER)
    for followed in connection.scalars(query.order_by(unsent.c.id)).all():
        if signal in (followed, ""):
            look_again(connection, patient, followed, start_ns, end_ns)


def has_new_signals(connection: Connection) -> bool:
    return connection.execute(_UNFOLLOWED.limit(1)).first() is not None


def follow_new_signals(connection: Connection) -> None:
    connection.execute(insert(unsent).from_select(Search._fields[1:-1], _UNFOLLOWED))


def patients_due(connection: Connection, now_ns: int) -> Sequence[str]:
    """Those who may have something to send."""
    retries = select(unconfirmed.c.patient).where(unconfirmed.c.retry_ns <= now_ns)
    return connection.scalars(retries.union(_WITH_NEWS.with_only_columns(unsent.c.patient))).all()


def searches(connection: Connection, patient: str, most: int) -> list[Search]:
    """A patient's ranges that may hold something to send."""
    return [
        Search(*row) for row in connection.execute(_SEARCHES, {"patient": patient}).fetchmany(most)
    ]


def is_followed(connection: Connection, patient: str) -> bool:
    return connection.scalar(select(unsent.c.id).filter_by(patient=patient).limit(1)) is not None


def advance(connection: Connection, moved: Sequence[Search]) -> None:
    if moved:
        rows = [{"search": s.id, "start_ns": s.start_ns, "seen_ns": s.seen_ns} for s in moved]
        connection.execute(_ADVANCE, rows)
    if ended := [search.id for search in moved if search.seen_ns >= search.end_ns]:
        connection.execute(delete(unsent).where(unsent.c.id.in_(ended)))


def taken(
    connection: Connection, patient: str, signal: str, least: int, most: int
) -> Sequence[tuple[int, int]]:
    """The ledger's ranges of keys that begin from `least` to `most`."""
    bounds = {"patient": patient, "signal": signal, "least": least, "most": most}
    return connection.execute(_TAKEN, bounds).all()


def stage(connection: Connection, parcels: Iterable[tuple[Name, int, Any]]) -> None:
    """Enter each parcel's name, the key after its last sample and its label, before it is sent."""
    rows = [
        ({"patient": patient, "signal": signal, "first": first}, stop, label)
        for (patient, signal, first), stop, label in parcels
    ]
    append(connection, ledger, [name | {"stop": stop} for name, stop, _ in rows])
    waiting = [name | {"label": label, "retry_ns": NEVER} for name, _, label in rows]
    append(connection, unconfirmed, waiting)


def awaiting(connection: Connection, patient: str) -> Sequence[Any]:
    """A patient's rows of `unconfirmed`, those due first."""
    return connection.execute(_UNCONFIRMED, {"patient": patient}).all()


def confirm(connection: Connection, names: Sequence[Name]) -> None:
    if names:
        connection.execute(_CONFIRM, list(map(_its, names)))


def refuse(
    connection: Connection, names: Sequence[Name], refusal: str | None, retry_ns: int
) -> None:
    outcome = {"refusal": refusal, "retry_ns": retry_ns}
    connection.execute(_REFUSE, [_its(name) | outcome for name in names])


def refusals(connection: Connection) -> Sequence[tuple[str, int, str]]:
    """Each patient with refused parcels, how many, and one of the server's reasons."""
    patient, refusal = unconfirmed.c.patient, unconfirmed.c.refusal
    query = select(patient, func.count(), func.max(refusal)).where(refusal.is_not(None))
    return connection.execute(query.group_by(patient)).all()


def _its(name: Name) -> dict[str, Any]:
    return dict(zip(("its_patient", "its_signal", "its_first"), name, strict=True))
