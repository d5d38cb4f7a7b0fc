"""What is particular to the store on PostgreSQL. The `connection` fixture runs the rest there."""

import json
import math
import threading

import psycopg
import pytest
from msgspec.structs import replace
from sqlalchemy.exc import DBAPIError

from tests.daemon.running import until
from tests.store.postgres import PASSWORD
from tests.store.test_handling import episode
from vitalward.errors import InputError
from vitalward.store import accounts, alerts
from vitalward.store.database import ADDRESS_FILE_NAME, Away, Database, point
from vitalward.store.handling import actions


@pytest.fixture
def url(postgres, tmp_path):
    url = postgres.new_database()
    point(tmp_path, url)
    Database(tmp_path, create=True).close()
    return url


def test_commands_reach_it_through_the_data_directory(url, tmp_path, vitalward):
    vitalward("device", "add", "p", "--data-dir", tmp_path)
    listed = vitalward("device", "list", "--data-dir", tmp_path, "--format", "json").stdout
    assert '"p"' in json.dumps(json.loads(listed))
    assert [file.name for file in tmp_path.iterdir()] == [ADDRESS_FILE_NAME]
    assert not (tmp_path / ADDRESS_FILE_NAME).stat().st_mode & 0o077


def test_a_newer_format_is_refused_untouched(url, tmp_path):
    with psycopg.connect(url, autocommit=True) as raw:
        raw.execute("UPDATE store_format SET version = 99; DROP TABLE outbox")
        with pytest.raises(InputError, match=r"format 99.*upgrade"):
            Database(tmp_path, create=True)
        left = raw.execute("SELECT version, to_regclass('outbox') FROM store_format").fetchall()
    assert left == [(99, None)]


def test_a_wrong_address_is_explained_without_its_password(url, postgres, tmp_path, free_port):
    for wrong, said in {
        url.replace("ward:", "other:"): "check its address and login",
        postgres.url("absent"): "does not exist",
        postgres.new_database(): "holds no store",
        url.replace(PASSWORD, f"a@{PASSWORD}"): "write @ as %40",
        url.replace(PASSWORD, f"1/{PASSWORD}"): "/ as %2F",
        url.replace(PASSWORD, f"%{PASSWORD}"): "% as %25",
        url.replace("postgresql", "mysql"): "must look like",
        url.replace("127.0.0.1", "db.invalid"): "sslmode=verify-full",
        url.replace(str(postgres.port), str(free_port())): "does not answer",
    }.items():
        with pytest.raises(InputError, match=said) as refusal:
            Database(tmp_path, url=wrong)
        assert PASSWORD not in str(refusal.value)
        assert isinstance(refusal.value, Away) == (said == "does not answer")


def test_a_sqlite_store_is_not_hidden_by_the_setting(postgres, tmp_path):
    Database(tmp_path, create=True).close()
    with pytest.raises(InputError, match="holds a SQLite store"):
        point(tmp_path, postgres.new_database())


def test_evidence_that_json_has_no_word_for_is_stored(connection):
    odd = replace(episode(), evidence={"low": -math.inf, "text": "\0"})
    alerts.record(connection, [odd], 1)
    assert alerts.find(connection)[0].evidence == odd.evidence


def test_actions_get_their_ids_in_the_order_of_their_commits(url, tmp_path):
    def act_second():
        with database.write(in_turn=False) as connection:
            actions.record(connection, "second", "note", "p", 2)

    with Database(tmp_path) as database, psycopg.connect(url, autocommit=True) as raw:
        with database.write(in_turn=False) as connection:
            actions.record(connection, "first", "note", "p", 1)
            (second := threading.Thread(target=act_second)).start()
            until(lambda: raw.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
            assert not raw.execute("SELECT * FROM actions").fetchall()
        second.join()
        with database.read() as connection:
            assert [a.who for a in actions.after(connection, 0, 9)] == ["first", "second"]


def test_a_pinned_connection_that_has_ended_never_writes_again(url, tmp_path):
    with Database(tmp_path) as database, psycopg.connect(url, autocommit=True) as raw:
        database.pin()
        with database.write() as connection:
            pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        raw.execute("SELECT pg_terminate_backend(%s, 60000)", [pid])
        for _ in range(3):
            with pytest.raises(DBAPIError), database.write() as connection:
                accounts.add_device(connection, "p", "", 1)
        with database.read() as connection:
            assert not accounts.devices(connection)
