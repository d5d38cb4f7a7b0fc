"""`vitalward device` and `vitalward user`. Changes apply to a running daemon within a second."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from vitalward.cli.acting import operator
from vitalward.cli.options import DEFAULT_DATA_DIR, DataDir, TableOrJson
from vitalward.cli.pairing import pair
from vitalward.cli.tables import print_table

if TYPE_CHECKING:
    from sqlalchemy import Connection

app = typer.Typer()
device = typer.Typer(name="device", help="Devices and their credentials.", no_args_is_help=True)
user = typer.Typer(name="user", help="Users and their tokens.", no_args_is_help=True)
app.add_typer(device)
app.add_typer(user)


@device.command("add")
def add_device(
    patient: Annotated[str, typer.Argument(help="The only patient it may publish for.")],
    label: Annotated[str, typer.Option(help="What the device is, for `device list`.")] = "",
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """Add a device. Its password, which is also its Nightscout API secret, is shown only now."""
    from vitalward.store import accounts

    with _writing(data_dir) as connection:
        added, password = accounts.add_device(
            connection, patient, label, time.time_ns(), by=operator()
        )
    shown = {
        "username": added.username,
        "password": password,
        "patient": patient,
        "publish_to": f"vitalward/in/{patient}/SIGNAL/json",
        "listen_on": f"vitalward/out/{patient}/{added.username}",
        "api_secret": password,
        "upload_to": f"https://{password}@HOST:PORT/api/v1/",
    }
    _show_secret(shown, output)


@device.command("list")
def list_devices(data_dir: DataDir = DEFAULT_DATA_DIR, output: TableOrJson = "table") -> None:
    """List the devices."""
    from vitalward.store import accounts
    from vitalward.store.database import Database

    with Database(data_dir) as database, database.read() as connection:
        _show_accounts("devices", accounts.devices(connection), output)


@device.command("pair")
def pair_device(
    username: Annotated[str, typer.Argument(help="The device, from `device add`.")],
    signals: Annotated[
        str, typer.Option(metavar="NAME,...", help="All that it sends. They must then be sealed.")
    ],
    method: Annotated[
        Literal["heartbeat", "secret", "pska", "pska-model"] | None,
        typer.Option(help="[default: heartbeat if another device's is sealed, else secret]"),
    ] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """Give a device a key, through the running daemon. Exits 1 if it does not pair."""
    pair(data_dir, username, method, signals.replace(",", " ").split(), output)


@device.command("revoke")
def revoke_device(username: str, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Revoke a device and its keys, and close its connections."""
    from vitalward.store import accounts
    from vitalward.store.database import Database

    with Database(data_dir) as database, database.write() as connection:
        accounts.revoke_device(connection, username, time.time_ns(), by=operator())
    typer.echo(f"revoked {username}", err=True)


@user.command("add")
def add_user(
    name: str,
    role: Annotated[Literal["viewer", "clinician", "admin"], typer.Option()] = "viewer",
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """Add a user. Their token, which is also their MQTT password, is shown only now."""
    from vitalward.store import accounts

    with _writing(data_dir) as connection:
        _, token = accounts.add_user(connection, name, role, time.time_ns(), by=operator())
    _show_secret({"name": name, "role": role, "token": token}, output)


@user.command("list")
def list_users(data_dir: DataDir = DEFAULT_DATA_DIR, output: TableOrJson = "table") -> None:
    """List the users."""
    from vitalward.store import accounts
    from vitalward.store.database import Database

    with Database(data_dir) as database, database.read() as connection:
        _show_accounts("users", accounts.users(connection), output)


@user.command("revoke")
def revoke_user(name: str, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Revoke a user's token and close their connections."""
    from vitalward.store import accounts
    from vitalward.store.database import Database

    with Database(data_dir) as database, database.write() as connection:
        accounts.revoke_user(connection, name, time.time_ns(), by=operator())
    typer.echo(f"revoked {name}", err=True)


@contextmanager
def _writing(data_dir: Path) -> "Iterator[Connection]":
    """A new store is announced, since a secret from the wrong folder looks like any other."""
    from vitalward.store.database import Database

    is_new = not data_dir.exists()
    with Database(data_dir, create=True) as database, database.write() as connection:
        yield connection
    if is_new:
        typer.echo(
            f"made a new store in {data_dir.resolve()}. If the daemon's is elsewhere, this secret "
            "will not work there: add it again with --data-dir.",
            err=True,
        )


def _show_secret(fields: dict[str, str], output: str) -> None:
    if output == "json":
        typer.echo(json.dumps(fields))
        return
    for name, value in fields.items():
        typer.echo(f"{name.replace('_', ' '):<11} {value}")
    typer.echo("Keep the secret now: it cannot be shown again.", err=True)


def _show_accounts(what: str, found: Sequence[Any], output: str) -> None:
    from vitalward.signals.times import format_time

    rows = [
        {
            name.removesuffix("_ns"): format_time(value) if isinstance(value, int) else value
            for name, value in account._asdict().items()
        }
        for account in found
    ]
    if output == "json":
        typer.echo(json.dumps({what: rows}))
    else:
        print_table(rows, empty=f"There are no {what} yet.")
