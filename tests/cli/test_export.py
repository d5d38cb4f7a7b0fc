"""The bounds of `vitalward export`."""

import numpy as np

from vitalward.signals.frames import Readings
from vitalward.signals.times import DAY, parse_time
from vitalward.store import aside
from vitalward.store.database import Database

FIRST, SECOND, THIRD = (f"2024-03-{day}T00:00:00Z" for day in (14, 15, 16))


def test_a_start_after_the_end_is_refused(vitalward, tmp_path):
    bounds = "--start", SECOND, "--end", FIRST
    result = vitalward("export", "p", "--data-dir", tmp_path, *bounds, status=2)
    assert "--start is not before --end" in result.stderr


def test_what_was_set_aside_is_listed_within_the_bounds(vitalward, tmp_path):
    times_ns = parse_time(FIRST) + DAY * np.arange(3)
    with Database(tmp_path, create=True) as database, database.write() as connection:
        aside.keep(connection, "conflict", [Readings("p", "carbs", times_ns, np.arange(3.0))])
    bounds = "--start", SECOND, "--end", THIRD
    result = vitalward("export", "p", "--data-dir", tmp_path, "--set-aside", *bounds)
    assert result.stdout.splitlines()[1:] == [f"{SECOND},conflict,1,carbs"]
