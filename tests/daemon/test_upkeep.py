"""Operations on a daemon that is running, and a daemon that runs on what they made."""

import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from tests.daemon.mqtt.rig import connect
from tests.daemon.nightscout.site import MockSite, now_ms
from tests.daemon.running import until
from tests.daemon.scenario import one_second_frames
from tests.daemon.web.api import Api, glucose
from tests.store.operations.stocked import GONE, command, contents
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


def test_a_backup_of_a_running_daemon_restores_with_what_was_only_in_the_log(start, tmp_path):
    old = start("old")
    url, sealed = pair(old, "ada")
    with old:
        send_sealed(old, url, sealed[:1])
        old.device("bob").send(low("bob")).flush()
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
        assert new.samples("bob", "glucose")[1].tolist() == [45]
        assert "GlucoseUrgentLow" in new.request("/api/alerts", token=new.token())[1]


def test_an_erasure_leaves_nothing_of_a_patient_who_is_sending_and_stops_nobody_else(start):
    with MockSite() as site:
        site.entry(now_ms() - 60_000, 110)
        daemon = start(settings=f"nightscout: [{{url: '{site.url}', patient: {GONE}, every: 1s}}]")
        with daemon:
            api = Api(daemon, "nurse", "admin")
            device, bob = daemon.device(GONE), daemon.device("bob")
            device.send(low(GONE)).flush()
            bob.send(low("bob")).flush()
            own = api.alert("bob", "GlucoseUrgentLow")
            api(f"patients/{GONE}/limits", {"limits": {"high": "240 mg/dL"}}, method="PATCH")

            with ThreadPoolExecutor(1) as pool:
                erasing = pool.submit(command, daemon.data_dir, "erase", GONE, "--yes")
                while not wait([erasing], 0.02).done:
                    device.send(low(GONE))
            assert erasing.result().exit_code == 0
            device.close()
            site.entry(now_ms(), 111)

            # bob has another slot now, and still his own connection and his own episode.
            bob.send(low("bob")).flush()
            until(lambda: daemon.request("/api/patients", token=api.token)[0] == 200)
            assert [row["patient"] for row in api("patients")["patients"]] == ["bob"]
            assert [alert["id"] for alert in api("alerts?rule=GlucoseUrgentLow")["alerts"]] == [
                own["id"]
            ]
            assert not api("system")["nightscout"]
            assert daemon.log.count("vitalward is monitoring") == 1
            assert command(daemon.data_dir, "audit", "verify").exit_code == 0
            assert GONE not in str(contents(daemon.data_dir)) + daemon.log
            held = b"".join(path.read_bytes() for path in daemon.data_dir.iterdir())
            assert b"bob" in held and GONE.encode() not in held

            # The next patient of that name has neither the old one's past nor their limits.
            high = glucose(GONE, [200] * 40, step_ns=5 * MINUTE)
            daemon.device(GONE).send([high]).flush()
            assert any(a.patient == GONE and "High" in a.rule for a in daemon.alerts())
            assert set(daemon.samples(GONE, "glucose")[1]) == {200}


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
