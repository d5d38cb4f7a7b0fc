"""When a heart beats, from where, and how hard."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vitalward.signals.times import SECOND
from vitalward.simulator.script import Event, under_way
from vitalward.simulator.shapes import FIBRILLATING, NORMAL, VENTRICULAR

# For each arrhythmia: beats a minute, the kind of beat, and the intervals' relative scatter.
_ARRHYTHMIAS = {
    "ventricular-fibrillation": (300, FIBRILLATING, 0.15),
    "ventricular-tachycardia": (175, VENTRICULAR, 0.015),
    "tachycardia": (160, NORMAL, 0.012),
    "bradycardia": (32, NORMAL, 0.025),
}
_EXERCISE_RISE_PER_MIN = 40
_EXERCISE_LAG_S = 40
_SCRIPTED_ECTOPY = 0.2
_VENTRICULAR_STROKE = 0.45


class Beat(NamedTuple):
    """`interval_s` is the time since the beat before; `stroke` is 1 for a resting beat's volume."""

    time_s: float
    kind: int
    interval_s: float
    stroke: float


class Rhythm:
    """A sinus node swayed by breathing and the baroreflex, an ectopic focus, and a script."""

    def __init__(self, random: np.random.Generator, script: Sequence[Event]) -> None:
        self._random, self._script = random, script
        self.resting_interval_s = 60 / random.uniform(58, 88)
        # The share by which breathing, Mayer waves, slow wander and chance each move an interval.
        self._sways = random.uniform([0.02, 0.012, 0.02, 0.008], [0.05, 0.03, 0.04, 0.016]).tolist()
        self._ectopy = random.choice([0, random.uniform(0.001, 0.01)])
        self._coupling = random.uniform(0.58, 0.7)
        self._effort = 0.0
        self._pause_s = 0.0
        first_s = 0.5 + self.resting_interval_s * random.random()
        self.next = self._beat(first_s - self.resting_interval_s, self.resting_interval_s, NORMAL)

    def advance(self, breath: float, mayer: float, wander: float) -> None:
        """Replace `next` with the beat after it. The drives are those at its time, about ±1."""
        last = self.next
        events = under_way(self._script, last.time_s * SECOND)
        chance = self._random.standard_normal()
        gap = ("exercise" in events) - self._effort
        self._effort -= gap * math.expm1(-last.interval_s / _EXERCISE_LAG_S)

        by_breath, by_mayer, by_wander, by_chance = self._sways
        sway = by_mayer * mayer - by_breath * breath + by_wander * wander + by_chance * chance
        rate = 60 / self.resting_interval_s + _EXERCISE_RISE_PER_MIN * self._effort
        interval_s, kind = 60 / rate * math.exp(sway * (1 - self._effort / 2)), NORMAL
        ectopy = _SCRIPTED_ECTOPY if "ectopy" in events else self._ectopy
        pause_s, self._pause_s = self._pause_s, 0.0
        if name := next((name for name in _ARRHYTHMIAS if name in events), None):
            rate, kind, scatter = _ARRHYTHMIAS[name]
            interval_s = 60 / rate * math.exp(scatter * (chance - breath) + sway / 4)
        elif pause_s:
            interval_s += pause_s
        elif self._random.random() < ectopy:
            # The sinus node keeps its time, so the beat after an early one is as much late.
            self._pause_s = (1 - self._coupling) * interval_s
            interval_s, kind = interval_s - self._pause_s, VENTRICULAR
        self.next = self._beat(last.time_s, interval_s, kind)

    def _beat(self, last_s: float, interval_s: float, kind: int) -> Beat:
        while arrest := under_way(self._script, (last_s + interval_s) * SECOND).get("asystole"):
            interval_s = arrest.end_ns / SECOND - last_s + 0.01
        stroke = _filling(interval_s) / _filling(self.resting_interval_s)
        share = {NORMAL: 1, VENTRICULAR: _VENTRICULAR_STROKE, FIBRILLATING: 0}[kind]
        return Beat(last_s + interval_s, kind, interval_s, stroke * share)


def _filling(interval_s: float) -> float:
    """How full the ventricle is: it fills quickly at first, once the last beat has ended."""
    return -math.expm1(-max(interval_s - 0.15, 0) / 0.35)
