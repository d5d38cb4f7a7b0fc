"""HTTP: the daemon's CPU time for one request, and its peak memory meanwhile."""

import hashlib
from functools import partial
from itertools import count

from benchmarks.speed import inputs
from benchmarks.speed.inputs import STORE, STORED_ALERTS, STORED_ECG, STORED_GLUCOSE, WARD
from benchmarks.speed.table import Row, in_process, least
from tests.daemon.web.api import now_ns
from vitalward.sensor import parse_url
from vitalward.signals.times import DAY, HOUR, MILLISECOND, MINUTE, format_time

TITLE = "HTTP (the daemon's CPU)"


def rows(scale, folder):
    with inputs.stocked(scale, folder) as daemon:
        token = daemon.token("admin", "admin")

        def timed(path, **options):
            def ask():
                status, text = daemon.request(path, **options)
                assert status == 200, text

            return in_process(daemon.process.pid, ask)

        for name, size, path in queries(scale, daemon.alerts()[0].id):
            yield Row(name, size, partial(least, partial(timed, path, token=token)))
        waiting = (f"/api/alerts/{alert.id}/acknowledge" for alert in daemon.alerts())
        acknowledge = partial(least, lambda: timed(next(waiting), token=token, body={}))
        yield Row("Acknowledge an alert", STORED_ALERTS, acknowledge)
        yield from of_nightscout(scale, daemon, timed)


def queries(scale, alert_id):
    days, hours = (f"start={format_time(now_ns() - round(scale * s))}" for s in (9 * DAY, 2 * HOUR))
    own = "/api/patients/p"
    yield "`/metrics`", WARD, "/metrics"
    for path in ("system", "patients", "enrolment", "devices"):
        yield f"`/api/{path}`", WARD, f"/api/{path}"
    yield "`/api/rules`", "", "/api/rules"
    yield "`/api/alerts`, a page", STORED_ALERTS, "/api/alerts"
    yield "`/api/alerts`, a search", STORED_ALERTS, "/api/alerts?rule=Asystole&priority=high"
    yield "An alert and its explanation", STORED_ALERTS, f"/api/alerts/{alert_id}"
    yield "`/api/actions`", STORE, "/api/actions?patient=p"
    yield "A patient", STORE, own
    yield "A chart of glucose", STORED_GLUCOSE, f"{own}/signals/glucose?{days}"
    yield "A chart of ECG", STORED_ECG, f"{own}/signals/ecg?{hours}"
    yield (
        "A chart of 30 min of ECG",
        "",
        f"{own}/signals/ecg?start={format_time(now_ns() - HOUR // 2)}",
    )
    yield "A forecast", STORED_GLUCOSE, f"{own}/forecast"
    yield "Quarantine", STORE, f"{own}/quarantine"
    yield "`glucose.csv`", STORED_GLUCOSE, f"{own}/glucose.csv?{days}"
    yield "A report", f"{STORED_GLUCOSE} and {STORED_ECG}", f"{own}/report?{days}"


def of_nightscout(scale, daemon, timed):
    times_ns = [now_ns() - 5 * MINUTE * n for n in range(round(500 * scale))]
    entries = [{"type": "sgv", "date": t // MILLISECOND, "sgv": 100 + t % 7} for t in times_ns]
    doses = [{"eventType": "Bolus", "created_at": format_time(t), "insulin": 0.1} for t in times_ns]
    numbers, headers = count(), {}

    def upload(collection, body):
        password = parse_url(daemon.device_url(f"uploader{next(numbers)}")).password
        headers["api-secret"] = hashlib.sha1(password.encode()).hexdigest()
        return timed(f"/api/v1/{collection}", body=body, headers=headers)

    for name, body in (("entries", entries), ("treatments", doses)):
        size, query = f"500 {name}", f"/api/v1/{name}?count=50"
        yield Row(f"Nightscout {name}: upload", size, partial(least, partial(upload, name, body)))
        find = partial(least, partial(timed, query, headers=headers))
        yield Row(f"Nightscout {name}: the last 50", size, find)
