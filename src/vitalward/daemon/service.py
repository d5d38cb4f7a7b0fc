"""Starts the daemon's parts in order, and stops them in reverse."""

import asyncio
import gc
import logging
import signal
import ssl
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack
from typing import Any, Self

import msgspec
from aiohttp import web
from sqlalchemy import select

from vitalward.daemon.delivery import Delivery
from vitalward.daemon.handling.desk import Handling, with_limits
from vitalward.daemon.journal import Journal
from vitalward.daemon.keys.auditing import Auditing
from vitalward.daemon.keys.logins import Logins
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.broker import Broker
from vitalward.daemon.mqtt.endpoint import Endpoint, Identity
from vitalward.daemon.nightscout import Followers
from vitalward.daemon.release import Release
from vitalward.daemon.storage import Storage
from vitalward.daemon.ward import Ward
from vitalward.daemon.web import application
from vitalward.errors import InputError
from vitalward.pipeline.warming import warm_up
from vitalward.sensor.address import parse_url
from vitalward.settings import Policy, Settings
from vitalward.settings.addresses import is_loopback
from vitalward.settings.files import parse_address
from vitalward.store import accounts, events, sessions
from vitalward.store.database import point
from vitalward.store.handling import care
from vitalward.store.handling.terms import Terms

log = logging.getLogger(__name__)

REVOCATIONS_EVERY_S = 1.0
DRAIN_S = 3.0


class Daemon:
    """`async with Daemon(…) as daemon: await daemon.serve()`. Entering makes it ready.

    `reread` gives the policy anew, for a reload. `handling` is there once `ward` is.
    """

    def __init__(self, settings: Settings, policy: Policy, reread: Callable[[], Policy]) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.ward: Ward | None = None
        self.url = ""
        self._policy, self._reread = policy, reread
        self._tls = _tls(settings)
        self.logins = Logins(self._live_hashes, self.metrics)
        self.transport = self._transport()
        self._stack = AsyncExitStack()
        self._reload_wanted = asyncio.Event()  # also by a SIGHUP that comes before we are ready
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def problem(self) -> str | None:
        return self.ward.problem if self.ward else "Monitoring has not started yet"

    async def __aenter__(self) -> Self:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._reload_wanted.set)
        async with AsyncExitStack() as stack:
            if self.settings.database:
                point(self.settings.data_dir, self.settings.database)
            self.storage = stack.enter_context(Storage(self.settings.data_dir))
            self.delivery = Delivery(
                self.settings.notifications, self.storage, self.metrics, self.transport
            )
            self.release, self.nightscout = Release(self), Followers(self)
            await self._listen_http(stack)
            terms = Terms.of(self.settings, self._policy)
            journal = await asyncio.to_thread(self._restore, terms)
            ward = Ward(
                self.settings, journal, self.storage, self.transport, self.delivery, self.metrics
            )
            self.handling = Handling(ward, self.storage, self.delivery, terms)
            await self.handling.catch_up()
            # A full collection over everything made so far would hold up an alert.
            gc.collect()
            gc.freeze()
            key_file = ward.keyring.key_file
            if auditing := key_file and Auditing(self.storage, key_file):
                stack.push_async_callback(auditing.catch_up)
            stack.push_async_callback(ward.finish)
            await stack.enter_async_context(self.transport)
            self.ward = ward
            stack.push_async_callback(self._end_tasks)
            self.spawn(self.delivery.run(ward.screen.cases, lambda: ward.is_monitoring), "delivery")
            self.spawn(self.handling.run(), "alarm handling")
            self.spawn(self.release.run(), "the release to the health record")
            self.spawn(self.nightscout.run(), "following Nightscout")
            self.spawn(ward.keyring.run(), "following the keys")
            if key_file and auditing:
                self.spawn(ward.pairings.run(key_file), "pairing")
                self.spawn(auditing.run(), "the audit chain")
            else:
                ward.impair("opening the key file", lasting=True)
            if isinstance(self.transport, Endpoint):
                self.spawn(self._drop_revoked(self.transport), "revocations")
            self._stack = stack.pop_all()
        return self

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
            if policy.catalogue != self._policy.catalogue:
                raise InputError("the signals have changed, which needs a restart")
        except InputError as error:
            self.metrics.reloads.labels("failure").inc()
            log.error("the old rules keep running, because the new are refused:\n%s", error)
            return
        terms = Terms.of(self.settings, policy)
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

    def _restore(self, terms: Terms) -> Journal:
        log.info("starting; the first start compiles the monitors, which can take a minute")
        warm_up(self._policy)
        with self.storage.database.write() as connection:
            terms.save(connection)
            events.note_rules(connection, self._policy, time.time_ns())
            journal = Journal(with_limits(self._policy, terms, care.find(connection).values()))
        if unfit := journal.restore(self.storage.database, time.time_ns()):
            log.warning("rebuilding the state of %d patients from their samples", len(unfit))
        return journal

    async def _listen_http(self, stack: AsyncExitStack) -> None:
        host, port = self._address("http")
        # A request's path can name a patient, so there is no access log.
        runner = web.AppRunner(application(self), access_log=None, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port, ssl_context=self._tls).start()
        except OSError as error:
            raise InputError(
                f"cannot listen for HTTP on {host}:{port} ({error.strerror}): "
                "stop what holds that address, or choose another with --http"
            ) from None
        self.url = self._url("http", host, runner.addresses[0][1])

    @property
    def mqtt_url(self) -> str:
        """Where devices publish."""
        if isinstance(self.transport, Endpoint):
            return self._url("mqtt", self.transport.host, self.transport.port)
        return str(parse_url(self.settings.broker or ""))

    def _url(self, scheme: str, host: str, port: int) -> str:
        return f"{scheme}{'s' if self._tls else ''}://{f'[{host}]' if ':' in host else host}:{port}"

    def _address(self, key: str) -> tuple[str, int]:
        host, port = parse_address(getattr(self.settings, key))
        if not (is_loopback(host) or self._tls or self.settings.tls_by_proxy):
            raise InputError(
                f"{key} {host}:{port} would carry patients' data over a network unencrypted: set "
                "`tls` in the settings, or `tls_by_proxy: true` if a proxy in front provides it"
            )
        return host, port

    def _transport(self) -> Endpoint | Broker:
        settings = self.settings
        if settings.broker:
            address = parse_url(settings.broker, settings.broker_ca_file)
            if not (is_loopback(address.host) or address.tls or settings.tls_by_proxy):
                raise InputError(
                    f"{address} would carry patients' data over a network unencrypted: use "
                    "mqtts://, or set `tls_by_proxy: true` if a tunnel protects it"
                )
            return Broker(address, client_id=settings.broker_client_id)
        return Endpoint(
            *self._address("listen"),
            authenticate=self._authenticate,
            count_refusal=lambda reason: self.metrics.refused.labels(reason).inc(),
            active_alerts=self._active_alerts,
            tls=self._tls,
            logins=self.logins,
        )

    def _live_hashes(self) -> set[bytes]:
        with self.storage.database.read() as connection:
            open_sessions = connection.scalars(select(sessions.sessions.c.secret_hash))
            return {*open_sessions, *accounts.live_hashes(connection)}

    def _authenticate(self, username: str, password: str) -> Identity | None:
        with self.storage.database.read() as connection:
            if device := accounts.device_with(connection, username, password):
                return Identity(device.username, device.patient)
            if user := accounts.user_with(connection, password):
                return _identity(user)
        return None

    def _active_alerts(self) -> Iterator[tuple[str, bytes]]:
        for case in list(self.ward.screen.cases.values()) if self.ward else ():
            if case.alert.resolved_ns is None:
                yield case.alert.patient, msgspec.json.encode(case.as_json() | {"events": []})

    async def _drop_revoked(self, endpoint: Endpoint) -> None:
        while True:
            await asyncio.sleep(REVOCATIONS_EVERY_S)
            with self.storage.database.read() as connection:
                revoked = {device.username for device in accounts.devices(connection, revoked=True)}
                users = {_identity(u) for u in accounts.users(connection) if not u.revoked_ns}
            endpoint.drop(lambda who: who.name in revoked if who.patient else who not in users)  # noqa: B023


def _identity(user: accounts.User) -> Identity:
    """A name that was revoked and given out again is another identity."""
    return Identity(f"{user.name}/{user.added_ns}")


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls.certificate, settings.tls.key, password="")
    except OSError as error:
        raise InputError(
            f"{settings.tls.certificate}: {error.strerror}; `tls` needs a PEM certificate and its "
            "unencrypted key"
        ) from None
    return context
