"""Answers a query by the cheapest means that settles it."""

import time

import numpy as np

from vitalward.assurance.verification.bounds import (
    Bounds,
    Envelope,
    change_envelope,
    rounding,
    value_envelope,
)
from vitalward.assurance.verification.guesses import guesses
from vitalward.assurance.verification.network import Floats, Layer, Network
from vitalward.assurance.verification.queries import TOLERANCE, Answer, Query, Run
from vitalward.assurance.verification.relaxation import Optimum, Program, Relaxation

_VISITS_A_CLIMB = 40
_MOST_PIECES = 10


class _Settled(Exception):
    def __init__(self, answer: Answer) -> None:
        self.answer = answer


def solve(network: Network, run: Run, query: Query, seconds: float, seed: int = 0) -> Answer:
    """`run` is the real network, of which `network` is the description."""
    try:
        return _Attempt(network, run, query, seconds).prove(seed)
    except _Settled as settled:
        return settled.answer


class _Attempt:
    def __init__(self, network: Network, run: Run, query: Query, seconds: float) -> None:
        self._network, self._run, self._query = network, run, query
        self._deadline = time.monotonic() + seconds
        self._claims = query.on_values(network)
        self._box = query.region.lower, query.region.upper
        self._allowed = TOLERANCE - rounding(network, self._claims, *self._box)
        self._doubt = ""

    def prove(self, seed: int) -> Answer:
        """Raises _Settled at a counterexample, or when the time is up."""
        self._seconds_left()
        is_precise = self._allowed > 0.75 * TOLERANCE
        if is_precise and not len(self._open(value_envelope(self._network, *self._box))[0]):
            return Answer("proved", "by bounds")
        guessed = []
        for case in guesses(self._network, self._query, seed):
            self._try(case, "by sampling")
            guessed.append(case)
        if not is_precise:
            return Answer("unknown", "the weights are too large to bound in double precision")

        relaxation = Relaxation(self._network, self._query.region)
        values = value_envelope(
            self._network, *self._box, lambda *layer: self._tighten(relaxation, *layer)
        )
        claims, change = self._open(values)
        copies = [relaxation.values]
        if change:
            copies.append(relaxation.second(values.entering, change))
        aims = relaxation.express(self._claims, copies[1] - copies[0] if change else copies[0])
        program = relaxation.program()
        inputs = np.stack([copy[: self._network.inputs, : 1 + program.width] for copy in copies])
        # Every claim gets a look before any gets a search, so a hard one hides no easy refutation.
        roots = {}
        for claim in claims:
            program.aim(aims[claim])
            roots[claim] = self._visit(program, (), inputs).bound
        for claim in sorted(roots, key=lambda claim: -roots[claim]):
            if roots[claim] > self._allowed:
                program.aim(aims[claim])
                for case in guessed[::-2]:
                    self._climb(program, case, inputs)
                self._branch(program, inputs)
        if self._doubt:
            return Answer("unknown", self._doubt)
        return Answer("proved", "by linear programs")

    def _open(self, values: Envelope) -> tuple[list[int], Envelope | None]:
        """The claims that bounds do not prove, and the bounds on the change if there is one."""
        change = None
        if self._query.change:
            change = change_envelope(self._network, values.entering, *self._query.change)
        is_proved = (change or values).highest(self._claims) <= self._allowed
        return np.flatnonzero(~is_proved).tolist(), change

    def _tighten(self, relaxation: Relaxation, layer: Layer, bounds: Bounds) -> None:
        """Narrow a layer's bounds by linear programs over the layers before it, and add it."""
        low, high = bounds
        program, entering = relaxation.program(), relaxation.express(layer, relaxation.values)
        for unit in np.flatnonzero((low < 0) & (high > 0)):
            program.aim(entering[unit])
            high[unit] = min(high[unit], program.solve(self._seconds_left()).bound)
            if high[unit] > 0:
                program.aim(-entering[unit])
                low[unit] = max(low[unit], -program.solve(self._seconds_left()).bound)
        relaxation.add(layer, bounds)

    def _branch(self, program: Program, inputs: Floats) -> None:
        """Depth first, so that each program starts from the basis of one much like it."""
        on, off, equation, triangle, _ = program.bends.T
        waiting: list[tuple[int, ...]] = [()]
        visits = 0
        while waiting:
            closed = waiting.pop()
            bound, columns, prices = self._visit(program, closed, inputs)
            if bound <= self._allowed:
                continue
            slack = np.minimum(columns[on], columns[off])
            score = slack * (np.abs(prices[triangle]) + 1e-3 * np.abs(prices[equation]) + 1e-9)
            score[~(program.is_open(on) & program.is_open(off))] = -np.inf
            if not len(score) or score.max() == -np.inf:
                self._doubt = "a violation in the solver did not reproduce on the real network"
                continue
            unit = score.argmax()
            likelier_last = sorted((on[unit], off[unit]), key=lambda column: -columns[column])
            waiting += [(*closed, column) for column in likelier_last]
            if (visits := visits + 1) % _VISITS_A_CLIMB == 1:
                self._climb(program, _case(inputs, columns), inputs)

    def _climb(self, program: Program, case: Floats, inputs: Floats) -> None:
        """From a case to the worst of its linear piece, and on into the piece beyond."""
        on, off, *_, place = program.bends.T
        values = self._network.values(case)
        is_on, height = values.ravel()[place] > 0, -np.inf
        for _ in range(_MOST_PIECES):
            bound, columns, _prices = self._visit(program, tuple(np.where(is_on, off, on)), inputs)
            if not bound > height + TOLERANCE:
                return
            is_on, height = is_on ^ (columns[on] + columns[off] < 1e-9), bound

    def _visit(self, program: Program, closed: tuple[int, ...], inputs: Floats) -> Optimum:
        program.close(closed)
        optimum = program.solve(self._seconds_left())
        if optimum.bound > self._allowed:
            case = _case(inputs, optimum.columns)
            if self._is_beyond(self._network, case):
                self._try(self._query.nearest(case), "by linear programs")
        return optimum

    def _try(self, case: Floats, how: str) -> None:
        if self._is_beyond(self._network, case) and self._is_beyond(self._run, case):
            excess = float(self._query.excess(self._run, case).max())
            raise _Settled(Answer("counterexample", how, case, excess))

    def _is_beyond(self, run: Run, case: Floats) -> bool:
        return bool(self._query.excess(run, case).max() > TOLERANCE / 2)

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise _Settled(Answer("unknown", "the time limit was reached"))
        return left


def _case(inputs: Floats, columns: Floats) -> Floats:
    """`inputs` has the expression of each input, of one or two points."""
    return inputs[..., 0] + inputs[..., 1:] @ columns
