"""The liveliness check: no two living beats are alike, but copies of one beat are.

Plain copies hardly differ at all. Noise laid over them hides that, but not two other signs.
Breathing swings the height of a real QRS complex, which added noise does less. And a heart knows
nothing of the sampling clock, while a pasted beat falls at the same place between two samples.
"""

import math
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.cardiac.events import POINTS, PPG, QRS_FIRST, QRS_STOP

# A beat's change from the last, as a share of its size, is dead below `DEAD`. Up to `_FAINT` it is
# dead if it is also under `_FAINTER` of the wearer's usual.
DEAD, _FAINT, _FAINTER = 2e-4, 3e-3, 0.12
_COPIES_PROOF = 8.0
_PASTED_PROOF = 20.0
_CALMER = 0.45  # of the wearer's usual swing in height
_TIGHTEST_LOCK = 0.85

STATE = np.dtype(
    [
        ("copies", "f8"),  # evidence, where 1 is proof
        ("pasted", "f8"),
        ("change", "f8"),  # the logarithms of the last beat's change and swing
        ("swing", "f8"),
        ("lock", "f8"),  # the log likelihood ratio of the last beat's phase
        ("height", "f8"),
        ("phase", "f8", (2,)),  # the recent mean, as a vector
        ("wave", "f4", (POINTS,)),
    ]
)


@kernel
def observe(state: Any, beat: Any, rhythm_changed: bool) -> None:
    """Measure how the beat differs from the last."""
    wave, last = beat["wave"], state["wave"]
    change, low, high = 0.0, wave[0], wave[0]
    for k in range(QRS_FIRST + 2, QRS_STOP - 3):
        change += abs(wave[k + 1] - wave[k] - last[k + 1] + last[k])
    for k in range(POINTS):
        low, high, last[k] = min(low, wave[k]), max(high, wave[k]), wave[k]
    change /= (QRS_STOP - QRS_FIRST - 5) * (high - low + 1e-30)
    state["change"] = math.log(change + DEAD / 10)
    state["swing"] = math.log(abs(1 - state["height"] / beat["height"]) + 1e-3)
    state["height"] = beat["height"]

    # A wrapped Cauchy distribution about the recent phase, against a uniform one. A pacemaker at a
    # round rate keeps its phase honestly, so only a beat whose interval changed is counted.
    state["lock"] = 0
    if rhythm_changed:
        mean = state["phase"]
        x, y = math.cos(2 * math.pi * beat["phase"]), math.sin(2 * math.pi * beat["phase"])
        shrink = min(1.0, _TIGHTEST_LOCK / (math.sqrt(mean[0] ** 2 + mean[1] ** 2) + 1e-9))
        a, b = shrink * mean[0], shrink * mean[1]
        state["lock"] = math.log((1 - a * a - b * b) / ((x - a) ** 2 + (y - b) ** 2))
        mean[0], mean[1] = mean[0] + 0.12 * (x - mean[0]), mean[1] + 0.12 * (y - mean[1])


@kernel
def weigh(state: Any, own: Any, channel: int, weight: float, is_own: bool) -> None:
    """Add the evidence of the beat that `observe` measured."""
    limit = max(math.log(DEAD), min(math.log(_FAINT), own["change"] + math.log(_FAINTER)))
    evidence = weight if state["change"] < limit else -0.5
    state["copies"] = min(1.5, max(0.0, state["copies"] + evidence / _COPIES_PROOF))
    if channel >= PPG:
        return
    calm = min(1.0, max(-1.0, own["swing"] + math.log(_CALMER) - state["swing"]))
    # Some recorders keep the sample at each peak, which locks real beats to the clock as well.
    lock = state["lock"] if own["lock"] < 0.1 else 0.0
    evidence = 0.5 * calm + lock - 0.05
    if not is_own:
        evidence = min(evidence, -0.3)
    state["pasted"] = min(1.3, max(0.0, state["pasted"] + evidence / _PASTED_PROOF))
