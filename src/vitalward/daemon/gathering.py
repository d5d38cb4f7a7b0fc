"""When the next batch begins."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from vitalward.daemon.mqtt.transport import Transport

# A batch has a fixed cost, so batches start this far apart, but only while more messages keep
# coming: a sender that waits for its acknowledgements must not also wait for us.
GATHER_S = 0.12
GATHER_PAUSE_S = 0.004
GATHER_MOST = 1_200
# With no messages, time still passes for staleness and checkpoints.
IDLE_TICK_S = 0.25
# After a batch of this many messages, the next is gathered in naps.
BUSY_MESSAGES = 100


async def read_sockets() -> None:
    """The loop reads every socket that is ready before it runs a timer, however short."""
    await asyncio.sleep(1e-9)


class Gathering:
    """`is_quiet()` says that no alert is on its way out, which a nap would hold up."""

    def __init__(self, transport: Transport, is_quiet: Callable[[], bool]) -> None:
        self._transport, self._is_quiet = transport, is_quiet
        self._idle: asyncio.Timeout | None = None
        self._began_s, self._last_size = time.monotonic(), 0

    def wake(self) -> None:
        """Begin a batch without waiting for a message."""
        if self._idle and not self._idle.expired():
            self._idle.reschedule(0)

    async def wait(self, *, has_other_work: bool) -> None:
        if has_other_work:
            await asyncio.sleep(GATHER_PAUSE_S)
        else:
            await self._wait_for_messages()
        self._began_s, self._last_size = time.monotonic(), self._transport.pending

    async def _wait_for_messages(self) -> None:
        transport = self._transport
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_TICK_S) as self._idle:
                await transport.wait()
        self._idle = None
        deadline_s, seen = self._began_s + GATHER_S, 0
        while seen < transport.pending < GATHER_MOST and time.monotonic() < deadline_s:
            seen = transport.pending
            if self._last_size >= BUSY_MESSAGES and self._is_quiet():
                # Waking for each message costs a third as much again as reading it, so the whole
                # loop naps.
                time.sleep(GATHER_PAUSE_S)  # noqa: ASYNC251
                await read_sockets()
            else:
                await asyncio.sleep(GATHER_PAUSE_S)
