"""A secret from a file or the environment."""

import os
from pathlib import Path

from vitalward.errors import InputError

_LONGEST = 8_192


def read_secret(source: Path | str, place: str) -> str:
    """The one line in a file, or in the variable that a str names. Errors call it `place`."""
    if isinstance(source, str):
        return one_line(os.environ.get(source, ""), place)
    try:
        with source.open(encoding="utf-8-sig") as stream:
            return one_line(stream.read(_LONGEST + 1), place)
    except OSError as error:
        raise InputError(f"{place}: {error.strerror}; name a readable file") from None
    except UnicodeDecodeError:
        raise InputError(f"{place} is not UTF-8 text; save it as that") from None


def one_line(text: str, place: str) -> str:
    """No error quotes the secret."""
    if not text.strip():
        raise InputError(f"{place} is empty or not set; put the secret there")
    if len(text) > _LONGEST or not text.strip().isprintable():
        raise InputError(f"{place} is not one line of text; keep only the secret there")
    return text.strip()
