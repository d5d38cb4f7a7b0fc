import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitalward.signals.frames import MISSING_SAMPLE, Readings, Waveform
from vitalward.signals.joining import Joiner
from vitalward.signals.overlaps import unseen
from vitalward.signals.times import MILLISECOND, SECOND

START_NS = 1_798_000_000 * SECOND


def second(index, *, shift_ns=0, rate_hz=250.0, count=250):
    samples = np.arange(count, dtype=np.int16) + index
    return Waveform("p", "ecg", START_NS + index * SECOND + shift_ns, rate_hz, samples, 0.5)


def join(joiner, *frames):
    joiner.grow(1)
    segments, _, late = joiner.join_waveforms(np.zeros(len(frames), np.int64), frames)
    return segments, len(late)


def test_exact_frames_keep_their_own_times_whatever_their_order():
    segments, late = join(Joiner(), second(2), second(0), second(1))
    assert (segments.starts_ns - START_NS).tolist() == [0, SECOND, 2 * SECOND]
    assert segments.joined.tolist() == [False, True, True]
    assert set(segments.steps_ns) == {4 * MILLISECOND}
    assert segments.samples[[0, 250, 501]].tolist() == [0, 0.5, 1.5]
    assert not late


def test_a_missing_sample_is_nan_only_where_there_is_a_gain():
    counted = Waveform("p", "ecg", 0, 250, np.array([MISSING_SAMPLE], np.int16), 1.0)
    valued = Waveform("p", "ecg", SECOND, 250, np.array([float(MISSING_SAMPLE)]))
    np.testing.assert_equal(join(Joiner(), counted, valued)[0].samples, [np.nan, MISSING_SAMPLE])


@given(st.integers(0, 2**32), st.sampled_from([-0.005, 0.0, 0.005]))
def test_frames_join_across_jitter_and_a_wrong_rate(seed, rate_error):
    jitter_ns = np.random.default_rng(seed).uniform(-100, 100, 400) * MILLISECOND
    drift_ns = np.arange(400) * rate_error * SECOND
    joiner = Joiner()
    starts_ns = []
    for index, shift_ns in enumerate(jitter_ns + drift_ns):
        segments, late = join(joiner, second(index, shift_ns=int(shift_ns)))
        assert not late
        assert segments.joined[0] == (index > 0)
        assert len(segments.samples) == 250
        starts_ns.append(segments.starts_ns[0] - START_NS - index * SECOND)
    assert np.abs(starts_ns - drift_ns)[200:].max() < 45 * MILLISECOND


def test_a_repeat_is_late_and_an_overlap_adds_only_its_new_part():
    joiner = Joiner()
    join(joiner, second(0), second(1))
    segments, late = join(joiner, second(1), second(1, count=750))
    assert late == 2
    assert segments.starts_ns.tolist() == [START_NS + 2 * SECOND]
    assert segments.joined.tolist() == [True]
    assert segments.samples[0] == 251 * 0.5
    assert len(segments.samples) == 500


@pytest.mark.parametrize(
    ("exact", "hole_ms", "joined"), [(False, 100, True), (False, 400, False), (True, 100, False)]
)
def test_a_hole_is_jitter_only_if_it_is_short_and_from_a_device(exact, hole_ms, joined):
    segments, _ = join(Joiner(exact=exact), second(0), second(1, shift_ns=hole_ms * MILLISECOND))
    assert segments.joined[1] == joined


def test_readings_only_move_forward_for_each_slot():
    joiner = Joiner()
    joiner.grow(2)

    def reading(time_ns):
        return Readings("p", "glucose", np.array([time_ns]), np.array([float(time_ns)]))

    joiner.join_readings(np.array([0]), [reading(5)])
    series, late = joiner.join_readings(np.array([1, 0, 0, 0]), list(map(reading, [3, 6, 5, 4])))
    assert (series.slots.tolist(), series.values.tolist()) == ([0, 1], [6, 3])
    assert late.tolist() == [0, 0]


@pytest.mark.parametrize("count", [1, 5, 25])
def test_short_frames_stamped_in_bursts_are_all_new_and_all_repeats_when_sent_again(count):
    ends_ns = np.arange(200) * count * 4 * MILLISECOND
    stamps_ns = ends_ns // (200 * MILLISECOND) * 200 * MILLISECOND + np.arange(200) * 1_000
    frames = [
        Waveform("p", "ecg", START_NS + stamp_ns, 250.0, np.arange(count) + 100.0 * index)
        for index, stamp_ns in enumerate(stamps_ns.tolist())
    ]
    joiner = Joiner()
    segments, late = join(joiner, *frames)
    assert (len(segments.samples), late) == (200 * count, 0)
    assert segments.joined[1:].all()
    assert join(joiner, *frames)[1] == 200
    new, conflicts = unseen([], frames + frames)
    assert ([frame.start_ns for frame in new], conflicts) == ([f.start_ns for f in frames], [])


def test_the_clock_returns_to_stamps_that_stepped_back():
    frames = [second(i, shift_ns=-240 * MILLISECOND * min(i, 4)) for i in range(400)]
    segments, late = join(Joiner(), *frames)
    assert not late
    assert segments.joined[1:].all()
    assert abs(segments.starts_ns[-1] - frames[-1].start_ns) < 50 * MILLISECOND


def test_an_overlap_that_leaves_no_whole_sample_does_not_upset_the_clock():
    def slow(start_s, count):
        return Waveform("p", "motion", START_NS + round(start_s * SECOND), 1.0, np.zeros(count))

    joiner = Joiner()
    join(joiner, slow(0, 10), slow(10.1, 10))
    assert join(joiner, slow(18.5, 2))[1] == 1
    segments, _ = join(joiner, slow(20.1, 10))
    assert segments.joined[0]
    assert abs(segments.steps_ns[0] / SECOND - 1) < 0.02
