"""`gencs`: sense only the 5 to 12 Hz band, find the beats in it, and draw them from the model.

The receiver then senses its own drawing. Where that does not give the measurements, it marks the
samples missing instead of drawing them. Elsewhere it adds the little that the beats leave of the
band, so that the drawing agrees with what was measured. Where the band is quiet that is flat.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.compression.entropy import finish, reader, writer
from vitalward.compression.sensing import code_measurements, signs
from vitalward.compression.shared_model import SharedModel, per_model
from vitalward.compression.spans import (
    NO_SPANS,
    Counts,
    Mask,
    Values,
    bridged,
    code_spans,
    find_spans,
    mask_of,
)
from vitalward.models.beat_model import (
    BEFORE_S,
    Layout,
    energy_peaks,
    local_energy,
    shifted_windows,
)
from vitalward.signals.frames import MISSING_SAMPLE

Indices = NDArray[np.int64]

BAND_HZ = (5.0, 12.0)
# Of each half second: a tenth of the samples at 360 Hz. The band needs as many at any rate.
MEASUREMENTS = 18
_FILTER_S = 0.3
_STEP_SHARE = 1 / 16  # of the norm of the usual beat in the band

_CORE_S, _T_WAVE_S, _REACH_S, _REFRACTORY_S = 0.12, 0.35, 0.06, 0.2
# A beat is explained by a template that it is this alike to, at a size within these limits.
_LEAST_CORRELATION = 0.9
_SIZES = (0.4, 2.5)
# What is left counts as unexplained above these shares of the usual beat's energy: the first near
# a beat, where T waves vary, and the second in a pause, where it would pass for a stopped heart.
_FAINT_NEAR_BEAT, _FAINT_IN_PAUSE = 0.2, 0.03
_PAUSE_S = 1.0
_UNKNOWN_S = 0.15  # on each side of something unexplained


def block_samples(rate_hz: float) -> int:
    """A packet also carries the block before it and the block after, to judge beats at its ends."""
    return int(rate_hz) // 2


class _Band(NamedTuple):
    """`recovery` gives three blocks of the band from their measurements."""

    taps: Values
    matrix: Values
    recovery: Values

    def filter(self, values: Values) -> Values:
        half = len(self.taps) // 2
        held = values.take(np.arange(-half, len(values) + half), mode="clip")
        return np.convolve(held, self.taps, "valid")

    def sense(self, values: Values) -> Values:
        """The first measurement is taken before the filter, and gives the baseline."""
        block = self.matrix.shape[1]
        levels = values.reshape(-1, block).sum(axis=1)
        return np.column_stack([levels, self.filter(values).reshape(-1, block) @ self.matrix.T])

    def recover(self, measured: Values) -> Values:
        threes = np.hstack([measured[:-2, 1:], measured[1:-1, 1:], measured[2:, 1:]])
        first, middle, last = self.recovery.reshape(len(self.recovery), 3, -1).swapaxes(0, 1)
        return np.concatenate([threes[0] @ first, (threes @ middle).ravel(), threes[-1] @ last])


@lru_cache(maxsize=16)
def _band(rate_hz: float) -> _Band:
    block, half = block_samples(rate_hz), round(_FILTER_S * rate_hz / 2)
    window, times_s = np.hanning(2 * half + 1), np.arange(-half, half + 1) / rate_hz
    low, high = (window * np.sinc(2 * edge_hz * times_s) for edge_hz in BAND_HZ)
    taps = high / high.sum() - low / low.sum()
    matrix = signs(MEASUREMENTS, block)[1:]
    three = np.kron(np.eye(3), matrix)
    likeness = np.correlate(taps, taps, "full")
    with_band = np.array([np.convolve(row, likeness, "same") for row in three])
    covariance = with_band @ three.T
    ridge = 1e-3 * covariance.diagonal().mean() * np.eye(len(three))
    return _Band(taps, matrix, np.linalg.solve(covariance + ridge, with_band))


class _Templates(NamedTuple):
    """A row for each form. `parts` are in the band, from just before each one's strongest part.

    `lags` say how far that is after the beat's time, which in a paced beat is far. `usual` is the
    commonest form's greatest `local_energy` in the band.
    """

    waves: Values
    parts: NDArray[np.float32]
    lags: Indices
    usual: float


@per_model
def _templates(model: SharedModel) -> _Templates:
    rate_hz, waves = model.beats.rate_hz, np.array([form.template for form in model.beats.forms])
    half, after, centre = (round(s * rate_hz) for s in (_CORE_S, _T_WAVE_S, BEFORE_S))
    in_band = np.array([_band(rate_hz).filter(wave) for wave in waves])
    energies = np.array([local_energy(wave, rate_hz) for wave in in_band])
    firsts = energies[:, half : 2 * centre].argmax(axis=1)
    padded = np.pad(in_band, ((0, 0), (0, centre))).astype(np.float32)
    parts = np.take_along_axis(padded, firsts[:, None] + np.arange(half + after), axis=1)
    return _Templates(waves, parts, firsts + half - centre, float(energies[0].max()))


def _padding(count: int, block: int) -> tuple[int, int]:
    return block, block + -count % block


def sense(samples: Counts, before: Counts, after: Counts, model: SharedModel) -> bytes:
    """`before` and `after` are the samples on either side, as many as there are."""
    rate_hz, band = model.beats.rate_hz, _band(model.beats.rate_hz)
    lead, tail = _padding(len(samples), block_samples(rate_hz))
    before, after = before[-lead:], after[:tail]
    values = bridged(np.concatenate([before, samples, after]))
    measurements = band.sense(np.pad(values, (lead - len(before), tail - len(after)), "edge"))
    usual = float(np.linalg.norm(band.filter(model.beats.forms[0].template)))
    coder = writer(len(samples) + measurements.size)
    code_spans(coder, find_spans(samples, rate_hz), len(samples))
    code_measurements(coder, measurements, _STEP_SHARE * usual)
    return finish(coder)


def synthesise(body: bytes, count: int, model: SharedModel) -> tuple[Counts, Mask]:
    """The samples, and which of them are missing because they are unexplained."""
    rate_hz, band = model.beats.rate_hz, _band(model.beats.rate_hz)
    lead, tail = _padding(count, block_samples(rate_hz))
    coder = reader(body)
    spans = code_spans(coder, NO_SPANS, count)
    blank = np.zeros(((lead + count + tail) // lead, MEASUREMENTS))
    measured, _ = code_measurements(coder, blank, 1)

    templates, rest = _templates(model), band.recover(measured)
    usual, length = templates.usual, len(rest)
    indices, waves = np.empty(0, np.int64), templates.waves[:0]
    drawn, taken, missed = np.zeros(length), np.zeros(length, np.bool_), measured
    # The strongest go first, so that their T waves are gone before the weaker are looked for.
    for apart_s in (0.4, _REFRACTORY_S, _REFRACTORY_S):
        near = energy_peaks(rest, rate_hz, apart_s, _FAINT_IN_PAUSE * usual)
        if not len(near := near[~taken[near]]):
            continue
        found, forms, sizes = _explain(rest, near, templates, rate_hz)
        if (new := ~taken.take(found, mode="clip")).any():
            indices = np.concatenate([indices, found[new]])
            waves = np.concatenate([waves, templates.waves[forms[new]] * sizes[new, None]])
            order = indices.argsort()
            indices, waves = indices[order], waves[order]
            drawn = Layout(indices, length, rate_hz).paste(waves)
            taken = _within(indices, length, _REFRACTORY_S * rate_hz)
            rest = band.recover(missed := measured - band.sense(drawn))

    in_pause = ~_within(indices, length, _PAUSE_S * rate_hz)
    faint = usual * np.where(in_pause, _FAINT_IN_PAUSE, _FAINT_NEAR_BEAT)
    explained = _within(indices, length, _CORE_S * rate_hz)
    odd = np.flatnonzero((local_energy(rest, rate_hz) > faint) & ~explained)
    unknown = (_within(odd, length, _UNKNOWN_S * rate_hz) & ~explained)[lead:-tail]
    unknown &= ~spans.covered(count)
    levels = missed[:, 0] / lead
    baseline = np.interp(np.arange(count), (np.arange(len(levels)) - 0.5) * lead, levels)
    samples = spans.restore((drawn + rest)[lead:-tail] + baseline)
    samples[unknown] = MISSING_SAMPLE
    return samples, unknown


def _within(indices: Indices, count: int, reach: float) -> Mask:
    """The samples that are within reach of any of these."""
    return mask_of(indices - round(reach), indices + round(reach) + 1, count)


def _explain(
    band: Values, near: Indices, templates: _Templates, rate_hz: float
) -> tuple[Indices, Indices, Values]:
    """The index, form and size of each beat near these indices that some template explains."""
    half, reach = round(_CORE_S * rate_hz), round(_REACH_S * rate_hz)
    whole = shifted_windows(band, near, half, templates.parts.shape[1], reach)

    def compare(length: int | None) -> tuple[Values, Values]:
        """By index, shift and template: the size that fits best, and the correlation."""
        parts, windows = templates.parts[:, :length], whole[..., :length]
        norms = np.linalg.norm(parts, axis=1) + 1e-6
        along = windows @ (parts.T / norms)
        return along / norms, along / (np.linalg.norm(windows, axis=2, keepdims=True) + 1e-6)

    sizes, correlations = compare(2 * half)
    fits = (correlations >= _LEAST_CORRELATION) & (sizes >= _SIZES[0]) & (sizes <= _SIZES[1])
    # Of the templates that fit, the likeliest needs no scaling and has the right T wave. What a
    # wrong one left of that wave could pass for another beat.
    correlations += compare(None)[1]
    scores = np.where(fits, correlations - 0.05 * np.log(sizes.clip(*_SIZES)) ** 2, -np.inf)
    kept = np.flatnonzero(fits.any(axis=(1, 2)))
    best = scores.reshape(len(near), -1)[kept].argmax(axis=1)
    shifts, forms = np.divmod(best, len(templates.parts))
    indices = near[kept] + shifts - reach - templates.lags[forms]
    return indices, forms, sizes[kept, shifts, forms]
