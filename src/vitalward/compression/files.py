"""Compressed files: one waveform as sections of packets, each with its own scale and model."""

import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from msgspec.structs import replace

from vitalward.compression import packets
from vitalward.compression.codecs import (
    DEFAULT_PRDN,
    NEED_A_MODEL,
    Codec,
    Decoded,
    Indices,
    check_settings,
    decode,
    encode,
    find_beats,
    has_beats,
    learn_model,
)
from vitalward.compression.packets import Kind, PacketRefusal, corrupt
from vitalward.compression.shared_model import SharedModel, read_model
from vitalward.compression.spans import Counts, Values, stretches
from vitalward.errors import InputError
from vitalward.signals.catalogue import PATIENT_ID
from vitalward.signals.frames import MISSING_SAMPLE, Waveform
from vitalward.signals.recordings.runs import MAX_BRIDGED_SAMPLES
from vitalward.signals.recordings.scales import (
    LARGEST_16,
    LARGEST_32,
    SLACK,
    Scale,
    covering_scale,
    find_scale,
)

if TYPE_CHECKING:
    from vitalward.compression.alarms import FileGuard

MAGIC = b"\x89VWZ"

# A section is in memory whole. Half an hour of ECG at 360 Hz is one section.
SECTION_SAMPLES, _SECTION_S = 2**20, 3_600
_LARGEST_PACKET_BYTES = 16 * SECTION_SAMPLES
# A sample is one int16, the two halves of an int32, or the four quarters of a float64.
_PLANES = {1: "<i2", 2: "<i4", 4: "<f8"}
# `cs` learns only from what a sensor would send at the full rate before it starts.
_CS_LESSON_S = 120


@dataclass
class Summary:
    """What a file holds. The errors are those of decoding it, measured when it was written.

    `patched_samples` are those that `cs` or `gencs` holds exactly, beside its measurements.
    """

    signal: str = ""
    codec: str = ""
    samples: int = 0
    bytes: int = 0
    prdn_percent: float | None = 0.0
    patched_samples: int = 0

    def count(self, signal: str, samples: int, patched: int) -> None:
        self.signal = signal
        self.samples += samples
        self.patched_samples += patched


def digitise(frames: list[Waveform], *, exact: bool = False) -> tuple[Scale, list[Waveform]]:
    """Frames of floats as frames of counts, less the scale's offset.

    Counts that need more than 16 bits are rounded to 16 or, if `exact`, are int32. Values that are
    not counts at all then stay float64.
    """
    values = np.concatenate([frame.values for frame in frames])
    values[~np.isfinite(values)] = np.nan
    # Readers bridge short gaps with straight lines, which lie between the counts. Those samples
    # go back to being missing, as they are in the file.
    straight = np.r_[False, np.abs(np.diff(values, 2)) < 1e-9 * np.abs(np.diff(values)[1:]), False]
    straight = straight[: len(values)]
    scale = find_scale(np.unique(values[~np.isnan(values) & ~straight]))
    on_scale = values
    if scale and not scale.holds(values):
        on_scale = np.where(scale.misses(values) > SLACK, np.nan, values)
        holes = stretches(np.isnan(on_scale) & ~np.isnan(values))
        if np.diff(holes).max() > MAX_BRIDGED_SAMPLES or len(holes) > len(values) / 50:
            scale, on_scale = find_scale(np.unique(values[~np.isnan(values)])), values
    peak = np.nanmax(np.abs(scale.counts(on_scale)), initial=0) if scale else np.inf
    if scale and peak <= (LARGEST_32 if exact else LARGEST_16):
        dtype = np.int16 if peak <= LARGEST_16 else np.int32
        samples = np.nan_to_num(scale.counts(on_scale), nan=np.iinfo(dtype).min).astype(dtype)
    elif exact:
        scale, samples = Scale(1.0), values
    else:
        scale = covering_scale(np.array([np.nanmin(values), np.nanmax(values)]))
        samples = np.nan_to_num(scale.counts(values), nan=MISSING_SAMPLE).astype(np.int16)
    parts = np.split(samples, np.cumsum([len(frame.samples) for frame in frames[:-1]]).astype(int))
    gain = 1 / scale.per_unit
    return scale, [
        replace(f, samples=part, gain=gain) for f, part in zip(frames, parts, strict=True)
    ]


def compress_file(
    frames: Iterable[Waveform], file: BinaryIO, codec: Codec, prdn: float = DEFAULT_PRDN
) -> Summary:
    """Write one signal's frames, in time order, and measure what they will decode to."""
    check_settings(codec, prdn)
    summary, chain = Summary(codec=codec, bytes=file.write(MAGIC)), 0
    error = total = squares = known = 0.0
    level = alarms = None
    if codec != "lossless":
        from vitalward.compression.alarms import FileGuard  # with the rules, which load slowly

        alarms = FileGuard()
    for section in _sections(frames):
        written, decoded, patched = _pack_section(section, codec, prdn, alarms)
        for packet in written:
            summary.bytes += file.write(packet)
            chain = zlib.crc32(packet[-4:], chain)
        summary.count(section[0].signal, sum(len(frame.samples) for frame in section), patched)
        if decoded is None:
            continue
        values = np.concatenate([frame.values for frame in section])
        if (both := np.isfinite(values) & np.isfinite(decoded)).any():
            level = values[both][0] if level is None else level
            error += float(((values - decoded)[both] ** 2).sum())
            centred = values[both] - level
            total, squares = total + centred.sum(), squares + centred @ centred
            known += len(centred)
    spread = squares - total**2 / known if known else 0.0
    if spread > 0:
        summary.prdn_percent = math.ceil(100_000 * math.sqrt(error / spread) - 1e-6) / 1_000
    ending = chain.to_bytes(4, "little") + packets.varint(
        round(1_000 * (summary.prdn_percent or 0))
    )
    ending += packets.varint(Kind[codec.upper()])
    summary.bytes += file.write(packets.seal(Kind.END, ending))
    return summary


def decompress_file(
    file: BinaryIO, summary: Summary, *, classic: bool = False
) -> Iterator[Waveform]:
    """The frames, of floats. `summary` is complete, and the file known whole, at their end."""
    if file.read(len(MAGIC)) != MAGIC:
        raise InputError("it was not written by `vitalward compress`")
    for decoded in _unpack(_read_packets(file, summary), classic=classic):
        summary.count(decoded.waveform.signal, len(decoded.waveform.samples), decoded.patched)
        yield decoded.waveform


def _read_packets(file: BinaryIO, summary: Summary) -> Iterator[bytes]:
    chain, summary.bytes = 0, len(MAGIC)
    while True:
        start = file.read(6)  # No packet is shorter.
        if (size := packets.packet_size(start)) > _LARGEST_PACKET_BYTES:
            raise corrupt("its length is out of range")
        packet = start + file.read(max(size - len(start), 0))
        summary.bytes += len(packet)
        kind, fields = packets.unseal(packet)
        if kind == Kind.END:
            if fields.take(4) != chain.to_bytes(4, "little") or file.read(1):
                raise corrupt("packets were added, lost or moved")
            summary.prdn_percent = fields.varint() / 1_000
            summary.codec = Kind(min(fields.varint(), Kind.END)).name.lower()
            return
        chain = zlib.crc32(packet[-4:], chain)
        yield packet


def _sections(frames: Iterable[Waveform]) -> Iterator[list[Waveform]]:
    """Lists of unbroken runs of one rate."""
    section: list[Waveform] = []
    room = 0
    for frame in frames:
        while len(frame.samples):
            if not room or frame.rate_hz != section[0].rate_hz:
                if section:
                    yield section
                section, room = [], min(SECTION_SAMPLES, math.ceil(_SECTION_S * frame.rate_hz))
            part, frame = frame.cut(0, room), frame.cut(room, len(frame.samples))
            room -= len(part.samples)
            if section and abs(part.start_ns - section[-1].end_ns) <= 4:  # rounding alone
                values = np.r_[section[-1].values, part.values]
                part = replace(section.pop(), samples=values, gain=0.0)
            section.append(part)
    if section:
        yield section


def _pack_section(
    section: list[Waveform], codec: Codec, prdn: float, alarms: "FileGuard | None"
) -> tuple[list[bytes], Values | None, int]:
    """The packets, the values that they decode to unless exact, and how many are patches."""
    signal, rate_hz = section[0].signal, section[0].rate_hz
    if codec in NEED_A_MODEL and not has_beats(signal, rate_hz):
        raise InputError(
            f"{codec} is for an ECG at 64 to 2,000 Hz, not {signal} at {rate_hz:g} Hz: use wavelet"
        )
    scale, runs = digitise(section, exact=codec == "lossless")
    planes = runs[0].samples.itemsize // 2
    head = packets.real(scale.per_unit) + packets.real(scale.offset) + packets.varint(planes)
    written = [packets.seal(Kind.SECTION, head + signal.encode())]
    if codec == "lossless":
        for run in runs:
            for plane in run.samples.astype(_PLANES[planes]).view("<i2").reshape(-1, planes).T:
                written.append(encode(replace(run, samples=plane), codec).packet)
        return written, None, 0

    # Rounding to 16 bits has spent a little of the error allowed.
    values = np.concatenate([run.values for run in section])
    whole = replace(runs[0], samples=np.concatenate([run.samples for run in runs]))
    values = values[whole.samples != MISSING_SAMPLE]
    if len(values) and (spread := float(values.std()) * scale.per_unit):
        prdn -= min(100 * float(np.sqrt(np.mean(scale.misses(values) ** 2))) / spread, prdn / 2)
    near = find_beats(whole)
    model, step = learn_section(whole, near, codec, prdn) if near is not None else (None, 0.0)
    written += [model.packet] if model else []
    first, guard = 0, None if near is None else alarms
    received, patched = [], 0
    for run in runs:
        stop = first + len(run.samples)
        own = None if near is None else near[(near >= first) & (near < stop)] - first
        packed = encode(run, codec, prdn, model, near=own, step=step, alarms=guard)
        written.append(packed.packet)
        received.append(packed.received(model))
        first, patched = stop, patched + packed.patched
    return written, _values([np.concatenate(received)], scale), patched


def learn_section(
    frame: Waveform, near: Indices, codec: Codec, prdn: float
) -> tuple[SharedModel | None, float]:
    """The model for a section, and a hint at its step."""
    if codec == "wavelet":
        return None, 0.0
    if codec == "cs":
        frame = frame.cut(0, round(_CS_LESSON_S * frame.rate_hz))
        near = near[near < len(frame.samples)]
    model = learn_model(frame, near, codec, prdn)
    if codec != "model" or not model:
        return model, 0.0
    # How much detail is worth keeping depends on the step, which depends on the model.
    step = encode(frame, codec, prdn, model, near=near).step
    return learn_model(frame, near, codec, prdn, step), step


def _unpack(written: Iterable[bytes], *, classic: bool) -> Iterator[Decoded]:
    """The runs of sections, as frames of floats."""
    scale, planes, signal = None, 1, ""
    models: dict[int, SharedModel] = {}
    waiting: list[Decoded] = []
    for packet in written:
        kind, fields = packets.unseal(packet)
        if kind == Kind.SECTION:
            scale, planes = Scale(fields.real(), fields.real()), fields.varint()
            signal, waiting = fields.rest().decode("latin-1"), []
            if not (scale.per_unit > 0 and planes in _PLANES and PATIENT_ID.fullmatch(signal)):
                raise corrupt("its scale or its signal's name is out of range")
        elif kind == Kind.SHARED_MODEL:
            models = {(model := read_model(packet)).id: model}
        elif scale is None:
            raise PacketRefusal("corrupt", "samples come before their section")
        else:
            waiting.append(
                decode(packet, models, "", signal, max_samples=SECTION_SAMPLES, classic=classic)
            )
            if len(waiting) == planes:
                values = _values([plane.waveform.samples for plane in waiting], scale)
                frame = replace(waiting[0].waveform, samples=values, gain=0.0)
                yield waiting[0]._replace(waveform=frame)
                waiting = []


def _values(planes: list[Counts | Values], scale: Scale) -> Values:
    if len(set(map(len, planes))) > 1:
        raise corrupt("the parts of its samples differ in length")
    parts = np.column_stack(planes).astype("<i2")
    counts = parts.view(_PLANES[len(planes)])[:, 0]
    if counts.dtype.kind == "f":
        return np.array(counts, np.float64)
    return np.where(counts == np.iinfo(counts.dtype).min, np.nan, scale.values(counts))
