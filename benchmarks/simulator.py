"""The simulator's speed, and its population beside real people with type 1 diabetes."""

import time

import numpy as np

from benchmarks import recordings
from vitalward import read_recording
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND
from vitalward.simulator import Event, VirtualPatient

START_NS = 1_800_000_000 * SECOND
AZT1D = {"channels": {"glucose": ["CGM", "Readings (CGM / BGM)"]}, "units": {"glucose": "mg/dL"}}
FIGURES = ("mean", "CV %", "70-180 %", "<70 %", ">250 %", "5-min SD")


def glucose(seed, start_ns, duration_ns, interval_ns, *script, **options):
    options |= {"signals": ["glucose"], "glucose_interval_ns": interval_ns}
    (frame,) = VirtualPatient("", seed, start_ns, script, **options).frames(start_ns + duration_ns)
    return frame


def figures(values):
    values = np.clip(values[~np.isnan(values)], 39, 401)
    shares = (values >= 70) & (values <= 180), values < 70, values > 250
    percentages = (100 * share.mean() for share in shares)
    return values.mean(), 100 * values.std() / values.mean(), *percentages, np.diff(values).std()


def crosses_on_time(seed):
    start_ns, at_ns = START_NS + seed * 37 * MINUTE, seed % 300 * 5 * SECOND
    frame = glucose(seed, start_ns, HOUR, 5 * SECOND, Event("low", at_ns), history_ns=2 * HOUR)
    return frame.times_ns[np.argmax(frame.values < 54)] == start_ns + at_ns


def main():
    VirtualPatient("", 0, START_NS, signals=["ecg", "abp", "glucose"]).frames(START_NS + SECOND)
    began_s = time.process_time()
    ward = [VirtualPatient("", seed, START_NS) for seed in range(200)]
    for seconds in range(1, 301):
        for patient in ward:
            patient.frames(START_NS + seconds * SECOND)
    print(f"streaming: {(time.process_time() - began_s) / 60_000 * 1e6:.0f} µs a patient-second")

    # The routine and the therapy were adjusted on seeds below 1,000.
    seeds, began_s = range(1_000, 1_100), time.process_time()
    simulated = [glucose(seed, START_NS, 14 * DAY, 5 * MINUTE).values for seed in seeds]
    print(f"glucose: {14 * len(seeds) / (time.process_time() - began_s):.0f} days a CPU-second")
    print(f"lows at their second: {sum(map(crosses_on_time, range(1_000, 1_500)))} of 500")

    paths = sorted((recordings() / "azt1d").glob("*.csv"))
    real = [read_recording(path, **AZT1D).samples("glucose").values for path in paths]
    print(f"{'mean of people':16}" + "".join(f"{name:>10}" for name in FIGURES))
    for name, people in (("simulated", simulated), ("azt1d", real)):
        means = np.mean([figures(values) for values in people], axis=0)
        print(f"{name:16}" + "".join(f"{mean:10.1f}" for mean in means))


if __name__ == "__main__":
    main()
