"""`vitalward alert` and `vitalward notify`. A running daemon applies changes within a second."""

import json
import time
from typing import Annotated, Any

import typer

from vitalward.cli.acting import Note, acting, operator
from vitalward.cli.options import DEFAULT_DATA_DIR, Config, DataDir, TableOrJson
from vitalward.cli.tables import print_table
from vitalward.errors import InputError, suggest

app = typer.Typer()
alert = typer.Typer(name="alert", help="List, acknowledge and snooze alerts.", no_args_is_help=True)
notify = typer.Typer(name="notify", help="Notification channels.", no_args_is_help=True)
app.add_typer(alert)
app.add_typer(notify)

Only = Annotated[str | None, typer.Option("--patient", help="Only this patient's.")]
Most = Annotated[int, typer.Option(min=1, max=10_000, help="How many, at most.")]


@alert.command("list")
def list_alerts(
    patient: Only = None,
    past: Annotated[bool, typer.Option("--all", help="The newest, on screen or not.")] = False,
    most: Annotated[int, typer.Option(min=1, max=10_000, help="How many, with --all.")] = 200,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """List the active alerts, and those of high priority that nobody has acknowledged."""
    from vitalward.store import alerts, schema
    from vitalward.store.database import Database
    from vitalward.store.handling import care, cases

    with Database(data_dir) as database, database.read() as connection:
        if patient is not None and patient != "_system":
            care.require_patient(connection, patient)
        if past:
            own = [] if patient is None else [schema.alerts.c.patient == patient]
            found = cases.of(connection, alerts.find(connection, *own, most=most))
        else:
            found = cases.on_screen(connection, None if patient is None else [patient])
            found.sort(key=lambda case: (-case.sounding, -alerts.URGENCY[case.alert.priority]))
    shown = [case.as_json() for case in found]
    if output == "json":
        typer.echo(json.dumps({"alerts": shown}))
        return
    columns = "id", "patient", "rule", "priority", "raised"
    rows = [
        {name: one[name] for name in columns} | {"state": _state(one), "summary": one["summary"]}
        for one in shown
    ]
    print_table(rows, empty="There are no alerts.")


def _state(case: dict[str, Any]) -> str:
    words = ["withdrawn" if case["withdrawn"] else "ended" if case["resolved"] else "active"]
    if case["acknowledged"]:
        words.append(f"acknowledged by {case['acknowledged']['by']}")
    elif case["escalated"]:
        words.append("escalated")
    if case["snoozed_until"]:
        words.append(f"snoozed until {case['snoozed_until']}")
    return ", ".join(words)


@alert.command()
def acknowledge(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="From `alert list`.")],
    note: Note = "",
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Acknowledge alerts. If one is unknown, none is acknowledged."""
    from vitalward.store.handling import cases

    with acting(data_dir) as connection:
        done = [cases.acknowledge(connection, operator(), i, note, time.time_ns()) for i in ids]
    for one, marks in done:
        typer.echo(
            f"{one.rule} of {one.patient}: acknowledged by {marks.acknowledged_by}", err=True
        )


@alert.command()
def snooze(
    patient: str,
    rule: Annotated[str, typer.Argument(help="Such as GlucoseHigh.")],
    duration: Annotated[str, typer.Option("--for", metavar="TIME", help="Such as 30min or 2h.")],
    note: Note = "",
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Silence one rule for one patient, for a time. Its alerts stay on screen."""
    from vitalward.cli.acting import stated_duration
    from vitalward.signals.times import format_time
    from vitalward.store.handling import snoozes
    from vitalward.store.handling.terms import Terms

    given = operator(), patient, rule, stated_duration(duration), note
    with acting(data_dir, None if patient == "_system" else patient) as connection:
        made = snoozes.snooze(connection, Terms.load(connection), *given, time.time_ns())
    until = format_time(made.until_ns)
    typer.echo(
        f"{rule} of {patient} is snoozed at {made.priority} priority until {until}", err=True
    )


@alert.command()
def unsnooze(patient: str, rule: str, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """End a snooze now."""
    from vitalward.store.handling import snoozes

    with acting(data_dir, None if patient == "_system" else patient) as connection:
        if not snoozes.unsnooze(connection, operator(), patient, rule, time.time_ns()):
            raise InputError(f"rule: {rule[:80]!r} is not snoozed; `patient list` shows what is")
    typer.echo(f"{rule} of {patient} is no longer snoozed", err=True)


@alert.command("record")
def show_record(
    patient: Only = None,
    most: Most = 200,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """Show who did what and when, newest first."""
    from vitalward.store.database import Database
    from vitalward.store.handling import actions

    with Database(data_dir) as database, database.read() as connection:
        shown = [action.as_json() for action in actions.latest(connection, patient, most)]
    if output == "json":
        typer.echo(json.dumps({"actions": shown}))
    else:
        rows = [one | {"details": json.dumps(one["details"], ensure_ascii=False)} for one in shown]
        print_table(rows, empty="Nothing has been done yet.")


@notify.command("test")
def send_test(
    channel: Annotated[str | None, typer.Argument(help="Only this one.")] = None,
    config: Config = None,
) -> None:
    """Send a test notification through each channel, whatever its routing. Exits 1 if any fails."""
    import asyncio

    from vitalward.daemon.notifiers.trial import try_channels
    from vitalward.settings import load_settings

    settings = load_settings(config)[0].notifications
    if not settings.channels:
        raise InputError(
            "there is no channel; give --config a file with `notifications: channels:`"
        )
    if channel is not None:
        if channel not in settings.channels:
            raise InputError(
                f"there is no channel {channel!r}; {suggest(channel, settings.channels)}"
            )
        settings.channels = {channel: settings.channels[channel]}
    errors = asyncio.run(try_channels(settings, operator()))
    print_table(
        [{"channel": n, "result": error or "sent"} for n, error in errors.items()], empty=""
    )
    raise typer.Exit(any(errors.values()))
