"""What a frame costs as workers are added: `python -m benchmarks.cluster [PATIENTS_A_WORKER]`.

Each new worker comes with as many more patients. Then all but one are killed, which shows a
takeover under load and the cost on a fuller worker.
"""

import signal
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing

from benchmarks.traffic import LiveWard, cpu_s, find, peak_mb
from tests.daemon.cluster.rig import PARTITIONS, Cluster
from tests.daemon.running import until
from vitalward.daemon.mqtt.endpoint import raise_open_file_limit

WORKERS = 4
# The measured time holds one checkpoint of everyone.
WARM_S, MEASURED_S = 5, 60


def received(cluster):
    return sum(worker.metric("messages_received_total") for worker in cluster.workers)


def measure(cluster, patients):
    def journal_bytes(connection):
        return int(connection.exec_driver_sql("SELECT pg_current_wal_lsn() - '0/0'").scalar())

    def totals():
        workers = [worker.process.pid for worker in cluster.workers]
        groups = (
            workers,
            [node.pid for node in cluster.nats.processes],
            cluster.postgres.processes(),
        )
        spent_us = [1e6 * sum(map(cpu_s, pids)) for pids in groups]
        return received(cluster), *spent_us, cluster.read(journal_bytes)

    time.sleep(WARM_S)
    before = totals()
    time.sleep(MEASURED_S)
    frames, *costs = (new - old for new, old in zip(totals(), before, strict=True))
    peak = max(peak_mb(worker.process.pid) for worker in cluster.workers)
    row = len(cluster.workers), patients, frames / MEASURED_S, *(c / frames for c in costs), peak
    print("|", " | ".join(f"{value:,.0f}" for value in row), "|", flush=True)


def main(each=100):
    raise_open_file_limit()
    names, live, ended = [f"p{n}" for n in range(WORKERS * each)], [], threading.Event()

    def send():
        while not ended.wait(0.002):
            for ward in list(live):
                ward.send_due()

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder, find("nats-server"), names))
        wards = []
        for first in range(0, len(names), each):
            urls = {
                p: cluster.nats.url(p, n % 3) for n, p in enumerate(names[first : first + each])
            }
            wards.append(stack.enter_context(closing(LiveWard(urls, 900, cluster.nats.ca_file))))
        (sender := threading.Thread(target=send)).start()
        stack.callback(sender.join)
        stack.callback(ended.set)
        print(
            "| Workers | Patients | Frames a second | µs a frame: workers | NATS | PostgreSQL |",
            end=" ",
        )
        print("Journal bytes a frame | Peak MB a worker |")
        print("|---" * 8 + "|")
        for ward in wards:
            cluster.add_workers()
            heard = len(live) * each
            ward.enrol(lambda sent, heard=heard: 2 * (known(cluster) - heard) >= sent)
            live.append(ward)
            measure(cluster, len(live) * each)

        for worker in cluster.workers[1:]:
            worker.stop(signal.SIGKILL)
        killed_s = time.monotonic()
        del cluster.workers[1:]
        until(lambda: time.sleep(0.2) or cluster.first.metric("partitions_monitored") == PARTITIONS)
        taken_s = time.monotonic() - killed_s
        time.sleep(4 * WARM_S)
        measure(cluster, len(names))
        print(f"\nOne worker took over {(WORKERS - 1) * each} patients in {taken_s:.1f} s")


def known(cluster):
    return sum(worker.metric("patients") for worker in cluster.workers)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
