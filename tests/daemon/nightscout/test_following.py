import signal
import time
from datetime import datetime, timedelta, timezone

import pytest

from tests.daemon.nightscout.site import DAY_MS, HOUR_MS, MINUTE_MS, MockSite, now_ms
from tests.daemon.running import RunningDaemon, until
from tests.daemon.web.api import Api
from vitalward.errors import InputError
from vitalward.store import nightscout

TOKEN = "reader-5c0ffee5"
PATIENTS = "annika", "bertil", "cecilia", "dagny"


@pytest.fixture(scope="module")
def sites():
    with (
        MockSite(token=TOKEN) as first,
        MockSite(token=TOKEN) as second,
        MockSite(token=TOKEN) as third,
        MockSite(token="another") as refusing,
    ):
        for i in range(1, 576):
            first.entry(now_ms() - (10 + 5 * i) * MINUTE_MS, 100 + i % 40)
        second.entry(now_ms() - 10 * MINUTE_MS, 110)
        third.entry(now_ms() - 10 * MINUTE_MS, 110)
        yield first, second, third, refusing


@pytest.fixture(scope="module")
def daemon(sites, tmp_path_factory, free_port):
    folder = tmp_path_factory.mktemp("following")
    (folder / "token").write_text(TOKEN)
    lines = [
        f"- {{url: '{site.url}', patient: {name}, token_file: token, every: 100ms, look_back: 3d}}"
        for site, name in zip(sites, PATIENTS, strict=True)
    ]
    with RunningDaemon(folder, free_port, settings="\n".join(["nightscout:", *lines])) as running:
        yield running


def values(daemon, patient, name="glucose"):
    try:
        return daemon.samples(patient, name)[1].tolist()
    except InputError:
        return []


def test_history_comes_once_and_a_new_low_alarms(daemon, sites):
    until(lambda: len(values(daemon, "annika")) == 575)
    sites[0].entry(now_ms(), 45)
    assert until(lambda: daemon.alerts("GlucoseUrgentLow"))[0].patient == "annika"
    assert len(values(daemon, "annika")) == 576
    assert daemon.metric("frames_conflicting_total") == 0


def test_backfill_and_treatments_entered_late_edited_and_deleted(daemon, sites):
    site, at_ms = sites[1], now_ms() - 20 * HOUR_MS
    site.entry(at_ms, 222)
    meal = site.treatment(at_ms, eventType="Meal Bolus", carbs=30, insulin=3)
    until(lambda: 222 in values(daemon, "bertil") and values(daemon, "bertil", "carbs") == [30])
    meal["carbs"] = 45
    until(lambda: sum(values(daemon, "bertil", "carbs")) == 45)
    site.treatments.clear()
    site.treatment(at_ms, eventType="Meal Bolus", carbs=50, insulin=3)
    until(lambda: sum(values(daemon, "bertil", "carbs")) == 50)
    assert values(daemon, "bertil", "bolus") == [3]
    site.treatments.clear()
    until(lambda: values(daemon, "bertil", "bolus") == [0])


def test_no_dose_is_lost_to_an_offset_in_its_time_or_to_a_site_that_gives_nothing(daemon, sites):
    site, west = sites[1], timezone(timedelta(hours=-8))

    def poll_again():
        asked = len(site.requests)
        until(lambda: sum("treatments" in path for path in site.requests[asked:]) > 12)

    site.treatment(now_ms() - HOUR_MS, insulin=7)
    site.treatment(0, insulin=8, created_at=datetime.now(west).isoformat(timespec="seconds"))
    until(lambda: values(daemon, "bertil", "bolus")[-2:] == [7, 8])
    amended = daemon.metric("nightscout_doses_amended_total")
    poll_again()
    site.faulty, site.fault = "treatments", (200, {}, b"[]")
    poll_again()
    site.fault = None
    assert daemon.metric("nightscout_doses_amended_total") == amended
    del site.treatments[-2]
    until(lambda: values(daemon, "bertil", "bolus")[-2:] == [0, 8])


def test_a_failing_collection_backs_off_is_counted_and_holds_up_nothing(daemon, sites):
    site, labels = sites[2], {"site": "3", "collection": "treatments"}
    site.faulty, site.fault = "treatments", (500, {}, b"")
    until(lambda: daemon.metric("nightscout_failures_total", reason="status", **labels))
    site.entry(now_ms(), 133)
    time.sleep(1.5)
    assert daemon.metric("nightscout_failures_total", **labels) <= 6
    assert daemon.metric("nightscout_up", **labels) == 0
    until(lambda: 133 in values(daemon, "cecilia"))
    site.fault = None
    until(lambda: daemon.metric("nightscout_up", **labels) == 1)
    assert daemon.log.count("cannot follow the treatments of Nightscout site 3") == 1


def test_a_site_that_never_gave_glucose_alerts_and_nothing_names_a_patient(daemon, sites):
    until(
        lambda: daemon.metric("failures_total", part="getting any glucose from Nightscout site 4")
    )
    until(lambda: daemon.alerts("MonitoringImpaired"))
    assert "site 4: the site refuses us" in daemon.log
    shown = daemon.log + daemon.request("/metrics")[1]
    assert not [word for word in (TOKEN, *PATIENTS, sites[3].url) if word in shown]
    api = Api(daemon, "porter", "viewer")
    until(lambda: api("system")["nightscout"][0]["last_read"])
    listed = api("system")["nightscout"]
    entries = {own["patient"]: own for own in listed if own["collection"] == "entries"}
    assert entries["annika"]["error"] is None
    assert "refuses us" in entries["dagny"]["error"]
    assert TOKEN not in str(listed)


def test_after_an_outage_longer_than_look_back_nothing_is_missed_or_doubled(daemon, sites):
    site, url = sites[2], f"{sites[2].url}/api/v1/entries"
    site.treatment(now_ms() - MINUTE_MS, eventType="SMB", insulin=0.3)
    sites[0].treatment(now_ms() - MINUTE_MS, carbs=70)
    until(lambda: values(daemon, "cecilia", "bolus") and values(daemon, "annika", "carbs"))
    daemon.stop(signal.SIGKILL)
    sites[0].treatments.clear()
    with daemon.database.write() as connection:
        assert nightscout.cursor(connection, "cecilia", url) > (now_ms() - HOUR_MS) * 10**6
        nightscout.save_cursor(connection, "cecilia", url, (now_ms() - 20 * DAY_MS) * 10**6)
    before = len(values(daemon, "cecilia"))
    for day in range(1, 20):
        site.entry(now_ms() - day * DAY_MS, 150)
    site.entry(now_ms() - 30 * DAY_MS, 151)
    daemon.start()
    until(lambda: len(values(daemon, "cecilia")) == before + 19)
    until(lambda: daemon.metric("nightscout_up", site="3") == 2)
    assert 151 not in values(daemon, "cecilia")
    assert values(daemon, "cecilia", "bolus") == [0.3]
    until(lambda: values(daemon, "annika", "carbs") == [0])
