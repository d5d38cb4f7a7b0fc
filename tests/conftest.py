"""Fixtures for the real parts that tests use: recordings, system programs and the command line."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def skip_or_fail(reason):
    if os.environ.get("VITALWARD_NO_SKIPS"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def data():
    """The folder of public recordings."""
    folder = os.environ.get("VITALWARD_DATA")
    if not folder or not Path(folder).is_dir():
        skip_or_fail("needs the public recordings: set VITALWARD_DATA to their folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def program():
    """Finds a system program by name."""

    def find(name):
        path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        return path or skip_or_fail(f"needs the program {name}")

    return find


@pytest.fixture(scope="session")
def free_port():
    """Below the ports that the system hands out, so none is taken while its server restarts."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    own = range(12_000 + worker % 8 * 2_500, 12_000 + (worker % 8 + 1) * 2_500)
    ports = islice(cycle(own), os.getpid() * 97 % len(own), None)

    def find():
        for port in ports:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port

    return find


@pytest.fixture(scope="session")
def vitalward():
    """Runs the command line and checks its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "vitalward", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
