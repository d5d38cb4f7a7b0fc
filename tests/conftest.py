"""Fixtures for the real parts that tests use: recordings, system programs and the command line."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests import ports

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
    return ports.free_port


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
