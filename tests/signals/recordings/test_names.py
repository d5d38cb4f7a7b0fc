"""Folders, patterns and the names of WFDB records."""

import numpy as np
import pytest

from tests.signals.recordings.samples import PLAIN
from vitalward import find_recordings, read_recording
from vitalward.errors import InputError


def record(folder, name, spell=str):
    (folder / spell(f"{name}_i.dat")).write_bytes(np.arange(500, dtype="<i2").tobytes())
    header = f"{name} 1 250 500\n{name}_i.dat 16 200/mV 16 0 0 0 0 II\n"
    (folder / spell(f"{name}.hea")).write_text(header)
    (folder / spell(f"{name}.atr")).write_bytes(b"\0\0")


def test_a_folder_and_a_pattern_give_each_recording_once(tmp_path):
    for name in ("a", "part1", "part2"):
        record(tmp_path, name)
    (tmp_path / "long.hea").write_text("long/2 1 250 1000\npart1 500\npart2 500\n")
    (tmp_path / "ann.csv").write_text(PLAIN)
    expected = [tmp_path / name for name in ("a.hea", "ann.csv", "long.hea")]
    assert find_recordings(tmp_path / "*") == find_recordings(*expected, *expected) == expected
    for name in ("RECORDS", "SHA256SUMS.txt", "._a.hea"):
        (tmp_path / name).write_text("a")
    assert find_recordings(tmp_path) == expected


@pytest.mark.parametrize("spell", [str, str.upper])
@pytest.mark.parametrize("name", ["a1", "A1", "a1.hea", "A1.HEA", "a1.atr"])
def test_a_record_is_found_by_any_of_its_names_in_either_case(tmp_path, name, spell):
    record(tmp_path, "a1", spell)
    assert read_recording(tmp_path / name).samples("ecg").values[200] == 1


def test_a_name_that_leads_to_nothing_is_kept_and_refused(tmp_path):
    assert find_recordings(tmp_path, "absent*") == [tmp_path, type(tmp_path)("absent*")]
    with pytest.raises(InputError, match="it holds no recording"):
        read_recording(tmp_path)
    record(tmp_path, "a")
    with pytest.raises(InputError, match=r"it is a folder.*find_recordings"):
        read_recording(tmp_path)
