"""Warnings of lows: the shipped rule, through the pipeline, beside Nightscout's AR2.

A consensus low is warned of if a warning is open at some time from 30 to 10 minutes before its
first reading. A warning is false if no consensus low is under way or begins within an hour.
"""

from dataclasses import replace

import numpy as np
from rich.table import Table

from vitalward.assurance.training.examples import in_range, low_events
from vitalward.pipeline.replay import replay
from vitalward.settings import load_settings
from vitalward.signals.catalogue import GLUCOSE_HOLD_NS
from vitalward.signals.frames import Readings
from vitalward.signals.times import DAY, FOREVER, HOUR, MINUTE, SECOND

LEAD_NS = 10 * MINUTE - 30 * SECOND
AR2_LIMITS_MG_DL = np.arange(60, 120, 0.5)


def shipped_warnings(model, person):
    """A row for each episode: when it was raised, and when it ended."""
    policy = replace(load_settings(None)[1], forecast_model=model)
    frames = [Readings("p", name, one.times_ns, one.values) for name, one in person.items()]
    end_ns = person["glucose"].times_ns[-1]
    alerts = replay(policy, "p", [frames]).findings.alerts
    spans = [
        (a.raised_ns, a.resolved_ns or end_ns) for a in alerts if a.rule == "GlucoseLowExpected"
    ]
    return np.array(spans, np.int64).reshape(-1, 2)


def ar2_lowest(glucose):
    """The lowest of the reading and AR2's six steps from it."""
    lowest = values = in_range(glucose)
    earlier = np.interp(glucose.times_ns - 5 * MINUTE, glucose.times_ns, values)
    previous, now = np.log(earlier / 140), np.log(values / 140)
    for _ in range(6):
        previous, now = now, 1.716 * now - 0.723 * previous
        lowest = np.minimum(lowest, 140 * np.exp(now))
    return lowest


def episodes(times_ns, warning, hold_ns):
    """Each ends at the first reading that is more than `hold_ns` after its last warning."""
    on = np.flatnonzero(warning)
    ends = np.maximum(np.searchsorted(times_ns, times_ns[on] + hold_ns, "right"), on + 1)
    last = np.append(on[1:], len(times_ns) + 1)[: len(on)] > ends
    ends_ns = times_ns[ends[last].clip(max=len(times_ns) - 1)]
    return np.column_stack([times_ns[on[np.roll(last, 1)]], ends_ns])


def tally(times_ns, lows, warnings):
    """Lows; those warned of; the same, by a warning under an hour old; false warnings; days worn;
    and days under a warning."""
    onsets_ns = lows[:, 0]
    known = np.vstack([[-FOREVER, -FOREVER], warnings])
    raised_ns, ended_ns = known[np.searchsorted(warnings[:, 0], onsets_ns - LEAD_NS, "right")].T
    warned = ended_ns > onsets_ns - 30 * MINUTE
    next_ns = np.append(onsets_ns, FOREVER)[np.searchsorted(lows[:, 1], warnings[:, 0], "right")]
    worn = np.append(0, np.diff(times_ns).clip(max=GLUCOSE_HOLD_NS).cumsum()) / DAY
    return np.array(
        [
            len(lows),
            warned.sum(),
            (warned & (raised_ns >= onsets_ns - HOUR)).sum(),
            (next_ns > warnings[:, 0] + HOUR).sum(),
            worn[-1],
            np.diff(np.interp(warnings, times_ns, worn)).sum(),
        ]
    )


def compare(people, models, groups):
    """AR2 gets the lowest limit at which it warns of as many lows as the shipped rule."""
    ours, theirs = {}, {0: {}, 15: {}}
    for name, person in people.items():
        glucose = person["glucose"]
        times_ns, lows, lowest = glucose.times_ns, low_events(glucose), ar2_lowest(glucose)
        ours[name] = tally(times_ns, lows, shipped_warnings(models[name], person))
        for hold_min, tallies in theirs.items():
            tallies[name] = [
                tally(times_ns, lows, episodes(times_ns, lowest < limit, hold_min * MINUTE))
                for limit in AR2_LIMITS_MG_DL
            ]
    table = Table(
        *("people", "lows", "warning", "warned", "by a new warning", "false a day", "time warning"),
        title="Predicted lows",
    )
    for group, names in groups.items():
        rows = {"GlucoseLowExpected": sum(ours[name] for name in names)}
        for hold_min, tallies in theirs.items():
            sums = np.sum([tallies[name] for name in names], 0)
            at = np.argmax(sums[:, 1] >= rows["GlucoseLowExpected"][1])
            rows[f"AR2 under {AR2_LIMITS_MG_DL[at]:g}, held {hold_min} min"] = sums[at]
        for label, (lows, warned, fresh, false, days, under) in rows.items():
            shares = f"{warned / lows:.1%}", f"{fresh / lows:.1%}"
            table.add_row(
                group, f"{lows:.0f}", label, *shares, f"{false / days:.2f}", f"{under / days:.1%}"
            )
    return table
