"""The operators of the language, and the tree that a formula is."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from vitalward.signals.times import DURATION_UNITS, FOREVER


class Operator(NamedTuple):
    """`group` is the operator's terminal in the grammar. `looks` is −1 for past, 1 for future."""

    group: str
    aliases: tuple[str, ...] = ()
    looks: int = 0


OPERATORS = {
    "iff": Operator("IFF", ("<->",)),
    "->": Operator("IMPLIES", ("implies",)),
    "or": Operator("OR", ("|", "||")),
    "xor": Operator("OR"),
    "and": Operator("AND", ("&", "&&")),
    "since": Operator("SPAN", ("S",), -1),
    "until": Operator("SPAN", ("U",), 1),
    "unless": Operator("SPAN", ("W",), 1),
    "not": Operator("NOT", ("!",)),
    "historically": Operator("WINDOW", ("H",), -1),
    "once": Operator("WINDOW", ("O",), -1),
    "always": Operator("WINDOW", ("G",), 1),
    "eventually": Operator("WINDOW", ("F",), 1),
    "prev": Operator("SHIFT", ("Y",), -1),
    "s_prev": Operator("SHIFT", ("sY",), -1),
    "next": Operator("SHIFT", ("X",), 1),
    "s_next": Operator("SHIFT", ("sX",), 1),
    "rise": Operator("EDGE", (), -1),
    "fall": Operator("EDGE", (), -1),
    "!=": Operator("COMPARE", ("!==",)),
    **dict.fromkeys(("<", "<=", ">", ">=", "=="), Operator("COMPARE")),
    "+": Operator("PLUS"),
    "-": Operator("MINUS"),
    **dict.fromkeys(("*", "/"), Operator("TIMES")),
    **dict.fromkeys(("abs", "sqrt", "exp"), Operator("FUNCTION")),
    "pow": Operator("POW"),
}
# From the loosest to the tightest. Whatever is not listed is written like a call.
_BINDING = ("IFF", "IMPLIES", "OR", "AND", "SPAN", "NOT", "COMPARE", "PLUS", "TIMES")
ARITHMETIC = ("PLUS", "MINUS", "TIMES", "FUNCTION", "POW")


@dataclass(frozen=True)
class Formula:
    """A node of a formula. `str` gives text that parses back to an equal tree.

    `op` is a key of `OPERATORS`, or "name" (see `name`) or "number" (see `value`). `window_ns` is
    None where none was written. Named sub-formulas and constants have been substituted.
    """

    op: str
    operands: tuple["Formula", ...] = ()
    window_ns: tuple[int, int] | None = None
    name: str = ""
    value: float = 0.0

    @property
    def group(self) -> str:
        return OPERATORS[self.op].group if self.operands else "ATOM"

    @cached_property
    def numeric(self) -> bool:
        """Whether this is a quantity, such as `x + 1`, and not a condition."""
        if self.group == "SHIFT":
            return self.operands[0].numeric
        return self.group in ("ATOM", *ARITHMETIC)

    @cached_property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=0)

    @cached_property
    def size(self) -> int:
        return 1 + sum(operand.size for operand in self.operands)

    def walk(self) -> Iterator["Formula"]:
        """This node and all below it, each before its operands."""
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The signals and parameters, in the order written."""
        return tuple(dict.fromkeys(node.name for node in self.walk() if node.op == "name"))

    @property
    def past_ns(self) -> int:
        """How far back the windows reach, or FOREVER. `prev`, `rise` and `fall` add no time."""
        return self._reach_ns(-1)

    @property
    def future_ns(self) -> int:
        """How far ahead the windows reach, or FOREVER. `next` adds no time."""
        return self._reach_ns(1)

    def _reach_ns(self, looks: int) -> int:
        reach_ns = max((operand._reach_ns(looks) for operand in self.operands), default=0)
        if self.group in ("WINDOW", "SPAN") and OPERATORS[self.op].looks == looks:
            reach_ns += self.window_ns[1] if self.window_ns else FOREVER
        return min(reach_ns, FOREVER)

    @property
    def _binding(self) -> int:
        group = "PLUS" if self.group == "MINUS" else self.group
        if group in _BINDING:
            return _BINDING.index(group)
        return _BINDING.index("NOT") if group == "WINDOW" else len(_BINDING)

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.operands, self.window_ns, self.name, self.value))

    @cached_property
    def _text(self) -> str:
        if not self.operands:
            return self.name or repr(self.value).removesuffix(".0")
        head = self.op
        if self.window_ns:
            head += "[{},{}]".format(*map(_bound_text, self.window_ns))
        if len(self.operands) == 1 or self.op == "pow":
            return f"{head}({', '.join(map(str, self.operands))})"
        left, right = self.operands
        chains = self.group in ("AND", "OR", "PLUS", "MINUS", "TIMES")
        left_text = str(left) if left._binding + chains > self._binding else f"({left})"
        right_text = str(right) if right._binding > self._binding else f"({right})"
        return f"{left_text} {head} {right_text}"


def _bound_text(bound_ns: int) -> str:
    unit = next(unit for unit in reversed(DURATION_UNITS) if bound_ns % DURATION_UNITS[unit] == 0)
    return f"{bound_ns // DURATION_UNITS[unit]}{unit}" if bound_ns else "0"
