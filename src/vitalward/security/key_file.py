"""The daemon's own key. It lives apart from the database, so a copy of that gives no secret."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from vitalward.errors import InputError
from vitalward.security.keys import KEY_BYTES, derive, fields

_VERSION = b"\x01"
_NONCE_BYTES = 12
_MAX_FILE_BYTES = 4_096

Shape = TypeVar("Shape")


class _Stored(msgspec.Struct):
    version: Literal[1]
    key: Annotated[bytes, msgspec.Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]


def write_whole(path: Path, content: bytes, *, mode: int = 0o600, replace: bool = True) -> None:
    """Write a file that is never seen in part or with wider rights, and survives a power cut.

    Without `replace`, a file that is already there stays.
    """
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                os.fchmod(file.fileno(), mode)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            (os.replace if replace else os.link)(draft, path)
        parent = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(parent)
        finally:
            os.close(parent)
    except OSError as error:
        if replace or not path.exists():
            raise InputError(f"{path}: cannot be written ({error.strerror})") from None


def read_private(path: Path, shape: type[Shape], mend: str) -> Shape:
    """A key file, which only its owner may have access to."""
    try:
        with path.open("rb") as file:
            mode, text = os.fstat(file.fileno()).st_mode, file.read(_MAX_FILE_BYTES)
        stored = msgspec.json.decode(text.decode("utf-8-sig"), type=shape)
    except OSError as error:
        raise InputError(
            f"{path}: the key file cannot be read ({error.strerror}): {mend}"
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InputError(f"{path}: not a key file of version 1 in UTF-8: {mend}") from None
    if mode & 0o077:
        raise InputError(f"{path}: others have access to the key file: run chmod 600 on it")
    return stored


class KeyFile:
    """Encrypts stored secrets, and gives the audit chain its keys."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cipher = AESGCM(self.derive("stored secrets"))

    @classmethod
    def open(cls, path: Path, *, create: bool = False) -> Self:
        """Pass `create` only while nothing depends on the key: a new one cannot replace it."""
        if create and not path.exists():
            fresh = _Stored(1, secrets.token_bytes(KEY_BYTES))
            write_whole(path, msgspec.json.encode(fresh) + b"\n", replace=False)
        mend = "check the path and its owner, or restore it from a backup"
        return cls(read_private(path, _Stored, mend).key)

    def derive(self, purpose: str) -> bytes:
        return derive(self._key, "vitalward 1 key file", purpose)

    def encrypt(self, secret: bytes, *owner: bytes | str) -> bytes:
        """`owner` says whose secret it is, so that it cannot be moved to another row."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return _VERSION + nonce + self._cipher.encrypt(nonce, secret, _VERSION + fields(*owner))

    def decrypt(self, stored: bytes, *owner: bytes | str) -> bytes:
        version, nonce, body = stored[:1], stored[1 : 1 + _NONCE_BYTES], stored[1 + _NONCE_BYTES :]
        try:
            return self._cipher.decrypt(nonce, body, version + fields(*owner))
        except (InvalidTag, ValueError):
            raise InputError(
                "a stored secret was altered, or the key file is not this database's: "
                "restore the two from the same installation"
            ) from None
