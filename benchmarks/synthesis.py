"""Days that violate the glucose requirements, on unseen virtual patients, by controller."""

import time

import numpy as np

from vitalward.assurance.loop import load_requirements
from vitalward.assurance.loop.requirements import OUTCOMES
from vitalward.assurance.synthesis.cohorts import Cohort, violation_rates
from vitalward.assurance.synthesis.training import Training

UNSEEN = range(1, 2_001)


def main():
    requirements, cohort = [load_requirements()[name] for name in OUTCOMES], Cohort.unseen(UNSEEN)
    print(f"{len(UNSEEN):,} patients, a day each")
    columns = [*OUTCOMES, "any", "below 70", "70 to 180", "CPU s"]
    print(f"{'controller':14}" + "".join(f"{column:>14}" for column in columns))

    def show(name, traces, cpu_s=0.0):
        glucose = np.array([trace.signals["glucose"] for trace in traces])
        times = (glucose < 70).mean(), ((glucose >= 70) & (glucose <= 180)).mean()
        shares = [*violation_rates(traces, requirements).values(), *times]
        print(f"{name:14}" + "".join(f"{s:14.1%}" for s in shares) + f"{cpu_s:14.0f}", flush=True)

    show("basal-bolus", cohort.run_basal_bolus())
    show("untrained", cohort.run(Training(requirements).weights))
    for method, rounds in (("model-free", 3), ("surrogate", 1), ("both", 3)):
        begin_s, training = time.process_time(), Training(requirements)
        training.go(rounds, method)
        cpu_s = time.process_time() - begin_s
        show(f"{method} ×{rounds}", cohort.run(training.weights), cpu_s)


if __name__ == "__main__":
    main()
