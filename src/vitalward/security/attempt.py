"""A `Pairing` for an event loop. What arrives waits in bounded lists, and a thread works."""

import asyncio
import time
from contextlib import suppress

from vitalward.security.channel import MAX_MESSAGE_BYTES
from vitalward.security.pairing import Pairing
from vitalward.signals.frames import Waveform

_TICK_S = 0.4
_MOST_WAITING = 1_024


class Attempt:
    """Read `pairing` only between steps."""

    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self._frames: list[Waveform] = []
        self._messages: list[tuple[bytes, int]] = []
        self._arrived = asyncio.Event()

    def hear(self, frame: Waveform) -> None:
        if len(self._frames) < _MOST_WAITING:
            self._frames.append(frame)

    def receive(self, message: bytes) -> None:
        if len(self._messages) < _MOST_WAITING and len(message) <= MAX_MESSAGE_BYTES:
            self._messages.append((message, time.time_ns()))
            self._arrived.set()

    async def step(self) -> list[bytes]:
        """Wait for a message or a moment, and return what is to be sent."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_TICK_S):
                await self._arrived.wait()
        self._arrived.clear()
        # The time is taken now, so that a message which comes during the work is not yet late.
        work = self._frames, self._messages, time.time_ns()
        self._frames, self._messages = [], []
        return await asyncio.to_thread(self._work, *work)

    def _work(
        self, frames: list[Waveform], messages: list[tuple[bytes, int]], now_ns: int
    ) -> list[bytes]:
        for frame in frames:
            self.pairing.hear(frame)
        answers = [answer for one in messages for answer in self.pairing.receive(*one)]
        return answers + self.pairing.tick(now_ns)
