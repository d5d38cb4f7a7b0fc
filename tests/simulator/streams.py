"""A virtual patient's signals, whole."""

import numpy as np

from vitalward.models.beats import detect_beats
from vitalward.signals.times import SECOND
from vitalward.simulator import VirtualPatient

START_NS = 1_800_000_000 * SECOND


def simulate(seed, duration_ns, *script, start_ns=START_NS, **options):
    patient = VirtualPatient("ada", seed, start_ns, script, **options)
    return {frame.signal: frame for frame in patient.frames(start_ns + duration_ns)}


def beat_times_s(ecg):
    return detect_beats(ecg.values, ecg.rate_hz) / ecg.rate_hz


def arrival_times_s(beats_s, pulsatile):
    """From each beat to the steepest upstroke in the half second after it."""
    rate_hz = pulsatile.rate_hz
    slope = np.convolve(np.gradient(pulsatile.values), np.hanning(9), "same")
    after = np.rint(beats_s[:-1, None] * rate_hz).astype(int) + np.arange(round(rate_hz / 2))
    return slope[after.clip(max=len(slope) - 1)].argmax(axis=1) / rate_hz


def spread(values):
    return np.subtract(*np.percentile(values, [90, 10]))
