"""Mining rules' parameters from what the rules saw of a recording.

A candidate is judged by the alerts that it raises in a `Watch`, so a mined value means the same
in the daemon.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from vitalward.errors import InputError
from vitalward.monitors.alerts import Alert
from vitalward.monitors.rules import Rule, RuleSet
from vitalward.monitors.watch import Watch
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import Catalogue

Values = dict[str, float]
Period = tuple[int, int]

_LEAST_STEPS = 100
_TRIED_AT_ONCE = 21
_SWEEPS = 3


def candidates(least: float, most: float) -> list[float]:
    """From 100 to 1,000 round numbers, with the two ends."""
    digits = -math.floor(math.log10((most - least) / _LEAST_STEPS))
    steps = range(math.ceil(least * 10.0**digits), math.floor(most * 10.0**digits) + 1)
    return sorted({least, most, *(round(step / 10.0**digits, digits) + 0.0 for step in steps)})


class Separation(NamedTuple):
    """A hazard is `found` by an alert raised during it or shortly before. Others are `false`."""

    hazards: int
    found: int
    false: int

    @property
    def f1(self) -> float:
        return 2 * self.found / (self.hazards + self.found + self.false)


@dataclass(frozen=True)
class Trial:
    """Rules, and the batches of one patient's series with the time of each.

    `values` stand for the parameters that a candidate leaves out.
    """

    rules: Sequence[Rule]
    catalogue: Catalogue
    batches: Sequence[tuple[Mapping[str, Series], int]]
    span_ns: Period
    values: Mapping[str, float]

    def __post_init__(self) -> None:
        """A rule without its signals is unknown throughout, which is not to have held."""
        seen = {
            name
            for series, _ in self.batches
            for name, samples in series.items()
            if not np.isnan(samples.values).all()
        }
        for rule in self.rules:
            if unseen := [name for name in rule.required if name not in seen]:
                raise InputError(
                    f"the recordings give no {unseen[0]}, which {rule.name} reads: give longer "
                    f"ones with {', '.join(rule.measured)}, or choose other rules with --alert"
                )

    def alerts(self, candidate: Values) -> list[Alert]:
        rules = {rule.name: replace(rule, patients=None) for rule in self.rules}
        watch = Watch(RuleSet(rules, {}), self.catalogue)
        watch.assign(0, "", {**self.values, **candidate})
        changes = [alert for batch in self.batches for alert in watch.update(*batch)]
        changes += watch.finish()
        if watch.failures:
            raise RuntimeError(f"{min(watch.failures)} failed")
        return list({alert.id: alert for alert in changes}.values())

    def share_in_alert(self, candidate: Values) -> float:
        """Of the recording's time. It is above 0 if there is any alert."""
        start_ns, end_ns = self.span_ns
        total_ns, reached_ns = 0, start_ns
        for alert in sorted(self.alerts(candidate), key=lambda alert: alert.raised_ns):
            until_ns = (end_ns if alert.resolved_ns is None else alert.resolved_ns) + 1
            total_ns += max(until_ns - max(alert.raised_ns, reached_ns), 0)
            reached_ns = max(reached_ns, until_ns)
        return total_ns / (end_ns + 1 - start_ns)

    def separation(self, candidate: Values, hazards: Sequence[Period]) -> Separation:
        raised_ns = np.sort([alert.raised_ns for alert in self.alerts(candidate)])
        starts_ns, ends_ns = np.array(hazards).T
        firsts, stops = raised_ns.searchsorted(starts_ns), raised_ns.searchsorted(ends_ns, "right")
        opened, closed = (np.bincount(at, minlength=len(raised_ns) + 1) for at in (firsts, stops))
        outside = np.cumsum(opened - closed)[:-1] == 0
        return Separation(len(hazards), int((firsts < stops).sum()), int(outside.sum()))


def tightest(trial: Trial, choices: Mapping[str, list[float]], tolerated: float) -> Values:
    """The last value of each parameter, in turn, at which alerts take up `tolerated` of the time.

    Alerts must grow steadily towards one end of a range. A parameter for which every choice will
    do is left out, since the recordings say nothing of it.
    """
    values: Values = {}
    for name in [*choices] * 2:
        ends = choices[name][0], choices[name][-1]
        values[name] = min(ends, key=lambda end: trial.share_in_alert(values | {name: end}))
    if (share := trial.share_in_alert(values)) > tolerated:
        raise InputError(
            f"even at their loosest, the rules are in alert for {100 * share:.2g}% of the time: "
            "widen the ranges, learn more parameters, choose rules with --alert, or give --tolerate"
        )
    free = []
    for name, rising in choices.items():
        tightening = rising if values[name] == rising[0] else rising[::-1]

        def fails(value: float, name: str = name) -> bool:
            return trial.share_in_alert(values | {name: value}) > tolerated

        if fails(tightening[-1]):
            values[name] = tightening[bisect_left(tightening, True, 1, key=fails) - 1]
        else:
            free.append(name)
            values[name] = min(max(trial.values[name], rising[0]), rising[-1])
    return {name: value for name, value in values.items() if name not in free}


def separating(
    trial: Trial, choices: Mapping[str, list[float]], hazards: Sequence[Period]
) -> Values:
    """The values with the best F1, a parameter at a time. One that changes nothing is left out."""
    values: Values = {}
    for _ in range(_SWEEPS if len(choices) > 1 else 1):
        before = dict(values)
        for name, rising in choices.items():

            def f1(value: float, name: str = name) -> float:
                return trial.separation(values | {name: value}, hazards).f1

            best = _middle_of_best(rising, f1)
            if best is not None and f1(best) >= trial.separation(values, hazards).f1:
                values[name] = best
        if values == before:
            break
    return values


def _middle_of_best(rising: list[float], score: Callable[[float], float]) -> float | None:
    """The middle of the widest stretch of the best score leaves most room on either side.

    A coarse pass finds the stretch, and a second looks closer. None if all score alike.
    """
    scores: dict[int, float] = {}
    first, last = 0, len(rising) - 1
    for _ in range(2):
        places = np.linspace(first, last, _TRIED_AT_ONCE).round().astype(int).tolist()
        scores |= {place: score(rising[place]) for place in places if place not in scores}
        if len(set(scores.values())) == 1:
            return None
        tried = sorted(scores)
        runs = [list(run) for _, run in groupby(tried, scores.__getitem__)]
        best = max(runs, key=lambda run: (scores[run[0]], run[-1] - run[0]))
        first = tried[max(tried.index(best[0]) - 1, 0)]
        last = tried[min(tried.index(best[-1]) + 1, len(tried) - 1)]
    return rising[min(best, key=lambda place: abs(2 * place - best[0] - best[-1]))]
