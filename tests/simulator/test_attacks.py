import numpy as np
import pytest
from msgspec.structs import replace
from scipy.signal import correlate, resample_poly

from tests.simulator.streams import START_NS, arrival_times_s, beat_times_s, simulate, spread
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE, Readings, Waveform
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND
from vitalward.simulator import Event
from vitalward.simulator.attacks import ATTACKS, forge

CARDIAC = [name for name, kind in ATTACKS.items() if kind.signal != "glucose"]
BEATING = [name for name in CARDIAC if name not in ("ecg-flat", "ecg-drowned", "ppg-other")]
AT_S = 170
FIVE_MINUTES = {"signals": ["glucose"], "glucose_interval_ns": 5 * MINUTE}


@pytest.fixture(scope="module")
def victim():
    return simulate(0, 240 * SECOND, signals=["ecg", "ppg"])


@pytest.fixture(scope="module")
def donor():
    """A faster heart, sampled at another rate."""
    signals = simulate(1, 300 * SECOND, Event("exercise", 0), signals=["ecg", "ppg"])
    return {
        name: Waveform("bob", name, 0, frame.rate_hz * 1.44, resample_poly(frame.values, 36, 25))
        for name, frame in signals.items()
    }


def attack(kind, victim, donor=None, at_s=AT_S, **options):
    return forge(kind, victim, start_ns=START_NS + round(at_s * SECOND), donor=donor, **options)


def span(frame):
    return frame.cut(round((AT_S + 1) * frame.rate_hz), round((AT_S + 59) * frame.rate_hz))


def rate(ecg):
    return 60 / np.diff(beat_times_s(ecg)).mean()


@pytest.mark.parametrize("kind", BEATING)
def test_a_forged_ecg_starts_without_an_odd_beat(kind, victim, donor):
    for at_s in AT_S + np.arange(0, 1, 0.13):
        beats_s = beat_times_s(attack(kind, victim, donor, at_s))
        intervals_s, seam = np.diff(beats_s), np.searchsorted(beats_s, at_s)
        either = np.median(intervals_s[seam - 8 : seam]), np.median(intervals_s[seam : seam + 8])
        joining_s = intervals_s[seam - 1 : seam + 1]
        assert 0.7 * min(either) < joining_s.min() and joining_s.max() < 1.3 * max(either)


def test_a_donor_keeps_their_own_rate_unless_matched(victim, donor):
    own = span(victim["ecg"])
    other, matched = (span(attack(k, victim, donor)) for k in ("ecg-other", "ecg-other-matched"))
    assert rate(other) == pytest.approx(rate(donor["ecg"]), rel=0.12)
    assert rate(other) > 1.2 * rate(own)
    assert rate(matched) == pytest.approx(rate(own), rel=0.08)
    assert np.ptp(matched.values) == pytest.approx(np.ptp(own.values), rel=0.2)


def test_a_donated_pulse_takes_the_victims_units(victim, donor):
    counts = {"ppg": replace(donor["ppg"], samples=2_000 + 700 * donor["ppg"].samples)}
    forged, own = span(attack("ppg-other", victim, counts)).values, span(victim["ppg"]).values
    assert forged.std() == pytest.approx(own.std(), rel=0.3)
    assert abs(np.median(forged) - np.median(own)) < own.std()


def test_a_replay_is_close_to_the_past_but_not_a_copy(victim):
    past = victim["ecg"].values[: AT_S * 250]
    forged = span(attack("ecg-replay", victim)).values
    source = correlate(past, forged - forged.mean(), "valid").argmax()
    difference = forged - past[source : source + len(forged)]
    assert difference.std() / past.std() == pytest.approx(0.01, rel=0.2)


def test_warping_goes_either_way_by_a_tenth(victim):
    forgeries = (span(attack("ecg-warped", victim, seed=seed)) for seed in range(6))
    assert {round(rate(forged) / rate(victim["ecg"]), 1) for forged in forgeries} == {0.9, 1.1}


def test_only_forgeries_from_the_pulse_keep_the_arrival_time(victim, donor):
    for kind in BEATING:
        beats_s = beat_times_s(span(attack(kind, victim, donor)))
        keeps = spread(arrival_times_s(beats_s, span(victim["ppg"]))) < 0.03
        assert keeps == kind.startswith("ecg-from-pulse"), kind


def test_a_pulse_that_a_monitor_delays_still_times_the_forgery(victim):
    late = replace(victim["ppg"], start_ns=START_NS + SECOND)
    forged_s = beat_times_s(span(attack("ecg-from-pulse", {**victim, "ppg": late})))
    genuine_s = beat_times_s(span(victim["ecg"]))
    assert np.percentile(abs(forged_s[:, None] - genuine_s).min(axis=1), 90) < 0.025


def test_the_noisy_forgery_has_the_wearers_own_noise(victim):
    def noise(frame):
        return np.median(abs(np.diff(span(frame).values, 2)))

    own = noise(victim["ecg"])
    assert noise(attack("ecg-from-pulse", victim)) < own / 2
    assert noise(attack("ecg-from-pulse-noisy", victim)) == pytest.approx(own, rel=0.2)


def test_flat_and_drowned_leave_no_beats_to_see(victim):
    assert np.ptp(span(attack("ecg-flat", victim)).values) == 0
    drowned, own = span(attack("ecg-drowned", victim)).values, span(victim["ecg"]).values
    assert np.corrcoef(drowned, own)[0, 1] < 0.25


def test_a_short_past_is_looped_for_a_long_attack(victim):
    forged = attack("ecg-replay", victim, at_s=40, duration_ns=190 * SECOND)
    intervals_s = np.diff(beat_times_s(forged.cut(30 * 250, 229 * 250)))[1:-1]
    assert abs(intervals_s / np.median(intervals_s) - 1).max() < 0.25


@pytest.mark.parametrize("kind", CARDIAC)
def test_a_real_recording_with_gaps_is_forged_at_its_own_resolution(kind, data):
    def whole(name):
        recording = read_recording(data / "challenge2015" / name)
        return {
            signal: Waveform("", signal, START_NS, 250.0, recording.samples(signal).values)
            for signal in ("ecg", "ppg")
        }

    first, second = sorted((data / "challenge2015").glob("a1*.hea"))[:2]
    victim, signal = whole(first.name), ATTACKS[kind].signal
    victim[signal].samples[(AT_S - 20) * 250 : (AT_S - 19) * 250] = np.nan
    forged, again = (attack(kind, victim, whole(second.name), seed=4) for _ in range(2))
    np.testing.assert_array_equal(forged.values, again.values)
    step = np.diff(np.unique(span(victim[signal]).values)).min()
    steps = (span(forged).values - victim[signal].values[0]) / step
    assert steps == pytest.approx(np.rint(steps), abs=0.01)


def readings(values):
    times_ns = START_NS + np.arange(len(values)) * 5 * MINUTE
    return {"glucose": Readings("ada", "glucose", times_ns, np.array(values, float))}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("glucose-up-80", [190, np.nan, 119, ABOVE_RANGE]),
        ("glucose-down-80", [BELOW_RANGE, np.nan, BELOW_RANGE, 270]),
        ("glucose-up-40", [150, np.nan, 79, 390]),
        ("glucose-down-40", [70, np.nan, BELOW_RANGE, 310]),
        ("glucose-scaled", [143, np.nan, 51, ABOVE_RANGE]),
        ("glucose-frozen", [100, np.nan, 100, 100]),
        ("glucose-ramp-up", [113, np.nan, 49, 363]),
        ("glucose-ramp-down", [107, np.nan, BELOW_RANGE, 337]),
    ],
)
def test_forged_glucose_is_reported_as_a_sensor_would(kind, expected):
    victim = readings([100, 110, np.nan, BELOW_RANGE, 350, 123])
    forged = attack(kind, victim, at_s=1, duration_ns=20 * MINUTE)
    np.testing.assert_array_equal(forged.values, [100, *expected, 123])


def test_a_ramp_holds_after_two_hours():
    forged = attack("glucose-ramp-up", readings([100] * 40), at_s=1).values
    assert forged[[12, 24, 36, 37]].tolist() == [140, 180, 180, 100]


@pytest.mark.parametrize("kind", ["glucose-replay", "glucose-replay-noisy", "glucose-other"])
def test_borrowed_glucose_is_joined_smoothly(kind):
    victim, donor = simulate(0, 5 * DAY, **FIVE_MINUTES), simulate(1, 3 * DAY, **FIVE_MINUTES)
    genuine = victim["glucose"].values
    earlier = np.lib.stride_tricks.sliding_window_view(np.diff(genuine[:1_152]), 35)
    for first in range(1_152, 1_400, 31):
        forged = attack(kind, victim, donor, first * 300).values
        assert abs(forged[first] - forged[first - 1]) < 4 * np.diff(genuine).std()
    forged = attack(kind, victim, donor, 1_152 * 300).values[1_152 : 1_152 + 36]
    mismatch = (earlier - np.diff(forged)).std(axis=1).min()
    assert np.digitize(mismatch, [1e-9, 2]) == ["replay", "noisy", "other"].index(
        kind.split("-")[-1]
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_hidden_low_never_shows(seed):
    victim = simulate(seed, 4 * HOUR, Event("low", 2 * HOUR), **FIVE_MINUTES)
    genuine, forged = (
        victim["glucose"].values,
        attack("glucose-hide-low", victim, at_s=1_800).values,
    )
    assert genuine[6:42].min() < 54 and forged[6:42].min() > 70
    assert abs(np.diff(forged[5:42])).max() < 25 and len(set(forged[24:42])) > 4


def test_an_attack_that_cannot_be_mounted_says_why(victim):
    still = {"ecg": replace(victim["ecg"], samples=np.zeros(60_000, np.int16))}
    missing = {"ecg": Waveform("", "ecg", START_NS, 250.0, np.full(60_000, np.nan))}
    for kind, signals, at_s, message in [
        ("ecg-other", victim, AT_S, "give a donor"),
        ("ecg-from-pulse", still, AT_S, "needs the victim's ppg"),
        ("ecg-replay", still, AT_S, "only 0 beats"),
        ("ecg-replay", missing, AT_S, "only missing samples"),
        ("ecg-flat", victim, 500, "cover a sample"),
        ("glucose-replay", readings([100] * 9), 900, "an earlier stretch"),
    ]:
        with pytest.raises(InputError, match=message):
            attack(kind, signals, at_s=at_s)
