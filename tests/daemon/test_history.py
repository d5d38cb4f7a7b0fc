"""Backfill and frames from the future, batch by batch, with no sockets and no real clock."""

import dataclasses

import numpy as np
import pytest

from vitalward.daemon import journal
from vitalward.daemon.future import Future
from vitalward.daemon.history import History
from vitalward.settings import load_settings
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND
from vitalward.simulator import VirtualPatient
from vitalward.store import alerts, backfill, log, samples, verdicts
from vitalward.store.database import Database

START_NS = 1_798_000_000 * SECOND
NOW_NS = START_NS + 30 * DAY


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path, create=True) as database:
        yield database


@pytest.fixture
def live():
    return journal.Journal(load_settings(None)[1])


def commit(database, live, frames):
    for _ in range(2):
        _, writes = live.step(frames, NOW_NS, 0.0)
        with database.write() as connection:
            journal.write(connection, writes)
        live.forget_moved(writes)
        live.save_all_soon()
        frames = []


def judge_history(database, live):
    """The news that it brings."""
    history, news = History(database, live), []
    while history.is_due(0.0):
        if conclusion := history.step(0.0, 1.0):
            with database.write() as connection:
                news += conclusion.write(connection, NOW_NS)
    return news


def glucose(times_ns, values):
    return Readings("p", "glucose", START_NS + np.array(times_ns), np.array(values, float))


def test_a_late_reading_neither_repeats_nor_reopens_the_alerts_of_later_days(database, live):
    times_ns = np.arange(0, 30 * DAY, 5 * MINUTE)
    lows = (times_ns > 2 * DAY) & (times_ns // HOUR % 4 == 1)
    commit(database, live, [glucose(times_ns, np.where(lows, 50, 100))])
    commit(database, live, [glucose([DAY + 61 * MINUTE], [100])])
    with database.read() as connection:
        before = [alert for alert in alerts.find(connection) if alert.kind == "physiological"]
    assert len(before) > 100
    assert [alert for alert in judge_history(database, live) if alert.kind == "physiological"] == []
    with database.read() as connection:
        assert [a for a in alerts.find(connection) if a.kind == "physiological"] == before


def test_an_alert_that_was_right_under_the_limits_of_its_time_is_not_withdrawn(database, live):
    commit(database, live, [glucose(np.arange(12) * 5 * MINUTE, [100, 100, 52] + [100] * 9)])
    lenient = dataclasses.replace(live.pipeline.policy, parameters={"p": {"urgent_low": 50.0}})
    live.pipeline.apply(lenient, NOW_NS)
    commit(database, live, [glucose([MINUTE], [100])])
    judge_history(database, live)
    with database.read() as connection:
        lows = [alert for alert in alerts.find(connection) if alert.rule == "GlucoseUrgentLow"]
    assert [alert.withdrawn for alert in lows] == [False]


def test_samples_stored_under_another_form_do_not_stop_history(database, live):
    with database.write() as connection:
        once_a_reading = Readings("p", "motion", np.array([START_NS]), np.ones(1))
        samples.add(connection, [once_a_reading, glucose([0], [45])])
        backfill.add(connection, [backfill.Range("p", "", START_NS, START_NS + 1)])
    assert "GlucoseUrgentLow" in {alert.rule for alert in judge_history(database, live)}


def test_a_replay_of_last_weeks_glucose_is_caught_when_it_comes_late(database, live):
    person = VirtualPatient("p", 1, START_NS, signals=["glucose"], glucose_interval_ns=5 * MINUTE)
    [true] = person.frames(START_NS + 8 * DAY)
    first, stop = 7 * 288, 7 * 288 + 48
    commit(database, live, [true.cut(0, first), true.cut(stop, len(true.values))])
    copied = true.values[288 : 288 + 48]
    joined = copied - np.linspace(*(copied[[0, -1]] - true.values[[first, stop - 1]]), 48).round()
    commit(database, live, [Readings("p", "glucose", true.times_ns[first:stop], joined)])
    judge_history(database, live)
    with database.read() as connection:
        spans = verdicts.spans(connection, "p", "glucose", *true.times_ns[[first, stop]].tolist())
    assert "manipulated" in {span.verdict for span in spans}


def test_a_log_from_when_a_signal_had_another_form_does_not_stop_a_restart(database, live):
    frames = [Readings("p", name, np.array([START_NS]), np.ones(1)) for name in ("motion", "gone")]
    with database.write() as connection:
        log.add(connection, log.Entry(1, NOW_NS, [*frames, glucose([0], [45])]))
    live.restore(database, NOW_NS)
    assert len(live.tail("p")) == 3
    with database.read() as connection:
        assert "GlucoseUrgentLow" in {alert.rule for alert in alerts.find(connection)}


def test_a_stale_alert_still_resolves_after_a_restart(database, live):
    commit(database, live, [glucose([0], [100])])
    _, writes = live.step([], NOW_NS + MINUTE, 0.0)
    with database.write() as connection:
        assert [alert.rule for alert in journal.write(connection, writes).news] == ["SignalStale"]
    restarted = journal.Journal(live.pipeline.policy)
    restarted.restore(database, NOW_NS + MINUTE)
    times_ns = np.arange(5 * MINUTE, 30 * DAY + 1, 5 * MINUTE)
    commit(database, restarted, [glucose(times_ns, 100 + times_ns // MINUTE % 7)])
    with database.read() as connection:
        assert "SignalStale" not in {alert.rule for alert in alerts.active(connection)}


def test_a_run_that_fails_to_start_is_tried_again(database, live, monkeypatch):
    commit(database, live, [glucose([0, HOUR], [100, 100])])
    commit(database, live, [glucose([5 * MINUTE], [45])])
    history = History(database, live)
    with monkeypatch.context() as patch:
        patch.setattr(backfill, "waiting", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            history.step(0.0, 1.0)
    assert not history.is_due(1.0)
    assert history.is_due(60.0)


def sort(database, future, frames, now_ns, clock_s):
    batch = future.sort(frames, now_ns, clock_s)
    with database.write() as connection:
        batch.write(connection)
    return batch


def test_frames_whose_time_has_come_are_released_once_and_without_pause(database):
    future = Future(database, [])
    frames = [Waveform(f"p{n}", "ecg", NOW_NS + HOUR, 250, np.zeros(9), 0) for n in range(2_500)]
    assert not sort(database, future, frames, NOW_NS, 0.0).present
    batches = [sort(database, future, [], NOW_NS + HOUR, 3_600 + n / 100) for n in range(4)]
    assert [len(batch.present) for batch in batches] == [1_000, 1_000, 500, 0]
