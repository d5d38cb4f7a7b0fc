"""The stored form of an enrolled model. Later releases must go on reading every version of it.

Version 1 is little-endian: b"VWGP", the version as uint16, twelve float64 (four weights, the same
four at enrolment, the usual error, the same at enrolment, the jump limit, the repeat limit), then
a CRC-32 of it all.
"""

import math
import struct
import zlib

import numpy as np

_MAGIC = b"VWGP"
_VERSION = 1
_BODY = struct.Struct("<4sH12d")
_FIGURES = ("usual_error", "enrolled_error", "jump_limit", "repeat_limit")


def pack_profile(model: np.void) -> bytes:
    figures = (model[field] for field in _FIGURES)
    return sealed(
        _BODY.pack(_MAGIC, _VERSION, *model["weights"], *model["enrolled_weights"], *figures)
    )


def unpack_profile(profile: bytes, model: np.void) -> bool:
    """Fill in `model`. If the profile is corrupt or of a later version, leave it alone: False."""
    if len(profile) != _BODY.size + 4 or profile != sealed(profile[:-4]):
        return False
    magic, version, *figures = _BODY.unpack(profile[:-4])
    sane = all(map(math.isfinite, figures)) and min(figures[8:]) > 0
    if (magic, version) != (_MAGIC, _VERSION) or not sane:
        return False
    model["weights"], model["enrolled_weights"] = figures[:4], figures[4:8]
    for field, figure in zip(_FIGURES, figures[8:], strict=True):
        model[field] = figure
    model["enrolled"], model["setback"] = 1, 0
    return True


def sealed(body: bytes) -> bytes:
    return body + zlib.crc32(body).to_bytes(4, "little")
