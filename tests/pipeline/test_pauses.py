"""A pause or a discharge changes what silence means, and nothing about data."""

import pytest

from tests.pipeline.test_watchdog import glucose
from vitalward.pipeline.pipeline import Pipeline
from vitalward.settings import load_settings
from vitalward.signals.times import FOREVER, MINUTE


@pytest.fixture(scope="module")
def policy():
    return load_settings(None)[1]


@pytest.fixture
def pipeline(policy):
    return Pipeline(policy, "live")


def at(pipeline, minute, *frames):
    alerts = pipeline.update(frames, minute * MINUTE).alerts
    return [(a.rule, a.onset_ns / MINUTE) for a in alerts if a.kind != "integrity"]


def test_silence_in_a_pause_is_no_alert_then_or_later(pipeline):
    at(pipeline, 5, glucose(5))
    pipeline.expect_silence("p", 100 * MINUTE)
    assert at(pipeline, 90) == at(pipeline, 95, glucose(95)) == at(pipeline, 110) == []
    assert at(pipeline, 116) == [("SignalStale", 100)]


def test_silence_that_outlasts_a_pause_is_a_new_episode(pipeline):
    at(pipeline, 5, glucose(5))
    assert at(pipeline, 26) == [("SignalStale", 5)]
    pipeline.expect_silence("p", 100 * MINUTE)
    [ended] = pipeline.end_alerts("p", 30 * MINUTE, only_stale=True)
    assert ended.resolved_ns == 30 * MINUTE
    pipeline.load("p", pipeline.save("p"), {})
    assert at(pipeline, 99) == []
    assert at(pipeline, 101) == [("SignalStale", 100)]


def measured(alerts):
    return [alert for alert in alerts if alert.kind != "predictive"]


def test_a_low_that_lasts_alarms_again_at_the_first_reading_after_a_discharge(pipeline):
    at(pipeline, 25, glucose(5, 10, 15, 20, 25, value=60.0))
    pipeline.expect_silence("p", FOREVER)
    assert pipeline.end_alerts("p", 26 * MINUTE, only_stale=True) == []
    [ended] = measured(pipeline.end_alerts("p", 26 * MINUTE, only_stale=False))
    [again] = measured(pipeline.update([glucose(30, value=60.0)], 30 * MINUTE).alerts)
    assert (ended.rule, again.rule, again.resolved_ns) == ("GlucoseLow", "GlucoseLow", None)
    assert again.id != ended.id
