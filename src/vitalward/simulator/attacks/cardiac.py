"""Forgers of ECG and PPG. Each takes a Scene and returns the values of the attacked span.

A forgery carries on from the victim's last beat, at the victim's level and resolution, so that
nothing but its physiology gives it away.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.batches import Segments
from vitalward.signals.frames import MISSING_SAMPLE, Waveform
from vitalward.signals.times import SECOND

Values = NDArray[np.float64]
Indices = NDArray[np.int64]

HISTORY_S = 180  # how much of the victim's past an attacker has recorded
_DETECTOR_DELAY_S = 2  # a causal detector needs some signal after the last beat that it reports
_RECENT_BEATS = 30
_FEWEST_BEATS = 16
_FADE_S = 0.1
_QRS_HALF_WIDTH_S = 0.08
_LONGEST_PULSE_LAG_S = 1.5  # bedside monitors delay the pulse by over a second
_BEFORE_BEAT = 0.35  # the share of a cycle from the quiet baseline to the beat


@dataclass
class Scene:
    """The samples of `target` from `first` up to `stop` are to be forged."""

    target: Waveform
    first: int
    stop: int
    donor: Waveform | None
    ppg: Waveform | None
    random: np.random.Generator

    def samples(self, seconds: float) -> int:
        return max(1, round(seconds * self.target.rate_hz))

    @property
    def count(self) -> int:
        return self.stop - self.first

    @cached_property
    def origin(self) -> int:
        """The index in the target at which `past` starts."""
        return max(0, self.first - self.samples(HISTORY_S))

    @cached_property
    def past(self) -> Values:
        return _filled(self.target.cut(self.origin, self.first).values)

    @cached_property
    def live(self) -> Values:
        """The genuine samples of the span, with NaN where they are missing."""
        return self.target.cut(self.first, self.stop).values

    @cached_property
    def _seen_beats(self) -> Indices:
        seen = self.target.cut(self.origin, self.first + self.samples(_DETECTOR_DELAY_S))
        return _beats(seen.signal, _filled(seen.values), seen.rate_hz)

    @property
    def beats(self) -> Indices:
        """The beats, or for a PPG the pulses, as indices into `past`."""
        return self._seen_beats[self._seen_beats < len(self.past)]

    @cached_property
    def period(self) -> float:
        """The mean of the recent intervals in samples, without missed and extra beats."""
        return _period(self.beats[-_RECENT_BEATS:])

    @property
    def phase(self) -> float:
        """The share of a cycle since the last beat, at the start. A beat in the fade counts."""
        beats = self._seen_beats[self._seen_beats < len(self.past) + self.samples(_FADE_S)]
        return min(float(len(self.past) - beats[-1]) / self.period, 1 - _BEFORE_BEAT / 2)

    def levelled(self, forged: Values) -> Values:
        """`forged`, moved to start from the victim's baseline."""
        around = self.samples(3)
        return forged + float(np.median(self.past[-around:]) - np.median(forged[:around]))

    def splice(self, forged: Values) -> Waveform:
        """The target with `forged` faded in and out, rounded as the victim's sensor rounds."""
        target, index = self.target, np.arange(self.count)
        share = np.minimum((np.minimum(index, index[::-1]) + 1) / self.samples(_FADE_S), 1)
        live = np.where(np.isnan(self.live), forged, self.live)
        forged = share * forged + (1 - share) * live
        samples = target.samples.copy()
        if target.gain:
            forged = np.clip(np.rint(forged / target.gain), MISSING_SAMPLE + 1, 32767)
        elif len(levels := np.unique(self.past)) > 1:
            step, middle = np.median(np.diff(levels)), levels[len(levels) // 2]
            forged = middle + step * np.rint((forged - middle) / step)
        samples[self.first : self.stop] = forged
        return Waveform(
            target.patient, target.signal, target.start_ns, target.rate_hz, samples, target.gain
        )


def other(scene: Scene) -> Values:
    """Another person's signal."""
    return scene.levelled(_play(scene, *_donated(scene)))


def other_scaled(scene: Scene) -> Values:
    """Another person's signal at the victim's amplitude, for signals in arbitrary units."""
    return _resized(scene, _play(scene, *_donated(scene)))


def other_matched(scene: Scene) -> Values:
    """Another person's signal at the victim's rate and amplitude."""
    values, beats = _donated(scene)
    return _resized(scene, _play(scene, values, beats, speed=_period(beats) / scene.period))


def replay(scene: Scene) -> Values:
    """The victim's earlier signal, with noise of 1% of its standard deviation."""
    noise = scene.random.normal(0, 0.01 * scene.past.std(), scene.count)
    return scene.levelled(_play(scene, scene.past, scene.beats) + noise)


def warped(scene: Scene) -> Values:
    """The victim's earlier signal, 10% faster or slower."""
    speed = scene.random.choice([0.9, 1.1])
    return scene.levelled(_play(scene, scene.past, scene.beats, speed))


def average(scene: Scene) -> Values:
    """The victim's average beat at the mean rate."""
    cycles = np.arange(-1, scene.count / scene.period + 2) - scene.phase
    return scene.levelled(_paste(scene, np.rint(cycles * scene.period), scene.count))


def from_pulse(scene: Scene) -> Values:
    """The victim's average beat, the usual arrival time before each live pulse."""
    assert scene.ppg is not None
    margin_s = _LONGEST_PULSE_LAG_S + _DETECTOR_DELAY_S
    seen = scene.target.cut(scene.origin, scene.stop)
    edges_ns = [seen.start_ns, seen.end_ns + round(margin_s * SECOND)]
    ppg = scene.ppg.cut(*map(int, np.searchsorted(scene.ppg.times_ns, edges_ns)))
    pulses_ns = ppg.times_ns[_beats("ppg", _filled(ppg.values), ppg.rate_hz)]
    pulses = (pulses_ns - seen.start_ns) * (seen.rate_hz / SECOND)

    # A beat's own pulse is whichever of the next few follows it most steadily.
    following = np.searchsorted(pulses, scene.beats)[:, None] + np.arange(3)
    lags = pulses[np.minimum(following, len(pulses) - 1)] - scene.beats[:, None]
    usual = np.median(lags, axis=0)
    spread = np.minimum(abs(lags - usual), scene.samples(0.05)).mean(axis=0)
    spread[1:][usual[1:] > scene.samples(_LONGEST_PULSE_LAG_S)] = np.inf
    beats = np.rint(pulses - usual[spread.argmin()]) - len(scene.past)
    return scene.levelled(_paste(scene, beats, scene.count))


def from_pulse_noisy(scene: Scene) -> Values:
    """`from_pulse`, with what the victim's earlier ECG held beside its average beat."""
    residual = scene.past - _paste(scene, scene.beats.astype(np.float64), len(scene.past))
    window = np.hanning(scene.samples(0.5))
    padded = np.pad(residual, len(window), "reflect")
    wander = np.convolve(padded, window / window.sum(), "same")[len(window) : -len(window)]
    noise = residual - wander
    # What is left of each QRS would show as a ghost beat, so quieter noise takes its place.
    half = scene.samples(_QRS_HALF_WIDTH_S)
    qrs = np.clip(scene.beats[:, None] + np.arange(-half, half + 1), 0, len(noise) - 1)
    noise[qrs] = noise[qrs - round(_BEFORE_BEAT * scene.period)]
    limit = 6 * np.median(abs(noise))
    own = wander + np.clip(noise, -limit, limit)
    skip = scene.random.integers(max(1, len(own) - scene.count))
    own = np.pad(own, (0, scene.count), "reflect")[skip : skip + scene.count]
    return scene.levelled(from_pulse(scene) + own)


def flat(scene: Scene) -> Values:
    """A constant."""
    return scene.levelled(np.zeros(scene.count))


def drowned(scene: Scene) -> Values:
    """The live signal under noise whose standard deviation is the height of a beat."""
    live = np.nan_to_num(scene.live, nan=scene.past[-1])
    return live + scene.random.normal(0, _height(scene, scene.past), scene.count)


def _filled(values: Values) -> Values:
    known = np.flatnonzero(np.isfinite(values))
    if not len(known):
        raise InputError("the attack has only missing samples to work from: start it elsewhere")
    return np.asarray(np.interp(np.arange(len(values)), known, values[known]))


def _beats(signal: str, values: Values, rate_hz: float) -> Indices:
    from vitalward.models.beats import detect_beats

    beats = (_detect_pulses if signal == "ppg" else detect_beats)(values, rate_hz)
    if len(beats) < _FEWEST_BEATS:
        raise InputError(
            f"the attack found only {len(beats)} beats to learn from in the {signal}: "
            "start it later, or use another recording"
        )
    return np.asarray(beats, np.int64)


def _detect_pulses(values: Values, rate_hz: float) -> Indices:
    from vitalward.models.pulses import PulseDetector

    zero, steps_ns = np.zeros(1, np.int64), np.array([SECOND / rate_hz])
    rates_hz, offsets = np.array([float(rate_hz)]), np.array([0, len(values)])
    whole = Segments(zero, zero, steps_ns, rates_hz, zero > 0, offsets, values.astype(np.float32))
    times_ns = PulseDetector().update(whole).beats.times_ns
    return np.asarray(np.rint(times_ns / steps_ns[0]).clip(0, len(values) - 1), np.int64)


def _period(beats: Indices) -> float:
    intervals = np.diff(beats)
    ratios = intervals / np.sort(intervals)[len(intervals) // 2]
    return float(intervals[abs(ratios - 1) < 0.5].mean())


def _height(scene: Scene, values: Values) -> float:
    """The usual distance from trough to peak, which neither wander nor an artefact sways."""
    width = min(scene.samples(2), len(values))
    return float(np.median(np.ptp(values[len(values) % width :].reshape(-1, width), axis=1)))


def _resized(scene: Scene, forged: Values) -> Values:
    wanted = _height(scene, scene.past[-scene.samples(30) :])
    return scene.levelled(forged * wanted / (_height(scene, forged) or 1))


def _donated(scene: Scene) -> tuple[Values, Indices]:
    """A stretch of the donor's signal at the victim's sampling rate, and its beats."""
    from scipy.signal import resample_poly

    donor, rate_hz = scene.donor, scene.target.rate_hz
    assert donor is not None
    # Twice the span, because the donor may be played faster.
    count = round((2 * scene.count / rate_hz + 30) * donor.rate_hz)
    first = int(scene.random.integers(max(1, len(donor.samples) - count)))
    up, down = Fraction(rate_hz / donor.rate_hz).limit_denominator(100).as_integer_ratio()
    values = resample_poly(
        _filled(donor.cut(first, first + count).values), up, down, padtype="median"
    )
    return values, _beats(scene.target.signal, values, rate_hz)


def _play(scene: Scene, values: Values, beats: Indices, speed: float = 1.0) -> Values:
    """Play `values` from a random beat, in step with the victim. Loop if they are too few."""
    from scipy.interpolate import CubicSpline

    period = _period(beats)
    begin, end = np.maximum(beats[[1, -1]] - round(_BEFORE_BEAT * period), 0)
    starts = beats[1:-1] + round(scene.phase * period)
    fitting = starts[starts + scene.count * speed < end]
    start = scene.random.choice(fitting) if len(fitting) else starts[0]
    loop = values[begin : end + 1]
    if not len(fitting):
        loop = loop - np.linspace(0, loop[-1] - loop[0], len(loop))
    positions = (start - begin + np.arange(scene.count) * speed) % (end - begin)
    return np.asarray(CubicSpline(np.arange(len(loop)), loop)(positions))


def _paste(scene: Scene, beats: Values, count: int) -> Values:
    """`count` samples with the victim's average beat at each of `beats`, on a level of zero."""
    before = round(_BEFORE_BEAT * scene.period)
    offsets = np.arange(-before, round(scene.period) - before)
    whole = scene.beats[(scene.beats >= before) & (scene.beats + offsets[-1] < len(scene.past))]
    cycles = scene.past[whole[:, None] + offsets]
    template = np.median(cycles - np.median(cycles, axis=1, keepdims=True), axis=0)
    template -= np.linspace(template[0], template[-1], len(template))
    places = beats.astype(np.int64)[:, None] + offsets
    inside = (places >= 0) & (places < count)
    weights = np.broadcast_to(template, places.shape)[inside]
    return np.bincount(places[inside], weights, count).astype(np.float64)
