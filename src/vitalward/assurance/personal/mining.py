"""What the log does not say: unlogged meals, exercise, and the hours of the night mode."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from vitalward.assurance.personal.diary import Diary, Values
from vitalward.assurance.personal.tracking import Body, track
from vitalward.signals.times import DAY, HOUR
from vitalward.simulator.person import EXERCISE

Flags = NDArray[np.bool_]

# Candidates are tried every 15 minutes, and those of one pass are too far apart to interact.
_GRID, _APART = 3, 48
_TRIAL_G, _LEAST_G, _MOST_G = 30.0, 15.0, 150.0
_SESSION_STEPS = 9
# The gain in log-likelihood that outweighs how rare each is among the candidates.
_MEAL_EVIDENCE, _EXERCISE_EVIDENCE = 5.0, 4.0
_NIGHT_LENGTHS_H = range(5, 11)


def _scan(body: Body, diary: Diary, trial: Callable[[Flags], Diary]) -> tuple[Values, Values]:
    """For a trial change at each step: how much of the errors it explains, and its own size."""
    base, count = track(body, diary), len(diary.times_ns)
    explained, size = np.zeros(count), np.full(count, np.inf)
    for offset in range(0, _APART, _GRID):
        chosen = np.arange(count) % _APART == offset
        effect = base.errors - track(body, trial(chosen), base).errors
        starts = np.flatnonzero(chosen)
        explained[starts] = np.add.reduceat(effect * base.errors, starts)
        size[starts] = np.add.reduceat(effect**2, starts) + 1e-9
    # Where the errors are larger than the filter expects, they are that much weaker as evidence.
    dispersion = max(float(np.mean(base.errors[base.errors != 0] ** 2)), 1)
    return explained / dispersion, size / dispersion


def _peaks(evidence: Values, least: float) -> Flags:
    padded = np.pad(evidence, _APART // 2, constant_values=-np.inf)
    nearby = np.lib.stride_tricks.sliding_window_view(padded, _APART + 1).max(axis=1)
    return np.asarray((evidence > least) & (evidence == nearby))


def with_unlogged_meals(body: Body, diary: Diary) -> Diary:
    diary = replace(diary, unlogged_g=np.zeros(len(diary.times_ns)))
    explained, size = _scan(
        body, diary, lambda at: replace(diary, unlogged_g=np.where(at, _TRIAL_G, 0))
    )
    grams = _TRIAL_G * explained / size
    found = _peaks(np.where(grams >= _LEAST_G, explained**2 / size / 2, 0), _MEAL_EVIDENCE)

    return replace(diary, unlogged_g=np.where(found & diary.covered, grams.clip(max=_MOST_G), 0))


def with_exercise(body: Body, diary: Diary) -> Diary:
    """Sessions of 45 minutes, wherever glucose falls as it would in one."""

    def exercising_from(starts: Flags) -> Diary:
        return replace(
            diary, exercising=np.convolve(starts, np.ones(_SESSION_STEPS))[: len(starts)] > 0
        )

    explained, size = _scan(body, replace(diary, exercising=diary.covered & False), exercising_from)
    return exercising_from(_peaks(explained - size / 2, _EXERCISE_EVIDENCE) & diary.covered)


def quietest_hour(diary: Diary) -> int:
    """The middle of the seven hours of the day (UTC) with the fewest meals."""
    meals = np.bincount(diary.times_ns % DAY // HOUR, diary.carbs_g > 0, 24)
    return int(np.argmin(sum((4 - abs(k)) * np.roll(meals, k) for k in range(-3, 4))))


def with_night(body: Body, diary: Diary) -> Body:
    """The hours around the quietest one in which sensitivity differs most from the day's."""
    level = body._replace(modes=structs.replace(body.modes, night=1.0))
    base, hours = track(level, diary), diary.times_ns % DAY // HOUR
    resting = body.modes.at(diary.times_ns, diary.since_exercise_ns) != EXERCISE
    roots = np.sqrt(base.weights)
    effects = np.array(
        [
            roots * (base.errors - track(level, diary, base, 1 + 0.05 * at * resting).errors)
            for at in hours == np.arange(24)[:, None]
        ]
    )
    products, explained = effects @ effects.T, effects @ (roots * base.errors)

    def evidence(night: tuple[int, int]) -> float:
        inside = (np.arange(24) - night[0]) % 24 < (night[1] - night[0]) % 24
        parts = np.array([inside, ~inside], float)
        return float(
            parts @ explained @ np.linalg.pinv(parts @ products @ parts.T) @ parts @ explained
        )

    middle = quietest_hour(diary)
    nights = [
        ((middle - before) % 24, (middle - before + length) % 24)
        for length in _NIGHT_LENGTHS_H
        for before in range(1, length - 1)
    ]
    return body._replace(modes=structs.replace(body.modes, night_hours=max(nights, key=evidence)))
