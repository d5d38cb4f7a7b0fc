"""The simulator's body and sensor, stepped for many runs at once, and linearised along one.

A log is a day with four more columns: what the sensor reported, and the controller's answer.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vitalward.assurance.loop.days import (
    CARBS,
    DAY_COLUMNS,
    EFFORT,
    EXTRA_BOLUS,
    GAIN,
    OFFSET,
    SENSITIVITY,
    Values,
)
from vitalward.kernel import kernel
from vitalward.simulator.cgm import HIGHEST_MG_DL, LOWEST_MG_DL
from vitalward.simulator.diabetes import STEP_MIN
from vitalward.simulator.metabolism import (
    GS,
    MEAL,
    Metabolism,
    Physiology,
    pass_minute,
    slopes,
    take_in,
)
from vitalward.simulator.person import Person

READING, BASAL, BOLUS, ACTED = range(DAY_COLUMNS, DAY_COLUMNS + 4)
LOG_COLUMNS = ACTED + 1
STATES = MEAL + 1
# What the equations take beside the state, in the order of a Jacobian's last columns.
BY_BITE, BY_BASAL, BY_SENSITIVITY, BY_EFFORT = range(STATES, STATES + 4)
JACOBIAN_COLUMNS = BY_EFFORT + 1

_BODY = np.dtype(
    [*((name, "f8") for name in Physiology._fields), ("steady", "f8", 3), ("fasting", "f8", STATES)]
)
_NUDGE = 1e-6


def bodies_of(patients: Sequence[Person]) -> Any:
    """Records that the equations read as they would a Physiology."""
    bodies = {p: Metabolism(p) for p in {patient.physiology for patient in patients}}
    rows = [(*p, bodies[p].steady, bodies[p].state) for p, *_ in patients]
    return np.array(rows, _BODY)


@kernel
def reach(bodies: Any, states: Values, logs: Values, step: int, whole: bool) -> None:
    """Bring each run from the step before to `step`, and read its sensor.

    A reading beyond the sensor's range is one past the limit.
    """
    scratch = np.empty((3, STATES))
    for run in range(len(bodies)):
        p, x = bodies[run], states[run, step]
        if step:
            row = logs[run, step - 1]
            for i in range(STATES):
                x[i] = states[run, step - 1, i]
            take_in(x, p, row[CARBS], row[BOLUS] + row[EXTRA_BOLUS])
            inputs = row[BASAL], row[SENSITIVITY], row[EFFORT]
            for _ in range(STEP_MIN):
                pass_minute(x, p, (p.steady[0], p.steady[1], p.steady[2]), inputs, scratch)
        row = logs[run, step]
        reading = x[GS] / p.vg * row[GAIN] + row[OFFSET]
        reading = np.rint(reading) if whole else reading
        row[READING] = min(max(reading, LOWEST_MG_DL - 1), HIGHEST_MG_DL + 1)


@kernel
def linearise(bodies: Any, states: Values, log: Values, jacobians: Values) -> None:
    """The equations' Jacobian at the middle of each step of one run, by forward differences."""
    p = bodies[0]
    steady = p.steady[0], p.steady[1], p.steady[2]
    v, rates = np.zeros(JACOBIAN_COLUMNS), np.zeros((2, STATES))
    for step in range(len(jacobians)):
        row = log[step]
        for i in range(STATES):
            v[i] = states[step, i]
        take_in(v, p, row[CARBS], row[BOLUS] + row[EXTRA_BOLUS])
        for i in range(STATES):
            v[i] = (v[i] + states[step + 1, i]) / 2
        v[BY_BASAL], v[BY_SENSITIVITY], v[BY_EFFORT] = row[BASAL], row[SENSITIVITY], row[EFFORT]
        for j in range(-1, JACOBIAN_COLUMNS):  # -1 is the point itself
            was = v[j]
            nudge = _NUDGE * (1 + abs(was)) if j >= 0 else 0.0
            v[j] += nudge
            inputs = v[BY_BASAL], v[BY_SENSITIVITY], v[BY_EFFORT]
            slopes(v, p, steady, inputs, v[BY_BITE], rates[min(j + 1, 1)])
            v[j] = was
            for i in range(STATES if j >= 0 else 0):
                jacobians[step, i, j] = (rates[1, i] - rates[0, i]) / nudge
