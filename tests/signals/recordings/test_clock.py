"""Times in tables: their spellings, the order of day and month, and the clock changes."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.signals.recordings.samples import at, read, times, values
from vitalward.errors import InputError
from vitalward.signals.recordings.tables import reader
from vitalward.signals.times import to_ns

LONDON = ZoneInfo("Europe/London")


def table(*stamps):
    return "time;glucose_mg_dl\n" + "".join(
        f"{stamp};{100 + i}\n" for i, stamp in enumerate(stamps)
    )


@pytest.mark.parametrize(
    "stamp",
    [
        "2024-03-14T00:30:00Z",
        "2024-03-13 19:30:00.000-05:00",
        "2024/03/14 0:30",
        "14/03/2024 00:30",
        "14.03.24, 00:30:00",
        "14.3.2024 0.30",
        "3/14/24 12:30 AM",
        "03-14-2024 12:30:00 a.m.",
        "3/13/2024 7:30\u202fPM GMT-5",
        "14 Mar 2024 00:30 UTC",
        "14-Mar-24 00:30",
        "Thursday, March 14, 2024 12:30 AM",
        "2024-3-14 0:30:0",
        "2024-03-14 0030",
        "2024-03-14T003000",
        "20240314 003000",
        "1710376200",
        "1710376200000",
        "45365,0208333333",
    ],
)
def test_a_time_is_read_however_it_is_spelled(tmp_path, stamp):
    assert times(read(tmp_path, table(stamp))) == ["2024-03-14T00:30:00Z"]


def test_a_time_may_be_an_hour_alone_or_follow_rows_that_have_none(tmp_path):
    for stamps in (["2024-03-14T01"], ["2024-3-14 1:0"], ["NA", "1710378000", "1710378300"]):
        assert times(read(tmp_path, table(*stamps)))[0] == "2024-03-14T01:00:00Z"


@pytest.mark.parametrize(
    ("stamps", "options", "first"),
    [
        (["01/02/2024 08:00", "13/02/2024 08:00"], {}, "2024-02-01"),
        (["01/02/2024 08:00", "01/13/2024 08:00"], {}, "2024-01-02"),
        (["01/02/2024 23:55", "02/02/2024 00:00"], {}, "2024-02-01"),
        (["01/02/2024 23:55", "01/03/2024 00:00"], {}, "2024-01-02"),
        (["01.02.2024 08:00"], {}, "2024-02-01"),
        (["02/02/2024 08:00"], {}, "2024-02-02"),
        (["01/02/2024 08:00"], {"day_first": True}, "2024-02-01"),
        (["01/02/2024 08:00"], {"day_first": False}, "2024-01-02"),
    ],
)
def test_the_whole_file_settles_the_order_of_day_and_month(tmp_path, stamps, options, first):
    assert times(read(tmp_path, table(*stamps), **options))[0].startswith(first)


@pytest.mark.parametrize(
    ("stamps", "options", "message"),
    [
        (["01/02/2024 08:00", "01/02/2024 08:05"], {}, "line 2: .*--day-first or --month-first"),
        (["01/02/2024 08:00", "03/02/2024 08:00"], {}, "ambiguous"),
        (["13/02/2024 08:00", "02/14/2024 08:00"], {}, "line 2 has the day first and line 3"),
        (["01/02/2024 08:00", "13/02/2024 08:00"], {"day_first": False}, "line 3: .*--day-first"),
        (["0", "5", "10"], {}, "--unit time=min"),
    ],
)
def test_times_that_stay_ambiguous_name_the_option(tmp_path, stamps, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, table(*stamps), **options)


def test_elapsed_times_take_their_unit_from_the_option(tmp_path):
    recording = read(tmp_path, table(0, 5), units={"time": "min"})
    assert times(recording) == ["1970-01-01T00:00:00Z", "1970-01-01T00:05:00Z"]


def night(day, step):
    """Four hours around a clock change: the true times, and rows in London's local time."""
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(hours=1)
    moments = [start + i * step for i in range(timedelta(hours=4) // step)]
    rows = [f"{t.astimezone(LONDON):%Y-%m-%d %H:%M:%S},{80 + i}\n" for i, t in enumerate(moments)]
    return [to_ns(moment) for moment in moments], rows


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
@pytest.mark.parametrize("step_s", [300, 301, 900, 840])
@pytest.mark.parametrize(
    "arranged",
    [
        *(list, reversed, sorted, lambda rows: sorted(rows, reverse=True)),
        *(lambda rows: rows + rows, lambda rows: sorted(rows + rows)),
    ],
)
def test_every_reading_keeps_its_true_time_across_a_clock_change(tmp_path, day, step_s, arranged):
    true_ns, rows = night(day, timedelta(seconds=step_s))
    content = "time,glucose_mg_dl\n" + "".join(arranged(rows))
    times_ns, found = read(tmp_path, content, timezone="Europe/London").samples("glucose")
    assert times_ns.tolist() == true_ns
    assert found.tolist() == list(range(80, 80 + len(rows)))


@pytest.mark.parametrize("column", ["bolus_u", "glucose_reference_mg_dl"])
def test_sparse_rows_in_the_repeated_hour_are_not_doubled_or_parted(tmp_path, column):
    rows = ("00:00,30", "01:20,40", "01:20,40", "01:30,50", "09:00,60", "18:00,70")
    content = f"time,{column}\n" + "".join(f"2024-10-27 {row}\n" for row in rows)
    recording = read(tmp_path, content, timezone="Europe/London")
    assert list(values(recording).values()) == [[30, 40, 50, 60, 70]]


def test_a_repeated_hour_without_a_zone_names_the_option(tmp_path):
    _, rows = night("2024-10-27", timedelta(seconds=301))
    recording = read(tmp_path, "time,glucose_mg_dl\n" + "".join(rows))
    assert len(values(recording)["glucose"]) == len(rows)
    assert "--timezone" in recording.notes[0]


def test_a_time_with_an_offset_ignores_the_zone(tmp_path):
    content = table("2024-07-01T12:00:00Z", "2024-07-01 14:00:00")
    found = times(read(tmp_path, content, timezone="Europe/London"))
    assert found == ["2024-07-01T12:00:00Z", "2024-07-01T13:00:00Z"]


def test_a_waveform_runs_on_through_the_repeated_hour(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_ROWS", 50)
    true_ns, rows = night("2024-10-27", timedelta(seconds=30))
    recording = read(tmp_path, "time,abp\n" + "".join(rows), timezone="Europe/London")
    assert recording.samples("abp").times_ns.tolist() == true_ns
    assert recording.start_ns == at("2024-10-26T23:00Z")
