"""What every part of the API shares: who is calling, their input, and JSON answers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
from aiohttp import web

from vitalward.errors import InputError
from vitalward.signals.times import format_time, parse_time
from vitalward.store.accounts import User

if TYPE_CHECKING:
    from vitalward.daemon.handling.desk import Handling
    from vitalward.daemon.service import Daemon
    from vitalward.daemon.ward import Ward

Json = dict[str, Any]
Shape = TypeVar("Shape", bound="Input")

STARTING = "monitoring has not started yet; try again in a moment"
_FIELD = re.compile(r"(?:field `|at `\$\.)([^`\[]+)")


class Login(NamedTuple):
    """`secret` is the session's if the login `is_session`, and else the user's token."""

    user: User
    secret: str
    is_session: bool


DAEMON: "web.AppKey[Daemon]" = web.AppKey("daemon")
LOGIN = web.RequestKey("login", Login)


class Refused(Exception):
    """An answer other than success. `field` is the part of the request to mend."""

    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.status, self.field = status, field


class Input(msgspec.Struct, forbid_unknown_fields=True):
    """A query or a body. A misspelt field is refused, since it would silently do nothing."""


def answer(content: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(content)
    return web.Response(body=body, status=status, content_type="application/json")


@contextmanager
def blaming(field: str | None = None) -> Iterator[None]:
    """Turn bad input into a 400 that names its field."""
    try:
        yield
    except InputError as error:
        raise Refused(400, str(error).removeprefix(f"{field}: "), field) from None
    except msgspec.ValidationError as error:
        named = _FIELD.search(str(error))
        message = str(error).partition(" - at `")[0][:200]
        raise Refused(400, message, named[1][:80] if named else "body") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Refused(400, "it is not JSON; send an object in UTF-8", "body") from None


def query(request: web.Request, shape: type[Shape]) -> Shape:
    with blaming():
        return msgspec.convert(dict(request.query), shape, strict=False)


async def body(request: web.Request, shape: type[Shape]) -> Shape:
    content = await request.read()
    with blaming():
        return msgspec.json.decode(content.strip() or b"{}", type=shape)


def time_in(field: str, text: str | None, default_ns: int) -> int:
    with blaming(field):
        return default_ns if text is None else parse_time(text)


def time_out(time_ns: int | None) -> str | None:
    return None if time_ns is None else format_time(time_ns)


def ward_of(request: web.Request) -> "Ward":
    if ward := request.app[DAEMON].ward:
        return ward
    raise Refused(503, STARTING)


@contextmanager
def acting(request: web.Request) -> Iterator[tuple["Handling", str]]:
    """Alarm handling, and who is acting. Its refusals start with the field that they are about."""
    ward_of(request)
    try:
        yield request.app[DAEMON].handling, request[LOGIN].user.name
    except InputError as error:
        field, _, cause = str(error).partition(": ")
        is_absent = field in request.match_info and cause.startswith("there is no")
        raise Refused(404 if is_absent else 400, cause, field) from None
    except ConnectionError as error:
        raise Refused(503, str(error)) from None


def patient_of(request: web.Request) -> str:
    patient = request.match_info["patient"]
    if patient not in ward_of(request).pipeline.slots:
        raise Refused(404, f"nothing has been heard from {patient[:80]!r}", "patient")
    return patient
