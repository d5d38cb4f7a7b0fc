"""From the last beat to the stored Asystole alert, in real time, through each codec."""

import asyncio
import tempfile
import time

from benchmarks.traffic import free_port
from tests.daemon.running import RunningDaemon
from vitalward import detect_beats
from vitalward.compression import CODECS
from vitalward.sensor import parse_url, play
from vitalward.sensor.compressing import CompressingSensor
from vitalward.signals.times import SECOND
from vitalward.simulator import VirtualPatient
from vitalward.simulator.script import Event
from vitalward.store import codecs, verdicts

# The backlog enrols the pulse and teaches the model. The stops then fall all over a packet.
BACKLOG_S, STOPS_S, END_S = 130, (156, 157, 158, 159), 172


async def wear(daemon: RunningDaemon, codec: str, stop_s: int, start_ns: int) -> tuple[float, bool]:
    """The delay in seconds, and whether the ECG was consistent for 15 s shortly before."""
    name, end_ns = f"{codec}-{stop_s}", start_ns + END_S * SECOND
    address = parse_url(daemon.device_url(name))
    if codec != "lossless":
        with daemon.database.write() as connection:
            codecs.allow(connection, address.username, [codec], "benchmark", time.time_ns())
    script = [Event("asystole", stop_s * SECOND, 30 * SECOND)]
    person = VirtualPatient(name, stop_s, start_ns, script, signals=["ecg", "ppg"])
    frames = person.frames(end_ns)
    await asyncio.sleep(2)
    async with CompressingSensor(address, {"ecg": codec}) as sensor:
        await play(sensor, [frames], shift_to_now=False)
    ecg = next(frame for frame in frames if frame.signal == "ecg")
    last_beat_ns = ecg.times_ns[detect_beats(ecg.values, ecg.rate_hz)[-1]]
    (alert,) = (alert for alert in daemon.alerts("Asystole") if alert.patient == name)
    with daemon.database.read() as connection:
        before_ns = (start_ns + s * SECOND for s in (BACKLOG_S + 2, BACKLOG_S + 17))
        spans = verdicts.spans(connection, name, "ecg", *before_ns)
    return (alert.recorded_ns - last_beat_ns) / SECOND, {s.verdict for s in spans} == {"consistent"}


async def measure(daemon: RunningDaemon) -> None:
    start_ns = (time.time_ns() // SECOND - BACKLOG_S) * SECOND
    wards = (asyncio.gather(*(wear(daemon, c, s, start_ns) for s in STOPS_S)) for c in CODECS)
    print("| Codec | Last beat to alert, s | ECG consistent before |\n|---|---|---|")
    for codec, results in zip(CODECS, await asyncio.gather(*wards), strict=True):
        delays_s, vetted = zip(*results, strict=True)
        span = f"{min(delays_s):.1f} to {max(delays_s):.1f}"
        print(f"| `{codec}` | {span} | {sum(vetted)} of {len(vetted)} |")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, RunningDaemon(folder, free_port) as daemon:
        asyncio.run(measure(daemon))


if __name__ == "__main__":
    main()
