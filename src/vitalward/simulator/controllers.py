"""What decides a virtual patient's insulin: any callable from an Observation to a Dose."""

import math
from collections.abc import Callable
from typing import NamedTuple

from vitalward.signals.times import MINUTE
from vitalward.simulator.cgm import HIGHEST_MG_DL, LOWEST_MG_DL
from vitalward.simulator.metabolism import PMOL_PER_U, Physiology

_TARGET_MG_DL = 120
_CORRECT_ABOVE_MG_DL = 220
_SUSPEND_BELOW_MG_DL = 70
_BETWEEN_CORRECTIONS_NS = 120 * MINUTE
_INSULIN_LIFE_NS = 130 * MINUTE  # the mean time until a bolus acts
_PUMP_STEP_U = 0.05
_LARGEST_BOLUS_U = 25


class Therapy(NamedTuple):
    """The settings that a clinic would prescribe."""

    basal_u_per_h: float
    carbs_g_per_u: float
    correction_mg_dl_per_u: float


class Observation(NamedTuple):
    """The sensor's reading, which is ±inf beyond its range, and the carbs announced just now."""

    time_ns: int
    glucose_mg_dl: float
    carbs_g: float
    therapy: Therapy


class Dose(NamedTuple):
    """A rate that holds until the next observation, and a bolus to give at once."""

    basal_u_per_h: float
    bolus_u: float = 0.0


Controller = Callable[[Observation], Dose]


def prescribe(p: Physiology) -> Therapy:
    """Settings from the glucose that a unit of insulin removes near the fasting state."""
    exposure = PMOL_PER_U / p.weight_kg / p.insulin_clearance / p.vi
    saturation = p.fasting_tissue_mg_kg / (p.km0 + p.fasting_tissue_mg_kg)
    removed_mg_kg = exposure * (p.vmx * saturation + p.kp3)
    return Therapy(
        basal_u_per_h=round(p.basal_u_per_h, 2),
        carbs_g_per_u=removed_mg_kg * p.weight_kg / (1_000 * p.f),
        correction_mg_dl_per_u=removed_mg_kg / (p.vg * (1 + p.k1 / p.k2)),
    )


class BasalBolus:
    """A steady basal rate that stops in a low, a bolus with each meal, and corrections."""

    def __init__(self) -> None:
        self._last_bolus_ns: float = -math.inf
        self._on_board_then_u = 0.0

    def __call__(self, seen: Observation) -> Dose:
        glucose = min(max(seen.glucose_mg_dl, LOWEST_MG_DL), HIGHEST_MG_DL)
        if glucose < _SUSPEND_BELOW_MG_DL and not seen.carbs_g:
            return Dose(0.0)
        since_ns = seen.time_ns - self._last_bolus_ns
        bolus_u = 0.0
        if seen.carbs_g or (glucose > _CORRECT_ABOVE_MG_DL and since_ns >= _BETWEEN_CORRECTIONS_NS):
            on_board_u = self._on_board_then_u * math.exp(-since_ns / _INSULIN_LIFE_NS)
            correction_u = (glucose - _TARGET_MG_DL) / seen.therapy.correction_mg_dl_per_u
            if correction_u > 0:
                correction_u = max(correction_u - on_board_u, 0)
            wanted_u = seen.carbs_g / seen.therapy.carbs_g_per_u + correction_u
            bolus_u = _pumped(min(max(wanted_u, 0), _LARGEST_BOLUS_U))
            self._last_bolus_ns, self._on_board_then_u = seen.time_ns, on_board_u + bolus_u
        return Dose(seen.therapy.basal_u_per_h, bolus_u)


def _pumped(units: float) -> float:
    return round(round(units / _PUMP_STEP_U) * _PUMP_STEP_U, 2)
