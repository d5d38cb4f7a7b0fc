"""The insulin pack on simulated pump faults, and how often it alerts for real pump users."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.diabetes_sets import people, read_person
from benchmarks.pump_faults import RUN_NS, runs_of
from vitalward.monitors.rule_files import load_rules
from vitalward.pipeline.mining import trial_of
from vitalward.pipeline.pipeline import Pipeline
from vitalward.pipeline.replay import replay
from vitalward.settings import Policy
from vitalward.signals.times import DAY, MINUTE
from vitalward.simulator.script import PUMP_FAULTS

PACK = ("InsulinTooLittle", "InsulinTooMuch", "InsulinNotStopped", "InsulinNotWorking")
GLUCOSE_ALONE = ("GlucoseLow", "GlucoseHighLevel2")
EARLY = {"insulin_heading_high": 260, "insulin_heading_low": 60}
# The pack was tuned on seeds below 300.
HELD_OUT = range(1_000, 1_200)
BLOCKED = "pump-blocked"


def policy_of(names, parameters=None):
    rule_set = load_rules([Path("insulin")])
    rules = {name: rule_set.rules[name] for name in names}
    return Policy(replace(rule_set, rules=rules), parameters=parameters or {})


def first_alerts_ns(runs, names, parameters=None):
    """By rule, when its first alert was raised in each run, or inf."""
    places = {run.frames[0].patient: place for place, run in enumerate(runs)}
    first_ns = {name: np.full(len(runs), np.inf) for name in names}
    pipeline = Pipeline(policy_of(names, dict.fromkeys(places, parameters or {})), "history")
    frames = [frame for run in runs for frame in run.frames]
    for alert in pipeline.update(frames, max(run.start_ns for run in runs) + RUN_NS).alerts:
        place = places[alert.patient]
        if runs[place].start_ns <= alert.raised_ns < first_ns[alert.rule][place]:
            first_ns[alert.rule][place] = alert.raised_ns
    assert not pipeline.take_failures()
    return first_ns


def figures(runs, first_ns, truth=0):
    """F1, and in percent: hazards found, other runs with an alert (all, with a harmless fault, with
    no fault), and hazards whose alert came 10 minutes or more before they began."""
    hazards_ns = np.array([run.hazards_ns[truth] or np.nan for run in runs])
    hazard, alerted = ~np.isnan(hazards_ns), np.isfinite(first_ns)
    faulty = np.array([run.fault is not None for run in runs])
    f1 = 2 * (alerted & hazard).sum() / (alerted.sum() + hazard.sum())
    among = (hazard, ~hazard, faulty & ~hazard, ~faulty)
    ahead = (first_ns <= hazards_ns - 10 * MINUTE)[hazard]
    return f1, *(100 * np.mean(some) for some in (*(alerted[own] for own in among), ahead))


def simulated(seeds):
    logged = [fault for fault in PUMP_FAULTS if fault != BLOCKED]
    runs = [run for seed in seeds for run in runs_of(seed, logged, 2)]
    runs += [run for seed in seeds for run in runs_of(seed, [BLOCKED], 1) if run.fault]
    usual, early = first_alerts_ns(runs, PACK + GLUCOSE_ALONE), first_alerts_ns(runs, PACK, EARLY)
    firsts_ns = {
        name: np.min([by_rule[rule] for rule in rules], axis=0)
        for name, by_rule, rules in (
            ("pack", usual, PACK),
            (f"without {PACK[-1]}", usual, PACK[:-1]),
            ("pack, early limits", early, PACK),
            ("glucose alerts alone", usual, GLUCOSE_ALONE),
        )
    }
    columns = ("found %", "false %", "harmless %", "no fault %", "ahead %")
    for faults, count in (("logged faults", len(runs) - len(seeds)), ("all faults", len(runs))):
        hazards = sum(run.hazards_ns[0] is not None for run in runs[:count])
        title = f"{faults}: {count} runs, {hazards} hazards"
        print(f"{title:40}{'F1':>6}" + "".join(f"{name:>12}" for name in columns))
        for truth, by in enumerate(("sensor", "blood")):
            for name, first_ns in firsts_ns.items():
                f1, *shares = figures(runs[:count], first_ns[:count], truth)
                print(f"{name + ', by ' + by:40}{f1:6.3f}" + "".join(f"{s:12.1f}" for s in shares))
    hazards_ns = np.array([run.hazards_ns[0] or np.nan for run in runs])
    for fault in PUMP_FAULTS:
        own = np.isfinite(hazards_ns) & [run.fault == fault for run in runs]
        late_min = (firsts_ns["pack"] - hazards_ns)[own] / MINUTE
        found = late_min[np.isfinite(late_min)]
        print(f"{fault}: {len(found)} of {own.sum()} found, {np.median(found):+.0f} min from onset")


def real():
    counts, days = defaultdict(int), 0.0
    for person in (name for name in people() if name.startswith("azt1d")):
        recording = read_person(person)
        trial = trial_of(
            policy_of(PACK), [*policy_of(PACK).rule_set.rules.values()], "", recording.frames()
        )
        known = [s["net_iob"] for s, _ in trial.batches if "net_iob" in s]
        days += sum(np.isfinite(series.values).sum() for series in known) * 5 * MINUTE / DAY
        for alert in trial.alerts({}):
            counts[alert.rule] += 1
        counts["the pack with early limits"] += len(trial.alerts(EARLY))
        run = replay(policy_of(GLUCOSE_ALONE), "", recording.frames())
        from_ns = known[0].times_ns[0]
        counts["glucose alerts alone"] += sum(a.raised_ns >= from_ns for a in run.findings.alerts)
    print(f"azt1d, alerts a week over {days:.0f} days with pump data:")
    for name, count in sorted(counts.items()):
        print(f"  {name}: {7 * count / days:.2f}")


def main():
    simulated(HELD_OUT)
    real()


if __name__ == "__main__":
    main()
