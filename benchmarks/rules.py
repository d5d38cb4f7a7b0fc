"""The shipped rules: alarms on challenge2015, glucose events on azt1d, and the cost of a batch."""

import time
from collections import Counter

import numpy as np

from benchmarks import recordings
from vitalward import read_recording
from vitalward.models.beats import BeatDetector
from vitalward.models.glucose.trends import GlucoseTrends
from vitalward.models.pulses import PulseDetector
from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.watch import Watch
from vitalward.pipeline.lanes import RHYTHM_SIGNALS
from vitalward.signals.batches import Segments, Series
from vitalward.signals.catalogue import BUILT_IN, GLUCOSE_HOLD_NS, TICK_NS
from vitalward.signals.times import DAY, MILLISECOND, MINUTE, SECOND

ALARMS = ("Asystole", "Bradycardia", "Tachycardia")
ALARM_FROM_NS, ALARM_TO_NS = 284 * SECOND, 305 * SECOND
JITTER_NS = 15 * SECOND
AZT1D_COLUMNS = {"glucose": ["CGM", "Readings (CGM / BGM)"]}


def judge(rule_set, series):
    watch = Watch(rule_set, BUILT_IN)
    watch.assign(0, "patient", {})
    end_ns = max(int(one.times_ns[-1]) for one in series.values())
    return list({one.id: one for one in watch.update(series, end_ns) + watch.finish()}.values())


def rhythm_series(recording):
    series = {}
    for signal in recording.signals.keys() & RHYTHM_SIGNALS.keys():
        samples, rate_hz = recording.samples(signal).values, recording.signals[signal].rate_hz
        zero, offsets = np.zeros(1, np.int64), np.array([0, len(samples)])
        timing = zero, np.array([SECOND / rate_hz]), np.array([float(rate_hz)]), np.zeros(1, bool)
        segments = Segments(zero, *timing, offsets, samples.astype(np.float32))
        detector = BeatDetector() if signal == "ecg" else PulseDetector()
        slots, times_ns, *columns = detector.update(segments).ticks
        for name, values in zip(RHYTHM_SIGNALS[signal], columns, strict=False):
            series[name] = Series(slots, times_ns, values)
    return series


def alarm_records(folder, pattern="[abt]*.hea"):
    """Each record's name, the rule for its alarm, whether the alarm was true, and its series."""
    for header in sorted(folder.glob(pattern)):
        rule, label = (line[1:].strip() for line in header.read_text().splitlines()[-2:])
        yield header.stem, rule, label == "True alarm", rhythm_series(read_recording(header))


def priorities_at_alarm(rule_set, rule, series):
    return {
        alert.priority
        for alert in judge(rule_set, series)
        if alert.rule == rule
        and alert.raised_ns <= ALARM_TO_NS
        and (alert.resolved_ns is None or alert.resolved_ns >= ALARM_FROM_NS)
    }


def alarms(rule_set, records):
    counts = Counter()
    for name, rule, is_true, series in records:
        priorities = priorities_at_alarm(rule_set, rule, series)
        # The rules were adjusted on the records whose number is under 500.
        for part in ("all", "held out") if int(name[1:4]) >= 500 else ("all",):
            counts[part, rule, is_true, "records"] += 1
            counts[part, rule, is_true, "raised"] += bool(priorities)
            counts[part, rule, is_true, "high"] += "high" in priorities
    print(f"{'challenge2015':22}{'true raised':>13}{'true high':>13}{'false high':>13}")
    for part in ("held out", "all"):
        for rule in ALARMS:
            cells = (
                f"{counts[part, rule, is_true, what]}/{counts[part, rule, is_true, 'records']}"
                for is_true, what in ((True, "raised"), (True, "high"), (False, "high"))
            )
            print(f"{part + ' ' + rule:22}" + "".join(f"{cell:>13}" for cell in cells))


def consensus_onsets(times_ns, beyond):
    """By plain counting: 15 minutes of readings beyond the limit begin an event, and 15 end it."""
    onsets_ns, inside, run = [], False, 0
    for i in range(len(times_ns)):
        joined = i and times_ns[i] - times_ns[i - 1] <= GLUCOSE_HOLD_NS
        run = run if joined and beyond[i] == beyond[i - 1] else i
        if beyond[i] != inside and times_ns[i] - times_ns[run] >= 15 * MINUTE - JITTER_NS:
            inside = beyond[i]
            onsets_ns += [times_ns[run]] * int(inside)
    return set(onsets_ns)


def glucose(rule_set, folder):
    raised, agreed, counted, days = Counter(), Counter(), Counter(), 0
    for path in sorted(folder.glob("*.csv")):
        recording = read_recording(path, channels=AZT1D_COLUMNS, units={"glucose": "mg/dL"})
        times_ns, values = recording.samples("glucose")
        series = {"glucose": Series(np.zeros(len(values), np.int64), times_ns, values)}
        trends = GlucoseTrends()
        trends.grow(1)
        alerts = judge(rule_set, series | trends.update(series))
        raised.update(alert.rule for alert in alerts)
        days += len(values) * 5 * MINUTE / DAY
        for rule, beyond in {
            "GlucoseLow": values < 70,
            "GlucoseLowLevel2": values < 54,
            "GlucoseHigh": values > 180,
            "GlucoseHighLevel2": values > 250,
        }.items():
            onsets_ns = consensus_onsets(times_ns, beyond)
            counted[rule] += len(onsets_ns)
            agreed[rule] += len(onsets_ns & {one.onset_ns for one in alerts if one.rule == rule})
    print(f"\n{f'azt1d, {days:.0f} days':22}{'alerts':>9}{'a week':>9}{'counted':>9}{'in both':>9}")
    for rule in rule_set.rules:
        if rule in raised:
            cells = raised[rule], f"{7 * raised[rule] / days:.1f}"
            cells += counted.get(rule, ""), agreed.get(rule, "")
            print(f"{rule:22}" + "".join(f"{cell:>9}" for cell in cells))


def cost(rule_set, patients=4_000, seconds=30):
    """Every 50 ms, a twentieth of the ward sends one second of a normal ECG and pulse."""
    watch = Watch(rule_set, BUILT_IN)
    for slot in range(patients):
        watch.assign(slot, str(slot), {})
    normal = dict(zip(RHYTHM_SIGNALS["ecg"] + RHYTHM_SIGNALS["ppg"], (70, 0.5, 1) * 2, strict=True))
    spent_s = []
    for call in range(20 * seconds):
        slots = np.repeat(np.arange(call % 20, patients, 20), 4)
        times_ns = call // 20 * SECOND + np.arange(len(slots)) % 4 * TICK_NS
        series = {
            name: Series(slots, times_ns, np.full(len(slots), value, float))
            for name, value in normal.items()
        }
        start_s = time.process_time()
        watch.update(series, SECOND + call * 50 * MILLISECOND)
        spent_s.append(time.process_time() - start_s)
    start_s = time.process_time()
    for _ in range(1_000):
        watch.update({}, (seconds + 1) * SECOND)
    idle_us = (time.process_time() - start_s) * 1e3
    start_s = time.process_time()
    size = np.mean([len(watch.save(slot)) for slot in range(1_000)])
    save_us = (time.process_time() - start_s) * 1e3
    print(f"\n{patients:,} patients, {len(rule_set.rules)} rules")
    print(f"a 50 ms batch: {np.median(spent_s) * 1e3:.2f} ms; an empty one: {idle_us:.0f} µs")
    print(f"saving a patient: {save_us:.0f} µs, {size:.0f} bytes")


def main():
    rule_set = load_rules()
    alarms(rule_set, alarm_records(recordings() / "challenge2015"))
    glucose(rule_set, recordings() / "azt1d")
    cost(rule_set)


if __name__ == "__main__":
    main()
