"""MQTT: the daemon's CPU time for 20 s of ECG from each patient, decoded, judged and committed.

The usual size is 1,000 patient-seconds, so its milliseconds are microseconds a one-second frame.
Each second is sent as soon as the last is acknowledged, and makes one batch.
"""

import secrets
import time
from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from benchmarks.speed import inputs
from benchmarks.speed.table import Row, in_process
from benchmarks.traffic import find, free_port, log_in
from tests.daemon.mqtt.mosquitto import Mosquitto
from tests.daemon.running import RunningDaemon, until
from tests.daemon.web.api import now_ns
from vitalward.compression import CODECS, is_model
from vitalward.daemon.mqtt import packets
from vitalward.security.keys import DeviceKey, Grant
from vitalward.security.sealing import Sealer
from vitalward.sensor import parse_url
from vitalward.signals import wire
from vitalward.signals.times import SECOND
from vitalward.store import codecs, keys

TITLE = "MQTT (the daemon's CPU)"
SIZE, PATIENTS = "50 patients, 20 s", 50
# Each encoding has a turn of the same patients' ECG. A codec first learns from what came before.
LESSON_S, WARM_S, MEASURED_S = 70, 8, 20
TURN_S = WARM_S + MEASURED_S
# The daemon takes up new keys and grants within a second.
TAKEN_UP_S = 1.5
# Each look at the metrics costs the daemon 2 ms.
POLL_S = 0.5


def rows(scale, folder):
    names = [f"p{n}" for n in range(round(PATIENTS * scale))]
    span_s = LESSON_S + TURN_S * 2 * (len(CODECS) + 5)  # a row may be measured twice
    (ecg,) = inputs.heart(span_s / 3_600, ["ecg"], now_ns() - span_s * SECOND)
    seconds, starts = inputs.by_second(ecg), iter(range(LESSON_S, span_s, TURN_S))

    def plain(encoding):
        first = next(starts)
        return [
            {name: [wire.encode(replace(frame, patient=name), encoding)] for name in names}
            for frame in seconds[first : first + TURN_S]
        ]

    def packed(codec):
        first = next(starts)
        sent = inputs.encoded(codec, seconds[first - LESSON_S : first + TURN_S])
        offers = [packet for own in sent[:LESSON_S] for packet in own if is_model(packet)]
        # The turn's first packets may hold samples of the turn before.
        turn = [offers, [], [], [], *sent[LESSON_S + 4 :]]
        return [
            {name: [(f"{wire.IN_TOPICS}{name}/ecg/packed", p) for p in own] for name in names}
            for own in turn
        ]

    with RunningDaemon(folder, free_port) as daemon, ExitStack() as stack:
        urls = {name: daemon.device_url(name) for name in names}
        devices = {name: parse_url(url).username for name, url in urls.items()}
        sockets = {name: stack.enter_context(log_in(url, name)) for name, url in urls.items()}

        def ours(turn, encoding):
            return through_daemon(daemon, sockets, turn(encoding))

        def peer(encoding):
            return through_mosquitto(folder / encoding, plain(encoding))

        for encoding in ("json", "msgpack"):
            own, theirs = partial(ours, plain, encoding), partial(peer, encoding)
            yield Row(encoding, SIZE, own, "Mosquitto, receiving alone", theirs)
        with daemon.database.write() as connection:
            for device in devices.values():
                codecs.allow(connection, device, codecs.LOSSY, "benchmark", now_ns())
        time.sleep(TAKEN_UP_S)
        for codec in CODECS:
            yield Row(f"packed, {codec}", SIZE, partial(ours, packed, codec))
        sealers = give_keys(daemon, devices)

        def sealed(encoding):
            return [{n: [sealers[n].seal(*own[n][0])] for n in own} for own in plain(encoding)]

        yield Row("sealed msgpack", SIZE, partial(ours, sealed, "msgpack"))


def give_keys(daemon, devices):
    sealers = {}
    with daemon.database.write() as connection:
        key_file = keys.open_key_file(connection, daemon.data_dir)
        for name, device in devices.items():
            key = DeviceKey(Grant(device, name, ("ecg",)), secrets.token_bytes(32))
            keys.add(connection, key_file, key, "secret", now_ns())
            sealers[name] = Sealer(key)
    time.sleep(TAKEN_UP_S)
    return sealers


def send(sockets, seconds):
    for second in seconds:
        inputs.exchange({sockets[n]: [packets.publish(*m, 1) for m in second[n]] for n in second})


def through_daemon(daemon, sockets, turn):
    def commit(seconds, before):
        """A packet may be acknowledged before it is decoded."""
        payloads = (payload for second in seconds for own in second.values() for _, payload in own)
        count = sum(not is_model(payload) for payload in payloads)
        send(sockets, seconds)
        until(lambda: daemon.metric("frames_total") >= before + count or time.sleep(POLL_S), 600)

    commit(turn[:WARM_S], daemon.metric("frames_total"))
    work = partial(commit, turn[WARM_S:], daemon.metric("frames_total"))
    cost = in_process(daemon.process.pid, work)
    assert not daemon.metric("messages_refused_total")
    return cost


def through_mosquitto(folder, turn):
    folder.mkdir()
    with (
        Mosquitto(folder, free_port(), find, patients=list(turn[0])) as broker,
        ExitStack() as stack,
    ):
        sockets = {name: stack.enter_context(log_in(broker.url(name), name)) for name in turn[0]}
        return in_process(broker.process.pid, partial(send, sockets, turn[WARM_S:]))
