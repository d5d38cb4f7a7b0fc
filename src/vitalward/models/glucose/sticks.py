"""Finger sticks: the only check that does not rest on the sensor's own word."""

import math
from typing import Any

from vitalward.kernel import kernel
from vitalward.models.glucose.doses import DIARY_ENTRIES
from vitalward.models.glucose.memory import (
    CONTRADICTED,
    JUMPED,
    RECENT_POINTS,
    WARM_UP,
    drop,
    find,
    point,
    stands,
)
from vitalward.signals.times import HOUR, MINUTE

# A sensor trails the blood and takes time to apply a calibration, so a stick is compared with the
# nearest value that the sensor gave from just before it to a quarter of an hour after.
LEAD_NS = 8 * MINUTE
TRAIL_NS = 14 * MINUTE
CALIBRATION_NS = 20 * MINUTE

# Differences count as a share of the stick, or of 100 mg/dL below that, as sensor accuracy does.
CONTRADICTING_SHARE = 0.3
AGREEING_SHARE = 0.2
# A sensor that is this far off at the stick's own time must go on to agree with it.
GROSS_SHARE = 0.4
CONTRADICTED_HOLD_NS = 24 * HOUR
# Sensors differ in where their range ends, so both values are compared within this one.
LOWEST_MG_DL = 40.0
HIGHEST_MG_DL = 400.0


@kernel
def _difference(sensor: float, stick: float) -> float:
    stick = min(max(stick, LOWEST_MG_DL), HIGHEST_MG_DL)
    return (min(max(sensor, LOWEST_MG_DL), HIGHEST_MG_DL) - stick) / max(stick, 100.0)


@kernel
def check_sticks(row: Any) -> None:
    """Judge each stick that the sensor has had time to follow."""
    row.sticks_judged = max(row.sticks_judged, row.sticks.count - DIARY_ENTRIES)
    while row.sticks_judged < row.sticks.count:
        time_ns = row.sticks.times_ns[row.sticks_judged % DIARY_ENTRIES]
        stick = float(row.sticks.amounts[row.sticks_judged % DIARY_ENTRIES])
        if time_ns + TRAIL_NS > row.now_ns:
            return
        row.sticks_judged += 1
        least, most, at_stick = math.inf, -math.inf, 0.0
        for age in range(min(row.count, RECENT_POINTS)):
            near = point(row, age)
            if -LEAD_NS <= near.time_ns - time_ns <= TRAIL_NS + LEAD_NS:
                difference = _difference(float(near.value), stick)
                least, most = min(least, difference), max(most, difference)
                if near.time_ns >= time_ns:
                    at_stick = abs(difference)
        if least > most or time_ns < row.until_ns[WARM_UP]:
            continue
        if max(least, -most) > (AGREEING_SHARE if at_stick > GROSS_SHARE else CONTRADICTING_SHARE):
            row.stick_ns, row.stick_value = time_ns, stick
            find(row, CONTRADICTED, time_ns, row.now_ns + CONTRADICTED_HOLD_NS)
            continue
        # To clear a finding, a stick must also be nearer the sensor than the value it implies.
        typical = (least + most) / 2
        if abs(typical) <= AGREEING_SHARE:
            drop(row, CONTRADICTED)
            without_jump = typical - row.offset / max(stick, 100.0)
            if (
                stands(row, JUMPED)
                and time_ns > row.jump_ns
                and 3 * abs(typical) < abs(without_jump)
            ):
                drop(row, JUMPED)


@kernel
def calibrated(row: Any) -> bool:
    """Whether the suspected jump took the sensor to the value of a stick at about that time."""
    for k in range(row.sticks.count - 1, max(row.sticks.count - DIARY_ENTRIES, 0) - 1, -1):
        time_ns = row.sticks.times_ns[k % DIARY_ENTRIES]
        if time_ns < row.jump_ns - CALIBRATION_NS:
            break
        if time_ns <= min(row.jump_ns + LEAD_NS, row.now_ns - TRAIL_NS):
            stick = float(row.sticks.amounts[k % DIARY_ENTRIES])
            was = abs(_difference(row.jump_from, stick))
            if abs(_difference(row.jump_from + row.jump_size, stick)) < min(was, AGREEING_SHARE):
                return True
    return False
