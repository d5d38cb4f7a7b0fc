"""Messages from NATS, through one lasting MQTT session for each partition that the worker owns."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from vitalward.daemon.mqtt.broker import BATCH_MESSAGES, Outlet, Subscription, patient_in
from vitalward.daemon.mqtt.inbox import BATCH_BYTES, weight
from vitalward.daemon.mqtt.link import Link
from vitalward.daemon.mqtt.transport import Message
from vitalward.sensor.address import Address
from vitalward.signals import wire
from vitalward.store.partitions import partition_of

PARTITION_TOPICS = "vitalward/part/"
# Beyond `ack_wait`, for a redelivery to arrive.
HOLD_MARGIN_S = 1.0
# A new session does not count as a broker that is away until it has had this long to connect.
CONNECTS_WITHIN_S = 5.0
SESSION_BYTES = 4 * BATCH_BYTES
_FORGET_EVERY_S = 1.0


def session_id(secret: str, partition: int) -> str:
    return f"vitalward-{secret}-{partition}"


def topics_of(partition: int | str) -> str:
    """For a `#`, NATS would keep two consumers."""
    return f"{PARTITION_TOPICS}{partition}/+/+/+"


class _Session:
    """NATS sends what is new at once, and what an earlier connection left unacknowledged only
    after `ack_wait`. So a new connection's messages are held for that long, and then go in one
    batch, which puts their frames in order.

    It also sends again whatever waits for us, under the same packet id, and gives an id to another
    message as soon as it is acknowledged. To acknowledge a repeat could thus lose that other one.
    """

    def __init__(self, partition: int) -> None:
        self.prefix = f"{PARTITION_TOPICS}{partition}/"
        self.opened_s = time.monotonic()
        self.is_started = False
        self.lost_s = math.inf  # when our own last connection ended
        self.reset()

    def reset(self) -> None:
        """What was not taken will come again."""
        self.messages: list[Message] = []
        self.size, self.held_until_s = 0, math.inf
        self.link: Link | None = None
        self.unanswered: set[tuple[bytes, int]] = set()
        self.answered: tuple[set[tuple[bytes, int]], ...] = set(), set()

    def is_repeat(self, mark: tuple[bytes, int]) -> bool:
        return mark in self.unanswered or mark in self.answered[0] or mark in self.answered[1]

    def is_flowing(self, clock_s: float) -> bool:
        return self.is_started and clock_s >= self.held_until_s


def _mark(message: Message) -> tuple[bytes, int]:
    return message.receipt, hash((message.topic, message.payload))


class Sessions(Outlet):
    """A `Transport`. A partition is `open`ed once its lock is held, and `start`ed once its
    patients are loaded.

    `may_connect` is asked before each connection, which takes the session from whoever has it.
    `impair` is told what fails, when messages have been lost to a fault in NATS or its settings.
    """

    def __init__(
        self,
        addresses: Sequence[Address],
        secret: str,
        count: int,
        ack_wait_s: float,
        may_connect: Callable[[], Awaitable[bool]],
        impair: Callable[[str], None],
    ) -> None:
        super().__init__(addresses, f"vitalward-{secrets.token_hex(8)}")
        self._secret, self._count, self._hold_s = secret, count, ack_wait_s + HOLD_MARGIN_S
        self._may_connect, self._impair = may_connect, impair
        self._sessions: dict[int, _Session] = {}  # the longest unserved first
        self._connecting: dict[int, asyncio.Task[None]] = {}
        self._forget_s = 0.0

    async def __aexit__(self, *exception: object) -> None:
        self.close(list(self._sessions))
        await super().__aexit__()

    def open(self, partitions: Collection[int]) -> None:
        for partition in set(partitions) - self._sessions.keys():
            session = self._sessions[partition] = _Session(partition)
            subscription = Subscription(
                topics_of(partition),
                partial(self._deliver, partition, session),
                partial(self._prepare, session),
                partial(self._hold, session),
            )
            client_id = session_id(self._secret, partition)
            self._connecting[partition] = self._connect(f"in {partition}", client_id, subscription)

    def start(self, partitions: Collection[int]) -> None:
        for partition in self._sessions.keys() & partitions:
            self._sessions[partition].is_started = True

    def close(self, partitions: Collection[int]) -> None:
        for partition in self._sessions.keys() & partitions:
            self._connecting.pop(partition).cancel()
            self._sessions.pop(partition).reset()
            if link := self._links.pop(f"in {partition}", None):
                link.abandon()
        self._patients = {
            p: None for p in self._patients if partition_of(p, self._count) in self._sessions
        }

    async def _prepare(self, session: _Session) -> None:
        if session.link:
            session.lost_s = time.monotonic()
        session.reset()
        while not await self._may_connect():  # noqa: ASYNC110
            await asyncio.sleep(1)

    def _hold(self, session: _Session, link: Link) -> None:
        """Another worker was sent messages until now, and we only until we lost the session."""
        if not link.had_session:
            self._impair("keeping a partition's session in NATS")
        clock_s = time.monotonic()
        due_s = min(session.lost_s, clock_s) + self._hold_s
        session.link, session.held_until_s = link, max(due_s, clock_s + 2 * HOLD_MARGIN_S)

    @property
    def connected(self) -> bool:
        new_s = time.monotonic() - CONNECTS_WITHIN_S
        return super().connected and all(
            f"in {partition}" in self._links or session.opened_s > new_s
            for partition, session in self._sessions.items()
        )

    async def hold(self, partitions: Collection[int]) -> None:
        """Until these have heard all that was left unacknowledged, or have been slow to connect."""
        own = [self._sessions[partition] for partition in self._sessions.keys() & partitions]
        patience_s = CONNECTS_WITHIN_S + self._hold_s
        while any(  # noqa: ASYNC110
            time.monotonic() < min(one.held_until_s, one.opened_s + patience_s) for one in own
        ):
            await asyncio.sleep(0.05)

    @property
    def flowing(self) -> int:
        """How many partitions are being monitored."""
        clock_s = time.monotonic()
        return sum(session.is_flowing(clock_s) for session in self._sessions.values())

    @property
    def pending(self) -> int:
        clock_s = time.monotonic()
        return sum(len(s.messages) for s in self._sessions.values() if s.is_flowing(clock_s))

    def take(self) -> list[Message]:
        """Each partition's messages all together, since they may not be in order."""
        batch: list[Message] = []
        size, clock_s = 0, time.monotonic()
        for partition, session in list(self._sessions.items()):
            if len(batch) >= BATCH_MESSAGES or size >= BATCH_BYTES:
                break
            if session.messages and session.link and session.is_flowing(clock_s):
                batch += session.messages
                size += session.size
                session.messages, session.size = [], 0
                session.link.pause(False)
                self._sessions[partition] = self._sessions.pop(partition)
        return batch

    def acknowledge(self, messages: Sequence[Message]) -> None:
        super().acknowledge(messages)
        if (clock_s := time.monotonic()) >= self._forget_s:
            self._forget_s = clock_s + _FORGET_EVERY_S
            for session in self._sessions.values():
                session.answered = set(), session.answered[0]
        by_link = {session.link: session for session in self._sessions.values()}
        for message in messages:
            if message.receipt and (own := by_link.get(message.origin)):
                own.unanswered.discard(mark := _mark(message))
                own.answered[0].add(mark)

    def _deliver(self, partition: int, session: _Session, message: Message) -> None:
        message.topic = wire.IN_TOPICS + message.topic[len(session.prefix) :]
        if partition_of(patient := patient_in(message), self._count) != partition:
            message.origin.send(message.receipt)
            self._impair("the partitioning in NATS")
            return
        if message.receipt:
            if session.is_repeat(mark := _mark(message)):
                return
            session.unanswered.add(mark)
        session.messages.append(message)
        session.size += weight(message)
        self._heard(patient)
        if session.size >= SESSION_BYTES:
            message.origin.pause(True)
