"""The physiology that a glucose forecaster should respect, after Bagheri et al. (2211.15413).

The properties of direction and rate cover every history in the natural ranges. Those of timing ask
what one dose does to a steady state, because among large doses no single one need show.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vitalward.assurance.verification.network import Floats
from vitalward.assurance.verification.queries import Answer, Query, Region
from vitalward.assurance.verification.solver import solve
from vitalward.assurance.verification.subjects import FASTEST_MG_DL_PER_5_MIN, Ranges, Subject

_STEADY: Ranges = {
    "glucose": (100, 250),
    "insulin": (0, 0),
    "basal": (0, 2),
    "carbs": (0, 0),
    "context": (0, 0),
}
_STEADY_MG_DL_PER_5_MIN = 1
_DOSES = {"insulin": 5.0, "carbs": 50.0}
_ACTS_WITHIN_MIN = 60
_DELAY_MIN = 10
_PEAK_AFTER_MIN = 30


class _Inapplicable(Exception):
    """The network lacks an input or an output that the property speaks of."""


def _rate(subject: Subject, ranges: Ranges, limit: float) -> Query:
    region = subject.region(ranges, FASTEST_MG_DL_PER_5_MIN)
    picks = np.eye(len(subject.inputs) + len(subject.horizons_min))
    moves = np.diff(picks[[region.chain[-1], *range(len(subject.inputs), len(picks))]], axis=0)
    limits = limit * np.diff([0, *subject.horizons_min]) / 5
    return Query(region, np.vstack([moves, -moves]), np.tile(limits, 2))


def _never(
    sign: int, meanings: tuple[str, ...], subject: Subject, ranges: Ranges, limit: float
) -> Query:
    region, own = subject.region(ranges, FASTEST_MG_DL_PER_5_MIN), subject.columns(*meanings)
    if not len(own):
        raise _Inapplicable(f"the network has no {meanings[0]} input")
    if (region.lower == region.upper)[own].all():
        raise _Inapplicable(f"the range of {meanings[0]} is a single value")
    least, most = np.zeros((2, len(subject.inputs)))
    most[own] = (region.upper - region.lower)[own]
    return _comparison(region, sign * np.eye(len(subject.horizons_min)), limit, least, most)


def _acts(sign: int, meaning: str, subject: Subject, _: Ranges, limit: float) -> Query:
    ages_min = [subject.inputs[i].age_min for i in subject.columns(meaning)]
    horizons_min = subject.horizons_min
    timely = [(a + h, h, a) for a in ages_min for h in horizons_min if a + h <= _ACTS_WITHIN_MIN]
    elapsed_min, horizon_min, age_min = max(timely, default=(0, 0, 0))
    if ages_min and elapsed_min < _ACTS_WITHIN_MIN / 2:
        raise _Inapplicable("the network forecasts nothing 30 to 60 minutes after a dose")
    row = -sign * np.equal(horizons_min, horizon_min)[None].astype(np.float64)
    return _dosed(subject, meaning, age_min, row, -limit)


def _delay(meaning: str, subject: Subject, _: Ranges, limit: float) -> Query:
    horizons_min = np.array(subject.horizons_min)
    early = np.eye(len(horizons_min))[horizons_min <= _DELAY_MIN]
    if not len(early):
        raise _Inapplicable(f"the network forecasts nothing within {_DELAY_MIN} minutes")
    return _dosed(subject, meaning, 0, np.vstack([early, -early]), limit)


def _peak(subject: Subject, _: Ranges, limit: float) -> Query:
    horizons_min = np.array(subject.horizons_min)
    early = int((horizons_min < _PEAK_AFTER_MIN).sum())
    if early in (0, len(horizons_min)):
        raise _Inapplicable(f"the network needs forecasts before and at {_PEAK_AFTER_MIN} minutes")
    moves = np.diff(np.eye(len(horizons_min)), axis=0, prepend=0)
    rates = moves * 5 / np.diff(horizons_min, prepend=0)[:, None]
    return _dosed(subject, "insulin", 0, rates[early] - rates[:early], limit)


def _dosed(subject: Subject, meaning: str, age_min: int, rows: Floats, limit: float) -> Query:
    dosed = [i for i in subject.columns(meaning) if subject.inputs[i].age_min == age_min]
    if not dosed:
        raise _Inapplicable(f"the network has no {meaning} input")
    region, dose = subject.region(_STEADY, _STEADY_MG_DL_PER_5_MIN), np.zeros(len(subject.inputs))
    dose[dosed[0]] = _DOSES[meaning]
    region.upper[:] += dose
    return _comparison(region, rows, limit, dose, dose)


def _comparison(region: Region, rows: Floats, limit: float, least: Floats, most: Floats) -> Query:
    rows = np.hstack([np.zeros((len(rows), len(least))), rows])
    return Query(region, rows, np.full(len(rows), float(limit)), (least, most))


class Property(NamedTuple):
    """`claim` has a place for the `limit`, which is in mg/dL."""

    claim: str
    limit: float
    query: Callable[[Subject, Ranges, float], Query]


PROPERTIES: Mapping[str, Property] = {
    "rate": Property(
        "Forecasts change by at most {:g} mg/dL in 5 minutes", FASTEST_MG_DL_PER_5_MIN, _rate
    ),
    "insulin": Property(
        "More insulin raises no forecast by over {:g} mg/dL",
        0,
        partial(_never, 1, ("insulin", "basal")),
    ),
    "meal": Property(
        "More carbs lower no forecast by over {:g} mg/dL", 0, partial(_never, -1, ("carbs",))
    ),
    "exercise": Property(
        "More exercise raises no forecast by over {:g} mg/dL", 0, partial(_never, 1, ("exercise",))
    ),
    "bolus-acts": Property(
        "A 5 U bolus lowers glucose by {:g} mg/dL or more within an hour",
        1,
        partial(_acts, -1, "insulin"),
    ),
    "meal-acts": Property(
        "A 50 g meal raises glucose by {:g} mg/dL or more within an hour",
        1,
        partial(_acts, 1, "carbs"),
    ),
    "insulin-delay": Property(
        "A 5 U bolus moves glucose by at most {:g} mg/dL in its first 10 minutes",
        10,
        partial(_delay, "insulin"),
    ),
    "meal-delay": Property(
        "A 50 g meal moves glucose by at most {:g} mg/dL in its first 10 minutes",
        10,
        partial(_delay, "carbs"),
    ),
    "insulin-peak": Property(
        "A 5 U bolus acts no faster before 30 minutes than then, within {:g} mg/dL in 5 minutes",
        0.5,
        _peak,
    ),
}
ESSENTIAL = "rate", "insulin", "meal"
TIMING = "bolus-acts", "meal-acts", "insulin-delay", "meal-delay", "insulin-peak"


@dataclass(frozen=True)
class Check:
    """`ranges` replace the natural ones, and `limits` the properties' own, by name."""

    subject: Subject
    ranges: Ranges = field(default_factory=dict)
    limits: Mapping[str, float] = field(default_factory=dict)
    seconds: float = 60
    seed: int = 0

    def query(self, name: str) -> Query:
        return PROPERTIES[name].query(self.subject, self.ranges, self._limit(name))

    def __call__(self, name: str) -> dict[str, Any]:
        """The finding on a property. Its verdict is the solver's, or `inapplicable`."""
        if lack := self.lack(name):
            return self.finding(name, Answer("unknown", lack)) | {"verdict": "inapplicable"}
        subject, query, began_s = self.subject, self.query(name), time.monotonic()
        answer = solve(subject.network, subject.run, query, self.seconds, self.seed)
        if answer.points is not None and subject.exact:
            left_s = self.seconds - (time.monotonic() - began_s)
            found = replace(self, subject=subject.exact, seconds=left_s)(name)
            if found["verdict"] != "proved":
                return found
            answer = Answer("unknown", "it holds at midnight, and is not shown at other times")
        return self.finding(name, answer) | {"scope": self.scope(name)}

    def lack(self, name: str) -> str | None:
        """Why a property cannot be stated of this network, if it cannot."""
        try:
            self.query(name)
        except _Inapplicable as lack:
            return str(lack)
        return None

    def scope(self, name: str) -> str:
        """The histories that a property covers, in words."""
        query, subject = self.query(name), self.subject
        region, parts, is_timing = query.region, [], name in TIMING
        upper = region.upper - (query.change[0] if query.change else 0)
        for meaning in dict.fromkeys(
            one.meaning for one in subject.inputs if one.meaning != "other"
        ):
            own = subject.columns(meaning)
            parts.append(f"{meaning} {region.lower[own].min():g} to {upper[own].max():g}")
        pace = _STEADY_MG_DL_PER_5_MIN if is_timing else FASTEST_MG_DL_PER_5_MIN
        return f"{', '.join(parts)}; glucose that moved up to {pace:g} in 5 minutes"

    def finding(self, name: str, answer: Answer) -> dict[str, Any]:
        claim = PROPERTIES[name].claim.format(self._limit(name))
        found = {"property": name, "claim": claim, "verdict": answer.verdict, "how": answer.how}
        if answer.points is None:
            return found
        cases = [self._case(point) for point in answer.points]
        return found | {"excess_mg_dl": round(answer.excess, 3), "counterexample": cases}

    def _limit(self, name: str) -> float:
        return self.limits.get(name, PROPERTIES[name].limit)

    def _case(self, point: Floats) -> dict[str, Any]:
        meanings = dict.fromkeys(one.meaning for one in self.subject.inputs)
        return {
            "inputs": point.tolist(),
            "history": {name: point[self.subject.columns(name)].tolist() for name in meanings},
            "forecast": self.subject.run(point[None])[0].tolist(),
        }
