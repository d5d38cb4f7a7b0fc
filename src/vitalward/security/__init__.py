"""Sealed frames, pairing, the audit chain, the key file and certificates. None of it uses a socket.

Frames (`keys`, `sealing`, `counters`). A `DeviceKey` is a `Grant` and a secret.

    topic, payload = Sealer(key).seal(*wire.encode(frame))     # once; resend the same bytes
    opener.add(key, saved_record)                              # for every stored key
    plain = opener.open(topic, payload, device)                # every message, before wire.decode

`open` gives None for a duplicate, or raises `SealRefusal`: a `wire.Refusal` that is safe to send
back, whose `cause` is for metrics and alerts. Frames that come by another way than MQTT must be
checked with `is_keyed`. Store `opener.save(key.id)` with or after the frames, never before.

Pairing (`pairing`, `channel`, `by_*`, `matching`, `vault`, `listening`). One object is one attempt.

    pairing = Pairing("daemon", grant, ByHeartbeat("ecg"), now_ns)    # or "sensor", with its signal
    pairing.hear(frame)                                        # each waveform, unpacked
    send(pairing.receive(message, now_ns))
    send(pairing.tick(now_ns))                                 # at least twice a second

`attempt.Attempt` does the same from an event loop, in a thread.
It ends with `pairing.key`, or with `pairing.failure`, which `channel.EXPLANATIONS` puts in words.
The other methods are `BySecret(new_code())`, `ByRenewal(key)`, `ByVault` and `ByModelVault`. The
caller must:

- give the daemon's end only frames that arrived sealed, and none that lie in the future;
- store `pairing.key` before sending the messages of the call that set it;
- run one attempt at a time for a patient, and limit and audit attempts, since each is a guess;
- after a renewal, `opener.remove` the old key once the new one `is_used` and a backlog has drained;
- take time for `receive` as a message arrives: time spent in a queue counts against a deadline.

At rest. `key_file.KeyFile` encrypts stored secrets, `audit.AuditChain` makes and verifies entries
and checkpoints, and `certificates` serves `vitalward tls create`.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vitalward.security.matching import same_body

__all__ = ["same_body"]


def __getattr__(name: str) -> object:
    """The detectors load on first use, so that keys and certificates do not wait for numba."""
    if name != "same_body":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vitalward.security.matching import same_body

    return same_body
