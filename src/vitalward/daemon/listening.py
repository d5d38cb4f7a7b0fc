"""The daemon's addresses, none of which may carry patients' data over a network unencrypted."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from aiohttp import web

from vitalward.errors import InputError
from vitalward.sensor.address import Address, parse_url
from vitalward.settings import Settings
from vitalward.settings.addresses import is_loopback
from vitalward.settings.files import parse_address


@asynccontextmanager
async def listen_http(app: web.Application, settings: Settings) -> AsyncIterator[str]:
    """Gives the URL that it listens at."""
    host, port = own_address(settings, "http")
    # A request's path can name a patient, so there is no access log.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=server_tls(settings)).start()
        except OSError as error:
            raise InputError(
                f"cannot listen for HTTP on {host}:{port} ({error.strerror}): "
                "stop what holds that address, or choose another with --http"
            ) from None
        yield own_url(settings, "http", host, runner.addresses[0][1])
    finally:
        await runner.cleanup()


def own_url(settings: Settings, scheme: str, host: str, port: int) -> str:
    return f"{scheme}{'s' if settings.tls else ''}://{f'[{host}]' if ':' in host else host}:{port}"


def own_address(settings: Settings, key: str) -> tuple[str, int]:
    """Of `listen` or `http`."""
    host, port = parse_address(getattr(settings, key))
    if not (is_loopback(host) or settings.tls or settings.tls_by_proxy):
        raise InputError(
            f"{key} {host}:{port} would carry patients' data over a network unencrypted: set "
            "`tls` in the settings, or `tls_by_proxy: true` if a proxy in front provides it"
        )
    return host, port


def broker_addresses(settings: Settings) -> list[Address]:
    """The broker's, and then those of its cluster's other nodes."""
    first = parse_url(settings.broker or "", settings.broker_ca_file)
    others = map(parse_address, settings.cluster.other_nodes if settings.cluster else ())
    found = [first, *(replace(first, host=host, port=port) for host, port in others)]
    for address in found:
        if not (is_loopback(address.host) or address.tls or settings.tls_by_proxy):
            raise InputError(
                f"{address} would carry patients' data over a network unencrypted: use "
                "mqtts://, or set `tls_by_proxy: true` if a tunnel protects it"
            )
    return found


def server_tls(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls.certificate, settings.tls.key, password="")
    except OSError as error:
        raise InputError(
            f"{settings.tls.certificate}: {error.strerror}; `tls` needs a PEM certificate and its "
            "unencrypted key"
        ) from None
    return context
