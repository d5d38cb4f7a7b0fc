"""A command line loads the one module that is named after its command, and else all of them."""

import pkgutil

import pytest
import typer
from typer.main import get_command

from vitalward.cli import app, commands
from vitalward.cli.gathering import gather

ALL = get_command(app).commands.keys()


def gathered(command):
    gather(own := typer.Typer(), commands.__name__, command)
    return get_command(own).commands.keys()


def test_a_module_that_is_named_after_a_command_holds_it():
    for name in ALL & {module.name for module in pkgutil.iter_modules(commands.__path__)}:
        assert name in gathered(name) < ALL


@pytest.mark.parametrize("word", ["device", "--help", "reprot", "..errors"])
def test_any_other_word_finds_every_command(word):
    assert gathered(word) == ALL
