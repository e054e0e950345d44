"""The `test` and `schema` commands."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from console.cli.help_format import HelpPanel
from console.cli.options import JsonOption, ProjectDirectoryOption
from console.cli.output import exit_if_attention_needed, print_hint, print_json, print_line
from core.errors import ProjectError
from reports.project import require_project_directory

if TYPE_CHECKING:
    from operations.authoring.report_tests import CaseResult

app = typer.Typer()

_STYLES_BY_STATUS = {"passed": "green", "updated": "yellow", "failed": "red", "invalid": "red"}
_STYLES_BY_DIFF_MARKER = {"+": "green", "-": "red", "@": "cyan"}


class TomlFileName(StrEnum):
    SETTINGS = "reportfan.toml"
    REPORT = "report.toml"
    TEST = "test.toml"


@app.command("test", rich_help_panel=HelpPanel.SETUP, epilog="Example: reportfan test shipments --update")
def run_tests(
    report: Annotated[str | None, typer.Argument(metavar="[REPORT]", description="Default: every report.")] = None,
    case_name: Annotated[
        str | None, typer.Option("--case", metavar="NAME", description="Run only the cases of this name.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", description="Record the output as the expected one.")] = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Render reports from fixture rows, and compare the mails with the expected output. No database is used."""
    from operations.authoring.report_tests import CaseStatus, run_report_tests  # the renderer is slow to import

    results = []
    for result in run_report_tests(project_directory, report, case_name, update=update):
        results.append(result)
        if not as_json:
            _print_case_result(result)
    status_counts = Counter(result.status for result in results)
    if as_json:
        print_json(results)
    else:
        print_line(", ".join(f"{count:,} {status}" for status, count in status_counts.items()) + ".", "bold")
        if any(result.diff for result in results) and not update:
            print_hint("If the new output is right, `reportfan test --update` records it.")
    if status_counts[CaseStatus.INVALID]:
        raise typer.Exit(ProjectError.exit_status)
    exit_if_attention_needed(bool(status_counts[CaseStatus.FAILED]))


@app.command("schema", rich_help_panel=HelpPanel.SETUP, epilog="Example: reportfan schema report.toml")
def print_schema(
    file_name: Annotated[
        TomlFileName | None, typer.Argument(metavar="[FILE]", description="Default: all, keyed by file name.")
    ] = None,
    should_write: Annotated[
        bool, typer.Option("--write", description="Write all schemas to the project's directory .schemas.")
    ] = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Print the JSON Schema of reportfan.toml, report.toml or test.toml, for completion in an editor."""
    from operations.authoring.json_schema import build_json_schema, write_json_schemas  # it imports every model

    if should_write:
        require_project_directory(project_directory)
        for path in write_json_schemas(project_directory).values():
            print_line(f"Wrote {path}.")
    elif file_name:
        print_json(build_json_schema(file_name.value))
    else:
        print_json({name.value: build_json_schema(name.value) for name in TomlFileName})


def _print_case_result(result: CaseResult) -> None:
    name = f"{result.report}/{result.case}" if result.case else result.report
    print_line(f"{result.status:<8}{name}", _STYLES_BY_STATUS[result.status])
    if result.message:
        print_line(f"  {result.message}")
    for line in result.diff:
        print_line(f"  {line}", _STYLES_BY_DIFF_MARKER.get(line[0], ""))
