"""`vitalward patient`. A running daemon applies changes within a second."""

import json
import time
from typing import Annotated, Literal

import typer

from vitalward.cli.acting import Note, acting, operator, stated_duration
from vitalward.cli.options import DEFAULT_DATA_DIR, DataDir, TableOrJson
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

app = typer.Typer(
    name="patient", help="Pause, discharge and re-enrol; set limits.", no_args_is_help=True
)


@app.command("list")
def list_patients(data_dir: DataDir = DEFAULT_DATA_DIR, output: TableOrJson = "table") -> None:
    """List the patients, with their care, alerts on screen, snoozes and own limits."""
    from collections import Counter, defaultdict

    from vitalward.store.database import Database
    from vitalward.store.handling import care, cases, snoozes

    snoozed: dict[str, list[dict[str, str]]] = defaultdict(list)
    now_ns = time.time_ns()
    with Database(data_dir) as database, database.read() as connection:
        cares = care.find(connection)
        alerts = Counter(case.alert.patient for case in cases.on_screen(connection))
        for snooze in snoozes.find(connection):
            snoozed[snooze.patient] += [snooze.as_json()] * (snooze.until_ns > now_ns)
        patients = sorted(care.patients(connection) | alerts.keys() - {"_system"})
    everyone = [cares.get(patient, care.Care(patient)) for patient in patients]
    if output == "json":
        shown = [
            {
                "patient": one.patient,
                "care": one.as_json(),
                "alerts": alerts[one.patient],
                "snoozes": snoozed[one.patient],
                "limits": one.limits,
            }
            for one in everyone
        ]
        typer.echo(json.dumps({"patients": shown}))
        return
    rows = [
        {
            "patient": one.patient,
            "state": "readmitted" if one.as_json()["readmitted"] else one.state,
            **{name: one.as_json()[name] for name in ("since", "until", "by")},
            "alerts": alerts[one.patient],
            "snoozed": ", ".join(snooze["rule"] for snooze in snoozed[one.patient]) or None,
            "limits": ", ".join(map("=".join, one.limits.items())) or None,
        }
        for one in everyone
    ]
    print_table(rows, empty="There are no patients yet.")


@app.command()
def pause(
    patient: str,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Such as 45min.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="ISO 8601, in UTC unless it has an offset.")
    ] = None,
    note: Note = "",
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Stop the stale alerts, for a time or until `resume`. Data that arrives still alarms."""
    from vitalward.signals.times import format_time, parse_time
    from vitalward.store.handling import care

    if duration is not None and until is not None:
        raise InputError("--for and --until are alternatives: give one")
    now_ns, until_ns = time.time_ns(), None if until is None else parse_time(until)
    if duration is not None:
        until_ns = now_ns + stated_duration(duration)
    with acting(data_dir, patient) as connection:
        care.pause(connection, operator(), patient, until_ns, note, now_ns)
    typer.echo(
        f"{patient} is paused until {format_time(until_ns) if until_ns else 'resumed'}", err=True
    )


@app.command()
def resume(patient: str, note: Note = "", data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """End a pause, or undo a discharge."""
    from vitalward.store.handling import care

    with acting(data_dir, patient) as connection:
        care.resume(connection, operator(), patient, note, time.time_ns())
    typer.echo(f"{patient} is monitored", err=True)


@app.command()
def discharge(patient: str, note: Note = "", data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """End a patient's alerts and snoozes, and expect no more data. New data readmits them."""
    from vitalward.store.handling import care

    with acting(data_dir, patient) as connection:
        care.discharge(connection, operator(), patient, note, time.time_ns())
    typer.echo(f"{patient} is discharged", err=True)


@app.command()
def limits(
    patient: str,
    changes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=AMOUNT]...", help="Such as low=4.4mmol/L, or low=default."),
    ] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """Show a patient's limits, after changing any that are given."""
    from vitalward.store.handling import care
    from vitalward.store.handling.terms import Terms

    amounts: dict[str, str | None] = {}
    for change in changes or ():
        name, equals, amount = map(str.strip, change.partition("="))
        if not equals or name in amounts:
            raise InputError(
                f"{change[:40]!r}: write each limit once, without spaces, such as low=4.4mmol/L"
            )
        amounts[name] = None if amount == "default" else amount
    with acting(data_dir, patient) as connection:
        terms = Terms.load(connection)
        if amounts:
            care.set_limits(connection, terms, operator(), patient, amounts, time.time_ns())
        shown = care.describe_limits(terms, care.of(connection, patient))
    if output == "json":
        typer.echo(json.dumps({"limits": shown}))
        return
    rows = [
        {
            "limit": one["name"],
            "value": f"{one['value']:g} {one['unit']}",
            "source": one["source"],
            "rules": ", ".join(one["rules"]),
        }
        for one in shown
    ]
    print_table(rows, empty="The rules have no parameters.")


@app.command()
def reenrol(
    patient: str,
    model: Annotated[Literal["heart", "glucose", "both"], typer.Argument()],
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Forget what was learned of a patient, and learn it from the data that follows."""
    from vitalward.store.handling import care

    with acting(data_dir, patient) as connection:
        care.reenrol(connection, operator(), patient, model, time.time_ns())
    typer.echo(f"{patient} will enrol again: make sure that the sensors are on them", err=True)
