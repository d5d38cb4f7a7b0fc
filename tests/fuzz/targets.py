"""Each parser as a function of bytes, with inputs to start from.

A target returns True if its input is taken and False if it is refused as documented, and raises on
anything else. Lengths, checksums and seals are made right, so that a change reaches what is behind.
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

import msgspec
import numpy as np

from tests.assurance.verification.test_onnx_files import DESCRIPTION, LINEAR, write
from tests.signals.recordings import samples
from vitalward import Monitor, read_recording
from vitalward.assurance.verification.onnx_files import onnx_subject
from vitalward.compression import PacketRefusal, decode, is_model, read_model
from vitalward.compression import packets as codec_packets
from vitalward.compression.files import MAGIC, Summary, compress_file, decompress_file
from vitalward.daemon.mqtt import packets
from vitalward.daemon.nightscout import documents
from vitalward.errors import InputError
from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.shapes import ShapeEntry, ShapeMatcher, read_shape
from vitalward.monitors.stl import parse
from vitalward.monitors.watch import Watch
from vitalward.security.keys import DeviceKey, Grant
from vitalward.security.sealing import Opener, Sealer, SealRefusal
from vitalward.settings import load_settings
from vitalward.signals import wire
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.recordings.edf_writer import write_edf
from vitalward.signals.recordings.nightscout import item_time_ns, nightscout_readings
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.summary import summarise
from vitalward.signals.times import NEVER, SECOND

START_NS = 1_700_000_000 * SECOND
ECG = Waveform("p", "ecg", START_NS, 250.0, np.array([1, -2, -32768, 40] * 70, np.int16), 0.005)
GLUCOSE = Readings("p", "glucose", np.array([START_NS]), np.array([112.0]))
VECTORS = json.loads((Path(__file__).parents[1] / "compression/vectors.json").read_text())
KEY = DeviceKey(Grant("device", "p", ("ecg",)), bytes(32))
VALUES = np.array([0, 1, np.nan, -np.inf, 200, 3, 3, 1e300])
NEXT = b"<next>"

_folder = cache(tempfile.TemporaryDirectory)


def _refusing(refusal):
    def wrap(read):
        def run(*arguments):
            try:
                read(*arguments)
            except refusal:
                return False
            return True

        return run

    return wrap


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
    read = []
    for first, body, _ in whole:
        with suppress(packets.ProtocolError):
            if first == packets.CONNECT:
                read.append(packets.read_connect(body))
            elif first & 0xF0 == packets.PUBLISH:
                read.append(packets.read_publish(first, body))
            else:
                read.append(packets.read_filters(first, body))
    return bool(read)


def _mqtt_seeds():
    texts = b"".join(len(t).to_bytes(2) + t for t in (b"id", b"will", b"bye", b"user", b"secret"))
    return [
        packets.packet(packets.CONNECT, b"\0\4MQTT\4\xc6\0\x3c" + texts),
        packets.publish("a/b", b"{}", 7) + packets.publish("a/b", bytes(200), 8) + b"\xc0\0",
        packets.packet(packets.SUBSCRIBE, b"\0\1\0\3a/#\1"),
    ]


@_refusing(InputError)
def formula(data):
    """A formula that is accepted reads back from its own text, and runs."""
    monitor = Monitor(data.decode("latin-1"), max_bytes=2**24)
    with suppress(InputError):  # written out, it may be too long
        assert parse(str(monitor.formula)) == monitor.formula
    times_ns = np.arange(len(VALUES)) * SECOND
    monitor.update(times_ns, **dict.fromkeys(monitor.signals, VALUES))
    monitor.finish()


def _formula_seeds():
    return [
        b"(x > 180) -> eventually[0,1h](x <= 180)",
        b"a = abs(x - prev(x)) > 2 * y; historically[1:3min](not a) or (x<1 until[0,2] rise(a))",
        b"G[0,5ms](x == 1 xor once(y >= sqrt(exp(x)))) iff (fall(x>1) since[2,3] next(pow(x,2)<1))",
    ]


@_refusing(InputError)
def shape(data):
    """A shape that is accepted also runs."""
    entry = ShapeEntry("spo2", "1s", "30", data.decode("latin-1"), longest="20s")
    values = np.r_[np.arange(24.0) % 7, VALUES]
    slots, times_ns = np.zeros(len(values), np.int64), np.arange(len(values)) * SECOND
    ShapeMatcher(read_shape(entry, BUILT_IN)).update(Series(slots, times_ns, values))


def _shape_seeds():
    return [
        b"lin(slope > 1/min, up = slope) lin(abs(slope + up) < 0.1 * up, duration <= 3s){1,2}",
        b"(exp(rate in [-1, -0.5], duration <= 5s) | sin(frequency in [0.1, 0.2]))+ lin()? # why",
        b"lin(duration in [2s, 4000ms], a = -last / 2)  (lin(duration == 1s, first >= a))*",
    ]


@_refusing(InputError)
def rules(data):
    """Rules that are accepted can be watched, and their summaries written."""
    rule_set = load_rules([_saved(data, "rules.yaml")], shipped=False)
    assert not Watch(rule_set, BUILT_IN).failures
    for rule in rule_set.rules.values():
        rule.summarise(dict.fromkeys(rule.units, 130.5) | dict(rule.parameters))


def _rule_seeds():
    return [
        b"""version: 1
parameters: {low: 4.0 mmol/L, gap: 4 s}
rules:
  - &low {alert: Low, require: "once[0,15min](glucose >= low)", summary: "{glucose} < {low}"}
  - {<<: *low, alert: Soon, ahead: 30min, confidence: 70 %, foresee: glucose > 9, kind: technical}
  - alert: Pause
    require: beat_gap < gap
    clear: beat_gap < 1
    lasted: beat_gap
    priority: high
    medium_if: [pulse_gap < gap / 2]
""",
        b"""shapes:
  slide: {signal: glucose, every: 5min, tolerance: 8 mg/dL, match: lin(), longest: 1h}
  wide:
    {signal: ecg, every: 10ms, tolerance: 5 %, match: lin(start < 0),
     beats: {before: 50ms, after: 60ms, average: 4}}
rules: [{alert: Shaped, require: not slide and not wide}]
""",
    ]


@_refusing(InputError)
def settings(data):
    load_settings(_saved(data, "settings.yaml"))


def _settings_seeds():
    texts = [
        """version: 1
data_dir: ~/data
listen: "[::1]:1"
max_patients: 10
enrolment: {heart: 120s, glucose: 14d}
signals: {glucose: {stale_after: 15min}, heat: {unit: Cel, stale_after: 1h, watched: no}}
retention: {waveforms: 90d, readings: 730d}
cluster: {lease: 10s, other_nodes: ["b.invalid:1"]}
rules: []
""",
        """alarms: {escalate_after: {high: 2min}, remind_every: 15min, longest_snooze: {low: 1h}}
notifications:
  channels: {a: {webhook: "https://a.invalid/", token: {file: t}, kinds: [technical], timeout: 5s}}
  heartbeat: {url: {env: BEAT}, every: 1min}
fhir: {url: "https://a.invalid/fhir", token_file: t, patient_system: "https://a.invalid/id"}
nightscout: [{url: "https://a.invalid", patient: ann, token_file: t}]
""",
    ]
    own = b"patients: {bed-1: {parameters: {low: 4.4 mmol/L}, packs: [insulin]}}"
    return [own, *(f"{text}shipped_rules: false".encode() for text in texts)]


_TOPICS = [
    f"{wire.IN_TOPICS}p/{signal}/{encoding}"
    for signal in ("ecg", "glucose", "bolus", "ppg")
    for encoding in ("json", "msgpack")
]


@_refusing(wire.Refusal)
def frame(data):
    """The first byte chooses the topic. A frame that is accepted can be sent on."""
    decoded = wire.decode(_TOPICS[sum(data[:1]) % len(_TOPICS)], data[1:])
    assert 0 <= decoded.start_ns <= decoded.end_ns < 2**63
    assert all(_refusing(wire.Refusal)(wire.decode)(*wire.encode(p)) for p in wire.split(decoded))


def _frame_seeds():
    messages = [wire.encode(f, e) for f in (ECG.cut(0, 4), GLUCOSE) for e in ("json", "msgpack")]
    seeds = [bytes([_TOPICS.index(topic)]) + payload for topic, payload in messages]
    return [*seeds, b'\2{"time": "2027-01-02T10:00:00+01:00", "value": "Low", "unit": "mmol/L"}']


@cache
def _models():
    return {m.id: m for m in (read_model(bytes.fromhex(text)) for text in VECTORS["models"])}


def _checked(data):
    """A packet, from its first byte and its content."""
    packet = data[:1] + codec_packets.varint(len(data[1:])) + data[1:]
    return packet + zlib.crc32(packet).to_bytes(4, "little")


def _bare(packet):
    return packet[:1] + codec_packets.unseal(packet)[1].rest()


@_refusing(PacketRefusal)
def codec(data):
    if is_model(packet := _checked(data)):
        read_model(packet)
    else:
        assert len(decode(packet, _models(), max_samples=8_192).waveform.samples) <= 8_192


def _codec_seeds():
    texts = VECTORS["models"] + [vector["packet"] for vector in VECTORS["packets"]]
    return [_bare(bytes.fromhex(text)) for text in texts]


@_refusing(InputError)
def compressed(data):
    """Packets with NEXT between them. The last is what follows the chain in the file's ending."""
    *parts, ending = data.split(NEXT)
    written = list(map(_checked, parts))
    chain = zlib.crc32(b"".join(packet[-4:] for packet in written)).to_bytes(4, "little")
    written.append(codec_packets.seal(codec_packets.Kind.END, chain + ending))
    list(decompress_file(io.BytesIO(MAGIC + b"".join(written)), Summary()))


def _compressed_seeds():
    seeds, floats = [], Waveform("p", "ppg", START_NS, 50.0, np.sqrt(np.arange(12.0)))
    for wave, name in (ECG, "lossless"), (floats, "lossless"), (floats, "wavelet"):
        compress_file([wave], file := io.BytesIO(), name)
        rest, parts = file.getvalue().removeprefix(MAGIC), []
        while rest:
            size = codec_packets.packet_size(rest[:6])
            parts, rest = [*parts, _bare(rest[:size])], rest[size:]
        seeds.append(NEXT.join([*parts[:-1], parts[-1][5:]]))
    return seeds


@_refusing(SealRefusal)
def sealed(data):
    """Nothing opens but what the key's holder sealed."""
    (opener := Opener()).add(KEY)
    opened = opener.open(f"{wire.IN_TOPICS}p/ecg/sealed", data, "device")
    assert opened == wire.encode(ECG.cut(0, 4))


def _sealed_seeds():
    return [Sealer(KEY).seal(*wire.encode(ECG.cut(0, 4)))[1]]


@_refusing(InputError)
def recording(data):
    """Tables, JSON exports and EDF are told apart by their content."""
    summarise(read_recording(_saved(data, "recording.csv")))


def _recording_seeds():
    edf = io.BytesIO()
    write_edf([ECG, GLUCOSE], edf)
    texts = [samples.PLAIN, samples.DEXCOM, samples.LIBRE, samples.LIBRE_GERMAN, samples.CARELINK]
    texts += [samples.DEXCOM_GERMAN, json.dumps(samples.NIGHTSCOUT)]
    waves = samples.apple_watch(), samples.polar(), samples.waveform_table()
    texts += ["".join(wave)[:1_500].rpartition("\n")[0] for wave in waves]
    return [edf.getvalue(), *(text.encode() for text in texts)]


@_refusing(InputError)
def header(data):
    """A WFDB header, beside samples and a segment for it to name."""
    _saved(bytes(range(240)), "r.dat")
    _saved(b"part 1 250 40\nr.dat 16 200/uV 16 0 0 0 0 II\n", "part.hea")
    _saved(b"layout 1 250 0\n~ 0 200/mV 16 0 0 0 0 II\n", "layout.hea")
    summarise(read_recording(_saved(data, "r.hea")))


def _header_seeds():
    return [
        b"r 2 250 20 10:00:00.5 02/01/2025\nr.dat 16x2 200(3)/mV 16 0 0 0 0 II\n"
        b"r.dat 16 1/NU 16 0 0 0 0 PLETH\n# comment\n",
        b"r 1 360\nr.dat 212+6 200 11 1024\n",
        b"r/2 1 250 80\npart 40\npart 40\n",
        b"r/4 1 250 100 1:2:3\nlayout 0\npart 40\n~ 20\npart 40\n",
    ]


def upload(data):
    """What Nightscout's uploaders post, as entries and as treatments. It is stored and echoed."""
    try:
        given = documents.decode(data)
    except ValueError:
        return False
    treatments = [found for one in given if (found := documents.treatment(one, START_NS))]
    ids = [documents.identify(one, item_time_ns(one)) for one in given]
    msgspec.json.encode([given, ids, treatments])
    for items in given, [one.document for one in treatments]:
        for readings in nightscout_readings(items, "p", Notes()):
            assert NEVER < readings.start_ns <= readings.end_ns < 2**63
    return True


def _upload_seeds():
    at = {"created_at": "2025-01-02T10:00:00+01:00", "utcOffset": 60}
    treatments = [
        at | {"eventType": "Meal Bolus", "insulin": 2.5, "carbs": "30", "_id": "a" * 24},
        at | {"eventType": "Temp Basal", "absolute": 0.4, "duration": 30, "syncIdentifier": "s"},
        {"eventType": "BG Check", "glucose": 5.5, "units": "mmol", "glucoseType": "Finger"},
        at | {"insulinInjections": '[{"insulin": "Lantus", "units": 9}]', "insulin": 9},
    ]
    return [json.dumps(one).encode() for one in (samples.NIGHTSCOUT, treatments, treatments[0])]


@_refusing(InputError)
def network(data):
    onnx_subject(_saved(data, "net.onnx"), _saved(DESCRIPTION.encode(), "net.yaml"))


def _network_seeds():
    deep = (
        "a = Relu(x)\n b = Transpose<perm=[1,0]>(w)\n c = MatMul(a, b)\n"
        "d = LeakyRelu<alpha=0.1>(c)\n e = Reshape(d, row)\n y = Max(e, least)"
    )
    folder = Path(_folder().name)
    return [write(folder, body, row=[1, 2])[0].read_bytes() for body in (LINEAR, deep)]


class Target(NamedTuple):
    run: object
    seeds: object


TARGETS = {
    "mqtt": Target(mqtt, _mqtt_seeds),
    "formula": Target(formula, _formula_seeds),
    "shape": Target(shape, _shape_seeds),
    "rules": Target(rules, _rule_seeds),
    "settings": Target(settings, _settings_seeds),
    "frame": Target(frame, _frame_seeds),
    "codec": Target(codec, _codec_seeds),
    "compressed": Target(compressed, _compressed_seeds),
    "sealed": Target(sealed, _sealed_seeds),
    "recording": Target(recording, _recording_seeds),
    "header": Target(header, _header_seeds),
    "upload": Target(upload, _upload_seeds),
    "network": Target(network, _network_seeds),
}
