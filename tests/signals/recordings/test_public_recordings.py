"""The public recordings and exports read to their known answers, traps included."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import wfdb

from tests.signals.recordings.samples import at
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.signals.recordings.summary import summarise
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND

AZT1D = {
    "channels": {
        "glucose": ["CGM", "Readings (CGM / BGM)"],
        "bolus": "TotalBolusInsulinDelivered",
        "carbs": "CarbSize",
    },
    "units": {"glucose": "mg/dL"},
}
UOM = {"time_column": "bg_ts", "channels": {"glucose": "value"}, "units": {"glucose": "mmol/L"}}


@pytest.mark.parametrize(
    ("name", "count", "mean", "first", "last"),
    [
        ("dexcom_clarity_g6.csv", 4036, 150.5, "2022-05-24T07:42:10Z", "2022-06-07T13:57:30Z"),
        ("dexcom_clarity_g5.txt", 1411, 101.7, "2018-11-01T00:02:05Z", "2018-11-06T01:31:50Z"),
        ("libreview_us.csv", 3562, 77.8, "2021-05-30T16:59:00Z", "2021-07-20T07:40:00Z"),
        ("libreview_2018.csv", 1337, 99.6, "2018-08-01T12:00:00Z", "2018-08-15T09:59:00Z"),
        ("libreview_libre3_synthetic.csv", 4305, 86.4, "1961-04-12T22:30", "1961-04-27T21:10"),
        ("carelink_guardian.csv", 1999, 127.5, "2020-06-26T04:06:42Z", "2020-07-05T00:32:50Z"),
        ("nightscout_entries.json", 1000, 167.4, "2026-03-31T10:27:20Z", "2026-04-05T20:30:29Z"),
        ("tidepool.json", 976, 141.3, "2018-01-17T10:51:17Z", "2018-01-28T11:17:57Z"),
    ],
)
def test_a_vendors_export_reads_with_no_options(data, name, count, mean, first, last):
    summary = summarise(read_recording(data / "exports" / name))
    glucose = summary["signals"]["glucose"]
    assert (glucose["count"], round(glucose["mean"], 1)) == (count, mean)
    assert glucose["first"].startswith(first)
    assert glucose["last"].startswith(last)
    assert not re.search("REDACTED|Testerson|XXXX|11AAAA|0000-0000", str(summary))


def test_dexcoms_lows_and_both_kinds_of_insulin_are_read(data):
    signals = summarise(read_recording(data / "exports/dexcom_clarity_g6.csv"))["signals"]
    assert signals["glucose"]["low"] == 106
    counts = [signals[name]["count"] for name in ("bolus", "long_acting", "glucose_reference")]
    assert counts == [46, 15, 3]


def test_tidepools_rows_without_a_value_are_counted(data):
    notes = read_recording(data / "exports/tidepool.json").notes
    assert "glucose items skipped for want of a value: 306" in notes


def test_nightscouts_real_low_is_kept(data):
    assert (
        read_recording(data / "exports/nightscout_entries.json").samples("glucose")[1].min() == 32
    )


def test_nightscouts_insulin_counts_from_every_event_type(data):
    path = data / "exports/nightscout_treatments.json"
    doses = pd.read_json(path).dropna(subset="insulin")
    assert doses[doses.eventType == "SMB"].insulin.sum() > 0.4 * doses.insulin.sum()
    assert read_recording(path).samples("bolus").values.sum() == pytest.approx(doses.insulin.sum())


def test_repeated_boluses_count_once_and_basal_in_the_thousands_is_unknown(data):
    path = data / "azt1d/subject10.csv"
    recording = read_recording(path, **AZT1D)
    doses = pd.read_csv(path)[["EventDateTime", "TotalBolusInsulinDelivered"]].dropna()
    total = recording.samples("bolus").values.sum()
    assert total == pytest.approx(doses.drop_duplicates().iloc[:, 1].sum())
    assert total < 0.9 * doses.iloc[:, 1].sum()
    assert np.nanmax(recording.samples("basal").values) < 50
    assert "impossible basal values read as missing: 3,823" in recording.notes


def test_one_set_of_options_reads_files_with_other_column_names(data):
    assert len(read_recording(data / "azt1d/subject14.csv", **AZT1D).samples("glucose")[0]) > 10_000


def test_day_first_dates_and_hours_at_the_ceiling_are_kept(data):
    recording = read_recording(data / "t1d_uom/UoMGlucose2309.csv", **UOM)
    times_ns, values = recording.samples("glucose")
    assert times_ns[0] == at("2024-02-06T00:37Z")
    edges = np.flatnonzero(np.diff(values == 400, prepend=False, append=False))
    assert (times_ns[edges[1::2] - 1] - times_ns[edges[::2]]).max() > 4.5 * HOUR
    assert any("ceiling" in note for note in recording.notes)


def test_a_tenth_of_a_millimole_is_a_low(data):
    times_ns, values = read_recording(data / "t1d_uom/UoMGlucose2307.csv", **UOM).samples("glucose")
    assert values[times_ns == at("2023-11-16T16:09Z")].tolist() == [-np.inf]


def test_readings_seconds_apart_are_in_strict_order(data):
    recording = read_recording(data / "t1d_uom/UoMGlucose2301.csv", **UOM)
    steps_ns = np.diff(recording.samples("glucose").times_ns)
    assert 0 < steps_ns.min() <= MINUTE


@pytest.mark.parametrize("name", ["azt1d/subject14.csv", "t1d_uom/UoMGlucose2305.csv"])
def test_the_command_in_a_refusal_works(data, vitalward, name):
    with pytest.raises(InputError) as refusal:
        read_recording(data / name)
    command = shlex.split(str(refusal.value).splitlines()[-1])
    assert re.search(r"glucose +mg/dL", vitalward(*command[1:]).stdout)


def test_a_patients_files_of_one_signal_each_join(data):
    recording = read_recording(
        [
            data / f"t1d_uom/UoM{kind}2309.csv"
            for kind in ("Glucose", "Bolus", "Basal", "Nutrition")
        ],
        time_column=["bg_ts", "bolus_ts", "basal_ts", "meal_ts"],
        channels={"glucose": "value", "bolus": "bolus_dose", "basal": "basal_dose"},
        units={"glucose": "mmol/L"},
    )
    assert list(recording.signals) == ["glucose", "bolus", "carbs", "basal"]


@pytest.mark.parametrize(
    ("name", "signal", "channel", "rate_hz"),
    [
        ("mitdb/114", "ecg", 1, 360),
        ("formats/mixedsignals", "ecg", 0, 249.89),
        ("formats/mixedsignals", "ppg", 4, 124.945),
        ("formats/03700181", "ecg", 0, 500),
        ("formats/041s/041s", "abp", 3, 125),
        ("formats/s0010_re", "ecg", 1, 1000),
        ("formats/flacformats", "ecg", 0, 200),
        ("formats/binformats", "ecg", 0, 200),
    ],
)
def test_a_wfdb_channel_keeps_its_samples_and_its_rate(data, name, signal, channel, rate_hz):
    recording = read_recording(data / f"{name}.hea")
    expected = wfdb.read_record(data / name, layout="expanded").signals.values[channel]
    np.testing.assert_array_equal(recording.samples(signal).values, expected)
    assert recording.signals[signal].rate_hz == rate_hz


def test_a_record_dated_2704_keeps_its_segments_in_step_with_its_numerics(data):
    recording = read_recording(sorted((data / "formats/s25047").glob("s25047*.hea")))
    assert recording.start_ns == at("2004-05-04T10:44:18.529Z")
    assert recording.end_ns - recording.start_ns < DAY
    assert recording.samples("ecg").times_ns[0] == at("2004-05-04T10:47:44.449Z")
    assert recording.samples("abp").times_ns[0] == at("2004-05-04T11:43:44.449Z")
    assert np.nanmin(recording.samples("spo2").values) > 0
    assert any("dated 2704" in note for note in recording.notes)
    assert any("impossible spo2 values" in note for note in recording.notes)


def test_a_polar_trace_has_its_true_rate(data):
    recording = read_recording(data / "formats/polar_h10.csv")
    assert recording.signals["ecg"].rate_hz == pytest.approx(130.165, abs=5e-4)
    written_ns = pd.read_csv(data / "formats/polar_h10.csv").time
    assert abs(recording.samples("ecg").times_ns - written_ns).max() < SECOND / 1000


def test_microvolts_labelled_as_millivolts_and_axes_of_one_label_are_read(data):
    recording = read_recording(data / "wrist/s2_walk.edf")
    assert 0.5 < np.ptp(recording.samples("ecg").values) < 5
    assert np.median(recording.samples("motion").values) == pytest.approx(1, abs=0.1)
    assert any("read as µV" in note for note in recording.notes)


def test_gaps_of_a_few_samples_are_bridged(data):
    recording = read_recording(data / "challenge2015/v248s.hea")
    missing = np.isnan(recording.samples("ecg").values)
    edges = np.flatnonzero(np.diff(missing, prepend=False, append=False))
    assert (edges[1::2] - edges[::2]).min() > 5
    assert "gaps of a few samples in ecg bridged: 128" in recording.notes


def test_edf_plus_gives_its_ecg_or_says_that_it_has_none(data):
    recording = read_recording(data / "formats/test_generator_2.edf")
    assert recording.signals == {"ecg": ("mV", 200, "ECG")}
    assert recording.start_ns == at("2009-12-10T12:44:02Z")
    with pytest.raises(InputError, match="annotations and no signals"):
        read_recording(data / "formats/test_edfann.edf")
