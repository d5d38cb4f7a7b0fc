"""The whole training of a forecaster: its networks, then the model of their error."""

from collections.abc import Mapping, Sequence

import numpy as np

from vitalward.assurance.training.error_model import fit_process
from vitalward.assurance.training.examples import (
    Person,
    examples_of,
    forecasts_of,
    inputs_of,
    outcomes,
    variations,
)
from vitalward.errors import InputError
from vitalward.models.forecast import ForecastModel
from vitalward.models.forecast.layout import ASSURED, MODEL
from vitalward.models.forecast.network import Floats
from vitalward.models.forecast.uncertainty import EDGE_MISSES
from vitalward.signals.times import DAY

STEPS = 3000
# How often each of a person's `variations` is drawn.
VARIATION_SHARES = (0.7, 0.15, 0.15)
LEAST_EXAMPLES = 500


def train(people: Sequence[Person], *, steps: int = STEPS, seed: int = 0) -> ForecastModel:
    from vitalward.assurance.training.networks import fit_forecast, fit_low

    varied = [
        (examples, share)
        for person in people
        for variation, share in zip(variations(person), VARIATION_SHARES, strict=True)
        if len((examples := examples_of(variation)).inputs)
    ]
    examples, shares = [e for e, _ in varied], np.array([s for _, s in varied], np.float32)
    model = ForecastModel(np.zeros(1, MODEL), {"people": len(people), "steps": steps, "seed": seed})
    _put(model, "forecast", fit_forecast(examples, shares, steps, seed))
    _put(model, "low", fit_low(examples, shares, steps, seed))

    error = model.weights[0]["error"]
    error["lengths"] = error["scales"] = error["shift_limits"] = 1
    inputs = np.concatenate([inputs_of(person)[0] for person in people])
    errors = np.concatenate(
        [outcomes(p["glucose"]) - forecasts_of(model, p).predicted for p in people]
    )
    known = ~np.isnan(errors[:, ASSURED])
    _put(model, "error", fit_process(inputs[known], errors[known, ASSURED], seed))
    error["scales"] = np.nanpercentile(abs(errors), [88, 88, 70], 0)
    return model


def _put(model: ForecastModel, part: str, arrays: Mapping[str, Floats]) -> None:
    for name, array in arrays.items():
        model.weights[0][part][name] = array
