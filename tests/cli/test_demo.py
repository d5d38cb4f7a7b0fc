import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXPECTED = {
    ("bed-1", "GlucoseUrgentLow"),
    ("bed-2", "Asystole"),
    ("bed-4", "EcgManipulated"),
    ("bed-5", "GlucoseManipulated"),
    ("bed-9", "GlucoseLowExpected"),
}


@pytest.mark.timeout(600)
def test_a_wheel_installed_outside_the_checkout_runs_the_demo(tmp_path):
    site = tmp_path / "site"
    install = "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site
    subprocess.run([sys.executable, "-m", "pip", *install, Path(__file__).parents[2]], check=True)
    # Kernels are stamped by their source, so those compiled already serve, and save a minute.
    for kept in (source := Path(__file__).parents[2] / "src").glob("**/__pycache__/*.nb[ic]"):
        if (folder := site / kept.parent.relative_to(source)).is_dir():
            shutil.copy(kept, folder)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = [sys.executable, "-c", "import vitalward; print(vitalward.__file__)"]
    assert subprocess.check_output(where, **options).startswith(str(site))

    command = [site / "bin" / "vitalward", "demo", "--duration", "60s", "--http", "127.0.0.1:0"]
    raised = set()
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as demo:
        for line in demo.stdout:
            raised.update(re.findall(r"(?:HIGH|MEDIUM|LOW) +(bed-\d)  (\w+):", line))
            if raised >= EXPECTED:
                demo.terminate()
    assert raised >= EXPECTED
    assert demo.returncode == 0
