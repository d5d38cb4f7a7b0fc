"""Text to tree: rtamt's syntax with ordinary precedence, and `min`, `h` and `d` in bounds."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from lark import Token, Transformer_NonRecursive, v_args

from vitalward.monitors.grammars import TextError, read_tree
from vitalward.monitors.stl.formula import ARITHMETIC, OPERATORS, Formula
from vitalward.signals.times import DAY, DURATION_UNITS

MAX_LENGTH = 10_000
MAX_DEPTH = 100  # Keeps the recursive walks of a tree well inside Python's stack.
MAX_SIZE = 1_000  # Counted after substitution, since named sub-formulas can double at each step.
MAX_WINDOW_NS = 366 * DAY

_RULES = r"""
start: statement* [iff ";"?]
?statement: NAME "=" iff ";"? -> define
    | "const" TYPE NAME "=" [MINUS] NUMBER ";"? -> constant
    | (("input" | "output")? TYPE | "specification") NAME ";"? -> declare
?iff: implies | iff IFF implies -> binary
?implies: any | any IMPLIES implies -> binary
?any: all | any OR all -> binary
?all: span | all AND span -> binary
?span: unary | span SPAN [window] unary -> spanning
?unary: sum | sum COMPARE sum -> binary
    | (NOT | SHIFT) unary -> call
    | WINDOW [window] unary -> windowed
?sum: product | sum (PLUS | MINUS) product -> binary
?product: atom | product TIMES atom -> binary
?atom: NUMBER -> number | NAME -> name | MINUS atom -> negative | "(" iff ")"
    | (FUNCTION | EDGE | SHIFT_CALL) "(" iff ")" -> call
    | POW "(" iff "," iff ")" -> call
window: "[" bound ("," | ":") bound "]"
bound: (NUMBER | NAME) [NAME]
TYPE.2: /(float|int|long|real)\b/
COMMENT.9: /(\/\/|#)[^\n]*|\/\*[\s\S]*?\*\//
%ignore COMMENT
"""
_CANONICAL = {alias: op for op, entry in OPERATORS.items() for alias in (op, *entry.aliases)}
# Where one spelling starts another, the longer is tried first: <-> before <, != before !.
_PRIORITY = {"IFF": 5, "IMPLIES": 4, "COMPARE": 3}


class FormulaError(TextError):
    subject = "formula"
    stray_mend = "remove it, or use an ASCII operator"


_fault = FormulaError.at


def parse(text: str, constants: Mapping[str, float] | None = None) -> Formula:
    """The tree of the last formula in `text`.

    `constants` are as if declared with `const`. Only constants can be window bounds, where they
    are in seconds unless a unit follows. Every other name is a signal or a parameter.
    """
    builder = _Builder(constants or {})
    formula: Formula = read_tree(text, _GRAMMAR, builder, FormulaError, _mend, MAX_LENGTH)
    return formula


def _operator_terminals() -> str:
    spellings: dict[str, list[str]] = {}
    for alias in sorted(_CANONICAL, key=len, reverse=True):
        pattern = rf"{alias}\b" if alias[0].isalpha() else re.escape(alias).replace("/", r"\/")
        spellings.setdefault(OPERATORS[_CANONICAL[alias]].group, []).append(pattern)
    terminals = [
        f"{group}.{_PRIORITY.get(group, 2)}: /{'|'.join(patterns)}/"
        for group, patterns in spellings.items()
    ]
    # prev(x) is a call, so that `prev(x) - x > 5` means what it seems to.
    terminals.append(rf"SHIFT_CALL.3: /({'|'.join(spellings['SHIFT'])})(?=\s*\()/")
    return "\n".join(terminals)


_GRAMMAR = _RULES + _operator_terminals()


def _mend(token: Token, expected: set[str], text: str) -> str:
    previous = re.findall(r"\w+|\S", text[: token.start_pos])[-1:]
    if token.type == "COMPARE" and previous and previous[0].isalpha() and previous[0] in _CANONICAL:
        return f"{previous[0]} is an operator, so give the signal another name"
    if token == "=" and "COMPARE" in expected:
        return "write == to compare"
    if "RSQB" in expected or "COLON" in expected or expected == {"NAME", "NUMBER"}:
        return "write a window like [0,15min]"
    if "NUMBER" in expected and "$END" not in expected:
        return "write a signal, a number or a condition here"
    if token.type == "COMPARE":
        return "join two comparisons with `and`"
    if token.type in ("LPAR", "LSQB"):
        return "check the spelling of the operator before it"
    if token == ")" and text.count(")") > text.count("("):
        return "remove it or add its ("
    if expected == {"LPAR"}:
        return "put the operand in parentheses"
    return "write an operator such as `and`" + (", or a )" if "RPAR" in expected else "")


def _condition(formula: Formula) -> Formula:
    """A quantity used as a condition has itself as its robustness, as in rtamt."""
    return Formula(">", (formula, Formula("number"))) if formula.numeric else formula


def _node(token: Token, *operands: Formula, window_ns: tuple[int, int] | None = None) -> Formula:
    op = _CANONICAL[token]
    group = OPERATORS[op].group
    if group in ("COMPARE", *ARITHMETIC):
        if not all(operand.numeric for operand in operands):
            raise _fault(token, f"{token} needs numbers, not conditions; check the parentheses")
    elif group != "SHIFT":
        operands = tuple(map(_condition, operands))
    formula = Formula(op, operands, window_ns)
    if formula.depth > MAX_DEPTH:
        raise _fault(token, f"it is nested over {MAX_DEPTH} deep; split it into several")
    if formula.size > MAX_SIZE:
        raise _fault(token, f"it has over {MAX_SIZE:,} terms; split it into several")
    return formula


@v_args(inline=True)
class _Builder(Transformer_NonRecursive[Token, Any]):
    def __init__(self, constants: Mapping[str, float]) -> None:
        super().__init__()
        self._named = {name: Formula("number", value=float(v)) for name, v in constants.items()}
        self._free: set[str] = set()
        self._last: tuple[Token, Formula] | None = None

    def start(self, *statements: Formula | None) -> Formula:
        if statements[-1] is not None:
            return _condition(statements[-1])
        if self._last is None:
            raise FormulaError("it is empty; write a condition such as glucose >= 70")
        token, formula = self._last
        if formula.numeric:
            raise _fault(token, f"this names a number and checks nothing; write {token} == ...")
        return formula

    def define(self, token: Token, formula: Formula) -> None:
        if token in self._named or token in self._free:
            raise _fault(token, f"{token} is already in use; rename it, or write == to compare")
        self._named[str(token)] = formula
        self._last = token, formula

    def constant(self, _type: Token, token: Token, minus: Token | None, digits: Token) -> None:
        number = self.number(digits)
        self.define(token, self.negative(minus, number) if minus else number)

    def declare(self, *_tokens: Token) -> None:
        """Signals need no declaration."""

    def name(self, token: Token) -> Formula:
        if token in self._named:
            return self._named[token]
        self._free.add(str(token))
        return Formula("name", name=str(token))

    def number(self, token: Token) -> Formula:
        if math.isinf(float(token)):
            raise _fault(token, "this number is too large; write one below 1e308")
        return Formula("number", value=float(token))

    def negative(self, token: Token, operand: Formula) -> Formula:
        if operand.op == "number":
            return Formula("number", value=-operand.value)
        return _node(token, Formula("number"), operand)

    def call(self, token: Token, *operands: Formula) -> Formula:
        return _node(token, *operands)

    def binary(self, left: Formula, token: Token, right: Formula) -> Formula:
        return _node(token, left, right)

    def windowed(self, token: Token, window: tuple[int, int] | None, operand: Formula) -> Formula:
        return _node(token, operand, window_ns=window)

    def spanning(
        self, left: Formula, token: Token, window: tuple[int, int] | None, right: Formula
    ) -> Formula:
        return _node(token, left, right, window_ns=window)

    def window(self, low: tuple[Token, int], high: tuple[Token, int]) -> tuple[int, int]:
        if low[1] > high[1]:
            raise _fault(low[0], "the window ends before it starts; put the smaller bound first")
        return low[1], high[1]

    def bound(self, token: Token, unit: Token | None) -> tuple[Token, int]:
        amount = self.number(token) if token.type == "NUMBER" else self._named.get(token)
        if amount is None or amount.op != "number":
            raise _fault(
                token,
                f"{token} is not a constant, and a window is the same for every stream; "
                "write a duration such as 15min",
            )
        if unit and unit not in DURATION_UNITS:
            raise _fault(unit, f"{unit} is not a unit; use one of {', '.join(DURATION_UNITS)}")
        unit_ns = DURATION_UNITS[unit or "s"]
        if not 0 <= amount.value * unit_ns <= MAX_WINDOW_NS:
            raise _fault(token, f"write a bound between 0 and {MAX_WINDOW_NS // DAY} days")
        return token, round(Decimal(repr(amount.value)) * unit_ns)
