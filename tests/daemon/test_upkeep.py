"""Operations on a daemon that is running, and a daemon that runs on what they made."""

import re
import socket
import time

import numpy as np

from tests.daemon.mqtt.rig import connect
from tests.daemon.running import until
from tests.daemon.scenario import one_second_frames
from tests.store.operations.stocked import command
from vitalward.daemon.mqtt import packets
from vitalward.security.keys import DeviceKey, Grant
from vitalward.security.sealing import Sealer
from vitalward.sensor import parse_url
from vitalward.signals import wire
from vitalward.signals.frames import Readings
from vitalward.signals.times import DAY, MINUTE, SECOND
from vitalward.store import keys, samples


def low(patient):
    return [Readings(patient, "glucose", np.array([time.time_ns()]), np.array([45.0]))]


def loaded_kernels(output):
    return set(re.findall(r"data (?:loaded from|saved to) '(.+)'", output))


def pair(daemon, patient):
    """Before the daemon starts. Gives a device's address, and three sealed readings of SpO2."""
    url = daemon.device_url(patient)
    key = DeviceKey(Grant(parse_url(url).username, patient, ("spo2",)), bytes(range(32)))
    with daemon.database.write() as connection:
        key_file = keys.adopt_key_file(connection, daemon.data_dir, None)
        keys.add(connection, key_file, key, "secret", 1)
    times_ns, sealer = time.time_ns() + np.arange(3) * SECOND, Sealer(key)
    readings = Readings(patient, "spo2", times_ns, np.array([95.0, 96.0, 97.0]))
    return url, [sealer.seal(*wire.encode(readings.cut(n, n + 1))) for n in range(3)]


def send_sealed(daemon, url, messages):
    address = parse_url(url)
    login = f"{address.username}:{address.password}"
    device = daemon.connect(f"mqtt://{login}@127.0.0.1:{daemon.mqtt_port}", "vitalward/out/ada/+")
    for message in messages:
        device.publish(*message)
    device.flush()


def test_a_backup_of_a_running_daemon_restores_and_an_erasure_spares_the_others(start, tmp_path):
    old = start("old")
    url, sealed = pair(old, "ada")
    with old:
        send_sealed(old, url, sealed[:1])
        old.device("Zelda_Quill").send(low("Zelda_Quill")).flush()
        with old.database.write() as connection:
            ages_ns = np.array([40, 20, 0]) * DAY
            trend = Readings("ada", "heart_rate", time.time_ns() - ages_ns, ages_ns / DAY)
            samples.add(connection, [trend])
        command(old.data_dir, "backup", tmp_path / "backup")
        send_sealed(old, url, sealed[1:2])

    command(tmp_path / "new/data", "restore", tmp_path / "backup")
    with start("new", settings="retention: {readings: 30d}") as new:
        # The sensor's counter has gone on since the backup, and it sends one frame again.
        send_sealed(new, url, [sealed[2], sealed[0]])
        assert new.samples("ada", "spo2")[1].tolist() == [95, 97]
        assert not new.metric("messages_refused_total")
        until(lambda: new.metric("rows_expired_total"))
        assert new.samples("ada", "heart_rate")[1].tolist() == [20, 0]

        token, bob = new.token(), new.device("bob")
        assert "Zelda_Quill" in new.request("/api/alerts", token=token)[1]
        assert command(new.data_dir, "erase", "Zelda_Quill", "--yes").exit_code == 0
        bob.send(low("bob")).flush()
        for path in ("/api/alerts", "/api/patients"):
            until(lambda: "bob" in new.request(path, token=token)[1])  # noqa: B023
            assert "Zelda_Quill" not in new.request(path, token=token)[1]
        assert new.process.poll() is None and new.metric("patients") == 2
        assert command(new.data_dir, "audit", "verify").exit_code == 0
        assert new.stop() == 0
        held = b"".join(path.read_bytes() for path in new.data_dir.iterdir())
        assert b"bob" in held and b"Zelda_Quill" not in held and "Zelda_Quill" not in new.log


def test_without_its_key_file_a_daemon_monitors_all_but_the_sealed_devices(start):
    daemon = start()
    url, _ = pair(daemon, "ada")
    (daemon.data_dir / "vitalward.key").unlink()
    with daemon:
        daemon.device("bob").send(low("bob")).flush()
        assert daemon.alerts("GlucoseUrgentLow")
        until(lambda: daemon.alerts("MonitoringImpaired"))
        # Told to try later, the sealed device keeps its data. Nobody else may speak for it.
        address = parse_url(url)
        with socket.create_connection((address.host, address.port)) as sock:
            sock.sendall(connect(address.username, address.password))
            assert sock.recv(4) == packets.connack(packets.Answer.UNAVAILABLE)
        daemon.device("ada").publish("vitalward/in/ada/spo2/json", {"time": 1, "value": 99})
        until(lambda: daemon.alerts("UnsealedFrames"))


def test_after_the_warm_up_the_daemon_needs_no_other_kernel(start, vitalward, monkeypatch, capfd):
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    warmed = loaded_kernels(vitalward("warm-up").stdout)
    frames = one_second_frames(0, time.time_ns() - 5 * MINUTE, 4 * MINUTE)
    with start() as daemon:
        daemon.device("p0").send(frames[:100] + frames[120:] + frames[100:120]).flush()
        daemon.settle()
        assert daemon.alerts("Asystole")
        assert daemon.stop() == 0
    needed = loaded_kernels(capfd.readouterr().out)
    assert needed and needed <= warmed
