"""A client of the JSON API, and data for it to show."""

import json
import time

import numpy as np

from tests.daemon.running import until
from vitalward.signals.frames import Readings
from vitalward.signals.times import SECOND


class Api:
    """`api("patients")` gets, and `api(path, body)` posts. Each checks the status."""

    def __init__(self, daemon, name, role):
        self._daemon, self.token = daemon, daemon.token(name, role)

    def __call__(self, path, body=None, *, status=200, **options):
        found, text = self._daemon.request(f"/api/{path}", token=self.token, body=body, **options)
        assert found == status, text
        return json.loads(text)

    def alert(self, patient, rule):
        return until(lambda: self(f"alerts?patient={patient}&rule={rule}")["alerts"])[0]


def now_ns():
    return time.time_ns() // SECOND * SECOND


def glucose(patient, values, *, end_ns=None, step_ns=SECOND):
    times_ns = (end_ns or now_ns()) - step_ns * np.arange(len(values))[::-1]
    return Readings(patient, "glucose", times_ns, np.array(values, float))
