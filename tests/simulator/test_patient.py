import tracemalloc
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulator.streams import START_NS, simulate
from vitalward.errors import InputError
from vitalward.signals.times import HOUR, MINUTE, SECOND
from vitalward.simulator import Attack, Event, VirtualPatient
from vitalward.simulator.attacks import ATTACKS
from vitalward.simulator.patient import SIGNALS

SCRIPT = [
    Event("asystole", 50 * SECOND),
    Event("lead-off", 70 * SECOND, 3 * SECOND),
    Event("low", 100 * SECOND),
    Event("finger-stick", 110 * SECOND),
]


@settings(max_examples=12)
@given(
    st.lists(st.integers(-HOUR, 300 * SECOND), max_size=30),
    st.sampled_from([None, "ecg-replay", "glucose-replay-noisy"]),
)
def test_frames_are_the_same_however_they_are_asked_for(cuts_ns, kind):
    options = {
        "attack": kind and Attack(kind, 200 * SECOND, MINUTE),
        "signals": SIGNALS,
        "history_ns": 3 * HOUR,
        "glucose_interval_ns": 7 * SECOND,
    }
    whole = simulate(3, 300 * SECOND, *SCRIPT, **options)
    patient, pieces = VirtualPatient("ada", 3, START_NS, SCRIPT, **options), defaultdict(list)
    for until_ns in [*cuts_ns, 300 * SECOND]:
        for frame in patient.frames(START_NS + until_ns):
            assert frame.times_ns[-1] < START_NS + until_ns
            pieces[frame.signal].append(frame)
    assert set(pieces) == set(whole) >= set(SIGNALS) - {"carbs"}
    for signal, frames in pieces.items():
        for column in ("times_ns", "values"):
            joined = np.concatenate([getattr(frame, column) for frame in frames])
            np.testing.assert_array_equal(joined, getattr(whole[signal], column))


def test_a_signal_depends_on_the_seed_and_not_on_the_other_signals():
    everything = simulate(1, 10 * MINUTE, signals=SIGNALS)
    for signal in ("ecg", "ppg", "abp", "glucose"):
        alone = simulate(1, 10 * MINUTE, signals=[signal])
        assert list(alone) == [signal]
        np.testing.assert_array_equal(alone[signal].values, everything[signal].values)
        other = simulate(2, 10 * MINUTE, signals=[signal])
        assert not np.array_equal(other[signal].values, alone[signal].values)


def test_history_goes_back_for_glucose_alone():
    signals = simulate(1, MINUTE, history_ns=3 * HOUR)
    assert signals["glucose"].times_ns.tolist() == [START_NS + m * MINUTE for m in range(-180, 1)]
    assert signals["basal"].start_ns == START_NS - 3 * HOUR
    for name, rate_hz in (("ecg", 250), ("ppg", 125)):
        assert (signals[name].start_ns, signals[name].samples.dtype) == (START_NS, np.int16)
        assert len(signals[name].samples) == 60 * rate_hz


def test_memory_does_not_grow_while_streaming():
    patient = VirtualPatient("ada", 1, START_NS)
    patient.frames(START_NS + SECOND)
    tracemalloc.start()
    for seconds in range(10, 1_200, 10):
        patient.frames(START_NS + seconds * SECOND)
    kept_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept_bytes < 150_000  # the samples alone are 900 kB


@pytest.mark.parametrize("kind", ATTACKS)
def test_an_attack_changes_its_own_signal_in_its_own_span_only(kind):
    signal = ATTACKS[kind].signal
    if signal == "glucose":
        at_ns, script = 2 * HOUR, [Event("low", 3 * HOUR)]
        options = {"signals": ["glucose", "bolus"], "history_ns": 12 * HOUR}
    else:
        at_ns, script, options = MINUTE, [], {"signals": [signal, "abp"]}
    genuine = simulate(5, 3 * at_ns, *script, **options)
    attacked = simulate(5, 3 * at_ns, *script, attack=Attack(kind, at_ns, at_ns), **options)
    assert set(attacked) == set(options["signals"])
    for name, frame in attacked.items():
        changed = frame.values != genuine[name].values
        inside = (name == signal) & ((frame.times_ns - START_NS) // at_ns == 1)
        assert not changed[~inside].any()
        assert name != signal or changed[inside].mean() > 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signals": ["eeg"]}, "'eeg' is not simulated"),
        ({"glucose_interval_ns": 0}, "from 1s to 1h"),
        ({"attack": Attack("nonsense", MINUTE)}, "use one of ecg-other"),
        ({"attack": Attack("ecg-replay", SECOND)}, "needs beats"),
        ({"attack": Attack("ecg-flat", MINUTE, 2 * HOUR)}, "at most 60 min"),
        ({"attack": Attack("ecg-flat", MINUTE), "signals": ["ppg"]}, "add it to the signals"),
        ({"attack": Attack("glucose-replay", MINUTE)}, "an earlier stretch"),
        ({"attack": Attack("glucose-frozen", 0)}, "after the first sample"),
        ({"script": [Event("low", 0)], "signals": ["ecg"]}, "add glucose"),
        ({"script": [Event("asystole", -SECOND)]}, "before the patient's start"),
        ({"script": [Event("low", 0), Event("low", HOUR)]}, "between lows"),
    ],
)
def test_what_cannot_be_simulated_is_refused_with_the_mend(options, message):
    with pytest.raises(InputError, match=message):
        VirtualPatient("ada", 1, START_NS, **options)
