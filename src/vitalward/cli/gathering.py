"""Commands are found by being in a package."""

import pkgutil
from importlib import import_module

import typer


def gather(app: typer.Typer, package: str, command: str = "") -> None:
    """Add the `app` of each module in a package, or only of the one named after `command`."""
    names = [module.name for module in pkgutil.iter_modules(import_module(package).__path__)]
    for name in [command] if command in names else names:
        app.add_typer(import_module(f"{package}.{name}").app)
