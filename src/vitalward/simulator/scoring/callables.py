"""A researcher's own attack or detector, named as `module:function` or `file.py:function`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vitalward.errors import InputError
from vitalward.simulator.attacks import AttackKind, attack_kind
from vitalward.simulator.scoring.bench import Detector
from vitalward.simulator.scoring.records import Frames
from vitalward.simulator.user_code import Fault, blamed, load

_FORGEABLE = "ecg", "ecg_2", "ppg", "abp", "glucose"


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
