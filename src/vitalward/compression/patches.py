"""Exact samples beside the measurements of `cs` and `gencs`, where a recovery would not do."""

import numpy as np

from vitalward.compression import packets
from vitalward.compression.lossless import pack_samples, unpack_samples
from vitalward.compression.spans import Counts, Mask
from vitalward.signals.frames import MISSING_SAMPLE

NO_PATCHES = packets.varint(0)


def pack_patches(samples: Counts, wanted: Mask, rate_hz: float) -> bytes:
    """A length, then a lossless stream in which the samples that are not wanted are missing."""
    if not wanted.any():
        return NO_PATCHES
    stream = pack_samples(np.where(wanted, samples, np.int16(MISSING_SAMPLE)), rate_hz)
    return packets.varint(len(stream)) + stream


def apply_patches(stream: bytes, samples: Counts, rate_hz: float) -> Mask:
    """Put the exact samples in their places, and return which they are."""
    if not stream:
        return np.zeros(len(samples), np.bool_)
    exact = unpack_samples(stream, len(samples), rate_hz)
    patched: Mask = exact != MISSING_SAMPLE
    samples[patched] = exact[patched]
    return patched
