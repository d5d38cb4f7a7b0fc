"""Findings as rulings: a verdict, a reason for people, the checks that ran and their evidence."""

from typing import Any

import numpy as np

from vitalward.models.cardiac import timing
from vitalward.models.cardiac.events import JUDGED, SIGNALS
from vitalward.models.cardiac.layout import CANNOT_JUDGE, MANIPULATED, REDRAWN, Finding
from vitalward.models.verdicts import Ruling, Verdict

REASONS = {
    Finding.ENROLLING: "learning the wearer's heartbeat",
    Finding.CONSISTENT: "every check that ran agrees",
    Finding.NOISY_ENROLMENT: "too few clean beats to enrol; trying again",
    Finding.LIFELESS_ENROLMENT: "too repetitive to enrol as a living heart; trying again",
    Finding.CORRUPT_PROFILE: "the stored profile is corrupt; enrolling again",
    Finding.ABSENT: "no signal arrived in time, or it has only just resumed",
    Finding.NOISY: "too few clean beats",
    Finding.MOVING: "the wearer is moving too much",
    Finding.UNFAMILIAR: "the beats are not the wearer's usual ones and nothing confirms them",
    Finding.NEVER_AGREED: "it has never kept time with the other signals",
    Finding.DOUBTFUL: "the checks neither clear it nor condemn it",
    Finding.UNWITNESSED: "it is reconstructed, and no other sensor keeps time with it",
    Finding.FAILED: "the model failed",
    Finding.OUT_OF_STEP: "it is out of step with the wearer's other signals",
    Finding.ONE_OF_TWO: "two signals are out of step, and either could be the false one",
    Finding.FOREIGN: "the beats changed at once to a shape that is not the wearer's",
    Finding.REPLAYED: "it repeats earlier signal",
    Finding.COPIES: "its beats are too alike to be alive",
    Finding.PASTED: "its beats look like copies of one beat under added noise",
}
_BEFORE_MANIPULATION = "just before a manipulation, which may have begun here"
_OWN_CHECKS = ("shape", "repeat", "liveliness")


def read_rulings(slot: int, patient: Any) -> list[Ruling]:
    """The rulings that the judge has just made on a patient. Each is read once."""
    rulings = []
    for channel in np.flatnonzero(patient["tracks"]["unread"]).tolist():
        track = patient["tracks"][channel]
        track["unread"] = 0
        finding, enrolled = Finding(track["finding"]), patient["own"][channel]["enrolled"]
        partners = [other for other in range(JUDGED) if track["partners"] >> other & 1]
        timings = tuple(f"timing against {SIGNALS[other]}" for other in partners)
        ruling = Ruling(
            slot,
            SIGNALS[channel],
            int(track["since_ns"]),
            _verdict(finding),
            REASONS[finding],
            timings + _OWN_CHECKS if enrolled else (),
            _evidence(patient, channel, partners) if enrolled else {},
        )
        if track["partners"] & REDRAWN:
            evidence = _evidence(patient, channel, partners)
            timed = {name: evidence[name] for name in ("suspicion", "timing")}
            ruling = ruling._replace(checks=timings, evidence=timed)
        if track["doubt_ns"] < track["since_ns"]:
            rulings.append(
                ruling._replace(
                    since_ns=int(track["doubt_ns"]),
                    verdict=Verdict.CANNOT_JUDGE,
                    reason=_BEFORE_MANIPULATION,
                    evidence={},
                )
            )
        rulings.append(ruling)
    return rulings


def _verdict(finding: Finding) -> Verdict:
    if finding >= CANNOT_JUDGE:
        return Verdict.MANIPULATED if finding >= MANIPULATED else Verdict.CANNOT_JUDGE
    return Verdict.CONSISTENT if finding == Finding.CONSISTENT else Verdict.ENROLLING


def _rounded(values: Any, digits: int = 2) -> Any:
    return np.asarray(values, float).round(digits).tolist()


def _evidence(patient: Any, channel: int, partners: list[int]) -> dict[str, Any]:
    looks, life = patient["shapes"][channel], patient["lives"][channel]
    model = patient["templates"][channel]
    evidence = {
        "suspicion": _rounded(patient["tracks"][channel]["suspicion"]),
        "repeat": _rounded(patient["tracks"][channel]["repeat"]),
        "liveliness": _rounded(max(life["copies"], life["locked"], life["still"])),
        "shape": {
            "distance": _rounded(looks["apart"], 3),
            "observed": _rounded(looks["form"]),
            "own": _rounded(model["forms"][looks["nearest"]]),
        },
        "timing": {},
    }
    for (a, b), pair, bond in zip(timing.PAIRS, patient["pairs"], patient["bonds"], strict=True):
        if channel in (a, b) and a + b - channel in partners:
            lag_s, tolerance_s = bond["lag_s"], timing.tolerance_s(bond)
            evidence["timing"][SIGNALS[a + b - channel]] = {
                "score": _rounded(pair["score"]),
                "band_ms": _rounded([1e3 * (lag_s - tolerance_s), 1e3 * (lag_s + tolerance_s)], 0),
                "lags_ms": _rounded(1e3 * np.roll(pair["lags_s"], -pair["next"]), 0),
            }
    return evidence
