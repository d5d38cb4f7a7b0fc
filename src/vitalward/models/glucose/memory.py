"""What vetting remembers of a patient: recent points, a long history, the model and findings.

A *point* is a reading at least 3.75 minutes after the point before, so that one set of constants
serves every sensor. Rates and errors are in mg/dL per step of five minutes.

A *finding* stands from when a check raises it until a time that the check sets. The first standing
finding, in the order below, gives the verdict.
"""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.glucose.doses import DIARY
from vitalward.signals.times import FOREVER, HOUR, MINUTE

STEP_NS = 5 * MINUTE
POINT_SPACING_NS = 15 * MINUTE // 4
# How far back a ruling may reach. It covers a three-hour attack that is only noticed at its end.
SETTLING_NS = 4 * HOUR
# These span more than SETTLING_NS, so a point's verdict is final when it leaves them.
RECENT_POINTS = 66
HISTORY_POINTS = 8192
MILESTONE_POINTS = 128
SHOWN_POINTS = 36
KEPT_SCORES = 8

# numpy's integers, since numba compiles a kernel again for each Python literal passed to it.
(
    FROZEN,
    REPEATED,
    JUMPED,
    CONTRADICTED,
    PROFILE_CORRUPT,
    ENROLMENT_NOISY,
    CALIBRATION,
    PRESSURE_LOW,
    GLITCH,
    SUSPECT_JUMP,
    WARM_UP,
    GAP,
    SCATTERED,
    NOISY,
    WITHHELD,
    ENROLLING,
    CONSISTENT,
) = np.arange(17)
FINDINGS = int(CONSISTENT) + 1

# The model's inputs: the rate before, insulin on board, carbs being absorbed, and a constant.
INPUTS = 4

POINT = np.dtype(
    [
        ("time_ns", "i8"),
        ("value", "f4"),
        ("steps", "f4"),  # since the point before; 0 after a gap
        ("rate", "f4"),
        ("inputs", "f4", INPUTS),
        ("error", "f4"),  # the rate less the model's forecast of it
        ("jump_score", "f4"),
        ("repeat_evidence", "f4"),
        ("teaches", "i4"),
    ]
)

MODEL = np.dtype(
    [
        ("enrolled", "i8"),
        ("setback", "i8"),  # the finding that last ended an enrolment, or 0
        ("began_ns", "i8"),  # NEVER until the enrolment's first point
        ("taught_ns", "i8"),
        ("weights", "f8", INPUTS),
        ("enrolled_weights", "f8", INPUTS),
        ("usual_error", "f8"),
        ("enrolled_error", "f8"),
        ("jump_limit", "f8"),
        ("repeat_limit", "f8"),
        ("highest_evidence", "f8"),
        ("highest_scores", "f8", KEPT_SCORES),
    ]
)

ROW = np.dtype(
    [
        ("model", MODEL),
        ("count", "i8"),
        ("points", POINT, RECENT_POINTS),
        ("now_ns", "i8"),  # the newest point's time
        ("between_least", "f8"),  # of the readings since the newest point
        ("between_most", "f8"),
        ("between_sum", "f8"),
        ("between_count", "i8"),
        ("roughness", "f8"),
        ("boluses", DIARY),
        ("meals", DIARY),
        ("sticks", DIARY),
        ("sticks_judged", "i8"),
        ("stick_ns", "i8"),  # the last finger stick that contradicted the sensor
        ("stick_value", "f8"),
        ("jump_ns", "i8"),  # the jump that is suspected or stands
        ("jump_from", "f8"),
        ("jump_size", "f8"),
        ("jump_peak", "f8"),
        ("jumped_again", "i8"),
        ("offset", "f8"),  # what is left of it, as a difference and as a ratio
        ("gain", "f8"),
        ("jump_score", "f8"),
        ("still_since_ns", "i8"),
        ("still_ns", "i8"),
        ("still_points", "i8"),
        ("stored_value", "i8"),
        ("stored", "i8"),
        ("changes", "i1", HISTORY_POINTS),  # from each point to the next, oldest first
        ("milestones_ns", "i8", HISTORY_POINTS // MILESTONE_POINTS),
        ("searched_ns", "i8"),
        ("lag", "i8"),  # in points, to the earlier stretch that is most like the present
        ("repeat_score", "f8"),
        ("since_ns", "i8", FINDINGS),  # FOREVER unless raised since the last point
        ("until_ns", "i8", FINDINGS),
        ("standing", "i8"),
        ("cleared_ns", "i8"),  # when the verdict last ceased to be manipulated
        ("unjudged_since_ns", "i8"),
        ("settled_ns", "i8"),
    ],
    align=True,
)


@kernel
def point(row: Any, age: int) -> Any:
    """The point that is `age` points before the newest."""
    return row.points[(row.count - 1 - age) % RECENT_POINTS]


@kernel(inline="always")
def stands(row: Any, finding: Any) -> bool:
    return bool(row.until_ns[finding] > row.now_ns)


@kernel
def find(row: Any, finding: Any, since_ns: int, until_ns: int) -> None:
    """Raise a finding, or set a new end to one that stands."""
    row.since_ns[finding] = since_ns
    row.until_ns[finding] = until_ns


@kernel(inline="always")
def drop(row: Any, finding: Any) -> None:
    row.since_ns[finding] = FOREVER
    row.until_ns[finding] = -FOREVER
