import numpy as np
import pytest

from vitalward.pipeline.pipeline import Pipeline
from vitalward.pipeline.replay import Findings, replay
from vitalward.settings import load_settings
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.times import HOUR, MINUTE, SECOND


@pytest.fixture(scope="module")
def policy():
    return load_settings(None)[1]


def glucose(*minutes, value=100.0):
    return Readings("p", "glucose", np.array(minutes) * MINUTE, np.full(len(minutes), value))


def live(policy, arrivals, until_min):
    """`arrivals` maps the minute of arrival to what arrives."""
    pipeline, findings = Pipeline(policy, "live"), Findings()
    for now_ns in range(min(arrivals) * MINUTE, until_min * MINUTE, 30 * SECOND):
        arriving = arrivals.get(now_ns / MINUTE)
        findings.add(pipeline.update([arriving] if arriving else [], now_ns))
    return outline(findings)


def outline(findings):
    return [
        (a.rule, *(t and t / MINUTE for t in (a.onset_ns, a.raised_ns, a.resolved_ns)))
        for a in findings.alerts
        if a.rule in ("SignalStale", "ClockBehind")
    ]


def test_a_gap_is_the_same_alert_live_and_in_a_recording(policy):
    minutes = 5, 10, 60, 75
    expected = [("SignalStale", 10, 30, 60)]
    assert live(policy, {minute: glucose(minute) for minute in minutes}, 80) == expected
    assert outline(replay(policy, "p", [[glucose(*minutes)]]).findings) == expected


def test_missing_values_do_not_keep_a_signal_fresh(policy):
    arrivals = {5: glucose(5)} | {m: glucose(m, value=np.nan) for m in range(10, 40, 5)}
    assert live(policy, arrivals, 40) == [("SignalStale", 5, 25, None)]


def test_a_backlog_ends_staleness_only_once_it_has_caught_up(policy):
    arrivals = {5: glucose(5), 200: glucose(*range(10, 100, 5)), 201: glucose(*range(100, 201, 5))}
    assert live(policy, arrivals, 205) == [("SignalStale", 5, 25, 185)]


def test_data_that_is_always_old_raises_a_clock_alert_and_stale_does_not_flap(policy):
    arrivals = {minute: glucose(minute - 60) for minute in range(100, 150, 5)}
    found = live(policy, arrivals | {150: glucose(150)}, 155)
    assert ("ClockBehind", 100, 105, 150) in found
    assert sum(rule == "SignalStale" and raised < 80 for rule, _, raised, _ in found) == 1


def ecg_alerts(policy, stamps_s, until_s):
    """One frame arrives each second from 2 h on, dated so many seconds after that."""
    pipeline, findings = Pipeline(policy, "live"), Findings()
    for second in range(until_s):
        frames = [
            Waveform("p", "ecg", 2 * HOUR + stamp_s * SECOND, 100.0, np.zeros(100))
            for stamp_s in stamps_s[second : second + 1]
        ]
        findings.add(pipeline.update(frames, 2 * HOUR + (second + 1) * SECOND))
    return [
        (a.rule, (a.raised_ns - 2 * HOUR) / SECOND)
        for a in findings.alerts
        if a.rule in ("SignalStale", "ClockBehind")
    ]


def test_a_fast_clock_does_not_put_off_staleness(policy):
    assert ecg_alerts(policy, range(50, 55), 20) == [("SignalStale", 15)]


def test_a_clock_that_steps_back_is_named_but_backfill_is_not(policy):
    stepped = ecg_alerts(policy, [*range(5), *range(-3_595, -3_500)], 100)
    assert [rule for rule, _ in stepped] == ["SignalStale", "ClockBehind"]
    newest_first = ecg_alerts(policy, [*range(5), *range(-100, -1_050, -10)], 100)
    assert [rule for rule, _ in newest_first] == ["SignalStale"]
