"""Pairing by heartbeat: both ends commit to their beats as they hear them, and reveal later.

Commitments alone do not stop a relay, which can take the real sensor's reveal and only then commit
to the daemon. So the daemon takes a commitment only while its beats are fresh, and the sensor
reveals a beat only once it is too old for any commitment. The daemon reveals only after a match.
"""

import secrets

import numpy as np

from vitalward.security.channel import Channel, Failure, Kind, Proof, Role
from vitalward.security.keys import digest
from vitalward.security.listening import BeatListener
from vitalward.security.matching import LOOKS_S, MAX_LAG_S, Comparison, Seconds, compare
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

SEGMENT_NS = 5 * SECOND
DEADLINE_NS = 6 * SECOND  # after a segment's end, for the sensor's commitment to reach the daemon
HOLD_NS = SEGMENT_NS + DEADLINE_NS + (MAX_LAG_S + 1) * SECOND

# After a segment's end, each end commits to what it has. The trusted stream may come in packets.
_WAIT_NS: dict[Role, int] = {"sensor": 4 * SECOND, "daemon": 40 * SECOND}
_LOOKS = [seconds * SECOND // SEGMENT_NS for seconds in LOOKS_S]
_SALT_BYTES, _COMMITMENT_BYTES = 16, 32
_MOST_BEATS = 24
_UNIT_NS = 100_000


def _commitment(channel: Channel, role: Role, number: int, opening: bytes) -> bytes:
    return digest("vitalward 1 commitment", channel.transcript, role, number.to_bytes(2), opening)


def _beats_s(openings: list[bytes]) -> Seconds:
    """An opening is a salt, a count, and that many times from its segment's start."""
    times_ns = [
        np.frombuffer(opening[_SALT_BYTES + 1 :], ">u2").astype(np.int64) * _UNIT_NS + start_ns
        for start_ns, opening in zip(range(0, 2**62, SEGMENT_NS), openings, strict=False)
    ]
    return np.sort(np.concatenate(times_ns)) / SECOND


class ByHeartbeat(Proof):
    """`signal` is the sensor's own at the sensor, and the trusted, sealed one at the daemon.

    `comparison` is the latest, for the operator.
    """

    method = "heartbeat"
    patience_ns = LOOKS_S[-1] * SECOND + _WAIT_NS["daemon"] + 15 * SECOND

    def __init__(self, signal: str) -> None:
        self.comparison: Comparison | None = None
        self._listener = BeatListener(signal)
        self._own: list[bytes] = []
        self._promised: list[bytes] = []
        self._theirs: list[bytes] = []
        self._look = self._revealed = 0

    def hear(self, frame: Waveform) -> None:
        self._listener.hear(frame)

    def advance(self, channel: Channel, now_ns: int) -> None:
        self._check_deadline(channel, now_ns)
        while (number := len(self._own)) < _LOOKS[-1]:
            end_ns = channel.opened_ns + (number + 1) * SEGMENT_NS
            if self._listener.until_ns < end_ns and now_ns < end_ns + _WAIT_NS[channel.role]:
                break
            beats = self._listener.between(end_ns - SEGMENT_NS, end_ns)[:_MOST_BEATS]
            times = (beats // _UNIT_NS).astype(">u2").tobytes()
            self._own.append(secrets.token_bytes(_SALT_BYTES) + bytes([len(beats)]) + times)
            channel.send(Kind.COMMIT, _commitment(channel, channel.role, number, self._own[-1]))

        count = _LOOKS[self._look]
        if (
            channel.role == "sensor"
            and self._revealed < count <= min(len(self._own), len(self._promised))
            and now_ns >= channel.opened_ns + count * SEGMENT_NS + HOLD_NS
        ):
            self._reveal(channel, count)

    def receive(self, channel: Channel, kind: int, body: bytes, now_ns: int) -> None:
        self._check_deadline(channel, now_ns)
        count, is_sensor = _LOOKS[self._look], channel.role == "sensor"
        is_turn = self._revealed == count if is_sensor else len(self._own) >= count
        is_last = count == _LOOKS[-1]
        if kind == Kind.COMMIT and len(body) == _COMMITMENT_BYTES and self._expects_commitment:
            self._promised.append(body)
        elif kind == Kind.MORE and is_sensor and is_turn and not is_last:
            self._look += 1
        elif kind == Kind.REVEAL and is_turn and len(self._promised) >= count:
            self._open(channel, body, count)
            own_s, theirs_s = _beats_s(self._own[:count]), _beats_s(self._theirs)
            trusted_s, new_s = (theirs_s, own_s) if is_sensor else (own_s, theirs_s)
            self.comparison = compare(trusted_s, new_s, LOOKS_S[self._look])
            if self.comparison.verdict == "match":
                self.is_proved = True
                if not is_sensor:
                    self._reveal(channel, count)
            elif is_sensor or is_last:
                raise Failure(self.comparison.verdict)
            else:
                self._look += 1
                channel.send(Kind.MORE)
        else:
            raise Failure("protocol")

    @property
    def _expects_commitment(self) -> bool:
        return len(self._promised) < _LOOKS[-1]

    def _check_deadline(self, channel: Channel, now_ns: int) -> None:
        due_ns = channel.opened_ns + (len(self._promised) + 1) * SEGMENT_NS + DEADLINE_NS
        if channel.role == "daemon" and self._expects_commitment and now_ns > due_ns:
            raise Failure("late")

    def _reveal(self, channel: Channel, count: int) -> None:
        channel.send(Kind.REVEAL, b"".join(self._own[self._revealed : count]))
        self._revealed = count

    def _open(self, channel: Channel, body: bytes, count: int) -> None:
        for number in range(len(self._theirs), count):
            beats = int.from_bytes(body[_SALT_BYTES : _SALT_BYTES + 1])
            size = _SALT_BYTES + 1 + 2 * beats
            opening, body = body[:size], body[size:]
            is_kept = _commitment(channel, channel.peer, number, opening) == self._promised[number]
            if beats > _MOST_BEATS or len(opening) != size or not is_kept:
                raise Failure("protocol")
            self._theirs.append(opening)
