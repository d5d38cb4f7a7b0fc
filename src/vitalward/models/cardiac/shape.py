"""The shape check: is this beat clean, and is it one of the wearer's own?

Noise makes a beat unlike its neighbours. Another heart makes it like its neighbours and unlike the
wearer's. So does a real change of conduction, which is why a foreign shape counts for little alone.
"""

import math
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.cardiac import template
from vitalward.models.cardiac.events import POINTS, PPG

_NEIGHBOURS = 3  # so that in bigeminy and trigeminy a beat still has a twin
# Distances to the nearest neighbour at which a beat is wholly clean and wholly noise.
_ECG_CLEAN, _ECG_NOISE = 0.05, 0.2
_PULSE_CLEAN, _PULSE_NOISE = 0.02, 0.1
_ECG_RADIUS, _PULSE_RADIUS = 0.02, 0.015  # no one's own beats are held closer than this
PROOF_BEATS = 10

STATE = np.dtype(
    [
        ("count", "i8"),
        ("foreign", "f8"),  # foreign beats less own ones, from 0 to 1.5 × PROOF_BEATS
        ("apart", "f8"),  # the recent distance from the wearer's forms
        ("heights", "f8", (_NEIGHBOURS,)),
        ("recent", "f4", (_NEIGHBOURS, POINTS)),
        ("form", "f4", (POINTS,)),
    ]
)


@kernel
def cleanness(state: Any, beat: Any) -> tuple[float, float]:
    """Take the beat's form. Returns its weight, from 0 to 1, and its distance from its twin."""
    form = state["form"]
    template.normalise(beat["wave"], form)
    twin = 2.0
    for n in range(min(state["count"], _NEIGHBOURS)):
        growth = (beat["height"] - state["heights"][n]) / (beat["height"] + state["heights"][n])
        twin = min(twin, template.distance(form, state["recent"][n]) + growth**2)
    n = state["count"] % _NEIGHBOURS
    for k in range(POINTS):
        state["recent"][n, k] = form[k]
    state["heights"][n] = beat["height"]
    state["count"] += 1
    pulsatile = beat["channel"] >= PPG
    clean, noise = (_PULSE_CLEAN, _PULSE_NOISE) if pulsatile else (_ECG_CLEAN, _ECG_NOISE)
    weight = min(1.0, max(0.0, (noise - twin) / (noise - clean)))
    return weight * min(1.0, 2 * beat["quality"]), twin


@kernel
def compare(state: Any, own: Any, model: Any, channel: int, weight: float, twin: float) -> bool:
    """Weigh the form that `cleanness` took against the wearer's. True if it is theirs."""
    _, apart = template.nearest(model, state["form"])
    radius = (_PULSE_RADIUS if channel >= PPG else _ECG_RADIUS) + 2 * own["scatter"] + 1.5 * twin
    evidence = min(1.0, max(-1.5, 1.5 * math.log(max(apart, 1e-9) / radius)))
    state["foreign"] = min(1.5 * PROOF_BEATS, max(0.0, state["foreign"] + weight * evidence))
    state["apart"] += 0.2 * weight * (apart - state["apart"])
    return bool(apart < radius)
