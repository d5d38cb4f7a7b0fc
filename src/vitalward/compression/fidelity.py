"""How near a reconstruction is to its original: over all, and beat by beat."""

import math

import numpy as np
from numpy.typing import NDArray

from vitalward.compression.spans import Counts, Values, mask_of
from vitalward.signals.frames import MISSING_SAMPLE

# An error of this share of a window's energy leaves a correlation of √(1 − 0.14) = 0.927 or more.
_WORST_SHARE = 0.14
# Seconds before and after a beat: its QRS complex, the same with its surroundings, and all of it.
_BEAT_WINDOWS_S = ((0.06, 0.06), (0.1, 0.15), (0.25, 0.4))
# The detector can miss the very beats that matter, so every stretch this long is checked too,
_ANY_WINDOW_S = 0.25
# unless the error is below both this share of the usual beat's energy, as P waves and noise are,
_SLIGHT_SHARE = 0.06
# and this root mean square, which is less than that of fibrillation with a swing of 0.2 mV.
_SLIGHT_MV = 0.06
# A wide complex may peak well away from its detected time. So each stretch this long is checked
# that starts at one of these times from a beat, if the error's root mean square is this large.
_PART_S, _PART_STARTS_S, _PART_MV = 0.1, np.arange(-0.125, 0.03, 0.025), 0.08
_PART_SHARE = 0.17  # a correlation of 0.911
_NEGLIGIBLE_MV = 0.015  # an error that is allowed anywhere: an amplifier's own noise


def prdn_percent(original: Counts, decoded: Counts) -> float:
    """The norm of the error over the norm of the original less its mean, where that is known."""
    known = original != MISSING_SAMPLE
    values = original[known].astype(np.float64)
    error = values - decoded[known]
    if not (error_energy := float(error @ error)):
        return 0.0
    return 100 * math.sqrt(error_energy / max(float(values.var()) * len(values), 1e-6))


class BeatGuard:
    """Finds where a reconstruction of an ECG would misrepresent a beat.

    An error that is small over a whole record can still be most of one small ectopic beat.
    """

    def __init__(self, values: Values, beats: NDArray[np.int64], rate_hz: float, gain: float):
        self._count = len(values)
        length = round(_ANY_WINDOW_S * rate_hz)
        sliding = np.arange(0, len(values), max(length // 4, 1))
        reaches = np.rint(np.array(_BEAT_WINDOWS_S) * rate_hz).astype(np.int64)
        parts = (beats[:, None] + np.rint(_PART_STARTS_S * rate_hz).astype(np.int64)).ravel()
        firsts = [sliding, parts, *(beats - r for r in reaches[:, 0])]
        stops = [sliding + length, parts + round(_PART_S * rate_hz)]
        stops += [beats + r for r in reaches[:, 1]]
        kinds = np.repeat(np.arange(len(firsts)), [len(own) for own in firsts])
        is_sliding, is_part, is_surrounded = kinds == 0, kinds == 1, kinds == 3
        self._firsts = np.concatenate(firsts).clip(0, len(values) - 1)
        self._stops = np.concatenate(stops).clip(self._firsts + 1, len(values))
        energies = self._energies(values)
        usual = np.median(energies[is_surrounded]) if len(beats) else 0.0
        floors_mv = np.where(is_part, _PART_MV, _NEGLIGIBLE_MV)
        floors = (self._stops - self._firsts) * (floors_mv / gain) ** 2
        slight = min(_SLIGHT_SHARE * float(usual), length * (_SLIGHT_MV / gain) ** 2)
        floors[is_sliding] = floors[is_sliding].clip(slight)
        self._allowed = np.maximum(np.where(is_part, _PART_SHARE, _WORST_SHARE) * energies, floors)

    def _energies(self, values: Values) -> Values:
        """Of each window, less its mean."""
        sums, squares = (np.r_[0, np.cumsum(v)] for v in (values, values**2))
        firsts, stops = self._firsts, self._stops
        level = (sums[stops] - sums[firsts]) ** 2 / (stops - firsts)
        return np.asarray(squares[stops] - squares[firsts] - level)

    def faults(self, error: Values) -> tuple[NDArray[np.bool_], float]:
        """The samples of the windows with too much error, and the norm usually allowed there."""
        bad = self._energies(error) > self._allowed
        allowed = math.sqrt(np.median(self._allowed[bad])) if bad.any() else 0.0
        return mask_of(self._firsts[bad], self._stops[bad], self._count), allowed
