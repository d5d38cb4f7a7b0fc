"""Every change to every alert, in order and at least once, for the MQTT subscribers."""

import asyncio
import logging
import time
from collections.abc import Iterable
from functools import partial

import msgspec

from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.transport import Transport
from vitalward.daemon.notifiers.notifier import Notice, Status, reason
from vitalward.daemon.storage import Storage
from vitalward.store import outbox

log = logging.getLogger(__name__)

_AT_ONCE = 200
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0


class Feed:
    name = "mqtt"

    def __init__(self, transport: Transport, storage: Storage, metrics: Metrics) -> None:
        self.status = Status(self.name, "mqtt")
        self.queued, self.idle = asyncio.Event(), asyncio.Event()
        self._transport, self._storage, self._metrics = transport, storage, metrics

    async def send(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            await self._transport.publish_alert(notice["patient"], msgspec.json.encode(notice))

    async def run(self) -> None:
        name, status, retry_s = self.name, self.status, _FIRST_RETRY_S
        sent: list[int] = []  # kept until the store forgets them, so a full disk repeats nothing
        while True:
            self.queued.clear()
            try:
                if not sent:
                    batch = await self._storage.read_if_ours(
                        lambda c: outbox.oldest(c, name, _AT_ONCE)
                    )
                    await self.send(notice.notice for notice in batch.values())
                    self._metrics.delivered.labels(name).inc(len(batch))
                    sent += batch
                more = len(sent) == _AT_ONCE
                if sent:
                    status.delivered_ns = time.time_ns()
                    await self._storage.write(partial(outbox.delivered, ids=sent))
                    sent.clear()
            except Exception as error:
                if status.failing_ns is None:
                    log.warning("cannot deliver to %s (%s); will retry", name, reason(error))
                status.error, status.failing_ns = reason(error), status.failing_ns or time.time_ns()
                self._metrics.undelivered.labels(name).inc()
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
                continue
            retry_s, status.failing_ns = _FIRST_RETRY_S, None
            if not more and not self.queued.is_set():
                self.idle.set()
                await self.queued.wait()
