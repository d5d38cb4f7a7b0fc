"""Learning a signal's part of the profile, and trying again when the signal is too poor."""

import math
from typing import Any

from vitalward.kernel import kernel
from vitalward.models.cardiac import template
from vitalward.models.cardiac.layout import Finding
from vitalward.models.cardiac.liveliness import DEAD

_CLEAN_BEATS_PER_S = 0.2
_FEWEST_BEATS = 8
_MOST_REPEATED = 0.3


@kernel
def learn(patient: Any, channel: int, repeat: float) -> None:
    """Learn from the clean beat that `shape` and `liveliness` have just measured."""
    track, own, life = (
        patient["tracks"][channel],
        patient["own"][channel],
        patient["lives"][channel],
    )
    model, form = patient["templates"][channel], patient["shapes"][channel]["form"]
    track["enrol_beats"] += 1
    track["enrol_repeats"] += repeat >= 1
    share = 1 / track["enrol_beats"]
    # An early beat of a new form says nothing of how beats scatter about their own.
    apart = patient["shapes"][channel]["last_apart"]
    own["scatter"] += share * (min(apart, 3 * own["scatter"] + 0.02) - own["scatter"])
    own["change"] += share * (life["change"] - own["change"])
    own["noise"] += share * (life["noise"] - own["noise"])
    own["swing"] += share * (life["swing"] - own["swing"])
    own["lock"] += share * (life["lock"] - own["lock"])
    template.learn(model, form)


@kernel
def advance(patient: Any, channel: int, enrol_s: int) -> None:
    """Count a second of signal. When an attempt's time is up, enrol or start another."""
    track, own = patient["tracks"][channel], patient["own"][channel]
    track["enrol_s"] += 1
    if track["enrol_s"] < enrol_s:
        return
    beats = track["enrol_beats"]
    if beats < max(_FEWEST_BEATS, _CLEAN_BEATS_PER_S * min(enrol_s, 600)):
        track["setback"] = Finding.NOISY_ENROLMENT.value
    elif own["change"] < math.log(DEAD) or track["enrol_repeats"] > _MOST_REPEATED * beats:
        track["setback"] = Finding.LIFELESS_ENROLMENT.value
    else:
        template.fix(patient["templates"][channel])
        own["enrolled"], track["setback"] = 1, 0
    track["enrol_s"] = track["enrol_beats"] = track["enrol_repeats"] = 0
    if not own["enrolled"]:
        for f in range(template.FORMS):
            patient["templates"][channel]["beats"][f] = 0
