"""The layout of `--help`."""

from enum import StrEnum
from typing import Any, override

from typer.core import TyperGroup, TyperOption


class HelpPanel(StrEnum):
    """The headings under which `reportfan --help` lists the commands."""

    SETUP = "Setup"
    SERVICE = "Service"
    QUERIES = "Queries"
    MONITORING = "Monitoring"
    REMEDIATION = "Remediation"
    EVIDENCE = "Evidence"
    EVENTS = "Events"
    MAINTENANCE = "Maintenance"


class CommandGroup(TyperGroup):
    """Shows a flag as `--yes`, where Typer shows `--yes <bool>` as if it took a value.

    It is done here and not in each option's declaration, so that it covers the built-in `--help` too. The types of the
    parameters are private to Typer, hence `Any`.
    """

    @override
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_flag_types(self.get_params(ctx))
        super().format_help(ctx, formatter)

    @override
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if command := super().get_command(ctx, cmd_name):
            _hide_flag_types(command.get_params(ctx))
        return command


def _hide_flag_types(parameters: list[Any]) -> None:
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
