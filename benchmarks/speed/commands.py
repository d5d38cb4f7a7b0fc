"""The command line: the CPU time and peak memory of the whole process."""

import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial

from benchmarks.speed import SEED, inputs
from benchmarks.speed.table import Cost, Row
from vitalward.compression import CODECS
from vitalward.signals.recordings.edf_writer import write_edf
from vitalward.signals.recordings.table_writers import write_glucose_table
from vitalward.signals.recordings.wfdb_writer import write_wfdb

TITLE = "Command line"
PYTHON = shlex.quote(sys.executable)
# A child inherits its parent's peak memory, so a small process starts each command.
LAUNCHER = """import os, sys
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{os.waitstatus_to_exitcode(status)} {used.ru_utime + used.ru_stime} {used.ru_maxrss}")"""
# A command that is quicker than this may be mostly the writing of bytecode, the first time.
SHORT_S = 4
PANDAS = "pandas.read_csv", f"{PYTHON} -c 'import pandas; pandas.read_csv(\"glucose.csv\")'"
WFDB = "wfdb", f'{PYTHON} -c \'import wfdb; wfdb.read_record("public", layout="expanded")\''
EDFIO = (
    "edfio",
    f"{PYTHON} -c 'import edfio as e; [s.data for s in e.read_edf(\"heart.edf\").signals]'",
)
SLEEPECG = (
    "sleepecg, beats alone",
    f"{PYTHON} -c 'import numpy, sleepecg; "
    f'sleepecg.detect_heartbeats(numpy.fromfile("public.raw", "<i2") / 200, 360)\'',
)
FLAC = "flac -sf --force-raw-format --endian=little --sign=signed"
PACKERS = {
    "lossless": (
        ("flac -8", f"{FLAC} -8 --channels=1 --bps=16 --sample-rate=360 public.raw"),
        ("flac", f"{FLAC} -d public.flac -o back.raw"),
    )
}
RULE = """  - alert: Low{0}
    require: once[0,{0}min](glucose >= 70)
    kind: physiological
    priority: low
    summary: Low for {0} minutes
"""
RULE_TEST = """  - name: a low of {0} minutes
    every: 5min
    only: [GlucoseUrgentLow]
    series: {{glucose: 100x12 50x{0}}}
    expect: [{{alert: GlucoseUrgentLow}}]
"""
_has_run, _runs = set(), Counter()


def run(folder, line):
    """`{run}` in the line counts from 0, for a command that cannot do the same thing twice."""
    _runs[folder, line] += 1
    line = line.replace("{run}", str(_runs[folder, line] - 1))
    done = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCHER, *shlex.split(line)],
        cwd=folder,
        env=os.environ | {"NUMBA_DEBUG_CACHE": "1"},
        capture_output=True,
        check=True,
    )
    status, cpu_s, peak_kb = done.stdout.rsplit(b"\n", 2)[1].split()
    # 1 is a finding, such as a counterexample.
    if status not in (b"0", b"1") or b"Traceback" in done.stderr:
        sys.exit(f"{line}: {done.stderr.decode()}")
    return Cost(float(cpu_s), int(peak_kb) / 1024, b"[cache] data saved" in done.stdout)


def measure(folder, name, line):
    """A feature's first run may compile. It is not the one that counts."""
    cost = run(folder, line)
    if name not in _has_run and (cost.compiled or cost.seconds < SHORT_S):
        cost = run(folder, line)
    _has_run.add(name)
    return cost


def rows(scale, folder):
    def row(name, size, arguments, peer=("", "")):
        ours = partial(measure, folder, name, f"{PYTHON} -m vitalward {arguments}")
        return Row(name, size, ours, peer[0], partial(measure, folder, peer[0], peer[1]))

    write_inputs(scale, folder)
    for part in (of_recordings, of_codecs, of_assurance):
        yield from (row(*own) for own in part(scale))
    with inputs.stocked(scale, folder / "daemon") as daemon:
        daemon.stop()
    yield from (row(n, size, f"{line} --data-dir daemon/data") for n, size, line in of_the_store())
    yield row("`restore`", inputs.STORE, "restore backup0 --data-dir restored{run}")


def write_inputs(scale, folder):
    for name, days in (("glucose", 90), ("short", 14)):
        with (folder / f"{name}.csv").open("w") as file:
            write_glucose_table(inputs.diabetes(days * scale), file)
    for name, hours in (("heart", 2), ("brief", 1 / 6), ("short", 1 / 20), ("scored", 1)):
        with (folder / f"{name}.edf").open("wb") as file:
            write_edf(inputs.heart(hours * scale), file)
    public = inputs.public_ecg(2 * scale)
    write_wfdb([public], folder / "public.hea")
    public.samples.tofile(folder / "public.raw")
    numbers = range(1, round(20 * scale) + 1)
    (folder / "rules.yaml").write_text("version: 1\nrules:\n" + "".join(map(RULE.format, numbers)))
    tests = "".join(RULE_TEST.format(n % 9 + 1).replace("a low", f"low {n}") for n in numbers)
    (folder / "tests.yaml").write_text(f"tests:\n{tests}")


def of_recordings(scale):
    yield "`--help`", "", "--help", ("Python importing typer", f"{PYTHON} -c 'import typer'")
    yield "`inspect`, CSV", "90 days", "inspect glucose.csv", PANDAS
    yield "`inspect`, WFDB", "2 h of mitdb", "inspect public.hea", WFDB
    yield "`inspect`, EDF", "2 h of ECG and PPG", "inspect heart.edf", EDFIO
    yield "`replay`, glucose", "90 days", "replay glucose.csv", PANDAS
    yield "`replay`, ECG", "2 h of mitdb", "replay public.hea", SLEEPECG
    yield "`replay`, ECG and PPG", "2 h", "replay heart.edf"
    yield "`replay --html`", "2 h", "replay heart.edf --html replay.html"
    yield "`report`, glucose", "90 days", "report glucose.csv", PANDAS
    yield "`report --format html`", "90 days", "report glucose.csv --format html", PANDAS
    yield "`report`, ECG", "2 h of mitdb", "report public.hea", SLEEPECG
    yield "`beats`", "2 h of mitdb", "beats public.hea", SLEEPECG
    yield "`forecast`", "90 days", "forecast glucose.csv --enroll 1d --format csv", PANDAS
    simulate = f"simulate --seed {SEED} --out simulated{{run}}"
    yield "`simulate`, heart", "1 h", f"{simulate}h --signals ecg,ppg --duration {scale:g}h"
    yield (
        "`simulate`, glucose",
        "14 days",
        f"{simulate}g --signals glucose --duration {14 * scale:g}d",
    )
    yield "`score`", "1 h, three attacks", "score scored.edf --attack ecg-replay"
    yield "`rules check`", "20 rules", "rules check rules.yaml"
    yield "`rules test`", "20 tests", "rules test tests.yaml"
    yield "`rules learn`", "90 days", "rules learn glucose.csv --parameter very_high --tolerate 1"
    yield "`tls create`", "", "tls create localhost --out tls{run}"


def of_codecs(scale):
    for codec in CODECS:
        file, size = (
            ("public.hea", "2 h of mitdb") if codec == "lossless" else ("brief.edf", "10 min")
        )
        peers = PACKERS.get(codec) if shutil.which("flac") else None
        for verb, line, *peer in zip(
            ("compress", "decompress"),
            (
                f"{file} --codec {codec} -o {codec}{{run}}.vwz",
                f"{codec}0.vwz -o {codec}{{run}}.hea",
            ),
            *([peers] if peers else []),
            strict=True,
        ):
            yield f"`{verb}`, {codec}", size, f"{verb} {line}", *peer
    yield "`battery`, 3 min", "", "battery short.edf"


def of_assurance(scale):
    yield "`assure data`", "90 days", "assure data glucose.csv"
    yield "`assure fit`", "", "assure fit short.csv -o person{run}.json"
    yield (
        "`assure train --steps 100`",
        "",
        "assure train short.csv --steps 100 -o w{run}.safetensors",
    )
    yield "`assure verify --property rate`", "", "assure verify --property rate"
    search = f"--patient {SEED} --requirement NoSevereLow"
    budget = f"--method random --budget {100 * scale:g} --out found{{run}}"
    yield "`assure falsify`", "up to 100 runs", f"assure falsify {search} {budget}"
    yield "`assure risk`", "100 runs", f"assure risk {search} --tail 0.3 --runs {100 * scale:g}"
    small = "--rounds 1 --effort 0.05 --unseen 50 --out c{run}.safetensors"
    yield "`assure synthesize --rounds 1 --effort 0.05`", "", f"assure synthesize {small}"
    yield "`assure case --budget 30`", "", "assure case --budget 30 --out case{run}"


def of_the_store():
    yield "`export`, glucose as CSV", inputs.STORED_GLUCOSE, "export p --signal glucose"
    yield (
        "`export`, glucose as FHIR",
        inputs.STORED_GLUCOSE,
        "export p --signal glucose --format fhir",
    )
    yield (
        "`export`, ECG as EDF",
        inputs.STORED_ECG,
        "export p --signal ecg --format edf -o {run}.edf",
    )
    yield (
        "`report --patient`",
        f"{inputs.STORED_GLUCOSE} and {inputs.STORED_ECG}",
        "report --patient p",
    )
    yield "`patient list`", inputs.WARD, "patient list"
    yield "`device list`", inputs.WARD, "device list"
    yield "`device add`", "", "device add new"
    yield "`user add`", "", "user add user{run}"
    yield "`alert list --all`", inputs.STORED_ALERTS, "alert list --all"
    yield "`audit verify`", inputs.STORED_ALERTS, "audit verify"
    yield "`quarantine list`", inputs.STORE, "quarantine list"
    yield "`doctor`", inputs.STORE, "doctor --listen 127.0.0.1:0 --http 127.0.0.1:0"
    yield "`backup`", inputs.STORE, "backup backup{run}"
    yield "`erase`", inputs.STORE, "erase p{run} --yes"
    yield "`compact`", inputs.STORE, "compact"
