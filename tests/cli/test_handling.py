"""`alert`, `patient` and `notify`, with no daemon running."""

import json
import os
import pwd
import time

import pytest
from typer.testing import CliRunner

from tests.daemon.receivers import Receiver
from tests.store.test_handling import episode
from vitalward.cli import app
from vitalward.errors import InputError
from vitalward.store import accounts, alerts
from vitalward.store.database import Database
from vitalward.store.handling import cases


@pytest.fixture
def run(tmp_path):
    with Database(tmp_path, create=True) as database, database.write() as connection:
        accounts.add_device(connection, "p", "", 1)
        news = alerts.record(connection, [episode().resolved_at(0)], time.time_ns())
        cases.hear(connection, news, time.time_ns())

    def run(*words):
        arguments = [*words, "--data-dir", str(tmp_path)]
        done = CliRunner().invoke(app, arguments, env={"SUDO_USER": None}, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "json" in words else done.stdout

    return run


def test_an_alert_is_acknowledged_in_the_name_of_the_system_user(run):
    assert f"{episode().id}  p" in run("alert", "list")
    run("alert", "acknowledge", episode().id, "--note", "seen \x1b[2J")
    assert run("alert", "list") == "There are no alerts.\n"
    [alert] = run("alert", "list", "--all", "--format", "json")["alerts"]
    assert alert["acknowledged"]["by"] == f"os:{pwd.getpwuid(os.getuid()).pw_name}"
    assert "\x1b" not in run("alert", "record")


def test_each_change_to_a_patient_is_listed_and_recorded(run):
    run("alert", "snooze", "p", "GlucoseHigh", "--for", "2h")
    run("patient", "pause", "p", "--for", "45min")
    assert "79 mg/dL" in run("patient", "limits", "p", "low=4.4mmol/L")
    [listed] = run("patient", "list", "--format", "json")["patients"]
    assert (listed["care"]["state"], listed["alerts"]) == ("paused", 1)
    assert (listed["snoozes"][0]["rule"], listed["limits"]) == ("GlucoseHigh", {"low": "4.4mmol/L"})
    run("alert", "unsnooze", "p", "GlucoseHigh")
    run("patient", "resume", "p")
    run("patient", "reenrol", "p", "both")
    run("patient", "limits", "p", "low=default")
    run("patient", "discharge", "p")
    assert "discharged" in run("patient", "list")
    done = [action["action"] for action in run("alert", "record", "--format", "json")["actions"]]
    assert (
        " ".join(reversed(done)) == "snooze pause limits unsnooze resume reenrol limits discharge"
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("patient pause q", "there is no 'q'"),
        ("patient pause p --until 2020-01-01T10:00Z", "until: "),
        ("patient limits p low=4.4 mmol/L", "without spaces"),
        ("alert snooze p GlucoseHigh --for 30", "has no unit"),
        ("alert unsnooze p GlucoseHigh", "is not snoozed"),
        (f"alert acknowledge {episode().id} 123", "there is no '123'"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(run, command, message):
    with pytest.raises(InputError, match=message):
        run(*command.split())
    assert run("alert", "record") == "Nothing has been done yet.\n"


def test_a_test_notification_says_which_channel_failed(vitalward, tmp_path):
    with Receiver() as receiver:
        receiver.answer = lambda path, _: 200 if path == "/" else 401
        (tmp_path / "s.yaml").write_text(
            f"notifications:\n  heartbeat: {{url: {receiver.url}/beat}}\n  channels:\n"
            f"    good: {{webhook: {receiver.url}}}\n    bad: {{webhook: {receiver.url}/no}}\n"
        )
        done = vitalward("notify", "test", "--config", tmp_path / "s.yaml", status=1)
    assert done.stdout.splitlines()[1:] == ["good     sent", "bad      HTTP 401"]
    assert [notice["rule"] for notice in receiver.taken()] == ["TestNotification"]
    assert len(receiver.requests) == 2
