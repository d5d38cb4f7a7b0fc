"""A network as a linear program, whose bounds do not rest on the solver's tolerances.

A ReLU that can bend splits what enters it into `high · on + low · off`, with `on + off <= 1`, and
passes on the first part. It is exact when one of the two is zero. Every column runs from 0 to 1.
An expression is a row of coefficients: a constant, then one for each column.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.verification.bounds import Bounds, Envelope
from vitalward.assurance.verification.network import Floats, Layer, Network
from vitalward.assurance.verification.queries import Region
from vitalward.errors import InputError

try:
    import highspy
except ImportError:
    raise InputError("verifying needs highspy: pip install 'vitalward[assurance]'") from None

_OPTIONS: dict[str, bool | str | int] = {
    "output_flag": False,
    "presolve": "off",
    "solver": "simplex",
    "threads": 1,
}
_ROUNDING = 1e-12  # float64's precision, times the most terms in a sum


class Relaxation:
    """Columns and rows are added as the layers are. `values` has each value's expression."""

    def __init__(self, network: Network, region: Region) -> None:
        self._network, self._region = network, region
        self._width = 1 + 2 * network.inputs + 4 * (network.size - network.inputs)
        self._columns = 0
        self._rows: list[tuple[Floats, Floats, Floats]] = []
        self._row_count = 0
        self._bends: list[NDArray[np.int64]] = [np.zeros((0, 5), np.int64)]
        self.values = np.zeros((network.size, self._width))
        self.values[: network.inputs] = self._within(region.lower, region.upper)
        self._require(np.diff(self.values[region.chain], axis=0), -region.steps, region.steps)

    def add(self, layer: Layer, bounds: Bounds) -> None:
        entering = self.express(layer, self.values)
        self.values[layer.span] = self._relu(entering, *bounds, np.r_[layer.span])

    def second(self, values: Bounds, change: Envelope) -> Floats:
        """The values at a second input. What cannot differ is shared with the first."""
        inputs, region, second = self._network.inputs, self._region, self.values.copy()
        differs = (change.least != 0) | (change.most != 0)
        second[:inputs] += self._within(change.least[:inputs], change.most[:inputs])
        moved = np.flatnonzero(differs[:inputs])
        self._require(second[moved], region.lower[moved], region.upper[moved])
        for layer in self._network.hidden:
            own = np.flatnonzero(differs[layer.span])
            at, part = own + layer.span.start, Layer(layer.weights[own], layer.bias[own])
            entering = self.express(part, second)
            second[at] = self._relu(entering, values.lower[at], values.upper[at], len(second) + at)
            bends = values.lower[at] < 0
            entered = (entering - self.express(part, self.values))[bends]
            passed, at = (second[at] - self.values[at])[bends], at[bends]
            roof, floor = change.roof_slope[at, None], change.floor_slope[at, None]
            self._require(passed - roof * entered, -np.inf, change.roof_offset[at])
            self._require(passed - floor * entered, change.floor_offset[at], np.inf)
        return second

    def express(self, layer: Layer, values: Floats) -> Floats:
        used = 1 + self._columns
        expressions = np.zeros((len(layer.bias), self._width))
        expressions[:, :used] = layer.weights @ values[: layer.weights.shape[1], :used]
        expressions[:, 0] += layer.bias
        return expressions

    def program(self) -> "Program":
        rows, lower, upper = (np.concatenate(parts) for parts in zip(*self._rows, strict=True))
        return Program(rows[:, 1 : 1 + self._columns], lower, upper, np.concatenate(self._bends))

    def _relu(self, entering: Floats, low: Floats, high: Floats, at: NDArray[np.int64]) -> Floats:
        passed = entering * (low >= 0)[:, None]
        bends = (low < 0) & (high > 0)
        count, column, row = int(bends.sum()), self._columns, self._row_count
        on, off = (self._within(np.zeros(count), np.ones(count)) for _ in range(2))
        passed[bends] = high[bends, None] * on
        parts = passed[bends] + low[bends, None] * off - entering[bends]
        self._require(parts / (high - low)[bends, None], 0, 0)
        self._require(on + off, 0, 1)
        firsts = np.array([column, column + count, row, row + count])
        self._bends.append(np.column_stack([np.arange(count)[:, None] + firsts, at[bends]]))
        return passed

    def _within(self, lower: Floats, upper: Floats) -> Floats:
        """Expressions that range freely, with a new column for each that is not fixed."""
        free = np.flatnonzero(upper > lower)
        expressions = np.zeros((len(lower), self._width))
        expressions[:, 0] = lower
        expressions[free, 1 + self._columns + np.arange(len(free))] = (upper - lower)[free]
        self._columns += len(free)
        return expressions

    def _require(self, expressions: Floats, lower: Floats | float, upper: Floats | float) -> None:
        """Each row is bounded on both sides, as `Program` needs."""
        constant, slopes = expressions[:, 0], expressions[:, 1 : 1 + self._columns]
        least = np.maximum(lower - constant, np.minimum(slopes, 0).sum(axis=1) - 1)
        most = np.minimum(upper - constant, np.maximum(slopes, 0).sum(axis=1) + 1)
        self._rows.append((expressions, least, most))
        self._row_count += len(expressions)


class Optimum(NamedTuple):
    """`bound` is certain. `columns` and `prices` (the rows' duals) are as HiGHS left them."""

    bound: float
    columns: Floats
    prices: Floats


class Program:
    """`bends` has a row for each ReLU that can bend: its two columns, its two rows, and its
    place among the values of the first input and then the second."""

    def __init__(self, rows: Floats, lower: Floats, upper: Floats, bends: NDArray[np.int64]):
        self._rows, self._lower, self._upper, self.bends = rows, lower, upper, bends
        self.width = width = rows.shape[1]
        self._all, self._zeros = np.arange(width, dtype=np.int32), np.zeros(width)
        self._ceilings, self._gains, self._constant = np.ones(width), self._zeros, 0.0
        self._sizes = np.abs(rows).sum(axis=1) + np.maximum(np.abs(lower), np.abs(upper))
        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        self._highs: Any = highs
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.addVars(width, self._zeros, self._ceilings)
        row, column = np.nonzero(rows)
        starts = np.searchsorted(row, np.arange(len(rows))).astype(np.int32)
        entries = column.astype(np.int32), rows[row, column]
        highs.addRows(len(rows), lower, upper, len(row), starts, *entries)

    def aim(self, expression: Floats) -> None:
        """Choose what to maximise."""
        self._constant, self._gains = expression[0], expression[1 : 1 + self.width]
        self._highs.changeColsCost(self.width, self._all, -self._gains)

    def close(self, columns: tuple[int, ...]) -> None:
        """Hold these columns, and no others, at zero."""
        self._ceilings = np.ones(self.width)
        self._ceilings[list(columns)] = 0
        self._highs.changeColsBounds(self.width, self._all, self._zeros, self._ceilings)

    def is_open(self, columns: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self._ceilings[columns] > 0

    def solve(self, seconds: float) -> Optimum:
        highs = self._highs
        highs.setOptionValue("time_limit", highs.getRunTime() + max(seconds, 0.0))
        highs.run()
        if highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            ray = np.asarray(highs.getDualRay()[2])
            if min(self._weak_dual(self._zeros, ray), self._weak_dual(self._zeros, -ray)) < 0:
                return Optimum(-np.inf, self._zeros, ray)
        solution = highs.getSolution()
        columns, prices = np.array(solution.col_value), -np.array(solution.row_dual)
        if len(columns) != self.width or len(prices) != len(self._rows):
            columns, prices = self._zeros, np.zeros(len(self._rows))
        bound = self._constant + self._weak_dual(self._gains, prices)
        return Optimum(bound if np.isfinite(bound) else np.inf, columns, prices)

    def _weak_dual(self, gains: Floats, prices: Floats) -> float:
        """An upper bound on `gains @ columns` for any prices at all (Neumaier and Shcherbina).

        So a solver's error can cost a proof, and cannot make a false one.
        """
        by_row = np.maximum(prices * self._lower, prices * self._upper)
        by_column = np.maximum(gains - prices @ self._rows, 0) @ self._ceilings
        return float(by_row.sum() + by_column + _ROUNDING * (np.abs(prices) @ self._sizes))
