"""The embedded MQTT 3.1.1 endpoint: a door into the daemon, not a general broker.

It keeps no session between connections and retains nothing. A client sends again whatever was
not acknowledged, and the store keeps a repeat once.
"""

import asyncio
import itertools
import resource
import ssl
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Self

from vitalward.daemon.keys.logins import Logins
from vitalward.daemon.mqtt.connection import Connection, Identity
from vitalward.daemon.mqtt.inbox import Inbox
from vitalward.daemon.mqtt.packets import Answer, Connect
from vitalward.daemon.mqtt.transport import (
    TIME_NOTICE_EVERY_S,
    CountRefusal,
    Message,
    notice,
    refusal_notice,
)
from vitalward.errors import InputError
from vitalward.signals.wire import Refusal

__all__ = ["Endpoint", "Identity"]

# Past either limit the connection that has been silent longest makes room, so that neither
# strangers nor a device's own dead connections can lock it out.
MAX_STRANGERS = 4_096
MAX_CONNECTIONS_OF_IDENTITY = 32

# A login reads once before it can be held back, so one far ahead of the daemon is turned away.
_LOGIN_SLACK = 4
_OPEN_FILES = 65_536
_TICK_S = 1.0


class Endpoint:
    """A `Transport`. What is still pending once it has closed can be taken, and should be.

    `authenticate(username, password)` must not block. `active_alerts()` gives the patient and
    payload of each alert that a new subscriber should hear. A `port` of 0 becomes a free one.
    """

    def __init__(
        self,
        host: str,
        port: int,
        *,
        authenticate: Callable[[str, str], Identity | None],
        count_refusal: CountRefusal,
        active_alerts: Callable[[], Iterable[tuple[str, bytes]]] = tuple,
        tls: ssl.SSLContext | None = None,
        logins: Logins | None = None,
    ) -> None:
        self.host, self.port, self.tls = host, port, tls
        self.count = count_refusal
        self.active_alerts = active_alerts
        self.inbox = Inbox()
        self.turned_away: Collection[str] = ()  # devices that must keep their data for now
        self.held: set[Connection] = set()  # not read until the inbox has room
        self._authenticate, self._logins = authenticate, logins
        self._strangers: dict[Connection, None] = {}  # not logged in yet, oldest first
        self._max_strangers = MAX_STRANGERS
        self._sessions: dict[Identity, list[Connection]] = {}
        self._users: set[Connection] = set()
        self._arrived = asyncio.Event()
        self._server: asyncio.Server | None = None

    async def __aenter__(self) -> Self:
        self._max_strangers = min(MAX_STRANGERS, raise_open_file_limit() // 4)
        try:
            self._server = await asyncio.get_running_loop().create_server(
                lambda: Connection(self), self.host, self.port, backlog=self._max_strangers // 2
            )
        except OSError as error:
            raise InputError(
                f"cannot listen for MQTT on {self.host}:{self.port} ({error.strerror}): "
                "stop what holds that address, or choose another with --listen"
            ) from None
        self.port = self._server.sockets[0].getsockname()[1]
        self._clock = asyncio.create_task(self._keep_time(), name="mqtt-clock")
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._clock.cancel()
        if self._server:
            self._server.close()
            self._server = None
        for connection in self._connections():
            connection.close(keep_will=False)
        await asyncio.sleep(0)  # sockets close on the loop's next turn

    @property
    def connected(self) -> bool:
        return self._server is not None

    @property
    def pending(self) -> int:
        return self.inbox.pending

    @property
    def clients(self) -> int:
        """How many connections are logged in."""
        return sum(map(len, self._sessions.values()))

    async def wait(self) -> None:
        await asyncio.sleep(0)
        while not self.inbox.pending:
            self._arrived.clear()
            await self._arrived.wait()

    def take(self) -> list[Message]:
        batch = self.inbox.take()
        held, self.held = self.held, set()
        for connection in held:
            connection.regulate()
        return batch

    def acknowledge(self, messages: Sequence[Message]) -> None:
        owed: defaultdict[Connection, list[Message]] = defaultdict(list)
        for message in messages:
            if message.receipt:
                owed[message.origin].append(message)
        for connection, own in owed.items():
            connection.acknowledge(own)

    def refuse(self, message: Message, refusal: Refusal) -> None:
        self.tell_refusal(message.origin.identity, message.topic, refusal)

    def tell(self, patient: str, device: str | None, kind: str, /, **fields: str) -> None:
        for connection in list(self._sessions.get(Identity(device or "", patient), ())):
            connection.tell_device(notice(kind, **fields))

    def announce(self, text: str) -> None:
        self._tell_devices(notice("status", detail=text))

    async def publish_alert(self, patient: str, payload: bytes) -> None:
        for connection in list(self._users):
            connection.tell_user(patient, payload)

    def drop(self, is_revoked: Callable[[Identity], bool]) -> None:
        """Close every connection of a revoked identity, and forget its will."""
        for identity in [identity for identity in self._sessions if is_revoked(identity)]:
            for connection in list(self._sessions[identity]):
                connection.close(keep_will=False)

    # The rest is for connections to call.

    def arrive(self, connection: Connection) -> None:
        self._strangers[connection] = None
        if self._server is None:
            connection.close()
        elif len(self._strangers) > self._max_strangers:
            next(iter(self._strangers)).close()

    def admit(self, connection: Connection, connect: Connect) -> Answer:
        """Nothing touches a session before its owner's credentials are checked."""
        if self._logins and not self._logins.may_try(connection.address, connect.password):
            self.count("login")
            return Answer.UNAVAILABLE
        try:
            identity = self._authenticate(connect.username, connect.password)
        except ConnectionError:  # the store cannot say
            return Answer.UNAVAILABLE
        if identity is None:
            self.count("login")
            if self._logins:
                self._logins.failed(connection.address, connect.password)
            return Answer.BAD_CREDENTIALS
        is_full = self.inbox.is_full(identity.name, _LOGIN_SLACK)
        if identity.patient and (is_full or identity.name in self.turned_away):
            return Answer.UNAVAILABLE
        others = self._sessions.get(identity, [])
        for other in list(others):
            if connect.client_id and other.client_id == connect.client_id:
                other.close()
        if len(others) >= MAX_CONNECTIONS_OF_IDENTITY:
            max(others, key=lambda other: other.silent_s).close()
        connection.identity, connection.client_id = identity, connect.client_id
        del self._strangers[connection]
        self._sessions.setdefault(identity, []).append(connection)
        if not identity.patient:
            self._users.add(connection)
        return Answer.ACCEPTED

    def deliver(self, message: Message) -> None:
        if not self.inbox.pending:
            self._arrived.set()
        self.inbox.put(message)

    def tell_refusal(self, identity: Identity, topic: str, refusal: Refusal) -> None:
        """A device may listen on another connection than the one it publishes on."""
        for connection in list(self._sessions.get(identity, ())):
            connection.tell_device(refusal_notice(topic, refusal))

    def leave(self, connection: Connection) -> None:
        self._strangers.pop(connection, None)
        self._users.discard(connection)
        self.held.discard(connection)
        if identity := connection.identity:
            self._sessions[identity].remove(connection)
            if not self._sessions[identity]:
                del self._sessions[identity]

    def _connections(self) -> list[Connection]:
        return [*self._strangers, *itertools.chain.from_iterable(self._sessions.values())]

    def _tell_devices(self, payload: bytes) -> None:
        for connection in self._connections():
            connection.tell_device(payload)

    async def _keep_time(self) -> None:
        for second in itertools.count():
            await asyncio.sleep(_TICK_S)
            connections = self._connections()
            for connection in connections:
                connection.tick()
            # A few devices each second, so that no second is spent writing to all of them.
            payload = notice("time")
            for connection in connections[second % TIME_NOTICE_EVERY_S :: TIME_NOTICE_EVERY_S]:
                connection.tell_device(payload)


def raise_open_file_limit() -> int:
    """Allow a socket for each of thousands of devices, as far as the system lets us."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
