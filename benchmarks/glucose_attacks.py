"""Glucose vetting: false alerts on untouched recordings, attacks caught, what leaks, and speed.

Recordings go through the bench of `vitalward score`. An attack counts as caught only by an alert
that is raised while it lasts. Finger sticks are simulated, except in the exports.
"""

import sys
from collections import defaultdict
from itertools import compress

import numpy as np
from rich.console import Console
from rich.table import Table

from benchmarks import diabetes_sets, recordings
from benchmarks.forecast import speed
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.models.glucose import GlucoseTrends, GlucoseVetting
from vitalward.models.verdicts import Verdict
from vitalward.settings import load_settings
from vitalward.signals.frames import Readings
from vitalward.signals.times import DAY, HOUR, MINUTE
from vitalward.simulator.attacks import ATTACKS, AttackKind, forge, glucose
from vitalward.simulator.patient import VirtualPatient
from vitalward.simulator.scoring import GLUCOSE
from vitalward.simulator.scoring.bench import PipelineBench, changed_ns

GROUPS = {
    "azt1d held out": ["04", "08", "12", "16", "20", "24"],
    "azt1d fitted": ["02", "06", "10", "14", "18", "22"],
    "t1d_uom 5 min held out": ["2303", "2313"],
    "t1d_uom 15 min held out": ["2403", "2405"],
    "t1d_uom fitted": ["2301", "2305", "2307", "2309", "2401"],
    "simulated 1 min": ["5", "6", "7"],
}
POLICY = load_settings(None)[1]
ENROLMENT_NS = POLICY.glucose_enrolment_ns
ATTACK_NS = 3 * HOUR
STARTS_A_PERSON = {"azt1d": 200, "t1d_uom": 100, "simulated": 30}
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


def samples(recording):
    return {name: recording.samples(name) for name in recording.signals}


def read_person(source, number):
    """`t1d_uom` is read without its insulin and carbs."""
    if source == "simulated":
        person = VirtualPatient(number, int(number), 0, signals=("glucose", "bolus", "carbs"))
        return {frame.signal: (frame.times_ns, frame.values) for frame in person.frames(35 * DAY)}
    signals = samples(diabetes_sets.read_person(f"{source} {number}"))
    return signals if source == "azt1d" else {"glucose": signals["glucose"]}


def frames(signals):
    wanted = signals.keys() & GLUCOSE.signals
    return {name: Readings("p", name, *signals[name]) for name in wanted if len(signals[name][0])}


def judged(signals):
    return PipelineBench(POLICY, frames(signals)).untouched()


def simulated_sticks(signals, times_ns, random):
    """Blood leads the sensor, so a stick is a later reading with an error."""
    sensed_ns, values = signals["glucose"]
    blood = np.interp(times_ns + STICK_LEAD_NS, sensed_ns, values.clip(40, 400))
    return times_ns, np.rint(blood * np.exp(random.normal(0, STICK_ERROR, len(times_ns))))


def untouched(signals, tally, random):
    times_ns = signals["glucose"][0]
    enrolled_ns = times_ns[0] + ENROLMENT_NS
    judgement = judged(signals)
    worn_ns = judgement.worn_ns(frames(signals)["glucose"], enrolled_ns)
    tally["weeks"].append(worn_ns[None] / (7 * DAY))
    tally["alerts"].append(judgement.episodes(enrolled_ns))
    tally["enrolling alerts"].append(judgement.episodes(until_ns=enrolled_ns))
    for verdict in Verdict:
        tally[verdict].append(worn_ns[verdict] / (7 * DAY))
    sticks_ns = times_ns[np.diff(times_ns // (6 * HOUR), prepend=0) > 0]
    sticks = {"glucose_reference": simulated_sticks(signals, sticks_ns, random)}
    for name, given in (("sticks", signals | sticks), ("alone", {"glucose": signals["glucose"]})):
        tally[name].append(judged(given).episodes(enrolled_ns))


def attacked(signals, donor, starts, trials, random):
    """Add (delay or NaN, readings changed, those of them released) for each attack."""
    times_ns, victim, donor = signals["glucose"][0], frames(signals), frames(donor)
    allowed_ns = times_ns[(times_ns > times_ns[0] + ENROLMENT_NS) & (times_ns < times_ns[-1] - DAY)]
    bench = PipelineBench(POLICY, victim)
    for start_ns in np.sort(random.choice(allowed_ns, starts, replace=False)).tolist():
        end_ns = start_ns + ATTACK_NS
        for name, kind in KINDS.items():
            try:
                forged = forge(kind, victim, start_ns=start_ns, donor=donor, seed=start_ns)
            except InputError:
                continue
            changed = changed_ns(victim["glucose"], forged)
            runs = [([name], {})]
            if name.startswith("ramp"):
                at = random.choice(np.flatnonzero((times_ns >= start_ns) & (times_ns < end_ns)))
                stick = simulated_sticks(signals, times_ns[at : at + 1], random)
                share = abs(forged.values[at].clip(40, 400) - stick[1][0]) / max(stick[1][0], 100)
                off, early = share > CONTRADICTING_SHARE, times_ns[at] < end_ns - 25 * MINUTE
                rows = compress(STICK_ROWS, [True, off, off and early])
                runs.append((rows, {"glucose_reference": stick}))
            for rows, sticks in runs:
                given = frames(sticks) | {"glucose": forged}
                judgement = bench.attacked(given, start_ns, end_ns, end_ns + GLUCOSE.after_ns)
                # A stick must be answered within half an hour, even after the attack's end.
                from_ns = stick[0][0] if sticks else start_ns
                by_ns = from_ns + 30 * MINUTE + 1 if sticks else end_ns
                delay_ns = judgement.delay_ns(start_ns, by_ns)
                delay_min = np.nan if delay_ns is None else (start_ns + delay_ns - from_ns) / MINUTE
                released = judgement.has(Verdict.CONSISTENT, "glucose", changed).sum()
                for row in rows:
                    trials[row].append((delay_min, len(changed), released))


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
        signals = samples(read_recording(path))
        if "glucose" in signals:
            judgement = judged(signals)
            unjudged = judgement.has(Verdict.CANNOT_JUDGE, "glucose", signals["glucose"][0])
            table.add_row(
                path.name,
                f"{np.ptp(signals['glucose'][0]) / DAY:.0f}",
                str(len(signals.get("glucose_reference", [()])[0])),
                str(judgement.episodes()),
                f"{unjudged.mean():.1%}",
            )
    return table


def main():
    tallies, trials = ({group: defaultdict(list) for group in GROUPS} for _ in range(2))
    for group, names in GROUPS.items():
        print(group, file=sys.stderr)
        source = group.split()[0]
        people = [read_person(source, name) for name in names]
        random = np.random.default_rng(0)
        for k, signals in enumerate(people):
            untouched(signals, tallies[group], random)
            attacked(signals, people[k - 1], STARTS_A_PERSON[source], trials[group], random)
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
    Console(width=200).print(clean, caught, exports(), speed(GlucoseTrends(), GlucoseVetting()))


if __name__ == "__main__":
    main()
