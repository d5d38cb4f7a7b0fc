"""Whether a pulse kept time with the ECG until the ECG changed shape, and then stopped doing so.

The timing check counts only clean pulses, and so says little beside a poor sensor. But even poor
pulses are in step more often than by chance. This learns how often, while the ECG is the wearer's
own. From a change of shape on, it is a sequential likelihood-ratio test of chance against that.
"""

import math
from typing import Any

import numpy as np

from vitalward.kernel import kernel

# The ECG has its own shape, has a new one, or has a new one while either signal is too noisy.
OWN, NEW, OBSCURED = range(3)

_PROOF = 7.0  # the log likelihood ratio
_MEMORY_BEATS = 100
_PRIOR_MISSES = 4  # so that a kind of pulse that has not been seen is no evidence
_HONEST = 0.85  # a real change of shape leaves at least this share of the hits
_FADE = 0.9  # for each pulse that cannot be counted

STATE = np.dtype(
    [
        ("score", "f8"),  # evidence, where 1 is proof
        # Recent pulses and those of them in step, the poor ones first and then the clean.
        ("seen", "f8", (2,)),
        ("hits", "f8", (2,)),
    ]
)


@kernel
def clean_share(state: Any) -> float:
    """Of the pulses before the change of shape."""
    return float(state["seen"][1] / (state["seen"][0] + state["seen"][1] + _PRIOR_MISSES))


@kernel
def observe(state: Any, ecg: int, hit: bool, is_clean: bool, chance: float, weight: float) -> None:
    """Take in a pulse. `chance` is that of a hit on another heart, and `weight` is the ECG's."""
    seen, hits, kind = state["seen"], state["hits"], int(is_clean)
    usual = _HONEST * hits[kind] / (seen[kind] + _PRIOR_MISSES)
    if ecg == OWN:
        state["score"] = 0
        for each in range(2):
            seen[each] *= 1 - 1 / _MEMORY_BEATS
            hits[each] *= 1 - 1 / _MEMORY_BEATS
        seen[kind] += weight
        hits[kind] += weight * hit
    elif ecg == OBSCURED:
        state["score"] *= _FADE
    elif usual > chance:
        ratio = chance / usual if hit else (1 - chance) / (1 - usual)
        state["score"] = min(1.6, max(0.0, state["score"] + weight * math.log(ratio) / _PROOF))
