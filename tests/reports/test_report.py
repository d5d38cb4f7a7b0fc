import json
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pytest
from msgspec.structs import replace

from tests.models.waves import beat_times, draw
from vitalward.errors import InputError
from vitalward.models.verdicts import Verdict
from vitalward.pipeline.spans import Span
from vitalward.reports.report import Scope, Tally, recording_report
from vitalward.reports.report_page import report_page
from vitalward.reports.stored_report import stored_report, with_rhythm
from vitalward.settings import load_settings
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.times import DAY, FOREVER, HOUR, MINUTE, SECOND
from vitalward.store import samples
from vitalward.store.database import Database

ALL = Scope()
ECG = Waveform("p", "ecg", 0, 250, draw(beat_times(70, 0.5, 60), 60))


def glucose(values, patient="p"):
    return Readings(
        patient, "glucose", 5 * MINUTE * np.arange(len(values)), np.array(values, float)
    )


def report(*frames, scope=ALL):
    policy, extent_ns = load_settings(None)[1], samples.extent(frames)
    return recording_report(policy, frames[0].patient, [frames], extent_ns, scope)


class Page(HTMLParser):
    def __init__(self, *reports):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(report_page(reports))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert not {"src", "href", "style"} & dict(attributes).keys()
        assert "nan" not in dict(attributes).get("points", "")

    def handle_data(self, text):
        self.text += text


def test_a_patients_name_and_an_alerts_summary_stay_text():
    name = '<img src="x">&amp;'
    made = report(glucose([45] * 6, name))
    made.alerts[0] = replace(made.alerts[0], rule="<u>", summary="<script>1</script>")
    page = Page(made)
    assert not {"img", "u", "script"} & page.tags
    assert name in page.text and "<script>1</script>" in page.text


@pytest.mark.parametrize(
    "frame",
    [
        glucose([100]),
        glucose([-np.inf] * 4),
        glucose([np.nan]),
        Readings("p", "bolus", np.array([5]), np.array([1.0])),
        Waveform("p", "ecg", 0, 250, np.zeros(3)),
        Waveform("p", "ecg", 0, 250, np.full(2_500, np.nan)),
        Waveform("p", "ecg", 0, 250, np.zeros(2_500)),
        Waveform("p", "ppg", 0, 125, np.zeros(1_000)),
    ],
)
def test_scant_data_gives_strict_json_and_a_page(frame):
    made = report(frame)
    json.dumps(made.as_json(), allow_nan=False)
    assert "Alerts" in Page(made).text


def test_a_period_limits_readings_and_alerts_and_its_empty_time_is_not_worn():
    frame = glucose([45] * 12 + [100, 110] * 18)
    made = report(frame, scope=Scope(2 * HOUR, 6 * HOUR)).as_json()
    assert (made["mean"], made["wear_percent"]) == (105, 50)
    assert not [alert for alert in made["alerts"] if alert["kind"] == "physiological"]
    with pytest.raises(InputError, match="no data in that period"):
        report(frame, scope=Scope(DAY))


def test_the_vetted_share_is_of_the_data_and_not_of_its_gaps():
    tally = Tally("p", (0, HOUR + MINUTE), ALL)
    tally.feed([ECG, replace(ECG, start_ns=HOUR)])
    spans = [
        Span(30 * SECOND, HOUR + 30 * SECOND, Verdict.CONSISTENT, ""),
        Span(HOUR + 30 * SECOND, FOREVER, Verdict.CANNOT_JUDGE, ""),
    ]
    own = tally.finish([], {"ecg": spans}).vetting["ecg"]
    assert (own["seconds"], own["vetted_percent"], own["enrolling_percent"]) == (120, 50, 25)


def test_a_stored_patient_has_the_figures_of_the_same_recording(tmp_path):
    frames = [glucose([100, 140, 200]), *(ECG.cut(i, i + 250) for i in range(0, 15_000, 250))]
    with Database(tmp_path, create=True) as database, database.write() as connection:
        samples.add(connection, frames[:30])
        stored = stored_report(connection, "p", ALL, tail=frames[30:])
    recorded = report(frames[0], ECG)
    assert (stored.glucose, stored.ecg) == (recorded.glucose, recorded.ecg)
    assert stored.ecg["mean_rate"] == pytest.approx(70, abs=1)
    assert "Glucose and ECG report" in Page(stored).text


def test_only_the_beats_in_the_period_count():
    ecg = report(ECG, scope=Scope(20 * SECOND, 50 * SECOND)).ecg
    assert ecg["beats"] == 35
    assert ecg["recorded_seconds"] == pytest.approx(30, abs=0.3)


def test_a_model_that_failed_is_named_at_the_top(monkeypatch):
    monkeypatch.setattr("vitalward.models.glucose.GlucoseVetting.update", None)
    made = report(glucose([100, 110]))
    assert made.as_json()["failures"] == made.failures
    assert "The glucose model failed, so some of its alerts may be missing." in Page(made).text


def test_memory_does_not_grow_with_an_ecg():
    tally = Tally("p", (0, DAY), ALL)
    slices = with_rhythm([replace(ECG, start_ns=minute * MINUTE)] for minute in range(201))
    tally.feed(*next(slices))
    tracemalloc.start()
    for frames, rhythm in slices:
        tally.feed(frames, rhythm)
    # Python's own caches fill at their own pace, so only arrays are counted.
    only_arrays = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    arrays = tracemalloc.take_snapshot().filter_traces(only_arrays).traces
    tracemalloc.stop()
    assert 0 < sum(array.size for array in arrays) < 8 * 14_000 / 4  # of 14,000 beats' times
