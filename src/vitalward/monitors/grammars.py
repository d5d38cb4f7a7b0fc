"""What formulas and shapes share: their names and numbers, and faults with a line and a column."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken
from lark.exceptions import VisitError

from vitalward.errors import InputError

_TERMINALS = r"""
NAME: /[A-Za-z_][A-Za-z0-9_]*/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?/
%ignore /\s+/
"""


class TextError(InputError):
    """A fault at `line` and `column`, both from 1. `problem` says it and its mend.

    Each language has a subclass, which names its text and says what to do with a stray character.
    """

    subject: str
    stray_mend: str

    def __init__(self, problem: str, line: int = 1, column: int = 1) -> None:
        super().__init__(f"{self.subject}, line {line}, column {column}: {problem}")
        self.problem, self.line, self.column = problem, line, column

    @classmethod
    def at(cls, token: Token, problem: str) -> Self:
        return cls(problem, token.line or 1, token.column or 1)


def read_tree(
    text: str,
    grammar: str,
    builder: Transformer[Token, Any],
    fault: type[TextError],
    mend_for: Callable[[Token, set[str], str], str],
    max_length: int,
) -> Any:
    """`mend_for` is given a token that is out of place, the terminals expected, and the text."""
    if len(text) > max_length:
        raise fault(f"it is over {max_length:,} characters long; shorten it")
    try:
        return builder.transform(_parser(grammar).parse(text))
    except UnexpectedCharacters as error:
        problem = f"{error.char!r} has no meaning here; {fault.stray_mend}"
        raise fault(problem, error.line, error.column) from None
    except UnexpectedToken as error:
        token = error.token
        mend = mend_for(token, error.accepts or error.expected, text)
        if token.type == "$END":
            end = token.end_line or 1, token.end_column or 1
            raise fault(f"it ends too soon; {mend}", *end) from None
        raise fault.at(token, f"{token[:40]!r} is out of place; {mend}") from None
    except VisitError as error:
        raise error.orig_exc from None


@cache
def _parser(grammar: str) -> Lark:
    return Lark(_TERMINALS + grammar, parser="lalr", lexer="basic")
