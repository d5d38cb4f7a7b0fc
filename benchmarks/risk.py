"""How often the risk bounds hold, in repeated experiments on the insulin loop.

The truth is a pool of simulated days, which each experiment samples with replacement.
"""

import numpy as np

from vitalward.assurance import risk
from vitalward.assurance.falsification.adversary import Scenarios
from vitalward.assurance.loop import Loop, load_requirements, virtual_patient
from vitalward.assurance.loop.requirements import OUTCOMES
from vitalward.signals.times import HOUR

POOL, EXPERIMENTS, MAPS = 5_000, 4_000, 100
FIGURES = ("satisfaction", "var", "cvar")


def coverage(pool, floor, runs, experiments, confidence=0.95, tail=0.05):
    """For each figure, the share of experiments whose bound held, and the bound's mean slack."""
    worst = np.sort(pool)[: round(tail * len(pool))]
    truth = np.array([(pool > 0).mean(), worst[-1], worst.mean()])
    samples = np.random.default_rng(runs).choice(pool, (experiments, runs))
    found = (risk.assess(sample, confidence, tail, floor) for sample in samples)
    slack = truth - [[getattr(one, figure).lower for figure in FIGURES] for one in found]
    return (slack >= 0).mean(axis=0), slack.mean(axis=0)


def map_coverage(requirement, maps):
    """The share of new runs that reach their cell's bound, with the fewest runs a cell allowed."""
    scenarios = Scenarios.of(Loop(virtual_patient(1)), 12 * HOUR, {})
    axes, random, held = ("exercise_min", "sensitivity"), np.random.default_rng(1), []
    for seed in range(100, 100 + maps):
        for cell in risk.safe_regions(scenarios, [requirement], axes, 2, 4 * 19, seed=seed)[0]:
            within = Scenarios.of(
                scenarios.loop, 12 * HOUR, dict(zip(axes, cell.ranges, strict=True))
            )
            runs = map(within.run, random.random((10, within.size)))
            held += [requirement.robustness(run) >= cell.lower for run in runs]
    return np.mean(held), len(held)


def main():
    requirements = [load_requirements()[name] for name in OUTCOMES]
    traces = risk.usual_runs(lambda run: Loop(risk.anyone(0, run)), 0)
    print(f"Bounds at 95% that held, of {EXPERIMENTS:,} experiments (and their mean slack)")
    print(f"{'requirement':15}{'runs':>6}" + "".join(f"{figure:>18}" for figure in FIGURES))
    for requirement, pool in zip(
        requirements, risk.measure(traces, requirements, POOL), strict=True
    ):
        for runs in (59, 300, 1_000):
            figures = zip(*coverage(pool, requirement.floor, runs, EXPERIMENTS), strict=True)
            cells = "".join(f"{f'{held:.1%} ({slack:.3g})':>18}" for held, slack in figures)
            print(f"{requirement.name:15}{runs:6}{cells}")
    share, count = map_coverage(requirements[0], MAPS)
    print(f"Map at 95%: {share:.1%} of {count:,} new runs reached their cell's bound")


if __name__ == "__main__":
    main()
