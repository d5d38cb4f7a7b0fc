"""Who pairs and who does not, by heartbeat and by both forms of PSKA, and what sealing costs."""

import math
import secrets
import sys
import time
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks import recordings
from vitalward import detect_beats, read_recording
from vitalward.compression import codecs
from vitalward.security import vault
from vitalward.security.by_vault import synthesised_features
from vitalward.security.keys import DeviceKey, Grant
from vitalward.security.matching import LOOKS_S, beat_times, compare
from vitalward.security.sealing import Opener, Sealer
from vitalward.signals import wire
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

OTHERS, GUESSES = 10_000, 3_000
HEARD_S = LOOKS_S[-1] + 2
LESSON_S = 120
rng = np.random.default_rng(0)


@dataclass(eq=False)
class Record:
    person: str
    rate_hz: float
    signals: dict

    def cut(self, signal, start_s, seconds):
        first = round(start_s * self.rate_hz)
        return self.signals[signal][first : first + round(seconds * self.rate_hz)]

    def starts(self, every_s):
        return range(0, int(len(self.signals["ecg"]) / self.rate_hz) - HEARD_S + 1, every_s)


def read(folder, pattern):
    for path in sorted((recordings() / folder).glob(pattern)):
        recording = read_recording(path)
        if {"ecg", "ppg"} <= recording.signals.keys():
            names = {"ecg", "ecg_2", "ppg"} & recording.signals.keys()
            signals = {name: recording.samples(name).values for name in names}
            person = path.read_text().split()[-1] if folder == "bidmc" else path.stem.split("_")[0]
            yield Record(person, recording.signals["ecg"].rate_hz, signals)


def halves(records):
    """Every second person in the order of their ids is held out from all fitting."""
    tuning = sorted({record.person for record in records})[::2]
    return {
        "tuning": [record for record in records if record.person in tuning],
        "held out": [record for record in records if record.person not in tuning],
    }


def pick(items):
    return items[rng.integers(len(items))]


def strangers(records):
    while (one := pick(records)).person == (other := pick(records)).person:
        pass
    return one, other


def share(outcomes):
    return f"{sum(outcomes):,} of {len(outcomes):,} ({np.mean(outcomes):.2%})"


def show(title, columns):
    """`columns` maps a heading to the rows under it."""
    print(f"\n{title:52}" + "".join(f"{heading:>28}" for heading in columns))
    for row in next(iter(columns.values())):
        print(f"{row:52}" + "".join(f"{rows.get(row, ''):>28}" for rows in columns.values()))


@cache
def heard(record, signal, start_s):
    """The detector starts cold with each window, as in a pairing."""
    return beat_times(signal, record.cut(signal, start_s, HEARD_S), record.rate_hz)


def attempt(trusted_s, new_s):
    """The seconds it took to pair, or why not. Clocks differ by up to 1 s and 100 in a million."""
    new_s = new_s * (1 + rng.uniform(-1e-4, 1e-4)) + rng.uniform(-1, 1)
    for seconds in LOOKS_S:
        if (verdict := compare(trusted_s, new_s, seconds).verdict) == "match":
            return seconds
    return verdict


def pairs(trusted_s, new_s):
    return attempt(trusted_s, new_s) in LOOKS_S


def interval_s(times_s):
    gaps_s = np.diff(times_s)
    return gaps_s.sum() / np.rint(gaps_s / np.median(gaps_s)).clip(1).sum()


@cache
def model_of(record, codec):
    """The ECG in counts, and its model from the first two minutes."""
    values = np.nan_to_num(record.signals["ecg"])
    frame = Waveform("", "ecg", 0, record.rate_hz, np.rint(values / 1e-3).astype(np.int16), 1e-3)
    lesson = frame.cut(0, round(LESSON_S * record.rate_hz))
    return frame, codecs.learn_model(lesson, codecs.find_beats(lesson), codec, 9.0)


def compressed(record):
    frame, model = model_of(record, "model")
    packet = codecs.encode(frame, "model", 9.0, model, near=codecs.find_beats(frame)).packet
    values = codecs.decode(packet, {model.id: model} if model else {}).waveform.values
    return Record(record.person, record.rate_hz, {"ecg": values})


def by_heartbeat(records, every_s, others, guesses):
    windows = [(record, start) for record in records for start in record.starts(every_s)]
    own = [attempt(heard(r, "ecg", at), heard(r, "ppg", at)) for r, at in windows]
    rows = {
        f"wearer, within {limit} s": share([took in LOOKS_S and took <= limit for took in own])
        for limit in LOOKS_S
    }
    for verdict in ("too_regular", "no_match", "no_signal"):
        rows[f"wearer, refused as {verdict}"] = share([took == verdict for took in own])

    def other_person():
        one, other = strangers(records)
        trusted_s = heard(one, "ecg", pick(one.starts(every_s)))
        return pairs(trusted_s, heard(other, "ppg", pick(other.starts(every_s))))

    rows["another person"] = share([other_person() for _ in range(others)])
    later = [(r, at) for r, at in windows if at and len(heard(r, "ecg", at)) > 20]
    earlier, stretched, steady = [], [], []
    for _ in range(guesses):
        record, at = pick(later)
        trusted_s, before = heard(record, "ecg", at), pick(range(0, at, every_s))
        earlier.append(pairs(trusted_s, heard(record, "ppg", before)))
        if len(old_s := heard(record, "ecg", before)) > 20:
            stretched.append(pairs(trusted_s, old_s * interval_s(trusted_s) / interval_s(old_s)))
        guess_s = np.arange(0, HEARD_S, interval_s(trusted_s))
        steady.append(
            pairs(trusted_s, guess_s + rng.normal(0, rng.uniform(0, 0.015), len(guess_s)))
        )
    return rows | {
        "own earlier PPG": share(earlier),
        "own earlier ECG, stretched to the exact rate": share(stretched),
        "steady at the exact rate, with 0-15 ms of jitter": share(steady),
    }


def other_streams(records):
    leads, packed = [], []
    for record in records:
        unpacked = compressed(record)
        for at in record.starts(30):
            leads.append(pairs(heard(record, "ecg", at), heard(record, "ecg_2", at)))
            packed.append(pairs(heard(unpacked, "ecg", at), heard(record, "ppg", at)))
    return {"wearer, second ECG lead": share(leads), "wearer, ECG model-compressed": share(packed)}


@cache
def measured(record, signal, start_s, plan=vault.ECG):
    return vault.features(record.cut(signal, start_s, plan.seconds), record.rate_hz, plan)


@cache
def second_lead_beats_s(record):
    return detect_beats(record.signals["ecg_2"], record.rate_hz) / record.rate_hz


def drawn(record, beats_s):
    near_s = beats_s[(beats_s > -1) & (beats_s < vault.ECG.seconds + 1)]
    model = model_of(record, "model")[1].beats
    return synthesised_features(model, (near_s * SECOND).astype(np.int64))


@cache
def modelled(record, start_s):
    return drawn(record, second_lead_beats_s(record) - start_s)


def opens(locking, opening, plan=vault.ECG):
    if len(np.intersect1d(locking, opening)) <= plan.order:  # too few points to fix the polynomial
        return False
    key, locked = vault.lock(locking, plan)
    return key in vault.candidates(vault.read(locked, plan), opening, plan)


def search_bits(own, popularity):
    """The work to open a captured vault: blindly, and trying the commonest features first."""
    size = vault.ECG.order + 1
    x = vault.read(vault.lock(own, vault.ECG)[1], vault.ECG)[:, 0]
    genuine = np.isin(x, own)[np.argsort([-popularity[f] - rng.random() for f in x])].cumsum()
    tries = [math.comb(n, size) / math.comb(g, size) for n, g in enumerate(genuine, 1) if g >= size]
    return math.log2(tries[-1]), math.log2(min(tries))


def by_vault(records, population, daemon):
    """The new sensor is lead II, and both ends' windows coincide exactly."""
    starts = range(LESSON_S + 10, 460, 10)
    windows = [(record, at) for record in records for at in starts]
    popularity = Counter(f for r in population for at in starts for f in measured(r, "ecg", at))
    commonest = np.array([f for f, _ in popularity.most_common(vault.ECG.most_features)])

    def other_person():
        one, other = strangers(records)
        return opens(measured(other, "ecg", pick(starts)), daemon(one, pick(starts)))

    def steady(record, at, model_from):
        beats_s = second_lead_beats_s(record) - at
        step_s = interval_s(beats_s[(beats_s > -2) & (beats_s < 6)])
        return drawn(model_from, np.arange(-1 - rng.uniform(0, step_s), 6, step_s))

    def each(locking):
        return share([opens(locking(r, at), daemon(r, at)) for r, at in windows])

    work = np.array([search_bits(measured(r, "ecg", at), popularity) for r, at in windows[::5]])
    return {
        "wearer, another ECG lead": each(lambda r, at: measured(r, "ecg", at)),
        "wearer, PPG against ECG": each(lambda r, at: measured(r, "ppg", at)),
        "another person": share([other_person() for _ in range(OTHERS)]),
        "own earlier ECG": each(lambda r, at: measured(r, "ecg", pick(range(0, at - 9, 10)))),
        "steady at the right rate, a stranger's beat": each(
            lambda r, at: steady(r, at, pick(population))
        ),
        "steady at the right rate, the wearer's model": each(lambda r, at: steady(r, at, r)),
        "other people's commonest features": each(lambda r, at: commonest),
        "log2 tries to open a vault blindly, median": f"{np.median(work[:, 0]):.0f}",
        "the same, commonest first: median (least)": (
            f"{np.median(work[:, 1]):.0f} ({work[:, 1].min():.0f})"
        ),
    }


def sealing(devices=2_500, seconds=20):
    opener, sealers, costs = Opener(), [], Counter()
    for n in range(devices):
        key = DeviceKey(Grant(f"d{n}", f"p{n}", ("ecg", "ppg")), secrets.token_bytes(32))
        opener.add(key)
        sealers.append(Sealer(key))
    samples = rng.integers(-500, 500, 250).astype(np.int16)
    for _ in range(seconds):
        plain = [
            (*wire.encode(Waveform(f"p{n}", signal, 2**60, rate, samples[:rate], 0.005)), f"d{n}")
            for signal, rate in (("ecg", 250), ("ppg", 125))
            for n in range(devices)
        ]
        began = time.process_time()
        sealed = [(*sealers[n % devices].seal(t, p), d) for n, (t, p, d) in enumerate(plain)]
        costs["seal"] += time.process_time() - began
        began = time.process_time()
        for topic, payload, device in sealed:
            opener.open(topic, payload, device)
        costs["open"] += time.process_time() - began
    each_us = {
        name: f"{cost / (2 * devices * seconds) * 1e6:.1f} µs" for name, cost in costs.items()
    }
    print(f"\nOne second of ECG or PPG, {devices:,} devices in turn: {each_us}")


def main(parts=("sealing", "bidmc", "noisy", "pska")):
    split = halves(list(read("bidmc", "*.hea"))) if {"bidmc", "pska"} & set(parts) else {}
    if "sealing" in parts:
        sealing()
    if "bidmc" in parts:
        columns = {
            name: by_heartbeat(records, 10, OTHERS, GUESSES) | other_streams(records)
            for name, records in split.items()
        }
        show("Heartbeat, bidmc, ECG against PPG", columns)
    if "noisy" in parts:
        columns = {
            "wrist": by_heartbeat(list(read("wrist", "*.edf")), 20, 1_000, 200),
            "challenge2015": by_heartbeat(list(read("challenge2015", "*.hea")), 160, 3_000, 500),
        }
        show("Heartbeat, noisy sets", columns)
    if "pska" in parts:
        forms = {"PSKA": lambda r, at: measured(r, "ecg_2", at), "Model-based PSKA": modelled}
        for form, daemon in forms.items():
            populations = reversed(split.values())
            columns = {name: by_vault(split[name], next(populations), daemon) for name in split}
            show(f"{form}, bidmc", columns)


if __name__ == "__main__":
    main(*([sys.argv[1:]] if sys.argv[1:] else []))
