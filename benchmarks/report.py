"""`report` and `replay`: time and memory beside pandas and NeuroKit2, and events beside iglu."""

import os
import tempfile
from pathlib import Path

from benchmarks import recordings
from benchmarks.reading import PEERS, cost

ECG_RATE_HZ = 360
NEUROKIT = (
    "import sys, neurokit2, numpy; ecg = numpy.fromfile(sys.argv[1], '<i2') / 200; "
    "import time; "
    f"clean = neurokit2.ecg_clean(ecg, {ECG_RATE_HZ}); cleaned = time.process_time(); "
    f"neurokit2.ecg_peaks(clean, {ECG_RATE_HZ}); "
    "open(sys.argv[2], 'w').write(str(time.process_time() - cleaned))"
)
REPLAY = (
    "import sys, time, vitalward, vitalward.settings as s, vitalward.pipeline.replay as r; "
    "policy, ecg = s.load_settings(None)[1], vitalward.read_recording(sys.argv[1]); "
    "began = time.process_time(); r.replay(policy, ecg.patient, ecg.frames()); "
    "open(sys.argv[2], 'w').write(str(time.process_time() - began))"
)


def write_inputs(folder):
    """Public recordings, laid end to end until they are long enough."""
    import numpy as np
    import pandas as pd

    from vitalward import read_recording

    tables = (pd.read_csv(path) for path in sorted((recordings() / "azt1d").glob("*.csv")))
    people = [t.drop_duplicates("EventDateTime")["CGM"].dropna() for t in tables if "CGM" in t]
    for days in (1, 90, 900):
        glucose = np.resize(np.concatenate(people), 288 * days).astype(int)
        times = pd.date_range("2024-01-01", periods=len(glucose), freq="5min")
        table = pd.DataFrame({"time": times, "glucose_mg_dl": glucose})
        table.to_csv(Path(folder, f"{days}.csv"), index=False)
    paths = sorted((recordings() / "mitdb").glob("*.hea"))
    leads = [np.rint(200 * read_recording(p).samples("ecg").values).astype("<i2") for p in paths]
    for minutes in (144, 1_440):
        count = 60 * minutes * ECG_RATE_HZ
        np.resize(np.concatenate(leads), count).tofile(Path(folder, f"{minutes}.dat"))
        header = f"{minutes} 1 {ECG_RATE_HZ} {count}\n{minutes}.dat 16 200/mV 16 0 0 0 0 II\n"
        Path(folder, f"{minutes}.hea").write_text(header)


def show(name, own, peer=None):
    ratio = f"{own[0] / peer[0]:7.2f}" if peer else ""
    print(f"{name:44}{own[0]:8.2f}{own[1]:7.0f}{ratio}", flush=True)
    return own


def compare_events():
    import warnings
    from datetime import UTC

    import iglu_python as iglu
    import numpy as np
    import pandas as pd

    from vitalward import read_recording
    from vitalward.reports.glucose_metrics import glucose_metrics, glucose_trace

    warnings.filterwarnings("ignore", module="iglu_python")
    names, counts = ("low", "very_low", "extended_low", "high", "very_high"), []
    options = {"channels": {"glucose": ["CGM", "Readings (CGM / BGM)"]}}
    for path in sorted((recordings() / "azt1d").glob("*.csv")):
        samples = read_recording(path, **options, units={"glucose": "mg/dL"}).samples("glucose")
        events = glucose_metrics(glucose_trace(*samples, UTC), 0, "mg/dL")["events"]
        table = pd.DataFrame({"id": "p", "time": pd.to_datetime(samples[0]), "gl": samples[1]})
        theirs = iglu.episode_calculation(table, tz="UTC")["total_episodes"][:5]
        counts.append([[events[name]["count"] for name in names], theirs])
    print(f"\n{'events in azt1d':20}{'report':>8}{'iglu':>8}")
    for name, (own, peer) in zip(names, np.sum(counts, axis=0, dtype=int).T, strict=True):
        print(f"{name:20}{own:8}{peer:8}")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, inside = Path(name), Path(name, "seconds")
        # Every side runs from compiled bytecode, as it does once installed.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
        cost("-c", f"from benchmarks.report import write_inputs; write_inputs({name!r})")
        cost("-c", "import neurokit2")
        print(f"{'':44}{'CPU s':>8}{'MB':>7}{'ratio':>7}")
        for days, repeats in ((1, 4), (90, 6), (900, 2)):
            path = folder / f"{days}.csv"
            peer = show(f"{days} days: pandas", cost("-c", PEERS[".csv"], path, repeats=repeats))
            for output in ("json", "html"):
                own = cost("-m", "vitalward", "report", path, "--format", output, repeats=repeats)
                show(f"{days} days: report --format {output}", own, peer)
        for command in ("replay", "report"):
            cost("-m", "vitalward", command, recordings() / "mitdb/101.hea")
        for minutes in (144, 1_440):
            hours, header = f"{minutes / 60:g} hours", folder / f"{minutes}.hea"
            peer = cost("-c", NEUROKIT, header.with_suffix(".dat"), inside)
            detection = float(inside.read_text()), peer[1]
            show(f"{hours}: NeuroKit2, whole process", peer)
            for command in ("replay", "report"):
                show(f"{hours}: {command}", cost("-m", "vitalward", command, header), peer)
            show(f"{hours}: NeuroKit2's ecg_peaks alone", detection)
            _, memory_mb = cost("-c", REPLAY, header, inside)
            pipeline = float(inside.read_text()), memory_mb
            show(f"{hours}: reading and pipeline alone", pipeline, detection)
    compare_events()


if __name__ == "__main__":
    main()
