"""From a pattern to the tables of the search, by way of a bound on its work.

Each segment of the written-out pattern is a state (Glushkov's construction). Lengths are in steps
between points, and neighbouring segments share a point.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import suggest
from vitalward.monitors.shapes import fits
from vitalward.monitors.shapes.search import OPERATIONS, SEGMENT, Program
from vitalward.monitors.shapes.syntax import FAMILIES, PER_TIME, Pattern, Term, fault
from vitalward.signals.times import SECOND

MOST_GROWTH = 100  # e-folds over one segment, whose square is far from overflowing
_SLACK = 1e-9  # of a step, for a duration that is a whole number of them
_ELAPSED = "elapsed"  # the match's start is carried like a name that is bound before any segment
_PACES = {"exp": ("rate", "[-2/s, -0.5/s]"), "sin": ("frequency", "[3, 8]")}


@dataclass
class _State:
    pattern: Pattern
    measures: dict[str, int]
    fewest: int
    most: float = math.inf
    paces: tuple[float, float] = (-math.inf, math.inf)
    conditions: list[Term] = field(default_factory=list)  # those that the above do not settle
    successors: set[int] = field(default_factory=set)
    binds: set[str] = field(default_factory=set)
    kept: set[str] = field(default_factory=set)


class Automaton:
    """`longest` is the most steps in a match, which `limit` caps. Without a cap it must be finite.

    `work` is the most that the search does for one point, in fits, instructions and tokens.
    """

    def __init__(self, pattern: Pattern, step_ns: int, limit: int | None, at_beats: bool) -> None:
        self._step_ns, self._step_s, self._at_beats = step_ns, step_ns / SECOND, at_beats
        self._states: list[_State] = []
        self._openers, self._closers, may_be_empty = self._link(pattern, bounded=limit is not None)
        if may_be_empty:
            raise fault(pattern.token, "every part is optional, so anything matches; require one")
        self._check_names()
        self._fewest = self._distances([state.fewest for state in self._states], most=False)
        most = self._distances([state.most for state in self._states], most=True)
        self.longest = int(min(most[-1, -1], math.inf if limit is None else limit))
        if self._fewest[-1, -1] > self.longest:
            shortest = f"{self._fewest[-1, -1] * self._step_s:g} s"
            raise fault(pattern.token, f"a match takes {shortest}, more than it may; allow longer")
        for state in self._states:
            state.most = max(min(state.most, self.longest), state.fewest)
            if state.pattern.op == "exp" and state.paces[1] * self._seconds(state) > MOST_GROWTH:
                raise fault(state.pattern.token, "it would grow past any signal; lower the rate")
        self._capacities = self._bound_tokens(np.minimum(most, self.longest))
        self.work = sum(map(self._work, self._states, self._capacities))

    def _link(self, pattern: Pattern, bounded: bool) -> tuple[set[int], set[int], bool]:
        """Add its states. Those that may come first and last, and whether it may be empty."""
        if pattern.op in FAMILIES:
            self._states.append(self._state(pattern))
            if not bounded and self._states[-1].most == math.inf:
                mend = "add a condition such as duration <= 2s, or give the shape a `longest`"
                raise fault(pattern.token, f"its duration, and so the work, is unbounded; {mend}")
            return {len(self._states) - 1}, {len(self._states) - 1}, False
        firsts, lasts, empty = self._link(pattern.parts[0], bounded)
        if pattern.op == "+":
            if not bounded:
                mend = "write a count such as {1,5}, or give the shape a `longest`"
                raise fault(pattern.token, f"this repetition would take unbounded work; {mend}")
            self._join(lasts, firsts)
        for part in pattern.parts[1:]:
            own_firsts, own_lasts, own_empty = self._link(part, bounded)
            if pattern.op == "|":
                firsts, lasts, empty = firsts | own_firsts, lasts | own_lasts, empty or own_empty
            else:
                self._join(lasts, own_firsts)
                firsts = firsts | own_firsts if empty else firsts
                lasts = lasts | own_lasts if own_empty else own_lasts
                empty &= own_empty
        return firsts, lasts, empty or pattern.op == "?"

    def _join(self, lasts: set[int], firsts: set[int]) -> None:
        for last in lasts:
            self._states[last].successors |= firsts

    def _state(self, pattern: Pattern) -> _State:
        measures = fits.OF_ANY | fits.OF_FAMILY[pattern.op]
        measures |= fits.AT_BEATS if self._at_beats else {}
        state = _State(pattern, measures, fits.FEWEST_STEPS[pattern.op])
        pace, example = _PACES.get(pattern.op, (None, None))
        for condition in pattern.conditions:
            name, low, high = _limits(condition)
            strict = _SLACK if condition.op == "<" else -_SLACK
            if name in ("duration", _ELAPSED) and high < math.inf:
                state.most = min(state.most, math.floor(min(high / self._step_s - strict, 1e18)))
            if name == "duration" and low > 0:
                state.fewest = max(state.fewest, math.ceil(min(low / self._step_s + strict, 1e18)))
            if name == pace:
                state.paces = max(state.paces[0], low), min(state.paces[1], high)
            if name != "duration":
                state.conditions.append(condition)
        low, high = state.paces
        if pace and not (-math.inf < low <= high < math.inf):
            mend = f"add a condition such as {pace} in {example}"
            raise fault(pattern.token, f"an open range of {pace} would take unbounded work; {mend}")
        if pattern.op == "exp" and low <= 0 <= high:
            raise fault(pattern.token, "a rate of 0 is no exponential; keep to one side of it")
        nyquist_hz = 0.5 / self._step_s
        if pattern.op == "sin" and not 0 < low <= high < nyquist_hz:
            problem = f"a frequency must be over 0 and under {nyquist_hz:g} Hz"
            raise fault(pattern.token, f"{problem}; change it, or shorten `every`")
        if state.fewest > state.most:
            least = fits.FEWEST_STEPS[pattern.op]
            problem = f"no duration fits: it must be a multiple of `every`, at least {least}"
            raise fault(pattern.token, f"{problem}; widen it, or shorten `every`")
        return state

    def _check_names(self) -> None:
        """Find the names that each state must be handed, and refuse any that may not be bound."""
        states = self._states
        bound = [t.token for state in states for t in state.conditions if t.op == "="]
        reserved = {*PER_TIME, *fits.OF_ANY, *fits.AT_BEATS}.union(*fits.OF_FAMILY.values())
        for token in bound:
            if token in reserved:
                mend = "write == to compare, or choose another name"
                raise fault(token, f"{token} is a measure or a unit, and cannot be set; {mend}")
        self._names = list(dict.fromkeys(map(str, bound)))
        for state in states:
            known = [*state.measures, *self._names]
            for condition in state.conditions:
                for token in condition.names:
                    if token not in known:
                        problem = f"{state.pattern.op} has no measure or name {token[:40]!r} here"
                        raise fault(token, f"{problem}; {suggest(token, known)}")
                    if token == _ELAPSED or token not in state.measures:
                        if condition.op == "=":
                            problem = "a name is set from its own segment alone"
                            raise fault(token, f"{problem}; use {token} in a comparison")
                        state.kept |= {str(token)} - state.binds
                state.binds |= {str(condition.token)} if condition.op == "=" else set()
        for _ in states:
            for state in reversed(states):
                for successor in state.successors:
                    state.kept |= states[successor].kept - state.binds
        unbound = set().union(*(states[s].kept for s in self._openers)) - {_ELAPSED}
        for token in (name for s in states for term in s.conditions for name in term.names):
            if token in unbound:
                mend = f"write `{token} = …` earlier, in a segment that every match has"
                raise fault(token, f"{token} may be read before it is set; {mend}")

    def _distances(self, lengths: list[float], most: bool) -> NDArray[np.float64]:
        """The fewest or most steps from one state's end to another's start, NaN if there is no way.

        The last row is the start of the match, and the last column its end.
        """
        steps = np.full((len(lengths) + 1,) * 2, np.nan)
        steps[-1, list(self._openers)] = steps[list(self._closers), -1] = 0
        for s, state in enumerate(self._states):
            steps[s, list(state.successors)] = 0
        for s, length in enumerate(lengths):
            through = math.inf if most and not np.isnan(steps[s, s]) else length
            steps = (np.fmax if most else np.fmin)(steps, steps[:, [s]] + through + steps[[s]])
        return steps

    def _bound_tokens(self, most: NDArray[np.float64]) -> list[int]:
        """The most tokens that can wait for each state at one point.

        Names that are set together depend only on where their segment began and ended.
        """
        states, capacities = self._states, list[int]()
        offsets = np.nan_to_num(most - self._fewest + 1).clip(0)
        lengths = [*map(_lengths, states), 1]
        binders = {
            name: tuple(s for s, state in enumerate(states) if name in state.binds) or (-1,)
            for name in (*self._names, _ELAPSED)
        }
        for s, state in enumerate(states):
            capacity = math.prod(
                sum(lengths[binder] * int(offsets[binder, s]) for binder in group)
                for group in {binders[name] for name in state.kept}
            )
            before = [p for p, other in enumerate(states) if s in other.successors]
            if all(p < s for p in before):
                ways = (s in self._openers) + sum(capacities[p] * lengths[p] for p in before)
                capacity = min(capacity, ways)
            capacities.append(max(capacity, 1))
        return capacities

    def _seconds(self, state: _State) -> float:
        return state.most * self._step_s

    def _paces(self, state: _State) -> int:
        family = state.pattern.op
        return 1 if family == "lin" else fits.grid_size(family, *state.paces, self._seconds(state))

    def _work(self, state: _State, capacity: int) -> int:
        each = sum(map(_instructions, state.conditions))
        each += (1 + len(state.successors)) * (1 + len(self._names))
        return int(state.most) * self._paces(state) + capacity * _lengths(state) * each

    def program(self) -> Program:
        """New tables and room, whose size follows `work`: check that first."""
        names = [*self._names, _ELAPSED]
        memory, code = [0.0] * (fits.MEASURES + len(names)), list[tuple[int, int, int, int]]()

        def place(term: Term, places: dict[str, int]) -> int:
            if term.op == "name":
                return places[term.token]
            operands = [place(operand, places) for operand in term.operands]
            memory.append(term.value)
            target = places[term.token] if term.op == "=" else len(memory) - 1
            if operands:
                code.append((OPERATIONS.index(term.op), target, operands[0], operands[-1]))
            return target

        segments, successors = np.zeros(len(self._states), SEGMENT), list[int]()
        tables: list[NDArray[np.void]] = []
        tokens = buckets = 0
        for s, (state, capacity) in enumerate(zip(self._states, self._capacities, strict=True)):
            family, first_code, first_successor = state.pattern.op, len(code), len(successors)
            places = {name: fits.MEASURES + k for k, name in enumerate(names)} | state.measures
            for condition in state.conditions:
                place(condition, places)
            successors += sorted(state.successors)
            paces = (
                np.zeros(1) if family == "lin" else np.linspace(*state.paces, self._paces(state))
            )
            mask = 2 ** (2 * capacity - 1).bit_length() - 1
            segments[s] = (
                *(FAMILIES.index(family), state.fewest, state.most, self._fewest[s, -1]),
                *(s in self._openers, sum(map(len, tables)), len(paces)),
                *(first_code, len(code), first_successor, len(successors), tokens, buckets, mask),
            )
            tables.append(fits.curves(family, paces, int(state.most), self._step_s))
            tokens, buckets = tokens + capacity, buckets + mask + 1
        ring = 2 ** int(segments["most"].max()).bit_length()
        return Program(
            step_ns=self._step_ns,
            longest=self.longest,
            segments=segments,
            successors=np.array(successors, np.int64),
            kept=np.array([[name in state.kept for name in names] for state in self._states]),
            curves=np.concatenate(tables),
            code=np.array(code, np.int64).reshape(-1, 4),
            memory=np.array(memory),
            sums=np.zeros((segments["paces"].max(), 2)),
            tokens=np.zeros((ring, tokens, len(names))),
            buckets=np.zeros((ring, buckets), np.int32),
            counts=np.zeros((ring, len(segments)), np.int64),
        )


def _lengths(state: _State) -> int:
    return int(state.most) - state.fewest + 1


def _instructions(term: Term) -> int:
    return bool(term.operands) + sum(map(_instructions, term.operands))


def _limits(condition: Term) -> tuple[str, float, float]:
    """The name that a condition compares with a constant, if it does, and the range it leaves."""
    low, high = -math.inf, math.inf
    match condition.operands:
        case Term(op="name", token=name), Term(op="number", value=high):
            return name, high if condition.op == "==" else low, high
        case Term(op="number", value=low), Term(op="name", token=name):
            return name, low, low if condition.op == "==" else high
    return "", low, high
