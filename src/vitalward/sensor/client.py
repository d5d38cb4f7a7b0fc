"""Publishes frames at QoS 1 and keeps each until it is acknowledged."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import msgspec
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from vitalward.errors import InputError
from vitalward.sensor.address import Address
from vitalward.signals import wire
from vitalward.signals.frames import Frame

log = logging.getLogger(__name__)

# Over an hour of ECG and PPG in one-second frames. MQTT has 65,535 packet ids.
MAX_KEPT_MESSAGES = 10_000
MAX_KEPT_BYTES = 32 * 1024 * 1024

_IN_FLIGHT = 200
_KEEP_ALIVE_S = 30
_LONGEST_RETRY_S = 5
_SERVER_UNAVAILABLE = 0x88


class Notice(msgspec.Struct):
    """What the daemon says to a device. `type` is "time", "refusal" or "status"."""

    type: str
    time_ms: int
    topic: str = ""
    reason: str = ""
    detail: str = ""


def _log_notice(notice: Notice) -> None:
    if notice.type == "refusal":  # the topic and the detail may name the patient
        log.warning("the daemon refused a message: %s", notice.reason)
    elif notice.type == "status":
        log.warning("the daemon says: %s", notice.detail)


class Sensor:
    """One device's connection, as an async context manager.

    It reconnects by itself and sends again what was not acknowledged. Leaving the block waits for
    the acknowledgements, for as long as one comes every `patience_s`. Every failure is an
    InputError. Refusals go to `on_notice`, and are counted in `refused`, with `last_refusal`.
    """

    def __init__(
        self,
        address: Address,
        *,
        encoding: wire.Encoding = "msgpack",
        on_notice: Callable[[Notice], None] = _log_notice,
        patience_s: float = 30.0,
    ) -> None:
        self.acknowledged = 0
        self.refused = 0
        self.last_refusal: Notice | None = None
        self._address = address
        self._encoding: wire.Encoding = encoding
        self._on_notice = on_notice
        self._patience_s = patience_s
        self._kept: dict[int, int] = {}  # the size of each unacknowledged message, by packet id
        self._kept_bytes = 0
        self._patients: set[str] = set()
        self._logged_in = False
        self._failure: InputError | None = None
        self._changed = asyncio.Event()
        # paho's thread does the I/O. It hands every event to the loop, which owns all the above.
        self._client = client = paho.Client(CallbackAPIVersion.VERSION2, secrets.token_hex(11))
        client.max_inflight_messages_set(_IN_FLIGHT)
        client.reconnect_delay_set(1, _LONGEST_RETRY_S)
        if address.username is not None:
            client.username_pw_set(address.username, address.password)
        if address.tls:
            client.tls_set_context(address.tls)
        client.on_socket_open = _send_without_delay
        client.on_connect = lambda _c, _u, _f, code, _p: self._hand(self._answered, code)
        client.on_publish = lambda _c, _u, packet_id, _r, _p: self._hand(self._release, packet_id)
        client.on_message = lambda _c, _u, message: self._hand(self._hear, message.payload)
        client.on_disconnect = lambda *_: self._hand(self._disconnected)

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        host, port = self._address.host, self._address.port
        try:
            await asyncio.to_thread(self._client.connect, host, port, _KEEP_ALIVE_S)
        except OSError as error:
            raise InputError(
                f"cannot connect to {self._address} ({error.strerror or error}): "
                "check the address, and that the daemon is running"
            ) from None
        self._client.loop_start()
        try:
            await self._until(lambda: self._logged_in, self._patience_s)
        except TimeoutError:
            await self._stop()
            raise InputError(f"{self._address} does not answer a login: check the port") from None
        except BaseException:
            await self._stop()
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                await self.flush()
        finally:
            await self._stop()

    async def publish(self, frame: Frame) -> None:
        """Queue a frame of any length. This waits only while the most that is kept is unsent."""
        if frame.patient not in self._patients:
            wire.parse_topic(f"{wire.IN_TOPICS}{frame.patient}/{frame.signal}/{self._encoding}")
            self._patients.add(frame.patient)
            self._listen(frame.patient)
        for piece in wire.split(frame):
            await self._until(self._has_room, None)
            topic, payload = wire.encode(piece, self._encoding)
            self._kept[self._client.publish(topic, payload, qos=1).mid] = len(payload)
            self._kept_bytes += len(payload)

    async def flush(self) -> None:
        """Wait until everything published so far is acknowledged."""
        try:
            await self._until(lambda: not self._kept, self._patience_s)
        except TimeoutError:
            raise InputError(
                f"{self._address} has not acknowledged {len(self._kept)} messages: "
                "check that the daemon is running and ready, then send them again"
            ) from None

    def _has_room(self) -> bool:
        return len(self._kept) < MAX_KEPT_MESSAGES and self._kept_bytes < MAX_KEPT_BYTES

    async def _until(self, is_done: Callable[[], bool], patience_s: float | None) -> None:
        """Raises TimeoutError after `patience_s` with no login or acknowledgement."""
        while not self._failure and not is_done():
            self._changed.clear()
            async with asyncio.timeout(patience_s):
                await self._changed.wait()
        if self._failure:
            raise self._failure

    async def _stop(self) -> None:
        self._client.disconnect()
        await asyncio.to_thread(self._client.loop_stop)

    def _hand(self, handle: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(handle, *arguments)

    def _listen(self, patient: str) -> None:
        self._client.subscribe(f"{wire.OUT_TOPICS}{patient}/+")

    def _answered(self, code: ReasonCode) -> None:
        if not code.is_failure:
            for patient in self._patients:
                self._listen(patient)
            if not self._logged_in:
                self._logged_in = True
                self._changed.set()
        elif code.value != _SERVER_UNAVAILABLE:
            self._fail(
                f"refused the login ({code}): give the username and password from "
                "`vitalward device add`, and check that the device is not revoked"
            )
        elif not self._logged_in:
            self._fail("is not taking messages now: check that the daemon is ready")

    def _disconnected(self) -> None:
        if not self._logged_in:
            self._fail("closed the connection: check the port, and whether it needs mqtts://")

    def _fail(self, problem: str) -> None:
        self._failure = self._failure or InputError(f"{self._address} {problem}")
        self._changed.set()

    def _release(self, packet_id: int) -> None:
        self._kept_bytes -= self._kept.pop(packet_id, 0)
        self.acknowledged += 1
        self._changed.set()

    def _hear(self, payload: bytes) -> None:
        try:
            notice = msgspec.json.decode(payload, type=Notice)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return
        if notice.type == "refusal":
            self.refused += 1
            self.last_refusal = notice
        self._on_notice(notice)


def _send_without_delay(client: paho.Client, userdata: object, sock: Any) -> None:
    """Nagle's algorithm would hold a second frame until the first is answered."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
