"""The timing check: each pulse follows a beat by the same lag, and each lead sees the same beat.

The later signal of a pair leads the test, because every pulse has a beat but an early beat may
have no pulse. The lag holds the pulse's travel time, the devices' delays and their clocks' offset.
"""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.cardiac.events import ABP, ECG, ECG_2, PPG
from vitalward.signals.times import SECOND

PAIRS = np.array([(ECG, PPG), (ECG, ABP), (ECG, ECG_2), (ECG_2, PPG), (ECG_2, ABP), (ABP, PPG)])

HISTORY = 32
BEATS = np.dtype([("count", "i8"), ("times_ns", "i8", (HISTORY,)), ("weights", "f4", (HISTORY,))])

# What is learned of a pair. `beats` counts the clean ones that it was learned from.
BOND = np.dtype([("beats", "f8"), ("lag_s", "f8"), ("spread_s", "f8"), ("misses", "f8")])
LEARNED_BEATS = 30
_MOST_MISSES = 0.3

SHOWN = 16
STATE = np.dtype(
    [
        ("next", "i8"),  # the first beat of the later signal that has not been tested
        ("score", "f8"),  # evidence of disagreement, where 1 is proof
        ("run", "i8"),  # beats tested since the score was zero
        ("agreed", "i8"),  # the last second in which the pair was plainly in step
        ("tested", "i8"),  # the last second in which it had a clean beat to test
        ("support", "f8"),  # recent clean beats in step
        ("unexplained", "f8"),  # clean beats seen while no lag was known
        ("stepped", "i8"),  # 1 from a gap until the lag is confirmed
        ("shifted", "i8"),  # the last second in which the lag jumped
        ("lags_s", "f4", (SHOWN,)),
    ]
)

_REACH_S = 2.0  # how far from the last lag a new one is sought
_USUAL_LAG_S = 0.3
_LONGEST_INTERVAL_NS = 3 * SECOND
_PROOF_BEATS = 7.0
_FOLLOW_S = 0.003  # the most that one beat moves the lag: far more than clocks drift
_SHIFT_S = 0.15  # posture or a change of pressure moves the lag by less than this
_SHIFT_EVERY_S = 45
_UNEXPLAINED_BEATS = 90


@kernel
def tolerance_s(bond: Any) -> float:
    """Half the width of the band about the lag in which a beat is in step."""
    return min(0.09, max(0.035, 0.015 + 4 * bond["spread_s"]))


@kernel
def never_agreed(state: Any, bond: Any) -> bool:
    """Whether both signals have long been clean without any lag joining them."""
    return bool(bond["beats"] < LEARNED_BEATS and state["unexplained"] > _UNEXPLAINED_BEATS)


@kernel
def _match(early: Any, late: Any, n: int, lag_s: float) -> tuple[float, float]:
    """How late the `n`th beat of `late` is on the nearest beat of `early`, and the weight of that.

    The weight is that of the least clean beat involved, and 0 if `early` has none around it.
    """
    times_ns, weights = early["times_ns"], early["weights"]
    due_ns = late["times_ns"][n % HISTORY] - int(lag_s * SECOND)
    oldest, i = max(0, early["count"] - HISTORY), early["count"] - 1
    while i > oldest and times_ns[(i - 1) % HISTORY] >= due_ns:
        i -= 1
    if i <= oldest:
        return 1.0, 0.0
    after, before = i % HISTORY, (i - 1) % HISTORY
    interval_ns = times_ns[after] - times_ns[before]
    late_ns = due_ns - times_ns[after if 2 * (times_ns[after] - due_ns) < interval_ns else before]
    if interval_ns > _LONGEST_INTERVAL_NS or due_ns - times_ns[after] > SECOND // 10:
        return late_ns / SECOND, 0.0
    weight = min(weights[before], weights[after], late["weights"][n % HISTORY])
    return late_ns / SECOND, weight * (0.5 + 0.5 * late["weights"][(n - 1) % HISTORY])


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
    best_s, best = near_s, 0.0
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
            share = explained / (total + 0.5) - 0.02 * abs(lag_s - near_s)
            if share > best:
                best_s, best = lag_s, share
    return best_s, best


@kernel
def _learn(bond: Any, late_s: float, weight: float, hit: bool) -> None:
    bond["beats"] += weight
    share = weight / min(bond["beats"] + 2, 600)
    bond["misses"] += share * ((not hit) - bond["misses"])
    if hit:
        bond["spread_s"] += share * (abs(late_s) - bond["spread_s"])


@kernel
def _seek(state: Any, bond: Any, early: Any, late: Any, second: int, trusted: bool) -> None:
    """Find the lag for the first time, or again if it may honestly have jumped."""
    stop = state["next"]
    first = max(0, stop - 20, late["count"] - HISTORY + 1)
    if bond["beats"] < LEARNED_BEATS:
        if stop - first < 12 or (bond["beats"] > 0 and bond["misses"] < _MOST_MISSES):
            return
        near_s = _USUAL_LAG_S
        lag_s, share = _search(early, late, first, stop, near_s)
        bond["beats"] = bond["misses"] = 0
        if share > 0.6:
            bond["beats"], bond["lag_s"], bond["spread_s"] = 0.01, lag_s, 0.01
        return
    if not trusted:
        return
    if state["score"] == 0:
        if (
            second % 16 == 0
        ):  # a change of rate shows which of the lags a beat apart is the true one
            lag_s, share = _search(early, late, first, stop, bond["lag_s"])
            explained, total, _ = _fit(early, late, first, stop, bond["lag_s"])
            if abs(lag_s - bond["lag_s"]) > _SHIFT_S and share > explained / (total + 0.5) + 0.05:
                bond["lag_s"] = lag_s
        return
    if state["score"] < 0.5:
        return
    proven = state["score"] >= 1
    first = first if proven else max(first, stop - state["run"])
    lag_s, share = _search(early, late, first, stop, bond["lag_s"])
    interval_s = (late["times_ns"][(stop - 1) % HISTORY] - late["times_ns"][first % HISTORY]) / (
        SECOND * max(1, stop - 1 - first)
    )
    jump_s = abs(lag_s - bond["lag_s"])
    small = min(jump_s % interval_s, -jump_s % interval_s) < _SHIFT_S
    rested = second - state["shifted"] > _SHIFT_EVERY_S
    if share > 0.72 and (state["stepped"] or (rested and (small or state["run"] > 60))):
        bond["lag_s"], state["shifted"], state["stepped"] = lag_s, second, 0
        state["score"] = min(state["score"], 1.0) / 3


@kernel
def test(
    state: Any, bond: Any, early: Any, late: Any, second: int, gain: float, trusted: bool
) -> None:
    """Test the beats of `late` whose partners are due by `second`.

    `gain` scales the evidence of a miss. Only a `trusted` pair's lag and band may move.
    """
    learned = bond["beats"] >= LEARNED_BEATS
    newest_ns = early["times_ns"][(early["count"] - 1) % HISTORY]
    state["next"] = max(state["next"], late["count"] - HISTORY + 1)
    state["support"] *= 0.85
    fresh = False
    while state["next"] < late["count"]:
        n = state["next"]
        due_ns = late["times_ns"][n % HISTORY] - int(bond["lag_s"] * SECOND)
        if newest_ns < due_ns - SECOND // 10 and due_ns > second * SECOND - _LONGEST_INTERVAL_NS:
            break
        state["next"] += 1
        late_s, weight = _match(early, late, n, bond["lag_s"])
        state["lags_s"][n % SHOWN] = bond["lag_s"] + late_s
        hit = abs(late_s) < tolerance_s(bond)
        if weight > 0.5:
            fresh, state["tested"] = True, second
        if not learned:
            state["unexplained"] += weight
        if bond["beats"] == 0:
            continue
        if not learned or (trusted and state["score"] < 0.5):
            _learn(bond, late_s, weight, hit)
            if hit:
                bond["lag_s"] += weight * min(_FOLLOW_S, max(-_FOLLOW_S, 0.15 * late_s))
        if hit:
            state["support"] += weight
            evidence = -max(weight, 0.5) / max(1.0, gain) ** 2
        else:
            state["support"] *= 1 - weight / 2
            evidence = gain * weight * max(0.3, 1 - 3 * bond["misses"])
            evidence *= 0.5 if state["stepped"] else 1
        if learned:
            state["score"] = min(1.6, max(0.0, state["score"] + evidence / _PROOF_BEATS))
            state["run"] = state["run"] + 1 if state["score"] > 0 else 0
    if state["support"] > 2 and state["score"] < 0.3 and learned:
        state["agreed"] = second
        state["stepped"] = state["stepped"] and state["support"] < 3
    if fresh:
        _seek(state, bond, early, late, second, trusted)
    else:
        state["score"] = max(0.0, state["score"] - 0.02)
