"""What is learned about a wearer, and the stable form in which it is stored.

A stored profile is a CRC-32, little-endian, and then JSON. Signals and pairs go by name, so it does
not depend on how the working state is laid out.
"""

import zlib
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from vitalward.models.cardiac.events import JUDGED, POINTS, SIGNALS
from vitalward.models.cardiac.template import FORMS
from vitalward.models.cardiac.timing import LEARNED_BEATS, PAIRS

# Beside a signal's template: the mean distance of its beats from their forms, and the means of what
# `liveliness` measures.
OWN = np.dtype(
    [
        ("enrolled", "i8"),
        ("scatter", "f8"),
        ("change", "f8"),
        ("noise", "f8"),
        ("swing", "f8"),
        ("lock", "f8"),
    ]
)

_Share = Annotated[float, msgspec.Meta(ge=0, le=2)]
_Logarithm = Annotated[float, msgspec.Meta(ge=-100, le=100)]
_Count = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
_Form = Annotated[
    list[Annotated[float, msgspec.Meta(ge=-1.001, le=1.001)]],
    msgspec.Meta(min_length=POINTS, max_length=POINTS),
]


class _Signal(msgspec.Struct):
    forms: Annotated[list[_Form], msgspec.Meta(min_length=FORMS, max_length=FORMS)]
    beats: Annotated[list[_Count], msgspec.Meta(min_length=FORMS, max_length=FORMS)]
    scatter: _Share
    change: _Logarithm
    noise: _Logarithm
    swing: _Logarithm
    lock: _Logarithm


class _Pair(msgspec.Struct):
    beats: _Count
    lag_s: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
    spread_s: _Share
    misses: _Share


class _Profile(msgspec.Struct):
    version: Literal[1]
    signals: dict[str, _Signal]
    pairs: dict[str, _Pair]


_PAIR_NAMES = [f"{SIGNALS[early]}>{SIGNALS[late]}" for early, late in PAIRS]


def encode(own: Any, templates: Any, bonds: Any) -> bytes | None:
    """One patient's profile, or None if no signal is enrolled."""
    signals = {
        SIGNALS[c]: _Signal(
            templates[c]["forms"].astype(float).round(5).tolist(),
            templates[c]["beats"].tolist(),
            *(float(own[c][field]) for field in _Signal.__struct_fields__[2:]),
        )
        for c in range(JUDGED)
        if own[c]["enrolled"]
    }
    pairs = {
        name: _Pair(*(float(bond[field]) for field in _Pair.__struct_fields__))
        for name, bond in zip(_PAIR_NAMES, bonds, strict=True)
        if bond["beats"] >= LEARNED_BEATS
    }
    if not signals:
        return None
    body = msgspec.json.encode(_Profile(1, signals, pairs))
    return _check(body) + body


def decode(stored: bytes, own: Any, templates: Any, bonds: Any) -> bool:
    """Fill one patient's blank profile. False, with nothing filled, if `stored` is not sound."""
    if stored[:4] != _check(stored[4:]):
        return False
    try:
        profile = msgspec.json.decode(stored[4:], type=_Profile)
    except msgspec.DecodeError:
        return False
    for c in range(JUDGED):
        if signal := profile.signals.get(SIGNALS[c]):
            templates[c]["forms"], templates[c]["beats"] = signal.forms, signal.beats
            own[c]["enrolled"] = 1
            for field in _Signal.__struct_fields__[2:]:
                own[c][field] = getattr(signal, field)
    for name, bond in zip(_PAIR_NAMES, bonds, strict=True):
        if pair := profile.pairs.get(name):
            for field in _Pair.__struct_fields__:
                bond[field] = getattr(pair, field)
    return True


def _check(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "little")
