import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.monitors.driving import between, latest, ns, rules, series, times, together, watching
from vitalward.monitors.alerts import alert_id
from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.rules import Rule

LOW = """
    parameters: {low: 70 mg/dL}
    rules:
      - alert: Low
        require: once[0,15min](glucose >= low)
        clear: historically[0,15min](glucose >= low)
        summary: "{glucose} is below {low}"
"""
MIXED = """
    parameters: {fast: 100 /min}
    rules:
      - alert: Plain
        require: once[0,2s](heart_rate <= fast)
        clear: historically[0,3s](heart_rate <= fast)
      - alert: Ahead
        require: (heart_rate > fast) -> eventually[0,4s](heart_rate <= fast)
      - alert: AheadWithClear
        require: always[0,2s](beat_gap < 3)
        clear: historically[0,1s](beat_gap < 1)
        lasted: beat_gap
      - alert: TwoDevices
        require: once[0,1s](abs(heart_rate - pulse_rate) < 30)
      - alert: Dose
        require: (heart_rate > fast) -> historically[0,5s](bolus == 0)
      - alert: Lowered
        require: heart_rate > 70
        clear: historically[0,3s](heart_rate > 70)
        priority: high
        medium_if: pulse_rate > 70
"""


def glucose(*values, start_min=0, slot=0):
    return {"glucose": series(values, every=300, start=60 * start_min, slot=slot)}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return rules(tmp_path_factory.mktemp("rules"), MIXED)


def ward(seed, patients=3, seconds=90):
    """Signals that dwell at a few levels, with unknown stretches and gaps."""
    random = np.random.default_rng(seed)

    def dwelling(levels, every, start, slot, share=0.93):
        count = int(seconds / every)
        runs = random.integers(1, 8 / every + 2, count)
        values = np.repeat(random.choice(levels, count), runs)[:count]
        kept = np.repeat(random.random(count) < share, runs)[:count]
        whole = series(values, every, start, slot)
        return type(whole)(*(column[kept] for column in whole))

    kinds = {
        "heart_rate": ([60, 90, 90, 120, 120, np.nan], 0.25, 0),
        "beat_gap": ([0.5, 0.5, 2, 4], 0.25, 0),
        "pulse_rate": ([60, 90, 90, 90, 120, 120, 120, np.nan], 0.25, 0.1),
        "bolus": ([1, 2], 11, 0.5),
    }
    return {
        name: together(*(dwelling(*kind, slot) for slot in range(patients)))
        for name, kind in kinds.items()
    }


def in_pieces(rule_set, signals, cuts_ns, restart):
    watch, alerts = watching(rule_set, 3), []
    for from_ns, to_ns in pairwise(cuts_ns):
        piece = {name: between(whole, from_ns, to_ns) for name, whole in signals.items()}
        alerts += watch.update(piece, to_ns)
        if restart:
            saved, watch = [watch.save(slot) for slot in range(3)], watching(rule_set, 3)
            assert all(watch.load(slot, saved[slot]) for slot in (2, 0, 1))
    alerts += watch.finish()
    assert not watch.failures
    return latest(alerts)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([1, 4, 30, 200]), st.booleans())
def test_cutting_and_restarting_change_no_alert(mixed, seed, cuts, restart):
    signals = ward(seed)
    whole = in_pieces(mixed, signals, [0, ns(91)], restart=False)
    cuts_ns = [0, *np.sort(np.random.default_rng(seed).integers(0, ns(91), cuts)).tolist(), ns(91)]
    assert len({alert.rule for alert in whole.values()}) >= 5
    assert in_pieces(mixed, signals, cuts_ns, restart and cuts < 10) == whole


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_devices_that_arrive_out_of_step_change_no_alert(mixed, seed):
    signals, random = ward(seed, patients=1), np.random.default_rng(seed)
    # A source that returns from a gap is not waited for, so here each keeps sending.
    for name, start in ("heart_rate", 0), ("pulse_rate", 0.1):
        signals[name] = series(np.resize(signals[name].values, 360), 0.25, start)
    sources = ("heart_rate", "beat_gap"), ("pulse_rate",), ("bolus",)
    frames = sorted(
        (ns(second + 1 + random.uniform(0, 0.9)), second, names)
        for second in range(91)
        for names in sources
    )
    watch, alerts = watching(mixed), []
    for now_ns, second, names in frames:
        piece = {name: between(signals[name], ns(second), ns(second + 1)) for name in names}
        alerts += watch.update(piece, now_ns)
    assert latest(alerts + watch.finish()) == in_pieces(mixed, signals, [0, ns(93)], False)
    assert watch.take_late() == []


def test_the_recording_cut_just_after_the_raise_still_gives_the_alert(mixed):
    signals = ward(7)
    for alert in list(in_pieces(mixed, signals, [0, ns(91)], False).values())[::5]:
        cut = in_pieces(mixed, signals, [0, alert.raised_ns + 1], False)
        assert cut[alert.id].raised_ns == alert.raised_ns


def test_an_alert_carries_its_evidence(tmp_path):
    [alert] = watching(rules(tmp_path, LOW)).update(glucose(90, 69, 66, 65, 62), 0)
    assert json.loads(json.dumps(alert.as_json(), allow_nan=False)) == {
        "type": "alert",
        "id": alert_id("p0", "Low", ns(300)),
        "patient": "p0",
        "rule": "Low",
        "kind": "physiological",
        "priority": "medium",
        "signals": ["glucose"],
        "onset": "1970-01-01T00:05:00Z",
        "raised": "1970-01-01T00:20:00Z",
        "resolved": None,
        "summary": "62 mg/dL is below 70 mg/dL",
        "evidence": {
            "formula": "once[0,15min](glucose >= low)",
            "time": "1970-01-01T00:20:00Z",
            "parameters": {"low": 70},
            "values": {"glucose": 62},
            "units": {"glucose": "mg/dL", "low": "mg/dL"},
            "parts": [
                {"formula": "once[0,15min](glucose >= low)", "robustness": -1, "verdict": -1},
                {"formula": "glucose >= low", "robustness": -8, "verdict": -1},
            ],
        },
    }


def test_unknown_and_infinite_values_become_null_in_the_evidence(tmp_path):
    text = "rules: [{alert: A, require: heart_rate < 100 and beat_gap < 4}]"
    batch = {"heart_rate": series([np.inf]), "beat_gap": series([np.nan])}
    [alert] = watching(rules(tmp_path, text)).update(batch, 0)
    json.dumps(alert.evidence, allow_nan=False)
    assert alert.evidence["values"] == {"heart_rate": None, "beat_gap": None}
    assert [part["verdict"] for part in alert.evidence["parts"]] == [-1, -1, 0]
    assert alert.signals == ("ecg",)


def test_a_value_just_past_its_limit_does_not_read_as_the_limit():
    alerts = watching(load_rules()).update({"heart_rate": series([140.03] * 30)}, 0)
    assert [alert.summary for alert in alerts] == ["Heart rate is 140.03/min, above 140/min"]


def test_a_rule_that_looks_ahead_is_raised_when_it_is_certain(mixed):
    alerts = watching(mixed).update({"heart_rate": series([80] + [120] * 9 + [80] * 5)}, 0)
    assert [times(alert) for alert in alerts if alert.rule == "Ahead"] == [(1, 5, 10)]


def test_each_patient_has_their_own_parameters_whatever_was_saved(tmp_path):
    rule_set = rules(tmp_path, LOW)
    watch = watching(rule_set, 3)
    for slot in 1, 2:
        watch.assign(slot, f"p{slot}", rule_set.resolve_parameters({"low": "5 mmol/L"}))
    watch.load(0, watch.save(1))
    watch.load(2, b"")
    readings = together(*(series([80] * 4, 300, slot=slot) for slot in range(3)))
    alerts = watch.update({"glucose": readings}, 0)
    assert sorted(alert.patient for alert in alerts) == ["p1", "p2"]
    assert alerts[0].evidence["parameters"] == {"low": 90}


@pytest.fixture(params=["reload", "load"])
def change(request):
    """Moves a watch to other rules, either in place or through a checkpoint."""

    def apply(watch, rule_set, now_ns):
        if request.param == "reload":
            return watch, watch.reload(rule_set, now_ns)
        between_restarts, new = watching(rule_set), watching(rule_set)
        assert between_restarts.load(0, watch.save(0))
        assert new.load(0, between_restarts.save(0))
        return new, new.update({}, now_ns)

    return apply


@pytest.mark.parametrize("summary", ["is below", "is under"])
def test_an_unchanged_formula_keeps_its_window(tmp_path, change, summary):
    watch = watching(rules(tmp_path, LOW))
    watch.update(glucose(60, 60, 60), 0)
    watch, ended = change(watch, rules(tmp_path, LOW.replace("is below", summary)), ns(700))
    assert ended == []
    assert [times(one) for one in watch.update(glucose(60, start_min=15), 0)] == [(0, 900, None)]


def test_a_changed_rule_keeps_its_open_episode(tmp_path, change):
    watch = watching(rules(tmp_path, LOW))
    [raised] = watch.update(glucose(60, 60, 60, 60), 0)
    watch, ended = change(watch, rules(tmp_path, LOW.replace("15min", "10min")), ns(1_000))
    assert ended == watch.update(glucose(60, 60, 60, 60, start_min=20), 0) == []
    assert watch.update(glucose(90, 90, 90, start_min=40), 0) == [raised.resolved_at(ns(3_000))]


def test_a_changed_limit_applies_at_once(tmp_path, change):
    watch = watching(rules(tmp_path, LOW))
    watch.update(glucose(75), 0)
    watch, _ = change(watch, rules(tmp_path, LOW.replace("70", "80")), 0)
    assert len(watch.update(glucose(75, 75, 75, 75, start_min=5), 0)) == 1


def test_a_removed_rule_ends_its_episode(tmp_path, change):
    watch = watching(rules(tmp_path, LOW))
    [raised] = watch.update(glucose(60, 60, 60, 60), 0)
    watch, ended = change(watch, rules(tmp_path, MIXED), ns(1_000))
    assert ended == [raised.resolved_at(ns(1_000))]
    assert watch.update({}, ns(1_001)) == watch.open_alerts(0) == []


def test_a_corrupt_checkpoint_blanks_the_slot(tmp_path):
    watch = watching(rules(tmp_path, LOW))
    watch.update(glucose(60, 60, 60, 60), 0)
    assert not watch.load(0, watch.save(0)[:-1])
    assert watch.open_alerts(0) == []
    assert len(watch.update(glucose(60, 60, 60, 60), 0)) == 1


def test_one_patients_bad_series_stops_nobody(tmp_path):
    watch = watching(rules(tmp_path, LOW), 2)
    watch.update({"glucose": together(series([60], start=9_000), series([60], slot=1))}, 0)
    backwards = series([60] * 4, every=300)
    alerts = watch.update({"glucose": together(backwards, series([60] * 3, 300, 300, slot=1))}, 0)
    assert sorted(alert.patient for alert in alerts) == ["p0", "p1"]
    assert watch.failures == {"Low": 1}


def test_a_failing_rule_stops_no_other_and_tries_again(monkeypatch):
    watch, summarise = watching(load_rules()), Rule.summarise
    with monkeypatch.context() as patch:
        patch.setattr(
            Rule,
            "summarise",
            lambda rule, values: 1 / 0 if "Urgent" in rule.name else summarise(rule, values),
        )
        alerts = watch.update(glucose(50, 50, 50, 50), 0)
    assert {alert.rule for alert in alerts} == {"GlucoseLow", "GlucoseLowLevel2"}
    assert watch.failures == {"GlucoseUrgentLow": 1}
    assert [one.rule for one in watch.update(glucose(50, start_min=20), 0)] == ["GlucoseUrgentLow"]
