"""The insulin pack, on a real daemon."""

import json
import time

import numpy as np

from tests.daemon.running import RunningDaemon, until
from vitalward.signals.frames import Readings
from vitalward.signals.times import HOUR, MINUTE

SETTINGS = "patients: {ann: {packs: [insulin]}}\n"


def test_a_stopped_pump_alerts_only_for_the_patient_with_the_pack(tmp_path, free_port):
    hours = np.arange(-30 * 4, 1) / 4
    times_ns = time.time_ns() // MINUTE * MINUTE + (hours * HOUR).astype(np.int64)
    glucose = np.interp(hours, [-4, 0], [120, 320]).round()
    stop = len(hours) - 16
    with RunningDaemon(tmp_path, free_port, settings=SETTINGS) as daemon:
        for patient in ("bob", "ann"):
            device = daemon.device(patient)
            # The pump's word comes first, and then the readings under that rate.
            for rate, part in ((1.0, slice(20)), (1.0, slice(20, stop)), (0.0, slice(stop, None))):
                basal = Readings(patient, "basal", times_ns[part][:1] - MINUTE, np.array([rate]))
                device.send([basal]).flush()
                device.send([Readings(patient, "glucose", times_ns[part], glucose[part])]).flush()
        (alert,) = until(lambda: daemon.alerts("InsulinTooLittle"))
        assert alert.patient == "ann" and "basal" in alert.signals
        shown = json.loads(daemon.request("/api/alerts", token=daemon.token())[1])["alerts"]
        assert alert.summary in [one["summary"] for one in shown]
