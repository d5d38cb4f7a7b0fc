"""STL robustness with soft minima and maxima, for a batch of runs on one regular grid.

It walks the engine's own formula tree, and equals the engine as `softness` goes to 0.
"""

import operator
from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from vitalward.monitors.stl.formula import OPERATORS, Formula
from vitalward.signals.times import FOREVER

# Stands for infinity, whose gradients would be NaN.
FAR = 1e6

_POINTWISE: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("-", ">", ">="), operator.sub),
    **dict.fromkeys(("<", "<="), lambda a, b: b - a),
    "!=": lambda a, b: abs(a - b),
    "==": lambda a, b: -abs(a - b),
    "not": operator.neg,
    "+": operator.add,
    "*": operator.mul,
    "/": operator.truediv,
    "pow": operator.pow,
    "abs": torch.abs,
    "sqrt": torch.sqrt,
    "exp": torch.exp,
}


def smooth_robustness(
    formula: Formula, signals: Mapping[str, Tensor], step_ns: int, softness: float
) -> Tensor:
    """At the first row of each run. Signals are (run, row).

    A soft maximum of n values is above the true one by at most `softness` × ln n.
    """
    like = next(iter(signals.values()))
    rows = like.shape[1]

    def most(values: Tensor) -> Tensor:
        return softness * torch.logsumexp(values / softness, -1)

    def either(a: Tensor, b: Tensor) -> Tensor:
        return softness * torch.logaddexp(a / softness, b / softness)

    def both(a: Tensor, b: Tensor) -> Tensor:
        return -either(-a, -b)

    def ahead(values: Tensor, looks: int, far: int, beyond: float, wanted: int) -> Tensor:
        """(run, row, distance): for the first `wanted` rows, the values 0 to `far` rows away."""
        padded = pad(values, (0, far) if looks > 0 else (far, 0), value=beyond)
        windows = padded.unfold(1, far + 1, 1)[:, :wanted]
        return windows if looks > 0 else windows.flip(-1)

    @cache
    def value(node: Formula, wanted: int = rows) -> Tensor:
        """At least the first `wanted` rows."""
        op = node.op
        if not node.operands:
            return signals[node.name] if op == "name" else torch.full_like(like, node.value)
        operands, looks = [value(operand) for operand in node.operands], OPERATORS[op].looks
        if op in _POINTWISE:
            return _POINTWISE[op](*operands)
        a, b = operands[0], operands[-1]
        near_ns, far_ns = node.window_ns or (0, FOREVER)
        near, far = -(-near_ns // step_ns), min(far_ns // step_ns, rows - 1)

        def some(values: Tensor, first: int = near) -> Tensor:
            return most(
                pad(ahead(values, looks, far, -FAR, wanted)[..., first:], (0, 1), value=-FAR)
            )

        match op:
            case "and":
                return both(a, b)
            case "or" | "->":
                return either(a if op == "or" else -a, b)
            case "iff" | "xor":
                same = both(either(-a, b), either(a, -b))
                return same if op == "iff" else -same
            case "prev" | "next" | "s_prev" | "s_next":
                return ahead(a, looks, 1, -FAR if op.startswith("s_") else FAR, rows)[..., 1]
            case "rise" | "fall":
                now = a if op == "rise" else -a
                return both(now, ahead(-now, -1, 1, FAR, rows)[..., 1])
            case "eventually" | "once":
                return some(a)
            case "always" | "historically":
                return -some(-a)
        # `since`, `until` and `unless`: b at some distance, and a at all that are nearer.
        nearer = pad(ahead(a, looks, far, FAR, wanted)[..., :-1], (1, 0), value=FAR)
        held = -softness * torch.logcumsumexp(-nearer / softness, -1)
        reached = both(ahead(b, looks, far, -FAR, wanted), held)[..., near:]
        span = most(pad(reached, (0, 1), value=-FAR))
        return either(-some(-a, 0), span) if op == "unless" else span

    return value(formula, 1)[:, 0]
