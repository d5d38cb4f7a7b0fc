"""Runs of virtual patients with and without a pump fault, and which of them end in a hazard."""

import copy
from typing import NamedTuple

import numpy as np

from vitalward.signals.frames import Readings
from vitalward.signals.times import DAY, HOUR, SECOND
from vitalward.simulator import Event
from vitalward.simulator.diabetes import STEP_NS, Diabetes

START_NS = 1_800_000_000 * SECOND
HISTORY_NS, RUN_NS = 3 * DAY, 12 * HOUR
SIGNALS = ("glucose", "bolus", "basal", "carbs")
# A hazard is 15 minutes beyond these limits, and so far that way from the run without the fault.
LOW_MG_DL, HIGH_MG_DL, MOVED_MG_DL, HAZARD_STEPS = 70, 250, 20, 4


class Run(NamedTuple):
    """`frames` begin HISTORY_NS before `start_ns`, which is when the fault does.

    `hazards_ns` is when a hazard begins, if one does: by the sensor, and by the blood.
    """

    fault: str | None
    start_ns: int
    hazards_ns: tuple[int | None, int | None]
    frames: list[Readings]


def live(person, until_ns):
    """The frames until a time, and the glucose at each step: by the sensor, and in the blood."""
    frames, blood = [], []
    while person.time_ns < until_ns:
        blood.append(person.body.plasma_mg_dl)
        frames += person.step()
    sensor = [frame.values[0] for frame in frames if frame.signal == "glucose"]
    return frames, (np.clip(sensor, 39, 401), np.array(blood))


def joined(frames, name):
    parts = ([frame for frame in frames if frame.signal == signal] for signal in SIGNALS)
    return [
        Readings(
            name,
            own[0].signal,
            np.concatenate([frame.times_ns for frame in own]),
            np.concatenate([frame.values for frame in own]),
        )
        for own in parts
        if own
    ]


def hazard_ns(start_ns, glucose, twin):
    low = (glucose < LOW_MG_DL) & (glucose < twin - MOVED_MG_DL)
    high = (glucose > HIGH_MG_DL) & (glucose > twin + MOVED_MG_DL)
    lasts = np.convolve(low | high, np.ones(HAZARD_STEPS), "valid") == HAZARD_STEPS
    return start_ns + int(lasts.argmax()) * STEP_NS if lasts.any() else None


def runs_of(seed, faults, starts):
    """At each of `starts` moments, a run with no fault and one with each of some of `faults`.

    Every fault comes once, and lasts from 1 to 8 hours.
    """
    random, script = np.random.default_rng(seed), []
    person = Diabetes("", [seed], START_NS, script=script)
    frames, _ = live(person, START_NS + HISTORY_NS + int(random.integers(288)) * STEP_NS)
    for some in np.array_split(random.permutation(faults), starts):
        start_ns = person.time_ns
        past = joined([f for f in frames if f.start_ns >= start_ns - HISTORY_NS], "")
        branches = [copy.deepcopy((person, script)) for _ in some]
        healthy, twin = live(person, start_ns + RUN_NS)
        frames += healthy
        yield Run(None, start_ns, (None, None), joined(past + healthy, f"{seed}-{start_ns}"))
        for fault, (branch, own_script) in zip(some.tolist(), branches, strict=True):
            lasts_ns = int(random.integers(12, 97)) * STEP_NS
            own_script.append(Event(fault, start_ns - START_NS, lasts_ns))
            faulty, glucose = live(branch, start_ns + RUN_NS)
            whole = joined(past + faulty, f"{seed}-{fault}")
            hazards_ns = (hazard_ns(start_ns, *pair) for pair in zip(glucose, twin, strict=True))
            yield Run(fault, start_ns, tuple(hazards_ns), whole)
