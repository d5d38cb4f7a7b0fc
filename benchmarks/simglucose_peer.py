"""Runs under simglucose's own Python: people and their day in, glucose and times out, as JSON."""

import json
import sys
import time
from datetime import datetime

import numpy as np
import pandas as pd
from simglucose.actuator.pump import InsulinPump
from simglucose.controller.basal_bolus_ctrller import BBController
from simglucose.patient.t1dpatient import Action, T1DPatient
from simglucose.sensor.cgm import CGMSensor
from simglucose.simulation.env import T1DSimEnv
from simglucose.simulation.scenario_gen import RandomScenario


def open_loop(patient, minutes):
    sensed = []
    for carbs_g, u_per_min in minutes:
        patient.step(Action(CHO=carbs_g, insulin=u_per_min))
        sensed.append(patient.observation.Gsub)
    return sensed


def closed_loop(patient):
    """A day with its sensor of five-minute readings, pump, meals and controller."""
    midnight = datetime(2025, 1, 1)  # noqa: DTZ001
    sensor, pump = CGMSensor.withName("GuardianRT", seed=1), InsulinPump.withName("Insulet")
    loop, controller = T1DSimEnv(patient, sensor, pump, RandomScenario(midnight, 1)), BBController()
    seen, reward, done, info = loop.reset()
    began_s = time.process_time()
    for _ in range(288):
        seen, reward, done, info = loop.step(controller.policy(seen, reward, done, **info))
    return time.process_time() - began_s


if __name__ == "__main__":
    traces, open_s = [], 0.0
    for person in json.load(sys.stdin):
        patient = T1DPatient(pd.Series(person["parameters"]), np.array(person["state"]))
        began_s = time.process_time()
        traces.append(open_loop(patient, person["minutes"]))
        open_s += time.process_time() - began_s
    closed_s = closed_loop(patient)
    json.dump({"traces": traces, "open_s": open_s / len(traces), "closed_s": closed_s}, sys.stdout)
