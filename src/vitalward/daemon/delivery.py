"""Alerts leave through the outbox, by channels that never wait for each other."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection

from vitalward.daemon.feed import Feed
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.transport import Transport
from vitalward.daemon.notifiers import make_notifiers
from vitalward.daemon.notifiers.courier import Courier
from vitalward.daemon.notifiers.notifier import Notice, Notifier, Status
from vitalward.daemon.storage import Storage
from vitalward.monitors.alerts import Alert
from vitalward.settings.notifications import Notifications
from vitalward.store import alerts, outbox, pending
from vitalward.store.handling.cases import Case, Change

log = logging.getLogger(__name__)


class Delivery:
    def __init__(
        self, settings: Notifications, storage: Storage, metrics: Metrics, transport: Transport
    ) -> None:
        self._notifiers, self._heartbeat = make_notifiers(settings)
        self._feed = Feed(transport, storage, metrics)
        self._couriers = [Courier(notifier, storage, metrics) for notifier in self._notifiers]
        self.channels: list[Feed | Courier] = [self._feed, *self._couriers]
        self._storage, self._failing_after_ns = storage, settings.failing_after_ns
        self._shouts: set[asyncio.Task[None]] = set()
        with storage.database.write() as connection:
            if dropped := pending.keep_only(connection, list(settings.channels)):
                log.warning("dropped %d notices for channels that the settings now lack", dropped)
            for courier in self._couriers:
                status = courier.status
                status.waiting, status.failing_ns = pending.backlog(connection, courier.name)

    async def status(self) -> list[dict[str, Any]]:
        """Each channel and the heartbeat as JSON. It holds no secret and names no patient."""
        waiting = await self._storage.read(outbox.waiting)
        statuses = self._feed.status, *self._watched()
        return [one.as_json() | {"waiting": waiting.get(one.name, 0)} for one in statuses]

    def _watched(self) -> list[Status]:
        """The feed is left out, since BrokerUnreachable speaks for it."""
        return [one.status for one in (*self._couriers, self._heartbeat) if one]

    def failing(self) -> list[str]:
        """The channels that have failed for too long, or have just dropped a notice."""
        since_ns = time.time_ns() - self._failing_after_ns
        return [
            one.name
            for one in self._watched()
            if (one.failing_ns or since_ns) < since_ns or (one.dropped_ns or 0) > since_ns
        ]

    def queue(self, connection: Connection, changes: Sequence[Change], now_ns: int) -> None:
        """Part of the transaction that makes them true. Call `wake` once it has committed."""
        fed, routed = [], []
        for change in changes:
            case = change.case._replace(alert=alerts.annotated(connection, change.case.alert))
            notice = _notice(change._replace(case=case))
            fed.append(outbox.Notice(self._feed.name, case.alert.patient, notice, now_ns))
            routed += [(one.name, notice) for one in self._notifiers if one.wants(change)]
        outbox.add(connection, fed)
        pending.add(connection, routed)

    def is_idle(self) -> bool:
        """Whether no channel is sending. A courier that waits to try again is idle."""
        return all(channel.idle.is_set() for channel in self.channels)

    def wake(self) -> None:
        for channel in self.channels:
            channel.idle.clear()
            channel.queued.set()

    async def run(
        self,
        on_screen: Mapping[str, Case] | None,
        is_monitoring: Callable[[], bool],
        until_leading: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0),
    ) -> None:
        """The heartbeat also stops for a channel that fails, which cannot say so itself."""

        def is_well() -> bool:
            return is_monitoring() and not set(self.failing()) - {"heartbeat"}

        try:
            await until_leading()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._feed.run())
                for courier in self._couriers:
                    tasks.create_task(courier.run(on_screen))
                if self._heartbeat:
                    tasks.create_task(self._heartbeat.run(is_well))
        finally:
            for shout in self._shouts:
                shout.cancel()
            for notifier in self._notifiers:
                await notifier.close()
            if self._heartbeat:
                await self._heartbeat.address.close()

    async def drain(self, patience_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                for channel in self.channels:
                    await channel.idle.wait()

    async def shout(self, changes: Sequence[Change], patience_s: float) -> None:
        """Try once, past the outbox, to send what the store would not take."""
        for notifier in self._notifiers if changes else ():
            self._shouts.add(shout := asyncio.create_task(attempt(notifier, changes)))
            shout.add_done_callback(self._shouts.discard)
        with suppress(Exception):
            await asyncio.wait_for(self._feed.send(map(_notice, changes)), patience_s)


async def attempt(notifier: Notifier, changes: Sequence[Change]) -> None:
    for change in filter(notifier.wants, changes):
        with suppress(Exception):
            await notifier.send(_notice(change))


def unstored(reports: Sequence[Alert], now_ns: int) -> list[Change]:
    """Alerts as the changes that they would be, had the store taken them."""
    found = (Case.unhandled(alerts.stored(report, now_ns), calls=1) for report in reports)
    return [Change(case, "raised" if case.on_screen else "resolved") for case in found]


def _notice(change: Change) -> Notice:
    return change.case.as_json() | {"events": [change.event]}
