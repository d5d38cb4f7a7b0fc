"""ECG, PPG and arterial pressure, drawn from the same beats and the same breaths."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.times import SECOND
from vitalward.simulator.drift import Drift, leaky_sum
from vitalward.simulator.rhythm import Beat, Rhythm
from vitalward.simulator.script import Event
from vitalward.simulator.shapes import FIBRILLATING, LEAD_S, NORMAL, TAIL_S, add_beat, draw_shapes

Values = NDArray[np.float64]

RATES_HZ = {"ecg": 250.0, "ppg": 125.0, "abp": 125.0}
_GAINS = {"ecg": 0.001, "ppg": 0.0005, "abp": 0.01}

# Signals are always made in steps of this length, so how they are asked for cannot change them.
_STEP_S = 4
_DRIVE_RATE_HZ = 10
_DRIVE_TIMES_S = np.arange(_STEP_S * _DRIVE_RATE_HZ + 1) / _DRIVE_RATE_HZ
_SAMPLE_TIMES_S = {name: np.arange(_STEP_S * rate) / rate for name, rate in RATES_HZ.items()}

# What wanders, and how many seconds each remembers.
_MEMORIES_S = {
    "breath_rate": 15,
    "breath_depth": 12,
    "mayer_rate": 10,
    "mayer_depth": 25,
    "heart_rate": 150,
    "vessel_tone": 40,
    "ecg": 8,
    "ppg": 10,
    "abp": 30,
}
_MAYER_HZ = 0.1
_VENOUS_MMHG = 15.0
_RUN_OFF_S = 1.7  # the time constant with which the arteries empty
_FINGER_DELAY_S = 0.06  # from the radial artery to the fingertip's PPG


class Heart:
    """One person's heart and its sensors. Each `step` returns the next few seconds of `signals`.

    A signal's samples do not depend on which other signals are asked for.
    """

    def __init__(
        self,
        patient: str,
        seed: Sequence[int],
        start_ns: int,
        signals: Collection[str],
        script: Sequence[Event] = (),
    ) -> None:
        self.time_ns = self._start_ns = start_ns
        self._patient, self._script = patient, script
        random, *noises = np.random.default_rng(seed).spawn(1 + len(RATES_HZ))
        self._random = random
        self._noises = dict(zip(RATES_HZ, noises, strict=True))
        self._shapes = draw_shapes(random)
        self._rhythm = Rhythm(random, script)
        self._drift = Drift([_DRIVE_RATE_HZ * seconds for seconds in _MEMORIES_S.values()], random)
        self._turns = random.random((2, 1))
        self._breath_hz = random.uniform(0.2, 0.3)
        self._arrival_s = random.uniform(0.19, 0.28)
        # The size of breathing, of wander and of the sensor's own noise in each baseline.
        self._baselines = {
            "ecg": random.uniform([0.015, 0.015, 0.006], [0.05, 0.04, 0.016]),
            "ppg": random.uniform([0.03, 0.02, 0.002], [0.09, 0.05, 0.006]),
            "abp": random.uniform([1.0, 0.8, 0.1], [2.5, 1.5, 0.2]),
        }
        self._stored_mmhg = np.array([random.uniform(68, 86)])
        ejection = np.zeros(round(TAIL_S * RATES_HZ["abp"]))
        add_beat(ejection, RATES_HZ["abp"], self._shapes["ejection"], NORMAL, LEAD_S, 1.0, 1.0, 0.0)
        lost_a_beat_mmhg = self._stored_mmhg[0] * self._rhythm.resting_interval_s / _RUN_OFF_S
        self._ejection_mmhg = float(lost_a_beat_mmhg / ejection.sum())

        # Beats are added here, and reach past the end of the step into the next.
        self._signals = [name for name in RATES_HZ if name in signals]
        rates_hz = {name: RATES_HZ[name] for name in self._signals}
        rates_hz |= {"ejection": RATES_HZ["abp"]} if "abp" in signals else {}
        self._canvases = {
            name: (np.zeros(round((_STEP_S + LEAD_S + TAIL_S) * rate_hz)), rate_hz)
            for name, rate_hz in rates_hz.items()
        }

    def step(self) -> list[Frame]:
        drives = self._drives()
        begin_s = (self.time_ns - self._start_ns) / SECOND
        felt = np.array([drives[name] for name in ("breath", "mayer", "heart_rate", "vessel_tone")])
        while (ahead_s := self._rhythm.next.time_s - LEAD_S - begin_s) < _STEP_S:
            breath, mayer, wander, tone = felt[:, round(ahead_s * _DRIVE_RATE_HZ)].tolist()
            self._draw(self._rhythm.next, ahead_s + LEAD_S, breath, mayer, tone)
            self._rhythm.advance(breath, mayer, wander)
        frames: list[Frame] = [self._sense(name, drives) for name in self._signals]
        self.time_ns += _STEP_S * SECOND
        return frames

    def _drives(self) -> dict[str, Values]:
        drives = dict(zip(_MEMORIES_S, self._drift.advance(len(_DRIVE_TIMES_S) - 1), strict=True))
        rates_hz = np.array([[self._breath_hz], [_MAYER_HZ]]) * np.exp(
            [0.12 * drives["breath_rate"], 0.2 * drives["mayer_rate"]]
        )
        turns = self._turns + (rates_hz.cumsum(axis=1) - rates_hz) / _DRIVE_RATE_HZ
        self._turns = turns[:, -1:] % 1
        depths = np.exp([0.25 * drives["breath_depth"], 0.4 * drives["mayer_depth"]])
        drives["breath"], drives["mayer"] = depths * np.sin(2 * np.pi * turns)
        return drives

    def _draw(self, beat: Beat, time_s: float, breath: float, mayer: float, tone: float) -> None:
        electrical, mechanical, timing, form = self._random.standard_normal(4).tolist()
        # Bazett: the QT interval, like the ejection, grows with the root of the cycle.
        stretch = math.sqrt(min(beat.interval_s, 1.5) / 0.85)
        size = math.exp((0.3 if beat.kind == FIBRILLATING else 0.015) * electrical)
        stroke = beat.stroke * math.exp(0.025 * mechanical - 0.04 * breath)
        # A pulse travels faster when the pressure is high, and an ectopic beat ejects late.
        delay_s = 0.004 * breath - 0.002 * mayer - 0.003 * tone + 0.002 * timing
        pulse_s = time_s + self._arrival_s + delay_s + (0.04 if beat.kind != NORMAL else 0)
        artery_s = pulse_s - _FINGER_DELAY_S
        places = {
            "ecg": (time_s, size),
            "ppg": (pulse_s, stroke * math.exp(-0.08 * tone - 0.03 * mayer)),
            "abp": (artery_s, stroke),
            "ejection": (artery_s, stroke * self._ejection_mmhg),
        }
        turn = breath + 0.3 * form
        for name, (canvas, rate_hz) in self._canvases.items():
            add_beat(canvas, rate_hz, self._shapes[name], beat.kind, *places[name], stretch, turn)

    def _finished(self, name: str) -> Values:
        """Take this step's samples off a canvas."""
        canvas, rate_hz = self._canvases[name]
        count = round(_STEP_S * rate_hz)
        values = canvas[:count].copy()
        canvas[:-count] = canvas[count:]
        canvas[-count:] = 0
        return values

    def _sense(self, name: str, drives: dict[str, Values]) -> Waveform:
        values, times_s = self._finished(name), _SAMPLE_TIMES_S[name]
        breathing, wander, noise = self._baselines[name]
        baseline = breathing * drives["breath"] + wander * drives[name]
        values += np.interp(times_s, _DRIVE_TIMES_S, baseline)
        values += self._noises[name].normal(0, noise, len(values))
        if name == "abp":
            # A two-element Windkessel: each ejection fills the arteries, and they drain steadily.
            stored = self._finished("ejection")[None]
            leaky_sum(stored, np.exp([-1 / (_RUN_OFF_S * RATES_HZ[name])]), self._stored_mmhg)
            values += _VENOUS_MMHG + stored[0]
        elif name == "ecg":
            for event in self._script:
                if event.kind == "lead-off":
                    times_ns = self.time_ns - self._start_ns + np.rint(times_s * SECOND)
                    values[(event.at_ns <= times_ns) & (times_ns < event.end_ns)] = 0
        samples = np.rint(values / _GAINS[name]).astype(np.int16)
        return Waveform(self._patient, name, self.time_ns, RATES_HZ[name], samples, _GAINS[name])
