import asyncio
import signal
import time

import numpy as np
import pytest

from benchmarks.traffic import log_in
from tests.daemon.keys.devices import Oximeter, ask, command, outcome, provision
from tests.daemon.mqtt.mosquitto import Mosquitto
from tests.daemon.running import until
from tests.security.ends import RATE_HZ, body
from vitalward.compression import Encoder
from vitalward.daemon.keys.refusals import QUIET_NS, Refusals
from vitalward.security.sealing import Sealer
from vitalward.sensor import Sensor, parse_url
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.times import HOUR, MINUTE, format_time
from vitalward.store.accounts import api_secret_header, new_secret


def stored(daemon, patient):
    return [value for value in daemon.samples(patient, "spo2")[1].tolist() if value != 99]


def alerts_of(daemon, patient, rule):
    return [alert for alert in daemon.alerts(rule) if alert.patient == patient]


def cause_of(daemon, send):
    """The sender always hears the same, and the operator's count gives the cause."""
    causes = "unknown_key", "revoked", "moved", "device", "forged", "reused", "unsealed"
    before = {cause: daemon.metric("seals_refused_total", cause=cause) for cause in causes}
    [refusal] = send()
    assert refusal["reason"] == "unauthorised"
    assert refusal["detail"] == "the frame was not accepted: ask the operator why"
    [cause] = [c for c in causes if daemon.metric("seals_refused_total", cause=c) > before[c]]
    return cause


def test_a_redelivery_is_a_duplicate_and_a_reused_counter_is_refused(daemon):
    device = Oximeter(daemon, "again")
    message, duplicates = device.sealed(97), daemon.metric("frames_duplicate_total")
    assert device.send(*message) == device.send(*message) == []
    assert daemon.metric("frames_duplicate_total") == duplicates + 1
    device.sealer._counter -= 1
    assert cause_of(daemon, lambda: device.send(*device.sealed(95))) == "reused"
    assert stored(daemon, "again") == [97]


def test_a_frame_cannot_be_altered_moved_or_sent_by_another(daemon):
    ada, bob = Oximeter(daemon, "ada"), Oximeter(daemon, "bob")
    topic, payload = ada.sealed(97)
    assert cause_of(daemon, lambda: bob.send(topic.replace("ada", "bob"), payload)) == "moved"
    assert cause_of(daemon, lambda: ada.send(topic, payload[:-1] + b"ab")) == "forged"
    assert cause_of(daemon, lambda: ada.send(topic, payload, daemon.device("ada"))) == "device"
    assert ada.send(topic, payload) == []
    assert (stored(daemon, "ada"), stored(daemon, "bob")) == ([97], [])
    assert len(alerts_of(daemon, "ada", "SealedFramesRefused")) == 1


def test_a_downgrade_to_unsealed_frames_is_refused_with_one_alert(daemon):
    device = Oximeter(daemon, "down")
    assert cause_of(daemon, lambda: device.send(*device.plain(96))) == "unsealed"
    for _ in range(5):
        assert device.send(*device.plain(96))
        assert not device.send(*device.sealed(97))
    assert device.send("vitalward/in/down/spo2/packed", b"packet")[0]["reason"] == "unauthorised"
    [alert] = alerts_of(daemon, "down", "UnsealedFrames")
    assert (alert.kind, alert.signals, alert.resolved_ns) == ("integrity", ("spo2",), None)
    assert stored(daemon, "down") == [97] * 5


def test_an_upload_cannot_go_round_a_key(daemon):
    url, _ = provision(daemon, "upload", "glucose", "bolus")
    headers = {"api-secret": api_secret_header(parse_url(url).password)}
    entry = [{"type": "sgv", "sgv": 100, "date": time.time_ns() // 10**6}]
    until(lambda: daemon.request("/api/v1/entries", body=entry, headers=headers)[0] != 200)
    status, answer = daemon.request("/api/v1/entries", body=entry, headers=headers)
    assert (status, "glucose has a key" in answer) == (400, True)
    assert until(lambda: alerts_of(daemon, "upload", "UnsealedFrames"))

    def treat(minutes_ago, **amounts):
        treatment = {"created_at": format_time(time.time_ns() - minutes_ago * MINUTE), **amounts}
        return daemon.request("/api/v1/treatments", body=[treatment], headers=headers)[0]

    assert (treat(2, insulin=3, carbs=40), treat(1, carbs=15)) == (400, 200)
    assert daemon.samples("upload", "carbs")[1].tolist() == [40, 15]


@pytest.mark.parametrize("signals", [("ecg",), ("ecg", "abp")], ids=["taken", "refused"])
def test_an_unsealed_heartbeat_ends_a_window_though_it_is_held_back_or_refused(daemon, signals):
    patient = f"bare-{len(signals)}"
    provision(daemon, patient, *signals)
    client = daemon.device(patient)
    time.sleep(1)

    def send():
        frame = {"time": time.time_ns() // 10**6 - 1_000, "rate_hz": 125, "samples": [90] * 125}
        client.publish(f"vitalward/in/{patient}/abp/json", frame)
        client.flush()

    send()
    window, _ = ask(daemon, daemon.device_url(patient), "heartbeat", "ppg")
    if "abp" in signals:
        time.sleep(1.5)
        send()
    assert outcome(daemon, window) == "exposed"


def test_a_refusal_alert_lasts_until_the_refusals_have_stopped():
    refusals = Refusals([], 0)
    refusals.note("p", "ecg", "unsealed", 1)
    [raised] = refusals.take(1)
    refusals.note("p", "ecg", "unsealed", QUIET_NS)
    assert refusals.take(2 * QUIET_NS - 1) == []
    [ended] = Refusals([raised], QUIET_NS).take(2 * QUIET_NS)  # after a restart
    assert (ended.id, ended.resolved_ns) == (raised.id, 2 * QUIET_NS)


@pytest.mark.parametrize("what", ["key", "device"])
def test_revoking_applies_at_once_and_only_forgetting_reopens_the_signal(daemon, what):
    device, other = Oximeter(daemon, f"gone-{what}"), daemon.device(f"gone-{what}")
    assert command(daemon, what, "revoke", device.name).exit_code == 0
    before = daemon.metric("seals_refused_total", cause="revoked")
    until(
        lambda: (
            device.send(*device.sealed(97), other)
            and daemon.metric("seals_refused_total", cause="revoked") > before
        )
    )
    assert cause_of(daemon, lambda: device.send(*device.plain(96), other)) == "unsealed"
    assert "revoked" in command(daemon, "key", "list").stdout
    command(daemon, "key", "forget", device.name)
    until(lambda: not device.send(*device.plain(95), other))
    assert stored(daemon, f"gone-{what}") == [95]


def test_a_flood_of_wrong_logins_is_limited_and_locks_nobody_out(daemon):
    url = daemon.device_url("neighbour")
    while not daemon.metric("logins_limited_total"):
        with pytest.raises(AssertionError):
            log_in(url.replace(parse_url(url).password, new_secret()), "p").close()
        assert daemon.metric("messages_refused_total", reason="login") < 200
    log_in(url, "p").close()


def test_a_backlog_of_sealed_packets_is_all_decoded(daemon):
    url, key = provision(daemon, "packed", "ecg")
    samples = np.tile(np.rint(body(1)["ecg"] * 1_000).astype(np.int16), 8)
    whole = Waveform("packed", "ecg", time.time_ns() - HOUR, RATE_HZ, samples, 0.001)
    encoder, step = Encoder("lossless", 9.0), 4 * RATE_HZ
    pieces = [whole.cut(first, first + step) for first in range(0, len(samples), step)]
    packets = [packet for piece in pieces for packet in encoder.feed(piece)] + encoder.flush()
    client, sealer = daemon.connect(url, "vitalward/out/packed/+"), Sealer(key)
    time.sleep(2)
    for packet in packets:
        client.publish(*sealer.seal("vitalward/in/packed/ecg/packed", packet))
    client.flush()
    until(lambda: not daemon.metric("packets_waiting"))
    assert len(daemon.samples("packed", "ecg")[1]) == len(samples)
    assert not alerts_of(daemon, "packed", "UnsealedFrames")


def test_a_kill_loses_nothing_and_an_old_frame_stays_refused(daemon):
    device = Oximeter(daemon, "killed")
    old = device.sealed(98)
    for message in (old, *(device.sealed(97) for _ in range(600))):
        device.client.publish(*message)
    device.client.flush()
    time.sleep(2)  # its replay record is saved
    for _ in range(1_000):
        device.client.publish(*device.sealed(96))
    until(lambda: len(device.client.acknowledged) > 650)
    daemon.stop(signal.SIGKILL)
    daemon.start()
    device.client.flush()
    assert stored(daemon, "killed") == [98] + [97] * 600 + [96] * 1_000
    assert not alerts_of(daemon, "killed", "SealedFramesRefused")
    assert cause_of(daemon, lambda: device.send(*old)) == "reused"
    device.sealer = Sealer(device.key)  # the sensor restarts too
    assert device.send(*device.sealed(95)) == []

    held = b"".join(path.read_bytes() for path in daemon.data_dir.glob("*.sqlite3*"))
    assert device.key.secret not in held
    assert (daemon.data_dir / "vitalward.key").stat().st_mode & 0o777 == 0o600
    verified = command(daemon, "audit", "verify")
    assert verified.exit_code == 0, verified.output
    listed = command(daemon, "audit", "list").stdout
    assert all(what in listed for what in ("rules changed", "device added", "alert"))


def test_a_broker_carries_a_pairing_and_sealed_frames(start, tmp_path, free_port, program):
    with (
        Mosquitto(tmp_path, free_port(), program) as broker,
        start(broker=broker.url(), settings="key_file: apart/key") as daemon,
    ):
        assert (daemon.folder / "apart/key").exists()
        window, code = ask(daemon, daemon.device_url("ada"), "secret", "spo2")
        address = parse_url(f"{broker.url('ada')}?key={tmp_path}/sensor.key&pair={code}")
        reading = Readings("ada", "spo2", np.array([time.time_ns()]), np.array([97.0]))

        async def wear():
            async with Sensor(address) as sensor:
                await sensor.publish(reading)

        asyncio.run(wear())
        assert outcome(daemon, window) == "paired"
        until(lambda: daemon.metric("frames_total"))
        client = daemon.connect(broker.url("ada"), "vitalward/out/ada/+")
        client.publish("vitalward/in/ada/spo2/json", {"time": 1, "value": 50})
        assert until(lambda: daemon.alerts("UnsealedFrames"))
        assert stored(daemon, "ada") == [97]

        daemon.stop()
        (daemon.folder / "apart/key").unlink()
        with pytest.raises(AssertionError, match="key file cannot be read"):
            daemon.start()
        assert command(daemon, "key", "reset", "--yes").exit_code == 0
        daemon.start()
        assert "revoked" in command(daemon, "key", "list").stdout
        assert command(daemon, "audit", "verify").exit_code == 0
        until(lambda: "rules changed" in command(daemon, "audit", "list").stdout)
