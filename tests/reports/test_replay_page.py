import base64
import gzip
import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.daemon.running import until
from tests.daemon.web.browser import PHONE, chromium, fits_width, page_in, pixels_in
from vitalward import read_recording
from vitalward.monitors.stl import parse
from vitalward.reports import replay_page
from vitalward.reports.explanation import Words, explain
from vitalward.reports.traces import Envelope
from vitalward.settings import load_settings
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND, parse_time

MARKUP = "</script><img src=x onerror=alert(1)>"
RULES = f"""version: 1
rules:
  - alert: Odd
    require: not (glucose < 65 and glucose > 10) or glucose > 500
    priority: low
    summary: "{MARKUP} {{glucose}}"
"""


@pytest.fixture(scope="module")
def ward(vitalward, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward") / "simulated"
    vitalward("simulate", "--out", folder, "--event", "asystole@150s", "--attack", "ecg-other@3min")
    return folder


def embedded(path):
    blocks = re.findall(r'"application/gzip">(.*?)<', path.read_text())
    return [json.loads(gzip.decompress(base64.b64decode(block))) for block in blocks]


def test_the_page_draws_traces_alerts_and_evidence_with_nothing_but_itself(
    vitalward, program, ward, tmp_path
):
    night, rules, out = tmp_path / "<i>night.csv", tmp_path / "rules.yaml", tmp_path / "out.html"
    night.write_text("time,glucose_mg_dl\n2027-01-02T10:00Z,70\n2027-01-02T10:05Z,50\n")
    rules.write_text(RULES)
    vitalward("replay", ward / "sim-001.edf", night, "--rules", rules, "--html", out)
    with chromium(program("chromium")) as browser, page_in(browser, viewport=PHONE) as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(out.as_uri())
        page.get_by_role("button", name="ECG manipulated").click()
        expect(page.get_by_text("Delay against PPG")).to_be_visible()
        for colour in ("signal-ecg", "signal-ppg", "manipulated"):
            until(lambda: pixels_in(page.locator("canvas.detail"), colour) > 200)  # noqa: B023
        assert fits_width(page)

        page.get_by_label("Patient", exact=True).select_option(index=1)
        page.get_by_role("button", name="Odd").click()
        expect(page.locator(".lead")).to_have_text(f"{MARKUP} 50 mg/dL")
        expect(page.locator(".cause").nth(3)).to_contain_text("Held by 15 mg/dL")
        page.get_by_role("button", name="mg/dL", exact=True).click()
        expect(page.locator(".lead")).to_contain_text("2.8 mmol/L")
        assert page.locator("img").count() == 0
        assert [url for url in fetched if not url.startswith("data:")] == [out.as_uri()]


def test_a_long_rule_s_page_leads_with_the_parts_that_raised_it(vitalward, program, tmp_path):
    night, rules, out = tmp_path / "night.csv", tmp_path / "rules.yaml", tmp_path / "out.html"
    night.write_text("time,glucose_mg_dl\n2027-01-02T10:00Z,100\n2027-01-02T10:05Z,150\n")
    harmless = " and ".join(f"glucose < {limit}" for limit in range(200, 220))
    formula = f"{harmless} and glucose < 140 and not once[0,5min](glucose < 110 and glucose > 90)"
    rules.write_text(f"rules:\n  - alert: Long\n    require: {formula}\n")
    vitalward("replay", night, "--rules", rules, "--html", out)
    with chromium(program("chromium")) as browser, page_in(browser) as page:
        page.goto(out.as_uri())
        page.get_by_role("button", name="Long").click()
        shown = page.locator("ul.parts li:visible")
        expect(shown).to_have_count(1)
        expect(shown).to_contain_text("last 5 min, glucose is below 110 and glucose is above 90")
        page.get_by_text("The whole rule").click()
        expect(page.get_by_text("Glucose is below 219", exact=False).last).to_be_visible()


def test_a_long_recording_keeps_an_outline_and_every_sample_around_its_alerts(
    ward, tmp_path, monkeypatch
):
    monkeypatch.setattr(replay_page, "MOST_SAMPLES", 1)
    recording, policy = read_recording(ward / "sim-001.edf"), load_settings(None)[1]
    page = replay_page.ReplayPage(tmp_path / "out.html", policy, 1)
    page.add(recording, recording.frames())
    page.write()
    _, data = embedded(tmp_path / "out.html")
    ecg, (times_ns, values) = data["signals"]["ecg"], recording.samples("ecg")
    assert max(filter(None, ecg["outline"]["high"])) == pytest.approx(values.max(), abs=1e-3)
    kept = np.zeros(len(values), bool)
    for piece in ecg["pieces"]:
        first = np.searchsorted(times_ns, parse_time(piece["start"]))
        own = slice(first, first + len(piece["values"]))
        np.testing.assert_allclose(piece["values"], values[own], atol=1e-3)
        kept[own] = True
    assert data["alerts"]
    for alert in data["alerts"]:
        assert kept[abs(times_ns - parse_time(alert["raised"])) < 19 * SECOND].all()
    assert kept.mean() < 0.5


def test_a_page_is_never_written_over_a_recording_or_into_no_folder(vitalward, ward):
    table = ward / "sim-001.csv"
    assert "overwrite" in vitalward("replay", table, "--html", table, status=2).stderr
    assert "folder" in vitalward("replay", table, "--html", ward / "a/b.html", status=2).stderr


def test_an_envelope_loses_no_spike_and_fills_no_gap():
    samples = np.zeros(10_000)
    samples[1_234], samples[5_000:7_100] = 9, np.nan
    envelope = Envelope(0, 100 * SECOND, 10)
    envelope.add_frames([Waveform("p", "ecg", 0, 100, samples)])
    envelope.add_spans(np.array([75 * SECOND]), np.array([85 * SECOND]), [-1.0], [2.0])
    np.testing.assert_equal(envelope.piece()["high"], [0, 9, 0, 0, 0, np.nan, np.nan, 2, 2, 0])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("once[0,15min](x >= low)", "at some time in the last 15 min, x is at least 70 mg/dL"),
        (
            "x > 1 -> always[1,2](x < 2)",
            "if x is above 1, then (throughout 1 s to 2 s from then, x is below 2)",
        ),
        (
            "a > 1 and b > 1 and (c > 1 or d > -low)",
            "a is above 1 and b is above 1 and (c is above 1 or d is above −70 mg/dL)",
        ),
        ("abs(x - y) * 2 <= low", "abs(x - y) × 2 is at most 70 mg/dL"),
    ],
)
def test_a_formula_reads_as_a_sentence(formula, words):
    assert Words({"low": 70}, {"low": "mg/dL"}).sentence(parse(formula)) == words


def test_a_part_that_failed_harmlessly_is_not_blamed():
    verdicts = {
        "(a > 1 or b > 1) and c > 1": -1,
        "a > 1 or b > 1": 1,
        "a > 1": -1,
        "b > 1": 1,
        "c > 1": -1,
    }
    parts = [{"formula": text, "verdict": v, "robustness": v} for text, v in verdicts.items()]
    evidence = {"formula": parts[0]["formula"], "parameters": {}, "units": {}, "values": {}}
    explained = explain(evidence | {"parts": parts})["parts"]
    assert [part["cause"] for part in explained] == [True, False, False, False, True]
