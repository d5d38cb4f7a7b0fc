import numpy as np
import pytest

from tests.simulator.streams import START_NS, simulate
from vitalward.errors import InputError
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND
from vitalward.simulator import BasalBolus, Dose, Event, Observation
from vitalward.simulator.controllers import Therapy, prescribe
from vitalward.simulator.diabetes import SIGNALS
from vitalward.simulator.metabolism import (
    GP,
    QGUT,
    Metabolism,
    Physiology,
    draw_physiology,
)


def fasting(physiology):
    return Metabolism(physiology), physiology.basal_pmol_kg_min * physiology.weight_kg / 100


@pytest.mark.parametrize("seed", range(5))
def test_a_fasting_body_stays_steady_on_its_basal_rate(seed):
    physiology = draw_physiology(np.random.default_rng(seed))
    body, basal_u_per_h = fasting(physiology)
    assert prescribe(physiology).basal_u_per_h == pytest.approx(basal_u_per_h, abs=0.005)
    assert body.advance(1_440, basal_u_per_h) == pytest.approx(physiology.fasting_mg_dl)


def test_a_meal_and_a_bolus_match_simglucose():
    """The figures are simglucose 0.2.11's for our average adult: 60 g, with 6 U in a minute."""
    body, basal_u_per_h = fasting(Physiology())
    body.eat(60)
    body.advance(1, basal_u_per_h + 6 * 60)
    hourly_mg_dl = [182.07, 185.29, 170.9, 159.32, 151.74, 146.49]
    assert body.advance(360, basal_u_per_h)[59::60] == pytest.approx(hourly_mg_dl, abs=0.1)


def test_the_gut_absorbs_what_was_eaten():
    body, basal_u_per_h = fasting(Physiology())
    body.eat(50)
    absorbed_mg = 0
    for _ in range(1_440):
        body.advance(1, basal_u_per_h)
        absorbed_mg += body.physiology.kabs * body.state[QGUT]
    assert absorbed_mg == pytest.approx(50_000, rel=0.001)


def test_glucose_never_goes_negative():
    body, basal_u_per_h = fasting(Physiology())
    body.inject(1_000)
    assert body.advance(600, basal_u_per_h).min() >= 0
    assert body.state[GP] < 20


def test_the_population_looks_like_people_with_type_1_diabetes():
    options = {"signals": ["glucose"], "glucose_interval_ns": 5 * MINUTE}
    people = [simulate(seed, 5 * DAY, **options)["glucose"].values for seed in range(12)]
    glucose = np.clip(people, 39, 401)
    in_range = ((glucose >= 70) & (glucose <= 180)).mean(axis=1)
    assert 130 < glucose.mean() < 165
    assert 0.24 < (glucose.std(axis=1) / glucose.mean(axis=1)).mean() < 0.38
    assert 0.65 < in_range.mean() < 0.87 and np.ptp(in_range) > 0.15
    assert 0.001 < (glucose < 70).mean() < 0.04


def test_finger_sticks_are_near_the_sensor_but_independent_of_it():
    signals = simulate(1, 14 * DAY, signals=SIGNALS)
    glucose, sticks = signals["glucose"], signals["glucose_reference"]
    ratios = np.interp(sticks.times_ns, glucose.times_ns, glucose.values) / sticks.values
    assert len(ratios) > 14
    assert 0.03 < abs(ratios - 1).mean() < 0.12


@pytest.mark.parametrize("seed", range(12))
def test_a_scripted_low_crosses_54_at_its_second_and_is_treated_later(seed):
    start_ns, at_ns = START_NS + seed * 2 * HOUR, (20 + 37 * seed) * SECOND
    signals = simulate(
        seed,
        4 * HOUR,
        Event("low", at_ns),
        start_ns=start_ns,
        signals=SIGNALS,
        glucose_interval_ns=SECOND,
        history_ns=2 * HOUR,
    )
    glucose, bolus = signals["glucose"], signals["bolus"]
    assert glucose.times_ns[np.argmax(glucose.values < 54)] == start_ns + at_ns
    assert (
        115 * MINUTE < start_ns + at_ns - bolus.times_ns[bolus.times_ns < start_ns][-1] <= 2 * HOUR
    )
    assert glucose.values[-1] > 54


def test_exercise_lowers_glucose():
    rested, exercised = (
        simulate(1, 70 * MINUTE, *script, signals=["glucose"])["glucose"].values[-1]
        for script in ([], [Event("exercise", 0, HOUR)])
    )
    assert exercised < rested - 15


def test_any_callable_can_be_the_controller():
    seen = []

    def withhold(observation):
        seen.append(observation)
        return Dose(0.0)

    signals = simulate(1, 2 * DAY, signals=SIGNALS, controller=withhold)
    assert set(np.diff([observation.time_ns for observation in seen])) == {5 * MINUTE}
    readings = dict(zip(signals["glucose"].times_ns, signals["glucose"].values, strict=True))
    assert all(readings[o.time_ns] == o.glucose_mg_dl for o in seen if o.time_ns >= START_NS)
    assert sum(observation.carbs_g for observation in seen) > 100
    assert "bolus" not in signals and not signals["basal"].values.any()
    assert signals["glucose"].values.max() == ABOVE_RANGE


def test_the_sensor_says_low_below_its_range():
    glucose = simulate(0, 2 * HOUR, Event("low", 0, HOUR), signals=["glucose"])["glucose"].values
    assert glucose.min() == BELOW_RANGE
    assert glucose[np.isfinite(glucose)].min() == 40


@pytest.mark.parametrize("dose", [1.0, Dose(-1.0), Dose(1.0, np.nan)])
def test_an_impossible_dose_is_refused(dose):
    with pytest.raises(InputError, match="the controller returned"):
        simulate(1, HOUR, signals=["glucose"], controller=lambda _: dose)


def test_basal_bolus_covers_meals_corrects_without_stacking_and_suspends():
    controller, therapy = BasalBolus(), Therapy(1.0, 10.0, 50.0)
    steps = [
        (0, 120, 50, Dose(1.0, 5.0)),
        (60, 270, 0, Dose(1.0, 0.0)),
        (130, 270, 0, Dose(1.0, 1.15)),
        (400, BELOW_RANGE, 0, Dose(0.0, 0.0)),
    ]
    for minute, glucose, carbs_g, dose in steps:
        assert controller(Observation(minute * MINUTE, glucose, carbs_g, therapy)) == dose
