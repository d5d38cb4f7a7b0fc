"""The last commit, installed outside the checkout from a wheel and from a git URL, runs the demo.

`python -m benchmarks.installs [PYTHON...]` takes interpreters' paths, and by default this one.
"""

import json
import os
import pwd
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Every tag that Debian 12, and so Raspberry Pi OS, accepts on 64-bit Arm.
ARM = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 37))]
# The whole of the demo's story, and enough for its first alarms.
WHOLE, BRIEF = "150s", "30s"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def warm_up(venv):
    """Seconds of CPU."""
    before_s = os.times().children_user
    run(venv / "bin/vitalward", "warm-up", cwd=venv)
    return os.times().children_user - before_s


def demo(venv, duration):
    """As an account that can write neither to the install nor to a home, if there is one."""
    account, base = {}, (venv / "bin/python").resolve()
    if os.getuid() == 0 and all(folder.stat().st_mode & 0o001 for folder in base.parents):
        nobody = pwd.getpwnam("nobody")
        account = {"user": nobody.pw_uid, "group": nobody.pw_gid}
    how = "read-only" if account or os.getuid() else "as root"
    environment = {"HOME": str(venv), "PYTHONUNBUFFERED": "1"}
    counting = (
        "from numba.core import event\n"
        "class Told(event.Listener):\n"
        "    def on_start(self, told): print('compiling', told.data['dispatcher'])\n"
        "    def on_end(self, told): pass\n"
        "event.register('numba:compile', Told())\n"
        "from vitalward.cli import main; main()"
    )
    command = [venv / "bin/python", "-c", counting, "demo", "--duration", duration]
    run("chmod", "-R", "a-w,a+rX", venv)
    began_s, ready_s, lines = time.monotonic(), None, []
    with subprocess.Popen(
        [*command, "--http", "127.0.0.1:0"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=venv,
        env=environment,
        **account,
    ) as process:
        for line in process.stdout:
            lines.append(line)
            if line.startswith("Open the dashboard"):
                ready_s = time.monotonic() - began_s
    run("chmod", "-R", "u+w", venv)
    said = "".join(lines)
    if process.returncode or "Traceback" in said or "GlucoseUrgentLow" not in said:
        sys.exit(f"the demo failed:\n{said}")
    compiled = [line for line in lines if line.startswith("compiling")]
    print(*compiled, sep="", end="", file=sys.stderr)
    return f"the demo runs {how}, ready in {ready_s:.1f} s, {len(compiled)} kernels compiled"


def arm_wheels(pip, wheel, folder):
    """pip fails if any dependency, direct or not, has no such wheel."""
    options = ["--dry-run", "--quiet", "--report=-", "--only-binary=:all:", f"--target={folder}"]
    report = run(*pip, "install", *options, *(f"--platform={tag}" for tag in ARM), wheel)
    files = [one["download_info"]["url"] for one in json.loads(report)["install"]]
    native = sum("aarch64" in file for file in files)
    return f"all {len(files) - 1} dependencies have a wheel for 64-bit Arm, {native} of them native"


def main():
    for python in sys.argv[1:] or [sys.executable]:
        with tempfile.TemporaryDirectory() as scratch:
            folder, url = Path(scratch), f"git+{ROOT.as_uri()}"
            folder.chmod(0o755)
            run(python, "-m", "venv", venv := folder / "venv")
            pip = venv / "bin/python", "-m", "pip"
            version = run(python, "--version").strip()
            commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
            run(*pip, "wheel", "--no-deps", f"--wheel-dir={folder}", f"{url}@{commit}")
            [wheel] = folder.glob("*.whl")
            print(f"{version}: {arm_wheels(pip, wheel, folder / 'arm')}", flush=True)
            run(*pip, "install", wheel)
            print(f"{version}: warm-up takes {warm_up(venv):.0f} s of CPU", flush=True)
            print(f"{version}, from a wheel: {demo(venv, WHOLE)}", flush=True)
            # The dependencies and the compiled kernels stay.
            run(*pip, "uninstall", "--yes", "vitalward")
            run(*pip, "install", f"{url}@{commit}")
            print(f"{version}, from a git URL: {demo(venv, BRIEF)}", flush=True)


if __name__ == "__main__":
    main()
