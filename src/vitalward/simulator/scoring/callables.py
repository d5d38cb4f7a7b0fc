"""A researcher's own attack or detector, named as `module:function` or `file.py:function`."""

import runpy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from vitalward.errors import InputError
from vitalward.simulator.attacks import AttackKind, attack_kind
from vitalward.simulator.scoring.bench import Detector
from vitalward.simulator.scoring.records import Frames

_FORGEABLE = "ecg", "ecg_2", "ppg", "abp", "glucose"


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


def load_detector(name: str) -> Detector:
    detect = load(name)

    def guarded(frames: Frames, enrolled_ns: int) -> list[int]:
        with blamed(name):
            return [int(time_ns) for time_ns in detect(frames, enrolled_ns)]

    return guarded


def load_attack(name: str, usual_signal: str) -> AttackKind:
    """A shipped kind, or `[SIGNAL=]SOURCE:NAME` of a forger or of an `AttackKind`."""
    if ":" not in name:
        return attack_kind(name)
    signal, _, source = name.partition("=") if "=" in name else (usual_signal, "", name)
    found = load(source)
    kind = found if isinstance(found, AttackKind) else AttackKind(signal, found)
    if kind.signal not in _FORGEABLE:
        raise InputError(f"{kind.signal[:40]!r} is not vetted: use one of {', '.join(_FORGEABLE)}")
    return replace(kind, forger=_guarded(source, kind.forger))


def _guarded(name: str, forger: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def guarded(scene: Any) -> Any:
        with blamed(name):
            values = np.asarray(forger(scene), np.float64)
        if values.shape != (count := scene.stop - scene.first,):
            raise Fault(
                f"{name} gave the shape {values.shape}: return {count} values, as scene.live"
            )
        return values

    return guarded
