"""Readings and doses as files hold them, made into what the pipeline takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.catalogue import Signal
from vitalward.signals.frames import BELOW_RANGE
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.runs import Times, Values
from vitalward.signals.units import convert, unit_size

# No sensor measures this little. Some exports write such a value, like 0.1 mmol/L, for "Low".
GLUCOSE_CODE_MG_DL = 12

# Sensors measure from 20 to 600 mg/dL, which is 1.1 to 33.3 mmol/L.
_MOST_MMOL_L = 35
_LEAST_MEDIAN_MG_DL = 20

# int64 nanoseconds hold these years with room to spare.
YEARS = range(1900, 2100)

# The upper limits of Dexcom's and Medtronic's sensors, and of Abbott's, from mg/dL or mmol/L.
_GLUCOSE_CEILINGS_MG_DL = (400, 401, 500, 501)

# The most that a device gives or a person takes, with room to spare. More is a fault in the file.
_MOST = {"bolus": 200, "long_acting": 500, "basal": 50, "carbs": 1_000, "spo2": 100}
_MOST |= {"glucose": 5_000, "glucose_reference": 5_000}

# Devices write 0 for these when they have no reading.
_NEVER_ZERO = ("glucose", "glucose_reference", "spo2")

IMPOSSIBLE = "impossible {} values read as missing"


class Samples(NamedTuple):
    times_ns: Times
    values: Values


def joined(parts: Sequence[Samples]) -> Samples:
    return Samples(*map(np.concatenate, zip(*parts, strict=True)))


def blank_impossible(name: str, values: Values) -> NDArray[np.intp]:
    """Put NaN for the values, in the signal's own unit, that cannot be measurements. Say where."""
    if name not in _MOST:
        return np.empty(0, np.intp)
    too_low = values <= 0 if name in _NEVER_ZERO else values < 0
    places = np.flatnonzero((too_low | (values > _MOST[name])) & np.isfinite(values))
    values[places] = np.nan
    return places


def check_glucose_unit(name: str, values: Values, unit: str) -> None:
    """Refuse a column of glucose that as a whole is evidently in the other unit."""
    numbers = values[np.isfinite(values) & (values > 0)]
    if len(numbers) < 3:
        return
    median = np.median(numbers)
    if unit_size(unit, "mg/dL") == 1:
        other = "mmol/L" if median < _LEAST_MEDIAN_MG_DL and numbers.max() < _MOST_MMOL_L else ""
    else:
        other = "mg/dL" if median > _MOST_MMOL_L else ""
    if other:
        raise InputError(
            f"a median {name} of {median:g} {unit} is implausible: "
            f"if it is in {other}, add --unit {name}={other}"
        )


def checked(name: str, signal: Signal, values: Values, unit: str, notes: Notes) -> Values:
    """Values in the signal's own unit, with NaN for those that cannot be measurements."""
    values = convert(values, unit, signal.unit)
    notes.count(IMPOSSIBLE.format(name), len(blank_impossible(name, values)))
    if name in ("glucose", "glucose_reference"):
        numbers = values[np.isfinite(values)]
        coded = np.isfinite(values) & (values <= GLUCOSE_CODE_MG_DL)
        notes.count(f'{name} values too small to be measured, read as "Low"', coded.sum())
        values[coded] = BELOW_RANGE
        if len(numbers) and (top := numbers.max()) in _GLUCOSE_CEILINGS_MG_DL:
            what = f"{name} readings at the sensor's ceiling, where the truth may be higher"
            notes.count(what, (numbers == top).sum())
    return values


def in_order(name: str, signal: Signal, samples: Samples, notes: Notes) -> Samples:
    """The samples in time order with each time once.

    Repeats count once. Different amounts at one time add up. Of different readings at one time the
    lowest stays, so that no low is lost.
    """
    times_ns, values = samples
    if (np.diff(times_ns) > 0).all():
        return Samples(times_ns, values)
    order = np.lexsort((values, times_ns))
    times_ns, values = times_ns[order], values[order]
    repeat = (np.diff(times_ns) == 0) & ((values[1:] == values[:-1]) | np.isnan(values[1:]))
    notes.count(f"repeats of {name} counted once", repeat.sum())
    kept = np.r_[True, ~repeat]
    times_ns, values = times_ns[kept], values[kept]
    firsts = np.flatnonzero(np.r_[True, np.diff(times_ns) > 0])
    if signal.form == "event":
        return Samples(times_ns[firsts], np.add.reduceat(values, firsts))
    notes.count(
        f"{name} readings left out for a lower one at the same time "
        "(if the clocks went back, add --timezone)",
        len(times_ns) - len(firsts),
    )
    return Samples(times_ns[firsts], values[firsts])
