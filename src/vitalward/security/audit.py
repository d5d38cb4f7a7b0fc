"""A chain of entries in which a change, a gap or a cut tail shows.

The chain itself holds salted hashes only. An entry's content and salt are stored beside it and can
be erased, after which its hash tells nothing.
"""

import secrets
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.constant_time import bytes_eq

from vitalward.errors import InputError
from vitalward.security.key_file import KeyFile
from vitalward.security.keys import digest, fields, mac

_SALT_BYTES = 16
_TAG_BYTES = 16
_FIRST_LINK = bytes(32)


class Entry(NamedTuple):
    """`number` counts from 1. `link` covers every entry so far.

    `tag` needs the key file, so whoever rewrites the later links still shows where they began, and
    cannot pass a deletion off as an erasure.
    """

    number: int
    digest: bytes
    link: bytes
    tag: bytes
    salt: bytes | None
    content: bytes | None


class Checkpoint(msgspec.Struct, frozen=True):
    """A signed statement that at `time_ns` the chain had `entries` entries and ended in `link`."""

    version: Literal[1]
    entries: int
    link: bytes
    time_ns: int
    signature: bytes

    def export(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    def is_signed_by(self, public_key: bytes) -> bool:
        statement = _statement(self.entries, self.link, self.time_ns)
        try:
            Ed25519PublicKey.from_public_bytes(public_key).verify(self.signature, statement)
        except InvalidSignature:
            return False
        return True


def read_checkpoint(exported: bytes, source: str) -> Checkpoint:
    """`source` names where the bytes came from, for the error."""
    try:
        return msgspec.json.decode(exported.decode("utf-8-sig"), type=Checkpoint)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{source}: not an audit checkpoint in UTF-8 ({error}): give the file as exported"
        ) from None


class Fault(NamedTuple):
    """`number` is the first entry that cannot be trusted, or a bad checkpoint's last."""

    kind: Literal["altered", "missing", "cut", "rewritten", "checkpoint"]
    number: int
    summary: str


class Verification(NamedTuple):
    """How many entries are sound, and of those how many are erased and how many signed."""

    entries: int
    erased: int
    signed: int
    fault: Fault | None


def _statement(entries: int, link: bytes, time_ns: int) -> bytes:
    return fields("vitalward 1 audit checkpoint", str(entries), link, str(time_ns))


def _digest(salt: bytes, content: bytes) -> bytes:
    return digest("vitalward 1 audit content", salt, content)


def _link(before: bytes, number: int, content_digest: bytes) -> bytes:
    return digest("vitalward 1 audit link", before, str(number), content_digest)


class AuditChain:
    """Makes and checks entries. It keeps none: the caller's transaction decides which is last."""

    def __init__(self, key_file: KeyFile) -> None:
        self._tag_key = key_file.derive("audit tags")
        self._signer = Ed25519PrivateKey.from_private_bytes(key_file.derive("audit checkpoints"))
        self.public_key = self._signer.public_key().public_bytes_raw()

    def append(self, last: Entry | None, content: bytes) -> Entry:
        number, before = (last.number + 1, last.link) if last else (1, _FIRST_LINK)
        salt = secrets.token_bytes(_SALT_BYTES)
        hashed = _digest(salt, content)
        link = _link(before, number, hashed)
        return Entry(number, hashed, link, self._tag(link, "kept"), salt, content)

    def erase(self, entry: Entry) -> Entry:
        """What to store in the entry's place. One that was tampered with stays at fault."""
        tag = self._tag(entry.link, "erased") if self._is_whole(entry) else b""
        return entry._replace(tag=tag, salt=None, content=None)

    def checkpoint(self, last: Entry | None, time_ns: int) -> Checkpoint:
        entries, link = (last.number, last.link) if last else (0, _FIRST_LINK)
        signature = self._signer.sign(_statement(entries, link, time_ns))
        return Checkpoint(1, entries, link, time_ns, signature)

    def verify(self, entries: Iterable[Entry], checkpoints: Iterable[Checkpoint]) -> Verification:
        """Check entries, in the order of their numbers, against stored and exported checkpoints.

        Only an exported one shows a tail that was cut together with its stored checkpoints.
        """
        links: dict[int, set[bytes]] = {}
        fault = None
        for point in checkpoints:
            if point.is_signed_by(self.public_key):
                links.setdefault(point.entries, set()).add(point.link)
            elif fault is None:
                summary = f"the checkpoint at entry {point.entries} is not signed by this key file"
                fault = Fault("checkpoint", point.entries, summary)

        count = erased = signed = 0
        link = _FIRST_LINK
        for entry in entries:
            number, link = count + 1, _link(link, count + 1, entry.digest)
            if entry.number > number:
                fault = Fault("missing", number, f"entry {number} is missing")
            elif entry.number < number or entry.link != link or not self._is_whole(entry):
                doubt = ", or the key file is not this chain's" if number == 1 else ""
                fault = Fault("altered", number, f"entry {number} was altered{doubt}")
            elif links.get(number, {link}) != {link}:
                summary = f"entries {signed + 1} to {number} are not those that a checkpoint signed"
                fault = Fault("rewritten", signed + 1, summary)
            else:
                count, erased = number, erased + (entry.content is None)
                signed = number if number in links else signed
                continue
            return Verification(count, erased, signed, fault)
        if (promised := max(links, default=0)) > count:
            summary = f"entry {count + 1} is missing: a checkpoint signed {promised} entries"
            fault = Fault("cut", count + 1, summary)
        return Verification(count, erased, signed, fault)

    def _tag(self, link: bytes, state: str) -> bytes:
        return mac(self._tag_key, state, link)[:_TAG_BYTES]

    def _is_whole(self, entry: Entry) -> bool:
        if entry.salt is None or entry.content is None:
            is_blank = entry.salt is None and entry.content is None
            return is_blank and bytes_eq(entry.tag, self._tag(entry.link, "erased"))
        is_same = entry.digest == _digest(entry.salt, entry.content)
        return is_same and bytes_eq(entry.tag, self._tag(entry.link, "kept"))
