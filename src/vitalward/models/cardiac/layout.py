"""The judge's memory of a patient, and the codes in which it gives its findings."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from vitalward.models.cardiac import liveliness, shape, timing
from vitalward.models.cardiac.events import JUDGED
from vitalward.models.cardiac.profile import OWN
from vitalward.models.cardiac.template import TEMPLATE
from vitalward.signals.times import NEVER, SECOND

# A ruling is never dated further back than this, so older data is settled.
SETTLE_S = 85
AWAY_S = 10  # a signal without data for longer than this joins afresh
PAUSE_S = 7  # one without a clean beat for longer than this is unusable
USABLE_S = 8  # the time constant of `usable`
CLEAR = 0.25  # suspicion below this is noise


class Finding(IntEnum):
    """Why a signal has its verdict. They are grouped by verdict, in this order."""

    NONE = 0
    ENROLLING = 1
    CONSISTENT = 2

    NOISY_ENROLMENT = 10
    LIFELESS_ENROLMENT = 11
    CORRUPT_PROFILE = 12
    ABSENT = 13
    NOISY = 14
    MOVING = 15
    UNFAMILIAR = 16
    NEVER_AGREED = 17
    DOUBTFUL = 18
    UNWITNESSED = 19
    FAILED = 20

    OUT_OF_STEP = 30
    ONE_OF_TWO = 31
    FOREIGN = 32
    REPLAYED = 33
    COPIES = 34
    PASTED = 35


CANNOT_JUDGE, MANIPULATED = 10, 30  # the first finding of each
REDRAWN = 1 << JUDGED  # among a ruling's `partners`: timing was its only check

TRACK = np.dtype(
    [
        # Seconds: the last with data, the last with data that came too late, and the last in which
        # a beat was clean and in which the signal was under no suspicion.
        ("marked", "i8"),
        ("late", "i8"),
        ("clean", "i8"),
        ("clear", "i8"),
        ("run_ns", "i8"),  # when its unbroken run began
        ("usable", "f8"),  # the recent share of time covered by clean beats
        ("interval_s", "f8"),  # the usual one
        ("upset", "f8"),  # how far recent intervals have been from it, as a share
        ("repeat", "f8"),
        ("suspicion", "f8"),
        ("confirmed_s", "i8"),  # for how long another sensor has kept time with a foreign shape
        ("calm_s", "i8"),  # for how long the present finding has seemed out of date
        ("unjudged_s", "i8"),
        ("redrawn", "i8"),  # the last second that was a lossy codec's reconstruction
        ("redrawn_s", "i8"),  # for how long that has left timing as its only check
        # Enrolment: the seconds and clean beats of this attempt, and why the last one failed.
        ("enrol_s", "i8"),
        ("enrol_beats", "f8"),
        ("enrol_repeats", "f8"),
        ("setback", "i8"),
        # The ruling in force. `partners` has a bit for each channel that it was timed against.
        ("finding", "i8"),
        ("partners", "i8"),
        ("since_ns", "i8"),
        ("doubt_ns", "i8"),  # where the doubt before a manipulation starts
        ("floor_ns", "i8"),  # no ruling may be dated before this
        ("unread", "i8"),
    ]
)
CLOCK = np.dtype([("second", "i8"), ("moved", "i8"), ("settled_ns", "i8")])

PATIENT = np.dtype(
    [
        ("clock", CLOCK),
        ("tracks", TRACK, (JUDGED,)),
        ("beats", timing.BEATS, (JUDGED,)),
        ("shapes", shape.STATE, (JUDGED,)),
        ("lives", liveliness.STATE, (JUDGED,)),
        ("pairs", timing.STATE, (len(timing.PAIRS),)),
        ("own", OWN, (JUDGED,)),
        ("templates", TEMPLATE, (JUDGED,)),
        ("bonds", timing.BOND, (len(timing.PAIRS),)),
    ]
)


def blank_patient() -> NDArray[np.void]:
    """One patient of whom nothing is known, with every remembered second long ago."""
    patient = np.zeros(1, PATIENT)
    patient["clock"] = (NEVER // SECOND, NEVER // SECOND, NEVER)
    for field in ("marked", "late", "clean", "clear", "redrawn"):
        patient["tracks"][field] = NEVER // SECOND - 1
    patient["tracks"]["floor_ns"] = NEVER
    for field in ("agreed", "tested", "trial_second", "disturbed"):
        patient["pairs"][field] = NEVER // SECOND
    return patient
