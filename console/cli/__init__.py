"""The `reportfan` command. Exit status 0: success. 1: something needs attention. 2: invalid usage or settings."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from console.cli.help_format import CommandGroup
from console.cli.options import ProjectDirectoryOption, forward_project_directory
from console.cli.output import print_error
from core.errors import InvalidRequestError, ReportfanError

# The commands of each module in `console.cli.commands`, in the order of `reportfan --help`.
COMMAND_NAMES_BY_MODULE = {
    "demo": ("demo",),
    "project": ("init", "check", "migrate", "inbox"),
    "preview": ("preview",),
    "authoring": ("test", "schema"),
    "tokens": ("token",),
    "run": ("run",),
    "queries": ("periods", "runs", "deliveries", "lookup"),
    "monitoring": ("health", "acknowledge", "audit"),
    "replay": ("replay",),
    "remediation": ("resend", "revise", "resolve", "pause", "resume", "cancel", "release"),
    "dead_letters": ("dead-letters",),
    "ingest": ("ingest",),
    "suppressions": ("suppress",),
    "events": ("emit", "cancel-event", "events", "feed"),
    "rename": ("rename",),
    "maintenance": ("prune", "erase", "recover", "move"),
}


def load_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """Return the application. If `arguments` start with a command, only the module of that command is imported."""
    first_argument = arguments[0] if arguments else None
    module_names = [name for name, command_names in COMMAND_NAMES_BY_MODULE.items() if first_argument in command_names]
    app = typer.Typer(cls=CommandGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(apply_global_options)
    for module_name in module_names or COMMAND_NAMES_BY_MODULE:
        app.add_typer(import_module(f"console.cli.commands.{module_name}").app)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"reportfan {version('reportfan')}")
        raise typer.Exit


def apply_global_options(
    typer_context: typer.Context,
    project_directory: ProjectDirectoryOption = Path(),
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, description="Show the version.")
    ] = False,
) -> None:
    """Mail every subscriber their own scheduled report, and record what happened to each delivery.

    To get started, run: reportfan demo
    """
    forward_project_directory(typer_context, project_directory)


def run_cli(arguments: list[str] | None = None) -> None:
    """Run a command and exit. A `ReportfanError` is printed without a traceback, and sets the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        _require_utf8(arguments)
        load_app(arguments)(arguments, prog_name="reportfan")
    except ReportfanError as error:
        print_error(str(error))
        sys.exit(error.exit_status)


def _require_utf8(arguments: list[str]) -> None:
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise InvalidRequestError(f"The argument {argument!a} is not valid UTF-8.") from None
