"""How likely a loop is to satisfy a requirement, how bad its worst days are, and where it is safe.

Every bound holds for independent runs of any distribution, at the number of runs made.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, cycle, islice
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv

from vitalward.assurance.falsification.adversary import Range, Scenarios
from vitalward.assurance.loop import Loop, Requirement, Trace
from vitalward.assurance.loop.days import Values, drawn_day
from vitalward.errors import InputError, suggest
from vitalward.signals.times import DAY
from vitalward.simulator.diabetes import STEP_NS
from vitalward.simulator.person import Person, draw_person

_DAYS, _PATIENTS = 9, 8  # end the seeds of each, so that they share no stream


class Bounded(NamedTuple):
    """An estimate, and a value that the truth is at least, with the stated confidence."""

    estimate: float
    lower: float | None


@dataclass(frozen=True)
class Risk:
    """`var` is the robustness that all but the worst `tail` of runs reach; `cvar` their mean.

    Each bound holds with the confidence asked for on its own.
    That of `cvar` needs the requirement's floor.
    """

    robustness: Values
    tail: float
    satisfaction: Bounded
    var: Bounded
    cvar: Bounded

    def as_json(self) -> dict[str, Any]:
        figures = {"satisfaction": self.satisfaction, "var": self.var, "cvar": self.cvar}
        return {
            "runs": len(self.robustness),
            "violations": int((self.robustness < 0).sum()),
            **{
                name: {key: _finite(value) for key, value in figure._asdict().items()}
                for name, figure in figures.items()
            },
        }


def _finite(value: float | None) -> float | None:
    return round(value, 6) if value is not None and math.isfinite(value) else None


def _check_confidence(confidence: float) -> None:
    if not 0.5 <= confidence < 1:
        raise InputError(f"the confidence cannot be {confidence:g}: give a share such as 0.95")


def least_runs(confidence: float, tail: float) -> int:
    """With fewer, even the worst run is too likely to lie outside the tail."""
    _check_confidence(confidence)
    if not 1e-9 <= tail <= 0.5:
        raise InputError(f"the tail cannot be {tail:g}: give a share up to 0.5, such as 0.05")
    return math.ceil(math.log(1 - confidence) / math.log1p(-tail))


def check_runs(runs: int, confidence: float, tail: float) -> None:
    if runs < (least := least_runs(confidence, tail)):
        raise InputError(
            f"{runs:,} runs are too few to bound the worst {100 * tail:g}% with "
            f"{100 * confidence:g}% confidence: make {least:,} or more, or ask for less"
        )


def assess(
    robustness: Values, confidence: float = 0.95, tail: float = 0.05, floor: float | None = None
) -> Risk:
    """The figures of independent runs' robustness."""
    runs, doubt = len(robustness), 1 - confidence
    check_runs(runs, confidence, tail)
    ordered, ranks = np.sort(robustness), np.arange(1, runs + 1)

    good = int((ordered > 0).sum())  # Clopper and Pearson's bound
    least_share = float(betaincinv(good, runs - good + 1, doubt)) if good else 0.0

    # The k-th worst run is above the quantile only if fewer than k runs fell in the tail.
    worst = math.ceil(round(tail * runs, 9))
    sure = max(int((bdtr(ranks - 1, runs, tail) <= doubt).sum()), 1)
    var = Bounded(float(ordered[worst - 1]), float(ordered[sure - 1]))

    # The share of all days below the k-th worst run is at most a Beta(k, n − k + 1) variable. With
    # all of those at their bounds, each share is put at the run before it, the first at the floor.
    least_mean = None
    if floor is not None and floor <= ordered[0]:
        shares = betaincinv(ranks[:worst], runs - ranks[:worst] + 1, 1 - doubt / worst)
        least_mean = _tail_mean(np.append(floor, ordered[:worst]), np.append(shares, 1), tail)
    cvar = Bounded(_tail_mean(ordered, ranks / runs, tail), least_mean)
    return Risk(robustness, tail, Bounded(good / runs, least_share), var, cvar)


def _tail_mean(ordered: Values, shares_up_to: Values, tail: float) -> float:
    weights = np.diff(np.minimum(shares_up_to, tail), prepend=0)
    return float(ordered[weights > 0] @ weights[weights > 0] / tail)


def anyone(seed: int, run: int) -> Person:
    """A patient for one run of a population."""
    return draw_person(np.random.default_rng((seed, run, _PATIENTS)))


def usual_runs(loops: Callable[[int], Loop], seed: int, duration_ns: int = DAY) -> Iterator[Trace]:
    """Independent days from the Markov chain. `loops` gives the loop of each run, by its number."""
    for run in count():
        loop, random = loops(run), np.random.default_rng((seed, run, _DAYS))
        trace = loop.run(drawn_day(loop.patient, duration_ns // STEP_NS, random)[0])
        yield trace if run else loop.confirm(trace)


def measure(
    traces: Iterable[Trace],
    requirements: Sequence[Requirement],
    runs: int,
    progress: Callable[[int], None] = lambda _: None,
) -> Values:
    """Robustness by (requirement, run). After Ctrl-C it has the runs that were finished."""
    rows = []
    with suppress(KeyboardInterrupt):
        for trace in islice(traces, runs):
            rows.append([requirement.robustness(trace) for requirement in requirements])
            progress(len(rows))
    return np.reshape(rows, (-1, len(requirements))).T


class Cell(NamedTuple):
    """A new run in these ranges is at least `lower` with the stated confidence, and likewise at
    most `upper`. Both are infinite while the cell has too few runs."""

    ranges: tuple[Range, Range]
    runs: int
    lower: float
    upper: float

    @property
    def verdict(self) -> Literal["safe", "unsafe", "undecided"]:
        return "safe" if self.lower > 0 else "unsafe" if self.upper < 0 else "undecided"

    def as_json(self) -> dict[str, Any]:
        bounds = {"lower": _finite(self.lower), "upper": _finite(self.upper)}
        return self._asdict() | bounds | {"verdict": self.verdict}


def conformal(scores: Values, confidence: float) -> tuple[float, float]:
    """The ⌈(n + 1) × confidence⌉-th score from the top, and from the bottom."""
    rank = math.ceil(round((len(scores) + 1) * confidence, 9))
    if rank > len(scores):
        return -math.inf, math.inf
    ordered = np.sort(scores)
    return float(ordered[-rank]), float(ordered[rank - 1])


def safe_regions(
    scenarios: Scenarios,
    requirements: Sequence[Requirement],
    axes: Sequence[str],
    side: int = 5,
    runs: int = 1_000,
    confidence: float = 0.95,
    seed: int = 0,
    progress: Callable[[int], None] = lambda _: None,
) -> list[list[Cell]]:
    """For each requirement, a grid over two parameters, by rows of the second.

    The other parameters are uniform in their ranges. Each cell is calibrated on runs of its own,
    so the confidence holds in each, and not only on average.
    """
    if len(axes) != 2 or axes[0] == axes[1]:
        raise InputError("a map is over two different parameters: write meal1_g,sensitivity")
    for name in axes:
        if name not in scenarios.free:
            mend = "give it a range" if name in scenarios.ranges else suggest(name, scenarios.free)
            raise InputError(f"{name[:40]!r} is not a parameter that varies; {mend}")
    _check_confidence(confidence)
    if runs < (least := side**2 * math.ceil(round(confidence / (1 - confidence), 9))):
        raise InputError(
            f"{runs:,} runs are too few for {side}×{side} cells with {100 * confidence:g}% "
            f"confidence: make {least:,} or more, or ask for less"
        )
    places = [(x, y) for y in range(side) for x in range(side)]
    columns, random = [scenarios.free.index(name) for name in axes], np.random.default_rng(seed)
    xs, ys = (np.linspace(*scenarios.ranges[name], side + 1).round(9).tolist() for name in axes)

    def traces() -> Iterator[Trace]:
        for run, place in enumerate(cycle(places)):
            point = random.random(scenarios.size)
            point[columns] = (point[columns] + place) / side
            trace = scenarios.run(point)
            yield trace if run else scenarios.loop.confirm(trace)

    def cell(index: int, scores: Values) -> Cell:
        (x, y), own = places[index], scores[index :: len(places)]
        return Cell(((xs[x], xs[x + 1]), (ys[y], ys[y + 1])), len(own), *conformal(own, confidence))

    rows = measure(traces(), requirements, runs, progress)
    return [[cell(index, scores) for index in range(len(places))] for scores in rows]
