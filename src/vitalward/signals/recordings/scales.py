"""Finding the converter's counts in values that a file gave as floats."""

from typing import NamedTuple

import numpy as np

from vitalward.signals.recordings.runs import Values

LARGEST_16, LARGEST_32 = 2**15 - 1, 2**31 - 1

# How far from a whole count the rounding of floats can leave a value.
SLACK = 1e-5
_MOST_STEPS = 2**26


class Scale(NamedTuple):
    """A value is (count + offset) / per_unit, which is how WFDB computes it, to the last bit."""

    per_unit: float
    offset: float = 0.0

    def counts(self, values: Values) -> Values:
        return np.asarray(np.rint(values * self.per_unit - self.offset))

    def values(self, counts: Values) -> Values:
        return (counts + self.offset) / self.per_unit

    def misses(self, values: Values) -> Values:
        """How far each value is from its count, in counts."""
        return np.abs(values * self.per_unit - self.offset - self.counts(values))

    def holds(self, values: Values) -> bool:
        return not (self.misses(values) > SLACK).any()


def find_scale(levels: Values) -> Scale | None:
    """The coarsest scale on which these sorted, distinct, finite values are whole counts."""
    if len(levels) < 2 or levels[-1] - levels[0] < 1e-12 * abs(levels[0]):
        return _centred(1_000.0, levels if len(levels) else np.zeros(1))
    span, gaps = float(levels[-1] - levels[0]), np.diff(levels)
    gaps = gaps[gaps > span * 1e-12]
    step = float(gaps.min())
    while span / step < _MOST_STEPS:  # Euclid's algorithm
        rests = np.abs(gaps - step * np.rint(gaps / step))
        if (rests < 1e-3 * step).all():
            break
        step = float(rests[rests >= 1e-3 * step].min())
    else:
        return None
    per_unit = float(np.rint(gaps / step).sum() / span)
    # A file states its gain in a few digits, or in all. Look for the very number.
    largest = float(np.abs(levels).max())
    near = round(largest * per_unit) / largest
    guesses = [float(f"{per_unit:.9g}"), *(near + k * np.spacing(near) for k in range(-4, 5))]
    exact = (g for g in guesses if abs(g / per_unit - 1) < 1e-8)
    exact = (g for g in exact if (np.rint(levels * g) / g == levels).all())
    scales = (_centred(float(g), levels) for g in (next(exact, guesses[0]), per_unit))
    return next((scale for scale in scales if scale.holds(levels)), None)


def covering_scale(levels: Values) -> Scale:
    """A scale of 16 bits over these sorted values, which need not be whole counts of it."""
    return _centred(
        (2 * LARGEST_16 - 4) / max(float(levels[-1] - levels[0]), 1e-12), levels[[0, -1]]
    )


def _centred(per_unit: float, levels: Values) -> Scale:
    low, high = float(levels[0]) * per_unit, float(levels[-1]) * per_unit
    fraction = low - round(low) if abs(low - round(low)) > SLACK else 0.0
    fits = max(-low, high) < LARGEST_16 - 1
    return Scale(per_unit, fraction + (0 if fits else round((low + high) / 2 - fraction)))
