from collections import Counter, defaultdict

from hypothesis import given
from hypothesis import strategies as st

from vitalward.daemon.mqtt import inbox as limits
from vitalward.daemon.mqtt.inbox import Inbox
from vitalward.daemon.mqtt.transport import Message


def fill(inbox, prefix, devices, count, size=550):
    payload = bytes(size)
    for device in range(devices):
        for _ in range(count):
            inbox.put(Message(prefix, payload, f"{prefix}{device}"))


def test_every_live_message_is_in_the_next_batch_and_flooders_share_the_rest():
    inbox = Inbox()
    fill(inbox, "gateway", 40, 500)
    for _ in range(3):
        fill(inbox, "live", 1_000, 2)  # over 300 ms of a full ward
        batch = inbox.take()
        shares = Counter(message.device for message in batch if message.topic == "gateway")
        assert len(batch) == 2_000 + 240
        assert list(shares.values()) == [6] * 40


def test_flooders_with_large_frames_take_turns_within_a_bound_in_bytes():
    inbox, served = Inbox(), []
    fill(inbox, "gateway", 40, 3, size=200_000)
    while len(served) < 40:
        batch = inbox.take()
        assert sum(len(message.payload) for message in batch) < limits.BACKLOG_BYTES + 200_000
        served += [message.device for message in batch]
    assert len(set(served[:40])) == 40


def test_a_discarded_lane_leaves_the_others_and_the_count_right():
    inbox = Inbox()
    fill(inbox, "erased", 2, 1_000)
    fill(inbox, "live", 3, 2)
    inbox.discard(lambda message: message.topic == "erased")
    assert inbox.pending == 6 and not inbox.is_full("erased0")
    assert [message.topic for message in inbox.take()] == ["live"] * 6


def test_whole_ward_catches_up_after_an_outage_in_bounded_batches():
    inbox = Inbox()
    fill(inbox, "live", 4_000, 25)
    sizes = [len(batch) for batch in iter(inbox.take, [])]
    assert min(sizes[:-1]) > 2_000  # far more than arrive while a batch is judged
    assert max(sizes) < limits.BATCH_MESSAGES + limits.LIVE_MESSAGES
    assert sum(sizes) == 100_000


def test_device_with_nothing_waiting_is_never_held_back_by_others():
    inbox = Inbox()
    fill(inbox, "gateway", 300, 1, size=250_000)
    assert inbox.is_full("gateway0")
    assert not inbox.is_full("live0")


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 900), st.sampled_from([0, 90_000]))))
def test_each_message_comes_out_once_and_in_its_devices_order(bursts):
    inbox, sent, taken = Inbox(), defaultdict(list), defaultdict(list)

    def take():
        for message in inbox.take():
            taken[message.device].append(message.topic)

    for device, count, size in bursts:
        payload = bytes(size)
        for _ in range(count):
            sent[str(device)].append(topic := str(len(sent[str(device)])))
            inbox.put(Message(topic, payload, str(device)))
        take()
    while before := inbox.pending:
        take()
        assert inbox.pending < before
    assert taken == sent
