"""A small local certificate authority, and the server certificate that it signs."""

import re
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from vitalward.errors import InputError
from vitalward.security.key_file import write_whole

AUTHORITY_LIFE = timedelta(days=20 * 365)
SERVER_LIFE = timedelta(days=820)  # Apple's systems refuse one that is valid for over 825 days
_BACKDATED = timedelta(days=1)  # for clients whose clocks are behind

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# An authority may sign for these too, so that it outlives a change of the daemon's local address.
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_HOST_NAME = re.compile(rf"(?=.{{1,253}}$)({_LABEL}\.)*(?!\d+$){_LABEL}")

Host = str | IPv4Address | IPv6Address


class Credential(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def write(self, certificate_path: Path, key_path: Path) -> None:
        pem = serialization.Encoding.PEM
        form, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        write_whole(key_path, self.key.private_bytes(pem, form, plain))
        write_whole(certificate_path, self.certificate.public_bytes(pem), mode=0o644)


def read_credential(certificate_path: Path, key_path: Path) -> Credential:
    problem = f"{certificate_path} and {key_path} are not a certificate and its key"
    mend = "restore them, or choose another folder to start a new authority"
    try:
        certificate = x509.load_pem_x509_certificate(certificate_path.read_bytes())
        key = serialization.load_pem_private_key(key_path.read_bytes(), None)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}): {mend}") from None
    except (ValueError, TypeError):
        raise InputError(f"{problem} in PEM: {mend}") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{problem} as this command makes them: {mend}")
    if key.public_key() != certificate.public_key():
        raise InputError(f"{problem}: {mend}")
    return Credential(certificate, key)


def parse_hosts(texts: Sequence[str]) -> list[Host]:
    """The names and addresses by which clients reach the daemon, with loopback added."""
    return list(dict.fromkeys(_parse_host(text.strip()) for text in (*texts, *_LOOPBACK)))


def _parse_host(text: str) -> Host:
    try:
        address = ip_address(text.strip("[]"))
    except ValueError:
        try:
            name = text.removesuffix(".").encode("idna").decode().lower()
        except UnicodeError:
            name = ""
        if _HOST_NAME.fullmatch(name):
            return name
        raise InputError(
            f"{text[:80]!r} is not a host name or an address: "
            "write one like ward.example.org or 192.168.1.20, with no scheme, port or wildcard"
        ) from None
    if address.is_unspecified:
        raise InputError(f"{text} is only for listening: give the address that clients connect to")
    return address


def create_authority(hosts: Sequence[Host], now: datetime) -> Credential:
    """It can vouch only for these hosts and private addresses, so a phone can safely trust it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"vitalward local authority {secrets.token_hex(4)}")
    permitted = [
        x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(ip_network(host))
        for host in hosts
    ] + [x509.IPAddress(ip_network(network)) for network in _PRIVATE]
    builder = (
        _builder(name, key, now, now + AUTHORITY_LIFE, is_authority=True)
        .issuer_name(name)
        # Not critical, since a small TLS library that does not know it would refuse the authority.
        .add_extension(x509.NameConstraints(permitted, None), critical=False)
    )
    return Credential(builder.sign(key, hashes.SHA256()), key)


def create_server(authority: Credential, hosts: Sequence[Host], now: datetime) -> Credential:
    issuer = authority.certificate
    mend = "choose another folder to start a new authority, and give that to every client"
    if issuer.not_valid_after_utc <= now:
        raise InputError(f"the authority has expired: {mend}")
    for host in hosts:
        if not _may_sign(issuer, host):
            raise InputError(f"the authority was not made for {host}: {mend}")
    key = ec.generate_private_key(ec.SECP256R1())
    names = [x509.DNSName(h) if isinstance(h, str) else x509.IPAddress(h) for h in hosts]
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    until = min(now + SERVER_LIFE, issuer.not_valid_after_utc)
    builder = (
        _builder(_name("vitalward daemon"), key, now, until, is_authority=False)
        .issuer_name(issuer.subject)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(signer, critical=False)
    )
    return Credential(builder.sign(authority.key, hashes.SHA256()), key)


def _may_sign(authority: x509.Certificate, host: Host) -> bool:
    permitted = [
        subtree.value
        for extension in authority.extensions
        if isinstance(extension.value, x509.NameConstraints)
        for subtree in extension.value.permitted_subtrees or ()
    ]
    if isinstance(host, str):
        return any(f".{host}".endswith(f".{name}") for name in permitted if isinstance(name, str))
    return any(host in network for network in permitted if not isinstance(network, str))


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    now: datetime,
    until: datetime,
    *,
    is_authority: bool,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    constraints = x509.BasicConstraints(is_authority, 0 if is_authority else None)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATED)
        .not_valid_after(until)
        .add_extension(constraints, critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
