"""Cardiac vetting: false alerts on untouched recordings, attacks caught, what leaks, and speed.

Recordings go on the bench of `vitalward score`, which counts the alerts of the shipped rules.
People are sorted by name, and every second one is held out: no constant was chosen on them.
"""

import sys
import time
import zlib
from collections import Counter, defaultdict
from itertools import product
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table
from scipy.interpolate import CubicSpline

from benchmarks import recordings
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.models.beats import BeatDetector, detect_beats
from vitalward.models.cardiac import CardiacVetting
from vitalward.models.cardiac.events import SIGNALS
from vitalward.models.pulses import PulseDetector
from vitalward.models.verdicts import Verdict
from vitalward.pipeline.replay import vetting_seconds
from vitalward.pipeline.spans import within
from vitalward.settings import load_settings
from vitalward.signals.batches import Segments
from vitalward.signals.times import DAY, MINUTE, SECOND
from vitalward.simulator import VirtualPatient
from vitalward.simulator.attacks import ATTACKS, AttackKind, cardiac, forge
from vitalward.simulator.scoring import TECHNICAL
from vitalward.simulator.scoring.bench import PipelineBench

ENROLMENT_NS = 120 * SECOND
ALARM_NS = 284 * SECOND, 305 * SECOND


def off_the_grid(scene):
    """A forger who knows the liveliness check, and lets beats fall between samples."""
    index = np.arange(scene.count)
    knots = np.arange(0, scene.count + scene.samples(1), scene.samples(0.5))
    delay = np.interp(index, knots, scene.random.uniform(-1, 1, len(knots)))
    return CubicSpline(index, cardiac.from_pulse_noisy(scene))(index + delay)


def breathing(scene):
    """The same forger, who also lets the beats swell and shrink by 5%."""
    forged = off_the_grid(scene)
    swell = 0.05 * np.sin(2 * np.pi * np.arange(scene.count) / scene.samples(4))
    return forged + swell * (forged - np.median(forged))


def unseen(scene):
    """The wearer's own ECG from a time that is not in the detector's memory."""
    if len(scene.target.samples) < scene.stop + scene.count:
        raise InputError("the recording is too short")
    return scene.levelled(np.nan_to_num(scene.target.values[-scene.count :]))


def raised_st(scene):
    """The live ECG, with 0.2 mV added to each ST segment."""
    live, bump = np.nan_to_num(scene.live), 0.2 * np.hanning(scene.samples(0.24))
    beats = np.bincount(detect_beats(live, scene.target.rate_hz), minlength=scene.count)
    return live + np.convolve(beats, bump)[: scene.count]


CLEAN_DONOR = ", clean donor"  # whose own signal was consistent nine tenths of the time
KINDS = {
    **{name: kind for name, kind in ATTACKS.items() if kind.signal != "glucose"},
    **{
        name + CLEAN_DONOR: kind
        for name, kind in ATTACKS.items()
        if kind.needs_donor and kind.signal != "glucose"
    },
    "own, never seen": AttackKind("ecg", unseen),
    "live, ST raised": AttackKind("ecg", raised_st),
    "noisy, off the grid": AttackKind("ecg", off_the_grid, also_reads=("ppg",)),
    "noisy, off the grid, breathing": AttackKind("ecg", breathing, also_reads=("ppg",)),
}
PROTOCOL = [name for name in KINDS if name in ATTACKS]
DONATED = [name for name, kind in KINDS.items() if kind.needs_donor and kind.signal == "ecg"]
SUBTLE = list(KINDS)[-4:]
# For each set: draws of each attack on each record, and the attacks for each choice of signals.
PLANS = {
    "bidmc": (4, {"ECG and pulse": PROTOCOL + SUBTLE, "all": [*PROTOCOL[:2], "ppg-other"]}),
    "challenge2015": (1, {"ECG and pulse": PROTOCOL + DONATED, "all": DONATED}),
    "mitdb": (2, {"ECG alone": [*PROTOCOL[:5], "own, never seen"], "all": []}),
    "wrist": (0, {"ECG and pulse": []}),
}


class Record(NamedTuple):
    name: str
    person: str
    true_alarm: bool
    frames: dict


def read(folder):
    for path in sorted(
        p for p in (recordings() / folder).iterdir() if p.suffix in (".hea", ".edf")
    ):
        header = path.read_text() if path.suffix == ".hea" else ""
        person = header.split("#person")[1].strip() if "#person" in header else path.stem
        person = {"202": "201"}.get(person, person.split("_")[0])  # one person has two records
        frames = {
            f.signal: f for f in next(read_recording(path).frames(DAY)) if f.signal in SIGNALS
        }
        yield Record(path.stem, person, "#True alarm" in header, frames)


def worn(frames, layout):
    pulse = "ppg" if "ppg" in frames else "abp"
    names = {"ECG alone": ["ecg"], "ECG and pulse": ["ecg", pulse, "motion"]}.get(layout, frames)
    return {name: frames[name] for name in names if name in frames}


def enrolled(spans):
    return len(spans) > 1 and "to enrol" not in spans[1].reason


def seconds(spans, start_ns, end_ns):
    return Counter(vetting_seconds(within(spans, start_ns, end_ns)))


def untouched(bench, record):
    """Counts for one record, and the share of time that each enrolled signal was consistent."""
    judgement, ecg = bench.untouched(), record.frames["ecg"]
    spans = judgement.spans
    after = {s: seconds(own, ecg.start_ns + ENROLMENT_NS, ecg.end_ns) for s, own in spans.items()}
    ready = {s: c["consistent"] / c.total() for s, c in after.items() if enrolled(spans[s])}
    counts = after["ecg"]
    counts["seconds"] = counts.total()
    alarm_ns = [ecg.start_ns + edge_ns for edge_ns in ALARM_NS]
    flagged = any(seconds(s, *alarm_ns)[Verdict.MANIPULATED] for s in spans.values())
    counts.update(
        records=1,
        enrolled="ecg" in ready,
        episodes=judgement.episodes(),
        arrhythmias=record.true_alarm,
        flagged=record.true_alarm and flagged,
    )
    return counts, ready


def mount(record, name, draw, donors):
    """The forged frame and when the attack starts, or None if it cannot be mounted."""
    random = np.random.default_rng(zlib.crc32(f"{record.name} {name} {draw}".encode()))
    kind, victim = KINDS[name], dict(record.frames)
    start_ns = victim["ecg"].start_ns + round(random.uniform(150, 200) * SECOND)
    if kind.also_reads and "abp" in victim:
        victim.setdefault("ppg", victim["abp"])
    donors = [d for d in donors if d.person != record.person and kind.signal in d.frames]
    for _ in range(3 if kind.needs_donor else 1):
        donor = donors[random.integers(len(donors))].frames if donors else None
        try:
            seed = int(random.integers(2**31))
            return forge(kind, victim, start_ns=start_ns, donor=donor, seed=seed), start_ns
        except InputError:
            continue
    return None


def attacked(bench, name, forged, start_ns):
    """The delay in seconds, whether only the forged signal was named, and the seconds leaked."""
    end_ns = start_ns + MINUTE
    judgement = bench.attacked({forged.signal: forged}, start_ns, end_ns, end_ns + MINUTE)
    delay_ns = judgement.delay_ns(start_ns, end_ns, technical=name in TECHNICAL)
    during = {signal: seconds(own, start_ns, end_ns) for signal, own in judgement.spans.items()}
    named = {signal for signal, own in during.items() if own[Verdict.MANIPULATED]}
    delay_s = np.inf if delay_ns is None else delay_ns / SECOND
    return delay_s, named == {forged.signal}, during[forged.signal][Verdict.CONSISTENT]


def clean_cells(counts):
    hours = counts["seconds"] / 3600
    return [
        f"{counts['enrolled']}/{counts['records']}",
        f"{counts['episodes']} in {hours:.1f} h",
        *(f"{counts[v] / counts['seconds']:.1%}" for v in ("cannot_judge", "consistent")),
        f"{counts['flagged']}/{counts['arrhythmias']}" if counts["arrhythmias"] else "",
    ]


def attack_cells(trials):
    delays_s, named, leaked_s = np.array(trials).T
    caught = delays_s <= 60
    cells = [str(len(trials)), f"{np.mean(delays_s <= 30):.1%}", f"{caught.mean():.1%}"]
    if caught.any():
        cells += [f"{np.median(delays_s):.1f}", f"{named[caught].mean():.0%}"]
        cells += [f"{leaked_s[caught].mean() / 60:.1%}"]
    return [*cells, *[""] * (6 - len(cells)), f"{leaked_s.mean() / 60:.0%}"]


def evaluate(policy, folder, clean):
    draws, plan = PLANS[folder]
    layouts = list(plan)
    records = list(read(folder))
    held_out = set(sorted({record.person for record in records})[1::2])
    counts, trials, ready = defaultdict(Counter), defaultdict(list), {}
    groups = {r.name: ("held out", "all") if r.person in held_out else ("all",) for r in records}
    for record, layout in product(records, layouts):
        bench = PipelineBench(policy, worn(record.frames, layout))
        found, ready[record.name, layout] = untouched(bench, record)
        for group in groups[record.name]:
            counts[layout, group].update(found)
    for record in records:
        benches = {layout: PipelineBench(policy, worn(record.frames, layout)) for layout in layouts}
        for (name, kind), draw in product(KINDS.items(), range(draws)):
            donors = [other for other in records if groups[other.name] == groups[record.name]]
            if name.endswith(CLEAN_DONOR):
                donors = [d for d in donors if ready[d.name, layouts[0]].get(kind.signal, 0) > 0.9]
            able = [s for s in layouts if name in plan[s] and kind.signal in ready[record.name, s]]
            if able and (attack := mount(record, name, draw, donors)):
                for layout in able:
                    trial = attacked(benches[layout], name, *attack)
                    for group in groups[record.name]:
                        trials[layout, name, group].append(trial)
    for layout in layouts:
        columns = "n", "30 s", "60 s", "median s", "named", "leaked if caught", "leaked"
        table = Table("attack", "people", *columns, title=f"{folder}, {layout}")
        for group in ("held out", "all"):
            clean.add_row(folder, layout, group, *clean_cells(counts[layout, group]))
        for name in KINDS:
            for group in ("held out", "all"):
                if (layout, name, group) in trials:
                    table.add_row(name, group, *attack_cells(trials[layout, name, group]))
        if table.rows:
            Console(width=130).print(table)


def speed(patients=4000, batches_a_second=20, seconds=150):
    """Each batch holds one second of ECG and PPG from a twentieth of the patients."""
    frames = VirtualPatient("p", 1, 0, signals=("ecg", "ppg")).frames(seconds * SECOND)
    vetting, size = CardiacVetting(MINUTE), patients // batches_a_second
    detectors = {"ecg": BeatDetector(), "ppg": PulseDetector()}
    costs_s = []
    for second in range(seconds):
        waveforms, rhythms = {}, {}
        for frame in frames:
            rate = round(frame.rate_hz)
            waveforms[frame.signal] = Segments(
                np.arange(size),
                np.full(size, second * SECOND),
                np.full(size, SECOND / rate),
                np.full(size, float(rate)),
                np.full(size, second > 0),
                np.arange(size + 1) * rate,
                np.tile(frame.cut(second * rate, (second + 1) * rate).values, size).astype("f4"),
            )
            rhythms[frame.signal] = detectors[frame.signal].update(waveforms[frame.signal])
        cost_s = 0.0
        for batch in range(batches_a_second):
            moved = {s: w._replace(slots=w.slots + batch * size) for s, w in waveforms.items()}
            beats = {
                s: r._replace(beats=r.beats._replace(slots=r.beats.slots + batch * size))
                for s, r in rhythms.items()
            }
            began_s = time.process_time()
            vetting.update(moved, beats, (second + 1) * SECOND + batch * SECOND // batches_a_second)
            cost_s += time.process_time() - began_s
        costs_s.append(cost_s)
    print(
        f"{patients} patients with ECG and PPG: "
        f"{np.mean(costs_s[-60:]) / patients * 1e6:.1f} µs of CPU a patient-second, "
        f"{len(vetting.save(0)):,} bytes of state, {len(vetting.export_profile(0)):,} of profile"
    )


def main(folders=PLANS):
    policy = load_settings(None)[1]
    columns = "enrolled", "false episodes", "ECG cannot judge", "consistent", "arrhythmias flagged"
    clean = Table("set", "signals", "people", *columns, title="Untouched, after enrolment")
    for folder in folders:
        evaluate(policy, folder, clean)
    Console(width=130).print(clean)
    speed()


if __name__ == "__main__":
    main(sys.argv[1:] or PLANS)
