"""The shape check: is this beat clean, and is it one of the wearer's own?

Noise makes a beat unlike its neighbours. Another heart makes it like its neighbours and unlike the
wearer's. So does a real change of conduction, which is why a foreign shape counts for little alone.
"""

import math
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.cardiac import template
from vitalward.models.cardiac.events import POINTS, PPG, QRS_FIRST, QRS_STOP

_NEIGHBOURS = 3  # so that in bigeminy and trigeminy a beat still has a twin
# Distances from anything known at which a beat is wholly clean and wholly noise.
_ECG_CLEAN, _ECG_NOISE = 0.07, 0.25
_PULSE_CLEAN, _PULSE_NOISE = 0.03, 0.12
_ECG_RADIUS, _PULSE_RADIUS = 0.008, 0.006  # no one's own beats are held closer than this
_GROWN, _RESIZE_STEP = 0.45, 0.005
PROOF_BEATS = 6

# Real changes of conduction (block, pacing, ventricular rhythms) start or end with a broad complex.
# One narrow complex that turns at once into a very different narrow one is another heart.
_NARROW = 0.6
_STRANGE = 0.12
_STRANGER_BEATS = 25
_AT_ONCE_BEATS = 6

STATE = np.dtype(
    [
        ("count", "i8"),
        ("nearest", "i8"),  # the wearer's form that the last beat was most like
        ("twin", "f8"),  # the last beat's distance from its nearest neighbour
        ("last_apart", "f8"),  # and from the wearer's forms
        ("apart", "f8"),  # the recent mean of that
        ("foreign", "f8"),  # foreign beats less own ones, from 0 to 2 × PROOF_BEATS
        ("stranger", "f8"),  # evidence of another heart, where 1 is proof
        ("size", "f8"),  # the running median of the logarithm of height
        ("growth", "f8"),  # the last beat's departure from it
        ("since_own", "i8"),  # beats since one was the wearer's
        ("heights", "f8", (_NEIGHBOURS,)),
        ("recent", "f4", (_NEIGHBOURS, POINTS)),
        ("form", "f4", (POINTS,)),
    ]
)


@kernel
def observe(state: Any, model: Any, beat: Any) -> float:
    """Take the beat's form. Returns its weight: 0 for noise, up to 1 for a clean beat."""
    form = state["form"]
    template.normalise(beat["wave"], form)
    twin = 2.0
    for n in range(min(state["count"], _NEIGHBOURS)):
        growth = (beat["height"] - state["heights"][n]) / (beat["height"] + state["heights"][n])
        twin = min(twin, template.distance(form, state["recent"][n]) + growth**2)
    n = state["count"] % _NEIGHBOURS
    for k in range(POINTS):
        state["recent"][n, k] = form[k]
    state["heights"][n], state["twin"] = beat["height"], twin
    state["count"] += 1
    state["growth"] = math.log(beat["height"]) - state["size"]
    step = max(_RESIZE_STEP, 100 / state["count"] ** 2)
    state["size"] += min(step, max(-step, state["growth"]))
    state["nearest"], state["last_apart"] = template.nearest(model, form)
    pulsatile = beat["channel"] >= PPG
    clean, noise = (_PULSE_CLEAN, _PULSE_NOISE) if pulsatile else (_ECG_CLEAN, _ECG_NOISE)
    weight = (noise - min(twin, (twin + state["last_apart"]) / 2)) / (noise - clean)
    return float(min(1.0, max(0.0, weight)))


@kernel
def _is_narrow(form: Any) -> bool:
    steepness = 0.0
    for k in range(QRS_FIRST, QRS_STOP - 1):
        steepness += (form[k + 1] - form[k]) ** 2
    return steepness > _NARROW**2


@kernel
def weigh(state: Any, own: Any, model: Any, channel: int, weight: float) -> bool:
    """Add the evidence of the beat that `observe` took. True if its form is the wearer's."""
    apart, twin = state["last_apart"], state["twin"]
    radius = (_PULSE_RADIUS if channel >= PPG else _ECG_RADIUS) + 1.3 * own["scatter"] + twin
    evidence = min(1.0, max(-1.5, 1.5 * math.log(max(apart, 1e-9) / radius)))
    if channel < PPG and abs(state["growth"]) > _GROWN:  # a pulse's size is in arbitrary units
        evidence = 1.0
    state["foreign"] = min(2 * PROOF_BEATS, max(0.0, state["foreign"] + weight * evidence))
    state["apart"] += 0.2 * weight * (apart - state["apart"])
    if channel < PPG:
        strange = (
            apart > max(radius, _STRANGE + 1.5 * twin)
            and (state["stranger"] > 0 or state["since_own"] < _AT_ONCE_BEATS)
            and _is_narrow(state["form"])
            and _is_narrow(model["forms"][template.FOLLOWER])
        )
        evidence = weight if strange else -weight * (3 if apart < radius else 0.5) - 0.2
        state["stranger"] = min(1.2, max(0.0, state["stranger"] + evidence / _STRANGER_BEATS))
    state["since_own"] = 0 if apart < radius and weight > 0.5 else state["since_own"] + 1
    return bool(apart < radius)


@kernel
def interrupt(state: Any) -> None:
    """After a gap, a new shape may be a sensor that was put on again."""
    state["since_own"] = _AT_ONCE_BEATS
