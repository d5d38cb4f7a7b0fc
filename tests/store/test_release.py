"""What may leave, and that each sample of it is cut exactly once."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitalward.errors import InputError
from vitalward.models.verdicts import Verdict
from vitalward.pipeline.spans import Span
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.times import DAY, FOREVER, MILLISECOND, NEVER, SECOND, parse_time
from vitalward.store import backfill, dispatch, parcels, release, samples, verdicts
from vitalward.store.database import Database
from vitalward.store.handling import actions

NURSE = release.Override("nurse", DAY, "seen at the bedside")


def second(number, off_ns=0):
    """Ten samples, whose values count through the signal."""
    return Waveform("p", "ecg", number * SECOND + off_ns, 10, np.arange(10.0) + 10 * number)


def rule(connection, verdict, from_s, to_s=None, signal="ecg"):
    end_ns = FOREVER if to_s is None else round(to_s * SECOND)
    span = Span(round(from_s * SECOND), end_ns, Verdict(verdict), "because", ("shape",))
    verdicts.overwrite(connection, "p", signal, span)


def settle(connection, to_s, model="heart"):
    dispatch.settle(connection, {("p", model): round(to_s * SECOND)})


def values(found):
    return [int(value) for parcel in found for value in parcel.frame.values]


def exported(connection, signal="ecg", tail=(), bounds_ns=(NEVER, FOREVER)):
    return values(parcels.releasable(connection, "p", signal, bounds_ns, 0, tail))


def cut(connection):
    """What delivery would cut now."""
    dispatch.follow_new_signals(connection)
    found = []
    while due := dispatch.searches(connection, "p", 1):
        fresh, moved = parcels.search(connection, due[0], 0)
        parcels.stage(connection, fresh)
        dispatch.advance(connection, [moved])
        found += fresh
    return found


@pytest.fixture
def ecg(connection):
    """A minute with every verdict, settled to 55 s."""
    samples.add(connection, map(second, range(60)))
    for verdict, from_s in [("enrolling", 0), ("consistent", 10), ("manipulated", 20.25)]:
        rule(connection, verdict, from_s)
    rule(connection, "cannot_judge", 30.0000004)
    rule(connection, "consistent", 40)
    settle(connection, 55)
    return connection


def test_only_what_is_consistent_and_settled_leaves(ecg):
    assert exported(ecg) == values(cut(ecg)) == [*range(100, 203), *range(400, 550)]
    assert exported(ecg, bounds_ns=(15_050 * MILLISECOND, 16 * SECOND)) == [*range(151, 160)]
    assert not cut(ecg) and not dispatch.patients_due(ecg, NEVER - 1)


def test_an_objection_in_time_keeps_data_back(ecg):
    cut(ecg)
    rule(ecg, "manipulated", 57)
    settle(ecg, 100)
    assert values(cut(ecg)) == [*range(550, 570)]


def test_the_rest_is_listed_and_an_unsettled_end_only_once_it_is_abandoned(ecg):
    def listed(now_ns):
        return [(s.start_ns // SECOND, s.verdict) for s in release.quarantined(ecg, "p", now_ns)]

    held = [(30, "cannot_judge"), (20, "manipulated"), (0, "enrolling")]
    assert listed(60 * SECOND) == held
    assert listed(DAY) == [(55, "consistent"), *held]


def test_a_page_has_whole_stretches_and_reads_no_further_back_than_it_must(connection, monkeypatch):
    edges_s = [n * 100_000 for n in (*range(60), 70, 71)]
    times_ns = np.array([*edges_s, 7_200_000]) * SECOND
    samples.add(connection, [Readings("p", "glucose", times_ns, np.full(len(times_ns), 99.0))])
    for number, from_s in enumerate(edges_s):
        rule(connection, ("manipulated", "cannot_judge")[number % 2], from_s, signal="glucose")
    whole = release.quarantined(connection, "p", FOREVER)
    assert [one.start_ns // SECOND for one in whole] == edges_s[::-1]
    asked, spans = [], verdicts.spans
    monkeypatch.setattr(verdicts, "spans", lambda *args: asked.append(args[3]) or spans(*args))
    assert release.quarantined(connection, "p", FOREVER, limit=3) == whole[:3]
    assert min(asked) > 30 * DAY


def test_a_release_by_the_listed_times_is_exact_and_recorded(ecg):
    cut(ecg)
    span = release.quarantined(ecg, "p", 0)[0].as_json()
    release.release(ecg, "p", "ecg", parse_time(span["start"]), parse_time(span["end"]), NURSE)
    (parcel,) = cut(ecg)
    assert values([parcel]) == [*range(301, 400)] and parcel.label.override == NURSE
    assert [s.override for s in release.quarantined(ecg, "p", 0)] == [NURSE, None, None]
    (action,) = actions.latest(ecg)
    assert (action.who, action.action, action.details["why"]) == ("nurse", "release", NURSE.why)


def test_a_release_needs_a_reason_something_held_and_consent_to_a_manipulation(ecg):
    for from_s, to_s, why, text in [
        (0, 5, " ", "say why"),
        (0, 5, "two\nlines", "say why"),
        (11, 15, "why", "no ecg of p is quarantined"),
        (5, 0, "why", "no ecg of p is quarantined"),
        (0, 25, "why", "manipulated"),
    ]:
        with pytest.raises(InputError, match=text):
            release.release(
                ecg, "p", "ecg", from_s * SECOND, to_s * SECOND, NURSE._replace(why=why)
            )
    assert not actions.latest(ecg)
    release.release(ecg, "p", "ecg", 0, 25 * SECOND, NURSE, manipulated=True)
    assert exported(ecg)[:251] == [*range(250), 400]


def test_a_release_does_not_cover_a_manipulation_found_later(ecg):
    release.release(ecg, "p", "ecg", 0, 10 * SECOND, NURSE)
    rule(ecg, "manipulated", 2, 9)
    assert exported(ecg)[:21] == [*range(20), 90]


def test_a_signal_that_no_model_vets_leaves_only_by_release(connection):
    samples.add(connection, [Readings("p", "spo2", np.arange(300) * SECOND, np.arange(300.0))])
    (held,) = release.quarantined(connection, "p", 0)
    assert held.reason == "no model vets this signal" and not cut(connection)
    release.release(connection, "p", "spo2", NEVER, FOREVER, NURSE)
    assert values(cut(connection)) == exported(connection, "spo2") == [*range(300)]


@pytest.mark.parametrize(("signal", "model"), [("ecg", "heart"), ("glucose", "glucose")])
def test_backfill_under_a_consistent_span_leaves_only_once_vetted(connection, signal, model):
    def frame(number):
        reading = Readings("p", signal, np.array([number * SECOND]), np.array([10.0 * number]))
        return second(number) if signal == "ecg" else reading

    def seconds(found):
        return [value // 10 for value in found if value % 10 == 0]

    samples.add(connection, map(frame, [0, 1, 4, 5]))
    rule(connection, "consistent", 0, signal=signal)
    settle(connection, 100, model)
    assert seconds(values(cut(connection))) == [0, 1, 4, 5]
    in_the_log = [frame(6), frame(2), frame(3)]
    assert seconds(exported(connection, signal, in_the_log)) == [0, 1, 4, 5, 6]

    samples.add(connection, in_the_log)
    backfill.add(connection, [backfill.Range("p", signal, 2 * SECOND, 4 * SECOND)])
    assert seconds(exported(connection, signal)) == [0, 1, 4, 5, 6]
    assert seconds(values(cut(connection))) == [6]
    rule(connection, "manipulated", 3, 4, signal)
    backfill.done(connection, backfill.waiting(connection, "p"))
    assert seconds(values(cut(connection))) == [2]


@given(st.data())
def test_each_sample_is_cut_once_and_in_order_whatever_the_jitter(tmp_path_factory, data):
    offsets_ms = data.draw(st.lists(st.integers(-100, 100), min_size=12, max_size=12))
    frames = [second(n + 1, off * MILLISECOND) for n, off in enumerate(offsets_ms)]
    missed = frames.pop(data.draw(st.integers(1, 10)))
    ends_s = sorted(data.draw(st.lists(st.floats(0, 14), max_size=4)))
    with Database(tmp_path_factory.mktemp("store"), create=True) as store, store.write() as db:
        rule(db, "consistent", 0)
        found = []
        for end_s in [*ends_s, 20]:
            samples.add(db, [f for f in frames if f.start_ns < (end_s + 1) * SECOND])
            settle(db, end_s)
            found += cut(db)
        assert values(found) == [value for frame in frames for value in frame.values]
        samples.add(db, [missed])
        backfill.add(db, [backfill.Range("p", "ecg", missed.start_ns, missed.end_ns)])
        backfill.done(db, backfill.waiting(db, "p"))
        found += cut(db)
        assert sorted(values(found)) == [*range(10, 130)]
        again = [parcels.staged(db, row) for row in dispatch.awaiting(db, "p")]
        found.sort(key=lambda parcel: parcel.first)
        assert [(*p[1:], values([p])) for p in again] == [(*p[1:], values([p])) for p in found]


def test_a_long_run_keeps_to_its_stamps_and_to_the_size_of_a_string(connection):
    fast = [Waveform("p", "ecg", n * 995 * MILLISECOND, 250, np.ones(250)) for n in range(200)]
    samples.add(connection, fast)
    rule(connection, "consistent", 0)
    settle(connection, 300)
    first, rest = cut(connection)
    assert (first.size, rest.size) == (30_000, 20_000)
    assert first.frame.rate_hz == pytest.approx(250 / 0.995, rel=1e-4)
