"""A Nightscout site on loopback, with the query semantics of its API v1."""

import hashlib
import itertools
import json
import operator
import re
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

_OPERATORS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_ids = itertools.count(1)


def now_ms():
    return int(time.time()) * 1_000


def iso(time_ms):
    return (
        f"{datetime.fromtimestamp(time_ms // 1_000, UTC):%Y-%m-%dT%H:%M:%S}.{time_ms % 1_000:03}Z"
    )


def sha1(secret):
    return hashlib.sha1(secret.encode()).hexdigest()


class MockSite:
    """`fault`, when set, is the status, headers and body of every answer for `faulty` paths."""

    def __init__(self, *, token=None, secret=None, most=None, tls=None):
        self.entries, self.treatments, self.requests = [], [], []
        self.fault, self.faulty = None, ""
        self._token, self._secret, self._most = token, secret, most
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                site.requests.append(self.path)
                is_faulty = site.fault and site.faulty in self.path
                status, headers, body = site.fault if is_faulty else site._answer(self)
                self.send_response(status)
                for header in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def entry(self, time_ms, sgv):
        self.entries.append(
            {"_id": f"{next(_ids):024x}", "type": "sgv", "date": time_ms, "sgv": sgv}
        )

    def treatment(self, time_ms, **fields):
        self.treatments.append({"_id": f"{next(_ids):024x}", "created_at": iso(time_ms)} | fields)
        return self.treatments[-1]

    def _answer(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        header = self._secret and sha1(self._secret)
        if (query.get("token"), request.headers.get("api-secret")) != (self._token, header):
            return 401, {}, b'{"status": 401}'
        # `date` is compared as an integer, and `created_at` as text.
        documents, field, kind, count = {
            "/api/v1/entries.json": (self.entries, "date", int, 10),
            "/api/v1/treatments.json": (self.treatments, "created_at", str, 100),
        }[url.path]
        conditions = [
            (_OPERATORS[match[1]], kind(value))
            for key, value in query.items()
            if (match := re.fullmatch(rf"find\[{field}\]\[\$(\w+)\]", key))
        ]
        oldest_ms = now_ms() - 4 * DAY_MS
        conditions = conditions or [(operator.ge, oldest_ms if kind is int else iso(oldest_ms))]
        found = [d for d in documents if all(holds(d[field], to) for holds, to in conditions)]
        found.sort(key=lambda document: document[field], reverse=True)
        return 200, {}, json.dumps(found[: int(query.get("count", count))][: self._most]).encode()
