"""`wavelet`, `model` and `gemrem`: beats from the model, if there is one, then wavelet layers.

The first layer covers the whole packet. Each later one is finer, and is zero except where the
guards found a beat misrepresented or an alarm changed. The three codecs differ only in what the
encoder chooses to send.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from vitalward.compression.beat_coding import code_beats
from vitalward.compression.entropy import Coder, finish, reader, writer
from vitalward.compression.fidelity import BeatGuard, prdn_percent
from vitalward.compression.shared_model import FRACTION, SharedModel, code_bounded
from vitalward.compression.spans import (
    NO_SPANS,
    Counts,
    Spans,
    Values,
    bridged,
    code_spans,
    find_spans,
)
from vitalward.compression.wavelets import Contexts, band_edges, depth, inverse, transform
from vitalward.models.beat_model import NO_BEATS, Beats
from vitalward.signals.frames import MISSING_SAMPLE, Waveform

if TYPE_CHECKING:
    from vitalward.compression.alarms import FileGuard

Indices = NDArray[np.int64]

_MAX_LAYERS = 9
_FINEST_STEP = FRACTION // 8  # so fine that the counts come back exactly
_ALARM_LAYERS = 4  # of those, kept for the alarms: one at each of these steps, then exact ones
_ALARM_STEPS_MV = 0.06, 0.015
_TRIALS = 7
_WEIGHT_ROUNDING = 0.35

# Steps as a multiple of the root mean square error that they usually leave.
_STEP_PER_ERROR = 8.0
# gemrem: its step, as a share of a usual beat's norm, and the drift in steps that is sent.
_GEMREM_STEP = 0.11
_GEMREM_DRIFT = 2.0
# Its first further layers leave the baseline alone: that costs many bytes, and mends few beats.
_GEMREM_SHAPE_LAYERS = 2


class _Canvas:
    """A packet's body, being written or read, and the values that it describes so far."""

    def __init__(self, coder: Coder, count: int, rate_hz: float, spans: Spans, step: int) -> None:
        self.coder, self.values = coder, np.zeros(count)
        self.spans = code_spans(coder, spans, count)
        self.step = code_bounded(coder, step, 1)
        self._contexts = Contexts(depth(rate_hz))
        self._indices = NO_BEATS.indices
        self.layers, self._layer_step = 0, self.step

    def add_beats(self, beats: Beats, model: SharedModel, *, held: bool) -> None:
        """With `held`, a beat's weights are changes to those of the last beat of its form."""
        beats = code_beats(self.coder, beats, model, self.step, len(self.values))
        for form in set(beats.forms.tolist()) if held else ():
            own = beats.forms == form
            beats.weights[own] = beats.weights[own].cumsum(axis=0)
        beats = beats._replace(weights=beats.weights * (self.step / FRACTION))
        self.values += model.beats.synthesise(beats, len(self.values))
        self._indices = beats.indices

    def add_layer(self, coefficients: Values) -> None:
        step = self._layer_step / FRACTION
        whole = self._contexts.code(self.coder, coefficients / step, self._indices)
        self.values += inverse(whole.astype(np.float64) * step, self._contexts.levels)
        self.layers += 1

    def another_layer(self, coarsest: float) -> bool:
        """Open a layer with a step of at most this, and half the last. 0 is for no more layers."""
        if self.layers == _MAX_LAYERS:
            return False
        halvings = max(math.ceil(math.log2(self._layer_step / coarsest)), 1) if coarsest else 0
        halvings = code_bounded(self.coder, halvings, 0, 32)
        self._layer_step = max(self._layer_step >> halvings, _FINEST_STEP)
        return halvings > 0

    @property
    def samples(self) -> Counts:
        return self.spans.restore(self.values)


def decode_layers(
    body: bytes, count: int, rate_hz: float, model: SharedModel | None, *, held: bool
) -> Counts:
    canvas = _Canvas(reader(body), count, rate_hz, NO_SPANS, 0)
    if model:
        canvas.add_beats(NO_BEATS, model, held=held)
    canvas.add_layer(np.zeros(count))
    while canvas.another_layer(0):
        canvas.add_layer(np.zeros(count))
    return canvas.samples


@dataclass(frozen=True)
class Encoded:
    """`step` is in counts, and is a good hint for the next packet."""

    body: bytes
    samples: Counts
    prdn_percent: float
    step: float


def usual_step(values: Values, prdn: float) -> float:
    """A first guess at the step, in counts, that leaves this PRDN."""
    return max(_STEP_PER_ERROR * prdn / 100 * float(values.std()), _FINEST_STEP / FRACTION)


def gemrem_step(beat: Values) -> float:
    return max(_GEMREM_STEP * float(np.linalg.norm(beat - beat.mean())), 1.0)


class LayerEncoder:
    """One frame of counts. `near` has the indices of its beats, or is None if it is no ECG."""

    def __init__(
        self,
        frame: Waveform,
        near: Indices | None,
        model: SharedModel | None,
        alarms: "FileGuard | None" = None,
    ) -> None:
        self._alarms, self._gain = alarms, abs(frame.gain)
        if alarms:
            alarms.begin(frame)
        self._samples, self._rate_hz = np.asarray(frame.samples, np.int16), frame.rate_hz
        self._values, self._model = bridged(self._samples), model
        self._spans = find_spans(self._samples, frame.rate_hz)
        self._levels = depth(frame.rate_hz)
        self._guard, self._beats = None, NO_BEATS
        if near is not None:
            self._guard = BeatGuard(self._values, near, frame.rate_hz, self._gain)
            if model:
                self._beats = model.beats.fit(self._values, near)

    def within(self, prdn: float, hint: float = 0.0) -> Encoded:
        """`wavelet` or `model`, with about the coarsest step that keeps the PRDN."""
        # Among few coefficients the error jumps about, and a close search finds nothing.
        near_enough = prdn * (1 - 1.5 / len(self._values) ** 0.5 - 0.002)
        usual = usual_step(self._values, prdn)
        # Where the beats alone keep the PRDN, a coarser step would only leave more to the guard.
        coarsest = round(3 * usual * FRACTION)
        step = min(max(round((hint or usual) * FRACTION), _FINEST_STEP), coarsest)
        good, bad, best, trials = 0, coarsest + 1, None, 0
        while best is None or (trials < _TRIALS and bad - good > 1):
            canvas = self._first_layer(step)
            error, trials = prdn_percent(self._samples, canvas.samples), trials + 1
            if error <= prdn or step <= _FINEST_STEP:
                good, best = step, canvas
                if error >= near_enough or step <= _FINEST_STEP:
                    break
            else:
                bad = step
            change = min(max(((prdn + near_enough) / 2 / (error + 1e-9)) ** 1.6, 0.3), 3)
            step = round(step * (change if trials < _TRIALS else min(change, 0.8)))
            if not good < step < bad:
                step = coarsest if step > coarsest and bad > coarsest else (good + bad) // 2
            step = max(step, _FINEST_STEP)
        encoded = self._guarded(best)
        return encoded if encoded.prdn_percent <= prdn or prdn < 1e-3 else self.within(0.95 * prdn)

    def while_matching(self) -> Encoded:
        """`gemrem`: times, updates and the baseline. The guard adds the beats that do not match."""
        assert self._model
        canvas = self._canvas(round(gemrem_step(self._model.beats.forms[0].template) * FRACTION))
        wanted = self._beats.weights / (canvas.step / FRACTION)
        updates, held = np.zeros_like(wanted), np.zeros_like(self._model.spreads, np.float64)
        for i, form in enumerate(self._beats.forms.tolist()):
            drift = wanted[i] - held[form]
            if drift @ drift > _GEMREM_DRIFT**2:
                updates[i] = np.rint(0.7 * drift)
                held[form] += updates[i]
        canvas.add_beats(self._beats._replace(weights=updates), self._model, held=True)
        coefficients = transform(self._values - canvas.values, self._levels)
        coefficients[band_edges(len(coefficients), self._levels)[1] :] = 0
        canvas.add_layer(coefficients)
        return self._guarded(canvas, _GEMREM_SHAPE_LAYERS)

    def _canvas(self, step: int) -> _Canvas:
        count = len(self._values)
        return _Canvas(writer(_MAX_LAYERS * count + 64), count, self._rate_hz, self._spans, step)

    def _first_layer(self, step: int) -> _Canvas:
        canvas = self._canvas(step)
        if self._model:
            wanted = self._beats.weights / (canvas.step / FRACTION)
            rounded = np.trunc(wanted + np.copysign(_WEIGHT_ROUNDING, wanted))
            canvas.add_beats(self._beats._replace(weights=rounded), self._model, held=False)
        canvas.add_layer(transform(self._values - canvas.values, self._levels))
        return canvas

    def _guarded(self, canvas: _Canvas, shape_layers: int = 0) -> Encoded:
        while self._guard and canvas.layers < _MAX_LAYERS - _ALARM_LAYERS * bool(self._alarms):
            samples = canvas.samples
            error = np.where(samples == MISSING_SAMPLE, 0, self._values - samples)
            faults, allowed = self._guard.faults(error)
            if not allowed:
                break
            canvas.another_layer(allowed * FRACTION)
            coefficients = transform(np.where(faults, error, 0.0), self._levels)
            if canvas.layers <= shape_layers:
                coefficients[: band_edges(len(coefficients), self._levels)[1]] = 0
            canvas.add_layer(coefficients)
        steps = (max(mv / self._gain * FRACTION, _FINEST_STEP) for mv in _ALARM_STEPS_MV)
        while self._alarms and (faults := self._alarms.faults(canvas.samples)).any():
            if not canvas.another_layer(next(steps, _FINEST_STEP)):
                break
            # The last layer leaves no chance to try again, so it makes every sample exact.
            faults |= canvas.layers == _MAX_LAYERS - 1
            error = np.where(faults, self._values - canvas.values, 0.0)
            canvas.add_layer(transform(error, self._levels))
        canvas.another_layer(0)
        samples = canvas.samples
        prdn = prdn_percent(self._samples, samples)
        return Encoded(finish(canvas.coder), samples, prdn, canvas.step / FRACTION)
