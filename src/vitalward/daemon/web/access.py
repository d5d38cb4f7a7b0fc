"""Logging in and out, and the administration of users, devices and their keys."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from typing import Annotated

from aiohttp import web
from msgspec import Meta
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.web.calls import (
    DAEMON,
    LOGIN,
    Input,
    Json,
    Refused,
    acting,
    answer,
    blaming,
    body,
    time_out,
    ward_of,
)
from vitalward.daemon.web.guard import SESSION_PATH, check_failures, cookie_name, is_secure
from vitalward.errors import InputError
from vitalward.security.by_secret import qr_svg
from vitalward.security.channel import Method
from vitalward.signals.times import SECOND
from vitalward.store import accounts, keys, pairings, schema, sessions

routes = web.RouteTableDef()

_MOST_PAIRINGS = 50


class _Token(Input):
    token: str


class _NewUser(Input):
    name: str
    role: accounts.Role = "viewer"


class _NewDevice(Input):
    patient: str
    label: Annotated[str, Meta(max_length=200)] = ""


class _NewPairing(Input):
    signals: tuple[str, ...] = ()
    method: Method | None = None


def _session(request: web.Request, user: accounts.User, secret: str | None) -> web.Response:
    response = answer({"name": user.name, "role": user.role})
    if secret:
        response.set_cookie(
            cookie_name(request),
            secret,
            max_age=sessions.IDLE_NS // SECOND,
            httponly=True,
            samesite="Strict",
            secure=is_secure(request),
        )
    return response


@routes.post(SESSION_PATH)
async def log_in(request: web.Request) -> web.Response:
    storage, token = request.app[DAEMON].storage, (await body(request, _Token)).token.strip()
    check_failures(request, token)
    with storage.database.read() as connection:
        user = accounts.user_with(connection, token)
    if user is None:
        request.app[DAEMON].logins.failed(request.remote or "", token)
        raise Refused(401, "it is wrong or revoked; ask an admin for a new one", "token")
    secret = await storage.write(lambda c: sessions.begin(c, token, time.time_ns()))
    return _session(request, user, secret)


@routes.get(SESSION_PATH)
async def who(request: web.Request) -> web.Response:
    user, secret, is_session = request[LOGIN]
    if is_session:
        with suppress(DBAPIError):  # a failing store must not keep the page from saying so
            await request.app[DAEMON].storage.write(
                lambda c: sessions.renew(c, secret, time.time_ns())
            )
    return _session(request, user, secret if is_session else None)


@routes.delete(SESSION_PATH)
async def log_out(request: web.Request) -> web.Response:
    await request.app[DAEMON].storage.write(lambda c: sessions.end(c, request[LOGIN].secret))
    response = answer({})
    response.del_cookie(cookie_name(request))
    return response


def _who(request: web.Request) -> str:
    return request[LOGIN].user.name


def _account(account: accounts.User | accounts.Device) -> Json:
    return {
        name.removesuffix("_ns"): time_out(value) if name.endswith("_ns") else value
        for name, value in account._asdict().items()
    }


@routes.get("/api/users")
async def list_users(request: web.Request) -> web.Response:
    users = await request.app[DAEMON].storage.read(accounts.users)
    return answer({"users": list(map(_account, users))})


@routes.post("/api/users")
async def add_user(request: web.Request) -> web.Response:
    new = await body(request, _NewUser)
    with blaming("name"):
        user, token = await request.app[DAEMON].storage.write(
            lambda c: accounts.add_user(
                c, new.name.strip(), new.role, time.time_ns(), by=_who(request)
            )
        )
    return answer(_account(user) | {"token": token}, 201)


@routes.get("/api/devices")
async def list_devices(request: web.Request) -> web.Response:
    heard_ns = ward_of(request).devices_heard_ns

    def read(connection: Connection) -> list[Json]:
        held = defaultdict(list)
        for key in keys.find(connection, schema.access.keys.c.state != "retired"):
            held[key.device].append(key.as_json())
        return [
            _account(device)
            | {"last_seen": time_out(heard_ns.get(device.username)), "keys": held[device.username]}
            for device in accounts.devices(connection)
        ]

    return answer({"devices": await request.app[DAEMON].storage.read(read)})


@routes.get("/api/devices/pairings")
async def list_pairings(request: web.Request) -> web.Response:
    found = await request.app[DAEMON].storage.read(lambda c: pairings.find(c, most=_MOST_PAIRINGS))
    return answer({"pairings": [window.as_json() for window in found]})


@routes.post("/api/devices/{device}/pairing")
async def open_pairing(request: web.Request) -> web.Response:
    new, key_file = await body(request, _NewPairing), ward_of(request).keyring.key_file
    if key_file is None:
        raise Refused(503, "the key file cannot be opened; the daemon's log says why")
    with acting(request) as (_, who):
        asking = key_file, who, request.match_info["device"], time.time_ns()
        window, code = await request.app[DAEMON].storage.write(
            lambda c: pairings.ask(c, *asking, signals=new.signals, method=new.method)
        )
    qr = code and await asyncio.to_thread(qr_svg, code)
    return answer(window.as_json() | {"code": code, "qr": qr}, 201)


@routes.delete("/api/devices/{device}/pairing")
async def cancel_pairing(request: web.Request) -> web.Response:
    cancelling = _who(request), request.match_info["device"], time.time_ns()
    await request.app[DAEMON].storage.write(lambda c: pairings.cancel(c, *cancelling))
    return answer({})


@routes.post("/api/devices")
async def add_device(request: web.Request) -> web.Response:
    new = await body(request, _NewDevice)
    with blaming("patient"):
        device, password = await request.app[DAEMON].storage.write(
            lambda c: accounts.add_device(
                c, new.patient.strip(), new.label, time.time_ns(), by=_who(request)
            )
        )
    return answer(_account(device) | {"password": password}, 201)


@routes.delete("/api/users/{name}")
@routes.delete("/api/devices/{username}")
async def revoke(request: web.Request) -> web.Response:
    ((field, name),) = request.match_info.items()
    change = accounts.revoke_user if field == "name" else accounts.revoke_device
    try:
        await request.app[DAEMON].storage.write(
            lambda c: change(c, name, time.time_ns(), by=_who(request))
        )
    except InputError as error:
        raise Refused(404, str(error), field) from None
    return answer({})
