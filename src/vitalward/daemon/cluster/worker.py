"""Takes a fair share of the partitions, and keeps the ward's memory in step with that share."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy import Connection, select
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.cluster.sessions import Sessions
from vitalward.daemon.conditions import PRIORITIES, SYSTEM
from vitalward.daemon.handling.screen import MOST_ENDED
from vitalward.daemon.journal import Journal
from vitalward.daemon.lease import Lease
from vitalward.daemon.listening import broker_addresses, own_address, own_url
from vitalward.errors import InputError
from vitalward.settings import Settings
from vitalward.settings.addresses import check_base_url
from vitalward.store import locks, outbox, schema
from vitalward.store.database import cause
from vitalward.store.handling import cases
from vitalward.store.partitions import Share

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon
    from vitalward.daemon.ward import Ward

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.5
# Workers that start together see each other before any takes a share.
JOIN_S = 1.0
NOTICES_EVERY_S = 0.1
UNOWNED_PATIENCE_S = 15.0
RETRY_DAMAGED_S = 30.0
# Longer than a worker takes to find another node, when its own has died.
STRANDED_S = 10.0


class _Stranded(Exception):
    """Other workers reach NATS, and this one does not."""


def name_of(settings: Settings) -> str:
    """A worker's name is the URL at which the others reach it."""
    assert settings.cluster
    if not settings.broker:
        raise InputError("a cluster's worker needs `broker`, the address of a NATS node")
    host, port = own_address(settings, "http")
    if not settings.cluster.advertise and (host in ("0.0.0.0", "::") or not port):
        raise InputError("set `cluster.advertise` to the URL at which other workers reach this one")
    url = settings.cluster.advertise or own_url(settings, "http", host, port)
    try:
        is_tunnelled = settings.tls_by_proxy
        check_base_url(url.replace("http:", "https:") if is_tunnelled else url, "https://one:8080")
    except InputError as error:
        raise InputError(f"cluster.advertise: {error}") from None
    return url.rstrip("/")


def quota(name: str, working: list[str], count: int) -> int:
    each, spare = divmod(count, len(working))
    return each + (working.index(name) < spare)


class Worker:
    """`owners` has each owned partition's worker, as it was a moment ago."""

    def __init__(self, daemon: "Daemon", name: str, lease: Lease) -> None:
        settings, database = daemon.settings, daemon.storage.database
        assert settings.cluster
        with database.read() as connection:
            founded = connection.execute(select(schema.cluster.cluster)).first()
        if founded is None:
            raise InputError(f"{database}: is not a cluster's yet; run `vitalward cluster init`")
        if founded.partitions != settings.cluster.partitions:
            raise InputError(f"{database}: has {founded.partitions} partitions; set that number")
        self.name, self.share = name, Share(founded.partitions, frozenset())
        self.owners: dict[int, str] = {}
        self.has_settled = False
        self.sessions = Sessions(
            broker_addresses(settings),
            founded.secret,
            founded.partitions,
            settings.cluster.seconds("ack_wait"),
            lease.renew,
            self._impair,
        )
        self._daemon, self._storage, self._lease = daemon, daemon.storage, lease
        self._lease_s = settings.cluster.seconds("lease")
        self._held: set[int] = set()
        self._retry_s: dict[int, float] = {}
        self._failed: set[str] = set()  # each is logged once, since a device can repeat it at will
        lease.when_lost.append(lambda: self.sessions.close(self._held))
        for metric, text, value in (
            ("owned", "Partitions whose lock this worker holds.", lambda: len(self._held)),
            ("monitored", "Those of them that it is monitoring.", lambda: self.sessions.flowing),
            ("unowned", "Partitions that no worker holds.", lambda: self.unowned),
        ):
            daemon.metrics.gauge(f"partitions_{metric}", text).set_function(value)

    @property
    def unowned(self) -> int:
        return self.share.count - len(self.owners)

    @property
    def delay(self) -> str | None:
        """Why some of this worker's patients are not monitored at the moment, if they are not."""
        if waiting := len(self._held) - self.sessions.flowing:
            return f"{waiting} of {self.share.count} partitions are being taken over"
        return None

    def _impair(self, part: str) -> None:
        if part not in self._failed:
            self._failed.add(part)
            log.error(
                "%s has failed, and messages may have been dropped: see docs/cluster.md", part
            )
        if ward := self._daemon.ward:
            ward.impair(part)

    async def run(self, ward: "Ward") -> None:
        """However it fails, it must not keep partitions that it will not monitor."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._watch())
                tasks.create_task(self._follow_broker())
                tasks.create_task(self._lead(ward))
                await self._balance(ward)
        except ExceptionGroup as group:
            if isinstance(error := group.exceptions[0], DBAPIError):
                log.warning("giving up every partition: %s", cause(error))
            elif isinstance(error, _Stranded):
                log.error("giving up every partition: only other workers reach NATS")
            else:
                log.error("giving up every partition", exc_info=error)
            await self._storage.cut_off()

    async def _watch(self) -> None:
        """It only reads, since our own writes may be waiting for a frozen worker's turn to end."""

        def look(connection: Connection) -> locks.Roll:
            if evicted := locks.evict(connection, self._lease_s, self.name):
                log.warning("cut off %d workers that had fallen silent", evicted)
            return locks.roll(connection)

        while not self._storage.database.is_cut_off:
            with suppress(DBAPIError):
                self.owners = (await self._storage.read(look)).owners
            await asyncio.sleep(LOOK_EVERY_S)

    def _is_stranded(self, roll: locks.Roll) -> bool:
        """While no worker reaches NATS each keeps its share, and so its alarms and Nightscout."""
        return not self.sessions.connected and bool(roll.connected - {self.name})

    async def _follow_broker(self) -> None:
        """Show whether we reach NATS, and leave our partitions to the others if only they do."""
        write, key = partial(self._storage.write, in_turn=False), locks.key_of(self.name)
        shown, useful_s = False, time.monotonic()
        while True:
            if shown != (shown := self.sessions.connected):
                change = locks.take if shown else locks.release
                await write(partial(change, kind=locks.CONNECTED, key=key))
            if shown or not self._held or not self._is_stranded(await write(locks.roll)):
                useful_s = time.monotonic()
            elif time.monotonic() - useful_s > STRANDED_S:
                raise _Stranded
            await asyncio.sleep(LOOK_EVERY_S)

    async def _balance(self, ward: "Ward") -> None:
        write, count = partial(self._storage.write, in_turn=False), self.share.count
        while self._is_stranded(await write(locks.roll)):  # noqa: ASYNC110
            await asyncio.sleep(LOOK_EVERY_S)
        await write(partial(locks.take, kind=locks.WORKING, key=locks.key_of(self.name)))
        await asyncio.sleep(JOIN_S)
        while True:
            roll = await write(locks.roll)
            wanted = max(quota(self.name, roll.working, count), self.share.leads)
            free = [partition for partition in range(count) if partition not in roll.owners]
            for partition in free:
                take = partial(locks.take, kind=locks.PARTITION, key=partition)
                if len(self._held) < wanted and await write(take):
                    self._held.add(partition)
            if gained := self._next_to_adopt():
                await self._adopt(ward, gained)
            elif surplus := sorted(self._held)[wanted:]:
                await self._give_up(ward, frozenset(surplus))
            elif not self.delay and (not free or len(self._held) == wanted):
                self.has_settled = True
            await asyncio.sleep(LOOK_EVERY_S)

    def _next_to_adopt(self) -> frozenset[int]:
        """Those that have failed to load go one at a time, so a damaged one holds up no other."""
        waiting, clock_s = self._held - self.share.partitions, time.monotonic()
        due = sorted(one for one in waiting if self._retry_s.get(one, 0.0) <= clock_s)
        return frozenset([one for one in due if one not in self._retry_s] or due[:1])

    async def _adopt(self, ward: "Ward", gained: frozenset[int]) -> None:
        """As a restart would, but in a pipeline apart, while our own patients are monitored."""
        began_s, share = time.monotonic(), Share(self.share.count, gained)
        self.sessions.open(gained)
        handling, policy = self._daemon.handling, ward.pipeline.policy
        try:
            journal = await asyncio.to_thread(self._daemon.restore, policy, handling.terms, share)
        except DBAPIError:
            raise
        except Exception:
            log.exception("partitions %s cannot be loaded", sorted(gained))
            ward.impair("loading a partition")
            pause_s = RETRY_DAMAGED_S if len(gained) == 1 else 0.0
            self._retry_s |= dict.fromkeys(gained, time.monotonic() + pause_s)
            return
        spent_s = time.monotonic() - began_s
        # Until their messages flow, time must not pass for these patients.
        await self.sessions.hold(gained)
        if ward.pipeline.policy.rule_set is not policy.rule_set:
            return  # the rules were reloaded meanwhile, so the next look begins again
        await self._reshuffle(ward, share, journal)
        self.sessions.start(gained)
        patients = len(journal.pipeline.patients)
        log.info(
            "took partitions %s: %d patients, loaded in %.1f s", sorted(gained), patients, spent_s
        )

    async def _give_up(self, ward: "Ward", surplus: frozenset[int]) -> None:
        """Between two batches all is in the store, so to forget is enough."""
        await self._reshuffle(ward, Share(self.share.count, surplus), None)
        for partition in surplus:
            release = partial(locks.release, kind=locks.PARTITION, key=partition)
            await self._storage.write(release, in_turn=False)
        log.info("gave up partitions %s", sorted(surplus))

    async def _reshuffle(self, ward: "Ward", moved: Share, arriving: Journal | None) -> None:
        handling = self._daemon.handling
        async with ward.turning, handling.following:
            if arriving is None:
                self.sessions.close(moved.partitions)
                self._held -= moved.partitions
            try:
                with self._lease.kept():
                    ward.reshuffle(moved, arriving)
                    handling.reshuffle(moved)
            except Exception:
                self._storage.database.cut_off()  # half of it must never be written
                raise

    async def _lead(self, ward: "Ward") -> None:
        """What the other workers store, the leader must deliver and show."""
        await self._daemon.until_leading()
        newest, review_s, whole_s = None, 0.0, time.monotonic()
        while not self._storage.database.is_cut_off:
            await asyncio.sleep(NOTICES_EVERY_S)
            clock_s = time.monotonic()
            with suppress(DBAPIError):
                if newest != (newest := await self._storage.read(outbox.newest)):
                    self._daemon.delivery.wake()
                if clock_s >= review_s:
                    review_s = clock_s + 2 * LOOK_EVERY_S
                    await self._review_conditions(ward)
            if not self.unowned:
                whole_s = clock_s
            elif clock_s - whole_s > UNOWNED_PATIENCE_S:
                whole_s = clock_s
                log.error("no worker has taken %d of the partitions", self.unowned)
                ward.impair("taking over partitions")

    async def _review_conditions(self, ward: "Ward") -> None:
        """Show the other workers' alerts about themselves, and end those of any that has gone."""
        shown = await self._storage.read(lambda c: cases.on_screen(c, [SYSTEM], MOST_ENDED))
        running = (await self._storage.read(locks.roll)).running if shown else set()
        if {case.alert.id: case for case in shown} != ward.screen.by_patient.get(SYSTEM, {}):
            ward.screen.review_at(SYSTEM, 0)
        ward.report(
            [
                alert.resolved_at(time.time_ns())
                for alert, _ in shown
                if alert.resolved_ns is None and alert.rule in PRIORITIES
                if alert.evidence.get("worker") not in running
            ]
        )
