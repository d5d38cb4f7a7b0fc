"""Erasing a patient leaves nothing of them, and everything of the others."""

import pytest
from msgspec.structs import replace

from tests.store.operations.stocked import GONE, KEPT, command, contents, mark, stock
from vitalward.daemon.release.courier import _Turn
from vitalward.errors import InputError
from vitalward.security.audit import AuditChain
from vitalward.store import audit, keys, log, schema
from vitalward.store.database import Database
from vitalward.store.dispatch import Search
from vitalward.store.handling.terms import Terms
from vitalward.store.operations import erasure
from vitalward.store.operations.files import without_daemon

# A table without a `patient` column goes in one of these, once erasure.py has been thought about.
CLEARED_BY_HAND = {"audit", "codec_grants", "log", "pending", "replay_records", "uploader_secrets"}
HOLD_NO_PATIENT = {
    *("actions_followed", "audit_checkpoints", "audit_rules", "cluster", "key_file", "sessions"),
    *("store_format", "terms", "users", "workers"),
}


def test_no_table_is_overlooked():
    unnamed = {table.name for table in schema.metadata.sorted_tables if "patient" not in table.c}
    assert unnamed - HOLD_NO_PATIENT == CLEARED_BY_HAND


def traces(patient, device):
    return [patient.encode(), device.encode(), mark(patient), mark(patient).hex().encode()]


def on_disk(folder, wanted):
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return [trace in stored for trace in wanted]


def test_not_a_byte_of_the_patient_is_left_in_the_files(tmp_path, url, request):
    devices = stock(tmp_path, url)
    # A connection that stays open, as a daemon's does, keeps SQLite from removing its journal.
    with Database(tmp_path) as database:

        def found(patient):
            folder = tmp_path
            if url:
                with database.read() as connection:
                    connection.exec_driver_sql("CHECKPOINT")
                    own = "SELECT oid FROM pg_database WHERE datname = current_database()"
                    number = connection.exec_driver_sql(own).scalar_one()
                folder = request.getfixturevalue("postgres").folder / f"data/base/{number}"
            return on_disk(folder, traces(patient, devices[patient]))

        if url:
            with database.write() as connection:
                connection.exec_driver_sql("ANALYZE")
        assert all(found(GONE))
        assert command(tmp_path, "erase", GONE, "--yes").exit_code == 0
        assert not any(found(GONE))
        assert all(found(KEPT))


def test_the_others_keep_every_row_and_the_chain_still_verifies(tmp_path, url):
    devices = stock(tmp_path, url)
    (exported := tmp_path / "exported").write_text(command(tmp_path, "audit", "checkpoint").stdout)
    before = contents(tmp_path)
    command(tmp_path, "erase", GONE, "--yes", "--note", "request 17")
    after = contents(tmp_path)

    for name in after.keys() - {"log"}:
        own = [row for row in before[name] if KEPT in row or devices[KEPT] in row]
        assert set(own) <= set(after[name]), name
    for name in CLEARED_BY_HAND - {"audit", "log"}:
        assert 2 * len(after[name]) == len(before[name]) > 0, name
    with Database(tmp_path) as database, database.read() as connection:
        assert len(log.tail(connection, KEPT)) == 10
    command(tmp_path, "audit", "checkpoint")
    assert command(tmp_path, "audit", "verify", "--checkpoint", exported).exit_code == 0
    listed = command(tmp_path, "audit", "list").stdout
    assert "patient erased" in listed and "request 17" in listed and GONE not in listed


def test_what_was_read_before_an_erasure_neither_escapes_it_nor_comes_back(tmp_path, url):
    stock(tmp_path, url)
    with Database(tmp_path) as database:
        with database.read() as connection:
            chain = AuditChain(keys.open_key_file(connection, tmp_path))
            search = erasure.search(connection, GONE)
        with database.write() as connection:
            assert audit.extend(connection, chain, 2)
            erasure.ask(connection, [GONE], "admin", "")
            erasure.erase(connection, chain, search)
            turns = (
                _Turn(moved=[Search(1, patient, "ecg", 0, 9, 5, 9)]) for patient in (GONE, KEPT)
            )
            assert [turn.commit(connection) for turn in turns] == [False, True]
            assert not audit.about(connection, GONE)
    assert command(tmp_path, "audit", "verify").exit_code == 0


def test_what_could_not_be_complete_is_refused_before_anything_goes(tmp_path):
    stock(tmp_path)
    with Database(tmp_path) as database, database.write() as connection:
        replace(Terms.load(connection), parameters={KEPT: {"low": 80}}).save(connection)
    before = contents(tmp_path)
    assert command(tmp_path, "erase", GONE).exit_code == 1  # unanswered
    for words, said in [
        ([GONE, "nobody"], "there is no 'nobody'"),
        ([""], "there is no ''"),
        ([GONE, "--note", f"asked by {GONE}."], "names the patient"),
        ([KEPT], "under `patients` in the settings"),
    ]:
        with pytest.raises(InputError, match=said):
            command(tmp_path, "erase", *words, "--yes")
    (tmp_path / "vitalward.key").unlink()
    with pytest.raises(InputError, match="key file cannot be read"):
        command(tmp_path, "erase", GONE, "--yes")
    assert contents(tmp_path) == before


def test_a_large_store_is_not_rewritten_under_a_daemon(tmp_path, monkeypatch):
    stock(tmp_path)
    monkeypatch.setattr("vitalward.cli.commands.operations._QUICK_BYTES", 0)
    with without_daemon(tmp_path), pytest.raises(InputError, match="stop that first"):
        command(tmp_path, "compact")
    assert command(tmp_path, "compact").exit_code == 0
