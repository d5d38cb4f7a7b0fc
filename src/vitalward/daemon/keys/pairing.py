"""Runs the pairing windows that the store asks for, each in a task of its own."""

import asyncio
import base64
import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.journal import Journal
from vitalward.daemon.keys.keyring import Keyring
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.transport import Transport
from vitalward.daemon.storage import Storage
from vitalward.models import beat_model
from vitalward.models.beats import detect_beats
from vitalward.security.attempt import Attempt
from vitalward.security.by_heartbeat import ByHeartbeat
from vitalward.security.by_secret import ByRenewal, BySecret
from vitalward.security.by_vault import ByModelVault, ByVault
from vitalward.security.channel import Proof
from vitalward.security.key_file import KeyFile
from vitalward.security.keys import shows_heartbeat
from vitalward.security.pairing import WINDOW_NS, Pairing
from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.times import MINUTE, SECOND
from vitalward.signals.wire import Refusal
from vitalward.store import pairings, samples
from vitalward.store.handling.actions import DAEMON
from vitalward.store.pairings import Window

log = logging.getLogger(__name__)

FOLLOW_EVERY_S = 0.5
INVITE_EVERY_S = 1.0
# A frame dated further ahead would show beats before their time.
AHEAD_NS = 2 * SECOND
MODEL_FROM_NS = 2 * MINUTE
# A broker that sees an invitation can hold an unsealed stream back, so one this recent counts too.
EXPOSED_WITHIN_NS = 30 * SECOND


@dataclass
class _Open:
    window: Window
    attempt: Attempt
    is_exposed: bool = False


class Pairings:
    """`open` has each patient's window."""

    def __init__(
        self,
        keyring: Keyring,
        storage: Storage,
        transport: Transport,
        metrics: Metrics,
        journal: Journal,
    ) -> None:
        self.open: dict[str, _Open] = {}
        self._keyring, self._storage, self._transport = keyring, storage, transport
        self._metrics, self._journal = metrics, journal
        self._wanted: Collection[int] = ()

    def receive(self, patient: str, device: str, sender: str | None, message: bytes) -> None:
        """`device` is whom the topic names, and `sender` the login, if the transport knows it."""
        own = self.open.get(patient)
        if own is None or own.window.device != device or sender not in (None, device):
            raise Refusal("unauthorised", "no pairing is open for this device: ask the operator")
        own.attempt.receive(message)

    def hear(self, frame: Frame, holder: str | None, now_ns: int) -> None:
        """`holder` is the device whose key sealed the frame, if one did."""
        own = self.open.get(frame.patient)
        if own is None or own.window.trusted is None or not isinstance(frame, Waveform):
            return
        if holder is None:
            self.expose(frame.patient, frame.signal)
        elif holder != own.window.device and frame.end_ns <= now_ns + AHEAD_NS:
            own.attempt.hear(frame)

    def expose(self, patient: str, signal: str) -> None:
        """The signal has travelled unsealed, whether or not it was then taken."""
        if (own := self.open.get(patient)) and own.window.trusted:
            own.is_exposed |= shows_heartbeat(signal)

    async def run(self, key_file: KeyFile) -> None:
        running: dict[int, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                # Judged before the read, which may not show what a task does while it lasts.
                running = {id_: task for id_, task in running.items() if not task.done()}
                with suppress(DBAPIError):  # the ward reports a failing store
                    found, owns = (
                        await self._storage.read(pairings.unended),
                        self._journal.share.owns,
                    )
                    wanted = {one.id: one for one in found if owns(one.patient)}
                    self._wanted = wanted.keys()
                    for id_ in wanted.keys() - running.keys():
                        running[id_] = tasks.create_task(self._hold(wanted[id_], key_file))
                await asyncio.sleep(FOLLOW_EVERY_S)

    async def _hold(self, window: Window, key_file: KeyFile) -> None:
        try:
            is_fresh = window.state == "asked" and time.time_ns() - window.asked_ns < WINDOW_NS
            cause = await self._pair(window, key_file) if is_fresh else "interrupted"
        except DBAPIError:
            cause = "interrupted"
        except Exception:
            log.exception("pairing failed")
            cause = "error"
        finally:
            if (own := self.open.get(window.patient)) and own.window is window:
                del self.open[window.patient]
        self._metrics.pairings.labels(window.method, cause or "paired").inc()
        log.info("pairing %s by %s: %s", window.device, window.method, cause or "paired")
        if cause:
            with suppress(DBAPIError):
                await self._storage.write(
                    lambda c: pairings.fail(c, DAEMON, window, cause, time.time_ns())
                )

    async def _pair(self, window: Window, key_file: KeyFile) -> str | None:
        """Why it failed, if it did."""
        if not self._journal.pipeline.policy.catalogue.keys() >= set(window.signals):
            return "unknown_signal"
        if window.trusted and self._was_exposed(window):
            return "exposed"
        tail = self._journal.tail(window.patient)
        proof = await self._storage.read(lambda c: _proof(c, window, key_file, tail))
        if proof is None:
            return "no_model"
        pairing = Pairing("daemon", window.grant, proof, time.time_ns())
        own = self.open[window.patient] = _Open(window, Attempt(pairing))
        await self._advance(window, "open")
        tell = partial(self._transport.tell, window.patient, window.device, device=window.device)
        invite_s, has_begun = 0.0, False
        while not pairing.is_over:
            if not has_begun and time.monotonic() >= invite_s:
                invite_s = time.monotonic() + INVITE_EVERY_S
                tell("invitation", method=window.method, signals=",".join(window.signals))
            answers = await own.attempt.step()
            if own.is_exposed or window.id not in self._wanted:
                return "exposed" if own.is_exposed else "cancelled"
            if pairing.key:
                paired = key_file, window, pairing.key, time.time_ns()
                if not await self._storage.write(lambda c: pairings.succeed(c, *paired)):  # noqa: B023
                    return "cancelled"
                await self._keyring.follow()
            for answer in answers:
                tell("pairing", message=base64.b64encode(answer).decode())
            if pairing.has_begun and not has_begun:
                has_begun = True
                await self._advance(window, "begun")
        return pairing.failure

    def _was_exposed(self, window: Window) -> bool:
        """The new sensor's own signals do not count, as it keeps them back while it pairs."""
        pipeline, patient = self._journal.pipeline, window.patient
        ends_ns = pipeline.newest_ns(patient) if patient in pipeline.slots else {}
        return any(
            end_ns > window.asked_ns - EXPOSED_WITHIN_NS
            and shows_heartbeat(signal)
            and signal not in window.signals
            and not self._keyring.opener.is_keyed(patient, signal)
            for signal, end_ns in ends_ns.items()
        )

    async def _advance(self, window: Window, state: pairings.State) -> None:
        await self._storage.write(lambda c: pairings.advance(c, window.id, state, time.time_ns()))


def _proof(
    connection: Connection, window: Window, key_file: KeyFile, tail: Sequence[Frame]
) -> Proof | None:
    if window.method == "secret":
        return BySecret(window.unlock_code(key_file))
    if window.method == "renewal":
        return ByRenewal(pairings.renewable(connection, window.device).unlock(key_file))
    assert window.trusted
    if window.method != "pska-model":
        return (ByHeartbeat if window.method == "heartbeat" else ByVault)(window.trusted)
    span_ns = window.asked_ns - MODEL_FROM_NS, window.asked_ns
    found = samples.read(connection, window.patient, window.trusted, *span_ns, tail)
    frames = [frame for frame in found if isinstance(frame, Waveform)]
    if not frames:
        return None
    rate_hz = frames[-1].rate_hz
    values = np.nan_to_num(np.concatenate([f.values for f in frames if f.rate_hz == rate_hz]))
    beats = detect_beats(values, rate_hz)
    model = beat_model.learn(values, beats, rate_hz, float(np.std(values)), varied=False)
    return ByModelVault(window.trusted, model) if model else None
