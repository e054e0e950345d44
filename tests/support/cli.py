"""Introspection of the command tree."""

from functools import reduce

import typer.main

from console.cli import load_app


def iter_command_paths(group=None, group_path=()):
    """Yield the path of every leaf command, such as ("token", "create")."""
    for name, command in (group or typer.main.get_command(load_app())).commands.items():
        path = (*group_path, name)
        yield from iter_command_paths(command, path) if hasattr(command, "commands") else [path]


def get_cli_command(path):
    return reduce(lambda group, name: group.commands[name], path, typer.main.get_command(load_app()))
