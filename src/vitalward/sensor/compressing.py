"""A sensor that sends some of its waveforms as a codec's packets."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from vitalward.compression import Codec, Encoder
from vitalward.compression.codecs import DEFAULT_PRDN, check_settings
from vitalward.sensor.address import Address
from vitalward.sensor.client import Notice, Sensor
from vitalward.signals import wire
from vitalward.signals.frames import Frame, Waveform

log = logging.getLogger(__name__)

# Samples wait in the encoder for under 4 s of signal. If frames stop, they wait this much longer,
# so that 4 s of asystole have left within 9.5 s of the last beat.
FLUSH_AFTER_S = 1.5

Stream = tuple[str, str]  # a patient and a signal


class CompressingSensor(Sensor):
    """A `Sensor` that packs each signal named in `codecs`. The others go as plain frames.

    Those signals' frames are int16 with a gain, and should be no longer than a second. It learns
    the model, exchanges it, and does as the daemon replies. `prdn` and `analogue` are those of
    `Encoder`, and `options` those of `Sensor`.
    """

    def __init__(
        self,
        address: Address,
        codecs: Mapping[str, Codec],
        *,
        prdn: float = DEFAULT_PRDN,
        analogue: bool = False,
        **options: Any,
    ) -> None:
        for codec in codecs.values():
            check_settings(codec, prdn)
        super().__init__(address, **options)
        self.encoders: dict[Stream, Encoder] = {}
        self._codecs, self._encoder = codecs, partial(Encoder, prdn=prdn, analogue=analogue)
        self._flush_at_s: dict[Stream, float] = {}
        self._in_order = asyncio.Lock()
        self._flusher: asyncio.Task[None] | None = None
        self._tell_caller, self._on_notice = self._on_notice, self._obey

    async def publish(self, frame: Frame) -> None:
        if not isinstance(frame, Waveform) or frame.signal not in self._codecs:
            await super().publish(frame)
            return
        self.keys.hear(frame)
        stream = frame.patient, frame.signal
        if stream not in self.encoders:
            wire.parse_topic(_topic(stream))
            self.encoders[stream] = self._encoder(self._codecs[frame.signal])
        async with self._in_order:
            await self._send_all(stream, self.encoders[stream].feed(frame))
            self._flush_at_s.pop(stream, None)  # which keeps them in order of time
            self._flush_at_s[stream] = asyncio.get_running_loop().time() + FLUSH_AFTER_S
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush_stopped(), name="flushing packets")

    async def flush(self) -> None:
        """Pack what is waiting, and wait until everything is acknowledged."""
        await self._pack_due(float("inf"))
        await super().flush()

    async def _stop(self) -> None:
        if self._flusher:
            self._flusher.cancel()
            await asyncio.gather(self._flusher, return_exceptions=True)
        await super()._stop()

    async def _flush_stopped(self) -> None:
        loop = asyncio.get_running_loop()
        while self._flush_at_s:
            await asyncio.sleep(next(iter(self._flush_at_s.values())) - loop.time())
            await self._pack_due(loop.time())

    async def _pack_due(self, now_s: float) -> None:
        async with self._in_order:
            for stream in [stream for stream, at_s in self._flush_at_s.items() if at_s <= now_s]:
                del self._flush_at_s[stream]
                await self._send_all(stream, self.encoders[stream].flush())

    async def _send_all(self, stream: Stream, packets: list[bytes]) -> None:
        for packet in packets:
            await self.send(_topic(stream), packet)

    def _obey(self, notice: Notice) -> None:
        """A notice does not name the patient. For another of a gateway's, it costs only bytes."""
        for (_, signal), encoder in self.encoders.items():
            if signal != notice.signal:
                continue
            offered = encoder.offered
            if notice.type == "model" and offered and notice.model == f"{offered.id:08x}":
                encoder.acknowledge(offered.id)
            elif notice.type == "resend_model":
                encoder.resend_model()
            elif notice.type == "send_full_rate":
                encoder.send_full_rate()
            elif notice.type == "send_exact" and encoder.codec != "lossless":
                log.warning("the daemon does not allow %s: sending lossless", encoder.codec)
                encoder.codec, encoder.offered, encoder.model = "lossless", None, None
        self._tell_caller(notice)


def _topic(stream: Stream) -> str:
    return f"{wire.IN_TOPICS}{stream[0]}/{stream[1]}/packed"
