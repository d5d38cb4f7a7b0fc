"""What a monitor returns: views of the one array that the engine fills in each call."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.monitors.stl.engine import COUNTS, DECISION_FIELDS
from vitalward.monitors.stl.formula import Formula
from vitalward.monitors.stl.operators import TIE

Ints = NDArray[np.int64]


class Part(NamedTuple):
    """A sub-formula at one time. For a quantity, `robustness` is its value and `verdict` is 0."""

    formula: Formula
    robustness: float
    verdict: int


class Layout(NamedTuple):
    """For each sub-formula, which of a decision's `nodes` values it is, and with which sign."""

    formula: Formula
    parts: Mapping[Formula, tuple[int, int]]
    nodes: int


class Decisions:
    """Every row once, in order within its stream, as soon as its verdict is certain.

    A violation never waits: earlier rows that are still open when it becomes certain are passed as
    unknown. `known` is the time of the sample that brought the decision. `onset` is when the cause
    of the verdict began; in a formula that looks ahead it is the row's own time.
    """

    def __init__(self, words: Ints, layout: Layout) -> None:
        self._rows, self._layout = words.reshape(-1, DECISION_FIELDS + layout.nodes), layout
        fields = np.ascontiguousarray(self._rows[:, :DECISION_FIELDS].T)
        self.stream: Ints = fields[0]
        self.times: Ints = fields[1]
        self.verdict: Ints = fields[2]
        self.known: Ints = fields[3]
        self.onset: Ints = fields[4]

    def __len__(self) -> int:
        return len(self._rows)

    def explain(self, index: int) -> list[Part]:
        """Each distinct sub-formula at `times[index]`, as known then, starting with the whole.

        Numbers are left out. A robustness that was not yet final is NaN.
        """
        values = self._rows[index, DECISION_FIELDS:].view(np.float64).tolist()
        parts = []
        for formula in dict.fromkeys(self._layout.formula.walk()):
            node, sign = self._layout.parts[formula]
            value = sign * values[node]
            if not formula.numeric:
                margin = value if abs(value) > TIE else (0.0 if value else math.nan)
                parts.append(Part(formula, margin, (value > 0) - (value < 0)))
            elif formula.op != "number":
                parts.append(Part(formula, value, 0))
        parts[0] = parts[0]._replace(verdict=int(self.verdict[index]))
        return parts


class Result:
    """The rows whose robustness has just become final, and the violations just made certain."""

    __slots__ = ("_layout", "_report")

    def __init__(self, report: Ints, layout: Layout | None) -> None:
        self._report = report
        self._layout = layout

    def __len__(self) -> int:
        return self._report.item(0)

    def __repr__(self) -> str:
        return f"Result(times={self.times}, robustness={self.robustness}, verdict={self.verdict})"

    def _final(self, column: int) -> Ints:
        count = self._report.item(0)
        return self._report[COUNTS + column * count : COUNTS + (column + 1) * count]

    @property
    def times(self) -> Ints:
        """In nanoseconds, in order within each stream."""
        return self._final(0)

    @property
    def stream(self) -> Ints:
        return self._final(1)

    @property
    def robustness(self) -> NDArray[np.float64]:
        """The margin by which the formula holds or fails. NaN where the verdict is unknown."""
        return self._final(2).view(np.float64)

    @property
    def verdict(self) -> Ints:
        """1 for satisfied, −1 for violated and 0 for unknown."""
        return self._final(3)

    def _violated(self, column: int) -> Ints:
        count = self._report.item(1)
        if count < 0:  # In this formula, no violation is certain before it is final.
            return self._final(column)[self.verdict < 0]
        start = COUNTS + 4 * len(self)
        both = self._report[start : start + 2 * count].reshape(2, count)
        return both[column][np.lexsort(both)]

    @property
    def violated_times(self) -> Ints:
        """The times whose violation has just become certain. Each is reported once."""
        return self._violated(0)

    @property
    def violated_stream(self) -> Ints:
        return self._violated(1)

    @property
    def decided(self) -> Decisions:
        """The verdicts that have just become certain, with their explanations."""
        if self._layout is None:
            raise InputError("decisions are kept only on request: use Monitor(..., explain=True)")
        return Decisions(self._report[len(self._report) - self._report.item(2) :], self._layout)
