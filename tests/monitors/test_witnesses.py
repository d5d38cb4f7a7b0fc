"""A second signal may lower an alert to medium, and do nothing else to it."""

import numpy as np
import pytest

from tests.monitors.driving import between, ns, series, times, watching
from vitalward.monitors.rule_files import load_rules

TICKS = np.arange(0, 40, 0.25)


@pytest.fixture(scope="module")
def shipped():
    return load_rules()


def stopping(at_s, again_s=np.inf):
    """The gap of a beat that stops."""
    return series(np.where((at_s <= TICKS) & (again_s > TICKS), TICKS - at_s, 0.5), every=0.25)


def good_pulse(gap):
    ones = np.ones(len(gap.values))
    quality, rate = gap._replace(values=ones), gap._replace(values=70 * ones)
    return {"pulse_gap": gap, "ppg_quality": quality, "pulse_rate": rate}


def play(rule_set, beat_gap, pulse_gap, pulse_delay_s=0.0):
    """Each change of the alert, with when it came, as one-second frames arrive."""
    sources = {"beat_gap": beat_gap}, good_pulse(pulse_gap)
    frames = sorted((s + 1 + k * pulse_delay_s, s, k) for s in range(60) for k in (0, 1))
    watch, changes = watching(rule_set), []
    for now_s, second, k in frames:
        piece = {name: between(one, ns(second), ns(second + 1)) for name, one in sources[k].items()}
        changes += [(now_s, alert) for alert in watch.update(piece, ns(now_s))]
    return changes


@pytest.mark.parametrize("delay_s", [-1.5, -0.1, 0.1, 1.5])
def test_a_loose_lead_is_medium_whichever_frame_comes_first(shipped, delay_s):
    changes = play(shipped, stopping(10, 20), stopping(np.inf), delay_s)
    assert [(now_s, one.priority) for now_s, one in changes] == [(15, "medium"), (26, "medium")]
    assert changes[0][1].evidence["lowered"]


@pytest.mark.parametrize("delay_s", [-1.5, -0.1, 0.1, 1.5, 5, 30])
def test_a_stopped_heart_is_high_from_the_raise(shipped, delay_s):
    [(now_s, alert)] = play(shipped, stopping(10), stopping(10.25), delay_s)
    assert (now_s, alert.priority, times(alert)) == (15, "high", (10, 14, None))


def test_a_pulse_that_is_far_behind_lowers_nothing_and_delays_nothing(shipped):
    [(now_s, alert)] = play(shipped, stopping(10), stopping(np.inf), pulse_delay_s=8)
    assert (now_s, alert.priority) == (15, "high")


def test_once_the_pulse_has_failed_the_alert_stays_high(shipped):
    changes = play(shipped, stopping(10, 30), stopping(18, 21))
    assert [alert.priority for _, alert in changes] == ["medium", "high", "high"]
    assert len({alert.id for _, alert in changes}) == 1


@pytest.mark.parametrize("ecg_ends_s", [16, 40])
@pytest.mark.parametrize(
    "pulse_gap", [between(stopping(np.inf), 0, ns(20)), stopping(20)], ids=["silent", "stopped"]
)
def test_losing_the_pulse_makes_it_high_with_or_without_the_ecg(shipped, ecg_ends_s, pulse_gap):
    changes = play(shipped, between(stopping(10), 0, ns(ecg_ends_s)), pulse_gap)
    assert [alert.priority for _, alert in changes] == ["medium", "high"]
    assert changes[1][0] <= 32


def test_a_batch_of_hours_remembers_every_run_of_the_pulse(shipped):
    repeats = 100
    batch = {
        "beat_gap": series(np.tile(stopping(10, 20).values, repeats), every=0.25),
        **good_pulse(series(np.tile(stopping(30, 35).values, repeats), every=0.25)),
    }
    alerts = watching(shipped).update(batch, ns(40 * repeats))
    assert [alert.priority for alert in alerts] == ["medium"] * repeats
