"""The personal model: how glucose moves next, given its trend, insulin and carbs.

    rate = w₀ · rate before + w₁ · insulin on board + w₂ · carbs being absorbed + w₃

It learns by normalised least mean squares, and only from points whose verdict is final.
"""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.glucose.memory import (
    ENROLMENT_NOISY,
    INPUTS,
    KEPT_SCORES,
    STEP_NS,
    drop,
    find,
)
from vitalward.signals.times import DAY, HOUR, NEVER

# Least squares over the people that docs/glucose-vetting.md lists as fitted.
POPULATION_WEIGHTS = np.array([0.61, -0.067, 0.019, 0.04])
POPULATION_ERROR = 2.8
INPUT_SIZES = np.array([5.0, 5.0, 30.0, 1.0])

ENROLLING_PACE = 0.005
# After enrolment a point moves a weight by at most 0.001 of the usual error, measured in its
# effect on the rate, and no run of points takes that effect over 1 mg/dL from where it was.
FOLLOWING_PACE = 0.001
MOST_DRIFT = 1.0
MOST_ERROR_GROWTH = 1.5

# The jump score that is an attack: before enrolment, for most people, and its personal bounds.
ENROLLING_JUMP_LIMIT = 5.5
USUAL_JUMP_LIMIT = 4.5
LEAST_JUMP_LIMIT = 4.1
MOST_JUMP_LIMIT = 6.0
# The personal limit is this much above the score that was reached four times a week.
JUMP_MARGIN = 1.6
SCORES_A_WEEK = 4

# The same for a repeat's log-likelihood ratio. A week holds about e^16 comparisons.
ENROLLING_REPEAT_LIMIT = 30.0
LEAST_REPEAT_LIMIT = 23.0
REPEAT_MARGIN = 1.2

# The share of the enrolment time that must have been usable.
LEAST_COVER = 0.5
NOISIEST_ERROR = 9.0
# How long a failed enrolment gives "cannot judge": long enough for the technical alert.
SETBACK_NS = 6 * HOUR


@kernel
def forecast(model: Any, point: Any) -> float:
    rate = 0.0
    for k in range(INPUTS):
        rate += model.weights[k] * point.inputs[k]
    return rate


@kernel
def begin_enrolment(model: Any, setback: Any) -> None:
    model.enrolled = 0
    model.setback = setback
    model.began_ns = NEVER
    model.taught_ns = 0
    model.usual_error = POPULATION_ERROR
    model.jump_limit = ENROLLING_JUMP_LIMIT
    model.repeat_limit = ENROLLING_REPEAT_LIMIT
    model.highest_evidence = 0
    for k in range(INPUTS):
        model.weights[k] = POPULATION_WEIGHTS[k]
    for k in range(KEPT_SCORES):
        model.highest_scores[k] = 0


@kernel
def learn(model: Any, point: Any) -> None:
    most = 3 * model.usual_error
    error = min(max(point.rate - forecast(model, point), -most), most)
    pace = FOLLOWING_PACE if model.enrolled else ENROLLING_PACE
    energy = 1.0
    for k in range(INPUTS):
        energy += (point.inputs[k] / INPUT_SIZES[k]) ** 2
    for k in range(INPUTS):
        weight = model.weights[k] + pace * error * point.inputs[k] / INPUT_SIZES[k] ** 2 / energy
        if model.enrolled:
            home, reach = model.enrolled_weights[k], MOST_DRIFT / INPUT_SIZES[k]
            weight = min(max(weight, home - reach), home + reach)
        model.weights[k] = weight
    model.usual_error += pace * (abs(error) - model.usual_error)
    # The floor keeps `most` from vanishing on a sensor that is nearly still.
    model.usual_error = max(model.usual_error, 0.5)
    if model.enrolled:
        model.usual_error = min(model.usual_error, MOST_ERROR_GROWTH * model.enrolled_error)
        return
    model.highest_evidence = max(model.highest_evidence, point.repeat_evidence)
    score = np.float64(point.jump_score)
    for k in range(KEPT_SCORES):
        if score > model.highest_scores[k]:
            score, model.highest_scores[k] = model.highest_scores[k], score


@kernel
def progress(model: Any, now_ns: int, enrolment_ns: int) -> float:
    """From 0 to 1: enough time must have passed, and enough of it have been usable."""
    if model.enrolled:
        return 1.0
    if model.began_ns == NEVER:
        return 0.0
    passed, taught = now_ns - model.began_ns, model.taught_ns / LEAST_COVER
    return float(min(passed / enrolment_ns, taught / enrolment_ns, 1.0))


@kernel
def enrol(row: Any, point: Any, enrolment_ns: int) -> None:
    """Count a new point towards enrolment, and fix the thresholds when that is complete."""
    model = row.model
    if model.began_ns == NEVER:
        model.began_ns = row.now_ns
        if model.setback:
            find(row, model.setback, row.now_ns, row.now_ns + SETBACK_NS)
    if progress(model, row.now_ns, enrolment_ns) < 1:
        model.taught_ns += round(point.steps * STEP_NS) * point.teaches
        return
    weeks = model.taught_ns / (7 * DAY)
    rank = min(max(round(weeks * SCORES_A_WEEK), 1), KEPT_SCORES)
    trust = min(weeks, 1.0)
    limit = trust * JUMP_MARGIN * model.highest_scores[rank - 1] + (1 - trust) * USUAL_JUMP_LIMIT
    if model.usual_error > NOISIEST_ERROR:
        begin_enrolment(model, ENROLMENT_NOISY)
        return
    if model.setback:
        drop(row, model.setback)
    model.enrolled = 1
    model.setback = 0
    model.jump_limit = min(max(limit, LEAST_JUMP_LIMIT), MOST_JUMP_LIMIT)
    limit = trust * REPEAT_MARGIN * model.highest_evidence + (1 - trust) * ENROLLING_REPEAT_LIMIT
    model.repeat_limit = min(max(limit, LEAST_REPEAT_LIMIT), ENROLLING_REPEAT_LIMIT)
    model.enrolled_error = model.usual_error
    for k in range(INPUTS):
        model.enrolled_weights[k] = model.weights[k]
