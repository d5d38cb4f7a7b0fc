"""Retention deletes what is old, but nothing that is quarantined or has yet to be delivered."""

import numpy as np
import pytest
from sqlalchemy import select

from tests.store.test_release import NURSE, cut, rule, second, settle
from vitalward.errors import InputError
from vitalward.settings.retention import Retention
from vitalward.signals.frames import Readings
from vitalward.signals.times import DAY, FOREVER, HOUR, NEVER, SECOND
from vitalward.store import backfill, dispatch, release, samples, schema
from vitalward.store.operations import expiry

HOUR_S = 3_600


@pytest.fixture
def ecg(connection):
    """A block of ten seconds each hour. Part of the third was manipulated."""
    samples.add(connection, [second(hour * HOUR_S + s) for hour in range(6) for s in range(10)])
    for verdict, from_s in [
        ("enrolling", 0),
        ("consistent", HOUR_S),
        ("manipulated", 2 * HOUR_S + 8),
        ("consistent", 3 * HOUR_S),
    ]:
        rule(connection, verdict, from_s)
    settle(connection, 5 * HOUR_S + 5)
    return connection


def expire(connection, until_ns=DAY, signal="ecg", kind="waveforms", delivering=False):
    stream, from_ns = expiry.Stream("p", signal, kind), NEVER
    while step := expiry.next_step(connection, stream, from_ns, until_ns):
        expiry.expire(connection, stream, step, until_ns, delivering=delivering)
        from_ns = step[1]
    return sorted(t // HOUR for t in connection.scalars(select(schema.blocks.c.start_ns)))


def test_quarantine_stays_until_it_is_released_and_so_does_what_is_young(ecg):
    assert expire(ecg, 3 * HOUR + 5 * SECOND) == [0, 2, 3, 4, 5]
    assert expire(ecg) == [0, 2, 5]  # the last has not settled
    release.release(ecg, "p", "ecg", 0, HOUR, NURSE)
    assert expire(ecg) == [2, 5]


def test_data_stays_until_the_health_record_has_confirmed_it(ecg):
    everything = [*range(6)]
    assert expire(ecg, delivering=True) == everything
    dispatch.follow_new_signals(ecg)
    assert expire(ecg, delivering=True) == everything
    sent = cut(ecg)
    assert expire(ecg, delivering=True) == expire(ecg) == everything
    dispatch.confirm(ecg, [one.name for one in sent if one.first // HOUR != 3])
    assert expire(ecg, delivering=True) == [0, 2, 3, 5]

    release.release(ecg, "p", "ecg", 0, HOUR, NURSE)
    assert expire(ecg, delivering=True) == [0, 2, 3, 5]
    dispatch.confirm(ecg, [one.name for one in cut(ecg)])
    assert expire(ecg, delivering=True) == [2, 3, 5]


def test_nothing_goes_while_late_data_waits_to_be_judged(ecg):
    backfill.add(ecg, [backfill.Range("p", "ppg", 0, 1)])
    assert expire(ecg) == [*range(6)]


def test_readings_go_one_by_one_and_those_that_no_model_vets_stay(connection):
    times_ns, signals = np.arange(6) * 10 * HOUR, ("glucose", "heart_rate", "spo2")
    samples.add(connection, [Readings("p", name, times_ns, np.arange(6.0)) for name in signals])
    rule(connection, "consistent", 0, signal="glucose")
    rule(connection, "cannot_judge", 10 * HOUR_S, 20 * HOUR_S, signal="glucose")
    settle(connection, 100 * HOUR_S, "glucose")
    left = {}
    for name in signals:
        expire(connection, 40 * HOUR, name, "readings")
        left[name] = samples.read(connection, "p", name, 0, FOREVER)[0].values.tolist()
    assert left == {"glucose": [1, 4, 5], "heart_rate": [4, 5], "spo2": [*range(6)]}


def test_a_clock_that_leaps_ahead_ages_nothing(ecg):
    assert expiry.present_ns(ecg, 1_000 * DAY) == 5 * HOUR + 10 * SECOND
    assert expiry.present_ns(ecg, HOUR) == HOUR


def test_nothing_is_the_default_and_a_slip_of_the_unit_is_refused():
    assert Retention().kept_ns == {}
    with pytest.raises(InputError, match="1d or more"):
        Retention(waveforms="90")
