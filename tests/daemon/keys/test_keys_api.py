import asyncio
import json
import time

import numpy as np

from tests.daemon.keys.devices import command
from tests.daemon.running import until
from vitalward.sensor import Sensor, parse_url
from vitalward.signals.frames import Readings
from vitalward.store.accounts import new_secret


def test_an_admin_opens_a_window_and_sees_its_outcome_and_the_key(daemon):
    url, token = daemon.device_url("ada"), daemon.token("root", "admin")
    path = f"/api/devices/{parse_url(url).username}/pairing"

    def api(path, body=None, method=None):
        status, text = daemon.request(path, token=token, body=body, method=method)
        return status, json.loads(text)

    assert api("/api/devices/absent/pairing", {"signals": ["ecg"]})[0] == 404
    assert api(path, {"signals": ["heart_rate"]})[1]["field"] == "signals"
    assert api(path, {"signals": ["ecg"], "method": "heartbeat"})[1]["field"] == "method"
    assert api(path, {"signals": ["ecg"]})[0] == 201
    assert api(path, method="DELETE")[0] == 200
    _, window = api(path, {"signals": ["spo2"]})
    assert window["qr"].startswith("<svg")

    async def wear():
        address = parse_url(f"{url}?key={daemon.folder}/key&pair={window['code']}")
        async with Sensor(address) as sensor:
            await sensor.publish(Readings("ada", "spo2", np.array([time.time_ns()]), np.ones(1)))

    asyncio.run(wear())
    ended = [(one["state"], one["cause"]) for one in api("/api/devices/pairings")[1]["pairings"]]
    assert ended == [("paired", None), ("failed", "cancelled")]
    [device] = api("/api/devices")[1]["devices"]
    assert [(key["signals"], key["state"]) for key in device["keys"]] == [(["spo2"], "live")]
    until(lambda: "root  pairing opened" in " ".join(audit_lines(daemon)))


def audit_lines(daemon):
    entries = json.loads(command(daemon, "audit", "list", "--format", "json").stdout)["entries"]
    return [f"{entry['who']}  {entry['what']}" for entry in entries]


def test_guessing_at_logins_is_limited_and_locks_nobody_out(daemon):
    token = daemon.token()
    guesses = (
        lambda: daemon.request("/api/session", body={"token": new_secret()}),
        lambda: daemon.request("/api/alerts", token=new_secret()),
        lambda: daemon.request("/api/v1/status", headers={"api-secret": new_secret()}),
    )
    for guess in guesses:
        assert 429 in (guess()[0] for _ in range(200))
    assert daemon.request("/api/alerts", token=token)[0] == 200
    assert daemon.request("/api/session", body={"token": token})[0] == 200
