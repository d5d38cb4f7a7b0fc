"""Training on the start of each recording, and the error on the rest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.training.examples import Person, forecasts_of, outcomes
from vitalward.assurance.training.plain import PlainNetwork, plain_examples
from vitalward.models.forecast import ForecastModel, load_model
from vitalward.models.forecast.layout import ASSURED
from vitalward.signals.batches import Series

TRAINED_SHARE = 0.8


def split(person: Person) -> tuple[Person, Person]:
    """The part to train on, and the part to test on."""
    times_ns = person["glucose"].times_ns
    cut_ns = times_ns[int(TRAINED_SHARE * (len(times_ns) - 1))] + 1
    parts: tuple[dict[str, Series], dict[str, Series]] = {}, {}
    for name, series in person.items():
        cut = np.searchsorted(series.times_ns, cut_ns)
        parts[0][name] = Series._make(array[:cut] for array in series)
        parts[1][name] = Series._make(array[cut:] for array in series)
    return parts


def held_back_errors(model: ForecastModel | PlainNetwork, person: Person) -> dict[str, Any]:
    """Root-mean-square errors in mg/dL on the part that was not trained on."""
    start, rest = split(person)
    if isinstance(model, PlainNetwork):
        inputs, wanted = plain_examples({**person, "glucose": rest["glucose"]})
        missed = model.predict(inputs) - wanted
        return {"rmse_30min": _rmse(missed[:, -1]), "rmse_5_to_30min": _rmse(missed)}
    came, first = outcomes(person["glucose"]), len(start["glucose"].slots)
    return {
        label: _rmse((forecasts_of(one, person).predicted - came)[first:, ASSURED])
        for label, one in (("rmse_30min", model), ("shipped_rmse_30min", load_model()))
    }


def _rmse(errors: NDArray[np.floating]) -> float | None:
    known = errors[~np.isnan(errors)]
    return round(float(np.sqrt(np.mean(known**2))), 2) if known.size else None
