import numpy as np
import pytest
import wfdb

from tests.models.waves import beat_times, draw
from vitalward import read_recording
from vitalward.reports.heart_metrics import HeartMetrics
from vitalward.reports.stored_report import with_rhythm
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND, parse_time


def metrics(samples, piece=10**9, rate_hz=250):
    whole = Waveform("p", "ecg", 0, rate_hz, samples)
    heart = HeartMetrics(0, whole.end_ns)
    for _, rhythm in with_rhythm([whole.cut(i, i + piece)] for i in range(0, len(samples), piece)):
        heart.feed(rhythm)
    return heart.finish()


@pytest.mark.parametrize("name", ["101", "112", "122", "205"])
def test_variability_is_close_to_that_of_the_annotated_normal_beats(data, name):
    found = metrics(read_recording(data / f"mitdb/{name}.hea").samples("ecg").values, rate_hz=360)
    notes = wfdb.read_annotations(data / f"mitdb/{name}", annotator="atr")
    is_beat = np.isin(notes.symbols, list("NAVFQ"))
    ms, normal = (
        np.diff(notes.sample_indices[is_beat]) / 0.36,
        np.array(notes.symbols)[is_beat] == "N",
    )
    kept = normal[:-1] & normal[1:]
    changes = np.diff(ms)[kept[:-1] & kept[1:]]
    assert found["sdnn_ms"] == pytest.approx(ms[kept].std(), rel=0.1)
    assert found["rmssd_ms"] == pytest.approx(np.sqrt(np.mean(changes**2)), rel=0.15)
    assert found["mean_rate"] == pytest.approx(60_000 / ms.mean(), abs=1)


def test_pauses_are_found_in_any_slicing_and_missing_samples_are_not_one():
    beats_s = np.r_[beat_times(60, 0.5, 40), beat_times(60, 44.5, 110)]
    samples = draw(beats_s, 120)
    samples[70 * 250 : 80 * 250] = np.nan
    found = metrics(samples)
    assert found == metrics(samples, piece=333)
    assert found["pauses"] == 2
    last, middle = found["longest_pauses"]
    assert last["seconds"] > 8
    assert middle["seconds"] == pytest.approx(5, abs=0.1)
    assert parse_time(middle["start"]) / SECOND == pytest.approx(39.5, abs=1)
    assert found["recorded_seconds"] == pytest.approx(110, abs=1)


def test_an_irregular_rhythm_or_a_flat_line_has_no_variability_figure():
    beats_s = np.random.default_rng(1).uniform(0.4, 1.3, 130).cumsum()
    assert metrics(draw(beats_s, 100))["sdnn_ms"] is None
    flat = metrics(np.zeros(250 * 30))
    assert (flat["mean_rate"], flat["sdnn_ms"], flat["usable_percent"]) == (None, None, 0)
