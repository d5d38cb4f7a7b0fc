"""The shipped cardiac rules on bedside alarms that experts found to be true."""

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
