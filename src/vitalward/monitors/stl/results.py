"""What a monitor returns: views of the one array that the engine fills in each call."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vitalward.errors import InputError
from vitalward.monitors.stl import reports
from vitalward.monitors.stl.formula import Formula
from vitalward.monitors.stl.memory import Floats, Ints
from vitalward.monitors.stl.operators import TIE
from vitalward.monitors.stl.reports import DECISION_FIELDS


class Part(NamedTuple):
    """A sub-formula at one time. For a quantity, `robustness` is its value and `verdict` is 0."""

    formula: Formula
    robustness: float
    verdict: int


class Layout(NamedTuple):
    """How to read a report. `parts` says which of a decision's values, with which sign, is each
    sub-formula's. `early` is whether a violation can be certain before it is final."""

    formula: Formula
    parts: Mapping[Formula, tuple[int, int]]
    nodes: int
    early: bool
    explain: bool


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

    def __init__(self, report: Ints, layout: Layout) -> None:
        self._report = report
        self._layout = layout

    def __len__(self) -> int:
        return len(self.times)

    def __repr__(self) -> str:
        return f"Result(times={self.times}, robustness={self.robustness}, verdict={self.verdict})"

    def _section(self, section: int) -> Ints:
        report = self._report
        return report[report.item(section) : report.item(section + 1)]

    def _streams(self, section: int) -> Ints:
        streams = self._section(section)
        return streams if len(streams) else np.zeros_like(self._section(section - 1))

    @property
    def times(self) -> Ints:
        """In nanoseconds, in order within each stream."""
        return self._section(reports.TIMES)

    @property
    def stream(self) -> Ints:
        return self._streams(reports.STREAMS)

    @property
    def robustness(self) -> Floats:
        """The margin by which the formula holds or fails. NaN where the verdict is unknown."""
        return self._section(reports.VALUES).view(np.float64)

    @property
    def verdict(self) -> Ints:
        """1 for satisfied, −1 for violated and 0 for unknown."""
        return self._section(reports.VERDICTS)

    def _violated(self) -> tuple[Ints, Ints]:
        if self._layout.early:
            times = self._section(reports.VIOLATED_TIMES)
            streams = self._streams(reports.VIOLATED_STREAMS)
            chosen = times.argsort(kind="stable")
        else:
            times, streams, chosen = self.times, self.stream, np.flatnonzero(self.verdict < 0)
        return times[chosen], streams[chosen]

    @property
    def violated_times(self) -> Ints:
        """The times whose violation has just become certain. Each is reported once."""
        return self._violated()[0]

    @property
    def violated_stream(self) -> Ints:
        return self._violated()[1]

    @property
    def decided(self) -> Decisions:
        """The verdicts that have just become certain, with their explanations."""
        if not self._layout.explain:
            raise InputError("decisions are kept only on request: use Monitor(..., explain=True)")
        return Decisions(self._section(reports.DECISIONS), self._layout)
