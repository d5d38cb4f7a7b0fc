import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitalward.signals.frames import Readings
from vitalward.signals.times import HOUR, format_time, parse_time
from vitalward.store import aside, backfill, nightscout, samples
from vitalward.store.database import Database

AT_NS = parse_time("2027-01-02T10:00Z")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Database(tmp_path_factory.mktemp("store"), create=True) as database:
        yield database


@pytest.fixture
def connection(store):
    with store.read() as connection:  # rolled back at the end
        yield connection


def put(connection, id_, insulin, time_ns=AT_NS):
    document = {"insulin": insulin, "created_at": format_time(time_ns)}
    nightscout.put(connection, "p", [nightscout.Treatment(id_, time_ns, document)])


def recorded(connection, until_ns=AT_NS, *, crash=False, tail=None, keyed=False):
    """The total in the record once what is due has been submitted, to the `tail` if given."""
    while due := nightscout.settle(connection, "p", until_ns, tail or [], lambda _: keyed):
        if tail is None:
            samples.add(connection, due.frames)
        else:
            tail += due.frames
        if crash:
            break
        nightscout.settled(connection, "p", due.ids)
    found = samples.read(connection, "p", "bolus", 0, 2 * AT_NS, tail or [])
    return sum(frame.values.sum() for frame in found)


def test_at_one_time_different_doses_add_up_and_equal_ones_count_once(connection):
    put(connection, "a", 2)
    assert recorded(connection) == 2
    put(connection, "b", 0.5)
    put(connection, "c", 2)
    assert recorded(connection) == 2.5


def test_a_lowered_dose_is_replaced_judged_again_and_its_old_amount_set_aside(connection):
    put(connection, "a", 6)
    recorded(connection)
    put(connection, "a", 2)
    assert recorded(connection) == 2
    assert [frame.values.tolist() for _, frame in aside.kept(connection, "p")] == [[6]]
    assert [*backfill.waiting(connection, "p").values()] == [("p", "bolus", AT_NS, AT_NS + 1)]


def test_a_dose_edited_to_another_time_moves(connection):
    put(connection, "a", 6)
    recorded(connection)
    put(connection, "a", 5, AT_NS - HOUR)
    recorded(connection)
    [frame] = samples.read(connection, "p", "bolus", 0, 2 * AT_NS)
    assert (frame.times_ns.tolist(), frame.values.tolist()) == ([AT_NS - HOUR, AT_NS], [5, 0])


@pytest.mark.parametrize(("uploaded", "keyed"), [(3, False), (5, True)])
def test_an_uploader_cannot_take_away_another_devices_dose(connection, uploaded, keyed):
    samples.add(connection, [Readings("p", "bolus", np.array([AT_NS]), np.array([5.0]))])
    put(connection, "a", uploaded)
    recorded(connection, keyed=keyed)
    nightscout.delete(connection, "p", ["a"])
    assert recorded(connection, keyed=keyed) == 5


def test_a_dose_entered_ahead_can_change_freely_until_its_time(connection):
    put(connection, "a", 6, AT_NS + HOUR)
    put(connection, "b", 1, AT_NS + HOUR)
    assert recorded(connection) == 0
    put(connection, "a", 2, AT_NS + 2 * HOUR)
    nightscout.delete(connection, "p", ["b"])
    assert nightscout.patients_waiting(connection, AT_NS) == []
    assert nightscout.patients_waiting(connection, AT_NS + 2 * HOUR) == ["p"]
    assert recorded(connection, AT_NS + 2 * HOUR) == 2


CHANGES = st.tuples(st.sampled_from("abc"), st.integers(0, 5), st.integers(0, 1), st.booleans())


@given(st.lists(CHANGES, max_size=8), st.booleans())
def test_through_any_edits_and_crashes_the_record_holds_what_stands(store, changes, in_log):
    standing, tail = {}, [] if in_log else None
    with store.read() as connection:
        for id_, insulin, hours, crash in changes:
            standing[id_] = hours, insulin
            if insulin:
                put(connection, id_, insulin, AT_NS - hours * HOUR)
            else:
                nightscout.delete(connection, "p", [id_])
            total = sum(amount for _, amount in set(standing.values()))
            assert recorded(connection, crash=crash, tail=tail) == total
        samples.add(connection, tail or [])
        assert recorded(connection) == sum(amount for _, amount in set(standing.values()))
