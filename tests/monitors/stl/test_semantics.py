"""The engine against two independent evaluators, on seeded random formulas."""

import logging
import math
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.monitors.stl.reference import SIGNALS, Trace, random_formula, random_trace
from vitalward.monitors.stl import Monitor, parse
from vitalward.signals.times import SECOND

HOLDS = {"x": 3 * SECOND, "y": 5 * SECOND}
OPTIONS = [
    {},
    {"hold_ns": HOLDS},
    {"hold_ns": HOLDS, "unknown_outside": True},
    {"unknown_outside": True},
]
FORMULAS = 150


def feed(monitor, trace, start, stop, **stream):
    times, values, present = trace
    return monitor.update(
        times[start:stop],
        present={name: present[name][start:stop] for name in monitor.signals},
        **{name: values[name][start:stop] for name in monitor.signals},
        **stream,
    )


def joined(results, field):
    return np.concatenate([getattr(result, field) for result in results])


def brute_force(formula, trace, options, rows, end):
    times, values, present = trace
    values = {name: values[name][:rows] for name in formula.names}
    holds = {name: HOLDS[name] for name in values} if "hold_ns" in options else None
    return Trace(times[:rows], values, present, holds, "unknown_outside" in options, end).judge(
        formula
    )


def test_equals_rtamt_offline_on_a_regular_grid():
    rtamt = pytest.importorskip("rtamt")
    logging.disable(logging.WARNING)
    try:
        for seed in range(2 * FORMULAS):
            random = Random(seed)
            text = random_formula(random, random.randint(1, 4))
            values = {name: [random.randint(-6, 6) / 2 for _ in range(40)] for name in SIGNALS}
            spec = rtamt.StlDiscreteTimeOfflineSpecification()
            spec.spec = f"float x float y out = {text}"
            spec.parse()
            copies = {name: list(column) for name, column in values.items()}
            expected = [value for _, value in spec.evaluate({"time": list(range(40)), **copies})]

            monitor = Monitor(text, hold_ns=random.choice([None, 2 * SECOND]))
            used = {name: values[name] for name in monitor.signals}
            results = [monitor.update(np.arange(40) * SECOND, **used), monitor.finish()]
            assert_array_equal(joined(results, "robustness"), expected, text)
    finally:
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: " ".join(options))
def test_equals_brute_force_on_irregular_traces_in_any_chunks(options):
    for seed in range(FORMULAS):
        random, trace = Random(seed), random_trace(seed, 60)
        formula = parse(random_formula(random, random.randint(1, 4)))
        end = "unknown" if "unknown_outside" in options else "cut"
        expected = brute_force(formula, trace, options, 60, end)
        verdict = np.array([verdict for verdict, _ in expected])
        robustness = [margin if verdict else math.nan for verdict, margin in expected]
        monitor = Monitor(formula, **options)
        for cuts in ([], random.sample(range(60), 12), range(60)):
            results = [feed(monitor, trace, *span) for span in pairwise(sorted([0, *cuts, 60]))]
            results.append(monitor.finish())
            assert_array_equal(joined(results, "times"), trace[0], str(formula))
            assert_array_equal(joined(results, "verdict"), verdict, str(formula))
            assert_array_equal(joined(results, "robustness"), robustness, str(formula))
            violated = np.sort(joined(results, "violated_times"))
            assert_array_equal(violated, trace[0][verdict < 0], str(formula))


@pytest.mark.parametrize("options", OPTIONS[:3], ids=lambda options: " ".join(options))
def test_a_violation_is_reported_exactly_when_the_rows_so_far_settle_it(options):
    for seed in range(FORMULAS):
        random, trace = Random(seed), random_trace(seed, 24)
        formula = parse(random_formula(random, random.randint(1, 3), ("since", "unbounded past")))
        monitor, reported = Monitor(formula, **options), []
        for start, stop in pairwise([0, *sorted(random.sample(range(1, 25), 9))]):
            reported += feed(monitor, trace, start, stop).violated_times.tolist()
            sure = brute_force(formula, trace, options, stop, "open")
            expected = [trace[0][row] for row, (verdict, _) in enumerate(sure) if verdict < 0]
            assert sorted(reported) == expected, (str(formula), seed, stop)


def test_decisions_are_sound_and_do_not_depend_on_chunks_or_restarts():
    for seed in range(FORMULAS):
        random, trace = Random(seed), random_trace(seed, 60)
        formula = parse(random_formula(random, random.randint(1, 3)))
        options = OPTIONS[2] | {"explain": True, "max_bytes": 2**20}

        def decisions(result):
            found = result.decided
            columns = found.times, found.verdict, found.known, found.onset
            parts = [
                [(p.verdict, f"{p.robustness}") for p in found.explain(i)]
                for i in range(len(found))
            ]
            return list(zip(*(column.tolist() for column in columns), parts, strict=True))

        whole = Monitor(formula, **options)
        results = [feed(whole, trace, 0, 60), whole.finish()]
        expected = [row for result in results for row in decisions(result)]
        assert [row[0] for row in expected] == trace[0].tolist()
        for (_, verdict, *_), final in zip(expected, joined(results, "verdict"), strict=True):
            assert verdict in (final, 0), str(formula)
            assert verdict == final or formula.future_ns or "next" in str(formula)

        saved, found = b"", []
        for slot, span in enumerate(pairwise(sorted([0, *random.sample(range(60), 4), 60]))):
            monitor = Monitor(formula, 5, **options)
            assert monitor.load(slot, saved) == (slot > 0)
            found += decisions(feed(monitor, trace, *span, stream=slot))
            saved = monitor.save(slot)
        assert found + decisions(monitor.finish(slot)) == expected, str(formula)


@pytest.mark.parametrize("max_bytes", [2**24, 2**14])
def test_mixed_streams_equal_separate_monitors_on_long_traces(max_bytes):
    for seed in range(30):
        random = Random(seed)
        formula = parse(random_formula(random, 2).replace("7]", "700]"))
        options = random.choice(OPTIONS) | {"max_bytes": max_bytes}
        trace = times, values, present = random_trace(seed, 4_000)
        stream = np.repeat([random.randrange(3) for _ in range(800)], 5)
        fleet = Monitor(formula, 3, **options)
        spans = pairwise(sorted([0, *random.sample(range(4_000), 20), 4_000]))
        results = [feed(fleet, trace, a, b, stream=stream[a:b]) for a, b in spans] + [
            fleet.finish()
        ]
        assert fleet.nbytes < 3 * max_bytes + 10_000
        for slot in range(3):
            own, alone = stream == slot, Monitor(formula, **options)
            part = (
                times[own],
                *({n: c[own] for n, c in table.items()} for table in (values, present)),
            )
            expected = [feed(alone, part, 0, None), alone.finish()]
            assert_array_equal(joined(expected, "times"), times[own])
            mine = joined(results, "stream") == slot
            assert_array_equal(joined(results, "robustness")[mine], joined(expected, "robustness"))
            violated = joined(results, "violated_times")[joined(results, "violated_stream") == slot]
            assert_array_equal(np.sort(violated), times[own][joined(expected, "verdict") < 0])
