"""The same frames give the same findings, and one part's failure costs no other alarm."""

import itertools
import random

import pytest

from vitalward.models.cardiac import CardiacVetting
from vitalward.pipeline.pipeline import Pipeline
from vitalward.pipeline.replay import Findings, replay
from vitalward.settings import load_settings
from vitalward.signals.overlaps import clip
from vitalward.signals.times import HOUR, MINUTE, NEVER, SECOND
from vitalward.simulator import Attack, Event, VirtualPatient

END_NS = 9 * MINUTE
SCRIPT = [
    Event("asystole", 150 * SECOND),
    Event("low", 3 * MINUTE),
    Event("tachycardia", 200 * SECOND),
    Event("lead-off", 8 * MINUTE, 20 * SECOND),
]


@pytest.fixture(scope="module")
def policy():
    return load_settings(None)[1]


@pytest.fixture(scope="module")
def frames():
    attack = Attack("ecg-other", 330 * SECOND)
    return VirtualPatient("p", 3, 0, SCRIPT, attack, history_ns=HOUR).frames(END_NS)


@pytest.fixture(scope="module")
def whole(policy, frames):
    return replay(policy, "p", [frames]).findings


def cut(frames, edges_ns):
    slices = (clip(frames, *pair) for pair in itertools.pairwise([NEVER, *edges_ns]))
    return [part for part in slices if part]


def outline(alerts):
    return sorted((a.id, a.rule, a.priority, a.raised_ns, a.resolved_ns or 0) for a in alerts)


def verdicts(findings):
    return {signal: [span[:4] for span in spans] for signal, spans in findings.spans.items()}


def test_every_scripted_event_raises_its_alert_once(whole):
    rules = [alert.rule for alert in whole.alerts]
    for rule in ("GlucoseUrgentLow", "Tachycardia", "EcgManipulated", "EcgUnusable"):
        assert rules.count(rule) == 1
    stopped, loose = (alert for alert in whole.alerts if alert.rule == "Asystole")
    assert (stopped.priority, loose.priority) == ("high", "medium")
    assert abs(stopped.onset_ns - 150 * SECOND) < 1.5 * SECOND


def test_a_verdict_annotates_the_alerts_on_its_signal(whole):
    [forged] = (alert for alert in whole.alerts if alert.rule == "EcgManipulated")
    assert forged.evidence["vetting"]["ecg"]["verdict"] == "manipulated"


@pytest.mark.parametrize("seed", range(3))
def test_chunking_changes_nothing(policy, frames, whole, seed):
    edges_ns = sorted(random.Random(seed).sample(range(END_NS), 10 ** (seed + 1) // 2))
    found = replay(policy, "p", cut(frames, [*edges_ns, END_NS])).findings
    assert outline(found.alerts) == outline(whole.alerts)
    assert verdicts(found) == verdicts(whole)


def test_cutting_a_recording_just_after_an_alert_is_raised_still_gives_it(policy, frames, whole):
    for alert in whole.alerts:
        shorter = replay(policy, "p", [clip(frames, NEVER, alert.raised_ns + 10**7)])
        assert alert.id in shorter.findings.episodes, alert.rule


def test_saving_and_loading_among_other_patients_changes_nothing(policy, frames, whole):
    findings, saved = Findings(), None
    for index, part in enumerate(cut(frames, range(27 * SECOND, END_NS + 1, 27 * SECOND))):
        pipeline = Pipeline(policy, "recording")
        for other in range(index % 3):
            pipeline.slot(f"other{other}")
        assert pipeline.load("p", saved, {})
        findings.add(pipeline.update(part, max(frame.end_ns for frame in part)))
        saved = pipeline.save("p")
    findings.add(pipeline.finish(END_NS))
    assert outline(findings.alerts) == outline(whole.alerts)


def test_a_profile_outlives_state_that_no_longer_fits(policy, frames):
    first, second = Pipeline(policy, "recording"), Pipeline(policy, "recording")
    first.update(clip(frames, NEVER, 145 * SECOND), 145 * SECOND)
    first.finish(145 * SECOND)
    assert not second.load("p", b"\xc1", first.vetters.profiles(0))
    outcome = second.update(clip(frames, 280 * SECOND, END_NS), END_NS)
    assert "EcgManipulated" in [alert.rule for alert in outcome.alerts]


def test_a_failing_model_is_reported_and_hides_no_alarm(policy, frames, whole, monkeypatch):
    monkeypatch.setattr(CardiacVetting, "update", lambda *_: 1 / 0)
    pipeline = Pipeline(policy, "recording")
    alerts = pipeline.update(frames, END_NS).alerts + pipeline.finish(END_NS).alerts
    assert pipeline.take_failures() == ["the heart model"]
    physiological = {alert.id for alert in whole.alerts if alert.kind == "physiological"}
    assert physiological == {alert.id for alert in alerts if alert.kind == "physiological"}
