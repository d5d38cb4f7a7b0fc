"""Runs through merged events and, at the end of each second, scores and rules on every signal."""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.cardiac import blame, enrolment, findings, intake, liveliness, parting, timing
from vitalward.models.cardiac.events import ECG, JUDGED, MOTION, PPG
from vitalward.models.cardiac.layout import (
    CANNOT_JUDGE,
    MANIPULATED,
    PAUSE_S,
    SETTLE_S,
    USABLE_S,
    Finding,
)
from vitalward.models.cardiac.timing import LEADS, PAIRS
from vitalward.signals.times import SECOND

SCORE = np.dtype(
    [("slot", "i8"), ("channel", "i8"), ("time_ns", "i8"), ("suspicion", "f8"), ("unjudged", "f8")]
)

_UPSET = 0.13  # intervals this far from the usual, as a share, are a change of rhythm
# Shares of the time covered by clean beats: under which a pair is disturbed, and those that an ECG
# with a new shape and its pulse need if poor pulses are to count.
_DISTURBED, _CLEAR_ECG, _SOME_PULSE = 0.7, 0.45, 0.1
# A pulse must also stay this clean beside its past. One that fades as the ECG changes, as in a real
# arrhythmia, stops keeping time through no fault of the ECG.
_AS_CLEAN = 0.7
_KEPT = 0.95  # of old evidence, for each second without a clean beat


@kernel
def _ecg_shape(patient: Any, pair: Any, a: int, b: int) -> int:
    """What `parting` is to make of a pair. It accuses only the first lead, beside a pulse."""
    if a != ECG or b < PPG or patient["shapes"][a]["foreign"] < 1 or blame.accepted(patient, a):
        return parting.OWN
    tracks = patient["tracks"]
    enough = max(_SOME_PULSE, _AS_CLEAN * parting.clean_share(pair["parting"]))
    is_clear = tracks[a]["usable"] >= _CLEAR_ECG and tracks[b]["usable"] >= enough
    return parting.NEW if is_clear else parting.OBSCURED


@kernel
def _compare_pairs(patient: Any, second: int) -> None:
    tracks = patient["tracks"]
    for p in range(len(PAIRS)):
        a, b = PAIRS[p, 0], PAIRS[p, 1]
        early, late = patient["beats"][a], patient["beats"][b]
        if early["count"] and late["count"]:
            first, last = blame.novelty(patient, a, second), blame.novelty(patient, b, second)
            both = min(blame.foreignness(patient, a), blame.foreignness(patient, b))
            # A new shape in one signal points to a forger. In both at once, it is a new rhythm.
            gain = (1 + max(first, last)) * (1 - both)
            # A change of blood pressure alters both a pulse's shape and its lag.
            new_ecg = blame.is_new_ecg(patient, a, second) or blame.is_new_ecg(patient, b, second)
            # So does a change of rhythm that both signals show, which no one forger can make.
            upset = min(tracks[a]["upset"], tracks[b]["upset"]) > _UPSET
            if upset:
                gain, new_ecg = min(gain, 1.0) * 0.6, False
            trust = timing.SUSPECT if new_ecg else timing.TRUSTED
            if max(blame.lifelessness(patient, a), blame.lifelessness(patient, b)) >= 0.5:
                trust = timing.LIFELESS
            pair, bond = patient["pairs"][p], patient["bonds"][p]
            # In a pause, a sensor may have been moved.
            if upset or second - min(tracks[a]["clean"], tracks[b]["clean"]) > PAUSE_S:
                pair["stepped"] = 1
            if min(tracks[a]["usable"], tracks[b]["usable"]) < _DISTURBED:
                pair["disturbed"] = second
            ecg = _ecg_shape(patient, pair, a, b)
            timing.compare(pair, bond, early, late, second, p == LEADS, gain, trust, ecg)


@kernel
def _conclude(patient: Any, second: int, enrol_s: int) -> bool:
    """Run the checks for a second whose events are all in. True if a finding changed."""
    tracks, clock = patient["tracks"], patient["clock"]
    _compare_pairs(patient, second)
    for channel in range(JUDGED):
        if tracks[channel]["marked"] == second and not blame.is_judged(patient, channel):
            enrolment.advance(patient, channel, enrol_s)
    changed = False
    for channel in range(JUDGED):
        track = tracks[channel]
        if not track["finding"] and track["marked"] < second and track["late"] < clock["second"]:
            continue
        # Old evidence fades when there is no new.
        if second - track["clean"] > 3 or track["redrawn_s"]:
            liveliness.fade(patient["lives"][channel], _KEPT)
            track["repeat"] *= _KEPT
            patient["shapes"][channel]["stranger"] *= _KEPT
        blame.confirm(patient, channel, second)
        findings.decide(patient, channel, second)
        track["usable"] *= 1 - 1 / USABLE_S
        changed |= track["unread"] > 0
    clock["second"] = second
    clock["settled_ns"] = max(clock["settled_ns"], (second - SETTLE_S) * SECOND)
    return changed


@kernel
def _score(patient: Any, slot: int, last_second: int, scores: Any, n: int) -> int:
    second = patient["clock"]["second"]
    for channel in range(JUDGED):
        track = patient["tracks"][channel]
        if track["marked"] < second and track["late"] < last_second:
            continue
        finding, score = track["finding"], scores[n]
        unjudged = CANNOT_JUDGE <= finding < MANIPULATED or track["marked"] < second
        # It falls ten times as fast as it rose, so brief good spells do not hide a long failure.
        lasted_s = track["unjudged_s"]
        track["unjudged_s"] = lasted_s + 1 if unjudged else max(0, min(lasted_s, 600) - 10)
        score["slot"], score["channel"], score["time_ns"] = slot, channel, second * SECOND
        score["suspicion"], score["unjudged"] = np.nan, track["unjudged_s"]
        if finding >= MANIPULATED:
            score["suspicion"] = max(1.0, track["suspicion"])
        elif finding == Finding.CONSISTENT.value:
            score["suspicion"] = track["suspicion"]
        n += 1
    return n


@kernel
def run(
    patients: Any, events: Any, e: int, scores: Any, n: int, enrol_s: int
) -> tuple[int, int, int]:
    """Judge from event `e` on, writing from score `n` on, until a finding changes.

    Returns the next `e` and `n` and the slot that has rulings to read, or −1 at the end.
    """
    while e < len(events):
        slot, second = events[e]["slot"], events[e]["second"]
        patient = patients[slot]
        last_second = patient["clock"]["second"]
        if second > last_second + 1 and events[e]["channel"] != MOTION:
            present = False
            for track in range(JUDGED):
                present |= patient["tracks"][track]["marked"] == last_second
            if present and _conclude(patient, last_second + 1, enrol_s):  # every signal paused
                return e, n, slot
        taken = False
        while e < len(events) and events[e]["slot"] == slot and events[e]["second"] == second:
            taken |= intake.take(patient, events[e])
            e += 1
        if taken:
            changed = _conclude(patient, second, enrol_s)
            n = _score(patient, slot, last_second, scores, n)
            if changed:
                return e, n, slot
    return e, n, -1
