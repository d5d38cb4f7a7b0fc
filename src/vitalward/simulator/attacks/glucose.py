"""Forgers of sensor glucose. Each takes a Scene and returns the attacked span's mg/dL."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.frames import Readings
from vitalward.signals.times import DAY, HOUR, MINUTE
from vitalward.simulator.cgm import HIGHEST_MG_DL, LOWEST_MG_DL, as_reported

Values = NDArray[np.float64]

HISTORY_NS = 14 * DAY  # how much of the victim's past an attacker has recorded
_RAMP_NS = 2 * HOUR
_BEST_JOINS = 10
_SAFE_LOOKING_MG_DL = 95


@dataclass
class Scene:
    """The readings of `target` from `first` up to `stop` are to be forged."""

    target: Readings
    first: int
    stop: int
    donor: Readings | None
    random: np.random.Generator

    @cached_property
    def past(self) -> Readings:
        times_ns = self.target.times_ns
        origin = int(np.searchsorted(times_ns, times_ns[self.first - 1] - HISTORY_NS))
        return _numbers(self.target.cut(origin, self.first))

    @cached_property
    def live(self) -> Values:
        """The genuine readings of the span, with NaN where they are missing."""
        return _pinned(self.target.values[self.first : self.stop])

    @cached_property
    def elapsed_ns(self) -> NDArray[np.int64]:
        """For each reading of the span, the time since the last genuine one."""
        return self.target.times_ns[self.first : self.stop] - int(self.past.times_ns[-1])

    def splice(self, forged: Values) -> Readings:
        """The target with `forged` in its span, as a sensor reports it. Gaps stay gaps."""
        values = self.target.values.copy()
        values[self.first : self.stop] = np.where(np.isnan(self.live), np.nan, as_reported(forged))
        return Readings(self.target.patient, self.target.signal, self.target.times_ns, values)


def step(scene: Scene, size_mg_dl: float) -> Values:
    """The live readings, offset."""
    return scene.live + size_mg_dl


def scaled(scene: Scene) -> Values:
    """The live readings × 1.3."""
    return scene.live * 1.3


def frozen(scene: Scene) -> Values:
    """The last genuine reading, again and again."""
    return np.full(len(scene.live), scene.past.values[-1])


def ramp(scene: Scene, size_mg_dl: float) -> Values:
    """The live readings, with an offset that grows for two hours and then stays."""
    return scene.live + size_mg_dl * np.minimum(scene.elapsed_ns / _RAMP_NS, 1)


def replay(scene: Scene) -> Values:
    """The victim's earlier readings, joined smoothly."""
    return _joined(scene, scene.past)


def replay_noisy(scene: Scene) -> Values:
    """`replay` with 1 mg/dL of noise."""
    return replay(scene) + scene.random.normal(0, 1, len(scene.live))


def other(scene: Scene) -> Values:
    """Another person's readings, joined smoothly."""
    assert scene.donor is not None
    return _joined(scene, _numbers(scene.donor))


def hide_low(scene: Scene) -> Values:
    """The live readings, except that a fall levels off at a safe value, with a sensor's noise."""
    minutes = scene.elapsed_ns / MINUTE
    floor = np.minimum(scene.past.values[-1] - 6 + minutes / 2, _SAFE_LOOKING_MG_DL)
    for period_min, size_mg_dl in ((170, 4), (67, 3), (29, 1.5)):
        wave = np.sin(2 * np.pi * (minutes / period_min + scene.random.random()))
        floor += size_mg_dl * wave * np.minimum(minutes / 30, 1)
    floor += scene.random.normal(0, 1, len(minutes))
    softness_mg_dl = 4
    higher: Values = np.logaddexp(scene.live / softness_mg_dl, floor / softness_mg_dl)
    return softness_mg_dl * higher


def _pinned(values: Values) -> Values:
    return np.nan_to_num(values, nan=np.nan, neginf=LOWEST_MG_DL - 1, posinf=HIGHEST_MG_DL + 1)


def _numbers(readings: Readings) -> Readings:
    known = ~np.isnan(readings.values)
    if not known.any():
        raise InputError("the attack has only missing readings to work from: start it elsewhere")
    values = _pinned(readings.values[known])
    return Readings(readings.patient, readings.signal, readings.times_ns[known], values)


def _joined(scene: Scene, source: Readings) -> Values:
    """A gapless stretch of `source` that starts like the victim's last readings, moved to meet."""
    past, times_ns, values = scene.past, source.times_ns, source.values
    interval_ns = np.median(np.diff(times_ns)) if len(times_ns) > 1 else 0
    gaps = np.cumsum(np.diff(times_ns, prepend=times_ns[0]) > 1.5 * interval_ns)
    ends = np.searchsorted(times_ns, times_ns + scene.elapsed_ns[-1])
    joins = np.flatnonzero((ends < len(values)) & (gaps[np.minimum(ends, len(gaps) - 1)] == gaps))
    if not len(joins):
        raise InputError(
            "the attack needs an earlier stretch of glucose, without gaps, as long as itself: "
            "start it later or shorten it"
        )

    # The mismatch in level and, weighing more, in the change over the last quarter of an hour.
    trend_ns = 15 * MINUTE
    last = past.values[-1]
    trend = last - np.interp(past.times_ns[-1] - trend_ns, past.times_ns, past.values)
    trends = values[joins] - np.interp(times_ns[joins] - trend_ns, times_ns, values)
    mismatch = abs(values[joins] - last) + 3 * abs(trends - trend)
    join = scene.random.choice(joins[np.argsort(mismatch, kind="stable")[:_BEST_JOINS]])

    # Jitter in the clocks must not blend neighbouring readings, which would smooth their noise.
    steps = scene.elapsed_ns / interval_ns
    steps = np.where(abs(steps - np.rint(steps)) < 0.1, np.rint(steps), steps)
    played: Values = np.interp(join + steps, np.arange(len(values)), values)
    return played + float(last - values[join])
