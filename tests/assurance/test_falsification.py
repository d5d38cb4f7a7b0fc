import json
import random
from pathlib import Path

import numpy as np
import pytest

from benchmarks import falsification as benchmark
from benchmarks import nonlinear_example
from tests.monitors.stl.reference import random_formula
from vitalward.assurance.falsification import alarms, falsify
from vitalward.assurance.falsification.critical import critical
from vitalward.assurance.loop import Loop, load_controller, load_requirements, virtual_patient
from vitalward.assurance.loop.requirements import choose, loop_formula, margins, robustness
from vitalward.cli.loop_options import varied
from vitalward.errors import InputError
from vitalward.monitors.stl import parse
from vitalward.pipeline.replay import replay
from vitalward.settings import load_settings
from vitalward.signals.times import SECOND

CONTROLLERS = Path(__file__).with_name("controllers.py")
REQUIREMENTS = load_requirements()
SEVERE_LOW = REQUIREMENTS["NoSevereLow"]
LOOP = Loop(virtual_patient(1))


def looped(name):
    return Loop(LOOP.patient, load_controller(f"{CONTROLLERS}:{name}"))


def test_the_critical_predicate_is_the_one_that_moves_the_robustness():
    checked = 0
    for seed in range(150):
        formula = parse(random_formula(random.Random(seed), 3))
        x, y, dx, dy = np.random.default_rng(seed).normal(0, 2, (4, 20))
        run = nonlinear_example.Run(np.arange(20) * SECOND, {"x": x, "y": y})
        before = margins(formula, *run)[0]
        if (cause := critical(formula, run)) is None:
            assert np.isinf(before)
            continue
        assert cause.sign * margins(cause.predicate, *run)[cause.row] == before
        after = margins(formula, run.times_ns, {"x": x + 1e-7 * dx, "y": y + 1e-7 * dy})[0]
        foreseen = sum(slope @ {"x": dx, "y": dy}[n] for n, slope in cause.slopes(run).items())
        assert foreseen == pytest.approx((after - before) / 1e-7, abs=1e-3), str(formula)
        checked += 1
    assert checked > 100


@pytest.mark.parametrize("controller", ["proportional", "Recurrent"])
@pytest.mark.parametrize(
    "formula",
    [
        "always[3h,12h](glucose >= 54)",
        "always(once[0,3h](glucose <= 180))",
        "always[1h,12h](predicted + 20 * basal - prev(reading) < 100)",
    ],
)
def test_the_loops_co_state_gradient_matches_finite_differences(controller, formula):
    errors = benchmark.loop_gradient_errors(looped(controller).controller, parse(formula), 2)
    assert max(errors) < 0.03


def test_the_nonlinear_examples_co_state_gradient_matches_finite_differences():
    example = nonlinear_example.calibrated(0, 20)
    points = np.random.default_rng(0).random((3, example.size))
    for point in points:
        assert benchmark.gradient_error(example, nonlinear_example.FORMULA, point) < 0.01


def test_gradients_are_paid_for_and_the_budget_holds():
    runs = []

    def counted():
        runs.append(None)
        return LOOP.controller()

    [impossible] = choose(None, ["always(glucose < 900)"])
    found = falsify(Loop(LOOP.patient, counted), impossible, budget=40)
    assert (found.outcome, found.simulations) == ("not falsified", 40)
    assert len(runs) < 38


def test_descent_needs_far_fewer_simulations_than_chance():
    system = benchmark.insulin(1)
    rare = parse("always(glucose >= 35)")
    found, spent = np.array([benchmark.ours("costate")(system, rare, s) for s in range(4)]).T
    assert found.all() and spent.mean() < 100
    assert benchmark.ours("annealing")(system, rare, 0)[0]
    assert benchmark.ours("random")(system, rare, 0) == (False, 600)


def test_exercise_after_a_meal_bolus_is_found_as_a_cause_of_lows():
    gaps_h, lows = benchmark.exercise_after_a_bolus(range(1, 5))
    assert len(gaps_h) == lows >= 2
    assert 0 <= np.median(gaps_h) <= 2


def test_a_recurrent_controller_is_falsified_and_the_seed_decides_how():
    first, again, other = (falsify(looped("Recurrent"), SEVERE_LOW, seed=s) for s in (0, 0, 1))
    assert first.falsified and first.trace.signals["glucose"].min() < 54
    assert first.as_json() == again.as_json() != other.as_json()


def test_the_adversary_keeps_to_its_assumption():
    no_late_exercise = loop_formula("always(exercise > 0 -> historically[0,3h](carbs <= 0))")
    found = falsify(LOOP, SEVERE_LOW, assume=no_late_exercise, vary={"exercise_min": (30, 60)})
    assert found.falsified and robustness(no_late_exercise, found.trace) > 0

    found = falsify(LOOP, SEVERE_LOW, assume=loop_formula("always(carbs > 0)"), budget=20)
    assert (found.outcome, found.robustness) == ("nothing admitted", None)


def test_a_day_from_the_markov_chain_comes_with_its_likelihood():
    found = falsify(LOOP, SEVERE_LOW, method="markov")
    assert found.falsified and -100 < found.log_likelihood < 0


def test_a_low_that_the_rules_miss_is_one_that_the_pipeline_is_silent_on():
    policy, heeded = load_settings(None)[1], ["GlucoseLow", "GlucoseUrgentLow"]
    attack = {"attack_mg_dl": (-40, 40)}
    found = falsify(LOOP, SEVERE_LOW, missed_by=policy, alerts=heeded, vary=attack)
    assert found.falsified and found.alarmed > 0
    onset_ns = found.trace.times_ns[np.argmax(found.trace.signals["glucose"] < 54)]
    for alert in replay(policy, "p", [found.trace.frames("p")]).findings.alerts:
        if alert.rule in heeded:
            assert alert.raised_ns > onset_ns + alarms.GRACE_NS or alert.resolved_ns < onset_ns


def test_a_controller_that_remembers_other_runs_is_refused():
    with pytest.raises(InputError, match="answered differently"):
        falsify(looped("remembers_other_runs"), SEVERE_LOW, budget=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("meal_g=1:2", "did you mean meal"),
        ("meal1_g=9:2", "write it like --vary meal1_g=20:80"),
        ("meal1_g=nan", "write it like"),
        ("meal1_g=1:2:3", "write it like"),
        ("exercise_at_h=0:13", "within 0:12"),
        ("meal1_g", "write it like"),
    ],
)
def test_a_bad_range_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        falsify(LOOP, SEVERE_LOW, vary=varied([text]))


def test_the_command_saves_a_counterexample_that_replay_opens(vitalward, tmp_path):
    asked = "--requirement", "LowsAreShort", "--requirement", "MaximumBasal", "--budget", 60
    done = vitalward("assure", "falsify", *asked, "--out", tmp_path, "--format", "json", status=1)
    low, basal = json.loads(done.stdout)["results"]
    assert (low["outcome"], low["critical"]["predicate"]) == ("falsified", "glucose >= 70")
    assert (basal["outcome"], basal["recording"]) == ("not falsified", None)
    assert '"GlucoseLow"' in vitalward("replay", low["recording"], "--format", "jsonl").stdout


def test_ctrl_c_keeps_the_best_run_and_is_no_pass(vitalward):
    controller = f"{CONTROLLERS}:interrupted_in_the_100th_hour"
    done = vitalward(
        "assure", "falsify", "--controller", controller, "--method", "random", status=130
    )
    assert done.stdout.splitlines()[1].split() == ["ActsEveryFiveMinutes", "interrupted", "8", "1"]
    assert "not searched: MaximumBolus" in done.stdout
