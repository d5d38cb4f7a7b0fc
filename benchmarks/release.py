"""The vetted record: what leaks into it, how soon honest data reaches it, and what that costs.

`python -m benchmarks.release [leak] [unseen] [broken] [delay] [load [PATIENTS]]`
"""

import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks import recordings
from benchmarks.cardiac_attacks import KINDS, seconds
from benchmarks.load import loaded, measure
from benchmarks.traffic import free_port, peak_mb, percentiles
from tests.daemon.release.server import FhirServer, samples_of
from tests.daemon.running import RunningDaemon
from vitalward import read_recording
from vitalward.daemon import journal
from vitalward.daemon.mqtt.endpoint import raise_open_file_limit
from vitalward.pipeline.pipeline import Pipeline
from vitalward.pipeline.replay import Findings
from vitalward.pipeline.vetting import VETTED
from vitalward.settings import load_settings
from vitalward.signals.overlaps import clip
from vitalward.signals.times import MINUTE, SECOND, parse_time
from vitalward.simulator.attacks import AttackKind, forge
from vitalward.simulator.scoring import score
from vitalward.simulator.scoring.records import whole
from vitalward.store import dispatch, parcels
from vitalward.store.database import Database

ENROLLED_S, PROMPT_S = 120, 120
# The delay is measured on this much signal after enrolment, played in real time.
LIVE_S = 120
# The seconds of an attack that a forger sends, when it stops or breaks up its signal.
SENT_S = {
    **{f"stops after {last} s": [(0, last)] for last in (5, 8, 12)},
    "4 s of every 6": [(first, first + 4) for first in range(2, 300, 6)],
}


def read(folder):
    """The recordings, and the person of each."""
    paths = sorted((recordings() / folder).glob("*.hea"))
    named = {path.stem: path.read_text().partition("#person")[2].strip() for path in paths}
    return [read_recording(p) for p in paths], {k: person or k for k, person in named.items()}


def released_s(policy, path, label):
    """How much of an attack leaves a store that took it as the daemon does, asked every 10 s."""
    recording = read_recording(path, patient="p")
    start_ns, end_ns = parse_time(label["start"]), parse_time(label["end"])
    live, found = journal.Journal(policy), []
    with (
        tempfile.TemporaryDirectory() as folder,
        Database(Path(folder), create=True) as database,
        database.write() as connection,
    ):
        for frames in recording.frames(10 * SECOND):
            now_ns = max(frame.end_ns for frame in frames)
            _, writes = live.step(frames, now_ns, now_ns / SECOND)
            journal.write(connection, writes)
            live.forget_moved(writes)
            settled_ns = live.pipeline.vetters.settled_ns(0, "ecg")
            dispatch.settle(connection, {("p", "heart"): settled_ns})
            dispatch.follow_new_signals(connection)
            for search in dispatch.searches(connection, "p", 8):
                if search.signal == label["signal"]:
                    fresh, moved = parcels.search(connection, search, now_ns)
                    parcels.stage(connection, fresh)
                    dispatch.advance(connection, [moved])
                    found += [parcel.frame for parcel in fresh]
    return sum(len(f.samples) / f.rate_hz for f in clip(found, start_ns, end_ns))


def leak():
    policy = load_settings(None)[1]
    records, people = read("bidmc")
    held_out = set(sorted(set(people.values()))[1::2])
    leaks_s = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        score(records, people=people, draws=1, signals=("ecg", "ppg"), out=out)
        for label in map(json.loads, (out / "labels.jsonl").read_text().splitlines()):
            if label["delay_s"] is not None:
                leaked_s = released_s(policy, out / label["file"], label)
                for group in ("held out", "all") if label["person"] in held_out else ("all",):
                    leaks_s[label["attack"], group].append(leaked_s)
                    leaks_s["every kind", group].append(leaked_s)
    print(f"{'bidmc, ECG and PPG':<24}{'people':<10}{'detected':>9}{'released':>10}")
    for (attack, group), own in sorted(leaks_s.items()):
        print(f"{attack:<24}{group:<10}{len(own):>9}{np.mean(own) * SECOND / MINUTE:>10.2%}")


def unseen():
    """Forgeries that keep the wearer's own timing, by a forger who has read the checks."""
    edits = {
        "inverted": AttackKind("ecg", lambda scene: 2 * np.nanmedian(scene.past) - scene.live),
        "halved": AttackKind("ecg", lambda scene: (scene.live + np.nanmedian(scene.past)) / 2),
    }
    attacks = edits | {name: kind for name, kind in KINDS.items() if "off the grid" in name}
    records, people = read("bidmc")
    scores = score(records, attacks=attacks, people=people, draws=1, signals=("ecg", "ppg"))
    print(f"{'bidmc, ECG and PPG':<34}{'trials':>7}{'detected':>10}{'released':>10}")
    for name, own in scores.as_json()["attacks"].items():
        print(f"{name:<34}{own['trials']:>7}{own['detected']:>10.0%}{own['released']:>10.0%}")


def broken():
    """Another person's signal, sent so that the checks have little to go on."""
    pipeline, start_ns = Pipeline(load_settings(None)[1], "recording"), 160 * SECOND
    records, people = read("bidmc")
    held_out = set(sorted(set(people.values()))[1::2])
    worn = {record.patient: whole(record, ("ecg", "ppg")) for record in records}
    trials = defaultdict(list)
    for (seed, record), attack in product(enumerate(worn), ("ecg-other-matched", "ppg-other")):
        others = [other for other in worn if people[other] != people[record]]
        donor = worn[np.random.default_rng(seed).choice(others)]
        forged = forge(attack, worn[record], start_ns=start_ns, duration_ns=5 * MINUTE, donor=donor)
        for name, sent_s in SENT_S.items():
            sent_ns = (start_ns + SECOND * np.array(sent_s)).tolist()
            end_ns, findings = sent_ns[-1][1], Findings()
            frames = clip(
                [f for f in worn[record].values() if f.signal != forged.signal], 0, end_ns
            )
            frames += [f for bounds in [(0, start_ns), *sent_ns] for f in clip([forged], *bounds)]
            pipeline.reuse_for(record, {})
            findings.add(pipeline.update(frames, end_ns))
            findings.add(pipeline.finish(end_ns))
            sent = sum((seconds(findings.spans[forged.signal], *own) for own in sent_ns), Counter())
            detected = any(alert.kind == "integrity" for alert in findings.alerts)
            for group in ("held out", "all") if people[record] in held_out else ("all",):
                trials[attack, name, group].append((detected, sent["consistent"] / sent.total()))
    print(f"{'bidmc, ECG and PPG':<40}{'people':<10}{'trials':>7}{'detected':>10}{'released':>10}")
    for (attack, name, group), own in sorted(trials.items()):
        detected, released = np.mean(own, axis=0)
        print(f"{attack:<20}{name:<20}{group:<10}{len(own):>7}{detected:>10.0%}{released:>10.0%}")


def delay():
    """Every bidmc record at once into a daemon. Enrolment is sent as a backlog."""
    records, _ = read("bidmc")
    arrived = []
    with FhirServer() as server, tempfile.TemporaryDirectory() as folder:
        server.fault = lambda bundle: arrived.append((time.time_ns(), bundle))
        with RunningDaemon(folder, free_port, settings=f"fhir: {{url: '{server.url}'}}") as daemon:
            worn = [(daemon.device(r.patient), whole(r, VETTED["heart"])) for r in records]
            live_ns = (time.time_ns() // SECOND + 10) * SECOND
            origin_ns = live_ns - ENROLLED_S * SECOND

            def send(from_s, to_s):
                for device, frames in worn:
                    moved = (replace(frame, start_ns=origin_ns) for frame in frames.values())
                    device.send(clip(moved, origin_ns + from_s * SECOND, origin_ns + to_s * SECOND))

            for second in range(0, ENROLLED_S, 10):
                send(second, second + 10)
            for second in range(ENROLLED_S, ENROLLED_S + LIVE_S + PROMPT_S):
                time.sleep(max(0, (origin_ns - time.time_ns()) / SECOND + second + 1))
                send(second, second + 1)
    sent, delays_s = Counter(), defaultdict(list)
    for _, frames in worn:
        sent.update({name: round(LIVE_S * frame.rate_hz) for name, frame in frames.items()})
    for at_ns, bundle in arrived:
        for observation in (entry["resource"] for entry in bundle["entry"][1::2]):
            times_ns, _ = samples_of(observation)
            times_ns = times_ns[(times_ns >= live_ns) & (times_ns < live_ns + LIVE_S * SECOND)]
            delays_s[observation["code"]["text"]] += ((at_ns - times_ns) / SECOND).tolist()
    print(f"{'untouched bidmc':<16}{'in 2 min':>9}{'median s':>10}{'longest s':>11}")
    for name, own in delays_s.items():
        prompt = np.sum(np.array(own) <= PROMPT_S) / sent[name]
        print(f"{name:<16}{prompt:>9.1%}{np.median(own):>10.0f}{max(own):>11.0f}")


def load(count):
    """A full ward, with a server that confirms bundles without storing them."""
    warm_s, measured_s = 90, 60

    def confirm(bundle):
        entries = [{"response": {"status": "201"}}] * len(bundle["entry"])
        return 200, {"type": "transaction-response", "entry": entries}

    raise_open_file_limit()
    with FhirServer() as server:
        server.fault = confirm
        settings = f"fhir: {{url: '{server.url}'}}"
        with loaded(count, warm_s + measured_s, settings=settings) as (daemon, ward, heard):
            ward.run_until(warm_s)
            names = "record_cpu_seconds_total", "record_observations_total"
            before = [daemon.metric(name) for name in names]
            share = measure(ward, daemon.process.pid, warm_s, measured_s)
            spent_s, sent = np.subtract([daemon.metric(name) for name in names], before)
            delays_ms = [delay for at_s, delay in ward.delays_ms(heard) if at_s > warm_s]
            print(
                f"{count:,} patients: {share:.0%} of a core, {spent_s / measured_s:.1%} of it for "
                f"{sent / measured_s:.0f} Observations a second, "
                f"{daemon.metric('record_behind_seconds'):.0f} s behind; "
                f"peak {peak_mb(daemon.process.pid):.0f} MB; {percentiles(delays_ms)}"
            )


def main():
    asked = sys.argv[1:] or ["leak", "unseen", "broken", "delay", "load"]
    if "leak" in asked:
        leak()
    if "unseen" in asked:
        unseen()
    if "broken" in asked:
        broken()
    if "delay" in asked:
        delay()
    if "load" in asked:
        load(int(asked[-1]) if asked[-1].isdecimal() else 2_500)


if __name__ == "__main__":
    main()
