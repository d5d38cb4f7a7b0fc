import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.glucose.wearers import series
from vitalward.models.glucose import GlucoseTrends
from vitalward.signals.times import MINUTE


def derive(**signals):
    trends = GlucoseTrends()
    trends.grow(1)
    return trends.update(signals)


def rates(minutes, values):
    return derive(glucose=series(minutes, values))["glucose_rate"].values


@pytest.mark.parametrize("step", [0.1, 1, 5, 15, 16])
def test_a_steady_fall_has_its_slope_on_any_sensor(step):
    minutes = np.arange(0, 100, step)
    found = rates(minutes, 300 - 2 * minutes)
    assert np.isnan(found[minutes < 9]).all()
    assert found[minutes >= 10] == pytest.approx(-2)


def test_readings_seconds_apart_neither_zero_nor_inflate_the_rate():
    found = rates([0, 5, 10, 15, 15.05, 15.1], [200, 185, 170, 155, 155, 158])
    assert found[3:] == pytest.approx(-3, abs=0.25)


def test_the_rate_is_unknown_after_a_gap_and_for_a_missing_reading():
    found = rates([0, 5, 10, 15, 60, 65, 70], [100, 100, 100, np.nan, 200, 200, 200])
    np.testing.assert_array_equal(found[2:], [0, np.nan, np.nan, np.nan, 0])


@pytest.mark.parametrize("low", [-np.inf, 2])
def test_a_fall_into_low_keeps_its_rate_and_then_is_unknown(low):
    found = rates([0, 5, 10, 15, 20], [84, 69, 54, low, low])
    np.testing.assert_allclose(found[3:], [-3, np.nan])


def test_high_on_a_sensor_that_reads_to_500_is_not_a_fall():
    assert rates([0, 5, 10, 15], [470, 480, 490, np.inf])[-1] > 0


def test_insulin_on_board_acts_fastest_at_75_minutes_and_is_gone_in_six_hours():
    minutes = np.arange(-10, 400)
    iob = derive(glucose=series(minutes, minutes * 0 + 100), bolus=series([0], [4]))["iob"]
    assert iob.times_ns[0] == MINUTE
    assert iob.values[0] == pytest.approx(4, abs=0.01)
    assert np.argmin(np.diff(iob.values)) + 1.5 == pytest.approx(75, abs=1)
    assert iob.values[358:] == pytest.approx(0, abs=1e-4)


def test_no_bolus_is_lost_from_a_full_diary():
    bolus = series(np.arange(300) / 300, np.full(300, 0.01))
    iob = derive(glucose=series([1.5], [100]), bolus=bolus)["iob"]
    assert iob.values == pytest.approx([3], abs=0.01)


@given(st.integers(1, 59), st.integers(-20, 1))
def test_cuts_restarts_and_doses_out_of_step_change_nothing(cut, lag):
    minutes = np.arange(60) * 5
    values = 150 + 50 * np.sin(minutes / 40)
    doses = np.arange(60) % 7 / 2
    whole = derive(glucose=series(minutes, values), bolus=series(minutes, doses))
    first, second = GlucoseTrends(), GlucoseTrends()
    first.grow(1)
    second.grow(3)
    dosed = cut - lag
    first.update(
        {
            "glucose": series(minutes[:cut], values[:cut]),
            "bolus": series(minutes[:dosed], doses[:dosed]),
        }
    )
    assert second.load(2, first.save(0))
    rest = second.update(
        {
            "glucose": series(minutes[cut:], values[cut:], 2),
            "bolus": series(minutes[dosed:], doses[dosed:], 2),
        }
    )
    for name, samples in whole.items():
        later = samples.times_ns >= minutes[cut] * MINUTE
        np.testing.assert_array_equal(rest[name].values, samples.values[later])
