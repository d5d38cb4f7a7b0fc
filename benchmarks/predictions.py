"""Rules judged on the forecast: how often the bound holds, its cost, and how often they alert."""

import time

import numpy as np

from benchmarks.diabetes_sets import people, read_person
from vitalward import Monitor
from vitalward.monitors.alignment import Rows
from vitalward.monitors.foresight import Foresight, Outlook
from vitalward.monitors.stl import parse
from vitalward.pipeline.pipeline import Pipeline, as_rules_see
from vitalward.settings import load_settings
from vitalward.signals.catalogue import GLUCOSE_HOLD_NS
from vitalward.signals.times import DAY, MINUTE, SECOND

AHEAD_NS = 30 * MINUTE
RULES = [
    ("glucose >= 70", 0.9),
    ("once[0,15min](glucose >= 70)", 0.9),
    ("once[0,15min](glucose >= 70)", 0.7),
    ("once[0,15min](glucose <= 250)", 0.9),
    ("glucose_rate > -3", 0.9),
    ("glucose > 180 -> eventually[0,2h](glucose <= 180)", 0.9),
]
NAMES = ["glucose", "glucose_rate"]


def follow(name, policy):
    """A person's readings as rules see them, their forecasts, and the shipped rules' alerts."""
    pipeline = Pipeline(policy, "history")
    outcomes = [pipeline.update(frames, 0) for frames in read_person(name).frames()]
    alerts = {alert.id: alert for outcome in outcomes for alert in outcome.alerts}
    outcomes = [outcome for outcome in outcomes if outcome.outlook]
    outlook = Outlook(*map(np.concatenate, zip(*(one.outlook for one in outcomes), strict=True)))
    seen = [as_rules_see(outcome.series) for outcome in outcomes]
    values = np.array([np.concatenate([one[name].values for one in seen]) for name in NAMES])
    return Rows(outlook.slots, outlook.times_ns, values), outlook, list(alerts.values())


def true_robustness(formula, rows):
    """For each reading, the least that became final in the time ahead, by an ordinary monitor."""
    monitor = Monitor(formula, hold_ns=GLUCOSE_HOLD_NS, unknown_outside=True)
    columns = {name: rows.values[NAMES.index(name)] for name in monitor.signals}
    final = monitor.update(rows.times_ns, **columns)
    known_ns = final.times + formula.future_ns
    firsts = np.searchsorted(known_ns, rows.times_ns, "right")
    stops = np.searchsorted(known_ns, rows.times_ns + AHEAD_NS + 30 * SECOND, "right")
    values = final.robustness
    pairs = zip(firsts, stops, strict=True)
    return np.array([values[first:stop].min() if first < stop else np.nan for first, stop in pairs])


def held_at_warnings(rows, alerts):
    """Whether the bound in each `GlucoseLowExpected` turned out to hold."""
    truth = true_robustness(parse("glucose >= 70"), rows)
    warnings = [alert for alert in alerts if alert.rule == "GlucoseLowExpected"]
    truth = truth[np.searchsorted(rows.times_ns, [alert.raised_ns for alert in warnings])]
    bounds = np.array([alert.evidence["prediction"]["bound"] for alert in warnings], float)
    return (truth >= bounds)[~np.isnan(truth + bounds)]


def main():
    policy = load_settings(None)[1]
    everyone = [follow(name, policy) for name in people()]
    readings = sum(len(rows.slots) for rows, _, _ in everyone)
    print(f"{len(everyone)} people, {readings:,} readings, 30 min ahead\n")
    print("| Formula | Confidence | Bound held: all, worst person, best | Forecast alone | µs |")
    print("|---|---|---|---|---|")
    for text, confidence in RULES:
        formula, held, plain, cpu_s = parse(text), [], [], 0.0
        for rows, outlook, _ in everyone:
            holds_ns = dict.fromkeys(NAMES, GLUCOSE_HOLD_NS)
            foresight = Foresight(formula, {}, holds_ns, AHEAD_NS, confidence)
            foresight.grow(1)
            cpu_s -= time.process_time()
            robustness, bound = foresight.update(rows, NAMES, outlook)
            cpu_s += time.process_time()
            truth = true_robustness(formula, rows)
            known = ~np.isnan(truth + bound)
            held.append((truth >= bound)[known])
            plain.append((truth >= robustness)[known])
        shares = [own.mean() for own in held]
        coverage = f"{np.concatenate(held).mean():.1%}, {min(shares):.1%}, {max(shares):.1%}"
        alone, cost_us = np.concatenate(plain).mean(), 1e6 * cpu_s / readings
        print(f"| `{text}` | {confidence:.0%} | {coverage} | {alone:.0%} | {cost_us:.1f} |")
    steps_ns = np.concatenate([np.diff(rows.times_ns) for rows, _, _ in everyone])
    weeks = steps_ns.clip(max=GLUCOSE_HOLD_NS).sum() / (7 * DAY)
    print("\n| Alert | A week |\n|---|---|")
    for rule in ("GlucoseLow", "GlucoseLowExpected", "ForecastUntrusted"):
        count = sum(alert.rule == rule for _, _, alerts in everyone for alert in alerts)
        print(f"| `{rule}` | {count / weeks:.2f} |")
    held = np.concatenate([held_at_warnings(rows, alerts) for rows, _, alerts in everyone])
    print(f"\nThe bound in GlucoseLowExpected held in {held.mean():.1%} of {len(held):,} alerts")


if __name__ == "__main__":
    main()
