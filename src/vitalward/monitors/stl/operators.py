"""The robustness of each operator over the rows of one stream that have just become final.

A condition is one float: positive if satisfied, negative if violated and 0 if unknown. A margin of
exactly zero becomes ±TIE. Negation, `min` and `max` are then both STL's robustness and Kleene's
three-valued logic. Operands carry a sign, so `or` and `once` also serve as `and` and `always`.
"""

import math
import sys
from typing import Any

from vitalward.monitors.stl.memory import (
    float_column,
    inlined,
    int_column,
    node_at,
    times_of,
    values_of,
)
from vitalward.signals.times import FOREVER

TIE = sys.float_info.min

CONSTANT, SIGNAL, PARAMETER = range(3)
ADD, SUBTRACT, MULTIPLY, DIVIDE, POW, ABS, SQRT, EXP, GREATER, DIFFERENT, OR = range(3, 14)
SHIFT, SOME, SINCE, UNTIL = range(14, 18)
FINAL, EITHER, BOTH, SWEEP = range(18, 22)  # Watchers: see `early`.


@inlined
def higher(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def lower(a: float, b: float) -> float:
    return a if a < b else b


@inlined
def pointwise(node: Any, start: int, done: int) -> None:
    op, out = node.op, values_of(node)
    a, b = values_of(node_at(node.a)), values_of(node_at(node.b))
    if op in (GREATER, DIFFERENT):
        for i in range(start, done):
            margin = abs(a[i] - b[i]) if op == DIFFERENT else a[i] - b[i]
            out[i] = -TIE if margin == 0 else (margin if margin == margin else 0.0)
    elif op == OR:
        a_sign, b_sign = node.a_sign, node.b_sign
        for i in range(start, done):
            out[i] = higher(a_sign * a[i], b_sign * b[i])
    else:
        for i in range(start, done):
            out[i] = arithmetic(op, a[i], b[i])


@inlined
def arithmetic(op: int, a: float, b: float) -> float:
    if op == ADD:
        return a + b
    if op == SUBTRACT:
        return a - b
    if op == MULTIPLY:
        return a * b
    if op == DIVIDE:
        return a / b if b != 0 else math.nan
    if op == POW:
        return math.pow(a, b) if a == a and b == b else math.nan
    if op == ABS:
        return abs(a)
    return math.sqrt(a) if op == SQRT else math.exp(a)


@inlined
def shift(program: Any, node: Any, cursor: Any) -> int:
    """`prev` and `next`: the operand `node.low` rows away."""
    operand, rows = node_at(node.a), program.rows
    out, a = values_of(node), values_of(operand)
    done: int = rows if program.ending else min(max(operand.done - node.low, cursor.done), rows)
    for i in range(cursor.done, done):
        j = i + node.low
        out[i] = node.a_sign * a[j] if 0 <= j < rows else node.value
    cursor.left = max(done - 1, 0)
    return done


@inlined
def before(times: Any, row: int, edge_ns: int, slack_ns: int) -> bool:
    """Whether `row` has no part in a window that starts at `edge_ns`.

    With a slack of 0 or more, a row stays in force until the next. So the last one before the edge
    belongs to the window, unless the next comes within the slack and stands for the edge itself.
    """
    earlier: bool = times[row] < edge_ns and (slack_ns < 0 or times[row + 1] <= edge_ns + slack_ns)
    return earlier


@inlined
def closed_until(program: Any, node: Any) -> int:
    """The latest time whose window has all its rows, each of them final."""
    times, ready = times_of(program), min(node_at(node.a).done, node_at(node.b).done)
    if program.ending:
        return FOREVER
    known_ns: int = times[ready] - 1 if ready < program.rows else times[ready - 1]
    return known_ns - int(node.high)


@inlined
def join(op: int, a1: float, b1: float, a2: float, b2: float) -> tuple[float, float]:
    """Summarise two adjacent stretches of rows: the least `a`, and the operator's value in them."""
    if op == SOME:
        return a1, higher(b1, b2)
    if op == SINCE:
        return lower(a1, a2), higher(lower(b1, a2), b2)
    return lower(a1, a2), higher(b1, lower(a1, b2))


@inlined
def slide(op: int, program: Any, node: Any, cursor: Any, slack_ns: int, step: int) -> int:
    """Fold `join` over a sliding window, in constant amortised time a row.

    The window's rows [left, right) are two stacks. Each row in [left, middle) stores the fold from
    itself to `middle`, in the `front` columns; `back` is the fold of the rest. When
    `left` reaches `middle`, the back becomes the front.
    """
    times, rows, out = int_column(program.times, step), program.rows, values_of(node)
    front = program.times + node.front * program.stride
    a, b = float_column(node_at(node.a).values, step), float_column(node_at(node.b).values, step)
    front_b, front_a = float_column(front, step), float_column(front + program.stride, step)
    a_sign, b_sign, low, high = node.a_sign, node.b_sign, node.low, node.high
    left, middle, right = cursor.left, cursor.middle, cursor.right
    back_a, back_b = cursor.back_a, cursor.back_b
    last_ns = closed_until(program, node)
    i: int = cursor.done
    while i < rows and times[i] <= last_ns:
        edge_ns, end_ns = times[i] + low, times[i] + high
        # On irregular times a loop's length cannot be predicted, so take two steps branch-free.
        if high != 0 and right + 2 < rows:
            for j in range(right, right + 2):
                cap = math.copysign(math.inf, float(times[j] - end_ns - 1))
                new_a, new_b = higher(a_sign * a[j], cap), lower(b_sign * b[j], -cap)
                back_a, back_b = join(op, back_a, back_b, new_a, new_b)
            right += (times[right] <= end_ns) + (times[right + 1] <= end_ns)
        while right < rows and times[right] <= end_ns:
            back_a, back_b = join(op, back_a, back_b, a_sign * a[right], b_sign * b[right])
            right += 1
        if low == -FOREVER:
            out[i], left = back_b, right
        else:
            if low == 0:
                left = i
            else:
                if slack_ns < 0 and left + 2 < right:
                    left += (times[left] < edge_ns) + (times[left + 1] < edge_ns)
                while left < right and before(times, left, edge_ns, slack_ns):
                    left += 1
            if left >= middle:
                fold_a, fold_b = math.inf, -math.inf
                for j in range(right - 1, left - 1, -1):
                    fold_a, fold_b = join(op, a_sign * a[j], b_sign * b[j], fold_a, fold_b)
                    front_b[j] = fold_b
                    if op == UNTIL:
                        front_a[j] = fold_a
                middle, back_a, back_b = right, math.inf, -math.inf
            if left == right:
                out[i] = -math.inf
            else:
                least = front_a[left] if op == UNTIL else math.inf
                out[i] = join(op, least, front_b[left], back_a, back_b)[1]
        i += 1
    cursor.left, cursor.middle, cursor.right = left, middle, right
    cursor.back_a, cursor.back_b = back_a, back_b
    return i
