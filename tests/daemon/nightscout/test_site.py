import asyncio
import gzip
import ssl

import aiohttp
import pytest
import trustme

from tests.daemon.nightscout.site import DAY_MS, MINUTE_MS, MockSite, now_ms
from vitalward.daemon.nightscout.site import PAGE, Site, SiteError
from vitalward.errors import InputError
from vitalward.settings import load_settings
from vitalward.settings.nightscout import NightscoutSite

NOW_MS = now_ms()


def read(mock, collection="entries", **settings):
    async def run():
        async with aiohttp.ClientSession() as session:
            site = Site(NightscoutSite(mock.url, "ann", **settings))
            span_ns = (NOW_MS - 7 * DAY_MS) * 10**6, NOW_MS * 10**6
            return set(await site.read(session, collection, *span_ns))

    return asyncio.run(run())


def ids(documents):
    return {document["_id"] for document in documents}


@pytest.mark.parametrize("most", [None, 77])
def test_paging_misses_nothing_among_ties_and_fractions_of_a_millisecond(most):
    with MockSite(most=most) as mock:
        for i in range(1_300):
            mock.entry(NOW_MS - (1 + i // 3) * 20 * MINUTE_MS + 0.25 * (i % 3), 100)
            mock.treatment(NOW_MS - i // 3 * 20 * MINUTE_MS, insulin=1)
        assert read(mock) == ids(mock.entries)
        assert read(mock, "treatments") == ids(mock.treatments)


def test_one_event_repeated_for_more_than_a_page_does_not_hide_what_is_older():
    with MockSite() as mock:
        for _ in range(PAGE + 50):
            mock.treatment(NOW_MS - MINUTE_MS, eventType="Sensor Start")
        assert mock.treatment(NOW_MS - DAY_MS, insulin=4)["_id"] in read(mock, "treatments")


def test_a_token_or_a_secret_comes_from_a_file_or_the_environment(tmp_path, monkeypatch):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfreader-0123\r\n")
    monkeypatch.setenv("SITE_KEY", "reader-0123")
    for kind in ("token", "secret"):
        with MockSite(**{kind: "reader-0123"}) as mock:
            mock.entry(NOW_MS, 100)
            assert read(mock, **{f"{kind}_file": tmp_path / "key"})
            assert read(mock, **{f"{kind}_env": "SITE_KEY"})
            with pytest.raises(SiteError, match="refuses"):
                read(mock)
    with pytest.raises(InputError, match="token_file: No such file"):
        Site(NightscoutSite("https://localhost", "ann", token_file=tmp_path / "absent"))


def test_a_redirect_is_not_followed(monkeypatch):
    monkeypatch.setenv("SITE_KEY", "reader-0123")
    with MockSite() as mock, MockSite() as elsewhere:
        mock.fault = 302, {"Location": f"{elsewhere.url}/api/v1/entries.json"}, b""
        with pytest.raises(SiteError, match="redirects"):
            read(mock, secret_env="SITE_KEY")
        assert not elsewhere.requests


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ((502, {}, b""), "status"),
        ((200, {}, b"<html>Log in</html>"), "malformed"),
        ((200, {}, b'{"status": 500}'), "malformed"),
        ((200, {}, b'[{"sgv": 100}]'), "malformed"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 2**23)), "oversized"),
        ((200, {"Content-Encoding": "gzip"}, b"not gzip"), "network"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_an_error_that_holds_no_address(fault, reason):
    with MockSite() as mock, pytest.raises(SiteError) as error:
        mock.fault = fault
        read(mock)
    assert error.value.reason == reason
    assert "127.0.0.1" not in str(error.value)


def test_a_certificate_must_be_trusted(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with MockSite(tls=context) as mock:
        mock.entry(NOW_MS, 100)
        with pytest.raises(SiteError, match="not trusted"):
            read(mock)
        assert read(mock, ca_file=tmp_path / "ca.pem")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("url: 'http://site.example'", "unencrypted"),
        ("url: 'https://site.example/?token=hunter2'", "put a token in"),
        ("url: 'https://hunter2@site.example'", "put a token in"),
        ("url: site.example", "not a server's base"),
        ("url: 'https://site.example/a b'", "not a server's base"),
        ("url: 'https://site.example', token_env: A, secret_env: B", "only one"),
        ("url: 'https://site.example', every: 1h", "every is out of range"),
        ("url: 'https://site.example', look_back: soon", "not a duration"),
    ],
)
def test_unsafe_settings_are_refused_with_their_line(tmp_path, keys, cause):
    (tmp_path / "s.yaml").write_text(f"nightscout:\n  - {{patient: ann, {keys}}}\n")
    with pytest.raises(InputError, match=rf"s\.yaml:2: .*{cause}") as error:
        load_settings(tmp_path / "s.yaml")
    assert "hunter2" not in str(error.value)
