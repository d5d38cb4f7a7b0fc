"""Takes one channel's notices from the outbox to its receiver, whatever state that is in.

A failure is put down to the receiver: the courier pauses, and then tries the notice that has been
tried least. Only one that fails again after another got through is itself at fault. That earns it
a strike and a wait of its own, while the rest go on.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from sqlalchemy import Connection

from vitalward.daemon.metrics import Metrics
from vitalward.daemon.notifiers.notifier import Notifier, Status, Undelivered, reason
from vitalward.daemon.storage import Storage
from vitalward.signals.times import FOREVER, SECOND
from vitalward.store import pending
from vitalward.store.handling import cases
from vitalward.store.handling.cases import Case
from vitalward.store.pending import Pending

log = logging.getLogger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 15.0
LONGEST_WAIT_S = 60.0
# A notice is dropped at so many strikes. A receiver that fails half the time at random gives a
# notice twenty about once in a million.
REJECTED_STRIKES, MOST_STRIKES = 3, 20
MOST_WAITING = 20_000
_AT_ONCE = 20


class Courier:
    def __init__(self, notifier: Notifier, storage: Storage, metrics: Metrics) -> None:
        self.notifier, self.name = notifier, notifier.name
        self.status = Status(notifier.name, notifier.channel.service)
        self.queued, self.idle = asyncio.Event(), asyncio.Event()
        self._storage, self._metrics = storage, metrics
        self._failures = 0  # in a row, of those that are put down to the receiver
        self._done: list[
            Pending
        ] = []  # until the store forgets them, so a full disk repeats nothing
        self._refreshed_ns = 0 if notifier.refresh_every_ns < FOREVER else FOREVER
        self._refresh_failing_ns: int | None = None

    async def run(self, on_screen: Mapping[str, Case] | None) -> None:
        """A worker has only its own patients on screen, and gives None to have the store asked."""
        while True:
            self.queued.clear()
            failures, sent = self._failures, False
            try:
                sent = await self._round()
                await self._refresh(on_screen)
                await self._count()
            except Exception as error:  # of the store
                self._note(error)
                self._failures += 1
            if self._failures > failures:
                self.idle.set()
                await asyncio.sleep(FIRST_PAUSE_S)
                await self._rest(_backed_off(self._failures, LONGEST_PAUSE_S) - FIRST_PAUSE_S)
            elif not sent and not self.queued.is_set():
                self.idle.set()
                refresh_ns = self._refreshed_ns + self.notifier.refresh_every_ns - time.time_ns()
                await self._rest(FIRST_PAUSE_S if self.status.waiting else refresh_ns / SECOND)

    async def _rest(self, most_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.queued.wait(), min(most_s, LONGEST_WAIT_S))

    async def _round(self) -> bool:
        """Send until one fails or something more urgent may have come. False if none was due."""
        await self._settle()
        probing = self._failures > 0
        most, now_ns = 1 if probing else _AT_ONCE, time.time_ns()
        due = await self._storage.read_if_ours(
            lambda c: pending.due(c, self.name, now_ns, most, least_tried=probing)
        )
        for one in due:
            try:
                await self.notifier.send(one.notice)
            except Exception as error:
                await self._fail(one, error)
                break
            self._done.append(one)
            self._failures, self.status.delivered_ns = 0, time.time_ns()
            self._metrics.delivered.labels(self.name).inc()
            if self.queued.is_set():
                break
        await self._settle()
        return bool(due)

    async def _settle(self) -> None:
        if self._done:
            await self._storage.write(lambda c: pending.settle(c, self._done))
            self._done.clear()

    async def _fail(self, one: Pending, error: Exception) -> None:
        self._note(error)
        now_ns = time.time_ns()
        strikes = one.strikes + (0 < one.tried_ns < (self.status.delivered_ns or 0))
        rejected = isinstance(error, Undelivered) and error.rejected
        if strikes >= (REJECTED_STRIKES if rejected else MOST_STRIKES):
            self._done.append(one)
            self._dropped(1, f"alert {one.alert} is refused every time")
            return
        self._failures += not strikes
        wait_s = _backed_off(one.failures + 1, LONGEST_WAIT_S) if strikes else 0
        failed = one._replace(
            failures=one.failures + 1,
            strikes=strikes,
            failing_ns=one.failing_ns or now_ns,
            tried_ns=now_ns,
            due_ns=now_ns + round(wait_s * SECOND) if strikes else 0,
        )
        await self._storage.write(lambda c: pending.note_failure(c, failed))

    async def _refresh(self, on_screen: Mapping[str, Case] | None) -> None:
        now_ns = time.time_ns()
        if (
            self._refreshed_ns == FOREVER
            or 0 <= now_ns - self._refreshed_ns < self.notifier.refresh_every_ns
        ):
            return
        if on_screen is None:
            shown = await self._storage.read_if_ours(lambda c: cases.on_screen(c, most_ended=1))
            on_screen = {case.alert.id: case for case in shown}
        try:
            await self.notifier.refresh(on_screen)
        except Exception as error:
            self._note(error)
            self._failures += 1
            self._refresh_failing_ns = self._refresh_failing_ns or now_ns
        else:
            self._refreshed_ns, self._refresh_failing_ns, self._failures = now_ns, None, 0

    async def _count(self) -> None:
        def backlog(connection: Connection) -> tuple[int, int | None]:
            return pending.backlog(connection, self.name)

        waiting, failing_ns = await self._storage.read(backlog)
        if waiting > MOST_WAITING:
            dropped = await self._storage.write(lambda c: pending.trim(c, self.name, MOST_WAITING))
            self._dropped(dropped, "too many are waiting")
            waiting -= dropped
        self.status.waiting = waiting
        self.status.failing_ns = min(
            filter(None, (failing_ns, self._refresh_failing_ns)), default=None
        )

    def _note(self, error: Exception) -> None:
        if self.status.failing_ns is None or self.status.error != reason(error):
            log.warning("cannot deliver to %s (%s); will retry", self.name, reason(error))
        self.status.error = reason(error)
        self.status.failing_ns = self.status.failing_ns or time.time_ns()
        self._metrics.undelivered.labels(self.name).inc()

    def _dropped(self, count: int, why: str) -> None:
        log.error("dropped %d of the notices for %s: %s", count, self.name, why)
        self.status.dropped += count
        self.status.dropped_ns = time.time_ns()
        self._metrics.dropped.labels(self.name).inc(count)


def _backed_off(failures: int, longest_s: float) -> float:
    return min(FIRST_PAUSE_S * 2.0 ** min(failures - 1, 10), longest_s)
