import hashlib
import hmac
import re
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from hypothesis import given
from hypothesis import strategies as st

from vitalward.errors import InputError
from vitalward.security import counters, sealing
from vitalward.security.counters import ReplayRecord
from vitalward.security.keys import DeviceKey, Grant
from vitalward.security.sealing import Opener, Sealer, SealRefusal
from vitalward.signals import wire

KEY = DeviceKey(Grant("patch", "ada", ("ecg", "glucose")), bytes(range(32)))
BOB = DeviceKey(Grant("patch-2", "bob", ("ecg",)), bytes(32))
TOPIC = "vitalward/in/ada/ecg/msgpack"


def opener_of(*keys):
    opener = Opener()
    for key in keys:
        opener.add(key)
    return opener


def frames(count, key=KEY):
    sealer = Sealer(key)
    return [sealer.seal(TOPIC, b"%d" % n) for n in range(count)]


def cause(opener, topic, payload, device="patch"):
    with pytest.raises(SealRefusal) as caught:
        opener.open(topic, payload, device)
    plainest = SealRefusal("malformed")
    assert (caught.value.reason, caught.value.detail) == (plainest.reason, plainest.detail)
    assert sealing.EXPLANATIONS[caught.value.cause]
    return caught.value.cause


@given(st.sampled_from(list(sealing.ENCODINGS)), st.binary(), st.sampled_from(["patch", None]))
def test_what_is_sealed_opens_as_it_was(encoding, payload, device):
    plain = f"vitalward/in/ada/ecg/{encoding}", payload
    topic, sealed = Sealer(KEY).seal(*plain)
    assert (topic, len(sealed)) == ("vitalward/in/ada/ecg/sealed", len(payload) + 38)
    assert opener_of(KEY, BOB).open(topic, sealed, device) == plain


def test_every_altered_bit_and_every_cut_is_refused_and_leaves_no_trace():
    opener, [(topic, sealed)] = opener_of(KEY), frames(1)
    for bit in range(8 * len(sealed)):
        cause(opener, topic, (int.from_bytes(sealed) ^ 1 << bit).to_bytes(len(sealed)))
    for length in range(len(sealed)):
        cause(opener, topic, sealed[:length])
    assert not opener.is_used(KEY.id)
    assert opener.open(topic, sealed, "patch") == (TOPIC, b"0")


def test_the_operator_is_told_each_cause():
    opener, [(topic, sealed)] = opener_of(KEY, BOB), frames(1)
    assert cause(opener, topic.replace("ada", "bob"), sealed, None) == "moved"
    assert cause(opener, topic.replace("ecg", "ppg"), sealed) == "moved"
    assert cause(opener, topic.replace("ecg", "glucose"), sealed) == "forged"
    assert cause(opener, topic, sealed, "patch-2") == "device"
    assert cause(opener, topic, b"\x02" + sealed[1:]) == "malformed"
    assert cause(opener, topic, sealed + bytes(wire.MAX_PAYLOAD_BYTES)) == "malformed"
    assert cause(opener, TOPIC, b"plain") == "unsealed"
    assert cause(opener_of(BOB), topic, sealed) == "unknown_key"
    assert opener.open("vitalward/in/ada/ppg/json", b"1", None) == (
        "vitalward/in/ada/ppg/json",
        b"1",
    )


def test_a_secret_does_not_work_under_a_wider_grant():
    widened = DeviceKey(Grant("patch", "ada", ("ecg", "glucose", "ppg")), KEY.secret)
    [(topic, sealed)] = frames(1, widened)
    assert cause(opener_of(KEY), topic, sealed[:2] + KEY.id + sealed[10:]) == "forged"


def test_keys_overlap_in_a_rotation_and_revoking_does_not_reopen_the_signal():
    new = DeviceKey(KEY.grant, b"n" * 32)
    opener, old_frames, new_frames = opener_of(KEY, KEY, new), frames(2), frames(2, new)
    assert opener.open(*new_frames[0], None) == opener.open(*old_frames[0], None) == (TOPIC, b"0")
    opener.remove(KEY.id)
    opener.revoke(new.id)
    assert cause(opener, *old_frames[1]) == "unknown_key"
    assert cause(opener, *new_frames[1]) == "revoked"
    assert cause(opener, TOPIC, b"plain") == "unsealed"
    assert opener.is_keyed("ada", "ecg")
    opener.remove(new.id)
    assert not opener.is_keyed("ada", "ecg")


@given(st.lists(st.integers(0, 59), max_size=150), st.integers(0, 150))
def test_each_frame_is_opened_once_in_any_order_across_a_restart(order, restart_at):
    sent, opener, opened = frames(30) + frames(30), opener_of(KEY), []
    for step, number in enumerate(order):
        if step == restart_at:
            saved, opener = opener.save(KEY.id), Opener()
            opener.add(KEY, saved)
        if opener.open(*sent[number], None):
            opened.append(number)
    assert opened == list(dict.fromkeys(order))


def test_a_long_backlog_sent_newest_first_is_kept_whole_in_a_small_record():
    opener, sent = opener_of(KEY), frames(3_000)
    assert all(opener.open(*frame, None) for frame in reversed(sent))
    assert not any(opener.open(*frame, None) for frame in sent[: counters.RECENT_FRAMES])
    assert cause(opener, *sent[-1]) == "reused"
    assert len(opener.save(KEY.id)) < 1_100


def test_a_full_record_forgets_and_never_refuses_a_new_frame():
    opener, sent = opener_of(KEY), frames(2_000)
    assert all(opener.open(*frame, None) for frame in sent[::2])
    saved = opener.save(KEY.id)
    assert len(saved) < 4_500
    assert ReplayRecord(saved).save() == saved
    assert all(opener.open(*frame, None) for frame in sent[1::2])


def test_a_counter_used_again_for_other_content_is_refused(monkeypatch):
    monkeypatch.setattr(sealing.secrets, "randbits", lambda _: 7)
    opener = opener_of(KEY)
    assert opener.open(*Sealer(KEY).seal(TOPIC, b"first"), None)
    assert cause(opener, *Sealer(KEY).seal(TOPIC, b"other")) == "reused"


def test_a_sensor_that_restarts_with_nothing_but_its_key_repeats_no_nonce():
    assert len({sealed[10:22] for _ in range(200) for _, sealed in frames(3)}) == 600


@pytest.mark.parametrize("saved", [b"\x02\x00", b"\x01\x05short", b"\x01\x01" + bytes(26)])
def test_a_record_that_cannot_be_read_is_empty(saved):
    assert not ReplayRecord(saved)


def test_a_sealer_refuses_what_the_daemon_would():
    with pytest.raises(InputError, match="not for this patient"):
        Sealer(BOB).seal(TOPIC, b"")
    with pytest.raises(InputError, match="send less"):
        Sealer(KEY).seal(TOPIC, bytes(wire.MAX_PAYLOAD_BYTES))


def test_the_documented_vectors_follow_from_the_documented_steps(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/sealed-frames.md").read_text()
    block = page.split("```vectors")[1].split("```")[0]
    vector = {
        name: bytes.fromhex(digits)
        for name, digits in re.findall(r"^(\w+) +([0-9a-f\s]+)$", block, re.MULTILINE)
    }

    def join(*parts):
        return b"".join(len(part).to_bytes(4) + part for part in parts)

    def hkdf(label):
        extracted = hmac.digest(bytes(32), vector["secret"], hashlib.sha256)
        return hmac.digest(extracted, join(label, vector["grant"]) + b"\x01", hashlib.sha256)

    topic = "vitalward/in/ada/glucose/sealed"
    assert vector["grant"] == join(b"patch", b"ada", b"ecg", b"glucose")
    assert vector["key_id"] == hkdf(b"vitalward 1 key id")[:8]
    assert vector["frame_key"] == hkdf(b"vitalward 1 frame key")
    prefix, nonce, plain = b"\x01\x01" + vector["key_id"], vector["counter"], vector["plain"]
    body = AESGCM(vector["frame_key"]).encrypt(nonce, plain, prefix + topic.encode())
    assert vector["sealed"] == prefix + nonce + body

    monkeypatch.setattr(sealing.secrets, "randbits", lambda _: int.from_bytes(nonce))
    sealer = Sealer(KEY)
    for name in ("sealed", "sealed_next"):
        assert sealer.seal(topic.replace("sealed", "json"), plain) == (topic, vector[name])
    assert wire.decode(*opener_of(KEY).open(topic, vector["sealed"], "patch")).values == [112]
