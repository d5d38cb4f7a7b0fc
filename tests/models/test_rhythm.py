"""What both detectors promise about streaming, pauses and missing samples."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.waves import (
    NORMAL,
    PULSE,
    VENTRICULAR,
    beat_times,
    draw,
    during,
    follow,
    join,
    segments,
)
from vitalward.models.beats import BeatDetector
from vitalward.models.pulses import PulseDetector
from vitalward.models.rhythm import MAX_DELAY_NS
from vitalward.signals.catalogue import TICK_NS

WAVES = {BeatDetector: NORMAL, PulseDetector: PULSE}
both = pytest.mark.parametrize("kind", WAVES)


def troubled(kind, rate_hz):
    """40 s with a pause, a burst of noise, and missing samples from a few to 3 s."""
    beats_s = [*beat_times(80, 0.3, 14), *beat_times(110, 19, 40)]
    samples = draw(beats_s, 40, rate_hz, WAVES[kind], noise=0.02)
    times_s = np.arange(len(samples)) / rate_hz
    samples += np.random.default_rng(1).normal(0, 0.4, len(samples)) * (abs(times_s - 24) < 2)
    for start_s, length_s in (0, 0.02), (5, 0.03), (8, 0.4), (8.5, 0.2), (30, 3):
        samples[(times_s >= start_s) & (times_s < start_s + length_s)] = np.nan
    return samples


@both
@given(
    rate_hz=st.sampled_from([64, 130.165, 250, 360]),
    cuts=st.lists(st.floats(0, 1), max_size=30),
    restore=st.booleans(),
)
def test_cuts_and_checkpoints_change_nothing(kind, rate_hz, cuts, restore):
    samples = troubled(kind, rate_hz)
    edges = {int(cut * (len(samples) - 1)) + extra for cut in cuts for extra in (0, 1)}
    detector, parts = kind(), []
    for first, stop in pairwise(sorted({0, len(samples), *edges})):
        run = (0, first / rate_hz, rate_hz, first > 0, samples[first:stop])
        parts.append(detector.update(segments(run)))
        if restore:
            saved, detector = detector.save(0), kind()
            detector.grow(1)
            assert detector.load(0, saved)
    np.testing.assert_equal(join(parts), follow(kind, samples, rate_hz))


@both
def test_patients_in_one_batch_do_not_affect_each_other(kind):
    one, other = troubled(kind, 250), -troubled(kind, 125)
    batch = segments(
        (1, 0, 250, False, one[:777]), (1, 3.108, 250, True, one[777:]), (5, 0, 125, False, other)
    )
    rhythm = kind().update(batch)
    for slot, alone in (1, follow(kind, one)), (5, follow(kind, other, 125)):
        for rows, expected in zip(rhythm, alone, strict=True):
            np.testing.assert_equal(
                [column[rows.slots == slot] for column in rows[1:]], expected[1:]
            )


@both
@given(tick=st.integers(0, 159))
def test_a_tick_and_a_beat_need_no_later_sample(kind, tick):
    samples = troubled(kind, 360)
    whole, cut = follow(kind, samples, 360), follow(kind, samples[: tick * 90 + 1], 360)
    np.testing.assert_equal(cut.ticks.times_ns, np.arange(tick + 1) * TICK_NS)
    np.testing.assert_equal(list(cut.ticks), [column[: tick + 1] for column in whole.ticks])
    known = whole.beats.known_ns <= tick * TICK_NS
    np.testing.assert_equal(list(cut.beats), [column[known] for column in whole.beats])


@both
def test_beats_are_decided_within_the_stated_delay(kind):
    beats = follow(kind, draw(beat_times(50, 0.5, 200), 200, 64, WAVES[kind], noise=0.2), 64).beats
    assert len(beats.slots) > 100
    assert (beats.known_ns - beats.times_ns).max() <= MAX_DELAY_NS


@both
def test_a_later_start_converges_to_the_same_ticks(kind):
    samples = draw(beat_times(70, 0.5, 120), 120, 360, WAVES[kind], noise=0.05)
    early = during(follow(kind, samples, 360).ticks, 90, 120)
    late = during(follow(kind, samples[21_601:], 360, 21_601 / 360).ticks, 90, 120)
    np.testing.assert_allclose(late, early, atol=1e-3, rtol=0)


@both
@pytest.mark.parametrize("pause_s", [3.8, 3.95, 4.05, 4.1])
@pytest.mark.parametrize("start_s", [0.5, 0.57, 0.66])
def test_a_pause_is_neither_missed_nor_overstated(kind, pause_s, start_s):
    before_s = beat_times(70, start_s, 15)
    beats_s = [*before_s, *(before_s[-1] + pause_s + np.arange(8) * 0.85)]
    ticks = follow(kind, draw(beats_s, 25, waves=WAVES[kind])).ticks
    assert ticks.gap_s.max() == pytest.approx(pause_s, abs=0.02)


@both
@pytest.mark.parametrize("change", ["missed", "false"])
def test_one_wrong_beat_hardly_moves_the_rate(kind, change):
    beats_s = list(beat_times(48, 0.5, 40))
    beats_s[15:16] = [] if change == "missed" else [beats_s[15], beats_s[15] + 0.6]
    ticks = during(follow(kind, draw(beats_s, 40, waves=WAVES[kind])).ticks, 10, 40)
    np.testing.assert_allclose(ticks.rate_per_min, 48, atol=4)


@both
def test_dropouts_do_not_hide_a_stopped_heart(kind):
    samples = draw(beat_times(70, 0.5, 20), 40, waves=WAVES[kind])
    frames = [
        (0, second, 250, second < 21 and second > 0, samples[second * 250 :][:250])
        for second in [*range(21), *range(22, 40, 2)]
    ]
    assert during(kind().update(segments(*frames)).ticks, 30, 40).gap_s.min() > 4
    samples[5_000:][np.arange(5_000) % 500 < 100] = np.nan
    assert np.nanmax(during(follow(kind, samples).ticks, 20, 27).gap_s) > 4


@both
def test_dropouts_do_not_slow_the_rate(kind):
    samples = draw(beat_times(100, 0.5, 60), 60, waves=WAVES[kind])
    samples[2_500:][np.arange(12_500) % 625 < 250] = np.nan
    assert np.nanmin(during(follow(kind, samples).ticks, 10, 60).rate_per_min) > 90


@both
def test_missing_samples_are_unknown_and_a_long_gap_restarts(kind):
    samples = draw([*beat_times(70, 0.5, 17), *beat_times(70, 32, 45)], 45, waves=WAVES[kind])
    samples[5_000:7_500] = np.nan
    ticks = follow(kind, samples).ticks
    blind = during(ticks, 20.25, 30)
    assert np.isnan(blind.gap_s).all()
    assert np.isnan(blind.rate_per_min).all()
    assert not blind.quality.any()
    assert during(ticks, 30.25, 45).gap_s.max() == pytest.approx(2, abs=0.05)
    assert np.isnan(during(ticks, 30, 33).rate_per_min).all()


@both
def test_follows_a_device_whose_step_wanders(kind):
    samples = draw(beat_times(60, 0.5, 30), 30, waves=WAVES[kind]).reshape(30, 250)
    rates_hz = 250 + 3 * np.sin(np.arange(30))
    starts_s = 1_800_000_000 + np.cumsum([0, *(250 / rates_hz[:-1])])
    runs = zip([0] * 30, starts_s, rates_hz, np.arange(30) > 0, samples, strict=True)
    ticks = kind().update(segments(*runs)).ticks
    assert set(np.diff(ticks.times_ns)) == {TICK_NS}
    np.testing.assert_allclose(ticks.rate_per_min[40:], 60, atol=2)


@both
@pytest.mark.parametrize("noise", [0.005, 0.03])
@pytest.mark.parametrize(
    ("before", "after"), [(33, 66), (30, 90), (60, 180), (100, 200), (130, 65), (180, 60)]
)
def test_a_sudden_multiple_or_fraction_of_the_rate_is_followed(kind, noise, before, after):
    def beating(rate_per_min, start_s, stop_s, noise):
        # Wide complexes have the least evidence, so the usual interval counts most.
        waves = VENTRICULAR if kind is BeatDetector else PULSE
        pace = min(1, 80 / rate_per_min) ** (0.5 if kind is BeatDetector else 1)
        waves = [(after_s * pace, width_s * pace, height) for after_s, width_s, height in waves]
        return draw(beat_times(rate_per_min, start_s, stop_s), 100, waves=waves, noise=noise)

    samples = beating(before, 0.5, 60.4, noise) + beating(after, 60.5, 100, 0)
    ticks = follow(kind, samples).ticks
    np.testing.assert_allclose(during(ticks, 80, 100).rate_per_min, after, rtol=0.05)
    assert during(ticks, 55, 100).gap_s.max() < (4 if kind is BeatDetector else 5)
