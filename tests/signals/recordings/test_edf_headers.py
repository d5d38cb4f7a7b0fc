"""EDF headers that edfio reads, though the standard would have them otherwise."""

import pytest

from tests.signals.recordings.samples import at, ecg_mv
from tests.signals.recordings.test_waveforms import edf_file
from vitalward import read_recording
from vitalward.errors import InputError

RECORDING, DATE, TIME, PHYSICAL_RANGES = 88, 168, 176, 256 + 2 * 104


def edited(folder, fields):
    path = edf_file(folder, ("ECG", "mV", 200, ecg_mv()), ("Pleth", "", 200, ecg_mv()))
    data = bytearray(path.read_bytes())
    for place, text in fields.items():
        data[place : place + len(text)] = text.encode()
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("recording", "date", "start"),
    [
        ("Startdate 14-MAR-2024 X X X", "01.01.85", "2024-03-14"),
        ("", "4.3.24", "2024-03-04"),
        ("", "00.00.00", "1970-01-01"),
    ],
)
def test_the_date_is_the_best_that_the_header_has(tmp_path, recording, date, start):
    fields = {RECORDING: recording.ljust(80), DATE: date.ljust(8), TIME: "8:05:00 "}
    assert read_recording(edited(tmp_path, fields)).start_ns == at(f"{start}T08:05:00Z")


def test_a_channel_without_a_scale_is_not_read_as_a_flat_line(tmp_path):
    def unscaled(channel):
        return edited(tmp_path, {PHYSICAL_RANGES + 8 * channel + i: "0       " for i in (0, 16)})

    with pytest.raises(InputError, match=r"ecg: .* same minimum and maximum"):
        read_recording(unscaled(0))
    recording = read_recording(unscaled(1))
    assert list(recording.signals) == ["ecg"]
    assert "ppg left out" in recording.notes[0]
