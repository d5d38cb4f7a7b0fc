"""One packet at a time: whether its device may send it, and the frame or the model in it."""

import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection

from vitalward.compression import Decoded, PacketRefusal, SharedModel, decode, is_model, read_model
from vitalward.compression.packets import Kind, unseal
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.packet_metrics import PacketMetrics
from vitalward.daemon.unexplained import Unexplained
from vitalward.signals import wire
from vitalward.signals.catalogue import Catalogue
from vitalward.signals.frames import Frame
from vitalward.store import codecs
from vitalward.store.codecs import Stream
from vitalward.store.database import Database

# Sends the device a notice of a type, with text fields, on its out topic.
Reply = Callable[..., None]

GRANTS_EVERY_S = 1.0
# Recovery from measurements is the slowest decoding. This is over 4 s at the highest ECG rate.
MOST_SENSED_SAMPLES = 8_192
MOST_MODEL_BYTES = 64 * 1024

_SENSED = (Kind.CS, Kind.CS_MODEL, Kind.GENCS)
_LOSSY_CODEC = {Kind[codec.upper()]: codec for codec in codecs.LOSSY} | {Kind.CS_MODEL: "cs"}
_REASONS: dict[str, wire.Reason] = {"oversized": "oversized", "unknown_version": "encoding"}


@dataclass
class Offers:
    """Models to be stored, and the acknowledgements that may go once they are."""

    models: list[tuple[Stream, bytes]] = field(default_factory=list)
    replies: list[Callable[[], None]] = field(default_factory=list)

    def write(self, connection: Connection) -> None:
        for stream, packet in self.models:
            codecs.keep_model(connection, stream, packet)

    def acknowledge(self) -> None:
        for reply in self.replies:
            reply()


class Decoder:
    """`check` and `read` raise Refusal, after telling the device what to do about it."""

    def __init__(
        self, database: Database, catalogue: Catalogue, unexplained: Unexplained, metrics: Metrics
    ) -> None:
        self._database, self._catalogue, self._unexplained = database, catalogue, unexplained
        self._metrics = PacketMetrics(metrics)
        self._allowed: dict[str | None, list[str]] = {}
        self._last_grant, self._grants_due_s = 0, 0.0
        # Only the model that each signal last used or offered is held ready.
        self._models: dict[Stream, dict[int, SharedModel]] = {}

    def keep_only(self, patients: Container[str]) -> None:
        self._models = {key: own for key, own in self._models.items() if key[0] in patients}

    def check(self, stream: Stream, device: str | None, packet: bytes, reply: Reply) -> None:
        """All that can be told without decoding."""
        _, name = stream
        if (signal := self._catalogue.get(name)) is None or signal.form != "waveform":
            raise wire.Refusal("signal", f"{name!r} is not a known waveform: it cannot be packed")
        try:
            kind, _ = unseal(packet)
        except PacketRefusal as refusal:
            raise self._refused(refusal, name, reply) from None
        if kind == Kind.SHARED_MODEL and len(packet) > MOST_MODEL_BYTES:
            raise wire.Refusal("oversized", f"a model is at most {MOST_MODEL_BYTES} bytes")
        if kind == Kind.SHARED_MODEL or kind in _LOSSY_CODEC:
            allowed, codec = self._allowed_to(device), _LOSSY_CODEC.get(kind)
            # A sensor sends `wavelet` while it learns, and when it is asked for the full rate.
            if not allowed or codec not in (*allowed, "wavelet", None):
                self._metrics.refused.labels("not_allowed").inc()
                reply("send_exact", signal=name)
                raise wire.Refusal("encoding", _not_allowed(device, codec))

    def read(self, stream: Stream, packet: bytes, reply: Reply, offers: Offers) -> list[Frame]:
        """The frame in a checked packet, or none if it is a model, which joins `offers`."""
        _, signal = stream
        try:
            if is_model(packet):
                model = read_model(packet)
                self._models[stream] = {model.id: model}
                offers.models.append((stream, packet))
                offers.replies.append(
                    partial(reply, "model", signal=signal, model=f"{model.id:08x}")
                )
                self._metrics.model_bytes.inc(len(packet))
                return []
            decoded = self._decode(stream, packet)
        except PacketRefusal as refusal:
            raise self._refused(refusal, signal, reply) from None
        frame = decoded.waveform
        frame.start_ns = round(frame.start_ns, -3)  # to the microsecond, as any frame's
        wire.check_waveform(frame.start_ns, frame.rate_hz, len(frame.samples), frame.gain)
        frame.codec = "" if decoded.exact else decoded.codec
        self._metrics.count(decoded, len(packet))
        if stretches := decoded.unexplained_ns:
            reply("send_full_rate", signal=signal)
            if frame.start_ns < time.time_ns():  # otherwise ClockAhead is raised
                self._unexplained.note(stream, stretches[0][0], stretches[-1][1])
        return [frame]

    def _decode(self, stream: Stream, packet: bytes) -> Decoded:
        most = MOST_SENSED_SAMPLES if unseal(packet)[0] in _SENSED else wire.MAX_SAMPLES
        try:
            return decode(packet, self._models.get(stream, {}), *stream, max_samples=most)
        except PacketRefusal as refusal:
            if refusal.reason != "unknown_model":
                raise
        with self._database.read() as connection:
            stored = {m.id: m for m in map(read_model, codecs.models(connection, stream))}
        decoded = decode(packet, stored, *stream, max_samples=most)
        self._models[stream] = {id_: m for id_, m in stored.items() if id_ == decoded.model_id}
        return decoded

    def _refused(self, refusal: PacketRefusal, signal: str, reply: Reply) -> wire.Refusal:
        self._metrics.refused.labels(refusal.reason).inc()
        reply("resend_model", signal=signal)
        return wire.Refusal(_REASONS.get(refusal.reason, "malformed"), str(refusal))

    def _allowed_to(self, device: str | None) -> list[str]:
        if time.monotonic() >= self._grants_due_s:
            with self._database.read() as connection:
                for grant in codecs.granted(connection, self._last_grant):
                    self._allowed[grant.device], self._last_grant = grant.codecs, grant.id
            self._grants_due_s = time.monotonic() + GRANTS_EVERY_S
        return self._allowed.get(device, [])


def _not_allowed(device: str | None, codec: str | None) -> str:
    if device is None:
        return "through a broker only a sealed message may be lossy: seal it, or send lossless"
    return (
        f"this device may not use {codec or 'a model'}: send lossless, or have the operator run "
        f"`vitalward codec allow {device} {codec if codec not in (None, 'wavelet') else 'CODEC'}`"
    )
