"""What holds by construction, for the shipped weights and for any that a patient can teach."""

from functools import cache

import numpy as np
import pytest

from tests.models.forecast.people import at_minutes, between, forecasts, person, stage
from vitalward.assurance.training.examples import series_of
from vitalward.models.forecast import load_model
from vitalward.models.forecast.layout import WINDOW, weight_bounds
from vitalward.models.forecast.network import MOST_STEP_MG_DL
from vitalward.signals.times import DAY, MINUTE

ROUNDING_MG_DL = 1e-3
LEAST, MOST = weight_bounds("forecast")["last"]


@cache
def perversely_taught():
    """The last layer of someone whose glucose rises after each bolus and falls after each meal."""
    given, taught = person(), stage()
    taught.update(given | {"bolus": given["carbs"], "carbs": given["bolus"]})
    return taught.rows["personal"]["weights"][0]


LAYERS = {
    "shipped": lambda: None,
    "perversely taught": perversely_taught,
    "any within bounds": lambda: np.random.default_rng(0).uniform(LEAST, MOST) / 20,
}


def windows(random, count=300):
    made = np.zeros(count, WINDOW)
    steps = random.normal(0, random.uniform(1, 30, (count, 1)), made["glucose"].shape)
    made["glucose"] = (random.uniform(40, 400, (count, 1)) + steps.cumsum(1)).clip(39, 600)
    made["context"] = random.normal(size=made["context"].shape)
    for name, size in (("bolus", 3), ("carbs", 30)):
        made[name] = doses(random, made[name].shape, size)
    return made


def doses(random, shape, size):
    return random.exponential(size, shape) * (random.random(shape) < 0.05)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("name", "size", "direction"), [("bolus", 3, -1), ("carbs", 30, 1)])
def test_insulin_never_raises_and_carbs_never_lower_a_forecast(layer, name, size, direction):
    random, last = np.random.default_rng(1), LAYERS[layer]()
    before = windows(random)
    after = before.copy()
    after[name] += doses(random, after[name].shape, size)
    moved = direction * (load_model().predict(after, last) - load_model().predict(before, last))
    assert moved.min() >= -ROUNDING_MG_DL
    assert moved.max() > 1


@pytest.mark.parametrize("last", [None, LEAST, MOST])
def test_the_rate_of_change_is_bounded(last):
    given = windows(np.random.default_rng(2))
    path = np.column_stack([given["glucose"][:, 0], load_model().predict(given, last)])
    assert abs(np.diff(path)).max() <= MOST_STEP_MG_DL + ROUNDING_MG_DL


def test_teaching_keeps_every_weight_within_its_bounds():
    weights, shipped = perversely_taught(), load_model().tensors()["forecast.last"]
    assert ((weights >= LEAST) & (weights <= MOST)).all()
    assert ((weights == 0) & (shipped != 0)).any()


def test_a_further_bolus_lowers_the_next_hour_of_forecasts_and_raises_the_risk():
    given = between(person(), 0, 3 * DAY + 55 * MINUTE)
    times_ns = np.sort(np.append(given["bolus"].times_ns, 3 * DAY + 1))
    units = np.insert(given["bolus"].values, np.searchsorted(times_ns, 3 * DAY + 1), 6)
    before, after = forecasts(given), forecasts(given | {"bolus": series_of(times_ns, units)})
    assert np.nanmax(after.predicted - before.predicted) <= ROUNDING_MG_DL
    assert after.predicted[-1, -1] < before.predicted[-1, -1] - 1
    assert np.nanmin(after.low_risk - before.low_risk) >= 0


def test_entered_carbs_never_change_the_risk_of_a_low():
    given = person()
    without = forecasts({name: given[name] for name in ("glucose", "bolus")})
    np.testing.assert_array_equal(forecasts(given).low_risk, without.low_risk)


def test_a_fall_towards_a_low_is_a_high_risk_despite_a_logged_meal():
    minutes = np.arange(0, 180, 5)
    falling = at_minutes(minutes, np.interp(minutes, [120, 175], [150, 82]))
    made = forecasts({"glucose": falling, "carbs": at_minutes([150], [80])})
    assert made.low_risk[20] < 1
    assert made.low_risk[-1] > 10
