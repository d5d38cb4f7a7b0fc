"""The endpoint as ordinary clients meet it: logins, publishing, listening and TLS."""

import asyncio
import json
import ssl
import time

import aiomqtt
import pytest
import trustme

from tests.daemon.mqtt.rig import ADA, BOB, PASSWORD, Raw, Ward, collect, connect, in_loop, until
from vitalward.daemon.mqtt import packets
from vitalward.errors import InputError
from vitalward.signals.wire import MAX_PAYLOAD_BYTES, Refusal


def client(ward, username="ada-cgm", password=PASSWORD, **options):
    return aiomqtt.Client("127.0.0.1", ward.port, username=username, password=password, **options)


async def run(program, ward, *arguments, user="ada-cgm", stdin=None):
    """Run one of Mosquitto's clients, and give its exit status and output."""
    login = ["-h", "127.0.0.1", "-p", str(ward.port), "-u", user, "-P", PASSWORD]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        program, *login, *arguments, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.STDOUT
    )
    output, _ = await process.communicate(stdin)
    return process.returncode, output.decode()


@pytest.mark.parametrize("qos", [1, 2])
@in_loop
async def test_nothing_is_acknowledged_before_the_daemon_says_so(qos):
    async with Ward() as ward, client(ward) as device:
        sending = asyncio.create_task(device.publish(ADA, b"112", qos=qos))
        (message,) = await collect(ward, 1, acknowledge=False)
        assert (message.topic, message.payload, message.device) == (ADA, b"112", "ada-cgm")
        await device.subscribe("vitalward/out/ada/#")  # a round trip behind any early receipt
        await device.subscribe("vitalward/out/ada/+")
        assert not sending.done()
        ward.acknowledge([message])
        await sending


@in_loop
async def test_receipts_keep_their_order_around_refused_messages():
    async with Ward() as ward:
        device = await Raw.log_in(ward)
        device.publish(ADA, b"a", 1)
        device.publish(BOB, b"b", 2)
        device.publish(ADA, bytes(MAX_PAYLOAD_BYTES + 1), 3)
        device.publish(ADA, bytes(8 * MAX_PAYLOAD_BYTES), 4)
        device.publish(ADA, bytes(MAX_PAYLOAD_BYTES), 5)
        assert await device.is_alive_and_owed_nothing()
        assert [len(m.payload) for m in await collect(ward, 2)] == [1, MAX_PAYLOAD_BYTES]
        assert [(await device.read())[1][1] for _ in range(5)] == [1, 2, 3, 4, 5]
        assert ward.refused == {"unauthorised": 1, "oversized": 2}


@in_loop
async def test_receipt_is_never_sent_on_a_later_connection():
    async with Ward() as ward:
        (await Raw.log_in(ward, client_id="same")).publish(ADA, b"", 1)
        messages = await collect(ward, 1, acknowledge=False)
        again = await Raw.log_in(ward, client_id="same")
        ward.acknowledge(messages)
        assert await again.is_alive_and_owed_nothing()
        assert ward.clients == 1


@pytest.mark.parametrize("route", [["-q0"], ["-q1"], ["-q2"], ["-q1", "-r"]])
@in_loop
async def test_device_publishes_for_its_own_patient_only(program, route):
    options = ["-q", route[0][2], *route[1:], "-m", "x", "-t"]
    others = [BOB, "vitalward/in/adam/glucose/json", "vitalward/alerts/ada", "vitalward/out/ada/x"]
    async with Ward() as ward:
        taking = asyncio.create_task(collect(ward, 1))
        for topic in [*others, ADA]:
            assert await run(program("mosquitto_pub"), ward, *options, topic) == (0, "")
        assert [message.topic for message in await taking] == [ADA]
        assert ward.refused == {"unauthorised": 4}


@pytest.mark.parametrize(
    ("topic", "ending", "delivered"),
    [(ADA, "crash", 1), (BOB, "crash", 0), (ADA, "disconnect", 0), (ADA, "revoke", 0)],
)
@in_loop
async def test_will_counts_only_for_the_own_patient_of_a_device_that_died(topic, ending, delivered):
    async with Ward() as ward:
        bystander = await Raw.log_in(ward, "bob-cgm")
        device = await Raw.log_in(ward, will=(topic, "last words"))
        if ending == "revoke":
            ward.drop(lambda identity: identity.name == "ada-cgm")
        elif ending == "disconnect":
            device.writer.write(packets.packet(packets.DISCONNECT))
        else:
            device.writer.close()
        await until(lambda: ward.clients == 1)
        assert [message.payload for message in ward.take()] == [b"last words"] * delivered
        assert await bystander.is_alive_and_owed_nothing()


@in_loop
async def test_messages_of_a_client_that_has_left_are_kept_even_past_shutdown(program):
    lines = [b"%d" % number for number in range(300)]
    async with Ward() as ward:
        await run(program("mosquitto_pub"), ward, "-t", ADA, "-l", stdin=b"\n".join(lines) + b"\n")
        await until(lambda: not ward.clients)
    assert not ward.connected
    assert [message.payload for batch in iter(ward.take, []) for message in batch] == lines


@in_loop
async def test_nobody_takes_over_another_identitys_client_id():
    async with Ward() as ward:
        device = await Raw.log_in(ward, client_id="pump")
        for password in ("wrong", ""):
            stranger = await Raw.log_in(ward, password=password, client_id="pump", answer=4)
            assert await stranger.read() is None
        await Raw.log_in(ward, "bob-cgm", client_id="pump")
        assert await device.is_alive_and_owed_nothing()
        assert ward.refused == {"login": 2}


@in_loop
async def test_what_follows_a_failed_login_or_precedes_any_is_not_taken():
    message = packets.publish(ADA, b"x", 1)
    async with Ward() as ward:
        refused = await Raw.open(ward, connect(password="wrong") + connect() + message)
        assert await refused.read() == (packets.CONNACK, b"\0\4")
        assert await refused.read() is None
        assert await (await Raw.open(ward, message)).read() is None
        assert (ward.pending, ward.refused) == (0, {"login": 1, "malformed": 1})


@in_loop
async def test_mqtt_5_client_is_told_the_version_is_unsupported(program):
    async with Ward() as ward:
        status, output = await run(program("mosquitto_pub"), ward, "-V", "5", "-t", ADA, "-n")
        assert status
        assert "unsupported protocol version" in output.lower()
        with pytest.raises(aiomqtt.MqttError, match="Unsupported protocol version"):
            async with client(ward, protocol=aiomqtt.ProtocolVersion.V5):
                pass


@in_loop
async def test_device_hears_the_time_refusals_and_announcements():
    async with Ward() as ward, client(ward) as device, client(ward, "bob-cgm") as other:
        await device.subscribe("vitalward/out/ada/ada-cgm")
        await other.publish(ADA, b"?", qos=1)
        await device.publish(BOB, b"?", qos=1)
        await device.publish(ADA, b"?")
        ward.refuse((await collect(ward, 1))[0], Refusal("malformed", "why"))
        ward.announce("monitoring stopped")
        heard = [json.loads((await anext(device.messages)).payload) for _ in range(4)]
    assert [(notice["type"], notice.get("reason"), notice.get("topic")) for notice in heard] == [
        ("time", None, None),
        ("refusal", "unauthorised", BOB),
        ("refusal", "malformed", ADA),
        ("status", None, None),
    ]
    assert heard[0]["time_ms"] == pytest.approx(time.time() * 1_000, abs=60_000)


@pytest.mark.parametrize(
    ("username", "topic_filter"),
    [
        *[("ada-cgm", f"vitalward/{rest}") for rest in ("alerts/ada", "out/bob/#", "out/+/+", "#")],
        *[("nurse", f"vitalward/{rest}") for rest in ("in/#", "out/ada/#", "#", "alerts/")],
    ],
)
@in_loop
async def test_subscription_to_what_is_not_ones_own_is_refused(username, topic_filter):
    async with Ward(active_alerts=lambda: [("ada", b"secret")]) as ward:
        listener = await Raw.log_in(ward, username)
        assert await listener.subscribe(topic_filter) == packets.SUBSCRIPTION_FAILED
        await ward.publish_alert("ada", b"secret")
        ward.announce("secret")
        assert await listener.is_alive_and_owed_nothing()


@in_loop
async def test_user_cannot_publish():
    async with Ward() as ward:
        user = await Raw.log_in(ward, "nurse", will=(ADA, "forged"))
        user.publish(ADA, b"forged", 1)
        assert await user.read() is None
        assert (ward.pending, ward.refused) == (0, {"unauthorised": 2})


@in_loop
async def test_subscriber_hears_active_alerts_then_new_ones(program):
    async with Ward(active_alerts=lambda: [("ada", b"a1"), ("bob", b"b1")]) as ward:
        everything = ["-t", "vitalward/alerts/#", "-q", "1", "-C", "2", "-F", "%t %q %p"]
        assert await run(program("mosquitto_sub"), ward, *everything, user="nurse") == (
            0,
            "vitalward/alerts/ada 1 a1\nvitalward/alerts/bob 1 b1\n",
        )
        async with client(ward, "nurse") as nurse:
            await nurse.subscribe("vitalward/alerts/bob", qos=2)
            await ward.publish_alert("ada", b"a2")
            await ward.publish_alert("bob", b"b2")
            await nurse.unsubscribe("vitalward/alerts/bob")
            await ward.publish_alert("bob", b"b3")
            await nurse.subscribe("vitalward/alerts/ada")
            heard = [(await anext(nurse.messages)).payload for _ in range(3)]
        assert heard == [b"b1", b"b2", b"a1"]


@in_loop
async def test_tls_carries_large_messages_and_turns_plain_clients_away(program, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    payload = bytes(range(256)) * 1_000
    async with Ward(tls=context) as ward:
        await (await Raw.open(ward, connect())).reader.read()
        taking = asyncio.create_task(collect(ward, 2))
        async with client(ward, tls_context=ssl.create_default_context(cafile=ca_file)) as device:
            await device.publish(ADA, payload, qos=2)
        options = ["--cafile", ca_file, "-q", "1", "-t", ADA, "-m", "x"]
        assert await run(program("mosquitto_pub"), ward, *options) == (0, "")
        assert [message.payload for message in await taking] == [payload, b"x"]
        assert ward.refused == {"malformed": 1}


@in_loop
async def test_port_in_use_names_the_mend():
    async with Ward() as ward:
        with pytest.raises(InputError, match=f"127.0.0.1:{ward.port}.*--listen"):
            async with Ward(ward.port):
                pass
