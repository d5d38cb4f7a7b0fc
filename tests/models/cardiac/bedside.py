"""Drives the stage as the pipeline does, from simulated patients and the real detectors."""

from collections import defaultdict
from functools import cache

import numpy as np

from vitalward.models.beats import BeatDetector
from vitalward.models.cardiac import CardiacVetting
from vitalward.models.pulses import PulseDetector
from vitalward.signals.batches import Segments
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND
from vitalward.simulator import VirtualPatient
from vitalward.simulator.attacks import forge

START_NS = 1_800_000_000 * SECOND
ATTACK_S = 160


def at(seconds):
    return START_NS + round(seconds * SECOND)


@cache
def _person(seed, seconds, script):
    patient = VirtualPatient("ada", seed, START_NS, script, signals=("ecg", "ppg", "abp"))
    return {frame.signal: frame for frame in patient.frames(at(seconds))}


def person(signals="ecg ppg", *script, seed=1, seconds=300):
    return {signal: _person(seed, seconds, script)[signal] for signal in signals.split()}


def attacked(frames, kind, start_s=ATTACK_S, seconds=60):
    victim, donor = person("ecg ppg") | frames, person("ecg ppg", seed=2)
    forged = forge(kind, victim, start_ns=at(start_s), duration_ns=seconds * SECOND, donor=donor)
    return frames | {forged.signal: forged}


def waveform(signal, values, rate_hz, start_s=0):
    return Waveform("ada", signal, at(start_s), rate_hz, np.asarray(values, float))


def broadened(frames, earlier_ms=0):
    values = frames["ecg"].values
    broad = np.roll(np.convolve(values, np.hanning(25) / 6, "same"), -earlier_ms // 4)
    ecg = np.r_[values[: ATTACK_S * 250], broad[ATTACK_S * 250 :]]
    return frames | {"ecg": waveform("ecg", ecg, 250)}


def with_poor_pulse(frames, noise=(1.3, 1.3), seed=0):
    """Few pulses are clean. `noise` is in the pulse's own size, before and from ATTACK_S."""
    values, rate_hz = frames["ppg"].values, frames["ppg"].rate_hz
    white = np.random.default_rng(seed).normal(size=len(values))
    waves = np.convolve(white, np.hanning(round(rate_hz / 4)), "same")
    size = values.std() * np.where(np.arange(len(values)) < ATTACK_S * rate_hz, *noise)
    return frames | {"ppg": waveform("ppg", values + size * waves / waves.std(), rate_hz)}


def between(frame, start_s, end_s):
    first, stop = (
        max(0, int(np.ceil((at(s) - frame.start_ns) * frame.rate_hz / SECOND - 1e-6)))
        for s in (start_s, end_s)
    )
    return frame.cut(first, stop) if first < min(stop, len(frame.samples)) else None


class Bedside:
    """One patient. Every ruling is checked against what `settled_ns` had promised."""

    def __init__(self, slot=0, **options):
        self.vetting, self.slot = CardiacVetting(**options), slot
        self.rulings, self.scores = [], defaultdict(list)
        self._detectors, self._ends_ns = {}, {}

    def feed(self, frames, now_s):
        waveforms, rhythms = {}, {}
        for frame in filter(None, frames):
            signal = frame.signal
            joined = abs(self._ends_ns.get(signal, 0) - frame.start_ns) < 1_000
            self._ends_ns[signal] = frame.end_ns
            waveforms[signal] = Segments(
                np.array([self.slot]),
                np.array([frame.start_ns]),
                np.array([SECOND / frame.rate_hz]),
                np.array([float(frame.rate_hz)]),
                np.array([joined]),
                np.array([0, len(frame.samples)]),
                frame.values.astype(np.float32),
            )
            if signal != "motion":
                if signal not in self._detectors:
                    self._detectors[signal] = (BeatDetector if "ecg" in signal else PulseDetector)()
                rhythms[signal] = self._detectors[signal].update(waveforms[signal])
        return self._keep(lambda: self.vetting.update(waveforms, rhythms, at(now_s)))

    def play(self, frames, start_s=0, end_s=300, step_s=60):
        for first_s in np.arange(start_s, end_s, step_s):
            last_s = min(first_s + step_s, end_s)
            self.feed([between(frame, first_s, last_s) for frame in frames.values()], last_s)
        return self

    def finish(self):
        return self._keep(self.vetting.finish)

    def _keep(self, step):
        promised_ns = self.vetting.settled_ns(self.slot, "ecg")
        outcome = step()
        assert all(ruling.since_ns >= promised_ns for ruling in outcome.rulings)
        assert self.vetting.settled_ns(self.slot, "ecg") >= promised_ns
        self.rulings += [ruling._replace(slot=0) for ruling in outcome.rulings]
        for name, series in outcome.scores.items():
            values = np.nan_to_num(series.values, nan=-1).round(4)
            self.scores[name] += zip((series.times_ns - START_NS) // SECOND, values, strict=True)
        return self

    def ruling(self, signal, second):
        """The ruling that finally holds at a time."""
        return [r for r in self.rulings if r.signal == signal and r.since_ns <= at(second)][-1]

    def verdicts(self, signal, start_s, end_s):
        return {self.ruling(signal, second).verdict for second in range(start_s, end_s)}

    def accused_s(self, signal):
        """The first second at which a rule on the signal's suspicion would fire."""
        return next((s for s, value in self.scores[f"{signal}_suspicion"] if value >= 1), None)

    @property
    def accused(self):
        return {ruling.signal for ruling in self.rulings if ruling.verdict == "manipulated"}


def vet(frames, end_s=300, **options):
    return Bedside(**options).play(frames, end_s=end_s).finish()
