"""Pairing by PSKA, and by its model-based form. The sensor locks a vault and the daemon opens it.

Both are far weaker than pairing by heartbeat: docs/pairing.md has the figures.
"""

from collections import deque

import numpy as np

from vitalward.models.beat_model import MAX_COMPONENTS, BeatModel, Beats
from vitalward.security import vault
from vitalward.security.channel import Channel, Failure, Kind, Method, Proof
from vitalward.security.keys import digest
from vitalward.security.listening import BeatListener
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

_PROOF_BYTES = 32
_MOST_FRAMES = 4_096
_SIGNAL_WAIT_NS = 40 * SECOND
# A vault yields its features to a search, so a relay gets little time for one.
_VAULT_DEADLINE_NS = 6 * SECOND


def synthesised_features(model: BeatModel, beats_ns: vault.Whole) -> vault.Whole:
    """Those of the model's commonest beat, drawn at these times from the window's start."""
    indices = np.rint(beats_ns * (model.rate_hz / SECOND)).astype(np.int64)
    beats = Beats(indices, np.zeros_like(indices), np.zeros((len(indices), MAX_COMPONENTS)))
    samples = model.synthesise(beats, round(vault.ECG.seconds * model.rate_hz))
    return vault.features(samples, model.rate_hz, vault.ECG)


class ByVault(Proof):
    """`signal` is the sensor's own at the sensor, and a trusted one of that kind at the daemon."""

    method: Method = "pska"
    patience_ns = 70 * SECOND

    def __init__(self, signal: str) -> None:
        self._signal, self._plan = signal, vault.plan_for(signal)
        self._frames: deque[Waveform] = deque(maxlen=_MOST_FRAMES)
        self._key = b""  # at the sensor, once it is locked away
        self._received: tuple[vault.Whole, bytes, bytes] | None = None

    def hear(self, frame: Waveform) -> None:
        is_next = not self._frames or frame.start_ns > self._frames[-1].start_ns
        if frame.signal == self._signal and is_next:
            self._frames.append(frame)

    def advance(self, channel: Channel, now_ns: int) -> None:
        if channel.role == "daemon" and self._received is None:
            self._check_deadline(channel, now_ns)
        if self._key or (channel.role == "daemon" and self._received is None):
            return
        end_ns = self._end_ns(channel)
        own = self._features(channel.opened_ns, end_ns)
        if own is None and now_ns < end_ns + _SIGNAL_WAIT_NS:
            return
        if own is None or len(own) <= self._plan.order:
            raise Failure("no_signal")
        if self._received:
            self._unlock(channel, own, *self._received)
        else:
            self._key, locked = vault.lock(own, self._plan)
            channel.send(Kind.VAULT, channel.prove(self._key, digest(locked)) + locked)

    def receive(self, channel: Channel, kind: int, body: bytes, now_ns: int) -> None:
        if kind == Kind.PROOF and self._key:
            if not channel.is_proof(body, self._key):
                raise Failure("no_match")
            self.is_proved = True
            return
        proof, locked = body[:_PROOF_BYTES], body[_PROOF_BYTES:]
        points = vault.read(locked, self._plan)
        if kind != Kind.VAULT or channel.role == "sensor" or self._received or points is None:
            raise Failure("protocol")
        self._check_deadline(channel, now_ns)
        self._received = points, digest(locked), proof

    def _end_ns(self, channel: Channel) -> int:
        return channel.opened_ns + round(self._plan.seconds * SECOND)

    def _check_deadline(self, channel: Channel, now_ns: int) -> None:
        if now_ns > self._end_ns(channel) + _VAULT_DEADLINE_NS:
            raise Failure("late")

    def _unlock(
        self, channel: Channel, own: vault.Whole, points: vault.Whole, hashed: bytes, proof: bytes
    ) -> None:
        for key in vault.candidates(points, own, self._plan):
            if channel.is_proof(proof, key, hashed):
                if not vault.is_fair(points, key, self._plan):
                    raise Failure("protocol")
                channel.send(Kind.PROOF, channel.prove(key))
                self.is_proved = True
                return
        raise Failure("no_match")

    def _features(self, start_ns: int, end_ns: int) -> vault.Whole | None:
        """None until the window has been heard."""
        if not self._frames or self._frames[-1].end_ns < end_ns:
            return None
        frames = [f for f in self._frames if f.end_ns > start_ns and f.start_ns < end_ns]
        heard = [f.values[(f.times_ns >= start_ns) & (f.times_ns < end_ns)] for f in frames]
        rate_hz = self._frames[-1].rate_hz
        samples = np.concatenate([np.empty(0), *heard])
        is_whole = len(samples) >= 0.98 * self._plan.seconds * rate_hz
        return vault.features(samples if is_whole else samples[:0], rate_hz, self._plan)


class ByModelVault(ByVault):
    """The sensor's side is the same, and has no `model`.

    The daemon gives the model of the new sensor's lead. It times that model's beats by the trusted
    `signal`, which may be any lead.
    """

    method = "pska-model"

    def __init__(self, signal: str, model: BeatModel | None = None) -> None:
        super().__init__(signal)
        self._plan = vault.ECG
        self._model, self._listener = model, BeatListener(signal)

    def hear(self, frame: Waveform) -> None:
        if self._model:
            self._listener.hear(frame)
        else:
            super().hear(frame)

    def _features(self, start_ns: int, end_ns: int) -> vault.Whole | None:
        if self._model is None:
            return super()._features(start_ns, end_ns)
        # A beat just outside the window still reaches into it.
        if self._listener.until_ns < end_ns + SECOND:
            return None
        beats_ns = self._listener.between(start_ns - SECOND, end_ns + SECOND) - SECOND
        return synthesised_features(self._model, beats_ns)
