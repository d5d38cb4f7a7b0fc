import json

import pytest


@pytest.fixture
def table(tmp_path):
    rows = [
        f"2027-01-02 {i // 12:02}:{i % 12 * 5:02},{(90, 100, 110, 200)[i % 4]}" for i in range(48)
    ]
    (tmp_path / "ann.csv").write_text("\n".join(["time,glucose_mg_dl", *rows, ""]))
    return tmp_path / "ann.csv"


def test_json_is_a_line_a_patient_and_a_bad_file_stops_no_other(vitalward, table):
    options = "--timezone", "Asia/Tokyo", "--start", "2027-01-02T01:00", "--format", "json"
    done = vitalward("report", table.with_name("absent.csv"), table, *options, status=2)
    report = json.loads(done.stdout)
    assert (report["patient"], report["start"]) == ("ann", "2027-01-01T16:00:00Z")
    assert (report["mean"], report["in_range_percent"], report["readings"]) == (125, 75, 36)
    assert report["gmi_percent"] == pytest.approx(6.3)
    assert report["cv_percent"] == pytest.approx(35.6, abs=0.1)


def test_html_goes_to_a_file_in_the_unit_asked_for(vitalward, table):
    out = table.with_suffix(".html")
    assert not vitalward("report", table, "--glucose-unit=mmol/l", "-o", out).stdout
    assert "6.9 mmol/L" in out.read_text("utf-8")


def test_mistakes_name_their_mend(vitalward, table):
    assert "--patient" in vitalward("report", status=2).stderr
    assert "would overwrite" in vitalward("report", table, "-o", table, status=2).stderr
    assert "write a time like" in vitalward("report", table, "--end", "soon", status=2).stderr
