from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.monitors.driving import latest, series, watching
from vitalward.monitors.rule_files import load_rules
from vitalward.pipeline.replay import replay
from vitalward.settings import Policy
from vitalward.signals.times import DAY, HOUR
from vitalward.simulator import Event, VirtualPatient

NAMES = ("glucose", "glucose_rate", "net_iob_rate", "net_iob", "insulin_delivery")
LITTLE, MUCH, NOT_WORKING = "InsulinTooLittle", "InsulinTooMuch", "InsulinNotWorking"
# By the paper's numbers: values of NAMES that break that rule and no other.
UNSAFE = {
    1: (160, 1, -3, -4, 50),
    2: (160, 1, 0, -4, 50),
    3: (160, -1, 3, -4, 50),
    4: (160, -1, -3, -4, 50),
    5: (160, -1, 0, -4, 50),
    6: (110, -1, 3, 6, 200),
    7: (110, -1, -3, 6, 200),
    8: (110, -1, 0, 6, 200),
    9: (160, 0, 0, -4, 0),
    11: (160, 1, 0, -4, 100),
    12: (110, -1, 0, 6, 100),
}


@pytest.fixture(scope="module")
def pack():
    rule_set = load_rules([Path("insulin")])
    return replace(rule_set, rules={n: r for n, r in rule_set.rules.items() if "Insulin" in n})


def raised(pack, rows, **parameters):
    watch = watching(pack)
    watch.assign(0, "p0", parameters)
    columns = {name: series(own, 300) for name, own in zip(NAMES, np.array(rows).T, strict=True)}
    return [alert.rule for alert in latest(watch.update(columns, DAY)).values()]


def test_the_pack_is_off_until_asked_for():
    assert not any("Insulin" in name for name in load_rules().rules)


@pytest.mark.parametrize("number", UNSAFE)
def test_an_unsafe_action_alerts_once_glucose_follows_and_within_its_own_limit(pack, number):
    too_much = UNSAFE[number][3] > 0
    action, danger = [UNSAFE[number]], [(60 if too_much else 280, 0, 0, 0, 100)] * 4
    assert raised(pack, action + danger) == [MUCH if too_much else LITTLE]
    assert not raised(pack, action * 5)
    assert not raised(pack, danger * 2)
    assert not raised(pack, action + danger, **{f"iob_limit_{number}": 7 if too_much else -5})


def test_a_high_that_nothing_corrects_is_too_little_insulin(pack):
    danger = [(280, 0, 0, 0, 100)] * 4
    assert raised(pack, [(200, 0, 0, 0, 100)] * 16 + danger) == [LITTLE]
    assert not raised(pack, [(200, 0, 0, 5, 100)] * 16 + danger)


def test_a_long_high_despite_extra_insulin_points_at_the_line(pack):
    corrected = [(320, 0, 0, 5, 100)]
    assert raised(pack, corrected * 19) == [NOT_WORKING]
    assert not raised(pack, corrected * 17)
    assert raised(pack, [(320, 0, 0, -4, 0)] * 19) == [LITTLE]


def test_a_large_excess_alerts_while_glucose_is_still_in_range(pack):
    assert raised(pack, [(115, -2, 0, 18, 400)]) == [MUCH]


@pytest.mark.parametrize(("delivery", "alerts"), [(100, ["InsulinNotStopped"]), (0, [])])
def test_insulin_must_stop_in_a_deep_low(pack, delivery, alerts):
    assert raised(pack, [(50, 0, 0, 0, delivery)] * 4) == alerts


@pytest.mark.parametrize(
    ("fault", "alerts"),
    [(None, []), ("pump-stop", [LITTLE]), ("pump-flood", [MUCH]), ("pump-blocked", [NOT_WORKING])],
)
def test_a_simulated_fault_is_found_in_replay(pack, fault, alerts):
    script = [Event(fault, 9 * HOUR, 8 * HOUR)] if fault else []
    signals = ["glucose", "bolus", "basal", "carbs"]
    patient = VirtualPatient("ada", 1, 9 * DAY, script, signals=signals, history_ns=3 * DAY)
    found = replay(Policy(pack), "ada", [patient.frames(10 * DAY)]).findings.alerts
    assert [alert.rule for alert in found][:1] == alerts
    assert all(alert.raised_ns > 9 * DAY + 9 * HOUR for alert in found)
