"""CPU time that a message costs before any analysis: decoding, the endpoint and a broker.

The load comes from another process, on loopback, with one connection a patient.
"""

import asyncio
import multiprocessing
import resource
import selectors
import shutil
import socket
import tempfile
import time
import timeit

import aiomqtt
import numpy as np

from tests.daemon.mqtt.mosquitto import PASSWORD, Mosquitto
from tests.daemon.mqtt.rig import Ward, connect
from vitalward.daemon.mqtt import packets
from vitalward.daemon.mqtt.broker import Broker
from vitalward.daemon.mqtt.endpoint import raise_open_file_limit
from vitalward.sensor import parse_url
from vitalward.signals import wire
from vitalward.signals.frames import Waveform

PATIENTS = 2_500
GATEWAYS = 40
SECONDS = 6
BATCH_EVERY_S = 0.05


def message(patient, signal, rate_hz, encoding="msgpack"):
    samples = np.random.default_rng(0).integers(-300, 300, rate_hz, np.int16)
    return wire.encode(Waveform(patient, signal, time.time_ns(), rate_hz, samples, 0.005), encoding)


def load(port, patients, gateways):
    """Each patient sends ECG and PPG each second, with its time appended. Gateways never pause."""
    names = [f"p{n}" for n in range(patients)] + [f"g{n}" for n in range(gateways)]
    selector, sockets = selectors.DefaultSelector(), {}
    for name in names:
        sockets[name] = sock = socket.create_connection(("127.0.0.1", port))
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall(connect(name, client_id=name))
        assert sock.recv(4) == packets.connack(packets.Answer.ACCEPTED)
        sock.setblocking(False)
        selector.register(sock, selectors.EVENT_READ)
    live = [
        (sockets[name], packets.publish(topic, payload + bytes(8), 1)[:-8])
        for signal in (("ecg", 250), ("ppg", 125))
        for name in names[:patients]
        for topic, payload in [message(name, *signal)]
    ]
    floods = {n: packets.publish(*message(n, "ecg", 250), 1) * 500 for n in names[patients:]}
    unsent = dict(floods)
    start, sent = time.monotonic(), 0
    while True:
        while sent < (time.monotonic() - start) * len(live):
            sock, packet = live[sent % len(live)]
            sock.sendall(packet + time.monotonic_ns().to_bytes(8))
            sent += 1
        for name, rest in unsent.items():
            try:
                unsent[name] = rest[sockets[name].send(rest) :] or floods[name]
            except BlockingIOError:
                continue
        for key, _ in selector.select(0):
            key.fileobj.recv(65_536)
        time.sleep(0.002)


async def batches(transport):
    while True:
        await transport.wait()
        batch = transport.take()
        yield batch
        transport.acknowledge(batch)
        await asyncio.sleep(BATCH_EVERY_S)


async def measure(name, source, port, patients=PATIENTS, gateways=0):
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=load, args=(port, patients, gateways), daemon=True)
    process.start()
    await anext(source)
    count, waits_ns = 0, []
    start, start_cpu = time.monotonic(), time.process_time()
    async for batch in source:
        count, now_ns = count + len(batch), time.monotonic_ns()
        live = [m for m in batch if str(m.topic).startswith(f"{wire.IN_TOPICS}p")]
        waits_ns += [now_ns - int.from_bytes(m.payload[-8:]) for m in live]
        if (elapsed_s := time.monotonic() - start) > SECONDS:
            break
    cost_us = (time.process_time() - start_cpu) / count * 1e6
    process.kill()
    wait = f"{np.percentile(waits_ns, 99) / 1e6:.0f}" if waits_ns else "-"
    print(f"{name:<36}{count / elapsed_s:>12,.0f}{cost_us:>12.1f}{wait:>20}", flush=True)


async def through_endpoint():
    for name, patients, gateways in [
        (f"endpoint, {PATIENTS} patients", PATIENTS, 0),
        (f"  with {GATEWAYS} gateways flooding", PATIENTS, GATEWAYS),
        ("  one gateway alone", 0, 1),
    ]:
        async with Ward() as ward:
            await measure(name, batches(ward), ward.port, patients, gateways)


async def through_mosquitto():
    def start(folder):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        return Mosquitto(folder, port, find, patients=[f"p{n}" for n in range(PATIENTS)])

    with tempfile.TemporaryDirectory() as folder, start(folder) as mosquitto:
        async with Broker(parse_url(mosquitto.url())) as broker:
            await measure(f"Mosquitto, {PATIENTS} patients", batches(broker), mosquitto.port)
    with tempfile.TemporaryDirectory() as folder, start(folder) as mosquitto:
        login = {"username": "vitalward", "password": PASSWORD}
        async with aiomqtt.Client("127.0.0.1", mosquitto.port, **login) as client:
            await client.subscribe(f"{wire.IN_TOPICS}#", qos=1)
            singly = ([received] async for received in client.messages)
            await measure("  plain aiomqtt", singly, mosquitto.port)


def find(program):
    return shutil.which(program) or shutil.which(program, path="/usr/sbin")


def main():
    for encoding in ("msgpack", "json"):
        sample = message("p0", "ecg", 250, encoding)
        timer = timeit.Timer(lambda sample=sample: wire.decode(*sample), timer=time.process_time)
        print(f"decode 250 samples of {encoding}: {min(timer.repeat(5, 4_000)) * 250:.1f} µs")
    raise_open_file_limit()
    print(f"{'':<36}{'messages/s':>12}{'CPU µs each':>12}{'99% live wait, ms':>20}")
    asyncio.run(through_endpoint())
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    if find("mosquitto"):
        asyncio.run(through_mosquitto())
    else:
        print("Mosquitto is not installed, so the broker is not measured")


if __name__ == "__main__":
    main()
