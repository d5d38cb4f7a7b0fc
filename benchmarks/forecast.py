"""The glucose forecaster on people it was not trained on: error, intervals, lows, shifts, speed.

Each third of the people is forecast by a model trained on the others. With `--ship`, this instead
trains on everyone and writes the weights that the package ships.
"""

import sys
import time

import numpy as np
from rich.console import Console
from rich.table import Table
from scipy.signal import lfilter

from benchmarks import diabetes_sets, low_warnings
from vitalward.assurance.training.examples import (
    forecasts_of,
    in_range,
    outcomes,
    person_of,
    series_of,
)
from vitalward.assurance.training.forecaster import train
from vitalward.assurance.training.plain import amounts_between, plain_examples, train_plain
from vitalward.assurance.training.simulated import noise_free
from vitalward.models.forecast import SHIPPED, GlucoseForecasts, load_model
from vitalward.models.forecast.layout import ASSURED
from vitalward.models.forecast.uncertainty import LEAST_LIMIT_MG_DL, LIMIT_SHARE
from vitalward.models.glucose import GlucoseVetting
from vitalward.signals.batches import Series
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND

FOLDS = 3
ENROLMENT_NS = 14 * DAY
SETS = ("azt1d", "t1d_uom")


def cross_validated(people):
    models, names = {}, list(people)
    for fold in range(FOLDS):
        print(f"training for fold {fold + 1} of {FOLDS}", file=sys.stderr)
        model = train([people[name] for name in names if name not in names[fold::FOLDS]])
        models |= dict.fromkeys(names[fold::FOLDS], model)
    return models


def enrolled(person):
    return person["glucose"].times_ns >= person["glucose"].times_ns[0] + ENROLMENT_NS


def rmse(errors):
    return np.sqrt(np.nanmean(errors**2))


def ridge(person, came, trained):
    """From an hour of glucose and two of insulin and carbs, the reading's own dose included.

    The penalties on glucose and on doses are those that do best on the last quarter of `trained`.
    """
    times_ns, values = person["glucose"].times_ns, in_range(person["glucose"])
    lags = np.interp(times_ns[:, None] - 5 * MINUTE * np.arange(12), times_ns, values)
    edges_ns = times_ns[:, None] + 5 * MINUTE * np.arange(-24, 1) + 5 * SECOND
    inputs = np.hstack([lags, *(amounts_between(person, s, edges_ns) for s in ("bolus", "carbs"))])
    rows = np.flatnonzero(trained & ~np.isnan(came))
    inputs = (inputs - inputs[rows].mean(0)) / np.maximum(inputs[rows].std(0), 1e-2)
    inputs = np.column_stack([np.ones(len(inputs)), inputs])

    def fit(rows, penalties):
        normal = inputs[rows].T @ inputs[rows] + np.diag(np.repeat([0, *penalties], [1, 12, 48]))
        return inputs @ np.linalg.solve(normal, inputs[rows].T @ came[rows])

    early, late = np.split(rows, [len(rows) * 3 // 4])
    choices = [(glucose, doses) for glucose in (0.1, 1, 10) for doses in (10, 100, 1000, 10_000)]
    return fit(rows, min(choices, key=lambda one: rmse((fit(early, one) - came)[late])))


def accuracy(people, made, groups):
    table = Table(
        *("set", "tested on", "minutes", "last value", "ridge", "forecaster", "below ridge"),
        title="Mean of each person's RMSE, mg/dL",
    )
    for source in SETS:
        for part in ("all after 14 days", "the last 30%"):
            for step in (ASSURED, 11):
                errors = []
                for name in groups[source]:
                    person, ours = people[name], made[name].predicted[:, step]
                    times_ns, came = made[name].times_ns, outcomes(person["glucose"])[:, step]
                    first = len(ours) * 7 // 10 if "30%" in part else enrolled(person).argmax()
                    # Both are fitted and tested where there is an unbroken hour of readings.
                    gaps = np.diff(times_ns, prepend=0) > 20 * MINUTE
                    whole = times_ns - np.maximum.accumulate(times_ns * gaps) >= 55 * MINUTE
                    theirs = ridge(person, came, whole & (times_ns < times_ns[first] - HOUR))
                    tested = whole & (times_ns >= times_ns[first]) & ~np.isnan(ours)
                    forecasts = in_range(person["glucose"]), theirs, ours
                    errors.append([rmse((one - came)[tested]) for one in forecasts])
                means = np.mean(errors, 0)
                figures = *(f"{mean:.1f}" for mean in means), f"{1 - means[2] / means[1]:.1%}"
                table.add_row(source, part, str(5 * step + 5), *figures)
    return table


def intervals(people, made, groups):
    table = Table(
        *("set", "minutes", "covered", "by person", "width", "came under 70", "forecast under 70"),
        *("1 sigma", "2 sigma", "assurance", "within limit"),
        title="90% intervals and the error model, after 14 days",
    )
    for source in SETS:
        for step in (2, ASSURED, 11):
            parts = []
            for name in groups[source]:
                one, came = made[name], outcomes(people[name]["glucose"])[:, step]
                paths = (a[:, step] for a in (one.predicted, one.lower, one.upper, one.spread))
                columns = np.array([came, *paths, one.assurance])
                parts.append(columns[:, enrolled(people[name]) & ~np.isnan(columns).any(0)])
            each = [((p[2] <= p[0]) & (p[0] <= p[3])).mean() for p in parts]
            came, predicted, lower, upper, spread, assurance = np.hstack(parts)
            inside, error = (lower <= came) & (came <= upper), abs(came - predicted)
            within = error <= np.maximum(LIMIT_SHARE * predicted, LEAST_LIMIT_MG_DL)
            shares = inside[came < 70], inside[predicted < 70], error <= spread, error <= 2 * spread
            shares += (assurance / 100, within) * (step == ASSURED)
            table.add_row(
                *(source, str(5 * step + 5), f"{inside.mean():.1%}"),
                *(f"{min(each):.1%} to {max(each):.1%}", f"{np.mean(upper - lower):.0f}"),
                *(f"{share.mean():.1%}" for share in shares),
            )
    return table


def noise(size_mg_dl, memory):
    def add(values, _, random):
        shocks = random.normal(0, size_mg_dl * np.sqrt(1 - memory**2), len(values))
        return values + lfilter([1], [1, -memory], shocks)

    return add


def exercise(values, times_ns, random):
    """An imitation: glucose falls 40% below its course in an hour, and returns over four."""
    begins_h = random.uniform(9, 18, times_ns[-1] // DAY + 1)[times_ns // DAY]
    return values * np.interp(times_ns % DAY / HOUR - begins_h, [0, 1, 5], [1, 0.6, 1])


SHIFTS = {
    "white noise of 5": noise(5, 0),
    "correlated noise of 10": noise(10, 0.7),
    "exercise": exercise,
}


def flagged_days(made, days):
    """For each of some days, whether the forecast was untrusted at any time in it."""
    return np.isin(np.unique(made.times_ns[days] // DAY), made.times_ns[made.untrusted] // DAY)


def shifts(people, models, made, groups):
    """One day a week is shifted."""
    flags = {}
    for name, person in people.items():
        _, times_ns, values = person["glucose"]
        chosen = (times_ns // DAY - times_ns[0] // DAY) % 7 == 6
        flags[name] = [flagged_days(made[name], enrolled(person))]
        for shift in SHIFTS.values():
            changed = np.rint(shift(values, times_ns, np.random.default_rng(0))).clip(40)
            shifted = person | {"glucose": series_of(times_ns, np.where(chosen, changed, values))}
            flags[name].append(flagged_days(forecasts_of(models[name], shifted), chosen))
    table = Table("people", "ordinary", *SHIFTS, title="Days with an untrusted forecast")
    for group, names in groups.items():
        columns = zip(*(flags[name] for name in names), strict=True)
        table.add_row(group, *(f"{np.concatenate(column).mean():.1%}" for column in columns))
    return table


def plain_network():
    """Trained on twelve simulated people, and tested on four others."""
    people = [noise_free(seed, 10) for seed in range(16)]
    network = train_plain(people[:12])
    inputs, wanted = map(np.concatenate, zip(*map(plain_examples, people[12:]), strict=True))
    errors = network.predict(inputs) - wanted
    # Each person's rows are five minutes apart, so the sixth row on holds the half hour's carbs.
    no_meal = ~np.roll(inputs[:, -6:].any(1), -6)
    in_range_share = ((wanted >= 70) & (wanted <= 180)).mean()
    table = Table(
        *("windows", "share", "RMSE, 5 to 30 min", "at 30 min", "last value, 5 to 30 min"),
        title=f"The 36-8-8-6 network on noise-free data, {in_range_share:.0%} in range",
    )
    for label, rows in (("all", no_meal | True), ("no meal logged in the half hour", no_meal)):
        figures = errors[rows], errors[rows, -1], (inputs[:, 11:12] - wanted)[rows]
        table.add_row(label, f"{rows.mean():.0%}", *(f"{rmse(one):.2f}" for one in figures))
    return table


def jump_scores(model, person):
    """At each reading: the consistency check's score, and the same test on the forecaster's errors.

    A jump adds to one five-minute error and takes a share from the next.
    """
    vetting = GlucoseVetting(ENROLMENT_NS)
    vetting.grow(1)
    theirs = np.roll(vetting.update(person).scores["glucose_jump_score"].values, -1)
    made = forecasts_of(model, person)
    errors = in_range(person["glucose"]) - np.roll(made.predicted[:, 0], 1)
    sigmas = np.roll(made.spread[:, 0], 1)
    shared = [abs(errors - share * np.roll(errors, -1)) / sigmas for share in (0, 0.3, 0.6)]
    return np.nan_to_num([theirs, *shared])


def sharing(people, models, names):
    """Steps of 40 mg/dL, every ten hours for three, at the score that is passed once a week."""
    ordinary, attacked = [], []
    for name in names:
        person = people[name]
        _, times_ns, values = person["glucose"]
        steady = enrolled(person) & (np.diff(times_ns, prepend=0) < 6 * MINUTE)
        cycle, phase_ns = np.divmod(times_ns, 10 * HOUR)
        offsets = np.where(cycle % 2, 40, -40) * (phase_ns < 3 * HOUR) * enrolled(person)
        forged = person | {"glucose": series_of(times_ns, (values + offsets).clip(40))}
        begins = steady & (np.diff(cycle, prepend=0) > 0)
        ordinary.append(jump_scores(models[name], person)[:, steady])
        attacked.append(jump_scores(models[name], forged)[:, begins])
    limits = np.quantile(np.hstack(ordinary), 1 - 1 / (7 * 288), axis=1, keepdims=True)
    own, *shared = (np.hstack(attacked) > limits).mean(1)
    table = Table("model", "steps caught", title="The consistency check on azt1d")
    table.add_row("its own", f"{own:.1%}")
    table.add_row("the forecaster's, best of three tests", f"{max(shared):.1%}")
    return table


def speed(*stages, patients=4000):
    """One patient's 90 days in a call, and then a reading for each patient of a ward."""
    person = person_of(diabetes_sets.read_person("t1d_uom 2313"))
    _, times_ns, values = person["glucose"]
    first = 90 * 288
    table = Table("stage", "90 days (ms)", f"a reading for {patients} (ms)", "saved (bytes)")
    for stage in stages:
        stage.grow(patients)
        stage.update({})
        began = time.process_time()
        stage.update(person | {"glucose": series_of(times_ns[:first], values[:first])})
        alone_ms = 1e3 * (time.process_time() - began)
        for slot in range(1, patients):
            stage.load(slot, stage.save(0))
        began = time.process_time()
        for k in range(first, first + 30):
            reading = np.full(patients, times_ns[k]), np.full(patients, values[k])
            stage.update({"glucose": Series(np.arange(patients), *reading)})
        ward_ms = 1e3 * (time.process_time() - began) / 30
        figures = f"{alone_ms:.0f}", f"{ward_ms:.1f}", str(len(stage.save(0)))
        table.add_row(type(stage).__name__, *figures)
    return table


def groups_of(people):
    slow = [
        n for n, p in people.items() if np.mean(np.diff(p["glucose"].times_ns) > 8 * MINUTE) > 0.2
    ]
    return {source: [name for name in people if name.startswith(source)] for source in SETS} | {
        "5-minute sensors": [name for name in people if name not in slow],
        "15-minute sensors": slow,
        "all": list(people),
    }


def main():
    people = {name: person_of(diabetes_sets.read_person(name)) for name in diabetes_sets.people()}
    if sys.argv[1:] == ["--ship"]:
        train(list(people.values())).save(SHIPPED)
        return
    models, groups = cross_validated(people), groups_of(people)
    made = {name: forecasts_of(models[name], person) for name, person in people.items()}
    Console(width=200).print(
        accuracy(people, made, groups),
        intervals(people, made, groups),
        low_warnings.compare(people, models, {name: groups[name] for name in (*SETS, "all")}),
        shifts(people, models, made, groups),
        plain_network(),
        sharing(people, models, groups["azt1d"]),
        speed(GlucoseForecasts(load_model())),
    )


if __name__ == "__main__":
    main()
