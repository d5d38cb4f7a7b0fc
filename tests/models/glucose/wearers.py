"""Made-up glucose, and ways to feed it to the vetting stage and read the outcome."""

import numpy as np

from vitalward.models.glucose import GlucoseVetting
from vitalward.signals.batches import Series
from vitalward.signals.times import DAY, MINUTE

# In minutes: an attack starts a day after a two-day enrolment, and lasts three hours.
START = 3 * 1440
END = START + 180


def series(minutes, values, slot=0):
    times_ns = np.rint(np.asarray(minutes) * MINUTE).astype(np.int64)
    return Series(np.full(len(times_ns), slot), times_ns, np.array(values, float))


def wearer(step=5, days=4, seed=0):
    """Minutes and whole mg/dL: swings of 40 minutes to 10 hours around 160, and sensor noise."""
    random = np.random.default_rng(seed)
    minutes = np.arange(0, days * 1440, step)
    periods = np.exp(random.uniform(np.log(40), np.log(600), 40))
    waves = np.sin(2 * np.pi * (minutes[:, None] / periods + random.random(40)))
    return minutes, np.rint(160 + waves @ np.sqrt(periods) / 4 + random.normal(0, 1, len(minutes)))


def during(minutes, start=START, end=END):
    return (minutes >= start) & (minutes < end)


def stage(slots=1, enrolment_ns=2 * DAY):
    vetting = GlucoseVetting(enrolment_ns)
    vetting.grow(slots)
    return vetting


def vet(minutes, values, vetting=None, **others):
    given = {name: series(*samples) for name, samples in others.items()}
    return (vetting or stage()).update({"glucose": series(minutes, values), **given})


def verdicts(outcome, minutes):
    """The final verdict at each of the minutes."""
    found = np.full(len(minutes), "", object)
    for ruling in outcome.rulings:
        found[np.asarray(minutes) * MINUTE >= ruling.since_ns] = ruling.verdict.value
    return found


def accusations(outcome):
    return [ruling for ruling in outcome.rulings if ruling.verdict == "manipulated"]


def reasons(outcome):
    return " | ".join(ruling.reason for ruling in outcome.rulings)
