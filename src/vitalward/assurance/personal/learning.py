"""A whole personal model from a diary, with a report of what it rests on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vitalward.assurance.personal import fitting
from vitalward.assurance.personal.diary import Diary
from vitalward.assurance.personal.habits import Slots, learn_therapy, learn_usage
from vitalward.signals.times import HOUR
from vitalward.simulator.diabetes import STEP_NS
from vitalward.simulator.person import MODES, Person, sensitivities
from vitalward.simulator.usage import IDLE, STATES, Favour

_LOOSE_ERROR = 0.2


def person_of(fit: fitting.Fit, rules: Sequence[Favour]) -> Person:
    physiology, modes, _ = fit.body
    slots = Slots(fit.diary)
    return Person(physiology, learn_therapy(slots, physiology), modes, learn_usage(slots, rules))


def report_on(
    fit: fitting.Fit, diary: Diary, rules: Sequence[Favour], *, mine_exercise: bool
) -> dict[str, Any]:
    """`diary` is the one that was fitted, without what was mined."""
    body, mined, slots = fit.body, fit.diary, Slots(fit.diary)
    in_mode = body.modes.at(mined.times_ns, mined.since_exercise_ns)[mined.covered]
    hours = np.bincount(in_mode, minlength=len(MODES)) * STEP_NS / HOUR
    factors = (1, body.modes.exercise, body.modes.night)
    modes = {
        mode: {
            "hours": round(hours[k]),
            "mg_dl_per_u": round(mg_dl_per_u, 1),
            "error_percent": round(100 * fit.errors[mode]),
            "times_rest": round(factors[k], 2),
        }
        for k, (mode, mg_dl_per_u) in enumerate(sensitivities(*body[:2]).items())
    }
    # On the diary as it was given, since what is mined is known only afterwards.
    fitted, last = fitting.errors_in_an_hour_mg_dl(body, diary)
    average, _ = fitting.errors_in_an_hour_mg_dl(fitting.average_body(diary), diary)
    warnings = [
        f"the sensitivity in the {mode} mode is uncertain by {error:.0%}: give more such hours"
        for mode, error in fit.errors.items()
        if error > _LOOSE_ERROR and not (mine_exercise and mode == "exercise")
    ]
    if mine_exercise:
        warnings.append(
            "exercise was guessed from glucose, and its factor assumed: give --exercise"
        )
    if fitted >= last:
        warnings.append("the model predicts no better than the last reading: check doses and meals")
    counts = np.bincount(slots.states[slots.covered], minlength=len(STATES))
    return {
        "version": 1,
        "days": round(diary.days, 1),
        "error_in_an_hour_mg_dl": {
            "fitted": round(fitted, 1),
            "average_adult": round(average, 1),
            "last_reading": round(last, 1),
        },
        "modes": modes,
        "night_hours": body.modes.night_hours,
        "exercise": "mined" if mine_exercise else "given",
        "half_hours_a_day": {
            state: round(counts[k].item() / diary.days, 2)
            for k, state in enumerate(STATES)
            if k != IDLE
        },
        "rules": [_described(rule, *slots.followed(rule)) for rule in rules],
        "warnings": warnings,
    }


def _described(rule: Favour, seen: int, chances: int) -> dict[str, Any]:
    kind = "common" if seen and seen >= rule.chance * chances else "rare"
    return {"after": rule.after, "then": rule.then, "seen": seen, "of": chances, "is": kind}
