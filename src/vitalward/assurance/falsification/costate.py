"""The co-state method of Yaghoubi and Fainekos, on linearisations that hold for a step each."""

import numpy as np

from vitalward.assurance.loop.days import Values


def transitions(jacobians: Values, duration: float) -> Values:
    """What one Runge–Kutta step does to small changes of the state and the held inputs.

    `jacobians` are (step, state, state and input). The result is square: inputs carry over.
    """
    steps, states, columns = jacobians.shape
    rates = np.zeros((steps, columns, columns))
    rates[:, :states] = jacobians * duration
    result = np.eye(columns) + rates / 4
    for order in (3, 2, 1):
        result = np.eye(columns) + rates @ result / order
    return result


def sweep(steps: Values, direct: Values) -> Values:
    """The cost's gradient in each step's state (the co-state) and inputs, from last to first.

    `steps[k]` is how the state after step k depends on the state and inputs before it, and
    `direct[k]` how the cost does. `direct` has one row more, for the end.
    """
    total, states = direct.copy(), steps.shape[1]
    for k in reversed(range(len(steps))):
        total[k] += total[k + 1, :states] @ steps[k]
    return total
