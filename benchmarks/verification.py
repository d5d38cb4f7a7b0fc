"""The verifier beside Marabou and a mixed-integer program, on the paper's network from four seeds.

Each query is one claim of a property. Its limit is put above, just above or just below the true
worst case. Those that interval arithmetic or 2,000 random cases settle are left out. Only Marabou's
solving is timed.
"""

import json
import os
import signal
import sys
import time
from collections import defaultdict
from dataclasses import astuple, replace
from itertools import product

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from vitalward.assurance.training.plain import train_plain
from vitalward.assurance.training.simulated import noise_free
from vitalward.assurance.verification.bounds import value_envelope
from vitalward.assurance.verification.forecasters import load_subject, plain_subject
from vitalward.assurance.verification.guesses import draw
from vitalward.assurance.verification.network import Layer
from vitalward.assurance.verification.properties import ESSENTIAL, PROPERTIES, Check
from vitalward.assurance.verification.queries import TOLERANCE
from vitalward.assurance.verification.solver import solve

SECONDS = 1  # of CPU, for each of Marabou's two searches on a query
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
                yield one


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


class Encoding:
    """A query as rows and ReLUs over variables, which both peers are given.

    The first `inputs` variables are the first history and what is added to it. Two histories are
    two copies of the network. `excess` is the last variable.
    """

    def __init__(self, network, query):
        self.bounds, self.rows, self.relus = [], [], []
        region, first = query.region, [self._variable(0, 1) for _ in range(network.inputs)]
        changed = np.flatnonzero(query.change[1]) if query.change else []
        added = [self._variable(0, 1) for _ in changed]
        self.inputs, second = len(self.bounds), list(first)
        for at, more in zip(changed, added, strict=True):
            second[at] = self._sum((1, 1), (at, more), 0)
            self.bounds[-1] = 0, 1
        spans = region.upper - region.lower
        for *pair, step in zip(region.chain, region.chain[1:], region.steps, strict=False):
            self.rows += [
                ("LE", dict(zip(pair, signs, strict=True)), step / spans[pair[0]])
                for signs in ((1, -1), (-1, 1))
            ]
        self.histories = [first, second] if query.change else [first]
        layers, claim, constant = in_unit_ranges(network, query)
        values = [list(history) for history in self.histories]
        for layer, known in product(layers, values):
            entering = [
                self._sum(row, known, bias) for row, bias in zip(*astuple(layer), strict=True)
            ]
            known += [self._variable(0, max(self.bounds[z][1], 0)) for z in entering]
            self.relus += zip(entering, known[-len(entering) :], strict=True)
        weights = [*-claim, *claim] if query.change else claim
        self.excess = self._sum(weights, np.concatenate(values), constant)
        self.bounds[-1] = TOLERANCE, self.bounds[-1][1]

    def _variable(self, least, most):
        self.bounds.append((least, most))
        return len(self.bounds) - 1

    def _sum(self, weights, names, bias):
        """A new variable, with its bounds by interval arithmetic."""
        totals = np.bincount(names, weights)
        terms = {name: totals[name] for name in np.flatnonzero(totals)}
        ends = [sorted(weight * np.array(self.bounds[name])) for name, weight in terms.items()]
        total = self._variable(*np.sum([(bias, bias), *ends], axis=0))
        self.rows.append(("EQ", terms | {total: -1}, -bias))
        return total


def mixed_integer(encoding):
    """The verdict of the textbook big-M program, after linear programs narrow each ReLU's range."""
    count, relus = len(encoding.bounds), encoding.relus
    unit, bounds = np.eye(count + len(relus)), np.array(encoding.bounds + [(0, 1)] * len(relus))

    def least(aim, **how):
        rows = [
            ([*terms.values()] @ unit[[*terms]], to if kind == "EQ" else -np.inf, to)
            for kind, terms, to in encoding.rows
        ]
        for switch, (z, on) in zip(unit[count:], relus, strict=True):
            below, above = min(bounds[z, 0], 0), max(bounds[z, 1], 0)
            rows += [
                (unit[on] - unit[z], 0, np.inf),
                (unit[on] - unit[z] - below * switch, -np.inf, -below),
                (unit[on] - above * switch, -np.inf, 0),
            ]
        constraints = LinearConstraint(*map(np.array, zip(*rows, strict=True)))
        return milp(aim, constraints=constraints, bounds=Bounds(*bounds.T), **how)

    bounds[encoding.excess, 0] = -np.inf
    for z, _ in relus:
        bounds[z] = least(unit[z]).fun - 1e-7, 1e-7 - least(-unit[z]).fun
    bounds[encoding.excess, 0] = TOLERANCE
    is_switch = np.arange(len(unit)) >= count
    found = least(-unit[encoding.excess], integrality=is_switch, options={"mip_rel_gap": 1e9})
    return {0: "counterexample", 2: "proved"}.get(found.status, "unknown")


def marabou(encoding, network, query, *, reluplex):
    """Its verdict and CPU time. A counterexample that does not reproduce on the network is
    `spurious`, and says whether Marabou's own values break one of the ReLUs that it was given."""
    from maraboupy import MarabouCore as core

    problem = core.InputQuery()
    problem.setNumberOfVariables(len(encoding.bounds))
    for name in range(encoding.inputs):
        problem.markInputVariable(name, name)
    problem.markOutputVariable(encoding.excess, 0)
    for name in {*range(encoding.inputs), *encoding.histories[-1]}:
        problem.setLowerBound(name, 0)
        problem.setUpperBound(name, 1)
    problem.setLowerBound(encoding.excess, TOLERANCE)
    for kind, terms, scalar in encoding.rows:
        equation = core.Equation(getattr(core.Equation, kind))
        for name, weight in terms.items():
            equation.addAddend(weight, name)
        equation.setScalar(scalar)
        problem.addEquation(equation)
    for z, on in encoding.relus:
        core.addReluConstraint(problem, z, on)
        problem.setLowerBound(on, 0)
    options = core.Options()
    options._verbosity, options._produceProofs = 0, reluplex  # proofs turn its usual search off
    # Marabou can loop past its own time limit, so it runs in a child that a CPU timer ends.
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            start = time.process_time()
            code, found, _ = core.solve(problem, options, "")
            spent = time.process_time() - start
            verdict = {"sat": "counterexample", "unsat": "proved"}.get(code, "unknown")
            if code == "sat":
                lower, upper = query.region.lower, query.region.upper
                shares = [[found[name] for name in history] for history in encoding.histories]
                case = query.nearest(lower + (upper - lower) * shares)
                if query.excess(network, case).max() <= 0:
                    gap = max(abs(max(found[z], 0) - found[on]) for z, on in encoding.relus)
                    verdict = "spurious" + ", with a broken ReLU" * (gap > 1e-4)
            os.write(writer, json.dumps([verdict, spent]).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        answer = json.loads(pipe.read() or "null") or ("unknown", SECONDS)
    os.waitpid(child, 0)
    return answer


def compare(subject, query):
    """Our verdict and time; then each peer's, in turn, until one confirms ours.

    Our counterexamples reproduce on the network, so only proofs go on to the mixed-integer program.
    """
    network, start = subject.network, time.process_time()
    ours = solve(network, subject.run, query, 60).verdict
    our_s, encoding, peers = time.process_time() - start, Encoding(network, query), {}
    for peer, reluplex in (("Marabou", False), ("Marabou with proofs", True)):
        peers[peer] = marabou(encoding, network, query, reluplex=reluplex)
        if peers[peer][0] == ours:
            return ours, our_s, peers
    if ours == "proved":
        start = time.process_time()
        peers["mixed-integer program"] = mixed_integer(encoding), time.process_time() - start
    return ours, our_s, peers


def subjects():
    people = [noise_free(seed, 10) for seed in range(6)]
    for seed in SEEDS:
        subject = plain_subject(train_plain(people, steps=3_000, seed=seed), "")
        verdicts = ", ".join(f"{name} {Check(subject)(name)['verdict']}" for name in ESSENTIAL)
        print(f"plain network {seed} at natural ranges: {verdicts}", flush=True)
        yield subject


def report(rows):
    times = defaultdict(list)
    for ours, our_s, peers in rows:
        for peer, (theirs, their_s) in peers.items():
            times[peer, "all", ""].append((our_s, their_s))
            times[peer, ours, theirs].append((our_s, their_s))
    print(f"\n{'peer':24}{'ours':16}{'its':30}{'queries':>8}{'our s':>8}{'its s':>8}")
    for (peer, ours, theirs), own in sorted(times.items()):
        our_s, their_s = np.sum(own, axis=0)
        print(f"{peer:24}{ours:16}{theirs:30}{len(own):8}{our_s:8.1f}{their_s:8.1f}")
    if any(key[1:] == ("proved", "counterexample") for key in times):
        sys.exit("a peer has a counterexample to one of our proofs")


def main():
    shipped = Check(load_subject(None, None), seconds=10)
    for name in PROPERTIES:
        start, found = time.process_time(), shipped(name)
        spent = time.process_time() - start
        print(f"shipped {name}: {found['verdict']} ({found['how']}) in {spent:.2f} s")
    random = np.random.default_rng(0)
    report([compare(one, query) for one in subjects() for query in queries(one, random)])


if __name__ == "__main__":
    main()
