"""What a reader is taken to have already: the files that a page names, and a ward's store."""

import re
import shutil
from datetime import UTC, datetime

import numpy as np

from tests.daemon.running import until
from tests.docs.pages import ROOT
from vitalward.signals.times import DAY, HOUR, MINUTE, to_ns
from vitalward.simulator import VirtualPatient
from vitalward.store import alerts, samples
from vitalward.store.database import Database

STORE = "vitalward-data"
_PUBLIC = {
    "export.csv": "exports/dexcom_clarity_g6.csv",
    "clarity.csv": "exports/dexcom_clarity_g6.csv",
    "entries.json": "exports/nightscout_entries.json",
    "treatments.json": "exports/nightscout_treatments.json",
    "bg.csv": "t1d_uom/UoMGlucose2309.csv",
}
_SIMULATED = {
    "night.edf": "--signals ecg,ppg --duration 10min",
    "ann.csv": "--signals glucose,bolus,basal,carbs --glucose-interval 5min --duration 14d",
}


def stock_files(shell, code, public):
    """`public()` is the folder of recordings, which only some pages need."""
    names = set(re.findall(r"(?<![\w/.*-])[\w*-]+\.\w+", code))
    for name in sorted(names):
        stem, _, suffix = name.partition(".")
        if name in _PUBLIC:
            shutil.copyfile(public() / _PUBLIC[name], shell.folder / name)
        elif suffix == "hea" or name.startswith("UoM"):
            for path in public().glob(f"*/{stem}.*"):
                shutil.copyfile(path, shell.folder / path.name)
        elif name in _SIMULATED:
            shell.run(f"vitalward simulate --out ~/{stem} {_SIMULATED[name]}")
            shell.run(f"mv ~/{stem}/sim-001.{suffix} {name}")
        elif suffix == "onnx":
            _write_network(shell.folder / name)
    if "deploy/" in code:
        shutil.copytree(ROOT / "deploy", shell.folder / "deploy")


def _write_network(path):
    """It forecasts that the last of 12 readings will stay."""
    import onnx

    weights = np.zeros((38, 6), np.float32)
    weights[11] = 1
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> '
        "net (float[1,38] x) => (float[1,6] y) { y = MatMul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)


def stock_secrets(shell, settings):
    """The files and variables that the text of a settings file names."""
    for key, name in re.findall(
        r"(\w+): \{?(?:file: )?([\w.-]*(?:token|secret|\.txt))\b", settings
    ):
        secret = shell.mock_url if key in ("url", "webhook") else "a-long-enough-secret"
        (shell.folder / name).write_text(secret)
    for key, name in re.findall(r"(\w+): \{env: (\w+)\}", settings):
        shell.environment[name] = shell.mock_url.replace(
            "http", "json" if key == "apprise" else "http"
        )


def make_ward(shell):
    """Fills a store for bed-1, who is low now, and returns the placeholders that go with it."""
    start_ns = to_ns(datetime(2025, 1, 1, tzinfo=UTC))
    heart_ns = start_ns + DAY + 10 * HOUR
    glucose = VirtualPatient(
        "bed-1", 1, start_ns, signals=["glucose"], glucose_interval_ns=5 * MINUTE
    )
    heart = VirtualPatient("bed-1", 1, heart_ns, signals=["ecg", "ppg"])
    frames = [*glucose.frames(start_ns + 14 * DAY), *heart.frames(heart_ns + 5 * MINUTE)]
    shell.run("vitalward device add bed-1")
    shell.run("vitalward user add administrator --role admin")
    with Database(shell.folder / STORE) as database:
        with database.write() as connection:
            samples.add(connection, frames)
        shell.run("vitalward run")
        shell.run(
            "mosquitto_pub -u USERNAME -P PASSWORD -q 1 -t vitalward/in/bed-1/glucose/json "
            r"""-m "{\"time\": $(date +%s)000, \"value\": 48, \"unit\": \"mg/dL\"}" """
        )

        def find_low():
            with database.read() as connection:
                return [one for one in alerts.active(connection) if one.priority == "high"]

        low = until(find_low)[0]
    shell.stop("daemon")
    return {name: shell.environment[name] for name in ("USERNAME", "PASSWORD", "TOKEN")} | {
        "ID": low.id
    }
