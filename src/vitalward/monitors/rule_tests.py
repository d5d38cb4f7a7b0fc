"""Tests of rules: series in, expected alerts out, through the same watch as the daemon's."""

import math
import re
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from vitalward.errors import InputError, suggest
from vitalward.monitors.alerts import Alert, Priority
from vitalward.monitors.foresight import STEP_NS, STEPS, Outlook
from vitalward.monitors.parameters import Parameter
from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.rules import RuleSet
from vitalward.monitors.shapes import ShapeMatcher
from vitalward.monitors.watch import Watch
from vitalward.monitors.yaml_files import Place, YamlFile
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import (
    GLUCOSE_ABOVE_RANGE_MG_DL,
    GLUCOSE_BELOW_RANGE_MG_DL,
    Catalogue,
)
from vitalward.signals.times import DAY, DURATION_UNITS, parse_duration

# Over an hour of a waveform at 250 Hz.
MAX_SAMPLES = 1_000_000
MAX_SPAN_NS = 3_650 * DAY

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_RUN = re.compile(rf"(-?{_NUMBER}|_|\?|Low|High)(?:([+-]{_NUMBER})?x(\d{{1,9}}))?")
_WORDS = {"?": math.nan, "Low": GLUCOSE_BELOW_RANGE_MG_DL, "High": GLUCOSE_ABOVE_RANGE_MG_DL}


class _Samples(msgspec.Struct):
    values: str
    every: str | None = None
    start: str = "0"


class _Expected(msgspec.Struct):
    alert: str
    onset: str | None = None
    raised: str | None = None
    resolved: str | None = None
    priority: Priority | None = None
    summary: str | None = None


class _Test(msgspec.Struct):
    name: str
    series: dict[str, str | _Samples]
    expect: list[_Expected]
    every: str | None = None
    parameters: dict[str, str] = {}
    only: list[str] = []
    forecast: str | _Samples | None = None
    forecast_within: str = "0 mg/dL"


class _TestFile(msgspec.Struct):
    tests: list[_Test]
    version: Literal[1] = 1
    rule_files: list[Path] = []
    shipped: bool = True


class Outcome(NamedTuple):
    """A test passed if it has no `faults`."""

    place: str
    name: str
    faults: list[str]


def run_tests(path: Path, catalogue: Catalogue) -> list[Outcome]:
    """Run a test file. Its rule files are found beside it."""
    file = YamlFile(path, _TestFile)
    paths = [path.parent / name for name in file.value.rule_files]
    rule_set = load_rules(paths, catalogue, file.value.shipped)
    outcomes = []
    for index, test in enumerate(file.value.tests):
        place = ("tests", index)
        alerts = _play(file, place, test, rule_set, catalogue)
        faults = _compare(file, place, test, rule_set, alerts)
        outcomes.append(Outcome(f"{path}:{file.line(*place)}", test.name, faults))
    if not outcomes:
        file.error(("tests",), "there is no test to run; add one")
    file.check()
    return outcomes


def _play(
    file: YamlFile[_TestFile], place: Place, test: _Test, rule_set: RuleSet, catalogue: Catalogue
) -> list[Alert]:
    series: dict[str, Series] = {}
    parameters: dict[str, float] = {}
    known, outlook = [*catalogue, *rule_set.shapes], None
    for name, given in test.series.items():
        with file.at(*place, "series", name):
            if name not in known:
                raise InputError(f"unknown signal {name!r}; {suggest(name, known)}")
            series[name] = _series(given, test.every)
    for name, shape in rule_set.shapes.items():
        if name not in series and shape.signal in series and shape.source.form != "waveform":
            series[name] = ShapeMatcher(shape).update(series[shape.signal])
    if test.forecast is not None:
        within = 0.0
        with file.at(*place, "forecast_within"):
            within = abs(Parameter(0, "mg/dL").convert(test.forecast_within))
        with file.at(*place, "forecast"):
            outlook = _outlook(series, _series(test.forecast, test.every), within)
    for name, amount in test.parameters.items():
        with file.at(*place, "parameters", name):
            parameters |= rule_set.resolve_parameters({name: amount})
    watch = Watch(rule_set, catalogue)
    watch.grow(1)
    watch.assign(0, "test", parameters)
    end_ns = max((int(one.times_ns.max(initial=0)) for one in series.values()), default=0)
    alerts = {alert.id: alert for alert in watch.update(series, end_ns, outlook) + watch.finish()}
    for name in watch.failures:
        file.error(place, f"{name} failed on these series; simplify the rule")
    judged = [alert for alert in alerts.values() if not test.only or alert.rule in test.only]
    return sorted(judged, key=lambda alert: alert.raised_ns)


def _outlook(series: dict[str, Series], course: Series, within: float) -> Outlook:
    """At each reading, the forecast is what `course` goes on to do. Its last value lasts."""
    if "glucose" not in series or not len(course.values):
        raise InputError("a forecast is made at each glucose reading; give both a series")
    slots, times_ns, _ = series["glucose"]
    ahead_ns = times_ns[:, None] + STEP_NS * np.arange(1, STEPS + 1)
    predicted = np.interp(ahead_ns, course.times_ns, course.values)
    untrusted = np.zeros(len(slots), bool)
    return Outlook(slots, times_ns, predicted, predicted - within, predicted + within, untrusted)


def _series(given: str | _Samples, every: str | None) -> Series:
    samples = _Samples(given) if isinstance(given, str) else given
    step_ns = parse_duration(samples.every or every or "0")
    if not step_ns:
        raise InputError("the time between samples is not given; add `every: 5min` or the like")
    values, steps, count = [np.empty(0)], [np.empty(0, np.int64)], 0
    for word in samples.values.split():
        if not (run := _RUN.fullmatch(word)):
            raise InputError(
                f"{word[:40]!r} is not a sample; write 70, 70x3 (three times), 70+5x3 (70 75 80), "
                "_ (no sample) or ? (unknown), with spaces between"
            )
        first, count = count, count + int(run[3] or 1)
        if count > MAX_SAMPLES or count * step_ns > MAX_SPAN_NS:
            raise InputError(f"over {MAX_SAMPLES:,} samples or 10 years; write a shorter series")
        if run[1] != "_":
            steps.append(np.arange(first, count))
            start = _WORDS[run[1]] if run[1] in _WORDS else float(run[1])
            values.append(start + float(run[2] or 0) * np.arange(count - first))
    times_ns = parse_duration(samples.start) + np.concatenate(steps) * step_ns
    return Series(np.zeros(len(times_ns), np.int64), times_ns, np.concatenate(values))


def _compare(
    file: YamlFile[_TestFile], place: Place, test: _Test, rule_set: RuleSet, alerts: list[Alert]
) -> list[str]:
    """Pair each rule's expected alerts with its actual ones, in order, and list the differences."""
    for key, names in ("only", test.only), ("expect", [one.alert for one in test.expect]):
        for index, name in enumerate(names):
            if name not in rule_set.rules:
                mend = suggest(name, rule_set.rules)
                file.error((*place, key, index), f"unknown rule {name!r}; {mend}")
    faults, left = [], [_fields(alert) for alert in alerts]
    for index, expected in enumerate(test.expect):
        actual = next((one for one in left if one["alert"] == expected.alert), None)
        if actual:
            left.remove(actual)
        else:
            faults.append(f"{expected.alert} was expected but not raised")
        for key, wanted in msgspec.structs.asdict(expected).items():
            with file.at(*place, "expect", index, key):
                if wanted not in (None, "never") and key in ("onset", "raised", "resolved"):
                    wanted = _exactly(parse_duration(wanted))
                if actual and wanted not in (None, actual[key]):
                    faults.append(f"{expected.alert}: {key} is {actual[key]}, not {wanted}")
    return faults + [f"{one['alert']} was raised at {one['raised']}, unexpected" for one in left]


def _fields(alert: Alert) -> dict[str, str]:
    return {
        "alert": alert.rule,
        "onset": _exactly(alert.onset_ns),
        "raised": _exactly(alert.raised_ns),
        "resolved": "never" if alert.resolved_ns is None else _exactly(alert.resolved_ns),
        "priority": alert.priority,
        "summary": alert.summary,
    }


def _exactly(time_ns: int) -> str:
    unit = "s" if time_ns % DURATION_UNITS["min"] else "min"
    return f"{round(time_ns / DURATION_UNITS[unit], 3):.12g}{unit}"
