"""Reading a range of time from a Nightscout site.

Its API has no page numbers and no list of changes. It gives the `count` newest documents that
match, so each next page asks for those no newer than the last one seen.
"""

import math
import ssl
from typing import Literal

import aiohttp

from vitalward.daemon.nightscout import documents
from vitalward.errors import InputError
from vitalward.settings.nightscout import NightscoutSite
from vitalward.signals.recordings.events import number
from vitalward.signals.recordings.nightscout import item_time_ns
from vitalward.signals.times import MILLISECOND, SECOND, format_time
from vitalward.store.accounts import api_secret_header
from vitalward.store.nightscout import Document

Collection = Literal["entries", "treatments"]

PAGE = 500
# A week of readings each minute, from two uploaders, is about 40 pages.
_MOST_PAGES = 100
_MOST_RANGE_BYTES = 8 * documents.MOST_BYTES
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class SiteError(Exception):
    """`reason` labels a metric. The message is ours: a library's may hold the address or token."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Site:
    """Raises InputError at once if the site's credential or `ca_file` cannot be read."""

    def __init__(self, settings: NightscoutSite) -> None:
        self._settings = settings
        self._credentials()
        self._tls: ssl.SSLContext | bool = True
        if settings.ca_file:
            try:
                self._tls = ssl.create_default_context(cafile=settings.ca_file)
            except OSError:
                raise InputError("ca_file cannot be read; name a PEM certificate") from None

    async def read(
        self, session: aiohttp.ClientSession, collection: Collection, start_ns: int, end_ns: int
    ) -> dict[str, Document]:
        """Every document from `start_ns` to `end_ns`, by id."""
        field = "date" if collection == "entries" else "created_at"
        start, newest, how = _bound(field, start_ns), _bound(field, end_ns), "lte"
        found: dict[str, Document] = {}
        size = 0
        for _ in range(_MOST_PAGES):
            query = {f"find[{field}][$gte]": start, f"find[{field}][${how}]": newest}
            body = await self._get(session, collection, query | {"count": str(PAGE)})
            page, known, size = _page(body), len(found), size + len(body)
            found |= {documents.identify(one, item_time_ns(one)): one for one in page}
            # A short page is no proof of the end, since a site may lower `count`.
            if len(found) > known:
                how = "lte"
            elif how == "lte" and len(page) > 1:
                how = "lt"  # step over a page that is all of one moment
            else:
                return found
            newest = _paging_bound(page[-1].get(field), field, how)
            if size > _MOST_RANGE_BYTES:
                break
        raise SiteError("oversized", "the site holds more for one week than any sensor makes")

    def _credentials(self) -> tuple[dict[str, str], dict[str, str]]:
        """Query parameters and headers. They are read each time, so that a file can be renewed."""
        token, secret = self._settings.token(), self._settings.secret()
        headers = {"api-secret": api_secret_header(secret)} if secret else {}
        return {"token": token} if token else {}, headers

    async def _get(
        self, session: aiohttp.ClientSession, collection: Collection, query: dict[str, str]
    ) -> bytes:
        try:
            token, headers = self._credentials()
            async with session.get(
                f"{self._settings.api_url}/{collection}.json",
                params=query | token,
                headers=headers,
                allow_redirects=False,
                ssl=self._tls,
                timeout=_TIMEOUT,
            ) as response:
                _check_status(response.status)
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > documents.MOST_BYTES:
                        raise SiteError("oversized", "the site's answer is over 4 MB")
                return bytes(body)
        except InputError as error:
            raise SiteError("login", str(error)) from None
        except aiohttp.ClientSSLError:
            raise SiteError("tls", "its certificate is not trusted; check url or ca_file") from None
        except (aiohttp.ClientError, OSError) as error:
            raise SiteError(
                "network", f"the site does not answer ({type(error).__name__})"
            ) from None


def _check_status(status: int) -> None:
    if status in (401, 403):
        raise SiteError("login", "the site refuses us; give a token with the role `readable`")
    if 300 <= status < 400:
        raise SiteError("redirect", "the site redirects, which is not followed; correct its url")
    if status != 200:
        raise SiteError("status", f"the site answers with status {status}")


def _page(body: bytes) -> list[Document]:
    try:
        if body.lstrip().startswith(b"["):
            return documents.decode(body)
    except ValueError:
        pass
    raise SiteError("malformed", "the answer is not Nightscout's; check its url")


def _bound(field: str, time_ns: int) -> str:
    """The site compares `created_at` as text, so it must be spelled as the site spells it."""
    if field == "date":
        return str(time_ns // MILLISECOND)
    return format_time(time_ns - time_ns % SECOND).replace("Z", ".000Z")


def _paging_bound(value: object, field: str, how: str) -> str:
    """A `date` may have a fraction, which the site drops from a query."""
    if field == "created_at" and isinstance(value, str):
        return value
    if field == "date" and (date := number(value)) is not None:
        return str(math.ceil(date) if how == "lte" else math.floor(date))
    raise SiteError("malformed", f"the site gives a document without its {field}")
