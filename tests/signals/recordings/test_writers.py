"""What is written reads back to the same samples, gaps included."""

import io

import edfio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.signals.recordings.samples import PLAIN, at, ecg_mv, read, times, values
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.signals.catalogue import Signal
from vitalward.signals.frames import MISSING_SAMPLE, Readings, Waveform
from vitalward.signals.recordings.edf_writer import write_edf
from vitalward.signals.recordings.table_writers import write_csv, write_glucose_table
from vitalward.signals.times import DAY, MILLISECOND, MINUTE, SECOND

START_NS = at("2024-03-14T08:00:00.123Z")
GLUCOSE = Readings(
    "ann",
    "glucose",
    START_NS + np.array([0, 5, 10, 15, 9_000]) * MINUTE,
    np.array([112, -np.inf, np.nan, np.inf, 98.5]),
)


def written(folder, write, frames):
    path = folder / "export"
    with path.open("wb" if write is write_edf else "w") as file:
        write(iter(frames), file)
    return path


def present(frames):
    times_ns = np.concatenate([frame.times_ns for frame in frames])
    found = np.concatenate([frame.values for frame in frames])
    return times_ns[~np.isnan(found)], found[~np.isnan(found)]


@pytest.mark.parametrize("write", [write_csv, write_edf])
@settings(max_examples=25)
@given(
    rate_hz=st.sampled_from([125, 360, 130.165]),
    pieces=st.lists(
        st.tuples(st.sampled_from([0, 1, 3, 700, 10**7]), st.integers(1, 400)),
        min_size=1,
        max_size=4,
    ),
)
def test_a_waveform_reads_back_with_its_gaps(tmp_path_factory, write, rate_hz, pieces):
    frames, index = [], 0
    for gap, count in pieces:
        digital = np.rint(ecg_mv(count) * 200).astype(np.int16)
        digital[20:22] = MISSING_SAMPLE
        start_ns = START_NS + round((index + gap) * SECOND / rate_hz)
        frames.append(Waveform("ann", "ecg_2", start_ns, rate_hz, digital, 0.005))
        index += gap + count
    recording = read_recording(written(tmp_path_factory.getbasetemp(), write, frames))
    assert recording.signals["ecg_2"].rate_hz == pytest.approx(rate_hz)
    times_ns, found = present([frame for frames in recording.frames() for frame in frames])
    assert abs(times_ns - present(frames)[0]).max() <= 1_000
    np.testing.assert_allclose(found, present(frames)[1], atol=1e-9)


@pytest.mark.parametrize("write", [write_csv, write_edf])
def test_frames_whose_times_jitter_lose_no_sample(tmp_path, write):
    frames = [
        Waveform("ann", "ecg", START_NS + i * SECOND + late_ms * MILLISECOND, 250, ecg_mv(250))
        for i, late_ms in enumerate([0, 9, -9, 1, 0])
    ]
    found = read_recording(written(tmp_path, write, frames)).samples("ecg").values
    np.testing.assert_allclose(found[~np.isnan(found)], present(frames)[1], atol=1e-9)


@pytest.mark.parametrize("write", [write_csv, write_edf])
def test_readings_read_back_with_low_high_and_missing(tmp_path, write):
    path = written(tmp_path, write, [GLUCOSE.cut(0, 2), GLUCOSE.cut(2, 5)])
    times_ns, found = read_recording(path, timezone="Asia/Tokyo").samples("glucose")
    np.testing.assert_array_equal(times_ns, GLUCOSE.times_ns)
    np.testing.assert_array_equal(found, GLUCOSE.values)


def test_csv_has_words_for_low_and_high_and_no_formula():
    file = io.StringIO()
    write_csv([GLUCOSE.cut(1, 3)], file, {"glucose": Signal("=1+1", "reading", 0)})
    assert file.getvalue().splitlines() == [
        "time,value,signal,unit,rate_hz",
        "2024-03-14T08:05:00.123Z,Low,glucose,'=1+1,",
        "2024-03-14T08:10:00.123Z,,glucose,'=1+1,",
    ]


def test_another_reader_opens_our_edf(tmp_path):
    noise = np.random.default_rng(0).normal(size=375)
    frames = [
        Waveform("ann", "ecg", START_NS, 200, ecg_mv()),
        Waveform("ann", "ppg", START_NS, 125, noise),
        GLUCOSE,
    ]
    path = written(tmp_path, write_edf, frames)
    theirs = edfio.read_edf(path)
    assert f"{theirs.startdate} {theirs.starttime}" == "2024-03-14 08:00:00.123000"
    assert theirs.is_continuous
    np.testing.assert_allclose(theirs.get_signal("ecg").data, ecg_mv(), atol=1e-9)
    np.testing.assert_allclose(theirs.get_signal("ppg").data, noise, atol=np.ptp(noise) / 65_534)
    assert theirs.annotations[1] == (300, None, "glucose Low mg/dL")
    assert b"ann" not in path.read_bytes()[:256]


def test_a_long_gap_takes_no_room_in_edf(tmp_path):
    frames = [Waveform("ann", "ecg", start_ns, 200, ecg_mv()) for start_ns in (0, 30 * DAY)]
    path = written(tmp_path, write_edf, frames)
    assert path.stat().st_size < 4_000
    assert edfio.read_edf(path).reserved == "EDF+D"
    assert [frames[0].start_ns for frames in read_recording(path).frames()] == [0, 30 * DAY]


def test_a_change_of_rate_fits_csv_and_is_refused_by_edf(tmp_path):
    frames = [
        Waveform("ann", "ecg", i * 3 * SECOND, hz, ecg_mv()) for i, hz in enumerate([200, 400])
    ]
    [back] = read_recording(written(tmp_path, write_csv, frames)).frames()
    assert [(frame.rate_hz, len(frame.samples)) for frame in back] == [(200, 600), (400, 600)]
    with pytest.raises(InputError, match="changes its rate"):
        written(tmp_path, write_edf, frames)


def test_the_plain_glucose_table_reads_back(tmp_path):
    original = read(tmp_path, PLAIN)
    path = written(tmp_path, write_glucose_table, next(original.frames()))
    assert path.read_text().splitlines()[0] == PLAIN.splitlines()[0]
    back = read_recording(path)
    assert (values(back), times(back, "bolus")) == (values(original), times(original, "bolus"))
