"""`cs`: 128 measurements of each 512 samples, and two ways to recover the samples from them.

Both find the likeliest signal under a Gaussian prior. The classic recovery knows only that few
wavelet coefficients are large: it lets those that came out large vary more, and repeats
(iteratively reweighted least squares). The personal one finds the beats in a rough recovery. Its
prior is their templates, the ways that they vary, and the spectrum of all else.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.compression.entropy import finish, reader, writer
from vitalward.compression.sensing import code_measurements, in_blocks, signs
from vitalward.compression.shared_model import SPECTRUM_BINS, SharedModel, per_model
from vitalward.compression.spans import NO_SPANS, Counts, Values, bridged, code_spans, find_spans
from vitalward.compression.wavelets import band_edges, inverse, transform
from vitalward.models.beat_model import BEFORE_S, BeatModel, Beats, Layout, energy_peaks

BLOCK, MEASUREMENTS = 512, 128

# Rounding to this share of a usual measurement adds about 1% of error.
_STEP_SHARE = 1 / 24
_LEVELS = 5
_SPARSE = BLOCK // 2  # the finest band is left to the noise
_CLASSIC_PASSES = 4
_UNLIKE_SHARE = 0.15
_AT_ONCE = 16  # blocks, which then stay in the processor's cache


def sense(samples: Counts, rate_hz: float) -> bytes:
    measurements = in_blocks(bridged(samples), BLOCK) @ signs(MEASUREMENTS, BLOCK).T
    sizes = measurements[:, 1:].std(axis=1)
    usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    coder = writer(len(samples) + BLOCK)
    code_spans(coder, find_spans(samples, rate_hz), len(samples))
    code_measurements(coder, measurements, _STEP_SHARE * usual)
    return finish(coder)


def recover(body: bytes, count: int, model: SharedModel | None) -> Counts:
    coder = reader(body)
    spans = code_spans(coder, NO_SPANS, count)
    measured, step = code_measurements(coder, np.zeros((-(-count // BLOCK), MEASUREMENTS)), 1)
    levels = measured[:, :1] / BLOCK
    # Only the first measurement sees the level, so it is taken out and put back.
    measured[:, 0] = 0
    noise = step**2 / 12 * np.eye(MEASUREMENTS)
    if model:
        blocks = _personal(measured, levels, noise, model)
    else:
        blocks = _classic(measured, noise) + levels
    return spans.restore(blocks.ravel()[:count])


def residual_spectrum(model: BeatModel, values: Values, near: NDArray[np.int64]) -> Values:
    """The usual power of what the model's beats leave of these values, mains hum included."""
    rest = in_blocks(values - model.synthesise(model.fit(values, near), len(values)), BLOCK)
    window = np.hanning(BLOCK)
    spectra = np.abs(np.fft.rfft((rest - rest.mean(axis=1, keepdims=True)) * window)) ** 2
    return np.asarray(np.median(spectra, axis=0) / np.log(2) / (window @ window))


@cache
def _basis() -> tuple[Values, Values, Values]:
    """The sparse wavelets as rows, their measurements, and what finds their coefficients."""
    waves = inverse(np.eye(BLOCK), _LEVELS)[:_SPARSE]
    analysis = transform(np.eye(BLOCK), _LEVELS)[:, :_SPARSE]
    return waves, waves @ signs(MEASUREMENTS, BLOCK).T, analysis


@cache
def _neighbours() -> Values:
    """Averages a coefficient's square with those beside it and with its parent's."""
    edges, mix = band_edges(BLOCK, _LEVELS), 0.5 * np.eye(_SPARSE)
    for band in range(len(edges) - 2):
        places = np.arange(edges[band], edges[band + 1])
        mix[places[1:], places[:-1]] = mix[places[:-1], places[1:]] = 0.2
        if band > 1:
            mix[places // 2, places] = 0.01
    return mix


def _solve(measured: Values, variances: Values, known: Values) -> Values:
    """By block, the measurements over their covariance: `known` plus that of the wavelets."""
    sensed = _basis()[1].astype(np.float32) * np.sqrt(variances, dtype=np.float32)[..., None]
    covariances = known + sensed.transpose(0, 2, 1) @ sensed
    return np.asarray(np.linalg.solve(covariances, measured[..., None])[..., 0])


def _classic(measured: Values, noise: Values) -> Values:
    waves, sensed, _ = _basis()
    blocks = np.empty((len(measured), BLOCK))
    # The first guess is that power falls with the square of frequency.
    falling = 1 / (np.arange(_SPARSE) + 16.0) ** 2
    for first in range(0, len(measured), _AT_ONCE):
        some = measured[first : first + _AT_ONCE]
        power = some.var(axis=1, keepdims=True) + 1e-6
        variances = power * falling / falling.sum()
        known = noise + 2e-3 * power[..., None] * np.eye(MEASUREMENTS)
        for _ in range(_CLASSIC_PASSES):
            coefficients = variances * (_solve(some, variances, known) @ sensed.T)
            variances = coefficients**2 @ _neighbours() + 0.01 * power * falling / falling.sum()
        blocks[first : first + _AT_ONCE] = coefficients @ waves
    return blocks


class _Prior(NamedTuple):
    """Of the whole signal, with no beats found yet, and of the rest that the beats leave.

    The precision and the covariance are those of a block's measurements. They take 256 KiB.
    """

    whole_spectrum: Values
    whole_precision: Values
    rest_spectrum: Values
    rest_covariance: Values


def _spread(rows: Values, spectrum: Values) -> Values:
    """Rows times the samples' covariance. That depends only on lag, so this is a convolution."""
    return np.fft.irfft(np.fft.rfft(rows, 2 * BLOCK) * spectrum)[:, :BLOCK]


@per_model
def _prior(model: SharedModel) -> _Prior:
    matrix, forms = signs(MEASUREMENTS, BLOCK), model.beats.forms
    fine = np.linspace(0, SPECTRUM_BINS - 1, 4 * BLOCK + 1)
    spectrum = np.ones(SPECTRUM_BINS) if model.spectrum is None else model.spectrum
    rest = np.interp(fine, np.arange(SPECTRUM_BINS), spectrum)
    beats = sum(form.beats * abs(np.fft.rfft(form.template, 8 * BLOCK)) ** 2 for form in forms)
    whole = rest + beats / sum(form.beats for form in forms) / model.beats.interval
    whole, rest = (np.fft.hfft(np.fft.irfft(p)[: BLOCK + 1])[: BLOCK + 1] for p in (whole, rest))
    precision = np.linalg.inv(_spread(matrix, whole) @ matrix.T + np.eye(MEASUREMENTS))
    return _Prior(whole, np.asarray(precision), rest, _spread(matrix, rest) @ matrix.T)


def _personal(measured: Values, levels: Values, noise: Values, model: SharedModel) -> Values:
    prior, matrix, beat_model = _prior(model), signs(MEASUREMENTS, BLOCK), model.beats
    waves, sensed, analysis = _basis()
    pulls = measured @ prior.whole_precision
    rough = (_spread(pulls @ matrix, prior.whole_spectrum) + levels).ravel()
    beats = beat_model.match(rough, energy_peaks(np.gradient(rough), beat_model.rate_hz, 0.2))
    layout = Layout(beats.indices, len(rough), beat_model.rate_hz)
    blocks = layout.paste(beat_model.waves(beats)).reshape(-1, BLOCK)
    blocks += levels - blocks.mean(axis=1, keepdims=True)
    misses = measured - (blocks - levels) @ matrix.T
    # Where the rough signal is unlike the templates, as at a new kind of beat, wavelets take over.
    variances = (
        _UNLIKE_SHARE * ((rough.reshape(-1, BLOCK) - blocks) @ analysis) ** 2 @ _neighbours()
    )
    for b in range(len(blocks)):
        variations = _variations(beat_model, beats, layout.fades, b * BLOCK)
        seen = variations @ matrix.T
        known = noise + prior.rest_covariance + seen.T @ seen
        pulls[b] = _solve(misses[b : b + 1], variances[b : b + 1], known)[0]
        blocks[b] += (seen @ pulls[b]) @ variations
    blocks += _spread(pulls @ matrix, prior.rest_spectrum)
    return np.asarray(blocks + (variances * (pulls @ sensed.T)) @ waves)


def _variations(model: BeatModel, beats: Beats, fades: Values, start: int) -> Values:
    """Rows over one block: each way that its beats may differ from their templates."""
    before, length = round(BEFORE_S * model.rate_hz), fades.shape[1]
    first, stop = np.searchsorted(beats.indices - before, [start - length + 1, start + BLOCK])
    rows = [np.empty((0, BLOCK))]
    for i in range(first, stop):
        form, at = model.forms[beats.forms[i]], beats.indices[i] - before - start
        shapes = np.vstack(
            [
                form.components * form.spreads[:, None],
                0.05 * form.template,
                0.7 * np.gradient(form.template),  # a shift of under a sample
            ]
        )
        rows.append(np.zeros((len(shapes), BLOCK)))
        rows[-1][:, max(at, 0) : at + length] = (shapes * fades[i])[:, max(-at, 0) : BLOCK - at]
    return np.concatenate(rows)
