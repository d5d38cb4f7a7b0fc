"""`python -m benchmarks [NAME...]` runs the named benchmarks, or all, each in its own process."""

import subprocess
import sys
from pathlib import Path

here = Path(__file__).parent
known = [path.stem for path in here.glob("[a-z]*.py") if "def main(" in path.read_text()]
known = sorted(known + [path.parent.name for path in here.glob("*/__main__.py")])
failed = []
for name in sys.argv[1:] or known:
    if name not in known:
        sys.exit(f"no benchmark {name!r}: choose from {', '.join(known)}")
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
