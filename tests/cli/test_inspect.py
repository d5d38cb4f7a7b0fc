"""`vitalward inspect`, and through it the reading options that other commands share."""

import json

from tests.signals.recordings.samples import LIBRE, PLAIN


def test_json_counts_low_and_high_and_leaves_them_out_of_the_figures(vitalward, tmp_path):
    (tmp_path / "ann.csv").write_text(PLAIN)
    summary = json.loads(vitalward("inspect", tmp_path / "ann.csv", "--format", "json").stdout)
    assert summary["patient"] == "ann"
    assert {
        "count": 6,
        "first": "2024-03-14T23:45:00Z",
        "last": "2024-03-15T12:10:00Z",
        "min": 61,
        "max": 187,
        "mean": 114.5,
        "unit": "mg/dL",
    }.items() <= summary["signals"]["glucose"].items()


def test_a_bad_file_does_not_stop_the_rest_and_sets_the_status(vitalward, tmp_path):
    (tmp_path / "empty.csv").touch()
    (tmp_path / "libre.csv").write_text(LIBRE)
    done = vitalward("inspect", "empty.csv", "absent.hea", "libre.csv", status=2, cwd=tmp_path)
    assert done.stdout.startswith("libre (LibreView)\n")
    assert done.stderr.splitlines() == [
        "error: empty.csv: it is empty: copy or export it again",
        "error: absent.hea: No such file or directory",
        "note: libre.csv: rows skipped because they hold no reading or dose: 2 (first on line 6)",
    ]
    assert "SECRET" not in done.stdout


def test_options_name_the_columns_and_join_the_files(vitalward, tmp_path):
    (tmp_path / "a.csv").write_text("when,level\n01/07/2024 09:00,5.5\n")
    (tmp_path / "b.csv").write_text("given,dose\n01/07/2024 09:05,2\n")
    options = (
        "--patient ann --time-column when --time-column given --column glucose=level "
        "--column bolus=dose --unit glucose=mmol/L --day-first --timezone Europe/London"
    )
    done = vitalward(
        "inspect", "a.csv", "b.csv", "--format", "json", *options.split(), cwd=tmp_path
    )
    found = {name: (s["first"], s["max"]) for name, s in json.loads(done.stdout)["signals"].items()}
    assert found == {"glucose": ("2024-07-01T08:00:00Z", 99), "bolus": ("2024-07-01T08:05:00Z", 2)}


def test_an_option_without_its_signal_shows_the_form(vitalward):
    done = vitalward("inspect", "any.csv", "--unit", "mmol/L", status=2)
    assert "--unit glucose=mmol/L" in done.stderr
