"""A real daemon in its own process, and MQTT clients for it."""

import json
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
from paho.mqtt import client as paho
from prometheus_client.parser import text_string_to_metric_families

from vitalward.sensor import parse_url
from vitalward.signals import wire
from vitalward.store import accounts, alerts
from vitalward.store.database import Database, point
from vitalward.store.record import Record


def until(condition, patience_s=60):
    """The first true value that `condition` returns."""
    deadline_s = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.02)
    return value


class RunningDaemon:
    """`settings` is the text of a settings file. `program` is how Python runs the command line."""

    def __init__(
        self,
        folder,
        free_port,
        *,
        settings="",
        broker=None,
        program=("-m", "vitalward"),
        database=None,
    ):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.data_dir, self.config = self.folder / "data", self.folder / "settings.yaml"
        self.config.write_text(f"version: 1\ndata_dir: data\n{settings}")
        self.mqtt_port, self.http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        intake = ["--broker", broker] if broker else ["--listen", f"127.0.0.1:{self.mqtt_port}"]
        self._command = [sys.executable, *program, "run", "--config", self.config, *intake]
        self._command += ["--http", f"127.0.0.1:{self.http_port}"]
        if database:
            point(self.data_dir, database)
        self.database = Database(self.data_dir, create=True)
        self.process = None
        self._clients = []
        self._is_started = lambda: self.request("/-/ready")[0] == 200

    def starting(self, is_started):
        """Wait for this, instead of for readiness."""
        self._is_started = is_started
        return self

    def launch(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self._command, stderr=log)

    def start(self):
        self.launch()

        def is_ready():
            assert self.process.poll() is None, self.log
            return self._is_started()

        until(is_ready, 280)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    __enter__ = start

    def __exit__(self, *exception):
        for client in self._clients:
            client.close()
        self.stop(signal.SIGKILL)
        self.database.close()
        assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def request(self, path, *, token=None, body=None, method=None, headers=()):
        """The status and the text of the answer. The status is None if there was none."""
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        if body is not None:
            body, headers = (
                json.dumps(body).encode(),
                {"Content-Type": "application/json"} | headers,
            )
        request = urllib.request.Request(self.url + path, body, headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=60) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as answer:
            return answer.code, answer.read().decode()
        except OSError:
            return None, ""

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.request("/metrics")[1])
            for sample in family.samples
            if sample.name == f"vitalward_{name}" and labels.items() <= sample.labels.items()
        )

    def device_url(self, patient):
        with self.database.write() as connection:
            device, password = accounts.add_device(connection, patient, "", time.time_ns())
        return f"mqtt://{device.username}:{password}@127.0.0.1:{self.mqtt_port}"

    def token(self, name="nurse", role="clinician"):
        with self.database.write() as connection:
            return accounts.add_user(connection, name, role, time.time_ns())[1]

    def connect(self, url, *topics):
        self._clients.append(Client(url, *topics))
        return self._clients[-1]

    def device(self, patient):
        return self.connect(self.device_url(patient), f"vitalward/out/{patient}/+")

    def subscriber(self):
        url = f"mqtt://nurse:{self.token(f'nurse{len(self._clients)}')}@127.0.0.1:{self.mqtt_port}"
        return self.connect(url, "vitalward/alerts/+")

    def alerts(self, rule=None):
        """The stored alerts, oldest first."""
        with self.database.read() as connection:
            return [a for a in reversed(alerts.find(connection)) if rule in (None, a.rule)]

    def samples(self, patient, signal):
        with self.database.read() as connection:
            frames = [f for part in Record(connection, patient).frames([signal]) for f in part]
        return tuple(np.concatenate([getattr(f, name) for f in frames]) for name in _COLUMNS)

    def settle(self):
        """Wait until late frames have left the log and been judged."""
        quiet = [time.monotonic()]

        def is_settled():
            if self.metric("backfill_patients") or self.metric("messages_pending"):
                quiet[0] = time.monotonic()
            return time.monotonic() - quiet[0] > 2

        until(is_settled, 240)


_COLUMNS = "times_ns", "values"


class Client:
    """paho, which reconnects and sends again what was not acknowledged. `heard` is parsed JSON."""

    def __init__(self, url, *topics):
        address = parse_url(url)
        self.username = address.username
        self.heard, self.sent, self.acknowledged = [], {}, set()
        subscribed = threading.Event()
        self.paho = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.username_pw_set(address.username, address.password)
        client.max_inflight_messages_set(200)
        client.reconnect_delay_set(0.05, 0.2)
        client.on_connect = lambda *_: client.subscribe([(topic, 1) for topic in topics])
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _c, _u, message: self.heard.append(json.loads(message.payload))
        client.on_publish = lambda _c, _u, packet_id, *_: self.acknowledged.add(packet_id)
        client.connect(address.host, address.port)
        client.loop_start()
        assert subscribed.wait(30)

    def publish(self, topic, payload):
        text = payload if isinstance(payload, bytes) else json.dumps(payload)
        packet_id = self.paho.publish(topic, text, qos=1).mid
        self.sent[packet_id] = None
        return packet_id

    def send(self, frames):
        for frame in frames:
            for piece in wire.split(frame):
                self.sent[self.publish(*wire.encode(piece))] = piece
        return self

    def flush(self):
        until(lambda: len(self.acknowledged) == len(self.sent), 240)

    def close(self):
        self.paho.disconnect()
        self.paho.loop_stop()
