"""The endpoint under pressure: floods, a stalled daemon, idle clients, slow readers and garbage."""

import asyncio
import random

import pytest

from tests.daemon.mqtt.rig import ADA, BOB, Raw, Ward, collect, connect, in_loop, until
from vitalward.daemon.mqtt import connection, endpoint, inbox, packets


@pytest.fixture
def fast_clock(monkeypatch):
    monkeypatch.setattr(endpoint, "_TICK_S", 0.01)


def flood(device, count, size=1_000):
    payloads = [b"%*d" % (size, number) for number in range(count)]
    device.writer.write(b"".join(packets.publish(ADA, payload) for payload in payloads))
    return payloads


@in_loop
async def test_stalled_daemon_pushes_back_without_dropping_messages_or_clients(fast_clock):
    async with Ward() as ward:
        gateway = await Raw.log_in(ward, keep_alive_s=20)
        payloads = flood(gateway, 3_000)
        await until(lambda: ward.held)
        await asyncio.sleep(0.6)  # twice its keep-alive's grace
        assert ward.clients == 1
        assert ward.pending * 1_000 < inbox.LANE_BYTES
        live = await Raw.log_in(ward, "bob-cgm")
        live.publish(BOB, b"live")
        assert await live.is_alive_and_owed_nothing()
        first, *rest = await collect(ward, 3_001)
        assert first.payload == b"live"
        assert [message.payload for message in rest] == payloads


@in_loop
async def test_reconnecting_cannot_grow_a_stalled_inbox_without_bound():
    async with Ward() as ward:
        for _ in range(60):
            device = await Raw.open(ward, connect() + packets.publish(ADA, bytes(60_000)))
            answer = await device.read()
        assert answer == (packets.CONNACK, bytes((0, packets.Answer.UNAVAILABLE)))
        assert ward.pending < 40
        await collect(ward, ward.pending)
        await Raw.log_in(ward)


@in_loop
async def test_excess_rate_is_slowed_and_never_dropped(monkeypatch):
    monkeypatch.setattr(connection, "BURST_S", 0.0)
    monkeypatch.setattr(connection, "PACKETS_A_SECOND", 2)
    async with Ward() as ward:
        gateway = await Raw.log_in(ward)
        monkeypatch.setattr(connection, "PACKETS_A_SECOND", 5_000)
        payloads = flood(gateway, 200)
        other = await Raw.log_in(ward, "bob-cgm")
        assert await other.is_alive_and_owed_nothing()
        assert not ward.pending
        assert [message.payload for message in await collect(ward, 200)] == payloads


@in_loop
async def test_silent_clients_go_and_listening_devices_keep_hearing_the_time(fast_clock):
    async with Ward() as ward:
        listener = await Raw.log_in(ward, "bob-cgm")
        await listener.subscribe("vitalward/out/bob/#")
        for silent in (Raw.log_in(ward, keep_alive_s=4), Raw.open(ward, connect()[:9])):
            assert await (await silent).read() is None
        for _ in range(2):
            assert b'"type":"time"' in (await listener.hear())[1]


@in_loop
async def test_half_open_connections_are_bounded_and_lock_nobody_out(monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_STRANGERS", 8)
    monkeypatch.setattr(connection, "LOGIN_WITHIN_S", 1_000)
    async with Ward() as ward:
        live = await Raw.log_in(ward)
        idle = [await Raw.open(ward) for _ in range(30)]
        assert [await stranger.read() for stranger in idle[:22]] == [None] * 22
        assert await (await Raw.log_in(ward, "bob-cgm")).is_alive_and_owed_nothing()
        assert await live.is_alive_and_owed_nothing()


@in_loop
async def test_devices_dead_connections_make_room_for_its_new_one():
    async with Ward() as ward:
        connections = [await Raw.log_in(ward) for _ in range(40)]
        assert ward.clients == endpoint.MAX_CONNECTIONS_OF_IDENTITY
        assert await connections[-1].is_alive_and_owed_nothing()


@in_loop
async def test_subscriber_that_does_not_read_is_dropped_and_others_hear_everything():
    async with Ward() as ward:
        slow, quick = await Raw.log_in(ward, "nurse"), await Raw.log_in(ward, "nurse")
        for user in (slow, quick):
            await user.subscribe("vitalward/alerts/+")
        for number in range(250):
            await ward.publish_alert("ada", payload := bytes([number]) * 100_000)
            assert await quick.hear() == ("vitalward/alerts/ada", payload)
        assert ward.clients == 1


@in_loop
async def test_damaged_streams_never_reach_another_patient_or_disturb_a_live_device():
    rng = random.Random(1)
    subscribe = packets.packet(packets.SUBSCRIBE, b"\0\1\0\x13vitalward/out/ada/#\1")
    login = connect(will=(ADA, "bye"))
    stream = login + subscribe + packets.publish(ADA, b"1", 1) + packets.publish(BOB, b"2", 2)
    async with Ward() as ward:
        live = await Raw.log_in(ward, "carol-cgm")
        for _ in range(400):
            damaged = bytearray(stream)
            for _ in range(rng.randint(1, 3)):
                damaged[rng.randrange(len(damaged))] = rng.randrange(256)
            device = await Raw.open(ward, damaged)
            device.writer.write_eof()
            while await device.read():
                pass
            device.writer.close()
        messages = await collect(ward, ward.pending)
        assert {message.topic.split("/")[2] for message in messages} == {"ada"}
        assert set(ward.refused) >= {"malformed", "login", "unauthorised"}
        assert await live.is_alive_and_owed_nothing()
        assert ward.clients == 1


@in_loop
async def test_user_who_counts_on_a_kept_session_still_hears_alarms(fast_clock):
    async with Ward(active_alerts=lambda: [("ada", b"a1")]) as ward:
        clean = await Raw.log_in(ward, "nurse")
        device = await Raw.log_in(ward, client_id="d", clean=False)
        kept = await Raw.log_in(ward, "nurse", client_id="pager", clean=False)
        assert await kept.hear() == ("vitalward/alerts/ada", b"a1")
        await ward.publish_alert("bob", b"b1")
        assert await kept.hear() == ("vitalward/alerts/bob", b"b1")
        assert await kept.subscribe("vitalward/alerts/bob") == 1
        await ward.publish_alert("ada", b"a2")
        for client in (kept, clean, device):
            assert await client.is_alive_and_owed_nothing()
