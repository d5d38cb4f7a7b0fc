import asyncio
import socket
import time

import aiohttp
import numpy as np
import pytest

from tests.daemon.running import until
from tests.daemon.web.api import Api, glucose, now_ns
from vitalward.daemon.web.board import read_stored
from vitalward.models.verdicts import Verdict
from vitalward.pipeline.spans import Span
from vitalward.signals.frames import Waveform
from vitalward.signals.times import DAY, FOREVER, HOUR, MINUTE, SECOND, format_time, parse_time
from vitalward.store import samples, verdicts
from vitalward.store.database import Database


@pytest.fixture(scope="module")
def api(daemon):
    daemon.device("ada").send([glucose("ada", [100])]).flush()
    return Api(daemon, "nurse", "clinician")


def over(start_ns, end_ns, **more):
    query = {"start": format_time(start_ns), "end": format_time(end_ns), **more}
    return "?" + "&".join(f"{name}={value}" for name, value in query.items())


def test_an_ended_high_alert_stays_until_it_is_acknowledged(daemon, api):
    daemon.device("lo").send([glucose("lo", [50] + [100] * 5, step_ns=5 * MINUTE)]).flush()
    alert = api.alert("lo", "GlucoseUrgentLow")
    assert alert["resolved"]
    assert alert["id"] in [own["id"] for own in api("alerts")["alerts"]]
    (part,) = api(f"alerts/{alert['id']}")["explanation"]["parts"]
    assert (part["words"], part["robustness"]) == ("glucose is at least 54 mg/dL", -4)

    def on_screen():
        return alert["id"] in [own["id"] for own in api("patients/lo")["alerts"]]

    assert on_screen()
    path = f"alerts/{alert['id']}/acknowledge"
    assert api(path, {"priority": "medium"}, status=400)["field"] == "priority"
    assert api(path, method="POST")["acknowledged"]["by"] == "nurse"
    assert not on_screen()
    assert [own["action"] for own in api("actions?patient=lo")["actions"]] == ["acknowledge"]


def test_paging_gives_each_alert_once_even_when_times_are_equal(daemon, api):
    end_ns = now_ns()
    for name in ("a", "b", "c"):
        daemon.device(name).send([glucose(name, [40], end_ns=end_ns)]).flush()
    query, paged = (
        f"alerts{over(end_ns, end_ns, limit=1, state='active', rule='GlucoseUrgentLow')}",
        [],
    )
    page = api(query)
    while page["next"]:
        paged += page["alerts"]
        page = api(f"{query}&before={page['next']}")
    assert sorted(alert["patient"] for alert in paged + page["alerts"]) == ["a", "b", "c"]


def test_a_patient_has_their_last_real_reading_and_says_when_it_is_stale(daemon, api):
    old_ns = now_ns() - HOUR
    daemon.device("old").send([glucose("old", [90, -np.inf, np.nan], end_ns=old_ns)]).flush()
    rows = {row["patient"]: row for row in api("patients")["patients"]}
    assert (rows["old"]["glucose"], rows["old"]["heart_rate"]) == ("Low", None)
    assert rows["old"]["glucose_time"] == format_time(old_ns - SECOND)
    assert [rows[name]["freshness"]["glucose"] for name in ("old", "ada")] == ["stale", "fresh"]
    assert rows["ada"]["trust"] == {"glucose": "enrolling"}


def test_a_report_and_a_table_cover_their_period_and_refuse_days_of_waveform(daemon, api):
    end_ns, device = now_ns() - MINUTE, daemon.device("rep")
    device.send([glucose("rep", [90, 180], end_ns=end_ns, step_ns=20 * DAY)]).flush()
    status, page = daemon.request("/api/patients/rep/report?timezone=Asia/Tokyo", token=api.token)
    assert (status, "times in Asia/Tokyo" in page) == (200, True)
    table = daemon.request("/api/patients/rep/glucose.csv", token=api.token)[1]
    assert [line.split(",")[1] for line in table.splitlines()] == ["glucose_mg_dl", "180"]
    assert api("patients/rep/report?timezone=Mars", status=400)["field"] == "timezone"
    assert api(f"patients/rep/report{over(0, DAY)}", status=400)["field"] == "start"
    strips = [Waveform("rep", "ecg", end_ns - days * DAY, 100, np.zeros(100)) for days in (4, 0)]
    device.send(strips).flush()
    assert "vitalward report" in api("patients/rep/report", status=400)["error"]


def test_the_last_real_reading_and_verdict_are_found_for_a_restart(tmp_path):
    with Database(tmp_path, create=True) as database, database.write() as connection:
        samples.add(connection, [glucose("p", [90, 80, np.nan], end_ns=3 * SECOND)])
        for start_ns, verdict in enumerate((Verdict.ENROLLING, Verdict.MANIPULATED)):
            for patient in ("p", "new"):
                verdicts.overwrite(
                    connection, patient, "glucose", Span(start_ns, FOREVER, verdict, "")
                )
        values, rulings = read_stored(connection, [glucose("new", [90])])
    assert values == [("p", "glucose", 2 * SECOND, 80)]
    assert rulings == {("p", "glucose"): "manipulated", ("new", "glucose"): "manipulated"}


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("alerts?limit=0", None, 400, "limit"),
        ("alerts?priority=urgent", None, 400, "priority"),
        ("alerts?patinet=ada", None, 400, "patinet"),
        ("alerts?start=yesterday", None, 400, "start"),
        ("alerts?before=abc", None, 404, "before"),
        ("actions?before=99999999999999999999", None, 400, "before"),
        ("alerts/abc/acknowledge", {}, 404, "alert"),
        ("alerts/abc/acknowledge", {"note": 3}, 400, "note"),
        ("alerts/abc/acknowledge", {"note": "x" * 2_000}, 400, "note"),
        ("alerts/abc/acknowledge", {"note": "\ud800"}, 400, "body"),
        ("alerts/abc/acknowledge", [], 400, "body"),
        ("patients/nobody", None, 404, "patient"),
        ("patients/nobody/pause", {}, 404, "patient"),
        ("patients/ada/pause", {"until": "2001-01-01"}, 400, "until"),
        ("patients/ada/signals/eeg", None, 404, "signal"),
        ("patients/ada/signals/ecg?start=0001-01-01", None, 400, "start"),
        ("patients/ada/signals/ecg?points=1000000", None, 400, "points"),
        ("patients/ada/snoozes", {"rule": "GlucoseLow"}, 400, "duration"),
        ("patients/ada/snoozes", {"rule": "GlucoseLow", "duration": "soon"}, 400, "duration"),
        ("patients/ada/snoozes", {"rule": "GlucoseLow", "duration": "9d"}, 400, "duration"),
        ("patients/ada/snoozes", {"rule": "GlucoseLo", "duration": "1h"}, 400, "rule"),
        ("patients/ada/limits", {"limits": {"low": 4}}, 400, "low"),
        ("patients/ada/limits", {"limits": {"low": "200 mg/dL"}}, 400, "low"),
        ("patients/ada/limits", {"limits": {"lwo": "4 mmol/L"}}, 400, "limits"),
        ("patients/ada/reenrol", {"model": "lung"}, 400, "model"),
        ("patients/ada/release", {"signal": "ecg", "start": "", "end": "", "why": " "}, 400, "why"),
    ],
)
def test_an_error_names_its_field(api, path, body, status, field):
    method = "PATCH" if path.endswith("limits") else None
    refusal = api(path, body, status=status, method=method)
    assert refusal["field"] == field
    assert refusal["error"].startswith(f"{field}: ")


def test_the_extremes_of_time_are_answered(api):
    for end in ("0001-01-01", "9999-12-31"):
        assert api(f"patients/ada/signals/glucose?end={end}")["pieces"] == []
        assert api(f"patients/ada/quarantine?end={end}")["spans"] == []


def test_a_spike_shows_at_every_zoom_whether_stored_or_only_logged(daemon, api):
    end_ns, counts = now_ns(), np.zeros(15_000, np.int16)
    counts[7_500] = 3_000
    stored = Waveform("zoom", "ecg_3", end_ns - 40 * MINUTE, 250, counts, 0.001)
    with daemon.database.write() as connection:
        samples.add(connection, [stored])
    logged = Waveform("zoom", "ecg_3", end_ns - MINUTE, 250, -counts, 0.001)
    daemon.device("zoom").send([logged]).flush()
    path = "patients/zoom/signals/ecg_3"
    for span_ns in (HOUR, DAY):
        (piece,) = api(path + over(end_ns - span_ns, end_ns))["pieces"]
        low, high = np.array([piece["low"], piece["high"]], float)
        assert (np.nanmin(low), np.nanmax(high), len(low)) == (-3, 3, 1_000)
        assert np.isnan(low).mean() > 0.9
    pieces = api(path + over(end_ns - 31 * SECOND, end_ns - 29 * SECOND))["pieces"]
    assert [value for own in pieces for value in own["values"]] == [0] * 250 + [-3] + [0] * 249
    assert api(path + over(end_ns - 30 * DAY, end_ns))["pieces"] is None


def test_ninety_days_of_glucose_are_bounded_and_keep_a_single_low(daemon, api):
    values = np.full(90 * 288, 120.0)
    values[9_999], end_ns = -np.inf, now_ns() - HOUR
    with daemon.database.write() as connection:
        samples.add(connection, [glucose("ada", values, end_ns=end_ns, step_ns=5 * MINUTE)])
    query = over(end_ns - 90 * DAY, end_ns, points=500)
    (piece,) = api(f"patients/ada/signals/glucose{query}")["pieces"]
    assert sorted(piece["low"]) == [39] + [120] * 499


def test_the_stream_gives_the_ward_then_changes_and_only_the_waveforms_asked_for(daemon, api):
    device = daemon.device("live")

    async def watch():
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {api.token}"}) as http,
            http.ws_connect(f"{daemon.url}/api/stream") as stream,
            asyncio.timeout(30),
        ):

            async def first(is_wanted):
                while not is_wanted(message := await stream.receive_json()):
                    pass
                return message

            assert (await first(lambda m: m["full"]))["changes"]["glucose"]["ada"] == 100
            await stream.send_json({"watch": [["live", "ppg"]]})
            await stream.send_json({"watch": [[str(n), "ecg"] for n in range(99)]})
            assert (await first(lambda m: m["type"] == "error"))["field"] == "watch"
            device.send([glucose("live", [77])])
            changes = (await first(lambda m: "glucose" in m["changes"]))["changes"]
            assert changes["glucose"] == {"live": 77}
            wave = now_ns() - SECOND, 100, np.arange(100.0)
            device.send([Waveform("live", name, *wave) for name in ("ecg", "ppg")])
            return (await first(lambda m: m["type"] == "frames"))["frames"]

    (frame,) = asyncio.run(watch())
    assert (frame["signal"], frame["values"]) == ("ppg", list(range(100)))


def test_the_stream_outlasts_a_store_that_cannot_be_read_for_a_while(daemon, api):
    def rename(old, new):
        with daemon.database.write() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    async def watch():
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {api.token}"}) as http,
            http.ws_connect(f"{daemon.url}/api/stream") as stream,
        ):
            rename("sessions", "away")
            try:
                begun_ns = time.time_ns()
                while (
                    parse_time((await stream.receive_json(timeout=20))["time"]) < begun_ns + 1.2e9
                ):
                    pass
            finally:
                rename("away", "sessions")

    asyncio.run(watch())
    assert not daemon.alerts("MonitoringImpaired")


def test_a_viewer_that_stops_reading_is_dropped_while_alerts_go_on(daemon, api):
    watch = b'{"watch": [["flood", "ecg_4"]]}'
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
        stalled.connect(("127.0.0.1", daemon.http_port))
        stalled.sendall(
            "GET /api/stream HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\n"
            "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\n"
            f"Authorization: Bearer {api.token}\r\n\r\n".encode()
        )
        assert b" 101 " in stalled.recv(64)
        stalled.sendall(bytes([0x81, 0x80 | len(watch), 0, 0, 0, 0]) + watch)
        until(lambda: api("system")["streams"] == 1)
        device, noise = daemon.device("flood"), np.random.default_rng(0).normal(size=10_000)
        for _ in range(100):
            device.send([Waveform("flood", "ecg_4", time.time_ns(), 10_000, noise)])
        device.send([glucose("flood", [40])]).flush()
        api.alert("flood", "GlucoseUrgentLow")
        until(lambda: api("system")["streams"] == 0, 30)
