"""The insulin loop linearised along a trace, and a cost's gradient in every cell of the day."""

import copy
import math
from collections import deque
from typing import Any

import numpy as np

from vitalward.assurance.falsification.costate import sweep, transitions
from vitalward.assurance.loop import days, plant
from vitalward.assurance.loop.closed import LOGGED, TREND_STEPS, TRENDS_AHEAD, Loop, Trace
from vitalward.assurance.loop.controllers import ask
from vitalward.assurance.loop.days import ANNOUNCED, CARBS, DAY_COLUMNS, Values
from vitalward.assurance.loop.plant import BASAL, BOLUS, READING, STATES
from vitalward.simulator.cgm import HIGHEST_MG_DL, LOWEST_MG_DL
from vitalward.simulator.diabetes import STEP_MIN
from vitalward.simulator.metabolism import (
    EATING_MG_PER_MIN,
    GLUCOSE_STATES,
    GP,
    GS,
    MEAL,
    PLATE,
    PMOL_PER_U,
    Q1,
    Q2,
    S1,
)

# Wide enough to see through a pump's steps of 0.05 U.
_READING_PROBE_MG_DL = 3.0
_CARBS_PROBE = 0.1
_MEMORY_PROBE = 1e-4
# A difference this many times that of the other side is a jump, not a slope.
_JUMP = 3.0
# Each number of memory costs a simulation's worth of calls.
MOST_MEMORY = 32
_SLOPES_A_STEP = 4 * STEP_MIN  # Runge–Kutta, by the minute


def day_gradient(loop: Loop, trace: Trace, slopes: dict[str, Values]) -> tuple[Values, int]:
    """The gradient of a cost with these `slopes` in the signals, and its price in simulations.

    The price is 1 for the backward sweep, and as many simulations as would call the controller or
    the equations, whichever is more, as often as linearising did.
    """
    gradient = np.zeros_like(trace.day)
    rows = 1 + max((int(np.flatnonzero(s)[-1]) for s in slopes.values() if s.any()), default=0)
    log, body = trace.log[:rows], loop.patient.physiology
    pump, calls = _linearise_controller(loop, log)

    # Each quantity is a row of derivatives in: the body, the memory, then the day's columns.
    states = STATES + pump.shape[1] - 2
    unit = np.broadcast_to(np.eye(states + DAY_COLUMNS), (rows, *[states + DAY_COLUMNS] * 2))
    logged = np.zeros((rows, plant.LOG_COLUMNS, states + DAY_COLUMNS))
    logged[:, :DAY_COLUMNS] = unit[:, states:]
    logged[:, READING, GS] = log[:, days.GAIN] / body.vg
    logged[:, READING, states + days.GAIN] = trace.states[:rows, GS] / body.vg
    logged[:, READING, states + days.OFFSET] = 1
    logged[(log[:, READING] < LOWEST_MG_DL) | (log[:, READING] > HIGHEST_MG_DL), READING] = 0
    answer = pump @ np.hstack([logged[:, [READING, ANNOUNCED]], unit[:, STATES:states]])
    logged[:, [BASAL, BOLUS]] = answer[:, :2]

    by_column, direct = np.zeros_like(log), np.zeros((rows, states + DAY_COLUMNS))
    for name, slope in slopes.items():
        if name == "glucose":
            direct[:, GP] = slope[:rows] / body.vg
        elif name == "predicted":
            by_column[:, READING] += (1 + TRENDS_AHEAD) * slope[:rows]
            earlier = np.maximum(np.arange(rows) - TREND_STEPS, 0)
            np.subtract.at(by_column[:, READING], earlier, TRENDS_AHEAD * slope[:rows])
        elif name in LOGGED:
            by_column[:, LOGGED[name]] += slope[:rows]
    direct += np.einsum("kc,kcv->kv", by_column, logged)

    total = sweep(np.hstack([_body_steps(loop, trace, logged[:-1]), answer[:-1, 2:]]), direct)
    gradient[:rows] = total[:, states:]
    start = total[0, GLUCOSE_STATES] @ trace.states[0, GLUCOSE_STATES]
    gradient[0, days.START] = start / log[0, days.START]
    equations = (plant.JACOBIAN_COLUMNS + 1) * rows / _SLOPES_A_STEP
    return gradient, 1 + math.ceil(max(calls, equations) / len(trace.log))


def _body_steps(loop: Loop, trace: Trace, logged: Values) -> Values:
    """The derivatives of the body after each step, given those of the step's log."""
    steps, _, columns = logged.shape
    jacobians = np.zeros((steps, STATES, plant.JACOBIAN_COLUMNS))
    plant.linearise(loop.bodies, trace.states, trace.log, jacobians)
    minute = transitions(jacobians, 1.0)

    v = np.zeros((steps, plant.JACOBIAN_COLUMNS, columns))
    v[:, :STATES] = np.eye(STATES, columns)
    held = [plant.BY_BASAL, plant.BY_SENSITIVITY, plant.BY_EFFORT]
    v[:, held] = logged[:, [BASAL, days.SENSITIVITY, days.EFFORT]]
    eats = trace.log[:steps, CARBS] > 0
    v[eats, MEAL] = v[eats, Q1] + v[eats, Q2]
    v[:, PLATE] += 1_000 * logged[:, CARBS]
    units = logged[:, BOLUS] + logged[:, days.EXTRA_BOLUS]
    v[:, S1] += units * PMOL_PER_U / loop.patient.physiology.weight_kg
    plate_mg = trace.states[:steps, PLATE] + 1_000 * trace.log[:steps, CARBS]
    for bites in range(1, STEP_MIN + 1):
        # Only the last bite depends on the size of the meal.
        bite = v[:, PLATE] * (plate_mg < bites * EATING_MG_PER_MIN)[:, None]
        v[:, plant.BY_BITE] = bite
        v[:, PLATE] -= bite
        v[:, MEAL] += bite
        v = minute @ v
    return v[:, :STATES]


def _linearise_controller(loop: Loop, log: Values) -> tuple[Values, int]:
    """At each step, (basal, bolus, memory) in (reading, announced, memory); and the calls made."""
    therapy, seen = loop.patient.therapy, log[:, [READING, ANNOUNCED]].tolist()
    controller, earlier, doses = loop.controller(), [], []
    for step, (reading, carbs_g) in enumerate(seen):
        earlier.append(_clone(controller))
        doses.append(ask(controller, step, reading, carbs_g, therapy))
    earlier.append(controller)
    memory, calls = _Memory(earlier), len(seen)

    def probe(step: int, reading: float, carbs_g: float, stored: Values | None = None) -> Values:
        nonlocal calls
        calls += 1
        clone = _clone(earlier[step])
        if stored is not None:
            memory.write(clone, stored)
        dose = ask(clone, step, reading, carbs_g, therapy) or log[step, [BASAL, BOLUS]]
        return np.array([*dose, *memory.read(clone)])

    jacobians = np.zeros((len(seen), 2 + memory.size, 2 + memory.size))
    for step, (reading, carbs_g) in enumerate(seen):
        at = np.array([*log[step, [BASAL, BOLUS]], *memory.read(earlier[step + 1])])
        for column, (more, grams) in enumerate(
            [(_READING_PROBE_MG_DL, 0), (0, _CARBS_PROBE * carbs_g)]
        ):
            if width := more + grams:
                up = probe(step, reading + more, carbs_g + grams) - at
                down = at - probe(step, reading - more, carbs_g - grams)
                gentler = np.where(abs(up) < abs(down), up, down)
                is_slope = np.maximum(abs(up), abs(down)) <= _JUMP * abs(gentler)
                jacobians[step, :, column] = np.where(is_slope, (up + down) / 2, gentler) / width
        stored = np.array(memory.read(earlier[step]))
        for i, nudge in enumerate(_MEMORY_PROBE * np.eye(memory.size)):
            change = probe(step, reading, carbs_g, stored + nudge) - at
            jacobians[step, :, 2 + i] = change / _MEMORY_PROBE
    return np.nan_to_num(jacobians, posinf=0, neginf=0), calls


def _clone(controller: Any) -> Any:
    """A copy that can be asked without changing the original's own attributes."""
    clone = copy.copy(controller)
    for name, value in getattr(clone, "__dict__", {}).items():
        if isinstance(value, np.ndarray | list | deque | dict | set):
            vars(clone)[name] = copy.copy(value)
    return clone


def _numbers(value: Any) -> Any:
    """A float, an array of floats or a torch tensor as an array, and anything else as NaN."""
    value = value.detach().numpy() if hasattr(value, "new_tensor") else value
    is_real = isinstance(value, float | np.ndarray) and np.asarray(value).dtype.kind == "f"
    return np.asarray(value if is_real else math.nan)


class _Memory:
    """A controller's state: those of its attributes that are numbers and change in a run."""

    def __init__(self, over_time: list[Any]) -> None:
        self._names: list[str] = []
        self.size = 0
        for name in getattr(over_time[0], "__dict__", {}):
            values = [_numbers(vars(controller).get(name)) for controller in over_time]
            if (
                len({value.shape for value in values}) == 1
                and values[0].size + self.size <= MOST_MEMORY
                and np.isfinite(values).all()
                and np.ptp(np.array(values), axis=0).any()
            ):
                self._names.append(name)
                self.size += values[0].size

    def read(self, controller: Any) -> list[float]:
        return [x for name in self._names for x in _numbers(vars(controller)[name]).flat]

    def write(self, controller: Any, stored: Values) -> None:
        for name in self._names:
            old = _numbers(attribute := vars(controller)[name])
            new, stored = (
                stored[: old.size].reshape(old.shape).astype(old.dtype),
                stored[old.size :],
            )
            vars(controller)[name] = getattr(attribute, "new_tensor", lambda same: same)(new[()])
