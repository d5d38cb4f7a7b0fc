"""Least squares for every kind of segment, from running sums.

A segment is `c + p·u(t) + q·v(t)`, with t counted from its first point. A rate or a frequency is
not linear, so it is the best of a grid. All that depends only on time is in a table.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel

LIN, EXP, SIN = range(3)
# The places of a segment's measures in the search's memory.
DURATION, ELAPSED, START, END, HEIGHT, ERROR, FIRST, LAST, CHANGE = range(9)
PACE, AMPLITUDE, LEVEL, PHASE, MEASURES = range(9, 14)

OF_ANY = {
    "duration": DURATION, "elapsed": ELAPSED, "error": ERROR,
    "first": FIRST, "last": LAST, "change": CHANGE,
}  # fmt: skip
AT_BEATS = {"start": START, "end": END, "height": HEIGHT}
OF_FAMILY = {
    "lin": {"slope": PACE},
    "exp": {"rate": PACE, "amplitude": AMPLITUDE, "limit": LEVEL},
    "sin": {"frequency": PACE, "amplitude": AMPLITUDE, "mean": LEVEL, "phase": PHASE},
}
# A fit needs as many points as it has parameters.
FEWEST_STEPS = {"lin": 1, "exp": 2, "sin": 3}
# Neighbours on the grid part by this much over the longest segment: in e-folds, and in cycles.
# The nearest is then off by about 1% of an exponential's change, or 2% of a sine's amplitude.
GRID_STEP = {"exp": 1 / 4, "sin": 1 / 32}

# A row for each length and each pace: the curves at the last point, their means up to it, and the
# inverse of their scatter about those means.
CURVE = np.dtype([(name, "f8") for name in ("pace", "u", "v", "mu", "mv", "uu", "uv", "vv")])


def grid_size(family: str, low: float, high: float, longest_s: float) -> int:
    return 1 + math.ceil(min((high - low) * longest_s / GRID_STEP[family], 1e15))


def curves(family: str, paces: NDArray[np.float64], steps: int, step_s: float) -> NDArray[np.void]:
    """The table, by length and then pace. Each curve starts at 0, which keeps its sums exact."""
    t = np.arange(steps + 1)[:, None] * step_s
    table = np.zeros((steps + 1, len(paces)), CURVE)
    table["pace"] = paces
    if family == "sin":
        table["u"], table["v"] = np.sin(2 * np.pi * paces * t), -2 * np.sin(np.pi * paces * t) ** 2
    else:
        table["u"] = np.expm1(paces * t) if family == "exp" else t
    u, v, points = table["u"], table["v"], np.arange(1, steps + 2)[:, None]
    table["mu"], table["mv"] = mu, mv = u.cumsum(0) / points, v.cumsum(0) / points
    uu, vv = (u * u).cumsum(0) - points * mu * mu, (v * v).cumsum(0) - points * mv * mv
    uv = (u * v).cumsum(0) - points * mu * mv
    determinant = uu * vv - uv * uv
    both = determinant > 1e-12 * uu * vv
    np.divide(1, uu, out=table["uu"], where=uu > 0)
    for name, cofactor in (("uu", vv), ("uv", -uv), ("vv", uu)):
        np.divide(cofactor, determinant, out=table[name], where=both)
    return table.ravel()


@kernel(inline="always")
def describe(family: int, curve: Any, mean: float, p: float, q: float, memory: Any) -> None:
    """Write the measures of a fit whose values have this mean."""
    first, change = mean - p * curve.mu - q * curve.mv, p * curve.u + q * curve.v
    memory[FIRST], memory[LAST], memory[CHANGE] = first, first + change, change
    memory[PACE] = p if family == LIN else curve.pace
    if family == EXP:
        memory[AMPLITUDE], memory[LEVEL] = p, first - p
    elif family == SIN:
        memory[AMPLITUDE], memory[LEVEL] = np.sqrt(p * p + q * q), first - q
        memory[PHASE] = np.arctan2(q, p)
