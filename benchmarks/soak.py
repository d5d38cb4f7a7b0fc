"""A full ward for half an hour, with its memory over time, and then a restart after SIGKILL.

`python -m benchmarks.soak [PATIENTS] [MINUTES]`
"""

import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.load import loaded
from benchmarks.traffic import cpu_s, log_in, packet, peak_mb, percentiles
from tests.daemon.running import until
from vitalward.daemon.mqtt.endpoint import raise_open_file_limit
from vitalward.signals.frames import Readings

SAMPLE_EVERY_S, ROWS = 5, 10
# Memory settles in the first third, so only the rest shows a leak.
SETTLING = 1 / 3


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def soak(daemon, ward, heard, duration_s):
    pid, times_s = (
        daemon.process.pid,
        np.arange(1, duration_s // SAMPLE_EVERY_S + 1) * SAMPLE_EVERY_S,
    )
    print(f"{'minute':>7}{'memory, MB':>12}{'of a core':>11}{'store, MB':>11}{'waiting':>9}")
    ward.run_until(0)
    memory_mb, used_s, from_s = [], cpu_s(pid), 0
    for part in np.array_split(times_s, min(ROWS, len(times_s))):
        for at_s in part.tolist():
            ward.run_until(at_s)
            memory_mb.append(resident_mb(pid))
        share = (cpu_s(pid) - used_s) / (at_s - from_s)
        used_s, from_s = cpu_s(pid), at_s
        store_mb = sum(file.stat().st_size for file in daemon.data_dir.iterdir()) / 2**20
        print(
            f"{at_s / 60:>7.1f}{np.mean(memory_mb[-len(part) :]):>12.0f}{share:>11.0%}"
            f"{store_mb:>11.0f}{daemon.metric('messages_pending'):>9.0f}",
            flush=True,
        )
    settled = times_s > SETTLING * duration_s
    slope, _ = np.polyfit(times_s[settled], np.array(memory_mb)[settled], 1)
    growth_mb = slope * (1 - SETTLING) * duration_s
    print(
        f"memory: {growth_mb:+.1f} MB ({growth_mb / memory_mb[-1]:+.1%}) over the last two thirds, "
        f"by least squares; peak {peak_mb(pid):.0f} MB"
    )
    print(percentiles([ms for at_s, ms in ward.delays_ms(heard) if at_s > SETTLING * duration_s]))


def glucose(patient, value_mg_dl):
    return Readings(patient, "glucose", np.array([time.time_ns()]), np.array([value_mg_dl]))


def restart(daemon, heard, urls, probe):
    """A low is sent as the daemon dies. Once it is ready, every patient logs in and sends."""
    daemon.stop(signal.SIGKILL)
    killed_ns = time.time_ns()
    probe.send([glucose("probe", 45.0)])
    daemon.start()
    ready_ns, start_cpu_s = time.time_ns(), cpu_s(daemon.process.pid)
    # First, so that both paho clients are back on their low descriptors.
    alarm_ns, *_ = until(lambda: [at for at, alert in heard if alert["patient"] == "probe"])
    with ExitStack() as stack:
        sockets = {name: stack.enter_context(log_in(url, name)) for name, url in urls.items()}
        for name, sock in sockets.items():
            sock.sendall(packet(glucose(name, 100.0)))
        until(lambda: daemon.metric("frames_total", signal="glucose") > len(urls))
        back_ns = time.time_ns()
    ready_s, alarm_s, back_s = ((at - killed_ns) / 1e9 for at in (ready_ns, alarm_ns, back_ns))
    print(
        f"after SIGKILL, with {daemon.metric('patients') - 1:,.0f} patients: ready in "
        f"{ready_s:.1f} s ({start_cpu_s:.1f} s of CPU), a waiting alarm heard in {alarm_s:.1f} s, "
        f"and every patient logged in and judged in {back_s:.1f} s"
    )


def main():
    raise_open_file_limit()
    count = int(sys.argv[1]) if sys.argv[1:] else 2_500
    duration_s = round(60 * float(sys.argv[2])) if sys.argv[2:] else 1_800
    # paho's select() takes no descriptor over 1,023, and the ward's sockets would use those up.
    spare = [os.open(os.devnull, os.O_RDONLY) for _ in range(32)]
    with loaded(count, duration_s) as (daemon, ward, heard):
        # Credentials take time to make, and no pause may come between the soak and the kill.
        urls = {f"p{n}": daemon.device_url(f"p{n}") for n in range(count)}
        for descriptor in spare:
            os.close(descriptor)
        probe = daemon.device("probe")
        soak(daemon, ward, heard, duration_s)
        restart(daemon, heard, urls, probe)


if __name__ == "__main__":
    main()
