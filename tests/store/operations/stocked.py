"""A store in which every table has rows of two patients, and the commands run on it."""

import hashlib

import numpy as np
from msgspec.structs import replace
from sqlalchemy import select
from typer.testing import CliRunner

from tests.store.test_handling import episode
from vitalward.cli import app
from vitalward.security.audit import AuditChain
from vitalward.security.keys import DeviceKey, Grant
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.times import SECOND
from vitalward.store import accounts, alerts, audit, codecs, keys, log, pending, samples, schema
from vitalward.store.database import Database, append, point
from vitalward.store.handling import cases
from vitalward.store.handling.terms import Terms
from vitalward.store.schema.columns import Json

# One id starts with the other but for its case, and holds a character that LIKE gives a meaning.
GONE, KEPT = "Zelda_Quill", "zelda_quill2"


def command(data_dir, *words):
    words = [*map(str, words), "--data-dir", str(data_dir)]
    return CliRunner().invoke(app, words, catch_exceptions=False)


def mark(patient):
    """Bytes that are in each of a patient's blobs, and nowhere else."""
    return hashlib.sha256(patient.encode()).digest()[:16]


def contents(data_dir):
    with Database(data_dir) as database, database.read() as connection:
        return {
            t.name: sorted(map(repr, connection.execute(select(t))))
            for t in schema.metadata.sorted_tables
        }


def stock(data_dir, url=None):
    """Returns each patient's device."""
    with Database(data_dir, create=True, url=url) as database, database.write() as connection:
        key_file = keys.adopt_key_file(connection, data_dir, None)
        Terms({}, {}, {}, {}).save(connection)
        devices = {patient: _admit(connection, key_file, patient) for patient in (GONE, KEPT)}
        for position in range(1, 40):
            frames = [_ecg(patient, 100 + position) for patient in devices]
            log.add(connection, log.Entry(position, 0, frames))
        log.trim(connection, 30)  # which leaves frames in free pages
        audit.extend(connection, AuditChain(key_file), 1)
        for patient in devices:
            accounts.add_device(connection, patient, "not chained yet", 1)
        for table in schema.metadata.sorted_tables:
            is_empty = connection.execute(select(table)).first() is None
            if is_empty and table.name not in ("erasures", "cluster"):
                owners = devices if "patient" in table.c else [KEPT]
                append(connection, table, [_invented(table, patient) for patient in owners])
    if url:
        point(data_dir, url)
    return devices


def _ecg(patient, second):
    counts = np.resize(np.frombuffer(mark(patient), np.int16), 5_000)
    return Waveform(patient, "ecg", second * SECOND, 5_000, counts, 0.01)


def _admit(connection, key_file, patient):
    device, _ = accounts.add_device(connection, patient, f"on {patient}", 1)
    key = DeviceKey(Grant(device.username, patient, ("ecg",)), 2 * mark(patient))
    keys.add(connection, key_file, key, "secret", 1)
    keys.save_records(connection, {key.id: mark(patient)}, 1)
    codecs.allow(connection, device.username, ["wavelet"], "nurse", 1)
    glucose = Readings(patient, "glucose", np.arange(1_000) * SECOND, np.full(1_000, 100.0))
    samples.add(connection, [glucose, _ecg(patient, 0)])
    saved = log.Checkpoint(patient, 0, 2_000 * mark(patient), {"heart": mark(patient)})
    log.save_checkpoints(connection, [saved])
    alert = replace(episode(), id=mark(patient).hex(), patient=patient)
    for report in (alert, alert.resolved_at(alert.raised_ns)):
        [change] = cases.hear(connection, alerts.record(connection, [report], 1), 1)
        pending.add(connection, [("pager", change.case.as_json() | {"events": [change.event]})])
    cases.acknowledge(connection, "nurse", alert.id, f"spoke to {patient}", 2)
    return device.username


def _invented(table, patient):
    values = {str: patient, bytes: mark(patient), int: len(patient), float: 0.5, bool: True}
    return {
        column.name: [patient] if isinstance(column.type, Json) else values[column.type.python_type]
        for column in table.c
        if column is not table.autoincrement_column
    }
