import numpy as np
import pytest

from tests.security.ends import End, body, heartbeat, outcome, rhythm, run, spy
from vitalward.security import by_heartbeat
from vitalward.security.by_heartbeat import DEADLINE_NS, SEGMENT_NS, ByHeartbeat
from vitalward.security.channel import Kind, Proof
from vitalward.security.matching import MAX_LAG_S
from vitalward.signals.times import SECOND


def segment(beats_s, number):
    inside_s = beats_s[beats_s // 5 == number] - 5 * number
    return bytes(16) + bytes([len(inside_s)]) + (inside_s * 10_000).astype(">u2").tobytes()


class Claimant(Proof):
    """A dishonest end. It commits to `beats_s` at `commit_s(number)`, and reveals `shown_s`."""

    method, patience_ns = "heartbeat", 200 * SECOND

    def __init__(self, beats_s, commit_s=lambda number: 5 * number + 8, shown_s=None):
        self.beats_s, self._commit_s, self._shown_s = beats_s, commit_s, shown_s
        self.learnt_s, self._count, self._spans = np.empty(0), 0, [(0, 12), (12, 18), (18, 24)]
        self._may_reveal = True

    def receive(self, channel, kind, content, now_ns):
        self._may_reveal |= kind == Kind.MORE
        if kind == Kind.REVEAL:
            number = 0
            while content:
                size = 17 + 2 * content[16]
                times_s = np.frombuffer(content[17:size], ">u2") / 10_000 + 5 * number
                self.learnt_s, content = np.r_[self.learnt_s, times_s], content[size:]
                number += 1

    def advance(self, channel, now_ns):
        elapsed_s = (now_ns - channel.opened_ns) / SECOND
        while self._count < 24 and elapsed_s >= self._commit_s(self._count):
            opening = segment(self.beats_s, self._count)
            promise = by_heartbeat._commitment(channel, channel.role, self._count, opening)
            channel.send(Kind.COMMIT, promise)
            self._count += 1
        is_due = self._spans and elapsed_s >= 5 * self._spans[0][1] + 15
        if channel.role == "sensor" and self._may_reveal and is_due and self._count >= 12:
            shown_s = self.beats_s if self._shown_s is None else self._shown_s
            numbers, self._may_reveal = range(*self._spans.pop(0)), False
            channel.send(Kind.REVEAL, b"".join(segment(shown_s, n) for n in numbers))


def test_the_wearer_pairs_across_clocks_that_differ_and_a_slow_network():
    sensor = heartbeat("sensor", body(1), epoch_s=5_000, fast=200e-6)
    daemon = heartbeat("daemon", body(1), epoch_s=1_800_000_000)
    seconds = run((sensor, daemon), network=lambda _, message, second: [(second + 1, message)])
    assert sensor.pairing.key is not None
    assert sensor.pairing.key == daemon.pairing.key
    assert seconds < 85


def test_the_trusted_stream_may_come_in_long_packets():
    ends = heartbeat("sensor", body(1)), heartbeat("daemon", body(1), packet_s=30)
    run(ends)
    assert outcome(*ends) == ("paired", "paired")


def test_a_bad_start_is_made_good_by_listening_longer():
    late = {"ppg": np.r_[np.full(25 * 125, np.nan), body(1)["ppg"][25 * 125 :]]}
    ends = heartbeat("sensor", late), heartbeat("daemon", body(1))
    assert run(ends) > 100
    assert outcome(*ends) == ("paired", "paired")


@pytest.mark.parametrize(
    ("new", "trusted", "cause"),
    [((2,), (1,), "no_match"), ((1, 0), (1, 0), "too_regular"), ((1,), None, "no_signal")],
)
def test_a_refused_sensor_learns_neither_the_beats_nor_the_reason(new, trusted, cause):
    sensor, daemon = (
        heartbeat("sensor", body(*new)),
        heartbeat("daemon", trusted and body(*trusted)),
    )
    heard = spy(sensor.proof)
    run((sensor, daemon))
    assert outcome(sensor, daemon) == ("refused", cause)
    assert {kind for kind, _, _ in heard} == {Kind.COMMIT, Kind.MORE}


def test_whoever_knows_the_beats_in_time_is_accepted():
    """The limit of the method, and the control for the refusals below."""
    daemon, claimant = heartbeat("daemon", body(1)), End("sensor", Claimant(rhythm(1)))
    run((claimant, daemon))
    assert daemon.proof.is_proved


def test_the_right_beats_committed_late_are_refused():
    daemon = heartbeat("daemon", body(1))
    run((End("sensor", Claimant(rhythm(1), commit_s=lambda _: 62)), daemon))
    assert outcome(daemon) == ("late",)


def test_the_right_beats_must_be_those_committed():
    daemon = heartbeat("daemon", body(1))
    run((End("sensor", Claimant(rhythm(2), shown_s=rhythm(1))), daemon))
    assert outcome(daemon) == ("protocol",)


def relayed(head_start_s):
    """A relay plays the daemon to the real sensor, and commits to the daemon what that reveals."""
    sensor, daemon = heartbeat("sensor", body(1)), heartbeat("daemon", body(1))
    front = Claimant(rhythm(3), commit_s=lambda _: 0)
    back = Claimant(rhythm(3), commit_s=lambda n: 5 * n if len(front.learnt_s) else np.inf)
    relay = End("sensor", back)

    def pass_on(_):
        back.beats_s = front.learnt_s - head_start_s

    def network(sender, message, second):
        return [(second, message)] if sender is not relay or second >= head_start_s else []

    run((sensor, End("daemon", front)), (relay, daemon), network=network, each_second=pass_on)
    assert len(front.learnt_s) > 70
    assert sensor.pairing.key is None
    return daemon


@pytest.mark.parametrize(("head_start_s", "cause"), [(0, "late"), (10, "late"), (66, "no_signal")])
def test_a_relay_gains_nothing_from_the_real_sensors_reveal(head_start_s, cause):
    assert outcome(relayed(head_start_s)) == (cause,)


@pytest.mark.parametrize("head_start_s", [0, 10])
def test_without_the_deadline_that_relay_would_pass(head_start_s, monkeypatch):
    monkeypatch.setattr(by_heartbeat, "DEADLINE_NS", 200 * SECOND)
    assert relayed(head_start_s).proof.is_proved


def test_a_beat_is_revealed_only_once_no_commitment_could_hold_it():
    sensor, eager = heartbeat("sensor", body(1)), Claimant(rhythm(3), commit_s=lambda _: 0)
    heard = spy(eager)
    run((sensor, End("daemon", eager)))
    (revealed_ns,) = [now_ns for kind, _, now_ns in heard if kind == Kind.REVEAL]
    age_ns = revealed_ns - eager.learnt_s.max() * SECOND
    assert age_ns > SEGMENT_NS + DEADLINE_NS + MAX_LAG_S * SECOND


def test_the_sensor_reveals_nothing_to_a_daemon_that_has_not_committed():
    sensor, silent = heartbeat("sensor", body(1)), Claimant(rhythm(3), commit_s=lambda _: 999)
    run((sensor, End("daemon", silent)))
    assert not len(silent.learnt_s)


def test_the_sensors_own_commitments_and_beats_sent_back_are_refused():
    class Mirror(ByHeartbeat):
        def advance(self, channel, now_ns):
            pass

        def receive(self, channel, kind, content, now_ns):
            channel.send(kind, content)

    sensor = heartbeat("sensor", body(1))
    run((sensor, End("daemon", Mirror("ecg"))))
    assert outcome(sensor) == ("protocol",)


def test_the_sensor_refuses_a_daemon_that_watches_another_body():
    class Trusting(ByHeartbeat):
        def receive(self, channel, kind, content, now_ns):
            if kind == Kind.REVEAL:
                self._reveal(channel, 12)
            else:
                super().receive(channel, kind, content, now_ns)

    sensor = heartbeat("sensor", body(1))
    run((sensor, End("daemon", Trusting("ecg"), body(2))))
    assert outcome(sensor) == ("no_match",)
