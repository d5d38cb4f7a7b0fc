"""Quantities that wander at random and come back: the stuff of variability and sensor error."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel

Values = NDArray[np.float64]


@kernel
def leaky_sum(rows: Values, kept: Values, levels: Values) -> None:
    """In place, for each row: level = kept × level + input. `levels` carry over between calls."""
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            levels[row] = kept[row] * levels[row] + rows[row, column]
            rows[row, column] = levels[row]


class Drift:
    """Ornstein–Uhlenbeck processes of unit variance, one for each memory, which is in steps."""

    def __init__(self, memories: Sequence[float], random: np.random.Generator) -> None:
        self._random = random
        self._kept = np.exp(-1 / np.array(memories, np.float64))
        self._kicks = np.sqrt(1 - self._kept**2)[:, None]
        self._levels = random.standard_normal(len(memories))

    def advance(self, steps: int, times: int = 1) -> Values:
        """A row for each process: its present level, then its level after each step.

        It gives what so many `times` of calls would, joined.
        """
        rows = np.empty((len(self._levels), times * steps + 1))
        rows[:, 0] = self._levels
        draws = self._random.standard_normal((times, len(self._levels), steps))
        ahead = self._kicks * draws.swapaxes(0, 1).reshape(len(self._levels), -1)
        leaky_sum(ahead, self._kept, self._levels)
        rows[:, 1:] = ahead
        return rows
