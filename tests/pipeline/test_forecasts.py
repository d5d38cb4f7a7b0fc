"""Forecasts, shapes and packs in the pipeline, none of which may cost a measured alarm."""

import itertools
import json

import numpy as np
import pytest

from tests.daemon.test_history import START_NS, commit, judge_history
from tests.monitors.driving import write
from vitalward.daemon.journal import Journal
from vitalward.errors import InputError
from vitalward.models.forecast import SHIPPED, GlucoseForecasts, load_model
from vitalward.monitors.shapes import ShapeMatcher
from vitalward.pipeline.pipeline import Pipeline
from vitalward.pipeline.replay import Findings, replay
from vitalward.settings import load_settings
from vitalward.signals.frames import Readings
from vitalward.signals.overlaps import clip
from vitalward.signals.times import DAY, FOREVER, HOUR, MINUTE, NEVER
from vitalward.simulator import Event, VirtualPatient
from vitalward.store import alerts, log
from vitalward.store.database import Database

RULES = """
    shapes:
      slide:
        signal: glucose
        every: 5min
        tolerance: 8 mg/dL
        match: lin(duration in [30min, 45min], change < -25)
    rules:
      - {alert: Sliding, require: not slide}
      - {alert: LowSoon, require: glucose >= low, ahead: 30min, confidence: 80 %}
"""
ADDED = {"Sliding", "LowSoon", "GlucoseLowExpected"}
LOWS = [Event("low", 8 * HOUR), Event("low", 30 * HOUR)]
END_NS = START_NS + 36 * HOUR


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return load_settings(None, [write(tmp_path_factory.mktemp("rules"), RULES)])[1]


@pytest.fixture(scope="module")
def frames():
    signals = "glucose", "bolus", "carbs"
    person = VirtualPatient("p", 1, START_NS, LOWS, signals=signals, glucose_interval_ns=5 * MINUTE)
    return person.frames(END_NS)


@pytest.fixture(scope="module")
def whole(policy, frames):
    return replay(policy, "p", [frames]).findings.episodes


def measured(found):
    return {a.id for a in found if a.kind == "physiological" and a.rule not in ADDED}


def steady(minutes, value=100.0):
    times_ns = np.array(minutes) * MINUTE
    return Readings("p", "glucose", times_ns, np.full(len(times_ns), value))


@pytest.mark.parametrize("rule", ["GlucoseLowExpected", "LowSoon"])
def test_each_low_is_foreseen_with_the_forecast_as_evidence(whole, rule):
    lows = [alert for alert in whole.values() if alert.rule == "GlucoseLowLevel2"]
    assert len(lows) == len(LOWS)
    for low in lows:
        warned_ns = low.onset_ns - 10 * MINUTE
        [warning] = (
            alert
            for alert in whole.values()
            if alert.rule == rule and alert.raised_ns <= warned_ns < (alert.resolved_ns or FOREVER)
        )
        assert warning.kind == "predictive"
        assert len(warning.evidence["forecast"]["lower"]) == 12
        prediction = warning.evidence["prediction"]
        assert prediction["formula"] == "glucose >= low"
        assert prediction["bound"] < prediction["robustness"]


def test_an_expected_low_ranks_below_every_measured_low(policy):
    rules = policy.rule_set.rules
    measured_lows = rules["GlucoseLow"], rules["GlucoseLowLevel2"], rules["GlucoseUrgentLow"]
    assert rules["GlucoseLowExpected"].priority == "low"
    assert "low" not in {rule.priority for rule in measured_lows}


def test_an_alert_on_a_shape_holds_the_samples_that_matched(whole):
    alert = next(alert for alert in whole.values() if alert.rule == "Sliding")
    match = alert.evidence["shapes"]["slide"]
    assert (alert.signals, match["unit"]) == (("glucose",), "mg/dL")
    assert max(match["observed"]) - match["observed"][-1] > 15


def test_batches_and_restarts_change_no_alert_and_no_evidence(policy, frames, whole):
    edges_ns = sorted(np.random.default_rng(0).integers(START_NS, END_NS, 40).tolist())
    findings, saved, pipeline = Findings(), None, None
    for index, (start_ns, end_ns) in enumerate(itertools.pairwise([NEVER, *edges_ns, FOREVER])):
        if index % 5 == 0:
            pipeline = Pipeline(policy, "history")
            for other in range(index % 3):
                pipeline.slot(f"other{other}")
        assert pipeline.load("p", saved, {})
        findings.add(pipeline.update(clip(frames, start_ns, end_ns), min(end_ns, END_NS)))
        saved = pipeline.save("p")
    assert {alert.rule for alert in whole.values()} >= ADDED
    assert findings.episodes == whole


def test_backfill_gives_the_alerts_of_data_that_came_in_order(policy, frames, whole, tmp_path):
    live, late_ns = Journal(policy), (START_NS + 6 * HOUR, START_NS + 10 * HOUR)
    with Database(tmp_path, create=True) as database:
        commit(database, live, clip(frames, NEVER, late_ns[0]))
        commit(database, live, clip(frames, late_ns[1], START_NS + DAY))
        commit(database, live, clip(frames, *late_ns))
        judge_history(database, live)
        commit(database, live, clip(frames, START_NS + DAY, FOREVER))
        with database.read() as connection:
            stored = [alert for alert in alerts.find(connection) if not alert.withdrawn]

    def outline(found):
        return sorted((a.rule, a.raised_ns, a.resolved_ns) for a in found if a.rule in ADDED)

    assert outline(stored) == outline(whole.values())


def test_backfill_does_not_replace_what_was_learned_over_a_longer_time(policy, frames):
    live, history = Pipeline(policy, "live"), Pipeline(policy, "history")
    live.update(frames, END_NS)
    history.update(clip(frames, START_NS + DAY, FOREVER), END_NS)
    learned = live.profiles("p")["forecast"]
    live.adopt("p", history, [], readings=True)
    assert live.profiles("p")["forecast"] == learned != history.profiles("p")["forecast"]


@pytest.mark.parametrize(
    ("stage", "part"), [(GlucoseForecasts, "the forecast model"), (ShapeMatcher, "the shape slide")]
)
def test_a_failing_stage_is_reported_and_hides_no_alarm(
    policy, frames, whole, monkeypatch, stage, part
):
    monkeypatch.setattr(stage, "update", lambda *_: 1 / 0)
    pipeline = Pipeline(policy, "recording")
    found = pipeline.update(frames, END_NS).alerts
    assert pipeline.take_failures() == [part]
    assert measured(found) == measured(whole.values()) != set()
    reason = pipeline.forecasting.newest(0, END_NS)["reason"]
    assert reason == ("the forecaster failed" if stage is GlucoseForecasts else None)


def test_too_little_history_and_stale_input_each_say_why_there_is_no_forecast(policy):
    pipeline = Pipeline(policy, "live")
    pipeline.update([steady([0, 5])], 5 * MINUTE)
    assert "under 15 minutes" in pipeline.forecasting.newest(0, 5 * MINUTE)["reason"]
    assert pipeline.forecasting.census(5 * MINUTE)["absent"] == 1
    pipeline.update([steady([10, 15, 20])], 20 * MINUTE)
    assert pipeline.forecasting.newest(0, 40 * MINUTE)["predicted"][0] == pytest.approx(100, abs=10)
    stale = pipeline.forecasting.newest(0, 41 * MINUTE)
    assert stale["predicted"] is None
    assert "20 minutes old" in stale["reason"]


def test_an_untrusted_forecast_raises_one_technical_alert_and_still_warns(
    policy, frames, whole, monkeypatch
):
    update = GlucoseForecasts.update

    def doubting(stage, series):
        made = update(stage, series)
        return made._replace(untrusted=made.times_ns < START_NS + DAY)

    monkeypatch.setattr(GlucoseForecasts, "update", doubting)
    found = replay(policy, "p", [frames]).findings.alerts
    [doubt] = (alert for alert in found if alert.rule == "ForecastUntrusted")
    assert (doubt.kind, doubt.evidence["forecast"]["trusted"]) == ("technical", False)
    assert doubt.resolved_ns
    assert {a.id for a in found} >= {a.id for a in whole.values() if a.kind != "technical"}


def test_what_the_forecaster_learned_is_stored_and_outlives_state_that_no_longer_fits(
    policy, frames, tmp_path
):
    live, restarted = Journal(policy), Pipeline(policy, "live")
    with Database(tmp_path, create=True) as database:
        commit(database, live, list(frames))
        with database.read() as connection:
            [saved] = log.checkpoints(connection)
    assert not restarted.load("p", b"\xc1", saved.profiles)
    assert restarted.profiles("p")["forecast"] == live.pipeline.profiles("p")["forecast"]
    restarted.reenrol("p", "glucose")
    assert restarted.profiles("p") == {}


@pytest.mark.parametrize("damage", [lambda whole: whole[:-9], lambda _: b"time,glucose\n"])
def test_a_bad_model_file_is_refused_while_every_rule_runs(frames, whole, tmp_path, damage):
    (tmp_path / "own.safetensors").write_bytes(damage(SHIPPED.read_bytes()))
    policy = load_settings(write(tmp_path, "forecast_model: own.safetensors"))[1]
    assert "own.safetensors" in policy.forecast_refusal
    pipeline = Pipeline(policy, "live")
    found = pipeline.update(frames, END_NS).alerts
    assert measured(found) == measured(whole.values())
    assert "GlucoseLowExpected" in {alert.rule for alert in found}


def test_a_reload_with_a_bad_model_file_keeps_the_running_model_and_what_it_learned(
    policy, frames, tmp_path
):
    own, path = load_model(SHIPPED), tmp_path / "own.safetensors"
    own.weights["forecast"]["first_bias"] += 0.01
    own.save(path)
    pipeline = Pipeline(policy.forecasting_with(path), "live")
    pipeline.update(frames, END_NS)
    learned = pipeline.profiles("p")["forecast"]
    path.write_bytes(b"")
    pipeline.apply(policy.forecasting_with(path), END_NS)
    assert pipeline.profiles("p")["forecast"] == learned
    assert "that was running" in pipeline.policy.forecast_refusal


def test_replay_gives_its_alerts_and_then_refuses_a_bad_model(vitalward, tmp_path):
    night = write(tmp_path, "time,glucose_mg_dl\n2027-01-02T10:00Z,50\n", "night.csv")
    done = vitalward("replay", night, "--forecast-model", night, "--format", "jsonl", status=2)
    assert json.loads(done.stdout.splitlines()[0])["rule"] == "GlucoseUrgentLow"
    assert "The shipped forecast model is used" in done.stderr


def test_a_pack_is_on_for_only_the_patients_named_and_its_alerts_end_with_it(tmp_path, monkeypatch):
    (packs := tmp_path / "packs").mkdir()
    write(packs, "rules: [{alert: Tight, require: glucose < 140}]", "tight.yaml")
    monkeypatch.setattr("vitalward.monitors.rule_files.PACKS", packs)

    def policy_of(settings):
        return load_settings(write(tmp_path, settings))[1]

    def high(minute):
        return [
            Readings(p, "glucose", np.array([minute * MINUTE]), np.array([150.0])) for p in "ab"
        ]

    def states(found):
        return [(alert.patient, alert.resolved_ns is None) for alert in found]

    pipeline = Pipeline(policy_of("patients: {a: {packs: [tight]}}"), "live")
    assert states(pipeline.update(high(0), 0).alerts) == [("a", True)]
    assert pipeline.apply(policy_of("packs: [tight]"), MINUTE) == []
    assert states(pipeline.update(high(5), 5 * MINUTE).alerts) == [("b", True)]
    only_b = policy_of("patients: {b: {packs: [tight]}}")
    assert states(pipeline.apply(only_b, 6 * MINUTE)) == [("a", False)]
    assert pipeline.update(high(10), 10 * MINUTE).alerts == []
    with pytest.raises(InputError, match=r"rules.yaml:1: there is no rule pack 'tigt'; did you"):
        policy_of("packs: [tigt]")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("duration in [30min, 45min], ", "", r"rules.yaml:\d: slide: "),
        ("signal: glucose", "signal: glucos", r"rules.yaml:3: slide: .*did you mean glucose"),
        ("slide", "spo2", r"rules.yaml:3: 'spo2' cannot name a shape"),
        ("not slide", "glucose > 0", r"rules.yaml:3: no rule reads the shape slide"),
    ],
)
def test_a_bad_shape_is_one_error_with_its_file_and_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as refusal:
        load_settings(None, [write(tmp_path, RULES.replace(old, new))])
    assert "\n" not in str(refusal.value)
