"""Exact coding: each step of the signal is predicted from the last steps and from earlier beats.

The encoder finds, for each beat, the lag to the most alike of the last few, and sends it. Both ends
keep a running average of the steps along those lags, and learn the predictor as they go
(normalised least mean squares, in integers). Constants were fitted on the fitting half of mitdb.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.compression.entropy import (
    ONE,
    Coder,
    code_count,
    code_number,
    coding_kernel,
    finish,
    reader,
    writer,
)
from vitalward.compression.spans import NO_SPANS, Counts, code_spans, missing_spans
from vitalward.kernel import kernel
from vitalward.signals.frames import MISSING_SAMPLE

_PAST = 8  # earlier steps, enough to follow mains hum
_ALONG = 4  # steps of the average beat, from two before this place to one after
_LEAD = 16  # zeros before the first step
_CANDIDATES = 4  # earlier beats tried
_SHORTEST_BEAT = 8  # samples

# Weights have 16 fractional bits. There is one set for each of flat, sloping and steep stretches.
_START_WEIGHTS = np.zeros((3, _PAST + _ALONG), np.int64)
_START_WEIGHTS[:, _PAST - 1] = 0, 20_000, 55_000
_START_WEIGHTS[:, _PAST + 1] = 0, -15_000, -41_000
_START_WEIGHTS[:, _PAST + 2] = 50_000
_LARGEST_MEAN = 32_767 * ONE

STEP, AVERAGE, MISS = range(3)  # in counts, 1/16 counts and 1/ONE counts


def pack_samples(samples: Counts, rate_hz: float) -> bytes:
    coder = writer(len(samples))
    code_samples(coder, samples, rate_hz)
    return finish(coder)


def unpack_samples(stream: bytes, count: int, rate_hz: float) -> Counts:
    return code_samples(reader(stream), np.zeros(count, np.int16), rate_hz)


def code_samples(coder: Coder, samples: Counts, rate_hz: float) -> Counts:
    """Write the samples, or read as many as were given (all zero) and return them."""
    missing = samples == MISSING_SAMPLE
    spans = code_spans(coder, missing_spans(missing) if missing.any() else NO_SPANS, len(samples))
    if len(spans.runs):
        missing = spans.covered(len(samples))
    known = samples[~missing] if len(spans.runs) else samples.copy()
    traces = np.zeros((3, _LEAD + len(known)), np.int32)
    beats = _find_lags(known, traces[STEP], int(rate_hz))
    count = min(code_count(coder, len(beats)), len(known) // _SHORTEST_BEAT)
    beats = beats if len(beats) else np.zeros((count, 2), np.int64)
    _code_lags(coder, beats)
    _code_steps(coder, known, traces, _START_WEIGHTS.copy(), beats)
    if not len(spans.runs):
        return known
    samples = np.full(len(samples), MISSING_SAMPLE, np.int16)
    samples[~missing] = known
    return samples


@kernel
def _find_lags(samples: Counts, steps: NDArray[np.int32], rate_hz: int) -> NDArray[np.int64]:
    """Fill in the steps. Return a row for each beat: where it starts, and its lag."""
    for n in range(1, len(samples)):
        steps[np.uint64(_LEAD + n)] = np.int16(samples[np.uint64(n)] - samples[np.uint64(n - 1)])
    if len(samples):
        steps[_LEAD] = samples[0]
    cell, half = max(rate_hz // 20, 2), min(rate_hz // 16 + 2, 64)
    energy = np.zeros(len(samples) // cell, np.int64)
    for c in range(len(energy)):
        for n in range(_LEAD + max(c * cell, 1), _LEAD + (c + 1) * cell):
            energy[c] += steps[np.uint64(n)] * steps[np.uint64(n)]
    peaks, beats = np.empty(len(energy), np.int64), np.empty((len(energy), 2), np.int64)
    found = level = 0
    for c in range(len(energy)):
        level = max(level - (level >> 5), energy[c])
        is_peak = 8 * energy[c] > level
        for other in range(max(c - 5, 0), min(c + 6, len(energy)) if is_peak else 0):
            is_peak &= energy[other] + (other < c) <= energy[c]
        peak = _LEAD + c * cell
        for n in range(peak, peak + cell if is_peak else 0):
            peak = n if abs(steps[n]) > abs(steps[peak]) else peak
        if not is_peak or not _LEAD + half < peak < len(steps) - half:
            continue
        least, reach = 1 << 62, min(cell // 2, 8)
        for earlier in range(max(found - _CANDIDATES, 0), found):
            for place in range(peaks[earlier] - reach, peaks[earlier] + reach + 1):
                apart = 0
                for k in range(-half, half):
                    apart += abs(steps[np.uint64(peak + k)] - steps[np.uint64(place + k)])
                # The average along a nearer beat is the fresher.
                if apart * (1 + found - earlier) < least:
                    least, beats[found, 1] = apart * (1 + found - earlier), peak - place
        if found:
            beats[found, 0] = peak - min((peak - peaks[found - 1]) * 3 // 8, rate_hz * 3 // 10)
        peaks[found] = peak
        found += 1
    return beats[1 : max(found, 1)]


@coding_kernel
def _code_lags(coder: Coder, beats: NDArray[np.int64]) -> None:
    """A start is near one lag after the last, and a lag is near the distance between starts."""
    start: Any = np.int64(0)
    lag = start
    scale = 64 * ONE
    for i in range(len(beats)):
        apart = code_number(coder, beats[i, 0] - start, lag * ONE, scale)
        apart = min(max(apart, 1), 1 << 24)
        scale += (abs(apart - lag) * ONE + ONE - scale) >> 2
        lag = min(max(code_number(coder, beats[i, 1], apart * ONE, scale), 2), 1 << 24)
        start += apart
        beats[i, 0], beats[i, 1] = start, lag


@coding_kernel
def _code_steps(coder: Coder, samples: Counts, traces: Any, weights: Any, beats: Any) -> None:
    steps, average, misses = traces[STEP], traces[AVERAGE], traces[MISS]
    one, two = np.uint64(1), np.uint64(2)
    recent = usual = 4 * ONE
    beat = lag = power = level = 0
    for place in range(_LEAD, len(steps)):
        if beat < len(beats) and place == beats[beat, 0]:
            lag, beat = beats[beat, 1], beat + 1
        follows = lag > 0 and place - lag >= _LEAD
        n, m = np.uint64(place), np.uint64(place - lag if follows else _PAST)
        past, along = n - np.uint64(_PAST), m - two
        slope = abs(average[m]) + abs(average[m + one]) + 16 * abs(steps[n - one] + steps[n - two])
        w = weights[np.uint64((64 * slope > usual) + (2 * slope > usual))]
        from_past = from_beat = 0
        for k in range(_PAST):
            from_past += w[k] * steps[past + np.uint64(k)]
        for k in range(_ALONG):
            from_beat += w[_PAST + k] * average[along + np.uint64(k)]
        mean = min(max((16 * from_past + from_beat) >> 12, -_LARGEST_MEAN), _LARGEST_MEAN)
        there = (misses[m - one] + 2 * misses[m] + misses[m + one]) >> 2 if follows else recent
        scale = ((30 * recent + 30 * usual + 25 * there + 15 * slope) >> 7) + 8

        step: Any = np.int64(np.int16(code_number(coder, steps[n], mean, scale)))
        level += step
        steps[n], samples[n - np.uint64(_LEAD)] = step, level
        if place == _LEAD:
            steps[n] = 0  # The first sample is a level and teaches nothing.
            continue

        error = step * ONE - mean
        recent += (abs(error) - recent) >> 2
        usual += (min(abs(error), 3 * usual + 64) - usual) >> (7 if place > 256 else 4)
        misses[n] = misses[m] + ((abs(error) - misses[m]) * 3 >> 4) if follows else abs(error)
        average[n] = average[m] + (((16 * step - average[m]) * max(16 >> min(beat, 3), 3) + 8) >> 4)
        power += step * step - steps[past] * steps[past]
        if place & 1:  # Learning from every other step saves time and costs 0.5% in size.
            continue
        pull = (min(max(error, -5 * scale), 5 * scale) * 144 << 8) // (
            power + (slope * slope >> 12) + (scale * scale >> 9) + 1
        )
        for k in range(_PAST):
            w[k] += (pull * steps[past + np.uint64(k)] + 512) >> 10
        for k in range(_ALONG):
            w[_PAST + k] += (pull * average[along + np.uint64(k)] + 8192) >> 14
