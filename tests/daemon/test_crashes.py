"""SIGKILL at random moments loses nothing that was acknowledged, and changes no alert."""

import random
import signal
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest

from tests.daemon.mqtt.mosquitto import Mosquitto
from tests.daemon.running import until
from tests.daemon.scenario import episodes, one_second_frames, replayed
from vitalward.signals.times import MINUTE, SECOND

PATIENTS, KILLS, DURATION_NS = 6, 4, 12 * MINUTE


def assert_stored_once(daemon, frames, *, and_nothing_else):
    for patient, name in {(frame.patient, frame.signal) for frame in frames}:
        own = [frame for frame in frames if (frame.patient, frame.signal) == (patient, name)]
        times_ns, values = daemon.samples(patient, name)
        assert (np.diff(times_ns) > 0).all()
        sent = np.isin(times_ns, np.concatenate([frame.times_ns for frame in own]))
        np.testing.assert_array_equal(values[sent], np.concatenate([frame.values for frame in own]))
        assert sent.all() or not and_nothing_else


def restart_and_reconnect(daemon, devices):
    """What paho is given while it logs in overtakes what it has yet to send again."""
    subscribed = [threading.Event() for _ in devices]
    for device, event in zip(devices, subscribed, strict=True):
        device.paho.on_subscribe = lambda *_, event=event: event.set()
    daemon.start()
    until(lambda: all(event.is_set() for event in subscribed))


@pytest.mark.parametrize("through", ["endpoint", "mosquitto"])
def test_kills_under_load(through, start, tmp_path, free_port, program):
    rng = random.Random(through)
    start_ns = time.time_ns() // SECOND * SECOND - DURATION_NS
    recordings = {f"p{n}": one_second_frames(n, start_ns, DURATION_NS) for n in range(PATIENTS)}
    expected = episodes(alert for frames in recordings.values() for alert in replayed(frames))
    assert {"Asystole", "Tachycardia", "GlucoseUrgentLow"} <= {episode[1] for episode in expected}

    with ExitStack() as stack:
        broker = None
        if through == "mosquitto":
            broker = stack.enter_context(
                Mosquitto(tmp_path, free_port(), program, patients=recordings)
            )
        daemon = stack.enter_context(start(broker=broker and broker.url()))
        devices = {
            p: daemon.connect(broker.url(p), f"vitalward/out/{p}/+") if broker else daemon.device(p)
            for p in recordings
        }
        for part in range(KILLS):
            taken = daemon.metric("messages_received_total")
            shares = [
                f[part * len(f) // KILLS : (part + 1) * len(f) // KILLS]
                for f in recordings.values()
            ]
            kill_at = taken + rng.uniform(0.05, 0.7) * sum(map(len, shares))
            sending = [
                (share, device) for share, device in zip(shares, devices.values(), strict=True)
            ]
            killed = False
            for first in range(0, max(map(len, shares)), 20):
                for share, device in sending:
                    device.send(share[first : first + 20])
                if not killed and daemon.metric("messages_received_total") >= kill_at:
                    killed = True
                    daemon.stop(signal.SIGKILL)
            if not killed:
                until(lambda: daemon.metric("messages_received_total") >= kill_at)  # noqa: B023
                daemon.stop(signal.SIGKILL)
            if not broker:
                acknowledged = [d.sent[i] for d in devices.values() for i in sorted(d.acknowledged)]
                assert_stored_once(daemon, acknowledged, and_nothing_else=False)
            if broker:
                daemon.start()
            else:
                restart_and_reconnect(daemon, devices.values())
        for device in devices.values():
            device.flush()
        daemon.settle()
        everything = [frame for frames in recordings.values() for frame in frames]
        assert_stored_once(daemon, everything, and_nothing_else=True)
        assert episodes(daemon.alerts()) == expected
        assert not daemon.metric("frames_conflicting_total")
