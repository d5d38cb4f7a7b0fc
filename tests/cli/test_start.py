"""A command imports only what it uses, and no input makes it compile after the warm-up."""

import json
import subprocess
import sys

import pytest

from vitalward.store.database import Database

DEAR = {"numpy", "numba", "scipy", "pandas", "wfdb", "sqlalchemy", "aiohttp", "paho", "torch"}
GLUCOSE = "time,glucose_mg_dl\n2025-01-01T00:00Z,100\n2025-01-01T00:05Z,104\n"
# Runs commands in one process, and prints the packages that are loaded after each.
IMPORTS = """
import json, shlex, sys
from typer.testing import CliRunner
from vitalward.cli import app

for line in sys.argv[1:]:
    done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    print(json.dumps(list(sys.modules)))
"""
# Prints the kernels that real inputs call with types that the warm-up did not.
SIGNATURES = """
import gc, shlex, sys
import numpy as np
from typer.testing import CliRunner
from vitalward import Monitor, detect_beats
from vitalward.cli import app
from vitalward.kernel import _Kernel

def run(line):
    done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == 0, done.output

def compiled():
    kernels = [own for own in gc.get_objects() if type(own) is _Kernel]
    used = [own for own in kernels if "_dispatcher" in vars(own)]
    return {(own.__module__, own.__name__, s) for own in used for s in own.signatures}

run("warm-up")
warmed = compiled()
assert warmed
for line in sys.argv[1:]:
    run(line)
wave = np.sin(np.arange(5_000) / 40) ** 9
frozen = np.frombuffer(wave.tobytes())
for values in wave[::2], frozen, wave.astype("f4"), (wave * 9).astype("i2"), wave.tolist():
    detect_beats(values, rate_hz=250)
    Monitor("once[0,9](x > 0)").update(np.arange(2 * len(values))[::2], x=values)
print(*compiled() - warmed, sep="\\n", end="")
"""


def run(code, lines, folder):
    command = [sys.executable, "-W", "error:Cannot cache", "-c", code, *lines]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("lines", "used"),
    [
        (["--help", "assure risk --help", "tls create localhost"], set()),
        (["inspect glucose.csv", "rules check", "rules list"], {"numpy"}),
        (
            [
                "user add ada",
                "device add bed-1",
                "device list",
                "alert list",
                "patient list",
                "codec list",
                "quarantine list",
                "backup saved --without-key",
                "compact",
            ],
            {"numpy", "sqlalchemy"},
        ),
        (["replay glucose.csv", "report glucose.csv"], {"numpy", "numba", "scipy"}),
    ],
    ids=["help", "files", "store", "pipeline"],
)
def test_a_command_loads_no_dear_library_that_it_does_not_use(lines, used, tmp_path):
    """numba imports the top of scipy, to check its version."""
    (tmp_path / "glucose.csv").write_text(GLUCOSE)
    Database(tmp_path / "vitalward-data", create=True).close()
    for line, printed in zip(lines, run(IMPORTS, lines, tmp_path).splitlines(), strict=True):
        assert DEAR.intersection(json.loads(printed)) <= used, line


def test_after_the_warm_up_no_recording_or_array_needs_another_kernel(data, tmp_path):
    names = "bidmc/bidmc01.hea", "challenge2015/v248s.hea", "exports/dexcom_clarity_g6.csv"
    lines = [f"{verb} '{data / name}'" for name in names for verb in ("replay", "report")]
    lines += [f"replay '{min(data.glob('wrist/*.edf'))}'", f"beats '{data / names[0]}'"]
    assert run(SIGNATURES, lines, tmp_path) == ""
