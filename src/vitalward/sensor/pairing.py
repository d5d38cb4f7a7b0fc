"""A sensor's key: where it is kept, how it is first got, and how it is renewed."""

import asyncio
import base64
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from vitalward.errors import InputError
from vitalward.security.attempt import Attempt
from vitalward.security.by_secret import ByRenewal, BySecret
from vitalward.security.channel import BY_BODY, EXPLANATIONS, Proof
from vitalward.security.key_file import read_private, write_whole
from vitalward.security.keys import DeviceKey, Grant, heartbeat_signal
from vitalward.security.pairing import WINDOW_NS, Pairing
from vitalward.security.sealing import Sealer
from vitalward.signals import wire
from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.times import SECOND

log = logging.getLogger(__name__)

# The detector hears these before the sensor calls, so it has settled when the clock starts.
_RECENT_FRAMES = 32


class _Stored(msgspec.Struct):
    version: Literal[1]
    key: DeviceKey


def load_key(path: Path) -> DeviceKey:
    return read_private(path, _Stored, "check the path, or pair the sensor").key


def save_key(path: Path, key: DeviceKey) -> None:
    write_whole(path, msgspec.json.encode(_Stored(1, key)) + b"\n")


def _check_writable(path: Path) -> None:
    """A key that was agreed and then lost would leave its signals closed to every frame."""
    # Path.exists raises inside a folder that may not be entered.
    folder = next(own for own in path.absolute().parents if os.access(own, os.F_OK))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)) or path.is_dir():
        raise InputError(
            f"{path}: the key could not be kept there: name a file that can be written"
        )


class Keyholder:
    """`pair` is a method that listens to the body, or a pairing code. It is tried once.

    The daemon's invitation names the grant, but never chooses the method. Without `pair`, only an
    invitation to renew is taken, which tells a false daemon nothing. A `key` given with no `path`
    is not renewed, since the next start would have only the old one, and be refused.
    """

    def __init__(self, key: DeviceKey | None, path: Path | None, pair: str | None) -> None:
        self.key = None if pair else key or (load_key(path) if path else None)
        self.sealer = Sealer(self.key) if self.key else None
        self.is_pairing = pair is not None
        if self.is_pairing and path:
            _check_writable(path)
        self._path = path
        self._can_renew = self.is_pairing or path is not None
        self._secret = BySecret(pair) if pair is not None and pair not in BY_BODY else None
        self._method = "secret" if self._secret else pair or "renewal"
        self._recent: deque[Waveform] = deque(maxlen=_RECENT_FRAMES)
        self._invitations: asyncio.Queue[Grant] = asyncio.Queue(1)
        self._attempt: Attempt | None = None

    def hear(self, frame: Frame) -> None:
        if self.is_pairing and isinstance(frame, Waveform):
            (self._attempt.hear if self._attempt else self._recent.append)(frame)

    def invite(self, method: str, grant: Grant) -> None:
        is_renewable = self._can_renew and self.key and bytes(self.key.grant) == bytes(grant)
        is_own = self.is_pairing or is_renewable
        if is_own and method == self._method and not self._attempt and self._invitations.empty():
            self._invitations.put_nowait(grant)

    def receive(self, message: str) -> None:
        if self._attempt:
            with suppress(ValueError):
                self._attempt.receive(base64.b64decode(message))

    async def pair(self, send: Callable[[str, bytes], None]) -> None:
        """Raises InputError if no key comes of it."""
        try:
            async with asyncio.timeout(WINDOW_NS / SECOND):
                grant = await self._invitations.get()
        except TimeoutError:
            raise InputError(
                f"opened no window to pair by {self._method}: run `vitalward device pair`, "
                "or take &pair= off the address of a sensor that is already paired"
            ) from None
        await self._try(grant, self._secret or await asyncio.to_thread(self._listen, grant), send)
        self.is_pairing, self._method = False, "renewal"

    async def keep_renewing(self, send: Callable[[str, bytes], None]) -> None:
        while self.key:
            grant = await self._invitations.get()
            try:
                await self._try(grant, ByRenewal(self.key), send)
            except InputError as error:
                log.warning("the old key stays in use, since the daemon %s", error)

    def _listen(self, grant: Grant) -> Proof:
        """These load the detectors, which other sensors should not wait for."""
        from vitalward.security.by_heartbeat import ByHeartbeat
        from vitalward.security.by_vault import ByModelVault, ByVault

        if (signal := heartbeat_signal(grant.signals)) is None:
            raise InputError("asks for signals that show no heartbeat: pair with a secret")
        if self._method == "heartbeat":
            return ByHeartbeat(signal)
        return ByVault(signal) if self._method == "pska" else ByModelVault(signal)

    async def _try(self, grant: Grant, proof: Proof, send: Callable[[str, bytes], None]) -> None:
        topic = f"{wire.IN_TOPICS}{grant.patient}/{grant.device}/{wire.PAIRING}"
        pairing = Pairing("sensor", grant, proof, time.time_ns())
        self._attempt = attempt = Attempt(pairing)
        if not self._invitations.empty():  # the same one again, while the proof was made ready
            self._invitations.get_nowait()
        while self._recent:
            attempt.hear(self._recent.popleft())
        try:
            while not pairing.is_over:
                for message in await attempt.step():
                    send(topic, message)
            if pairing.key is None:
                raise InputError(f"did not pair: {EXPLANATIONS[pairing.failure or 'timeout']}")
            if self._path:
                await asyncio.to_thread(save_key, self._path, pairing.key)
        finally:
            self._attempt = None
        self.key, self.sealer = pairing.key, Sealer(pairing.key)
        log.warning("paired by %s: frames are sealed under a new key", proof.method)
