"""The handshake, the channel and the methods that rest on a secret."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.security.ends import GRANT, End, body, outcome, run
from vitalward.errors import InputError
from vitalward.security import by_secret
from vitalward.security.by_heartbeat import ByHeartbeat
from vitalward.security.by_secret import ByRenewal, BySecret, new_code
from vitalward.security.by_vault import ByModelVault, ByVault
from vitalward.security.channel import Kind, Proof
from vitalward.security.keys import Grant
from vitalward.security.sealing import Opener, Sealer
from vitalward.signals.times import SECOND

CODE = new_code()


def by_code(sensor_code=CODE):
    return End("sensor", BySecret(sensor_code)), End("daemon", BySecret(CODE))


class Forwarder(Proof):
    """A dishonest end that sends whatever is put in `queue`, and hands on what it hears."""

    patience_ns = 100 * SECOND

    def __init__(self, method):
        self.method, self.queue, self.to = method, [], self

    def receive(self, channel, kind, content, now_ns):
        self.to.queue.append((kind, content))

    def advance(self, channel, now_ns):
        while self.queue:
            channel.send(*self.queue.pop(0))


def test_a_shared_code_gives_both_ends_one_working_key():
    sensor, daemon = by_code()
    run((sensor, daemon))
    opener, plain = Opener(), ("vitalward/in/ada/ppg/json", b"{}")
    opener.add(daemon.pairing.key)
    assert opener.open(*Sealer(sensor.pairing.key).seal(*plain), "wrist-1") == plain
    assert repr(sensor.pairing.key.secret) not in repr(sensor.pairing.key)


def test_renewal_needs_the_old_key_and_gives_a_new_one():
    first, unrelated = by_code(), by_code()
    run(first, unrelated)
    old = first[0].pairing.key
    renewed = End("sensor", ByRenewal(old)), End("daemon", ByRenewal(old))
    wrong = End("sensor", ByRenewal(unrelated[0].pairing.key)), End("daemon", ByRenewal(old))
    run(renewed, wrong)
    assert renewed[0].pairing.key == renewed[1].pairing.key
    assert renewed[0].pairing.key.id != old.id
    assert outcome(*wrong) == ("refused", "wrong_secret")


def test_a_code_may_be_typed_loosely_but_not_in_part():
    typed = CODE.split(":")[-1].replace("-", " ").replace("O", "0").replace("I", "1").lower()
    ends = by_code(f" {typed}\r\n")
    run(ends)
    assert outcome(*ends) == ("paired", "paired")
    with pytest.raises(InputError, match="32 letters"):
        BySecret(CODE[:-1])


def test_a_code_is_drawn_as_a_qr_code():
    assert by_secret.qr_svg(CODE).startswith("<svg")
    assert by_secret.qr_svg(CODE) != by_secret.qr_svg(new_code())
    assert "█" in by_secret.qr_text(CODE)


@pytest.mark.parametrize(
    ("make", "refusal"),
    [(lambda: BySecret(CODE), "wrong_secret"), (lambda: ByVault("ecg"), "no_match")],
)
def test_a_relay_cannot_carry_a_proof_between_its_two_channels(make, refusal):
    sensor, daemon = (End(role, make(), body(1)) for role in ("sensor", "daemon"))
    front, back = Forwarder(sensor.proof.method), Forwarder(sensor.proof.method)
    front.to, back.to = back, front
    run((sensor, End("daemon", front)), (End("sensor", back), daemon))
    assert outcome(sensor, daemon) == ("timeout", refusal)


def test_a_proof_sent_back_to_its_maker_is_refused():
    sensor = End("sensor", BySecret(CODE))
    run((sensor, End("daemon", Forwarder("secret"))))
    assert sensor.pairing.failure == "wrong_secret"


@pytest.mark.parametrize("kind", [Kind.CONFIRM, Kind.DONE, Kind.MORE, Kind.REVEAL, Kind.VAULT, 99])
@pytest.mark.parametrize("role", ["sensor", "daemon"])
@pytest.mark.parametrize(
    "make", [lambda: BySecret(CODE), lambda: ByHeartbeat("ecg"), lambda: ByVault("ecg")]
)
def test_no_step_can_be_skipped(make, role, kind):
    honest = End(role, make())
    cheat = End("daemon" if role == "sensor" else "sensor", Forwarder(honest.proof.method))
    cheat.proof.queue.append((kind, bytes(32)))
    run((honest, cheat))
    assert outcome(honest) == ("protocol",)


def test_a_recorded_pairing_cannot_be_played_again():
    old_sensor, old_daemon = by_code()
    run((old_sensor, old_daemon))
    for role, recording, failure in (
        ("daemon", old_sensor.sent, "timeout"),
        ("sensor", old_daemon.sent, "no_answer"),
    ):
        end = End(role, BySecret(CODE))
        for message in recording:
            end.pairing.receive(message, 0)
        end.pairing.tick(200 * SECOND)
        assert outcome(end) == (failure,)


@pytest.mark.parametrize(
    ("proof", "grant"),
    [
        (ByVault("ecg"), GRANT),
        (ByModelVault("ecg"), GRANT),
        (BySecret(CODE), GRANT),
        (ByHeartbeat("ppg"), Grant("wrist-1", "bob", ("ppg",))),
        (ByHeartbeat("ppg"), Grant("wrist-2", "ada", ("ppg",))),
        (ByHeartbeat("ppg"), Grant("wrist-1", "ada", ("ppg", "glucose"))),
    ],
)
def test_the_daemon_answers_no_other_method_or_grant(proof, grant):
    sensor, daemon = End("sensor", proof, grant=grant), End("daemon", ByHeartbeat("ecg"))
    run((sensor, daemon))
    assert outcome(sensor, daemon) == ("no_answer", "mismatch")
    assert not daemon.sent


def test_rewriting_the_method_on_the_way_leaves_no_common_key():
    sensor, daemon = End("sensor", BySecret(CODE)), End("daemon", Forwarder("pska"))
    (wanted,) = End("sensor", ByVault("ecg")).pairing.tick(0)

    def rewrite(sender, message, second):
        return [(second, wanted[:34] + message[34:] if message[1] == 1 else message)]

    run((sensor, daemon), network=rewrite)
    assert daemon.pairing.has_begun
    assert outcome(sensor, daemon) == ("timeout", "timeout")


def test_duplicates_echoes_and_damaged_copies_change_nothing():
    sensor, daemon = by_code()

    def noisy(sender, message, second):
        if message[1] != 1 or sender.pairing.has_begun:
            sender.inbox.append((second, message))
        damaged = [
            message[:-1],
            message + b"x",
            message[:5] + bytes([message[5] ^ 1]) + message[6:],
        ]
        return [(second, copy) for copy in (*damaged, message, message)]

    run((sensor, daemon), network=noisy)
    assert outcome(sensor, daemon) == ("paired", "paired")
    assert daemon.pairing.ignored >= 10


def test_a_key_of_low_order_does_not_use_up_the_attempt():
    sensor, daemon = by_code()
    (hello,) = End("sensor", BySecret(CODE)).pairing.tick(0)
    assert daemon.pairing.receive(hello[:34] + bytes(32), 0) == []
    run((sensor, daemon))
    assert outcome(sensor, daemon) == ("paired", "paired")


def test_a_sensor_keeps_calling_until_the_window_opens():
    ends = by_code()
    assert run(ends, network=lambda _, message, second: [(second, message)] * (second > 30)) == 32
    assert outcome(*ends) == ("paired", "paired")


@given(
    st.sampled_from([b"", b"\x01\x01", b"\x01\x02", b"\x01\x03\x00\x00"]), st.binary(max_size=80)
)
def test_any_bytes_are_ignored_before_and_after_the_handshake(start, rest):
    sensor, daemon = by_code()

    def after_noise(sender, message, second):
        return [(second, start + rest), (second, message)]

    run((sensor, daemon), network=after_noise)
    assert outcome(sensor, daemon) == ("paired", "paired")
