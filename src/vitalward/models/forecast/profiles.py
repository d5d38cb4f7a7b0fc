"""The stored form of what was learned of a patient. Later releases must go on reading it.

Version 1 is little-endian: b"VWFP", the version as uint16, the checksum of the weights it was
learned under as uint32, the number of examples as int64, the arrays of `_arrays` in that order as
float32, then a CRC-32 of it all.
"""

import struct

import numpy as np

from vitalward.models.forecast.network import Floats
from vitalward.models.forecast.personal import LEAST_WEIGHTS, MOST_WEIGHTS
from vitalward.models.glucose.profiles import sealed

_MAGIC = b"VWFP"
_VERSION = 1
_HEAD = struct.Struct("<4sHIq")


def pack_profile(row: np.void, checksum: int) -> bytes:
    head = _HEAD.pack(_MAGIC, _VERSION, checksum, row["personal"]["examples"])
    return sealed(head + b"".join(array.astype("<f4").tobytes() for array in _arrays(row)))


def unpack_profile(profile: bytes, row: np.void, checksum: int) -> bool:
    """Fill in `row`. If the profile is corrupt or does not fit, leave it alone: False."""
    arrays = _arrays(row)
    ends = np.cumsum([array.size for array in arrays])
    if len(profile) != _HEAD.size + 4 * ends[-1] + 4 or profile != sealed(profile[:-4]):
        return False
    *head, examples = _HEAD.unpack_from(profile)
    figures = np.frombuffer(profile[_HEAD.size : -4], "<f4")
    parts = np.split(figures, ends[:-1])
    bounded = (LEAST_WEIGHTS.ravel() <= parts[0]) & (parts[0] <= MOST_WEIGHTS.ravel())
    if head != [_MAGIC, _VERSION, checksum] or not (np.isfinite(figures).all() and bounded.all()):
        return False
    row["personal"]["examples"] = examples
    for array, part in zip(arrays, parts, strict=True):
        array[...] = part.reshape(array.shape)
    return True


def _arrays(row: np.void) -> list[Floats]:
    """Views of the row."""
    personal, habits = row["personal"], row["history"]["habits"]
    return [
        *(personal[name] for name in ("weights", "products", "targets")),
        row["calibration"]["scales"],
        *(habits[name] for name in ("usual", "days", "rates", "levels")),
    ]
