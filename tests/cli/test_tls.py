import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from vitalward.errors import InputError
from vitalward.security import certificates

NOW = datetime.now(UTC)


def handshake(folder, host):
    """In memory, as strictly as Python can verify."""
    client = ssl.create_default_context(cafile=folder / "ca.crt")
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(folder / "server.crt", folder / "server.key")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)
    for end in ends * 2:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[0].getpeercert()


def test_clients_accept_the_certificate_and_its_renewal(vitalward, tmp_path):
    folder = tmp_path / "my: tls"
    done = vitalward("tls", "create", "Ward.Example.org", "203.0.113.7", "--out", folder)
    settings = {"certificate": str(folder / "server.crt"), "key": str(folder / "server.key")}
    assert yaml.safe_load(done.stdout) == {"tls": settings}
    assert [path.stat().st_mode & 0o777 for path in folder.glob("*.key")] == [0o600] * 2
    authority, first = (folder / "ca.crt").read_bytes(), handshake(folder, "localhost")

    vitalward("tls", "create", "--out", folder)
    assert (folder / "ca.crt").read_bytes() == authority
    for host in ("ward.example.org", "203.0.113.7", "localhost", "127.0.0.1", "::1"):
        assert handshake(folder, host)["serialNumber"] != first["serialNumber"]
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(folder, "other.example.org")

    done = vitalward("tls", "create", "bank.example.com", "--out", folder, status=2)
    assert "not made for bank.example.com" in done.stderr
    (folder / "ca.key").unlink()
    assert "ca.key" in vitalward("tls", "create", "--out", folder, status=2).stderr
    assert (folder / "ca.crt").read_bytes() == authority


def test_the_certificate_meets_the_web_profile_and_follows_a_new_private_address():
    authority = certificates.create_authority(certificates.parse_hosts(["pi.local"]), NOW)
    hosts = certificates.parse_hosts(["pi.local", "192.168.1.20"])
    server = certificates.create_server(authority, hosts, NOW).certificate
    policy = PolicyBuilder().store(Store([authority.certificate]))
    for name in (x509.DNSName("pi.local"), x509.IPAddress(hosts[1])):
        assert len(policy.build_server_verifier(name).verify(server, [])) == 2
    assert server.not_valid_after_utc - server.not_valid_before_utc <= timedelta(days=825)


def test_a_stolen_authority_cannot_vouch_for_other_sites(tmp_path, monkeypatch):
    authority = certificates.create_authority(certificates.parse_hosts([]), NOW)
    authority.write(tmp_path / "ca.crt", tmp_path / "ca.key")
    monkeypatch.setattr(certificates, "_may_sign", lambda *_: True)
    server = certificates.create_server(authority, ["bank.example.com"], NOW)
    server.write(tmp_path / "server.crt", tmp_path / "server.key")
    with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree"):
        handshake(tmp_path, "bank.example.com")


@pytest.mark.parametrize(
    "text",
    ["", "https://pi", "pi:8883", "*.example.org", "0.0.0.0", "192.168.1.300", "a b", "a..b"],
)
def test_what_is_not_a_host_is_refused(text):
    with pytest.raises(InputError):
        certificates.parse_hosts([text])


def test_hosts_are_taken_as_people_write_them():
    hosts = certificates.parse_hosts([" Zürich.example. ", "[fd00::1]", "LOCALHOST"])
    assert list(map(str, hosts))[:4] == [
        "xn--zrich-kva.example",
        "fd00::1",
        "localhost",
        "127.0.0.1",
    ]
