"""Who may ask what. Every path under /api/ is closed unless this module opens it."""

import time

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.web.calls import DAEMON, LOGIN, Login, Refused, answer
from vitalward.settings.addresses import is_loopback
from vitalward.store import accounts, sessions
from vitalward.store.accounts import ROLES, Role

# These hold no patient data, or check their own callers.
_UNGUARDED = "/metrics", "/-/", "/api/v1/"
_FOR_ADMINS = "/api/users", "/api/devices"
SESSION_PATH = "/api/session"

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    is_file = isinstance(response, web.FileResponse)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    response.headers.setdefault(hdrs.CACHE_CONTROL, "no-cache" if is_file else "no-store")
    if response.status == 401:
        response.headers.setdefault(hdrs.WWW_AUTHENTICATE, "Bearer")


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    # Judge by the route that will answer, which no spelling of the path can disguise.
    resource = request.match_info.route.resource
    path = resource.canonical if resource else request.path
    secrets = _secrets(request) if path.startswith("/api/") else []
    try:
        if secrets:
            check_failures(request, *secrets)
        response = await _answer(request, handler, path)
    except Refused as refusal:
        response = answer({"error": str(refusal), "field": refusal.field}, refusal.status)
    except DBAPIError:
        # The caller is not known to have a login, and libpq's words name the server.
        problem = request.app[DAEMON].problem or "the store is failing"
        response = answer({"error": problem, "field": None}, 503)
    if response.status == 401 and secrets:
        request.app[DAEMON].logins.failed(request.remote or "", *secrets)
    return response


def check_failures(request: web.Request, *secrets: str) -> None:
    if not request.app[DAEMON].logins.may_try(request.remote or "", *secrets):
        raise Refused(429, "too many logins from this address have failed; wait a minute")


def _secrets(request: web.Request) -> list[str]:
    """All that the headers offer as a login: a token, a session or an uploader's secret."""
    offered = (
        request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")[2].strip(),
        request.headers.get("api-secret", "").lower(),
        # A stale cookie must not stand in the way of a new login.
        "" if _is_logging_in(request) else request.cookies.get(cookie_name(request), ""),
    )
    return [secret for secret in offered if secret]


def _is_logging_in(request: web.Request) -> bool:
    return (request.method, request.path) == (hdrs.METH_POST, SESSION_PATH)


async def _answer(request: web.Request, handler: Handler, path: str) -> web.StreamResponse:
    if path.startswith(_UNGUARDED):
        return await handler(request)
    try:
        _check_host(request)
        if path.startswith("/api/"):
            _check_origin(request)
            if (request.method, path) != (hdrs.METH_POST, SESSION_PATH):
                _check_login(request, _least_role(request.method, path))
        return await handler(request)
    except web.HTTPClientError as error:
        return answer({"error": error.reason.lower(), "field": None}, error.status)


def is_secure(request: web.Request) -> bool:
    settings = request.app[DAEMON].settings
    return settings.tls is not None or settings.tls_by_proxy


def cookie_name(request: web.Request) -> str:
    """Browsers share cookies between ports, and two daemons must not log each other out."""
    port = request.host.rpartition(":")[2]
    return f"vitalward_{port}" if port.isascii() and port.isdecimal() else "vitalward"


def login_of(request: web.Request) -> Login | None:
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    is_session = scheme.lower() != "bearer"
    secret = request.cookies.get(cookie_name(request), "") if is_session else token.strip()
    if not secret:
        return None
    # One row by its key. On the loop, it cannot queue behind a slow query.
    with request.app[DAEMON].storage.database.read() as connection:
        if is_session:
            user = sessions.user_of(connection, secret, time.time_ns())
        else:
            user = accounts.user_with(connection, secret)
    return Login(user, secret, is_session) if user else None


def _names_loopback(request: web.Request) -> bool:
    try:
        return is_loopback(request.url.host or "")
    except ValueError:
        return False


def _check_host(request: web.Request) -> None:
    """Stops DNS rebinding. Under TLS the certificate does, since no other name can present it."""
    if is_secure(request) or _names_loopback(request):
        return
    raise Refused(403, "without TLS, this daemon answers only to localhost or 127.0.0.1", "Host")


def _check_origin(request: web.Request) -> None:
    """Beyond loopback, anyone on the network can serve a plain page under the daemon's name."""
    schemes = ["https"] * is_secure(request) + ["http"] * _names_loopback(request)
    own = [None, *(f"{scheme}://{request.host}" for scheme in schemes)]
    site = request.headers.get("Sec-Fetch-Site", "none")
    if request.headers.get(hdrs.ORIGIN) not in own or site not in ("same-origin", "none"):
        raise Refused(403, "pages from elsewhere are refused; a proxy must pass Host on", "Origin")


def _least_role(method: str, path: str) -> Role:
    if path.startswith(_FOR_ADMINS):
        return "admin"
    is_look = method in (hdrs.METH_GET, hdrs.METH_HEAD)
    return "viewer" if is_look or path == SESSION_PATH else "clinician"


def _check_login(request: web.Request, least: Role) -> None:
    if (login := login_of(request)) is None:
        raise Refused(401, "log in, or send `Bearer TOKEN` from `user add`", "Authorization")
    if ROLES.index(login.user.role) < ROLES.index(least):
        raise Refused(403, f"this needs the role {least}, and yours is {login.user.role}")
    request[LOGIN] = login
