"""Builds watches and series for the tests of rules. Times are in seconds."""

import textwrap

import numpy as np

from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.watch import Watch
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.times import SECOND


def write(folder, text, name="rules.yaml"):
    path = folder / name
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def rules(folder, text, shipped=False):
    return load_rules([write(folder, text)], shipped=shipped)


def watching(rule_set, patients=1):
    watch = Watch(rule_set, BUILT_IN)
    for slot in range(patients):
        watch.assign(slot, f"p{slot}", {})
    return watch


def ns(seconds):
    return round(seconds * SECOND)


def series(values, every=1, start=0, slot=0):
    times_ns = ns(start) + np.arange(len(values)) * ns(every)
    return Series(np.full(len(values), slot), times_ns, np.array(values, float))


def together(*parts):
    return Series(*map(np.concatenate, zip(*parts, strict=True)))


def between(whole, from_ns, to_ns):
    inside = (from_ns <= whole.times_ns) & (whole.times_ns < to_ns)
    return Series(*(column[inside] for column in whole))


def latest(alerts):
    return {alert.id: alert for alert in alerts}


def times(alert):
    moments = alert.onset_ns, alert.raised_ns, alert.resolved_ns
    return tuple(None if time_ns is None else time_ns / SECOND for time_ns in moments)
