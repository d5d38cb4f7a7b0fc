"""The shape of one person's beat in each signal, as a sum of lopsided Gaussian waves."""

import math

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel

Values = NDArray[np.float64]

NORMAL, VENTRICULAR, FIBRILLATING = range(3)

# The columns of a wave. A long cycle stretches a wave by the power ELASTIC, and a breath turns the
# heart, which changes a wave's height by the share SWAY.
CENTRE_S, RISE_S, FALL_S, HEIGHT, ELASTIC, SWAY = range(6)

# No wave starts earlier before its beat than this, or is cut off later after it.
LEAD_S = 0.5
TAIL_S = 3.0

_ECG_WAVES = [
    [
        (-0.165, 0.024, 0.020, 0.13, 0.5, 0.05),  # P
        (-0.026, 0.008, 0.007, -0.10, 0, 0.08),  # Q
        (0.000, 0.011, 0.009, 1.10, 0, 0.05),  # R
        (0.027, 0.008, 0.011, -0.24, 0, -0.10),  # S
        (0.265, 0.058, 0.036, 0.27, 1, 0.04),  # T
    ],
    [
        (-0.030, 0.018, 0.018, 0.25, 0, 0.05),
        (0.000, 0.024, 0.022, 1.35, 0, 0.05),
        (0.062, 0.022, 0.028, -0.45, 0, -0.05),
        (0.170, 0.050, 0.050, -0.15, 1, 0.05),
        (0.280, 0.060, 0.048, -0.42, 1, 0.05),
    ],
    [
        (0.000, 0.040, 0.040, 0.45, 0, 0.1),
        (0.100, 0.040, 0.040, -0.45, 0, 0.1),
        *[(0.0, 0.01, 0.01, 0.0, 0, 0)] * 3,
    ],
]
# From the foot of the pulse: the systolic wave, its reflection and the run-off.
_PPG_WAVES = [
    (0.140, 0.052, 0.095, 0.85, 0.4, 0.02),
    (0.390, 0.075, 0.120, 0.24, 0.6, -0.06),
    (0.260, 0.100, 0.360, 0.22, 0.6, 0.0),
]
# In mmHg, on top of the pressure that the arteries store; the second wave is the dicrotic notch.
_PRESSURE_WAVES = [
    (0.095, 0.034, 0.085, 30.0, 0.4, 0.02),
    (0.310, 0.018, 0.022, -4.0, 0.7, 0.0),
    (0.380, 0.040, 0.080, 3.0, 0.7, -0.05),
]
_EJECTION_WAVE = [(0.100, 0.040, 0.085, 1.0, 0.4, 0.0)]


def draw_shapes(random: np.random.Generator) -> dict[str, Values]:
    """For each signal, a person's waves by kind of beat, wave and column."""

    def personal(waves: Values, timing: float, height: float) -> Values:
        for columns, spread in ((CENTRE_S, timing), (slice(RISE_S, HEIGHT), 1.5 * timing)):
            waves[..., columns] *= 1 + spread * random.uniform(-1, 1, waves[..., columns].shape)
        waves[..., HEIGHT] *= np.exp(height * random.uniform(-1, 1, waves.shape[:-1]))
        return waves

    ecg = personal(np.array(_ECG_WAVES), 0.15, 0.5)
    ecg[VENTRICULAR, :, HEIGHT] *= random.choice([-1, 1])
    pulses = {
        "ppg": personal(np.array([_PPG_WAVES]), 0.12, 0.3),
        "abp": personal(np.array([_PRESSURE_WAVES]), 0.08, 0.25),
        "ejection": np.array([_EJECTION_WAVE]),
    }
    return {"ecg": ecg} | {name: waves.repeat(len(ecg), axis=0) for name, waves in pulses.items()}


@kernel
def add_beat(
    samples: Values,
    rate_hz: float,
    shapes: Values,
    kind: int,
    time_s: float,
    size: float,
    stretch: float,
    breath: float,
) -> None:
    """Add a beat at `time_s` after the first sample."""
    for wave in shapes[kind]:
        scale = stretch ** wave[ELASTIC]
        centre = (time_s + wave[CENTRE_S] * scale) * rate_hz
        rise, fall = wave[RISE_S] * scale * rate_hz, wave[FALL_S] * scale * rate_hz
        height = size * wave[HEIGHT] * (1 + wave[SWAY] * breath)
        for i in range(max(0, int(centre - 4 * rise)), min(len(samples), int(centre + 4 * fall))):
            z = (i - centre) / (rise if i < centre else fall)
            samples[i] += height * math.exp(-z * z / 2)
