import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from vitalward.cli import app
from vitalward.errors import InputError
from vitalward.monitors.mining import candidates
from vitalward.pipeline.mining import rules_naming
from vitalward.settings import load_settings
from vitalward.signals.times import MINUTE, format_time

# By the hour: a dip to 66 at 2, lows of 58 and 52 at 5 and 8, and a high of 230 at 10.
HOURLY = [110, 110, 66, 110, 110, 58, 110, 110, 52, 110, 230, 110, 110]
HAZARDS = "start,end\n1970-01-01T05:00Z,1970-01-01T06:00Z\n1970-01-01T08:00Z,1970-01-01T09:00Z\n"
LOW = ("--parameter", "low=45..100mg/dL", "--alert", "GlucoseLow")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{format_time(k * 5 * MINUTE)},{HOURLY[k // 12]}" for k in range(12 * len(HOURLY))]
    Path("day.csv").write_text("\n".join(["time,glucose_mg_dl", *rows, ""]))
    Path("hazards.csv").write_text(HAZARDS)


def run(*words):
    return CliRunner().invoke(app, list(words), catch_exceptions=False)


def learn(*words):
    return run("rules", "learn", "day.csv", *words)


def learned(*words):
    return yaml.safe_load(learn(*words).stdout)["parameters"]


def test_the_tightest_value_raises_nothing_in_replay_and_the_next_one_does():
    formula = "glucose >= least and glucose < most"
    ranges = "--parameter=least=40..150mg/dL", "--parameter=most=5..20 mmol/L"
    text = learn("--formula", formula, *ranges).stdout
    assert yaml.safe_load(text)["parameters"] == {"least": "52 mg/dL", "most": "231 mg/dL"}
    for rules, count in ((text, 0), (text.replace("52", "53"), 1), (text.replace("231", "230"), 1)):
        Path("learned.yaml").write_text(rules)
        lines = run("replay", "day.csv", "--rules=learned.yaml", "--format=jsonl").stdout
        assert [json.loads(line).get("rule") for line in lines.splitlines()].count(
            "Learned"
        ) == count


def test_the_limit_of_a_low_is_learned_from_measured_lows_and_not_from_warnings():
    assert learned("--parameter", "low=45..100mg/dL") == {"low": "52 mg/dL"}
    [warning] = rules_naming(load_settings(None)[1].rule_set, ["low_risk"], [])
    assert warning.name == "GlucoseLowExpected"


def test_a_share_of_the_time_in_alert_may_be_tolerated():
    assert learned(*LOW, "--tolerate", "10") == {"low": "58 mg/dL"}


def test_hazards_are_separated_with_room_on_either_side():
    done = learn(*LOW, "--hazards", "hazards.csv", "--patient", "ann")
    assert "2 of 2 hazards, 0 false alerts" in done.stdout
    assert "As set now: 2 of 2 hazards, 1 false alerts" in done.stdout
    Path("settings.yaml").write_text(done.stdout)
    assert load_settings(Path("settings.yaml"))[1].parameters["ann"]["low"] == pytest.approx(
        62, abs=1
    )


def test_hazards_are_read_as_a_spreadsheet_saves_them():
    text = "My lows\n\nNote;End;Start\nx;01.01.1970 07:00;01.01.1970 06:00\n;;\n"
    Path("saved.csv").write_text(text + ";01.01.1970 10:00;01.01.1970 09:00\n", "utf-16")
    saved = learned(*LOW, "--hazards=saved.csv", "--timezone=Europe/Paris", "--day-first")
    assert saved == learned(*LOW, "--hazards=hazards.csv")


def test_a_parameter_that_the_recording_does_not_limit_is_left_as_it_is():
    done = learn("--parameter=high", "--parameter=very_high=300..400mg/dL")
    assert yaml.safe_load(done.stdout) == {"parameters": {"high": "230 mg/dL"}}
    assert "no value of very_high" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--parameter=lo"], "no parameter 'lo'"),
        (["--parameter=low=60"], "write a range"),
        (["--parameter=low=50..90"], "has no unit"),
        (["--parameter=low=60..90mg/dL"], "even at their loosest"),
        (["--parameter=high=300..400mg/dL"], "nothing was learned"),
        (["--parameter=fast_heart"], "the recordings give no"),
        (["--parameter=iob_limit_1", "--rules=insulin"], "needs a range"),
        (["--parameter=low", "--alert=GlucoseHigh"], "requires anything of low"),
        (["--parameter=x", "--formula=glucose > x"], "(?s)^--formula: 'x' is no .*needs its range"),
        ([*LOW, "--hazards=day.csv"], "day.csv: it has no columns named start and end"),
    ],
)
def test_what_cannot_be_learned_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        learn(*words)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("", "lists no period"),
        ("1970-01-01T05:00Z,", "line 2: give a start and an end"),
        ("1970-01-01T05:00Z,1970-01-01T04:00Z", "line 2: it ends before it starts"),
        ("1999-01-01T05:00Z,1999-01-01T06:00Z", "no period is within the recordings"),
    ],
)
def test_bad_hazards_are_refused(row, message):
    Path("hazards.csv").write_text(f"start,end\n{row}\n")
    with pytest.raises(InputError, match=message):
        learn(*LOW, "--hazards=hazards.csv")


@pytest.mark.parametrize("ends", [(40, 400), (-8, 0), (0.05, 1), (1e-3, 1e9)])
def test_candidates_are_few_round_and_reach_both_ends(ends):
    found = candidates(*ends)
    assert (found[0], found[-1]) == ends and 100 <= len(found) <= 1_002
    assert all(float(f"{value:.4g}") == value for value in found)
