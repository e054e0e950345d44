"""The `ingest` command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from console.cli.help_format import HelpPanel
from console.cli.options import JsonOption, ProjectDirectoryOption, open_project_context
from console.cli.output import exit_if_attention_needed, print_error, print_json, print_line, print_table
from core.errors import InvalidRequestError
from ledger.evidence.store import IngestResult, select_unmatched_evidence

if TYPE_CHECKING:
    from operations.evidence.ingest import ParsedEvidence

app = typer.Typer()

_MAX_DISPLAYED_UNMATCHED = 200
_RESULT_DESCRIPTIONS = {
    IngestResult.APPLIED: "applied",
    IngestResult.DUPLICATE: "already stored",
    IngestResult.WAITING: "waiting for a mail that is still being sent",
    IngestResult.UNMATCHED: "matching no delivery in this ledger",
}


@app.command(
    "ingest", rich_help_panel=HelpPanel.EVIDENCE, epilog="Example: reportfan ingest --postfix-log /var/log/mail.log"
)
def ingest_evidence(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE|MAILDIR|-", description="Messages, mboxes or directories; - is standard input."),
    ] = None,
    is_postfix_log: Annotated[
        bool, typer.Option("--postfix-log", description="Parse the files as Postfix's log, oldest file first.")
    ] = False,
    use_imap: Annotated[
        bool, typer.Option("--imap", description="Read the new messages in the `evidence.imap` mailbox.")
    ] = False,
    is_dry_run: Annotated[
        bool, typer.Option("--dry-run", description="Only show what the files report. Needs no project.")
    ] = False,
    list_unmatched: Annotated[
        bool, typer.Option("--unmatched", description="Only list the newest evidence that matched no delivery.")
    ] = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Ingest bounces, complaints or Postfix's log. Idempotent."""
    from operations.evidence import ingest  # the parsers are slow to import

    if list_unmatched:
        _show_unmatched_evidence(project_directory, as_json=as_json)
        return
    if bool(paths) == use_imap or (use_imap and (is_postfix_log or is_dry_run)):
        raise InvalidRequestError("Name a file, a directory or - for standard input; or give --imap alone.")
    reader = ingest.EvidenceFileReader(paths or [], is_postfix_log=is_postfix_log)
    if is_dry_run:
        _print_parsed_evidence(ingest.parse_evidence_files(reader), as_json=as_json)
    else:
        with open_project_context(project_directory) as context:
            counts = ingest.poll_imap_mailbox(context) if use_imap else ingest.ingest_evidence_files(context, reader)
        _print_result_counts(counts, as_json=as_json)
    for error in reader.errors:
        print_error(error)
    exit_if_attention_needed(bool(reader.errors))


def _print_parsed_evidence(records: list[ParsedEvidence], *, as_json: bool) -> None:
    if as_json:
        print_json(records)
        return
    rows = [(record.file, record.kind, record.recipient, "hard" if record.is_hard_bounce else "") for record in records]
    print_table(("File", "Kind", "Recipient", ""), rows)


def _print_result_counts(counts: Counter[IngestResult], *, as_json: bool) -> None:
    if as_json:
        print_json({result: counts[result] for result in IngestResult})
        return
    summary = ", ".join(
        f"{counts[result]:,} {_RESULT_DESCRIPTIONS[result]}" for result in IngestResult if counts[result]
    )
    print_line(f"Evidence: {summary or 'none found'}.")


def _show_unmatched_evidence(project_directory: Path, *, as_json: bool) -> None:
    with open_project_context(project_directory) as context:
        records = context.ledger.read(select_unmatched_evidence, _MAX_DISPLAYED_UNMATCHED)
    columns = ("received_at", "event", "source", "address", "key", "detail")
    rows = [
        (
            record.received_at,
            record.event,
            record.source,
            record.address,
            record.key and record.key.hex(),
            record.detail,
        )
        for record in records
    ]
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        print_table([column.replace("_", " ").capitalize() for column in columns], rows)
