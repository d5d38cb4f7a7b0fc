import contextlib
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compression.hearts import ecg, model_for, seconds
from vitalward.compression import CODECS, PacketRefusal, decode, packets, read_model
from vitalward.compression.codecs import encode, find_beats
from vitalward.signals.frames import Waveform

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())
MODELS = {m.id: m for m in (read_model(bytes.fromhex(text)) for text in VECTORS["models"])}
PACKETS = [bytes.fromhex(vector["packet"]) for vector in VECTORS["packets"]]


def reason(packet, models=MODELS):
    with pytest.raises(PacketRefusal) as refusal:
        decode(packet, models)
    return refusal.value.reason


@pytest.mark.parametrize("vector", VECTORS["packets"], ids=lambda vector: vector["name"])
def test_the_test_vectors_decode_as_published(vector):
    frame = decode(bytes.fromhex(vector["packet"]), MODELS).waveform
    assert [frame.start_ns, frame.rate_hz, frame.gain] == vector["start_ns, rate_hz, gain"]
    assert abs(frame.samples.astype(int) - vector["samples"]).max() <= vector["tolerance"]


def test_the_lossless_test_vector_encodes_as_published():
    vector = VECTORS["packets"][0]
    start_ns, rate_hz, gain = vector["start_ns, rate_hz, gain"]
    frame = Waveform("", "", start_ns, rate_hz, np.int16(vector["samples"]), gain)
    assert encode(frame, "lossless").packet.hex() == vector["packet"]


def test_every_cut_and_every_flipped_bit_is_refused():
    for packet in PACKETS:
        assert {reason(packet[:size]) for size in range(len(packet))} == {"truncated"}
        assert reason(packet + b"\0") == "corrupt"
        for bit in range(8 * len(packet)):
            flipped = bytearray(packet)
            flipped[bit // 8] ^= 1 << bit % 8
            in_length = bit // 8 in (1, 2)
            assert reason(bytes(flipped)) == "corrupt" or in_length


def test_an_unknown_version_and_an_unknown_model_have_their_own_reasons():
    newer = b"\x21" + PACKETS[0][1:-4]
    assert reason(newer + zlib.crc32(newer).to_bytes(4, "little")) == "unknown_version"
    frame, other = seconds(ecg(60), 0, 4), model_for("gemrem")
    packet = encode(frame, "model", 9, model_for("model"), near=find_beats(frame)).packet
    assert reason(packet, {other.id: other}) == "unknown_model"


def test_a_small_packet_cannot_ask_for_much_memory():
    content = packets.time(0) + packets.varint(2**40) + packets.real(250) + packets.real(0.005)
    assert reason(packets.seal(packets.Kind.WAVELET, content)) == "oversized"


@given(st.sampled_from([*PACKETS, *(m.packet for m in MODELS.values())]), st.data())
@settings(max_examples=400)
def test_nonsense_with_a_good_checksum_gives_a_frame_or_a_refusal(packet, data):
    kind, fields = packets.unseal(packet)
    content = fields.rest()
    at, noise = data.draw(st.integers(0, 40)), data.draw(st.binary(max_size=60))
    tail = content[at + len(noise) :] if data.draw(st.booleans()) else b""
    packet = packets.seal(kind, content[:at] + noise + tail)
    with contextlib.suppress(PacketRefusal):
        if kind == packets.Kind.SHARED_MODEL:
            model = read_model(packet)
            # What names a nonsense model must be as harmless.
            for other in PACKETS:
                decode(other, dict.fromkeys(MODELS, model))
        else:
            decoded = decode(packet, MODELS, max_samples=4_096)
            assert decoded.codec in CODECS
            assert 0 < len(decoded.waveform.samples) <= 4_096


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(-(2**62) + 1, 2**62 - 1))
def test_header_fields_are_exact(number, time_ns):
    fields = packets.Fields(packets.real(number) + packets.time(time_ns))
    assert (fields.real(), fields.time()) == (number, time_ns)
