"""The loop over a batch: it makes points of readings, runs the checks and records each change."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.glucose.doses import carbs_absorbing, insulin_on_board, note, precedes
from vitalward.models.glucose.jumps import check_jump
from vitalward.models.glucose.memory import (
    CALIBRATION,
    CONSISTENT,
    CONTRADICTED,
    ENROLLING,
    ENROLMENT_NOISY,
    FINDINGS,
    FROZEN,
    GAP,
    JUMPED,
    NOISY,
    POINT_SPACING_NS,
    PROFILE_CORRUPT,
    RECENT_POINTS,
    REPEATED,
    SCATTERED,
    SETTLING_NS,
    SHOWN_POINTS,
    STEP_NS,
    WARM_UP,
    WITHHELD,
    find,
    point,
    stands,
)
from vitalward.models.glucose.personal import enrol, forecast, learn
from vitalward.models.glucose.repeats import (
    UNITS_A_MG_DL,
    check_frozen,
    check_repeat,
    repeated_time_ns,
)
from vitalward.models.glucose.sticks import HIGHEST_MG_DL, LOWEST_MG_DL, check_sticks
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import (
    GLUCOSE_ABOVE_RANGE_MG_DL,
    GLUCOSE_BELOW_RANGE_MG_DL,
    GLUCOSE_HOLD_NS,
)
from vitalward.signals.times import FOREVER, HOUR, MINUTE, SECOND

# Doses act late, so the model reads them this far back, and they may arrive this late unnoticed.
DOSE_DELAY_NS = 15 * MINUTE
# A silence that could hold a change of sensor, and how long the new one then takes to settle.
NEW_SENSOR_GAP_NS = 55 * MINUTE
WARM_UP_NS = HOUR
# How far a reading between two points may lie outside them.
SCATTER_MG_DL = 25.0
NOISY_ERROR = 15.0
# A mistyped dose or meal must not look like a jump, nor nonsense overflow the model.
MOST_MG_DL = 1000.0
MOST_INSULIN_U = 30.0
MOST_CARBS_G = 200.0

SCORES = ("glucose_findings", "glucose_unjudged", "glucose_jump_score", "glucose_repeat_score")

# A change of verdict. The rest is filled in for manipulation only, with the newest point first.
CHANGE = np.dtype(
    [
        ("slot", "i8"),
        ("finding", "i8"),
        ("since_ns", "i8"),
        ("has_sticks", "i8"),
        ("about_ns", "i8"),
        ("amount", "f8"),
        ("shown", "i8"),
        ("times_ns", "i8", SHOWN_POINTS),
        ("observed", "f4", SHOWN_POINTS),
        ("earlier", "f4", SHOWN_POINTS),
    ]
)


@kernel
def judge(
    rows: Any,
    enrolment_ns: int,
    glucose: Series,
    bolus: Series,
    carbs: Series,
    sticks: Series,
    cursor: NDArray[np.int64],
    scores: NDArray[np.float64],
    changes: Any,
    scratch: NDArray[np.int16],
) -> int:
    """Go on from `cursor`, an index into each series, and return the number of changes made.

    If `changes` fills up, stop early: the batch is done when `cursor[0]` is past the glucose.
    """
    i, b, c, s = cursor[0], cursor[1], cursor[2], cursor[3]
    made = np.int64(0)
    while i <= len(glucose.slots) and made + 2 <= len(changes):
        while precedes(bolus, b, glucose, i):
            note(rows[bolus.slots[b]].boluses, bolus.times_ns[b], bolus.values[b])
            b += 1
        while precedes(carbs, c, glucose, i):
            note(rows[carbs.slots[c]].meals, carbs.times_ns[c], carbs.values[c])
            c += 1
        while precedes(sticks, s, glucose, i):
            stick = sticks.values[s]
            if math.isinf(stick):
                stick = LOWEST_MG_DL if stick < 0 else HIGHEST_MG_DL
            note(rows[sticks.slots[s]].sticks, sticks.times_ns[s], stick)
            s += 1
        if i < len(glucose.slots):
            row = rows[glucose.slots[i]]
            if _take(row, glucose.times_ns[i], glucose.values[i]):
                check_jump(row)
                check_frozen(row)
                check_repeat(row, scratch)
                check_sticks(row)
                made = _rule(row, glucose.slots[i], enrolment_ns, changes, made)
            scores[0, i], scores[1, i], scores[2, i], scores[3, i] = _scores(
                row, glucose.times_ns[i]
            )
        i += 1
    cursor[0], cursor[1], cursor[2], cursor[3] = i, b, c, s
    return int(made)


@kernel
def _scores(row: Any, time_ns: int) -> tuple[float, float, float, float]:
    """The SCORES at a reading, which may be a missing one."""
    findings = 1.0 if stands(row, JUMPED) and row.jumped_again else 0.0
    for finding in range(CONTRADICTED + 1):
        findings += stands(row, finding)
    blind = time_ns - row.now_ns > GLUCOSE_HOLD_NS
    unjudged = findings == 0 and (blind or row.standing < ENROLLING)
    row.unjudged_since_ns = min(row.unjudged_since_ns, time_ns) if unjudged else FOREVER
    unjudged_s = max(time_ns - row.unjudged_since_ns, 0) / SECOND
    if blind:
        return findings, unjudged_s, math.nan, math.nan
    return findings, unjudged_s, row.jump_score, row.repeat_score


@kernel
def _take(row: Any, time_ns: int, value: float) -> bool:
    """Take in a reading, and say whether it is a new point."""
    if math.isnan(value):
        return False
    last = point(row, 0)
    if value == math.inf:
        value = max(GLUCOSE_ABOVE_RANGE_MG_DL, last.value)
    value = min(max(value, GLUCOSE_BELOW_RANGE_MG_DL), MOST_MG_DL)
    elapsed_ns = time_ns - row.now_ns
    if elapsed_ns < POINT_SPACING_NS:
        row.between_least = min(row.between_least, value)
        row.between_most = max(row.between_most, value)
        row.between_sum += value
        row.between_count += 1
        return False

    row.count += 1
    row.now_ns = time_ns
    new = point(row, 0)
    if new.teaches:
        learn(row.model, new)
    new.time_ns, new.value = time_ns, value
    new.steps = new.rate = new.error = new.jump_score = new.repeat_evidence = 0.0
    if row.count == 1:
        row.settled_ns = time_ns
    elif elapsed_ns > GLUCOSE_HOLD_NS:
        find(row, GAP, last.time_ns + GLUCOSE_HOLD_NS, time_ns + 1)
        if elapsed_ns >= NEW_SENSOR_GAP_NS:
            find(row, WARM_UP, last.time_ns + GLUCOSE_HOLD_NS, time_ns + WARM_UP_NS)
    else:
        insulin = insulin_on_board(row.boluses, time_ns - DOSE_DELAY_NS)
        new.steps = elapsed_ns / STEP_NS
        new.rate = (value - last.value) / new.steps
        new.inputs[0] = last.rate
        new.inputs[1] = 0.0 if math.isnan(insulin) else min(insulin, MOST_INSULIN_U)
        new.inputs[2] = min(carbs_absorbing(row.meals, time_ns - DOSE_DELAY_NS), MOST_CARBS_G)
        new.inputs[3] = 1.0
        new.error = new.rate - forecast(row.model, new)
        below = min(value, last.value) - row.between_least
        if max(below, row.between_most - max(value, last.value)) > SCATTER_MG_DL:
            find(row, SCATTERED, last.time_ns + 1, time_ns + 1)
    if row.roughness > NOISY_ERROR:
        find(row, NOISY, time_ns, time_ns + 1)
    row.between_least = row.between_most = value
    return True


@kernel
def _rule(row: Any, slot: int, enrolment_ns: int, changes: Any, made: Any) -> Any:
    """Find the verdict at the newest point, and record it if it has changed."""
    finding = 0
    while finding < ENROLLING and not stands(row, finding):
        finding += 1
    newest = point(row, 0)
    newest.teaches = newest.steps > 0 and _teaches(row, finding)
    if not row.model.enrolled:
        enrol(row, newest, enrolment_ns)
        if row.model.setback and stands(row, row.model.setback):
            finding = min(finding, row.model.setback)
    if finding == ENROLLING and row.model.enrolled:
        finding = int(CONSISTENT)

    was_manipulated, manipulated = row.standing <= CONTRADICTED, finding <= CONTRADICTED
    if finding != row.standing:
        if was_manipulated and not manipulated:
            row.cleared_ns = row.now_ns
        earliest_ns = max(row.settled_ns, row.cleared_ns)
        since_ns = max(min(row.since_ns[finding], row.now_ns), earliest_ns)
        doubted_ns = since_ns
        # Only a freeze shows where it began. A jump may as well be the end of a slow ramp.
        if finding == CALIBRATION or (manipulated and not was_manipulated and finding != FROZEN):
            doubted_ns = earliest_ns
        if doubted_ns < since_ns:
            _record(changes[made], row, slot, WITHHELD, doubted_ns)
            made += 1
        _record(changes[made], row, slot, np.int64(finding), since_ns)
        made += 1
        row.standing = finding
        if not _teaches(row, finding):
            for age in range(RECENT_POINTS):
                if point(row, age).time_ns >= doubted_ns:
                    point(row, age).teaches = 0
    for k in range(FINDINGS):
        row.since_ns[k] = FOREVER
    row.settled_ns = max(row.settled_ns, row.now_ns - SETTLING_NS)
    return made


@kernel
def _teaches(row: Any, finding: int) -> bool:
    """Enrolment counts noise too, so that it can fail for it. Later only consistent points do."""
    if row.model.enrolled:
        return bool(finding >= ENROLLING)
    return bool(finding >= NOISY or PROFILE_CORRUPT <= finding <= ENROLMENT_NOISY)


@kernel
def _record(change: Any, row: Any, slot: int, finding: Any, since_ns: int) -> None:
    change.slot, change.finding, change.since_ns = slot, finding, since_ns
    change.has_sticks = row.sticks_judged > 0
    if finding > CONTRADICTED:
        return
    change.shown = min(row.count, SHOWN_POINTS)
    if finding == FROZEN:
        change.about_ns, change.amount = row.still_since_ns, point(row, 0).value
    elif finding == JUMPED:
        change.about_ns, change.amount = row.jump_ns, row.offset
    elif finding == CONTRADICTED:
        change.about_ns, change.amount = row.stick_ns, row.stick_value
    else:
        change.about_ns, change.amount = repeated_time_ns(row), row.repeat_score
        change.shown = min(change.shown, row.stored - row.lag)
    earlier = point(row, 0).value
    for age in range(change.shown):
        change.times_ns[age] = point(row, age).time_ns
        change.observed[age] = point(row, age).value
        change.earlier[age] = earlier
        if finding == REPEATED:
            earlier -= row.changes[row.stored - 1 - row.lag - age] / UNITS_A_MG_DL
