"""Controllers as users write them, good and bad."""

import math
import threading

import numpy as np

from vitalward.simulator import Dose


def proportional(seen):
    rate = seen.therapy.basal_u_per_h * (1 + math.tanh((seen.glucose_mg_dl - 130) / 80))
    return Dose(rate, seen.carbs_g / seen.therapy.carbs_g_per_u)


class Recurrent:
    def __init__(self):
        self.weights = np.random.default_rng(0).normal(0, 0.05, (3, 3)) + 0.8 * np.eye(3)
        self.hidden = np.zeros(3)

    def __call__(self, seen):
        level = (np.clip(seen.glucose_mg_dl, 40, 400) - 130) / 400
        self.hidden = np.tanh(self.weights @ self.hidden + level)
        rate = seen.therapy.basal_u_per_h * (1 + math.tanh(self.hidden.sum()))
        return Dose(rate, seen.carbs_g / seen.therapy.carbs_g_per_u)


trained = Recurrent()
uncopyable = Recurrent()
uncopyable.lock = threading.Lock()


def with_a_closure():
    total = [0.0]

    def controller(seen):
        total[0] += seen.carbs_g
        return Dose(seen.therapy.basal_u_per_h, total[0] / 1_000)

    return controller


def silent_when_high(seen):
    print("thinking")
    return None if seen.glucose_mg_dl > 170 else Dose(seen.therapy.basal_u_per_h)


def raises(seen):
    return Dose(1 / 0)


def exits(seen):
    raise SystemExit(0)


def returns_nan(seen):
    return Dose(math.nan)


def returns_a_number(seen):
    return 1.0


calls = []


def remembers_other_runs(seen):
    calls.append(seen)
    return Dose(len(calls) % 7 / 4)


def interrupted_in_the_100th_hour(seen):
    calls.append(seen)
    if len(calls) == 1_200:
        raise KeyboardInterrupt
    return Dose(seen.therapy.basal_u_per_h)
