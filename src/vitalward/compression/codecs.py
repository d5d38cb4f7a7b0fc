"""Frames of counts to packets and back, by any codec."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from vitalward.compression import cs, gencs, packets
from vitalward.compression.layered import LayerEncoder, decode_layers, gemrem_step, usual_step
from vitalward.compression.lossless import pack_samples, unpack_samples
from vitalward.compression.packets import Kind, PacketRefusal, corrupt
from vitalward.compression.patches import NO_PATCHES, apply_patches, pack_patches
from vitalward.compression.shared_model import SharedModel, share
from vitalward.compression.spans import Counts, Mask, bridged, stretches
from vitalward.errors import InputError
from vitalward.models import beat_model
from vitalward.models.beats import MIN_RATE_HZ, detect_beats
from vitalward.signals import wire
from vitalward.signals.frames import MISSING_SAMPLE, Waveform
from vitalward.signals.times import SECOND

if TYPE_CHECKING:
    from vitalward.compression.alarms import FileGuard

Codec = Literal["lossless", "wavelet", "model", "gemrem", "cs", "gencs"]
Indices = NDArray[np.int64]

CODECS: tuple[Codec, ...] = get_args(Codec)
NEED_A_MODEL: tuple[Codec, ...] = ("model", "gemrem", "gencs")
LAYERED: tuple[Codec, ...] = ("wavelet", "model", "gemrem")
SENSING: tuple[Codec, ...] = ("cs", "gencs")
DEFAULT_PRDN = 9.0
LEAST_PRDN, MOST_PRDN = 0.1, 50.0
MAX_BLOCK_SAMPLES = 2**21  # 120 s at the highest rate, and some

_NAMING_A_MODEL = (Kind.MODEL, Kind.GEMREM, Kind.CS_MODEL, Kind.GENCS)
_CODEC_OF: dict[Kind, Codec] = {Kind[codec.upper()]: codec for codec in CODECS}
_CODEC_OF[Kind.CS_MODEL] = "cs"
_STATING_ERROR = (Kind.WAVELET, Kind.MODEL, Kind.GEMREM)
_NOTHING: Counts = np.empty(0, np.int16)
# Recovery from measurements gains from finer detail in the model than any other codec does.
_SENSING_PRDN = {"cs": 1.5, "gencs": 2.0}


class Decoded(NamedTuple):
    """A frame, and how it was reconstructed.

    `prdn_percent` is the error as the sender states it. It is None for `cs` and `gencs`, whose
    sender need not recover the samples. `unexplained_ns` holds the start and end of each stretch
    that `gencs` could not explain. Its samples are missing. `patched` counts the samples that came
    exactly, beside the measurements of those two.
    """

    waveform: Waveform
    codec: Codec
    prdn_percent: float | None
    model_id: int | None = None
    unexplained_ns: tuple[tuple[int, int], ...] = ()
    patched: int = 0

    @property
    def exact(self) -> bool:
        return self.codec == "lossless"


def check_settings(codec: str, prdn: float) -> None:
    if codec not in CODECS:
        raise InputError(f"there is no codec {codec[:40]!r}: use one of {', '.join(CODECS)}")
    if not LEAST_PRDN <= prdn <= MOST_PRDN:
        raise InputError(f"a PRDN of {prdn:g}% is out of range: give {LEAST_PRDN} to {MOST_PRDN:g}")


def has_beats(signal: str, rate_hz: float) -> bool:
    """Whether the beat model applies: to an ECG at a rate that it and the detector both take."""
    is_ecg = signal.partition("_")[0] == "ecg"
    return is_ecg and MIN_RATE_HZ <= rate_hz <= beat_model.MAX_RATE_HZ


def find_beats(frame: Waveform) -> Indices | None:
    """The sender's own search for beats. No packet needs the same search to decode."""
    if not has_beats(frame.signal, frame.rate_hz):
        return None
    return np.unique(detect_beats(frame.values, frame.rate_hz))


def learn_model(
    frame: Waveform, near: Indices, codec: Codec, prdn: float, step: float = 0.0
) -> SharedModel | None:
    """The model that suits a codec, or None without enough beats. `step` is that of a trial run."""
    values = bridged(np.asarray(frame.samples, np.int16))
    if codec == "gemrem" and len(near):
        beats = beat_model.Layout(near, len(values), frame.rate_hz).cut(values)
        step = gemrem_step(np.median(beats, axis=0))
    step = step or usual_step(values, _SENSING_PRDN.get(codec, prdn))
    model = beat_model.learn(values, near, frame.rate_hz, step, varied=codec != "gencs")
    if model is None:
        return None
    spectrum = cs.residual_spectrum(model, values, near) if codec == "cs" else None
    return share(model, frame.gain, step, spectrum)


class Packed(NamedTuple):
    """`samples` are what the packet decodes to, if the encoder had to work them out."""

    packet: bytes
    step: float
    samples: Counts | None
    patched: int

    def received(self, model: SharedModel | None) -> Counts:
        if self.samples is not None:
            return self.samples
        back = decode(
            self.packet, {model.id: model} if model else {}, max_samples=MAX_BLOCK_SAMPLES
        )
        return np.asarray(back.waveform.samples, np.int16)


def encode(
    frame: Waveform,
    codec: Codec,
    prdn: float = DEFAULT_PRDN,
    model: SharedModel | None = None,
    *,
    near: Indices | None = None,
    step: float = 0.0,
    beside: tuple[Counts, Counts] = (_NOTHING, _NOTHING),
    alarms: "FileGuard | None" = None,
) -> Packed:
    """One packet. Without a model, the codecs that need one give a `wavelet` packet.

    `near` has the frame's beats, if it is an ECG; `step` is that of the last packet; and `beside`
    has the samples before and after, which `gencs` senses too. `alarms` has followed the frames
    before this one.
    """
    if not frame.gain or not 0 < len(frame.samples) <= MAX_BLOCK_SAMPLES:
        raise ValueError(f"a packet holds 1 to {MAX_BLOCK_SAMPLES} int16 samples with a gain")
    if model and (model.beats.rate_hz, model.gain) != (frame.rate_hz, frame.gain):
        raise ValueError("the model was learned at another rate or gain")
    samples, kind = np.asarray(frame.samples, np.int16), Kind[codec.upper()]
    if codec == "cs" and model:
        kind = Kind.CS_MODEL
    elif codec in NEED_A_MODEL and not model:
        kind = Kind.WAVELET
    if kind not in _NAMING_A_MODEL:
        model = None

    received, patched = None, 0
    if kind == Kind.LOSSLESS:
        body, received = pack_samples(samples, frame.rate_hz), samples
    elif kind in _STATING_ERROR:
        encoder = LayerEncoder(frame, near, model, alarms)
        done = encoder.while_matching() if kind == Kind.GEMREM else encoder.within(prdn, step)
        body, step = packets.varint(math.ceil(10 * done.prdn_percent)) + done.body, done.step
        received = done.samples
    else:
        if model and kind == Kind.GENCS:
            body = gencs.sense(samples, *beside, model)
        else:
            body = cs.sense(samples, frame.rate_hz)
        patches = NO_PATCHES
        if alarms:
            # What a receiver could not explain, and what it needs to raise the original's alerts.
            received, wanted = _recover(kind, body, len(samples), model)
            alarms.begin(frame)
            wanted |= alarms.faults(np.where(wanted, samples, received))
            wanted &= samples != MISSING_SAMPLE
            received[wanted], patched = samples[wanted], int(wanted.sum())
            patches = pack_patches(samples, wanted, frame.rate_hz)
        body = patches + body
    scale = packets.real(frame.rate_hz) + packets.real(frame.gain)
    head = packets.time(int(frame.start_ns)) + packets.varint(len(samples))
    head += model.id.to_bytes(4, "little") if model else scale
    return Packed(packets.seal(kind, head + body), step, received, patched)


def _recover(kind: Kind, body: bytes, count: int, model: SharedModel | None) -> tuple[Counts, Mask]:
    """The samples that measurements give, and which of them are unexplained."""
    if model and kind == Kind.GENCS:
        return gencs.synthesise(body, count, model)
    return cs.recover(body, count, model), np.zeros(count, np.bool_)


def decode(
    packet: bytes,
    models: Mapping[int, SharedModel],
    patient: str = "",
    signal: str = "",
    *,
    max_samples: int = wire.MAX_SAMPLES,
    classic: bool = False,
) -> Decoded:
    """The frame in a packet. Raises PacketRefusal and nothing else.

    Time and memory grow only with `max_samples`. `classic` recovers `cs` without its model.
    """
    kind, fields = packets.unseal(packet)
    if kind not in _CODEC_OF:
        raise corrupt("it holds no samples")
    start_ns, count, model = fields.time(), fields.varint(), None
    if kind in _NAMING_A_MODEL:
        model_id = int.from_bytes(fields.take(4), "little")
        if not (model := models.get(model_id)):
            raise PacketRefusal("unknown_model", f"model {model_id:08x} is unknown: send it again")
        rate_hz, gain = model.beats.rate_hz, model.gain
    else:
        rate_hz, gain = fields.real(), fields.real()
    if not (count and 1e-4 <= rate_hz <= 1e6 and 1e-30 < abs(gain) < 1e30):
        raise corrupt("its length, rate or gain is out of range")
    if count > max_samples:
        raise PacketRefusal("oversized", f"the packet holds over {max_samples} samples: send fewer")

    prdn, unexplained, patched = None, [], 0
    if kind == Kind.LOSSLESS:
        prdn, samples = 0.0, unpack_samples(fields.rest(), count, rate_hz)
    elif kind in _STATING_ERROR:
        prdn = fields.varint() / 10
        samples = decode_layers(fields.rest(), count, rate_hz, model, held=kind == Kind.GEMREM)
    else:
        patches = fields.take(fields.varint())
        prior = None if classic and kind == Kind.CS_MODEL else model
        samples, unknown = _recover(kind, fields.rest(), count, prior)
        exact = apply_patches(patches, samples, rate_hz)
        offsets_ns = np.rint(stretches(unknown & ~exact) * (SECOND / rate_hz)).astype(int)
        unexplained, patched = (start_ns + offsets_ns).tolist(), int(exact.sum())
    waveform = Waveform(patient, signal, start_ns, rate_hz, samples, gain)
    model_used = model.id if model else None
    unexplained_ns = tuple(map(tuple, unexplained))
    return Decoded(waveform, _CODEC_OF[kind], prdn, model_used, unexplained_ns, patched)


def compress_block(samples: Counts, rate_hz: float) -> bytes:
    """Any int16 samples, exactly, with a version and a checksum. The rate guides the search."""
    return encode(Waveform("", "", 0, rate_hz, samples, 1.0), "lossless").packet


def decompress_block(block: bytes) -> Counts:
    return np.asarray(decode(block, {}, max_samples=MAX_BLOCK_SAMPLES).waveform.samples, np.int16)
