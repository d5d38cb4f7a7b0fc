"""The timing check: each pulse follows a beat by the same lag, and each lead sees the same beat.

The later signal of a pair leads the test, because every pulse has a beat but an early beat may
have no pulse. The lag holds the pulse's travel time, the devices' delays and their clocks' offset.
"""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.cardiac import parting
from vitalward.models.cardiac.events import ABP, ECG, ECG_2, PPG
from vitalward.signals.times import SECOND

PAIRS = np.array([(ECG, PPG), (ECG, ABP), (ECG, ECG_2), (ECG_2, PPG), (ECG_2, ABP), (ABP, PPG)])
LEADS = 2  # the pair of the two leads

HISTORY = 32
BEATS = np.dtype([("count", "i8"), ("times_ns", "i8", (HISTORY,)), ("weights", "f4", (HISTORY,))])

# What is learned of a pair. `beats` counts the clean ones that it was learned from.
BOND = np.dtype([("beats", "f8"), ("lag_s", "f8"), ("spread_s", "f8"), ("misses", "f8")])
LEARNED_BEATS = 30
_MOST_MISSES = 0.3
_MEMORY_BEATS = 600

SHOWN = 16
STATE = np.dtype(
    [
        ("next", "i8"),  # the first beat of the later signal that has not been tested
        ("score", "f8"),  # evidence of disagreement, where 1 is proof
        ("run", "i8"),  # beats tested since the score was zero
        ("trust", "i8"),  # as it was at the last clean beat
        ("disturbed", "i8"),  # the last second in which either signal was noisy
        ("wobble_s", "f8"),  # the recent change in lag from one beat to the next
        ("missed", "i8"),  # 1 if the last beat was out of step
        ("agreed", "i8"),  # the last second in which the pair was plainly in step
        ("tested", "i8"),  # the last second in which it had a clean beat to test
        ("support", "f8"),  # recent clean beats in step
        ("unexplained", "f8"),  # clean beats seen while no lag was known
        ("stepped", "i8"),  # 1 from a gap or a long pause until the lag is confirmed
        # A lag on trial, accepted beside the known one: when it began, and its beats (0 if none).
        ("trial_s", "f8"),
        ("trial_second", "i8"),
        ("trial_beats", "f8"),
        ("lags_s", "f4", (SHOWN,)),
        ("parting", parting.STATE),
    ]
)

# What the other checks say of a pair. A suspect one has an ECG with a sudden new shape: its
# band narrows and its lag stays put. After a pause a new shape may be a new site, with a new lag.
LIFELESS, SUSPECT, TRUSTED = range(3)

_SUSPECT_SCORE = 0.24  # a new shape is this much evidence by itself
_PROOF_BEATS = 6.5
_LEAK_PER_S = 0.015  # so that a trickle of evidence from noise never adds up
_LONGEST_INTERVAL_NS = 3 * SECOND
_FOLLOW_S = 0.0015  # the most that one beat moves the lag: far more than clocks drift
_USUAL_LAG_S = 0.6  # bedside monitors delay the pulse by up to a second beyond its travel time
_REACH_S = 2.0  # how far from the usual or the last lag a new one is sought
_SHIFT_S = 0.13  # posture or a change of pressure moves the lag by less than this
_UNSETTLED_S = 40  # after a knock, the lag may wobble for this long
_QRS_S = 0.07  # the centre of one complex can move this far in one lead and not the other
_TRIAL_EVERY_S = 45
_TRIAL_BEATS = 40
_UNEXPLAINED_BEATS = 40


@kernel
def tolerance_s(bond: Any) -> float:
    """Half the width of the band about the lag in which a beat is in step."""
    return min(0.09, max(0.035, 0.015 + 4 * bond["spread_s"]))


@kernel
def never_agreed(state: Any, bond: Any) -> bool:
    """Whether both signals have long been clean without any lag joining them."""
    return bool(bond["beats"] < LEARNED_BEATS and state["unexplained"] > _UNEXPLAINED_BEATS)


@kernel
def _nearest(early: Any, due_ns: int) -> tuple[float, float, float]:
    """How late a time is on the nearest beat, the interval that it falls in, and that one's weight.

    The weight is that of the less clean of its two beats, and 0 if there are none around the time.
    """
    times_ns, weights = early["times_ns"], early["weights"]
    oldest, i = max(0, early["count"] - HISTORY), early["count"] - 1
    while i > oldest and times_ns[(i - 1) % HISTORY] >= due_ns:
        i -= 1
    if i <= oldest:
        return 1.0, 1.0, 0.0
    after, before = i % HISTORY, (i - 1) % HISTORY
    interval_ns = times_ns[after] - times_ns[before]
    late_ns = due_ns - times_ns[after if 2 * (times_ns[after] - due_ns) < interval_ns else before]
    if interval_ns > _LONGEST_INTERVAL_NS or due_ns - times_ns[after] > SECOND // 10:
        return late_ns / SECOND, 1.0, 0.0
    return late_ns / SECOND, interval_ns / SECOND, float(min(weights[before], weights[after]))


@kernel
def _match(early: Any, late: Any, n: int, lag_s: float) -> tuple[float, float]:
    """How late the `n`th beat of `late` is on the nearest of `early`, and the weight of that."""
    late_s, _, weight = _nearest(early, late["times_ns"][n % HISTORY] - int(lag_s * SECOND))
    weight = min(weight, late["weights"][n % HISTORY])
    return late_s, weight * (0.5 + 0.5 * late["weights"][(n - 1) % HISTORY])


@kernel
def _fit(early: Any, late: Any, first: int, stop: int, lag_s: float) -> tuple[float, float, float]:
    """The clean beats that a lag explains, softly counted, all clean beats, and a better lag."""
    explained = total = shift_s = 0.0
    for n in range(first, stop):
        late_s, weight = _match(early, late, n, lag_s)
        near = weight / (1 + (late_s / 0.03) ** 2)
        explained, total, shift_s = explained + near, total + weight, shift_s + near * late_s
    return explained, total, lag_s + shift_s / (explained + 1e-9)


@kernel
def _search(early: Any, late: Any, first: int, stop: int, near_s: float) -> tuple[float, float]:
    """The lag that best explains these beats of `late`, and the share of them that it does."""
    best_s, best, most = near_s, 0.0, 0.0
    anchor = first
    for n in range(first, stop):
        if late["weights"][n % HISTORY] >= min(0.9, late["weights"][anchor % HISTORY]):
            anchor = n
    for i in range(max(0, early["count"] - HISTORY), early["count"]):
        lag_s = (late["times_ns"][anchor % HISTORY] - early["times_ns"][i % HISTORY]) / SECOND
        if abs(lag_s - near_s) < _REACH_S:
            lag_s = _fit(early, late, first, stop, lag_s)[2]
            explained, total, lag_s = _fit(early, late, first, stop, lag_s)
            # In a steady rhythm, lags a whole beat apart fit alike. The nearest is the likeliest.
            share = explained / (total + 0.5)
            merit = share - 0.08 * abs(lag_s - near_s)
            if merit > most:
                best_s, best, most = lag_s, share, merit
    return best_s, best


@kernel
def _window(state: Any, late: Any, beats: int) -> tuple[int, int]:
    stop = state["next"]
    return max(0, stop - beats, late["count"] - HISTORY + 1), stop


@kernel
def _find_lag(state: Any, bond: Any, early: Any, late: Any, usual_s: float) -> None:
    """Look for a first lag, unless the one that is being learned is doing well."""
    first, stop = _window(state, late, 20)
    if stop - first >= 12 and (bond["beats"] == 0 or bond["misses"] > _MOST_MISSES):
        lag_s, share = _search(early, late, first, stop, usual_s)
        bond["beats"] = bond["misses"] = 0
        if share > 0.6:
            bond["beats"], bond["lag_s"], bond["spread_s"] = 0.01, lag_s, 0.01


@kernel
def _review_lag(state: Any, bond: Any, early: Any, late: Any, usual_s: float) -> None:
    """A change of rate shows which of the lags a whole beat apart is the true one."""
    first, stop = _window(state, late, 24)
    lag_s, share = _search(early, late, first, stop, bond["lag_s"])
    explained, total, _ = _fit(early, late, first, stop, bond["lag_s"])
    margin = 0.1 if abs(lag_s - usual_s) < abs(bond["lag_s"] - usual_s) else 0.25
    better = total > 16 and share > max(0.8, explained / (total + 0.5) + margin)
    if better and abs(lag_s - bond["lag_s"]) > 2 * _SHIFT_S:
        bond["lag_s"] = lag_s


@kernel
def _shift_s(state: Any, bond: Any, second: int) -> float:
    """How far the lag may honestly have moved. Two hearts at one rate drift too, but unevenly."""
    even = state["wobble_s"] < 0.002 + 1.6 * bond["spread_s"]
    return _SHIFT_S if even or second - state["disturbed"] < _UNSETTLED_S else 0.0


@kernel
def _try_lag(state: Any, bond: Any, early: Any, late: Any, second: int, trusted: bool) -> None:
    """Put a new lag on trial, if the old one may honestly have jumped to it."""
    first, stop = _window(state, late, 24 if state["score"] >= 1 else min(24, state["run"]))
    if stop - first < 4:
        return
    lag_s, share = _search(early, late, first, stop, bond["lag_s"])
    times_ns = late["times_ns"]
    span_s = (times_ns[(stop - 1) % HISTORY] - times_ns[first % HISTORY]) / SECOND
    interval_s, jump_s = span_s / max(1, stop - 1 - first), lag_s - bond["lag_s"]
    small = trusted and min(jump_s % interval_s, -jump_s % interval_s) < _shift_s(
        state, bond, second
    )
    rested = second - state["trial_second"] > _TRIAL_EVERY_S
    if share > 0.72 and (state["stepped"] or (rested and (small or state["run"] > 60))):
        state["trial_s"], state["trial_second"], state["trial_beats"] = lag_s, second, 3
        state["stepped"], state["score"] = 0, min(state["score"], 0.6)
        state["parting"]["score"] = 0


@kernel
def _test_beat(
    state: Any, bond: Any, early: Any, late: Any, trusted: bool
) -> tuple[bool, float, float]:
    """Whether the next beat is in step, how late it is and its weight. The bond learns from it."""
    n, band_s = state["next"], tolerance_s(bond) * (1.0 if trusted else 0.7)
    late_s, weight = _match(early, late, n, bond["lag_s"])
    step_s = min(0.04, abs(bond["lag_s"] + late_s - state["lags_s"][(n - 1) % SHOWN]))
    state["wobble_s"] += 0.12 * weight * (step_s - state["wobble_s"])
    state["lags_s"][n % SHOWN] = bond["lag_s"] + late_s
    hit = abs(late_s) < band_s
    if state["trial_beats"] > 0:
        trial_late_s, trial_weight = _match(early, late, n, state["trial_s"])
        if abs(trial_late_s) < min(band_s, abs(late_s)):
            state["trial_beats"] += trial_weight
            if state["trial_beats"] > _TRIAL_BEATS:
                bond["lag_s"], state["trial_beats"] = state["trial_s"], 0
            return True, trial_late_s, trial_weight
        state["trial_beats"] = max(0.0, state["trial_beats"] - weight)
    learning = 0 < bond["beats"] < LEARNED_BEATS
    if learning or (bond["beats"] > 0 and trusted and state["score"] < 0.5):
        bond["beats"] += weight
        share = weight / min(bond["beats"] + 2, _MEMORY_BEATS)
        bond["misses"] += share * ((not hit) - bond["misses"])
        if hit:
            bond["spread_s"] += share * (abs(late_s) - bond["spread_s"])
            bond["lag_s"] += weight * min(_FOLLOW_S, max(-_FOLLOW_S, 0.15 * late_s))
    return hit, late_s, weight


@kernel
def compare(
    state: Any,
    bond: Any,
    early: Any,
    late: Any,
    second: int,
    leads: bool,
    gain: float,
    trust: int,
    ecg: int,
) -> None:
    """Test the beats of `late` whose partners are due by `second`.

    `gain` scales the evidence against the pair. `trust` is one of the three levels above, and
    `ecg` one of those of `parting`.
    """
    learned, trusted, fresh = bond["beats"] >= LEARNED_BEATS, trust == TRUSTED, False
    newest_ns = early["times_ns"][(early["count"] - 1) % HISTORY]
    state["next"] = max(state["next"], late["count"] - HISTORY + 1)
    state["support"] *= 0.85
    state["score"] = max(0.0, state["score"] - _LEAK_PER_S)
    state["unexplained"] = min(2 * _UNEXPLAINED_BEATS, max(0.0, state["unexplained"] - 0.4))
    while state["next"] < late["count"]:
        due_ns = late["times_ns"][state["next"] % HISTORY] - int(bond["lag_s"] * SECOND)
        if newest_ns < due_ns - SECOND // 10 and due_ns > second * SECOND - _LONGEST_INTERVAL_NS:
            break
        hit, late_s, weight = _test_beat(state, bond, early, late, trusted)
        # The band of `parting` is wide, because a real change of conduction moves the lag too.
        _, interval_s, ecg_weight = _nearest(early, due_ns)
        near, chance = abs(late_s) < _SHIFT_S, 2 * _SHIFT_S / interval_s
        is_clean = late["weights"][state["next"] % HISTORY] > 0.5
        ecg_weight *= bond["beats"] > 0  # with no lag there is nothing to be near
        parting.observe(state["parting"], ecg, near, is_clean, chance, ecg_weight)
        least = state["parting"]["score"]
        state["next"] += 1
        if weight > 0.5:
            # The lag may jump with the shape, as it does when conduction changes.
            if (
                trust == SUSPECT
                and state["trust"] == TRUSTED
                and not hit
                and abs(late_s) < _SHIFT_S
            ):
                state["stepped"] = 1
            fresh, state["tested"], state["trust"] = True, second, trust
        if not learned:
            state["unexplained"] += weight**2
            state["score"] = max(state["score"], least)
            continue
        if hit:
            state["support"] += weight
            evidence = -max(weight, 0.5) / (1 if leads else max(1.0, gain) ** 2)
            evidence = max(evidence, -0.25) if state["trial_beats"] > 0 else evidence
        else:
            state["support"] *= 1 - weight / 2
            evidence = weight * max(0.3, 1 - 3 * bond["misses"])
            if abs(late_s) < (_QRS_S if leads else _shift_s(state, bond, second) if trusted else 0):
                evidence *= min(gain, 0.5)
            else:
                evidence *= min(gain, 1.0) if state["stepped"] else gain
            # Noise on a lead adds beats between the true ones, and a forgery replaces them.
            if leads and not state["missed"]:
                evidence = 0.0
        state["missed"] = not hit
        state["score"] = min(1.6, max(least, state["score"] + evidence / _PROOF_BEATS))
        state["run"] = state["run"] + 1 if state["score"] > 0 else 0
    if trust == SUSPECT and not state["stepped"] and state["trial_beats"] == 0:
        state["score"] = max(state["score"], _SUSPECT_SCORE)
    if state["support"] > 2 and state["score"] < 0.3:
        state["agreed"] = second
        state["stepped"] = state["stepped"] and (state["missed"] or state["support"] < 3)
    if not fresh:
        return
    usual_s = 0.0 if leads else _USUAL_LAG_S
    if bond["beats"] < LEARNED_BEATS:
        _find_lag(state, bond, early, late, usual_s)
    elif trust != LIFELESS and state["score"] >= 0.5 and state["missed"]:
        _try_lag(state, bond, early, late, second, trusted)
    elif trusted and state["score"] == 0 and second % 16 == 0:
        _review_lag(state, bond, early, late, usual_s)
