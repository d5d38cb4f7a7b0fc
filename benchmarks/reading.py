"""Reading recordings: CPU time and peak memory of whole commands, beside the plain library call."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ECG_RATE_HZ = 250
PEERS = {
    ".csv": "import pandas, sys; pandas.read_csv(sys.argv[1])",
    ".hea": "import wfdb, sys; wfdb.read_record(sys.argv[1], layout='expanded')",
    ".edf": "import edfio, sys; edfio.read_edf(sys.argv[1]).signals[0].data",
}


def write_glucose(folder, days):
    import numpy as np
    import pandas as pd

    times = pd.date_range("2024-01-01", periods=288 * days, freq="5min")
    glucose = (140 + 60 * np.sin(np.arange(len(times)) / 30)).astype(int)
    plain = pd.DataFrame({"time": times, "glucose_mg_dl": glucose})
    plain.to_csv(folder / f"plain_{days}d.csv", index=False)
    libre = {
        "Device": "FreeStyle Libre 3",
        "Serial Number": "0" * 36,
        "Device Timestamp": times.strftime("%m-%d-%Y %I:%M %p"),
        "Record Type": 0,
        "Historic Glucose mg/dL": glucose,
    }
    pd.DataFrame(libre).to_csv(folder / f"libreview_{days}d.csv", index=False)


def write_ecg(folder, hours):
    import edfio
    import numpy as np

    second = np.rint(200 * np.exp(-(((np.arange(ECG_RATE_HZ) - 50) / 4) ** 2))).astype("<i2")
    seconds, stem = round(hours * 3_600), f"ecg_{hours:g}h".replace(".", "_")
    digital = np.tile(second, seconds)
    digital.tofile(folder / f"{stem}.dat")
    header = f"{stem} 1 {ECG_RATE_HZ} {len(digital)}\n{stem}.dat 16 200/mV 16 0 0 0 0 II\n"
    (folder / f"{stem}.hea").write_text(header)
    signal = edfio.EdfSignal(digital / 200, ECG_RATE_HZ, label="ECG", physical_dimension="mV")
    edfio.Edf([signal]).write(folder / f"{stem}.edf")
    rows = "".join(f"@.{i * 1000 // ECG_RATE_HZ:03},{x / 200}\n" for i, x in enumerate(second))
    with (folder / f"{stem}.csv").open("w") as file:
        file.write("time,ecg_mv\n")
        file.writelines(rows.replace("@", str(whole)) for whole in range(seconds))


def write_all(folder):
    for days in (90, 900):
        write_glucose(Path(folder), days)
    for hours in (2.4, 24):
        write_ecg(Path(folder), hours)


def cost(*arguments, repeats=1):
    """The least CPU seconds, and the peak megabytes, of a Python process."""
    usages = []
    for _ in range(repeats):
        child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        if status:
            sys.exit(f"{arguments} failed")
        usages.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(usages)


def main():
    with tempfile.TemporaryDirectory() as folder:
        # A child inherits its parent's peak memory, so the files are written in another process.
        cost("-c", f"from benchmarks.reading import write_all; write_all({folder!r})")
        print(f"{'file':20}{'inspect s':>10}{'MB':>6}{'library s':>11}{'MB':>6}{'ratio':>7}")
        paths = [path for path in Path(folder).iterdir() if path.suffix in PEERS]
        for path in sorted(
            paths, key=lambda path: (path.name[:3], path.suffix, path.stat().st_size)
        ):
            repeats = 1 if path.stat().st_size > 10**8 else 3
            ours_s, ours_mb = cost("-m", "vitalward", "inspect", path, repeats=repeats)
            peer_s, peer_mb = cost("-c", PEERS[path.suffix], path, repeats=repeats)
            print(
                f"{path.name:20}{ours_s:10.2f}{ours_mb:6.0f}{peer_s:11.2f}{peer_mb:6.0f}"
                f"{ours_s / peer_s:7.2f}"
            )


if __name__ == "__main__":
    main()
