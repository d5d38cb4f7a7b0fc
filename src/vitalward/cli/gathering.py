"""Commands are found by being in a package."""

import pkgutil
from importlib import import_module

import typer


def gather(app: typer.Typer, package: str) -> None:
    """Add the `app` of each module in a package."""
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        app.add_typer(import_module(module.name).app)
