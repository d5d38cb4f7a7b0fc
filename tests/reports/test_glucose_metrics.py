from datetime import UTC
from zoneinfo import ZoneInfo

import iglu_python as iglu
import numpy as np
import pandas as pd
import pytest

from tests.signals.recordings.test_public_recordings import AZT1D
from vitalward import read_recording
from vitalward.reports.glucose_metrics import glucose_metrics, glucose_trace
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND, parse_time

START_NS = parse_time("2027-03-07T00:00Z")
EVENTS = "low", "very_low", "extended_low", "high", "very_high"  # in iglu's order

pytestmark = pytest.mark.filterwarnings("ignore:::iglu_python")


def metrics(values, times_ns=None, zone=UTC, unit="mg/dL"):
    values = np.asarray(values, float)
    times_ns = START_NS + 5 * MINUTE * np.arange(len(values)) if times_ns is None else times_ns
    return glucose_metrics(glucose_trace(times_ns, values, zone), 0, unit)


def counts(found):
    return [found["events"][name]["count"] for name in EVENTS]


def table(times_ns, values):
    return pd.DataFrame({"id": "p", "time": pd.to_datetime(times_ns), "gl": values})


@pytest.mark.parametrize("subject", range(2, 25, 2))
def test_metrics_agree_with_iglu(data, subject):
    path = data / f"azt1d/subject{subject:02}.csv"
    times_ns, values = read_recording(path, **AZT1D).samples("glucose")
    own, series = metrics(values, times_ns), pd.Series(values)
    below, above = iglu.below_percent(series), iglu.above_percent(series)
    theirs = {
        "mean": iglu.mean_glu(series),
        "sd": iglu.sd_glu(series),
        "cv_percent": iglu.cv_glu(series),
        "gmi_percent": iglu.gmi(series),
        "very_low_percent": below["below_54"],
        "low_percent": below["below_70"] - below["below_54"],
        "in_range_percent": iglu.in_range_percent(series)["in_range_70_180"],
        "high_percent": above["above_180"] - above["above_250"],
        "very_high_percent": above["above_250"],
        "lbgi": iglu.lbgi(series),
        "hbgi": iglu.hbgi(series),
        "gri": iglu.gri(series),
    }
    assert {name: own[name] for name in theirs} == pytest.approx(theirs, abs=0.001)
    wear = iglu.active_percent(table(times_ns, values), tz="UTC")["active_percent"][0]
    assert own["wear_percent"] == pytest.approx(wear, abs=0.5)  # iglu counts lateness as missing

    # iglu interpolates onto a grid first. On readings that are on it, the events are the same.
    grid_ns = START_NS + 5 * MINUTE * np.arange(1, len(values) + 1)
    episodes = iglu.episode_calculation(table(grid_ns, values), tz="UTC")
    assert counts(metrics(values, grid_ns)) == episodes["total_episodes"][:5].tolist()


def test_the_limits_of_the_target_range_are_inside_it():
    found = metrics([53, 54, 69, 70, 180, 181, 250, 251])
    shares = [found[f"{n}_percent"] for n in ("very_low", "low", "in_range", "high", "very_high")]
    assert shares == [12.5, 25, 25, 25, 12.5]


def test_low_and_high_count_in_ranges_and_events_but_not_in_the_mean():
    found = metrics([-np.inf] * 3 + [100, np.nan, 120, np.inf])
    assert (found["mean"], found["very_low_percent"], found["readings"]) == (110, 50, 6)
    assert found["events"]["very_low"]["count"] == 1
    assert "123.0 mg/dL" in found["cautions"][-1]
    assert metrics([np.inf])["gmi_percent"] is None


def test_an_event_needs_15_minutes_and_ends_only_after_15_minutes():
    assert counts(metrics([100, 60, 60, 100] * 3))[0] == 0
    found = metrics([60] * 3 + [100] * 2 + [60] * 3 + [100] * 3 + [60] * 3)
    assert (found["events"]["low"]["count"], found["events"]["low"]["longest_minutes"]) == (2, 40)
    assert [counts(metrics([60] * n + [100]))[2] for n in (24, 25)] == [0, 1]
    extended = metrics([300] * 24 + [200] * 6 + [150] * 3)["events"]["extended_high"]
    assert extended["longest_minutes"] == 150


def test_a_gap_is_neither_worn_nor_part_of_an_event():
    times_ns = START_NS + 5 * MINUTE * np.r_[0:12, 36:48]
    found = metrics([60] * 24, times_ns)
    assert (found["wear_percent"], found["events"]["low"]["count"]) == (50, 2)


def test_wear_time_follows_a_change_of_sensor_and_readings_seconds_apart():
    slow, fast = np.arange(0, 2 * DAY, 15 * MINUTE), np.arange(2 * DAY, 4 * DAY, 5 * MINUTE)
    for offsets_ns in (np.r_[slow, fast], np.sort(np.r_[fast, fast + 2 * SECOND])):
        found = metrics(np.full(len(offsets_ns), 100), START_NS + offsets_ns)
        assert found["wear_percent"] > 99


def test_the_profile_is_in_local_time_across_a_clock_change():
    zone, times_ns = ZoneInfo("America/New_York"), START_NS + np.arange(0, 14 * DAY, 5 * MINUTE)
    hours = pd.to_datetime(times_ns, utc=True).tz_convert(zone).hour
    found = metrics(np.where(hours == 8, 180.16, 90.08), times_ns, zone, "mmol/L")
    profile = {point["minute"] * MINUTE / HOUR: point for point in found["profile"]}
    assert (profile[8.5]["p5"], profile[7.5]["p95"], profile[9.5]["p95"]) == (10, 5, 5)
    readings = {day["date"]: day["readings"] for day in found["daily"]}
    assert (readings["2027-03-13"], readings["2027-03-14"]) == (288, 276)
    assert found["cautions"] == []
