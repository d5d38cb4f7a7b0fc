import sqlite3
from contextlib import closing

import pytest

from vitalward.errors import InputError
from vitalward.store import accounts
from vitalward.store.database import FILE_NAME, Database


def test_a_new_store_is_readable_by_its_owner_alone(tmp_path):
    with Database(tmp_path / "data", create=True):
        files = [tmp_path / "data", *(tmp_path / "data").iterdir()]
        assert len(files) > 2
        assert not any(file.stat().st_mode & 0o077 for file in files)


def test_a_store_of_a_newer_format_is_refused_untouched(tmp_path):
    Database(tmp_path, create=True).close()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as raw, raw:
        raw.execute("UPDATE store_format SET version = 99")
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        Database(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_wrong_data_directory_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no store"):
        Database(tmp_path)
    (tmp_path / FILE_NAME).write_text("not a database, but long enough to have a header" * 10)
    with pytest.raises(InputError, match="not a database"):
        Database(tmp_path)


def test_a_failed_transaction_leaves_nothing(tmp_path):
    with Database(tmp_path, create=True) as database:
        with pytest.raises(InputError), database.write() as connection:
            accounts.add_device(connection, "p", "", 1)
            accounts.add_device(connection, "not/an/id", "", 1)
        with database.read() as connection:
            assert not accounts.devices(connection)


def test_secrets_are_stored_hashed_and_stop_working_when_revoked(tmp_path):
    with Database(tmp_path, create=True) as database, database.write() as connection:
        device, password = accounts.add_device(connection, "p", "", 1)
        _, token = accounts.add_user(connection, "nurse", "viewer", 1)
        assert accounts.device_with(connection, device.username, password) == device
        assert not accounts.device_with(connection, device.username, token)
        assert accounts.user_with(connection, token).name == "nurse"
        assert not accounts.user_with(connection, password)
        accounts.revoke_device(connection, device.username, 2)
        accounts.revoke_user(connection, "nurse", 2)
        assert not accounts.device_with(connection, device.username, password)
        assert not accounts.user_with(connection, token)
    content = (tmp_path / FILE_NAME).read_bytes()
    assert device.username.encode() in content
    assert password.encode() not in content
    assert token.encode() not in content
