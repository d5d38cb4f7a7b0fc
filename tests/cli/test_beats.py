import csv

import numpy as np

from tests.models.waves import beat_times, draw
from vitalward import detect_beats, read_recording
from vitalward.signals.frames import Waveform
from vitalward.signals.recordings.table_writers import write_csv
from vitalward.signals.times import SECOND, parse_time


def test_beats_keep_their_times_across_a_break_and_no_interval_spans_it(vitalward, tmp_path):
    beats_s = beat_times(60, 0.5, 10)
    with (tmp_path / "=strip.csv").open("w") as file:
        write_csv([Waveform("", "ecg", s * SECOND, 250, draw(beats_s, 10)) for s in (0, 60)], file)
    rows = list(csv.DictReader(vitalward("beats", tmp_path).stdout.splitlines()))
    expected_s = np.r_[beats_s, beats_s + 60]
    np.testing.assert_allclose(
        [parse_time(r["time"]) / SECOND for r in rows], expected_s, atol=0.02
    )
    np.testing.assert_allclose([int(row["sample"]) for row in rows], 250 * expected_s, atol=5)
    assert [i for i, row in enumerate(rows) if not row["interval_ms"]] == [0, len(beats_s)]
    assert rows[0]["patient"] == "'=strip"


def test_a_long_lead_read_in_pieces_gives_the_beats_of_the_whole(vitalward, data):
    path = data / "mitdb/208.hea"
    rows = csv.DictReader(vitalward("beats", path).stdout.splitlines())
    whole = detect_beats(read_recording(path).samples("ecg").values, 360)
    assert [int(row["sample"]) for row in rows] == whole.tolist()
