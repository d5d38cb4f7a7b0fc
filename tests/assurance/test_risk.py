import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from benchmarks.risk import coverage
from vitalward.assurance import risk
from vitalward.assurance.falsification.adversary import Scenarios
from vitalward.assurance.loop import Loop, load_controller, load_requirements, virtual_patient
from vitalward.errors import InputError
from vitalward.signals.times import HOUR

CONTROLLERS = Path(__file__).with_name("controllers.py")
RANDOM = np.random.default_rng(0)
POOLS = {
    "bell": RANDOM.normal(15, 10, 10_000),
    "rare disasters": np.where(RANDOM.random(10_000) < 0.01, -54, RANDOM.uniform(10, 11, 10_000)),
    "ties": RANDOM.choice([-1.0, 1.0, 2.0], 10_000, p=[0.06, 0.5, 0.44]),
}


@pytest.mark.parametrize("runs", [59, 400])
@pytest.mark.parametrize("pool", POOLS)
def test_the_bounds_hold_at_their_rate(pool, runs):
    held, _ = coverage(POOLS[pool], -54, runs, experiments=1_000)
    assert (held >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / 1_000)).all()


def test_the_bounds_close_in_on_the_truth():
    _, slack = coverage(POOLS["bell"], -54, 10_000, experiments=5)
    assert (slack < [0.01, 1, 3]).all()


def test_the_figures_of_a_known_sample():
    found = risk.assess(np.arange(100) - 2.5, floor=-3)
    exact = stats.binomtest(97, 100, alternative="greater").proportion_ci(0.95)
    assert found.satisfaction == pytest.approx((0.97, exact.low))
    assert found.var == (1.5, -1.5)
    assert found.cvar.estimate == pytest.approx(-0.5)


@pytest.mark.parametrize("floor", [None, 5])
def test_cvar_has_no_bound_without_a_true_floor(floor):
    assert risk.assess(np.arange(100.0), floor=floor).cvar.lower is None


def test_too_few_runs_are_refused_with_the_number_needed():
    with pytest.raises(InputError, match=r"58 runs are too few.* make 59 or more"):
        risk.assess(np.ones(58))
    with pytest.raises(InputError, match="confidence cannot be 95"):
        risk.check_runs(100, 95, 0.05)


def test_a_conformal_bound_covers_a_new_score_at_its_rate():
    scores = np.random.default_rng(1).standard_cauchy((4_000, 40))
    lower, upper = np.array([risk.conformal(row[1:], 0.95) for row in scores]).T
    assert (scores[:, 0] >= lower).mean() == pytest.approx(0.95, abs=0.01)
    assert (scores[:, 0] <= upper).mean() == pytest.approx(0.95, abs=0.01)
    assert risk.conformal(np.ones(18), 0.95) == (-np.inf, np.inf)


def test_the_map_is_safe_at_small_doses_and_unsafe_at_large_ones():
    vary = {"start_bolus_u": (0, 30), "sensitivity": (0.8, 0.9)}
    vary |= {f"meal{n}_g": (0, 0) for n in (1, 2, 3)}
    scenarios = Scenarios.of(Loop(virtual_patient(1)), 4 * HOUR, vary)
    asked = [load_requirements()["NoSevereLow"]], ("start_bolus_u", "sensitivity")
    [large] = risk.safe_regions(scenarios, *asked, side=2, runs=76)
    assert [(cell.ranges[0], cell.verdict) for cell in large[:2]] == [
        ((0, 15), "undecided"),
        ((15, 30), "unsafe"),
    ]
    small = Scenarios.of(scenarios.loop, 4 * HOUR, vary | {"start_bolus_u": (0, 0.2)})
    assert {cell.verdict for cell in risk.safe_regions(small, *asked, 2, 76)[0]} == {"safe"}
    with pytest.raises(InputError, match="make 76 or more"):
        risk.safe_regions(scenarios, *asked, side=2, runs=75)


def test_the_command_fails_when_the_bound_is_short_of_what_was_asked(vitalward):
    asked = "--requirement", "MaximumBasal", "--population", "--runs", 60, "--at-least", 0.99
    done = vitalward("assure", "risk", *asked, "--duration", "2h", "--format", "json", status=1)
    [result] = json.loads(done.stdout)["results"]
    assert result["satisfaction"] == {"estimate": 1, "lower": pytest.approx(0.05 ** (1 / 60))}


def test_ctrl_c_reports_the_runs_that_were_finished(vitalward):
    controller = f"{CONTROLLERS}:interrupted_in_the_100th_hour"
    done = vitalward("assure", "risk", "--controller", controller, "--duration", "1h", status=130)
    assert "98 runs." in done.stdout


def test_runs_that_are_not_independent_get_no_bound():
    loop = Loop(virtual_patient(1), load_controller(f"{CONTROLLERS}:remembers_other_runs"))
    with pytest.raises(InputError, match="answered differently"):
        next(risk.usual_runs(lambda _: loop, 0))
    with pytest.raises(InputError, match="answered differently"):
        risk.safe_regions(Scenarios.of(loop, HOUR, {}), [], ["meal1_g", "sensitivity"])


def test_only_training_imports_torch():
    code = (
        "import sys, vitalward.assurance.risk, vitalward.assurance.synthesis.cohorts;"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
