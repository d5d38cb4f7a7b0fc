"""The search for a day on which a closed loop violates a requirement.

`adversary` says what may happen, and `search` looks through it. For the co-state descent,
`critical` names the comparison to push, `gradient` linearises the loop and `costate` sweeps back
through it. `alarms` asks the daemon's pipeline whether it would have noticed.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from vitalward.assurance.falsification.adversary import Habits, Range, Scenarios
from vitalward.assurance.falsification.critical import critical
from vitalward.assurance.falsification.search import Method, Search
from vitalward.assurance.loop import Loop, Requirement, Trace
from vitalward.assurance.loop.days import START, Happening, clock, happenings
from vitalward.errors import InputError
from vitalward.monitors.stl import Formula
from vitalward.signals.times import HOUR, format_time

if TYPE_CHECKING:
    from vitalward.settings import Policy

Outcome = Literal["falsified", "not falsified", "interrupted", "nothing admitted"]


@dataclass(frozen=True)
class Falsification:
    """`trace` is the admitted run of least `robustness`: the counterexample, if `falsified`.

    "not falsified" says that this many simulations found nothing, and is no proof. `alarmed`
    counts the violations that were set aside because the daemon's rules did not miss them. The run
    has `parameters` if it came from ranges, and a `log_likelihood` if from the Markov chain.
    `causes` are the happenings without each of which the violation is gone.
    """

    requirement: Requirement
    outcome: Outcome
    simulations: int
    alarmed: int
    interrupted: bool
    robustness: float | None
    trace: Trace | None
    parameters: dict[str, float] = field(default_factory=dict)
    log_likelihood: float | None = None
    causes: list[Happening] = field(default_factory=list)

    @property
    def falsified(self) -> bool:
        return self.outcome == "falsified"

    @property
    def scenario(self) -> list[str]:
        if not self.trace:
            return []
        start = f"{clock(0)} start at {self.trace.day[0, START]:.0f} mg/dL"
        return [start, *map(str, happenings(self.trace.day))]

    def save(self, path: Path) -> None:
        """Write the run as a recording that `replay` opens."""
        from vitalward.signals.recordings.table_writers import write_glucose_table

        assert self.trace
        with path.open("w", encoding="utf-8", newline="") as file:
            write_glucose_table(self.trace.frames(path.stem), file)

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "requirement": self.requirement.name,
            "formula": str(self.requirement.formula),
            "outcome": self.outcome,
            "simulations": self.simulations,
            "alarmed": self.alarmed,
            "robustness": None,
            "critical": None,
            "scenario": self.scenario,
            "causes": [*map(str, self.causes)],
            "parameters": self.parameters,
            "log_likelihood": None if self.log_likelihood == -np.inf else self.log_likelihood,
        }
        if self.trace and (cause := critical(self.requirement.formula, self.trace)):
            names, signals = self.requirement.formula.names, self.trace.signals
            found["robustness"] = round(self.robustness or 0, 6)
            found["critical"] = {
                "time": format_time(int(self.trace.times_ns[cause.row])),
                "predicate": str(cause.predicate),
                "signals": {name: round(float(signals[name][cause.row]), 3) for name in names},
            }
        return found


def falsify(
    loop: Loop,
    requirement: Requirement,
    *,
    budget: int = 600,
    seed: int = 0,
    method: Method | Literal["markov"] = "costate",
    duration_ns: int = 12 * HOUR,
    vary: Mapping[str, Range] | None = None,
    assume: Formula | None = None,
    missed_by: "Policy | None" = None,
    alerts: Collection[str] = (),
    progress: Callable[[int], None] = lambda _: None,
) -> Falsification:
    """Search within `budget` simulations, gradients included.

    `vary` replaces ranges of `adversary.usual_ranges`, and only runs that satisfy `assume` count.
    With `missed_by`, a violation counts only if that policy raises no alert (of `alerts`) in time.
    """
    if method == "markov" and vary:
        raise InputError("the Markov chain draws whole days, so no range applies: give only one")
    ranged = Scenarios.of(loop, duration_ns, vary or {})
    drawn = Habits(loop, ranged.steps) if method == "markov" else None
    random = np.random.default_rng(seed)
    search = Search[Trace](drawn or ranged, requirement.formula, budget, random, assume)
    search.progress = progress
    if missed_by:
        from vitalward.assurance.falsification.alarms import warning_min  # loads the pipeline

        search.excuse = partial(warning_min, missed_by, alerts, requirement.formula)
    search.go("random" if method == "markov" else method)

    outcome: Outcome = "not falsified" if search.best or search.excused else "nothing admitted"
    outcome = "interrupted" if search.interrupted else outcome
    counts = search.simulations, search.excused, search.interrupted
    if search.best is None:
        return Falsification(requirement, outcome, *counts, None, None)
    (_, least), point, trace = search.best
    loop.confirm(trace)
    found = Falsification(requirement, outcome, *counts, least, trace)
    if drawn:
        found = replace(found, log_likelihood=drawn.draw(point)[1])
    else:
        values = ranged.values(point[None])
        found = replace(found, parameters={name: values[name].item() for name in values})
    if least > 0:
        return found
    causes = [
        happening
        for happening in happenings(trace.day)
        if requirement.robustness(loop.run(happening.removed_from(trace.day, loop.patient))) > 0
    ]
    return replace(found, outcome="falsified", causes=causes)
