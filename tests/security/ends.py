"""Bodies to listen to, and a network on which pairings run in simulated time."""

from functools import cache

import numpy as np

from tests.models.waves import NORMAL, PULSE, draw
from vitalward.security.by_heartbeat import ByHeartbeat
from vitalward.security.keys import Grant
from vitalward.security.pairing import Pairing
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

GRANT = Grant("wrist-1", "ada", ("ppg",))
RATE_HZ, SECONDS = 125, 260


def rhythm(seed, spread_s=0.03, interval_s=0.8):
    intervals_s = np.random.default_rng(seed).normal(
        interval_s, spread_s, int(SECONDS / interval_s)
    )
    return np.cumsum(intervals_s)


@cache
def body(seed, spread_s=0.03):
    beats_s = rhythm(seed, spread_s)
    ecg = draw(beats_s, SECONDS, RATE_HZ, NORMAL)
    return {"ecg": ecg, "ecg_2": -2 * ecg, "ppg": draw(beats_s + 0.3, SECONDS, RATE_HZ, PULSE)}


class End:
    """A pairing on a body. Its clock reads `epoch_s` at first, and runs `fast` too fast."""

    def __init__(self, role, proof, worn=None, *, grant=GRANT, epoch_s=0, fast=0, packet_s=1):
        self._worn, self._epoch_s, self._fast, self._packet_s = worn or {}, epoch_s, fast, packet_s
        self.pairing = Pairing(role, grant, proof, self.clock_ns(0))
        self.proof, self.inbox, self.sent = proof, [], []

    def clock_ns(self, time_s):
        return round((self._epoch_s + time_s * (1 + self._fast)) * SECOND)

    def step(self, second):
        if second and second % self._packet_s == 0:
            first = second - self._packet_s
            for signal, samples in self._worn.items():
                piece = samples[first * RATE_HZ : second * RATE_HZ]
                self.pairing.hear(Waveform("ada", signal, self.clock_ns(first), RATE_HZ, piece))
        return self.pairing.tick(self.clock_ns(second))


def heartbeat(role, worn, **options):
    signal = "ecg" if role == "daemon" else "ppg"
    return End(role, ByHeartbeat(signal), {signal: worn[signal]} if worn else None, **options)


def run(*links, network=lambda sender, message, second: [(second, message)], each_second=None):
    """Run (sensor, daemon) pairs to their end, and say how long it took.

    `network` gives the times and messages that arrive for one that is sent.
    """
    peers = {one: other for link in links for one, other in (link, link[::-1])}

    def send(end, messages, second):
        end.sent += messages
        for message in messages:
            peers[end].inbox += network(end, message, second)

    for second in range(SECONDS):
        if each_second:
            each_second(second)
        for end in peers:
            send(end, end.step(second), second)
        while due := [(end, item) for end in peers for item in end.inbox if item[0] <= second]:
            for end, item in due:
                end.inbox.remove(item)
                send(end, end.pairing.receive(item[1], end.clock_ns(second)), second)
        if all(end.pairing.is_over for end in peers):
            return second
    raise AssertionError("a pairing never ended")


def outcome(*ends):
    return tuple("paired" if end.pairing.key else end.pairing.failure for end in ends)


def spy(proof):
    """The kinds and bodies of the messages that reach a proof from now on, with their times."""
    heard, receive = [], proof.receive

    def note(channel, kind, content, now_ns):
        heard.append((kind, content, now_ns))
        receive(channel, kind, content, now_ns)

    proof.receive = note
    return heard
