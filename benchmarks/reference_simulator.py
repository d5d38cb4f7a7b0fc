"""The simulator beside simglucose, given our people's parameters. None of simglucose's are used.

simglucose needs an old setuptools and gym, so SIMGLUCOSE_PYTHON names a Python that has it.
"""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.simulator import START_NS, glucose
from vitalward.signals.times import DAY, MINUTE
from vitalward.simulator import metabolism as m
from vitalward.simulator.controllers import prescribe

PEOPLE = 3
MEALS_G = {60: 50, 360: 70, 780: 75}  # by the minute
STATE = [m.Q1, m.Q2, m.QGUT, m.GP, m.GT, m.IP, m.X, m.I1, m.ID, m.IL, m.S1, m.S2, m.GS]
THEIR_NAMES = {"weight_kg": "BW", "basal_pmol_kg_min": "u2ss", "fcns": "Fsnc", "m3": "m30"} | {
    name: name.capitalize() for name in ("vg", "vi", "vmx", "km0")
}


def day_of(physiology):
    """The grams eaten and the units given in each minute. A meal's bolus takes five."""
    therapy = prescribe(physiology)
    minutes = np.tile([0, therapy.basal_u_per_h / 60], (1_440, 1))
    for minute, grams in MEALS_G.items():
        minutes[minute, 0] = grams
        minutes[minute : minute + 5, 1] += grams / therapy.carbs_g_per_u / 5
    return minutes


def open_loop(physiology, minutes):
    body, sensed = m.Metabolism(physiology), []
    for carbs_g, u_per_min in minutes[::5].tolist():
        if carbs_g:
            body.eat(carbs_g)
        sensed.append(body.advance(5, 60 * u_per_min)[1:])
    return np.concatenate(sensed)


def as_theirs(physiology):
    body = m.Metabolism(physiology)
    named = {THEIR_NAMES.get(name, name): value for name, value in physiology._asdict().items()}
    named |= dict(zip(("Ib", "kp1", "Vm0"), body.steady, strict=True)) | {"Name": "ours"}
    state, minutes = body.state[STATE].tolist(), day_of(physiology).tolist()
    return {"parameters": named, "state": state, "minutes": minutes}


def seconds_a_day(run, days):
    began_s = time.process_time()
    run()
    return (time.process_time() - began_s) / days


def main():
    if not (python := os.environ.get("SIMGLUCOSE_PYTHON")):
        print(
            "not measured: simglucose needs an environment of its own. Make one, and name it:\n"
            "  python -m venv peer && peer/bin/pip install simglucose==0.2.11 'setuptools<80'\n"
            "  SIMGLUCOSE_PYTHON=peer/bin/python python -m benchmarks reference_simulator"
        )
        return
    people = [m.draw_physiology(np.random.default_rng(seed)) for seed in range(PEOPLE)]
    command = [python, "-W", "ignore", "-P", Path(__file__).with_name("simglucose_peer.py")]
    given = json.dumps(list(map(as_theirs, people))).encode()
    theirs = json.loads(
        subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    )
    days = [(physiology, day_of(physiology)) for physiology in people]
    furthest = np.abs(np.array([open_loop(*day) for day in days]) - theirs["traces"]).max()
    print(f"largest difference over a day of {PEOPLE} people: {furthest:.3f} mg/dL")
    glucose(0, START_NS, DAY, 5 * MINUTE)
    ours = {
        "open_s": seconds_a_day(lambda: [open_loop(*day) for day in days * 100], 100 * PEOPLE),
        "closed_s": seconds_a_day(lambda: glucose(1, START_NS, 100 * DAY, 5 * MINUTE), 100),
    }
    for key, name in (("open_s", "the equations"), ("closed_s", "with sensor, meals and pump")):
        print(
            f"{name}: {1 / ours[key]:.0f} days a CPU-second against {1 / theirs[key]:.3f}, "
            f"{theirs[key] / ours[key]:.0f} times"
        )


if __name__ == "__main__":
    main()
