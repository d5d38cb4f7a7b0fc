"""Starts the daemon's parts in order, and stops them in reverse."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

import msgspec

from vitalward.daemon import doorkeeper, erasing, retention, systemd
from vitalward.daemon.cluster.forwarding import Forwarding
from vitalward.daemon.cluster.sessions import Sessions
from vitalward.daemon.cluster.worker import Worker, name_of
from vitalward.daemon.delivery import Delivery
from vitalward.daemon.handling.desk import Handling, with_limits
from vitalward.daemon.journal import Journal
from vitalward.daemon.keys.auditing import Auditing
from vitalward.daemon.keys.logins import Logins
from vitalward.daemon.lease import ALONE, Lease
from vitalward.daemon.listening import (
    broker_addresses,
    listen_http,
    own_address,
    own_url,
    server_tls,
)
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.broker import Broker
from vitalward.daemon.mqtt.endpoint import Endpoint
from vitalward.daemon.nightscout import Followers
from vitalward.daemon.release import Release
from vitalward.daemon.storage import Storage
from vitalward.daemon.ward import Ward
from vitalward.daemon.web import application
from vitalward.errors import InputError
from vitalward.monitors.alerts import Alert
from vitalward.pipeline.warming import warm_up
from vitalward.settings import Policy, Settings
from vitalward.settings.cluster import LEASE_S
from vitalward.store import events, partitions
from vitalward.store.database import address_in, point
from vitalward.store.handling import care
from vitalward.store.handling.terms import Terms
from vitalward.store.operations import erasure
from vitalward.store.partitions import Share

log = logging.getLogger(__name__)

DRAIN_S = 3.0
LEADING_EVERY_S = 0.1
# More than a batch makes and frees. With Python's own threshold, each batch's objects would count
# towards a full collection, which stops a full ward for 100 ms.
COLLECT_AFTER_OBJECTS = 20_000


class Daemon:
    """`async with Daemon(…) as daemon: await daemon.serve()`. Entering makes it ready.

    `reread` gives the policy anew, for a reload. `handling` is there once `ward` is. `stopped` is
    for the ward. In a cluster it has a `worker`, and its `share` of the patients changes.
    """

    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        reread: Callable[[], Policy],
        stopped: Sequence[Alert] = (),
    ) -> None:
        self.settings, self.policy = settings, policy
        self.metrics = Metrics()
        self.ward: Ward | None = None
        self.worker: Worker | None = None
        self.worker_name = name_of(settings) if settings.cluster else None
        self.share = Share()
        self.url = ""
        self._reread, self._stopped = reread, stopped
        self.logins = Logins(lambda: doorkeeper.live_hashes(self.storage.database), self.metrics)
        self.transport: Endpoint | Broker | Sessions = self._transport()
        own_address(settings, "http")  # these are refused before a store is made
        server_tls(settings)
        self._stack = AsyncExitStack()
        self._reload_wanted = asyncio.Event()  # also by a SIGHUP that comes before we are ready
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def problem(self) -> str | None:
        if self.ward and (self.ward.problem or not self.worker or self.worker.has_settled):
            return self.ward.problem
        return "Monitoring has not started yet"

    async def __aenter__(self) -> Self:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._reload_wanted.set)
        settings = self.settings
        async with AsyncExitStack() as stack:
            await self._open_store(stack)
            self.delivery = Delivery(
                settings.notifications, self.storage, self.metrics, self.transport
            )
            self.release, self.nightscout = Release(self), Followers(self)
            app = application(self)
            if self.worker and settings.cluster:
                Forwarding(self.worker, settings.cluster).install(app)
            self.url = await stack.enter_async_context(listen_http(app, settings))
            terms = Terms.of(settings, self.policy)
            journal = await asyncio.to_thread(self._begin, terms)
            parts = self.storage, self.transport, self.delivery, self.metrics
            ward = Ward(settings, journal, *parts, self.worker_name, self._stopped)
            self.handling = Handling(ward, self.storage, self.delivery, terms)
            await self.handling.catch_up()
            # A full collection over everything made so far would hold up an alert.
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            gc.set_threshold(COLLECT_AFTER_OBJECTS)
            key_file = ward.keyring.key_file
            if auditing := key_file and Auditing(self.storage, key_file):
                stack.push_async_callback(auditing.catch_up)
            stack.push_async_callback(ward.finish)
            if isinstance(self.transport, Endpoint):
                self.transport.turned_away = ward.keyring.locked
            await stack.enter_async_context(self.transport)
            self.ward = ward
            stack.push_async_callback(self._end_tasks)
            self._spawn_parts(ward)
            if key_file and auditing:
                self.spawn(ward.pairings.run(key_file), "pairing")
                self.spawn(auditing.run(self.until_leading), "the audit chain")
            else:
                ward.impair("opening the key file", lasting=True)
            self._stack = stack.pop_all()
        return self

    async def _open_store(self, stack: AsyncExitStack) -> None:
        settings, cluster = self.settings, self.settings.cluster
        if settings.database:
            point(settings.data_dir, settings.database)
        if cluster and not address_in(settings.data_dir):
            raise InputError("a cluster needs PostgreSQL: set `database`, or VITALWARD_DATABASE")
        self.storage = stack.enter_context(Storage(settings.data_dir))
        if not (database := self.storage.database).server:
            return
        lease_s = cluster.seconds("lease") if cluster else LEASE_S
        lease = Lease(self.storage, self.worker_name or ALONE, lease_s)
        await stack.enter_async_context(lease)
        if self.worker_name:
            self.worker = Worker(self, self.worker_name, lease)
            self.transport, self.share = self.worker.sessions, self.worker.share
        elif await self.storage.read(partitions.count) > 1:
            raise InputError(f"{database}: is a cluster's; add `cluster` to the settings")

    def _spawn_parts(self, ward: Ward) -> None:
        on_screen = None if self.worker else ward.screen.cases
        delivering = self.delivery.run(on_screen, lambda: ward.is_monitoring, self.until_leading)
        self.spawn(delivering, "delivery")
        self.spawn(self.handling.run(), "alarm handling")
        self.spawn(self.release.run(), "the release to the health record")
        self.spawn(self.nightscout.run(), "following Nightscout")
        self.spawn(ward.keyring.run(), "following the keys")
        self.spawn(systemd.report(self), "reporting to systemd")
        self.spawn(retention.run(self), "retention")
        self.spawn(erasing.run(self), "erasing")
        if self.worker:
            self.spawn(self.worker.run(ward), "taking over partitions")
        if isinstance(self.transport, Endpoint):
            dropping = doorkeeper.drop_revoked(self.storage.database, self.transport)
            self.spawn(dropping, "revocations")

    async def until_leading(self) -> None:
        """For a job that is done once for the ward. A daemon then leads until it stops."""
        while not self.share.leads:  # noqa: ASYNC110
            await asyncio.sleep(LEADING_EVERY_S)

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def serve(self) -> None:
        """Monitor until SIGINT or SIGTERM. SIGHUP reloads the rules."""
        assert self.ward
        loop = asyncio.get_running_loop()
        self.spawn(self._follow_reloads(), "reloading")
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self.ward.stop)
        await self.ward.run()
        if self.ward.is_fenced:
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.remove_signal_handler(number)
            return
        if self.share.leads:
            await self.delivery.drain(DRAIN_S)
        log.info("stopping")

    async def _follow_reloads(self) -> None:
        while await self._reload_wanted.wait():
            self._reload_wanted.clear()
            self.reload()

    def reload(self) -> None:
        assert self.ward
        try:
            policy = self._reread()
            if policy.catalogue != self.policy.catalogue:
                raise InputError("the signals have changed, which needs a restart")
        except InputError as error:
            self.metrics.reloads.labels("failure").inc()
            log.error("the old rules keep running, because the new are refused:\n%s", error)
            return
        self.policy, terms = policy, Terms.of(self.settings, policy)
        self.handling.reload(policy, terms)
        self.spawn(self.storage.write(terms.save), "storing the rules' limits")
        noting = self.storage.write(lambda c: events.note_rules(c, policy, time.time_ns()))
        self.spawn(noting, "auditing the rules")
        self.metrics.reloads.labels("success").inc()
        log.info("reloaded %d rules", len(policy.rule_set.rules))

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> None:
        """Run something beside the monitoring, until the daemon stops."""

        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and task.exception() and self.ward:
                log.error("%s failed", name, exc_info=task.exception())
                self.ward.impair(name, lasting=True)

        self._tasks.append(asyncio.create_task(work, name=name))
        self._tasks[-1].add_done_callback(ended)

    async def _end_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _begin(self, terms: Terms) -> Journal:
        log.info("starting; the first start compiles the monitors, which can take a minute")
        warm_up(self.policy)
        with self.storage.database.write() as connection:
            terms.save(connection)
            events.note_rules(connection, self.policy, time.time_ns())
        return self.restore(self.policy, terms, self.share)

    def restore(self, policy: Policy, terms: Terms, share: Share) -> Journal:
        """Load some partitions' patients, under their own limits. Call it in a thread."""
        with self.storage.database.write() as connection:
            erasure.carry_out(connection, self.settings.data_dir, share.owns)
            cares = [one for one in care.find(connection).values() if share.owns(one.patient)]
        journal = Journal(with_limits(policy, terms, cares), share)
        if unfit := journal.restore(self.storage.database, time.time_ns()):
            log.warning("rebuilding the state of %d patients from their samples", len(unfit))
        return journal

    @property
    def mqtt_url(self) -> str:
        """Where devices publish."""
        if isinstance(self.transport, Endpoint):
            return own_url(self.settings, "mqtt", self.transport.host, self.transport.port)
        return str(broker_addresses(self.settings)[0])

    def _transport(self) -> Endpoint | Broker:
        settings = self.settings
        if settings.broker:
            return Broker(broker_addresses(settings)[0], client_id=settings.broker_client_id)
        return Endpoint(
            *own_address(settings, "listen"),
            authenticate=lambda *login: doorkeeper.authenticate(self.storage.database, *login),
            count_refusal=lambda reason: self.metrics.refused.labels(reason).inc(),
            active_alerts=self._active_alerts,
            tls=server_tls(settings),
            logins=self.logins,
        )

    def _active_alerts(self) -> Iterator[tuple[str, bytes]]:
        for case in list(self.ward.screen.cases.values()) if self.ward else ():
            if case.alert.resolved_ns is None:
                yield case.alert.patient, msgspec.json.encode(case.as_json() | {"events": []})
