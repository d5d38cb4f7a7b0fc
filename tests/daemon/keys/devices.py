"""Devices with keys, and pairing windows, for a running daemon."""

import json
import secrets
import time

from typer.testing import CliRunner

from tests.daemon.running import until
from vitalward.cli import app
from vitalward.security.keys import DeviceKey, Grant
from vitalward.security.sealing import Sealer
from vitalward.sensor import parse_url
from vitalward.store import keys, pairings


def provision(daemon, patient, *signals):
    """A device's URL and its key, which the daemon takes up within a second."""
    url = daemon.device_url(patient)
    key = DeviceKey(Grant(parse_url(url).username, patient, signals), secrets.token_bytes(32))
    with daemon.database.write() as connection:
        key_file = keys.open_key_file(connection, daemon.data_dir)
        keys.add(connection, key_file, key, "secret", time.time_ns())
    return url, key


class Oximeter:
    """Seals by hand, and sends through paho. `url` is where, if not to the daemon itself."""

    def __init__(self, daemon, patient, url=None):
        own_url, self.key = provision(daemon, patient, "spo2")
        self.patient, self.name, self.sealer = patient, self.key.grant.device, Sealer(self.key)
        self.client = daemon.connect(url or own_url, f"vitalward/out/{patient}/+")
        self._time_ms = time.time_ns() // 10**6 - 60_000
        time.sleep(1)
        until(lambda: not self.send(*self.sealed(99)))

    def plain(self, value):
        self._time_ms += 10
        reading = {"time": self._time_ms, "value": value}
        return f"vitalward/in/{self.patient}/spo2/json", json.dumps(reading).encode()

    def sealed(self, value):
        return self.sealer.seal(*self.plain(value))

    def send(self, topic, payload, client=None):
        """The refusals that came of it."""
        client = client or self.client
        before = len(client.heard)
        client.publish(topic, payload)
        client.flush()
        return [notice for notice in client.heard[before:] if notice["type"] == "refusal"]


def command(daemon, *words):
    arguments = [*words, "--data-dir", str(daemon.data_dir)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def ask(daemon, url, method, *signals):
    """An open window, and its code."""
    with daemon.database.write() as connection:
        asking = keys.open_key_file(connection, daemon.data_dir), "test", parse_url(url).username
        return pairings.ask(connection, *asking, time.time_ns(), signals=signals, method=method)


def outcome(daemon, window):
    """Why a window ended, or "paired"."""

    def ended():
        with daemon.database.read() as connection:
            [now] = pairings.find(connection, window.is_own)
        return now.ended_ns and (now.cause or "paired")

    return until(ended, 200)
