"""The branch that the paper left open, developed from a daemon's record.

Each patient is judged alone, so that no one's figures hide in a ward's. The daemon stores no
forecasts, so they are made again from the stored streams.
"""

from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.case import second_monitor
from vitalward.assurance.case.evidence import Leaf, Plot, Result, Status, weakest
from vitalward.assurance.case.outcomes import HORIZON_MIN, Outcomes
from vitalward.assurance.case.record import Stored
from vitalward.assurance.case.sources import Sources
from vitalward.assurance.data.measures import sensed
from vitalward.models.verdicts import Verdict
from vitalward.signals.recordings.readings import Samples
from vitalward.signals.times import DAY, HOUR, format_time

_LEAST_COVERAGE_PERCENT = 85
_LEAST_FAMILIAR_PERCENT = 95
_LEAST_VETTED_PERCENT = 90
# Errors come in runs, so a share of fewer hours than this says little.
_FEWEST_HOURS = 72
_FEWEST_HOURS_TO_COMPARE = 24

Flags = tuple[NDArray[np.int64], NDArray[np.bool_]]


def leaves(sources: Sources, outcomes: Callable[[Stored], Outcomes]) -> list[Leaf]:
    def coverage(stored: Stored) -> Flags:
        own = outcomes(stored)
        known = np.isfinite(own.actual + own.lower)
        return own.times_ns[known], ((own.lower <= own.actual) & (own.actual <= own.upper))[known]

    def familiar(stored: Stored) -> Flags:
        own = outcomes(stored)
        return own.times_ns[known := np.isfinite(own.lower)], ~own.untrusted[known]

    def on_forecasts(flags: Callable[[Stored], Flags], least: float, words: str) -> Result:
        if sources.record and not sources.subject.model:
            return Result("undeveloped", "the daemon cannot run this kind of model")
        return _share(sources, flags, least, words)

    return [
        Leaf(
            "G2-2",
            "coverage",
            f"The 90% interval holds {_LEAST_COVERAGE_PERCENT}% or more of readings "
            f"{HORIZON_MIN} minutes on",
            ("model", "record"),
            partial(on_forecasts, coverage, _LEAST_COVERAGE_PERCENT, "covered"),
        ),
        Leaf(
            "G2-2",
            "shift",
            f"No data shift is flagged on {_LEAST_FAMILIAR_PERCENT}% or more of forecasts",
            ("model", "record"),
            partial(on_forecasts, familiar, _LEAST_FAMILIAR_PERCENT, "without shift"),
        ),
        Leaf(
            "G2-2",
            "vetted",
            f"After enrolment, {_LEAST_VETTED_PERCENT}% or more of readings are vetted as genuine",
            ("record",),
            partial(_share, sources, _vetted, _LEAST_VETTED_PERCENT, "vetted"),
        ),
        Leaf(
            "G2-2",
            "rtamt",
            "An independent monitor agrees with the daemon's glucose alerts",
            ("rules", "record"),
            partial(_second_opinion, sources),
        ),
    ]


def _no_record() -> Result:
    return Result("undeveloped", "no daemon's record", ["Give one with --data-dir."])


def _hours(times_ns: NDArray[np.int64]) -> int:
    return len(np.unique(times_ns // HOUR))


def _vetted(stored: Stored) -> Flags:
    times_ns = sensed(stored.person).times_ns
    at = np.searchsorted([span.start_ns for span in stored.spans], times_ns, "right")
    verdicts = np.array([Verdict.ENROLLING, *(span.verdict for span in stored.spans)])[at]
    enrolled = verdicts != Verdict.ENROLLING
    return times_ns[enrolled], verdicts[enrolled] == Verdict.CONSISTENT


def _share(sources: Sources, flags: Callable[[Stored], Flags], least: float, words: str) -> Result:
    if not sources.record:
        return _no_record()
    statuses, details, percents, days = list[Status](), [], [], []
    for stored in sources.record:
        times_ns, is_good = flags(stored)
        recent = times_ns >= stored.start_ns
        times_ns, is_good = times_ns[recent], is_good[recent]
        if (hours := _hours(times_ns)) < _FEWEST_HOURS:
            statuses.append("undeveloped")
            details.append(f"{stored.person.name}: {hours} hours, of the {_FEWEST_HOURS} needed.")
            continue
        percents.append(percent := 100 * is_good.mean())
        statuses.append("supported" if percent >= least else "refuted")
        period = " to ".join(format_time(time_ns)[:10] for time_ns in times_ns[[0, -1]])
        details.append(f"{stored.person.name}: {percent:.1f}% of {len(is_good):,}, {period}.")
        days.append(((times_ns - stored.start_ns) // DAY + 1, is_good))
    if not percents:
        return Result("undeveloped", "too little data", details)
    numbers, is_good = (np.concatenate(column) for column in zip(*days, strict=True))
    shown = np.unique(numbers)
    daily = {words: [round(100 * float(is_good[numbers == day].mean()), 1) for day in shown]}
    plot = Plot("lines", "day of the last 14", f"% {words}", shown.tolist(), daily, [least, 100])
    summary = f"{min(percents):.1f}% {words}{' at worst' * (len(percents) > 1)}"
    if lacking := statuses.count("undeveloped"):
        summary += f"; too little data on {lacking}"
    return Result(weakest(statuses), summary, details, plot)


def _second_opinion(sources: Sources) -> Result:
    if not sources.record:
        return _no_record()
    if not find_spec("rtamt"):
        mend = "It needs Python 3.12 or older. There, install it with `pip install rtamt==0.4.10`."
        return Result("undeveloped", "rtamt is not installed", [mend])
    rules = sources.policy.rule_set.rules
    checked = [name for name, rule in rules.items() if second_monitor.can_check(rule)]
    if not checked:
        return Result("undeveloped", "no rule reads the glucose readings alone")
    statuses, details, agreed, differed = list[Status](), [], 0, 0
    for stored in sources.record:
        name, (times_ns, values) = stored.person.name, sensed(stored.person)
        recent = times_ns >= max(stored.start_ns, stored.limits_since_ns)
        if _hours(times_ns[recent]) < _FEWEST_HOURS_TO_COMPARE:
            statuses.append("undeveloped")
            details.append(f"{name}: under a day of readings under the present limits.")
            continue
        found = _compare(sources, stored, checked, Samples(times_ns[recent], values[recent]))
        faults = [
            f"{name}: {rule} {fault} at {format_time(time_ns)}."
            for rule, one in found.items()
            for fault, own in (("was missed", one.missed_ns), ("is unfounded", one.unfounded_ns))
            for time_ns in own
        ]
        alerts = sum(one.alerts - len(one.unfounded_ns) for one in found.values())
        agreed, differed = agreed + alerts, differed + len(faults)
        statuses.append("refuted" if faults else "supported")
        details += [
            f"{name}: {recent.sum():,} readings, {alerts:,} alerts confirmed.",
            *faults[:10],
        ]
    others = [name for name, rule in rules.items() if "glucose" in rule.measured]
    details.append(f"Checked: {', '.join(checked)}.")
    details.append(f"Not checked: {', '.join(n for n in others if n not in checked) or 'none'}.")
    summary = f"{agreed:,} alerts confirmed, {differed:,} disputed"
    return Result(
        status := weakest(statuses),
        "too little data" if status == "undeveloped" else summary,
        details,
    )


def _compare(
    sources: Sources, stored: Stored, names: list[str], readings: Samples
) -> Mapping[str, second_monitor.Comparison]:
    policy = sources.policy
    return {
        name: second_monitor.compare(
            rule,
            stored.parameters,
            readings,
            policy.catalogue["glucose"].hold_ns,
            [alert for alert in stored.alerts if alert.rule == name],
        )
        for name in names
        if (rule := policy.rule_set.rules[name]).applies_to(stored.person.name)
    }
