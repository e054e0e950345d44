"""The `suppress` commands, which manage the suppression list."""

from pathlib import Path
from typing import Annotated

import typer

from console.cli.help_format import CommandGroup, HelpPanel
from console.cli.options import (
    IgnoredYesOption,
    JsonOption,
    ProjectDirectoryOption,
    ReasonOption,
    RecipientArgument,
    TenantFilterOption,
    build_cli_actor,
    build_tenant_filter,
    forward_project_directory,
    open_project_context,
)
from console.cli.output import exit_if_attention_needed, print_error, print_hint, print_json, print_line, print_table
from core.text import format_count
from ledger.evidence.suppressions import Suppression
from operations.context import require_tenant
from operations.evidence.suppressions import (
    AddSuppressionsResult,
    SuppressionRequest,
    add_suppressions,
    import_suppressions,
    lift_recipient_suppressions,
    list_suppressions,
    search_suppressions,
)

suppress_app = typer.Typer(cls=CommandGroup, no_args_is_help=True, epilog="Example: reportfan suppress list")
app = typer.Typer()
app.add_typer(suppress_app, name="suppress", rich_help_panel=HelpPanel.EVIDENCE)

_MAX_DISPLAYED_ERRORS = 20

SuppressionTenantOption = Annotated[
    str | None, typer.Option("--tenant", description="Suppress only this tenant's mail. Default: all tenants.")
]


@suppress_app.callback()
def apply_group_options(typer_context: typer.Context, project_directory: ProjectDirectoryOption = Path()) -> None:
    """Manage the suppression list: hard bounces, complaints, unsubscribes and manual entries."""
    forward_project_directory(typer_context, project_directory)


@suppress_app.command("list", epilog="Example: reportfan suppress list ana@example.com")
def show_suppressions(
    recipient_query: Annotated[
        str | None, typer.Argument(metavar="[WHO]", description="An address or a subscriber id.")
    ] = None,
    tenant: TenantFilterOption = None,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """List the active entries, newest first."""
    tenants = build_tenant_filter(tenant)
    with open_project_context(project_directory) as context:
        if recipient_query:
            entries = search_suppressions(context, recipient_query, tenants)
        else:
            entries = list_suppressions(context, tenants)
        if not entries:  # a tenant that was removed from the project may still have entries
            require_tenant(context, tenant)
    if as_json:
        print_json(entries)
    elif entries:
        _print_entries(entries)
    else:
        print_line(_format_no_match(recipient_query, tenant))


@suppress_app.command("add", epilog='Example: reportfan suppress add ana@example.com --reason "asked by phone"')
def add_addresses(
    addresses: Annotated[list[str], typer.Argument(metavar="ADDRESS...", description="The addresses to suppress.")],
    tenant: SuppressionTenantOption = None,
    reason: ReasonOption = None,
    _yes: IgnoredYesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Suppress all mail to these addresses, including mail that is already queued."""
    requests = [SuppressionRequest(address=address, tenant=tenant) for address in addresses]
    with open_project_context(project_directory) as context:
        result = add_suppressions(context, requests, build_cli_actor(reason))
    _print_add_result(result, as_json=as_json)
    exit_if_attention_needed(bool(result.address_errors))


@suppress_app.command("import", epilog="Example: reportfan suppress import bounces.csv")
def import_addresses(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            description="A table with `email` and optional `tenant` and `reason` columns, or one address per line.",
        ),
    ],
    tenant: SuppressionTenantOption = None,
    reason: ReasonOption = None,
    _yes: IgnoredYesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Suppress the addresses in a file, such as another system's export."""
    with open_project_context(project_directory) as context:
        result = import_suppressions(context, path, build_cli_actor(reason), tenant)
    _print_add_result(result, as_json=as_json)
    exit_if_attention_needed(bool(result.address_errors))


@suppress_app.command("lift", epilog='Example: reportfan suppress lift ana@example.com --reason "mailbox restored"')
def lift_entries(
    recipient_query: RecipientArgument,
    tenant: TenantFilterOption = None,
    include_unsubscribes: Annotated[
        bool, typer.Option("--unsubscribes", description="Also lift the recipient's own unsubscribes.")
    ] = False,
    reason: ReasonOption = None,
    _yes: IgnoredYesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Lift a recipient's entries. Use `replay` to send the deliveries that were skipped."""
    with open_project_context(project_directory) as context:
        result = lift_recipient_suppressions(
            context,
            recipient_query,
            build_cli_actor(reason),
            build_tenant_filter(tenant),
            include_unsubscribes=include_unsubscribes,
        )
        if not (result.lifted_entries or result.retained_unsubscribes):
            require_tenant(context, tenant)
    if as_json:
        print_json(result.lifted_entries)
    elif result.lifted_entries:
        print_line("Lifted:")
        _print_entries(result.lifted_entries)
    else:
        print_line("Nothing was lifted." if result.retained_unsubscribes else _format_no_match(recipient_query, tenant))
    if result.retained_unsubscribes:
        print_hint(f"{recipient_query} is still unsubscribed. If they have asked to resubscribe, add --unsubscribes.")
    exit_if_attention_needed(not result.lifted_entries)


def _print_entries(entries: list[Suppression]) -> None:
    rows = [
        (
            entry.address or "(erased)",
            entry.category,
            entry.tenant or "(all)",
            entry.report,
            f"{entry.started_at:%Y-%m-%d %H:%M}",
            entry.source,
            entry.reason,
        )
        for entry in entries
    ]
    print_table(("Address", "Category", "Tenant", "Report", "Since (UTC)", "Source", "Reason"), rows)


def _format_no_match(recipient_query: str | None, tenant: str | None) -> str:
    scope = f"{tenant}'s own part of the list" if tenant else "the list"
    return f"{recipient_query} is not on {scope}." if recipient_query else f"Nobody is on {scope}."


def _print_add_result(result: AddSuppressionsResult, *, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        existing = f"; {result.existing_count:,} on the list already" if result.existing_count else ""
        print_line(f"Added {format_count(result.added_count, 'address', 'addresses')}{existing}.")
    for error in result.address_errors[:_MAX_DISPLAYED_ERRORS]:
        print_error(f"Skipped: {error}.")
    if omitted_count := len(result.address_errors[_MAX_DISPLAYED_ERRORS:]):
        print_error(f"Skipped: {omitted_count:,} more. --json lists them all.")
