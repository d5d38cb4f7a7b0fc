"""Takes in merged events and, at the end of each second, decides every signal's finding."""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.cardiac import blame, enrolment, liveliness, shape, template, timing
from vitalward.models.cardiac.events import BEAT, BREAK, JUDGED, MOTION, PPG
from vitalward.models.cardiac.layout import CANNOT_JUDGE, MANIPULATED, SETTLE_S, Finding
from vitalward.models.cardiac.merging import WAIT_S
from vitalward.models.cardiac.timing import HISTORY, LEADS, PAIRS
from vitalward.signals.times import SECOND

SCORE = np.dtype(
    [("slot", "i8"), ("channel", "i8"), ("time_ns", "i8"), ("suspicion", "f8"), ("unjudged", "f8")]
)

_AWAY_S = 10
_MOTION_G = 0.25  # a wider range within a second is walking or more, and shakes a pulse sensor
_SHAKEN_S = 3
_PAUSE_S = 7  # without a clean beat
_FOLLOW_STEP = 0.002  # the most that one beat moves a form of length 1
_DOUBT = 0.4  # suspicion that keeps data back when there is no more to come
_CLEAR = 0.25
_DISTURBED = 0.7  # of the time covered by clean beats
_UNFAMILIAR = 0.05  # posture alone seldom moves a beat this far


@kernel
def _take_beat(patient: Any, beat: Any) -> None:
    channel, second = beat["channel"], beat["second"]
    track, own = patient["tracks"][channel], patient["own"][channel]
    beats, looks = patient["beats"][channel], patient["shapes"][channel]
    life, model = patient["lives"][channel], patient["templates"][channel]
    n, times_ns = beats["count"], beats["times_ns"]
    interval_ns = beat["time_ns"] - times_ns[(n - 1) % HISTORY]
    change_ns = abs(interval_ns - times_ns[(n - 1) % HISTORY] + times_ns[(n - 2) % HISTORY])
    weight = 0.0
    if beat["height"] > 0:
        weight = shape.observe(looks, model, beat)
        if channel == PPG and second - patient["clock"]["moved"] <= _SHAKEN_S:
            weight = 0.0
        liveliness.observe(life, beat, change_ns > SECOND // 400)
        track["repeat"] = beat["repeat"]
        if own["enrolled"]:
            is_own = shape.weigh(looks, own, model, channel, weight)
            liveliness.weigh(life, own, channel, weight, is_own, blame.breathing(patient, second))
            # Only another sensor can vouch for a shape that is not the wearer's.
            trusted = is_own or blame.accepted(patient, channel)
            clear = track["suspicion"] < _CLEAR and track["finding"] == Finding.CONSISTENT.value
            if weight > 0.5 and trusted and clear:
                template.follow(model, looks["form"], _FOLLOW_STEP)
            if channel < PPG and not is_own:
                # Hum repeats as faithfully as a new shape, but does not stand out as beats do.
                weight = min(weight, max(0.0, 3 * beat["quality"] - 0.8))
        elif weight > 0.5:
            enrolment.learn(patient, channel, beat["repeat"])
    if weight > 0.3:
        track["clean"] = second
    track["usable"] += weight * min(1.5, interval_ns / SECOND) / 8
    times_ns[n % HISTORY], beats["weights"][n % HISTORY] = beat["time_ns"], weight
    beats["count"] += 1


@kernel
def _take(patient: Any, event: Any) -> bool:
    """Take in an event. False if it is of no use for its second."""
    channel, second, clock = event["channel"], event["second"], patient["clock"]
    if channel == MOTION:
        if event["height"] > _MOTION_G:
            clock["moved"] = second
        return False
    track = patient["tracks"][channel]
    away = second - track["marked"] > _AWAY_S
    if event["kind"] == BREAK:
        shape.interrupt(patient["shapes"][channel])
        for p in range(len(PAIRS)):
            patient["pairs"][p]["stepped"] |= channel in (PAIRS[p, 0], PAIRS[p, 1])
    if event["kind"] == BEAT:
        if away or second <= clock["second"]:
            return False
        _take_beat(patient, event)
        return True
    # Nothing waits for a signal that is away, so its first seconds may or may not come in time.
    # They are always left out, which makes the outcome the same either way.
    if away and second <= event["time_ns"] // SECOND + WAIT_S:
        return False
    track["run_ns"] = event["time_ns"]
    if second <= clock["second"]:
        track["late"] = clock["second"]
        return False
    if away and not patient["own"][channel]["enrolled"]:
        track["enrol_s"] += WAIT_S
    track["marked"] = second
    return True


@kernel
def _rule(patient: Any, track: Any, finding: int, partners: int, since_ns: int) -> None:
    since_ns = max(since_ns, track["floor_ns"], patient["clock"]["settled_ns"])
    # What was found to be manipulated, or was used to enrol, is never ruled on again.
    if not Finding.CONSISTENT.value <= track["finding"] < MANIPULATED:
        track["floor_ns"] = since_ns
    track["finding"], track["partners"], track["since_ns"] = finding, partners, since_ns
    track["doubt_ns"], track["calm_s"], track["unread"] = since_ns, 0, 1


@kernel
def _objection(patient: Any, channel: int, second: int, stranger: bool) -> tuple[Finding, int]:
    """Why an enrolled signal that is not accused cannot be judged, and since which second."""
    track = patient["tracks"][channel]
    judged = track["finding"] == Finding.CONSISTENT.value
    since = track["clear"] - 2 if track["suspicion"] > _DOUBT else second
    if track["marked"] < second:
        return Finding.ABSENT, min(since, track["marked"])
    if track["usable"] < (0.15 if judged else 0.3) or second - track["clean"] > _PAUSE_S:
        moving = channel == PPG and second - patient["clock"]["moved"] <= _SHAKEN_S
        return Finding.MOVING if moving else Finding.NOISY, min(since, second - 15)
    if stranger:
        return Finding.NEVER_AGREED, second - SETTLE_S
    looks = patient["shapes"][channel]
    foreign = looks["foreign"] >= shape.PROOF_BEATS * (1.8 if judged else 0.8)
    if foreign and looks["apart"] > _UNFAMILIAR and track["confirmed_s"] < 4:
        return Finding.UNFAMILIAR, track["clear"] - 5
    lasting = second - track["clear"] > 40 or not judged
    if track["suspicion"] >= (_DOUBT if lasting else blame.NEARLY):
        return Finding.DOUBTFUL, track["clear"] - 20
    return Finding.CONSISTENT, second


@kernel
def _decide(patient: Any, channel: int, second: int) -> None:
    track, now_ns = patient["tracks"][channel], second * SECOND
    held = track["finding"]
    if not patient["own"][channel]["enrolled"]:
        finding = track["setback"] if track["setback"] else Finding.ENROLLING.value
        if second - track["late"] <= _AWAY_S:
            finding = Finding.ABSENT.value
        if finding != held:
            _rule(patient, track, finding, 0, now_ns if held else track["run_ns"])
        track["clear"] = second
        return
    suspicion, charge, partners, stranger = blame.weigh(patient, channel, second)
    track["suspicion"] = suspicion
    foreign = blame.foreignness(patient, channel)
    if (suspicion < _CLEAR and foreign < _CLEAR) or not held:
        track["clear"] = second
    if suspicion >= 1:
        track["calm_s"] = 0
        if held < MANIPULATED:
            since_ns = (track["clear"] - 3) * SECOND
            # A forgery that starts in step and in the wearer's shape takes longest to show.
            doubt_ns = since_ns - (10 if foreign > 0.5 else 25) * SECOND
            doubt_ns = max(doubt_ns, track["floor_ns"], patient["clock"]["settled_ns"])
            _rule(patient, track, charge.value, partners, since_ns)
            track["doubt_ns"] = doubt_ns
        return
    if held >= MANIPULATED:
        calm = suspicion < _CLEAR and track["marked"] == second
        track["calm_s"] = track["calm_s"] + 1 if calm else 0
        if track["calm_s"] < (5 if foreign < _CLEAR else 60):
            return
    objection, since = _objection(patient, channel, second, stranger)
    finding = objection.value
    if finding == held and (partners == track["partners"] or finding >= CANNOT_JUDGE):
        track["calm_s"] = 0
    elif held >= MANIPULATED or held == Finding.ENROLLING.value:
        _rule(patient, track, finding, partners, now_ns)
    elif not held:
        _rule(patient, track, Finding.ABSENT.value, partners, track["run_ns"])
    elif held < CANNOT_JUDGE <= finding:
        _rule(patient, track, finding, partners, since * SECOND)
    else:
        track["calm_s"] += 1
        if track["calm_s"] >= (3 if finding < CANNOT_JUDGE <= held else 15):
            _rule(patient, track, finding, partners, now_ns)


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
            # A change of blood pressure alters both a pulse's shape and its lag, so that is allowed.
            new_ecg = max(first if a < PPG else 0.0, last if b < PPG else 0.0) >= 0.5
            trust = timing.SUSPECT if new_ecg else timing.TRUSTED
            if max(blame.lifelessness(patient, a), blame.lifelessness(patient, b)) >= 0.5:
                trust = timing.LIFELESS
            pair, bond = patient["pairs"][p], patient["bonds"][p]
            if second - min(tracks[a]["clean"], tracks[b]["clean"]) > _PAUSE_S:
                pair["stepped"] = 1  # a sensor may have been moved
            if min(tracks[a]["usable"], tracks[b]["usable"]) < _DISTURBED:
                pair["disturbed"] = second
            timing.compare(pair, bond, early, late, second, p == LEADS, gain, trust)


@kernel
def _conclude(patient: Any, second: int, enrol_s: int) -> bool:
    """Run the checks for a second whose events are all in. True if a finding changed."""
    tracks, own, clock = patient["tracks"], patient["own"], patient["clock"]
    _compare_pairs(patient, second)
    for channel in range(JUDGED):
        if tracks[channel]["marked"] == second and not own[channel]["enrolled"]:
            enrolment.advance(patient, channel, enrol_s)
    changed = False
    for channel in range(JUDGED):
        track = tracks[channel]
        if not track["finding"] and track["marked"] < second and track["late"] < clock["second"]:
            continue
        if second - track["clean"] > 3:  # old evidence fades when there is no new
            liveliness.fade(patient["lives"][channel], 0.95)
            track["repeat"] *= 0.95
            patient["shapes"][channel]["stranger"] *= 0.95
        blame.confirm(patient, channel, second)
        _decide(patient, channel, second)
        track["usable"] *= 7 / 8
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
        track["unjudged_s"] = max(
            0, track["unjudged_s"] + 1 if unjudged else min(track["unjudged_s"], 600) - 10
        )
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
            taken |= _take(patient, events[e])
            e += 1
        if taken:
            changed = _conclude(patient, second, enrol_s)
            n = _score(patient, slot, last_second, scores, n)
            if changed:
                return e, n, slot
    return e, n, -1


@kernel
def close(patient: Any) -> None:
    """No more data is expected: hold back what is in doubt and settle the rest."""
    for channel in range(JUDGED):
        track = patient["tracks"][channel]
        if track["finding"] == Finding.CONSISTENT.value and track["suspicion"] > _DOUBT:
            since_ns = (track["clear"] - 10) * SECOND
            _rule(patient, track, Finding.DOUBTFUL.value, track["partners"], since_ns)
    clock = patient["clock"]
    clock["settled_ns"] = max(clock["settled_ns"], (clock["second"] + 1) * SECOND)
