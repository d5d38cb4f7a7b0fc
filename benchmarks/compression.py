"""The codecs on mitdb's first lead: size, error, hidden beats, alerts and speed.

`python -m benchmarks.compression [PART...]` runs the named parts, or the first two. Ratios are
against 11 bits a sample, from real bytes with the model's counted. The slower parts use some of the
held-out records, unless `--all` is given.
"""

import io
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import wfdb

from benchmarks import recordings
from vitalward import detect_beats, read_recording
from vitalward.compression import CODECS, Encoder, compress_block, decode, decompress_block
from vitalward.compression.codecs import LAYERED, SENSING, encode, find_beats
from vitalward.compression.energy import in_seconds, loopback
from vitalward.compression.files import Summary, compress_file, decompress_file, learn_section
from vitalward.compression.shared_model import is_model, read_model
from vitalward.monitors.rule_files import load_rules
from vitalward.pipeline.replay import replay
from vitalward.settings import Policy
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

# Every constant in the codecs was chosen on these alone: every second person (201 and 202 are one).
FITTING = {101, 104, 108, 112, 115, 118, 122, 201, 202, 205, 208, 215, 223}
RATE_HZ = 360.0
BEAT_SYMBOLS = list("NLRBAaJSVrFejnE/fQ?")
WINDOWS_S = ((0.05, 0.05), (0.1, 0.1), (0.25, 0.4))
LIVE_S = 420
CS_S = 360  # Recovery is slow, so `cs` files are measured on this much of each record.
LIMITS = {
    "shipped": "",
    "own": "asystole: 3 s, slow_heart: 44 /min, fast_heart: 125 /min, ventricular_beats: 3",
}
EVERY_RECORD = "--all" in sys.argv


@cache
def mitdb():
    records = {}
    for path in sorted((recordings() / "mitdb").glob("*.hea")):
        counts = np.rint(200 * read_recording(path, channels={"ecg": "1"}).samples("ecg").values)
        notes = wfdb.read_annotations(path.with_suffix(".atr"))
        frame = Waveform(path.stem, "ecg", 0, RATE_HZ, counts.astype(np.int16), 1 / 200)
        records[int(path.stem)] = frame, np.asarray(notes.sample), np.array(notes.symbol)
    return records


def some(every=1):
    numbers = mitdb() if EVERY_RECORD else sorted(set(mitdb()) - FITTING)[::every]
    return {number: mitdb()[number][0] for number in numbers}


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def through_file(frame, codec, prdn=9.0, classic=False):
    """The size, the decoded values and the decoder's CPU time."""
    file = io.BytesIO()
    size = compress_file([frame], file, codec, prdn).bytes
    file.seek(0)
    frames, cpu_s = timed(lambda: list(decompress_file(file, Summary(), classic=classic)))
    return size, np.concatenate([f.values for f in frames]), cpu_s


def live(frame, codec, prdn=9.0):
    """The same, through a sensor's packets, and the share of them that went at the full rate."""
    pairs = list(loopback(Encoder(codec, prdn), in_seconds([frame])))
    models = {m.id: m for m in (read_model(packet) for packet, _ in pairs if is_model(packet))}
    own = [(packet, d) for packet, d in pairs if d and d.codec == codec]
    _, cpu_s = timed(lambda: [decode(packet, models) for packet, _ in own])
    share = sum(len(d.waveform.samples) for _, d in own) / len(frame.samples)
    values = np.concatenate([d.waveform.values for _, d in pairs if d])
    return sum(len(packet) for packet, _ in pairs), values, cpu_s / max(share, 1e-9), 1 - share


def ratio(frame, size):
    return len(frame.samples) * 11 / 8 / size


def errors(frame, decoded):
    """PRDN, and PRD with only the recorder's offset removed, where samples came back."""
    known = ~np.isnan(decoded)
    original = frame.values[known]
    error = 100 * np.linalg.norm(original - decoded[known])
    return error / np.linalg.norm(original - original.mean()), error / np.linalg.norm(original)


def means(rows):
    """`held-out (all)` for each column of rows by record."""
    held = np.mean([row for number, row in rows.items() if number not in FITTING], axis=0)
    whole = np.mean(list(rows.values()), axis=0)
    return "".join(f"{f'{a:.2f} ({b:.2f})':>18}" for a, b in zip(held, whole, strict=True))


def ventricular_misses(number, decoded):
    """By window, the ventricular beats with a correlation under 0.9; then their number."""
    frame, places, symbols = mitdb()[number]
    places = places[(symbols == "V") & (places > RATE_HZ) & (places < len(decoded) - RATE_HZ)]
    misses = []
    for before_s, after_s in WINDOWS_S:
        around = places[:, None] + np.arange(-round(before_s * RATE_HZ), round(after_s * RATE_HZ))
        a, b = (v[around] - v[around].mean(axis=1, keepdims=True) for v in (frame.values, decoded))
        misses.append(((a * b).sum(1) <= 0.9 * np.sqrt((a * a).sum(1) * (b * b).sum(1))).sum())
    return np.array([*misses, len(places)])


def beat_counts(number, decoded):
    """Twice the beats matched within 150 ms, and those annotated plus those found."""
    _, places, symbols = mitdb()[number]
    true, found = places[np.isin(symbols, BEAT_SYMBOLS)], detect_beats(decoded, RATE_HZ)
    true = true[true < len(decoded)]
    for start, stop in zip(places[symbols == "["], places[symbols == "]"], strict=True):
        true, found = (x[(x < start) | (x > stop)] for x in (true, found))
    after = np.searchsorted(found, true).clip(1, len(found) - 1)
    nearest = after - (true - found[after - 1] < found[after] - true)
    matched = set(nearest[abs(found[nearest] - true) <= 0.15 * RATE_HZ])
    return np.array([2 * len(matched), len(true) + len(found)])


def f1(counts):
    held = sum(c for number, c in counts.items() if number not in FITTING)
    whole = sum(counts.values())
    return f"F1 {held[0] / held[1]:.4f} ({whole[0] / whole[1]:.4f})"


def files(codecs=(*CODECS, "cs classic")):
    print("Files: held-out (all) ratio, PRDN %, PRD %; decoding speed; beat F1; V beats under 0.9")
    for codec in codecs:
        through_file(mitdb()[101][0].cut(0, 20_000), codec.split()[0])
        rows, counts, misses, cpu_s, seconds = {}, {}, 0, 0, 0
        name, _, classic = codec.partition(" ")
        for number, (whole, _, _) in mitdb().items():
            frame = (
                whole.cut(0, int(CS_S * RATE_HZ)) if name == "cs" and not EVERY_RECORD else whole
            )
            size, decoded, spent_s = through_file(frame, name, classic=bool(classic))
            seconds += frame.end_ns / SECOND
            rows[number] = ratio(frame, size), *errors(frame, decoded)
            counts[number], cpu_s = beat_counts(number, decoded), cpu_s + spent_s
            misses += ventricular_misses(number, decoded)
        speed = seconds / cpu_s
        print(f"{codec:11}{means(rows)}{speed:8.0f}x  {f1(counts)}  {misses[:-1]} of {misses[-1]}")


def sensing():
    """The measurements alone, without the exact samples that a file adds."""
    print(
        "Held-out (all) PRDN % and PRD % from the measurements alone; % that a file adds; beat F1"
    )
    for name in ("cs", "cs classic", "gencs"):
        codec, _, classic = name.partition(" ")
        rows, counts = {}, {}
        for number, (whole, _, _) in mitdb().items():
            is_cut = codec == "cs" and not EVERY_RECORD
            frame = whole.cut(0, int(CS_S * RATE_HZ)) if is_cut else whole
            model, _ = learn_section(frame, find_beats(frame), codec, 9.0)
            packet, count = encode(frame, codec, model=model).packet, len(frame.samples)
            back = decode(packet, {model.id: model}, max_samples=count, classic=bool(classic))
            patched = compress_file([frame], io.BytesIO(), codec).patched_samples
            rows[number] = *errors(frame, back.waveform.values), 100 * patched / count
            counts[number] = beat_counts(number, back.waveform.values)
        print(f"{name:11}{means(rows)}  {f1(counts)}")


def flac():
    frames, size = [frame for frame, _, _ in mitdb().values()], 120 * int(RATE_HZ)
    count = sum(len(frame.samples) for frame in frames)
    cut = [f.samples[i : i + size] for f in frames for i in range(0, len(f.samples), size)]
    decompress_block(compress_block(cut[0], RATE_HZ))
    blocks, encode_s = timed(lambda: [compress_block(block, RATE_HZ) for block in cut])
    back, decode_s = timed(lambda: [decompress_block(block) for block in blocks])
    assert all(map(np.array_equal, cut, back))
    figures = {"blocks of 120 s": (sum(map(len, blocks)), encode_s, decode_s)}
    if shutil.which("flac"):
        raw = ["flac", "-sf", "--force-raw-format", "--endian=little", "--sign=signed"]
        shape = ["-8", "--no-padding", "--channels=1", "--bps=16", "--sample-rate=360"]
        with tempfile.TemporaryDirectory() as folder:
            source, packed = Path(folder, "all.raw"), Path(folder, "all.flac")
            source.write_bytes(b"".join(frame.samples.tobytes() for frame in frames))
            spent_s = _child_cpu_s([*raw, *shape, source]), _child_cpu_s([*raw, "-d", packed])
            figures["flac -8"] = packed.stat().st_size, *spent_s
    print("Lossless: pooled ratio, and ns a sample to encode and to decode")
    for name, (size, *spent_s) in figures.items():
        print(
            f"{name:16}{count * 11 / 8 / size:6.2f}", *(f"{s / count * 1e9:6.1f}" for s in spent_s)
        )


def _child_cpu_s(command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def packets():
    print(f"Live packets, first {LIVE_S} s: ratio, PRDN %, PRD %, % at full rate; speed; beat F1")
    for codec in CODECS:
        rows, counts, misses, cpu_s = {}, {}, 0, 0
        for number, whole in some().items():
            frame = whole.cut(0, int(LIVE_S * RATE_HZ))
            size, decoded, spent_s, full_rate = live(frame, codec)
            rows[number] = ratio(frame, size), *errors(frame, decoded), 100 * full_rate
            counts[number], cpu_s = beat_counts(number, decoded), cpu_s + spent_s
            misses += ventricular_misses(number, decoded)
        speed = LIVE_S * len(rows) / cpu_s
        print(f"{codec:9}{means(rows)}{speed:8.0f}x  {f1(counts)}  {misses[:-1]} of {misses[-1]}")


def distortion():
    print("Ratio by PRDN: wavelet and model in files, then live")
    for prdn in (2, 5, 9, 15, 25):
        rows = []
        for frame in some(every=3).values():
            sizes = [
                compress_file([frame], io.BytesIO(), c, prdn).bytes for c in ("wavelet", "model")
            ]
            # The first minute of a live `model` stream is `wavelet`.
            sent = loopback(
                Encoder("model", prdn), in_seconds([frame.cut(0, int(LIVE_S * RATE_HZ))])
            )
            size, samples = Counter(), Counter()
            for packet, decoded in sent:
                size[decoded.codec if decoded else "model"] += len(packet)
                if decoded:
                    samples[decoded.codec] += len(decoded.waveform.samples)
            live_ratios = [samples[c] * 11 / 8 / size[c] for c in ("wavelet", "model")]
            rows.append([*(ratio(frame, bytes_) for bytes_ in sizes), *live_ratios])
        print(f"{prdn:3}%", *(f"{mean:8.1f}" for mean in np.mean(rows, axis=0)))


@cache
def _policy(limits="shipped"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "limits.yaml")
        path.write_text(f"version: 1\nparameters: {{{LIMITS[limits]}}}\n")
        return Policy(load_rules([path] if LIMITS[limits] else []))


def _with_values(frame, values):
    return Waveform(frame.patient, frame.signal, frame.start_ns, frame.rate_hz, values)


def _physiological(frame, limits):
    found = replay(_policy(limits), frame.patient, [[frame]]).findings.alerts
    return [alert for alert in found if alert.kind == "physiological"]


def _unmatched(alerts, others):
    """The rules of the alerts during which, give or take 10 s, no other of that rule was active."""

    def overlap(a, b):
        ends_ns = [x.resolved_ns or np.inf for x in (a, b)]
        return a.rule == b.rule and max(a.raised_ns, b.raised_ns) <= min(ends_ns) + 10 * SECOND

    return [a.rule for a in alerts if not any(overlap(a, b) for b in others)]


def alerts():
    """By the shipped limits, which the encoders know, and by a patient's own, which they do not."""
    print("Physiological alerts: those of the original, then those lost and added by record")
    ways = [(through_file, codec) for codec in CODECS] + [
        (live, codec) for codec in (*LAYERED, *SENSING)
    ]
    for way, codec in ways:
        rows = {limits: [0, Counter(), Counter()] for limits in LIMITS}
        for number, frame in some().items():
            decoded = _with_values(frame, way(frame, codec)[1])
            for limits, row in rows.items():
                original, again = (_physiological(f, limits) for f in (frame, decoded))
                row[0] += len(original)
                row[1].update(f"{rule} {number}" for rule in _unmatched(original, again))
                row[2].update(f"{rule} {number}" for rule in _unmatched(again, original))
        for limits, (count, lost, added) in rows.items():
            name = f"{codec} {'live' if way is live else 'file'}, {limits}"
            print(f"{name:24}{count:4}  lost {dict(lost)}, added {dict(added)}", flush=True)


def tampering():
    """Each bidmc record untouched, and with the next other person's ECG from 180 s to 240 s."""
    people, pairs = [], []
    for path in sorted((recordings() / "bidmc").glob("*.hea"))[:: 1 if EVERY_RECORD else 2]:
        recording = read_recording(path)
        people.append(path.read_text().partition("#person")[2].split()[0])
        signals = (recording.samples(name).values[:60_000] for name in ("ecg", "ppg"))
        pairs.append(
            [Waveform("p", n, 0, 125.0, v) for n, v in zip(("ecg", "ppg"), signals, strict=True)]
        )
    print("bidmc, decoded files: false integrity alerts; % of ECG by verdict; substitutions caught")
    for codec in CODECS:
        false, caught, seconds = 0, 0, Counter()
        for i, (ecg, ppg) in enumerate(pairs):
            others = (j % len(pairs) for j in range(i, i + len(pairs)))
            donor = pairs[next(j for j in others if people[j] != people[i])][0]
            forged = np.r_[ecg.values[:22_500], donor.values[22_500:30_000]]
            for sent in (ecg, _with_values(ecg, forged)):
                decoded = _with_values(sent, through_file(sent, codec)[1])
                run = replay(_policy(), "p", [[decoded, ppg.cut(0, len(sent.samples))]])
                raised = [a.raised_ns for a in run.findings.alerts if a.kind == "integrity"]
                if sent is ecg:
                    false += len(raised)
                    seconds.update(run.summary()["vetting_seconds"].get("ecg", {}))
                else:
                    caught += any(time_ns > 180 * SECOND for time_ns in raised)
        shares = {k: round(100 * s / seconds.total(), 1) for k, s in seconds.items()}
        print(f"{codec:9}{false:4} in {len(pairs) / 7.5:.1f} h  {shares}  {caught}/{len(pairs)}")


def main():
    known = flac, files, sensing, alerts, packets, distortion, tampering
    parts = {part.__name__: part for part in known}
    for name in [name for name in sys.argv[1:] if name != "--all"] or list(parts)[:2]:
        parts[name]()
        print(flush=True)


if __name__ == "__main__":
    main()
