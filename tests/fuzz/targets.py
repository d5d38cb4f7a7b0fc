"""Each parser as a function of bytes, with inputs to start from.

A target returns if its input is taken or refused as documented, and raises on anything else.
`python -m benchmarks.fuzzing` drives them with atheris.
"""

import io
import json
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.signals.recordings import samples
from vitalward import Monitor, read_recording
from vitalward.compression import PacketRefusal, decode, is_model, read_model
from vitalward.compression import packets as codec_packets
from vitalward.daemon.mqtt import packets
from vitalward.errors import InputError
from vitalward.monitors.rule_files import SHIPPED, load_rules
from vitalward.security.keys import DeviceKey, Grant
from vitalward.security.sealing import Opener, Sealer, SealRefusal
from vitalward.signals import wire
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.recordings.edf_writer import write_edf
from vitalward.signals.recordings.summary import summarise
from vitalward.signals.times import SECOND

START_NS = 1_700_000_000 * SECOND
ECG = Waveform("p", "ecg", START_NS, 250.0, np.array([1, -2, -32768, 40] * 70, np.int16), 0.005)
GLUCOSE = Readings("p", "glucose", np.array([START_NS]), np.array([112.0]))
VECTORS = json.loads((Path(__file__).parents[1] / "compression/vectors.json").read_text())
KEY = DeviceKey(Grant("device", "p", ("ecg",)), bytes(32))

_folder = cache(tempfile.TemporaryDirectory)


def _saved(data, name):
    path = Path(_folder().name, name)
    path.write_bytes(data)
    return path


def _split(pieces):
    splitter, found = packets.Splitter(64), []
    with suppress(packets.ProtocolError):
        for piece in pieces:
            for packet in splitter.feed(piece):
                found.append(packet)
    return found


def mqtt(data):
    """A stream gives the same packets however it is cut."""
    whole = _split([data])
    assert _split(data[i : i + 3] for i in range(0, len(data), 3)) == whole
    for first, body, _ in whole:
        with suppress(packets.ProtocolError):
            if first == packets.CONNECT:
                packets.read_connect(body)
            elif first & 0xF0 == packets.PUBLISH:
                packets.read_publish(first, body)
            else:
                packets.read_filters(first, body)


def _mqtt_seeds():
    texts = b"".join(len(t).to_bytes(2) + t for t in (b"id", b"will", b"bye", b"user", b"secret"))
    return [
        packets.packet(packets.CONNECT, b"\0\4MQTT\4\xc6\0\x3c" + texts),
        packets.publish("a/b", b"{}", 7) + packets.publish("a/b", bytes(200), 8) + b"\xc0\0",
        packets.packet(packets.SUBSCRIBE, b"\0\1\0\3a/#\1"),
    ]


def formula(data):
    """A formula that is accepted also runs."""
    try:
        monitor = Monitor(data.decode("latin-1"), max_bytes=2**24)
    except InputError:
        return
    values = np.array([0, 1, np.nan, -np.inf, 200, 3, 3, 1e300])
    with suppress(InputError):
        monitor.update(np.arange(8) * SECOND, **dict.fromkeys(monitor.signals, values))


def _formula_seeds():
    return [
        b"(x > 180) -> eventually[0,1h](x <= 180)",
        b"a = abs(x - prev(x)) > 2 * y; historically[1:3min](not a) or (x<1 until[0,2] rise(a))",
        b"G[0,5ms](x == 1 xor once(y >= sqrt(exp(x)))) iff (fall(x>1) since[2,3] next(pow(x,2)<1))",
    ]


def rules(data):
    with suppress(InputError):
        load_rules([_saved(data, "rules.yaml")], shipped=False)


_TOPICS = [
    f"{wire.IN_TOPICS}p/{signal}/{encoding}"
    for signal in ("ecg", "glucose", "bolus", "ppg")
    for encoding in ("json", "msgpack")
]


def frame(data):
    """The first byte chooses the topic. A frame that is accepted can be sent on."""
    try:
        decoded = wire.decode(_TOPICS[sum(data[:1]) % len(_TOPICS)], data[1:])
    except wire.Refusal:
        return
    assert 0 <= decoded.start_ns <= decoded.end_ns < 2**63
    for piece in wire.split(decoded):
        wire.decode(*wire.encode(piece))


def _frame_seeds():
    messages = [wire.encode(f, e) for f in (ECG.cut(0, 4), GLUCOSE) for e in ("json", "msgpack")]
    seeds = [bytes([_TOPICS.index(topic)]) + payload for topic, payload in messages]
    return [*seeds, b'\2{"time": "2027-01-02T10:00:00+01:00", "value": "Low", "unit": "mmol/L"}']


@cache
def _models():
    return {m.id: m for m in (read_model(bytes.fromhex(text)) for text in VECTORS["models"])}


def codec(data):
    """A first byte and a content. They get a true length and checksum, to reach the decoders."""
    packet = data[:1] + codec_packets.varint(len(data[1:])) + data[1:]
    packet += zlib.crc32(packet).to_bytes(4, "little")
    with suppress(PacketRefusal):
        if is_model(packet):
            read_model(packet)
        else:
            assert len(decode(packet, _models(), max_samples=8_192).waveform.samples) <= 8_192


def _codec_seeds():
    texts = VECTORS["models"] + [vector["packet"] for vector in VECTORS["packets"]]
    return [p[:1] + codec_packets.unseal(p)[1].rest() for p in map(bytes.fromhex, texts)]


@cache
def _opener():
    opener = Opener()
    opener.add(KEY)
    return opener


def sealed(data):
    """Nothing opens but what the key's holder sealed."""
    with suppress(SealRefusal):
        opened = _opener().open(f"{wire.IN_TOPICS}p/ecg/sealed", data, "device")
        assert opened in (None, wire.encode(ECG.cut(0, 4)))


def _sealed_seeds():
    return [Sealer(KEY).seal(*wire.encode(ECG.cut(0, 4)))[1]]


def recording(data):
    """Tables, JSON exports and EDF are told apart by their content."""
    with suppress(InputError):
        summarise(read_recording(_saved(data, "recording.csv")))


def _recording_seeds():
    edf = io.BytesIO()
    write_edf([ECG, GLUCOSE], edf)
    texts = [samples.PLAIN, samples.DEXCOM, samples.LIBRE, samples.LIBRE_GERMAN, samples.CARELINK]
    texts += [samples.DEXCOM_GERMAN, json.dumps(samples.NIGHTSCOUT)]
    waves = samples.apple_watch(), samples.polar(), samples.waveform_table()
    texts += ["".join(wave)[:1_500].rpartition("\n")[0] for wave in waves]
    return [edf.getvalue(), *(text.encode() for text in texts)]


class Target(NamedTuple):
    run: object
    seeds: object


TARGETS = {
    "mqtt": Target(mqtt, _mqtt_seeds),
    "formula": Target(formula, _formula_seeds),
    "rules": Target(rules, lambda: [p.read_bytes() for p in sorted(SHIPPED.rglob("*.yaml"))]),
    "frame": Target(frame, _frame_seeds),
    "codec": Target(codec, _codec_seeds),
    "sealed": Target(sealed, _sealed_seeds),
    "recording": Target(recording, _recording_seeds),
}
