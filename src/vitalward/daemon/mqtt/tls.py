"""The server's side of TLS, in memory.

asyncio's own layer gives every connection a 256 KiB buffer and hides it until its handshake ends.
Thousands of devices cannot afford the first, and the bound on half-open connections needs to see.
"""

import ssl
from contextlib import suppress

_RECORD_BYTES = 16 * 1024


class TlsLayer:
    def __init__(self, context: ssl.SSLContext) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def decrypt(self, data: bytes) -> bytes:
        """The plain bytes that `data` completes. Raises ssl.SSLError if it is not TLS."""
        self._incoming.write(data)
        records = []
        with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            while record := self._session.read(_RECORD_BYTES):
                records.append(record)
        return b"".join(records)

    def encrypt(self, data: bytes) -> bytes:
        """What to send: anything the handshake owes the peer, then `data`."""
        if data:
            with suppress(ssl.SSLError):  # the peer has closed the session
                self._session.write(data)
        return self._outgoing.read()
