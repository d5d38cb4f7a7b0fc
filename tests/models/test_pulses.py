import numpy as np
import pytest
import wfdb
from scipy import signal

from tests.models.waves import PULSE, beat_times, draw, during, follow
from vitalward.models.beats import BeatDetector
from vitalward.models.pulses import PulseDetector


@pytest.mark.parametrize("rate_hz", [25, 64, 125, 1_000])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (-300, 100_000), (40, 80)])
def test_times_every_pulse_at_any_rate_scale_and_polarity(rate_hz, scale, offset):
    pulses_s = beat_times(66, 0.5, 38)
    samples = offset + scale * draw(pulses_s, 42, rate_hz, PULSE, noise=0.002)
    ticks, pulses = follow(PulseDetector, samples, rate_hz)
    found_s = during(pulses, pulses_s[20] - 0.4, 42).times_ns / 1e9
    assert len(found_s) == len(pulses_s[20:])
    error_s = found_s - pulses_s[20:]
    assert error_s.std() < max(0.003, 0.2 / rate_hz)
    assert abs(error_s.mean()) < 0.02
    assert during(ticks, 30, 38).quality.min() > 0.8


@pytest.mark.parametrize("rate_per_min", [30, 45, 100, 180])
def test_a_dicrotic_wave_is_no_pulse(rate_per_min):
    pace = min(1, 80 / rate_per_min)
    waves = [(after_s * pace, width_s * pace, height) for after_s, width_s, height in PULSE]
    samples = draw(beat_times(rate_per_min, 0.5, 40), 40, waves=waves)
    ticks = during(follow(PulseDetector, samples).ticks, 20, 40)
    np.testing.assert_allclose(ticks.rate_per_min, rate_per_min, rtol=0.04)


def test_learns_a_pulse_that_has_become_much_smaller():
    samples = draw(beat_times(70, 0.5, 60), 60, waves=PULSE, noise=0.001)
    samples[5_000:] *= 0.05
    ticks = during(follow(PulseDetector, samples).ticks, 45, 60)
    assert ticks.gap_s.max() < 1
    assert ticks.quality.min() > 0.8


def test_the_gap_grows_when_pulses_stop():
    ticks = follow(PulseDetector, draw(beat_times(70, 0.5, 20), 80, waves=PULSE)).ticks
    assert during(ticks, 25, 80).gap_s.min() > 4
    assert during(ticks, 23, 80).quality.max() == 0


@pytest.mark.parametrize("band_hz", [(0.1, 60), (0.5, 8), (0.5, 4), (0.3, 2)])
def test_noise_is_never_a_good_pulse(band_hz):
    white = np.random.default_rng(0).normal(size=125 * 600)
    noise = signal.lfilter(*signal.butter(2, band_hz, "band", fs=125), white)
    samples = np.concatenate([draw(beat_times(70, 0.5, 20), 20, 125, PULSE), noise / noise.std()])
    assert during(follow(PulseDetector, samples, 125).ticks, 24, 620).quality.max() < 0.8


def channel(path, name):
    return wfdb.read_record(path, layout="uniform", channel_names=[name]).signals.values[:, 0]


def test_the_ripple_of_an_idle_channel_is_no_pulse(data):
    ticks = follow(PulseDetector, channel(data / "challenge2015" / "a443l", "PLETH")).ticks
    assert during(ticks, 284, 305).quality.max() < 0.5


@pytest.mark.parametrize("name", ["bidmc03", "bidmc10", "bidmc14"])
def test_pulse_rate_agrees_with_the_ecg(data, name):
    heart = follow(BeatDetector, channel(data / "bidmc" / name, "II"), 125).ticks
    pulse = follow(PulseDetector, channel(data / "bidmc" / name, "PLETH"), 125).ticks
    assert (abs(pulse.rate_per_min - heart.rate_per_min) < 5).mean() > 0.93
