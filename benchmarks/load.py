"""A full ward on one core, beside the floor and the baseline, through both transports.

`python -m benchmarks.load [PATIENTS] [RUN...]`
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager

from benchmarks.traffic import LiveWard, cpu_s, find, free_port, peak_mb, percentiles, time_stamped
from tests.daemon.mqtt.mosquitto import Mosquitto
from tests.daemon.running import RunningDaemon
from vitalward.daemon.mqtt.endpoint import raise_open_file_limit

# The first minute fills the log to its steady size. The next holds one checkpoint of everyone.
WARM_S, MEASURED_S = 60, 60
BASELINE_PATIENTS, BASELINE_WARM_S, BASELINE_S = 200, 30, 20
RUNS = "endpoint", "endpoint-floor", "mosquitto", "mosquitto-floor", "baseline"


def pin(pid):
    """One core for the process under test, and the others for everything else."""
    cores = sorted(os.sched_getaffinity(os.getppid()))
    for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
        os.sched_setaffinity(int(thread), cores[-1:])
    os.sched_setaffinity(0, cores[:-1] or cores)


@contextmanager
def loaded(count, duration_s, *, through_broker=False, floor=False, settings=""):
    """A daemon, its enrolled ward, and the alerts heard, each with its time."""
    names = [f"p{n}" for n in range(count)]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        broker = None
        if through_broker:
            broker = stack.enter_context(Mosquitto(folder, free_port(), find, patients=names))
        program = ("-m", "benchmarks.floor" if floor else "vitalward")
        daemon = RunningDaemon(
            folder, free_port, broker=broker and broker.url(), program=program, settings=settings
        )
        stack.enter_context(daemon)
        pin(daemon.process.pid)
        if broker:
            os.sched_setaffinity(broker.process.pid, os.sched_getaffinity(0))
            subscriber = daemon.connect(broker.url("nurse@ward"), "vitalward/alerts/+")
        else:
            subscriber = daemon.subscriber()
        urls = {name: broker.url(name) if broker else daemon.device_url(name) for name in names}
        ward = stack.enter_context(closing(LiveWard(urls, duration_s)))
        ward.enrol(lambda sent: daemon.metric("messages_received_total") >= sent)
        yield daemon, ward, time_stamped(subscriber)


def measure(ward, pid, warm_s, measured_s):
    """The share of a core that the process uses."""
    ward.run_until(warm_s)
    before_s = cpu_s(pid)
    ward.run_until(warm_s + measured_s)
    return (cpu_s(pid) - before_s) / measured_s


def daemon_run(name, count):
    options = {"through_broker": name.startswith("mosquitto"), "floor": name.endswith("floor")}
    with loaded(count, WARM_S + MEASURED_S, **options) as (daemon, ward, heard):
        share = measure(ward, daemon.process.pid, WARM_S, MEASURED_S)
        notes = f"peak {peak_mb(daemon.process.pid):.0f} MB"
        if not options["floor"]:
            delays_ms = [delay for at_s, delay in ward.delays_ms(heard) if at_s > WARM_S]
            daemon.stop(signal.SIGKILL)
            killed_s = time.monotonic()
            daemon.start()
            restart_s = time.monotonic() - killed_s
            notes += f"; {percentiles(delays_ms)}; ready {restart_s:.1f} s after a kill"
    return share, notes


def baseline_run():
    names = [f"p{n}" for n in range(BASELINE_PATIENTS)]
    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto(folder, free_port(), find, patients=names) as broker,
    ):
        command = [sys.executable, "-m", "benchmarks.baseline", broker.url(), f"{folder}/db"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline() == b"ready\n"
                pin(process.pid)
                urls = {name: broker.url(name) for name in names}
                with closing(LiveWard(urls, BASELINE_WARM_S + BASELINE_S)) as ward:
                    ward.enrol(lambda _: True)
                    share = measure(ward, process.pid, BASELINE_WARM_S, BASELINE_S)
                assert process.poll() is None
            finally:
                process.kill()
    return share, ""


def main():
    raise_open_file_limit()
    count = int(sys.argv[1]) if sys.argv[1:] else 2_500
    cost_us = {}
    print(f"{'':<16}{'patients':>9}{'of a core':>11}{'µs a patient-second':>21}")
    for name in sys.argv[2:] or RUNS:
        patients = BASELINE_PATIENTS if name == "baseline" else count
        share, notes = baseline_run() if name == "baseline" else daemon_run(name, count)
        cost_us[name] = share / patients * 1e6
        print(f"{name:<16}{patients:>9,}{share:>11.0%}{cost_us[name]:>21.0f}  {notes}", flush=True)
    for name in ("endpoint", "mosquitto"):
        if {name, f"{name}-floor", "baseline"} <= cost_us.keys():
            print(
                f"{name}: {cost_us[name] / cost_us[f'{name}-floor']:.1f}× the floor's CPU, "
                f"{cost_us['baseline'] / cost_us[name]:.1f}× the baseline's capacity"
            )


if __name__ == "__main__":
    main()
