"""The shipped rules: alarms on challenge2015, mitdb and bidmc, glucose on azt1d, and their cost."""

import time
from collections import Counter

import numpy as np
import wfdb

from benchmarks import BEAT_SYMBOLS, TUNING, recordings
from vitalward import read_recording
from vitalward.models.arrhythmia import Arrhythmias
from vitalward.models.beats import BeatDetector
from vitalward.models.glucose.trends import GlucoseTrends
from vitalward.models.pulses import PulseDetector
from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.watch import Watch
from vitalward.pipeline.lanes import RHYTHM_SIGNALS
from vitalward.signals.batches import Segments, Series
from vitalward.signals.catalogue import BUILT_IN, GLUCOSE_HOLD_NS, TICK_NS
from vitalward.signals.times import DAY, HOUR, MILLISECOND, MINUTE, SECOND

VT, VF, IRREGULAR = "VentricularTachycardia", "VentricularFibrillation", "IrregularRhythm"
POOLS = {"rate": ("Asystole", "Bradycardia", "Tachycardia"), "ventricular": (VT, VF)}
RULE_FOR = {"Ventricular_Tachycardia": VT, "Ventricular_Flutter_Fib": VF}
# The ventricular and irregular rules were adjusted on these records of mitdb, and on none of bidmc.
SEEN = TUNING | {"205", "223"}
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
        detector = BeatDetector() if signal.startswith("ecg") else PulseDetector()
        rhythm, cells = detector.trace(segments)
        slots, times_ns, *columns = rhythm.ticks
        if signal.startswith("ecg"):
            columns += Arrhythmias().update(zero, rhythm, cells)
        for name, values in zip(RHYTHM_SIGNALS[signal], columns, strict=True):
            series[name] = Series(slots, times_ns, values)
    return series


def alarm_records(folder, pattern="*.hea"):
    """Each record's name, the rule for its alarm, whether the alarm was true, and its series."""
    for header in sorted(folder.glob(pattern)):
        rule, label = (line[1:].strip() for line in header.read_text().splitlines()[-2:])
        series = rhythm_series(read_recording(header))
        yield header.stem, RULE_FOR.get(rule, rule), label == "True alarm", series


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
        # The rules were designed on the records under this number. docs/heart-alarms.md says what
        # was seen of the others.
        first_later = 700 if rule in POOLS["ventricular"] else 500
        for part in ("all", "later") if int(name[1:4]) >= first_later else ("all",):
            for row in rule, *(f"{pool}, pooled" for pool in POOLS if rule in POOLS[pool]):
                counts[part, row, is_true, "records"] += 1
                counts[part, row, is_true, "raised"] += bool(priorities)
                counts[part, row, is_true, "high"] += "high" in priorities
    print(f"{'challenge2015':32}{'true raised':>13}{'true high':>13}{'false high':>13}")
    for part in ("later", "all"):
        for rule in (row for pool in POOLS for row in (*POOLS[pool], f"{pool}, pooled")):
            cells = (
                f"{counts[part, rule, is_true, what]}/{counts[part, rule, is_true, 'records']}"
                for is_true, what in ((True, "raised"), (True, "high"), (False, "high"))
            )
            print(f"{part + ' ' + rule:32}" + "".join(f"{cell:>13}" for cell in cells))


def loose_leads(rule_set, folder):
    """The ECG goes flat for 30 s, again and again, beside the real pulses of bidmc."""
    priorities = Counter()
    for header in sorted(folder.glob("*.hea")):
        series = rhythm_series(read_recording(header))
        gap = series["beat_gap"]
        flat_s = np.maximum(gap.times_ns / SECOND % 60 - 30, 0.5)
        alerts = judge(rule_set, series | {"beat_gap": gap._replace(values=flat_s)})
        priorities.update(alert.priority for alert in alerts if alert.rule == "Asystole")
    print(f"\nloose leads on bidmc: {priorities['high']} of {priorities.total()} at high priority")


def annotated_spans(header):
    """For each rule, the spans in seconds that annotations give its rhythm, and those that count.

    A tachycardia counts if it has 5 ventricular beats at over 100 a minute, flutter if it lasts
    4 s, and atrial fibrillation if it lasts 2 min. Any ventricular span excuses either alarm.
    """
    notes = wfdb.read_annotations(header.with_suffix(""), annotator="atr")
    times_s, symbols = np.array(notes.sample) / 360, np.array(notes.symbol)
    changes = np.flatnonzero(symbols == "+")
    ends_s = [*times_s[changes[1:]], times_s[-1]]
    spans = {}
    for change, end_s in zip(changes, ends_s, strict=True):
        rhythm = notes.aux_note[change].strip("(\0")
        spans.setdefault(rhythm, []).append((times_s[change], end_s))
    beats_s = times_s[np.isin(symbols, BEAT_SYMBOLS)]
    runs, flutter, atrial = (spans.get(rhythm, []) for rhythm in ("VT", "VFL", "AFIB"))
    inside = [beats_s[(beats_s >= start_s) & (beats_s < end_s)] for start_s, end_s in runs]
    fast = [(at[0], at[-1]) for at in inside if len(at) >= 5 and np.diff(at).mean() < 0.6]
    return {
        VT: (runs + flutter, fast),
        VF: (runs + flutter, [span for span in flutter if span[1] - span[0] >= 4]),
        IRREGULAR: (atrial + spans.get("AFL", []), [s for s in atrial if s[1] - s[0] >= 120]),
    }


def annotated_rhythms(rule_set, folder, leads):
    """A ventricular span is found if its alert is open within 10 s, an atrial one at any time."""
    counts, hours = Counter(), Counter()
    for header in sorted([*folder.glob("mitdb/*.hea"), *folder.glob("bidmc/*.hea")]):
        series = rhythm_series(read_recording(header))
        if leads == 1:
            series = {n: own for n, own in series.items() if n not in RHYTHM_SIGNALS["ecg_2"]}
        alerts, end_ns = judge(rule_set, series), series["heart_rate"].times_ns[-1]
        part, spans = "bidmc", dict.fromkeys((VT, VF, IRREGULAR), ((), ()))
        if header.parent.name == "mitdb":
            part = "mitdb seen" if header.stem in SEEN else "mitdb others"
            spans = annotated_spans(header)
        for rule, (shown, counted) in spans.items():
            own = [alert for alert in alerts if alert.rule == rule]
            open_s = [(a.raised_ns / SECOND, (a.resolved_ns or end_ns) / SECOND) for a in own]
            hours[part, rule] += (end_ns - sum(b - a for a, b in shown) * SECOND) / HOUR
            lag_s = 60 if rule == IRREGULAR else 10
            for alert, (raised_s, _) in zip(own, open_s, strict=True):
                if not any(start_s <= raised_s <= end_s + lag_s for start_s, end_s in shown):
                    counts[part, rule, "false"] += 1
                    counts[part, rule, "high"] += alert.priority == "high"
            for start_s, end_s in counted:
                by_s = end_s if rule == IRREGULAR else start_s + 10
                counts[part, rule, "spans"] += 1
                counts[part, rule, "found"] += any(a <= by_s and b >= start_s for a, b in open_s)
    columns = f"{'spans found':>12}{'other hours':>12}{'alerts':>8}{'high':>6}{'an hour':>9}"
    print(f"\n{f'leads: {leads}':40}{columns}")
    for (part, rule), other in sorted(hours.items()):
        found, spans, false, high = (
            counts[part, rule, what] for what in ("found", "spans", "false", "high")
        )
        cells = f"{f'{found}/{spans}':>12}{other:12.1f}{false:8}{high:6}{false / other:9.2f}"
        print(f"{part:16}{rule:24}{cells}")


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
    normal = dict(zip(RHYTHM_SIGNALS["ecg"], (70, 0.5, 1, 0, 0, 3), strict=True))
    normal |= zip(RHYTHM_SIGNALS["ppg"], (70, 0.5, 1), strict=True)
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
    loose_leads(rule_set, recordings() / "bidmc")
    for leads in (1, 2):
        annotated_rhythms(rule_set, recordings(), leads)
    glucose(rule_set, recordings() / "azt1d")
    cost(rule_set)


if __name__ == "__main__":
    main()
