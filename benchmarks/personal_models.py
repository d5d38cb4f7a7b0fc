"""Whether a fit recovers virtual people's sensitivities, and how well it predicts real people."""

import sys

import numpy as np

from benchmarks.diabetes_sets import people, read_person
from benchmarks.pump_faults import START_NS
from vitalward.assurance.data import people as histories
from vitalward.assurance.personal import fitting
from vitalward.assurance.personal.diary import SIGNALS, STEPS_A_DAY, make_diary
from vitalward.assurance.personal.learning import person_of
from vitalward.simulator.diabetes import STEP_NS
from vitalward.simulator.person import MODES, draw_person, sensitivities
from vitalward.simulator.usage import EXPERT_RULES

# The fit was designed on seeds below 6, and on subjects 02, 06 and 18 of azt1d.
SEEDS, DAYS = range(1_000, 1_008), 90
DESIGNED_ON = ("azt1d 02", "azt1d 06", "azt1d 18")
TRAINING = 14 * STEPS_A_DAY


def lived(person, seed, days):
    """What a person's devices record, and when they exercised."""
    history = histories.lived("", person, [seed], days, START_NS)
    steps_ns = history[histories.EXERCISE].times_ns
    return history.signals, list(zip(steps_ns, steps_ns + STEP_NS, strict=True))


def virtual():
    print(f"error in mg/dL a unit, %, after {DAYS} days: {', '.join(MODES)}; night, true and mined")
    errors = []
    for seed in SEEDS:
        person = draw_person(np.random.default_rng(seed))
        fit = fitting.fit(make_diary(*lived(person, seed, DAYS)), mine_exercise=False, say=str)
        true, found = sensitivities(person.physiology, person.modes), sensitivities(*fit.body[:2])
        errors.append([100 * (found[mode] / true[mode] - 1) for mode in MODES])
        nights = person.modes.night_hours, fit.body.modes.night_hours
        print(seed, *(f"{error:+6.1f}" for error in errors[-1]), *nights, flush=True)
    sizes = np.abs(errors)
    print(f"mean {sizes.mean():.1f}%, worst {sizes.max():.1f}%, within 10%: ", end="")
    print(f"{(sizes <= 10).sum()} of {sizes.size}")


def real():
    print("fitted to 14 days, and tried on the rest. In mg/dL: the error an hour ahead of the fit,")
    print(
        "the average adult and the last reading; the real and simulated mean; the same for the SD"
    )
    rows = {}
    for name in (name for name in people() if name.startswith("azt1d")):
        recording = read_person(name)
        diary = make_diary({s: recording.samples(s) for s in SIGNALS if s in recording.signals})
        first, rest = diary.cut(slice(TRAINING)), diary.cut(slice(TRAINING, None))
        fit = fitting.fit(first, mine_exercise=True, say=str)
        person = person_of(fit, EXPERT_RULES)
        fitted, last = fitting.errors_in_an_hour_mg_dl(fit.body, rest)
        average, _ = fitting.errors_in_an_hour_mg_dl(fitting.average_body(first), rest)
        both = rest.glucose_mg_dl, lived(person, 1, 14)[0]["glucose"].values.clip(39, 401)
        rows[name] = fitted, average, last, *map(np.nanmean, both), *map(np.nanstd, both)
        print(name, *(f"{figure:6.1f}" for figure in rows[name]), flush=True)
    for label, names in (("held out", rows.keys() - DESIGNED_ON), ("all     ", rows.keys())):
        table = np.array([rows[name] for name in names])
        print(label, *(f"{figure:6.1f}" for figure in table.mean(axis=0)), end="")
        print(f"; the simulated mean is off by {np.abs(table[:, 4] - table[:, 3]).mean():.1f}")


def main():
    for part in (virtual, real):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()


if __name__ == "__main__":
    main()
