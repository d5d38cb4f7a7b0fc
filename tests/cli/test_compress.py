import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.compression.hearts import ecg
from vitalward import read_recording
from vitalward.cli import app
from vitalward.errors import InputError
from vitalward.signals.recordings.wfdb_writer import write_wfdb


@pytest.fixture
def record(tmp_path):
    write_wfdb([ecg(90)], tmp_path / "heart.hea")
    return tmp_path / "heart.hea"


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--format", "json"])


def refusal(*arguments):
    result = run(*arguments)
    assert isinstance(result.exception, InputError) or result.exit_code == 2
    return str(result.exception) + result.stderr


@pytest.mark.parametrize("suffix", [".hea", ".edf", ".csv"])
def test_lossless_comes_back_in_every_format(record, tmp_path, suffix):
    packed, back = tmp_path / "heart.vwz", tmp_path / f"back{suffix}"
    printed = json.loads(run("compress", record, "-o", packed).stdout)
    assert (printed["bytes"], printed["prdn_percent"]) == (packed.stat().st_size, 0)
    assert json.loads(run("decompress", packed, "-o", back).stdout) == printed
    assert np.allclose(read_recording(back).samples("ecg").values, ecg(90).values, atol=1e-6)


@pytest.mark.parametrize("codec", ["wavelet", "model", "gemrem", "cs", "gencs"])
def test_the_printed_error_is_that_of_the_file(record, tmp_path, codec):
    packed, back = tmp_path / "heart.vwz", tmp_path / "back.hea"
    printed = json.loads(run("compress", record, "--codec", codec, "-o", packed).stdout)
    assert run("decompress", packed, "-o", back).exit_code == 0
    error = read_recording(back).samples("ecg").values - ecg(90).values
    prdn = 100 * np.sqrt(np.nanmean(error**2)) / ecg(90).values[~np.isnan(error)].std()
    assert printed["prdn_percent"] == pytest.approx(prdn, rel=0.01)


def test_mistakes_are_named_and_write_nothing(record, tmp_path):
    packed = tmp_path / "heart.vwz"
    assert "give --signal ecg" in refusal("compress", record, "--signal", "ppg", "-o", packed)
    assert "out of range" in refusal("compress", record, "--prdn", 0, "-o", packed)
    assert "being read" in refusal("compress", record, "-o", record.with_suffix(".dat"))
    assert "cannot write" in refusal("compress", record, "-o", tmp_path / "none/heart.vwz")
    assert "not written by" in refusal("decompress", record, "-o", tmp_path / "back.csv")
    assert ".hea, .edf or .csv" in refusal("decompress", packed, "-o", tmp_path / "back.txt")
    assert "name one of" in refusal("battery", record, "--assume", "volts=3")
    assert {path.name for path in tmp_path.iterdir()} == {"heart.hea", "heart.dat"}


def test_a_damaged_file_leaves_no_output(record, tmp_path, vitalward):
    packed = tmp_path / "heart.vwz"
    run("compress", record, "-o", packed)
    packed.write_bytes(packed.read_bytes()[:-3])
    done = vitalward("decompress", packed, "-o", tmp_path / "back.csv", status=2)
    assert "heart.vwz: the packet is cut short" in done.stderr
    assert not list(tmp_path.glob("*back*"))


def test_battery_life_follows_the_stated_model(record):
    printed = json.loads(run("battery", record, "--assume", "battery_mwh=240").stdout)
    rows = {row["codec"]: row for row in printed["codecs"]}
    assert rows["raw"]["days"] < rows["lossless"]["days"] < rows["model"]["days"]
    assert rows["cs analogue"]["sampling_uw"] < rows["raw"]["sampling_uw"] == 0.3 * 250
    assert rows["cs"]["sampling_uw"] == rows["raw"]["sampling_uw"]
    total_uw = sum(value for name, value in rows["raw"].items() if name.endswith("_uw"))
    assert rows["raw"]["days"] == pytest.approx(10_000 / total_uw, abs=0.1)
