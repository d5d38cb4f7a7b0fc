"""A person's forecasts, each beside the reading that followed."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.data.measures import sensed
from vitalward.assurance.data.people import History
from vitalward.assurance.training.examples import outcomes, series_of
from vitalward.assurance.training.plain import amounts_between
from vitalward.assurance.verification.forecasters import own_subject
from vitalward.assurance.verification.network import Floats
from vitalward.assurance.verification.subjects import Subject
from vitalward.models.forecast import HORIZONS_NS, GlucoseForecasts
from vitalward.models.forecast.layout import ASSURED, STEP_NS
from vitalward.signals.batches import Series
from vitalward.signals.times import HOUR, MINUTE

HORIZON_MIN = int(HORIZONS_NS[ASSURED] // MINUTE)
_TRAINING_SHARE = 0.8  # the paper's split

Times = NDArray[np.int64]


class Outcomes(NamedTuple):
    """A row a reading, NaN where there is no such figure. `learnt` gives the network at the end."""

    times_ns: Times
    last: Floats
    actual: Floats
    predicted: Floats
    lower: Floats
    upper: Floats
    untrusted: NDArray[np.bool_]
    learnt: Callable[[], Subject]

    def where(self, kept: NDArray[np.bool_]) -> "Outcomes":
        return Outcomes._make([*(np.asarray(column)[kept] for column in self[:-1]), self.learnt])

    def scored(self) -> "Outcomes":
        return self.where(np.isfinite(self.predicted + self.actual))


class Forecaster:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._done = subject, dict[int, Outcomes]()

    def outcomes(self, person: History) -> Outcomes:
        """Each forecast is made from the past alone, as the daemon makes it."""
        if id(person) not in self._done:
            self._done[id(person)] = _follow(self._subject, person)
        return self._done[id(person)]

    def held_out(self, person: History) -> Outcomes:
        """The last fifth, less any recording that the model says it was fitted on.

        Such a recording is known by beginning or ending at the very time of one of these readings.
        """
        own = self.outcomes(person)
        kept = np.arange(len(own.times_ns)) >= _TRAINING_SHARE * len(own.times_ns)
        for first_ns, last_ns in self._subject.trained_ns:
            if np.isin([first_ns, last_ns], own.times_ns).any():
                kept &= (own.times_ns < first_ns) | (own.times_ns > last_ns)
        return own.where(kept)


def _follow(subject: Subject, person: History) -> Outcomes:
    series = {
        name: series_of(times_ns[~np.isnan(values)], values[~np.isnan(values)])
        for name, (times_ns, values) in person.signals.items()
    }
    times_ns, last = sensed(person)
    actual = outcomes(series["glucose"])[:, ASSURED]
    if not subject.model:
        nothing, never = np.full(len(last), np.nan), np.zeros(len(last), np.bool_)
        figures = _from_network(subject, series), nothing, nothing, never
        return Outcomes(times_ns, last, actual, *figures, lambda: subject)
    stage = GlucoseForecasts(subject.model)
    stage.grow(1)
    made = stage.update(series)
    middle, lower, upper = (
        path[:, ASSURED].astype(np.float64) for path in (made.predicted, made.lower, made.upper)
    )
    learnt = partial(own_subject, subject.model, person.name, stage.rows["personal"]["weights"][0])
    return Outcomes(times_ns, last, actual, middle, lower, upper, made.untrusted, learnt)


def _from_network(subject: Subject, series: Mapping[str, Series]) -> Floats:
    """NaN where a reading of the history is missing, or an input is one that no recording has."""
    times_ns = series["glucose"].times_ns
    inputs = np.full((len(times_ns), len(subject.inputs)), np.nan)
    if HORIZON_MIN not in subject.horizons_min:
        return inputs[:, 0]
    ages_ns = np.array([one.age_min for one in subject.inputs]) * MINUTE
    step_ns = int(ages_ns[ages_ns > 0].min()) if ages_ns.any() else STEP_NS
    chain, basal = (
        subject.columns("glucose"),
        series.get("basal", series_of(ages_ns[:0], inputs[:0, 0])),
    )
    inputs[:, chain] = outcomes(series["glucose"], -ages_ns[chain])
    for column, one in enumerate(subject.inputs):
        edges_ns = times_ns[:, None] - ages_ns[column] - [step_ns, 0]
        rates = np.append(0, basal.values)[np.searchsorted(basal.times_ns, edges_ns[:, 0], "right")]
        if one.meaning == "basal":
            inputs[:, column] = rates
        elif one.meaning == "carbs":
            inputs[:, column] = amounts_between(series, "carbs", edges_ns)[:, 0]
        elif one.meaning == "insulin":
            basal_u = 0 if len(subject.columns("basal")) else rates * step_ns / HOUR
            inputs[:, column] = amounts_between(series, "bolus", edges_ns)[:, 0] + basal_u
    forecasts = subject.network(np.nan_to_num(inputs))[:, subject.horizons_min.index(HORIZON_MIN)]
    return np.where(np.isnan(inputs).any(axis=1), np.nan, forecasts)
