import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.daemon.mqtt.rig import connect
from vitalward.daemon.mqtt import packets
from vitalward.daemon.mqtt.packets import ProtocolError, Splitter

LIMIT = 20_000
cuts = st.lists(st.integers(0, 400) | st.integers(0, 60_000), max_size=12)
sizes = st.sampled_from([0, 1, 120, 127, 128, 16_383, 16_384, LIMIT + 1]) | st.integers(0, 300)
messages = st.tuples(st.text(max_size=9), sizes.map(lambda n: b"x" * n), st.integers(0, 0xFFFF))


def split(stream, positions, limit=LIMIT):
    """The packets of a stream that arrives cut at these positions, then "error" if there is one."""
    splitter, edges, found = Splitter(limit), [0, *sorted(positions), len(stream)], []
    try:
        for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
            for packet in splitter.feed(stream[start:stop]):
                found.append(packet)
    except ProtocolError:
        found.append("error")
    return found


@given(st.lists(messages, max_size=6), cuts)
def test_messages_survive_any_cutting_and_oversized_ones_are_skipped(sent, positions):
    found = split(b"".join(packets.publish(*message) for message in sent), positions)
    for (topic, payload, packet_id), (first, body, whole) in zip(sent, found, strict=True):
        heard, data, receipt = packets.read_publish(first, body)
        assert whole == (len(payload) < LIMIT)
        assert heard == topic
        assert receipt == (b"\x40\x02" + packet_id.to_bytes(2) if packet_id else b"")
        assert data == payload or not whole


@settings(max_examples=300)
@given(st.lists(st.sampled_from([0, 1, 2, 5, 0x30, 0x32, 0x80, 0xFF]), max_size=60).map(bytes))
def test_garbage_splits_the_same_whole_and_byte_by_byte(stream):
    assert split(stream, [], limit=20) == split(stream, range(len(stream)), limit=20)


@settings(max_examples=300)
@given(st.integers(0, 70), st.binary(max_size=4), st.integers(0, 70), st.integers(0x30, 0x3F))
def test_damaged_bodies_raise_only_protocol_errors(position, noise, length, first):
    body = connect(will=("topic", "bye"), client_id="id")[2:]
    body = (body[:position] + noise + body[position + len(noise) :])[:length]
    with suppress(ProtocolError):
        assert body.startswith(b"\0\4MQTT\4") or not packets.read_connect(body)
    with suppress(ProtocolError):
        assert body.endswith(packets.read_publish(first, body)[1])
    with suppress(ProtocolError):
        assert packets.read_filters(packets.SUBSCRIBE, body)[1]


@pytest.mark.parametrize(
    ("length", "head"), [(0, "00"), (127, "7f"), (128, "8001"), (16_384, "808001")]
)
def test_lengths_are_written_as_the_standard_tabulates(length, head):
    assert packets.packet(0x30, bytes(length)) == bytes.fromhex(f"30{head}") + bytes(length)


def test_huge_publish_is_reported_at_once_and_never_held():
    splitter, piece = Splitter(LIMIT), bytes(65_536)
    assert list(splitter.feed(b"\x32\xff\xff\xff\x7f\0\1t\0\7")) == [(0x32, b"\0\1t\0\7", False)]
    tracemalloc.start()
    assert not any(list(splitter.feed(piece)) for _ in range(1_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000


@pytest.mark.parametrize("stream", [b"\x10\xff\xff\x7f", b"\x30\xff\xff\xff\xff\x01"])
def test_impossible_lengths_are_errors_before_any_body_arrives(stream):
    assert split(stream, []) == ["error"]
