"""A person with type 1 diabetes: their body, days, sensor and pump, in a loop with a controller."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.frames import Frame, Readings
from vitalward.signals.times import DAY, HOUR, MINUTE, NEVER
from vitalward.simulator.cgm import Cgm, as_reported, reported
from vitalward.simulator.controllers import BasalBolus, Controller, Dose, Observation, prescribe
from vitalward.simulator.drift import Drift
from vitalward.simulator.metabolism import Metabolism, draw_physiology
from vitalward.simulator.person import Person
from vitalward.simulator.pump import Pump
from vitalward.simulator.routine import Meal, Routine
from vitalward.simulator.script import Event, under_way

Values = NDArray[np.float64]

SIGNALS = ("glucose", "glucose_reference", "bolus", "basal", "carbs")

STEP_MIN = 5
STEP_NS = STEP_MIN * MINUTE
_MINUTES_NS = np.arange(STEP_MIN + 1) * MINUTE
_WARM_UP_NS = 6 * HOUR  # unseen, so that the first reading already carries earlier meals and doses

_TREAT_BELOW_MG_DL = 70
_TREATMENT_G = 15
_BETWEEN_TREATMENTS_NS = 15 * MINUTE
_METER_ERROR = 0.04
_OWN_BOLUS_ABOVE_MG_DL = 150

_SENSITIVITY_SPREAD = 0.3
SENSITIVITY_MEMORY_MIN = 360
_DAWN_RESISTANCE = 0.12
_DAWN_NS = 6 * HOUR
_AFTER_EXERCISE_MIN = 240

# A scripted low is an overdose, sized so that the sensor first rounds to 53 at the scripted time.
_OVERDOSE_LEAD_NS = 2 * HOUR
_CLEAR_OF_A_LOW_MG_DL = 100
_LARGEST_SNACK_G = 90
_LARGEST_OVERDOSE_U = 300.0
_URGENT_LOW_MG_DL = 53.4999
_STEADY_SENSOR_NS = 20 * MINUTE
_BETWEEN_LOWS_NS = 6 * HOUR


class Diabetes:
    """Each `step` asks the controller once and returns the next five minutes of SIGNALS.

    The script counts from `start_ns`, and so does the grid of readings. Frames begin `history_ns`
    earlier. `body` is the truth that the sensor sees only in part, and `exercising` is
    what no signal tells. `person` is a personal model, in place of one drawn from the seed.
    """

    def __init__(
        self,
        patient: str,
        seed: Sequence[int],
        start_ns: int,
        *,
        script: Sequence[Event] = (),
        history_ns: int = 0,
        interval_ns: int = STEP_NS,
        controller: Controller | None = None,
        person: Person | None = None,
    ) -> None:
        self._patient, self._start_ns, self._script = patient, start_ns, script
        self._first_ns, self._interval_ns = start_ns - history_ns, interval_ns
        self._pump = Pump(controller or BasalBolus(), script)
        self._modes = person.modes if person else None
        body, days, sensor, self._meter = np.random.default_rng(seed).spawn(4)
        self.body = Metabolism(person.physiology if person else draw_physiology(body))
        self._therapy = person.therapy if person else prescribe(self.body.physiology)
        self._routine, self._cgm = Routine(days, person.usage if person else None), Cgm(sensor)
        self._resistance = Drift([SENSITIVITY_MEMORY_MIN / STEP_MIN], body)
        self._chances: list[float] = []  # its coming levels, the next one last
        self._lows = sorted((e for e in script if e.kind == "low"), key=lambda low: low.at_ns)
        self._lows_ns = [low.at_ns for low in self._lows]
        if any(b.at_ns - a.end_ns < _BETWEEN_LOWS_NS for a, b in pairwise(self._lows)):
            raise InputError("a low takes hours to recover from: leave 6h or more between lows")
        self._sensitivity, self._exercised = 1.0, 0.0
        self._sensed_mg_dl = self.body.plasma_mg_dl
        self._treat_from_ns = self._asleep_until_ns = self._exercised_ns = NEVER
        self.exercising = False
        self._basal_told = (math.nan, NEVER)
        self.time_ns = start_ns - math.ceil((history_ns + _WARM_UP_NS) / STEP_NS) * STEP_NS

    def step(self) -> list[Frame]:
        now_ns, elapsed_ns = self.time_ns, self.time_ns - self._start_ns
        meals: list[Meal] = []
        exercising, given = False, None
        if self._lows and self._lows[0].at_ns - elapsed_ns <= _OVERDOSE_LEAD_NS:
            self._asleep_until_ns = self._lows[0].end_ns
            dose, carbs_g = self._overdose(elapsed_ns, self._lows.pop(0).at_ns)
        elif elapsed_ns < self._asleep_until_ns:
            # After an overdose nothing is eaten, noticed or asked of the controller.
            dose, carbs_g = Dose(self._therapy.basal_u_per_h), 0.0
        else:
            meals, exercising = self._routine.during(now_ns, now_ns + STEP_NS)
            exercising |= "exercise" in under_way(self._script, elapsed_ns)
            self._vary_sensitivity(exercising)
            dose, given, carbs_g = self._eat_and_dose(meals, elapsed_ns)

        told = {"bolus": round(dose.bolus_u, 2), "carbs": carbs_g}
        frames = [self._reading(name, now_ns, amount) for name, amount in told.items() if amount]
        if meals or self._script:
            frames += self._finger_sticks(any(meal.finger_stick for meal in meals))
        rate, told_ns = self._basal_told
        if now_ns >= self._first_ns and (dose.basal_u_per_h != rate or now_ns - told_ns >= HOUR):
            frames.append(self._reading("basal", now_ns, dose.basal_u_per_h))
            self._basal_told = (dose.basal_u_per_h, now_ns)

        given, self.exercising = given or dose, exercising
        if given.bolus_u:
            self.body.inject(given.bolus_u)
        sensed = self.body.advance(STEP_MIN, given.basal_u_per_h, self._sensitivity, exercising)
        sensed *= self._cgm.advance(STEP_MIN, steady=self._steady(elapsed_ns))
        self._sensed_mg_dl = float(sensed[-1])
        frames += self._sample(now_ns, sensed)
        self.time_ns += STEP_NS
        return [frame for frame in frames if frame.start_ns >= self._first_ns]

    def _eat_and_dose(self, meals: list[Meal], elapsed_ns: int) -> tuple[Dose, Dose, float]:
        """The dose that the pump logs, the one that it gives, and the grams that are logged."""
        reading = reported(self._sensed_mg_dl)
        carbs_g = sum(meal.announced_g for meal in meals)
        seen = Observation(self.time_ns, reading, carbs_g, self._therapy)
        own_u = 0.0
        for meal in meals:
            own_u += meal.bolus_u * (reading > _OWN_BOLUS_ABOVE_MG_DL)
            if meal.eaten_g:
                self.body.eat(meal.eaten_g)
        logged, given = self._pump.dose(seen, own_u, elapsed_ns)
        if reading < _TREAT_BELOW_MG_DL and self.time_ns >= self._treat_from_ns:
            self.body.eat(_TREATMENT_G)
            carbs_g += _TREATMENT_G
            self._treat_from_ns = self.time_ns + _BETWEEN_TREATMENTS_NS
        return logged, given, carbs_g

    def _vary_sensitivity(self, exercising: bool) -> None:
        """Insulin acts less at dawn, more for hours after exercise, and differently each day."""
        if not self._chances:
            self._chances = self._resistance.advance(DAY // STEP_NS)[0, :0:-1].tolist()
        chance = self._chances.pop()
        if modes := self._modes:
            self._exercised_ns = self.time_ns if exercising else self._exercised_ns
            since_ns = min(self.time_ns - self._exercised_ns, DAY)
            in_mode = float(modes.sensitivity(self.time_ns, since_ns))
            self._sensitivity = in_mode * math.exp(-modes.wander * chance)
            return
        self._exercised += (exercising - self._exercised) * STEP_MIN / _AFTER_EXERCISE_MIN
        dawn = math.cos(2 * math.pi * ((self.time_ns - _DAWN_NS) % DAY) / DAY)
        resistance = _SENSITIVITY_SPREAD * chance + _DAWN_RESISTANCE * dawn - self._exercised
        self._sensitivity = math.exp(-resistance)

    def _steady(self, elapsed_ns: int) -> bool:
        """Near a scripted crossing the sensor's error holds still, so that it crosses only once."""
        return any(
            -2 * STEP_NS <= at_ns - elapsed_ns <= _STEADY_SENSOR_NS for at_ns in self._lows_ns
        )

    def _overdose(self, elapsed_ns: int, crossing_ns: int) -> tuple[Dose, float]:
        """The dose that makes the sensor cross on time, found by bisection, and the grams eaten."""
        steps = range(elapsed_ns, crossing_ns + 1, STEP_NS)
        ahead_min = (crossing_ns - elapsed_ns) / MINUTE
        cgm = copy.deepcopy(self._cgm)
        error = [cgm.advance(STEP_MIN, steady=self._steady(step_ns)) for step_ns in steps][-1][0]
        minutes = np.arange(len(steps) * STEP_MIN + 1)

        def outlook(bolus_u: float) -> Values:
            body = copy.copy(self.body)
            body.state = body.state.copy()
            body.inject(bolus_u)
            return body.advance(len(minutes) - 1, self._therapy.basal_u_per_h, self._sensitivity)

        # Someone who is heading low anyway would cross too early, so they eat first.
        snack_g = 0.0
        while outlook(0)[-1] < _CLEAR_OF_A_LOW_MG_DL and snack_g < _LARGEST_SNACK_G:
            self.body.eat(_TREATMENT_G)
            snack_g += _TREATMENT_G
        too_little, enough = 0.0, _LARGEST_OVERDOSE_U
        while enough - too_little > 1e-6:
            units = (too_little + enough) / 2
            if error * np.interp(ahead_min, minutes, outlook(units)) < _URGENT_LOW_MG_DL:
                enough = units
            else:
                too_little = units
        return Dose(self._therapy.basal_u_per_h, enough), snack_g

    def _finger_sticks(self, before_meal: bool) -> list[Frame]:
        asked_ns = [self._start_ns + e.at_ns for e in self._script if e.kind == "finger-stick"]
        due_ns = {time_ns for time_ns in asked_ns if 0 <= time_ns - self.time_ns < STEP_NS}
        return [
            self._reading(
                "glucose_reference",
                time_ns,
                round(self.body.plasma_mg_dl * self._meter.lognormal(0, _METER_ERROR)),
            )
            for time_ns in sorted(due_ns | {self.time_ns} if before_meal else due_ns)
        ]

    def _sample(self, begin_ns: int, sensed_mg_dl: Values) -> list[Frame]:
        first_ns = max(begin_ns, self._first_ns)
        first_ns += (self._start_ns - first_ns) % self._interval_ns
        if first_ns == begin_ns and self._interval_ns >= STEP_NS:
            return [self._reading("glucose", begin_ns, reported(sensed_mg_dl[0]))]
        times_ns = np.arange(first_ns, begin_ns + STEP_NS, self._interval_ns, dtype=np.int64)
        if not len(times_ns):
            return []
        values = as_reported(np.interp(times_ns - begin_ns, _MINUTES_NS, sensed_mg_dl))
        return [Readings(self._patient, "glucose", times_ns, values)]

    def _reading(self, signal: str, time_ns: int, value: float) -> Frame:
        return Readings(self._patient, signal, np.array([time_ns]), np.array([float(value)]))
