"""Messages from an external broker, through a session that it keeps while the daemon is away."""

import asyncio
import itertools
import logging
import ssl
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Self

import aiomqtt

from vitalward.daemon.mqtt.inbox import BATCH_BYTES, INBOX_BYTES, weight
from vitalward.daemon.mqtt.link import Link
from vitalward.daemon.mqtt.transport import TIME_NOTICE_EVERY_S, Message, notice, refusal_notice
from vitalward.errors import InputError
from vitalward.sensor.address import Address
from vitalward.signals import wire
from vitalward.signals.catalogue import PATIENT_ID
from vitalward.signals.wire import Refusal

log = logging.getLogger(__name__)

# A broker does not say which device sent a message, so all of a patient's devices hear the reply.
ANY_DEVICE = "all"

BATCH_MESSAGES = 5_000
MAX_PATIENTS_TOLD = 65_536

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 5.0
_SERVER_UNAVAILABLE = 0x88
_INTAKE, _OUTLET = "in", "out"


class Subscription(NamedTuple):
    """`prepare` is awaited before each attempt to connect, and `made` hears of a success."""

    topics: str
    deliver: Callable[[Message], None]
    prepare: Callable[[], Awaitable[object]]
    made: Callable[[Link], None] = lambda _: None


class Outlet:
    """The half of a `Transport` that speaks to a broker, at any of its `addresses`.

    Entering raises InputError if the login or the certificate is refused. A broker that is merely
    away is tried until it answers. The outlet has its own connection, so that alerts still leave
    while the intake is held back.
    """

    def __init__(self, addresses: Sequence[Address], client_id: str) -> None:
        self._addresses, self._client_id = deque(addresses), client_id
        self._links: dict[str, Link] = {}
        self._patients: dict[str, None] = {}
        self._arrived = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._tasks.add(asyncio.create_task(self._tell_time(), name="mqtt-clock"))
        await self._try(_OUTLET, None)
        return self

    async def __aexit__(self, *exception: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def connected(self) -> bool:
        return _OUTLET in self._links

    @property
    def pending(self) -> int:
        return 0

    async def wait(self) -> None:
        await asyncio.sleep(0)
        while not self.pending:
            self._arrived.clear()
            await self._arrived.wait()

    def acknowledge(self, messages: Sequence[Message]) -> None:
        """What came on a connection since lost is not acknowledged: the broker sends it again."""
        for link, own in itertools.groupby(messages, lambda message: message.origin):
            link.send(b"".join([message.receipt for message in own]))

    def refuse(self, message: Message, refusal: Refusal) -> None:
        if PATIENT_ID.fullmatch(patient := patient_in(message)):
            self._tell([patient], refusal_notice(message.topic, refusal))

    def tell(self, patient: str, device: str | None, kind: str, /, **fields: str) -> None:
        self._tell([patient], notice(kind, **fields))

    def announce(self, text: str) -> None:
        self._tell(list(self._patients), notice("status", detail=text))

    async def publish_alert(self, patient: str, payload: bytes) -> None:
        outlet, address = self._links.get(_OUTLET), self._addresses[0]
        if outlet is None:
            raise ConnectionError(f"not connected to {address}")
        try:
            await outlet.publish(wire.ALERT_TOPICS + patient, payload, qos=1)
        except aiomqtt.MqttError as error:
            raise ConnectionError(f"{address} did not confirm an alert: {error}") from None

    def _heard(self, patient: str) -> None:
        """A message is pending."""
        self._arrived.set()
        is_new = patient not in self._patients and len(self._patients) < MAX_PATIENTS_TOLD
        if is_new and PATIENT_ID.fullmatch(patient):
            self._patients[patient] = None
            self._tell([patient], notice("time"))

    def _tell(self, patients: list[str], payload: bytes) -> None:
        if outlet := self._links.get(_OUTLET):
            for patient in patients:
                outlet.tell(f"{wire.OUT_TOPICS}{patient}/{ANY_DEVICE}", payload)

    async def _tell_time(self) -> None:
        for second in itertools.cycle(range(TIME_NOTICE_EVERY_S)):
            await asyncio.sleep(1)
            self._tell(list(self._patients)[second::TIME_NOTICE_EVERY_S], notice("time"))

    async def _try(self, role: str, subscription: Subscription | None) -> None:
        """Start connecting, and wait for the first attempt."""
        tried: asyncio.Future[None] = asyncio.Future()
        self._connect(role, f"{self._client_id}-{role}", subscription, tried)
        try:
            await tried
        except BaseException:
            await self.__aexit__()
            raise

    def _connect(
        self,
        role: str,
        client_id: str,
        subscription: Subscription | None,
        tried: asyncio.Future[None] | None = None,
    ) -> asyncio.Task[None]:
        stay = self._stay_connected(role, client_id, subscription, tried)
        self._tasks.add(task := asyncio.create_task(stay, name=f"mqtt-{role}"))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _stay_connected(
        self,
        role: str,
        client_id: str,
        subscription: Subscription | None,
        tried: asyncio.Future[None] | None,
    ) -> None:
        """`tried` is settled by the first attempt."""
        delay_s, reported, has_connected = _FIRST_RETRY_S, "", False
        while True:
            if subscription:
                await subscription.prepare()
            address = self._addresses[0]
            link = Link(address, client_id, subscription.deliver if subscription else None)
            try:
                async with link:
                    if subscription:
                        await subscribe(link, subscription.topics)
                        subscription.made(link)
                        if has_connected and not link.had_session:
                            log.error("%s lost our session, and what was sent meanwhile", address)
                        has_connected = True
                    self._links[role] = link
                    if reported:
                        log.info("connected to %s (%s)", address, role)
                    delay_s, reported = _FIRST_RETRY_S, ""
                    if tried and not tried.done():
                        tried.set_result(None)
                    await link.lost()
            except Exception as error:  # nothing may end the attempts
                problem = f"{address}: {error}"
                if tried and not tried.done():
                    if mend := mend_for(error, f"{wire.IN_TOPICS}#"):
                        tried.set_exception(InputError(f"{problem}: {mend}"))
                        return
                    tried.set_result(None)
                if (task := asyncio.current_task()) and task.cancelling():
                    return  # aiomqtt can turn a cancellation into an error of its own
                if problem != reported:
                    log.warning("%s (%s); trying again", reported := problem, role)
                if self._addresses[0] is address and self._links.get(role) is not link:
                    self._addresses.rotate(-1)
            finally:
                if self._links.get(role) is link:
                    del self._links[role]
                link.abandon()
            await asyncio.sleep(delay_s)
            delay_s = min(2 * delay_s, _LONGEST_RETRY_S / len(self._addresses))


class Broker(Outlet):
    """A `Transport`. The broker finds its session by `client_id`, which must not change.

    Entering also raises InputError if the subscription is refused.
    """

    def __init__(self, address: Address, *, client_id: str = "vitalward") -> None:
        super().__init__([address], client_id)
        self._messages: deque[Message] = deque()
        self._size = 0
        self._has_room = asyncio.Event()
        self._has_room.set()

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        topics = f"{wire.IN_TOPICS}#"
        await self._try(_INTAKE, Subscription(topics, self._deliver, self._has_room.wait))
        return self

    @property
    def connected(self) -> bool:
        return _INTAKE in self._links and super().connected

    @property
    def pending(self) -> int:
        return len(self._messages)

    def take(self) -> list[Message]:
        """In order of arrival, which is the order in which MQTT wants them acknowledged."""
        batch: list[Message] = []
        size = 0
        while self._messages and len(batch) < BATCH_MESSAGES and size < BATCH_BYTES:
            batch.append(message := self._messages.popleft())
            size += weight(message)
        self._size -= size
        if self._size < INBOX_BYTES:
            self._has_room.set()
            if intake := self._links.get(_INTAKE):
                intake.pause(False)
        return batch

    def _deliver(self, message: Message) -> None:
        self._messages.append(message)
        self._size += weight(message)
        self._heard(patient_in(message))
        if self._size >= INBOX_BYTES:
            self._has_room.clear()
            message.origin.pause(True)


def patient_in(message: Message) -> str:
    return message.topic[len(wire.IN_TOPICS) :].partition("/")[0]


async def subscribe(link: Link, topics: str) -> None:
    if (await link.subscribe(topics, qos=1))[0] != 1:
        raise PermissionError("the subscription was refused")


def mend_for(error: Exception, topics: str) -> str | None:
    """What the operator must do, if waiting will not help."""
    if isinstance(error, PermissionError):
        return f"let this user read {topics} at QoS 1"
    if isinstance(error.__context__, ssl.SSLCertVerificationError):
        return "give the CA file that signed the broker's certificate, and the host it names"
    if isinstance(error, aiomqtt.exceptions.MqttConnectError) and error.rc != _SERVER_UNAVAILABLE:
        return "check the username and password"
    return None
