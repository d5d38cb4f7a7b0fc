"""What the adversary may choose, as ranges of named parameters, and the day that a choice makes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vitalward.assurance.falsification.gradient import day_gradient
from vitalward.assurance.loop import days
from vitalward.assurance.loop.closed import Loop, Trace
from vitalward.assurance.loop.days import Values
from vitalward.errors import InputError, suggest
from vitalward.simulator.diabetes import STEP_MIN, STEP_NS

Range = tuple[float, float]

_MEALS = ("meal1", "meal2", "meal3")
_NUDGE = 1e-4
ATTACK_MG_DL = (-40.0, 40.0)
# By the end of a parameter's name: the values that the equations can take.
_POSSIBLE = {
    "start_mg_dl": (20, 600),
    "attack_mg_dl": (-400, 400),
    "sensitivity": (0.1, 10),
    "sensor_gain": (0.1, 10),
    "_effort": (0, 1),
    "_counted": (0, 10),
    "_g": (0, 500),
    "_u": (0, 100),
}


def usual_ranges(steps: int) -> dict[str, Range]:
    """Times are in hours from the start. Each meal has its own third of the run."""
    hours = steps * STEP_MIN / 60
    ranges = {
        "start_mg_dl": days.START_MG_DL,
        "start_bolus_u": (0.0, 0.5),
        "sensitivity": (0.8, 1.2),
        "sensor_gain": (0.9, 1.1),
    }
    for place, meal in enumerate(_MEALS):
        ranges[f"{meal}_at_h"] = place * hours / 3, (place + 0.75) * hours / 3
        ranges[f"{meal}_g"] = 0.0, 90.0
        ranges[f"{meal}_counted"] = 0.7, 1.2
    return ranges | {
        "extra_bolus_at_h": (0.0, hours),
        "extra_bolus_u": (0.0, 0.5),
        "exercise_at_h": (0.0, hours),
        "exercise_min": (0.0, 60.0),
        "exercise_effort": (0.0, 1.0),
        "attack_at_h": (0.0, hours),
        "attack_min": (0.0, 240.0),
        "attack_mg_dl": (0.0, 0.0),
    }


@dataclass(frozen=True)
class Scenarios:
    """A loop under every choice of the adversary: a `search.System`."""

    loop: Loop
    steps: int
    ranges: Mapping[str, Range]

    @classmethod
    def of(cls, loop: Loop, duration_ns: int, vary: Mapping[str, Range]) -> "Scenarios":
        steps = duration_ns // STEP_NS
        usual = usual_ranges(steps)
        for name, (low, high) in vary.items():
            if name not in usual:
                raise InputError(f"there is no parameter {name[:40]!r}; {suggest(name, usual)}")
            run_min = steps * STEP_MIN
            limits = _POSSIBLE | {"_at_h": (0, run_min / 60), "_min": (0, math.inf)}
            least, most = next(limit for end, limit in limits.items() if name.endswith(end))
            if not least <= low <= high <= most or math.isinf(high):
                raise InputError(
                    f"{name} cannot be {low:g}:{high:g}; go up, within {least}:{most:g}"
                )
        scenarios = cls(loop, steps, usual | dict(vary))
        if not scenarios.size:
            raise InputError("every parameter is held, so there is nothing to search: free one")
        return scenarios

    @cached_property
    def free(self) -> list[str]:
        return [name for name, (low, high) in self.ranges.items() if low < high]

    @property
    def size(self) -> int:
        return len(self.free)

    def values(self, points: Values) -> dict[str, Values]:
        """Each parameter's value at each point, of shape (point, 1)."""
        shares = dict(zip(self.free, points.T[:, :, None], strict=True))
        held = np.zeros((len(points), 1))
        return {
            name: low + (high - low) * shares.get(name, held)
            for name, (low, high) in self.ranges.items()
        }

    def days(self, points: Values) -> Values:
        v, step = self.values(points), np.arange(self.steps)
        day = np.tile(days.plain_day(self.steps), (len(points), 1, 1))

        def during(event: str, minutes: Values | int) -> Values:
            """The share of each step that it covers, which is continuous in its time."""
            first = v[f"{event}_at_h"] * 60 / STEP_MIN
            overlap = np.minimum(first + minutes / STEP_MIN - step, 1) - np.maximum(first - step, 0)
            return np.asarray(np.maximum(overlap, 0))

        for meal in _MEALS:
            grams = v[f"{meal}_g"] * (step == np.rint(v[f"{meal}_at_h"] * 60 / STEP_MIN))
            day[:, :, days.CARBS] += grams
            day[:, :, days.ANNOUNCED] += grams * v[f"{meal}_counted"]
        extra_u = v["extra_bolus_u"] * during("extra_bolus", STEP_MIN)
        day[:, :, days.EXTRA_BOLUS] = extra_u + v["start_bolus_u"] * (step == 0)
        effort = day[:, :, days.EFFORT] = v["exercise_effort"] * during(
            "exercise", v["exercise_min"]
        )
        day[:, :, days.SENSITIVITY] = v["sensitivity"] * days.sensitivity(self.loop.patient, effort)
        day[:, :, days.GAIN] = v["sensor_gain"]
        day[:, :, days.OFFSET] = v["attack_mg_dl"] * during("attack", v["attack_min"])
        day[:, :1, days.START] = v["start_mg_dl"]
        return day

    def run(self, point: Values) -> Trace:
        return self.loop.run(self.days(point[None])[0])

    def gradient(self, point: Values, run: Trace, slopes: dict[str, Values]) -> tuple[Values, int]:
        """A meal falls on a whole step, so its time has no gradient."""
        by_cell, price = day_gradient(self.loop, run, slopes)
        smooth = np.diag([not (n.startswith("meal") and n.endswith("_at_h")) for n in self.free])
        changes = self.days(point + _NUDGE * smooth) - run.day
        return np.einsum("pkc,kc->p", changes, by_cell) / _NUDGE, price


@dataclass(frozen=True)
class Habits:
    """A loop under days from the patient's Markov chain, with its rare sequences favoured.

    A point only seeds the draw, so this system is for random search.
    """

    loop: Loop
    steps: int
    size = 1

    def draw(self, point: Values) -> tuple[Values, float]:
        random = np.random.default_rng(point.view(np.uint64))
        return days.drawn_day(self.loop.patient, self.steps, random, favour_rare=True)

    def run(self, point: Values) -> Trace:
        return self.loop.run(self.draw(point)[0])

    def gradient(self, point: Values, run: Trace, slopes: dict[str, Values]) -> tuple[Values, int]:
        return np.zeros(1), 0
