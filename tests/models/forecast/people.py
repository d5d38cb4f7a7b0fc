"""Simulated recordings, and a stage to give them to."""

from functools import cache

import numpy as np

from vitalward.assurance.training.examples import forecasts_of, series_of
from vitalward.models.forecast import GlucoseForecasts, load_model
from vitalward.signals.batches import Series
from vitalward.signals.times import DAY, MINUTE
from vitalward.simulator.patient import VirtualPatient


@cache
def simulated(seed=1, days=12):
    """With a reading every minute."""
    patient = VirtualPatient("p", seed, 0, signals=("glucose", "bolus", "carbs"))
    return {f.signal: series_of(f.times_ns, f.values) for f in patient.frames(days * DAY)}


def person(interval_min=5, **options):
    given = simulated(**options)
    return given | {"glucose": where(given["glucose"], slice(None, None, interval_min))}


def where(series, rows):
    return Series._make(array[rows].copy() for array in series)


def between(given, start_ns, end_ns):
    return {
        name: where(one, (start_ns <= one.times_ns) & (one.times_ns < end_ns))
        for name, one in given.items()
    }


def at_minutes(minutes, values):
    return series_of(np.array(minutes, np.int64) * MINUTE, np.array(values, float))


def stage(slots=1):
    made = GlucoseForecasts(load_model())
    made.grow(slots)
    return made


def forecasts(given):
    return forecasts_of(load_model(), given)


def assert_same(one, other):
    for name in one._fields[1:]:
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), name)
