import numpy as np
import pytest
import wfdb
from scipy import signal

from tests.models.waves import NORMAL, QRS, VENTRICULAR, P, beat_times, draw, during, follow
from vitalward import detect_beats
from vitalward.errors import InputError
from vitalward.models.beats import BeatDetector

BEATS_S = beat_times(72, 0.5, 39.5)


def assert_finds(samples, beats_s, rate_hz=250, within_s=0.03):
    np.testing.assert_allclose(detect_beats(samples, rate_hz) / rate_hz, beats_s, atol=within_s)


@pytest.mark.parametrize("rate_hz", [64, 100, 130.165, 360, 1_000, 2_000])
@pytest.mark.parametrize("scale", [1, -1, 1e-3, 1e4])
def test_finds_every_beat_at_any_rate_scale_and_polarity(rate_hz, scale):
    assert_finds(scale * (draw(BEATS_S, 40, rate_hz) + 3), BEATS_S, rate_hz)


@pytest.mark.parametrize("rate_hz", [125, 250, 360])
def test_beat_times_are_finer_than_a_sample(rate_hz):
    beats = follow(BeatDetector, draw(BEATS_S, 42, rate_hz), rate_hz).beats
    error_s = beats.times_ns / 1e9 - BEATS_S
    assert error_s.std() < 0.001
    assert abs(error_s.mean()) < 0.008


@pytest.mark.parametrize("mains_hz", [50, 60])
def test_hum_and_wander_hide_no_beat(mains_hz):
    phase = 2 * np.pi * np.arange(10_000) / 250
    assert_finds(draw(BEATS_S, 40) + 0.5 * np.sin(mains_hz * phase) + np.sin(0.3 * phase), BEATS_S)


def test_a_t_wave_taller_than_the_qrs_is_no_beat():
    assert_finds(draw(BEATS_S, 40, waves=[P, *QRS, (0.28, 0.04, 1.3)]), BEATS_S)


def test_bigeminy_is_counted_in_full_and_is_good_quality():
    normal_s = beat_times(35, 0.5, 38)
    samples = draw(normal_s, 40) + draw(normal_s + 0.55, 40, waves=VENTRICULAR)
    assert_finds(samples, np.sort([*normal_s, *(normal_s + 0.55)]))
    ticks = during(follow(BeatDetector, samples).ticks, 10, 38)
    np.testing.assert_allclose(ticks.rate_per_min, 70, atol=3)
    assert ticks.quality.min() > 0.8


@pytest.mark.parametrize("gain", [0.15, 8])
def test_follows_a_sudden_change_of_gain(gain):
    samples = draw(BEATS_S, 40)
    samples[round((BEATS_S[20] + 0.5) * 250) :] *= gain
    assert_finds(samples, BEATS_S)


def test_learns_a_much_smaller_lead_after_a_minute_off():
    samples = [draw(BEATS_S, 40), np.zeros(65 * 250), -0.03 * draw(BEATS_S, 40)]
    assert during(follow(BeatDetector, np.concatenate(samples)).ticks, 110, 144).gap_s.max() < 1


def test_bridges_a_few_missing_samples():
    samples = draw(BEATS_S, 40)
    samples[np.arange(len(samples)) % 97 > 94] = np.nan
    assert_finds(samples, BEATS_S)
    assert np.isfinite(follow(BeatDetector, samples).ticks.gap_s).all()


@pytest.mark.parametrize(("rate_per_min", "waves"), [(30, NORMAL), (150, QRS), (240, QRS)])
def test_rate_follows_a_sudden_change(rate_per_min, waves):
    samples = draw(beat_times(75, 0.5, 20), 45)
    samples += draw(beat_times(rate_per_min, 20.5, 45), 45, waves=waves)
    ticks = during(follow(BeatDetector, samples).ticks, 30, 45)
    np.testing.assert_allclose(ticks.rate_per_min, rate_per_min, rtol=0.04)


def test_ventricular_flutter_reads_as_a_fast_rate():
    samples = draw(BEATS_S[:20], 40)
    samples[4_250:] += 0.8 * np.sin(2 * np.pi * 3.7 * np.arange(5_750) / 250)
    np.testing.assert_allclose(
        during(follow(BeatDetector, samples).ticks, 22, 40).rate_per_min, 222, rtol=0.05
    )


@pytest.mark.parametrize(
    "left", [[], [P], [(0, 0.002, 1.0)]], ids=["noise", "P waves", "pacing spikes"]
)
def test_a_stopped_heart_stays_stopped(left):
    beats_s = beat_times(72, 0.5, 300)
    samples = draw(beats_s[:30], 300, noise=0.01) + draw(beats_s[30:], 300, waves=left, noise=0)
    ticks = during(follow(BeatDetector, samples).ticks, beats_s[29] + 4.5, 300)
    np.testing.assert_allclose(ticks.gap_s, ticks.times_ns / 1e9 - beats_s[29], atol=0.3)
    assert ticks.rate_per_min.max() < 30
    assert ticks.quality.min() > 0.5


@pytest.mark.parametrize("kind", ["flat", "last bit", "rail to rail", "hum", "noise"])
def test_a_lead_with_no_ecg_is_unusable_and_its_gap_grows(kind):
    rng, n = np.random.default_rng(0), np.arange(10_000)
    samples = {
        "flat": np.full(len(n), 1.234),
        "last bit": 0.005 * (rng.random(len(n)) < 0.003),
        "rail to rail": 5.0 * (n // 300 % 2),
        "hum": np.sin(2 * np.pi * 60 * n / 250),
        "noise": rng.normal(size=len(n)),
    }[kind]
    ticks = during(follow(BeatDetector, samples).ticks, 5, 40)
    assert ticks.gap_s.min() > 4
    assert ticks.quality.max() < 0.5


def test_a_lead_that_comes_off_is_unusable_and_its_gap_grows():
    samples = draw(BEATS_S, 40)
    samples[5_000:] = 5
    ticks = during(follow(BeatDetector, samples).ticks, 25, 40)
    assert ticks.gap_s.min() > 4
    assert ticks.quality.max() == 0


def test_heavy_noise_is_unusable():
    samples = draw(BEATS_S, 40)
    samples[5_000:] += np.random.default_rng(1).normal(0, 1, 5_000)
    ticks = follow(BeatDetector, samples).ticks
    assert during(ticks, 3, 19).quality.min() > 0.9
    assert during(ticks, 25, 40).quality.max() < 0.5


@pytest.mark.parametrize("samples", [[], [1.0], [np.nan] * 999, [np.inf, 0, 1e30] * 999])
def test_no_signal_gives_no_beats(samples):
    assert detect_beats(samples, 250).tolist() == []


def test_the_last_beats_are_found_before_trailing_missing_samples():
    assert_finds(np.concatenate([draw(BEATS_S, 40) + 2, np.full(2_000, np.nan)]), BEATS_S)


@pytest.mark.parametrize("rate_hz", [0, 20, -250, np.nan, 1e6])
def test_refuses_a_rate_that_it_cannot_use(rate_hz):
    with pytest.raises(InputError, match="from 64 to 20,000 Hz"):
        detect_beats(np.zeros(100), rate_hz)


@pytest.mark.parametrize("samples", [np.zeros((100, 2)), ["a"], 1.0])
def test_refuses_anything_but_one_lead(samples):
    with pytest.raises(InputError, match="one-dimensional array of numbers"):
        detect_beats(samples, 250)


@pytest.mark.parametrize("name", ["102", "106", "109", "119", "208"])
@pytest.mark.parametrize("rate_hz", [360, 125])
def test_finds_paced_blocked_and_ectopic_beats_in_mitdb(data, name, rate_hz):
    path = data / "mitdb" / name
    samples = wfdb.read_record(path, layout="uniform", channels=[0]).signals.values[:, 0]
    notes = wfdb.read_annotations(path, annotator="atr")
    beats = notes.sample[np.isin(notes.symbol, list("NLRBAaJSVrFejnE/fQ?"))]
    found = detect_beats(signal.resample_poly(samples, rate_hz, 360), rate_hz) * 360 / rate_hz
    matched = (abs(beats[:, None] - found).min(axis=1) <= 54).sum()
    assert len(beats) + len(found) - 2 * matched <= 0.006 * len(beats)


def test_every_true_asystole_in_challenge2015_shows_a_gap(data):
    headers = (data / "challenge2015").glob("a*.hea")
    true = [header for header in headers if "True alarm" in header.read_text()]
    assert true
    for header in true:
        samples = wfdb.read_record(header, layout="uniform", channels=[0]).signals.values[:, 0]
        assert during(follow(BeatDetector, samples).ticks, 284, 305).gap_s.max() >= 4, header.stem
