"""A real daemon delivers to a FHIR server. Its patients send the last minutes as a backlog."""

import json
import signal
import threading
import time

import numpy as np
import pytest

from tests.daemon.release.server import FhirServer, outcome
from tests.daemon.running import RunningDaemon, until
from vitalward.signals.overlaps import clip
from vitalward.signals.times import SECOND, format_time
from vitalward.simulator import Attack, VirtualPatient

HURRIED = "-m", "tests.daemon.release.hurried"


@pytest.fixture(scope="module")
def rig(tmp_path_factory, free_port):
    folder = tmp_path_factory.mktemp("release")
    (folder / "token").write_text("s3cret\n")
    with FhirServer() as server:
        settings = f"fhir: {{url: '{server.url}', token_file: token, cpu_percent: 100}}"
        with RunningDaemon(folder, free_port, settings=settings, program=HURRIED) as daemon:
            yield daemon, server


class Wearer:
    """Times are in seconds from a start ten minutes ago."""

    def __init__(self, daemon, patient, attack=None):
        self.patient, self._device = patient, daemon.device(patient)
        self.start_ns = (time.time_ns() // SECOND - 600) * SECOND
        person = VirtualPatient(patient, 3, self.start_ns, attack=attack, signals=("ecg", "ppg"))
        self._frames = [f for s in range(5, 601, 5) for f in person.frames(self.at(s))]

    def at(self, second):
        return self.start_ns + second * SECOND

    def send(self, from_s, to_s):
        self._device.send(clip(self._frames, self.at(from_s), self.at(to_s))).flush()

    def seconds_in(self, server):
        """The seconds whose ECG the server has, after checking each sample against the sent."""
        times_ns, values = server.samples(self.patient, "ecg")
        assert (np.diff(times_ns) > 0).all(), "a sample is there twice"
        sent = np.concatenate([f.values for f in self._frames if f.signal == "ecg"])
        offsets_ns = np.array(times_ns, int) - self.start_ns
        np.testing.assert_allclose(values, sent[offsets_ns * 250 // SECOND])
        seconds, counts = np.unique(offsets_ns // SECOND, return_counts=True)
        return set(seconds[counts == 250].tolist())

    def reaches(self, server, from_s, to_s):
        return until(lambda: self.seconds_in(server) >= set(range(from_s, to_s)))


def is_about(patient, bundle):
    return bundle["entry"][0]["resource"]["identifier"][0]["value"] == patient


def is_raised(daemon, rule):
    return any(alert.resolved_ns is None for alert in daemon.alerts(rule))


def test_only_settled_consistent_data_leaves_until_an_operator_releases_more(rig, vitalward):
    daemon, server = rig
    wearer = Wearer(daemon, "forged", Attack("ecg-other", 300 * SECOND))
    wearer.send(0, 560)
    wearer.reaches(server, 450, 470)
    left = wearer.seconds_in(server)
    assert left >= set(range(125, 250))
    assert not left & {*range(115), *range(300, 360), *range(476, 600)}
    assert {headers["Authorization"] for _, headers in server.requests} == {"Bearer s3cret"}

    exported = FhirServer()
    where = "--data-dir", daemon.data_dir
    with exported:
        exported.store(vitalward("export", "forged", "--format", "fhir", *where).stdout)
    until(lambda: wearer.seconds_in(exported) == wearer.seconds_in(server))

    listed = vitalward("quarantine", "list", "forged", "--signal=ecg", "--format=json", *where)
    (span,) = (s for s in json.loads(listed.stdout)["spans"] if s["verdict"] == "manipulated")
    assert span["start"] <= format_time(wearer.at(305)) < format_time(wearer.at(355)) < span["end"]
    release = "quarantine", "release", "forged", "--signal=ecg", "--why=for the inquiry", *where
    release += "--start", span["start"], "--end", span["end"]
    assert "--manipulated" in vitalward(*release, status=2).stderr
    assert "(command line): for the inquiry" in vitalward(*release, "--manipulated").stdout
    wearer.reaches(server, 305, 355)
    (flagged,) = (one for one in server.observations("forged", "ecg") if "note" in one)
    assert server.provenance(flagged)["reason"] == [{"text": "for the inquiry"}]
    assert not wearer.seconds_in(server) & set(range(115))


def test_backfill_leaves_once_it_is_vetted_and_once_only(rig):
    daemon, server = rig
    wearer = Wearer(daemon, "late")
    wearer.send(0, 250)
    wearer.send(310, 560)
    wearer.reaches(server, 400, 470)
    assert not wearer.seconds_in(server) & set(range(250, 310))
    wearer.send(240, 320)
    wearer.reaches(server, 250, 310)
    assert {
        server.writes[f"Observation/{o['id']}"] for o in server.observations("late", "ecg")
    } == {1}


def test_a_server_that_is_down_raises_an_alert_and_loses_nothing(rig):
    daemon, server = rig
    server.fault = lambda _: (503, b"busy")
    wearer = Wearer(daemon, "patient-in-outage")
    wearer.send(0, 400)
    until(lambda: is_raised(daemon, "RecordUnreachable"))
    assert daemon.metric("record_up") == 0
    assert daemon.metric("record_failures_total", reason="unreachable") > 0
    server.fault = lambda _: None
    wearer.reaches(server, 125, 310)
    until(lambda: not is_raised(daemon, "RecordUnreachable"))
    assert "s3cret" not in daemon.log and wearer.patient not in daemon.log


def test_a_refusal_or_a_hang_holds_up_nothing_else(rig):
    daemon, server = rig
    answered = threading.Event()

    def fault(bundle):
        if is_about("hanging", bundle):
            answered.wait()
        codes = [entry["resource"].get("code", {}).get("text") for entry in bundle["entry"]]
        return is_about("refused", bundle) and "ppg" in codes and (422, outcome("no such code"))

    server.fault = fault
    hanging, refused = Wearer(daemon, "hanging"), Wearer(daemon, "refused")
    hanging.send(0, 300)
    refused.send(0, 300)
    until(lambda: is_raised(daemon, "RecordRefused"))
    refused.send(300, 400)
    refused.reaches(server, 125, 310)
    assert not server.observations("refused", "ppg") and not hanging.seconds_in(server)
    system = daemon.request("/api/system", token=daemon.token("admin", "admin"))[1]
    assert "HTTP 422: no such code" in system
    answered.set()
    server.fault = lambda _: None
    until(lambda: not is_raised(daemon, "RecordRefused"))
    assert len(server.samples("refused", "ppg")[0]) >= 185 * 125
    hanging.reaches(server, 125, 210)


def test_a_kill_before_the_answer_repeats_no_sample(rig):
    daemon, server = rig
    stored, killed = threading.Event(), threading.Event()
    wearer = Wearer(daemon, "killed")
    server.fault = lambda bundle: None if is_about("killed", bundle) else (503, b"")
    server.after_storing = lambda: (stored.set(), killed.wait())
    wearer.send(0, 300)
    assert stored.wait(60)
    # By the retry there is more to send, so cutting afresh would give other parcels.
    wearer.send(300, 500)
    before = dict(server.resources)
    daemon.stop(signal.SIGKILL)
    killed.set()
    server.fault = lambda _: None
    daemon.start()
    wearer.reaches(server, 125, 410)
    repeated = [place for place in before if server.writes[place] > 1]
    assert repeated and all(server.resources[place] == before[place] for place in repeated)
    assert [p["identifier"][0]["value"] for p in server.all("Patient")].count("killed") == 1


def test_with_no_server_export_has_what_settled_before_a_stop(start, vitalward):
    with start() as daemon, FhirServer() as server:
        wearer = Wearer(daemon, "p")
        wearer.send(0, 300)
        assert daemon.stop() == 0
        server.store(
            vitalward("export", "p", "--format=fhir", "--data-dir", daemon.data_dir).stdout
        )
        left = wearer.seconds_in(server)
        assert set(range(125, 150)) <= left <= set(range(115, 216))
