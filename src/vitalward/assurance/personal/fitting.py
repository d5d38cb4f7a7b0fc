"""The physiology and the modes that best predict a patient's readings."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from vitalward.assurance.personal import mining
from vitalward.assurance.personal.diary import STEPS_A_DAY, Diary
from vitalward.assurance.personal.tracking import Body, track
from vitalward.simulator.metabolism import PMOL_PER_U, Physiology
from vitalward.simulator.person import Modes, sensitivities

Values = NDArray[np.float64]

# What is fitted: the logarithm of a factor on each group of parameters, with the standard deviation
# of its prior. The rest cannot be told from these by glucose, and keep their published averages.
_PRIORS = {
    ("kp3", "vmx"): 0.7,
    ("kp3",): 0.3,
    ("fasting_mg_dl",): 0.25,
    ("weight_kg",): 0.35,
    ("kd", "ka2"): 0.25,
    ("kmax", "kabs"): 0.3,
    ("kmin",): 0.4,
    ("ki",): 0.25,
    ("p2u",): 0.25,
    ("egp_b",): 0.12,
    ("kp2",): 0.3,
    ("ksc",): 0.2,
    ("exercise",): 0.4,
    ("night",): 0.4,
}
_SPREADS = np.array(list(_PRIORS.values()))
_FURTHEST_SPREADS = 3.0
_NUDGE = 0.01
_FLOWS = (0.03, 0.1, 0.25, 0.5, 0.8, 1.2, 1.8)
_WANDERS = (0.05, 0.1, 0.2, 0.3, 0.4)
_OPENING = slice(14 * STEPS_A_DAY)  # enough for a first guess, and for the sizes of the noise
_ROUNDS = 4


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
    return _scaled(Body(Physiology(), modes, _FLOWS[3]), np.zeros(len(_PRIORS)), diary)


def fit(diary: Diary, *, mine_exercise: bool, say: Callable[[str], object]) -> Fit:
    """Mining and fitting take turns, as each sharpens the other."""
    body, logs = average_body(diary), np.zeros(len(_PRIORS))
    for round_ in range(_ROUNDS):
        say(f"fitting: round {round_ + 1} of {_ROUNDS}")
        part = diary if round_ else diary.cut(_OPENING)
        if round_ in (1, 2):
            body = _with_noise(body, diary.cut(_OPENING))
            part = diary = mining.with_unlogged_meals(body, diary)
            if mine_exercise:
                part = diary = mining.with_exercise(body, diary)
        if round_ == 2:
            body = mining.with_night(body, diary)
        for _ in range(2 if round_ else 4):
            logs, covariance = _improve(body, logs, part)
            body = _scaled(body, logs, diary)

    def logarithms(of: Values) -> Values:
        return np.log(list(sensitivities(*_scaled(body, of, diary)[:2]).values()))

    nudged = np.array([logarithms(logs + nudge) for nudge in _NUDGE * np.eye(len(logs))])
    slopes = (nudged - logarithms(logs)) / _NUDGE
    errors = np.sqrt(np.diag(slopes.T @ covariance @ slopes)).tolist()
    return Fit(body, diary, dict(zip(sensitivities(*body[:2]), errors, strict=True)))


def _scaled(body: Body, logs: Values, diary: Diary) -> Body:
    values = Physiology()._asdict() | {"exercise": Modes().exercise, "night": 1.0}
    for names, log in zip(_PRIORS, logs, strict=True):
        for name in names:
            values[name] *= math.exp(log)
    modes = structs.replace(body.modes, exercise=values.pop("exercise"), night=values.pop("night"))
    basal_u_per_min = float(diary.basal_u_per_h.mean()) / 60
    values["basal_pmol_kg_min"] = basal_u_per_min * PMOL_PER_U / values["weight_kg"]
    return Body(Physiology(**values), modes, body.flow)


def _improve(body: Body, logs: Values, diary: Diary) -> tuple[Values, Values]:
    """A step of Gauss and Newton at the filter's present gains, and the estimate's covariance."""
    base = track(_scaled(body, logs, diary), diary)

    def errors(of: Values) -> Values:
        return track(_scaled(body, of, diary), diary, base).errors

    def cost(of: Values, at: Values) -> float:
        return float(np.sum((of / _SPREADS) ** 2) / 2 - base._replace(errors=at).log_likelihood)

    nudges = _NUDGE * np.eye(len(logs))
    slopes = np.array([errors(logs + nudge) - base.errors for nudge in nudges]) / _NUDGE
    weighted = slopes * base.weights
    covariance = np.linalg.inv(weighted @ slopes.T + np.diag(_SPREADS**-2))
    step = -covariance @ (weighted @ base.errors + logs / _SPREADS**2)
    for share in (1.3, 0.6, 0.2):
        tried = np.clip(logs + share * step, *np.outer([-1, 1], _FURTHEST_SPREADS * _SPREADS))
        if cost(tried, errors(tried)) < cost(logs, base.errors):
            return tried, covariance
    return logs, covariance


def _with_noise(body: Body, diary: Diary) -> Body:
    """The likeliest sizes of the unexplained flow, and then of the wander."""

    def likeliest(bodies: list[Body]) -> Body:
        return max(bodies, key=lambda tried: track(tried, diary).log_likelihood)

    body = likeliest([body._replace(flow=flow) for flow in _FLOWS])
    return likeliest([body._replace(modes=structs.replace(body.modes, wander=w)) for w in _WANDERS])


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
