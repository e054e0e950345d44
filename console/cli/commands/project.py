"""Commands that set up and test a project: `init`, `check`, `migrate` and `inbox`."""

from pathlib import Path
from threading import Event
from typing import Annotated

import typer

from console.cli.help_format import HelpPanel
from console.cli.options import JsonOption, ProjectDirectoryOption
from console.cli.output import (
    exit_if_attention_needed,
    print_json,
    print_line,
    print_next_steps,
    print_table,
    show_progress,
)
from core.errors import ProjectError
from ledger.db.connection import Ledger
from ledger.db.schema import CURRENT_FORMAT, migrate_ledger
from operations.scaffold.starter import create_starter_project
from reports.project import load_project

app = typer.Typer()


@app.command("init", rich_help_panel=HelpPanel.SETUP, epilog="Example: reportfan init my-reports")
def initialize_project(
    target_directory: Annotated[Path, typer.Argument(metavar="DIR", description="A new or empty directory.")],
) -> None:
    """Create a project with sample data and an empty ledger."""
    create_starter_project(target_directory)
    print_line(
        f"Wrote a project to {target_directory}. "
        "Its settings are in reportfan.toml, and its reports under reports/. Next:\n"
    )
    steps = [
        ("reportfan inbox &", "a local mail server, so that nobody is mailed"),
        ("reportfan check", "try the files, queries, templates, ledger and relay"),
        ("reportfan run", "send each report as it falls due"),
    ]
    print_next_steps(target_directory, steps)


@app.command("check", rich_help_panel=HelpPanel.SETUP, epilog="Example: reportfan check --no-ledger --no-relay")
def run_project_checks(
    check_ledger: Annotated[bool, typer.Option("--ledger/--no-ledger", description="Open the ledger.")] = True,
    check_relay: Annotated[
        bool, typer.Option("--relay/--no-relay", description="Connect and authenticate to each relay.")
    ] = True,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Validate the settings, queries, templates, ledger and relays. Nothing is written or sent."""
    from operations.authoring.check import check_project  # the rendering libraries are slow to import

    project = load_project(project_directory)
    with show_progress("Checking"):
        results = list(check_project(project, check_ledger=check_ledger, check_relay=check_relay))
    if as_json:
        print_json(results)
    else:
        rows = [
            ("note" if result.advice else "ok" if result.ok else "problem", result.subject, result.message)
            for result in results
        ]
        print_table((), rows)
    if project.report_errors:
        raise typer.Exit(ProjectError.exit_status)
    exit_if_attention_needed(not all(result.ok for result in results))


@app.command("migrate", rich_help_panel=HelpPanel.SETUP, epilog="Example: reportfan migrate")
def migrate_project_ledger(project_directory: ProjectDirectoryOption = Path()) -> None:
    """Create the ledger, or upgrade it to this release's format."""
    with Ledger(load_project(project_directory).ledger_url) as ledger:
        previous_format = migrate_ledger(ledger)
        if previous_format is None:
            print_line(f"Created the ledger {ledger.name}.")
        elif previous_format == CURRENT_FORMAT:
            print_line(f"The ledger {ledger.name} is up to date.")
        else:
            print_line(f"Upgraded the ledger {ledger.name} from format {previous_format} to {CURRENT_FORMAT}.")


@app.command("inbox", rich_help_panel=HelpPanel.SETUP, epilog="Example: reportfan inbox")
def serve_local_inbox(project_directory: ProjectDirectoryOption = Path()) -> None:
    """Run a local SMTP server on the project's SMTP port. It stores each mail in the directory `inbox`."""
    from operations.scaffold.local_smtp import open_local_inbox  # the SMTP server is slow to import

    project = load_project(project_directory)
    inbox_directory = project.root / "inbox"
    _, port = project.settings.smtp.address
    with open_local_inbox(inbox_directory, port, lambda path: print_line(str(path))):
        print_line(f"Mail to 127.0.0.1:{port} is kept in {inbox_directory}.")
        Event().wait()
