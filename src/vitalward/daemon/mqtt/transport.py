"""What the daemon asks of a source of messages. `Endpoint` and `Broker` both provide it.

    async with transport:
        while True:
            await transport.wait()
            messages = transport.take()
            ...  # decode, calling transport.refuse() for the invalid; commit
            transport.acknowledge(messages)

Every method belongs to the event loop's thread.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import msgspec

from vitalward.signals.times import MILLISECOND, format_time
from vitalward.signals.wire import MAX_TOPIC_LENGTH, Reason, Refusal

# Counts a refusal that a transport makes itself. The caller counts those it passes to `refuse`.
CountRefusal = Callable[[Reason], None]

TIME_NOTICE_EVERY_S = 60


class Message(msgspec.Struct, gc=False):
    """`device` is the sender's name, which an external broker does not tell.

    The other fields are the transport's own: where the acknowledgement goes, and what it is.
    """

    topic: str
    payload: bytes
    device: str | None = None
    origin: Any = None
    receipt: bytes = b""


class Transport(Protocol):
    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exception: object) -> None: ...

    @property
    def connected(self) -> bool:
        """Whether messages can arrive."""

    @property
    def pending(self) -> int:
        """How many messages wait to be taken. Memory is bounded: senders are held back."""

    async def wait(self) -> None:
        """Return once a message is pending, always letting the event loop run first."""

    def take(self) -> list[Message]:
        """A bounded batch, with each sender's messages in order. More may still be pending."""

    def acknowledge(self, messages: Sequence[Message]) -> None:
        """Acknowledge a whole batch as taken, refused messages included, once it is committed."""

    def refuse(self, message: Message, refusal: Refusal) -> None:
        """Tell the sender why its message is invalid."""

    def tell(self, patient: str, device: str | None, kind: str, /, **fields: str) -> None:
        """Send a device a notice, at most once. Through a broker all the patient's devices hear."""

    def announce(self, text: str) -> None:
        """Tell every listening device something about the daemon, such as "monitoring stopped"."""

    async def publish_alert(self, patient: str, payload: bytes) -> None:
        """Publish at QoS 1. Raises ConnectionError if a broker did not confirm it: try again."""


def notice(kind: str, /, **fields: str) -> bytes:
    """What a device hears on its out topic. Every notice carries the daemon's time."""
    now_ms = time.time_ns() // MILLISECOND
    now = {"time": format_time(now_ms * MILLISECOND), "time_ms": now_ms}
    return msgspec.json.encode({"type": kind, **now, **fields})


def refusal_notice(topic: str, refusal: Refusal) -> bytes:
    topic = topic[:MAX_TOPIC_LENGTH]
    return notice("refusal", topic=topic, reason=refusal.reason, detail=refusal.detail)
