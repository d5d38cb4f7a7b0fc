"""Rules with `ahead`, judged on forecasts that the tests make up."""

import numpy as np
import pytest

from tests.monitors.driving import between, latest, rules, series, times, watching, write
from vitalward import Monitor
from vitalward.errors import InputError
from vitalward.monitors.alignment import Rows
from vitalward.monitors.foresight import STEP_NS, STEPS, Foresight, Outlook
from vitalward.monitors.rule_tests import run_tests
from vitalward.monitors.stl import parse
from vitalward.reports.explanation import explain
from vitalward.signals.catalogue import BUILT_IN, GLUCOSE_HOLD_NS
from vitalward.signals.times import HOUR, MINUTE

SOON = """
    parameters: {low: 70 mg/dL}
    rules:
      - alert: LowSoon
        require: once[0,15min](glucose >= low)
        ahead: 30min
        summary: Glucose is {glucose}
"""
DIP = [100] * 12 + [60] * 8 + [100] * 12


def future_of(values):
    padded = np.append(values, [values[-1]] * STEPS).astype(float)
    return np.lib.stride_tricks.sliding_window_view(padded[1:], STEPS).copy()


def outlook_of(glucose, predicted, within=0.0):
    untrusted = np.zeros(len(predicted), bool)
    return Outlook(*glucose[:2], predicted, predicted - within, predicted + within, untrusted)


def foresee(formula, glucose, outlook, confidence=0.9):
    holds_ns = {"glucose": GLUCOSE_HOLD_NS}
    foresight = Foresight(parse(formula), {}, holds_ns, 30 * MINUTE, confidence)
    foresight.grow(1)
    return foresight.update(Rows(*glucose[:2], glucose.values[None]), ["glucose"], outlook)


def wandering(count, seed):
    rng = np.random.default_rng(seed)
    return 120 + 50 * np.sin(np.arange(count) / 11) + rng.normal(0, 4, count), rng


@pytest.mark.parametrize(
    "formula",
    [
        "glucose >= 70",
        "once[0,2h](glucose >= 150)",
        "(glucose < 160) since (glucose < 80)",
        "abs(glucose - prev(glucose)) < 9",
        "glucose > 150 -> eventually[0,1h](glucose <= 150)",
    ],
)
def test_the_forecast_is_judged_as_if_it_had_followed_the_real_past(formula):
    values, rng = wandering(90, 0)
    glucose, predicted = series(values, 300), future_of(values) + rng.normal(0, 15, (90, STEPS))
    found = foresee(formula, glucose, outlook_of(glucose, predicted, 20)).robustness
    for now in range(30, 90, 7):
        monitor = Monitor(formula, hold_ns=GLUCOSE_HOLD_NS, unknown_outside=True)
        monitor.update(glucose.times_ns[: now + 1], glucose=values[: now + 1])
        ahead_ns = glucose.times_ns[now] + STEP_NS * np.arange(1, 7)
        assert found[now] == monitor.update(ahead_ns, glucose=predicted[now, :6]).robustness.min()


@pytest.mark.parametrize("confidence", [0.8, 0.95])
@pytest.mark.parametrize(("bias", "within"), [(0, 15), (15, 8), (-5, 60)])
def test_the_bound_holds_as_often_as_stated_however_wrong_the_interval(confidence, bias, within):
    values, rng = wandering(4_000, 1)
    glucose = series(values, 300)
    predicted = future_of(values) + bias + rng.normal(0, 10, (len(values), 1))
    bounds = foresee("glucose >= 70", glucose, outlook_of(glucose, predicted, within), confidence)
    held = future_of(values)[:, :6].min(axis=1) - 70 >= bounds.bound
    assert held[1_000:].mean() == pytest.approx(confidence, abs=0.01)


def test_an_alert_comes_as_far_ahead_as_asked_and_holds_its_forecast_and_bound(tmp_path):
    glucose = series(DIP, 300)
    watch = watching(rules(tmp_path, SOON))
    [alert] = watch.update({"glucose": glucose}, 0, outlook_of(glucose, future_of(DIP), 5))
    # The measured rule would be raised at 75 min, and is violated last at 95.
    assert times(alert) == (45 * 60, 45 * 60, 110 * 60)
    assert (alert.kind, alert.signals) == ("predictive", ("glucose",))
    assert alert.summary == "Glucose is 100 mg/dL"
    assert alert.evidence["forecast"]["predicted"][:4] == [100, 100, 60, 60]
    prediction = alert.evidence["prediction"]
    assert prediction["robustness"] == -10
    assert -15 < prediction["bound"] < -13


def test_without_a_forecast_an_alert_is_neither_raised_nor_ended(tmp_path):
    glucose, predicted = series(DIP, 300), future_of(DIP)
    assert not watching(rules(tmp_path, SOON)).update({"glucose": glucose}, 0)
    predicted[11:] = np.nan
    watch = watching(rules(tmp_path, SOON))
    [alert] = watch.update({"glucose": glucose}, 0, outlook_of(glucose, predicted))
    assert alert.resolved_ns is None


def test_a_patient_has_their_own_limit_on_the_forecast(tmp_path):
    watch, glucose = watching(rules(tmp_path, SOON), 2), series(DIP, 300, slot=1)
    watch.assign(1, "p1", {"low": 55})
    assert not watch.update({"glucose": glucose}, 0, outlook_of(glucose, future_of(DIP)))


@pytest.mark.parametrize("fails", [False, True])
def test_foresee_adds_a_bound_to_the_evidence_and_never_changes_the_alert(
    tmp_path, monkeypatch, fails
):
    glucose = series(DIP, 300)
    given = {"glucose": glucose}, 0, outlook_of(glucose, future_of(DIP), 5)
    [plain] = watching(rules(tmp_path, SOON.replace("ahead: 30min", ""))).update(*given)
    watch = watching(rules(tmp_path, SOON + "        foresee: glucose >= low - 5"))
    if fails:
        monkeypatch.setattr(Foresight, "update", lambda *_: 1 / 0)
    [alert] = watch.update(*given)
    assert (times(alert), alert.evidence["parts"]) == (times(plain), plain.evidence["parts"])
    assert (bool(watch.failures), "prediction" in alert.evidence) == (fails, not fails)
    if not fails:
        prediction = alert.evidence["prediction"]
        assert prediction["bound"] < prediction["robustness"] == -5
        assert explain(alert.evidence)["foreseen"]["words"] == "glucose is at least 70 mg/dL - 5"


def test_batches_and_checkpoints_change_no_prediction(tmp_path):
    values, rng = wandering(600, 2)
    glucose, rule_set = series(values - 15, 300), rules(tmp_path, SOON)
    outlook = outlook_of(glucose, future_of(values - 15) + rng.normal(0, 8, (600, 1)), 10)
    whole = latest(watching(rule_set).update({"glucose": glucose}, 0, outlook))
    cut, saved = [], b""
    for start_ns in range(0, 50 * HOUR, 35 * MINUTE):
        watch = watching(rule_set)
        watch.load(0, saved)
        part = between(glucose, start_ns, start_ns + 35 * MINUTE)
        own = Outlook(*(column[np.isin(glucose.times_ns, part.times_ns)] for column in outlook))
        cut += watch.update({"glucose": part}, 0, own)
        saved = watch.save(0)
    assert len(whole) > 5
    assert latest(cut) == whole


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("require: glucose > 70, ahead: 7min", "ahead: the forecast has steps of 5min"),
        ("require: glucose > 70, ahead: 2h", "up to 60min"),
        ("require: glucose > 70, ahead: 30", "such as 30min"),
        ("require: glucose > 70 or spo2 > 90, ahead: 30min", "`require` reads spo2"),
        ("require: glucose > 70, clear: spo2 > 90, ahead: 30min", "`clear` reads spo2"),
        ("require: iob < 5, ahead: 30min", "reads nothing that is forecast"),
        ("require: iob < 5, foresee: glucose > 70", "foresee: it does not say how far"),
        ("require: iob < 5, foresee: spo2 > 90, ahead: 30min", "`foresee` reads spo2"),
        ("require: glucose > 70, foresee: iob < 5, ahead: 30min", "`foresee` reads nothing"),
        ("require: glucose > 70, foresee: glucose > 70, ahead: 30min", "it repeats `require`"),
        ("require: glucose > 70, confidence: 90 %", "add `ahead`"),
        ("require: glucose > 70, ahead: 30min, confidence: 90", "write 50 % to 99 %"),
    ],
)
def test_a_rule_that_cannot_be_judged_ahead_is_refused_with_its_line(tmp_path, fields, message):
    with pytest.raises(InputError, match=r"rules.yaml:2: Soon: ") as refusal:
        rules(tmp_path, f"rules:\n  - {{alert: Soon, {fields}}}")
    assert message in str(refusal.value)


def test_rule_tests_take_a_forecast(tmp_path):
    write(tmp_path, SOON + "      - {alert: Drop, require: glucose_rate > -2, ahead: 15min}")
    tests = """
        rule_files: [rules.yaml]
        shipped: false
        tests:
          - name: a low is foreseen
            every: 5min
            series: {glucose: 100x12, glucose_rate: 0x12}
            forecast: 100x12 60
            expect: [{alert: LowSoon, raised: 45min}, {alert: Drop, raised: 45min}]
          - name: a wide interval is enough
            every: 5min
            series: {glucose: 80x3}
            forecast: 80
            forecast_within: 1 mmol/L
            expect: [{alert: LowSoon, raised: 0min}]
    """
    outcomes = run_tests(write(tmp_path, tests, "tests.yaml"), BUILT_IN)
    assert [outcome.faults for outcome in outcomes] == [[], []]
