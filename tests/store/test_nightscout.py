import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitalward.signals.times import HOUR, format_time, parse_time
from vitalward.store import nightscout, samples, schema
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


def recorded(connection, until_ns=AT_NS, *, crash=False):
    """The total in the record once what is due has been submitted."""
    while due := nightscout.settle(connection, "p", until_ns):
        assert not samples.add(connection, due.frames).conflicts
        if crash:
            break
        nightscout.settled(connection, "p", due.ids)
    return sum(frame.values.sum() for frame in samples.read(connection, "p", "bolus", 0, 2 * AT_NS))


def test_at_one_time_different_doses_add_up_and_equal_ones_count_once(connection):
    put(connection, "a", 2)
    assert recorded(connection) == 2
    put(connection, "b", 0.5)
    put(connection, "c", 2)
    assert recorded(connection) == 2.5


def test_a_lowered_dose_stays_in_the_record_and_its_correction_is_set_aside(connection):
    put(connection, "a", 6)
    recorded(connection)
    put(connection, "a", 2)
    assert nightscout.settle(connection, "p", AT_NS).overstated == 1
    assert recorded(connection) == 6
    assert connection.execute(schema.aside.select()).one().why == "conflict"


def test_a_dose_entered_ahead_can_change_freely_until_its_time(connection):
    put(connection, "a", 6, AT_NS + HOUR)
    put(connection, "b", 1, AT_NS + HOUR)
    assert recorded(connection) == 0
    put(connection, "a", 2, AT_NS + 2 * HOUR)
    nightscout.delete(connection, "p", ["b"])
    assert nightscout.patients_waiting(connection, AT_NS) == []
    assert nightscout.patients_waiting(connection, AT_NS + 2 * HOUR) == ["p"]
    assert recorded(connection, AT_NS + 2 * HOUR) == 2


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 5), st.booleans()), max_size=8))
def test_through_any_edits_and_crashes_the_record_holds_the_most_that_ever_stood(store, changes):
    standing, most = {}, 0
    with store.read() as connection:
        for id_, insulin, crash in changes:
            standing[id_] = insulin
            if insulin:
                put(connection, id_, insulin)
            else:
                nightscout.delete(connection, "p", [id_])
            most = max(most, sum(set(standing.values())))
            assert recorded(connection, crash=crash) == most
