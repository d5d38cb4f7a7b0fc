"""What a daemon's store holds on each patient with glucose, read in one view."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, func, select

from vitalward.assurance.data.people import SIGNALS, History, from_frames
from vitalward.errors import InputError
from vitalward.monitors.alerts import Alert
from vitalward.pipeline.spans import Span
from vitalward.signals.times import DAY, NEVER
from vitalward.store import alerts, schema, verdicts
from vitalward.store.database import Database
from vitalward.store.handling import care
from vitalward.store.handling.terms import Terms
from vitalward.store.record import Record
from vitalward.store.schema.handling import actions

# The period that is judged, which is the usual one of a CGM report. A month before it
# lets the forecaster settle on the patient.
JUDGED_NS = 14 * DAY
_READ_NS = 45 * DAY


class Stored(NamedTuple):
    """`parameters` are the patient's own limits, which have stood since `limits_since_ns`."""

    person: History
    start_ns: int
    alerts: list[Alert]
    spans: list[Span]
    parameters: dict[str, float]
    limits_since_ns: int


def read_record(data_dir: Path, patient: str | None) -> list[Stored]:
    with Database(data_dir) as database, database.read() as connection:
        names = {*care.patients(connection), *connection.scalars(select(schema.streams.c.patient))}
        found = [_read(connection, name) for name in ([patient] if patient else sorted(names))]
    if not any(found):
        raise InputError(f"{data_dir}: holds no glucose to judge; check --data-dir and --patient")
    return [stored for stored in found if stored]


def _read(connection: Connection, patient: str) -> Stored | None:
    try:
        record = Record(connection, patient)
    except InputError:  # a device that has sent nothing yet
        return None
    if "glucose" not in record.extents_ns:
        return None
    end_ns = record.extents_ns["glucose"][1]
    slices = record.frames(
        [name for name in SIGNALS if name in record.extents_ns], end_ns - _READ_NS
    )
    start_ns = end_ns - JUDGED_NS
    changes = (actions.c.patient == patient) & (actions.c.action == "limits")
    person = from_frames(patient, (frame for frames in slices for frame in frames))
    if np.isnan(person["glucose"].values).all():
        return None
    return Stored(
        person,
        start_ns,
        [alert for alert in alerts.since(connection, [patient], start_ns) if not alert.withdrawn],
        verdicts.spans(connection, patient, "glucose", start_ns),
        care.parameters(Terms.load(connection), care.of(connection, patient)),
        connection.scalar(select(func.max(actions.c.time_ns)).where(changes)) or NEVER,
    )
