"""Why an alert fired: its rule in words, and which parts of the formula failed by how much."""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from vitalward.monitors.stl import Formula, parse
from vitalward.signals.times import format_duration

_parse = lru_cache(256)(parse)

_COMPARISONS = {
    "<": "is below",
    "<=": "is at most",
    ">": "is above",
    ">=": "is at least",
    "==": "is exactly",
    "!=": "is not",
}
# Each operator as a sentence around its operands, and as the heading of a list of them.
_OPERATORS = {
    "and": ("{0} and {1}", "all of these"),
    "or": ("{0} or {1}", "at least one of these"),
    "xor": ("either {0} or {1}, but not both", "exactly one of these"),
    "iff": ("{0} exactly when {1}", "both or neither of these"),
    "->": ("if {0}, then {1}", "if the first of these, then the second"),
    "not": ("it is not so that {0}", "this must not hold"),
    "historically": ("throughout {when}, {0}", "throughout {when}"),
    "always": ("throughout {when}, {0}", "throughout {when}"),
    "once": ("at some time in {when}, {0}", "at some time in {when}"),
    "eventually": ("at some time in {when}, {0}", "at some time in {when}"),
    "since": ("{0} ever since, in {when}, {1}", "the first ever since the second, in {when}"),
    "until": ("{0} until, in {when}, {1}", "the first until the second, in {when}"),
    "unless": ("{0} unless, in {when}, {1}", "the first unless the second comes, in {when}"),
    **dict.fromkeys(("prev", "s_prev"), ("one sample earlier, {0}", "one sample earlier")),
    **dict.fromkeys(("next", "s_next"), ("one sample later, {0}", "one sample later")),
    "rise": ("it has just become so that {0}", "this has just begun"),
    "fall": ("it has just ceased that {0}", "this has just ended"),
}
_PAST = "historically", "once", "since"
_CHAINS = "and", "or"
_INFIX = "PLUS", "MINUS", "TIMES"


def explain(evidence: Mapping[str, Any]) -> dict[str, Any] | None:
    """From an alert's evidence. None for an alert that no formula raised."""
    if "formula" not in evidence:
        return None
    formula = _parse(evidence["formula"])
    words = Words(evidence["parameters"], evidence["units"], evidence.get("shapes", ()))
    judged = {part["formula"]: part for part in evidence["parts"]}

    def parts(node: Formula, depth: int, blame: int) -> Iterator[dict[str, Any]]:
        """`blame` is the verdict by which this part would have helped to break the rule."""
        found = judged.get(str(node), {})
        verdict, is_leaf = found.get("verdict", 0), node.group == "COMPARE" or node.numeric
        cause = bool(verdict) and verdict == blame
        seen = [name for name in node.names if is_leaf and name in evidence["values"]]
        yield {
            "depth": depth,
            "formula": str(node),
            "words": words.sentence(node) if is_leaf else words.heading(node),
            "whole": words.sentence(node) if node.window_ns else None,
            "verdict": verdict,
            "cause": cause,
            "robustness": found.get("robustness"),
            "unit": words.unit(node),
            "values": {name: evidence["values"][name] for name in seen},
        }
        for index, operand in enumerate(() if is_leaf else _chain(node)):
            flips = node.op in ("not", "fall") or (node.op == "->" and index == 0)
            yield from parts(operand, depth + 1, cause * (-blame if flips else blame))

    explained = {"words": words.sentence(formula), "parts": list(parts(formula, 0, -1))}
    if "prediction" not in evidence:
        return explained
    foreseen = _parse(evidence["prediction"]["formula"])
    return explained | {
        "foreseen": {"words": words.sentence(foreseen), "unit": words.unit(foreseen)}
    }


def _chain(node: Formula) -> Iterator[Formula]:
    for operand in node.operands:
        yield from _chain(operand) if operand.op == node.op and node.op in _CHAINS else [operand]


class Words:
    """Formulas in English, with each parameter's value in its place."""

    def __init__(
        self,
        parameters: Mapping[str, float],
        units: Mapping[str, str],
        shapes: Collection[str] = (),
    ) -> None:
        self._parameters, self._units = parameters, units
        self._matches = {f"{name} > 0" for name in shapes}

    def sentence(self, node: Formula) -> str:
        if node.numeric:
            return self._amount(node)
        if node.group == "COMPARE":
            left, right = map(self._amount, node.operands)
            if str(node) in self._matches:
                return f"the shape {left} is found"
            return f"{left} {_COMPARISONS[node.op]} {right}"
        operands = [
            f"({self.sentence(operand)})"
            if (len(node.operands) > 1 or node.op == "not")
            and operand.group != "COMPARE"
            and not (operand.op == node.op and node.op in _CHAINS)
            else self.sentence(operand)
            for operand in node.operands
        ]
        return _OPERATORS[node.op][0].format(*operands, when=_when(node))

    def heading(self, node: Formula) -> str:
        return _OPERATORS[node.op][1].format(when=_when(node))

    def unit(self, node: Formula) -> str | None:
        """The unit of a part's robustness, if its comparisons agree on one."""
        units = {
            next((self._units.get(side.name) for side in part.operands if side.name), None)
            for part in node.walk()
            if part.group == "COMPARE"
        }
        return units.pop() if len(units) == 1 else None

    def _amount(self, node: Formula) -> str:
        if node.name in self._parameters:
            return f"{self._parameters[node.name]:g} {self._units.get(node.name, '')}".strip()
        if not node.operands:
            return str(node).replace("_", " ")
        if node.group not in _INFIX:
            return f"{node.op}({', '.join(map(self._amount, node.operands))})"
        sides = [
            f"({self._amount(side)})" if side.group in _INFIX else self._amount(side)
            for side in node.operands
        ]
        if node.op == "-" and sides[0] == "0":
            return f"−{sides[1]}"
        return f" {node.op.replace('*', '×').replace('/', '÷')} ".join(sides)


def _when(node: Formula) -> str:
    is_past = node.op in _PAST
    if node.window_ns is None:
        return "the past" if is_past else "the future"
    near, far = map(format_duration, node.window_ns)
    if node.window_ns[0]:
        return f"the time from {far} to {near} ago" if is_past else f"{near} to {far} from then"
    return f"the last {far}" if is_past else f"the next {far}"
