"""Simulated people whose glucose is the body's own, with none of a sensor's error."""

from collections import defaultdict

import numpy as np

from vitalward.assurance.training.examples import Person, series_of
from vitalward.signals.frames import Frame
from vitalward.signals.times import DAY
from vitalward.simulator.diabetes import Diabetes
from vitalward.simulator.metabolism import GS


def noise_free(seed: int, days: int) -> Person:
    """The glucose under the skin every five minutes, with the doses and the meals as logged."""
    simulated = Diabetes("simulated", [seed], 0)
    frames: dict[str, list[Frame]] = defaultdict(list)
    glucose = {}
    while simulated.time_ns < days * DAY:
        if simulated.time_ns >= 0:
            glucose[simulated.time_ns] = simulated.body.state[GS] / simulated.body.physiology.vg
        for frame in simulated.step():
            frames[frame.signal].append(frame)
    return {"glucose": series_of(np.array([*glucose]), np.array([*glucose.values()]))} | {
        name: series_of(
            np.concatenate([frame.times_ns for frame in frames[name]]),
            np.concatenate([frame.values for frame in frames[name]]),
        )
        for name in ("bolus", "carbs", "basal")
        if name in frames
    }
