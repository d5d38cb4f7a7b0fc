"""A user's own code, named as `module:name` or `file.py:name`, with its faults blamed on it."""

import runpy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from vitalward.errors import InputError
from vitalward.simulator.attacks import AttackKind


class Fault(Exception):
    """Their code failed. It is not an InputError, which from a forger only skips one trial."""


@contextmanager
def blamed(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, Fault):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = (f for f in frames[2:] if f.filename != __file__ and f.filename[0] != "<")
        place = next((f" at {frame.filename}:{frame.lineno}" for frame in theirs), "")
        raise Fault(f"{name} failed{place}: {type(error).__name__}: {error}") from error


def load(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    if not source:
        raise InputError(f"{name[:80]!r} names no function: write file.py:name or module:name")
    with blamed(name):
        names = runpy.run_path(source) if source.endswith(".py") else vars(import_module(source))
    if not callable(found := names.get(attribute)) and not isinstance(found, AttackKind):
        raise InputError(f"{source} has no function {attribute[:80]!r}: check its name")
    return found
