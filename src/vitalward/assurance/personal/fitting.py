"""The physiology and the modes that best predict a patient's readings."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from vitalward.assurance.personal import mining
from vitalward.assurance.personal.diary import STEPS_A_DAY, Diary, Values
from vitalward.assurance.personal.tracking import Body, Noise, track
from vitalward.simulator.metabolism import PMOL_PER_U, Physiology
from vitalward.simulator.person import Modes, sensitivities

# What is fitted: the logarithm of a factor on each group of parameters, with the standard deviation
# of its prior. The rest cannot be told from these by glucose, and keep their published averages.
_PRIORS = {
    ("kp3", "vmx"): 0.45,
    ("kp3",): 0.3,
    ("fasting_mg_dl",): 0.12,
    ("weight_kg",): 0.35,
    ("kd", "ka2"): 0.25,
    ("kmax", "kabs"): 0.3,
    ("kmin",): 0.4,
    ("ki",): 0.25,
    ("p2u",): 0.25,
    ("egp_b",): 0.08,
    ("kp2",): 0.2,
    ("ksc",): 0.2,
    ("exercise",): 0.4,
    ("night",): 0.4,
}
_SPREADS = np.array(list(_PRIORS.values()))
_FURTHEST_SPREADS = 3.0
_NUDGE = 0.01
_STEPS_A_READING = 3
_AVERAGE_DAILY_U = 45.0  # of our population; the prior has sensitivity fall as the dose rises
_NOISE_SPREADS = np.array([0.3, 1.0, 0.3, 0.7, 0.7, 0.4])
_OPENING = slice(14 * STEPS_A_DAY)  # enough for a first guess, and for the sizes of the noise
_ROUNDS, _LEVELLING_STEPS = 4, 4
_FASTING_MG_DL = (80, 300)


class Fit(NamedTuple):
    """`diary` has what was mined. `errors` is the standard error of each mode's sensitivity, as a
    share of it."""

    body: Body
    diary: Diary
    errors: dict[str, float]


def average_body(diary: Diary) -> Body:
    """The average adult, steady on this patient's mean basal rate."""
    middle = mining.quietest_hour(diary)
    modes = Modes(night_hours=((middle - 3) % 24, (middle + 4) % 24))
    return _scaled(Body(Physiology(), modes, Noise()), np.zeros(len(_PRIORS)), diary)


def fit(diary: Diary, *, mine_exercise: bool, say: Callable[[str], object]) -> Fit:
    """Mining and fitting take turns, as each sharpens the other."""
    readings, diary = diary.glucose_mg_dl, _thinned(diary)
    body, logs = average_body(diary), np.zeros(len(_PRIORS))
    # Mined exercise is chosen for how far glucose fell, so it cannot say how much exercise does.
    held = np.array([mine_exercise and names == ("exercise",) for names in _PRIORS])
    spreads = np.where(held, 1e-3, _SPREADS)
    for round_ in range(_ROUNDS):
        say(f"fitting: round {round_ + 1} of {_ROUNDS}")
        part = diary if round_ else diary.cut(_OPENING)
        if round_ < 3:
            body = _with_noise(_with_noise(body, diary.cut(_OPENING)), diary.cut(_OPENING))
        if round_ in (1, 2):
            part = diary = mining.with_unlogged_meals(body, diary)
            if mine_exercise:
                part = diary = mining.with_exercise(body, diary)
        if round_ == 2:
            body = mining.with_night(body, diary)
        for _ in range(2 if round_ else 4):
            logs, covariance = _improve(body, logs, part, spreads)
            body = _scaled(body, logs, diary)

    def logarithms(of: Values) -> Values:
        return np.log(list(sensitivities(*_scaled(body, of, diary)[:2]).values()))

    nudged = np.array([logarithms(logs + nudge) for nudge in _NUDGE * np.eye(len(logs))])
    slopes = (nudged - logarithms(logs)) / _NUDGE
    covariance += np.diag(held * _SPREADS**2)
    errors = np.sqrt(np.diag(slopes.T @ covariance @ slopes)).tolist()
    diary = replace(diary, glucose_mg_dl=readings)
    return Fit(
        _levelled(body, diary), diary, dict(zip(sensitivities(*body[:2]), errors, strict=True))
    )


def _levelled(body: Body, diary: Diary) -> Body:
    """With the fasting glucose at which a plain simulation of the diary has the patient's mean.

    The filter puts a steady offset down to the sensor, so its errors say little of the level.
    """
    base, read = track(body, diary), ~np.isnan(diary.glucose_mg_dl)
    unaided = base._replace(gains=0 * base.gains)
    for _ in range(_LEVELLING_STEPS):
        simulated = np.exp(track(body, diary, unaided).predicted)
        factor = float(diary.glucose_mg_dl[read].mean() / simulated[read].mean())
        fasting = float(np.clip(body.physiology.fasting_mg_dl * factor, *_FASTING_MG_DL))
        body = body._replace(physiology=body.physiology._replace(fasting_mg_dl=fasting))
    return body


def _thinned(diary: Diary) -> Diary:
    """A reading a quarter-hour. Real sensors smooth, and a fit to their finest steps fits that."""
    read = np.flatnonzero(~np.isnan(diary.glucose_mg_dl))
    glucose_mg_dl = diary.glucose_mg_dl.copy()
    glucose_mg_dl[read[np.diff(read // _STEPS_A_READING, prepend=-1) == 0]] = np.nan
    return replace(diary, glucose_mg_dl=glucose_mg_dl)


def _scaled(body: Body, logs: Values, diary: Diary) -> Body:
    values = Physiology()._asdict() | {"exercise": Modes().exercise, "night": 1.0}
    daily_u = 24 * diary.basal_u_per_h.mean() + diary.bolus_u.sum() / diary.days
    for name in ("kp3", "vmx"):
        values[name] *= min(max(_AVERAGE_DAILY_U / float(daily_u), 1 / 3), 3)
    for names, log in zip(_PRIORS, logs, strict=True):
        for name in names:
            values[name] *= math.exp(log)
    modes = structs.replace(body.modes, exercise=values.pop("exercise"), night=values.pop("night"))
    basal_u_per_min = float(diary.basal_u_per_h.mean()) / 60
    values["basal_pmol_kg_min"] = basal_u_per_min * PMOL_PER_U / values["weight_kg"]
    return Body(Physiology(**values), modes, body.noise)


def _improve(body: Body, logs: Values, diary: Diary, priors: Values) -> tuple[Values, Values]:
    """A step of Gauss and Newton at the filter's present gains, and the estimate's covariance.

    The size of the wander is free during the step. Otherwise a more sensitive body would stand in
    for a larger wander, and any error in that would become one in the sensitivity.
    """
    base = track(_scaled(body, logs, diary), diary)
    start, spreads = np.append(logs, 0), np.append(priors, 1)

    def errors(of: Values) -> Values:
        return track(_scaled(body, of[:-1], diary), diary, base.wandering(math.exp(of[-1]))).errors

    def cost(of: Values, at: Values) -> float:
        likelihood = base._replace(errors=at).log_likelihoods.sum()
        return float(np.sum((of / spreads) ** 2) / 2 - likelihood)

    nudges = _NUDGE * np.eye(len(start))
    slopes = np.array([errors(start + nudge) - base.errors for nudge in nudges]) / _NUDGE
    weighted = slopes * base.weights
    covariance = np.linalg.inv(weighted @ slopes.T + np.diag(spreads**-2))
    step = -covariance @ (weighted @ base.errors + start / spreads**2)
    furthest = _FURTHEST_SPREADS * spreads
    for share in (1.2, 0.6, 0.2):
        tried = np.clip(start + share * step, -furthest, furthest)
        if cost(tried, errors(tried)) < cost(start, base.errors):
            return tried[:-1], covariance[:-1, :-1]
    return logs, covariance[:-1, :-1]


def _with_noise(body: Body, diary: Diary) -> Body:
    """A step towards the likeliest noise, with the outer product of the scores for curvature."""

    def sized(of: Values) -> Body:
        noise = Noise(*(np.array(Noise()) * np.exp(of)).tolist())
        return Body(body.physiology, structs.replace(body.modes, wander=noise.wander), noise)

    logs = np.log(np.divide(body.noise, Noise()))
    base = track(body, diary).log_likelihoods
    nudged = [
        track(sized(logs + nudge), diary).log_likelihoods for nudge in 0.1 * np.eye(len(logs))
    ]
    scores = (np.array(nudged) - base) / 0.1
    curvature = scores @ scores.T + np.diag(_NOISE_SPREADS**-2)
    step = np.linalg.solve(curvature, scores.sum(axis=1) - logs / _NOISE_SPREADS**2)
    furthest = _FURTHEST_SPREADS * _NOISE_SPREADS
    return sized(np.clip(logs + step / max(np.abs(step).max(), 1), -furthest, furthest))


def errors_in_an_hour_mg_dl(body: Body, diary: Diary) -> tuple[float, float]:
    """The RMS error of a reading predicted an hour ahead, given the doses and meals of that hour;
    and that of the last reading, held."""
    readings, hour = diary.glucose_mg_dl, STEPS_A_DAY // 24
    errors = []
    # A period that is prime to the day and to a sensor's 15 minutes, so that every time is tried.
    period = 3 * hour + 1
    for offset in range(0, 3 * hour, hour):
        phase = (np.arange(len(readings)) + offset) % period
        blind = replace(diary, glucose_mg_dl=np.where(phase < hour - 1, np.nan, readings))
        guesses = np.array([np.exp(track(body, blind).predicted), np.roll(readings, hour)])
        errors.append((guesses - readings)[:, phase == hour - 1])
    both = np.hstack(errors)
    fitted, held = np.sqrt(np.mean(both[:, ~np.isnan(both[1])] ** 2, axis=1)).tolist()
    return fitted, held
