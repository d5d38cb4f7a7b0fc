"""Backups, restores and moves carry every table, and overwrite nothing."""

import hashlib
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.store.operations.stocked import GONE, KEPT, command, contents, stock
from vitalward.errors import InputError
from vitalward.store import accounts, keys, schema
from vitalward.store.database import FILE_NAME, Database
from vitalward.store.handling import actions
from vitalward.store.operations.files import without_daemon


@pytest.fixture
def backup(tmp_path):
    stock(tmp_path / "old")
    command(tmp_path / "old", "backup", tmp_path / "backup")
    return tmp_path / "backup"


def unlocked(data_dir):
    with Database(data_dir) as database, database.read() as connection:
        key_file = keys.open_key_file(connection, data_dir)
        return sorted(key.unlock(key_file).secret for key in keys.live(connection))


@pytest.mark.parametrize("is_to_postgres", [False, True])
def test_a_restore_gives_back_every_table_and_key(tmp_path, url, is_to_postgres, request):
    old, backup, new = (tmp_path / name for name in ("old", "it's a backup", "new"))
    stock(old, url)
    command(old, "backup", backup)
    to = ["--to", request.getfixturevalue("postgres").new_database()] if is_to_postgres else []
    command(new, "restore", backup, *to)

    before, after = contents(old), contents(new)
    assert {name for name, rows in before.items() if not rows} == {"erasures", "cluster"}
    assert {name for name in before if before[name] != after[name]} == {"sessions", "audit_waiting"}
    [noted] = set(after["audit_waiting"]) ^ set(before["audit_waiting"])
    assert "store restored" in noted and not after["sessions"]
    assert unlocked(new) == unlocked(old) != []
    assert command(new, "audit", "verify").exit_code == 0
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=backup, check=True)
    private = [backup, new, *backup.iterdir(), *new.glob("vitalward*"), *new.glob("*.url")]
    assert not [path for path in private if path.stat().st_mode & 0o077]


def test_a_move_carries_every_table_and_no_id_is_given_out_again(tmp_path, postgres):
    stock(tmp_path)
    command(tmp_path, "audit", "checkpoint")
    with Database(tmp_path) as database, database.read() as connection:
        [newest] = actions.latest(connection, most=1)
    command(tmp_path, "erase", newest.patient, "--yes")
    before, url = contents(tmp_path), postgres.new_database()
    with without_daemon(tmp_path), pytest.raises(InputError, match="a daemon is using it"):
        command(tmp_path, "move", "--to", url)
    command(tmp_path, "move", "--to", url)

    assert contents(tmp_path) == before and not (tmp_path / FILE_NAME).exists()
    with Database(tmp_path) as database, database.write() as connection:
        assert database.server
        actions.record(connection, "nurse", "pause", GONE, 1)
        assert actions.latest(connection, most=1)[0].id > newest.id
    command(tmp_path, "audit", "checkpoint")
    assert command(tmp_path, "audit", "verify").exit_code == 0

    stock(other := tmp_path / "other")
    with pytest.raises(InputError, match="holds a store already"):
        command(other, "move", "--to", url)
    assert KEPT in str(contents(other)["devices"]) and (other / FILE_NAME).exists()


def test_the_key_file_can_be_kept_apart(tmp_path, backup):
    command(tmp_path / "old", "backup", tmp_path / "bare", "--without-key")
    assert {path.name for path in (tmp_path / "bare").iterdir()} == {"store.sqlite3", "SHA256SUMS"}
    assert "no key file" in command(tmp_path / "a", "restore", tmp_path / "bare").stderr
    command(tmp_path / "b", "restore", backup, "--key-file", tmp_path / "apart/key")
    command(tmp_path / "c", "restore", tmp_path / "bare", "--key-file", tmp_path / "apart/key")
    assert unlocked(tmp_path / "b") == unlocked(tmp_path / "c") == unlocked(tmp_path / "old")

    stock(other := tmp_path / "other")
    with pytest.raises(InputError, match="not this store's key file"):
        command(tmp_path / "d", "restore", backup, "--key-file", other / "vitalward.key")
    assert len(unlocked(other)) == 2 and not (tmp_path / "d" / FILE_NAME).exists()


def test_what_was_revoked_in_the_replaced_store_stays_so(tmp_path):
    old, backup = tmp_path / "old", tmp_path / "backup"
    devices = stock(old)
    for name in ("leaver", "renewed", "stayer"):
        command(old, "user", "add", name)
    command(old, "backup", backup)
    with Database(old) as database, database.write() as connection:
        keys.revoke(connection, "admin", 2, schema.access.keys.c.device == devices[KEPT])
        accounts.revoke_user(connection, "leaver", 2)
        accounts.revoke_user(connection, "renewed", 2)
        accounts.add_user(connection, "renewed", "viewer", 3)
    command(old, "erase", GONE, "--yes")

    assert "WORKS AGAIN" in command(tmp_path / "blind", "restore", backup).stderr
    said = command(new := tmp_path / "new", "restore", backup, "--replaced", old).stderr
    assert "user leaver" in said and f"vitalward erase {GONE}\n" in said
    with Database(new) as database, database.read() as connection:
        assert [u.name for u in accounts.users(connection) if not u.revoked_ns] == ["stayer"]
        assert {d.patient for d in accounts.devices(connection) if not d.revoked_ns} == {KEPT}
        assert not keys.live(connection)
    assert command(new, "audit", "verify").exit_code == 0


def test_a_store_made_after_the_loss_revokes_and_erases_nobody(tmp_path, backup):
    command(fresh := tmp_path / "fresh", "user", "add", "porter")
    with pytest.raises(InputError, match="fresh: is another store"):
        command(new := tmp_path / "new", "restore", backup, "--replaced", fresh)
    assert command(new, "restore", backup).exit_code == 0


def test_a_secret_from_a_new_store_says_so(tmp_path):
    said = [command(tmp_path / "typo", "user", "add", name).stderr for name in "ab"]
    assert ["made a new store" in text for text in said] == [True, False]


def test_nothing_is_overwritten(tmp_path, backup):
    with pytest.raises(InputError, match="exists already"):
        command(tmp_path / "old", "backup", backup)
    with pytest.raises(InputError, match="holds a store"):
        command(tmp_path / "old", "restore", backup)


def test_a_backup_never_fills_the_daemons_disk(tmp_path, backup, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=300 * 2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="free some space"):
        command(tmp_path / "old", "backup", tmp_path / "second")


def test_a_damaged_unfinished_or_newer_backup_is_refused(tmp_path, backup):
    def refused(said):
        with pytest.raises(InputError, match=said):
            command(tmp_path / "new", "restore", backup)
        assert not list(tmp_path.glob("new/vitalward*"))

    store, sums = backup / "store.sqlite3", backup / "SHA256SUMS"
    old = hashlib.sha256(store.read_bytes()).hexdigest()
    with closing(sqlite3.connect(store)) as raw:
        raw.executescript("UPDATE store_format SET version = 2")
    refused("store.sqlite3: is damaged")
    sums.write_text(sums.read_text().replace(old, hashlib.sha256(store.read_bytes()).hexdigest()))
    refused("store.sqlite3: has format 2")
    sums.unlink()
    refused("has no SHA256SUMS")
