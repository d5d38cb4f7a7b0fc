import asyncio
import json
import signal

import aiomqtt
import pytest
import trustme

from tests.daemon.mqtt.mosquitto import PASSWORD, Mosquitto
from tests.daemon.mqtt.rig import ADA, BOB, Raw, collect, in_loop, until
from vitalward.daemon.mqtt import broker as broker_module
from vitalward.daemon.mqtt import link, packets
from vitalward.daemon.mqtt.broker import Broker
from vitalward.errors import InputError
from vitalward.sensor import parse_url
from vitalward.signals.wire import Refusal


@pytest.fixture
def mosquitto(tmp_path, free_port, program):
    with Mosquitto(tmp_path, free_port(), program, patients=["ada", "bob"]) as running:
        yield running


def daemon(mosquitto):
    return Broker(parse_url(mosquitto.url()))


def client(mosquitto, user, **options):
    return aiomqtt.Client("127.0.0.1", mosquitto.port, username=user, password=PASSWORD, **options)


async def send(mosquitto, numbers, topic=ADA, width=0):
    """Publish as ada's device, and wait until Mosquitto has acknowledged it all."""
    device = await Raw.log_in(mosquitto, "ada")
    for number in numbers:
        device.publish(topic, b"%*d" % (width, number), 1 + number)
    for _ in numbers:
        assert (await device.read())[0] == packets.PUBACK
    device.writer.close()


def numbers(messages):
    return [int(message.payload) for message in messages]


@in_loop
async def test_only_unacknowledged_messages_come_back(mosquitto):
    async with daemon(mosquitto) as broker:
        await send(mosquitto, range(50))
        await collect(broker, 50)
        await send(mosquitto, range(50, 100))
        await collect(broker, 50, acknowledge=False)
    async with daemon(mosquitto) as broker:
        assert numbers(await collect(broker, 50)) == list(range(50, 100))


@in_loop
async def test_shipped_configuration_keeps_a_long_queue_and_sends_it_in_large_batches(mosquitto):
    async with daemon(mosquitto):
        pass
    await send(mosquitto, range(12_000))
    async with client(mosquitto, "ada") as device:
        await device.publish(ADA, "12000", qos=0)
        await device.publish(ADA, "12001", qos=2)
    async with daemon(mosquitto) as broker:
        await until(lambda: broker.pending >= 10_000)
        first = broker.take()
        assert len(first) == broker_module.BATCH_MESSAGES
        broker.acknowledge(first)
        assert numbers(first + await collect(broker, 12_002 - len(first))) == list(range(12_002))


@in_loop
async def test_restarted_broker_is_rejoined_and_old_packet_ids_are_not_acknowledged(mosquitto):
    async with daemon(mosquitto) as broker:
        await send(mosquitto, range(10))
        old = await collect(broker, 10, acknowledge=False)
        mosquitto.stop()
        await until(lambda: not broker.connected)
        with pytest.raises(ConnectionError):
            await broker.publish_alert("ada", b"{}")
        mosquitto.start()
        assert numbers(await collect(broker, 10, acknowledge=False)) == list(range(10))
        broker.acknowledge(old)
        await until(lambda: broker.connected)
        await broker.publish_alert("ada", b"{}")
    async with daemon(mosquitto) as broker:
        assert numbers(await collect(broker, 10)) == list(range(10))


@in_loop
async def test_broker_that_starts_late_is_waited_for(mosquitto):
    mosquitto.stop(signal.SIGKILL)
    async with daemon(mosquitto) as broker:
        assert not broker.connected
        mosquitto.start()
        await until(lambda: broker.connected)
        await send(mosquitto, [7])
        assert numbers(await collect(broker, 1)) == [7]


@in_loop
async def test_full_inbox_stops_reading_and_loses_nothing_while_alerts_leave(
    mosquitto, monkeypatch
):
    monkeypatch.setattr(broker_module, "INBOX_BYTES", 100_000)
    monkeypatch.setattr(link, "KEEP_ALIVE_S", 1)
    async with daemon(mosquitto) as broker:
        await send(mosquitto, range(2_000), width=1_000)
        await asyncio.sleep(3.2)
        assert 0 < broker.pending < 200
        await broker.publish_alert("ada", b"monitoring stopped")
        messages = await collect(broker, 2_000)
    assert numbers(messages) == list(range(2_000))
    assert len({message.origin for message in messages}) == 1


@in_loop
async def test_shipped_acl_holds_a_device_to_its_patient(mosquitto):
    async with daemon(mosquitto) as broker, client(mosquitto, "nurse@ward") as nurse:
        await nurse.subscribe("vitalward/alerts/#", qos=1)
        await send(mosquitto, [1], BOB)
        await send(mosquitto, [2], "vitalward/alerts/ada")
        await send(mosquitto, [3], ADA)
        assert numbers(await collect(broker, 1)) == [3]
        await broker.publish_alert("bob", b"real")
        alert = await anext(nurse.messages)
        assert (alert.topic.value, alert.payload, alert.qos) == ("vitalward/alerts/bob", b"real", 1)


@in_loop
async def test_device_hears_the_time_refusals_and_announcements(mosquitto):
    async with daemon(mosquitto) as broker, client(mosquitto, "ada") as device:
        await device.subscribe("vitalward/out/ada/+")
        await device.publish(ADA, "?", qos=1)
        (message,) = await collect(broker, 1)
        broker.refuse(message, Refusal("malformed", "why"))
        broker.announce("monitoring stopped")
        heard = [json.loads((await anext(device.messages)).payload) for _ in range(3)]
    assert [(notice["type"], notice.get("detail")) for notice in heard] == [
        ("time", None),
        ("refusal", "why"),
        ("status", "monitoring stopped"),
    ]


@in_loop
async def test_wrong_password_is_refused_without_being_shown(mosquitto):
    with pytest.raises(InputError, match="check the username and password") as caught:
        async with Broker(parse_url(mosquitto.url(password="hunter2"))):
            pass
    assert "hunter2" not in str(caught.value)


@in_loop
async def test_tls_needs_the_right_authority(tmp_path, free_port, program):
    authority, ca_file = trustme.CA(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(ca_file)
    certificate = authority.issue_cert("127.0.0.1")
    with Mosquitto(tmp_path, free_port(), program, certificate=certificate) as mosquitto:
        with pytest.raises(InputError, match="CA file"):
            async with daemon(mosquitto):
                pass
        address = parse_url(mosquitto.url(), ca_file)
        payloads = [bytes([size % 256]) * size for size in (1, 200_000, 17_000, 5)]
        async with (
            Broker(address) as broker,
            client(mosquitto, "ada", tls_context=address.tls) as ada,
        ):
            for payload in payloads:
                await ada.publish(ADA, payload, qos=1)
            assert [message.payload for message in await collect(broker, 4)] == payloads


@in_loop
async def test_a_connection_that_ends_as_it_is_accepted_is_made_again():
    async def serve(reader, writer):
        writers.append(writer)
        await reader.read(1_000)
        writer.write(packets.connack(packets.Answer.ACCEPTED))
        if len(writers) > 1:
            await reader.read(1_000)
        writer.close()

    writers = []
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        address = parse_url(f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with broker_module.Outlet([address], "test") as outlet:
            await until(lambda: len(writers) > 1 and outlet.connected)
