"""Publishes frames at QoS 1 and keeps each until it is acknowledged."""

import asyncio
import logging
import random
import secrets
import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import msgspec
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from vitalward.errors import InputError
from vitalward.security.keys import DeviceKey, Grant
from vitalward.sensor.address import PASSWORD_VARIABLE, Address
from vitalward.sensor.pairing import Keyholder
from vitalward.signals import wire
from vitalward.signals.catalogue import PATIENT_ID
from vitalward.signals.frames import Frame

log = logging.getLogger(__name__)

# Over an hour of ECG and PPG in one-second frames.
MAX_KEPT_MESSAGES = 10_000
MAX_KEPT_BYTES = 32 * 1024 * 1024

_IN_FLIGHT = 200
_KEEP_ALIVE_S = 30
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 5.0
_SERVER_UNAVAILABLE = 0x88


class Notice(msgspec.Struct):
    """What the daemon says to a device. docs/wire-format.md lists the types."""

    type: str
    time_ms: int
    topic: str = ""
    reason: str = ""
    detail: str = ""
    model: str = ""
    signal: str = ""
    device: str = ""
    method: str = ""
    signals: str = ""
    message: str = ""


def _log_notice(notice: Notice) -> None:
    if notice.type == "refusal":  # the topic and the detail may name the patient
        log.warning("the daemon refused a message: %s", notice.reason)
    elif notice.type == "status":
        log.warning("the daemon says: %s", notice.detail)


class Sensor:
    """One device's connection, as an async context manager.

    It reconnects by itself and sends again, in order, what was not acknowledged. Leaving the block
    waits for the acknowledgements, for as long as one comes every `patience_s`. Every failure is an
    InputError. Refusals go to `on_notice`, and are counted in `refused`, with `last_refusal`.

    With a `key`, or one in the address's `key_file`, every frame is sealed. While the address's
    `pair` is being tried, frames are kept back, since the heartbeat in them is the secret.
    """

    def __init__(
        self,
        address: Address,
        *,
        encoding: wire.Encoding = "msgpack",
        on_notice: Callable[[Notice], None] = _log_notice,
        patience_s: float = 30.0,
        key: DeviceKey | None = None,
    ) -> None:
        self.acknowledged = 0
        self.refused = 0
        self.last_refusal: Notice | None = None
        self._address = address
        self.keys = Keyholder(key, address.key_file, address.pair)
        self._held: deque[tuple[str, bytes]] = deque()  # not sealed yet
        self._encoding: wire.Encoding = encoding
        self._on_notice = on_notice
        self._patience_s = patience_s
        self._client_id = secrets.token_hex(11)
        self._client: paho.Client | None = None  # while logged in
        self._unsent: deque[tuple[str, bytes]] = deque()
        self._in_flight: dict[int, tuple[str, bytes]] = {}
        self._kept_bytes = 0
        self._patients = {self.keys.key.grant.patient} if self.keys.key else set()
        self._has_logged_in = False
        self._failure: InputError | None = None
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._tasks = [
            asyncio.create_task(self._stay_connected(), name="sensor"),
            asyncio.create_task(self._stay_keyed(), name="sensor's key"),
        ]
        try:
            await self._until(lambda: self._has_logged_in, self._patience_s)
        except BaseException as error:
            await self._stop()
            if isinstance(error, TimeoutError):
                raise InputError(f"{self._address} does not answer: check the port") from None
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                await self.flush()
        finally:
            await self._stop()

    @property
    def unacknowledged(self) -> int:
        return len(self._held) + len(self._unsent) + len(self._in_flight)

    async def publish(self, frame: Frame) -> None:
        """Queue a frame of any length. This waits only while there is no room to keep it."""
        self.keys.hear(frame)
        for piece in wire.split(frame):
            await self._queue(*wire.encode(piece, self._encoding))
        self._write()

    async def send(self, topic: str, payload: bytes) -> None:
        """Queue an encoded payload, such as a codec's packet, for its plain topic."""
        await self._queue(topic, payload)
        self._write()

    async def _queue(self, topic: str, payload: bytes) -> None:
        patient, _, _ = wire.parse_topic(topic)
        if patient not in self._patients:
            self._patients.add(patient)
            self._listen(patient)
        await self._until(self._has_room, None)
        if self.keys.is_pairing:
            self._held.append((topic, payload))
            self._kept_bytes += len(payload)
        else:
            self._keep(*self._sealed(topic, payload))

    def _sealed(self, topic: str, payload: bytes) -> tuple[str, bytes]:
        return self.keys.sealer.seal(topic, payload) if self.keys.sealer else (topic, payload)

    def _keep(self, topic: str, payload: bytes) -> None:
        self._unsent.append((topic, payload))
        self._kept_bytes += len(payload)
        self._send()

    async def _stay_keyed(self) -> None:
        try:
            if self.keys.is_pairing:
                await self.keys.pair(self._keep)
            while self._held:
                self._kept_bytes -= len(self._held[0][1])
                self._keep(*self._sealed(*self._held.popleft()))
        except InputError as error:
            self._fail(str(error))
            return
        self._changed.set()
        await self.keys.keep_renewing(self._keep)

    def _write(self) -> None:
        if self._client:
            self._client.loop_write()  # now, since the caller may compute before it next waits

    async def flush(self) -> None:
        """Wait until everything published so far is acknowledged."""
        await self._until(lambda: not self.keys.is_pairing, None)
        try:
            await self._until(lambda: not self.unacknowledged, self._patience_s)
        except TimeoutError:
            raise InputError(
                f"{self._address} has not acknowledged {self.unacknowledged} messages: "
                "check that the daemon is running and ready, then send them again"
            ) from None

    def _has_room(self) -> bool:
        return self.unacknowledged < MAX_KEPT_MESSAGES and self._kept_bytes < MAX_KEPT_BYTES

    async def _until(self, is_done: Callable[[], bool], patience_s: float | None) -> None:
        """Raises TimeoutError after `patience_s` with no progress."""
        while not self._failure and not is_done():
            self._changed.clear()
            async with asyncio.timeout(patience_s):
                await self._changed.wait()
        if self._failure:
            raise self._failure

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _stay_connected(self) -> None:
        delay_s = _FIRST_RETRY_S
        while True:
            acknowledged = self.acknowledged
            problem = await self._connect()
            if self._failure or not self._has_logged_in:
                self._fail(problem)
                return
            if delay_s == _FIRST_RETRY_S or self.acknowledged > acknowledged:
                log.warning("lost %s: keeping what it has not acknowledged", self._address)
                delay_s = _FIRST_RETRY_S
            await asyncio.sleep(delay_s * random.uniform(0.5, 1))  # a ward must not retry as one
            delay_s = min(2 * delay_s, _LONGEST_RETRY_S)

    async def _connect(self) -> str:
        """Run one connection to its end, and say what ended it.

        paho's own reconnection lets new messages overtake old ones, which would make a backlog
        into backfill. Its events are handled on the loop's next turn, outside its locks.
        """
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def hand(handle: Callable[..., None], *arguments: object) -> None:
            def run() -> None:
                if not ended.is_set():
                    handle(*arguments)

            loop.call_soon_threadsafe(run)

        address = self._address
        client = paho.Client(
            CallbackAPIVersion.VERSION2, self._client_id, reconnect_on_failure=False
        )
        client.max_inflight_messages_set(0)
        if address.username is not None:
            client.username_pw_set(address.username, address.password)
        if address.tls:
            client.tls_set_context(address.tls)
        client.on_connect = lambda own, _u, _f, code, _p: hand(self._answered, own, code)
        client.on_publish = lambda _c, _u, packet_id, _r, _p: hand(self._release, packet_id)
        client.on_subscribe = lambda _c, _u, _m, codes, _p: hand(self._subscribed, codes[0])
        client.on_message = lambda _c, _u, message: hand(self._hear, message.topic, message.payload)
        client.on_disconnect = lambda *_: hand(ended.set)
        try:
            await asyncio.to_thread(client.connect, address.host, address.port, _KEEP_ALIVE_S)
            await _drive(client, ended)
        except ssl.SSLError as error:
            return f"failed the TLS handshake ({error.strerror}): check the port and the CA file"
        except OSError as error:
            return (
                f"cannot be reached ({error.strerror or error}): "
                "check the address, and that the daemon is running"
            )
        finally:
            ended.set()
            self._client = None
            self._unsent.extendleft(reversed(self._in_flight.values()))
            self._in_flight.clear()
        return (
            "closed the connection: check that the daemon is ready, and whether it needs mqtts://"
        )

    def _answered(self, client: paho.Client, code: ReasonCode) -> None:
        if not code.is_failure:
            self._client = client
            for patient in self._patients:
                self._listen(patient)
            self._send()
            if not self._has_logged_in:
                self._has_logged_in = True
                self._changed.set()
        elif code.value != _SERVER_UNAVAILABLE:
            self._fail(
                f"refused the login ({code}): give the username and password from "
                f"`vitalward device add`, the password in the address or in {PASSWORD_VARIABLE}, "
                "and check that the device is not revoked"
            )

    def _subscribed(self, code: ReasonCode) -> None:
        """Otherwise every frame would be acknowledged and refused, with nobody listening."""
        if code.is_failure:
            self._fail("says these credentials are not for this patient: check the patient's id")

    def _fail(self, problem: str) -> None:
        self._failure = self._failure or InputError(f"{self._address} {problem}")
        self._changed.set()

    def _listen(self, patient: str) -> None:
        if self._client:
            self._client.subscribe(f"{wire.OUT_TOPICS}{patient}/+")

    def _send(self) -> None:
        while self._client and self._unsent and len(self._in_flight) < _IN_FLIGHT:
            message = self._unsent.popleft()
            self._in_flight[self._client.publish(*message, qos=1).mid] = message

    def _release(self, packet_id: int) -> None:
        _, payload = self._in_flight.pop(packet_id)
        self._kept_bytes -= len(payload)
        self.acknowledged += 1
        self._changed.set()
        self._send()

    def _hear(self, topic: str, payload: bytes) -> None:
        try:
            notice = msgspec.json.decode(payload, type=Notice)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return
        if notice.type == "invitation" and PATIENT_ID.fullmatch(notice.device):
            grant = Grant(notice.device, topic.split("/")[2], tuple(notice.signals.split(",")))
            self.keys.invite(notice.method, grant)
        elif notice.type == "pairing":
            self.keys.receive(notice.message)
        elif notice.topic.endswith(f"/{wire.PAIRING}"):
            return  # a last word that came after the window had closed
        elif notice.type == "refusal":
            self.refused += 1
            self.last_refusal = notice
        self._on_notice(notice)


async def _drive(client: paho.Client, ended: asyncio.Event) -> None:
    """Do a connected client's I/O in the event loop. paho's own thread fails past 1,024 files."""
    loop = asyncio.get_running_loop()
    sock: Any = client.socket()
    if sock is None:
        return
    # Nagle's algorithm would hold a second frame until the first is answered.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read() -> None:
        while not client.loop_read() and isinstance(sock, ssl.SSLSocket) and sock.pending():
            pass

    def stop_writing(*_: object) -> None:
        loop.remove_writer(sock)

    def stop_reading(*_: object) -> None:
        loop.remove_reader(sock)

    client.on_socket_register_write = lambda *_: loop.add_writer(sock, client.loop_write)
    client.on_socket_unregister_write = stop_writing
    client.on_socket_close = stop_reading
    loop.add_reader(sock, read)
    try:
        while not ended.is_set():
            client.loop_misc()
            with suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE_S / 10):
                    await ended.wait()
    finally:
        client.disconnect()
        client.loop_write()  # closes the socket once DISCONNECT is written
        if client.socket():  # the peer has stopped reading
            stop_reading()
            stop_writing()
            client.on_socket_close = client.on_socket_unregister_write = None
            sock.close()
