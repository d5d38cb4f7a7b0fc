"""HTTP requests to a receiver whose address is a secret."""

import os
import ssl

import aiohttp
import msgspec
from yarl import URL

from vitalward.daemon.notifiers.notifier import Undelivered
from vitalward.errors import InputError
from vitalward.settings.addresses import is_loopback
from vitalward.settings.notifications import Receiver, Secret, reveal

# Bad request, too large, unsupported type and unprocessable: asking again will not help.
_REJECTIONS = (400, 413, 415, 422)


def check_encrypted(host: str, is_encrypted: bool, receiver: Receiver, scheme: str) -> None:
    if not (is_encrypted or is_loopback(host) or receiver.unencrypted):
        raise InputError(
            f"the address would carry patients' data or secrets over a network unencrypted; use "
            f"{scheme}, or set `unencrypted: true` if something else protects it"
        )


class Address:
    """It follows no redirect, since that would hand secrets and patients' data to another host."""

    def __init__(self, url: str | Secret, receiver: Receiver) -> None:
        text = reveal(url)
        try:
            self.url = URL(text)
        except ValueError:
            self.url = URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise InputError("the address is not a URL; write one like https://HOST/PATH")
        check_encrypted(self.url.host, self.url.scheme == "https", receiver, "https://")
        self._headers = {"User-Agent": "vitalward"}
        if receiver.token is not None:
            if self.url.user or self.url.password:
                raise InputError("there is a token and a password in the address; keep one")
            self._headers["Authorization"] = f"Bearer {reveal(receiver.token)}"
        try:
            self._tls = receiver.ca_file and ssl.create_default_context(cafile=receiver.ca_file)
        except OSError as error:
            raise InputError(f"{receiver.ca_file}: {error.strerror}; name a PEM file") from None
        self._timeout_s = receiver.timeout_s
        self._session: aiohttp.ClientSession | None = None

    async def request(self, body: object = None) -> str:
        """POST JSON, or without a body GET. Gives the answer's Date, and never reads its body."""
        self._session = self._session or aiohttp.ClientSession(
            headers=self._headers,
            timeout=aiohttp.ClientTimeout(self._timeout_s),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                self.url,
                data=None if body is None else msgspec.json.encode(body),
                headers=None if body is None else {"Content-Type": "application/json"},
                allow_redirects=False,
                ssl=self._tls or True,
            ) as answer:
                status, date = answer.status, answer.headers.get("Date", "")
        except TimeoutError:
            raise Undelivered(f"no answer in {self._timeout_s:g} s") from None
        except aiohttp.ClientSSLError:
            raise Undelivered("TLS failed: check the certificate and ca_file") from None
        except aiohttp.ClientConnectorError as error:
            number = error.os_error.errno or 0  # a failed lookup has a negative one
            cause = os.strerror(number) if number > 0 else "the host was not found"
            raise Undelivered(f"cannot connect: {cause}") from None
        except aiohttp.ClientError as error:
            raise Undelivered(f"the connection failed ({type(error).__name__})") from None
        if 300 <= status < 400:
            raise Undelivered(f"HTTP {status}: redirects are not followed, so give the new address")
        if not 200 <= status < 300:
            raise Undelivered(f"HTTP {status}", rejected=status in _REJECTIONS)
        return date

    async def close(self) -> None:
        if self._session:
            await self._session.close()
