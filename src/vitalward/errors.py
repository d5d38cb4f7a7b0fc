"""The error that users can mend, and the mend for a wrong name."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A bad file, rule, setting or argument. The message names the place, the cause and the mend.

    The command line prints it without a traceback and exits with status 2.
    """


def suggest(word: str, known: Iterable[str]) -> str:
    """The mend for a name that is not one of `known`."""
    names = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word[:80].casefold(), names, n=1):
        return f"did you mean {names[close[0]]}?"
    listed = ", ".join(list(names.values())[:40]) + (", …" if len(names) > 40 else "")
    return f"use one of {listed}" if names else "remove it"
