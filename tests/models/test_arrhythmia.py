"""Ventricular runs, fibrillation and irregular rhythms, and what must not pass for them."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from tests.models.waves import NORMAL, QRS, VENTRICULAR, beat_times, draw, segments
from vitalward import read_recording
from vitalward.models.arrhythmia import Arrhythmias, Findings
from vitalward.models.beats import BeatDetector
from vitalward.signals.times import SECOND
from vitalward.simulator.heart import Heart
from vitalward.simulator.script import Event

BLUNT = [(0, 0.045, -1.0), (0.2, 0.07, 0.5)]
BLOCKED = [(0, 0.022, 1.0), (0.05, 0.02, -0.3), (0.24, 0.05, -0.2)]


def judge(*runs, stages=None):
    detector, arrhythmias = stages or (BeatDetector(), Arrhythmias())
    batch = segments(*runs)
    return arrhythmias.update(batch.slots, *detector.trace(batch))


def findings(samples, rate_hz=250, start_s=0):
    return judge((0, start_s, rate_hz, False, samples))


def between(values, start_s, stop_s):
    """Of findings that began at time 0."""
    return values[round(4 * start_s) : round(4 * stop_s)]


def with_run(beats, rate_per_min=160, waves=VENTRICULAR, rate_hz=250):
    """A normal rhythm with a run from 20 s, and 10 s more."""
    run_s = 20 + np.arange(beats) * 60 / rate_per_min
    seconds = round(run_s[-1]) + 10
    normal_s = [*beat_times(70, 0.6, 19.7), *beat_times(70, run_s[-1] + 1, seconds)]
    return draw(normal_s, seconds, rate_hz) + draw(run_s, seconds, rate_hz, waves)


def chaos(seconds, centre_hz, rms_mv, seed=0):
    band = signal.butter(2, [0.7 * centre_hz, 1.3 * centre_hz], "band", fs=250, output="sos")
    waves = signal.sosfilt(band, np.random.default_rng(seed).normal(size=250 * seconds))
    return waves * rms_mv / waves.std()


def troubled():
    """A run, fibrillation, an uneven rhythm, and missing samples from a few to 3 s."""
    uneven_s = np.cumsum(np.random.default_rng(0).uniform(0.4, 0.8, 90))
    samples = np.concatenate([with_run(14), chaos(10, 5, 0.2), draw(uneven_s, 50)])
    for start_s, length_s in (0, 0.02), (8, 0.4), (23, 0.1), (30, 3), (41, 0.3):
        samples[round(250 * start_s) :][: round(250 * length_s)] = np.nan
    return samples


@pytest.mark.parametrize("rate_hz", [125, 360])
@pytest.mark.parametrize("waves", [VENTRICULAR, BLUNT])
@pytest.mark.parametrize(("beats", "rate_per_min"), [(3, 160), (4, 120), (5, 110), (7, 180)])
def test_a_run_is_counted_beat_for_beat(beats, rate_per_min, waves, rate_hz):
    run = findings(with_run(beats, rate_per_min, waves, rate_hz), rate_hz).ventricular_run
    assert (run.max(), run[-1]) == (beats, 0)


def test_a_run_whose_shape_keeps_changing_is_counted():
    shapes = [[(0, 0.02, 1.5)], [(0, 0.02, -1.5)], [(-0.02, 0.018, 1.2), (0.03, 0.02, -1.2)]]
    samples = draw([*beat_times(70, 0.6, 19.7), *beat_times(70, 23.6, 30)], 30)
    for k in range(6):
        samples += draw([20 + 0.5 * k], 30, waves=shapes[k % 3], noise=0)
    assert findings(samples).ventricular_run.max() == 6


def test_a_run_of_a_fifth_of_a_millivolt_on_a_drifting_baseline_is_counted():
    samples = 0.2 * with_run(7, waves=BLUNT)
    assert findings(samples + 0.2 * np.arange(len(samples)) / 250).ventricular_run.max() == 7


@pytest.mark.parametrize("gain", [0.001, 0.05, 1_000])
def test_a_run_is_counted_in_a_faint_lead_and_with_the_wrong_gain(gain):
    assert findings(gain * with_run(7, waves=BLUNT)).ventricular_run.max() == 7


def test_a_drifting_baseline_is_no_run(data):
    samples = read_recording(data / "mitdb" / "108.hea").samples("ecg").values
    assert between(findings(samples, 360).ventricular_run, 0, 1_800).max() < 4


def test_a_long_run_never_becomes_usual():
    run = findings(with_run(1_500, 150)).ventricular_run
    assert between(run, 24, 619).min() >= 5
    assert run.max() == pytest.approx(1_500, rel=0.02)


def test_a_run_is_found_when_monitoring_starts_in_it():
    run = findings(draw(beat_times(170, 0.2, 60), 60, waves=BLUNT)).ventricular_run
    assert between(run, 5, 60).min() >= 5


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param(with_run(40, 80), id="slow ventricular rhythm"),
        pytest.param(with_run(60, 170, [*QRS, (0.18, 0.04, 0.3)]), id="narrow tachycardia"),
        pytest.param(draw(beat_times(125, 0.3, 40), 40, waves=BLOCKED), id="bundle-branch block"),
        pytest.param(
            draw(np.arange(0.5, 40, 1.1), 40)
            + draw(np.arange(0.95, 40, 1.1), 40, 250, VENTRICULAR),
            id="bigeminy",
        ),
        pytest.param(
            draw(beat_times(120, 0.3, 90), 90) * np.repeat([1, -0.6], 45 * 250), id="moved lead"
        ),
        pytest.param(
            draw(beat_times(80, 0.3, 40), 40) + np.r_[np.zeros(5_000), chaos(20, 4, 0.12)],
            id="tremor",
        ),
        pytest.param(draw(beat_times(70, 0.3, 20), 40, noise=0.03), id="asystole"),
        pytest.param(np.zeros(5_000), id="flat"),
    ],
)
def test_other_rhythms_are_not_ventricular(samples):
    found = findings(samples)
    assert found.ventricular_run.max() < 4
    assert np.nanmax(found.fibrillation_s) < 4


@pytest.mark.parametrize("seed", range(6))
def test_simulated_ventricular_rhythms_show_within_10_s_and_are_told_apart(seed):
    def simulated(kind):
        heart = Heart("patient", [seed], 0, ["ecg"], [Event(kind, 20 * SECOND)])
        return findings(np.concatenate([heart.step()[0].samples for _ in range(12)]) / 1000)

    racing, fibrillating = map(simulated, ("ventricular-tachycardia", "ventricular-fibrillation"))
    assert between(racing.ventricular_run, 25, 40).min() >= 5
    assert np.nanmax(racing.fibrillation_s) < 4
    assert between(fibrillating.fibrillation_s, 20, 30).max() >= 4
    assert (between(fibrillating.fibrillation_s, 25, 40) > 0).mean() > 0.8
    assert fibrillating.fibrillation_s[-1] == 0


@pytest.mark.parametrize("before", [NORMAL, BLOCKED, None])
@pytest.mark.parametrize(("centre_hz", "rms_mv"), [(4, 0.3), (5.5, 0.05), (7, 0.15)])
def test_coarse_or_fine_fibrillation_shows_whatever_came_before(before, centre_hz, rms_mv):
    start = draw(beat_times(70, 0.3, 20), 20, waves=before) if before else []
    lasted_s = findings(np.r_[start, chaos(30, centre_hz, rms_mv)]).fibrillation_s[-120:]
    assert np.nanmax(between(lasted_s, 0, 10)) >= 4
    assert (between(lasted_s, 10, 30) > 0).mean() > 0.8


def test_flutter_shows_through_dropouts():
    samples = 0.5 * np.sin(2 * np.pi * 4.2 * np.arange(5_000) / 250)
    samples[np.arange(5_000) % 500 > 400] = np.nan
    assert np.nanmax(between(findings(samples).fibrillation_s, 0, 10)) >= 4


def test_only_a_rhythm_with_no_pattern_is_irregular():
    def irregularity(intervals_s):
        return findings(draw(np.cumsum(intervals_s), int(sum(intervals_s)))).irregularity_percent

    uneven = irregularity(np.random.default_rng(0).uniform(0.45, 1.0, 100))
    assert np.isnan(between(uneven, 0, 40)).all()
    assert uneven[-1] > 10
    assert irregularity(0.8 + 0.06 * np.sin(np.arange(100) * 1.2))[-1] < 8  # breathing
    assert irregularity([0.55, 0.95] * 50)[-1] < 3  # atrial bigeminy


def test_missing_samples_are_unknown():
    found = findings(troubled())
    assert np.isnan(np.array(found)[:, 121:132]).all()
    assert np.isnan(between(found.fibrillation_s, 33, 35.5)).all()


@settings(max_examples=15)
@given(cuts=st.lists(st.floats(0, 1), max_size=40), restore=st.booleans())
def test_cuts_and_checkpoints_change_nothing(cuts, restore):
    samples = troubled()
    edges = {int(cut * (len(samples) - 1)) + extra for cut in cuts for extra in (0, 1)}
    stages, parts = (BeatDetector(), Arrhythmias()), []
    for first, stop in pairwise(sorted({0, len(samples), *edges})):
        parts.append(judge((0, first / 250, 250, first > 0, samples[first:stop]), stages=stages))
        if restore:
            saved, stages = [stage.save(0) for stage in stages], (BeatDetector(), Arrhythmias())
            for stage, own in zip(stages, saved, strict=True):
                stage.grow(1)
                assert stage.load(0, own)
    whole = findings(samples)
    assert (np.nanmax(whole, axis=1) > (5, 4, 10)).all()
    np.testing.assert_equal(Findings(*np.hstack(parts)), whole)


def test_patients_in_one_batch_do_not_affect_each_other():
    one, other = troubled(), -with_run(9, rate_hz=125)
    both = judge(
        (1, 0, 250, False, one[:777]), (1, 3.108, 250, True, one[777:]), (5, 0, 125, False, other)
    )
    np.testing.assert_equal(np.array(both), np.hstack([findings(one), findings(other, 125)]))


@pytest.mark.parametrize("epoch_s", [-1_000, 1_800_000_000])
def test_a_later_start_at_any_date_converges_to_the_same_findings(epoch_s):
    samples = np.r_[draw(beat_times(70, 0.5, 100), 100), with_run(14), chaos(10, 5, 0.2)]
    late = np.array(findings(samples[5_000:], start_s=epoch_s + 20))
    np.testing.assert_allclose(late[:, -160:], np.array(findings(samples))[:, -160:], atol=0.05)
