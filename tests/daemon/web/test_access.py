import asyncio
import http.client
import json
import re
import ssl
import time
import urllib.request
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest
import trustme

from tests.daemon.web.api import Api, glucose
from vitalward.daemon.web import access, alerts, charts, patients, reports, stream, system
from vitalward.store import sessions
from vitalward.store.accounts import add_user
from vitalward.store.database import Database

ROUTES = [
    (route.method, route.path.replace("{change:resume|discharge}", change))
    for part in (access, alerts, charts, patients, reports, stream, system)
    for route in part.routes
    for change in ("resume", "discharge")[: 1 + ("{change" in route.path)]
]
CLOSED = [(method, re.sub(r"\{.*?\}", "ada", path)) for method, path in ROUTES]
CLOSED.remove(("POST", "/api/session"))


@pytest.fixture(scope="module")
def admin(daemon):
    daemon.device("ada").send([glucose("ada", [45])]).flush()
    return Api(daemon, "root", "admin")


def log_in(url, token, **options):
    request = urllib.request.Request(f"{url}/api/session", json.dumps({"token": token}).encode())
    with urllib.request.urlopen(request, **options) as answer:
        return answer.headers["Set-Cookie"]


def test_every_route_is_documented():
    manual = (Path(__file__).parents[3] / "docs" / "api.md").read_text()
    written = [f"`{m} {re.sub('{(.*?)}', lambda name: name[1].upper(), p)}`" for m, p in ROUTES]
    assert [route for route in written if route not in manual] == []


def test_nothing_is_read_or_done_without_a_login(daemon, admin):
    for method, path in [*CLOSED, ("GET", "/"), ("GET", "/api/absent")]:
        for token in (None, "wrong", "é"):
            status, text = daemon.request(path, method=method, token=token)
            assert (status, "ada" in text) == (401, False), path
    assert daemon.request("/", token=admin.token)[0] == 200
    assert daemon.request("/static/../guard.py")[0] in (403, 404)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example:80"},
        {"Host": "[:"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_host_or_origin_can_neither_read_nor_act(daemon, admin, headers):
    for method, path in [*CLOSED, ("POST", "/api/session")]:
        status, _ = daemon.request(path, method=method, token=admin.token, headers=headers)
        assert status in (400, 403), path
        assert status == 403 or headers == {"Host": "[:"}
    admin("patients", headers={"Origin": daemon.url, "Sec-Fetch-Site": "same-origin"})


def test_viewers_cannot_act_and_only_admins_see_accounts(daemon):
    tokens = {role: daemon.token(role, role) for role in ("viewer", "clinician")}
    for method, path in CLOSED:
        is_admins = path.startswith(("/api/users", "/api/devices"))
        is_action = method != "GET" and path != "/api/session"
        for role, is_refused in (("viewer", is_admins or is_action), ("clinician", is_admins)):
            body = None if method == "GET" else {"misspelt": 1}
            status, _ = daemon.request(path, method=method, token=tokens[role], body=body)
            assert (status == 403) == is_refused, (role, method, path)
            assert status < 500


def test_an_admin_adds_and_revokes_users_and_devices(daemon, admin):
    user = admin("users", {"name": "night nurse"}, status=201)
    assert daemon.request("/api/patients", token=user["token"])[0] == 200
    assert admin("users", {"name": "night nurse"}, status=400)["field"] == "name"
    admin("users/night%20nurse", method="DELETE")
    assert daemon.request("/api/patients", token=user["token"])[0] == 401

    device = admin("devices", {"patient": "bo", "label": "patch"}, status=201)
    url = f"mqtt://{device['username']}:{device['password']}@127.0.0.1:{daemon.mqtt_port}"
    client = daemon.connect(url, "vitalward/out/bo/+")
    client.send([glucose("bo", [100])]).flush()
    client.close()
    admin(f"devices/{device['username']}", method="DELETE")
    (listed,) = [own for own in admin("devices")["devices"] if own["patient"] == "bo"]
    assert listed["last_seen"] <= listed["revoked"]
    assert device["password"] not in str(listed)
    assert user["token"] not in str(admin("users"))


def test_a_session_ends_with_its_logout_and_is_not_revived_with_its_users_name(daemon, admin):
    token = daemon.token("eve")
    cookies = [log_in(daemon.url, token) for _ in range(2)]
    assert {"HttpOnly", "SameSite=Strict"} <= set(cookies[0].split("; "))
    assert token not in cookies[0]
    first, second = ({"Cookie": cookie.partition(";")[0]} for cookie in cookies)
    daemon.request("/api/session", method="DELETE", headers=first)
    assert [daemon.request("/", headers=own)[0] for own in (first, second)] == [401, 200]
    admin("users/eve", method="DELETE")
    daemon.token("eve")
    assert daemon.request("/", headers=second)[0] == 401


def test_revoking_a_user_ends_their_stream(daemon, admin):
    async def watch():
        headers = {"Authorization": f"Bearer {daemon.token('leaver')}"}
        async with (
            aiohttp.ClientSession(headers=headers) as client,
            client.ws_connect(f"{daemon.url}/api/stream") as socket,
            asyncio.timeout(30),
        ):
            async for message in socket:
                if message.json()["full"]:
                    admin("users/leaver", method="DELETE")
        return socket.close_code

    assert asyncio.run(watch()) == stream.LOGIN_ENDED


def test_under_tls_the_cookie_is_secure_and_a_plain_page_is_another_origin(start, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    authority.configure_trust(context)
    daemon = start(settings="tls: {certificate: ../pem, key: ../pem}")
    with daemon.starting(lambda: "starting;" in daemon.log):
        url = daemon.url.replace("http", "https")
        token = daemon.token()
        assert "Secure" in log_in(url, token, context=context).split("; ")

        def status(origin):
            connection = http.client.HTTPSConnection("127.0.0.1", daemon.http_port, context=context)
            headers = {"Host": "ward.example", "Origin": origin, "Authorization": f"Bearer {token}"}
            with closing(connection):
                connection.request("GET", "/api/session", headers=headers)
                return connection.getresponse().status

        assert [status(f"{own}://ward.example") for own in ("https", "http")] == [200, 403]


def test_idle_sessions_expire_and_their_number_is_bounded(tmp_path):
    with Database(tmp_path, create=True) as database, database.write() as connection:
        now_ns = time.time_ns()
        _, token = add_user(connection, "ada", "viewer", now_ns)
        count = sessions.MOST_PER_USER + 1
        oldest, idle, *_, used = (
            sessions.begin(connection, token, now_ns + i) for i in range(count)
        )
        assert not sessions.user_of(connection, oldest, now_ns)
        assert sessions.user_of(connection, idle, now_ns)
        later_ns = now_ns + sessions.IDLE_NS + count
        sessions.renew(connection, used, later_ns - 1)
        assert not sessions.user_of(connection, idle, later_ns)
        assert sessions.user_of(connection, used, later_ns)
