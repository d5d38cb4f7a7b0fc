"""Battery life: what a sensor really sends with each codec, priced by a stated energy model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from vitalward.compression import cs, gencs
from vitalward.compression.codecs import Decoded, decode
from vitalward.compression.shared_model import SharedModel, is_model, read_model
from vitalward.compression.stream import Encoder
from vitalward.signals import wire
from vitalward.signals.frames import Waveform

# Assumed instructions for each sample on a microcontroller, the search for the step included.
INSTRUCTIONS: Mapping[str, int] = {
    "raw": 10,
    "lossless": 250,
    "wavelet": 600,
    "model": 900,
    "gemrem": 500,
    "cs": 40,
    "gencs": 40,
}
# The beat and arrhythmia detectors, on the samples and twice on what the receiver will have.
GUARD_INSTRUCTIONS = 450
# For that, a guarded sensor recovers its own measurements.
RECOVERY_INSTRUCTIONS: Mapping[str, int] = {"cs": 5_000, "gencs": 1_000}


@dataclass
class Usage:
    """What a sensor did. An analogue one converts its measurements, not its samples."""

    seconds: float = 0.0
    conversions: float = 0.0
    instructions: float = 0.0
    packets: int = 0
    payload_bytes: int = 0

    def send(self, packet: bytes) -> None:
        self.packets += 1
        self.payload_bytes += len(packet)

    def convert(self, frame: Waveform, instructions_each: int, share: float = 1.0) -> None:
        self.seconds += len(frame.samples) / frame.rate_hz
        self.conversions += share * len(frame.samples)
        self.instructions += share * len(frame.samples) * instructions_each


@dataclass(frozen=True)
class EnergyModel:
    """Round assumptions for a Bluetooth patch on a coin cell. Replace them with a device's own."""

    battery_mwh: float = 675.0
    idle_uw: float = 30.0
    conversion_uj: float = 0.3
    instruction_nj: float = 0.1
    packet_uj: float = 100.0
    byte_uj: float = 1.0

    def powers_uw(self, usage: Usage) -> dict[str, float]:
        radio_uj = self.packet_uj * usage.packets + self.byte_uj * usage.payload_bytes
        return {
            "idle": self.idle_uw,
            "sampling": self.conversion_uj * usage.conversions / usage.seconds,
            "computing": self.instruction_nj / 1_000 * usage.instructions / usage.seconds,
            "radio": radio_uj / usage.seconds,
        }

    def days(self, usage: Usage) -> float:
        return 1_000 * self.battery_mwh / sum(self.powers_uw(usage).values()) / 24


def loopback(
    encoder: Encoder, frames: Iterable[Waveform]
) -> Iterator[tuple[bytes, Decoded | None]]:
    """Each packet and its frame (None for a model), with a receiver that answers at once."""
    models: dict[int, SharedModel] = {}

    def receive(sent: list[bytes], frame: Waveform) -> Iterator[tuple[bytes, Decoded | None]]:
        for packet in sent:
            decoded = None
            if is_model(packet):
                model = read_model(packet)
                models[model.id] = model
                encoder.acknowledge(model.id)
                for stale in list(models)[:-2]:
                    del models[stale]
            elif (decoded := decode(packet, models, frame.patient, frame.signal)).unexplained_ns:
                encoder.send_full_rate()
            yield packet, decoded

    frame = None
    for frame in frames:
        yield from receive(encoder.feed(frame), frame)
    if frame:
        yield from receive(encoder.flush(), frame)


def in_seconds(frames: Iterable[Waveform]) -> Iterator[Waveform]:
    """The frames cut into seconds, as a sensor makes them."""
    for frame in frames:
        size = max(round(frame.rate_hz), 1)
        yield from (frame.cut(first, first + size) for first in range(0, len(frame.samples), size))


def raw_usage(frames: Iterable[Waveform]) -> Usage:
    """Without a codec: a MessagePack frame each second."""
    usage = Usage()
    for frame in in_seconds(frames):
        usage.send(wire.encode(frame)[1])
        usage.convert(frame, INSTRUCTIONS["raw"])
    return usage


def usage_of(encoder: Encoder, frames: Iterable[Waveform]) -> Usage:
    usage = Usage()
    for packet, decoded in loopback(encoder, in_seconds(frames)):
        usage.send(packet)
        if decoded:
            frame, codec = decoded.waveform, decoded.codec
            guarding = GUARD_INSTRUCTIONS + RECOVERY_INSTRUCTIONS.get(codec, 0)
            guarding *= encoder.guards(frame.signal, frame.rate_hz)
            share = _sensed_share(codec, frame.rate_hz) if encoder.analogue else 1.0
            usage.convert(frame, INSTRUCTIONS[codec] + guarding, share)
    return usage


def _sensed_share(codec: str, rate_hz: float) -> float:
    """Measurements for each sample."""
    if codec == "gencs":
        return gencs.MEASUREMENTS / gencs.block_samples(rate_hz)
    return cs.MEASUREMENTS / cs.BLOCK if codec == "cs" else 1.0
