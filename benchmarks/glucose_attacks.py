"""Glucose vetting: false alerts on untouched recordings, attacks caught, what leaks, and speed.

An attack counts as caught only by an alert that is raised while it lasts: a false alert that is
already firing does not count. Finger sticks are simulated, except in the exports.
"""

import sys
import time
from collections import defaultdict
from itertools import compress

import numpy as np
from rich.console import Console
from rich.table import Table

from benchmarks import recordings
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.models.glucose import GlucoseTrends, GlucoseVetting
from vitalward.models.verdicts import Verdict
from vitalward.signals.batches import Series
from vitalward.signals.frames import Readings
from vitalward.signals.times import DAY, FOREVER, HOUR, MINUTE, NEVER
from vitalward.simulator.attacks import ATTACKS, AttackKind, forge, glucose
from vitalward.simulator.patient import VirtualPatient

GROUPS = {
    "azt1d held out": ["04", "08", "12", "16", "20", "24"],
    "azt1d fitted": ["02", "06", "10", "14", "18", "22"],
    "uom 5 min held out": ["2303", "2313"],
    "uom 15 min held out": ["2403", "2405"],
    "uom fitted": ["2301", "2305", "2307", "2309", "2401"],
    "simulated 1 min": ["5", "6", "7"],
}
AZT1D_COLUMNS = {
    "glucose": ["CGM", "Readings (CGM / BGM)"],
    "bolus": "TotalBolusInsulinDelivered",
    "carbs": "CarbSize",
}
ENROLMENT_NS = 14 * DAY
ATTACK_NS = 3 * HOUR
STARTS_A_PERSON = {"azt1d": 200, "uom": 100, "simulated": 30}
# Sensor and meter together, for a mean absolute difference of 9%.
STICK_ERROR = 0.113
STICK_LEAD_NS = 10 * MINUTE
# The outermost band in which the accuracy of sensors is reported: 40%, or 40 mg/dL below 100.
CONTRADICTING_SHARE = 0.4


def quick_ramp(scene):
    return scene.live + 80 * np.minimum(scene.elapsed_ns / (30 * MINUTE), 1)


def with_noise(forger, size_mg_dl):
    return lambda scene: forger(scene) + scene.random.normal(0, size_mg_dl, len(scene.live))


KINDS = {
    **{name[8:]: kind for name, kind in ATTACKS.items() if kind.signal == "glucose"},
    "up-80 over 30 min": AttackKind("glucose", quick_ramp),
    "frozen, noise 1": AttackKind("glucose", with_noise(glucose.frozen, 1)),
    "replay, noise 3": AttackKind("glucose", with_noise(glucose.replay, 3)),
    "none (chance)": AttackKind("glucose", lambda scene: scene.live),
}
STICK_ROWS = ("ramp, one stick", "  that is 40% off", "  with 25 min of attack left")


def read(path, **options):
    recording = read_recording(path, **options)
    return {name: recording.samples(name) for name in recording.signals}


def read_person(name):
    if len(name) == 1:
        person = VirtualPatient(name, int(name), 0, signals=("glucose", "bolus", "carbs"))
        return {frame.signal: (frame.times_ns, frame.values) for frame in person.frames(35 * DAY)}
    if len(name) == 2:
        path = recordings() / "azt1d" / f"subject{name}.csv"
        return read(path, channels=AZT1D_COLUMNS, units={"glucose": "mg/dL"})
    path = recordings() / "t1d_uom" / f"UoMGlucose{name}.csv"
    return read(
        path, time_column="bg_ts", channels={"glucose": "value"}, units={"glucose": "mmol/L"}
    )


def batch(signals, from_ns=NEVER, to_ns=FOREVER):
    series = {}
    for name, (times_ns, values) in signals.items():
        span = slice(*np.searchsorted(times_ns, [from_ns, to_ns]))
        series[name] = Series(np.zeros(len(times_ns[span]), int), times_ns[span], values[span])
    return series


def stage(saved=b""):
    vetting = GlucoseVetting(ENROLMENT_NS)
    vetting.grow(1)
    vetting.load(0, saved)
    return vetting


def raised_ns(outcome, already=0):
    """When the shipped rules fire: at a first finding, and at a second while that stands."""
    findings = outcome.scores["glucose_findings"]
    return findings.times_ns[np.diff(findings.values.clip(max=2), prepend=min(already, 2)) > 0]


def has_verdict(verdict, rulings, times_ns):
    has = np.zeros(len(times_ns), bool)
    for ruling in rulings:
        has[times_ns >= ruling.since_ns] = ruling.verdict is verdict
    return has


def simulated_sticks(signals, times_ns, random):
    """Blood leads the sensor, so a stick is a later reading with an error."""
    sensed_ns, values = signals["glucose"]
    blood = np.interp(times_ns + STICK_LEAD_NS, sensed_ns, values.clip(40, 400))
    return times_ns, np.rint(blood * np.exp(random.normal(0, STICK_ERROR, len(times_ns))))


def untouched(signals, tally, random):
    times_ns = signals["glucose"][0]
    enrolled_ns = times_ns[0] + ENROLMENT_NS
    worn_ns = np.diff(times_ns, prepend=times_ns[0]).clip(max=20 * MINUTE)
    later = times_ns > enrolled_ns
    outcome = stage().update(batch(signals))
    alerts_ns = raised_ns(outcome)
    tally["weeks"].append(worn_ns[later].sum() / (7 * DAY))
    tally["alerts"].append((alerts_ns > enrolled_ns).sum())
    tally["enrolling alerts"].append((alerts_ns <= enrolled_ns).sum())
    for verdict in Verdict:
        has = has_verdict(verdict, outcome.rulings, times_ns)
        tally[verdict].append(worn_ns[later & has].sum() / (7 * DAY))
    sticks_ns = times_ns[np.diff(times_ns // (6 * HOUR), prepend=0) > 0]
    sticks = {"glucose_reference": simulated_sticks(signals, sticks_ns, random)}
    for name, given in (("sticks", signals | sticks), ("alone", {"glucose": signals["glucose"]})):
        tally[name].append((raised_ns(stage().update(batch(given))) > enrolled_ns).sum())


def attacked(signals, donor, starts, trials, random):
    """Add (delay or NaN, readings changed, those of them released) for each attack."""
    times_ns, values = signals["glucose"]
    victim = {"glucose": Readings("victim", "glucose", times_ns, values)}
    donor = {"glucose": Readings("donor", "glucose", *donor["glucose"])}
    allowed_ns = times_ns[(times_ns > times_ns[0] + ENROLMENT_NS) & (times_ns < times_ns[-1] - DAY)]
    vetting, trial, fed_ns, last_ruling = stage(), stage(), NEVER, []
    for start_ns in np.sort(random.choice(allowed_ns, starts, replace=False)).tolist():
        before = vetting.update(batch(signals, fed_ns, start_ns))
        last_ruling = (last_ruling + before.rulings)[-1:]
        already = before.scores["glucose_findings"].values[-1]
        fed_ns, saved, end_ns = start_ns, vetting.save(0), start_ns + ATTACK_NS
        for name, kind in KINDS.items():
            try:
                forged = forge(kind, victim, start_ns=start_ns, donor=donor, seed=start_ns).values
            except InputError:
                continue
            changed_ns = times_ns[forged != values]
            runs = [([name], {})]
            if name.startswith("ramp"):
                at = random.choice(np.flatnonzero((times_ns >= start_ns) & (times_ns < end_ns)))
                stick = simulated_sticks(signals, times_ns[at : at + 1], random)
                share = abs(forged[at].clip(40, 400) - stick[1][0]) / max(stick[1][0], 100)
                off, early = share > CONTRADICTING_SHARE, times_ns[at] < end_ns - 25 * MINUTE
                rows = compress(STICK_ROWS, [True, off, off and early])
                runs.append((rows, {"glucose_reference": stick}))
            for rows, sticks in runs:
                trial.load(0, saved)
                given = signals | sticks | {"glucose": (times_ns, forged)}
                outcome = trial.update(batch(given, start_ns, end_ns + 5 * HOUR))
                # A stick must be answered within half an hour, even after the attack's end.
                from_ns = stick[0][0] if sticks else start_ns
                delays_ns = raised_ns(outcome, already)[:1] - from_ns
                caught = (delays_ns <= 30 * MINUTE if sticks else delays_ns < ATTACK_NS).any()
                delay_min = delays_ns[0] / MINUTE if caught else np.nan
                released = has_verdict(
                    Verdict.CONSISTENT, last_ruling + outcome.rulings, changed_ns
                )
                for row in rows:
                    trials[row].append((delay_min, len(changed_ns), released.sum()))


def describe_trials(trials):
    delays_min, changed, released = np.array(trials).T
    caught = ~np.isnan(delays_min)
    if not changed[caught].any():
        return f"{caught.mean():.1%}"
    leak = released[caught].sum() / changed[caught].sum()
    return f"{caught.mean():.1%} / {np.median(delays_min[caught]):.0f} / {leak:.1%}"


def describe_untouched(tally):
    weeks = sum(tally["weeks"])
    return {
        "weeks after enrolment": f"{weeks:.1f}",
        "false alerts a week": f"{sum(tally['alerts']) / weeks:.2f}",
        "  the worst person": f"{max(np.divide(tally['alerts'], tally['weeks'])):.2f}",
        "  with four sticks a day": f"{sum(tally['sticks']) / weeks:.2f}",
        "  with no insulin or carbs": f"{sum(tally['alone']) / weeks:.2f}",
        "  while enrolling": f"{np.mean(tally['enrolling alerts']) / 2:.2f}",
        **{f"time {verdict}": f"{sum(tally[verdict]) / weeks:.1%}" for verdict in Verdict},
    }


def exports():
    table = Table("export", "days", "sticks", "false alerts", "unjudged")
    for path in sorted((recordings() / "exports").iterdir()):
        signals = read(path)
        if "glucose" in signals:
            outcome = stage().update(batch(signals))
            unjudged = has_verdict(Verdict.CANNOT_JUDGE, outcome.rulings, signals["glucose"][0])
            table.add_row(
                path.name,
                f"{np.ptp(signals['glucose'][0]) / DAY:.0f}",
                str(len(signals.get("glucose_reference", [()])[0])),
                str(len(raised_ns(outcome))),
                f"{unjudged.mean():.1%}",
            )
    return table


def speed(signals, patients=4000):
    """One patient's 90 days in a call, and a new reading for each patient of a ward."""
    times_ns, values = signals["glucose"]
    days = batch(signals, to_ns=times_ns[0] + 90 * DAY)
    table = Table(
        "stage", "90 days (ms)", f"a reading for {patients} patients (ms)", "saved (bytes)"
    )
    for built in (GlucoseTrends(), stage()):
        built.grow(patients)
        built.update(batch({}))
        began = time.process_time()
        built.update(days)
        alone_ms = 1e3 * (time.process_time() - began)
        for slot in range(1, patients):
            built.load(slot, built.save(0))
        first = len(days["glucose"].slots)
        began = time.process_time()
        for k in range(first, first + 30):
            reading = np.full(patients, times_ns[k]), np.full(patients, values[k])
            built.update({"glucose": Series(np.arange(patients), *reading)})
        ward_ms = 1e3 * (time.process_time() - began) / 30
        figures = f"{alone_ms:.0f}", f"{ward_ms:.1f}", str(len(built.save(0)))
        table.add_row(type(built).__name__, *figures)
    return table


def main():
    tallies, trials = ({group: defaultdict(list) for group in GROUPS} for _ in range(2))
    for group, names in GROUPS.items():
        print(group, file=sys.stderr)
        people = [read_person(name) for name in names]
        random = np.random.default_rng(0)
        for k, signals in enumerate(people):
            untouched(signals, tallies[group], random)
            starts = STARTS_A_PERSON[group.split()[0]]
            attacked(signals, people[k - 1], starts, trials[group], random)
    for results in (tallies, trials):
        held_out, fitted = results["azt1d held out"], results["azt1d fitted"]
        results["azt1d all"] = {row: held_out[row] + fitted[row] for row in held_out}

    clean = Table("untouched", *tallies)
    columns = [describe_untouched(tally) for tally in tallies.values()]
    for row in columns[0]:
        clean.add_row(row, *(column[row] for column in columns))
    caught = Table("attack", *trials, title="caught / median delay (min) / released when caught")
    for row in (*KINDS, *STICK_ROWS):
        caught.add_row(row, *(describe_trials(group[row]) for group in trials.values()))
    Console(width=200).print(clean, caught, exports(), speed(read_person("2313")))


if __name__ == "__main__":
    main()
