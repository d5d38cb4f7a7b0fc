import asyncio
import ssl

import aiohttp
import pytest
import trustme

from tests.daemon.release.server import FhirServer, outcome
from vitalward.daemon.release import server as client
from vitalward.daemon.release.server import Refused, Server, Unreachable
from vitalward.errors import InputError
from vitalward.reports.fhir import bundle
from vitalward.settings import load_settings
from vitalward.settings.fhir import Fhir


def transact(server):
    async def post():
        async with aiohttp.ClientSession() as session:
            await server.transact(session, b"".join(bundle("p", [], Fhir(), {})), 1)

    asyncio.run(post())


def answer(*statuses):
    entries = [{"response": {"status": status}} for status in statuses]
    return {"type": "transaction-response", "entry": entries}


@pytest.mark.parametrize(
    ("fault", "kind", "text"),
    [
        ((200, b"<html>Log in</html>"), Unreachable, "not that of a FHIR server"),
        ((200, b" " * 2**21), Unreachable, "too long"),
        ((202, b""), Unreachable, "202"),
        ((401, outcome("who is p?")), Unreachable, "^HTTP 401: check the token$"),
        ((405, b""), Unreachable, "create a resource by update"),
        ((200, answer()), Refused, "not every entry"),
        ((200, answer("400 Bad Request")), Refused, "not every entry"),
        ((422, outcome("no\nsuch code")), Refused, "^HTTP 422: no such code$"),
        ((500, b"\xff"), Refused, "^HTTP 500$"),
    ],
    ids=range(9),
)
def test_only_a_full_confirmation_counts_as_delivery(fault, kind, text):
    with FhirServer() as server, pytest.raises(kind, match=text):
        server.fault = lambda _: fault
        transact(Server(server.url, Fhir()))


@pytest.mark.parametrize(("wait", "requests"), [("120", 1), ("0", 2), ("soon", 2)])
def test_a_server_is_left_alone_for_as_long_as_it_asks(wait, requests):
    with FhirServer() as server:
        asked = []
        server.fault = lambda _: asked.append(1) or (429, b"", {"Retry-After": wait})
        own = Server(server.url, Fhir())
        for _ in range(2):
            with pytest.raises(Unreachable, match="HTTP 429"):
                transact(own)
        assert len(asked) == requests


def test_a_redirect_is_not_followed():
    with FhirServer() as first, FhirServer() as second:
        first.fault = lambda _: (307, b"", {"Location": second.url})
        with pytest.raises(Unreachable, match="redirects"):
            transact(Server(first.url, Fhir()))
        assert not second.requests


def test_a_silent_or_closed_server_is_unreachable(monkeypatch):
    monkeypatch.setattr(client, "PATIENCE_S", 0.05)
    with FhirServer() as server, pytest.raises(Unreachable, match="no answer"):
        server.fault = lambda _: asyncio.run(asyncio.sleep(1))
        transact(Server(server.url, Fhir()))
    monkeypatch.undo()
    with pytest.raises(Unreachable, match="connection failed"):
        transact(Server(server.url, Fhir()))


def test_the_certificate_must_be_trusted(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with FhirServer(context) as server:
        with pytest.raises(Unreachable, match="not trusted"):
            transact(Server(server.url, Fhir()))
        transact(Server(server.url, Fhir(ca_file=tmp_path / "ca.pem")))
        assert len(server.requests) == len(server.all("Patient")) == 1


def test_the_token_comes_from_its_file_as_it_is_now_or_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("VITALWARD_FHIR_TOKEN", "first")
    file = tmp_path / "token"
    with FhirServer() as server:
        with pytest.raises(InputError, match="token_file"):
            Server(server.url, Fhir(token_file=file))
        transact(Server(server.url, Fhir()))
        file.write_text("old")
        own = Server(server.url, Fhir(token_file=file))
        file.write_bytes("\ufeffBearer second\r\n".encode())
        transact(own)
        file.write_text("one\nX-Other: two")
        with pytest.raises(Unreachable, match="on one line"):
            transact(own)
        assert [h["Authorization"] for _, h in server.requests] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ("url: http://records.invalid/fhir", "unencrypted"),
        ("url: https://me:secret@records.invalid", "no login"),
        ("url: records.invalid/fhir", "not a server's base"),
        ("url: https://records.invalid:x", "not a server's base"),
        ("patient_system: a|b", "not a URI"),
    ],
)
def test_unsafe_settings_are_refused_as_they_are_read(tmp_path, setting, text):
    (tmp_path / "settings.yaml").write_text(f"fhir:\n  {setting}")
    with pytest.raises(InputError, match=f"settings.yaml:2: .*{text}") as raised:
        load_settings(tmp_path / "settings.yaml")
    assert "secret" not in str(raised.value)
