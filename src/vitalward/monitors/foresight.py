"""A formula judged on the glucose forecast, with a calibrated lower bound on its robustness.

At each reading the formula runs on from the patient's real past along the forecast and along both
edges of its interval. The bound lies below the forecast's robustness by a multiple of what the
worse edge loses. That multiple is each patient's own, and follows adaptive conformal inference
(Gibbs and Candès, 2021): it grows whenever the true robustness turns out to be below the bound, and
shrinks otherwise, which gives the stated confidence in the long run whatever the forecast's errors.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.monitors.alignment import Rows
from vitalward.monitors.stl import Formula
from vitalward.monitors.stl.forks import ForkingMonitor
from vitalward.monitors.stl.memory import Floats, Ints
from vitalward.signals.state import StateTable
from vitalward.signals.times import MINUTE, NEVER, SECOND, format_time

STEP_NS, STEPS = 5 * MINUTE, 12
# The share of outcomes that a forecast's interval holds.
INTERVAL = 0.9
# The signals that run on along a forecast. Every other one keeps its value.
FORESEEN = "glucose", "glucose_rate"

_RATE_STEPS = 3  # `glucose_rate` is a slope over 15 minutes.
# Readings are this far from their nominal times.
_JITTER_NS = 30 * SECOND
# One bound a step is checked against what follows, so a fast sensor adapts no faster.
_PENDING = STEPS + 3
# Misses come about six in a row, which then move the multiple by a sixth of an interval's side.
_GAIN = 0.03
# Past this, a run of misses (a faulty sensor) would take days to be forgotten.
_MOST_MULTIPLE = 10.0

_BOUND = np.dtype([("due_ns", "i8"), ("bound", "f4"), ("least", "f4")])
_ROW = np.dtype([("multiple", "f8"), ("noted_ns", "i8"), ("pending", _BOUND, _PENDING)])


class Outlook(NamedTuple):
    """The forecast made at each glucose reading of a batch, sorted as a `Series` is.

    `predicted[i, k]` is for `k + 1` steps after reading `i`. A reading with no forecast has NaN.
    """

    slots: Ints
    times_ns: Ints
    predicted: NDArray[np.floating[Any]]
    lower: NDArray[np.floating[Any]]
    upper: NDArray[np.floating[Any]]
    untrusted: NDArray[np.bool_]

    def row_at(self, slot: int, time_ns: int) -> int | None:
        """The index of a slot's last reading up to a time, if the batch has one."""
        first, stop = np.searchsorted(self.slots, (slot, slot + 1)).tolist()
        count = int(np.searchsorted(self.times_ns[first:stop], time_ns, "right"))
        return first + count - 1 if count else None

    def as_json(self, row: int) -> dict[str, Any] | None:
        if math.isnan(self.predicted[row, 0]):
            return None
        paths = {"predicted": self.predicted, "lower": self.lower, "upper": self.upper}
        return {
            "time": format_time(self.times_ns[row]),
            "step_s": STEP_NS // SECOND,
            **{name: path[row].astype(float).round(1).tolist() for name, path in paths.items()},
            "trusted": not self.untrusted[row],
        }


class Bounds(NamedTuple):
    """For each reading: the robustness on the forecast, and what the true one should exceed."""

    robustness: Floats
    bound: Floats


class Foresight:
    """It is `Stateful`. The robustness is the least of all that become final within `ahead_ns`."""

    def __init__(
        self,
        formula: Formula,
        parameters: Mapping[str, float],
        hold_ns: Mapping[str, int],
        ahead_ns: int,
        confidence: float,
    ) -> None:
        self._monitor = ForkingMonitor(formula, parameters, hold_ns)
        self._steps_ns = np.arange(STEP_NS, ahead_ns + 1, STEP_NS)
        self._confidence = confidence
        quantile = NormalDist().inv_cdf
        multiple = quantile(confidence) / quantile((1 + INTERVAL) / 2)
        self._table = StateTable(_ROW, 1, multiple=multiple, noted_ns=NEVER)

    def grow(self, slots: int) -> None:
        self._table.grow(slots)
        self._monitor.grow(slots + 1)

    def save(self, slot: int) -> bytes:
        return self._table.save(slot) + self._monitor.save(slot + 1)

    def load(self, slot: int, saved: bytes) -> bool:
        size = len(self._table.save(slot))
        return self._table.load(slot, saved[:size]) & self._monitor.load(slot + 1, saved[size:])

    def set_parameters(self, slot: int, values: Mapping[str, float]) -> None:
        own = {name: values[name] for name in self._monitor.parameters}
        self._monitor.set_parameters(slot + 1, **own)

    def update(self, rows: Rows, names: list[str], outlook: Outlook | None) -> Bounds:
        """`rows` are the glucose readings that `outlook` is for. `names` include FORESEEN."""
        now = dict(zip(names, rows.values, strict=True))
        shape = len(rows.slots), 3, len(self._steps_ns)
        paths = {name: np.broadcast_to(now[name][:, None, None], shape) for name in names}
        glucose = paths["glucose"] = np.full(shape, np.nan)
        if outlook is not None:
            for path, values in enumerate((outlook.predicted, outlook.lower, outlook.upper)):
                glucose[:, path] = values[:, : shape[2]]
        if "glucose_rate" in self._monitor.signals:
            paths["glucose_rate"] = _rates(glucose, now["glucose"], now["glucose_rate"])
        actual, foreseen = self._monitor.foresee(
            rows.slots + 1, rows.times_ns, now, self._steps_ns, paths
        )
        foreseen[np.isnan(glucose[:, 0, 0])] = np.nan
        bounds = np.empty(len(actual))
        given = np.array(rows.slots), np.array(rows.times_ns), actual, foreseen
        _calibrate(self._table.rows, *given, self._steps_ns[-1], self._confidence, bounds)
        return Bounds(foreseen[:, 0], bounds)


def _rates(paths: Floats, glucose: Floats, rate: Floats) -> Floats:
    """The change a minute over the 15 before each step, with the present slope for the past."""
    step_min = STEP_NS / MINUTE
    past = glucose[:, None] + rate[:, None] * step_min * np.arange(1 - _RATE_STEPS, 1)
    whole = np.concatenate([np.repeat(past[:, None], paths.shape[1], 1), paths], 2)
    rates: Floats = (paths - whole[..., :-_RATE_STEPS]) / (_RATE_STEPS * step_min)
    return rates


@kernel
def _calibrate(
    table: Any,
    slots: Ints,
    times_ns: Ints,
    actual: Floats,
    foreseen: Floats,
    ahead_ns: int,
    confidence: float,
    bounds: Floats,
) -> None:
    """A place in `pending` is free while its `due_ns` is 0."""
    for i in range(len(slots)):
        row, time_ns, free = table[slots[i]], times_ns[i], -1
        for k in range(_PENDING):
            one = row.pending[k]
            if one.due_ns and time_ns <= one.due_ns + _JITTER_NS:
                if math.isnan(actual[i]):
                    one.due_ns = 0
                elif actual[i] < one.least:
                    one.least = actual[i]
            if one.due_ns and time_ns >= one.due_ns - _JITTER_NS:
                if one.least < math.inf:
                    error = (one.least < one.bound) - (1 - confidence)
                    row.multiple = min(max(row.multiple + _GAIN * error, 0.0), _MOST_MULTIPLE)
                one.due_ns = 0
            if not one.due_ns:
                free = k

        bounds[i], loss = foreseen[i, 0], 0.0
        for edge in range(1, 3):
            if foreseen[i, 0] - foreseen[i, edge] > loss:
                loss = foreseen[i, 0] - foreseen[i, edge]
        # Where the real past settles the robustness, there is nothing to calibrate.
        if 0 < loss < math.inf:
            bounds[i] -= row.multiple * loss
            if free >= 0 and time_ns - row.noted_ns >= STEP_NS - _JITTER_NS:
                one, row.noted_ns = row.pending[free], time_ns
                one.due_ns, one.bound, one.least = time_ns + ahead_ns, bounds[i], math.inf
