import numpy as np
from numpy.testing import assert_array_equal

from tests.monitors.driving import latest, ns, rules, series, times, watching
from vitalward.monitors.alignment import MAX_WAITING, WAIT_NS, Aligner
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.times import FOREVER


def aligner(*signals):
    made = Aligner(signals, BUILT_IN)
    made.grow(1)
    return made


def test_rows_are_the_union_of_the_times_and_a_value_is_held_until_stale():
    batch = {"heart_rate": series([60, 61], every=4), "pulse_rate": series([70, 71, 72], 2, 1)}
    rows = aligner("heart_rate", "pulse_rate").update(batch, FOREVER)
    assert rows.times_ns.tolist() == [ns(second) for second in (0, 1, 3, 4, 5)]
    assert_array_equal(rows.values, [[60, 60, np.nan, 61, 61], [np.nan, 70, 71, 71, 72]])


def test_signals_of_one_source_never_wait():
    batch = {"ecg": series([1, 2, 3], every=0.004), "heart_rate": series([60])}
    assert len(aligner("ecg", "heart_rate").update(batch, 0).slots) == 3


def test_a_row_waits_for_a_flowing_source_but_not_for_ever():
    both = aligner("heart_rate", "pulse_rate")
    both.update({"heart_rate": series([60]), "pulse_rate": series([70])}, 0)
    assert both.update({"heart_rate": series([61, 62], start=1)}, ns(2)) is None
    assert both.update({"pulse_rate": series([71], start=1)}, ns(2)).values.tolist() == [[61], [71]]
    assert both.update({}, ns(2) + WAIT_NS - 1) is None
    assert both.update({}, ns(2) + WAIT_NS).values.tolist() == [[62], [71]]


def test_an_absent_source_is_not_waited_for():
    both = aligner("heart_rate", "pulse_rate")
    both.update({"heart_rate": series([60])}, 0)
    both.update({}, WAIT_NS)
    assert len(both.update({"heart_rate": series([61], start=3)}, ns(3)).slots) == 1


def test_a_fast_clock_does_not_make_the_other_source_late():
    both = aligner("glucose", "heart_rate")
    both.update({"glucose": series([100], start=50)}, 0)
    for second in range(10):
        assert both.update({"heart_rate": series([60], start=second)}, ns(second))
    assert both.late == {}


def test_what_waits_is_bounded():
    rows = aligner("ecg", "glucose").update({"ecg": series(np.zeros(50_000), every=0.004)}, 0)
    assert len(rows.slots) == 50_000 - MAX_WAITING


def test_a_late_sample_is_reported_and_stands_in_later_rows(tmp_path):
    text = "rules: [{alert: A, require: glucose > 70 or heart_rate < 100}]"
    watch = watching(rules(tmp_path, text))
    watch.update({"heart_rate": series([120] * 10)}, ns(10))
    assert watch.update({}, ns(12)) == []
    assert watch.update({"glucose": series([60, 60], start=3)}, ns(12)) == []
    assert watch.take_late() == [(0, ns(3), ns(4) + 1)]
    assert watch.take_late() == []
    watch.update({"heart_rate": series([120], start=10)}, ns(12))
    assert [times(alert) for alert in watch.finish()] == [(10, 10, None)]


def test_an_event_reads_zero_from_just_after_it(tmp_path):
    text = "rules: [{alert: A, require: 'glucose >= 90 or historically[0,10min](bolus == 0)'}]"
    watch = watching(rules(tmp_path, text))
    batch = {"glucose": series([80] * 9, every=300), "bolus": series([2], start=650)}
    [alert] = latest(watch.update(batch, 0) + watch.finish()).values()
    assert times(alert) == (650, 650, 1_500)


def test_two_large_doses_are_two_alerts(tmp_path):
    watch = watching(rules(tmp_path, "rules: [{alert: A, require: bolus <= 25}]"))
    alerts = watch.update({"bolus": series([30, 5, 40, 40], every=7_200)}, ns(30_000))
    assert [alert.evidence["values"]["bolus"] for alert in alerts] == [30, 40, 40]
