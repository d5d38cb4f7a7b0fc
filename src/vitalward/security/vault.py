"""The features and the fuzzy vault of PSKA (Venkatasubramanian, Banerjee and Gupta, 2010).

A feature is the position and the height of a peak in a short spectrum. The vault hides a
polynomial's points at the sender's features among chaff, and enough of the same features find it.
"""

import secrets
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError

Whole = NDArray[np.int64]

PRIME = 65_521
POINTS = 1_000
LEVELS = 32
# Each try interpolates through a random choice of the receiver's points.
TRIES = 2_048


class Plan(NamedTuple):
    """`windows` spectra of `window_s`, spread over `seconds`, each cut to its first `bins`."""

    seconds: float
    window_s: float
    windows: int
    bins: int
    order: int
    most_features: int

    @property
    def space(self) -> int:
        """Features are from 0 up to this."""
        return self.windows * self.bins * LEVELS


# A window is 256 samples at 125 Hz for an ECG, and at 60 Hz for a PPG.
ECG = Plan(4.0, 256 / 125, windows=2, bins=128, order=14, most_features=96)
PPG = Plan(12.8, 256 / 60, windows=5, bins=32, order=6, most_features=48)


def plan_for(signal: str) -> Plan:
    if signal != "ppg" and signal.partition("_")[0] != "ecg":
        raise InputError(f"PSKA has no features for {signal!r}: use an ECG lead or ppg")
    return PPG if signal == "ppg" else ECG


def features(samples: NDArray[np.float64], rate_hz: float, plan: Plan) -> Whole:
    """Of `plan.seconds` of signal. Heights count from a window's highest, so gain has no effect."""
    size = round(plan.window_s * rate_hz)
    if len(samples) < size or not np.isfinite(samples).all():
        return np.empty(0, np.int64)
    starts = np.linspace(0, len(samples) - size, plan.windows).astype(np.int64)
    windows = samples[starts[:, None] + np.arange(size)]
    heights = np.abs(np.fft.rfft(windows - windows[:, :1]))[:, 1 : plan.bins]
    middle = heights[:, 1:-1]
    window, peak = np.nonzero((middle > heights[:, :-2]) & (middle > heights[:, 2:]))
    shares = middle[window, peak] / heights.max(axis=1)[window]
    levels = np.minimum(shares * LEVELS, LEVELS - 1).astype(np.int64)
    found = (window * plan.bins + peak + 2) * LEVELS + levels
    return np.sort(found[np.argsort(-shares, kind="stable")[: plan.most_features]])


def lock(own: Whole, plan: Plan) -> tuple[bytes, bytes]:
    """A new key, which is a polynomial's coefficients, and the vault that hides it."""
    random = secrets.SystemRandom()
    coefficients = np.array([random.randrange(PRIME) for _ in range(plan.order + 1)])
    free = np.setdiff1d(np.arange(plan.space), own).tolist()
    x = np.concatenate((own, random.sample(free, POINTS - len(own))))
    misses = [0] * len(own) + [random.randrange(1, PRIME) for _ in range(POINTS - len(own))]
    points = np.column_stack((x, (_evaluate(coefficients, x) + misses) % PRIME))
    return _pack(coefficients), _pack(points[np.argsort(x)])


def read(vault: bytes, plan: Plan) -> Whole | None:
    """A row of x and y for each point, or None if `lock` cannot have made this."""
    if len(vault) != 4 * POINTS:
        return None
    points = np.frombuffer(vault, ">u2").astype(np.int64).reshape(-1, 2)
    x, y = points.T
    return points if (np.diff(x) > 0).all() and x[-1] < plan.space and y.max() < PRIME else None


def candidates(points: Whole, own: Whole, plan: Plan) -> Iterator[bytes]:
    """Keys that the vault may hide, if these features are its sender's."""
    points, size = points[np.isin(points[:, 0], own)], plan.order + 1
    if len(points) < size:
        return
    choices = np.random.default_rng().random((TRIES, len(points))).argsort(axis=1)[:, :size]
    x, y = points[np.sort(choices, axis=1)].T
    for step in range(1, size):  # Newton's divided differences
        y[step:] = (y[step:] - y[step - 1 : -1]) * _inverses()[x[step:] - x[:-step]] % PRIME
    for step in range(size - 2, -1, -1):  # and from his form to powers of x, lowest first
        y[step:-1] = (y[step:-1] - x[step] * y[step + 1 :]) % PRIME
    packed = _pack(y.T)
    yield from {packed[at : at + 2 * size] for at in range(0, len(packed), 2 * size)}


def is_fair(points: Whole, key: bytes, plan: Plan) -> bool:
    """False for a vault with too little chaff, which anyone's features would open."""
    on_curve = _evaluate(np.frombuffer(key, ">u2").astype(np.int64), points[:, 0]) == points[:, 1]
    return bool(np.count_nonzero(on_curve) <= plan.most_features)


def _evaluate(coefficients: Whole, x: Whole) -> Whole:
    y = np.zeros_like(x)
    for coefficient in coefficients[::-1]:
        y = (y * x + coefficient) % PRIME
    return y


def _pack(values: Whole) -> bytes:
    return values.astype(">u2").tobytes()


@cache
def _inverses() -> Whole:
    return np.array([0, *(pow(n, -1, PRIME) for n in range(1, max(ECG.space, PPG.space)))])
