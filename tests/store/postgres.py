"""A real PostgreSQL of the test's own, on a free loopback port."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from tests.conftest import skip_or_fail
from tests.daemon.running import until

PASSWORD = "not-for-the-logs"


def find_programs():
    """The folder that holds initdb, which Debian keeps off the path."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(found).resolve().parent if found else None


class Postgres:
    """Use it in a `with`. It refuses to run as root, so there it runs as nobody."""

    def __init__(self, port, settings=""):
        self.port, self.process = port, None
        self._programs, self._settings, self._numbers = find_programs(), settings, itertools.count()
        nobody = pwd.getpwnam("nobody")
        as_nobody = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._as = as_nobody if os.getuid() == 0 else {}

    def __enter__(self):
        # pytest's own folders are closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="vitalward-postgres-", dir="/tmp"))
        if self._as:
            os.chown(self.folder, self._as["user"], self._as["group"])
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = "-D data -U ward -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        command = [self._programs / "initdb", *options.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self._as)
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                "unix_socket_directories = ''\n"
                f"dynamic_shared_memory_type = mmap\n{self._settings}\n"
            )
        return self.start()

    def __exit__(self, *exception):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait(60)
        shutil.rmtree(self.folder)

    def start(self):
        def is_up():
            # After a kill it refuses to start for as long as an old process lingers.
            if self.process is None or self.process.poll() is not None:
                with (self.folder / "log").open("a") as log:
                    command = [self._programs / "postgres", "-D", "data"]
                    self.process = subprocess.Popen(
                        command, cwd=self.folder, stderr=log, **self._as
                    )
            return psycopg.pq.PGconn.ping(self.url("postgres").encode()) == psycopg.pq.Ping.OK

        until(is_up, 120)
        return self

    def processes(self):
        """The ids of the server and its children."""
        found = [self.process.pid]
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError):
                if f"\nPPid:\t{found[0]}\n" in status.read_text():
                    found.append(int(status.parent.name))
        return found

    def kill(self):
        """SIGKILL, of all its processes at once."""
        self.process.send_signal(signal.SIGSTOP)
        for pid in reversed(self.processes()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait(60)

    def limit_files(self, most_bytes):
        """As a full disk would, fail every write past this place in a file, until it restarts."""
        for pid in self.processes():
            command = ["prlimit", f"--pid={pid}", f"--fsize={most_bytes}:"]
            subprocess.run(command, check=pid == self.process.pid, capture_output=True, **self._as)

    def url(self, name):
        return f"postgresql://ward:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        """The address of an empty database."""
        name = f"store{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@pytest.fixture(scope="session")
def postgres(free_port):
    if not find_programs():
        skip_or_fail("needs PostgreSQL's initdb")
    with Postgres(free_port(), "fsync = off") as server:
        yield server
