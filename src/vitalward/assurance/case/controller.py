"""The controller's branch: a search against each requirement, the risk, and a missed hazard."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from vitalward.assurance import risk
from vitalward.assurance.case.evidence import Leaf, Plot, Result
from vitalward.assurance.case.sources import Sources
from vitalward.assurance.falsification import Falsification, falsify
from vitalward.assurance.falsification.adversary import ATTACK_MG_DL
from vitalward.assurance.loop import Loop, Requirement, load_controller, load_requirements
from vitalward.reports.glucose_metrics import HIGH_MG_DL, LOW_MG_DL
from vitalward.signals.times import HOUR

_HAZARD = "NoSevereLow"
_DAYS = 500
_LEAST_SAFE_SHARE = 0.95


def leaves(sources: Sources) -> list[Leaf]:
    make = load_controller(sources.options.controller)
    loops = {name: Loop(patient, make) for name, patient in sources.patients.items()}
    hazard, used = load_requirements()[_HAZARD], ("controller", "requirements", "patients")
    search = partial(_search, sources, loops)
    missed = partial(search, hazard, missed_by=sources.policy)
    found = [
        *(
            Leaf(
                "G2-3",
                f"RQ-{one.name}",
                one.text.rstrip(".") or str(one.formula),
                used,
                partial(search, one),
            )
            for one in sources.requirements.values()
        ),
        Leaf(
            "G2-4",
            "risk",
            f"{_LEAST_SAFE_SHARE:.0%} of usual days have no severe low, with 95% confidence",
            used,
            partial(_risk, list(loops.values()), hazard, sources.options.seed),
        ),
        Leaf(
            "G2-4",
            "alarm",
            "The daemon alerts in time for every severe low",
            (*used, "rules", "model"),
            missed,
        ),
        Leaf(
            "G2-4",
            "alarm-spoofed",
            f"The daemon alerts in time when the sensor is off by up to {ATTACK_MG_DL[1]:g} mg/dL",
            (*used, "rules", "model"),
            partial(missed, vary={"attack_mg_dl": ATTACK_MG_DL}),
        ),
    ]
    if sources.is_personal:
        return found
    return [leaf._replace(run=partial(_on_a_stranger, leaf)) for leaf in found]


def _on_a_stranger(leaf: Leaf) -> Result:
    """A fault on any plausible patient is a fault. Its absence says little about this one."""
    result = leaf.run()
    details = [
        f"On the patients simulated: {result.summary}.",
        "Fit a model of each person with `assure fit`, and give it with --person.",
    ]
    if result.status != "supported":
        return replace(result, details=[*details, *result.details])
    return Result("undeveloped", "a personal model is missing", details)


def _search(
    sources: Sources, loops: dict[str, Loop], requirement: Requirement, **how: Any
) -> Result:
    options, runs = sources.options, dict[str, Falsification]()
    for name, loop in loops.items():
        runs[name] = run = falsify(
            loop, requirement, budget=options.budget, seed=options.seed, **how
        )
        if run.outcome == "interrupted":
            raise KeyboardInterrupt
        if run.falsified:
            break
    name, worst = min(runs.items(), key=lambda run: _margin(run[1]))
    simulations = sum(run.simulations for run in runs.values())
    details = [f"STL: {requirement.formula}"]
    if alarmed := sum(run.alarmed for run in runs.values()):
        details.append(
            f"{alarmed:,} violations were set aside: an alert came in time, or the run ended first."
        )
    if worst.falsified:
        cause = worst.as_json()["critical"]
        values = ", ".join(
            f"{signal} {round(value, 2):g}" for signal, value in cause["signals"].items()
        )
        details.append(f"Violated for {name} at {cause['time'][11:16]}, with {values}.")
        details.append(f"That day: {'; '.join(worst.scenario)}.")
        return Result("refuted", f"falsified by simulation {simulations:,}", details, _day(worst))
    if any(run.outcome != "not falsified" for run in runs.values()):
        return Result("undeveloped", "no simulation was admitted", details)
    details.append("A search that finds nothing is evidence, and not a proof.")
    return Result("supported", f"not falsified in {simulations:,} simulations", details)


def _margin(run: Falsification) -> float:
    return np.inf if run.robustness is None else run.robustness


def _day(run: Falsification) -> Plot:
    assert run.trace
    hours = (run.trace.times_ns - run.trace.times_ns[0]) / HOUR
    series = {name: run.trace.signals[name].round(1).tolist() for name in ("glucose", "reading")}
    limits = [float(LOW_MG_DL), HIGH_MG_DL]
    return Plot("lines", "hours into the counterexample", "mg/dL", hours.tolist(), series, limits)


def _risk(loops: Sequence[Loop], hazard: Requirement, seed: int) -> Result:
    chosen = np.random.default_rng(seed).integers(len(loops), size=_DAYS + 1)
    days = risk.usual_runs(lambda run: loops[chosen[run]], seed)
    margins = risk.measure(days, [hazard], _DAYS)[0]
    if len(margins) < _DAYS:
        raise KeyboardInterrupt
    found, opposite = risk.assess(margins, floor=hazard.floor), risk.assess(-margins)
    share, least = found.satisfaction.estimate, found.satisfaction.lower or 0
    details = [
        f"{_DAYS} days from the Markov chain of habits, on which nobody eats to treat a low.",
        f"Margin above a severe low on the worst {found.tail:.0%} of days: VaR "
        f"{found.var.estimate:.1f} mg/dL, CVaR {found.cvar.estimate:.1f} mg/dL.",
    ]
    counts, edges = np.histogram(margins, 24)
    middles = ((edges[1:] + edges[:-1]) / 2).tolist()
    plot = Plot("bars", "least margin above 54 mg/dL", "days", middles, {"days": counts.tolist()})
    summary = f"{share:.1%} of days, and at least {least:.1%}"
    if least >= _LEAST_SAFE_SHARE:
        return Result("supported", summary, details, plot)
    if 1 - (opposite.satisfaction.lower or 0) < _LEAST_SAFE_SHARE:
        return Result("refuted", summary, details, plot)
    return Result("undeveloped", f"too close to call: {summary}", details, plot)
