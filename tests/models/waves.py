"""Waveforms with known beats, and ways to feed them to a detector."""

import numpy as np

from vitalward.models.rhythm import Beats, Rhythm, Ticks
from vitalward.signals.batches import Segments
from vitalward.signals.times import SECOND

# Each wave is a bell: seconds from the beat, width in seconds, height.
P = (-0.17, 0.022, 0.15)
QRS = [(-0.025, 0.008, -0.1), (0, 0.011, 1.0), (0.028, 0.009, -0.25)]
T = (0.26, 0.05, 0.3)
NORMAL = [P, *QRS, T]
VENTRICULAR = [(0, 0.03, -1.4), (0.22, 0.06, 0.6)]
PULSE = [(0.07, 0.07, 1.0), (0.2, 0.1, 0.5), (0.4, 0.08, 0.35)]


def beat_times(rate_per_min, start_s, stop_s):
    """Beats that quicken and slow a little, as with breathing."""
    times_s = np.arange(start_s, stop_s, 60 / rate_per_min)
    return times_s + 0.015 * np.sin(times_s * 1.3)


def draw(beats_s, seconds, rate_hz=250, waves=NORMAL, noise=0.005):
    times_s = np.arange(round(seconds * rate_hz)) / rate_hz
    samples = np.random.default_rng(0).normal(0, noise, len(times_s))
    for beat_s in beats_s:
        near = slice(*np.searchsorted(times_s, [beat_s - 1, beat_s + 1]))
        for after_s, width_s, height in waves:
            samples[near] += height * np.exp(
                -(((times_s[near] - beat_s - after_s) / width_s) ** 2) / 2
            )
    return samples


def segments(*runs):
    """Runs of (slot, start in seconds, rate, joined, samples)."""
    slots, starts_s, rates_hz, joined, samples = zip(*runs, strict=True)
    return Segments(
        np.array(slots),
        np.array([round(start_s * SECOND) for start_s in starts_s]),
        SECOND / np.array(rates_hz, float),
        np.array(rates_hz, float),
        np.array(joined),
        np.cumsum([0, *map(len, samples)]),
        np.concatenate(samples).astype(np.float32),
    )


def follow(kind, samples, rate_hz=250, start_s=0):
    return kind().update(segments((0, start_s, rate_hz, False, samples)))


def join(rhythms):
    ticks, beats = zip(*rhythms, strict=True)
    return Rhythm(
        Ticks(*map(np.concatenate, zip(*ticks, strict=True))),
        Beats(*map(np.concatenate, zip(*beats, strict=True))),
    )


def during(rows, start_s, stop_s):
    """The ticks or beats from one time up to another."""
    inside = (rows.times_ns >= start_s * SECOND) & (rows.times_ns < stop_s * SECOND)
    assert inside.any()
    return type(rows)(*(column[inside] for column in rows))
