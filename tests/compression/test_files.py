import io

import numpy as np
import pytest
from msgspec.structs import replace

from tests.compression.hearts import ecg, seconds
from vitalward import read_recording
from vitalward.compression import files, packets
from vitalward.compression.files import Summary, compress_file, decompress_file
from vitalward.errors import InputError
from vitalward.signals.frames import Waveform
from vitalward.signals.recordings.wfdb_writer import write_wfdb

COUNTS = np.cumsum(np.random.default_rng(0).integers(-9, 10, 5_000))


def packed(frames, codec="lossless", prdn=9.0):
    file = io.BytesIO()
    return compress_file(frames, file, codec, prdn), file.getvalue()


def unpacked(content):
    return list(decompress_file(io.BytesIO(content), Summary()))


def joined(frames, field="values"):
    return np.concatenate([getattr(frame, field) for frame in frames])


@pytest.mark.parametrize(
    ("values", "most_bits"),
    [
        (COUNTS / 200, 6),
        ((COUNTS + 1_000_000) / 32669.933859271656, 6),
        ((COUNTS * 1_001 + COUNTS % 7) / 1e6, 18),
        (np.where(COUNTS % 100 < 30, np.nan, COUNTS / 47.53), 7),
        (np.sin(COUNTS), 70),
        (np.full(100, np.nan), 9),
        (np.array([0.25]), 999),
    ],
)
def test_lossless_returns_the_very_floats(values, most_bits):
    summary, content = packed([Waveform("p", "ecg", -5, 130.165, values)])
    (back,) = unpacked(content)
    assert np.array_equal(back.values, values, equal_nan=True)
    assert (back.signal, back.start_ns, back.rate_hz) == ("ecg", -5, 130.165)
    assert summary.bytes == len(content) < most_bits * len(values) / 8


@pytest.mark.parametrize("codec", ["lossless", "model"])
def test_sections_and_gaps_keep_times_and_the_measured_error(codec, monkeypatch):
    monkeypatch.setattr(files, "SECTION_SAMPLES", 9_000)
    runs = [seconds(ecg(90), 0, 20), seconds(ecg(90), 20, 50), seconds(ecg(90), 63, 90)]
    summary, content = packed(runs, codec)
    back = unpacked(content)
    assert np.array_equal(joined(back, "times_ns"), joined(runs, "times_ns"))
    error = 100 * np.sqrt(np.mean((joined(back) - joined(runs)) ** 2)) / joined(runs).std()
    assert summary.prdn_percent == pytest.approx(error, abs=0.002)
    assert error <= 9


def test_an_ecg_with_no_beats_and_values_that_are_not_counts_keep_the_error():
    frame = replace(ecg(60), samples=np.sin(np.arange(4_000) / 400), gain=0.0)
    assert 0 < packed([frame], "model", 0.5)[0].prdn_percent <= 0.5


def test_a_file_that_lost_its_end_or_a_packet_is_refused():
    _, content = packed([seconds(ecg(60), 0, 2), seconds(ecg(60), 3, 5)])
    edges = [len(files.MAGIC)]
    while edges[-1] < len(content):
        edges.append(edges[-1] + packets.packet_size(content[edges[-1] :]))
    with pytest.raises(InputError, match="cut short"):
        unpacked(content[: edges[-2]])
    with pytest.raises(InputError, match="lost"):
        unpacked(content[: edges[1]] + content[edges[2] :])


@pytest.mark.parametrize(
    ("name", "signal"),
    [
        ("bidmc/bidmc01.hea", "ecg"),
        ("bidmc/bidmc01.hea", "ppg"),
        ("challenge2015/v248s.hea", "ecg"),
        ("formats/mixedsignals.hea", "ecg"),
        ("formats/polar_h10.csv", "ecg"),
        ("formats/test_generator_2.edf", "ecg"),
    ],
)
def test_real_recordings_come_back_through_wfdb(data, tmp_path, name, signal):
    recording = read_recording(data / name)
    frames = [frame for part in recording.frames() for frame in part if frame.signal == signal]
    summary, content = packed(frames)
    write_wfdb(unpacked(content), tmp_path / "back.hea")
    back = read_recording(tmp_path / "back.hea").samples(signal).values
    original = joined(frames)
    known = original[~np.isnan(original)]
    assert np.allclose(back[~np.isnan(back)], known, rtol=0, atol=1e-8 * np.ptp(known))
    assert summary.bytes < 1.7 * summary.samples
