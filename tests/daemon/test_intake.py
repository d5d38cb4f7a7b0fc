"""What becomes of each kind of message, in a real daemon."""

import csv
import json
import time

import numpy as np

from tests.daemon.running import until
from vitalward.signals.frames import Waveform
from vitalward.signals.times import HOUR, MILLISECOND, MINUTE, SECOND, format_time
from vitalward.store import aside


def now_ns():
    return time.time_ns() // SECOND * SECOND


def send(device, patient, *readings):
    for time_ns, value in readings:
        payload = {"time": time_ns // MILLISECOND, "value": value, "unit": "mg/dL"}
        device.publish(f"vitalward/in/{patient}/glucose/json", payload)
    device.flush()


def heard(subscriber, patient, rule):
    return [a for a in subscriber.heard if (a["patient"], a["rule"]) == (patient, rule)]


def kept(daemon, patient):
    with daemon.database.read() as connection:
        return [(why, f.values[0]) for why, f in aside.kept(connection, patient)]


def test_an_urgent_low_reaches_subscribers_and_the_log_and_metrics_do_not_name_the_patient(daemon):
    nurse, at_ns = daemon.subscriber(), now_ns()
    send(daemon.device("private-name"), "private-name", (at_ns, "Low"))
    [alert] = until(lambda: heard(nurse, "private-name", "GlucoseUrgentLow"))
    assert (alert["priority"], alert["raised"]) == ("high", format_time(at_ns))
    assert daemon.metric("alerts_active", rule="GlucoseUrgentLow") >= 1
    assert alert["id"] in daemon.log
    assert "private-name" not in daemon.log + daemon.request("/metrics")[1]
    latecomer = daemon.subscriber()
    assert (
        until(lambda: heard(latecomer, "private-name", "GlucoseUrgentLow"))[0]["id"] == alert["id"]
    )


def test_an_invalid_message_is_acknowledged_reported_and_counted(daemon):
    device, before = daemon.device("sloppy"), daemon.metric("messages_refused_total", reason="unit")
    device.publish("vitalward/in/sloppy/glucose/json", {"time": format_time(now_ns()), "value": 5})
    send(device, "sloppy", (now_ns(), 100))
    assert until(lambda: [n for n in device.heard if n["type"] == "refusal"])[0]["reason"] == "unit"
    assert daemon.metric("messages_refused_total", reason="unit") == before + 1
    assert daemon.samples("sloppy", "glucose")[1].tolist() == [100]


def test_a_repeat_is_stored_once_and_another_value_is_kept_as_evidence(daemon, vitalward):
    at_ns = now_ns()
    send(daemon.device("echo"), "echo", (at_ns, 100), (at_ns, 100), (at_ns, 222), (at_ns, 222))
    assert until(lambda: kept(daemon, "echo")) == [("conflict", 222)]
    command = "export", "echo", "--signal", "glucose", "--data-dir", daemon.data_dir
    rows = list(csv.DictReader(vitalward(*command, "--format", "csv").stdout.splitlines()))
    assert [(row["time"], float(row["value"])) for row in rows] == [(format_time(at_ns), 100)]
    assert "conflict,222" in vitalward(*command, "--set-aside").stdout


def test_a_backlog_in_order_notifies_with_its_age(daemon):
    nurse, at_ns = daemon.subscriber(), now_ns() - 2 * HOUR
    send(daemon.device("behind"), "behind", (at_ns, 45))
    [alert] = until(lambda: heard(nurse, "behind", "GlucoseUrgentLow"))
    assert 7200 <= alert["age_s"] < 7300


def test_backfill_is_judged_as_history_and_a_high_priority_finding_notifies_once(daemon):
    nurse, device, at_ns = daemon.subscriber(), daemon.device("filler"), now_ns()
    send(device, "filler", (at_ns, 100))
    past = [(at_ns - HOUR + i * 5 * MINUTE, 50 if i == 3 else 100) for i in range(12)]
    for _ in range(2):
        send(device, "filler", *reversed(past))
        daemon.settle()
    [alert] = heard(nurse, "filler", "GlucoseUrgentLow")
    assert (alert["history"], alert["onset"]) == (True, format_time(past[3][0]))
    assert alert["resolved"]
    assert alert["age_s"] >= 45 * 60


def test_backfill_completes_a_window_that_the_live_rules_then_continue(daemon):
    nurse, device, at_ns = daemon.subscriber(), daemon.device("gappy"), now_ns()
    send(device, "gappy", (at_ns - 5 * MINUTE, 65))
    send(
        device,
        "gappy",
        (at_ns - 20 * MINUTE, 90),
        (at_ns - 15 * MINUTE, 65),
        (at_ns - 10 * MINUTE, 65),
    )
    daemon.settle()
    assert not heard(nurse, "gappy", "GlucoseLow")
    send(device, "gappy", (at_ns, 65))
    [alert] = until(lambda: heard(nurse, "gappy", "GlucoseLow"))
    assert alert["onset"] == format_time(at_ns - 15 * MINUTE)


def test_a_frame_from_the_future_is_set_aside_and_holds_nothing_up(daemon):
    nurse, device, at_ns = daemon.subscriber(), daemon.device("hasty"), now_ns()
    send(device, "hasty", (at_ns + HOUR, 150))
    assert until(lambda: heard(nurse, "hasty", "ClockAhead"))[0]["kind"] == "technical"
    send(device, "hasty", (at_ns, 40))
    assert not until(lambda: heard(nurse, "hasty", "GlucoseUrgentLow"))[0]["history"]
    assert heard(nurse, "hasty", "ClockAhead")[-1]["resolved"]
    assert daemon.samples("hasty", "glucose")[1].tolist() == [40]
    assert kept(daemon, "hasty") == [("misdated", 150)]


def test_a_frame_from_the_future_is_judged_when_its_time_comes(daemon):
    nurse = daemon.subscriber()
    send(daemon.device("early"), "early", (now_ns() + 64 * SECOND, 40))
    until(lambda: heard(nurse, "early", "GlucoseUrgentLow"))
    assert heard(nurse, "early", "ClockAhead")
    assert not kept(daemon, "early")


def test_a_signal_that_stops_goes_stale_on_the_clock_and_its_alarm_stays(daemon):
    nurse, end_ns = daemon.subscriber(), now_ns()
    flat = Waveform("quiet", "ecg", end_ns - 10 * SECOND, 250, np.zeros(2500, np.int16), 0.001)
    daemon.device("quiet").send([flat])
    [stale] = until(lambda: heard(nurse, "quiet", "SignalStale"))
    assert (stale["onset"], stale["signals"]) == (format_time(end_ns), ["ecg"])
    assert [alert["resolved"] for alert in heard(nurse, "quiet", "Asystole")] == [None]


def test_credentials_apply_without_a_restart(daemon, vitalward):
    where = "--data-dir", daemon.data_dir
    added = json.loads(vitalward("device", "add", "fresh", *where, "--format", "json").stdout)
    url = f"mqtt://{added['username']}:{added['password']}@127.0.0.1:{daemon.mqtt_port}"
    device = daemon.connect(url, added["listen_on"])
    send(device, "fresh", (now_ns(), 100))
    refused = daemon.metric("messages_refused_total", reason="login")
    vitalward("device", "revoke", added["username"], *where)
    until(lambda: daemon.metric("messages_refused_total", reason="login") > refused)
    listed = json.loads(vitalward("device", "list", *where, "--format", "json").stdout)["devices"]
    assert [bool(d["revoked"]) for d in listed if d["patient"] == "fresh"] == [True]
