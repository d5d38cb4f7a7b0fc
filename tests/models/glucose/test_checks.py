import json

import numpy as np
import pytest

from tests.models.glucose.wearers import (
    END,
    START,
    accusations,
    during,
    reasons,
    verdicts,
    vet,
    wearer,
)
from vitalward import read_recording
from vitalward.signals.times import DAY, MINUTE, format_time


def assert_caught(outcome, minutes, check):
    """Nothing of the attack is left consistent, and the verdict recovers within two hours."""
    (ruling,) = accusations(outcome)
    assert ruling.evidence["check"] == check
    assert json.loads(json.dumps(ruling.evidence, allow_nan=False)) == ruling.evidence
    assert set(verdicts(outcome, minutes[during(minutes)])) == {"manipulated"}
    assert list(verdicts(outcome, [START - 300, END + 120])) == ["consistent"] * 2
    return ruling.evidence


@pytest.mark.parametrize("step", [1, 5, 15])
@pytest.mark.parametrize("resolution", [1, 1.8016])
def test_a_genuine_wearer_enrols_and_stays_consistent(step, resolution):
    minutes, values = wearer(step, days=8)
    outcome = vet(minutes, np.rint(np.rint(values / resolution) * resolution))
    assert [(ruling.verdict, ruling.since_ns) for ruling in outcome.rulings] == [
        ("enrolling", 0),
        ("consistent", 2 * DAY),
    ]


@pytest.mark.parametrize(("step", "size"), [(5, 40), (5, -40), (5, 200), (1, 40), (15, 100)])
def test_a_step_is_manipulated_from_its_start_until_it_steps_back(step, size):
    minutes, values = wearer(step)
    forged = values + size * during(minutes)
    evidence = assert_caught(vet(minutes, forged), minutes, "jump")
    assert evidence["jump"] == pytest.approx(size, rel=0.25)
    assert evidence["observed"][-1] - evidence["expected"][-1] == pytest.approx(size, rel=0.25)


def test_scaling_ends_although_the_step_back_has_another_size():
    minutes, values = wearer()
    values += np.rint(np.interp(minutes, [START, END], [0, 150]))
    assert_caught(vet(minutes, values * (1 + 0.3 * during(minutes))), minutes, "jump")


def test_stepping_part_of_the_way_back_does_not_end_an_attack():
    minutes, values = wearer()
    forged = values + 100 * (minutes >= START) - 40 * (minutes >= END)
    assert list(verdicts(vet(minutes, forged), [END + 300])) == ["manipulated"]


def test_a_second_finding_is_counted_while_the_first_stands():
    minutes, values = wearer()
    forged = values + 40 * (minutes >= START) + 80 * (minutes >= START + 60)
    findings = vet(minutes, forged).scores["glucose_findings"].values
    assert list(findings[START // 5 + np.array([0, 10, 14])]) == [0, 1, 2]


def test_a_mistyped_dose_or_meal_is_no_jump():
    minutes, values = wearer()
    assert not accusations(vet(minutes, values, bolus=([START], [900]), carbs=([END], [9000])))


def test_a_large_step_is_caught_while_enrolling():
    minutes, values = wearer()
    outcome = vet(minutes, values + 80 * during(minutes, 60, 240))
    assert list(verdicts(outcome, [60, 235, 300])) == ["manipulated", "manipulated", "enrolling"]


def test_a_ramp_that_is_only_noticed_when_it_snaps_back_is_withheld():
    minutes, values = wearer()
    forged = values + during(minutes) * np.interp(minutes, [START, START + 120], [0, 80])
    assert "consistent" not in verdicts(vet(minutes, forged), minutes[during(minutes)])


@pytest.mark.parametrize("step", [1, 5, 15])
def test_frozen_readings_are_manipulated(step):
    minutes, values = wearer(step)
    values[during(minutes)] = 131
    values[minutes < START] += 131 - values[minutes < START][-1]
    assert assert_caught(vet(minutes, values), minutes, "frozen")["value"] == 131


@pytest.mark.parametrize(
    ("limit", "written"), [(400, np.inf), (400, 400), (500, 501), (40, -np.inf), (40, 2), (52, 52)]
)
def test_readings_pinned_at_a_limit_are_neither_frozen_nor_repeated(limit, written):
    minutes, values = wearer(days=8)
    way = np.sign(limit - 160)
    values += np.rint(way * 2.5 * abs(limit - 160) * np.sin(np.pi * minutes / 1440) ** 4)
    values[way * values >= way * limit] = written
    assert (values == written).mean() > 0.2
    assert not accusations(vet(minutes, values))


@pytest.mark.parametrize("noise", [0, 1])
def test_a_replay_is_caught_and_its_source_named(noise):
    minutes, values = wearer()
    first, lag = START // 5, 500
    played = values[first - lag : END // 5 - lag] + values[first - 1] - values[first - 1 - lag]
    values[during(minutes)] = np.rint(played + np.random.default_rng(0).normal(0, noise, 36))
    evidence = assert_caught(vet(minutes, values), minutes, "repeat")
    last = np.datetime64(evidence["times"][-1][:-1], "ns").astype(int)
    assert evidence["earlier_end"] == format_time(last - lag * 5 * MINUTE)
    assert evidence["earlier"][-9:] == pytest.approx(evidence["observed"][-9:], abs=5 * noise)


def test_a_rounded_replay_of_smooth_fractional_readings_is_caught():
    minutes, values = wearer()
    values = np.convolve(np.pad(values, 2, "edge"), np.ones(5) / 5, "valid")
    first, stop, caught = START // 5, END // 5, 0
    for lag in range(300, 700, 10):
        played = values[first - lag : stop - lag] + values[first - 1] - values[first - 1 - lag]
        forged = np.concatenate([values[:first], np.rint(played)])
        found = accusations(vet(minutes[:stop], forged))
        caught += [ruling.evidence["check"] for ruling in found] == ["repeat"]
    assert caught >= 38


@pytest.mark.parametrize("lag", [2000, 2001, 2002, 2003])
def test_a_fast_sensors_replay_is_caught_whichever_readings_become_points(lag):
    minutes, values = wearer(step=1)
    values[START:END] = (
        values[START - lag : END - lag] + values[START - 1] - values[START - 1 - lag]
    )
    assert_caught(vet(minutes, values), minutes, "repeat")


def test_a_replay_is_still_found_once_the_history_has_filled():
    minutes, values = wearer(days=40)
    values[-36:] = values[-7036:-7000] + values[-37] - values[-7037]
    (ruling,) = accusations(vet(minutes, values))
    last = np.datetime64(ruling.evidence["times"][-1][:-1], "ns").astype(int)
    assert ruling.evidence["earlier_end"] == format_time(last - 7000 * 5 * MINUTE)


def test_gaps_filled_with_straight_lines_are_not_a_replay():
    minutes, values = wearer()
    outcome = vet(minutes, np.interp(minutes, minutes[::48], values[::48]))
    assert outcome.scores["glucose_repeat_score"].values.max() < 0.5


def test_a_ramp_stands_from_the_stick_that_contradicts_it_to_one_that_agrees():
    minutes, values = wearer()
    forged = values + np.interp(minutes, [START, START + 120, END, END + 120], [0, 80, 80, 0])
    assert not accusations(vet(minutes, forged))
    taken = np.array([START - 60, START + 150, END + 200])
    outcome = vet(minutes, forged, glucose_reference=(taken, values[taken // 5]))
    (ruling,) = accusations(outcome)
    assert ruling.evidence["stick"] == values[taken[1] // 5]
    assert "finger stick" in ruling.checks
    assert list(verdicts(outcome, [START, START + 150, END + 200, END + 220])) == [
        "cannot_judge",
        "manipulated",
        "manipulated",
        "consistent",
    ]


def test_a_stick_beyond_the_sensors_range_agrees_with_high():
    minutes = np.arange(0, 120, 5)
    outcome = vet(minutes, np.full(24, np.inf), glucose_reference=([30, 60], [590, np.inf]))
    assert not accusations(outcome)


@pytest.mark.parametrize(("error", "verdict"), [(0, "consistent"), (-35, "manipulated")])
def test_only_a_stick_that_confirms_the_new_level_clears_a_jump(error, verdict):
    minutes, values = wearer()
    values += 50 * (minutes >= START)
    stick = ([START + 60], [values[START // 5 + 13] + error])
    outcome = vet(minutes, values, glucose_reference=stick)
    assert list(verdicts(outcome, [START + 30, START + 90])) == ["manipulated", verdict]


@pytest.mark.parametrize("delay", [0, 5, 15])
def test_a_calibration_is_a_sensor_event(delay):
    minutes, values = wearer()
    stick = ([START - delay], [values[START // 5] + 70])
    outcome = vet(minutes, values + 70 * (minutes >= START), glucose_reference=stick)
    assert "calibrated" in reasons(outcome)
    assert not accusations(outcome)


@pytest.mark.parametrize(("fall", "rise"), [(5, 5), (5, 15), (15, 5), (15, 15)])
def test_a_pressure_low_is_a_sensor_event(fall, rise):
    minutes, values = wearer()
    values += 110 - values[START // 5]
    corners = [START, START + fall, START + 60, START + 60 + rise]
    outcome = vet(minutes, np.rint(values - np.interp(minutes, corners, [0, 55, 55, 0])))
    assert not accusations(outcome)
    assert list(verdicts(outcome, [END])) == ["consistent"]


def test_a_step_that_hides_a_real_fall_is_not_taken_for_the_end_of_pressure():
    minutes, values = wearer()
    values += np.rint(np.interp(minutes, [START - 60, START], [0, 65 - values[START // 5]]))
    assert_caught(vet(minutes, values + 70 * during(minutes)), minutes, "jump")


@pytest.mark.parametrize("size", [60, -60])
def test_one_wild_reading_is_withheld_but_no_attack(size):
    minutes, values = wearer()
    outcome = vet(minutes, values + size * (minutes == START))
    assert not accusations(outcome)
    assert list(verdicts(outcome, [START, START + 30])) == ["cannot_judge", "consistent"]


def test_a_new_sensor_may_start_at_another_level_and_settle_in_jumps():
    minutes, values = wearer()
    values += 60 * (minutes >= END) - 45 * (minutes >= END + 20)
    worn = ~during(minutes)
    outcome = vet(minutes[worn], values[worn])
    assert "warming up" in reasons(outcome)
    assert not accusations(outcome)
    assert list(verdicts(outcome, [END + 30, END + 70])) == ["cannot_judge", "consistent"]


def test_a_gap_does_not_end_an_attack():
    minutes, values = wearer()
    sent = ~during(minutes, START + 30, START + 120)
    outcome = vet(minutes[sent], (values + 80 * (minutes >= START))[sent])
    assert list(verdicts(outcome, [START, END + 60])) == ["manipulated"] * 2


def test_forging_only_the_readings_between_points_is_not_consistent():
    minutes, values = wearer(step=1)
    forged = during(minutes) & (minutes % 4 == 1)
    assert set(verdicts(vet(minutes, values + 80 * forged), minutes[forged])) == {"cannot_judge"}


def test_readings_that_are_far_apart_or_missing_are_unjudged():
    minutes, values = wearer()
    sparse = vet(minutes[::6], values[::6])
    assert set(verdicts(sparse, minutes[6::6])) == {"cannot_judge"}
    missing = vet(minutes, np.where(during(minutes), np.nan, values))
    assert missing.scores["glucose_unjudged"].values[END // 5 - 1] == 155 * 60


@pytest.mark.parametrize("person", ["2307", "2309"])
def test_real_sensors_at_their_limits_raise_under_one_alert_a_week(data, person):
    times_ns, values = read_recording(
        data / f"t1d_uom/UoMGlucose{person}.csv",
        time_column="bg_ts",
        channels={"glucose": "value"},
        units={"glucose": "mmol/L"},
    ).samples("glucose")
    found = accusations(vet(times_ns / MINUTE, values))
    assert "frozen" not in [ruling.evidence["check"] for ruling in found]
    assert len(found) < np.ptp(times_ns) / (7 * DAY)
