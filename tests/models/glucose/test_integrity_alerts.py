import json

from tests.models.glucose.wearers import START, during, wearer
from vitalward.signals.times import MINUTE, format_time


def test_the_shipped_rules_alert_on_each_finding_and_on_staying_unjudged(vitalward, tmp_path):
    minutes, values = wearer()
    values += 40 * during(minutes) + 80 * during(minutes, START + 60)
    sent = (minutes < 5040) | (minutes % 30 == 0)
    rows = zip(minutes[sent], values[sent], strict=True)
    table = tmp_path / "wearer.csv"
    table.write_text(
        "time,glucose_mg_dl\n" + "".join(f"{format_time(t * MINUTE)},{v:.0f}\n" for t, v in rows)
    )
    output = vitalward("replay", table, "--enroll", "2d", "--format", "jsonl").stdout
    alerts = [
        (line["rule"], line["kind"], line["raised"][11:16], (line["resolved"] or "")[11:16])
        for line in map(json.loads, output.splitlines())
        if line.get("rule", "").startswith(("GlucoseManipulated", "GlucoseUnjudged"))
    ]
    assert sorted(alerts) == [
        ("GlucoseManipulated", "integrity", "00:20", "03:05"),
        ("GlucoseManipulatedAgain", "integrity", "01:05", "03:05"),
        ("GlucoseUnjudged", "technical", "14:30", ""),
    ]
