"""A whole cluster on loopback: PostgreSQL, three NATS nodes and some workers."""

import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from tests.daemon.cluster.nats import Nats
from tests.daemon.running import RunningDaemon, until
from tests.ports import free_port
from tests.store.postgres import Postgres
from vitalward.store import locks

PARTITIONS = 16
PATIENCE_S = 240
_STEPPED = (str(Path(__file__).with_name("stepped.py")),)


class Cluster:
    """Use it in a `with`, which runs `cluster init`. `settings` are added to every worker's."""

    def __init__(self, folder, nats_program, patients, settings=""):
        self.folder, self._settings = Path(folder), settings
        self._nats_program, self._patients = nats_program, patients
        self.workers = []

    def __enter__(self):
        with ExitStack() as stack:
            self.postgres = stack.enter_context(Postgres(free_port()))
            nats = Nats(self._nats_program, self.folder / "nats", free_port, self._patients)
            self.nats = stack.enter_context(nats)
            stack.callback(self._end_workers)
            self.url = self.postgres.new_database()
            self.first = self.make_worker(0)
            command = [sys.executable, "-m", "vitalward", "cluster", "init", "--config"]
            subprocess.run([*command, self.first.config], check=True)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _end_workers(self):
        for worker in self.workers:
            worker.stop(signal.SIGKILL)
            worker.database.close()

    def make_worker(self, number, only_port=None):
        """It is not started. Each begins with another NATS node, unless it has an `only_port`."""
        broker = self.nats.url("worker", number % 3)
        others = ", ".join(f"127.0.0.1:{self.nats.ports[(number + n) % 3]}" for n in (1, 2))
        if only_port:
            broker, others = f"{broker.rpartition(':')[0]}:{only_port}", ""
        settings = (
            f"broker: {broker}\nbroker_ca_file: {self.nats.ca_file}\n"
            f"cluster:\n  other_nodes: [{others}]\n{self._settings}"
        )
        options = {"settings": settings, "program": _STEPPED, "database": self.url}
        return RunningDaemon(self.folder / f"w{number}", free_port, broker=broker, **options)

    def add_workers(self, count=1, **options):
        for _ in range(count):
            worker = self.make_worker(len(self.workers), **options) if self.workers else self.first
            if self.workers:
                shutil.copy(self.first.data_dir / "vitalward.key", worker.data_dir)
            worker.launch()
            self.workers.append(worker)
        self.settle()

    def read(self, query):
        """It tries again if PostgreSQL has been away."""

        def attempt():
            with suppress(DBAPIError), self.first.database.read() as connection:
                return [query(connection)]

        return until(attempt, PATIENCE_S)[0]

    def owner(self, partition):
        name = until(lambda: self.read(locks.roll).owners.get(partition), PATIENCE_S)
        return next(worker for worker in self.workers if worker.url == name)

    def rejoin(self):
        """Wait until every worker can take partitions."""

        def have_joined():
            time.sleep(0.25)
            for worker in self.workers:
                assert worker.process.poll() is None, worker.log
            return len(self.read(locks.roll).working) == len(self.workers)

        until(have_joined, PATIENCE_S)

    def settle(self):
        """Wait until every worker is monitoring a fair share."""

        def is_settled():
            self.rejoin()
            shares = Counter(self.read(locks.roll).owners.values())
            return shares.total() == PARTITIONS and all(
                shares[worker.url] >= PARTITIONS // len(self.workers)
                and worker.request("/-/ready")[0] == 200
                and worker.metric("partitions_monitored") == shares[worker.url]
                for worker in self.workers
            )

        until(is_settled, PATIENCE_S)
