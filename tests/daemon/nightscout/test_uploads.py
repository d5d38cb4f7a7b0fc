"""The requests here are written to the shapes that each app's source gives them."""

import gzip
import http.client
import json
import shutil
import signal
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from tests.daemon.nightscout.site import HOUR_MS, MINUTE_MS, iso, now_ms, sha1
from tests.daemon.running import until
from tests.daemon.web.api import Api
from vitalward.store import accounts, backfill

UUID = "6f1c2a9e-41b7-4c55-9d0e-7a3b5c8d2e10"


class Uploader:
    def __init__(self, daemon, patient):
        with daemon.database.write() as connection:
            self.device, self.password = accounts.add_device(connection, patient, "", 1)
        self._daemon, self.header = daemon, sha1(self.password)

    def __call__(self, method, path, body=None, *, status=200, **headers):
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        usual = {"api-secret": self.header, "Content-Type": "application/json; charset=utf-8"}
        connection = http.client.HTTPConnection("127.0.0.1", self._daemon.http_port, timeout=60)
        connection.request(method, f"/api/v1/{path}", content, usual | headers)
        answer = connection.getresponse()
        text, self.headers = answer.read(), answer.headers
        connection.close()
        assert answer.status == status, text
        return json.loads(text)

    def stored(self, name):
        return self._daemon.samples(self.device.patient, name)[1].tolist()


def sgv(time_ms, value):
    return {"type": "sgv", "date": time_ms, "sgv": value}


def test_device_add_prints_the_secret_and_the_store_holds_nothing_that_logs_in(daemon, vitalward):
    added = vitalward("device", "add", "new", "--data-dir", daemon.data_dir, "--format", "json")
    shown, app = json.loads(added.stdout), Uploader(daemon, "new")
    assert shown["upload_to"] == f"https://{shown['api_secret']}@HOST:PORT/api/v1/"
    header = sha1(shown["api_secret"])
    app("GET", "experiments/test", api_secret=header.upper())
    held = b"".join(path.read_bytes() for path in daemon.data_dir.glob("*.sqlite3*"))
    assert header.encode() not in held and bytes.fromhex(header) not in held
    for wrong in (
        "",
        shown["api_secret"],
        accounts.hash_secret(header).hex(),
        sha1(daemon.token()),
    ):
        for method, path in (("GET", "status"), ("GET", "entries"), ("POST", "treatments")):
            app(method, path, api_secret=wrong, status=401)
    vitalward("device", "revoke", shown["username"], "--data-dir", daemon.data_dir)
    app("GET", "experiments/test", api_secret=header, status=401)


def test_the_requests_of_xdrip(daemon):
    app, at_ms = Uploader(daemon, "xdrip"), now_ms() - 5 * MINUTE_MS
    assert not app("GET", "status.json")["version"].startswith("0.")
    assert "gzip" in app.headers["Accept-Encoding"]
    local = datetime.fromtimestamp(at_ms / 1_000, timezone(timedelta(hours=2)))
    text = f"{local:%Y-%m-%dT%H:%M:%S.000%z}"
    each = {"device": "xDrip-DexcomG5", "date": at_ms, "dateString": text, "sysTime": text}
    entries = [
        each | {"type": "sgv", "sgv": 104, "delta": -1.5, "direction": "Flat", "noise": 1},
        each | {"type": "mbg", "mbg": 99.0},
        each | {"type": "cal", "slope": 850.2, "intercept": 30_000.0, "scale": 1},
    ]
    app("POST", "entries", gzip.compress(json.dumps(entries).encode()), Content_Encoding="gzip")
    app("POST", "devicestatus", {"device": "phone", "uploader": {"battery": 60}})
    id_ = UUID.replace("-", "")[:24]
    dose = {"_id": id_, "uuid": UUID, "eventType": "<none>", "enteredBy": "xdrip", "carbs": 0.0}
    dose |= {"insulin": 2.5, "timestamp": at_ms, "created_at": iso(at_ms), "sysTime": text}
    app("PUT", "treatments", dose | {"notes": "a private note"})
    assert daemon.samples("xdrip", "glucose")[0].tolist() == [at_ms * 10**6]
    assert (app.stored("glucose_reference"), app.stored("bolus")) == ([99], [2.5])
    [found] = app("GET", f"treatments.json?find%5Buuid%5D={UUID}")
    assert found["_id"] == id_ and "notes" not in found
    assert app("DELETE", f"treatments/{id_}")["n"] == 1
    assert app("GET", "treatments") == []


def test_the_requests_of_loop(daemon):
    app, at_ms = Uploader(daemon, "loop"), now_ms() - HOUR_MS

    def treatment(kind, minute, **fields):
        text = iso(at_ms + minute * MINUTE_MS).replace(".000", "")
        times = {"created_at": text, "timestamp": text, "enteredBy": "loop://phone"}
        return {"eventType": kind, "syncIdentifier": f"{kind}{minute}"} | times | fields

    app("GET", "experiments/test")
    assert len(app("POST", "entries", [sgv(at_ms + 0.625, 120), sgv(at_ms + 300_000.5, 5)])) == 2
    bolus = treatment("Correction Bolus", 0, insulin=1.0, programmed=4.0, duration=2.7)
    meal = treatment("Carb Correction", 1, carbs=20, absorptionTime=180)
    ids = [answer["_id"] for answer in app("POST", "treatments", [bolus, meal])]
    app("POST", "treatments", [bolus | {"insulin": 4.0}])
    moved = iso(at_ms - 30 * MINUTE_MS)
    app("PUT", "treatments", meal | {"_id": ids[1], "carbs": 35, "created_at": moved})
    for minute, rate in ((2, 0.4), (50, 1.2)):
        basal = treatment("Temp Basal", minute, rate=rate, absolute=rate, duration=30.0)
        app("POST", "treatments", [basal])
    assert (sum(app.stored("bolus")), sum(app.stored("carbs"))) == (4, 35)
    np.testing.assert_equal(app.stored("basal"), [0.4, np.nan, 1.2])
    assert app.stored("glucose") == [120]
    app("POST", "treatments", [treatment("Temporary Override", 3, _id=UUID.upper())])
    assert app("DELETE", f"treatments/{UUID.upper()}")["n"] == 1
    assert len(app("POST", "devicestatus", [{"device": "loop://phone"}] * 2)) == 2
    [profile] = app("POST", "profile", [{"defaultProfile": "Default", "store": {}}])
    app("PUT", "profile", profile)


def test_the_requests_of_trio(daemon):
    app, at_ms = Uploader(daemon, "trio"), now_ms() - 10 * MINUTE_MS
    app("POST", "treatments.json", {"eventType": "Note", "enteredBy": "Trio", "notes": "connected"})
    app("POST", "entries.json", [sgv(at_ms, 131) | {"_id": UUID, "dateString": iso(at_ms)}])
    meal = {"eventType": "Carb Correction", "created_at": iso(at_ms), "enteredBy": "Trio"}
    smb = meal | {"eventType": "SMB", "insulin": 0.15, "id": "dose"}
    app("POST", "treatments.json", [meal | {"carbs": 40, "id": UUID}, smb])
    assert app("DELETE", f"treatments.json?find%5Bid%5D%5B$eq%5D={UUID}")["n"] == 1
    app("POST", "treatments.json", [meal | {"carbs": 55, "id": "again"}])
    assert (sum(app.stored("carbs")), app.stored("bolus")) == (55, [0.15])
    app("POST", "devicestatus.json", {"device": "Trio"})
    app("POST", "profile.json", {"defaultProfile": "default"})
    since = f"find[dateString][$gte]={iso(at_ms)}"
    assert [e["sgv"] for e in app("GET", f"entries/sgv.json?count=1600&{since}")] == [131]
    others = "find[carbs][$exists]=true&find[enteredBy][$ne]=Trio"
    assert app("GET", f"treatments.json?{others}") == []


def test_doses_taken_back_leave_the_insulin_on_board_and_the_forecast(daemon):
    api, at_ms = Api(daemon, "dietitian", "viewer"), now_ms() - 10 * MINUTE_MS
    apps = edited, right = Uploader(daemon, "edited"), Uploader(daemon, "right")
    dose = {"_id": "dose", "insulin": 2, "created_at": iso(at_ms - 22 * MINUTE_MS)}
    right("POST", "treatments", dose)
    edited("POST", "treatments", [dose | {"insulin": 12, "carbs": 80}])
    for app in apps:
        app("POST", "entries", [sgv(at_ms - i * 5 * MINUTE_MS, 120 + i) for i in range(24)])

    def judged():
        with daemon.database.read() as connection:
            return "edited" not in backfill.patients(connection)

    def after_a_reading(minutes):
        for app in apps:
            app("POST", "entries", [sgv(at_ms + minutes * MINUTE_MS, 119)])
        paths = [f"patients/{app.device.patient}" for app in apps]
        return [(api(path)["iob"], api(f"{path}/forecast")["predicted"]) for path in paths]

    wrong, wanted = after_a_reading(5)
    assert wrong[0] > wanted[0] and wrong[1] != wanted[1]
    edited("PUT", "treatments", dose)
    assert (edited.stored("bolus"), edited.stored("carbs")) == ([2], [0])
    until(judged)
    mended, wanted = after_a_reading(10)
    assert mended == wanted


def test_a_meal_entered_ahead_waits_for_its_time_and_raises_no_clock_alert(daemon):
    app, at_ms = Uploader(daemon, "ahead"), now_ms()
    app("POST", "entries", [sgv(at_ms, 100)])
    app("POST", "treatments", [{"carbs": 12, "created_at": iso(at_ms + HOUR_MS)}])
    app("POST", "treatments", [{"carbs": 5, "created_at": iso(at_ms)}])
    assert app.stored("carbs") == [5]
    assert not daemon.alerts("ClockAhead")


def test_an_error_code_is_no_reading_and_13_is_an_urgent_low(daemon):
    app, at_ms = Uploader(daemon, "codes"), now_ms()

    def lows():
        return [a for a in daemon.alerts("GlucoseUrgentLow") if a.patient == "codes"]

    app("POST", "entries", [sgv(at_ms - 10 * MINUTE_MS, 12), sgv(at_ms - 5 * MINUTE_MS, 1e300)])
    assert not lows()
    assert daemon.metric("nightscout_skipped_total", reason="sensor error codes skipped")
    app("POST", "entries/", sgv(at_ms, 13))
    assert lows() and app.stored("glucose") == [13]


def test_a_device_reaches_only_its_own_patient(daemon):
    own, other, at_ms = Uploader(daemon, "own"), Uploader(daemon, "other"), now_ms()
    own(
        "POST",
        "entries",
        [sgv(at_ms - i * MINUTE_MS, 100 + i) | {"patient": "x"} for i in range(15)],
    )
    [dose] = own("POST", "treatments", {"insulin": 2, "created_at": iso(at_ms)})
    assert other("GET", "entries?patient=own") == other("GET", "treatments") == []
    assert other("DELETE", f"treatments/{dose['_id']}")["n"] == 0
    other("PUT", "treatments", dose | {"insulin": 9})
    assert own.stored("bolus") == [2]
    assert [entry["sgv"] for entry in own("GET", "entries.json")] == list(range(100, 110))
    page = own("GET", f"entries.json?count=2&find[date][$lt]={at_ms - MINUTE_MS}")
    assert [entry["sgv"] for entry in page] == [102, 103]
    assert len(own("GET", "entries/current.json")) == 1


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "entries", b'[{"sgv": 1', 400),
        ("POST", "entries", b'[{"device": "\xff"}]', 400),
        ("POST", "entries", b'{"a":' * 100_000, 400),
        ("POST", "entries", [7], 400),
        ("POST", "entries", [{"sgv": 100, "date": "yesterday"}], 400),
        ("POST", "treatments", [{"insulin": 1, "created_at": "yesterday"}], 400),
        ("POST", "treatments", [{"insulin": 10**30, "_id": {"a": []}, "eventType": [1]}], 200),
        ("POST", "treatments", [{"eventType": "Temp Basal", "duration": 1e300, "rate": 1}], 200),
        ("POST", "entries", [], 200),
        ("POST", "entries", [{}] * 10_001, 413),
        ("DELETE", "treatments", None, 400),
        ("DELETE", "treatments?find[id][$regex]=.", None, 400),
        ("GET", "entries?count=all", None, 400),
        ("GET", "entries?find[date][$lte]=0", None, 200),
        ("GET", "food", None, 404),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_odd_request_gets_an_answer(daemon, method, path, body, status):
    Uploader(daemon, "odd")(method, path, body, status=status)


def test_the_size_limit_is_on_what_a_body_expands_to(daemon):
    app = Uploader(daemon, "large")
    app("POST", "entries", gzip.compress(b" " * 5 * 2**20), Content_Encoding="gzip", status=413)
    app("POST", "entries", b"not gzip", Content_Encoding="gzip", status=400)


def test_an_answered_backlog_survives_a_kill_and_counts_once_when_sent_again(daemon):
    app, at_ms = Uploader(daemon, "backlog"), now_ms()
    entries = [sgv(at_ms - 5 * i * MINUTE_MS, 100 + i % 50) for i in range(2_500)]
    doses = [{"insulin": 1, "created_at": iso(at_ms - i * 10 * MINUTE_MS)} for i in range(450)]
    app("POST", "entries", entries)
    app("POST", "treatments", doses)
    daemon.stop(signal.SIGKILL)
    assert (len(app.stored("glucose")), sum(app.stored("bolus"))) == (2_500, 450)
    daemon.start()
    app("POST", "entries", entries)
    app("POST", "treatments", doses)
    assert (len(app.stored("glucose")), sum(app.stored("bolus"))) == (2_500, 450)


def test_a_stored_patient_has_a_report(daemon, vitalward):
    app, at_ms = Uploader(daemon, "reported"), now_ms()
    app(
        "POST", "entries", [sgv(at_ms - 5 * i * MINUTE_MS, 50 if i < 6 else 150) for i in range(24)]
    )
    command = "report", "--patient", "reported", "--data-dir", daemon.data_dir
    report = json.loads(vitalward(*command).stdout)
    assert (report["mean"], report["in_range_percent"]) == (125, 75)
    assert "GlucoseUrgentLow" in [alert["rule"] for alert in report["alerts"]]
    assert report["vetting"]["glucose"]["manipulated_percent"] == 75  # no real sensor is so flat
    early = json.loads(vitalward(*command, "--end", iso(at_ms - HOUR_MS)).stdout)
    assert (early["mean"], early["alerts"]) == (150, [])


def test_uploads_are_refused_while_monitoring_has_stopped(start, tmp_path):
    reserve_mb = shutil.disk_usage(tmp_path).free // 2**20 * 2
    stopped = start(settings=f"disk_reserve_mb: {reserve_mb}")
    with stopped.starting(lambda: "stopped" in stopped.request("/-/ready")[1]):
        app = Uploader(stopped, "p")
        for path, body in (("entries", sgv(now_ms(), 100)), ("treatments", {"insulin": 1})):
            assert "Monitoring stopped" in app("POST", path, [body], status=503)["message"]
