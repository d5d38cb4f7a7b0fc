"""The forecaster's development: its accuracy, its proofs, its robustness and its data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.case.evidence import Leaf, Plot, Result, Status, weakest
from vitalward.assurance.case.outcomes import HORIZON_MIN, Outcomes
from vitalward.assurance.case.sources import Sources
from vitalward.assurance.data.people import EXERCISE, History
from vitalward.assurance.data.requirements import DESIDERATA, DataSet
from vitalward.assurance.verification.properties import ESSENTIAL, PROPERTIES, TIMING, Check
from vitalward.signals.times import HOUR

RMSE_LIMIT_MG_DL = 12  # Bagheri et al., after Dutta et al.
_FEWEST_FORECASTS = 48
_AFTERMATH_NS = 2 * HOUR

_OF_VERDICT: dict[str, Status] = {"proved": "supported", "counterexample": "refuted"}
_OF_FINDING: dict[str, Status] = {"met": "supported", "violated": "refuted"}


def leaves(sources: Sources, held_out: Callable[[History], Outcomes]) -> list[Leaf]:
    check = Check(sources.subject, seconds=sources.options.seconds, seed=sources.options.seed)
    scores, data_set = _Scores(sources.people, held_out), cache(partial(_data_set, sources))
    tested, limit = ("model", "data"), f"RMSE is below {RMSE_LIMIT_MG_DL} mg/dL"
    return [
        Leaf("G4-1", "RMSE", f"Held-out {limit} at {HORIZON_MIN} minutes", tested, scores.overall),
        *(
            Leaf(
                "G5-4" if name in TIMING else "G5-3",
                name,
                one.claim.format(one.limit),
                ("model",),
                partial(_proof, check, name),
            )
            for name, one in PROPERTIES.items()
        ),
        Leaf("G4-2", "everyone", f"{limit} for each person", tested, scores.each),
        Leaf("G4-2", "after-meals", f"{limit} after meals", tested, partial(scores.after, "carbs")),
        Leaf(
            "G4-2",
            "in-exercise",
            f"{limit} in and after exercise",
            tested,
            partial(scores.after, EXERCISE),
        ),
        Leaf(
            "G4-2",
            "personalised",
            "The rate, insulin and meal properties survive learning on each person",
            tested,
            partial(_personalised, check, sources.people, held_out),
        ),
        Leaf("G3-1", "learning", "It beats repeating the last reading", tested, scores.learnt),
        Leaf(
            "S2-1",
            "3-2",
            "Each physiological requirement is a property of this network",
            ("model",),
            partial(_mapped, check),
        ),
        Leaf("S4-1", "5-1", "The data requirements are themselves sufficient", (), _judgement),
        *(
            Leaf(
                "G5-2",
                name,
                f"The data meets the requirements of {name}",
                ("data", "datasheet"),
                partial(_desideratum, data_set, name),
            )
            for name in DESIDERATA.values()
        ),
    ]


class _Scores:
    def __init__(self, people: Sequence[History], held_out: Callable[[History], Outcomes]) -> None:
        self._people, self._held_out = people, held_out

    def overall(self) -> Result:
        errors = np.concatenate([self._errors(person) for person in self._people])
        if (result := _against_limit(errors)).status == "undeveloped":
            return result
        counts, edges = np.histogram(errors.clip(-60, 60), np.arange(-62.5, 63, 5))
        xs, shares = (edges[1:] - 2.5).tolist(), (100 * counts / len(errors)).round(2).tolist()
        plot = Plot("bars", "forecast minus reading, mg/dL", "% of forecasts", xs, {"": shares})
        return Result(result.status, result.summary, [*result.details, _HELD_OUT], plot)

    def each(self) -> Result:
        errors = {person.name: self._errors(person) for person in self._people}
        results = {name: _against_limit(own) for name, own in errors.items()}
        statuses = [result.status for result in results.values()]
        rmses = sorted(_rmse(own) for own in errors.values() if len(own) >= _FEWEST_FORECASTS)
        ranks = np.arange(1.0, len(rmses) + 1).tolist()
        plot = Plot(
            "bars", "people, by rank", "RMSE, mg/dL", ranks, {"": rmses}, [RMSE_LIMIT_MG_DL]
        )
        return Result(
            weakest(statuses),
            f"{statuses.count('supported')} of {len(statuses)} are shown to be below it",
            [f"{name}: {result.summary}." for name, result in results.items()],
            plot if len(rmses) > 1 else None,
        )

    def after(self, signal: str) -> Result:
        if not any(len(person[signal].values) for person in self._people):
            return Result("undeveloped", f"the data marks no {signal}")
        return _against_limit(np.concatenate([self._errors(one, signal) for one in self._people]))

    def learnt(self) -> Result:
        known = [self._held_out(person).scored() for person in self._people]
        ours = np.concatenate([own.predicted - own.actual for own in known])
        if len(ours) < _FEWEST_FORECASTS:
            return _against_limit(ours)
        rmse, naive = _rmse(ours), _rmse(np.concatenate([own.last - own.actual for own in known]))
        summary = f"RMSE {rmse:.1f} against {naive:.1f} mg/dL"
        return Result("supported" if rmse < naive else "refuted", summary)

    def _errors(self, person: History, after: str | None = None) -> NDArray[np.float64]:
        own = self._held_out(person).scored()
        if not after:
            return own.predicted - own.actual
        events_ns = person[after].times_ns[person[after].values > 0]
        ends = (
            np.searchsorted(events_ns, own.times_ns - back, "right") for back in (_AFTERMATH_NS, 0)
        )
        return (own.predicted - own.actual)[np.less(*ends)]


_HELD_OUT = (
    "Scored on the last fifth of each person's data, against readings that are never interpolated. "
    "The paper met this limit on simulated people who were in range 99.75% of the time."
)


def _rmse(errors: NDArray[np.float64]) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def _against_limit(errors: NDArray[np.float64]) -> Result:
    if len(errors) < _FEWEST_FORECASTS:
        mend = (
            f"It needs {_FEWEST_FORECASTS}, on data that the model can read and was not fitted on."
        )
        return Result("undeveloped", f"only {len(errors)} held-out forecasts", [mend])
    status: Status = "supported" if _rmse(errors) < RMSE_LIMIT_MG_DL else "refuted"
    return Result(status, f"RMSE {_rmse(errors):.1f} mg/dL", [f"{len(errors):,} forecasts."])


def _proof(check: Check, name: str) -> Result:
    found = check(name)
    status = _OF_VERDICT.get(found["verdict"], "undeveloped")
    if status == "undeveloped":
        return Result(status, f"{found['verdict']}: {found['how']}")
    if status == "supported":
        return Result(status, f"proved {found['how']}", [f"For {check.scope(name)}."])
    subject, cases = check.subject, found["counterexample"]
    minutes = [-subject.inputs[i].age_min for i in subject.columns("glucose")]
    lines = [np.round([*one["history"]["glucose"], *one["forecast"]], 2).tolist() for one in cases]
    series = dict(zip(("as it is", "with more"), lines, strict=False))
    xs = [float(minute) for minute in (*minutes, *subject.horizons_min)]
    plot = Plot("lines", "minutes from the forecast", "mg/dL", xs, series)
    details = [f"`vitalward assure verify --property {name}` prints it."]
    return Result(
        status, f"a counterexample is {found['excess_mg_dl']:g} mg/dL beyond", details, plot
    )


def _personalised(
    check: Check, people: Sequence[History], held_out: Callable[[History], Outcomes]
) -> Result:
    statuses, details = list[Status](), []
    for person in people:
        own = replace(check, subject=held_out(person).learnt())
        verdicts = {name: own(name)["verdict"] for name in ESSENTIAL}
        statuses.append(weakest([_OF_VERDICT.get(one, "undeveloped") for one in verdicts.values()]))
        details.append(f"{person.name}: {', '.join(map(' '.join, verdicts.items()))}.")
    summary = f"proved for {statuses.count('supported')} of {len(people)}"
    return Result(weakest(statuses), summary, details)


def _mapped(check: Check) -> Result:
    lacks = [f"{name}: {lack}." for name in PROPERTIES if (lack := check.lack(name))]
    summary = f"{len(PROPERTIES) - len(lacks)} of {len(PROPERTIES)} can be stated"
    return Result("undeveloped" if lacks else "supported", summary, lacks)


def _judgement() -> Result:
    return Result("undeveloped", "for clinicians to judge", ["No run can show this."])


def _data_set(sources: Sources) -> DataSet:
    return DataSet(sources.people, sources.datasheet)


def _desideratum(data_set: Callable[[], DataSet], name: str) -> Result:
    findings = [one for one in data_set().findings() if one.desideratum == name]
    statuses = [one.status for one in findings if one.status != "inapplicable"]
    return Result(
        weakest([_OF_FINDING.get(status, "undeveloped") for status in statuses]),
        ", ".join(f"{statuses.count(one)} {one}" for one in dict.fromkeys(statuses)),
        [f"{one.id} is {one.status}. {one.requirement}: {one.figures}." for one in findings],
    )
