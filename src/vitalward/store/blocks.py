"""One signal's consecutive waveform frames as a block, which reads back bit for bit.

A compressed block is a MessagePack map, `_Block`. Where that would be no smaller, a block is the
array that `packing` writes.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from vitalward.compression import compress_block, decompress_block
from vitalward.compression.codecs import MAX_BLOCK_SAMPLES
from vitalward.signals.frames import MISSING_SAMPLE, Frame, Waveform
from vitalward.store import packing

Counts = NDArray[np.int16]
Values = NDArray[np.float64]

_MESSAGEPACK_FIXMAP = 0x80
_PROBED_SAMPLES = 256
_DECIMALS = [(1.0, 10.0**places) for places in range(7)]
# Floats are kept as counts only if no more than this share of them must be spelled out too.
_MOST_ODD = 0.25

_format = attrgetter("rate_hz", "gain", "codec")


class _Floats(msgspec.Struct, array_like=True):
    """A value is (count + offset) × step / divisor, but for the odd ones, such as −0.0."""

    offset: float
    step: float
    divisor: float
    odd_places: list[int] = []  # each counted from the one before
    odd_values: bytes = b""

    def values(self, counts: Counts) -> Values:
        values = (counts + self.offset) * self.step / self.divisor
        values[counts == MISSING_SAMPLE] = np.nan
        values[np.cumsum(self.odd_places, dtype=int)] = np.frombuffer(self.odd_values, "<f8")
        return values


class _Block(msgspec.Struct):
    """`stamps` are second differences, which are zero for a steady clock.

    `formats` has the number of frames, the rate, the gain and the codec of each run that is alike.
    """

    version: Literal[1]
    patient: str
    signal: str
    stamps: list[int]
    lengths: list[int]
    formats: list[tuple[int, float, float, str]]
    counts: bytes
    floats: _Floats | None


_decode = msgspec.msgpack.Decoder(_Block).decode


def pack(frames: Sequence[Waveform]) -> bytes:
    first, lengths = frames[0], [len(frame.samples) for frame in frames]
    formats = [(len(list(run)), *key) for key, run in groupby(map(_format, frames))]
    if sum(lengths) > MAX_BLOCK_SAMPLES or len({bool(gain) for _, _, gain, _ in formats}) > 1:
        return packing.pack(frames)
    samples: Any = np.concatenate([frame.samples for frame in frames])
    counted = (samples, None) if first.gain else _as_counts(samples)
    if counted is None:
        return packing.pack(frames)
    stamps = np.diff([0, 0, *(frame.start_ns for frame in frames)], 2).tolist()
    counts = compress_block(counted[0], first.rate_hz)
    block = _Block(1, first.patient, first.signal, stamps, lengths, formats, counts, counted[1])
    packed = msgspec.msgpack.encode(block)
    return packed if len(packed) < samples.nbytes else packing.pack(frames)


def unpack(packed: bytes) -> list[Frame]:
    if packed[0] & 0xF0 != _MESSAGEPACK_FIXMAP:
        return packing.unpack(packed)
    block = _decode(packed)
    counts = decompress_block(block.counts)
    samples = block.floats.values(counts) if block.floats else counts
    starts_ns = np.cumsum(np.cumsum(block.stamps)).tolist()
    edges = pairwise([0, *np.cumsum(block.lengths).tolist()])
    formats = (run[1:] for run in block.formats for _ in range(run[0]))
    return [
        Waveform(block.patient, block.signal, start_ns, rate_hz, samples[first:stop], gain, codec)
        for start_ns, (first, stop), (rate_hz, gain, codec) in zip(
            starts_ns, edges, formats, strict=True
        )
    ]


def warm_up() -> None:
    """Load or compile the kernels, those for missing samples included."""
    counts = np.array([MISSING_SAMPLE, 1, 2], np.int16)
    for samples in (counts, counts[1:]):
        decompress_block(compress_block(samples, 250.0))


@np.errstate(all="ignore")
def _as_counts(values: Values) -> tuple[Counts, _Floats] | None:
    """JSON holds counts as decimals, or as count × gain. A few values choose among those forms."""
    known = values[np.isfinite(values)]
    probe = known[:: len(known) // _PROBED_SAMPLES + 1] if len(known) else np.zeros(1)
    rises = np.abs(np.diff(known))
    least = rises[rises > 1e-9].min(initial=1e9)
    forms = [(1.0, float(f"{1 / least:.6g}")), (float(f"{least:.6g}"), 1.0), *_DECIMALS]
    steps, divisors = np.array(forms).T[:, :, None]
    whole = np.rint(probe * divisors / steps)
    offsets = np.rint(whole.mean(axis=1, keepdims=True))
    fits = (whole * steps / divisors == probe) & (np.abs(whole - offsets) < -MISSING_SAMPLE)
    best = int(fits.sum(axis=1).argmax())
    if fits[best].mean() < 1 - _MOST_ODD:
        return None

    floats = _Floats(float(offsets[best, 0]), *forms[best])
    whole = np.rint(values * floats.divisor / floats.step) - floats.offset
    counts = np.where(np.abs(whole) < -MISSING_SAMPLE, whole, MISSING_SAMPLE).astype(np.int16)
    odd = np.flatnonzero(floats.values(counts).view(np.int64) != values.view(np.int64))
    floats.odd_places = np.diff(odd, prepend=0).tolist()
    floats.odd_values = values[odd].astype("<f8").tobytes()
    return (counts, floats) if len(odd) <= _MOST_ODD * len(values) else None
