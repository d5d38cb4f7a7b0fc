"""Compression in the daemon: what blocks and packets cost, and vetting what is reconstructed."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from benchmarks import recordings
from benchmarks.compression import through_file
from vitalward import read_recording
from vitalward.compression import CODECS, Encoder, decode, is_model, read_model
from vitalward.compression.files import digitise
from vitalward.pipeline.replay import replay, vetting_seconds
from vitalward.pipeline.spans import within
from vitalward.settings import load_settings
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND
from vitalward.simulator import VirtualPatient
from vitalward.store import blocks, packing

SECONDS = 300
JUDGED_NS, FORGED_NS = (120 * SECOND, 480 * SECOND), (180 * SECOND, 240 * SECOND)


def least_cpu_s(work: Callable[[], object]) -> float:
    spent_s = []
    for _ in range(5):
        began_s = time.process_time()
        work()
        spent_s.append(time.process_time() - began_s)
    return min(spent_s)


def by_second(frame: Waveform) -> list[Waveform]:
    rate = round(frame.rate_hz)
    return [frame.cut(n * rate, (n + 1) * rate) for n in range(SECONDS)]


def store_row(name: str, patients: list[list[Waveform]]) -> None:
    signals = [by_second(frame) for frames in patients for frame in frames]
    minutes = [own[first : first + 60] for own in signals for first in range(0, SECONDS, 60)]
    packed = list(map(blocks.pack, minutes))
    ratio = sum(len(packing.pack(minute)) for minute in minutes) / sum(map(len, packed))
    works = (blocks.pack, minutes), (packing.pack, minutes), (blocks.unpack, packed)
    costs_s = [least_cpu_s(lambda f=f, xs=xs: list(map(f, xs))) for f, xs in works]
    costs = " | ".join(f"{1e6 * cost_s / SECONDS / len(patients):.1f}" for cost_s in costs_s)
    print(f"| {name} | {ratio:.1f} | {costs} |")


def live_row(codec: str, ecg: Waveform) -> None:
    encoder, models, packets = Encoder(codec), {}, []
    for n, second in enumerate(by_second(ecg)):
        for packet in encoder.feed(second):
            if is_model(packet):
                model = read_model(packet)
                models[model.id] = model
                encoder.acknowledge(model.id)
            elif n > 70:
                packets.append(packet)
    read = partial(decode, models=models)
    count = sum(len(read(packet).waveform.samples) for packet in packets)
    cost_us = 1e6 * least_cpu_s(lambda: list(map(read, packets))) / (count / ecg.rate_hz)
    print(f"| `{codec}` | {2 * count / sum(map(len, packets)):.1f} | {cost_us:.0f} |")


def vetting_table() -> None:
    """Every other bidmc record, untouched and then with another person's ECG from 180 to 240 s."""
    policy, people = load_settings(None)[1], []
    for path in sorted((recordings() / "bidmc").glob("*.hea"))[::2]:
        recording, person = (
            read_recording(path),
            path.read_text().partition("#person")[2].split()[0],
        )
        people.append((person, *(recording.samples(s).values[:60_000] for s in ("ecg", "ppg"))))
    print("\n| Codec | False alerts | Consistent | Cannot judge | Caught | Forgery released |")
    print("|---|---|---|---|---|---|")
    for codec in CODECS:
        false, caught, released_s, seconds = 0, 0, 0.0, Counter[str]()
        for n, (person, ecg, ppg) in enumerate(people):
            donor = next(own for other, own, _ in people[n:] + people if other != person)
            for values in (ecg, np.r_[ecg[:22_500], donor[22_500:30_000]]):
                sent = Waveform("p", "ecg", 0, 125.0, values)
                label = "" if codec == "lossless" else codec
                decoded = replace(sent, samples=through_file(sent, codec)[1], codec=label)
                pulse = replace(sent, signal="ppg", samples=ppg[: len(values)])
                run = replay(policy, "p", [[decoded, pulse]])
                raised = [a.raised_ns for a in run.findings.alerts if a.kind == "integrity"]
                if values is ecg:
                    false += len(raised)
                    seconds.update(vetting_seconds(within(run.findings.spans["ecg"], *JUDGED_NS)))
                else:
                    caught += any(time_ns > FORGED_NS[0] for time_ns in raised)
                    forged = within(run.findings.spans["ecg"], *FORGED_NS)
                    released_s += vetting_seconds(forged)["consistent"]
        shares = [seconds[verdict] / seconds.total() for verdict in ("consistent", "cannot_judge")]
        cells = false, *(f"{share:.1%}" for share in shares), f"{caught} of {len(people)}"
        print(f"| `{codec}` |", *(f"{cell} |" for cell in cells), f"{released_s:.0f} s |")


def main() -> None:
    worn = [
        VirtualPatient("ada", seed, 0, signals=["ecg", "ppg"]).frames(SECONDS * SECOND)
        for seed in range(4)
    ]
    as_json = [[replace(f, samples=np.round(f.values, 3), gain=0.0) for f in own] for own in worn]
    bedside = []
    for path in sorted((recordings() / "bidmc").glob("bidmc??.hea"))[:10]:
        recording = read_recording(path)
        whole = (Waveform("ada", s, 0, 125.0, recording.samples(s).values) for s in ("ecg", "ppg"))
        bedside.append([digitise([frame])[1][0] for frame in whole])
    print("| ECG and PPG | Ratio | Write, µs a patient-second | Uncompressed | Read |")
    print("|---|---|---|---|---|")
    store_row("simulated, int16", worn)
    store_row("simulated, JSON decimals", as_json)
    store_row("ten bidmc records, int16", bedside)
    print("\n| Codec | Ratio | Decoding, µs a patient-second |\n|---|---|---|")
    for codec in CODECS:
        live_row(codec, next(frame for frame in worn[1] if frame.signal == "ecg"))
    vetting_table()


if __name__ == "__main__":
    main()
