"""Text to tree: regular expressions over segments, each with its conditions."""

import math
import operator
from dataclasses import dataclass
from typing import Any

from lark import Token, Transformer_NonRecursive, v_args

from vitalward.errors import suggest
from vitalward.monitors.grammars import TextError, read_tree
from vitalward.signals.times import DURATION_UNITS, SECOND

MAX_LENGTH = 4_000
MAX_DEPTH = 50  # Keeps the recursive walks of a tree well inside Python's stack.
MAX_SEGMENTS = 64  # with each counted repetition written out

FAMILIES = ("lin", "exp", "sin")
PER_TIME = ("ms", "s", "min", "h")  # stand for their seconds, so that 2/min is a slope

_GRAMMAR = r"""
?start: sequence | sequence ("|" sequence)+ -> union
?sequence: repeated | repeated repeated+ -> sequence
?repeated: NAME "(" (condition ("," condition)*)? ")" -> segment
    | "(" start ")"
    | repeated (TIMES | PLUS | MAYBE) -> repeated
    | repeated "{" NUMBER [COMMA [NUMBER]] "}" -> counted
condition: NAME EQUALS sum -> binding
    | sum COMPARE sum -> comparison
    | sum IN "[" sum "," sum "]" -> interval
?sum: product | sum (PLUS | MINUS) product -> binary
?product: atom | product (TIMES | OVER) atom -> binary
?atom: NUMBER [NAME] -> number | NAME -> name | MINUS atom -> negative | "(" sum ")"
    | NAME "(" sum ")" -> call
COMPARE.2: /[<>]=?|==/
IN.2: /in\b/
EQUALS: "="
COMMA: ","
PLUS: "+"
MINUS: "-"
TIMES: "*"
OVER: "/"
MAYBE: "?"
%ignore /#[^\n]*/
"""
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_MIRRORED = {">": "<", ">=": "<="}
# By the first of these terminals that the parser expected.
_MENDS = {
    "NUMBER": "write a number or a name",
    "COMPARE": "write a comparison such as slope > 0",
    "MINUS": "write an operator, a comma or a closing bracket",
    "LSQB": "write an interval like [1s, 2s]",
    "RBRACE": "write a count like {2} or {2,5}",
}


class MatchError(TextError):
    subject = "match"
    stray_mend = "remove it, since segments follow one another with only a space between"


fault = MatchError.at


@dataclass(frozen=True)
class Term:
    """`op` is `number`, `name`, `abs`, an arithmetic sign, `<`, `<=`, `==` or `=`.

    The `token` of a `name` is that name, and that of `=` the name which it binds.
    """

    op: str
    token: Token
    operands: tuple["Term", ...] = ()
    value: float = 0.0
    depth: int = 0

    @property
    def names(self) -> list[Token]:
        """Those that it reads."""
        own = [self.token] if self.op == "name" else []
        return own + [name for operand in self.operands for name in operand.names]


@dataclass(frozen=True)
class Pattern:
    """`op` is a family with its `conditions`, or `sequence`, `|`, `?` or `+` with its `parts`."""

    op: str
    token: Token
    parts: tuple["Pattern", ...] = ()
    conditions: tuple[Term, ...] = ()
    segments: int = 1
    depth: int = 0


def parse(text: str) -> Pattern:
    if not text.strip():
        raise MatchError("it is empty; write a segment such as lin(duration <= 1s)")
    pattern: Pattern = read_tree(text, _GRAMMAR, _Builder(), MatchError, _mend, MAX_LENGTH)
    return pattern


def _mend(_token: Token, expected: set[str], _text: str) -> str:
    return next(
        (mend for terminal, mend in _MENDS.items() if terminal in expected),
        "write a segment such as lin(duration <= 1s), and close each bracket once",
    )


def _depth(token: Token, below: tuple[Term, ...] | tuple[Pattern, ...]) -> int:
    if (depth := 1 + max(one.depth for one in below)) > MAX_DEPTH:
        raise fault(token, f"it is nested over {MAX_DEPTH} deep; simplify it")
    return depth


def _number(token: Token, value: float) -> Term:
    if not math.isfinite(value):
        raise fault(token, "this is not a finite number; write one below 1e308")
    return Term("number", token, value=value)


def _term(op: str, token: Token, *operands: Term) -> Term:
    if op in _ARITHMETIC and all(operand.op == "number" for operand in operands):
        left, right = (operand.value for operand in operands)
        return _number(token, _ARITHMETIC[op](left, right) if right or op != "/" else math.nan)
    return Term(op, token, operands, depth=_depth(token, operands))


def _group(op: str, token: Token, *parts: Pattern) -> Pattern:
    if (segments := sum(part.segments for part in parts)) > MAX_SEGMENTS:
        mend = "use + with `longest`, or longer segments"
        raise fault(token, f"written out, it has over {MAX_SEGMENTS} segments; {mend}")
    return Pattern(op, token, parts, segments=segments, depth=_depth(token, parts))


@v_args(inline=True)
class _Builder(Transformer_NonRecursive[Token, Any]):
    def union(self, *parts: Pattern) -> Pattern:
        return _group("|", parts[0].token, *parts)

    def sequence(self, *parts: Pattern) -> Pattern:
        return _group("sequence", parts[0].token, *parts)

    def segment(self, token: Token, *conditions: list[Term]) -> Pattern:
        if token not in FAMILIES:
            raise fault(token, f"{token[:40]!r} is no kind of segment; {suggest(token, FAMILIES)}")
        return Pattern(str(token), token, conditions=tuple(t for some in conditions for t in some))

    def repeated(self, part: Pattern, token: Token) -> Pattern:
        if token == "*":
            return _group("?", token, _group("+", token, part))
        return _group(str(token), token, part)

    def counted(
        self, part: Pattern, token: Token, comma: Token | None, last: Token | None
    ) -> Pattern:
        if not (token + (last or "")).isdigit():
            raise fault(token, "a count is a whole number; write one like {2} or {2,5}")
        least, most = int(token), int(last or token)
        if least > most or not (most or (comma and not last)):
            raise fault(token, "no count is in this range; write one like {2} or {2,5}")
        # One more than the limit is enough to be refused.
        parts = [part] * min(least, MAX_SEGMENTS + 1)
        if comma and not last:
            endless = _group("+", token, part)
            parts[-1:] = [endless if least else _group("?", token, endless)]
        parts += [_group("?", token, part)] * min(most - least, MAX_SEGMENTS + 1)
        return _group("sequence", token, *parts)

    def binding(self, token: Token, _equals: Token, value: Term) -> list[Term]:
        return [_term("=", token, value)]

    def comparison(self, left: Term, token: Token, right: Term) -> list[Term]:
        if token in _MIRRORED:
            return [_term(_MIRRORED[token], token, right, left)]
        return [_term(str(token), token, left, right)]

    def interval(self, value: Term, token: Token, low: Term, high: Term) -> list[Term]:
        if low.op == high.op == "number" and low.value > high.value:
            raise fault(token, "the interval ends before it starts; put the smaller bound first")
        return [_term("<=", token, low, value), _term("<=", token, value, high)]

    def binary(self, left: Term, token: Token, right: Term) -> Term:
        return _term(str(token), token, left, right)

    def negative(self, token: Token, operand: Term) -> Term:
        return _term("-", token, _number(token, 0), operand)

    def call(self, token: Token, operand: Term) -> Term:
        if token != "abs":
            raise fault(token, f"{token[:40]!r} is no function; use abs, or close the segment")
        return _term("abs", token, operand)

    def name(self, token: Token) -> Term:
        if token in PER_TIME:
            return _number(token, DURATION_UNITS[token] / SECOND)
        return Term("name", token)

    def number(self, token: Token, unit: Token | None) -> Term:
        if unit and unit not in DURATION_UNITS:
            mend = (
                "write a time like 40ms or 15min, and an amount with no unit, in the signal's own"
            )
            raise fault(unit, f"{unit[:40]!r} is no unit of time; {mend}")
        return _number(
            token, float(token) * DURATION_UNITS[unit] / SECOND if unit else float(token)
        )
