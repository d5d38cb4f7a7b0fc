from itertools import pairwise

import numpy as np
import pytest

from tests.monitors.driving import between, series, together
from vitalward.models.glucose.trends import GlucoseTrends
from vitalward.models.insulin import SIGNALS, InsulinBalance
from vitalward.signals.batches import Series
from vitalward.signals.times import DAY, HOUR, MINUTE

END_NS = 4 * DAY


def events(amounts_by_hour):
    hours = sorted(amounts_by_hour)
    times_ns = (np.array(hours) * HOUR).astype(np.int64)
    return Series(0 * times_ns, times_ns, np.array([amounts_by_hour[h] for h in hours], float))


def pump_user(basal=(), bolus=(), carbs=(), every_s=300):
    """1 U/h, and 8 U for each 60 g meal every eight hours: 48 U a day. The last day has no meal."""
    meals = range(1, 72, 8)
    return {
        "glucose": series([120] * (4 * 86_400 // every_s), every_s),
        "basal": events(dict.fromkeys(range(96), 1) | dict(basal)),
        "bolus": events(dict.fromkeys(meals, 8) | dict(bolus)),
        "carbs": events(dict.fromkeys(meals, 60) | dict(carbs)),
    }


def derive(*batches, slots=1):
    trends, balance, parts = GlucoseTrends(), InsulinBalance(), []
    trends.grow(slots)
    balance.grow(slots)
    for batch in batches:
        parts.append(balance.update(batch | trends.update(batch)))
        assert balance.load(0, balance.save(0))
    parts = [part for part in parts if part]
    return {name: together(*(part[name] for part in parts)) for name in SIGNALS if parts}


def at(derived, hours):
    return [
        np.interp(hours * HOUR, derived[name].times_ns, derived[name].values) for name in SIGNALS
    ]


@pytest.mark.parametrize("every_s", [60, 300, 900])
def test_usual_insulin_and_a_covered_meal_are_in_balance(every_s):
    derived = derive(pump_user(bolus={80: 8}, carbs={80: 60}, every_s=every_s))
    assert abs(derived["net_iob"].times_ns[0] - DAY) <= 30 * MINUTE
    assert abs(derived["net_iob"].values).max() < 0.1
    assert derived["insulin_delivery"].values == pytest.approx(100, abs=5)


def test_a_bolus_without_a_meal_is_a_share_of_the_daily_dose():
    net, rate, delivery = at(derive(pump_user(bolus={80: 4.6})), 80.1)
    assert net == pytest.approx(10, abs=0.5) and rate > 10 and delivery > 400


def test_a_meal_without_a_bolus_is_a_deficit_at_an_unchanged_rate():
    net, _, delivery = at(derive(pump_user(carbs={80: 30})), 80.1)
    assert net == pytest.approx(-8.8, abs=0.5) and delivery == pytest.approx(100)


def test_a_stopped_pump_runs_up_a_deficit_that_fades():
    derived = derive(pump_user(basal=dict.fromkeys(range(76, 82), 0)))
    net, rate, delivery = at(derived, 77)
    assert net == pytest.approx(-2, abs=0.3) and rate < -1 and delivery == 0
    assert at(derived, 82)[0] < -4 and abs(at(derived, 92)[0]) < 0.5


@pytest.mark.parametrize("rate", [np.nan, 1063, -1])
def test_an_impossible_rate_is_unknown_and_leaves_no_trace(rate):
    derived = derive(pump_user(basal={80: rate}))
    assert np.isnan(at(derived, 80.5)).all()
    assert at(derived, 81.5) == pytest.approx([0, 0, 100], abs=0.01)


def test_there_is_nothing_without_a_pump_or_a_day_after_its_last_word():
    signals = pump_user()
    assert derive({name: own for name, own in signals.items() if name != "basal"}) == {}
    derived = derive(signals | {"basal": between(signals["basal"], 0, 2 * DAY)})
    assert derived["net_iob"].times_ns[-1] == 71 * HOUR


def test_batches_and_other_patients_change_nothing():
    signals = pump_user(basal={76: 0, 80.5: 3}, bolus={85: 3})
    whole = derive(signals)
    edges_ns = [0, *np.sort(np.random.default_rng(0).integers(0, END_NS, 200)), END_NS]
    neighbour = series([90] * 1_152, 300, slot=1)
    batches = [
        {name: between(own, *span) for name, own in signals.items()}
        | {"glucose": together(between(signals["glucose"], *span), between(neighbour, *span))}
        for span in pairwise(edges_ns)
    ]
    for name, cut in derive(*batches, slots=2).items():
        np.testing.assert_array_equal(cut, whole[name])
