"""Every released format of the store, its profiles and its keys keeps opening, whole.

One from a later release is refused, and left as it was. The keys here protect nothing.
"""

import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.store.pin_formats import COUNTS, SECRET
from vitalward.errors import InputError
from vitalward.pipeline.pipeline import Pipeline
from vitalward.security.audit import AuditChain
from vitalward.security.key_file import KeyFile, write_whole
from vitalward.sensor.pairing import load_key
from vitalward.settings import load_settings
from vitalward.store import accounts, alerts, audit, keys, log
from vitalward.store.database import FILE_NAME, Database
from vitalward.store.record import Record

PINNED = Path(__file__).with_name("format_1")


@pytest.fixture
def folder(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as raw:
        raw.executescript(PINNED.with_suffix(".sql").read_text())
    write_whole(tmp_path / "vitalward.key", PINNED.with_suffix(".daemon.json").read_bytes())
    write_whole(tmp_path / "sensor.key", PINNED.with_suffix(".sensor.json").read_bytes())
    return tmp_path


@pytest.fixture
def format_1(folder):
    with Database(folder) as database, database.read() as connection:
        yield connection


def definitions(connection):
    rows = connection.exec_driver_sql("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
    return {name: " ".join(sql.split()) for name, sql in rows}


def test_a_store_of_format_1_ends_up_with_todays_tables(format_1, tmp_path):
    with Database(tmp_path / "new", create=True) as database, database.read() as connection:
        assert definitions(format_1) == definitions(connection)


def test_a_store_of_format_1_gives_back_what_was_put_in(format_1):
    def values(signal):
        slices = Record(format_1, "p").frames([signal])
        return np.concatenate([frame.values for frames in slices for frame in frames])

    # The first half is in a compressed block, and the second is still in the log.
    np.testing.assert_array_equal(values("ecg"), COUNTS * 0.01)
    assert values("glucose").tolist() == [100, -np.inf]
    assert [alert.rule for alert in alerts.find(format_1)] == ["GlucoseUrgentLow"]
    assert [device.patient for device in accounts.devices(format_1)] == ["p"]


def test_keys_of_format_1_open_and_its_chain_verifies(format_1, folder):
    key_file = keys.open_key_file(format_1, folder)
    [stored] = keys.live(format_1)
    assert stored.unlock(key_file).secret == load_key(folder / "sensor.key").secret == SECRET
    chain, _ = audit.verify(format_1, AuditChain(key_file))
    assert (chain.fault, chain.signed) == (None, 2)


def test_profiles_of_format_1_load_whole_and_later_ones_do_not(format_1):
    [saved] = log.checkpoints(format_1)
    pipeline = Pipeline(load_settings(None)[1], "live")
    pipeline.load("p", None, saved.profiles)
    assert pipeline.vetters.profiles(0) == saved.profiles

    def checksum(body):
        return zlib.crc32(body).to_bytes(4, "little")

    heart = saved.profiles["heart"][4:].replace(b'"version":1', b'"version":2')
    glucose = b"VWGP\x02" + saved.profiles["glucose"][5:-4]
    later = {"heart": checksum(heart) + heart, "glucose": glucose + checksum(glucose)}
    pipeline.load("q", None, later)
    assert pipeline.vetters.profiles(1) == {}


@pytest.mark.parametrize(
    ("name", "read"),
    [("vitalward.key", lambda path: KeyFile.open(path, create=True)), ("sensor.key", load_key)],
)
def test_a_later_key_file_is_refused_untouched(folder, name, read):
    later = (folder / name).read_bytes().replace(b'"version":1', b'"version":2')
    (folder / name).write_bytes(later)
    with pytest.raises(InputError, match="not a key file of version 1"):
        read(folder / name)
    assert (folder / name).read_bytes() == later


def test_a_later_store_is_refused_untouched_by_the_daemon(folder, vitalward):
    with closing(sqlite3.connect(folder / FILE_NAME)) as raw:
        raw.executescript("PRAGMA journal_mode = WAL; UPDATE store_format SET version = 2")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    addresses = "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"
    done = vitalward("run", "--data-dir", folder, *addresses, status=2, timeout=120)
    assert "has format 2" in done.stderr and "upgrade vitalward" in done.stderr
    assert {path: path.read_bytes() for path in before} == before
