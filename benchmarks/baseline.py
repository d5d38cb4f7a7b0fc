"""The obvious build: aiomqtt, SQLite, sleepecg on a sliding window, and rtamt online.

`python -m benchmarks.baseline URL DATABASE`. It judges once a frame, where the daemon judges four
times a second, and it has no personal models. Both favour it.
"""

import asyncio
import sqlite3
import sys
from collections import defaultdict

import aiomqtt
import msgspec
import numpy as np
import rtamt
import scipy.signal
import sleepecg

from vitalward.sensor import parse_url

WINDOW_S = 10
# The shipped rules' `require` and `clear`, with bounds in samples.
RULES = {
    "ecg": (
        "gap < 4",
        "historically[0,5](gap < 4)",
        "rate >= 40",
        "historically[0,10](rate >= 40)",
        "once[0,3](rate <= 140)",
        "historically[0,10](rate <= 140)",
        "once[0,4](quality >= 0.5)",
        "historically[0,10](quality >= 0.5)",
    ),
    "ppg": (
        "once[0,20](quality >= 0.5)",
        "historically[0,10](quality >= 0.5)",
        "(quality >= 0.8) and (gap < 2)",
        "(quality >= 0.8) and (rate >= 50)",
    ),
    "glucose": (
        "level >= 54",
        "rate > -3",
        "rate < 3",
        "once[0,120](level >= 70)",
        "once[0,120](level <= 250)",
        *(
            f"{window}[0,15](level {limit})"
            for window in ("once", "historically")
            for limit in (">= 54", ">= 70", "<= 180", "<= 250")
        ),
    ),
}
VARIABLES = "gap", "rate", "quality", "level"


def monitor(formula):
    specification = rtamt.StlDiscreteTimeOnlineSpecification()
    used = [name for name in VARIABLES if name in formula]
    for name in used:
        specification.declare_var(name, "float")
    specification.spec = formula
    specification.parse()
    return specification, used


def rhythm(signal, window, rate_hz):
    if signal == "ecg":
        beats = sleepecg.detect_heartbeats(window, rate_hz)
    else:
        beats, _ = scipy.signal.find_peaks(window, distance=rate_hz / 4, prominence=window.std())
    intervals_s = np.diff(beats) / rate_hz
    if not len(intervals_s):
        return {"gap": WINDOW_S, "rate": 0.0, "quality": 0.0}
    return {
        "gap": (len(window) - beats[-1]) / rate_hz,
        "rate": 60 / np.median(intervals_s[-5:]),
        "quality": 1 - intervals_s.std() / intervals_s.mean(),
    }


async def serve(url, path):
    database = sqlite3.connect(path)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE frames (topic, payload)"
    )
    monitors, windows, steps = {}, defaultdict(lambda: np.empty(0)), defaultdict(int)
    address = parse_url(url)
    login = {"username": address.username, "password": address.password}
    async with aiomqtt.Client(address.host, address.port, **login) as client:
        await client.subscribe("vitalward/in/#", qos=1)
        print("ready", flush=True)
        async for message in client.messages:
            topic = message.topic.value
            with database:
                database.execute("INSERT INTO frames VALUES (?, ?)", (topic, message.payload))
            _, _, patient, signal, _ = topic.split("/")
            frame = msgspec.msgpack.decode(message.payload)
            if signal == "glucose":
                windows[topic] = np.append(windows[topic], frame["value"])[-15:]
                values = {
                    "level": frame["value"],
                    "rate": (frame["value"] - windows[topic][0]) / 15,
                }
            else:
                samples = np.frombuffer(frame["samples"], "<i2") * frame["gain"]
                count = int(WINDOW_S * frame["rate_hz"])
                windows[topic] = np.append(windows[topic], samples)[-count:]
                values = rhythm(signal, windows[topic], frame["rate_hz"])
            if topic not in monitors:
                monitors[topic] = list(map(monitor, RULES[signal]))
            steps[topic] += 1
            robustness = [
                specification.update(steps[topic], [(name, values[name]) for name in used])
                for specification, used in monitors[topic]
            ]
            if robustness[0] < 0:
                await client.publish(f"vitalward/alerts/{patient}", signal)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
