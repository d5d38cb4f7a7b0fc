"""Starting, reloading, running out of disk, and stopping."""

import resource
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tests.daemon.running import until
from tests.daemon.test_intake import heard, now_ns, send
from tests.daemon.web import api as web_api
from vitalward.signals.times import MINUTE, SECOND
from vitalward.store import log
from vitalward.store.database import FILE_NAME

RULE = """version: 1
rules:
  - alert: {name}
    require: {formula}
    kind: physiological
    priority: low
    summary: Glucose is over the study's limit
"""
FAILS_ONCE = """
from pathlib import Path
from vitalward import cli
from vitalward.daemon import journal

def write(connection, writes, write=journal.write, marker=Path({marker!r})):
    if writes.entry and not marker.exists():
        marker.touch()
        raise MemoryError
    return write(connection, writes)

journal.write = write
cli.main()
"""


def test_a_reload_adds_rules_and_a_bad_file_leaves_the_old_ones_running(start):
    daemon = start(settings="rules: [mine.yaml]")
    rules = daemon.folder / "mine.yaml"
    rules.write_text(RULE.format(name="First", formula="glucose < 300"))
    with daemon:
        nurse, device, at_ns = daemon.subscriber(), daemon.device("p"), now_ns()
        rules.write_text(RULE.format(name="Second", formula="glucose < 120"))
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: daemon.metric("reloads_total", result="success"))
        rules.write_text(RULE.format(name="Third", formula="glucose <"))
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: daemon.metric("reloads_total", result="failure"))
        assert "mine.yaml:4" in daemon.log
        send(device, "p", (at_ns - SECOND, 130), (at_ns, 45))
        until(lambda: heard(nurse, "p", "Second") and heard(nurse, "p", "GlucoseUrgentLow"))


def test_a_graceful_stop_empties_the_log_and_an_episode_continues_after_it(start):
    with start() as daemon:
        device, at_ns = daemon.device("p"), now_ns()
        send(device, "p", (at_ns - 30 * MINUTE, 45))
        assert daemon.stop() == 0
        with daemon.database.read() as connection:
            assert not list(log.entries(connection))
        daemon.start()
        send(device, "p", (at_ns - 25 * MINUTE, 44))
        send(device, "p", *((at_ns - minutes * MINUTE, 100) for minutes in range(20, -1, -5)))
        [alert] = daemon.alerts("GlucoseUrgentLow")
        assert alert.onset_ns == at_ns - 30 * MINUTE
        assert alert.resolved_ns


def test_state_that_does_not_fit_is_rebuilt_from_the_samples(start):
    with start() as daemon:
        device, at_ns = daemon.device("p"), now_ns()
        send(device, "p", *((at_ns - m * MINUTE, 100 if m > 15 else 60) for m in (20, 15, 10, 5)))
        daemon.stop()
        with closing(sqlite3.connect(daemon.data_dir / FILE_NAME)) as raw, raw:
            raw.execute("UPDATE checkpoints SET state = x'c1c1'")
        daemon.start().settle()
        send(device, "p", (at_ns, 60))
        assert [alert.onset_ns for alert in daemon.alerts("GlucoseLow")] == [at_ns - 15 * MINUTE]


def test_a_spent_reserve_stops_acknowledging_and_says_so_everywhere(start, tmp_path):
    reserve_mb = shutil.disk_usage(tmp_path).free // 2**20 * 2
    daemon = start(settings=f"disk_reserve_mb: {reserve_mb}")
    with daemon.starting(lambda: "stopped" in daemon.request("/-/ready")[1]):
        assert daemon.request("/-/ready")[0] == 503
        assert daemon.request("/-/healthy")[0] == 200
        nurse, device = daemon.subscriber(), daemon.device("p")
        device.publish("vitalward/in/p/spo2/json", {"time": now_ns() // 10**6, "value": 97})
        [alert] = until(lambda: heard(nurse, "_system", "MonitoringStopped"))
        assert "monitoring stopped" in alert["summary"].lower()
        assert heard(nurse, "_system", "DiskLow")
        assert "monitoring stopped" in daemon.log.lower()
        time.sleep(1.5)
        assert not device.acknowledged
        assert daemon.metric("ready") == 0


def test_a_store_that_cannot_be_written_loses_nothing_and_still_tells_of_an_alarm(start):
    with start() as daemon:
        nurse, device = daemon.subscriber(), daemon.device("p")
        usual = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (8_192, usual[1]))
        reading = {"time": now_ns() // 10**6, "value": 40, "unit": "mg/dL"}
        device.publish("vitalward/in/p/glucose/json", reading)
        until(lambda: heard(nurse, "p", "GlucoseUrgentLow"))
        assert until(lambda: heard(nurse, "_system", "MonitoringStopped"))
        assert until(lambda: [n for n in device.heard if "stopped" in n.get("detail", "")])
        assert daemon.request("/-/ready")[0] == 503
        assert not device.acknowledged

        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, usual)
        device.flush()
        until(lambda: heard(nurse, "_system", "MonitoringStopped")[-1]["resolved"])
        assert daemon.request("/-/ready")[0] == 200
        assert daemon.samples("p", "glucose")[1].tolist() == [40]
        assert len(daemon.alerts("GlucoseUrgentLow")) == 1


def test_a_sighup_while_starting_is_a_reload(start):
    daemon = start()
    with daemon.starting(lambda: daemon.request("/-/healthy")[0] == 200):
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: daemon.metric("reloads_total", result="success"), 280)


def test_a_batch_that_fails_is_not_checkpointed_so_its_alarm_comes_after_the_restart(
    start, tmp_path
):
    (tmp_path / "failing.py").write_text(FAILS_ONCE.format(marker=str(tmp_path / "failed")))
    with start(program=[tmp_path / "failing.py"]) as daemon:
        device = daemon.device("p")
        reading = {"time": now_ns() // 10**6, "value": 40, "unit": "mg/dL"}
        device.publish("vitalward/in/p/glucose/json", reading)
        assert daemon.process.wait(60) != 0
        (daemon.folder / "log").write_text("")
        daemon.start()
        device.flush()
        assert len(daemon.alerts("GlucoseUrgentLow")) == 1


def test_a_second_daemon_on_one_data_directory_refuses(daemon, vitalward):
    done = vitalward("run", "--data-dir", daemon.data_dir, "--http", "127.0.0.1:0", status=2)
    assert "another daemon" in done.stderr


@pytest.mark.parametrize("option", ["--listen", "--http"])
def test_listening_beyond_loopback_without_tls_is_refused(vitalward, tmp_path, option):
    done = vitalward("run", "--data-dir", tmp_path, option, "0.0.0.0:0", status=2)
    assert "unencrypted" in done.stderr


def test_a_discharged_patient_makes_room_under_max_patients(start, vitalward):
    def admits(patient):
        before = daemon.metric("messages_refused_total", reason="capacity")
        daemon.device(patient).send([web_api.glucose(patient, [100])]).flush()
        return daemon.metric("messages_refused_total", reason="capacity") == before

    with start(settings="max_patients: 1") as daemon:
        assert [admits("first"), admits("second")] == [True, False]
        vitalward("patient", "discharge", "first", "--data-dir", daemon.data_dir)
        until(lambda: admits("second"))
        assert not admits("third")
