"""What a worker does with its share, apart from the servers."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.daemon.scenario import episodes, one_second_frames, replayed
from vitalward.daemon import journal
from vitalward.daemon.cluster import sessions
from vitalward.daemon.cluster.worker import name_of, quota
from vitalward.daemon.handling.following import Following
from vitalward.daemon.mqtt.transport import Message
from vitalward.errors import InputError
from vitalward.settings import Settings, load_settings
from vitalward.settings.cluster import Cluster
from vitalward.signals.times import MINUTE, SECOND
from vitalward.store import alerts
from vitalward.store.database import Database
from vitalward.store.handling import actions
from vitalward.store.partitions import Share, partition_of

START_NS = 1_798_000_000 * SECOND
OWN = partition_of("ada", 16)


def test_patients_are_in_the_partitions_in_which_nats_puts_them():
    assert [partition_of(name, 16) for name in ("bed-1", "p0", "_system")] == [6, 13, 0]


@pytest.mark.parametrize("count", [1, 3, 5, 16, 20])
def test_the_quotas_are_even_and_cover_every_partition(count):
    names = [f"w{number:02}" for number in range(count)]
    quotas = [quota(name, names, 16) for name in names]
    assert sum(quotas) == 16
    assert max(quotas) - min(quotas) <= 1


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"broker": None}, "needs `broker`"),
        ({"http": "0.0.0.0:8080", "tls_by_proxy": True}, "set `cluster.advertise`"),
        ({"cluster": Cluster(advertise="http://one.invalid:8080")}, "unencrypted"),
    ],
)
def test_a_worker_that_the_others_could_not_safely_reach_is_refused(given, said):
    with pytest.raises(InputError, match=said):
        name_of(Settings(**{"broker": "mqtt://127.0.0.1", "cluster": Cluster()} | given))


def test_patients_who_change_hands_again_and_again_have_the_alerts_of_a_replay(tmp_path):
    policy = load_settings(None)[1]
    own = [one_second_frames(n, START_NS, 4 * MINUTE, MINUTE) for n in range(4)]
    homes = [partition_of(frames[0].patient, 4) for frames in own]
    assert len(set(homes)) == 4
    workers = [journal.Journal(policy, Share(4, frozenset(one))) for one in (range(4), ())]
    with Database(tmp_path, create=True) as database:
        for step, from_ns in enumerate(range(START_NS, START_NS + 4 * MINUTE, 5 * SECOND)):
            now_ns = from_ns + 5 * SECOND
            due = [
                frame
                for frames in own
                for frame in frames
                if (not step or from_ns < frame.end_ns) and frame.end_ns <= now_ns
            ]
            for worker in workers:
                frames = [frame for frame in due if worker.share.owns(frame.patient)]
                _, writes = worker.step(frames, now_ns, 5.0 * step)
                with database.write() as connection:
                    journal.write(connection, writes)
                worker.forget_moved(writes)
            if step % 3 == 1:
                moved = Share(4, frozenset({step % 4}))
                old, new = sorted(workers, key=lambda w: step % 4 not in w.share.partitions)
                old.drop(moved)
                (arriving := journal.Journal(policy, moved)).restore(database, now_ns)
                new.adopt(arriving)
                assert not any(map(moved.owns, old.pipeline.patients))
        with database.read() as connection:
            found = episodes(alerts.find(connection))
    assert len(found) > 8
    assert found == episodes(alert for frames in own for alert in replayed(frames))


def test_each_action_is_applied_once_when_a_partition_that_is_behind_is_taken_over(tmp_path):
    share, theirs = Share(16, frozenset({OWN})), partition_of("p0", 16)
    with Database(tmp_path, create=True) as database, database.write() as connection:
        for patient in ("p0", "ada") * 3:
            actions.record(connection, "nurse", "reenrol", patient, 1)
        actions.mark_followed(connection, 2, [theirs])
        following = Following(connection, share)
        following.last = 4
        share.partitions |= {theirs}
        following.reread(connection)
        later = actions.after(connection, following.last, 9)
        assert [action.id for action in later if following.awaits(action)] == [3, 5, 6]
        following.write(connection, 6)
        assert [actions.followed(connection, one) for one in (OWN, theirs)] == [6, 6]


class Wire:
    """Stands in for a connection to NATS."""

    def __init__(self):
        self.sent, self.had_session = b"", True

    def send(self, data):
        self.sent += data

    def pause(self, paused):
        self.is_paused = paused


@pytest.fixture
def nats(monkeypatch):
    """`deliver` hands a message to a worker that has just connected to ada's partition."""
    own = SimpleNamespace(clock_s=0.0, link=Wire(), failed=[])
    monkeypatch.setattr(sessions, "time", SimpleNamespace(monotonic=lambda: own.clock_s))
    own.sessions = sessions.Sessions([], "s", 16, 3, asyncio.sleep, own.failed.append)

    def connect(role, client_id, subscription):
        subscription.made(own.link)
        own.deliver = lambda packet_id, payload, patient="ada": subscription.deliver(
            Message(f"vitalward/part/{OWN}/{patient}/ecg/json", payload, None, own.link, packet_id)
        )

    own.sessions._connect = connect
    own.sessions.open([OWN])
    own.sessions.start([OWN])
    return own


def test_what_is_redelivered_late_is_in_one_batch_with_what_came_first(nats):
    nats.deliver(b"1", b"new")
    nats.clock_s = 3.5
    assert not nats.sessions.take()
    nats.deliver(b"2", b"old")
    nats.clock_s = 4.0
    taken = nats.sessions.take()
    assert [(m.topic, m.payload) for m in taken] == [
        ("vitalward/in/ada/ecg/json", payload) for payload in (b"new", b"old")
    ]


def test_a_repeat_neither_waits_twice_nor_acknowledges_the_next_holder_of_its_id(nats):
    nats.clock_s = 4.0
    for _ in range(100):
        nats.deliver(b"1", b"first")
    taken = nats.sessions.take()
    assert len(taken) == 1
    nats.sessions.acknowledge(taken)
    nats.deliver(b"1", b"first")
    nats.deliver(b"1", b"second")
    assert [message.payload for message in nats.sessions.take()] == [b"second"]
    assert nats.link.sent == b"1"
    # If NATS never had the acknowledgement, it must get another in the end.
    for nats.clock_s in (5.0, 6.0):
        nats.sessions.acknowledge([])
    nats.deliver(b"1", b"first")
    assert nats.sessions.pending == 1


def test_a_worker_that_takes_nothing_stops_reading(nats):
    for number in range(40):
        nats.deliver(bytes([number]), bytes(256 * 1024))
    assert nats.link.is_paused


def test_a_message_in_another_partition_than_its_patients_is_not_monitored(nats):
    nats.clock_s = 4.0
    nats.deliver(b"1", b"{}", patient="p0")
    assert (nats.sessions.pending, nats.link.sent) == (0, b"1")
    assert nats.failed == ["the partitioning in NATS"]


def test_a_session_that_nats_has_lost_is_not_made_anew_in_silence(nats):
    nats.link.had_session = False
    nats.sessions.open([OWN + 1])
    assert nats.failed == ["keeping a partition's session in NATS"]
