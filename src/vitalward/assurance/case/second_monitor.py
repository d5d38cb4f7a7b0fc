"""The daemon's glucose alerts, checked against rtamt's verdicts on the stored readings.

rtamt's discrete offline evaluator needs a regular grid, so readings are held on one. That moves a
window's ends a little, so each rule is evaluated with narrower and with wider windows. A reading
is a certain violation if both say so, and a possible one if either does.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.monitors.alerts import Alert
from vitalward.monitors.rules import Rule
from vitalward.monitors.stl import Formula
from vitalward.signals.recordings.readings import Samples
from vitalward.signals.times import FOREVER, MINUTE, SECOND

_SPELLINGS = {"!=": "!==", "iff": "<->"}
_BY_THE_ROW = "SHIFT", "EDGE"  # on a grid, the previous row is not the previous reading
_JITTER = 0.02  # the share of a window within which the daemon takes a reading to be at its start


class Comparison(NamedTuple):
    """`missed` has the start of each violation that no alert covers, and `unfounded` the onset of
    each alert that rtamt finds no violation for."""

    alerts: int
    missed_ns: list[int]
    unfounded_ns: list[int]


def can_check(rule: Rule) -> bool:
    """Only the readings are stored, and not what is derived from them."""
    formula = rule.require
    looks_back = not (rule.ahead_ns or formula.future_ns) and formula.past_ns < FOREVER
    by_the_row = any(node.group in _BY_THE_ROW for node in formula.walk())
    return set(rule.required) == {"glucose"} and looks_back and not by_the_row


def compare(
    rule: Rule,
    parameters: Mapping[str, float],
    readings: Samples,
    hold_ns: int,
    alerts: Sequence[Alert],
) -> Comparison:
    times_ns, values = readings
    step_ns = int(np.clip(np.median(np.diff(times_ns)) // (2 * SECOND) * SECOND, SECOND, MINUTE))
    reach_ns = round(rule.require.past_ns * (1 + _JITTER)) + 2 * step_ns * bool(
        rule.require.past_ns
    )
    numbers = {**rule.parameters, **parameters}
    texts = {_spelled(rule.require, numbers, step_ns, widen) for widen in (-1, 1)}
    certain, possible = np.zeros((2, len(values)), bool)
    for own in np.split(np.arange(len(values)), np.flatnonzero(np.diff(times_ns) > hold_ns) + 1):
        order = np.arange(len(own))
        cells = np.maximum.accumulate((times_ns[own] - times_ns[own[0]]) // step_ns - order) + order
        held = np.repeat(values[own], np.diff(cells, append=cells[-1] + 2))
        margins = np.array([_evaluate(text, held)[cells] for text in texts])
        # rtamt cuts a window at the start of a stretch, where the daemon says unknown.
        certain[own] = (margins < 0).all(axis=0) & (times_ns[own] - times_ns[own[0]] >= reach_ns)
        possible[own] = (margins <= 0).any(axis=0)

    covered, unfounded_ns = np.zeros(len(values), bool), []
    for alert in alerts:
        covered |= (alert.onset_ns <= times_ns) & (times_ns <= (alert.resolved_ns or FOREVER))
    recent = [alert for alert in alerts if alert.onset_ns >= times_ns[0]]
    for alert in recent:
        if not possible[(alert.onset_ns <= times_ns) & (times_ns <= alert.raised_ns)].any():
            unfounded_ns.append(alert.onset_ns)
    begins = np.diff((certain & ~covered).astype(np.int8), prepend=0) > 0
    return Comparison(len(recent), times_ns[begins].tolist(), unfounded_ns)


def _spelled(formula: Formula, numbers: Mapping[str, float], step_ns: int, widen: int) -> str:
    """Fully parenthesised, because rtamt misreads chains, and with windows in steps of the grid."""
    if formula.name == "glucose":
        return formula.name
    if not formula.operands:
        number = numbers[formula.name] if formula.name else formula.value
        digits = np.format_float_positional(abs(number), trim="0")
        return digits if number >= 0 else f"(0 - {digits})"
    head = _SPELLINGS.get(formula.op, formula.op)
    if formula.window_ns:
        near, far = (end_ns / step_ns for end_ns in formula.window_ns)
        slack = widen * math.ceil(1 + _JITTER * (far - near))
        first = max(round(near) - slack, 0) if near else 0
        head += f"[{first},{max(round(far) + slack, first)}]"
    parts = [_spelled(operand, numbers, step_ns, widen) for operand in formula.operands]
    if len(parts) == 2 and head != "pow":
        return f"({parts[0]} {head} {parts[1]})"
    return f"(0 - {parts[0]})" if head == "-" else f"({head}({', '.join(parts)}))"


def _evaluate(text: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
    import rtamt  # type: ignore[import-untyped]

    logging.disable(logging.WARNING)  # it warns of every variable that it declares for us
    try:
        spec = rtamt.StlDiscreteTimeOfflineSpecification()
        spec.spec = f"float glucose out = {text}"
        spec.parse()
        rows = spec.evaluate({"time": list(range(len(values))), "glucose": values.tolist()})
    finally:
        logging.disable(logging.NOTSET)
    return np.array([margin for _, margin in rows], np.float64)
