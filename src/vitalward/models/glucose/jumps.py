"""Jumps: a change of level that neither the readings before it nor the one after it explain.

A jump J adds J to one error of the model and −w₀·J to the next, so least squares over the two
gives its size. It is first only suspected, since a sensor's own events look the same at the start.
"""

import math
from typing import Any

from vitalward.kernel import kernel
from vitalward.models.glucose.memory import (
    CALIBRATION,
    FROZEN,
    GLITCH,
    JUMPED,
    PRESSURE_LOW,
    RECENT_POINTS,
    REPEATED,
    SUSPECT_JUMP,
    WARM_UP,
    drop,
    find,
    point,
    stands,
)
from vitalward.models.glucose.sticks import calibrated
from vitalward.signals.times import FOREVER, HOUR, MINUTE

# What a jump is measured against, in mg/dL a step: a floor, and shares of the recent errors, the
# rates on either side and the level. Fitted to tell steps of 40 mg/dL from untouched readings.
SPREAD_FLOOR = 3.0
SPREAD_PER_ERROR = 0.5
SPREAD_PER_RATE = 0.1
SPREAD_PER_LEVEL = 0.005
# A rate over a longer time is steadier. A short step among long ones is a scan among a sensor's
# smoothed history, and is rougher.
STEPS_POWER = 0.3
# Recent errors count for about 50 minutes, and never as more than three times the usual.
ROUGHNESS_PACE = 0.1
MOST_ROUGHNESS = 3.0

# How long a jump has to undo itself. Lying on a sensor can hold it down for over an hour.
GLITCH_NS = 20 * MINUTE
PRESSURE_NS = 90 * MINUTE
PRESSURE_BELOW_MG_DL = 80.0
# A rebound must be more of a surprise than the ordinary rise out of a real low.
REBOUND_MG_DL = 30.0

# A jump back is expected, so it needs only this share of the limit.
RETURN_SHARE = 0.6
# A further jump is a finding of its own without any wait, so it needs this share.
AGAIN_SHARE = 1.5
WARM_UP_SHARE = 2.5
# A jump is undone when no more than this share of it is left.
LEFT_SHARE = 0.4
# Nothing in the readings shows that an offset is still there. Without a jump back or a finger
# stick, the verdict lapses: sooner for a jump under twice the limit, as false alerts are.
MARGINAL_HOLD_NS = 4 * HOUR
CLEAR_HOLD_NS = 12 * HOUR


@kernel
def check_jump(row: Any) -> None:
    """Test the point before the newest, and settle a suspicion whose time is up."""
    before, at, after = point(row, 2), point(row, 1), point(row, 0)
    row.jump_score = 0
    if row.count > 2 and at.steps > 0:
        w = min(max(row.model.weights[0], 0.0), 1.0) if after.steps > 0 else 0.0
        excess = (at.error - w * after.error) / (1 + w * w)
        # The point before a jump fits one too, of the other sign, but has no error of its own.
        own = 1.25 * at.error
        excess = min(max(excess, min(own, 0.0)), max(own, 0.0))
        spread = (
            SPREAD_FLOOR
            + SPREAD_PER_ERROR * min(row.roughness, MOST_ROUGHNESS * row.model.usual_error)
            + SPREAD_PER_RATE * (abs(before.rate) + abs(after.rate))
            + SPREAD_PER_LEVEL * min(before.value, at.value)
        )
        slowest = max(before.steps, at.steps, after.steps)
        at.jump_score = abs(excess) / spread * (at.steps * at.steps / slowest) ** STEPS_POWER
        row.jump_score = at.jump_score / row.model.jump_limit
        if _follow_jump(row, excess * at.steps) and after.steps > 0:
            at.rate -= excess
            at.error -= excess
            after.inputs[0] -= excess
            after.error += w * excess
        row.roughness += ROUGHNESS_PACE * (abs(at.error) - row.roughness)
    if stands(row, SUSPECT_JUMP):
        _settle_suspicion(row)


@kernel
def _follow_jump(row: Any, size: float) -> bool:
    """Act on the tested point's jump, if it counts as one."""
    before, at = point(row, 2), point(row, 1)
    gain = at.value / max(at.value - size, 1.0)
    if stands(row, JUMPED) or stands(row, SUSPECT_JUMP):
        if row.jump_score < (RETURN_SHARE if size * row.offset < 0 else 1.0):
            return False
        row.offset += size
        row.gain *= gain
        first_gain = max(1 + row.jump_size / row.jump_from, 0.01)
        undone = abs(row.offset) <= LEFT_SHARE * abs(row.jump_size)
        if undone or abs(math.log(row.gain)) <= LEFT_SHARE / 2 * abs(math.log(first_gain)):
            if not stands(row, JUMPED):
                event = PRESSURE_LOW if row.jump_size < 0 else GLITCH
                find(row, event, row.jump_ns, row.now_ns + 1)
            drop(row, JUMPED)
            drop(row, SUSPECT_JUMP)
        elif row.jump_score >= 1:
            row.jump_peak = max(row.jump_peak, row.jump_score)
            if stands(row, JUMPED):
                row.until_ns[JUMPED] = _hold_until_ns(row)
                row.jumped_again |= row.jump_score >= AGAIN_SHARE
        return True
    if row.jump_score < 1:
        return False
    # A new sensor settles in jumps, and a forgery ends in one.
    settling = row.until_ns[WARM_UP] >= at.time_ns and row.jump_score < WARM_UP_SHARE
    if settling or max(row.until_ns[REPEATED], row.until_ns[FROZEN]) >= at.time_ns:
        return True
    pressed_ns = _pressed_since(row, size)
    if pressed_ns < FOREVER:
        find(row, PRESSURE_LOW, pressed_ns, row.now_ns + 1)
        return True
    # A fast sensor's readings between the two points may already have jumped.
    row.jump_ns = before.time_ns + 1
    row.jump_from = max(at.value - size, 1.0)
    row.jump_size = row.offset = size
    row.gain = gain
    row.jump_peak = row.jump_score
    row.jumped_again = 0
    find(row, SUSPECT_JUMP, row.jump_ns, FOREVER)
    return True


@kernel
def _pressed_since(row: Any, size: float) -> int:
    """If a jump up only undoes an abrupt fall into a low, when that began. Otherwise FOREVER."""
    low, at = point(row, 2), point(row, 1)
    if size < 0 or low.value >= PRESSURE_BELOW_MG_DL:
        return FOREVER
    for age in range(2, min(row.count, RECENT_POINTS) - 2):
        second, first, top = point(row, age), point(row, age + 1), point(row, age + 2)
        if at.time_ns - second.time_ns > PRESSURE_NS:
            break
        fall = -(first.error * first.steps + second.error * second.steps)
        if fall >= LEFT_SHARE * size and top.value >= at.value - LEFT_SHARE * size:
            return int(top.time_ns + 1)
    return FOREVER


@kernel
def _settle_suspicion(row: Any) -> None:
    may_be_pressed = row.jump_size < 0 and row.jump_from + row.jump_size < PRESSURE_BELOW_MG_DL
    if calibrated(row):
        find(row, CALIBRATION, row.jump_ns, row.now_ns + 1)
    elif may_be_pressed and _rebounded(row):
        find(row, PRESSURE_LOW, row.jump_ns, row.now_ns + 1)
    elif row.now_ns - row.jump_ns < (PRESSURE_NS if may_be_pressed else GLITCH_NS):
        return
    else:
        find(row, JUMPED, row.jump_ns, _hold_until_ns(row))
    drop(row, SUSPECT_JUMP)


@kernel
def _rebounded(row: Any) -> bool:
    """Whether the last three tested points climbed out of the dip, with no meal to explain it."""
    surprise = 0.0
    for age in range(1, 4):
        surprise += point(row, age).error * point(row, age).steps
    tested, left = point(row, 1), -LEFT_SHARE * row.jump_size
    fasting = tested.inputs[2] == 0
    return bool(
        fasting and surprise >= max(left, REBOUND_MG_DL) and tested.value >= row.jump_from - left
    )


@kernel
def _hold_until_ns(row: Any) -> int:
    return int(row.now_ns + (MARGINAL_HOLD_NS if row.jump_peak < 2 else CLEAR_HOLD_NS))
