"""From a signal's suspicion and noise to its finding, and to the time from which that holds."""

from typing import Any

from vitalward.kernel import kernel
from vitalward.models.cardiac import blame, shape
from vitalward.models.cardiac.events import JUDGED, PPG
from vitalward.models.cardiac.intake import shaken
from vitalward.models.cardiac.layout import (
    AWAY_S,
    CANNOT_JUDGE,
    CLEAR,
    MANIPULATED,
    PAUSE_S,
    REDRAWN,
    SETTLE_S,
    USABLE_S,
    Finding,
)
from vitalward.signals.times import SECOND

_UNUSABLE = 0.12  # of the time covered by clean beats
_UNFAMILIAR = 0.05  # posture alone seldom moves a beat this far from the wearer's forms
# Suspicion that keeps data back when it lasts.
_DOUBT, _LASTING_S = 0.4, 40
# A signal that stops with this many foreign beats, or any suspicion, has its end kept back.
_SIGN_BEATS, _STOP_MARGIN_S = 0.5, 5
# A reconstruction may go this long without a witness, and this long at its end.
_UNWITNESSED_S, _UNWITNESSED_AT_END_S = 20, 4
# How much is held back before a sudden new ECG, and before suspicion that lasts.
_MARGIN_S, _WIDE_MARGIN_S = 10, 25
# For how long a finding must seem out of date before it changes. Each change is a stored ruling.
_RECOVER_S, _ACQUIT_S, _REWORD_S, _ACQUIT_FOREIGN_S = 3, 5, 15, 60


@kernel
def _rule(patient: Any, track: Any, finding: int, partners: int, since_ns: int) -> None:
    since_ns = max(since_ns, track["floor_ns"], patient["clock"]["settled_ns"])
    # What was found to be manipulated, or was used to enrol, is never ruled on again.
    if not Finding.CONSISTENT.value <= track["finding"] < MANIPULATED:
        track["floor_ns"] = since_ns
    track["finding"], track["partners"], track["since_ns"] = finding, partners, since_ns
    track["doubt_ns"], track["calm_s"], track["unread"] = since_ns, 0, 1


@kernel
def _unwitnessed_since(patient: Any, channel: int, partners: int, second: int, grace_s: int) -> int:
    """Since when a reconstruction has had nothing to vouch for it, or `second` if it has."""
    redrawn_s = patient["tracks"][channel]["redrawn_s"]
    witnessed = blame.last_witnessed(patient, channel, partners)
    if not redrawn_s or second - witnessed <= grace_s:
        return second
    return int(max(witnessed - 2, second - redrawn_s))


@kernel
def _cleared_until(patient: Any, channel: int) -> int:
    """Of a signal that has stopped. No more data will resolve a sign, however slight."""
    clear, last = patient["tracks"][channel]["clear"], patient["tracks"][channel]["marked"]
    has_sign = clear < last or patient["shapes"][channel]["foreign"] > _SIGN_BEATS
    return int(min(clear, last) - _STOP_MARGIN_S if has_sign else last)


@kernel
def _objection(
    patient: Any, channel: int, second: int, partners: int, unmatched: bool
) -> tuple[Finding, int]:
    """Why an enrolled signal that is not accused cannot be judged, and since which second."""
    track = patient["tracks"][channel]
    judged = track["finding"] == Finding.CONSISTENT.value
    since = track["clear"] - 2 if track["suspicion"] > _DOUBT else second
    alone_since = _unwitnessed_since(patient, channel, partners, second, _UNWITNESSED_S)
    if track["redrawn_s"]:  # whatever the objection, only witnessed time stays released
        since = min(since, _unwitnessed_since(patient, channel, partners, second, 0))
    elif judged and track["partners"] & REDRAWN:  # it has just ended, and its grace with it
        witnessed = blame.last_witnessed(patient, channel, partners | track["partners"])
        if second - witnessed > _UNWITNESSED_AT_END_S:
            alone_since = since = min(since, witnessed - 2)
    if track["marked"] < second:
        return Finding.ABSENT, min(since, _cleared_until(patient, channel))
    if (
        track["usable"] < (_UNUSABLE if judged else 2 * _UNUSABLE)
        or second - track["clean"] > PAUSE_S
    ):
        since = min(since, max(second - 2 * USABLE_S, track["clean"] - USABLE_S))
        return Finding.MOVING if shaken(patient, channel, second) else Finding.NOISY, since
    if unmatched:
        return Finding.NEVER_AGREED, second - SETTLE_S
    looks = patient["shapes"][channel]
    foreign = looks["foreign"] >= shape.PROOF_BEATS * (1.8 if judged else 0.8)
    if foreign and looks["apart"] > _UNFAMILIAR and track["confirmed_s"] < 4:
        return Finding.UNFAMILIAR, track["clear"] - 5
    lasting = second - track["clear"] > _LASTING_S or not judged
    if track["suspicion"] >= (_DOUBT if lasting else blame.NEARLY):
        return Finding.DOUBTFUL, track["clear"] - _WIDE_MARGIN_S
    if alone_since < second:
        return Finding.UNWITNESSED, since
    return Finding.CONSISTENT, second


@kernel
def decide(patient: Any, channel: int, second: int) -> None:
    """Change a signal's finding if it is out of date. An objection is quick, its end slow."""
    track, now_ns = patient["tracks"][channel], second * SECOND
    held = track["finding"]
    if not blame.is_judged(patient, channel):
        finding = track["setback"] if track["setback"] else Finding.ENROLLING.value
        if second - track["late"] <= AWAY_S:
            finding = Finding.ABSENT.value
        if finding != held:
            _rule(patient, track, finding, 0, now_ns if held else track["run_ns"])
        track["clear"] = second
        return
    suspicion, charge, partners, unmatched = blame.weigh(patient, channel, second)
    if track["redrawn_s"]:
        partners |= REDRAWN
    track["suspicion"] = suspicion
    foreign = blame.foreignness(patient, channel)
    if (suspicion < CLEAR and foreign < CLEAR) or not held:
        track["clear"] = second
    if suspicion >= 1:
        track["calm_s"] = 0
        if held < MANIPULATED:
            since_ns = (track["clear"] - 3) * SECOND
            # A forgery at the wearer's rate can drift in and out of step for a minute, and a
            # pulse's shape says little, so only a new ECG shape shows when one began.
            doubt_ns = max(track["floor_ns"], patient["clock"]["settled_ns"])
            if channel < PPG and foreign > 0.5:
                doubt_ns = max(doubt_ns, since_ns - _MARGIN_S * SECOND)
            _rule(patient, track, charge.value, partners, since_ns)
            track["doubt_ns"] = doubt_ns
        return
    if held >= MANIPULATED:
        calm = suspicion < CLEAR and track["marked"] == second
        track["calm_s"] = track["calm_s"] + 1 if calm else 0
        if track["calm_s"] < (_ACQUIT_S if foreign < CLEAR else _ACQUIT_FOREIGN_S):
            return
    objection, since = _objection(patient, channel, second, partners, unmatched)
    finding = objection.value
    if finding == held and (partners == track["partners"] or finding >= CANNOT_JUDGE):
        track["calm_s"] = 0
    elif held >= MANIPULATED or held == Finding.ENROLLING.value:
        _rule(patient, track, finding, partners, now_ns)
    elif not held:
        _rule(patient, track, Finding.ABSENT.value, partners, track["run_ns"])
    elif held < CANNOT_JUDGE <= finding:
        _rule(patient, track, finding, partners, since * SECOND)
    elif finding == held and (partners ^ track["partners"]) & REDRAWN:
        _rule(patient, track, finding, partners, now_ns - SECOND)
    else:
        track["calm_s"] += 1
        wait_s = _RECOVER_S if finding < CANNOT_JUDGE <= held else _REWORD_S
        if track["calm_s"] >= wait_s:
            _rule(patient, track, finding, partners, now_ns - (wait_s - 1) * SECOND)


@kernel
def close(patient: Any) -> None:
    """No more data is expected: hold back what is in doubt and settle the rest."""
    for channel in range(JUDGED):
        track = patient["tracks"][channel]
        last, partners = track["marked"], track["partners"]
        since = _unwitnessed_since(patient, channel, partners, last, _UNWITNESSED_AT_END_S)
        finding = Finding.UNWITNESSED if since < last else Finding.DOUBTFUL
        since = min(since, _cleared_until(patient, channel))
        if track["finding"] == Finding.CONSISTENT.value and since < last:
            _rule(patient, track, finding.value, partners, since * SECOND)
    clock = patient["clock"]
    clock["settled_ns"] = max(clock["settled_ns"], (clock["second"] + 1) * SECOND)
