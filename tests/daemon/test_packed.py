"""`packed` messages, on a real daemon."""

import asyncio
import json
import signal
import time
from itertools import groupby

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.daemon.running import until
from vitalward.cli import app
from vitalward.compression import CODECS, decode
from vitalward.compression.codecs import encode, find_beats, learn_model
from vitalward.daemon.decoding import Decoder
from vitalward.daemon.metrics import Metrics
from vitalward.sensor import Sensor, parse_url
from vitalward.sensor.compressing import CompressingSensor
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.times import FOREVER, NEVER, SECOND
from vitalward.signals.wire import Refusal
from vitalward.simulator import VirtualPatient
from vitalward.simulator.script import Event
from vitalward.store import codecs, log, samples


def heart(patient, seconds, *events, ago_s=0):
    """An ECG that ended `ago_s` ago."""
    start_ns = (time.time_ns() // SECOND - seconds - ago_s) * SECOND
    script = [Event(kind, at_s * SECOND, for_s * SECOND) for kind, at_s, for_s in events]
    person = VirtualPatient(patient, 1, start_ns, script, signals=["ecg"])
    return person.frames(start_ns + seconds * SECOND)[0]


def pieces(frame, seconds):
    step = int(seconds * frame.rate_hz)
    return [frame.cut(first, first + step) for first in range(0, len(frame.samples), step)]


def command(daemon, *words):
    result = CliRunner().invoke(app, [*words, "--data-dir", str(daemon.data_dir)])
    assert result.exit_code == 0, result.exception
    return result.stdout


def allow(daemon, codecs_by_username):
    for username, codec in codecs_by_username.items():
        if codec != "lossless":
            command(daemon, "codec", "allow", username, codec)
    time.sleep(1.1)


def stored(daemon, patient):
    with daemon.database.read() as connection:
        tail = log.tail(connection, patient)
        return samples.read(connection, patient, "ecg", NEVER, FOREVER, tail)


class Device:
    def __init__(self, daemon, patient, codec=None):
        self.client, self._topic = daemon.device(patient), f"vitalward/in/{patient}/ecg/packed"
        if codec:
            allow(daemon, {self.client.username: codec})

    def send(self, *packets):
        for packet in packets:
            self.client.publish(self._topic, packet)
        self.client.flush()

    def hears(self, kind, **fields):
        """Waits for such a notice, and takes it."""
        wanted = {"type": kind, **fields}.items()
        notice = until(lambda: [n for n in self.client.heard if wanted <= n.items()], 20)[0]
        self.client.heard.remove(notice)
        return notice


def packed(frame, codec, model=None):
    return encode(frame, codec, model=model, near=find_beats(frame)).packet


def model_of(frame, codec="model", prdn=9):
    return learn_model(frame, find_beats(frame), codec, prdn)


def test_asystole_alarms_within_ten_seconds_of_the_last_beat_by_every_codec(daemon, monkeypatch):
    """Time is the signal that the sensor has had. The stop falls at each place in a packet."""
    monkeypatch.setattr("vitalward.sensor.compressing.FLUSH_AFTER_S", 3_600)
    cases = {f"{codec}{n}": (codec, 76 + n) for codec in CODECS for n in range(4)}
    addresses = {patient: parse_url(daemon.device_url(patient)) for patient in cases}
    allow(daemon, {addresses[patient].username: codec for patient, (codec, _) in cases.items()})

    def alarmed():
        return {alert.patient for alert in daemon.alerts("Asystole")}

    async def wear(patient, codec, stop_s):
        ecg = heart(patient, 92, ("asystole", stop_s, 20))
        last_beat_ns = ecg.times_ns[find_beats(ecg)[-1]]
        async with CompressingSensor(addresses[patient], {"ecg": codec}) as sensor:
            for n, second in enumerate(pieces(ecg, 1)):
                if second.end_ns > last_beat_ns + 10 * SECOND:
                    break
                await sensor.publish(second)
                if n > 60:
                    await Sensor.flush(sensor)  # which does not pack what is waiting
            # A packet past a batch's budget is acknowledged before it is decoded.
            await asyncio.to_thread(until, lambda: patient in alarmed())
        assert not sensor.refused

    async def ward():
        await asyncio.gather(*(wear(patient, *case) for patient, case in cases.items()))

    asyncio.run(ward())
    for codec in CODECS:
        label = "" if codec == "lossless" else codec
        assert label in {frame.codec for frame in stored(daemon, f"{codec}0")}
        assert daemon.metric("packet_ratio", codec=codec) > 1.5
    errors = (daemon.metric(f"packet_prdn_percent_{x}", codec="model") for x in ("sum", "count"))
    assert 1 < next(errors) / next(errors) <= 9.1


def test_samples_leave_soon_after_frames_stop(daemon):
    ecg = heart("stops", 2)

    async def wear():
        address = parse_url(daemon.device_url("stops"))
        async with CompressingSensor(address, {"ecg": "lossless"}) as sensor:
            await sensor.publish(ecg)
            return await asyncio.to_thread(until, lambda: stored(daemon, "stops"), 20)

    assert asyncio.run(wear())[0].samples.tolist() == ecg.samples.tolist()


def test_a_sensor_that_may_not_be_lossy_falls_back_to_lossless(daemon):
    ecg = heart("falls", 16)

    async def wear():
        address = parse_url(daemon.device_url("falls"))
        async with CompressingSensor(address, {"ecg": "model"}) as sensor:
            for second in pieces(ecg, 1):
                await sensor.publish(second)
                await Sensor.flush(sensor)
        return sensor

    sensor = asyncio.run(wear())
    assert sensor.refused == 1
    assert "vitalward codec allow" in sensor.last_refusal.detail
    kept = np.concatenate([frame.samples for frame in stored(daemon, "falls")])
    assert len(kept) >= 12 * ecg.rate_hz
    assert kept.tolist() == ecg.samples[-len(kept) :].tolist()


def test_only_the_codecs_that_the_operator_allows_are_taken(daemon):
    device, parts = Device(daemon, "grants", "model"), pieces(heart("grants", 12), 4)
    listed = json.loads(command(daemon, "codec", "list", "--format", "json"))["devices"]
    assert {"device": device.client.username, "patient": "grants", "codecs": ["model"]} in listed
    device.send(packed(parts[0], "wavelet"), packed(parts[1], "cs"))
    device.hears("send_exact", signal="ecg")
    command(daemon, "codec", "deny", device.client.username)
    time.sleep(1.1)
    device.send(packed(parts[1], "wavelet"), packed(parts[2], "lossless"))
    device.hears("send_exact", signal="ecg")
    kept = [(frame.start_ns, frame.codec) for frame in stored(daemon, "grants")]
    assert kept == [(parts[0].start_ns, "wavelet"), (parts[2].start_ns, "")]


def test_a_lost_or_damaged_packet_costs_only_itself(daemon):
    device, ecg = Device(daemon, "lossy", "model"), heart("lossy", 60)
    model = model_of(ecg)
    packets = [packed(part, "model", model) for part in pieces(ecg, 4)]
    device.send(packets[0])
    device.hears("resend_model", signal="ecg")
    device.send(model.packet)
    device.hears("model", signal="ecg", model=f"{model.id:08x}")
    damaged = [packets[3][:-1], packets[4][:9] + b"?" + packets[4][10:], b"", b"\xff" * 99]
    device.send(packets[1], *damaged, *packets[5:])
    for _ in damaged:
        device.hears("resend_model", signal="ecg")
    until(lambda: not daemon.metric("packets_waiting"))
    wanted = [decode(packet, {model.id: model}).waveform for packet in (packets[1], *packets[5:])]
    for kept, sent in zip(stored(daemon, "lossy"), wanted, strict=True):
        assert (kept.start_ns, kept.samples.tolist()) == (sent.start_ns, sent.samples.tolist())


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("value", {"rate_hz": 20_000.0}),
        ("value", {"gain": 1e20}),
        ("time", {"start_ns": -SECOND}),
        ("oversized", {"samples": np.zeros(70_000, np.int16)}),
    ],
)
def test_a_decoded_frame_has_the_limits_of_any_other(daemon, reason, change):
    device = Device(daemon, "limits")
    device.send(encode(replace(heart("limits", 1), **change), "lossless").packet)
    device.hears("refusal", reason=reason)
    assert not stored(daemon, "limits")


def test_unexplained_beats_raise_an_alert_and_ask_for_the_full_rate(daemon):
    device, ecg = (
        Device(daemon, "odd", "gencs"),
        heart("odd", 112, ("ventricular-fibrillation", 65, 7)),
    )
    parts = pieces(ecg, 4)
    model = model_of(ecg.cut(0, int(60 * ecg.rate_hz)), "gencs")
    device.send(model.packet, packed(parts[17], "gencs", model))
    device.hears("send_full_rate", signal="ecg")

    def own():
        return [alert for alert in daemon.alerts("BeatsUnexplained") if alert.patient == "odd"]

    assert until(own)[0].resolved_ns is None
    assert np.isnan(stored(daemon, "odd")[0].values).any()
    device.send(*(packed(part, "wavelet") for part in parts[18:]))
    until(lambda: own()[0].resolved_ns)


def test_a_sensor_obeys_the_replies_so_that_fibrillation_alarms_through_gencs(daemon):
    address = parse_url(daemon.device_url("obeys"))
    allow(daemon, {address.username: "gencs"})
    ecg, heard = heart("obeys", 110, ("ventricular-fibrillation", 85, 25)), []

    async def wear():
        options = {"analogue": True, "on_notice": heard.append}
        async with CompressingSensor(address, {"ecg": "gencs"}, **options) as sensor:
            for n, second in enumerate(pieces(ecg, 1)):
                await sensor.publish(second)
                if n == 70:
                    await sensor.send("vitalward/in/obeys/ecg/packed", b"damaged")
                if n > 60:
                    await Sensor.flush(sensor)
                    await asyncio.sleep(0.02)

    asyncio.run(wear())
    replies = [notice.type for notice in heard if notice.signal]
    assert replies[:4] == ["model", "resend_model", "model", "send_full_rate"]
    used = [codec for codec, _ in groupby(frame.codec for frame in stored(daemon, "obeys"))]
    assert used[:5] == ["wavelet", "gencs", "wavelet", "gencs", "wavelet"]
    assert "obeys" in {alert.patient for alert in daemon.alerts("VentricularFibrillation")}


def test_the_simulator_packs_its_ecg_once_it_is_allowed_to(daemon, vitalward):
    url = daemon.device_url("simulated")
    words = "simulate", "--patient", "simulated", "--to", url, "--duration", "2s", "--codec", "cs"
    assert "vitalward codec allow" in vitalward(*words, status=2).stderr
    allow(daemon, {parse_url(url).username: "cs"})
    vitalward(*words)
    assert {frame.codec for frame in stored(daemon, "simulated")} == {"wavelet"}


def test_a_sender_that_a_broker_does_not_name_may_be_only_lossless(daemon):
    decoder, ecg = Decoder(daemon.database, BUILT_IN, None, Metrics()), heart("unnamed", 4)
    arguments = {"stream": ("unnamed", "ecg"), "device": None, "reply": lambda *_, **__: None}
    decoder.check(packet=packed(ecg, "lossless"), **arguments)
    with pytest.raises(Refusal, match="only a sealed message"):
        decoder.check(packet=packed(ecg, "wavelet"), **arguments)


def test_exports_and_charts_say_what_is_reconstructed(daemon, tmp_path):
    device, parts = Device(daemon, "shown", "wavelet"), pieces(heart("shown", 8), 4)
    device.send(packed(parts[0], "lossless"), packed(parts[1], "wavelet"))
    header, *rows = command(daemon, "export", "shown", "--signal", "ecg").splitlines()
    assert header == "time,value,signal,unit,rate_hz,reconstructed"
    assert [row.split(",")[-1] for row in rows] == [""] * 1_000 + ["wavelet"] * 1_000
    command(daemon, "export", "shown", "--format", "edf", "-o", str(tmp_path / "shown.edf"))
    assert b"\x14reconstructed:ecg:wavelet 1\x14" in (tmp_path / "shown.edf").read_bytes()
    _, text = daemon.request("/api/patients/shown/signals/ecg", token=daemon.token("charts"))
    assert [stretch["codec"] for stretch in json.loads(text)["reconstructed"]] == ["wavelet"]


def test_models_and_waiting_packets_survive_a_crash_and_a_failed_read(daemon):
    device, ecg = Device(daemon, "crash", "model"), heart("crash", 60, ago_s=6_000)
    models = [model_of(ecg, prdn=prdn) for prdn in range(4, 10)]
    for model in models:
        device.send(model.packet)
        device.hears("model", model=f"{model.id:08x}")
    minutes = [replace(ecg, start_ns=ecg.start_ns + n * 60 * SECOND) for n in range(100)]
    near = find_beats(ecg)
    device.send(*[encode(one, "model", model=models[-1], near=near).packet for one in minutes])
    daemon.stop(signal.SIGKILL)
    with daemon.database.read() as connection:
        assert codecs.count_waiting(connection)[("crash", "ecg")] > 10
        assert set(codecs.models(connection, ("crash", "ecg"))) == {m.packet for m in models[-4:]}
    with daemon.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE beat_models RENAME COLUMN packet TO hidden")
    earlier_log = daemon.log
    daemon.start()
    until(lambda: daemon.alerts("MonitoringImpaired"))
    with daemon.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE beat_models RENAME COLUMN hidden TO packet")
    until(lambda: not daemon.metric("packets_waiting"))
    kept = [(frame.start_ns, frame.codec) for frame in stored(daemon, "crash")]
    assert kept == [(one.start_ns, "model") for one in minutes]
    assert "no such column" in daemon.log
    (daemon.folder / "log").write_text(earlier_log)  # without the traceback that was provoked
