"""Simulations to a counterexample beside psy-taliro, and whether exercise is found untold.

Both tools search the same cube, through the same compiled simulator and monitor. A search that
fails counts as the whole budget. Ours is charged for its gradients.
"""

import time
from contextlib import suppress

import numpy as np

from benchmarks import nonlinear_example
from tests.assurance.controllers import Recurrent, proportional
from vitalward.assurance.falsification import falsify
from vitalward.assurance.falsification.adversary import ATTACK_MG_DL, Scenarios
from vitalward.assurance.falsification.critical import critical
from vitalward.assurance.falsification.search import VIOLATES, Search
from vitalward.assurance.loop import Loop, days, load_requirements, virtual_patient
from vitalward.assurance.loop.requirements import robustness
from vitalward.monitors.stl import parse
from vitalward.signals.times import HOUR
from vitalward.simulator.diabetes import STEP_MIN

SEEDS, BUDGET = range(40), 600
# A rare violation is one beyond the worst of so many random scenarios.
SAMPLES = 3_000
NUDGE = 1e-6


def insulin(patient):
    return Scenarios.of(Loop(virtual_patient(patient)), 12 * HOUR, {})


def rare(system, template, sign):
    """The formula whose limit the worst of the random scenarios just meets."""
    points, at_zero = np.random.default_rng(0).random((SAMPLES, system.size)), parse(template % 0)
    return parse(template % (sign * min(robustness(at_zero, system.run(p)) for p in points)))


def problems(network=0, patient=1):
    """By name, the system and formula of each seed. The search was tuned on other networks and
    patients than the defaults."""
    example, loop = nonlinear_example.calibrated(network, SAMPLES), insulin(patient)
    low = rare(loop, "always(glucose >= %.3f)", 1)
    high = rare(loop, "always(once[0,3h](glucose <= %.3f))", -1)
    severe = load_requirements()["NoSevereLow"].formula
    return {
        "nonlinear example": [(example, nonlinear_example.FORMULA)] * len(SEEDS),
        "insulin, rare low": [(loop, low)] * len(SEEDS),
        "insulin, rare long high": [(loop, high)] * len(SEEDS),
        "NoSevereLow, 40 patients": [(insulin(patient + seed), severe) for seed in SEEDS],
    }


def ours(method):
    def search(system, formula, seed):
        search = Search(system, formula, BUDGET, np.random.default_rng(seed))
        search.go(method)
        return search.best.cost.rank == VIOLATES, search.simulations

    return search


def taliro(optimiser, *, scaled=False):
    """Its annealing starts at a temperature of 5,230, so it is also given costs on that scale."""
    import staliro

    def search(system, formula, seed):
        costs = []

        class Cost(staliro.CostFunc):
            def evaluate(self, inputs):
                point = np.array(list(inputs.static.values()))
                costs.append(robustness(formula, system.run(point)))
                if costs[-1] < 0 or len(costs) == BUDGET:
                    raise StopIteration
                return staliro.Result(costs[-1] * (1e4 / costs[0] if scaled else 1), None)

        inputs = {f"x{i}": (0, 1) for i in range(system.size)}
        options = staliro.TestOptions(static_inputs=inputs, iterations=BUDGET, seed=seed + 1)
        with suppress(StopIteration, RuntimeError):
            staliro.staliro(Cost(), getattr(staliro.optimizers, optimiser)(), options)
        assert costs[-1] < 0 or len(costs) == BUDGET
        return costs[-1] < 0, len(costs)

    return search


def compare(problems, tools):
    print(f"{'problem':26}{'search':32}{'found':>6}{'mean':>7}{'median':>8}{'CPU s':>7}")
    for name, cases in problems.items():
        for tool, search in tools.items():
            begin_s = time.process_time()
            found, spent = np.array([search(*case, seed) for seed, case in enumerate(cases)]).T
            figures = f"{found.sum():6}{spent.mean():7.1f}{np.median(spent):8.1f}"
            print(f"{name:26}{tool:32}{figures}{time.process_time() - begin_s:7.1f}", flush=True)


def exercise_after_a_bolus(patients):
    """The hours from a correctly counted lunch to the exercise, in each low that exercise causes,
    and the number of lows found. Exercise may start anywhere in the twelve hours."""
    held = {"meal1_g": 0, "meal3_g": 0, "meal2_counted": 1, "extra_bolus_u": 0, "start_bolus_u": 0}
    held |= {"sensitivity": 1, "sensor_gain": 1}
    vary = {name: (value, value) for name, value in held.items()}
    requirement, gaps_h, lows = load_requirements()["NoSevereLow"], [], 0
    for patient in patients:
        found = falsify(Loop(virtual_patient(patient)), requirement, vary=vary, seed=patient)
        lows += found.falsified
        starts = {cause.columns[0]: cause.steps.start for cause in found.causes}
        if starts.keys() >= {days.CARBS, days.EFFORT}:
            gaps_h.append((starts[days.EFFORT] - starts[days.CARBS]) * STEP_MIN / 60)
    return np.array(gaps_h), lows


def gradient_error(system, formula, point):
    """The distance of the co-state gradient from central differences, as a share of their size."""
    run = system.run(point)
    gradient, _ = system.gradient(point, run, critical(formula, run).slopes(run))
    up, down = (
        np.array([robustness(formula, system.run(point + nudge)) for nudge in nudges])
        for nudges in (NUDGE * np.eye(system.size), -NUDGE * np.eye(system.size))
    )
    differences = (up - down) / (2 * NUDGE)
    return np.linalg.norm(gradient - differences) / np.linalg.norm(differences)


def loop_gradient_errors(controller, formula, count, hours=12):
    """At random scenarios. Readings are not rounded, or small differences would see nothing."""
    errors = []
    for seed in range(count):
        loop = Loop(virtual_patient(seed), controller, whole_readings=False)
        system = Scenarios.of(loop, hours * HOUR, {"attack_mg_dl": ATTACK_MG_DL})
        errors.append(
            gradient_error(system, formula, np.random.default_rng(seed).random(system.size))
        )
    return errors


def gradients():
    example, severe = nonlinear_example.calibrated(0, SAMPLES), load_requirements()["NoSevereLow"]
    points = np.random.default_rng(0).random((len(SEEDS), example.size))
    errors = {
        "nonlinear example": [
            gradient_error(example, nonlinear_example.FORMULA, p) for p in points
        ],
        "insulin, proportional": loop_gradient_errors(lambda: proportional, severe.formula, 40),
        "insulin, recurrent": loop_gradient_errors(Recurrent, severe.formula, 40),
    }
    for name, own in errors.items():
        print(f"{name:26}gradient error: median {np.median(own):.2%}, largest {max(own):.2%}")
    print()


def main():
    gradients()
    tools = {"vitalward co-state": ours("costate"), "vitalward annealing": ours("annealing")}
    tools["psy-taliro annealing"] = taliro("DualAnnealing")
    tools["psy-taliro annealing, scaled"] = taliro("DualAnnealing", scaled=True)
    tools["psy-taliro uniform"] = taliro("UniformRandom")
    compare(problems(), tools)

    gaps_h, lows = exercise_after_a_bolus(range(1, 41))
    print(
        f"\nOne meal and one bout of exercise, 40 patients: {lows} severe lows, {len(gaps_h)} that "
        f"need both.\nThe exercise starts within 3 h after the bolus in "
        f"{((gaps_h >= 0) & (gaps_h <= 3)).sum()}, where chance is a quarter; "
        f"the quartiles are {np.percentile(gaps_h, [25, 50, 75]).round(1)} h."
    )


if __name__ == "__main__":
    main()
