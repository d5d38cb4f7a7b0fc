"""Random formulas and traces, and a brute-force evaluator that follows docs/formulas.md.

A condition is a pair (verdict, robustness), compared in that order. Unknown is (0, 0).
"""

import math
import operator

import numpy as np

from vitalward.signals.times import SECOND

UNKNOWN, TRUE, FALSE = (0, 0.0), (1, math.inf), (-1, -math.inf)
SIGNALS = ("x", "y")
PAST = ("historically", "once", "since")
SHIFTS = {"prev": (-1, TRUE), "s_prev": (-1, FALSE), "next": (1, TRUE), "s_next": (1, FALSE)}
COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARE |= {"==": operator.eq, "!=": operator.ne}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "abs": abs}


def random_formula(random, depth, without=()):
    """Fully parenthesised text that rtamt reads too."""

    def quantity():
        a, b = random.choice(SIGNALS), random.choice(SIGNALS)
        return random.choice([a, a, a, f"abs({a})", f"({a} {random.choice('+-*')} {b})"])

    if depth == 0:
        compare = random.choice(["<", "<=", ">", ">=", "<", ">", "==", "!=="])
        return f"({quantity()} {compare} {random.randint(-2, 2)})"
    a, b = (random_formula(random, random.choice([depth - 1] * 2 + [0]), without) for _ in "ab")
    low = random.choice([0, 0, 1, 3])
    window = f"[{low},{low + random.choice([0, 1, 2, 4, 7])}]"
    choices = {
        "not": f"(not {a})",
        **{op: f"({a} {op} {b})" for op in ("and", "or", "->")},
        **{
            op: f"({op}({a}))"
            for op in (random.choice(list(SHIFTS)), random.choice(["rise", "fall"]))
        },
        **{op: f"({op}{window} {a})" for op in ("always", "eventually", "historically", "once")},
        **{op: f"({a} {op}{window} {b})" for op in ("until", "since", "unless")},
        "unbounded past": random.choice([f"(once {a})", f"(historically {a})", f"({a} since {b})"]),
        "unbounded future": random.choice(
            [f"(always {a})", f"(eventually {a})", f"({a} until {b})"]
        ),
    }
    return random.choice([text for op, text in choices.items() if op not in without])


def random_trace(seed, rows):
    """Irregular times with silences, small whole values with NaN, and a mask for each signal."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([0.5, 0.99, 1, 1, 1, 1, 1.01, 2, 9], rows)
    times = np.cumsum(np.round(steps * SECOND).astype(np.int64))
    values = {name: rng.integers(-3, 4, rows).astype(float) for name in SIGNALS}
    for column in values.values():
        column[rng.random(rows) < 0.05] = math.nan
    return times, values, {name: rng.random(rows) < 0.8 for name in SIGNALS}


def negate(value):
    return -value[0], -value[1]


class Trace:
    """`end` is "cut" for a finished trace, "unknown" or, while it is still running, "open"."""

    def __init__(self, times, values, present, holds=None, unknown_start=False, end="cut"):
        self.held, self.end = holds is not None or unknown_start, end
        samples = {
            name: [(int(t), v) for t, v, p in zip(times, values[name], present[name]) if p]  # noqa: B905
            for name in values
        }
        self.real = [int(t) for t in times]
        last = {name: {t for t, _ in samples[name]} for name in samples}

        def value(name, now):
            hold = holds[name] if holds else 0
            return next((v for t, v in samples[name][::-1] if now - hold <= t <= now), None)

        expiries = {t + holds[name] + 1 for name in holds or () for t in last[name]}
        expiries = {
            now
            for now in expiries - set(self.real)
            if now < self.real[-1]
            and any(value(n, now) is None and value(n, now - 1) is not None for n in holds)
        }
        self.gaps = {now: {n for n in holds if value(n, now) is None} for now in expiries}
        self.outside = {-(2**62)} if unknown_start else set()
        self.outside |= {self.real[-1] + 1} if end == "unknown" else set()
        self.times = sorted({*self.real, *expiries, *self.outside})
        self.values = {
            name: [math.nan if value(name, t) is None else value(name, t) for t in self.times]
            for name in values
        }

    def judge(self, formula):
        """The value at each sample's time."""
        values = dict(zip(self.times, self._evaluate(formula), strict=True))
        return [values[t] for t in self.real]

    def _evaluate(self, formula):
        if formula.op == "name":
            return self.values[formula.name]
        if formula.op == "number":
            return [formula.value] * len(self.times)
        operands = [self._evaluate(operand) for operand in formula.operands]
        if formula.op in ARITHMETIC:
            return list(map(ARITHMETIC[formula.op], *operands))
        return [
            UNKNOWN if now in self.outside else self._at(formula, i, *operands)
            for i, now in enumerate(self.times)
        ]

    def _at(self, formula, i, a, b=None):
        op = formula.op
        if op in COMPARE:
            gap = a[i] - b[i]
            margin = {"<": -gap, "<=": -gap, "==": -abs(gap), "!=": abs(gap)}.get(op, gap)
            return UNKNOWN if math.isnan(gap) else (1 if COMPARE[op](a[i], b[i]) else -1, margin)
        if op == "not":
            return negate(a[i])
        if op in ("and", "or", "->"):
            return (min if op == "and" else max)(negate(a[i]) if op == "->" else a[i], b[i])

        def temporal(value, *operands):
            names = {name for k in operands for name in formula.operands[k].names}
            return UNKNOWN if names & self.gaps.get(self.times[i], set()) else value

        if op in ("rise", "fall"):
            now = a if op == "rise" else list(map(negate, a))
            return min(now[i], temporal(negate(now[i - 1]) if i else TRUE, 0))
        if op in SHIFTS:
            j, beyond = i + SHIFTS[op][0], SHIFTS[op][1]
            if j == len(a) and self.end != "cut":
                return UNKNOWN
            return temporal(a[j] if 0 <= j < len(a) else beyond, 0)
        near, far = formula.window_ns or (0, 2**63)
        low, high = (-far, -near) if op in PAST else (near, far)
        rows, still_open = self._window(i, low, high)
        tail = [UNKNOWN] * still_open
        if op in ("always", "historically"):
            return temporal(min([TRUE, *(a[j] for j in rows), *tail]), 0)
        if op in ("eventually", "once"):
            return temporal(max([FALSE, *(a[j] for j in rows), *tail]), 0)
        now = self.times[i]
        way = [
            a[k]
            for k, t in enumerate(self.times)
            if 0 <= (now - t if op in PAST else t - now) < near
        ]
        if op == "since":
            options = [min([b[j], *a[j + 1 : rows[-1] + 1]]) for j in rows]
        else:
            options = [min([b[j], *a[rows[0] : j]]) for j in rows]
            options += [min([UNKNOWN, *(a[j] for j in rows)])] * still_open
            way += [UNKNOWN] * (self.end == "open" and now + near - 1 > self.times[-1])
        value = min(
            temporal(max([FALSE, *options]), 0, 1), temporal(min([TRUE, *way]), 0) if near else TRUE
        )
        if op == "unless":
            rows, still_open = self._window(i, 0, far)
            return max(
                value, temporal(min([TRUE, *(a[j] for j in rows), *[UNKNOWN] * still_open]), 0)
            )
        return value

    def _window(self, i, low, high):
        times = self.times
        start, end = times[i] + low, times[i] + high
        rows = [j for j, t in enumerate(times) if start <= t <= end]
        earlier = [j for j, t in enumerate(times) if t < start]
        stands_for_start = any(start <= t <= start + (high - low) // 50 for t in times)
        beyond = start > times[-1] and self.end != "unknown"
        if self.held and earlier and not stands_for_start and not beyond:
            rows.insert(0, earlier[-1])
        return rows, self.end == "open" and end > times[-1]
