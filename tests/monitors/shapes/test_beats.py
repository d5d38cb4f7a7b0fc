"""Shapes at beats, and the shipped one."""

from itertools import pairwise

import numpy as np
import pytest

from benchmarks.shapes import blocked_beats, wide_beats
from tests.models.waves import NORMAL, VENTRICULAR, P, T, beat_times, draw, segments
from vitalward.models.beats import BeatDetector
from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.shapes import BeatsEntry, ShapeEntry, ShapeMatcher, read_shape
from vitalward.monitors.shapes.anchored import judge_beats
from vitalward.monitors.shapes.streams import judge_points
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.times import SECOND

LEFT_BLOCK = [P, (-0.025, 0.018, 0.8), (0.02, 0.022, 0.9), (0.28, 0.05, -0.3)]
RIGHT_BLOCK = [P, (0, 0.011, 1.0), (0.035, 0.014, -0.3), (0.06, 0.015, -0.35), T]
DEEP = ShapeEntry(
    "ecg",
    "4ms",
    "0.05 mV",
    "lin(change < -0.8, start < 0, fall = change) lin(duration <= 40ms) lin(change > -fall / 2)",
    beats=BeatsEntry("100ms", "100ms"),
)


@pytest.fixture(scope="module")
def wide_qrs():
    return load_rules().shapes["wide_qrs"]


def follow(shape, samples, rate_hz=250, start_s=0):
    """The times of the beats that were judged, in seconds from the start, and the verdicts."""
    batch, matcher = segments((0, start_s, rate_hz, False, samples)), ShapeMatcher(shape)
    found = matcher.update(batch, BeatDetector().update(batch).beats)
    return matcher.beats_ns / SECOND - start_s, found.values


def bigeminy(seconds):
    usual_s = np.arange(0.5, seconds, 1.4)
    return draw(usual_s, seconds) + draw(usual_s + 0.5, seconds, waves=VENTRICULAR)


@pytest.mark.parametrize(("rate_hz", "gain", "start_s"), [(125, 0.3, -50), (500, 4, 1_800_000_000)])
@pytest.mark.parametrize(("waves", "expected"), [(NORMAL, 0), (LEFT_BLOCK, 1), (RIGHT_BLOCK, 1)])
def test_a_block_is_wide_at_any_rate_gain_and_date(
    wide_qrs, waves, expected, rate_hz, gain, start_s
):
    samples = gain * draw(beat_times(75, 0.5, 40), 40, rate_hz, waves, noise=0.01)
    _, verdicts = follow(wide_qrs, samples, rate_hz, start_s)
    assert len(verdicts) > 40 and (verdicts == expected).all()


def test_a_change_shows_in_a_few_beats(wide_qrs):
    beats_s = beat_times(75, 0.5, 60)
    samples = draw(beats_s[beats_s < 30], 60) + draw(beats_s[beats_s > 30], 60, waves=LEFT_BLOCK)
    judged_s, verdicts = follow(wide_qrs, samples)
    assert (verdicts == (judged_s > 30)).all() and judged_s[verdicts == 1][0] < 35


def test_ectopic_beats_are_not_the_prevailing_kind(wide_qrs):
    _, verdicts = follow(wide_qrs, np.r_[draw(np.arange(0.5, 20, 0.8), 20), bigeminy(40)])
    assert len(verdicts) > 15 and not verdicts.any()


def test_with_no_average_each_beat_is_judged_and_a_broken_one_is_unknown():
    samples = bigeminy(30)
    samples[round(250 * 14.56) :][:25] = np.nan
    judged_s, verdicts = follow(read_shape(DEEP, BUILT_IN), samples)
    broken = abs(judged_s - 14.5) < 0.1
    assert np.isnan(verdicts[broken]).all() and broken.sum() == 1 and len(verdicts) > 35
    ventricular = abs((judged_s - 0.5) % 1.4 - 0.5) < 0.1
    assert (verdicts[~broken & ventricular] == 1).all()


@pytest.mark.parametrize("averaged", [True, False])
def test_cuts_neighbours_and_restarts_change_nothing(wide_qrs, averaged):
    shape = wide_qrs if averaged else read_shape(DEEP, BUILT_IN)
    blocked = draw(beat_times(80, 0.5, 20), 20, waves=LEFT_BLOCK)
    leads = [np.r_[blocked, bigeminy(10)], np.r_[bigeminy(10), blocked]]
    leads[1][4_000:4_700] = np.nan

    def run(cuts, slots):
        detector, saved, rows = BeatDetector(), {}, []
        for first, stop in pairwise(cuts):
            matcher = ShapeMatcher(shape)
            assert all(matcher.load(slot, state) for slot, state in saved.items())
            # Each batch has two segments for a patient.
            edges = np.unique([first, (first + stop) // 2, stop])
            runs = [
                (k, a / 250, 250, a > 0, leads[k][a:b]) for k in slots for a, b in pairwise(edges)
            ]
            found = matcher.update(batch := segments(*runs), detector.update(batch).beats)
            rows += [
                (slot, time_ns, str(value), matcher.explain(slot, time_ns))
                for slot, time_ns, value in zip(*found, strict=True)
            ]
            saved = {slot: matcher.save(slot) for slot in slots}
        return sorted(rows, key=lambda row: row[:2])

    whole = run([0, 7_500], [0]) + run([0, 7_500], [1])
    assert any(row[3] for row in whole)
    cuts = np.unique(np.r_[0, np.random.default_rng(0).integers(1, 7_500, 40), 7_500])
    assert run(cuts, [0, 1]) == whole


@pytest.mark.parametrize("record", ["109", "118", "101", "230"])
def test_recorded_blocks_are_found_and_other_beats_are_not(data, wide_qrs, record):
    header = data / "mitdb" / f"{record}.hea"
    counts = blocked_beats(header, wide_beats(wide_qrs, header)[1])
    assert counts[True, False] + counts[False, True] < 0.1 * counts.total()


def test_a_new_shape_compiles_nothing(wide_qrs):
    """A reload runs on the daemon's loop, where compiling would hold up every patient."""
    short, long = (ShapeEntry("ecg", "10ms", "0.1", f"lin(duration <= {n}00ms)") for n in (1, 7))
    compiled = []
    for shape in wide_qrs, *(read_shape(entry, BUILT_IN) for entry in (short, DEEP, long)):
        batch = segments((0, 0, 250, False, bigeminy(2)))
        ShapeMatcher(shape).update(batch, BeatDetector().update(batch).beats)
        compiled.append(len(judge_beats.signatures) + len(judge_points.signatures))
    assert compiled[1] == compiled[-1]
