"""Alerts leave through the outbox: each channel gets its notices in order, at least once."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import msgspec
from sqlalchemy import Connection

from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.transport import Transport
from vitalward.daemon.storage import Storage
from vitalward.store import alerts, outbox
from vitalward.store.handling.cases import Change

log = logging.getLogger(__name__)

Notice = Mapping[str, Any]

_AT_ONCE = 200
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0


class Channel(Protocol):
    """A notice is an alert's JSON form."""

    name: str

    def wants(self, notice: Notice) -> bool: ...

    async def send(self, notices: Sequence[Notice]) -> None:
        """Raise to have them all tried again."""


class MqttChannel:
    name = "mqtt"

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def wants(self, notice: Notice) -> bool:
        return True

    async def send(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            await self._transport.publish_alert(notice["patient"], msgspec.json.encode(notice))


class Delivery:
    """`errors` holds, by channel, why its last attempt failed."""

    def __init__(self, storage: Storage, metrics: Metrics, channels: Sequence[Channel]) -> None:
        self.channels = channels
        self.errors: dict[str, str] = {}
        self._storage, self._metrics = storage, metrics
        self._queued = {channel.name: asyncio.Event() for channel in channels}
        self._idle = {channel.name: asyncio.Event() for channel in channels}

    def queue(self, connection: Connection, changes: Sequence[Change], now_ns: int) -> None:
        """Part of the transaction that stores the alerts. Call `wake` once it has committed."""
        notices = [
            case._replace(alert=alerts.annotated(connection, case.alert)).as_json()
            | {"events": [event]}
            for case, event in changes
        ]
        outbox.add(
            connection,
            (
                outbox.Notice(channel.name, notice["patient"], notice, now_ns)
                for notice in notices
                for channel in self.channels
                if channel.wants(notice)
            ),
        )

    def wake(self) -> None:
        for name, queued in self._queued.items():
            self._idle[name].clear()
            queued.set()

    async def run(self) -> None:
        await asyncio.gather(*map(self._carry, self.channels))

    async def drain(self, patience_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                for idle in self._idle.values():
                    await idle.wait()

    async def shout(self, changes: Sequence[Change], patience_s: float) -> None:
        """Try once, past the outbox, to send what the store would not take."""

        async def attempt(channel: Channel) -> None:
            notices = [case.as_json() | {"events": [event]} for case, event in changes]
            if wanted := list(filter(channel.wants, notices)):
                await asyncio.wait_for(channel.send(wanted), patience_s)

        await asyncio.gather(*map(attempt, self.channels), return_exceptions=True)

    async def _carry(self, channel: Channel) -> None:
        name, retry_s = channel.name, _FIRST_RETRY_S
        sent: list[int] = []  # kept until the store forgets them, so a full disk repeats nothing
        while True:
            self._queued[name].clear()
            try:
                if not sent:
                    batch = await self._storage.read(lambda c: outbox.oldest(c, name, _AT_ONCE))
                    if batch:
                        await channel.send([notice.notice for notice in batch.values()])
                    self._metrics.delivered.labels(name).inc(len(batch))
                    sent += batch
                more = len(sent) == _AT_ONCE
                if sent:
                    await self._storage.write(partial(outbox.delivered, ids=sent))
                    sent.clear()
            except Exception as error:
                # The error's text may hold an address with a secret in it, or a patient's id.
                if name not in self.errors:
                    log.warning("cannot deliver to %s (%s); will retry", name, type(error).__name__)
                self.errors[name] = type(error).__name__
                self._metrics.undelivered.labels(name).inc()
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
                continue
            retry_s = _FIRST_RETRY_S
            self.errors.pop(name, None)
            if not more and not self._queued[name].is_set():
                self._idle[name].set()
                await self._queued[name].wait()
