from itertools import pairwise

import numpy as np
import pytest

from tests.models.waves import segments
from tests.monitors.shapes.brute_force import differences_from_brute_force
from vitalward.monitors.shapes import ShapeEntry, ShapeMatcher, read_shape
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.times import MINUTE, SECOND

REBOUND = ShapeEntry(
    signal="glucose",
    every="5min",
    tolerance="3 mg/dL",
    match="""lin(duration in [20min, 45min], slope < -1/min, fall = change)
             lin(duration in [20min, 45min], change > -1.5 * fall)""",
)
TREMOR = ShapeEntry(
    "motion", "20ms", "50 mg", "sin(frequency in [4, 6], duration == 1s, amplitude > 0.2)"
)


def matcher(entry):
    return ShapeMatcher(read_shape(entry, BUILT_IN))


def series(times_ns, values, slot=0):
    return Series(np.full(len(values), slot), np.array(times_ns), np.array(values, float))


def joined(parts):
    return Series(*map(np.concatenate, zip(*parts, strict=True)))


def glucose(minutes, knots):
    return np.interp(minutes, *zip(*knots.items(), strict=True))


def test_random_shapes_match_where_brute_force_does():
    differing, compared, matched = differences_from_brute_force(range(100))
    assert not differing
    assert compared > 60 and 0.4 < matched / compared < 0.95


@pytest.mark.parametrize("every_min", [1, 5, 15])
@pytest.mark.parametrize(("peak", "expected"), [(190, True), (130, False)])
def test_a_shared_name_tells_a_rebound_from_a_recovery_with_any_sensor(every_min, peak, expected):
    minutes = np.arange(0, 300, every_min)
    values = glucose(minutes, {120: 130, 150: 70, 180: peak})
    entry = ShapeEntry(
        "glucose",
        "5min",
        "3 mg/dL",
        REBOUND.match.replace("-1.5 * fall", "-1.5 * fall, last > 150"),
    )
    found = matcher(entry).update(series(minutes * MINUTE + 7 * SECOND, values))
    matched_min = found.times_ns[found.values == 1] // MINUTE
    assert matched_min.size > 0 if expected else matched_min.size == 0
    assert all((matched_min >= 170) & (matched_min <= 195))
    assert np.isin(found.times_ns, minutes * MINUTE + 7 * SECOND).all()


@pytest.mark.parametrize("lost", ["gap", np.nan, np.inf])
def test_no_match_is_unknown_while_missing_data_could_hide_one(lost):
    minutes = np.arange(0, 400, 5)
    missing = (minutes >= 150) & (minutes < 180)
    kept = ~missing if lost == "gap" else np.ones(len(minutes), bool)
    values = np.where(missing, 0 if lost == "gap" else lost, 100)
    found = matcher(REBOUND).update(series(minutes[kept] * MINUTE, values[kept]))
    at_min = minutes[kept]
    assert (np.isnan(found.values) == ((at_min < 90) | ((at_min >= 150) & (at_min < 270)))).all()
    assert not (found.values == 1).any()


@pytest.mark.parametrize("rate_hz", [50, 130.165, 1_000])
@pytest.mark.parametrize(("tremor_hz", "expected"), [(4.7, True), (2, False), (9, False)])
def test_a_sine_is_found_at_any_sampling_rate(rate_hz, tremor_hz, expected):
    times_s = np.arange(int(10 * rate_hz)) / rate_hz
    samples = 1 + 0.3 * np.sin(2 * np.pi * tremor_hz * times_s) * (abs(times_s - 5) < 2)
    found = matcher(TREMOR).update(segments((0, 0, rate_hz, False, samples)))
    matched_s = found.times_ns[found.values == 1] / SECOND
    assert len(matched_s) >= 12 if expected else len(matched_s) == 0
    assert all((matched_s > 3.8) & (matched_s < 7.4))


def test_a_decay_is_told_by_its_rate():
    entry = ShapeEntry(
        "glucose",
        "5min",
        "1 mg/dL",
        "exp(rate in [-3/h, -1/h], duration == 90min, amplitude > 80, limit in [90, 110])",
    )
    hours = np.arange(40) / 12
    for per_hour, expected in ((2, True), (0.3, False), (8, False)):
        values = 100 + 150 * np.exp(-per_hour * hours)
        found = matcher(entry).update(series(np.arange(40) * 5 * MINUTE, values))
        assert (found.values == 1).any() == expected


def test_cuts_neighbours_and_restarts_change_nothing():
    rng, times_s = np.random.default_rng(1), np.arange(2_500) / 125
    waves = [0.3 * np.sin(10 * np.pi * times_s) * (np.sin(times_s + k) > 0) for k in range(3)]
    waves[1][700:900] = np.nan
    whole = []
    for wave in waves:
        own = matcher(TREMOR)
        found = own.update(segments((0, 0, 125, False, wave)))
        whole.append((found, [own.explain(0, time_ns) for time_ns in found.times_ns]))
        assert {0, 1} < {*found.values}

    own, parts, explained = matcher(TREMOR), [], [[], [], []]
    cuts = [0, *np.unique(rng.integers(1, 2_500, 60)), 2_500]
    for first, stop in pairwise(cuts):
        runs = [(k, first / 125, 125, first > 0, wave[first:stop]) for k, wave in enumerate(waves)]
        parts.append(found := own.update(segments(*runs)))
        for slot, time_ns in zip(found.slots, found.times_ns, strict=True):
            explained[slot].append(own.explain(slot, time_ns))
        saved, own = [own.save(slot) for slot in range(3)], matcher(TREMOR)
        own.grow(3)
        assert all(own.load(slot, state) for slot, state in enumerate(saved))
    cut = joined(parts)
    for slot, (found, explanations) in enumerate(whole):
        np.testing.assert_array_equal(cut.times_ns[cut.slots == slot], found.times_ns)
        np.testing.assert_array_equal(cut.values[cut.slots == slot], found.values)
        assert explained[slot] == explanations


def test_a_match_is_explained_by_its_points():
    minutes, own = np.arange(0, 185, 5), matcher(REBOUND)
    values = glucose(minutes, {120: 130, 150: 70, 180: 190})
    own.update(series(minutes * MINUTE, values))
    assert own.explain(0, 180 * MINUTE) == {
        "start": "1970-01-01T01:30:00Z",
        "step_s": 300,
        "observed": list(values[-19:]),
    }
    assert own.explain(0, 100 * MINUTE) is None


def test_the_state_of_another_shape_is_not_loaded():
    other = ShapeEntry("glucose", "5min", "9 mg/dL", REBOUND.match)
    assert not matcher(other).load(0, matcher(REBOUND).save(0))
