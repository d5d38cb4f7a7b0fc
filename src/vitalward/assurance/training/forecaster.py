"""The whole training of a forecaster: its networks, then the model of their error."""

from collections.abc import Mapping, Sequence

import numpy as np

from vitalward.assurance.training.error_model import fit_process
from vitalward.assurance.training.examples import (
    Person,
    about,
    examples_of,
    forecasts_of,
    inputs_of,
    outcomes,
    variations,
)
from vitalward.errors import InputError
from vitalward.models.forecast import ForecastModel, GlucoseForecasts, load_model
from vitalward.models.forecast.layout import ASSURED, MODEL, SIGNS_OF_SHIFT
from vitalward.models.forecast.network import Floats
from vitalward.signals.times import DAY

STEPS = 3000
# How often each of a person's `variations` is drawn.
VARIATION_SHARES = (0.8, 0.1, 0.1)
LEAST_EXAMPLES = 500
# The share of training days on which each sign of a shift passes its limit. The sum is 2%,
# which leaves room under 5% for people that the training never saw.
SHIFTED_DAYS = (0.005, 0.0075, 0.005, 0.0025)
# A few quiet days must not set a limit that any other day would pass.
LEAST_SHIFT_LIMITS = (0.3, 0.4, 0.5, 2.0)
_NO_LIMIT = 1e4


def train(people: Sequence[Person], *, steps: int = STEPS, seed: int = 0) -> ForecastModel:
    """With too few lows to learn from, the model keeps the shipped low network."""
    examples, shares = [], []
    for person in people:
        for variation, share in zip(variations(person), VARIATION_SHARES, strict=True):
            if len((made := examples_of(variation)).inputs):
                examples.append(made)
                shares.append(share)
    if (count := sum(len(examples_of(person).inputs) for person in people)) < LEAST_EXAMPLES:
        raise InputError(
            f"{count} readings have 15 minutes of readings before them and an hour after, "
            f"and training needs {LEAST_EXAMPLES}: give longer recordings, or more"
        )
    from vitalward.assurance.training import networks

    model = ForecastModel(np.zeros(1, MODEL), about(people, steps, seed))
    drawn = np.array(shares, np.float32)
    _put(model, "forecast", networks.fit_forecast(examples, drawn, steps, seed))
    if low := networks.fit_low(examples, drawn, max(steps // 3, 1), seed):
        _put(model, "low", low)
    else:
        model.weights["low"] = load_model().weights["low"]

    error = model.weights[0]["error"]
    error["lengths"], error["shift_limits"] = 1, _NO_LIMIT
    error["scales"] = np.outer([1.2, 1.2, 0.8], networks.USUAL_CHANGE_MG_DL)
    inputs, errors = [], []
    for person in people:
        missed = (outcomes(person["glucose"]) - forecasts_of(model, person).predicted)[:, ASSURED]
        inputs.append(inputs_of(person)[0][~np.isnan(missed)])
        errors.append(missed[~np.isnan(missed)])
    _put(model, "error", fit_process(np.concatenate(inputs), np.concatenate(errors), seed))
    error["shift_limits"] = [_calibrate(model, people, sign) for sign in range(SIGNS_OF_SHIFT)]
    return model


def _calibrate(model: ForecastModel, people: Sequence[Person], sign: int) -> float:
    """Find one sign's limit, and move the first scales to where people's own scales end."""
    error = model.weights[0]["error"]
    error["shift_limits"] = np.where(np.arange(SIGNS_OF_SHIFT) == sign, 1, _NO_LIMIT)
    scales, daily = [], []
    for person in people:
        stage = GlucoseForecasts(model)
        stage.grow(1)
        made = stage.update(person)
        scales.append(stage.rows["calibration"]["scales"][0])
        firsts = np.flatnonzero(np.diff(made.times_ns // DAY, prepend=-np.inf))
        daily.append(np.fmax.reduceat(made.novelty, firsts))
    error["scales"] = np.exp(np.log(scales).mean(0))
    limit = np.nanquantile(np.concatenate(daily), 1 - SHIFTED_DAYS[sign])
    return max(float(limit), LEAST_SHIFT_LIMITS[sign])


def _put(model: ForecastModel, part: str, arrays: Mapping[str, Floats]) -> None:
    for name, array in arrays.items():
        model.weights[0][part][name] = array
