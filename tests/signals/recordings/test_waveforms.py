"""Waveforms from WFDB, EDF and tables."""

import subprocess
import sys
import tracemalloc
from datetime import time

import edfio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.signals.recordings import samples
from tests.signals.recordings.samples import at, ecg_mv, read, waveform_table
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.signals.recordings import edf, wfdb_records
from vitalward.signals.recordings.tables import reader
from vitalward.signals.times import MILLISECOND, SECOND


def wfdb_record(folder, channels, rate_hz=360, start="", name="record", unit="mV"):
    digital = np.nan_to_num(np.column_stack(list(channels.values())) * 200, nan=-32768)
    digital.round().astype("<i2").tofile(folder / f"{name}.dat")
    lines = [f"{name} {len(channels)} {rate_hz} {len(digital)} {start}"]
    lines += [f"{name}.dat 16 200/{unit} 16 0 0 0 0 {label}" for label in channels]
    (folder / f"{name}.hea").write_text("\n".join(lines) + "\n")
    return folder / f"{name}.hea"


def edf_file(folder, *channels, **header):
    signals = [
        edfio.EdfSignal(values, rate_hz, label=label, physical_dimension=unit)
        for label, unit, rate_hz, values in channels
    ]
    edfio.Edf(signals, **header).write(folder / "record.edf")
    return folder / "record.edf"


def test_lead_two_is_the_ecg_unless_another_is_named(tmp_path):
    path = wfdb_record(tmp_path, dict.fromkeys(["V5", "RESP", "MLII", "aVR"], ecg_mv()))
    for channels, leads in [({}, ["MLII", "V5", "aVR"]), ({"ecg": "4"}, ["aVR", "MLII", "V5"])]:
        recording = read_recording(path, channels=channels)
        assert list(recording.signals) == ["ecg", "ecg_2", "ecg_3"]
        assert [signal.label for signal in recording.signals.values()] == leads
        assert "2 'RESP'" in recording.notes[0]


@pytest.fixture(scope="module")
def gappy(tmp_path_factory):
    signal = ecg_mv(1800)
    signal[[0, 358, 359, 360, 361, 362, 719, *range(1000, 1006)]] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wfdb_records, "BLOCK_SAMPLES", 1000)
        path = wfdb_record(tmp_path_factory.mktemp("gappy"), {"II": signal, "V": ecg_mv(1800)})
        return read_recording(path)


@given(span_ns=st.integers(100 * MILLISECOND, 6 * SECOND) | st.just(SECOND))
def test_the_span_changes_no_time_no_value_and_no_count(gappy, span_ns):
    spans = list(gappy.frames(span_ns))
    for number, frames in enumerate(spans):
        assert [frame.signal for frame in frames] == ["ecg", "ecg_2"]
        assert frames[0].start_ns // span_ns == number
    times_ns = np.concatenate([frames[0].times_ns for frames in spans])
    assert abs(times_ns - np.rint(np.arange(1800) * SECOND / 360)).max() <= (span_ns != SECOND)
    values = np.concatenate([frames[0].values for frames in spans])
    np.testing.assert_array_equal(values, gappy.samples("ecg").values)
    assert np.flatnonzero(np.isnan(values)).tolist() == [0, *range(1000, 1006)]
    np.testing.assert_allclose(values[357:364], np.linspace(values[357], values[363], 7))
    assert gappy.notes == ["gaps of a few samples in ecg bridged: 2"]


def test_overlapping_records_join_with_each_sample_once(tmp_path):
    signal = ecg_mv(1000)
    late = wfdb_record(tmp_path, {"II": signal[250:]}, 250, "09:00:01 14/07/2024", "late")
    early = wfdb_record(tmp_path, {"II": signal[:600]}, 250, "09:00:00 14/07/2024", "early")
    times_ns, values = read_recording([late, early], timezone="Europe/London").samples("ecg")
    np.testing.assert_array_equal(times_ns, at("2024-07-14T08:00Z") + np.arange(1000) * 4_000_000)
    np.testing.assert_array_equal(values, signal)


@pytest.mark.parametrize(
    ("written", "units", "read_as", "note"),
    [
        (1000, {}, 1, "read as µV"),
        (1000, {"ecg": "mV"}, 1000, "implausible"),
        (0.001, {}, 0.001, "implausible"),
        (0.001, {"ecg": "V"}, 1, None),
    ],
)
def test_an_implausible_unit_is_flagged_and_never_amplified(
    tmp_path, written, units, read_as, note
):
    path = edf_file(tmp_path, ("ECG", "mV", 200, ecg_mv() * written))
    recording = read_recording(path, units=units)
    np.testing.assert_allclose(recording.samples("ecg").values / read_as, ecg_mv(), atol=1e-3)
    assert note in recording.notes[0] if note else not recording.notes


def test_segments_keep_their_own_units_whatever_the_layout_says(tmp_path):
    wfdb_record(tmp_path, {"II": ecg_mv() * 100}, name="a", unit="uV")
    wfdb_record(tmp_path, {"II": ecg_mv()}, name="b")
    (tmp_path / "layout.hea").write_text("layout 1 360 0\n~ 0 200/mV 16 0 0 0 0 II\n")
    (tmp_path / "whole.hea").write_text("whole/3 1 360 1200\nlayout 0\na 600\nb 600\n")
    found = read_recording(tmp_path / "whole.hea").samples("ecg").values
    np.testing.assert_allclose(found, np.r_[ecg_mv() / 10, ecg_mv()], atol=1e-9)


def test_edf_channels_equal_the_librarys_at_their_own_rates(tmp_path, monkeypatch):
    monkeypatch.setattr(edf, "BLOCK_SAMPLES", 100)
    axes = [(f"Accel {axis}", "m/s2", 10, np.full(30, 9.80665 / 3**0.5)) for axis in "XYZ"]
    spo2 = ("SpO2", "%", 1, np.array([97.0, 0, 96]))
    ecg = ("EKG II", "uV", 200, ecg_mv() * 1000)
    path = edf_file(tmp_path, spo2, ecg, *axes, starttime=time(8, 0, 0, 250_000), annotations=[])
    recording = read_recording(path)
    assert recording.start_ns == at("1970-01-01T08:00:00.250Z")
    expected = edfio.read_edf(path).signals[1].data / 1000
    np.testing.assert_allclose(recording.samples("ecg").values, expected, atol=1e-12)
    np.testing.assert_allclose(recording.samples("motion").values, np.ones(30), atol=1e-3)
    np.testing.assert_allclose(recording.samples("spo2").values, [97, np.nan, 96], atol=0.01)
    assert [type(f).__name__ for f in next(recording.frames())] == [*["Waveform"] * 2, "Readings"]


def test_an_edf_file_cut_short_gives_its_whole_records_and_says_so(tmp_path):
    path = edf_file(tmp_path, ("ECG", "mV", 200, ecg_mv()))
    path.write_bytes(path.read_bytes()[:-10])
    recording = read_recording(path)
    assert len(recording.samples("ecg").values) == 400
    assert recording.notes == ["cut short: it holds 2 of its 3 data records"]


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("record.edf", 100, "not a whole, valid EDF"),
        ("record.edf", 600, "cut short before its first data record"),
        ("record.hea", 5, "not a valid WFDB header"),
        ("record.dat", 100, "cut short or damaged"),
        ("record.dat", None, r"record\.dat: No such file"),
    ],
)
def test_a_damaged_record_is_refused_when_it_is_opened(tmp_path, name, size, message):
    edf_file(tmp_path, ("ECG", "mV", 200, ecg_mv()))
    wfdb_record(tmp_path, {"II": ecg_mv()})
    path = tmp_path / name
    path.unlink() if size is None else path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match=message):
        read_recording(path.with_suffix(".hea") if path.suffix == ".dat" else path)


def test_a_record_of_unknown_channels_lists_them(tmp_path):
    with pytest.raises(InputError, match=r"1 'EEG Fpz'.*--channel ecg=1"):
        read_recording(edf_file(tmp_path, ("EEG Fpz", "uV", 200, ecg_mv())))


def test_an_edf_file_is_read_without_the_table_libraries(tmp_path):
    path = edf_file(tmp_path, ("ECG", "mV", 200, ecg_mv()))
    code = "import sys, vitalward; vitalward.read_recording(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    assert not {"pandas", "wfdb", "numba", "scipy", "charset_normalizer"} & set(modules)


@pytest.mark.parametrize("kind", ["wfdb", "edf", "table"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, kind):
    for module in (edf, wfdb_records):
        monkeypatch.setattr(module, "BLOCK_SAMPLES", 5_000)
    monkeypatch.setattr(reader, "CHUNK_ROWS", 5_000)
    peaks = []
    for count in (150_000, 450_000):
        if kind == "table":
            (path := tmp_path / "record.csv").write_text("ecg\n" + "0\n1\n" * (count // 2))
        elif kind == "edf":
            path = edf_file(tmp_path, ("ECG", "mV", 250, ecg_mv(count)))
        else:
            path = wfdb_record(tmp_path, {"II": ecg_mv(count)})
        tracemalloc.start()
        spans = read_recording(path, rate_hz=250).frames(20 * SECOND)
        assert sum(len(frames[0].samples) for frames in spans) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 400_000


@pytest.mark.parametrize(
    ("content", "rate_hz"),
    [(samples.apple_watch(), 512.5), (samples.apple_watch(","), 512.5), (samples.polar(), 130.165)],
    ids=["apple", "apple with commas", "polar"],
)
def test_a_wearables_ecg_reads_with_no_options(tmp_path, content, rate_hz):
    recording = read(tmp_path, content)
    np.testing.assert_allclose(recording.samples("ecg").values, ecg_mv())
    assert recording.signals["ecg"].rate_hz == pytest.approx(rate_hz, abs=0.04)
    assert (recording.start_ns, recording.notes) == (at("2024-03-14T08:00Z"), [])


HEADER, *ROWS = waveform_table(360)
COLUMN = "".join(f"{value}\n" for value in ecg_mv())


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (HEADER + "".join(ROWS), {}),
        (HEADER + "".join(reversed(ROWS)), {}),
        (HEADER + "".join(ROWS[:300] + ROWS[299:]), {}),
        (HEADER + "".join(ROWS[:400] + ROWS[200:]), {}),
        ((HEADER + "".join(ROWS)).replace(",", ";").replace(".", ",").replace("-", "−"), {}),
        ("Elapsed time,MLII\n" + "".join(f"0:0{row}" for row in ROWS), {}),
        ("time_ms,ecg\n" + "".join(row.replace(".", "", 1) for row in ROWS), {}),
        ("ECG\n" + COLUMN, {"rate_hz": 360}),
        ("# Sampling rate: 360 Hz\nECG\n" + COLUMN, {}),
        (COLUMN, {"rate_hz": 360, "channels": {"ecg": "1"}}),
    ],
    ids=range(10),
)
def test_a_waveform_table_gives_one_even_run(tmp_path, monkeypatch, content, options):
    monkeypatch.setattr(reader, "CHUNK_ROWS", 150)
    times_ns, values = read(tmp_path, content, **options).samples("ecg")
    np.testing.assert_allclose(values, ecg_mv())
    assert abs(times_ns - np.arange(600) * SECOND / 360).max() <= MILLISECOND


def test_a_few_lost_rows_are_bridged_and_many_are_a_gap(tmp_path):
    header, *rows = waveform_table(250)
    recording = read(tmp_path, header + "".join(rows[:100] + rows[103:300] + rows[400:]))
    [frames] = recording.frames()
    runs = [(frame.start_ns, len(frame.samples), frame.rate_hz) for frame in frames]
    assert runs == [(0, 300, 250), (1_600 * MILLISECOND, 200, 250)]
    assert not np.isnan(frames[0].samples).any()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ecg\n" + COLUMN, "--rate 250"),
        ("time,ecg\n0,1\n4,2\n8,1\n", "--unit time=ms"),
        ("time,ecg\n1.71E+18,1\n1.71E+18,2\n", "do not advance"),
    ],
    ids=["no times", "milliseconds", "rounded by a spreadsheet"],
)
def test_a_waveform_table_without_a_sound_rate_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("stamp_each_sample", [True, False])
def test_times_stamped_a_packet_at_once_lose_no_sample(tmp_path, stamp_each_sample):
    index = np.arange(73 * 100)
    late_ms = np.random.default_rng(0).uniform(0, 40, 100).repeat(73)
    times_ms = (index if stamp_each_sample else index // 73 * 73) * 1000 / 130 + late_ms
    rows = (f"{ms:.0f},{mv}\n" for ms, mv in zip(times_ms, ecg_mv(len(index)), strict=True))
    recording = read(tmp_path, "time_ms,ecg\n" + "".join(rows))
    np.testing.assert_allclose(recording.samples("ecg").values, ecg_mv(len(index)))
    assert recording.signals["ecg"].rate_hz == pytest.approx(130, rel=0.011)
