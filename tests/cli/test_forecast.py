import csv
import json
import os

import pytest
from typer.testing import CliRunner

from vitalward.cli.commands.forecast import app
from vitalward.signals.times import DAY, MINUTE, format_time, parse_time


def table(path, readings):
    rows = (f"{format_time(minute * MINUTE)},{value}" for minute, value in readings)
    path.write_text("\n".join(["time,glucose_mg_dl", *rows]))
    return str(path)


def test_a_real_export_is_forecast_after_enrolment_without_torch(vitalward, data):
    done = vitalward(
        *("forecast", data / "exports" / "dexcom_clarity_g6.csv", "--enroll", "3d"),
        *("--horizon", "30min", "--format", "csv"),
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
    )
    header, *rows = csv.reader(done.stdout.splitlines())
    assert header == ["time", "predicted", "lower", "upper"]
    assert 0 <= parse_time(rows[0][0]) - parse_time("2022-05-24T07:42:10") - 3 * DAY < 6 * MINUTE
    assert len(rows) > 2900
    assert all(float(lower) < float(made) < float(upper) for _, made, lower, upper in rows)
    assert "beyond the sensor's range" in done.stderr
    assert "numba" in done.stderr
    assert "torch" not in done.stderr


def test_jsonl_has_a_line_for_every_reading_with_the_reason_for_no_forecast(tmp_path):
    path = table(tmp_path / "p.csv", [(0, 90), (5, 80), (10, 70), (15, 60), (20, "Low")])
    done = CliRunner().invoke(app, [path, "--format", "jsonl"])
    *_, short, made, low = map(json.loads, done.stdout.splitlines())
    assert (short["predicted"], short["reason"]) == (None, "there are under 15 minutes of readings")
    assert made["low_risk_percent"] > 50
    assert (made["trusted"], made["reason"]) == (True, None)
    assert low["reason"] == "the reading is beyond the sensor's range"


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (2, [], "under 15 minutes of readings"),
        (20, ["--enroll", "14d"], "span only 95 min"),
        (20, ["--horizon", "30"], "from 5min to 60min"),
        (20, ["--model", "absent.safetensors"], "no such file"),
    ],
)
def test_bad_input_gives_no_forecast_and_says_why(tmp_path, count, options, message):
    path = table(tmp_path / "p.csv", [(5 * k, 100) for k in range(count)])
    done = CliRunner().invoke(app, [path, *options])
    assert done.exit_code
    assert not done.stdout
    assert message in f"{done.stderr} {done.exception}"
