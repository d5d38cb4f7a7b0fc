"""Frames as stored bytes: a MessagePack array of

    [patient, signal, start_ns, rate_hz, gain, samples]           for a waveform
    [patient, signal, start_ns, rate_hz, gain, samples, codec]    for a reconstructed one
    [patient, signal, 0, 0, 0, times_ns + values]                 for readings

All are little-endian: int16 samples where there is a gain, int64 times, and float64 values.
"""

from collections.abc import Iterable

import msgspec
import numpy as np

from vitalward.signals.frames import Frame, Readings, Waveform


class _Row(msgspec.Struct, array_like=True, gc=False):
    patient: str
    signal: str
    start_ns: int
    rate_hz: float
    gain: float
    content: bytes
    codec: str = ""


_decode = msgspec.msgpack.Decoder(list[_Row]).decode
_INT16, _INT64, _FLOAT64 = np.dtype("<i2"), np.dtype("<i8"), np.dtype("<f8")


def pack(frames: Iterable[Frame]) -> bytes:
    return msgspec.msgpack.encode(
        [
            (f.patient, f.signal, f.start_ns, f.rate_hz, f.gain, f.samples.tobytes())
            + ((f.codec,) if f.codec else ())
            if isinstance(f, Waveform)
            else (f.patient, f.signal, 0, 0.0, 0.0, f.times_ns.tobytes() + f.values.tobytes())
            for f in frames
        ]
    )


def unpack(packed: bytes) -> list[Frame]:
    frames: list[Frame] = []
    for row in _decode(packed):
        patient, signal, start_ns, rate_hz, gain, content, codec = msgspec.structs.astuple(row)
        if rate_hz:
            samples = np.frombuffer(content, _INT16) if gain else np.frombuffer(content, _FLOAT64)
            frames.append(Waveform(patient, signal, start_ns, rate_hz, samples, gain, codec))
        else:
            half = len(content) // 2
            times_ns = np.frombuffer(content[:half], _INT64)
            values = np.frombuffer(content[half:], _FLOAT64)
            frames.append(Readings(patient, signal, times_ns, values))
    return frames
