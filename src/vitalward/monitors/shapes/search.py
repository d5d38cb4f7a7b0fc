"""Where a shape's matches end in a stretch of points.

A token is a partial match: it waits at a point to enter a segment, and carries its start and the
names bound so far. Tokens that no later condition could tell apart are merged, which is what bounds
the work. A fit reads only its own points, so no result depends on where the stretch begins.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.monitors.shapes.fits import (
    DURATION,
    ELAPSED,
    END,
    ERROR,
    MEASURES,
    START,
    describe,
)
from vitalward.signals.times import SECOND

# An instruction is (operation, target, left, right), the last three being places in the memory.
OPERATIONS = ("<", "<=", "==", "+", "-", "*", "/", "abs", "=")
LESS, AT_MOST, EQUAL, ADD, SUBTRACT, MULTIPLY, DIVIDE, ABS, COPY = range(9)

SEGMENT = np.dtype(
    [
        (name, "i8")
        for name in (
            *("family", "fewest", "most"),  # steps
            "rest",  # the fewest steps from its end to that of a match: 0 if it may end one
            "opens",  # whether it may begin one
            *("curves", "paces"),  # its first row of the curves, and its rows for each length
            *("code", "code_end", "next", "next_end"),  # its instructions and its successors
            *("tokens", "buckets", "mask"),  # where its tokens and their hash table begin
        )
    ]
)
ROUNDING = 1e-12  # of a sum of squares, so that an exact fit passes any tolerance
TRIAL_STEPS = 8  # how often a segment that is still too short is fitted, to give up early
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Program(NamedTuple):
    """A shape's tables and the room in which it is searched, which every search leaves empty.

    `memory` has a segment's measures, the names, the match's start, then constants and results.
    `kept[s, k]` is whether the `k`th name, or lastly the start, can matter from segment `s` on.
    `tokens`, `buckets` and `counts` are rings with a row for each point of the longest segment.
    """

    step_ns: int
    longest: int
    segments: NDArray[np.void]
    successors: NDArray[np.int64]
    kept: NDArray[np.bool_]
    curves: NDArray[np.void]
    code: NDArray[np.int64]
    memory: NDArray[np.float64]
    sums: NDArray[np.float64]
    tokens: NDArray[np.float64]
    buckets: NDArray[np.int32]
    counts: NDArray[np.int64]


@kernel(inline="always")
def _holds(code: Any, first: int, stop: int, memory: Any) -> bool:
    for i in range(first, stop):
        operation, left, right = code[i, 0], memory[code[i, 2]], memory[code[i, 3]]
        if operation <= EQUAL:
            if not (operation != EQUAL if left < right else operation != LESS and left == right):
                return False
        elif operation <= SUBTRACT:
            memory[code[i, 1]] = left + right if operation == ADD else left - right
        elif operation <= DIVIDE:
            memory[code[i, 1]] = left * right if operation == MULTIPLY else left / right
        else:
            memory[code[i, 1]] = abs(left) if operation == ABS else left
    return True


# The search allocates nothing, and counting references to its arrays would only cost time.
@kernel(_nrt=False, forceinline=True)
def _enter(program: Program, row: int, s: int) -> None:
    """Let the token in the memory wait for a segment. Of two alike, the later start stays."""
    segment, kept, memory, tokens = (
        program.segments[s],
        program.kept,
        program.memory,
        program.tokens,
    )
    names = kept.shape[1] - 1
    mixed = np.uint64(0)
    for k in range(names + 1):
        if kept[s, k]:
            mixed = (mixed ^ np.float64(memory[MEASURES + k]).view(np.uint64)) * _MIX
            mixed ^= mixed >> np.uint64(32)
    bucket = np.int64((mixed * _MIX) >> np.uint64(40)) & segment.mask
    while program.buckets[row, segment.buckets + bucket]:
        place, same = segment.tokens + program.buckets[row, segment.buckets + bucket] - 1, True
        for k in range(names + 1):
            old, new = np.float64(tokens[row, place, k]), np.float64(memory[MEASURES + k])
            same &= not kept[s, k] or old.view(np.uint64) == new.view(np.uint64)
        if same:
            tokens[row, place, names] = max(tokens[row, place, names], memory[MEASURES + names])
            return
        bucket = (bucket + 1) & segment.mask
    for k in range(names + 1):
        tokens[row, segment.tokens + program.counts[row, s], k] = memory[MEASURES + k]
    program.counts[row, s] += 1
    program.buckets[row, segment.buckets + bucket] = program.counts[row, s]


@kernel(_nrt=False, forceinline=True)
def _advance(program: Program, s: int, point: int, steps: int, ends: Any) -> None:
    """Pass the waiting tokens over a segment whose fit is in the memory."""
    segment, memory, names = program.segments[s], program.memory, program.kept.shape[1] - 1
    ring, end = len(program.counts) - 1, point + steps
    for place in range(segment.tokens, segment.tokens + program.counts[point & ring, s]):
        for k in range(names + 1):
            memory[MEASURES + k] = program.tokens[point & ring, place, k]
        elapsed = end - memory[MEASURES + names]
        memory[ELAPSED] = elapsed * program.step_ns / SECOND
        if elapsed + segment.rest <= program.longest and _holds(
            program.code, segment.code, segment.code_end, memory
        ):
            ends[end] |= segment.rest == 0
            for k in range(segment.next, segment.next_end):
                _enter(program, end & ring, program.successors[k])


@kernel(_nrt=False)
def search(program: Program, values: Any, origin: Any, tolerance: float, ends: Any) -> None:
    """Set `ends` at each point at which a match ends. `start` and `end` count from `origin`."""
    memory, sums, step_ns = program.memory, program.sums, program.step_ns
    for point in range(len(values)):
        ends[point] = False
    for point in range(len(values)):
        row = point & (len(program.counts) - 1)
        memory[START] = (point - origin) * step_ns / SECOND
        for s in range(len(program.segments)):
            segment = program.segments[s]
            if segment.opens:
                memory[MEASURES + program.kept.shape[1] - 1] = point
                _enter(program, row, s)
            if not program.counts[row, s]:
                continue
            base, total, squares = np.float64(values[point]), 0.0, 0.0
            for k in range(segment.paces):
                sums[k, 0] = sums[k, 1] = 0
            for steps in range(1, min(segment.most + 1, len(values) - point - segment.rest)):
                y = values[point + steps] - base
                total, squares = total + y, squares + y * y
                first = segment.curves + steps * segment.paces
                for k in range(segment.paces):
                    sums[k, 0] += program.curves[first + k].u * y
                    sums[k, 1] += program.curves[first + k].v * y
                if steps < segment.fewest and steps % TRIAL_STEPS:
                    continue
                best, explained, p, q = first, -1.0, 0.0, 0.0
                for k in range(segment.paces):
                    curve = program.curves[first + k]
                    yu, yv = sums[k, 0] - curve.mu * total, sums[k, 1] - curve.mv * total
                    own_p, own_q = curve.uu * yu + curve.uv * yv, curve.uv * yu + curve.vv * yv
                    if own_p * yu + own_q * yv > explained:
                        best, explained, p, q = first + k, own_p * yu + own_q * yv, own_p, own_q
                mean = total / (steps + 1)
                residual = squares * (1 - ROUNDING) - total * mean - explained
                # The residual only grows with the segment. It is NaN once a point is missing.
                if not residual <= tolerance**2 * (segment.most + 1):
                    break
                if steps >= segment.fewest and residual <= tolerance**2 * (steps + 1):
                    describe(segment.family, program.curves[best], base + mean, p, q, memory)
                    memory[ERROR] = np.sqrt(max(residual, 0.0) / (steps + 1))
                    memory[DURATION] = steps * step_ns / SECOND
                    memory[END] = (point + steps - origin) * step_ns / SECOND
                    _advance(program, s, point, steps, ends)
            program.counts[row, s] = 0
            for bucket in range(segment.buckets, segment.buckets + segment.mask + 1):
                program.buckets[row, bucket] = 0
