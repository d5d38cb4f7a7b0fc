"""Stretches that every codec keeps exactly: missing samples, flat lines and clipping."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.compression.entropy import Coder, code_count, code_signed, coding_kernel
from vitalward.signals.frames import MISSING_SAMPLE

Counts = NDArray[np.int16]
Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

LARGEST_COUNT = 32_767

# A live ECG can rest on one count for a few samples, but not for this long.
_FLAT_S = 0.5
# Nor does it stay at its very highest or lowest for this long, unless the amplifier is saturated.
_CLIPPED_S = 0.025
_FEWEST_SAMPLES = 4


class Spans(NamedTuple):
    """`runs` has a row of first index, length and count for each. Nothing lies beyond the rails."""

    runs: NDArray[np.int64]
    low: int = -LARGEST_COUNT
    high: int = LARGEST_COUNT

    def restore(self, values: Values) -> Counts:
        """Reconstructed values as counts, with the spans put back."""
        samples = np.rint(values).clip(self.low, self.high).astype(np.int16)
        _fill(samples, self.runs)
        return samples

    def covered(self, count: int) -> Mask:
        return mask_of(self.runs[:, 0], self.runs[:, 0] + self.runs[:, 1], count)


NO_SPANS = Spans(np.empty((0, 3), np.int64))


def stretches(mask: Mask) -> NDArray[np.int64]:
    """A row of first and stop index for each stretch where the mask is set."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def mask_of(firsts: NDArray[np.int64], stops: NDArray[np.int64], count: int) -> Mask:
    """The mask of stretches that may overlap."""
    opened, closed = (np.bincount(e.clip(0, count), minlength=count + 1) for e in (firsts, stops))
    return np.asarray(np.cumsum(opened - closed)[:-1] > 0)


def missing_spans(missing: Mask) -> Spans:
    firsts, stops = stretches(missing).T
    return Spans(np.column_stack([firsts, stops - firsts, np.full_like(firsts, MISSING_SAMPLE)]))


def find_spans(samples: Counts, rate_hz: float) -> Spans:
    firsts = np.flatnonzero(np.r_[True, samples[1:] != samples[:-1]])
    lengths, counts = np.diff(firsts, append=len(samples)), samples[firsts]
    missing = counts == MISSING_SAMPLE
    kept = missing | (lengths >= min(max(_FLAT_S * rate_hz, _FEWEST_SAMPLES), len(samples)))
    rails = [-LARGEST_COUNT, LARGEST_COUNT]
    for side, extreme in enumerate(() if missing.all() else (np.min, np.max)):
        rail = int(extreme(counts[~missing]))
        clipped = (counts == rail) & (lengths >= max(_CLIPPED_S * rate_hz, _FEWEST_SAMPLES))
        if clipped.any():
            kept, rails[side] = kept | (counts == rail), rail
    return Spans(np.column_stack([firsts[kept], lengths[kept], counts[kept]]), *rails)


def bridged(samples: Counts) -> Values:
    """The counts with straight lines over the missing ones, which cost a transform little."""
    values, known = samples.astype(np.float64), samples != MISSING_SAMPLE
    if known.all():
        return values
    if not known.any():
        return np.zeros(len(samples))
    return np.asarray(np.interp(np.arange(len(samples)), np.flatnonzero(known), values[known]))


def code_spans(coder: Coder, spans: Spans, samples: int) -> Spans:
    count = min(code_count(coder, len(spans.runs)), samples)
    if not count:
        return NO_SPANS
    low = min(code_count(coder, spans.low + LARGEST_COUNT) - LARGEST_COUNT, LARGEST_COUNT)
    high = max(LARGEST_COUNT - code_count(coder, LARGEST_COUNT - spans.high), low)
    runs = spans.runs if len(spans.runs) else np.zeros((count, 3), np.int64)
    _code_runs(coder, runs)
    return Spans(runs, low, high)


@coding_kernel
def _code_runs(coder: Coder, runs: NDArray[np.int64]) -> None:
    stop, count = np.int64(0), np.int64(MISSING_SAMPLE)
    for i in range(len(runs)):
        runs[i, 0] = stop + code_count(coder, runs[i, 0] - stop)
        runs[i, 1] = 1 + code_count(coder, runs[i, 1] - 1)
        runs[i, 2] = count + code_signed(coder, runs[i, 2] - count)
        stop, count = runs[i, 0] + runs[i, 1], runs[i, 2]


@coding_kernel
def _fill(samples: Counts, runs: NDArray[np.int64]) -> None:
    for i in range(len(runs)):
        for n in range(runs[i, 0], min(runs[i, 0] + runs[i, 1], len(samples))):
            samples[n] = runs[i, 2]
