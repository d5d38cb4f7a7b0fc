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

# The weights of the signs of pasting, each a departure from the wearer's usual, then what a beat
# must exceed to count, and the sum that is proof. A held breath also stills the swing, so the swing
# can be proof without the clock only while the pulse shows that breathing goes on.
_LOCKED = (0.5, 0.3, 2.0, 0.65, 19.0)
_STILL = (1.0, 0.5, 0.0, 0.65, 25.0)

STATE = np.dtype(
    [
        ("copies", "f8"),  # evidence, where 1 is proof
        ("locked", "f8"),
        ("still", "f8"),
        # Logarithms of how the last beat differed from the one before: within its steep part,
        # outside it, and in height.
        ("change", "f8"),
        ("noise", "f8"),
        ("swing", "f8"),
        ("lock", "f8"),  # how well its phase matched the recent ones, from −1 to 1
        ("stillness", "f8"),  # the recent shortfall of `swing`
        ("height", "f8"),
        ("phase", "f8", (2,)),  # the recent mean, as a vector
        ("wave", "f4", (POINTS,)),
    ]
)


@kernel
def observe(state: Any, beat: Any, rhythm_changed: bool) -> None:
    """Measure how the beat differs from the last."""
    wave, last = beat["wave"], state["wave"]
    change = noise = 0.0
    for k in range(POINTS - 1):
        bend = abs(wave[k + 1] - wave[k] - last[k + 1] + last[k])
        if k < QRS_FIRST or k >= QRS_STOP:
            noise += bend / (POINTS - 1 - QRS_STOP + QRS_FIRST)
        elif QRS_FIRST + 2 <= k < QRS_STOP - 3:
            change += bend / (QRS_STOP - QRS_FIRST - 5)
    low = high = wave[0]
    for k in range(POINTS):
        low, high, last[k] = min(low, wave[k]), max(high, wave[k]), wave[k]
    state["change"] = math.log(change / (high - low + 1e-30) + DEAD / 10)
    state["noise"] = math.log(noise / (high - low + 1e-30) + DEAD / 2)
    state["swing"] = math.log(min(1.0, abs(1 - state["height"] / beat["height"])) + 1e-3)
    state["height"] = beat["height"]

    # A pacemaker at a round rate keeps its phase honestly, so only a changed interval is counted.
    state["lock"] = 0
    if rhythm_changed:
        mean = state["phase"]
        x, y = math.cos(2 * math.pi * beat["phase"]), math.sin(2 * math.pi * beat["phase"])
        length = math.sqrt(mean[0] ** 2 + mean[1] ** 2)
        state["lock"] = (x * mean[0] + y * mean[1]) / max(length, 0.4)
        mean[0], mean[1] = mean[0] + 0.08 * (x - mean[0]), mean[1] + 0.08 * (y - mean[1])


@kernel
def _accrue(
    evidence: float, weights: tuple[float, ...], signs: tuple[float, ...], counts: bool
) -> float:
    gain = weights[0] * signs[0] + weights[1] * signs[1] + weights[2] * signs[2] - weights[3]
    return min(1.2, max(0.0, evidence + (gain if counts else min(gain, -0.3)) / weights[4]))


@kernel
def weigh(state: Any, own: Any, channel: int, weight: float, is_own: bool, breathing: bool) -> None:
    """Add the evidence of the beat that `observe` measured."""
    faint = _FAINT if channel < PPG else 2 * DEAD  # a pulse is smooth, and changes little anyway
    limit = max(math.log(DEAD), min(math.log(faint), own["change"] + math.log(_FAINTER)))
    evidence = weight if state["change"] < limit else -0.5
    state["copies"] = min(1.5, max(0.0, state["copies"] + evidence / _COPIES_PROOF))
    stillness = min(2.0, max(-2.0, own["swing"] - state["swing"]))
    state["stillness"] += 0.05 * (stillness - state["stillness"])
    if channel < PPG:
        noise = min(1.0, max(-2.0, state["noise"] - own["noise"]))
        # Some recorders keep the sample at each peak, which locks real beats to the clock as well.
        signs = stillness, noise, state["lock"] - 2 * max(0.0, own["lock"])
        state["locked"] = _accrue(state["locked"], _LOCKED, signs, is_own)
        state["still"] = _accrue(state["still"], _STILL, signs, is_own and breathing)


@kernel
def pasted(state: Any) -> float:
    """The evidence that beats are copies under added noise, where 1 is proof."""
    return float(max(state["locked"], state["still"]))


@kernel
def fade(state: Any, kept: float) -> None:
    state["copies"] *= kept
    state["locked"] *= kept
    state["still"] *= kept
