"""The `preview` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from console.cli.help_format import HelpPanel
from console.cli.options import JsonOption, ProjectDirectoryOption, ReportArgument, parse_optional_selection
from console.cli.output import exit_if_attention_needed, print_error, print_json, print_line, print_table, show_progress
from core.errors import InvalidRequestError
from reports.project import load_project

if TYPE_CHECKING:
    from operations.authoring.dry_run import DryRunResult
    from operations.authoring.preview import MailPreview

app = typer.Typer()


@app.command(
    "preview",
    rich_help_panel=HelpPanel.SETUP,
    epilog="Example: reportfan preview shipments --tenant berlin --subscriber 42",
)
def preview_report(
    report: ReportArgument,
    tenant: Annotated[
        str | None, typer.Option("--tenant", description="Default: the first tenant, or every tenant with --all.")
    ] = None,
    subscriber: Annotated[
        str | None,
        typer.Option("--subscriber", description="An id or an address. Default: the first subscriber with rows."),
    ] = None,
    period: Annotated[str | None, typer.Option("--period", description="Default: the last complete period.")] = None,
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", description="The output directory.")] = Path(
        "preview"
    ),
    test_address: Annotated[
        str | None, typer.Option("--to", metavar="ADDRESS", description="Also send a test mail to this address.")
    ] = None,
    is_dry_run: Annotated[
        bool, typer.Option("--all", description="Render every subscriber's mail as a dry run, and write no files.")
    ] = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Write one subscriber's mail as HTML, .eml and attachment files. The ledger is not modified."""
    # The rendering libraries are slow to import.
    from operations.authoring.context import open_preview_context
    from operations.authoring.dry_run import dry_run_report
    from operations.authoring.preview import preview_mail, write_preview_files

    if is_dry_run and (subscriber or test_address):
        raise InvalidRequestError(
            "--all mails nobody and covers every subscriber, so it takes neither --to nor --subscriber."
        )
    selection = parse_optional_selection(period)
    with open_preview_context(load_project(project_directory)) as context:
        if is_dry_run:
            with show_progress("Rendering") as progress:
                results = dry_run_report(context, report, tenant, selection, progress)
            _print_dry_run_results(results, as_json=as_json)
            exit_if_attention_needed(any(result.error or result.errors for result in results))
        else:
            with show_progress("Rendering"):
                mail = preview_mail(context, report, tenant, subscriber, selection, send_to=test_address)
            _print_mail_preview(mail, write_preview_files(mail, output_directory), as_json=as_json)


def _print_mail_preview(mail: MailPreview, paths: list[Path], *, as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "report": mail.report,
                "tenant": mail.tenant,
                "period": mail.period,
                "subscriber": mail.subscriber,
                "address": mail.address,
                "subject": mail.subject,
                "notes": mail.notes,
                "files": list(map(str, paths)),
            }
        )
        return
    print_line(f"{mail.subject}\nFor subscriber {mail.subscriber} <{mail.address}> of {mail.tenant}, {mail.period}:")
    print_table((), [(path, path.stat().st_size, "bytes") for path in paths], indent="  ")
    for note in mail.notes:
        print_line(note, "yellow")


def _print_dry_run_results(results: list[DryRunResult], *, as_json: bool) -> None:
    if as_json:
        print_json(results)
        return
    header = (
        "Tenant",
        "Period",
        "Audience",
        "To send",
        "Empty",
        "Withheld",
        "Invalid",
        "Errors",
        "Largest (bytes)",
        "For",
    )
    rows: list[tuple[Any, ...]] = [
        (
            result.tenant,
            result.period,
            result.audience,
            result.to_send,
            result.empty,
            result.withheld,
            result.invalid,
            result.errors,
            result.largest_bytes,
            result.largest_for,
        )
        for result in results
    ]
    if len(rows) > 1:
        largest = max(results, key=lambda result: result.largest_bytes)
        recipient = largest.largest_for and f"{largest.largest_for} of {largest.tenant}"
        counts = map(sum, zip(*(row[2:-2] for row in rows), strict=True))
        rows.append(("Total", "", *counts, largest.largest_bytes, recipient))
    print_table(header, rows)
    for result in results:
        for note in result.notes:
            print_line(f"{result.tenant}: {note}", "yellow")
        if result.error:
            print_error(f"{result.tenant}: {result.error}")
    print_line("Nothing was sent or recorded.")
