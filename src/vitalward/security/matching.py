"""Whether two lists of beat times come from one heart at one time. See docs/pairing.md.

Two things must hold. The beats must agree after one constant lag, which another heart fails. And
the two rhythms must vary together, which a guess at a regular heart's rate fails. Both tests treat
the two lists alike, so each end of a pairing is protected from the other.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vitalward.errors import InputError
from vitalward.models.beats import MAX_RATE_HZ, MIN_RATE_HZ
from vitalward.security.listening import BeatListener
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

Seconds = NDArray[np.float64]
Verdict = Literal["match", "no_signal", "no_match", "too_regular"]

# The beats are compared after each of these many seconds, until they match.
LOOKS_S = (60, 90, 120)
MAX_LAG_S = 3  # the pulse's travel, a monitor's delay, the network and the clocks' difference
MAX_DRIFT = 500e-6  # ten times a cheap crystal's error

# These were fixed on the tuning half of bidmc's people.
CLOSE_S = 0.030
LEAST_AGREEMENT = 0.7
LEAST_EVIDENCE = 15.0
_LEAST_BITS = 4.0
_TRACKING_WEIGHT = 4.0
_CLIP = 2.5  # times the usual deviation: one early beat must not count at every frequency
_NOISE_BINS = 17
_BOLDEST = 0.95
_SLOWEST_PEAK = 8  # slower components are a trend, which leaks far less than a tone

_FEWEST_BEATS = 20
_STEADY_S = 0.005  # a rhythm that is predicted this well varies no more than its detector does
_TONES, _LONGEST_BREATH_BEATS = 8_192, 20
_REACH_S = 0.12  # how far a beat's partner may be
_CELL_S = 0.02


class Comparison(NamedTuple):
    """`agreement` is the share of beats that coincide, and `evidence` how they vary together."""

    verdict: Verdict
    agreement: float = 0.0
    evidence: float = 0.0


def compare(trusted_s: Seconds, new_s: Seconds, seconds: float) -> Comparison:
    """Compare the beats of the first `seconds`. Each list is in order, on its own clock, from 0."""
    one, other = _usable(trusted_s, seconds), _usable(new_s, seconds)
    if min(len(one), len(other)) < _FEWEST_BEATS:
        return Comparison("no_signal")
    fits = list(_fits(one, other, seconds))
    close = [(_evidence(*pairs), share) for share, pairs in fits if share >= LEAST_AGREEMENT]
    if not close:
        return Comparison("no_match", max((share for share, _ in fits), default=0.0))
    evidence, share = max(close)
    is_proved = evidence >= LEAST_EVIDENCE and not (_is_steady(one) or _is_steady(other))
    return Comparison("match" if is_proved else "too_regular", share, evidence)


def same_body(
    *, ecg: ArrayLike, ppg: ArrayLike | None = None, ecg_2: ArrayLike | None = None, rate_hz: float
) -> bool:
    """Whether pairing by heartbeat would accept a new PPG, or a second ECG, beside this ECG.

    The two start together and have NaN for a missing sample. The first two minutes are used.
    """
    if (ppg is None) == (ecg_2 is None):
        raise InputError("give either ppg or ecg_2 to compare with the ecg")
    trusted_s = beat_times("ecg", ecg, rate_hz)
    new_s = beat_times(*(("ecg_2", ecg_2) if ppg is None else ("ppg", ppg)), rate_hz)
    return any(compare(trusted_s, new_s, seconds).verdict == "match" for seconds in LOOKS_S)


def beat_times(signal: str, samples: ArrayLike | None, rate_hz: float) -> Seconds:
    """The beats that a pairing hears in a recording's start."""
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(f"rate_hz is {rate_hz}: it must be from {MIN_RATE_HZ} to {MAX_RATE_HZ:,}")
    values = np.asarray(samples)
    if values.ndim != 1 or values.dtype.kind not in "fiu":
        raise InputError(
            f"{signal} has shape {values.shape} and type {values.dtype}: "
            "give it as a one-dimensional array of numbers"
        )
    listener = BeatListener(signal)
    heard = values[: round((LOOKS_S[-1] + 2) * rate_hz)].astype(np.float64)
    if len(heard):
        heard[~np.isfinite(heard)] = np.nan
        listener.hear(Waveform("", signal, 0, float(rate_hz), heard))
    return listener.between(0, LOOKS_S[-1] * SECOND) / SECOND


def _usable(times_s: Seconds, seconds: float) -> Seconds:
    """No beat may have two partners in reach: picking the nearer would flatter a guess."""
    times_s = times_s[(times_s >= 0) & (times_s < seconds)]
    return times_s[np.diff(times_s, prepend=-1.0) > 2 * _REACH_S]


def _fits(
    one: Seconds, other: Seconds, seconds: float
) -> Iterator[tuple[float, tuple[Seconds, Seconds]]]:
    """For each likely lag, the share of beats that coincide, and the beats that have partners."""
    lags_s = other - one[:, None]
    cells = ((lags_s[np.abs(lags_s) < MAX_LAG_S] + MAX_LAG_S) / _CELL_S).astype(np.int64)
    votes = np.convolve(np.bincount(cells, minlength=5), np.ones(5), "same")
    borders_s = (other[1:] + other[:-1]) / 2
    while votes[cell := int(votes.argmax())] >= 0.4 * max(len(one), len(other)):
        votes[max(cell - 10, 0) : cell + 11] = 0
        lag_s = (cell + 0.5) * _CELL_S - MAX_LAG_S
        nearest = other[np.searchsorted(borders_s, one + lag_s)]
        has_partner = np.abs(nearest - one - lag_s) < _REACH_S
        ours, theirs = one[has_partner], nearest[has_partner]
        errors_s = theirs - ours
        errors_s -= np.clip(_slope(ours, errors_s), -MAX_DRIFT, MAX_DRIFT) * ours
        coincide = np.count_nonzero(np.abs(errors_s - np.median(errors_s)) < CLOSE_S)
        # Of the beats that the other end could have heard, in whichever list has more.
        shared = max(
            np.count_nonzero((moved >= 0) & (moved < seconds))
            for moved in (one + lag_s, other - lag_s)
        )
        yield float(coincide / shared), (ours, theirs)


def _slope(x: Seconds, y: Seconds) -> float:
    half = len(x) // 2
    return float(np.median((y[-half:] - y[:half]) / (x[-half:] - x[:half])))


def _numbers(times_s: Seconds) -> NDArray[np.int64]:
    """Each beat's place in the rhythm, counting those that were missed."""
    gaps_s = np.diff(times_s)
    return np.cumsum([0, *np.maximum(1, np.rint(gaps_s / np.median(gaps_s)))], dtype=np.int64)


def _off_line(numbers: NDArray[np.int64], times_s: Seconds) -> Seconds:
    """How far each time is from the metronome that fits best."""
    x, y = numbers - numbers.mean(), times_s - times_s.mean()
    return np.asarray(y - x * (x @ y) / (x @ x))


def _is_steady(times_s: Seconds) -> bool:
    """Whether a metronome and one tone predict the beats, as with a pacemaker or a ventilator."""
    numbers = _numbers(times_s)
    wander_s = np.zeros(_TONES)
    wander_s[numbers] = _off_line(numbers, times_s)
    slowest = _TONES // _LONGEST_BREATH_BEATS
    tone = slowest + np.abs(np.fft.rfft(wander_s))[slowest:].argmax()
    angles = 2 * np.pi * tone / _TONES * numbers
    basis = np.column_stack((np.ones(len(numbers)), numbers, np.cos(angles), np.sin(angles)))
    errors_s = times_s - basis @ np.linalg.lstsq(basis, times_s)[0]
    return bool(np.quantile(np.abs(errors_s), 0.75) < _STEADY_S)


def _evidence(ours: Seconds, theirs: Seconds) -> float:
    """The bits won by betting, and credit for following each other better than a metronome."""
    numbers = _numbers(ours + theirs)
    bits = _bits_won(ours, theirs, np.diff(numbers))
    if bits < _LEAST_BITS:
        return bits
    strays_s = np.abs([_off_line(numbers, times_s) for times_s in (ours, theirs, theirs - ours)])
    *wanders_s, error_s = np.quantile(strays_s, 0.75, axis=1) + 1e-4
    return bits + _TRACKING_WEIGHT * float(np.log2(min(wanders_s) / error_s))


def _bits_won(ours: Seconds, theirs: Seconds, beats: NDArray[np.int64]) -> float:
    """The winnings of betting, at each frequency, that both rhythms swing the same way.

    A stake depends only on the swings' sizes. To anyone who did not hear the heart each direction
    is a coin toss, so their chance of winning b bits is at most 2^-b. The mean rate earns nothing.
    """
    gaps_s = np.diff([ours, theirs])
    swings_s = np.repeat(gaps_s / beats, beats, axis=1)  # a missed beat splits its interval
    swings_s -= np.median(swings_s, axis=1, keepdims=True)
    limit_s = _CLIP * np.quantile(np.abs(swings_s), 0.75, axis=1).max()
    x, y = _cosine_transform(swings_s.clip(-limit_s, limit_s))[:, 1:]

    squares = np.pad((np.abs(x) - np.abs(y)) ** 2, _NOISE_BINS // 2, "symmetric")
    noise = 2 * np.convolve(squares, np.ones(_NOISE_BINS) / _NOISE_BINS, "valid") + 1e-8
    # A steady tone, such as a ventilator's, spills into other bins with signs that are not tosses.
    bins = np.arange(len(x))
    apart = np.abs(bins[:, None] - bins[_SLOWEST_PEAK:])
    spills = np.abs(x * y)[_SLOWEST_PEAK:] / np.where(apart > 1, apart, np.inf) ** 2
    stakes = np.maximum(np.abs(x * y) - spills.max(axis=1, initial=0), 0) / noise
    return float(np.log2(1 + _BOLDEST * np.tanh(stakes) * np.sign(x * y)).sum())


def _cosine_transform(rows: Seconds) -> Seconds:
    """DCT-II, orthonormal but for its first term. scipy's would cost the daemon a slow import."""
    count = rows.shape[1]
    turns = np.exp(-0.5j * np.pi * np.arange(count) / count)
    return np.asarray((np.fft.rfft(rows, 2 * count)[:, :count] * turns).real * np.sqrt(2 / count))
