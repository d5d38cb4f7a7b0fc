"""How suspect each signal is, given every check, and which one lies when two disagree."""

from typing import Any

from vitalward.kernel import kernel
from vitalward.models.cardiac import timing
from vitalward.models.cardiac.events import ABP, ECG, ECG_2, PPG
from vitalward.models.cardiac.layout import MANIPULATED, Finding
from vitalward.models.cardiac.liveliness import pasted
from vitalward.models.cardiac.shape import PROOF_BEATS
from vitalward.models.cardiac.timing import LEADS, PAIRS
from vitalward.signals.times import NEVER, SECOND

_WITNESS_S = 4  # a pair that was in step this lately vouches for both its signals
_PARTNER_S = 30  # a pair that was tested this lately is among the checks that run
_ODDER = 0.35  # by how much more guilt one of two signals is singled out
_CONFIRM_S = 40
_SUDDEN_S = 30
_FAR = 0.035
CLEAN = 0.8  # the share of time covered by clean beats in a signal without noise
NEARLY = 0.99  # the suspicion of a signal that is doubted but not accused


@kernel
def is_judged(patient: Any, channel: int) -> bool:
    """A reconstruction teaches nothing of the wearer, and needs no profile to be timed."""
    return bool(patient["own"][channel]["enrolled"] or patient["tracks"][channel]["redrawn_s"])


@kernel
def last_witnessed(patient: Any, channel: int, partners: int) -> int:
    """The last second in which another sensor, among `partners`, was in step with this signal."""
    last = NEVER // SECOND
    for p in range(len(PAIRS)):
        a, b = PAIRS[p, 0], PAIRS[p, 1]
        if p != LEADS and channel in (a, b) and partners >> (a + b - channel) & 1:
            last = max(last, min(patient["pairs"][p]["agreed"], patient["pairs"][p]["tested"]))
    return last


@kernel
def accepted(patient: Any, channel: int) -> bool:
    """Whether a new shape has kept time with another sensor for longer than a forgery could."""
    return bool(patient["tracks"][channel]["confirmed_s"] >= _CONFIRM_S)


@kernel
def foreignness(patient: Any, channel: int) -> float:
    """From 0, when recent beats are the wearer's, to 1."""
    if accepted(patient, channel):
        return 0.0
    return float(min(1.0, patient["shapes"][channel]["foreign"] / PROOF_BEATS))


@kernel
def novelty(patient: Any, channel: int, second: int) -> float:
    """Foreignness that came suddenly to a clean signal. Posture and noise change shape slowly."""
    track = patient["tracks"][channel]
    if second - track["clear"] > _SUDDEN_S and track["finding"] < MANIPULATED:
        return 0.0
    return float(foreignness(patient, channel) * min(1.0, track["usable"] / CLEAN) ** 2)


@kernel
def is_new_ecg(patient: Any, channel: int, second: int) -> bool:
    """Whether an ECG lead has suddenly changed by more than a shift of posture changes it."""
    far = channel < PPG and patient["shapes"][channel]["apart"] > _FAR
    return bool(far and novelty(patient, channel, second) >= 0.5)


@kernel
def lifelessness(patient: Any, channel: int) -> float:
    """The strongest evidence that a signal is replayed or made of copies."""
    life = patient["lives"][channel]
    return float(max(patient["tracks"][channel]["repeat"], life["copies"], pasted(life)))


@kernel
def _guilt(patient: Any, channel: int) -> float:
    """A signal that has been named keeps the blame while the disagreement dies away."""
    finding = patient["tracks"][channel]["finding"]
    named = finding >= MANIPULATED and finding != Finding.ONE_OF_TWO.value
    return max(foreignness(patient, channel), lifelessness(patient, channel), 1.0 if named else 0.0)


@kernel
def vouched(patient: Any, channel: int, second: int) -> int:
    """2 if another sensor is in step with this signal, 1 if only its other lead is, else 0."""
    pair = patient["pairs"][LEADS]
    leads = channel < PPG and second - pair["agreed"] <= _WITNESS_S and pair["score"] < 0.3
    for p in range(len(PAIRS)):
        a, b = PAIRS[p, 0], PAIRS[p, 1]
        involved = channel in (a, b) or (leads and a < PPG)
        if involved and p != LEADS and second - patient["pairs"][p]["agreed"] <= _WITNESS_S:
            return 2
    return 1 if leads else 0


@kernel
def breathing(patient: Any, second: int) -> bool:
    """Whether a clean pulse is swinging in height as much as usual, and none much less."""
    seen = False
    for channel in (PPG, ABP):
        track = patient["tracks"][channel]
        measured = patient["own"][channel]["enrolled"] and not track["redrawn_s"]
        if measured and second - track["clean"] < 4:
            if patient["lives"][channel]["stillness"] > 0.3:
                return False
            seen = True
    return seen


@kernel
def confirm(patient: Any, channel: int, second: int) -> None:
    """Count a second for or against a new shape."""
    track, looks = patient["tracks"][channel], patient["shapes"][channel]
    if looks["foreign"] == 0 or track["finding"] >= MANIPULATED:
        track["confirmed_s"] = 0
    elif vouched(patient, channel, second) == 2:
        track["confirmed_s"] = min(2 * _CONFIRM_S, track["confirmed_s"] + 1)
    else:
        track["confirmed_s"] = max(0, track["confirmed_s"] - 1)


@kernel
def _share(patient: Any, channel: int, other: int, second: int) -> Finding:
    """What it says of `channel` that it disagrees with `other`."""
    mine, theirs = vouched(patient, channel, second), vouched(patient, other, second)
    if mine == 2:
        return Finding.NONE
    if theirs == 2:
        return Finding.OUT_OF_STEP
    odder = _guilt(patient, channel) - _guilt(patient, other)
    if odder > _ODDER:
        return Finding.OUT_OF_STEP
    if odder < -_ODDER:
        # A pulse also changes shape in a real arrhythmia, which a forged ECG might be hiding.
        hiding = channel < PPG <= other and lifelessness(patient, other) < 0.5
        return Finding.DOUBTFUL if hiding else Finding.NONE
    # Two leads come from one sensor, which could forge both. They are doubted, not cleared.
    if mine != theirs:
        return Finding.DOUBTFUL if mine else Finding.OUT_OF_STEP
    return Finding.ONE_OF_TWO


@kernel
def weigh(patient: Any, channel: int, second: int) -> tuple[float, Finding, int, bool]:
    """A signal's suspicion, where 1 is proof, and the finding behind it.

    Also the channels that it is being timed against, as bits, and whether it never matched one.
    """
    life, track = patient["lives"][channel], patient["tracks"][channel]
    suspicion, finding = track["repeat"], Finding.REPLAYED
    if pasted(life) > suspicion:
        suspicion, finding = pasted(life), Finding.PASTED
        if channel == ECG_2 and patient["tracks"][ECG]["finding"] < MANIPULATED:
            suspicion = min(suspicion, NEARLY)  # the signs are faint, and this lead is often poor
    if life["copies"] >= min(1.0, suspicion):
        suspicion, finding = max(suspicion, life["copies"]), Finding.COPIES
    another = patient["shapes"][channel]["stranger"]
    alone = not (vouched(patient, channel, second) or accepted(patient, channel))
    if alone and another > suspicion:
        suspicion, finding = another, Finding.FOREIGN
    partners, unmatched = 0, False
    for p in range(len(PAIRS)):
        a, b = PAIRS[p, 0], PAIRS[p, 1]
        pair, bond = patient["pairs"][p], patient["bonds"][p]
        if channel not in (a, b) or second - pair["tested"] > _PARTNER_S:
            continue
        other = a + b - channel
        if not is_judged(patient, other):
            continue
        if bond["beats"] >= timing.LEARNED_BEATS:
            partners |= 1 << other
        # A pulse that the first lead is timed against is not held to the second as well.
        spare = a == ECG_2 and b == channel and partners & 1 << ECG
        if timing.never_agreed(pair, bond):
            unmatched |= _share(patient, channel, other, second) != Finding.NONE
        elif pair["score"] > suspicion and not spare:
            share = _share(patient, channel, other, second)
            # The second lead is often the poorer, and noise on it can pass for a run of beats. It
            # takes a clean and lasting disagreement with the first to make more of it than doubt.
            plain = track["usable"] > CLEAN and pair["score"] > 1.5
            plain |= track["finding"] >= MANIPULATED
            weak = a == ECG_2 or (channel == ECG_2 and not plain)
            if weak and share != Finding.NONE:
                share = Finding.DOUBTFUL
            if share == Finding.DOUBTFUL and suspicion < 1:
                suspicion, finding = min(NEARLY, pair["score"]), share
            elif share in (Finding.OUT_OF_STEP, Finding.ONE_OF_TWO):
                suspicion, finding = pair["score"], share
    return suspicion, finding, partners, unmatched
