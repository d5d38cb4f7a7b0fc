"""Every released format of the store keeps opening, whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from vitalward.store import accounts, alerts
from vitalward.store.database import FILE_NAME, Database
from vitalward.store.record import Record


@pytest.fixture
def format_1(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as raw:
        raw.executescript(Path(__file__).with_name("format_1.sql").read_text())
    with Database(tmp_path) as database, database.read() as connection:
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
    np.testing.assert_array_equal(values("ecg"), (np.arange(500) ** 2 % 97) * 0.01)
    assert values("glucose").tolist() == [100, -np.inf]
    assert [alert.rule for alert in alerts.find(format_1)] == ["GlucoseUrgentLow"]
    assert [device.patient for device in accounts.devices(format_1)] == ["p"]
