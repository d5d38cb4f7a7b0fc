import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vitalward.signals.frames import BELOW_RANGE, Readings, Waveform
from vitalward.signals.times import FOREVER, HOUR, MILLISECOND, NEVER, SECOND
from vitalward.store import samples
from vitalward.store.record import Record

TRUTH = np.random.default_rng(1).integers(-2000, 2000, 100_000).astype(np.int16)
STEP_NS = 4 * MILLISECOND


def piece(first, stop, patient="p", shift_ns=0):
    return Waveform(patient, "ecg", first * STEP_NS + shift_ns, 250.0, TRUTH[first:stop], 0.001)


def reading(time_ns, value):
    return Readings("p", "glucose", np.array([time_ns]), np.array([value], np.float64))


def everything(connection, patient, signal, tail=()):
    frames = [f for part in Record(connection, patient, tail).frames([signal]) for f in part]
    return np.concatenate([f.times_ns for f in frames]), np.concatenate([f.values for f in frames])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 80)), min_size=1), st.data())
def test_each_sample_is_stored_once_however_it_is_repeated_and_cut(connection, seconds, data):
    with connection.begin_nested() as example:
        frames = [piece(250 * first, 250 * (first + count)) for first, count in seconds]
        in_tail = data.draw(st.integers(0, len(frames)))
        in_first = data.draw(st.integers(0, in_tail))
        for batch in frames[:in_first], frames[in_first:in_tail]:
            assert not samples.add(connection, batch).conflicts
        sent = np.unique(np.concatenate([frame.times_ns for frame in frames]))
        times_ns, values = everything(connection, "p", "ecg", frames[in_tail:])
        example.rollback()
    np.testing.assert_array_equal(times_ns, sent)
    np.testing.assert_array_equal(values, TRUTH[sent // STEP_NS] * 0.001)


def test_jittered_frames_in_any_order_are_all_new_and_read_back_in_order(connection):
    rng = np.random.default_rng(2)
    shifts_ns = rng.integers(-100, 100, 200) * MILLISECOND
    frames = [piece(250 * i, 250 * (i + 1), shift_ns=int(shifts_ns[i])) for i in range(200)]
    for batch in np.array_split(rng.permutation(400) % 200, 7):
        assert not samples.add(connection, [frames[i] for i in batch]).conflicts
    times_ns, values = everything(connection, "p", "ecg")
    np.testing.assert_array_equal(values, TRUTH[:50_000] * 0.001)
    assert np.abs(np.diff(times_ns) / STEP_NS - 1).max() < 0.021


def test_only_new_samples_behind_the_newest_are_late(connection):
    assert not samples.add(connection, [piece(0, 250), piece(750, 1000)]).late
    added = samples.add(connection, [piece(0, 250), piece(250, 500), piece(1000, 1250)])
    assert [frame.start_ns for frame in added.late] == [SECOND]


def test_the_first_value_stands_and_another_is_a_conflict(connection):
    other = Waveform("p", "ecg", 0, 250.0, TRUTH[250:500], 0.001)
    samples.add(connection, [piece(0, 250), reading(5, 100)])
    added = samples.add(connection, [other, reading(5, 100), reading(5, 50)])
    assert [frame.values[0] for frame in added.conflicts] == [other.values[0], 50]
    assert not added.late
    assert everything(connection, "p", "glucose")[1].tolist() == [100]
    np.testing.assert_array_equal(everything(connection, "p", "ecg")[1], piece(0, 250).values)


def test_missing_and_out_of_range_readings_read_back(connection):
    values = [np.nan, BELOW_RANGE, 99.5, np.inf]
    samples.add(connection, [reading(i * 1000 * HOUR, value) for i, value in enumerate(values)])
    np.testing.assert_equal(everything(connection, "p", "glucose")[1], values)


def test_a_range_is_cut_to_the_sample_and_to_its_patient(connection):
    samples.add(connection, [piece(0, 100_000), piece(0, 250, "other")])
    frames = samples.read(connection, "p", "ecg", 250 * SECOND + 1, 251 * SECOND)
    np.testing.assert_array_equal(np.concatenate([f.samples for f in frames]), TRUTH[62_501:62_750])
    blocks = samples.overview(connection, "p", "ecg", NEVER, FOREVER)
    assert min(low for _, _, low, _ in blocks) == TRUTH.min() * 0.001
    assert (blocks[0][0], blocks[-1][1]) == (0, 400 * SECOND)
