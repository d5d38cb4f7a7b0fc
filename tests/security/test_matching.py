import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.security.ends import RATE_HZ, body, rhythm
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.security import same_body
from vitalward.security.matching import LOOKS_S, compare


def jittered(beats_s, spread_s=0.004, seed=0):
    return beats_s + np.random.default_rng(seed).normal(0, spread_s, len(beats_s))


def accepts(one, other):
    return any(compare(one, other, seconds).verdict == "match" for seconds in LOOKS_S)


@given(st.floats(-2.8, 2.8), st.floats(-4e-4, 4e-4), st.integers(0, 1_000))
def test_one_heart_matches_across_lag_drift_and_missed_beats(lag_s, drift, seed):
    beats_s = rhythm(seed)
    heard_s = jittered(beats_s)[np.random.default_rng(seed).random(len(beats_s)) > 0.1]
    assert accepts(beats_s, heard_s * (1 + drift) + lag_s)


def test_beats_from_a_moment_earlier_do_not_match():
    assert not any(accepts(rhythm(1), rhythm(1) + delay_s) for delay_s in (4, 8, 15, 60))


def test_a_guess_that_coincides_with_a_calm_heart_proves_nothing():
    numbers = np.arange(150)
    calm_s = jittered(0.8 * numbers, 0.012, seed=1)
    assert accepts(calm_s, jittered(calm_s))
    for seed in range(2, 30):
        comparison = compare(calm_s, jittered(0.8 * numbers, 0.01, seed), 120)
        assert comparison.agreement > 0.8
        assert comparison.verdict == "too_regular"


def test_offering_two_beats_for_each_does_not_help_a_guess():
    calm_s, guess_s = jittered(0.8 * np.arange(150), 0.012), 0.8 * np.arange(150)
    hedged_s = np.sort(
        np.r_[guess_s[::3] - 0.012, guess_s[::3] + 0.012, guess_s[1::3], guess_s[2::3]]
    )
    assert not accepts(calm_s, hedged_s)


def test_a_rhythm_that_only_follows_a_ventilator_is_declined():
    beats_s = 0.8 * np.arange(150) + 0.04 * np.sin(1.3 * np.arange(150))
    assert (
        compare(jittered(beats_s, 0.001), jittered(beats_s, 0.002, 1), 120).verdict == "too_regular"
    )


@given(st.lists(st.floats(0, 3), max_size=300), st.booleans())
def test_any_claim_gets_a_verdict(gaps_s, is_first):
    lists = (np.cumsum(gaps_s), rhythm(1))
    assert compare(*(lists if is_first else lists[::-1]), 120).verdict != "match"


def test_same_body_takes_a_pulse_or_a_second_lead():
    one, other = body(1), body(2)
    assert same_body(ecg=one["ecg"], ppg=list(one["ppg"]), rate_hz=RATE_HZ) is True
    assert same_body(ecg=one["ecg"], ecg_2=one["ecg_2"][: 60 * RATE_HZ], rate_hz=RATE_HZ)
    assert same_body(ecg=one["ecg"], ppg=other["ppg"], rate_hz=RATE_HZ) is False
    assert not same_body(ecg=one["ecg"], ecg_2=other["ecg"], rate_hz=RATE_HZ)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
@pytest.mark.parametrize("count", [0, 1, 15_000])
def test_no_signal_is_never_the_same_body(value, count):
    nothing = np.full(count, value)
    assert not same_body(ecg=nothing, ppg=nothing, rate_hz=RATE_HZ)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rate_hz": 125}, "either ppg or ecg_2"),
        ({"rate_hz": 5, "ppg": [0.0]}, "rate_hz is 5"),
        ({"rate_hz": 125, "ppg": [[0.0]]}, "one-dimensional"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        same_body(ecg=[0.0], **arguments)


def test_a_real_wearer_is_told_from_a_stranger_and_from_their_own_past(data):
    one, other = (read_recording(data / f"bidmc/bidmc{n}.hea") for n in ("12", "27"))
    ecg, ppg = one.samples("ecg").values, one.samples("ppg").values
    assert same_body(ecg=ecg, ppg=ppg, rate_hz=125)
    assert not same_body(ecg=ecg[15_000:], ppg=ppg, rate_hz=125)
    assert not same_body(ecg=ecg, ppg=other.samples("ppg").values, rate_hz=125)
