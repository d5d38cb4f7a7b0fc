"""The verifier beside Marabou, on the paper's network trained from several seeds.

Each query is one claim of a property. Its limit is put above, just above or just below the true
worst case. Those that interval arithmetic or
2,000 random cases settle are left out. Marabou gets the same network, region and claim, with its
default options, and only its solving is timed.
"""

import json
import os
import signal
import sys
import time
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np

from vitalward.assurance.training.plain import train_plain
from vitalward.assurance.training.simulated import noise_free
from vitalward.assurance.verification.bounds import value_envelope
from vitalward.assurance.verification.forecasters import load_subject, plain_subject
from vitalward.assurance.verification.guesses import draw
from vitalward.assurance.verification.network import Layer
from vitalward.assurance.verification.properties import ESSENTIAL, PROPERTIES, Check
from vitalward.assurance.verification.queries import TOLERANCE
from vitalward.assurance.verification.solver import solve

SECONDS = 1  # of CPU, for each verifier on each query
SEEDS = range(2, 6)  # the solver was developed on 0 and 1
REGIONS = {
    "natural": {},
    "in range": {"glucose": (70, 180), "insulin": (0, 2), "carbs": (0, 20)},
    "near a low": {"glucose": (60, 90), "insulin": (0, 0.5), "carbs": (0, 5)},
}
MARGINS = 0.5, 0.05, -0.05  # as shares of the distance from the median case to the worst


def queries(subject, random):
    for ranges, name in product(REGIONS.values(), ESSENTIAL):
        query = Check(subject, ranges).query(name)
        cases = draw(query.region, random, 2_000, 1)[:, None]
        if query.change:
            added = random.random(cases.shape) * (random.random(cases.shape) < 0.2)
            cases = query.nearest(np.hstack([cases, cases + added * query.change[1]]))
        values = query.excess(subject.network, cases) + query.limits
        claim = values.max(axis=0).argmax()
        query, sampled = replace(query, rows=query.rows[[claim]]), values[:, claim]
        worst = worst_case(subject, query, sampled.max())
        for margin in MARGINS:
            limit = worst + margin * (worst - np.median(sampled))
            one = replace(query, limits=np.array([limit]))
            if limit > sampled.max() and interval_bound(subject.network, one) > TOLERANCE:
                yield name, one


def worst_case(subject, query, worst):
    """To within 3%, by asking for worse and worse counterexamples."""
    while True:
        beyond = replace(query, limits=np.array([worst + 0.03 * abs(worst)]))
        answer = solve(subject.network, subject.run, beyond, 60)
        if answer.verdict != "counterexample":
            return worst
        worst = beyond.limits[0] + answer.excess


def interval_bound(network, query):
    def ends(layer, low, high, bias):
        up, down = np.maximum(layer.weights, 0), np.minimum(layer.weights, 0)
        return up @ low + down @ high + bias, up @ high + down @ low + bias

    low, high = query.change or (query.region.lower, query.region.upper)
    for layer in network.hidden:
        least, most = ends(layer, low, high, 0 if query.change else layer.bias)
        least = np.minimum(least, 0) if query.change else np.maximum(least, 0)
        low, high = np.append(low, least), np.append(high, np.maximum(most, 0))
    claims = query.on_values(network)
    return ends(claims, low, high, claims.bias)[1].max()


def in_unit_ranges(network, query):
    """The same layers and claim, with each input from 0 to 1 and each ReLU's range 1 wide.

    Marabou settles far more two-input queries in this form than in mg/dL.
    """
    lower, upper = value_envelope(network, query.region.lower, query.region.upper).entering
    spans, inputs = np.maximum(upper - lower, 1e-6), network.inputs

    def rescaled(layer, units):
        bias = layer.bias + layer.weights[:, :inputs] @ lower[:inputs]
        return Layer(layer.weights * spans[: layer.span.start] / units[:, None], bias / units)

    claim = rescaled(query.on_values(network), np.ones(1))
    bias = -query.limits[0] if query.change else claim.bias[0]
    return [rescaled(one, spans[one.span]) for one in network.hidden], claim.weights[0], bias


def marabou(network, query, pinned=None):
    """Its verdict, CPU time and case. Two inputs are two copies of the network that share the rest.

    A counterexample that does not reproduce on the network is `spurious`. With the inputs `pinned`
    to a case nothing is left to search, so its verdict then tests this encoding.
    """
    from maraboupy import MarabouCore as core

    problem, count = core.InputQuery(), 0
    copies = 2 if query.change else 1
    changed = np.flatnonzero(query.change[1]) if query.change else []
    relus = network.size - network.inputs
    problem.setNumberOfVariables(network.inputs + len(changed) + 2 * relus * copies + 1)

    def variables(number):
        nonlocal count
        count += number
        return np.arange(count - number, count)

    def require(kind, weights, names, value):
        equation = core.Equation(getattr(core.Equation, kind))
        for name in dict.fromkeys(names):
            if weight := np.asarray(weights)[np.equal(names, name)].sum():
                equation.addAddend(weight, name)
        equation.setScalar(value)
        problem.addEquation(equation)

    region, first = query.region, variables(network.inputs)
    second, spans = first.copy(), region.upper - region.lower
    second[changed] = variables(len(changed))
    for name in range(count):
        problem.markInputVariable(name, name)
        problem.setLowerBound(name, 0)
        problem.setUpperBound(name, 1)
    for *pair, step in zip(region.chain, region.chain[1:], region.steps, strict=False):
        require("LE", (1, -1), pair, step / spans[pair[0]])
        require("GE", (1, -1), pair, -step / spans[pair[0]])
    for at in changed:
        require("GE", (1, -1), (second[at], at), 0)
    values = [first, second][:copies]
    for names, point in zip(values, () if pinned is None else pinned, strict=False):
        for name, share in zip(names, (point - region.lower) / spans, strict=True):
            problem.setLowerBound(name, share)
            problem.setUpperBound(name, share)
    layers, claim, constant = in_unit_ranges(network, query)
    for layer in layers:
        for copy, known in enumerate(values):
            entering, leaving = variables(len(layer.bias)), variables(len(layer.bias))
            for row, bias, z, on in zip(layer.weights, layer.bias, entering, leaving, strict=True):
                require("EQ", [*row, -1], [*known, z], -bias)
                core.addReluConstraint(problem, z, on)
                problem.setLowerBound(on, 0)
            values[copy] = np.append(known, leaving)
    row, (excess,) = [*-claim, *claim] if query.change else claim, variables(1)
    require("EQ", [*row, -1], [*np.concatenate(values), excess], -constant)
    problem.markOutputVariable(excess, 0)
    problem.setLowerBound(excess, TOLERANCE)
    options = core.Options()
    options._verbosity = 0
    # Marabou can loop past its own time limit, so it runs in a child that a CPU timer ends.
    reader, writer = os.pipe()
    if not (child := os.fork()):
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        start = time.process_time()
        code, found, _ = core.solve(problem, options, "")
        spent, case = time.process_time() - start, np.empty(0)
        if code == "sat":
            case = region.lower + spans * [[found[name] for name in one[first]] for one in values]
            case = query.nearest(case)
            code = code if query.excess(network, case).max() > 0 else "spurious"
        os.write(writer, json.dumps([code, spent, case.tolist()]).encode())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        code, spent, case = json.loads(pipe.read() or "null") or ("", SECONDS, [])
    os.waitpid(child, 0)
    verdicts = {"sat": "counterexample", "unsat": "proved", "spurious": code}
    return verdicts.get(code, "unknown"), spent, np.array(case)


def subjects():
    people = [noise_free(seed, 10) for seed in range(6)]
    for seed in SEEDS:
        subject = plain_subject(train_plain(people, steps=3_000, seed=seed), "")
        verdicts = ", ".join(f"{name} {Check(subject)(name)['verdict']}" for name in ESSENTIAL)
        print(f"plain network {seed} at natural ranges: {verdicts}", flush=True)
        yield subject


def main():
    shipped = Check(load_subject(None, None), seconds=10)
    for name in PROPERTIES:
        start, found = time.process_time(), shipped(name)
        spent = time.process_time() - start
        print(f"shipped {name}: {found['verdict']} ({found['how']}) in {spent:.2f} s")
    rows, random, retried = [], np.random.default_rng(0), Counter()
    for subject in subjects():
        for name, query in queries(subject, random):
            start = time.process_time()
            answer = solve(subject.network, subject.run, query, 60)
            spent = time.process_time() - start
            ours, spent = (answer.verdict, spent) if spent < SECONDS else ("unknown", SECONDS)
            theirs, their_s, case = marabou(subject.network, query)
            rows.append((name, ours, spent, theirs, their_s))
            if theirs == "spurious":
                retried["its spurious case", marabou(subject.network, query, case)[0]] += 1
            if answer.points is not None:
                retried["our case", marabou(subject.network, query, answer.points)[0]] += 1
    groups = {name: [row for row in rows if row[0] == name] for name in ESSENTIAL}
    groups |= {"all": rows, "agreed": [row for row in rows if row[1] == row[3] != "unknown"]}
    print(f"\n{'':10}{'queries':>8}{'proved':>8}{'refuted':>8}{'ours s':>8}{'Marabou s':>11}")
    for name, own in groups.items():
        _, ours, our_s, _, their_s = zip(*own, strict=True)
        counts = f"{len(own):8}{ours.count('proved'):8}{ours.count('counterexample'):8}"
        print(f"{name:10}{counts}{sum(our_s):8.2f}{sum(their_s):11.2f}")
    pairs = Counter((row[1], row[3]) for row in rows)
    for (ours, theirs), count in sorted(pairs.items()):
        print(f"ours {ours}, Marabou's {theirs}: {count}")
    for (case, again), count in sorted(retried.items()):
        print(f"Marabou pinned to {case}, {again}: {count}")
    if pairs["proved", "counterexample"]:
        sys.exit("Marabou has a real counterexample to one of our proofs")


if __name__ == "__main__":
    main()
