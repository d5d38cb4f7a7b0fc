"""From a recorded change of verdict to a ruling that people and dashboards can read."""

from typing import Any

import numpy as np

from vitalward.models.glucose import memory
from vitalward.models.verdicts import Ruling, Verdict
from vitalward.signals.times import format_time

_MANIPULATED, _UNJUDGED = Verdict.MANIPULATED, Verdict.CANNOT_JUDGE

MEANINGS = {
    memory.FROZEN: (_MANIPULATED, "the readings are frozen at one value"),
    memory.REPEATED: (_MANIPULATED, "the readings repeat an earlier stretch"),
    memory.JUMPED: (_MANIPULATED, "the readings jumped to a new level and stayed there"),
    memory.CONTRADICTED: (_MANIPULATED, "a finger stick contradicts the sensor"),
    memory.PROFILE_CORRUPT: (_UNJUDGED, "the stored profile is corrupt, so enrolment began again"),
    memory.ENROLMENT_NOISY: (_UNJUDGED, "the readings were too noisy, so enrolment began again"),
    memory.CALIBRATION: (_UNJUDGED, "the sensor was calibrated to a finger stick"),
    memory.PRESSURE_LOW: (_UNJUDGED, "a sudden dip that recovered, as from pressure on the sensor"),
    memory.GLITCH: (_UNJUDGED, "a brief spike in the readings"),
    memory.SUSPECT_JUMP: (_UNJUDGED, "a sudden change that may yet undo itself"),
    memory.WARM_UP: (_UNJUDGED, "a new sensor may be warming up after a long gap"),
    memory.GAP: (_UNJUDGED, "the readings are over 20 minutes apart"),
    memory.SCATTERED: (_UNJUDGED, "readings minutes apart disagree, as from two sensors"),
    memory.NOISY: (_UNJUDGED, "the readings are too noisy"),
    memory.WITHHELD: (_UNJUDGED, "the fault found next may have begun earlier"),
    memory.ENROLLING: (Verdict.ENROLLING, "learning this person's glucose"),
    memory.CONSISTENT: (Verdict.CONSISTENT, "the readings fit this person's model"),
}

_CHECKS = ("jump", "frozen", "repeat")


def to_ruling(change: np.void) -> Ruling:
    verdict, reason = MEANINGS[change["finding"]]
    checks = (*_CHECKS, "finger stick") if change["has_sticks"] else _CHECKS
    evidence = _evidence(change) if verdict is _MANIPULATED else {}
    slot, since_ns = int(change["slot"]), int(change["since_ns"])
    return Ruling(slot, "glucose", since_ns, verdict, reason, checks, evidence)


def after_failure(slot: int, row: np.void) -> Ruling:
    since_ns = int(max(row["settled_ns"], row["cleared_ns"]))
    return Ruling(slot, "glucose", since_ns, _UNJUDGED, "the model failed", (), {})


def _evidence(change: np.void) -> dict[str, Any]:
    times_ns, observed, earlier = (
        change[field][: change["shown"]][::-1] for field in ("times_ns", "observed", "earlier")
    )
    about, amount = format_time(change["about_ns"]), round(float(change["amount"]), 1)
    found: dict[str, Any]
    match change["finding"]:
        case memory.FROZEN:
            found = {"check": "frozen", "frozen_since": about, "value": amount}
        case memory.REPEATED:
            found = {"check": "repeat", "earlier_end": about, "earlier": _rounded(earlier)}
        case memory.JUMPED:
            expected = _rounded(observed - amount * (times_ns >= change["about_ns"]))
            found = {"check": "jump", "jump_time": about, "jump": amount, "expected": expected}
        case _:
            found = {"check": "finger stick", "stick_time": about, "stick": amount}
    times = [format_time(time_ns) for time_ns in times_ns]
    return {**found, "unit": "mg/dL", "times": times, "observed": _rounded(observed)}


def _rounded(values: Any) -> list[int]:
    return [round(value) for value in values.tolist()]
