"""The CDF 9/7 wavelet transform, and the context coding of its rounded coefficients.

A coefficient is a few yes-or-no decisions. The odds of each come from a logistic model of its
neighbours and of its place in the beat, which both ends go on learning, in integers.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pywt
from numpy.typing import NDArray

from vitalward.compression.entropy import (
    LONGEST_INTEGER_BITS,
    ONE,
    READING,
    TOTAL,
    Coder,
    code_bit,
    code_bits,
    code_number,
    code_signed,
    coding_kernel,
    inner_kernel,
    probability,
)
from vitalward.compression.spans import Values

_WAVELET = pywt.Wavelet("bior4.4")
_MARGIN = 4

# The squared error, in squared steps, that the encoder accepts to save one bit.
_ERROR_A_BIT = 0.12

# Decisions: is it over 0, over 1, over 2, then over each further power of two; and is it negative.
_FURTHER, _SIGN = 3, 4
_FEATURES = 9
_PHASES = 64
# The starting weights of each decision's features, in 1/ONE: fitted on the fitting half of mitdb.
_PRIOR = np.array(
    [
        [-990, 247, -37, 289, 106, 17, 39, 389, 0],
        [-273, 96, -16, 103, -6, -39, -11, -49, 0],
        [-33, 66, -12, 85, -25, -40, -10, -61, 0],
        [177, -3, -19, -4, -4, -40, 12, -66, -301],
        [0, 198, 13, -21, -25, 5, 32, 0, 0],
    ]
)


def depth(rate_hz: float) -> int:
    """The levels that leave about 0.7 Hz and below, the baseline, in the coarsest band."""
    return max((int(rate_hz) * 3 // 4).bit_length() - 1, 1)


def band_edges(count: int, levels: int) -> list[int]:
    """Where the bands of `count` coefficients begin and end, from the coarsest."""
    edges = [count]
    while len(edges) <= levels and edges[0] > 1:
        edges.insert(0, (edges[0] + 1) // 2)
    return [0, *edges]


def _mirrored(values: Values, extra: int = 0) -> Values:
    count = values.shape[-1]
    before, after = _mirror_places(count, extra)
    return np.concatenate([values[..., before], values, values[..., after]], axis=-1)


@lru_cache(maxsize=1_024)
def _mirror_places(count: int, extra: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    places = np.r_[-_MARGIN:0, count : count + _MARGIN + extra] % (2 * count - 2)
    places = np.minimum(places, 2 * count - 2 - places)
    return places[:_MARGIN], places[_MARGIN:]


def transform(values: Values, levels: int) -> Values:
    """As many coefficients as values, along the last axis. Both ends are mirrored."""
    bands: list[Values] = []
    while len(bands) < levels and (count := values.shape[-1]) > 1:
        coarse, detail = pywt.dwt(values, _WAVELET, "reflect")
        values = coarse[..., 2 : 2 + (count + 1) // 2]
        bands.append(detail[..., 2 : 2 + count // 2])
    return np.concatenate([values, *bands[::-1]], axis=-1)


def inverse(coefficients: Values, levels: int) -> Values:
    edges = band_edges(coefficients.shape[-1], levels)
    values = coefficients[..., : edges[1]]
    for first, count in pairwise(edges[1:]):
        woven = np.empty((*values.shape[:-1], count))
        woven[..., ::2], woven[..., 1::2] = values, coefficients[..., first:count]
        woven = _mirrored(woven, count % 2)
        values = pywt.idwt(woven[..., ::2], woven[..., 1::2], _WAVELET, "zero")[..., :count]
    return values


class Contexts:
    """What one packet's coefficients have taught so far."""

    def __init__(self, levels: int) -> None:
        self.levels = levels
        self.weights = np.tile(_PRIOR * ONE, (levels, 1, 1))
        self._phases = np.zeros((levels, _SIGN + 1, _PHASES), np.int64)

    def code(self, coder: Coder, steps: Values, beats: NDArray[np.int64]) -> NDArray[np.int64]:
        """Coefficients, given in steps, as the whole numbers that were written or read."""
        edges = np.array(band_edges(len(steps), self.levels))
        whole, features = np.zeros(len(steps), np.int64), np.zeros(_FEATURES, np.int64)
        _code_coarsest(coder, steps, whole[: edges[1]])
        _code_details(coder, steps, whole, edges, beats, self.weights, self._phases, features)
        return whole


@coding_kernel
def _code_coarsest(coder: Coder, steps: Values, whole: NDArray[np.int64]) -> None:
    whole[0] = level = code_signed(coder, round(steps[0]))
    scale, level = 2 * ONE, level * ONE
    for i in range(1, len(whole)):
        mean = (whole[i - 1] * ONE + level) >> 1
        whole[i] = np.int32(code_number(coder, round(steps[i]), mean, scale * 3 // 4 + 16))
        scale += (abs(whole[i] * ONE - mean) - scale) >> 3
        level += (whole[i] * ONE - level) >> 1


@inner_kernel
def _log2(value: int) -> int:
    """log2(1 + |value|) in 1/ONE, with straight lines between the powers of two."""
    value, bits = abs(value) + 1, 0
    while value >> bits > 1:
        bits += 1
    return (bits - 1) * ONE + (value * ONE >> bits)


@inner_kernel
def _logit(weights: Any, phases: Any, phase: int, features: Any) -> int:
    total = phases[phase] * ONE
    for k in range(_FEATURES):
        total += weights[k] * features[k]
    return int(total >> 16)


@coding_kernel
def _decide(coder: Coder, bit: bool, weights: Any, phases: Any, phase: int, features: Any) -> bool:
    share = probability(_logit(weights, phases, phase, features))
    bit = code_bit(coder, bit, share)
    surprise = bit * TOTAL - share
    phases[phase] += (surprise + 64) >> 7
    for k in range(_FEATURES):
        weights[k] += (surprise * features[k] + (1 << 18)) >> 19
    return bit


@coding_kernel
def _code_details(
    coder: Coder,
    steps: Values,
    whole: Any,
    edges: Any,
    beats: Any,
    weights: Any,
    phases: Any,
    features: Any,
) -> None:
    for band in range(1, len(edges) - 1):
        first, stop, level = edges[band], edges[band + 1], len(edges) - 2 - band
        used = False
        for i in range(first, stop):
            used |= abs(steps[i]) > 1
        if not code_bit(coder, used, TOTAL // 2):
            continue
        w, by_phase = weights[level], phases[level]
        parents = whole[edges[band - 1] : first if band > 1 else 0]
        last = before = activity = beat = 0
        for i in range(stop - first):
            parent = near = far = 0
            if len(parents):
                j, end, side = i >> 1, len(parents) - 1, 2 * (i & 1) - 1
                parent = parents[min(j, end)]
                near = parents[j + side] if 0 <= j + side <= end else 0
                far = parents[j - side] if 0 <= j - side <= end else 0
            phase, offset = 0, 1 << 30
            if len(beats):
                place = (2 * i + 1) << level
                while beat + 1 < len(beats) and 3 * place > beats[beat] + 2 * beats[beat + 1]:
                    beat += 1
                offset = place - beats[beat]
                phase = min(max((offset >> max(level, 2)) + _PHASES // 3, 0), _PHASES - 1)
            features[0], features[1], features[2] = ONE, _log2(last), _log2(before)
            features[3], features[4], features[5] = _log2(parent), _log2(near), _log2(far)
            features[6] = (_log2(activity >> 8) >> 1) - 2 * ONE
            features[7], features[8] = ONE * (abs(offset) >> level < 6), 0

            wanted = abs(steps[first + i])
            size = int(wanted + 0.45)
            if size == 1 and not coder[READING]:
                extra_bits = 1.5 - 1.44 * _logit(w[0], by_phase[0], phase, features) / ONE
                size = int(2 * wanted - 1 > _ERROR_A_BIT * extra_bits)
            rank = 0
            while rank < LONGEST_INTEGER_BITS:
                kind, features[8] = min(rank, _FURTHER), max(rank - _FURTHER, 0) * ONE
                over = size > (1 << rank) >> 1
                if not _decide(coder, over, w[kind], by_phase[kind], phase, features):
                    break
                rank += 1
            value = rank
            if rank > 2:
                value = (1 << rank - 2) + 1 + code_bits(coder, size - 1, rank - 2)
            if value:
                for k in range(_FEATURES):
                    features[k] = 0
                features[1], features[2] = np.sign(last) * ONE, np.sign(before) * ONE
                features[3 + (i & 1)] = np.sign(parent) * ONE
                features[5 + (i & 1)] = np.sign(near) * ONE
                if _decide(coder, steps[first + i] < 0, w[_SIGN], by_phase[_SIGN], phase, features):
                    value = -value
            whole[first + i], last, before = value, value, last
            activity += (min(abs(value), 1 << 10) * ONE * ONE - activity) >> 5
