import numpy as np
import pytest
from scipy.signal import periodogram

from tests.simulator.streams import arrival_times_s, beat_times_s, simulate, spread
from vitalward.signals.times import MINUTE, SECOND
from vitalward.simulator import Event

WAVEFORMS = ("ecg", "ppg", "abp")


def between(frame, begin_s, end_s):
    return frame.values[round(begin_s * frame.rate_hz) : round(end_s * frame.rate_hz)]


def scripted(kind, seed=1, duration_s=30):
    event = Event(kind, 30 * SECOND, duration_s * SECOND)
    return simulate(seed, (duration_s + 60) * SECOND, event, signals=WAVEFORMS)


@pytest.mark.parametrize("seed", range(6))
def test_a_resting_heart_is_alive_and_its_signals_agree(seed):
    signals = simulate(seed, 5 * MINUTE, signals=WAVEFORMS)
    beats_s = beat_times_s(signals["ecg"])
    intervals_s = np.diff(beats_s)
    assert 52 < 60 / intervals_s.mean() < 98
    assert 0.008 < np.median(abs(np.diff(intervals_s))) < 0.08
    to_finger_s = arrival_times_s(beats_s, signals["ppg"])
    to_artery_s = arrival_times_s(beats_s, signals["abp"])
    assert 0.15 < np.median(to_artery_s) < np.median(to_finger_s) < 0.42
    assert 0.005 < spread(to_finger_s) < 0.04
    diastolic, systolic = np.percentile(signals["abp"].values, [3, 98])
    assert 55 < diastolic < 95 < systolic < 150


def test_the_rate_varies_with_breathing_and_mayer_waves():
    beats_s = beat_times_s(simulate(0, 20 * MINUTE, signals=["ecg"])["ecg"])
    intervals_s = np.interp(np.arange(0, 1_200, 0.25), beats_s[1:], np.diff(beats_s))
    frequencies_hz, power = periodogram(intervals_s, 4)
    mayer, valley, breathing = (
        power[(low < frequencies_hz) & (frequencies_hz < high)].mean()
        for low, high in ((0.08, 0.12), (0.145, 0.165), (0.2, 0.3))
    )
    assert min(mayer, breathing) > 2 * valley


def test_people_differ_in_shape_more_than_their_own_beats_do():
    def halves(seed):
        ecg = simulate(seed, 2 * MINUTE, signals=["ecg"])["ecg"]
        centres = np.rint(beat_times_s(ecg)[2:-2] * ecg.rate_hz).astype(int)
        beats = ecg.values[centres[:, None] + np.arange(-60, 100)]
        beats -= np.median(beats, axis=1, keepdims=True)
        return [np.median(half, axis=0) for half in np.array_split(beats, 2)]

    earlier, later = np.array([halves(seed) for seed in range(6)]).swapaxes(0, 1)
    distances = np.linalg.norm(earlier[:, None] - later, axis=2)
    assert distances.argmin(axis=1).tolist() == list(range(6))


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [("bradycardia", 28, 38), ("tachycardia", 150, 170), ("ventricular-tachycardia", 165, 185)],
)
@pytest.mark.parametrize("seed", range(3))
def test_an_arrhythmia_starts_and_ends_on_time(kind, low, high, seed):
    beats_s = beat_times_s(scripted(kind, seed)["ecg"])
    before, during, after = (
        60 / np.median(np.diff(beats_s[(begin_s < beats_s) & (beats_s < begin_s + 6)]))
        for begin_s in (24, 31, 62)
    )
    assert low < during < high
    assert 50 < before < 100 and 50 < after < 100


@pytest.mark.parametrize("kind", ["asystole", "ventricular-fibrillation"])
def test_an_arrest_stops_the_pulse_and_drains_the_pressure(kind):
    signals = scripted(kind)
    assert between(signals["abp"], 40, 60).max() < 30
    assert np.diff(between(signals["ppg"], 33, 60)).max() < np.diff(signals["ppg"].values).max() / 2
    assert (between(signals["ecg"], 33, 59).std() < 0.08) == (kind == "asystole")
    assert between(signals["abp"], 70, 90).min() > 50


def test_a_loose_lead_flattens_the_ecg_while_the_pulse_goes_on():
    signals, untouched = scripted("lead-off"), simulate(1, 90 * SECOND, signals=WAVEFORMS)
    assert not between(signals["ecg"], 30, 60).any()
    np.testing.assert_array_equal(signals["ppg"].samples, untouched["ppg"].samples)


def test_an_ectopic_beat_comes_early_with_a_weak_pulse_and_a_pause():
    signals = scripted("ectopy", duration_s=90)
    beats_s = beat_times_s(signals["ecg"])
    intervals_s = np.diff(beats_s)
    usual_s = np.median(intervals_s)
    early = np.flatnonzero(intervals_s[:-2] < 0.78 * usual_s)
    assert len(early) > 8
    assert np.median(intervals_s[early] + intervals_s[early + 1]) == pytest.approx(2 * usual_s, 0.1)
    peaks = np.array([between(signals["ppg"], s + 0.3, s + 0.55).max() for s in beats_s[:-1]])
    assert np.median(peaks[early + 1]) < 0.7 * np.median(peaks)


def test_exercise_raises_the_rate_gradually():
    beats_s = beat_times_s(scripted("exercise", duration_s=180)["ecg"])
    rest, soon, later = np.histogram(beats_s, np.arange(0, 211, 30))[0][[0, 1, 6]]
    assert rest < soon < later and 2 * (later - rest) > 30
