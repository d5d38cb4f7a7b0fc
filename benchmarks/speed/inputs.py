"""The recordings and the stocked daemon that the parts share. Each is `scale` times the usual."""

import socket
from contextlib import ExitStack, contextmanager

import numpy as np
from msgspec.structs import replace

from benchmarks import TUNING, recordings
from benchmarks.speed import SEED
from benchmarks.traffic import free_port, log_in, packet
from tests.daemon.running import RunningDaemon
from tests.daemon.web.api import glucose, now_ns
from vitalward import read_recording
from vitalward.compression import Encoder, is_model, read_model
from vitalward.pipeline.replay import replay
from vitalward.security.audit import AuditChain
from vitalward.settings import load_settings
from vitalward.signals.frames import Waveform
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND
from vitalward.simulator import VirtualPatient
from vitalward.store import alerts, audit, keys, samples

START_NS = 1_700_000_000 * SECOND
MITDB_RATE_HZ, MITDB_GAIN_MV = 360, 1 / 200
# What a stocked daemon holds at the usual size. Its API takes ranges of up to 92 days.
STORED_GLUCOSE, STORED_ECG, WARD = "9 days", "2 h", "100 patients"
STORED_ALERTS, STORE = "1,000 alerts", "the store"
_PUBACK_BYTES = 4


def diabetes(days, patient="p", end_ns=None):
    """Five-minute glucose, with insulin and carbs."""
    span_ns = round(days * DAY)
    start_ns = end_ns - span_ns if end_ns else START_NS
    options = {"signals": ("glucose", "bolus", "basal", "carbs"), "glucose_interval_ns": 5 * MINUTE}
    return VirtualPatient(patient, SEED, start_ns, **options).frames(start_ns + span_ns)


def heart(hours, signals=("ecg", "ppg"), start_ns=START_NS):
    patient = VirtualPatient("p", SEED, start_ns, signals=signals)
    return patient.frames(start_ns + round(hours * HOUR))


def public_ecg(hours):
    """The records of mitdb that the detector was not fitted on, end to end."""
    paths = [p for p in sorted((recordings() / "mitdb").glob("*.hea")) if p.stem not in TUNING]
    leads = [read_recording(path).samples("ecg").values for path in paths[: int(2 * hours) + 1]]
    values_mv = np.resize(np.concatenate(leads), round(hours * 3_600 * MITDB_RATE_HZ))
    counts = np.rint(values_mv / MITDB_GAIN_MV).astype(np.int16)
    return Waveform("p", "ecg", START_NS, MITDB_RATE_HZ, counts, MITDB_GAIN_MV)


def by_second(frame):
    rate = round(frame.rate_hz)
    return [frame.cut(first, first + rate) for first in range(0, len(frame.samples), rate)]


def encoded(codec, seconds):
    """What a sensor would publish after each frame."""
    encoder, sent = Encoder(codec), []
    for frame in seconds:
        sent.append(encoder.feed(frame))
        for offer in filter(is_model, sent[-1]):
            encoder.acknowledge(read_model(offer).id)
    return sent


@contextmanager
def stocked(scale, folder):
    """A daemon whose patient `p` has a history, among others who have a reading and old alerts."""
    daemon, end_ns = RunningDaemon(folder, free_port), now_ns() - MINUTE
    frames = diabetes(9 * scale, end_ns=end_ns)
    found = replay(load_settings(None)[1], "p", [frames]).findings.alerts
    ended = [alerts.stored(alert, end_ns) for alert in found if alert.resolved_ns]
    others = [f"p{n}" for n in range(round(100 * scale))]
    for n in range(round(1_000 * scale) - len(ended)):
        own = f"{n:016x}"
        ended.append(replace(ended[n], id=own, episode=own, patient=others[n % len(others)]))
    for waveform in heart(2 * scale, start_ns=end_ns - round(2 * scale * HOUR)):
        frames += by_second(waveform)
    with daemon.database.write() as connection:
        samples.add(connection, frames)
        alerts.save(connection, ended)
    with daemon:
        with ExitStack() as stack:
            urls = {patient: daemon.device_url(patient) for patient in ["p", *others]}
            sockets = {p: stack.enter_context(log_in(url, p)) for p, url in urls.items()}
            exchange({sock: [packet(glucose(patient, [110]))] for patient, sock in sockets.items()})
        with daemon.database.write() as connection:
            chain = AuditChain(keys.open_key_file(connection, daemon.data_dir))
            while audit.extend(connection, chain, now_ns(), 500):
                pass
        yield daemon


def exchange(packets_by_socket):
    """Send MQTT packets, and wait for their acknowledgements."""
    for sock, packets in packets_by_socket.items():
        sock.sendall(b"".join(packets))
    for sock, packets in packets_by_socket.items():
        wanted = _PUBACK_BYTES * len(packets)
        assert not wanted or len(sock.recv(wanted, socket.MSG_WAITALL)) == wanted
