"""Fuzzes each parser with atheris: `python -m benchmarks.fuzzing [SECONDS] [TARGET...]`.

One input may take 10 s and the process 2 GB. Kernels are not traced, but with NUMBA_BOUNDSCHECK=1
they check every index. A fault's input is kept in `fuzzing-faults/`.
The share of inputs that were taken shows how far past its first checks a parser was driven.
"""

import inspect
import os
import random
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from tests.fuzz.targets import TARGETS

FAULTS = Path("fuzzing-faults")
EXTREMES = "nan", "inf", "-0", "1e308", "1e-320", "9" * 20, "9999-12-31", "0001-01-01", "null", "[]"
SIZES = (
    "0",
    "1",
    "-1",
    "0.5",
    "0.000001",
    "1e-30",
    "1e30",
    *(str(7**power) for power in range(1, 24)),
)
_WORD = re.compile(rb"[A-Za-z_]+|[0-9][0-9.]*")
_USES_NUMBA = re.compile(r"(?m)^@kernel|^(from|import) numba")


def _trace_our_functions(atheris):
    """numba cannot compile traced code, so modules that use it are left out."""
    for name, module in list(sys.modules.items()):
        if name.startswith("vitalward.") and not _USES_NUMBA.search(inspect.getsource(module)):
            owners = [module, *(c for c in vars(module).values() if inspect.isclass(c))]
            for function in {f for o in owners for f in vars(o).values() if inspect.isfunction(f)}:
                if function.__module__ == name:
                    atheris.instrument_func(function)


def _refuse_sockets(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemError("an input led a parser to the network")


def fuzz(name, seconds):
    """Keeps the smallest input for each place that raises, and goes on."""
    import atheris

    run, seeds = TARGETS[name]
    smallest, taken = {}, seeds()
    count = len(taken)

    def try_one(data):
        try:
            if run(data):
                taken[count:] = [*taken[count:][-2 * count :], data]
                os.write(sys.stdout.fileno(), b".")  # libFuzzer ends the process without a flush
        except Exception as error:
            ours = [
                f
                for f in traceback.extract_tb(error.__traceback__)
                if "site-packages" not in f.filename
            ]
            fault = (
                f"{name}-{type(error).__name__}-{Path(ours[-1].filename).stem}-{ours[-1].lineno}"
            )
            if len(data) < smallest.get(fault, len(data) + 1):
                smallest[fault] = (FAULTS / fault).write_bytes(data)

    sys.addaudithook(_refuse_sockets)
    corpus, words = Path(sys.argv[-1]), set(EXTREMES)
    for index, seed in enumerate(taken):
        run(seed)  # which also imports and compiles what it needs
        (corpus / str(index)).write_bytes(seed)
        words.update(word.decode() for word in re.findall(rb"[A-Za-z_/]{2,20}", seed))
    words = sorted(words)
    (corpus / "words").write_text("".join(f'"{word}"\n' for word in words))
    _trace_our_functions(atheris)

    def mutate(data, max_size, seed):
        """libFuzzer's corpus is soon mostly refusals, so half the changes are to an input that was
        taken. Half of those make one word another of its kind, which most often still parses."""
        rng = random.Random(seed)
        data = rng.choice(taken) if seed & 1 else data
        if seed & 3 != 3 or not (spans := [word.span() for word in _WORD.finditer(data)]):
            return atheris.Mutate(data[:max_size], max_size)
        start, stop = rng.choice(spans)
        other = rng.choice(EXTREMES + SIZES if data[start:stop][:1].isdigit() else words)
        return (data[:start] + other.encode() + data[stop:])[:max_size]

    caps = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048", "-max_len=8192"]
    caps.append(f"-dict={corpus / 'words'}")
    options = [*caps, "-print_final_stats=1", f"-artifact_prefix={FAULTS}/{name}-", str(corpus)]
    atheris.Setup([sys.argv[0], *options], try_one, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    seconds, *names = sys.argv[1:] or ["60"]
    FAULTS.mkdir(exist_ok=True)
    print(f"{'parser':12}{'inputs':>10}{'taken':>7}  faults")
    for name in names or TARGETS:
        with tempfile.TemporaryDirectory() as corpus:
            code = f"from benchmarks.fuzzing import fuzz; fuzz({name!r}, {int(seconds)})"
            done = subprocess.run(
                [sys.executable, "-c", code, corpus], capture_output=True, check=False
            )
        log = done.stderr.decode(errors="replace")
        if not (count := re.search(r"number_of_executed_units: (\d+)", log)):
            sys.exit(log[-2_000:])
        faults = sorted(path.name for path in FAULTS.glob(f"{name}-*"))
        figures = f"{int(count[1]):10,}{len(done.stdout) / int(count[1]):7.1%}"
        print(f"{name:12}{figures}  {' '.join(faults) or 'none'}", flush=True)
    if any(FAULTS.iterdir()):
        sys.exit(1)
    FAULTS.rmdir()


if __name__ == "__main__":
    main()
