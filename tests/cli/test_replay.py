import csv
import json

import numpy as np

from tests.daemon.running import RunningDaemon
from vitalward import find_alerts, read_recording
from vitalward.signals.times import SECOND, parse_time

LOW = """time,glucose_mg_dl
2027-01-02T10:00:00Z,70
2027-01-02T10:05:00Z,69
2027-01-02T10:10:00Z,60
2027-01-02T10:15:00Z,Low
2027-01-02T10:20:00Z,65
"""


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_alerts_come_before_each_patients_summary_and_a_bad_file_stops_no_other(
    vitalward, tmp_path
):
    (tmp_path / "night.csv").write_text(LOW)
    files = tmp_path / "absent.csv", tmp_path / "night.csv"
    done = vitalward("replay", *files, "--format", "jsonl", status=2)
    *alerts, summary = lines(done)
    assert "absent.csv" in done.stderr
    assert (summary["patient"], summary["end"]) == ("night", "2027-01-02T10:20:00Z")
    times = {alert["rule"]: (alert["onset"][11:16], alert["raised"][11:16]) for alert in alerts}
    assert times["GlucoseUrgentLow"] == ("10:15", "10:15")
    assert times["GlucoseLow"] == ("10:05", "10:20")


def test_a_folder_gives_one_table_of_the_alerts_that_python_finds(vitalward, tmp_path):
    for name in ("ann", "bob"):
        (tmp_path / f"{name}.csv").write_text(LOW)
    rows = list(csv.DictReader(vitalward("replay", tmp_path, "--format=csv").stdout.splitlines()))
    found = [
        a for name in ("ann", "bob") for a in find_alerts(read_recording(tmp_path / f"{name}.csv"))
    ]
    assert {"GlucoseLow", "GlucoseUrgentLow"} <= {row["rule"] for row in rows}
    assert rows == [{key: alert[key] or "" for key in rows[0]} for alert in found]


def test_doses_alone_are_not_reported_as_free_of_alerts(vitalward, tmp_path):
    (tmp_path / "doses.csv").write_text("time,bolus_u\n2027-01-02T10:00Z,2\n2027-01-02T12:00Z,3\n")
    (tmp_path / "calm.csv").write_text("time,glucose_mg_dl\n2027-01-02T10:00Z,100\n")
    done = vitalward("replay", tmp_path / "doses.csv", tmp_path / "calm.csv")
    doses, calm = (done.stdout.partition("calm:")[i] for i in (0, 2))
    assert "Nothing was monitored: no rule can be judged from bolus alone." in doses
    assert ("No alerts." in doses, "No alerts." in calm) == (False, True)


def test_every_true_asystole_in_the_challenge_raises_its_alert(vitalward, data):
    headers = sorted((data / "challenge2015").glob("*.hea"))
    true = {h.stem for h in headers if "#Asystole\n#True alarm" in h.read_text()}
    found = lines(vitalward("replay", *headers, "--format", "jsonl"))
    assert sum(line["type"] == "summary" for line in found) == len(headers)
    raised = {
        line["patient"]
        for line in found
        if line.get("rule") == "Asystole"
        and parse_time(line["raised"]) <= 305 * SECOND
        and (not line["resolved"] or parse_time(line["resolved"]) >= 284 * SECOND)
    }
    assert true
    assert true <= raised


def test_a_file_played_into_a_daemon_exports_as_the_same_samples(vitalward, tmp_path, free_port):
    values = np.round(np.sin(np.arange(500) / 7), 3)
    values[200:300] = np.nan
    rows = [f"{i / 250},{'' if np.isnan(value) else value}" for i, value in enumerate(values)]
    (tmp_path / "strip.csv").write_text("\n".join(["time,ecg_mv", *rows]))
    with RunningDaemon(tmp_path / "daemon", free_port) as daemon:
        url = daemon.device_url("p")
        assert (
            "--patient" in vitalward("replay", tmp_path / "strip.csv", "--to", url, status=2).stderr
        )
        vitalward("replay", tmp_path / "strip.csv", "--to", url, "--patient", "p")
        for form in ("csv", "edf"):
            out = tmp_path / f"out.{form}"
            vitalward("export", "p", "--data-dir", daemon.data_dir, "--format", form, "-o", out)
            exported = read_recording(out).samples("ecg").values
            np.testing.assert_allclose(exported[:500], values, atol=1e-9)
        assert (
            "nobody"
            in vitalward("export", "nobody", "--data-dir", daemon.data_dir, status=2).stderr
        )
