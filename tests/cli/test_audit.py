import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.store.test_handling import episode
from vitalward.cli import app
from vitalward.settings import load_settings
from vitalward.store import accounts, alerts, events, keys
from vitalward.store.database import FILE_NAME, Database
from vitalward.store.handling import cases
from vitalward.store.log import Checkpoint, save_checkpoints


@pytest.fixture
def run(tmp_path):
    """Entries: 1 rules, 2 a device, 3 an enrolment, 4 and 5 an alert, 6 its acknowledgement."""

    def run(*words):
        return CliRunner().invoke(
            app, [*words, "--data-dir", str(tmp_path)], catch_exceptions=False
        )

    with Database(tmp_path, create=True) as database, database.write() as connection:
        keys.adopt_key_file(connection, tmp_path, None)
        policy, saved = load_settings(None)[1], [Checkpoint("p", 0, b"", {"heart": b"model"})]
        events.note_rules(connection, policy, 1)
        accounts.add_device(connection, "p", "", 1)
        for _ in range(2):  # only a change is noted
            events.note_rules(connection, policy, 1)
            events.note_enrolments(connection, saved, 1)
            save_checkpoints(connection, saved)
        for report in (episode(), episode().resolved_at(0)):
            cases.hear(connection, news := alerts.record(connection, [report], 1), 1)
            alerts.save(connection, news)
    run("alert", "acknowledge", episode().id)
    assert "6 more wait" in run("audit", "verify").stdout
    (tmp_path / "exported").write_text(run("audit", "checkpoint").stdout)
    return run


def edit(folder, script):
    with closing(sqlite3.connect(folder / FILE_NAME)) as raw:
        raw.executescript(script)


def test_a_sound_chain_verifies_and_lists_what_happened(run, tmp_path):
    done = run("audit", "verify", "--checkpoint", str(tmp_path / "exported"))
    assert (done.exit_code, done.stdout) == (0, "intact: 6 entries, signed up to entry 6\n")
    listed = run("audit", "list").stdout
    assert all(what in listed for what in ("rules changed", "enrolled", "acknowledge"))


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("UPDATE audit SET content = 'text' WHERE number IN (3, 5)", "entry 3 was altered"),
        ("UPDATE audit SET digest = 7 WHERE number = 2", "entry 2 was altered"),
        ("UPDATE audit SET content = NULL, salt = NULL WHERE number = 2", "entry 2 was altered"),
        ("DELETE FROM audit WHERE number = 4", "entry 4 is missing"),
        ("DELETE FROM audit WHERE number = 6", "entry 6 is missing"),
        ("UPDATE audit_checkpoints SET checkpoint = 'x'", "checkpoint 1 was altered"),
        ("UPDATE alerts SET priority = 'low'", "differs from entry 5"),
        ("UPDATE alerts SET evidence = 'not json'", "differs from entry 5"),
        ("DELETE FROM alerts", "of entry 5 is missing"),
        ("UPDATE actions SET who = 'another'", "differs from entry 6"),
        ("UPDATE actions SET details = 'not json'", "differs from entry 6"),
        ("DELETE FROM actions", "action 1 of entry 6 is missing"),
    ],
)
def test_the_first_altered_or_missing_entry_is_named(run, tmp_path, script, said):
    edit(tmp_path, script)
    done = run("audit", "verify")
    assert done.exit_code == 1
    assert said in done.stdout


def test_a_tail_cut_with_its_checkpoints_shows_against_an_exported_one(run, tmp_path):
    edit(
        tmp_path,
        "DELETE FROM audit WHERE number = 6; DELETE FROM audit_checkpoints; DELETE FROM actions",
    )
    assert run("audit", "verify").exit_code == 0
    done = run("audit", "verify", "--checkpoint", str(tmp_path / "exported"))
    assert done.exit_code == 1
    assert "entry 6 is missing" in done.stdout


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("UPDATE alerts SET summary = 'all is well'", "differs from entry 5"),
        ("DELETE FROM alerts", "of entry 5 is missing"),
    ],
)
def test_an_edit_shows_even_after_the_daemon_has_written_over_it(run, tmp_path, script, said):
    with Database(tmp_path) as database:
        with database.read() as connection:
            [alert] = alerts.find(connection)
        edit(tmp_path, script)
        with database.write() as connection:
            alerts.save(connection, [replace(alert, priority="medium", withdrawn=True)])
    assert said in run("audit", "verify").stdout
    run("audit", "checkpoint")
    assert said in run("audit", "verify").stdout
