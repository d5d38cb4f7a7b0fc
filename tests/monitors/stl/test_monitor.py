import copy
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vitalward import Monitor
from vitalward.errors import InputError
from vitalward.signals.times import MINUTE, SECOND

LOW = "once[0,15min](glucose >= low)"
NAN = math.nan


def seconds(count):
    return np.arange(count) * SECOND


def rule(text=LOW, streams=1, **options):
    options |= {"hold_ns": 20 * MINUTE, "unknown_outside": True, "explain": True}
    return Monitor(text, streams, parameters={"low": 70}, **options)


@pytest.mark.parametrize(
    ("text", "verdict", "robustness"),
    [
        ("x < 70", [-1, 0], [0, NAN]),
        ("x <= 70", [1, 0], [0, NAN]),
        ("not x == 70", [-1, 0], [0, NAN]),
        ("x > 0 and y > 3", [-1, -1], [-1, -1]),
        ("x > 0 or y > 3", [1, 0], [70, NAN]),
        ("x > 0 iff y > 0", [1, 0], [2, NAN]),
        ("x > 0 xor y > 0", [-1, 0], [-2, NAN]),
        ("pow(x, 0) + sqrt(y * 8) / y > exp(y - 2)", [1, 0], [2, NAN]),
        ("1 / (y - 2) > 0 or sqrt(-y) > 0", [0, 0], [NAN, NAN]),
        ("prev(y) - y < 1", [-1, 1], [-math.inf, 1]),
    ],
)
def test_ties_unknowns_and_arithmetic(text, verdict, robustness):
    monitor, values = Monitor(text), {"x": [70, NAN], "y": [2, 2]}
    out = monitor.update(seconds(2), **{name: values[name] for name in monitor.signals})
    assert_array_equal(out.verdict, verdict)
    assert_allclose(out.robustness, robustness)


@pytest.mark.parametrize(("period_min", "readings"), [(1, 16), (5, 4), (15, 2)])
def test_a_low_is_raised_after_fifteen_minutes_whatever_the_jitter(period_min, readings):
    for seed in range(20):
        jitter_ns = np.random.default_rng(seed).integers(-4, 5, 60) * SECOND
        times = np.arange(60) * period_min * MINUTE + jitter_ns
        glucose = np.where((np.arange(60) >= 30) | (np.arange(60) == 20), 60, 100)
        decided = rule().update(times, glucose=glucose).decided
        first = 30 + readings - 1
        assert_array_equal(decided.verdict, np.where(np.arange(60) < first, 1, -1))
        assert (decided.known[first], decided.onset[first]) == (times[first], times[30])


def test_a_lone_low_after_the_start_or_a_gap_is_unknown():
    times = np.array([0, 5, 10, 15, 120, 125, 130, 135]) * MINUTE
    out = rule().update(times, glucose=[60] * 8)
    assert_array_equal(out.verdict, [0, 0, 0, -1] * 2)
    assert out.decided.onset[-1] == 120 * MINUTE


def test_an_old_violation_does_not_last_through_a_gap():
    monitor = rule("historically[0,10min](historically[0,1min](glucose >= low))")
    assert_array_equal(monitor.update([0, 120 * MINUTE], glucose=[60, 100]).verdict, [-1, 0])


def test_signals_in_separate_calls_are_held_for_their_own_times():
    monitor = Monitor("x > y", hold_ns={"x": 2 * SECOND, "y": 10 * SECOND})
    assert monitor.update([0], y=[1]).verdict == [0]
    assert monitor.update([SECOND], x=[5]).robustness == [4]
    assert_array_equal(monitor.update([3 * SECOND, 3 * SECOND + 1]).verdict, [1, 0])
    assert monitor.update([10 * SECOND], x=[0]).robustness == [-1]


def test_the_explanation_is_of_the_row_asked_for():
    decided = rule().update(np.arange(7) * 5 * MINUTE, glucose=[80, 65, 60, 55, 50, 90, 95]).decided
    assert [(str(part.formula), *part[1:]) for part in decided.explain(4)] == [
        (LOW, -5, -1),
        ("glucose >= low", -20, -1),
        ("glucose", 50, 0),
        ("low", 70, 0),
    ]


def test_decisions_do_not_wait_for_the_window_to_close():
    times = np.arange(5) * 5 * MINUTE
    response = rule("glucose < low -> eventually[0,1h](glucose >= low)")
    decided = response.update(times, glucose=[80, 60, 60, 80, 60]).decided
    assert_array_equal(decided.verdict, [1, 1, 1, 1])
    assert_array_equal(decided.known, times[[0, 3, 3, 3]])
    assert_array_equal(response.finish().decided.verdict, [0])

    both = rule("glucose > 54 and always[0,1h](glucose < 250)")
    out = both.update(times[:3], glucose=[80, 80, 50])
    assert_array_equal(out.decided.verdict, [0, 0, -1])
    assert (len(out), out.violated_times.tolist()) == (0, [times[2]])


def test_an_empty_window_is_violated_while_earlier_rows_are_open():
    monitor = Monitor("eventually[3,3](eventually(x > 0))")
    out = monitor.update(np.array([0, 3, 7]) * SECOND, x=[-1, -1, -1])
    assert out.violated_times.tolist() == [3 * SECOND]


def test_parameters_belong_to_a_stream_and_apply_from_now_on():
    monitor = Monitor("historically[0,5](x > low)", 2, parameters={"low": 70})
    monitor.set_parameters(1, low=90)
    monitor.grow(50)
    out = monitor.update([0, 0, 0], stream=[1, 49, 0], x=[80, 80, 80])
    assert (out.stream.tolist(), out.robustness.tolist()) == ([1, 49, 0], [-10, 10, 10])
    monitor.set_parameters(low=0)
    assert monitor.update([SECOND], stream=1, x=[80]).robustness == [-10]


def test_a_dense_stream_goes_unknown_alone_and_recovers():
    monitor = rule(streams=2, max_bytes=2**16)
    monitor.update(np.arange(4) * 5 * MINUTE, stream=1, glucose=[60] * 4)
    dense = monitor.update(
        np.arange(100_000) * SECOND // 50, stream=0, glucose=np.full(100_000, 60)
    )
    assert len(dense) == 100_000 and not dense.verdict.any()
    assert monitor.overflows[0] > 0 == monitor.overflows[1]
    assert monitor.nbytes < 2**16 + 4_096
    assert monitor.update([20 * MINUTE], stream=1, glucose=[60]).verdict == [-1]
    later = monitor.update(np.arange(8, 12) * 5 * MINUTE, stream=0, glucose=[60] * 4)
    assert later.verdict[-1] == -1


def test_a_backlog_leaves_a_fleet_no_larger_than_live_samples_do():
    sizes = []
    for count in (20, 2_000):
        fleet = Monitor("historically[0,9](x > 0)", streams=10)
        for stream in range(10):
            fleet.update(seconds(count), stream=stream, x=np.ones(count))
        sizes.append(fleet.nbytes)
    assert sizes[1] < 2 * sizes[0]


def test_a_clone_goes_its_own_way():
    monitor = Monitor("historically[0,9](x > 0)")
    monitor.update(seconds(3), x=[3, 2, 4])
    assert copy.deepcopy(monitor).update([3 * SECOND], x=[1]).robustness == [1]
    assert monitor.update([3 * SECOND], x=[5]).robustness == [2]


def test_a_damaged_or_foreign_checkpoint_blanks_the_stream():
    monitor, other = rule(), rule("once[0,20min](glucose >= low)")
    for each in (monitor, other):
        each.update([0], glucose=[100])
    saved = monitor.save(0)
    for bad in (b"", saved[:-1], saved[:9] + b"?" + saved[10:], other.save(0)):
        assert monitor.load(0, saved) and not monitor.load(0, bad)
        assert monitor.update([0], glucose=[60]).verdict == [0]
    assert monitor.load(0, rule().save(0))


def test_arrays_as_they_come():
    wide = np.array([[1, 9], [-1, 9], [2, 9]], np.float32)
    frozen = np.frombuffer(np.array([1.0, -1, 2]).tobytes())
    for times in (np.arange(3, dtype=np.int32), np.arange(3).astype("datetime64[s]"), [0, 1, 2]):
        for x in (wide[:, 0], frozen, (1, -1, 2)):
            assert_array_equal(Monitor("x > 0").update(times, x=x).robustness, [1, -1, 2])
    assert_array_equal(
        Monitor("x > 0").update([0, 1], x=np.ma.array([1, 1], mask=[0, 1])).verdict, [1, 0]
    )
    assert len(Monitor("x > 0").update([], x=[])) == 0


@pytest.mark.parametrize(
    ("times", "arguments", "mend"),
    [
        ([5, 5], {"stream": [0, 0], "x": [1, 1]}, "row 1.*sort the rows"),
        ([5, 0], {"stream": [1, 0], "x": [1, 1]}, "row 1.*stream 0"),
        ([5, 2**62], {"stream": [0, 0], "x": [1, 1]}, "nanoseconds"),
        ([5, 6], {"stream": [0, 2], "x": [1, 1]}, "from 0 to 1"),
        ([5, 6], {"stream": [0, -1], "x": [1, 1]}, "from 0 to 1"),
        ([5, 6], {"stream": [0], "x": [1, 1]}, "one for each"),
        ([5, 6], {"x": [1, 1]}, "stream="),
        ([5, 6], {"stream": 0, "x": [1]}, "one value for each"),
        ([5, 6], {"stream": 0, "x": ["Low", 1]}, "numbers"),
        ([5, 6], {"stream": 0, "x": [1, 1], "z": [1, 1]}, "z is not a signal"),
        ([0.5, 1.5], {"stream": 0, "x": [1, 1]}, "integers"),
    ],
)
def test_a_refused_call_changes_nothing(times, arguments, mend):
    monitor = Monitor("historically(x > 0)", streams=2)
    monitor.update([0], stream=0, x=[3])
    with pytest.raises(InputError, match=mend):
        monitor.update(times, **arguments)
    assert_array_equal(monitor.update([1, 1], stream=[0, 1], x=[4, 4]).robustness, [3, 4])


@pytest.mark.parametrize(
    ("text", "options", "mend"),
    [
        ("stream > 0", {}, "rename"),
        ("x > y", {"hold_ns": {"x": 1}}, "duration for y"),
        ("x > 0", {"streams": 10**9}, "1,000,000"),
        ("x > 0", {"max_bytes": 8}, "at least"),
        (" + ".join(f"x{i}" for i in range(61)), {}, "60 signals"),
    ],
)
def test_bad_options_are_refused(text, options, mend):
    with pytest.raises(InputError, match=mend):
        Monitor(text, **options)
