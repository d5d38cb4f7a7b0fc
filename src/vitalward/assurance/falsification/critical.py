"""The one comparison, at one time, that a formula's robustness comes from."""

from typing import NamedTuple

import numpy as np

from vitalward.assurance.loop.days import Values
from vitalward.assurance.loop.requirements import Run, margins
from vitalward.monitors.stl.formula import OPERATORS, Formula
from vitalward.signals.times import FOREVER

_NUDGE = 1e-6


class Critical(NamedTuple):
    """The formula's robustness is `sign` times that of `predicate` at `row`."""

    predicate: Formula
    row: int
    sign: int

    def slopes(self, run: Run) -> dict[str, Values]:
        """How the formula's robustness changes with each sample of the signals that it reads."""
        reach = sum(part.group == "SHIFT" for part in self.predicate.walk())
        rows = slice(max(self.row - reach, 0), self.row + reach + 1)
        times_ns = run.times_ns[rows]
        near = {name: run.signals[name][rows].copy() for name in self.predicate.names}
        before = margins(self.predicate, times_ns, near)[self.row - rows.start]
        slopes = {name: np.zeros(len(run.times_ns)) for name in near}
        for name, values in near.items():
            for i, value in enumerate(values.tolist()):
                values[i] += _NUDGE
                after = margins(self.predicate, times_ns, near)[self.row - rows.start]
                slopes[name][rows.start + i] = self.sign * (after - before) / _NUDGE
                values[i] = value
        return slopes


def critical(formula: Formula, run: Run) -> Critical | None:
    """None if the robustness is infinite, as that of an empty window is.

    Every operator above a comparison only negates values and picks among them. So the engine's
    value of a node is found again in one of its operands, among the rows that it looks at.
    """
    times_ns, row, sign = run.times_ns, 0, 1
    value = margins(formula, times_ns, run.signals)[0]
    if not np.isfinite(value):
        return None
    while formula.group != "COMPARE":
        formula, row, flip = next(
            (operand, int(rows[found[0]]), flip)
            for operand, rows, flip in _sources(formula, run, row)
            if len(
                found := np.flatnonzero(
                    margins(operand, times_ns, run.signals)[rows] == flip * sign * value
                )
            )
        )
        sign *= flip
    return Critical(formula, row, sign)


def _sources(formula: Formula, run: Run, row: int) -> list[tuple[Formula, np.ndarray, int]]:
    """Each operand, the rows of it that `formula` reads at `row`, and with which sign."""
    op, looks, rows = formula.op, OPERATORS[formula.op].looks, np.arange(len(run.times_ns))
    first, last, here = formula.operands[0], formula.operands[-1], rows[row : row + 1]
    if formula.group in ("WINDOW", "SPAN"):
        near_ns, far_ns = formula.window_ns or (0, FOREVER)
        away_ns = looks * (run.times_ns - run.times_ns[row])
        on_the_way = rows[(away_ns >= 0) & (away_ns <= far_ns)]
        window = on_the_way[away_ns[on_the_way] >= near_ns]
        return [(last, window, 1), (first, on_the_way, 1)]
    if formula.group == "SHIFT":
        return [(first, here + looks, 1)]
    if formula.group == "EDGE":
        now = 1 if op == "rise" else -1
        return [(first, here, now), (first, rows[max(row - 1, 0) : row], -now)]
    if op in ("iff", "xor"):
        return [(operand, here, flip) for operand in (first, last) for flip in (1, -1)]
    return [(first, here, -1 if op in ("not", "->") else 1), (last, here, 1)]
