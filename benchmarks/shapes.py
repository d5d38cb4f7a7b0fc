"""Shape expressions: against brute force, their speed, and the shipped shape on mitdb."""

import time
from collections import Counter

import numpy as np
import wfdb

from benchmarks import BEAT_SYMBOLS, TUNING, recordings
from benchmarks.rules import judge
from tests.models.waves import segments
from tests.monitors.shapes.brute_force import differences_from_brute_force
from vitalward import read_recording
from vitalward.models.beats import BeatDetector
from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.shapes import ShapeEntry, ShapeMatcher, read_shape
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.times import HOUR, MILLISECOND, SECOND

# A paced beat is as wide as a blocked one. ANSI/AAMI EC57 leaves these records out, too.
PACED = {"102", "104", "107", "217"}
NEAR_NS = 150 * MILLISECOND
STROKE = "lin(duration in [8ms, 60ms], {})"
PATTERNS = {
    "3 lines": "".join(map(STROKE.format, ("slope > 10", "slope < -10", "slope > 2"))),
    "2 lines, shared slope": STROKE.format("slope > 10, up = slope")
    + STROKE.format("abs(slope + up) < up / 2"),
    "repeated lines": f"({STROKE.format('slope > 2')} | {STROKE.format('slope < -2')}){{4,6}}",
    "line, then exp": STROKE.format("slope < -10")
    + "exp(duration in [40ms, 120ms], rate in [-60, -10], amplitude < -0.1)",
    "sin": "sin(duration in [500ms, 600ms], frequency in [3, 6], amplitude > 0.2)",
}


def ecg(header):
    recording = read_recording(header)
    return recording.samples("ecg").values, recording.signals["ecg"].rate_hz


def speed(seconds=120):
    """Every sample is a point, and the ECG comes in one-second frames."""
    samples, rate_hz = ecg(recordings() / "mitdb" / "101.hea")
    times_s = np.arange(seconds * 250) / 250
    frames = np.interp(times_s * rate_hz, np.arange(len(samples)), samples).reshape(seconds, -1)
    batches = [segments((0, k, 250, k > 0, frame)) for k, frame in enumerate(frames)]
    print(f"\n{'one stream at 250 Hz':24}{'samples a second':>18}{'matches':>9}{'bound':>12}")
    for name, pattern in PATTERNS.items():
        shape = read_shape(ShapeEntry("ecg", "4ms", "0.03 mV", pattern), BUILT_IN)
        ShapeMatcher(shape).update(batches[0])
        matcher, began_s = ShapeMatcher(shape), time.process_time()
        found = [matcher.update(batch).values for batch in batches]
        rate = frames.size / (time.process_time() - began_s)
        print(f"{name:24}{rate:18,.0f}{(np.concatenate(found) == 1).sum():9}{shape.work:12,}")


def wide_beats(shape, header):
    """The shape's signal, and the times of the beats that it calls wide."""
    samples, rate_hz = ecg(header)
    batch, matcher = segments((0, 0, rate_hz, False, samples)), ShapeMatcher(shape)
    found = matcher.update(batch, BeatDetector().update(batch).beats)
    return found, matcher.beats_ns[found.values == 1]


def blocked_beats(header, wide_ns):
    """Annotated beats by whether they are blocked and whether they were called wide."""
    notes = wfdb.read_annotations(header.with_suffix(""), annotator="atr")
    is_beat = np.isin(notes.symbol, BEAT_SYMBOLS)
    times_ns = np.array(notes.sample)[is_beat] / 360 * SECOND
    before, up_to = (np.searchsorted(wide_ns, times_ns + away) for away in (-NEAR_NS, NEAR_NS))
    blocked = np.isin(notes.symbol, ["L", "R"])[is_beat]
    counts = Counter(zip(blocked.tolist(), (up_to > before).tolist(), strict=True))
    # What was called wide and is no beat at all counts against the shape too.
    counts[False, True] += max(len(wide_ns) - (up_to > before).sum(), 0)
    return counts


def f1(counts):
    found = 2 * counts[True, True]
    return found / (found + counts[False, True] + counts[True, False])


def bundle_branch(rule_set):
    shape, parts, alerts, hours = rule_set.shapes["wide_qrs"], {}, Counter(), Counter()
    for folder in ("mitdb", "bidmc", "challenge2015"):
        for header in sorted((recordings() / folder).glob("*.hea")):
            found, wide_ns = wide_beats(shape, header)
            if len(found.slots):
                alerts[folder] += len(judge(rule_set, {"wide_qrs": found}))
                hours[folder] += found.times_ns[-1] / HOUR
            if folder == "mitdb":
                counts, names = blocked_beats(header, wide_ns), ["all, with the paced"]
                if header.stem not in PACED:
                    names += ["all", "first half" if header.stem in TUNING else "second half"]
                names += [header.stem] * (counts[True, True] + counts[True, False] > 0)
                for name in names:
                    parts.setdefault(name, Counter()).update(counts)
    print(f"\n{'wide_qrs on mitdb':24}{'found':>8}{'missed':>8}{'false':>8}{'F1':>7}")
    for name, counts in sorted(parts.items()):
        cells = counts[True, True], counts[True, False], counts[False, True]
        print(f"{name:24}{''.join(f'{cell:8}' for cell in cells)}{f1(counts):7.3f}")
    for folder, count in alerts.items():
        print(f"QrsWidened on {folder}: {count} in {hours[folder]:.1f} h")


def ward_cost(shape, patients=4_000, seconds=60, turns=8):
    """The patients of bidmc at 250 Hz, an eighth of them in each batch."""
    leads = [ecg(header)[0] for header in sorted((recordings() / "bidmc").glob("*.hea"))]
    leads = np.array([np.repeat(lead[: 400 * 125], 2) for lead in leads], np.float32)
    detector, matcher, spent_s = BeatDetector(), ShapeMatcher(shape), np.zeros(seconds)
    for second in range(seconds):
        for turn in range(turns):
            runs = (
                (slot, second, 250, second > 0, leads[slot % len(leads), at : at + 250])
                for slot in range(turn, patients, turns)
                for at in [slot * 20 + second * 250]
            )
            beats = detector.update(batch := segments(*runs)).beats
            began_s = time.process_time()
            matcher.update(batch, beats)
            spent_s[second] += time.process_time() - began_s
    cost_us = spent_s[seconds // 2 :].mean() / patients * 1e6
    print(f"\nwide_qrs, {patients:,} patients: {cost_us:.1f} µs a patient-second, ", end="")
    print(f"{len(matcher.save(0)):,} bytes each")


def main():
    differing, compared, matched = differences_from_brute_force(range(1_000))
    print(f"{compared} random shapes, {matched} with a match: {len(differing)} unlike brute force")
    speed()
    rule_set = load_rules()
    bundle_branch(rule_set)
    ward_cost(rule_set.shapes["wide_qrs"])


if __name__ == "__main__":
    main()
