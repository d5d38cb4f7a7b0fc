"""Beats and pulses: errors and speed beside the peers, and stopped hearts."""

import time
from collections import defaultdict

import numpy as np
import sleepecg
import wfdb
from scipy import signal
from wfdb.processing import compare_annotations, xqrs_detect

from benchmarks import BEAT_SYMBOLS, TUNING, recordings
from vitalward import detect_beats
from vitalward.models.arrhythmia import Arrhythmias
from vitalward.models.beats import BeatDetector
from vitalward.models.pulses import PulseDetector
from vitalward.signals.batches import Segments
from vitalward.signals.times import SECOND

DETECTORS = {
    "vitalward": detect_beats,
    "sleepecg": sleepecg.detect_heartbeats,
    "xqrs": lambda samples, rate_hz: xqrs_detect(samples, rate_hz, verbose=False),
}


def read(folder):
    """Each record's path without its suffix, its header, and its channels by name."""
    for header in sorted((recordings() / folder).glob("*.hea")):
        record = wfdb.read_record(header, layout="uniform")
        names = [channel.name for channel in record.metadata.signals]
        channels = dict(zip(names, record.signals.values.T.copy(), strict=True))
        yield header.with_suffix(""), record.metadata, channels


def lead(channels):
    return channels.get("II", next(iter(channels.values())))


def segments(samples, rate_hz, start_s=0):
    """One segment for each row of `samples`, in slots from 0."""
    count, length = samples.shape
    return Segments(
        np.arange(count),
        np.full(count, start_s * SECOND),
        np.full(count, SECOND / rate_hz),
        np.full(count, float(rate_hz)),
        np.full(count, start_s > 0),
        np.arange(count + 1) * length,
        samples.astype(np.float32).ravel(),
    )


def follow(detector, samples, rate_hz):
    return detector().update(segments(samples[None], rate_hz))


def errors(annotations, found):
    """False plus missed beats at 360 Hz, within 150 ms, outside spans of flutter."""
    symbols = np.array(annotations.symbol)
    edges = annotations.sample[np.isin(symbols, ["[", "]"])]
    beats = annotations.sample[np.isin(symbols, BEAT_SYMBOLS)]
    beats, found = (at[np.searchsorted(edges, at) % 2 == 0] for at in (beats, np.asarray(found)))
    result = compare_annotations(beats, found, 54)
    return result.fp + result.fn


def beats_beside_peers():
    wrong, seconds, samples_seen = defaultdict(int), defaultdict(float), 0
    for detector in DETECTORS.values():
        detector(signal.sawtooth(np.arange(9_000) / 50), 360)
    for folder in ("mitdb", "nstdb"):
        for path, _, channels in read(folder):
            samples = next(iter(channels.values()))
            annotations = wfdb.read_annotations(path, annotator="atr")
            part = "tuning" if path.name in TUNING else "held out"
            samples_seen += len(samples)
            for name, detector in DETECTORS.items():
                began = time.process_time()
                found = detector(samples, 360)
                seconds[name] += time.process_time() - began
                wrong[name, part if folder == "mitdb" else path.name] += errors(annotations, found)
            if folder == "mitdb" and part == "held out":
                for rate_hz in (100, 125, 250, 1000):
                    changed = -1000 * signal.resample_poly(samples, rate_hz, 360, padtype="edge")
                    found = np.rint(detect_beats(changed, rate_hz) * 360 / rate_hz).astype(int)
                    wrong[rate_hz] += errors(annotations, found)
    print("errors      tuning  held out  all mitdb  118e24  118e06  million samples a second")
    for name in DETECTORS:
        tuning, held, mild, severe = (
            wrong[name, part] for part in ("tuning", "held out", "118e24", "118e06")
        )
        speed = samples_seen / seconds[name] / 1e6
        print(f"{name:10}{tuning:8}{held:10}{tuning + held:11}{mild:8}{severe:8}{speed:10.0f}")
    rates = ", ".join(f"{wrong[rate_hz]} at {rate_hz} Hz" for rate_hz in (100, 125, 250, 1000))
    print(f"held out, inverted and in µV: {rates}")


def stop_ventricles(samples, rate_hz, beats, rng):
    """30 s in which only the P waves go on, with noise of 1% of the QRS, after a minute."""
    beats = beats[(beats > 60 * rate_hz) & (beats < 90 * rate_hz)]
    size = np.median([np.ptp(samples[at - rate_hz // 12 : at + rate_hz // 12]) for at in beats])
    kept = np.zeros(90 * rate_hz, bool)
    for at in beats:
        kept[at - round(0.26 * rate_hz) : at - round(0.09 * rate_hz)] = True
    stop = beats[0] - round(0.09 * rate_hz)
    kept[:stop] = True
    stopped = np.interp(np.arange(len(kept)), np.flatnonzero(kept), samples[: len(kept)][kept])
    stopped[stop:] += rng.normal(0, 0.01 * size, len(kept) - stop)
    return stopped, stop / rate_hz


def stopped_hearts_and_pulses():
    rng = np.random.default_rng(0)
    raised, held, agreeing, usable = [], [], [], []
    for folder in ("bidmc", "mitdb"):
        for path, record, channels in read(folder):
            if path.name in TUNING:
                continue
            samples, rate_hz = lead(channels), round(record.fs)
            stopped, stop_s = stop_ventricles(samples, rate_hz, detect_beats(samples, rate_hz), rng)
            ticks = follow(BeatDetector, stopped, rate_hz).ticks
            raised.append((ticks.gap_s[ticks.times_ns <= (stop_s + 10) * SECOND] >= 4).any())
            held.append(ticks.gap_s[-1] >= 25)
            if folder == "bidmc":
                heart = follow(BeatDetector, samples, rate_hz).ticks
                pulse = follow(PulseDetector, channels["PLETH"], rate_hz).ticks
                usable.append(pulse.quality >= 0.5)
                agreeing.append((abs(pulse.rate_per_min - heart.rate_per_min) <= 5)[usable[-1]])
    print(
        f"\nP waves only, {len(raised)} records: gap of 4 s within 10 s in {sum(raised)},", end=""
    )
    print(f" no false beat for 25 s in {sum(held)}")
    print(f"bidmc PPG: usable at {np.concatenate(usable).mean():.1%} of ticks, where its", end="")
    print(f" rate is within 5 a minute of the ECG's at {np.concatenate(agreeing).mean():.1%}")


def ward(patients=2_500, seconds=20):
    _, _, channels = next(read("challenge2015"))
    print()
    for name, kind, samples, rate_hz in (
        ("ECG", BeatDetector, lead(channels), 250),
        ("PPG", PulseDetector, channels["PLETH"][::2], 125),
    ):
        detector, spent = kind(), 0.0
        detector.grow(patients)
        for second in range(seconds):
            starts = second * rate_hz + np.arange(patients)[:, None] * 7
            batch = segments(samples[starts + np.arange(rate_hz)], rate_hz, second)
            began = time.process_time()
            detector.update(batch)
            spent += time.process_time() - began
        cost_us, state = spent / patients / seconds * 1e6, len(detector.save(0))
        print(f"{name}, {patients} patients: {cost_us:.1f} µs a one-second frame, {state} B each")


def arrhythmia_cost(patients=2_500, seconds=40):
    """The cost grows with noise and ectopy, so each ward mixes all the records of a set."""
    for folder in ("bidmc", "mitdb", "challenge2015"):
        records = [(lead(channels), round(record.fs)) for _, record, channels in read(folder)]
        rate_hz = records[0][1]
        leads = np.array([samples[: 280 * rate_hz] for samples, _ in records], np.float32)
        which = np.arange(patients)[:, None] % len(leads)
        starts = np.arange(patients)[:, None] * (280 - seconds) * rate_hz // patients
        detector, arrhythmias, spent = BeatDetector(), Arrhythmias(), []
        for second in range(seconds):
            frames = leads[which, starts + second * rate_hz + np.arange(rate_hz)]
            batch = segments(frames, rate_hz, second)
            traced = detector.trace(batch)
            began = time.process_time()
            arrhythmias.update(batch.slots, *traced)
            spent.append(time.process_time() - began)
        cost_us, state = np.mean(spent[seconds // 2 :]) / patients * 1e6, len(arrhythmias.save(0))
        print(f"arrhythmias, {folder}: {cost_us:.1f} µs more a second, {state} B each")


def main():
    beats_beside_peers()
    stopped_hearts_and_pulses()
    ward()
    arrhythmia_cost()


if __name__ == "__main__":
    main()
