"""Checks of an installation. They change nothing, and contact only what the settings name."""

import asyncio
import ctypes
import errno
import http.client
import os
import shutil
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

import aiomqtt
from cryptography import x509
from sqlalchemy import func, inspect, select
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.conditions import DISK_WARNING
from vitalward.daemon.future import TOLERANCE_NS
from vitalward.daemon.listening import broker_addresses
from vitalward.daemon.mqtt.broker import mend_for
from vitalward.daemon.mqtt.link import Link
from vitalward.daemon.notifiers import make_notifiers
from vitalward.daemon.release import Release
from vitalward.daemon.service import Daemon
from vitalward.errors import InputError
from vitalward.sensor.address import Address
from vitalward.settings import Policy, Settings
from vitalward.settings.files import parse_address
from vitalward.signals.times import format_duration, to_ns
from vitalward.store import alerts, keys, schema
from vitalward.store.database import FILE_NAME, Database, address_in, cause, server_at
from vitalward.store.operations import erasure
from vitalward.store.operations.copying import MOVED_NAME
from vitalward.store.operations.files import MB

Result = Literal["ok", "warning", "failed"]
Said = Iterator[tuple[Result, str]]

RENEW_BEFORE = timedelta(days=30)
_PATIENCE_S = 10
# ntp_adjtime(2) returns this while nothing keeps the clock right.
_TIME_ERROR = 5


class Finding(NamedTuple):
    check: str
    result: Result
    detail: str


def examine(settings: Settings, policy: Policy) -> Iterator[Finding]:
    checks: dict[str, Callable[[Settings], Said]] = {
        "settings": lambda own: _settings(own, policy),
        "notifications": _notifications,
        "certificates": _certificates,
        "disk": _disk,
        "store": _store,
        "clock": _clock,
        "broker": _broker,
        "daemon": _daemon,
    }
    for name, check in checks.items():
        try:
            yield from (Finding(name, *said) for said in check(settings))
        except InputError as error:
            yield Finding(name, "failed", str(error))
        except DBAPIError as error:
            yield Finding(name, "failed", f"the database: {cause(error)}")
        except OSError as error:
            yield Finding(name, "failed", f"{error.filename or name}: {error.strerror}")


def _settings(settings: Settings, policy: Policy) -> Said:
    """A daemon checks its addresses and secrets as it is made, before it opens anything."""
    Release(Daemon(settings, policy, lambda: policy))
    for site in settings.nightscout:
        site.token(), site.secret()
    yield "ok", f"{len(policy.rule_set.rules)} rules"


def _notifications(settings: Settings) -> Said:
    notifiers, heartbeat = make_notifiers(settings.notifications)
    if notifiers:
        yield "ok", "`vitalward notify test` tries the channels"
    else:
        yield "warning", "there is no channel: only a dashboard or MQTT subscriber hears an alarm"
    if not heartbeat:
        yield "warning", "there is no heartbeat: nobody is told if this machine dies"


def _certificates(settings: Settings) -> Said:
    channels = [*settings.notifications.channels.values(), settings.notifications.heartbeat]
    trusting = [*channels, *settings.nightscout, settings.fhir, settings.cluster]
    authorities = [settings.broker_ca_file, *(one.ca_file for one in trusting if one)]
    if settings.tls:
        yield _validity(settings.tls.certificate, _read_certificates(settings.tls.certificate)[0])
        if settings.tls.key.stat().st_mode & 0o007:
            yield "failed", f"{settings.tls.key}: every account has access to it; run chmod 600"
    for path in dict.fromkeys(filter(None, authorities)):
        # A bundle is of use for as long as any authority in it is.
        yield _validity(path, max(_read_certificates(path), key=lambda c: c.not_valid_after_utc))
    if not settings.tls and not any(authorities):
        yield "ok", "the settings name none"


def _read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise InputError(f"{path}: holds no certificate in PEM") from None


def _validity(path: Path, certificate: x509.Certificate) -> tuple[Result, str]:
    now, until = datetime.now(UTC), certificate.not_valid_after_utc
    if now < certificate.not_valid_before_utc:
        return "failed", f"{path}: is not valid yet; check the clock"
    if now > until:
        return "failed", f"{path}: expired on {until:%Y-%m-%d}; renew it"
    if now > until - RENEW_BEFORE:
        return "warning", f"{path}: expires on {until:%Y-%m-%d}; renew it"
    return "ok", f"{path}: is valid until {until:%Y-%m-%d}"


def _disk(settings: Settings) -> Said:
    data_dir = settings.data_dir.absolute()
    folder = next(one for one in (data_dir, *data_dir.parents) if one.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        yield "failed", f"{folder}: is not a folder that this account can write to"
    elif folder == data_dir and folder.stat().st_mode & 0o007:
        yield "warning", f"{folder}: every account can look into it; run chmod 700"
    free_mb, reserve_mb = shutil.disk_usage(folder).free // MB, settings.disk_reserve_mb
    result: Result = "failed" if free_mb < DISK_WARNING * reserve_mb else "ok"
    yield result, f"{free_mb:,} MB is free, and monitoring stops at {reserve_mb:,} MB"


def _open(settings: Settings) -> Database | None:
    data_dir = settings.data_dir
    url, has_file = address_in(data_dir), (data_dir / FILE_NAME).exists()
    if settings.database and has_file and not url:
        raise InputError(f"{data_dir}: holds a SQLite store, so `database` needs `vitalward move`")
    if url := settings.database or url:
        engine = server_at(url).engine()
        try:
            if not inspect(engine).has_table(schema.store_format.name):
                return None
        finally:
            engine.dispose()
    return Database(data_dir, url=url) if url or has_file else None


def _store(settings: Settings) -> Said:
    if (database := _open(settings)) is None:
        yield "ok", "there is none yet; `vitalward run` makes it"
        return
    with database, database.read() as connection:
        yield "ok", f"{database}: has format {schema.FORMAT_VERSION}"
        if waiting := erasure.asked(connection):
            yield "warning", f"{len(waiting)} erasures have yet to be carried out"
        if (moved := settings.data_dir / MOVED_NAME).exists():
            yield "warning", f"{moved}: is left from the move, and holds patients' data; delete it"
        if connection.execute(select(schema.access.key_files)).first():
            path = settings.key_file or settings.data_dir / keys.DEFAULT_KEY_FILE
            keys.open_key_file(connection, settings.data_dir, path)
            yield "ok", f"{path}: is this store's key file"


def _clock(settings: Settings) -> Said:
    # A struct timex of zeros only asks.
    ask = ctypes.CDLL(None).ntp_adjtime if sys.platform == "linux" else lambda _: -1
    if (state := ask(ctypes.create_string_buffer(512))) < 0:
        yield "warning", "cannot tell whether it is synchronised"
    elif state == _TIME_ERROR:
        yield "warning", "is not synchronised; turn on NTP, as with `timedatectl set-ntp true`"
    else:
        yield "ok", "is synchronised"
    try:
        database = _open(settings)
    except (InputError, DBAPIError):  # the store's check says why
        return
    if database is None:
        return
    with database, database.read() as connection:
        newest_ns = connection.scalar(select(func.max(schema.streams.c.end_ns))) or 0
        # A frame may be stored up to the tolerance ahead of its time.
        if (lag_ns := newest_ns - time.time_ns()) > 2 * TOLERANCE_NS:
            yield "failed", f"is {format_duration(lag_ns)} behind the newest stored sample"
        if database.server:
            theirs_ns = to_ns(connection.exec_driver_sql("SELECT clock_timestamp()").scalar_one())
            if (gap_ns := abs(theirs_ns - time.time_ns())) > TOLERANCE_NS / 10:
                yield "failed", f"differs from PostgreSQL's by {format_duration(gap_ns)}"
        active = alerts.active(connection)
        if off := {one.patient for one in active if one.rule in ("ClockAhead", "ClockBehind")}:
            yield "warning", f"differs from the devices' of {len(off)} patients"


def _broker(settings: Settings) -> Said:
    """Under a name of its own, since the daemon's would take its session away."""
    if not settings.broker:
        yield "ok", f"none: devices connect to the daemon, at {settings.listen}"
        return

    async def log_in(address: Address) -> None:
        link = Link(address, f"{settings.broker_client_id}-doctor")
        try:
            async with link:
                pass
        finally:
            link.abandon()

    for address in broker_addresses(settings):
        try:
            asyncio.run(log_in(address))
        except aiomqtt.MqttError as error:
            mend = mend_for(error, "its topics") or "check that it runs there"
            yield "failed", f"{address}: {error}: {mend}"
        else:
            yield "ok", f"{address}: accepts the login"


def _daemon(settings: Settings) -> Said:
    if (answer := _readiness(settings)) is None:
        for key in ("http",) if settings.broker else ("http", "listen"):
            _try_listening(key, getattr(settings, key))
        yield "warning", "is not running; its addresses are free"
    elif answer == "ready":
        yield "ok", "is monitoring"
    elif answer.startswith("Monitoring"):
        yield "failed", answer
    else:
        yield "failed", f"something else answers at {settings.http}; stop it, or choose another"


def _readiness(settings: Settings) -> str | None:
    host, port = parse_address(settings.http)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    # Nothing secret is asked or sent, and the certificate is for the name that clients use.
    server = (
        http.client.HTTPSConnection(
            host, port, timeout=_PATIENCE_S, context=ssl._create_unverified_context()
        )
        if settings.tls
        else http.client.HTTPConnection(host, port, timeout=_PATIENCE_S)
    )
    try:
        server.request("GET", "/-/ready")
        return server.getresponse().read(300).decode(errors="replace").strip()
    except TimeoutError:
        return f"Monitoring may have stopped: {settings.http} gives no answer in {_PATIENCE_S} s"
    except (OSError, http.client.HTTPException):
        return None
    finally:
        server.close()


def _try_listening(key: str, address: str) -> None:
    host, port = parse_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        why = "is taken" if error.errno == errno.EADDRINUSE else "is not one that we can use"
        raise InputError(f"{key} {address} {why}; choose another") from None
