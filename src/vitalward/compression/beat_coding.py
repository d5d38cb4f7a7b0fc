"""The coding of beats: each one's form, its interval from the last, and its rounded weights."""

from typing import Any

import numpy as np

from vitalward.compression.entropy import (
    ONE,
    TOTAL,
    Coder,
    code_bit,
    code_count,
    code_number,
    coding_kernel,
    inner_kernel,
)
from vitalward.compression.packets import corrupt
from vitalward.compression.shared_model import SharedModel, code_bounded
from vitalward.models.beat_model import MAX_COMPONENTS, Beats

_SET, _SEEN = range(2)  # a tally of a yes-or-no decision
_MEAN, _SCALE = range(2)  # of the interval between two forms
_LAST, _PRODUCT, _POWER, _MISS = range(4)  # of a component's weights

_TALLY_START, _TALLY_LIMIT = 64, 4_096
_LARGEST = 1 << 20


def code_beats(coder: Coder, beats: Beats, model: SharedModel, step: int, samples: int) -> Beats:
    """Beats whose weights are whole numbers of `step`, which is in 1/FRACTION counts."""
    count = code_bounded(coder, len(beats.indices), 0, samples * 8 // int(model.beats.rate_hz) + 1)
    if count != len(beats.indices):
        indices, numbers = np.zeros((2, count), np.int64)
        beats = Beats(indices, numbers, np.zeros((count, MAX_COMPONENTS)))
    sizes = np.array([form.beats for form in model.beats.forms])
    forms, interval = len(sizes), model.beats.interval
    # Whether a beat is of each form in turn, by the form before; and whether it has any weight.
    tallies = np.full((forms, forms + 2, 2), _TALLY_START)
    tallies[:, :forms, _SET] = _TALLY_START * sizes // np.cumsum(sizes[::-1])[::-1]
    tallies[:, forms:, _SET] //= 2
    intervals = np.tile([interval * ONE, interval * ONE // 8], (forms, forms, 1))
    intervals[0, 0, _SCALE] //= 3
    trends = np.zeros((forms, MAX_COMPONENTS, 4), np.int64)
    trends[..., _MISS] = np.minimum(model.spreads * (ONE * 3 // 4) // step, _LARGEST * ONE)
    weights = beats.weights.astype(np.int64)
    _code_times(coder, beats.indices, beats.forms, tallies, intervals)
    _code_weights(coder, beats.forms, weights, model.spreads, tallies, trends)
    if count and beats.indices[-1] >= samples:
        raise corrupt("a beat lies past its end")
    return Beats(beats.indices, beats.forms, weights.astype(np.float64))


@coding_kernel
def _code_tallied(coder: Coder, bit: bool, tally: Any) -> bool:
    bit = code_bit(coder, bit, (tally[_SET] + 1) * TOTAL // (tally[_SEEN] + 2))
    halve = tally[_SEEN] >= _TALLY_LIMIT
    tally[_SET], tally[_SEEN] = (tally[_SET] >> halve) + 16 * bit, (tally[_SEEN] >> halve) + 16
    return bit


@inner_kernel
def _limited(number: int, least: int) -> int:
    return min(max(number, least), _LARGEST)


@coding_kernel
def _code_times(coder: Coder, indices: Any, forms: Any, tallies: Any, intervals: Any) -> None:
    earlier = surprise = 0
    for i in range(len(indices)):
        form = 0
        while form < len(tallies) - 1:
            if _code_tallied(coder, forms[i] == form, tallies[earlier, form]):
                break
            form += 1
        if i == 0:
            indices[0] = code_count(coder, indices[0])
        else:
            usual = intervals[earlier, form]
            mean = usual[_MEAN]
            scale = (usual[_SCALE] * 5 + surprise >> 3) + ONE // 2
            interval = _limited(code_number(coder, indices[i] - indices[i - 1], mean, scale), 1)
            indices[i], surprise = indices[i - 1] + interval, abs(interval * ONE - mean)
            usual[_MEAN] += min(max(interval * ONE - mean, -4 * scale), 4 * scale) >> 1
            usual[_SCALE] += (surprise - usual[_SCALE]) >> 4
        forms[i] = earlier = form


@coding_kernel
def _code_weights(
    coder: Coder, forms: Any, weights: Any, spreads: Any, tallies: Any, trends: Any
) -> None:
    """A weight is predicted from its like in the last beats of its form, as breathing is slow."""
    varies = False
    for i in range(len(forms)):
        form, any_weight = forms[i], False
        if not spreads[form, 0]:
            continue
        for k in range(MAX_COMPONENTS):
            any_weight |= weights[i, k] != 0
        varies = _code_tallied(coder, any_weight, tallies[form, len(tallies) + varies])
        for k in range(MAX_COMPONENTS if varies else 0):
            if not spreads[form, k]:
                break
            trend = trends[form, k]
            likeness = min(max(trend[_PRODUCT] * ONE // (trend[_POWER] + ONE), -ONE), ONE)
            mean = likeness * trend[_LAST] >> 4
            weight = code_number(coder, weights[i, k], mean, (trend[_MISS] * 5 >> 3) + 28)
            weights[i, k] = weight = _limited(weight, -_LARGEST)
            trend[_MISS] += (abs(weight * ONE - mean) - trend[_MISS]) >> 5
            trend[_PRODUCT] += 16 * weight * trend[_LAST] - (trend[_PRODUCT] >> 7)
            trend[_POWER] += trend[_LAST] ** 2 - (trend[_POWER] >> 7)
            trend[_LAST] += (16 * weight - trend[_LAST]) * 5 >> 3
