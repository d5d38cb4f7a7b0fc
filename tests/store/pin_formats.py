"""`python -m tests.store.pin_formats` writes the examples that test_formats.py opens.

Run it only while the format is unreleased. After that, its examples must stay as they are.
"""

import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from vitalward.pipeline.pipeline import Pipeline
from vitalward.security.audit import AuditChain
from vitalward.security.keys import DeviceKey, Grant
from vitalward.sensor.pairing import save_key
from vitalward.settings import load_settings
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.times import DAY, SECOND
from vitalward.simulator import VirtualPatient
from vitalward.store import accounts, alerts, audit, keys, log, samples
from vitalward.store.database import FILE_NAME, Database
from vitalward.store.schema import FORMAT_VERSION

START_NS = 1_798_000_000 * SECOND
COUNTS = (np.arange(500) ** 2 % 97).astype(np.int16)
SECRET = bytes(range(32))


def _profiles(policy):
    pipeline = Pipeline(replace(policy, glucose_enrolment_ns=2 * DAY), "history")
    wearer = VirtualPatient("p", 0, START_NS, signals=("ecg", "ppg", "glucose"), history_ns=3 * DAY)
    pipeline.update(wearer.frames(end_ns := START_NS + 180 * SECOND), end_ns)
    pipeline.finish(end_ns)
    return pipeline.vetters.profiles(0)


def _fill(connection, folder):
    """The first second is in the sample tables, and the next is still in the log."""
    first, second = (
        [
            Waveform("p", "ecg", start_ns, 250.0, counts, 0.01),
            Readings("p", "glucose", np.array([start_ns]), np.array([value])),
        ]
        for start_ns, counts, value in [
            (START_NS, COUNTS[:250], 100.0),
            (START_NS + SECOND, COUNTS[250:], -np.inf),
        ]
    )
    policy, now_ns = load_settings(None)[1], START_NS + 2 * SECOND
    samples.add(connection, first)
    log.save_checkpoints(connection, [log.Checkpoint("p", 0, b"", _profiles(policy))])
    log.add(connection, log.Entry(1, now_ns, second))
    raised = Pipeline(policy, "live").update(first + second, now_ns).alerts
    alerts.record(connection, [one for one in raised if one.rule == "GlucoseUrgentLow"], now_ns)
    device, _ = accounts.add_device(connection, "p", "", START_NS)
    key_file = keys.adopt_key_file(connection, folder, None)
    key = DeviceKey(Grant(device.username, "p", ("ecg",)), SECRET)
    keys.add(connection, key_file, key, "secret", START_NS)
    save_key(folder / "sensor.key", key)
    audit.extend(connection, AuditChain(key_file), now_ns)


def main():
    stem = Path(__file__).with_name(f"format_{FORMAT_VERSION}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with Database(folder, create=True) as database, database.write() as connection:
            _fill(connection, folder)
        with closing(sqlite3.connect(folder / FILE_NAME)) as raw:
            lines = (" ".join(line.split("\n")).replace("\t", "") for line in raw.iterdump())
            stem.with_suffix(".sql").write_text("\n".join(lines) + "\n")
        for name, suffix in (
            (keys.DEFAULT_KEY_FILE, ".daemon.json"),
            ("sensor.key", ".sensor.json"),
        ):
            stem.with_suffix(suffix).write_bytes((folder / name).read_bytes())


if __name__ == "__main__":
    main()
