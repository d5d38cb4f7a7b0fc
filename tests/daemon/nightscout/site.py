"""A Nightscout site on loopback, with the query semantics of its API v1."""

import hashlib
import itertools
import json
import operator
import re
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

from tests.daemon.loopback import Handler, LoopbackServer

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


class _Handler(Handler):
    def do_GET(self):
        site = self.server
        site.requests.append(self.path)
        is_faulty = site.fault and site.faulty in self.path
        self.reply(*(site.fault if is_faulty else site._answer(self)))


class MockSite(LoopbackServer):
    """`fault`, when set, is the status, headers and body of every answer for `faulty` paths."""

    def __init__(self, *, token=None, secret=None, most=None, tls=None):
        self.entries, self.treatments, self.requests = [], [], []
        self.fault, self.faulty = None, ""
        self._token, self._secret, self._most = token, secret, most
        super().__init__(_Handler, tls)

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
