"""Simulated wards on loopback, with one connection a patient, for the daemon's benchmarks."""

import json
import selectors
import shutil
import socket
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tests.daemon.mqtt.rig import connect
from vitalward.daemon.mqtt import packets
from vitalward.sensor import parse_url
from vitalward.signals import wire
from vitalward.signals.frames import Readings
from vitalward.signals.times import MILLISECOND, SECOND, parse_time
from vitalward.simulator import Event, VirtualPatient

PEOPLE = 50
# Each patient first sends this much of the past, so that the heart's model is enrolled.
ENROLLED_S = 150
EVENTS = "asystole", "tachycardia", "bradycardia"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def find(program):
    return shutil.which(program) or shutil.which(program, path="/usr/sbin")


def cpu_s(pid):
    """User and system time, with all threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def log_in(url, name, ca_file=None):
    address = parse_url(url, ca_file)
    sock = socket.create_connection((address.host, address.port))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if address.tls:
        sock = address.tls.wrap_socket(sock, server_hostname=address.host)
    sock.sendall(connect(address.username, address.password, client_id=name, keep_alive_s=0))
    assert sock.recv(4) == packets.connack(packets.Answer.ACCEPTED)
    return sock


def packet(frame):
    return packets.publish(*wire.encode(frame), 1)


class LiveWard:
    """ECG and PPG each second and glucose each minute, spread evenly over the patients.

    A fifth of the people have an arrhythmia during `duration_s`, and each second two patients
    send an urgent low.
    """

    def __init__(self, urls, duration_s, ca_file=None):
        self._patients = list(urls)
        self._people = [self._person(seed, duration_s) for seed in range(PEOPLE)]
        self._sockets = [log_in(url, patient, ca_file) for patient, url in urls.items()]
        self._selector = selectors.DefaultSelector()
        for sock in self._sockets:
            self._selector.register(sock, selectors.EVENT_READ)
        self._start_ns = time.time_ns() // SECOND * SECOND
        self._sent = 0
        self._rng = np.random.default_rng(0)

    @staticmethod
    def _person(seed, duration_s):
        at_ns = (ENROLLED_S + seed * duration_s // PEOPLE) * SECOND
        script = [Event(EVENTS[seed % 3], at_ns)] if seed % 5 == 0 else []
        person = VirtualPatient("", 1_000 + seed, 0, script, signals=("ecg", "ppg"))
        return person.frames((ENROLLED_S + duration_s + 120) * SECOND)

    def _phase_ns(self, index):
        return index * 1_000 // len(self._patients) * MILLISECOND

    def _packets(self, index, from_s, to_s):
        patient, start_ns = self._patients[index], self._start_ns + self._phase_ns(index)
        for whole in self._people[index % PEOPLE]:
            part = whole.cut(*(int((ENROLLED_S + s) * whole.rate_hz) for s in (from_s, to_s)))
            yield packet(replace(part, patient=patient, start_ns=start_ns + from_s * SECOND))
        is_low = to_s > 0 and self._rng.random() < 2 / len(self._patients)
        if is_low or (to_s + index) % 60 == 0:
            value = np.array([45.0 if is_low else 100 + self._rng.integers(4)])
            yield packet(Readings(patient, "glucose", np.array([start_ns + to_s * SECOND]), value))

    def enrol(self, is_done):
        """Send the past, a few hundred patients at a time, and go live once it is judged."""
        self._start_ns = (time.time_ns() // SECOND + 5 + len(self._sockets) // 150) * SECOND
        for index, sock in enumerate(self._sockets):
            sock.sendall(b"".join(self._packets(index, -ENROLLED_S, 0)))
            while index % 100 == 99 and not is_done(2 * (index - 99)):
                time.sleep(0.05)
        while not is_done(2 * len(self._sockets)):
            time.sleep(0.2)
        # Otherwise the run would measure a backlog and a storm of SignalStale.
        assert time.time_ns() < self._start_ns + 15 * SECOND, "too busy a machine to measure on"

    def send_due(self):
        patients = len(self._patients)
        while True:
            second, index = divmod(self._sent, patients)
            if self._start_ns + (second + 1) * SECOND + self._phase_ns(index) > time.time_ns():
                break
            self._sockets[index].sendall(b"".join(self._packets(index, second, second + 1)))
            self._sent += 1
        for key, _ in self._selector.select(0):
            key.fileobj.recv(65_536)

    def run_until(self, second, beside=lambda: None):
        while time.time_ns() < self._start_ns + second * SECOND:
            self.send_due()
            beside()
            time.sleep(0.002)

    def delays_ms(self, heard):
        """From when the frame that decided each physiological alert was due, to its arrival."""
        delays, seen = [], set()
        indices = {patient: index for index, patient in enumerate(self._patients)}
        for heard_ns, alert in heard:
            if (
                alert["kind"] == "physiological"
                and alert["patient"] in indices
                and alert["id"] not in seen
            ):
                seen.add(alert["id"])
                due_ns = parse_time(alert["raised"])
                if alert["signals"] != ["glucose"]:
                    due_ns += SECOND - (due_ns - self._phase_ns(indices[alert["patient"]])) % SECOND
                delays.append((due_ns, (heard_ns - due_ns) / MILLISECOND))
        return [((due_ns - self._start_ns) / SECOND, delay) for due_ns, delay in delays]

    def close(self):
        for sock in self._sockets:
            sock.close()


def time_stamped(subscriber):
    """Has a test client note when it hears each alert."""
    heard = []
    subscriber.paho.on_message = lambda _c, _u, message: heard.append(
        (time.time_ns(), json.loads(message.payload))
    )
    return heard


def percentiles(delays_ms):
    median, slow, worst = np.percentile(delays_ms, [50, 99, 100])
    return (
        f"{len(delays_ms)} alerts: median {median:.0f} ms, 99% {slow:.0f} ms, worst {worst:.0f} ms"
    )
