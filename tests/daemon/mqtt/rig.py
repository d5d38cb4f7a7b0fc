"""An endpoint with known credentials, a client that speaks raw packets, and ways to wait."""

import asyncio
import functools
from collections import Counter

from vitalward.daemon.mqtt import packets
from vitalward.daemon.mqtt.endpoint import Endpoint, Identity

PASSWORD = "open-sesame"
ADA = "vitalward/in/ada/glucose/json"
BOB = "vitalward/in/bob/glucose/json"
PATIENCE_S = 30


def in_loop(test):
    """Runs a coroutine as a test, which fails if a callback of the loop raises."""

    @functools.wraps(test)
    def run(*arguments, **options):
        errors = []

        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
            async with asyncio.timeout(2 * PATIENCE_S):
                await test(*arguments, **options)

        asyncio.run(main())
        assert not errors

    return run


class Ward(Endpoint):
    """The user `nurse` and, for any PATIENT, the device `PATIENT-cgm` may log in."""

    def __init__(self, port=0, **options):
        self.refused = Counter()
        self.revoked = set()
        super().__init__(
            "127.0.0.1",
            port,
            authenticate=self.identify,
            count_refusal=lambda reason: self.refused.update([reason]),
            **options,
        )

    def identify(self, username, password):
        if password != PASSWORD or username in self.revoked:
            return None
        return Identity(username, None if username == "nurse" else username.removesuffix("-cgm"))

    def url(self, username="ada-cgm", password=PASSWORD):
        return f"{'mqtts' if self.tls else 'mqtt'}://{username}:{password}@127.0.0.1:{self.port}"


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


async def collect(transport, count, *, acknowledge=True):
    """Take at least `count` messages."""
    messages = []
    async with asyncio.timeout(PATIENCE_S):
        while len(messages) < count:
            await transport.wait()
            messages += (batch := transport.take())
            if acknowledge:
                transport.acknowledge(batch)
    return messages


def string(text):
    data = text.encode()
    return len(data).to_bytes(2) + data


def connect(
    username="ada-cgm", password=PASSWORD, client_id="", keep_alive_s=0, will=None, clean=True
):
    flags = 0xC0 | 0x04 * bool(will) | 0x02 * clean
    fields = [client_id, *(will or ()), username, password]
    head = string("MQTT") + bytes((4, flags)) + keep_alive_s.to_bytes(2)
    return packets.packet(packets.CONNECT, head + b"".join(map(string, fields)))


class Raw:
    """A client that sends exactly what it is told to."""

    @classmethod
    async def open(cls, endpoint, data=b""):
        self = cls()
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", endpoint.port)
        self._splitter, self._packets = packets.Splitter(2**28), []
        self.writer.write(data)
        return self

    @classmethod
    async def log_in(cls, endpoint, *arguments, answer=0, **options):
        self = await cls.open(endpoint, connect(*arguments, **options))
        assert await self.read() == (packets.CONNACK, bytes((0, answer)))
        return self

    def publish(self, topic, payload=b"", packet_id=0):
        self.writer.write(packets.publish(topic, payload, packet_id))

    async def read(self):
        """The next packet's first byte and body, or None once the endpoint has closed."""
        while not self._packets:
            try:
                data = await self.reader.read(65_536)
            except ConnectionError:
                return None
            if not data:
                return None
            self._packets += [(first, body) for first, body, _ in self._splitter.feed(data)]
        return self._packets.pop(0)

    async def hear(self):
        topic, payload, _ = packets.read_publish(*await self.read())
        return topic, payload

    async def is_alive_and_owed_nothing(self):
        self.writer.write(packets.packet(packets.PINGREQ))
        return await self.read() == (packets.PINGRESP, b"")

    async def subscribe(self, topic_filter):
        self.writer.write(packets.packet(packets.SUBSCRIBE, b"\0\1" + string(topic_filter) + b"\1"))
        first, body = await self.read()
        assert first == packets.SUBACK
        return body[2]
