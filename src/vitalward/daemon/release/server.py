"""A FHIR server, as the one request that is made of it."""

import asyncio
import os
import re
import ssl
import time
from typing import Literal

import aiohttp
import msgspec

from vitalward.errors import InputError
from vitalward.settings.fhir import Fhir

TOKEN_VARIABLE = "VITALWARD_FHIR_TOKEN"
PATIENCE_S = 60.0

_FHIR_JSON = "application/fhir+json"
_HEADERS = {"Content-Type": _FHIR_JSON, "Accept": _FHIR_JSON, "Prefer": "return=minimal"}
# These are about the bundle. Any other failure would be the same for every bundle.
_REFUSALS = {400, 409, 410, 412, 413, 422, 500}
_HINTS = {
    401: "check the token",
    403: "check what the token may write",
    404: "check the url",
    405: "check the url, and let the server create a resource by update, under our id",
    429: "it limits how fast we may write",
}
# A server that asks for a longer wait is asked again after this long.
_LONGEST_WAIT_S = 300
_SPARE_BYTES = 2**20
_LONGEST_REASON = 300


class Unreachable(Exception):
    """The bundle may or may not be stored. The text holds no secret and nothing of a patient."""


class Refused(Exception):
    """The server will not store this bundle. The text is its own, and may name a patient."""


class _Response(msgspec.Struct):
    status: str


class _Entry(msgspec.Struct):
    response: _Response


class _Answer(msgspec.Struct):
    type: Literal["transaction-response"]
    entry: list[_Entry]


class _Issue(msgspec.Struct):
    code: str = ""
    diagnostics: str = ""


class _Outcome(msgspec.Struct):
    issue: list[_Issue]


class Server:
    """Making one checks the token and the certificate that the settings name."""

    def __init__(self, url: str, settings: Fhir) -> None:
        self._url, self._token_file = url, settings.token_file
        self._busy, self._busy_until_s = "", 0.0
        self._authorization()
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise InputError(
                f"{settings.ca_file}: {error.strerror}; `fhir.ca_file` needs a PEM certificate"
            ) from None

    def _authorization(self) -> dict[str, str]:
        """Read anew for each request, so that a token can be replaced before it expires."""
        source, token = self._token_file or TOKEN_VARIABLE, os.environ.get(TOKEN_VARIABLE, "")
        if self._token_file:
            try:
                token = self._token_file.read_text("utf-8-sig", "replace")
            except OSError as error:
                raise InputError(f"{source}: {error.strerror}; check `fhir.token_file`") from None
        elif not token:
            return {}
        if not (found := re.fullmatch(r"\s*(?:Bearer +)?([!-~]+)\s*", token)):
            raise InputError(f"{source}: is not a token; give it the token alone, on one line")
        return {"Authorization": f"Bearer {found[1]}"}

    async def transact(self, session: aiohttp.ClientSession, bundle: bytes, entries: int) -> None:
        """Returns only if the server says that it stored every entry."""
        if time.monotonic() < self._busy_until_s:
            raise Unreachable(self._busy)
        status, text, wait = await self._post(session, bundle)
        if status in _REFUSALS:
            raise Refused(f"HTTP {status}{_reason(text)}")
        if 300 <= status < 400:
            raise Unreachable(f"HTTP {status}: redirects are not followed, so give the final url")
        if status != 200:
            problem = f"HTTP {status}: {_HINTS.get(status, 'it is not taking bundles')}"
            if status in (429, 503) and re.fullmatch(r"[0-9]{1,9}", wait):
                self._busy = problem
                self._busy_until_s = time.monotonic() + min(int(wait), _LONGEST_WAIT_S)
            raise Unreachable(problem)
        try:
            answer = msgspec.json.decode(text, type=_Answer)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise Unreachable("its answer is not that of a FHIR server: check the url") from None
        if sum(entry.response.status.startswith("2") for entry in answer.entry) != entries:
            raise Refused("HTTP 200, but not every entry was stored")

    async def _post(self, session: aiohttp.ClientSession, bundle: bytes) -> tuple[int, bytes, str]:
        """The answer's status, body and Retry-After."""
        try:
            headers = _HEADERS | self._authorization()
            async with (
                asyncio.timeout(PATIENCE_S),
                session.post(
                    self._url, data=bundle, headers=headers, ssl=self._tls, allow_redirects=False
                ) as answer,
            ):
                # A server may send back what it was sent, laid out with more space.
                text = bytearray()
                async for chunk in answer.content.iter_chunked(2**16):
                    text += chunk
                    if len(text) > 4 * len(bundle) + _SPARE_BYTES:
                        raise Unreachable("its answer is too long: check the url")
                return answer.status, bytes(text), answer.headers.get("Retry-After", "")
        except InputError as error:
            raise Unreachable(str(error)) from None
        except TimeoutError:
            raise Unreachable(f"no answer in {PATIENCE_S:g} s") from None
        except aiohttp.ClientConnectorCertificateError:
            raise Unreachable("its certificate is not trusted: check `fhir.ca_file`") from None
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"the connection failed ({type(error).__name__})") from None


def _reason(text: bytes) -> str:
    try:
        issues = msgspec.json.decode(text, type=_Outcome).issue
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return ""
    said = "; ".join(issue.diagnostics or issue.code for issue in issues)
    return f": {' '.join(said[:_LONGEST_REASON].split())}"
