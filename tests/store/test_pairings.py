import pytest

from vitalward.errors import InputError
from vitalward.security.key_file import KeyFile
from vitalward.security.keys import DeviceKey, Grant
from vitalward.signals.times import DAY
from vitalward.store import accounts, keys, pairings

KEY_FILE = KeyFile(bytes(32))


def device(connection, *keyed):
    name = accounts.add_device(connection, "p", "", 1)[0].username
    if keyed:
        keys.add(connection, KEY_FILE, DeviceKey(Grant(name, "p", keyed), bytes(32)), "secret", 1)
    return name


def ask(connection, name, signals, method=None, now_ns=2):
    return pairings.ask(connection, KEY_FILE, "ada", name, now_ns, signals=signals, method=method)


def test_a_first_sensor_gets_a_code_that_is_stored_encrypted(connection):
    name = device(connection)
    with pytest.raises(InputError, match="pair with a secret"):
        ask(connection, name, ["ecg"], "heartbeat")
    window, code = ask(connection, name, ["ecg"])
    assert (window.method, window.unlock_code(KEY_FILE)) == ("secret", code)
    assert code[12:].encode() not in window.code


def test_failed_guesses_at_a_body_are_limited_for_a_day_and_a_code_still_works(connection):
    device(connection, "ecg", "abp")
    for _ in range(pairings.MOST_FAILURES):
        window, _ = ask(connection, device(connection), ["ppg"])
        assert (window.method, window.trusted) == ("heartbeat", "ecg")
        pairings.advance(connection, window.id, "begun", 2)
        pairings.fail(connection, "ada", window, "no_match", 3)
    with pytest.raises(InputError, match="limit"):
        ask(connection, window.device, ["ppg"])
    assert ask(connection, window.device, ["ppg"], "secret")[1]
    assert ask(connection, window.device, ["ppg"], now_ns=DAY + 2)[0].method == "heartbeat"


def test_a_window_that_was_closed_gives_no_key(connection):
    window, _ = ask(connection, device(connection), ["ecg"])
    accounts.revoke_device(connection, window.device, 3)
    assert not pairings.succeed(connection, KEY_FILE, window, DeviceKey(window.grant, bytes(32)), 4)
    assert not keys.find(connection)


def test_an_old_key_stays_until_the_new_one_has_been_in_use(connection):
    name = device(connection, "ecg")
    [old] = keys.live(connection)
    keys.save_records(connection, {old.id: b"used"}, 1)
    new = DeviceKey(old.grant, bytes(range(32)))
    keys.add(connection, KEY_FILE, new, "renewal", 2)
    assert (keys.replaced(connection, DAY), pairings.renewable(connection, name).id) == ([], old.id)
    keys.save_records(connection, {new.id: b"used"}, DAY)
    assert keys.replaced(connection, DAY + keys.OVERLAP_NS) == []
    assert keys.replaced(connection, DAY + keys.OVERLAP_NS + 1) == [old.id]
