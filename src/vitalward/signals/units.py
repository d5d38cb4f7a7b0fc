"""Units as people and devices write them, and their conversion to a signal's own unit."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError

MG_DL_PER_MMOL_L = 18.016

# For each of our units, the units that convert to it and the size of each.
_SIZES: dict[str, dict[str, float]] = {
    "mg/dL": {"mg/dL": 1, "mmol/L": MG_DL_PER_MMOL_L},
    "mg/dL/min": {"mg/dL/min": 1, "mmol/L/min": MG_DL_PER_MMOL_L},
    "mV": {"mV": 1, "uV": 1e-3, "µV": 1e-3, "V": 1e3},
    "mmHg": {"mmHg": 1, "kPa": 7.50062},
    "U": {"U": 1, "IU": 1, "units": 1},
    "U/h": {"U/h": 1, "U/hr": 1, "IU/h": 1},
    "g": {"g": 1, "mg": 1e-3, **dict.fromkeys(("m/s2", "m/s^2", "ms^-2"), 1 / 9.80665)},
    "/min": {"/min": 1, "bpm": 1},
    "s": {"s": 1, "ms": 1e-3, "min": 60, "h": 3_600, "d": 86_400},
}

Amount = TypeVar("Amount", float, NDArray[np.float64])


def _plain(unit: str) -> str:
    return unit.replace(" ", "").casefold()


def unit_size(unit: str, target: str) -> float:
    """How many of `target` one `unit` is. Any unit will do where the target is arbitrary."""
    if unit == target or not target:
        return 1.0
    sizes = _SIZES.get(target, {target: 1})
    for name, size in sizes.items():
        if _plain(name) == _plain(unit):
            return float(size)
    raise InputError(f"unit {unit[:40]!r} does not convert to {target}: use {' or '.join(sizes)}")


def convert(amount: Amount, unit: str, target: str) -> Amount:
    """Convert to `target`. Glucose in mmol/L becomes whole mg/dL, so that 10.0 is in range."""
    size = unit_size(unit, target)
    if target == "mg/dL" and size != 1:
        rounded: Amount = np.rint(amount * size)
        return rounded
    return amount * size
