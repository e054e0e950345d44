"""A command imports only its own module."""

import pytest
import typer.main

from console.cli import COMMAND_NAMES_BY_MODULE, load_app


@pytest.mark.parametrize("command_names", COMMAND_NAMES_BY_MODULE.values(), ids=COMMAND_NAMES_BY_MODULE)
def test_module_has_exactly_the_listed_commands(command_names):
    assert set(typer.main.get_command(load_app(command_names[:1])).commands) == set(command_names)
