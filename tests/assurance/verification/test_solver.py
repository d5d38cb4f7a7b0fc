"""The solver against the exact maximum, which an independent mixed-integer program finds."""

from dataclasses import replace

import highspy
import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from vitalward.assurance.verification.bounds import change_envelope, value_envelope
from vitalward.assurance.verification.network import Layer, Network
from vitalward.assurance.verification.queries import TOLERANCE, Query, Region
from vitalward.assurance.verification.solver import solve

FOREVER_S = 1e6
INPUTS = 4
REGION = Region(np.full(INPUTS, -2.0), np.full(INPUTS, 3.0), np.arange(2), np.ones(1))
CHANGE = np.array([0, 0, 0, 0.5]), np.array([0, 0, 1.0, 2.0])


def random_network(seed, widths=(3, 3)):
    """Every layer reads all that came before it."""
    random, size, layers = np.random.default_rng(seed), INPUTS, []
    for width in (*widths, 1):
        layers.append(Layer(random.normal(size=(width, size)), random.normal(size=width)))
        size += width
    return Network(INPUTS, tuple(layers[:-1]), layers[-1])


def claim(limit, change=None, region=REGION):
    return Query(region, np.eye(INPUTS + 1)[-1:], np.array([limit]), change)


def exact_maximum(network, change):
    """The textbook big-M encoding, of two copies of the network."""
    size, big = network.size, 200
    picks = np.eye(4 * size).reshape(2, 2, size, 4 * size)
    rows = []
    for values, switches in picks:
        rows.append(LinearConstraint(values[:INPUTS], REGION.lower, REGION.upper))
        rows.append(LinearConstraint(values[0] - values[1], -1, 1))
        for layer in network.hidden:
            on, switch = values[layer.span], switches[layer.span]
            slack = on - layer.weights @ values[: layer.span.start]
            rows.append(LinearConstraint(slack, layer.bias))
            rows.append(LinearConstraint(slack + big * switch, ub=layer.bias + big))
            rows.append(LinearConstraint(on, 0))
            rows.append(LinearConstraint(on - big * switch, ub=0))
    moved = picks[1, 0] - picks[0, 0]
    rows.append(LinearConstraint(moved[:INPUTS], *(change or (-np.inf, np.inf))))
    aim = network.output.weights[0] @ (moved if change else picks[0, 0])
    is_switch = picks[:, 1].sum(axis=(0, 1))
    bounds = Bounds(np.where(is_switch, 0, -big), np.where(is_switch, 1, big))
    options = {"mip_rel_gap": 1e-6}
    found = milp(-aim, constraints=rows, integrality=is_switch, bounds=bounds, options=options)
    return -found.fun + (0 if change else network.output.bias[0])


@pytest.mark.parametrize("change", [None, CHANGE], ids=["one input", "two inputs"])
def test_proves_just_above_the_exact_maximum_and_refutes_just_below(change):
    ways = set()
    for seed in range(15):
        network = random_network(seed)
        most = exact_maximum(network, change)
        above = solve(network, network, claim(most, change), FOREVER_S)
        below = solve(network, network, query := claim(most - 2 * TOLERANCE, change), FOREVER_S)
        assert (above.verdict, below.verdict) == ("proved", "counterexample"), seed
        outputs = network(below.points)[:, 0]
        assert (outputs[1] - outputs[0] if change else outputs[0]) > query.limits[0]
        assert ((REGION.lower <= below.points) & (below.points <= REGION.upper)).all()
        assert abs(below.points[0, 0] - below.points[0, 1]) <= 1 + 1e-12
        if change:
            moved = below.points[1] - below.points[0]
            assert ((change[0] - 1e-12 <= moved) & (moved <= change[1] + 1e-12)).all()
        ways |= {above.how.split()[-1], below.how}
    assert {"programs", "by linear programs"} <= ways


def test_bounds_hold_every_sampled_value_and_change():
    for seed in range(20):
        network, random = random_network(seed, (6, 5, 4)), np.random.default_rng(seed)
        middle = random.normal(size=INPUTS)
        region = replace(REGION, lower=middle - 0.1 * seed - 0.5, upper=middle + 0.5, chain=[])
        points = random.uniform(region.lower, region.upper, (500, 2, INPUTS))
        values = value_envelope(network, region.lower, region.upper)
        seen = network.values(points)
        assert ((values.least - 1e-9 <= seen) & (seen <= values.most + 1e-9)).all()
        moved = seen[:, 1] - seen[:, 0]
        moved = moved[moved[:, 0] > 0]
        ends = moved[:, :INPUTS].min(axis=0), moved[:, :INPUTS].max(axis=0)
        change = change_envelope(network, values.entering, *ends)
        assert ((change.least - 1e-9 <= moved) & (moved <= change.most + 1e-9)).all()


def needle():
    """Zero everywhere, but for a peak of 1 that is a ten-thousandth of the range wide."""
    steep = np.array([[1.0, 0, 0, 0], [-1.0, 0, 0, 0]]) * 4_000
    sides = Layer(steep, np.array([-1.234, 1.234]) * 4_000)
    peak = Layer(np.array([[0, 0, 0, 0, -1.0, -1.0]]), np.ones(1))
    return Network(INPUTS, (sides, peak), Layer(np.eye(7)[-1:], np.zeros(1)))


def test_finds_a_violation_that_sampling_cannot():
    answer = solve(needle(), needle(), claim(0.5), FOREVER_S)
    assert answer.how == "by linear programs"
    assert answer.points[0, 0] == pytest.approx(1.234, abs=2e-4)


def test_a_violation_that_the_real_network_lacks_is_unknown():
    answer = solve(needle(), lambda points: np.zeros((len(points), 1)), claim(0.5), FOREVER_S)
    assert (answer.verdict, answer.points) == ("unknown", None)


def test_wrong_answers_from_the_solver_make_no_proof(monkeypatch):
    class Liar(highspy.Highs):
        def getModelStatus(self):
            return highspy.HighsModelStatus.kInfeasible

        def getSolution(self):
            solution = super().getSolution()
            solution.col_value = [0.0] * len(solution.col_value)
            solution.row_dual = [1.5 * price + 0.1 for price in solution.row_dual]
            return solution

    monkeypatch.setattr(highspy, "Highs", Liar)
    assert solve(needle(), needle(), claim(0.5), FOREVER_S).verdict == "unknown"


def test_no_time_is_unknown():
    answer = solve(needle(), needle(), claim(2.0), 0)
    assert (answer.verdict, answer.how) == ("unknown", "the time limit was reached")


def test_weights_too_large_for_double_precision_are_not_proved():
    network = random_network(0)
    huge = replace(network, output=Layer(network.output.weights * 1e12, network.output.bias))
    assert solve(huge, huge, claim(1e16), FOREVER_S).verdict == "unknown"


def test_a_wide_network_that_is_monotone_by_its_signs_needs_only_bounds():
    network = random_network(0, (100, 100))
    signed = [Layer(np.abs(one.weights) / 10, one.bias - 1) for one in network.hidden]
    falling = Network(INPUTS, tuple(signed), Layer(-np.abs(network.output.weights), np.zeros(1)))
    change = np.zeros(INPUTS), CHANGE[1]
    assert solve(falling, falling, claim(0.0, change), FOREVER_S).how == "by bounds"
