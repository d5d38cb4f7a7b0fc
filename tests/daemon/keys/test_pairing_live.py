"""Pairing with a real daemon. The cases take real time, so they all run at once."""

import asyncio
import base64
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.daemon.keys.devices import ask, command, outcome, provision
from tests.daemon.running import until
from tests.security.ends import RATE_HZ, SECONDS, body
from vitalward.errors import InputError
from vitalward.security.by_heartbeat import ByHeartbeat
from vitalward.security.by_secret import BySecret, new_code
from vitalward.security.channel import Failure, Kind, Proof
from vitalward.security.pairing import Pairing
from vitalward.sensor import Sensor, parse_url, play
from vitalward.sensor.compressing import CompressingSensor
from vitalward.sensor.pairing import load_key, save_key
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND
from vitalward.store import keys

pytestmark = pytest.mark.timeout(600)


def stream(patient, signal, seed, start_ns, *, shape=None):
    return [[Waveform(patient, signal, start_ns, RATE_HZ, body(seed)[shape or signal])]]


async def wear(address, chunks, **options):
    async with Sensor(address, **options) as sensor:
        await play(sensor, chunks, shift_to_now=False)


def with_trusted_ecg(daemon, patient, work, *, history_s=5):
    """Run `work(start_ns)` while the patient's sealed ECG streams."""
    url, key = provision(daemon, patient, "ecg")
    time.sleep(2)
    start_ns = time.time_ns() - history_s * SECOND

    async def run():
        ecg = asyncio.create_task(
            wear(parse_url(url), stream(patient, "ecg", 1, start_ns), key=key)
        )
        await asyncio.sleep(3)
        try:
            return await work(start_ns)
        finally:
            ecg.cancel()

    return asyncio.run(run())


def by_body(daemon, patient, method, signal, seed, *, shape=None, beside=None, history_s=5):
    """How the window ends for a new sensor on the body of this seed."""

    async def work(start_ns):
        url = daemon.device_url(patient)
        window, _ = ask(daemon, url, method, signal)
        now_s = (time.time_ns() - start_ns) // SECOND
        [[whole]] = stream(patient, signal, seed, start_ns, shape=shape)
        chunks = [[whole.cut((now_s - 2) * RATE_HZ, SECONDS * RATE_HZ)]]
        worn = [asyncio.create_task(wear(replace(parse_url(url), pair=window.method), chunks))]
        if beside:
            plain = stream(patient, beside, seed, start_ns, shape="ecg_2")
            worn.append(asyncio.create_task(wear(parse_url(daemon.device_url(patient)), plain)))
        ended = await asyncio.to_thread(outcome, daemon, window)
        await asyncio.sleep(3)
        for task in worn:
            task.cancel()
        return ended, await asyncio.gather(*worn, return_exceptions=True)

    return with_trusted_ecg(daemon, patient, work, history_s=history_s)


class Line:
    """A device's own connection, on which a test says what it likes to an open window."""

    def __init__(self, daemon, patient, method, *signals):
        url = daemon.device_url(patient)
        self._daemon, self._client = daemon, daemon.connect(url, f"vitalward/out/{patient}/+")
        self._url, self._asked = url, (method, *signals)
        self.sent = []
        self.open()

    def open(self):
        self._client.heard.clear()
        self.window, self.code = ask(self._daemon, self._url, *self._asked)
        until(lambda: any(notice["type"] == "invitation" for notice in self._client.heard))

    def send(self, messages):
        for message in messages:
            self.sent.append(message)
            topic = f"vitalward/in/{self.window.patient}/{self.window.device}/pairing"
            self._client.publish(topic, message)

    def take(self):
        heard = [self._client.heard.pop(0) for _ in range(len(self._client.heard))]
        return [base64.b64decode(one["message"]) for one in heard if one["type"] == "pairing"]

    def carry(self, step):
        """Call `step(messages)` for what to send, until the window ends."""
        with ThreadPoolExecutor(1) as pool:
            ended = pool.submit(outcome, self._daemon, self.window)
            while not ended.done():
                self.send(step(self.take()))
                time.sleep(0.2)
        return ended.result()

    def sensor(self, proof):
        return Pairing("sensor", self.window.grant, proof, time.time_ns())


def turn(pairing, messages):
    now_ns = time.time_ns()
    return [answer for one in messages for answer in pairing.receive(one, now_ns)] + pairing.tick(
        now_ns
    )


class Passing(Proof):
    """One side of a relay: what it decrypts, it gives to the other side to encrypt."""

    patience_ns = 300 * SECOND

    def __init__(self, method, heard, to_say):
        self.method, self._heard, self._to_say = method, heard, to_say

    def receive(self, channel, kind, body, now_ns):
        self._heard.append((Kind(kind), body))

    def advance(self, channel, now_ns):
        while self._to_say:
            channel.send(*self._to_say.pop(0))


def relayed(line, proof, frames=()):
    up, down, grant, frames = [], [], line.window.grant, list(frames)
    honest = line.sensor(proof)
    inner = Pairing("daemon", grant, Passing(proof.method, up, down), time.time_ns())
    outer, to_honest = line.sensor(Passing(proof.method, down, up)), []

    def step(messages):
        while frames and frames[0].end_ns < time.time_ns():
            honest.hear(frames.pop(0))
        to_honest[:] = turn(inner, turn(honest, to_honest))
        return turn(outer, messages)

    return line.carry(step), honest.key


def relay_of_a_secret(daemon):
    line = Line(daemon, "relay-secret", "secret", "spo2")
    return relayed(line, BySecret(line.code))


def relay_of_a_heartbeat(daemon):
    def relay(start_ns):
        [[ppg]] = stream("relay-beat", "ppg", 1, start_ns)
        seconds = [ppg.cut(n * RATE_HZ, (n + 1) * RATE_HZ) for n in range(SECONDS)]
        line = Line(daemon, "relay-beat", "heartbeat", "ppg")
        return relayed(line, ByHeartbeat("ppg"), seconds)

    return with_trusted_ecg(daemon, "relay-beat", lambda at_ns: asyncio.to_thread(relay, at_ns))


class Stranger(ByHeartbeat):
    """Gives up at the daemon's first verdict, which comes as soon as a wearer's does."""

    answer = None

    def receive(self, channel, kind, body, now_ns):
        if kind != Kind.COMMIT:
            self.answer = kind
            raise Failure("no_match")
        super().receive(channel, kind, body, now_ns)


def on_another_body(daemon):
    def call(start_ns):
        [[ppg]] = stream("stranger", "ppg", 2, start_ns)
        frames = [ppg.cut(n * RATE_HZ, (n + 1) * RATE_HZ) for n in range(SECONDS)]
        line, proof = Line(daemon, "stranger", "heartbeat", "ppg"), Stranger("ppg")
        sensor = line.sensor(proof)

        def step(messages):
            while frames and frames[0].end_ns < time.time_ns():
                sensor.hear(frames.pop(0))
            return turn(sensor, messages)

        return line.carry(step), proof.answer

    return with_trusted_ecg(daemon, "stranger", lambda at_ns: asyncio.to_thread(call, at_ns))


def reflection(daemon):
    """It opens the channel, and then hands the daemon its own commitments."""

    def reflect(_):
        line = Line(daemon, "mirror", "heartbeat", "ppg")
        line.send(turn(line.sensor(Passing("heartbeat", [], [])), []))
        return line.carry(lambda messages: messages), len(line.sent) > 2

    return with_trusted_ecg(daemon, "mirror", lambda at_ns: asyncio.to_thread(reflect, at_ns))


def replay(daemon):
    line = Line(daemon, "replay", "secret", "spo2")
    sensor = line.sensor(BySecret(line.code))
    first, recorded = line.carry(lambda messages: turn(sensor, messages)), list(line.sent)
    line.open()
    line.send(recorded)
    return first, outcome(daemon, line.window)


def downgrade(daemon):
    """A sensor that calls for a weaker method than the window's gets no answer."""

    def call(_):
        line = Line(daemon, "weaker", "heartbeat", "ppg")
        line.send(turn(line.sensor(Passing("pska", [], [])), []))
        time.sleep(3)
        unanswered = line.take()
        line.send(turn(line.sensor(Passing("heartbeat", [], [])), []))
        return unanswered, len(until(line.take)), outcome(daemon, line.window)

    return with_trusted_ecg(daemon, "weaker", lambda at_ns: asyncio.to_thread(call, at_ns))


def wrong_code(daemon):
    line = Line(daemon, "guess", "secret", "spo2")
    sensor = line.sensor(BySecret(new_code()))
    return line.carry(lambda messages: turn(sensor, messages))


def from_the_command_line(daemon):
    """Pair by a code, stream, rotate the key, and see the old one go."""
    url, path = daemon.device_url("typed"), daemon.folder / "typed.key"
    program, name = [sys.executable, "-m", "vitalward"], parse_url(url).username
    where = "--data-dir", daemon.data_dir, "--format", "json"
    asking = [*program, "device", "pair", name, "--signals", "glucose", *where]
    with subprocess.Popen(asking, stdout=subprocess.PIPE, text=True) as pairing:
        code = json.loads(pairing.stdout.readline())["code"]
        worn = "--patient", "typed", "--signals", "glucose", "--glucose-interval", "1s"
        worn += "--to", f"{url}?key={path}&pair={code}"
        with subprocess.Popen([*program, "simulate", *worn]) as sensor:
            try:
                ended = json.loads(pairing.stdout.readline())["state"], pairing.wait()
                first = until(lambda: path.exists() and load_key(path))
                subprocess.run([*program, "key", "rotate", name, *where], check=True)
                second = until(lambda: (key := load_key(path)) != first and key)

                def live():
                    with daemon.database.read() as connection:
                        return [key.id for key in keys.live(connection, keys.keys.c.device == name)]

                until(lambda: live() == [second.id], 150)
                return ended, sensor.poll(), path.stat().st_mode & 0o777
            finally:
                sensor.kill()


def compressed_trusted_stream(daemon):
    (patch, key), wrist = provision(daemon, "thin", "ecg"), daemon.device_url("thin")
    window, _ = ask(daemon, wrist, None, "ppg")
    start_ns = time.time_ns() + 2 * SECOND

    async def pack(address, signal, **options):
        samples = np.rint(body(1)[signal] * 1_000).astype(np.int16)
        chunks = [[Waveform("thin", signal, start_ns, RATE_HZ, samples, 0.001)]]
        async with CompressingSensor(address, {signal: "lossless"}, **options) as sensor:
            await play(sensor, chunks, shift_to_now=False)

    async def run():
        trusted = pack(parse_url(patch), "ecg", key=key)
        new = pack(replace(parse_url(wrist), pair="heartbeat"), "ppg")
        worn = [asyncio.create_task(trusted), asyncio.create_task(new)]
        ended = await asyncio.to_thread(outcome, daemon, window)
        for task in worn:
            task.cancel()
        return ended

    return asyncio.run(run())


def two_simulated_devices(daemon):
    (patch, key), wrist = provision(daemon, "both", "ecg"), daemon.device_url("both")
    save_key(daemon.folder / "patch.key", key)
    window, _ = ask(daemon, wrist, None, "ppg")
    worn = "--signals", "ecg", "--to", f"{patch}?key={daemon.folder}/patch.key"
    worn += "--signals", "ppg", "--to", f"{wrist}?key={daemon.folder}/wrist.key&pair=heartbeat"
    simulate = [sys.executable, "-m", "vitalward", "simulate", "--patient", "both", *worn]
    with subprocess.Popen(simulate) as sensors:
        try:
            return window.method, outcome(daemon, window)
        finally:
            sensors.kill()


CASES = {
    "wearer": lambda d: by_body(d, "wearer", None, "ppg", 1),
    "pska": lambda d: by_body(d, "pska", "pska", "ecg_2", 1, shape="ecg"),
    "pska-model": lambda d: by_body(
        d, "model", "pska-model", "ecg_2", 1, shape="ecg", history_s=60
    ),
    "exposed": lambda d: by_body(d, "exposed", "heartbeat", "ppg", 1, beside="ecg_2"),
    **{
        case.__name__: case
        for case in (
            *(relay_of_a_secret, relay_of_a_heartbeat, reflection, replay),
            *(downgrade, wrong_code, from_the_command_line, two_simulated_devices),
            *(compressed_trusted_stream, on_another_body),
        )
    },
}


@pytest.fixture(scope="module")
def ended(daemon):
    for signal in ("ecg", "ppg"):  # compiles, which would make a commitment late
        ByHeartbeat(signal).hear(stream("p", signal, 1, 0)[0][0])
    with ThreadPoolExecutor(len(CASES)) as pool:
        running = {name: pool.submit(case, daemon) for name, case in CASES.items()}
        yield lambda name: running[name].result()


def test_a_sensor_on_the_patient_pairs_by_heartbeat_and_then_sends_what_it_kept(daemon, ended):
    assert ended("wearer")[0] == "paired"
    times_ns, _ = daemon.samples("wearer", "ppg")
    assert times_ns[-1] - times_ns[0] > 75 * SECOND
    assert np.diff(times_ns).max() < SECOND / 100


def test_a_sensor_on_another_body_is_shown_no_beat_and_gets_no_key(daemon, ended):
    assert ended("on_another_body") == ("refused", Kind.MORE)
    with daemon.database.read() as connection:
        held = keys.find(connection, keys.keys.c.patient == "stranger")
    assert [key.signals for key in held] == [["ecg"]]


@pytest.mark.parametrize("method", ["pska", "pska-model"])
def test_both_forms_of_pska_can_be_chosen(ended, method):
    """They often refuse a true wearer, so what is held is that the vault was tried."""
    assert ended(method)[0] in ("paired", "no_match")


def test_a_heartbeat_that_also_travels_unsealed_proves_nothing(ended):
    assert ended("exposed")[0] == "exposed"


def test_a_relay_in_the_middle_gets_no_key(ended):
    assert ended("relay_of_a_secret") == ("wrong_secret", None)
    assert ended("relay_of_a_heartbeat") == ("protocol", None)


def test_reflection_replay_and_a_wrong_code_fail(ended):
    assert ended("reflection") == ("late", True)
    assert ended("replay") == ("paired", "timeout")
    assert ended("wrong_code") == "wrong_secret"


def test_a_weaker_method_is_not_answered(ended):
    assert ended("downgrade") == ([], 1, "late")


def test_commands_pair_and_rotate_with_no_frame_refused(daemon, ended):
    assert ended("from_the_command_line") == (("paired", 0), None, 0o600)
    assert not [a for a in daemon.alerts() if a.patient == "typed" and "Frames" in a.rule]


def test_both_streams_may_be_packed(ended):
    assert ended("compressed_trusted_stream") == "paired"


def test_simulate_puts_two_devices_on_one_body(ended):
    assert ended("two_simulated_devices") == ("heartbeat", "paired")


def test_one_window_is_open_at_a_time_and_all_are_audited(daemon, ended):
    for name in CASES:
        ended(name)
    line = Line(daemon, "queue", "secret", "spo2")
    with pytest.raises(InputError, match="under way"):
        ask(daemon, daemon.device_url("queue"), "secret", "ecg")
    command(daemon, "device", "revoke", line.window.device)
    assert outcome(daemon, line.window) == "cancelled"
    command(daemon, "audit", "checkpoint")
    listed = command(daemon, "audit", "list", "--most", "9999", "--format", "json").stdout
    said = {(entry["what"], entry["patient"]) for entry in json.loads(listed)["entries"]}
    assert {("paired", "wearer"), ("pairing failed", "guess"), ("key retired", "typed")} <= said
    assert line.code not in listed + daemon.log
    assert command(daemon, "audit", "verify").exit_code == 0
