"""A patient's care: whether they are paused or discharged, their limits, and re-enrolment."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, select, union

from vitalward.errors import InputError
from vitalward.settings.limits import check_name, check_order, resolve
from vitalward.signals.times import DAY, FOREVER, NEVER, format_time
from vitalward.store import alerts, log, schema
from vitalward.store.database import upsert
from vitalward.store.handling import snoozes
from vitalward.store.handling.actions import DAEMON, checked_note, record
from vitalward.store.handling.terms import Terms
from vitalward.store.schema.handling import patient_care

State = Literal["monitored", "paused", "discharged"]
MODELS = {"heart": ["heart"], "glucose": ["glucose"], "both": ["heart", "glucose"]}
LONGEST_PAUSE_NS = 366 * DAY


class Care(NamedTuple):
    """`who` and `note` are of the last change of state. `limits` are amounts as they were typed."""

    patient: str
    state: State = "monitored"
    since_ns: int = NEVER
    until_ns: int | None = None
    who: str = ""
    note: str = ""
    limits: Mapping[str, str] = {}

    @property
    def quiet_until_ns(self) -> int:
        """Before this, silence from the patient's devices is expected."""
        return self.since_ns if self.state == "monitored" else self.until_ns or FOREVER

    def as_json(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "since": None if self.since_ns == NEVER else format_time(self.since_ns),
            "until": self.until_ns and format_time(self.until_ns),
            "by": self.who or None,
            "note": self.note,
            "readmitted": self.who == DAEMON and self.note == _READMITTED,
        }


_READMITTED = "Readmitted, because new data arrived after discharge"


def find(connection: Connection, patients: Collection[str] | None = None) -> dict[str, Care]:
    """Of those patients, or of all, for whom anything was ever set."""
    own = [] if patients is None else [patient_care.c.patient.in_(list(patients))]
    return {row.patient: Care(*row) for row in connection.execute(select(patient_care).where(*own))}


def of(connection: Connection, patient: str) -> Care:
    return find(connection, [patient]).get(patient, Care(patient))


def patients(connection: Connection) -> set[str]:
    """Those with a device, a checkpoint or a care state."""
    tables = schema.devices, schema.checkpoints, patient_care
    return set(connection.scalars(union(*(select(table.c.patient) for table in tables))))


def require_patient(connection: Connection, patient: str) -> None:
    """For a command. It may read the whole log, so keep it out of a write transaction."""
    if patient not in patients(connection) and not log.tail(connection, patient):
        raise unknown(patient)


def unknown(patient: str) -> InputError:
    return InputError(f"patient: there is no {patient[:80]!r}; `vitalward patient list` names them")


def _enter(
    connection: Connection,
    old: Care,
    state: State,
    who: str,
    note: str,
    since_ns: int,
    until_ns: int | None = None,
) -> None:
    new = Care(old.patient, state, since_ns, until_ns, who, checked_note(note), old.limits)
    upsert(connection, patient_care, [new._asdict()])


def pause(
    connection: Connection, who: str, patient: str, until_ns: int | None, note: str, now_ns: int
) -> None:
    if until_ns is not None and not now_ns < until_ns <= now_ns + LONGEST_PAUSE_NS:
        raise InputError("until: is not in the coming year; give such a time, or none")
    old = of(connection, patient)
    if old.state == "discharged":
        raise InputError("patient: is discharged; resume them first")
    _enter(connection, old, "paused", who, note, now_ns, until_ns)
    until = until_ns and format_time(until_ns)
    record(connection, who, "pause", patient, now_ns, until=until, note=note)


def resume(connection: Connection, who: str, patient: str, note: str, now_ns: int) -> None:
    """End a pause, or undo a discharge."""
    if (old := of(connection, patient)).state != "monitored":
        _enter(connection, old, "monitored", who, note, now_ns)
        record(connection, who, "resume", patient, now_ns, note=note)


def discharge(connection: Connection, who: str, patient: str, note: str, now_ns: int) -> None:
    _enter(connection, of(connection, patient), "discharged", who, note, now_ns)
    ends = [{"alert": a.id, "rule": a.rule} for a in alerts.active(connection, patient)]
    record(connection, who, "discharge", patient, now_ns, ends=ends, note=note)
    for snooze in snoozes.find(connection, [patient]):
        snoozes.unsnooze(connection, who, patient, snooze.rule, now_ns)


def readmit(connection: Connection, patient: str, now_ns: int) -> None:
    if (old := of(connection, patient)).state == "discharged":
        _enter(connection, old, "monitored", DAEMON, _READMITTED, now_ns)
        record(connection, DAEMON, "readmit", patient, now_ns)


def end_pauses(connection: Connection, patients: Collection[str], now_ns: int) -> None:
    for old in find(connection, patients).values():
        if old.until_ns is not None and old.until_ns <= now_ns:
            _enter(connection, old, "monitored", DAEMON, "The pause ran out", old.until_ns)
            record(connection, DAEMON, "resume", old.patient, now_ns, note="The pause ran out")


def reenrol(connection: Connection, who: str, patient: str, model: str, now_ns: int) -> None:
    if not isinstance(model, str) or model not in MODELS:
        raise InputError(f"model: cannot be {str(model)[:40]!r}; use heart, glucose or both")
    record(connection, who, "reenrol", patient, now_ns, models=MODELS[model])


def set_limits(
    connection: Connection,
    terms: Terms,
    who: str,
    patient: str,
    changes: Mapping[str, str | float | None],
    now_ns: int,
) -> None:
    """Change some of a patient's limits. None gives one back to the settings."""
    if not isinstance(changes, Mapping):
        raise InputError('limits: give names and amounts, such as {"low": "4.4 mmol/L"}')
    old = of(connection, patient)
    given = {name: str(amount).strip() for name, amount in changes.items() if amount is not None}
    for name in changes.keys() - old.limits:
        check_name(terms.limits, name)
    resolve(terms.limits, given)
    new = old._replace(limits={n: a for n, a in old.limits.items() if n not in changes} | given)
    check_order(terms.limits, parameters(terms, new))
    if new != old:
        upsert(connection, patient_care, [new._asdict()])
        before, after = ({name: c.limits.get(name) for name in changes} for c in (old, new))
        record(connection, who, "limits", patient, now_ns, before=before, after=after)


def own_values(terms: Terms, care: Care) -> dict[str, float]:
    """The clinicians' limits, but for those that the rules in force no longer have a place for."""
    values: dict[str, float] = {}
    for name, amount in care.limits.items():
        with suppress(InputError):
            values |= resolve(terms.limits, {name: amount})
    return values


def parameters(terms: Terms, care: Care) -> dict[str, float]:
    """All that differs from the rules' defaults."""
    return {**terms.parameters.get(care.patient, {}), **own_values(terms, care)}


def describe_limits(terms: Terms, care: Care) -> list[dict[str, Any]]:
    """Every limit as JSON. `default` is what it would be without a clinician's `amount`."""
    own, filed = own_values(terms, care), terms.parameters.get(care.patient, {})
    return [
        {
            "name": name,
            "value": own.get(name, default := filed.get(name, limit.parameter.value)),
            "unit": limit.parameter.unit,
            "source": "clinician" if name in own else "settings" if name in filed else "rules",
            "amount": care.limits[name] if name in own else None,
            "default": default,
            "least": limit.reach and limit.reach[0],
            "most": limit.reach and limit.reach[1],
            "rules": list(limit.rules),
        }
        for name, limit in terms.limits.items()
    ]
