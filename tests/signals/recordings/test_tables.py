"""Tables of readings: each vendor's layout, files as people save them, and bad ones."""

import csv
import io
import re
import subprocess
import sys
from contextlib import suppress
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.signals.recordings import samples
from tests.signals.recordings.samples import PLAIN, read, times, values
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.signals.catalogue import BUILT_IN, Signal
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE
from vitalward.signals.recordings import text
from vitalward.signals.recordings.summary import summarise
from vitalward.signals.times import DAY, HOUR

HEADER, *ROWS = PLAIN.splitlines(keepends=True)
PLAIN_VALUES = {
    "glucose": [112, 98, BELOW_RANGE, 61, ABOVE_RANGE, 187],
    "bolus": [2.5, 1.25],
    "carbs": [40, 15],
    "basal": [0.85, 0, 1.1],
}


def translated(kind, *cells):
    header = samples.DEXCOM_GERMAN.partition("\n")[0]
    rows = (f"{i};2024-03-14T08:{i:02}:00;{kind};;;;;{cell};;;\n" for i, cell in enumerate(cells))
    return f"{header}\n{''.join(rows)}"


def test_unknown_words_for_low_and_high_are_told_by_the_readings_beside_them(tmp_path):
    cells = "2,5", "Nízká", "Nízká", "3,0", "7,0", "Chyba", "8,0", "21,0", "Vysoká", "20,0"
    recording = read(tmp_path, translated("Odhadovaná hodnota", *cells))
    low, high = BELOW_RANGE, ABOVE_RANGE
    assert values(recording) == {"glucose": [45, low, low, 54, 126, 144, 378, high, 360]}
    assert any("beside them: 3 (first on line 3)" in note for note in recording.notes)
    assert any("not numbers: 1 (first on line 7)" in note for note in recording.notes)


def test_calibrations_alone_are_not_taken_for_a_translated_sensors_readings(tmp_path):
    recording = read(tmp_path, translated("Calibración", "5,5", "5,5"))
    assert values(recording) == {"glucose_reference": [99, 99]}


@pytest.mark.parametrize(
    "name", ["DEXCOM", "DEXCOM_GERMAN", "DEXCOM_SPANISH", "LIBRE", "LIBRE_GERMAN"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_export_in_millimoles_gives_its_readings_and_doses(tmp_path, name, encoding):
    recording = read(tmp_path, getattr(samples, name), encoding=encoding)
    assert values(recording) == {
        "glucose": [180, BELOW_RANGE, 70],
        "glucose_reference": [99],
        "bolus": [4.5],
        "long_acting": [22],
        "carbs": [35],
    }
    assert "SECRET" not in str(summarise(recording))


def test_carelinks_sections_join_and_its_daily_totals_are_not_boluses(tmp_path):
    assert values(read(tmp_path, samples.CARELINK)) == {
        "glucose": [180, 70],
        "glucose_reference": [99],
        "bolus": [4.5],
        "carbs": [35, 20],
        "basal": [0.85],
    }


def test_libre_pros_row_for_the_patient_is_passed_over(tmp_path):
    title, rest = samples.LIBRE.split("\n", 1)
    recording = read(tmp_path, f"{title}\nSECRET,01-01-1980\n{rest}")
    assert values(recording)["glucose"] == [180, BELOW_RANGE, 70]


def test_a_workbook_reads_like_its_text(tmp_path):
    book = openpyxl.Workbook()
    for row in csv.reader(io.StringIO(samples.DEXCOM)):
        with suppress(ValueError):
            row[1] = datetime.fromisoformat(row[1])
        book.active.append(
            [float(x) if re.fullmatch(r"[\d.]+", str(x)) else x or None for x in row]
        )
    book.save(tmp_path / "patient.xlsx")
    from_text = summarise(read(tmp_path, samples.DEXCOM))
    assert summarise(read_recording(tmp_path / "patient.xlsx")) == from_text


@pytest.mark.parametrize(
    ("saved", "encoding"),
    [
        (PLAIN.replace(",", ";").replace(".", ","), "utf-8"),
        (PLAIN.replace(",", "\t"), "utf-16"),
        (PLAIN.replace(",", "\t"), "utf-16-le"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace("\n", "\r"), "utf-8"),
        (PLAIN.replace(",", ", ").upper(), "utf-8"),
        (PLAIN.replace("\n", "\n\n,,,,\n"), "utf-8"),
        (PLAIN.replace("\n", ",\n"), "utf-8"),
        (PLAIN.rstrip(), "utf-8"),
        ("Relevé de glycémie\nExporté le,2024-04-01\n\n" + PLAIN, "cp1252"),
        ("Дневник самоконтроля\n" + PLAIN, "cp1251"),
        ("Time ,Glucose (mg/dl),Bolus (U),Carbs [g],Basal (U/h)\n" + "".join(ROWS), "utf-8"),
        ("time,glucose,bolus,carbs,basal\n,mg/dL,U,g,U/h\n" + "".join(ROWS), "utf-8"),
        (HEADER + "".join(reversed(ROWS)), "utf-8"),
        (PLAIN + PLAIN, "utf-8"),
        (PLAIN.replace("time,", "date,time,").replace(" ", ","), "utf-8"),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, saved, encoding):
    recording = read(tmp_path, saved, encoding=encoding)
    assert values(recording) == PLAIN_VALUES
    assert times(recording) == [row[:19].replace(" ", "T") + "Z" for row in ROWS]


def test_skipped_and_repeated_rows_are_counted_with_a_line(tmp_path):
    recording = read(tmp_path, PLAIN + "soon,100,,,\n2024-03-16 00:00:00,oops,,,\n" + ROWS[1])
    assert values(recording) == PLAIN_VALUES
    assert {
        "rows skipped because the time cannot be read: 1 (first on line 8)",
        "glucose cells skipped because they are not numbers: 1 (first on line 9)",
        "repeats of bolus counted once: 1",
    } <= set(recording.notes)


def test_at_one_time_different_doses_add_up_and_the_lower_reading_stays(tmp_path):
    found = values(read(tmp_path, PLAIN + "2024-03-14 23:50:00,50,1,,\n"))
    assert (found["glucose"][1], found["bolus"][0]) == (50, 3.5)


def test_a_number_cut_short_by_the_end_of_the_file_is_not_a_reading(tmp_path):
    recording = read(tmp_path, PLAIN + "2024-03-15 12:15:00,19")
    assert values(recording) == PLAIN_VALUES
    assert "cut short" in recording.notes[0]


def test_overlapping_files_make_one_patient(tmp_path):
    paths = [tmp_path / "late.csv", tmp_path / "early.csv"]
    paths[0].write_text(HEADER + "".join(ROWS[1:]))
    paths[1].write_text(HEADER + "".join(ROWS[:3]))
    recording = read_recording(paths, patient="ann")
    assert values(recording) == PLAIN_VALUES
    assert {frame.patient for frames in recording.frames() for frame in frames} == {"ann"}


def test_spans_hold_every_signal_in_step_and_skip_empty_stretches(tmp_path):
    recording = read(tmp_path, PLAIN)
    assert len(list(recording.frames())) == 1
    spans = [{f.signal: len(f.values) for f in frames} for frames in recording.frames(HOUR)]
    assert spans == [
        {"glucose": 5, "bolus": 1, "carbs": 2, "basal": 2},
        {"glucose": 1, "bolus": 1, "basal": 1},
    ]


def test_years_of_readings_come_a_month_at_a_time(tmp_path):
    rows = "".join(f"{10**9 + day * DAY // 10**9},100\n" for day in range(70))
    recording = read(tmp_path, "time,glucose_mg_dl\n" + rows)
    assert [len(frame.values) for [frame] in recording.frames()] == [30, 30, 10]


def test_a_column_that_is_only_about_glucose_need_not_be_read(tmp_path):
    content = glucose_table("bolus_u,BG target (mg/dL),glucose trend", "2,100,flat")
    assert values(read(tmp_path, content)) == {"bolus": [2]}


def test_a_table_with_libreviews_shape_and_its_own_times_is_not_libreview(tmp_path):
    content = "id,date,time,site,meter mg/dL,glucose mg/dL\n1,2024-03-14,08:00,arm,99,45\n"
    recording = read(tmp_path, content)
    assert (values(recording), times(recording)) == ({"glucose": [45]}, ["2024-03-14T08:00:00Z"])


def test_a_declared_signal_is_read_by_its_name(tmp_path):
    catalogue = {**BUILT_IN, "skin_temperature": Signal("degC", "reading", HOUR)}
    table = "time,Skin temperature\n2024-03-14 08:00,33.5\n"
    assert values(read(tmp_path, table, catalogue=catalogue)) == {"skin_temperature": [33.5]}


def test_a_table_without_a_header_is_read_by_numbers(tmp_path):
    options = {"time_column": "1", "channels": {"glucose": "2"}, "units": {"glucose": "mg/dL"}}
    assert values(read(tmp_path, "".join(ROWS), **options)) == {"glucose": PLAIN_VALUES["glucose"]}


def glucose_table(header, *cells):
    rows = (f"2024-03-14 08:{5 * i:02},{cell}\n" for i, cell in enumerate(cells))
    return f"time,{header}\n" + "".join(rows)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n", {}, "is empty"),
        ("Dear diary,\nnothing today\n", {}, "not a recording in a known format"),
        ("PK\3\4 and no more", {}, "damaged workbook"),
        (samples.DEXCOM.split("\n3,")[0] + "\n", {}, r"no readings \(Dexcom Clarity\)"),
        (samples.apple_watch()[:40], {}, "does not say"),
        (glucose_table("glucose", 5.5), {}, "--unit glucose=mmol/L"),
        (glucose_table("glucose_mg_dl", 5.5, 6, 7), {}, "add --unit glucose=mmol/L"),
        (glucose_table("glucose_mmol_l", 99, 108, 126), {}, "add --unit glucose=mg/dL"),
        (glucose_table("glucose_mmol_l", "5", "5,5"), {}, "line 3: .* decimals with a point"),
        (glucose_table("glucose_mg_dl", '"99', 100), {}, "quoted cell never ends"),
        ("time,glucose_mg_dl\nmorning,99\n", {}, "line 2: the time cannot be read"),
        ("date,glucose_mg_dl\n2024-03-14,99\n2024-03-14,120\n", {}, "dates alone"),
        (glucose_table("SG,basal", "45,1"), {}, "--column glucose=SG"),
        (glucose_table("my cgm,dose", "45,1"), {"channels": {"bolus": "dose"}}, "glucose=my cgm"),
        ("time,ppg,ecgRaw\n0,1,1\n0.01,2,1\n", {"channels": {"ppg": "ppg"}}, "ecg=ecgRaw"),
        (samples.LIBRE.replace("Historic Glucose", "Past"), {}, "glucose=Past mmol/L"),
        (glucose_table("glucose_mmol_l", "03. Jan", 4, "02. Sep"), {}, "line 2: most glucose"),
        (
            "when,value\n01/02/2024 08:00,5.5\n",
            {"time_column": "when", "timezone": "Europe/London", "day_first": True},
            "--time-column when --timezone Europe/London --day-first --column glucose=value",
        ),
        (PLAIN, {"channels": {"glucose": "sugar"}}, "no channel or column is 'sugar'"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(tmp_path, content, options, message):
    with pytest.raises(InputError, match=rf"(?s)patient\.csv: .*{message}") as refusal:
        read(tmp_path, content, **options)
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": {"sugar": "1"}}, "not a signal"),
        ({"units": {"glucose": "mV"}}, "does not convert"),
        ({"units": {"time": "weeks"}}, "not a unit of time"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"rate_hz": 0}, "not a sampling rate"),
    ],
)
def test_a_bad_option_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, PLAIN, **options)


def test_a_table_of_readings_is_read_without_pandas(tmp_path):
    (tmp_path / "ann.csv").write_text(PLAIN)
    code = (
        "import sys, vitalward; vitalward.read_recording(sys.argv[1], timezone='Europe/London'); "
        "sys.exit('pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "ann.csv"], check=True)


def test_an_open_quote_does_not_swallow_the_rows_after_it(tmp_path):
    rows = '2024-03-14 10:00,90,"snack\n2024-03-14 10:05,45,\n'
    with pytest.raises(InputError, match="a quoted cell never ends"):
        read(tmp_path, f"time,glucose_mg_dl,note\n{rows}")


@pytest.mark.parametrize(
    "other", ["20240314T100500", "2024-03-14T11:05+01:00", " 2024/3/14 10:05 "]
)
def test_iso_times_mix_with_other_spellings_and_a_day_that_does_not_exist(tmp_path, other):
    rows = f"2024-03-14T10:00Z,90\n{other},80\n"
    for more in ("", "2024-02-30 10:10,70\n"):
        times_ns, _ = read(tmp_path, f"time,glucose_mg_dl\n{rows}{more}").samples("glucose")
        assert (times_ns % DAY).tolist() == [10 * HOUR, 10 * HOUR + HOUR // 12]


def test_a_table_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_WHOLE_BYTES", 100)
    with pytest.raises(InputError, match="export shorter periods"):
        read(tmp_path, PLAIN)


@given(
    st.sampled_from([PLAIN, samples.LIBRE, samples.CARELINK, samples.polar()[:900]]),
    st.floats(0, 1),
    st.integers(0, 400),
    st.text(',;"\n\t 019.:-e/', max_size=8),
)
def test_a_damaged_table_is_read_or_refused(tmp_path_factory, content, where, lost, junk):
    place = int(where * len(content))
    with suppress(InputError):
        damaged = content[:place] + junk + content[place + lost :]
        assert summarise(read(tmp_path_factory.getbasetemp(), damaged))["signals"]
