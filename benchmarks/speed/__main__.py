import argparse
import os
import re
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.speed import table
from vitalward.daemon.mqtt.endpoint import raise_open_file_limit

PARTS = "commands", "python", "mqtt", "http", "dashboard"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose name matches")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)!r}: choose from {', '.join(PARTS)}")
    print(table.HEAD, flush=True)
    raise_open_file_limit()
    with tempfile.TemporaryDirectory() as top:
        # Every process runs from compiled bytecode, as it does once installed, and on one thread.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{top}/bytecode")
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
        for name in asked.parts or PARTS:
            part, lines = import_module(f"benchmarks.speed.{name}"), {}
            for scale in table.SCALES:
                print(f"{name} at {scale:g}×", file=sys.stderr)
                for row in part.rows(scale, Path(tempfile.mkdtemp(dir=top))):
                    line = lines.setdefault(row.name, table.Line())
                    if re.search(asked.only, row.name) and (row.size or scale == 1):
                        line.measure(row, scale)
            print(f"| **{part.TITLE}** |{' |' * 7}")
            print(*(line for line in lines.values() if line.costs), sep="\n", flush=True)


main()
