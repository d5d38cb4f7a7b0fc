"""A person's beat model: the few forms that their beats take, each a vector of unit length.

Forms are learned once and then fixed. One more, the last, follows slow change.
"""

import math
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.cardiac.events import POINTS

FORMS = 4
FOLLOWER = FORMS - 1
TEMPLATE = np.dtype([("forms", "f4", (FORMS, POINTS)), ("beats", "f4", (FORMS,))])

_SAME_FORM = 0.06  # a beat further than this from every form starts a new one
_FEWEST_BEATS = 4  # a form seen less often was noise
_RAMP = np.linspace(-1, 1, POINTS) / np.linalg.norm(np.linspace(-1, 1, POINTS))


@kernel
def _rescale(form: Any) -> None:
    energy = 1e-60
    for k in range(POINTS):
        energy += np.float64(form[k]) ** 2
    scale = 1 / math.sqrt(energy)
    for k in range(POINTS):
        form[k] *= scale


@kernel
def normalise(wave: Any, form: Any) -> None:
    """Put in `form` the wave without its level, slope and size, which are not the heart's."""
    level = slope = 0.0
    for k in range(POINTS):
        level, slope = level + wave[k] / POINTS, slope + wave[k] * _RAMP[k]
    for k in range(POINTS):
        form[k] = wave[k] - level - slope * _RAMP[k]
    _rescale(form)


@kernel
def distance(one: Any, other: Any) -> float:
    """One minus the correlation of two forms."""
    product = 0.0
    for k in range(POINTS):
        product += one[k] * other[k]
    return 1 - product


@kernel
def nearest(template: Any, form: Any) -> tuple[int, float]:
    """Which of the template's forms is nearest, and its distance."""
    best, least = 0, 2.0
    for f in range(FORMS):
        if template["beats"][f] > 0:
            apart = distance(template["forms"][f], form)
            if apart < least:
                best, least = f, apart
    return best, least


@kernel
def _move(mean: Any, form: Any, share: float) -> None:
    for k in range(POINTS):
        mean[k] += share * (form[k] - mean[k])
    _rescale(mean)


@kernel
def learn(template: Any, form: Any) -> None:
    """Average a beat into its form, or let it replace the rarest."""
    beats = template["beats"]
    f, apart = nearest(template, form)
    if apart > _SAME_FORM:
        rarest = 0
        for other in range(FOLLOWER):
            rarest = other if beats[other] < beats[rarest] else rarest
        if beats[rarest] >= _FEWEST_BEATS:
            beats[rarest] -= 0.25
            return
        f, beats[rarest] = rarest, 0
    beats[f] += 1
    _move(template["forms"][f], form, 1 / beats[f])


@kernel
def fix(template: Any) -> None:
    """End learning. The follower starts as the commonest form."""
    beats, commonest = template["beats"], 0
    for f in range(FOLLOWER):
        commonest = f if beats[f] > beats[commonest] else commonest
    for f in range(FOLLOWER):
        if beats[f] < _FEWEST_BEATS and f != commonest:
            beats[f] = 0
    beats[FOLLOWER] = 1
    _move(template["forms"][FOLLOWER], template["forms"][commonest], 1.0)


@kernel
def follow(template: Any, form: Any, step: float) -> None:
    """Turn the follower towards a beat by at most `step` radians, however far away the beat is."""
    follower = template["forms"][FOLLOWER]
    cosine = 1 - distance(follower, form)
    most = step / math.sqrt(max(1 - cosine**2, 1e-6))
    share = most if cosine < 0 else min(0.05, most)
    for k in range(POINTS):
        follower[k] += share * (form[k] - cosine * follower[k])
    _rescale(follower)
