"""Python calls: CPU time, and the memory that a call adds to the process at its peak."""

import ctypes
import json
import lzma
import os
import secrets
from functools import partial

import edfio
import numpy as np
import pandas as pd
import sentil
import sleepecg
import wfdb
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from benchmarks import stl
from benchmarks.speed import SEED, inputs
from benchmarks.speed.table import Row, in_process, least
from vitalward import Monitor, detect_beats, read_recording
from vitalward.compression import (
    CODECS,
    compress_block,
    decode,
    decompress_block,
    is_model,
    read_model,
)
from vitalward.pipeline.replay import replay
from vitalward.security import same_body
from vitalward.security.keys import DeviceKey, Grant
from vitalward.security.sealing import Opener, Sealer
from vitalward.settings import load_settings
from vitalward.signals import wire
from vitalward.signals.recordings.edf_writer import write_edf
from vitalward.signals.recordings.table_writers import write_csv, write_glucose_table
from vitalward.signals.recordings.wfdb_writer import write_wfdb
from vitalward.signals.times import MILLISECOND, SECOND

TITLE = "Python"
_has_run = set()


def measure(name, work):
    def once():
        ctypes.CDLL(None).malloc_trim(0)
        before = in_process(os.getpid(), lambda: None)
        cost = in_process(os.getpid(), work)
        return cost._replace(megabytes=max(cost.megabytes - before.megabytes, 0))

    if name not in _has_run:  # the first call imports, and loads kernels
        work()
        _has_run.add(name)
    return least(once)


def row(name, size, work, peer="", peer_work=None):
    return Row(name, size, partial(measure, name, work), peer, partial(measure, peer, peer_work))


def rows(scale, folder):
    yield from of_monitors(scale)
    yield from of_readers(scale, folder)
    yield from of_models(scale)
    yield from of_codecs(scale)
    yield from of_frames(scale)


def of_monitors(scale):
    rng, text = np.random.default_rng(SEED), stl.FORMULAS["response"].format(w=288)
    seconds = np.arange(round(100_000 * scale)).reshape(-1, 250)
    values, times_ns = stl.glucose(rng, seconds), seconds * SECOND
    traces = [sentil.Trace(t * 1.0, {"x": x}) for t, x in zip(seconds, values, strict=True)]

    def by_frame():
        update = Monitor(text).update
        for own_ns, x in zip(times_ns, values, strict=True):
            update(own_ns, x=x)

    def peer_by_frame():
        update = sentil.OnlineMonitor(text).run
        for trace in traces:
            update(trace)

    yield row("`Monitor`, frames of 250", "100,000 samples", by_frame, "sentil", peer_by_frame)
    streams = np.arange(round(1_000 * scale))
    steps = stl.glucose(rng, np.arange(100)[:, None] + rng.uniform(0, 1_000, len(streams)))
    packed = steps[:, :, None].tolist()

    def fleet():
        update = Monitor(text, streams=len(streams)).update
        for step, x in enumerate(steps):
            update(np.full(len(x), step * SECOND), stream=streams, x=x)

    def peer_fleet():
        formula = sentil.Formula.parse(text)
        updates = [sentil.OnlineMonitor(formula).update_packed for _ in streams]
        for step, samples in enumerate(packed):
            for update, sample in zip(updates, samples, strict=True):
                update(step, sample)

    yield row("`Monitor`, 100 steps", "1,000 streams", fleet, "sentil", peer_fleet)


def of_readers(scale, folder):
    def reader(kind, size, name, signal, *peer):
        path = folder / name
        ours = lambda: read_recording(path).samples(signal)  # noqa: E731
        return row(f"`read_recording`, {kind}", size, ours, peer[0], partial(peer[1], path))

    frames = inputs.diabetes(90 * scale)
    with (folder / "glucose.csv").open("w") as file:
        write_glucose_table(frames, file)
    dated = partial(pd.read_csv, parse_dates=["time"], low_memory=False)
    yield reader("glucose CSV", "90 days", "glucose.csv", "glucose", "pandas", dated)
    glucose = next(frame for frame in frames if frame.signal == "glucose")
    columns = (glucose.times_ns // MILLISECOND).tolist(), np.clip(glucose.values, 40, 400).tolist()
    entries = [{"type": "sgv", "date": t, "sgv": x} for t, x in zip(*columns, strict=True)]
    (folder / "entries.json").write_text(json.dumps(entries))
    yield reader("Nightscout JSON", "90 days", "entries.json", "glucose", "pandas", pd.read_json)

    ecg = inputs.public_ecg(2 * scale)

    def to_wfdb():
        write_wfdb([ecg], folder / "ecg.hea")

    def to_edf():
        with (folder / "ecg.edf").open("wb") as file:
            write_edf([ecg], file)

    def to_csv():
        with (folder / "ecg.csv").open("w") as file:
            write_csv([ecg.cut(0, len(ecg.samples) // 12)], file)

    def peer_to_edf():
        edfio.Edf([edfio.EdfSignal(ecg.values, ecg.rate_hz)]).write(folder / "peer.edf")

    for write in (to_wfdb, to_edf, to_csv):
        write()
    from_wfdb = lambda path: wfdb.read_record(str(path), layout="expanded")  # noqa: E731
    from_edf = lambda path: edfio.read_edf(path).signals[0].data  # noqa: E731
    yield reader("WFDB", "2 h of mitdb", "ecg.hea", "ecg", "wfdb", from_wfdb)
    yield reader("EDF", "2 h of mitdb", "ecg.edf", "ecg", "edfio", from_edf)
    yield reader("ECG CSV", "10 min of mitdb", "ecg.csv", "ecg", "pandas", dated)
    yield row("Write WFDB", "2 h of mitdb", to_wfdb)
    yield row("Write EDF", "2 h of mitdb", to_edf, "edfio", peer_to_edf)
    yield row("Write CSV", "10 min of mitdb", to_csv)


def of_models(scale):
    ecg = inputs.public_ecg(2 * scale)
    values_mv, rate_hz = ecg.values, ecg.rate_hz
    ours, peer = (
        partial(f, values_mv, rate_hz) for f in (detect_beats, sleepecg.detect_heartbeats)
    )
    yield row("`detect_beats`", "2 h of mitdb", ours, "sleepecg", peer)
    policy, heart, diabetes = (
        load_settings(None)[1],
        inputs.heart(scale),
        inputs.diabetes(90 * scale),
    )
    yield row("`replay`, ECG and PPG", "1 h", partial(replay, policy, "p", [heart]))
    yield row("`replay`, glucose", "90 days", partial(replay, policy, "p", [diabetes]))
    ecg, ppg = (f.values[:: round(f.rate_hz / 125)][: round(75_000 * scale)] for f in heart)
    yield row("`same_body`", "10 min", partial(same_body, ecg=ecg, ppg=ppg, rate_hz=125))
    yield row("`VirtualPatient`, ECG and PPG", "1 h", partial(inputs.heart, scale))
    yield row("`VirtualPatient`, glucose", "90 days", partial(inputs.diabetes, 90 * scale))


def of_codecs(scale):
    ecg = inputs.public_ecg(scale)
    minutes = ecg.samples.reshape(-1, 60 * inputs.MITDB_RATE_HZ)
    pack, peer_pack = partial(compress_block, rate_hz=ecg.rate_hz), partial(lzma.compress, preset=0)
    ours, theirs = list(map(pack, minutes)), list(map(peer_pack, minutes))
    size = "1 h of mitdb"
    yield row("`compress_block`", size, each(pack, minutes), "lzma -0", each(peer_pack, minutes))
    unpack = each(decompress_block, ours)
    yield row("`decompress_block`", size, unpack, "lzma", each(lzma.decompress, theirs))
    seconds = inputs.by_second(inputs.heart(scale / 6, ["ecg"])[0])
    for codec in CODECS:
        sent = []
        yield row(f"Codec {codec}: `Encoder`", "10 min", partial(encode_all, codec, seconds, sent))
        yield row(f"Codec {codec}: `decode`", "10 min", partial(decode_all, sent))


def encode_all(codec, seconds, sent):
    sent[:] = [packet for own in inputs.encoded(codec, seconds) for packet in own]


def decode_all(packets):
    assert packets, "choose the codec's `Encoder` row too"
    models = {model.id: model for model in map(read_model, filter(is_model, packets))}
    return [decode(packet, models) for packet in packets if not is_model(packet)]


def each(function, items):
    return lambda: list(map(function, items))


def of_frames(scale):
    size, seconds = "1,000 frames", inputs.by_second(inputs.heart(scale / 3.6, ["ecg"])[0])
    for encoding, peer in (("json", ("json.loads", json.loads)), ("msgpack", ("", None))):
        encode = partial(wire.encode, encoding=encoding)
        messages = list(map(encode, seconds))
        ours, theirs = each(lambda m: wire.decode(*m), messages), [m[1] for m in messages]
        yield row(f"`wire.encode`, {encoding}", size, each(encode, seconds))
        yield row(f"`wire.decode`, {encoding}", size, ours, peer[0], each(peer[1], theirs))
    key = DeviceKey(Grant("patch", "p", ("ecg",)), secrets.token_bytes(32))
    sealer, cipher, nonce = Sealer(key), AESGCM(secrets.token_bytes(32)), bytes(12)
    sealed = [sealer.seal(*message) for message in messages]
    bare = [cipher.encrypt(nonce, payload, None) for payload in theirs]

    def open_all():
        opener = Opener()
        opener.add(key)
        assert all([opener.open(*message, "patch") for message in sealed])  # noqa: C419

    encrypt = each(lambda payload: cipher.encrypt(nonce, payload, None), theirs)
    decrypt = each(lambda payload: cipher.decrypt(nonce, payload, None), bare)
    yield row("`Sealer`", size, each(lambda m: sealer.seal(*m), messages), "AES-GCM alone", encrypt)
    yield row("`Opener`", size, open_all, "AES-GCM alone", decrypt)
