"""One connection to a broker, and the only place that reaches inside aiomqtt and paho.

aiomqtt acknowledges a message on receipt and discards it when its queue is full. paho makes four
system calls to read a message and one to acknowledge it, and reads one a turn of the event loop.
"""

import asyncio
import io
import socket
from collections.abc import Callable
from typing import Any

import aiomqtt
from paho.mqtt.client import Client, MQTTMessage

from vitalward.daemon.mqtt import packets
from vitalward.daemon.mqtt.transport import Message
from vitalward.sensor.address import Address

KEEP_ALIVE_S = 15
# A broker that is electing a leader may never answer what it was asked meanwhile.
PATIENCE_S = 5.0
_READ_BYTES = 64 * 1024  # more than a TLS record, so none is left half read where epoll cannot see
_MAX_UNSENT_NOTICES = 10_000


class Link(aiomqtt.Client):
    """Used for one connection only, so that a packet id is never answered on a later one.

    With `deliver`, the broker keeps a `lasting` session, and each message waits for its `receipt`.
    """

    def __init__(
        self,
        address: Address,
        client_id: str,
        deliver: Callable[[Message], None] | None = None,
        *,
        lasting: bool = True,
    ) -> None:
        super().__init__(
            address.host,
            address.port,
            username=address.username,
            password=address.password,
            tls_context=address.tls,
            identifier=client_id,
            clean_session=deliver is None or not lasting,
            keepalive=KEEP_ALIVE_S,
            timeout=PATIENCE_S,
            max_inflight_messages=0,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        self.pending_calls_threshold = 0xFFFF
        self.had_session = False
        self._deliver = deliver
        self._paused = self._is_abandoned = False
        self._unread: io.BytesIO | None = None
        self._read_size = 0
        self._client.disable_logger()  # it would log topics, which name patients
        self._client.manual_ack_set(True)
        self._receive = self._client._sock_recv
        self._client._sock_recv = self._read_ahead  # type: ignore[method-assign]

    def send(self, data: bytes) -> None:
        """Write any number of receipts, or a ping, in one system call."""
        if data and self._client.socket():
            self._client._packet_queue(data[0], data, 0, 1)

    def tell(self, topic: str, payload: bytes) -> None:
        """Publish at QoS 0, unless the broker has stopped reading."""
        if len(self._client._out_packet) < _MAX_UNSENT_NOTICES:
            self._client.publish(topic, payload)

    def pause(self, paused: bool) -> None:
        """Stop or resume reading."""
        if paused != self._paused:
            self._paused = paused
            self._watch()

    async def lost(self) -> None:
        """Raises MqttError when the connection ends."""
        if not self._client.socket():  # aiomqtt forgets an end that comes while it logs in
            self.abandon()
            raise aiomqtt.MqttError("the connection was closed as soon as it was accepted")
        await anext(self.messages)

    def abandon(self) -> None:
        """aiomqtt leaves the socket open after a login that fails or a read that raises."""
        self._is_abandoned = True
        if not self._disconnected.done():
            self._disconnected.set_result(None)
        self._client._sock_close()

    def _on_connect(self, client: Client, userdata: Any, flags: Any, *more: Any) -> None:
        self.had_session = flags.session_present
        super()._on_connect(client, userdata, flags, *more)

    def _on_disconnect(self, *details: Any) -> None:
        super()._on_disconnect(*details)
        if self._disconnected.done() and not self._disconnected.cancelled():
            self._disconnected.exception()  # or asyncio may log that nobody looked

    def _on_message(self, client: Client, userdata: Any, message: MQTTMessage) -> None:
        if self._deliver:
            receipt = packets.RECEIPT_HEADS[1] + message.mid.to_bytes(2) if message.qos else b""
            self._deliver(Message(message.topic, bytes(message.payload), None, self, receipt))

    def _on_socket_open(self, client: Client, userdata: Any, sock: Any) -> None:
        def start() -> None:
            if self._is_abandoned:  # while it was connecting
                self._client._sock_close()
                return
            self._watch()
            self._misc_task = self._loop.create_task(self._keep_alive(), name="mqtt-keep-alive")

        self._loop.call_soon_threadsafe(start)  # paho connects in another thread

    def _on_socket_register_write(self, client: Client, userdata: Any, sock: Any) -> None:
        """aiomqtt would watch the socket's number even if it has been closed by then."""

        def watch() -> None:
            if (own := self._client.socket()) and own is sock:
                self._loop.add_writer(own.fileno(), self._guarded, self._client.loop_write)

        self._loop.call_soon_threadsafe(watch)

    def _guarded(self, step: Callable[[], object]) -> None:
        try:
            step()
        except Exception as error:  # whatever paho cannot do ends this connection, as in aiomqtt
            if not self._disconnected.done():
                self._disconnected.set_exception(error)

    def _watch(self) -> None:
        if sock := self._client.socket():
            if self._paused:
                self._loop.remove_reader(sock.fileno())
            else:
                self._loop.add_reader(sock.fileno(), self._guarded, self._read)

    def _read(self) -> None:
        """Read from the socket once, and let paho parse all of it."""
        self._unread = None
        self._client.loop_read()
        while self._unread and self._unread.tell() < self._read_size and self._client.socket():
            self._client.loop_read()

    def _read_ahead(self, bufsize: int) -> bytes:
        if self._unread is None:
            data = self._receive(_READ_BYTES)
            self._unread, self._read_size = io.BytesIO(data), len(data)
        data = self._unread.read(bufsize)
        if not data and self._read_size:
            raise BlockingIOError
        return data

    async def _keep_alive(self) -> None:
        while self._client.socket():
            if self._paused:  # the answers are not read, so their absence means nothing
                self.send(packets.packet(packets.PINGREQ))
            else:
                self._client.loop_misc()
            await asyncio.sleep(1)
