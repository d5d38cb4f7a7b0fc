"""Handling in a real daemon, driven through the store as the commands drive it."""

import signal
import time

import numpy as np
import pytest

from tests.daemon.running import RunningDaemon, until
from tests.daemon.test_intake import heard, now_ns, send
from vitalward.signals.frames import Readings
from vitalward.signals.times import HOUR, MINUTE, SECOND
from vitalward.simulator import VirtualPatient
from vitalward.store import log, verdicts
from vitalward.store.handling import actions, care, cases, snoozes
from vitalward.store.handling.terms import Terms

SETTINGS = """
alarms: {escalate_after: {high: 1s}}
enrolment: {heart: 30s}
signals: {spo2: {stale_after: 1s}}
patients: {filed: {parameters: {low: 100 mg/dL}}}
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, free_port):
    with RunningDaemon(tmp_path_factory.mktemp("daemon"), free_port, settings=SETTINGS) as running:
        oxygen(running.device("b"), "b")  # It takes 10 s to be called stale.
        yield running


def act(daemon, change, *given):
    """Returns once a running daemon has applied it."""
    with daemon.database.write() as connection:
        terms = [Terms.load(connection)] * (change in (snoozes.snooze, care.set_limits))
        change(connection, *terms, "ann", *given, time.time_ns())
        newest = actions.latest(connection)[0].id
    if daemon.process.poll() is None:
        until(lambda: look(daemon, actions.followed) >= newest)


def look(daemon, query, *given):
    with daemon.database.read() as connection:
        return query(connection, *given)


def events(nurse, patient, rule):
    return [event for notice in heard(nurse, patient, rule) for event in notice["events"]]


def done(daemon, patient):
    return [a.action for a in reversed(look(daemon, actions.latest, patient))]


def active(daemon, patient):
    return {a.rule for a in daemon.alerts() if a.patient == patient and a.resolved_ns is None}


def shown(daemon, patient, rule):
    return [case for case in look(daemon, cases.on_screen, [patient]) if case.alert.rule == rule]


def oxygen(device, patient, at_ns=None):
    at_ns = at_ns or time.time_ns() // 10**6 * 10**6
    device.send([Readings(patient, "spo2", np.array([at_ns]), np.array([97.0]))]).flush()
    return at_ns


def test_an_alert_escalates_is_acknowledged_and_calls_again_when_its_snooze_ends(daemon):
    nurse = daemon.subscriber()
    send(daemon.device("a"), "a", (now_ns(), 45))
    until(lambda: events(nurse, "a", "GlucoseUrgentLow") == ["raised", "escalated"])
    act(daemon, cases.acknowledge, heard(nurse, "a", "GlucoseUrgentLow")[0]["id"], "juice")
    act(daemon, snoozes.snooze, "a", "GlucoseUrgentLow", 2 * SECOND, "")
    until(lambda: len(events(nurse, "a", "GlucoseUrgentLow")) == 6)
    notices = heard(nurse, "a", "GlucoseUrgentLow")[2:]
    assert [(*n["events"], n["sounding"]) for n in notices] == [
        ("acknowledged", False),
        ("snoozed", False),
        ("unsnoozed", True),
        ("escalated", True),
    ]
    assert notices[0]["acknowledged"]["note"] == "juice"
    assert done(daemon, "a") == ["escalate", "acknowledge", "snooze", "unsnooze", "escalate"]


def test_a_discharge_ends_alerts_on_record_and_only_new_data_readmits(daemon):
    device, at_ns = daemon.device("c"), now_ns() - MINUTE
    oxygen(device, "c")
    send(device, "c", (at_ns, 45), (at_ns + HOUR, 45))
    assert active(daemon, "c") >= {"GlucoseUrgentLow", "ClockAhead"}
    act(daemon, care.discharge, "c", "home")
    assert not active(daemon, "c")
    [ended] = look(daemon, cases.on_screen, ["c"])
    assert ended.alert.evidence["ended_by"] == "discharge"
    [entry] = [a for a in look(daemon, actions.latest, "c") if a.action == "discharge"]
    assert ended.alert.id in [one["alert"] for one in entry.details["ends"]]

    send(device, "c", (at_ns, 45))
    time.sleep(1)
    assert look(daemon, care.of, "c").state == "discharged"
    send(device, "c", (at_ns + SECOND, 44))
    assert look(daemon, care.of, "c").as_json()["readmitted"]
    assert active(daemon, "c") == {"GlucoseUrgentLow"}
    send(device, "c", (at_ns + 2 * HOUR, 45))
    assert "ClockAhead" in active(daemon, "c")


def test_backfill_after_a_discharge_leaves_no_alert_to_mask_the_next_low(daemon):
    device, at_ns = daemon.device("gone"), now_ns() - MINUTE
    send(device, "gone", (at_ns - 15 * MINUTE, 100), (at_ns, 45))
    act(daemon, care.discharge, "gone", "")
    send(device, "gone", (at_ns - 5 * MINUTE, 50))
    [case] = until(
        lambda: [c for c in shown(daemon, "gone", "GlucoseUrgentLow") if c.alert.onset_ns < at_ns]
    )
    until(lambda: not active(daemon, "gone"))
    assert look(daemon, cases.named, [case.alert.id])[0].alert.evidence["ended_by"] == "discharge"
    assert look(daemon, care.of, "gone").state == "discharged"
    act(daemon, cases.acknowledge, case.alert.id, "")
    send(device, "gone", (at_ns + SECOND, 44))
    assert [c.sounding for c in shown(daemon, "gone", "GlucoseUrgentLow")] == [True]


def test_limits_lie_on_the_files_survive_a_reload_and_judge_history(daemon):
    device, at_ns = daemon.device("filed"), now_ns()
    send(device, "filed", (at_ns - 10 * MINUTE, 120))
    act(daemon, care.set_limits, "filed", {"urgent_low": "5 mmol/L"})
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: daemon.metric("reloads_total", result="success"))
    send(device, "filed", (at_ns - 2 * HOUR, 85))
    send(device, "filed", *((at_ns - m * MINUTE, 120) for m in range(115, 10, -5)))
    [case] = until(lambda: shown(daemon, "filed", "GlucoseUrgentLow"))
    assert case.alert.history
    assert case.alert.evidence["parameters"] == {"urgent_low": 90}


def test_reenrolment_forgets_the_profile_and_learns_again(daemon):
    start_ns = now_ns() - 130 * SECOND
    wearer, device = VirtualPatient("e", 1, start_ns, signals=("ecg", "ppg")), daemon.device("e")

    def wear(first_s, last_s, verdict):
        for second in range(first_s, last_s + 1, 5):
            device.send(wearer.frames(start_ns + second * SECOND))
        device.flush()
        last = start_ns + (last_s - 1) * SECOND, start_ns + last_s * SECOND
        until(
            lambda: (
                [s.verdict for s in look(daemon, verdicts.spans, "e", "ecg", *last)] == [verdict]
            )
        )

    def profiles():
        return [
            list(c.profiles)
            for c in look(daemon, lambda c: list(log.checkpoints(c)))
            if c.patient == "e"
        ]

    wear(5, 60, "consistent")
    act(daemon, care.reenrol, "e", "glucose")
    assert profiles() == [["heart"]]
    act(daemon, care.reenrol, "e", "heart")
    assert profiles() == [[]]
    wear(65, 80, "enrolling")
    wear(85, 130, "consistent")


def test_a_pause_stops_stale_alerts_until_it_runs_out_and_never_a_low(daemon):
    device = daemon.device("b")
    until(lambda: active(daemon, "b") == {"SignalStale"})
    act(daemon, care.pause, "b", None, "shower")
    send(device, "b", (now_ns(), 45))
    assert active(daemon, "b") == {"GlucoseUrgentLow"}
    act(daemon, care.pause, "b", time.time_ns() + SECOND, "")
    until(lambda: "SignalStale" in active(daemon, "b"))
    until(lambda: look(daemon, care.of, "b").state == "monitored")
    stale = [a for a in daemon.alerts("SignalStale") if a.patient == "b"]
    assert [a.evidence.get("ended_by") for a in stale] == ["pause", None]


def test_all_of_it_survives_a_kill_and_what_was_done_meanwhile_is_applied(start):
    with start(settings=SETTINGS) as daemon:
        devices, at_ns = {name: daemon.device(name) for name in "pqrs"}, now_ns() - 30 * MINUTE
        for name in "pq":
            send(devices[name], name, (at_ns, 45))
        send(devices["q"], "q", *((at_ns + m * MINUTE, 60) for m in range(5, 30, 5)))
        act(daemon, cases.acknowledge, look(daemon, cases.on_screen, ["p"])[0].alert.id, "")
        act(daemon, snoozes.snooze, "r", "GlucoseUrgentLow", HOUR, "")
        act(daemon, care.set_limits, "r", {"urgent_low": "65 mg/dL"})
        act(daemon, care.pause, "s", None, "")
        oxygen(devices["s"], "s", at_ns + 29 * MINUTE)
        oxygen(devices["s"], "s")
        daemon.stop(signal.SIGKILL)
        act(daemon, care.discharge, "q", "")
        daemon.start()

        nurse = daemon.subscriber()
        assert (
            until(lambda: heard(nurse, "p", "GlucoseUrgentLow"))[0]["acknowledged"]["by"] == "ann"
        )
        send(devices["r"], "r", (now_ns(), 60))
        [notice] = until(lambda: heard(nurse, "r", "GlucoseUrgentLow"))
        assert notice["snoozed_until"]
        assert not active(daemon, "q")
        assert shown(daemon, "q", "GlucoseUrgentLow")
        assert not [a for a in daemon.alerts("SignalStale") if a.patient == "s"]
