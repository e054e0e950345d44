"""Command names, options, arguments and defaults."""

import json

import typer.main

from console.cli import load_app
from tests.contracts.snapshots import assert_snapshot_is_subset


def describe_parameters(command):
    # An argument is identified by its index, because its name occurs only in help texts.
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        is_argument = parameter in arguments
        names = [f"argument {arguments.index(parameter)}"] if is_argument else parameter.opts + parameter.secondary_opts
        default = json.dumps(parameter.default, default=str)
        for name in names:
            yield f"{name} required" if parameter.required else f"{name} default={default}"
            if parameter.multiple or parameter.nargs == -1:
                yield f"{name} repeatable"
            if not is_argument and parameter.is_flag:
                yield f"{name} flag"


def describe_commands(command, path):
    descriptions = {path: set(describe_parameters(command))}
    for name, subcommand in getattr(command, "commands", {}).items():
        descriptions |= describe_commands(subcommand, f"{path} {name}")
    return descriptions


def test_commands_options_and_defaults():
    assert_snapshot_is_subset("commands", describe_commands(typer.main.get_command(load_app()), "reportfan"))
