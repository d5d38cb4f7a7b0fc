"""The shipped cardiac rules on bedside alarms that experts found to be true."""

import pytest

from benchmarks.rules import alarm_records, priorities_at_alarm
from vitalward.monitors.rule_files import load_rules


def test_every_true_asystole_is_raised_at_high_priority(data):
    rule_set = load_rules()
    outcomes = {
        name: "high" in priorities_at_alarm(rule_set, rule, series)
        for name, rule, is_true, series in alarm_records(data / "challenge2015", "a*.hea")
        if is_true
    }
    assert outcomes
    assert [name for name, is_high in outcomes.items() if not is_high] == []


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("v328s", id="a run that only the second lead shows"),
        pytest.param("v522s", id="a ventricular rhythm that speeds up"),
        pytest.param("b722s", id="a pacemaker that stops"),
        pytest.param("t762s", id="a clear tachycardia of 11 beats"),
    ],
)
def test_a_true_alarm_that_is_easy_to_miss_is_raised_at_high_priority(data, name):
    [(_, rule, is_true, series)] = alarm_records(data / "challenge2015", f"{name}.hea")
    assert is_true and "high" in priorities_at_alarm(load_rules(), rule, series)
