"""A patient and a controller, run through a day."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.loop import days, plant
from vitalward.assurance.loop.controllers import ask
from vitalward.assurance.loop.days import ANNOUNCED, DAY_COLUMNS, START, Values
from vitalward.assurance.loop.plant import ACTED, BASAL, BOLUS, READING
from vitalward.errors import InputError
from vitalward.signals.frames import Frame, Readings
from vitalward.simulator.cgm import as_reported
from vitalward.simulator.controllers import BasalBolus, Controller
from vitalward.simulator.metabolism import GLUCOSE_STATES, GP
from vitalward.simulator.person import Person

LOGGED = {
    "reading": READING,
    "basal": BASAL,
    "bolus": BOLUS,
    "acted": ACTED,
    "carbs": days.CARBS,
    "announced": ANNOUNCED,
    "extra_bolus": days.EXTRA_BOLUS,
    "exercise": days.EFFORT,
    "attack": days.OFFSET,
}
SIGNALS = ("glucose", "predicted", "scheduled_basal", *LOGGED)

# `predicted` carries the trend of the last 15 minutes on for 30.
TREND_STEPS, TRENDS_AHEAD = 3, 2

# Fills in the controller's columns of one step of the logs, which are (run, step, column).
Pump = Callable[[Values, int], None]


def named_signals(log: Any, glucose: Any, scheduled_basal: Any) -> dict[str, Any]:
    """What requirements speak of, for one run or many. `glucose` is the truth, in plasma."""
    reading = log[..., READING]
    earlier = reading[..., np.maximum(np.arange(log.shape[-2]) - TREND_STEPS, 0)]
    return {
        "glucose": glucose,
        "predicted": reading + TRENDS_AHEAD * (reading - earlier),
        "scheduled_basal": scheduled_basal,
        **{name: log[..., column] for name, column in LOGGED.items()},
    }


@dataclass(frozen=True)
class Trace:
    """One run. A row of `states` is the body just before that row of `log` takes effect."""

    patient: Person
    log: Values
    states: Values

    @property
    def day(self) -> Values:
        return self.log[:, :DAY_COLUMNS]

    @property
    def times_ns(self) -> NDArray[np.int64]:
        return days.times_ns(len(self.log))

    @cached_property
    def signals(self) -> dict[str, Values]:
        glucose = self.states[:, GP] / self.patient.physiology.vg
        scheduled = np.full(len(glucose), self.patient.therapy.basal_u_per_h)
        return named_signals(self.log, glucose, scheduled)

    def frames(self, patient: str) -> list[Frame]:
        """What the sensor and the pump would have sent."""
        sent = {
            "glucose": as_reported(self.log[:, READING]),
            "basal": self.log[:, BASAL].round(3),
            "bolus": (self.log[:, BOLUS] + self.log[:, days.EXTRA_BOLUS]).round(2),
            "carbs": self.log[:, ANNOUNCED].round(),
        }
        frames: list[Frame] = []
        for name, values in sent.items():
            kept = (values > 0) | (name in ("glucose", "basal"))
            if kept.any():
                frames.append(Readings(patient, name, self.times_ns[kept], values[kept]))
        return frames


def simulate(
    patients: Sequence[Person], bodies: Any, their_days: Values, pump: Pump, whole: bool = True
) -> list[Trace]:
    """Run each patient through their day, all in step. `bodies` are `plant.bodies_of` them."""
    runs, steps, _ = their_days.shape
    logs, states = np.zeros((runs, steps, plant.LOG_COLUMNS)), np.zeros((runs, steps, plant.STATES))
    logs[:, :, :DAY_COLUMNS] = their_days
    states[:, 0] = bodies["fasting"]
    above_fasting = their_days[:, 0, START] / bodies["fasting_mg_dl"]
    states[:, 0, GLUCOSE_STATES] *= above_fasting[:, None]
    for step in range(steps):
        plant.reach(bodies, states, logs, step, whole)
        pump(logs, step)
    return [Trace(*run) for run in zip(patients, logs, states, strict=True)]


@dataclass(frozen=True)
class Loop:
    """`controller` makes a fresh controller for each run. Nobody eats to treat a low."""

    patient: Person
    controller: Callable[[], Controller] = BasalBolus
    whole_readings: bool = True

    @cached_property
    def bodies(self) -> Any:
        return plant.bodies_of([self.patient])

    def run(self, day: Values) -> Trace:
        controller, therapy = self.controller(), self.patient.therapy
        basal_u_per_h = therapy.basal_u_per_h

        def pump(logs: Values, step: int) -> None:
            nonlocal basal_u_per_h
            row = logs[0, step]
            dose = ask(controller, step, row.item(READING), row.item(ANNOUNCED), therapy)
            if dose is not None:
                basal_u_per_h, row[BOLUS] = dose
                row[ACTED] = 1
            row[BASAL] = basal_u_per_h

        return simulate([self.patient], self.bodies, day[None], pump, self.whole_readings)[0]

    def confirm(self, trace: Trace) -> Trace:
        """Run its day again. A controller that remembers other runs makes them all worthless."""
        if not np.allclose(self.run(trace.day).log, trace.log):
            raise InputError(
                "the controller answered differently when the same day was run again: keep its "
                "state in an object and not in the module or a closure, and seed any randomness "
                "when the object is made"
            )
        return trace
