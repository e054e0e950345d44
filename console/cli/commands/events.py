"""Commands for incoming events and the outgoing status feed: `emit`, `cancel-event`, `events` and `feed`."""

import re
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Annotated, cast

import msgspec
import typer

from console.cli.help_format import HelpPanel
from console.cli.options import (
    JsonOption,
    ProjectDirectoryOption,
    ReasonOption,
    TenantFilterOption,
    YesOption,
    build_cli_actor,
    build_tenant_filter,
    open_project_context,
)
from console.cli.output import (
    confirm_action,
    exit_if_attention_needed,
    print_error,
    print_hint,
    print_json,
    print_line,
    print_table,
)
from core.errors import InvalidRequestError, LedgerUnavailableError
from core.text import format_count, format_truncated_list
from ledger.db.connection import Ledger
from operations.context import AppContext, require_tenant
from operations.events.emit import (
    EmitResult,
    build_new_event,
    emit_event,
    emit_json_lines,
    parse_aware_datetime,
    parse_json_object,
    validate_event_identifier,
)
from operations.events.feed import acknowledge_feed_cursor, read_feed, rewind_feed_consumer
from operations.events.manage import EventCancellationResult, EventView, cancel_event, list_events
from operations.events.project_rules import find_kinds_without_listener, resolve_event_tenant

app = typer.Typer()

_STDIN_CHUNK_BYTES = 64 * 1024
_FEED_POLL_INTERVAL_SECONDS = 0.25
_FEED_RETRY_DELAY_SECONDS = 1
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")

EventTenantOption = Annotated[
    str | None, typer.Option("--tenant", description="The event's tenant. Required if the project has tenants.")
]


@app.command(
    "emit",
    rich_help_panel=HelpPanel.EVENTS,
    epilog="""Example: reportfan emit order.paid --tenant berlin --id pay-1 --data '{"order": "ORD-10001"}'""",
)
def emit_events(
    kind: Annotated[
        str | None, typer.Argument(metavar="KIND", description="The event kind, such as shipment.updated.")
    ] = None,
    tenant: EventTenantOption = None,
    external_id: Annotated[
        str | None, typer.Option("--id", description="Your id for the event. A repeated id is deduplicated.")
    ] = None,
    partition: Annotated[
        str | None, typer.Option("--partition", description="The ordering key: mails that share it are sent in order.")
    ] = None,
    payload: Annotated[
        str | None, typer.Option("--data", metavar="JSON", description="The payload, a JSON object.")
    ] = None,
    send_at: Annotated[
        str | None,
        typer.Option("--send-at", metavar="TIME", description="The earliest send time, such as 2026-11-01T09:00Z."),
    ] = None,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Record an event for the reports that listen to its kind.

    Without --id, read JSON Lines from standard input: objects with id, data, and any field not given as an option.
    """
    with open_project_context(project_directory) as context:
        tenant = resolve_event_tenant(context.project, tenant)
        options = {"kind": kind, "tenant": tenant, "id": external_id, "partition": partition, "send_at": send_at}
        fields: dict[str, object] = {name: value for name, value in options.items() if value is not None}
        if external_id is not None:
            fields["data"] = {} if payload is None else parse_json_object(payload, "--data")
            _emit_single_event(context, fields, as_json=as_json)
        elif payload is None and not sys.stdin.isatty():
            _emit_from_stdin(context, fields, as_json=as_json)
        else:
            raise InvalidRequestError("Give the event an --id, or pipe in JSON Lines.")


def _emit_single_event(context: AppContext, fields: dict[str, object], *, as_json: bool) -> None:
    result = emit_event(context.ledger, build_new_event(fields))
    _warn_if_no_listener(context, {result.kind})
    if as_json:
        print_json(result)
    elif result.new:
        print_line(f"Recorded the event {result.id}.")
    else:
        print_line(f"The event {result.id} was recorded before. Nothing changed.")


def _emit_from_stdin(context: AppContext, default_fields: dict[str, object], *, as_json: bool) -> None:
    # `read1` returns what is available, so events from a slow pipe are recorded without waiting for a full chunk.
    chunks = iter(partial(cast(BufferedReader, sys.stdin.buffer).read1, _STDIN_CHUNK_BYTES), b"")
    counts, kinds = Counter(new=0, repeated=0, refused=0), set()
    for line_number, result in emit_json_lines(context.ledger, chunks, default_fields):
        if isinstance(result, EmitResult):
            counts["new" if result.new else "repeated"] += 1
            kinds.add(result.kind)
        else:
            counts["refused"] += 1
            print_error(f"Line {line_number}: {result}")
    _warn_if_no_listener(context, kinds)
    if as_json:
        print_json(dict(counts))
    else:
        new_events = format_count(counts["new"], "new event")
        print_line(f"{new_events}, {counts['repeated']:,} repeated, {counts['refused']:,} refused.")
    exit_if_attention_needed(counts["refused"] > 0)


def _warn_if_no_listener(context: AppContext, kinds: set[str]) -> None:
    if kinds_without_listener := find_kinds_without_listener(context.project, kinds):
        print_hint(f"No report of this project listens to {format_truncated_list(kinds_without_listener)}.")


@app.command(
    "cancel-event", rich_help_panel=HelpPanel.EVENTS, epilog="Example: reportfan cancel-event cart.left --id cart-7"
)
def cancel_emitted_event(
    kind: Annotated[str, typer.Argument(metavar="KIND", description="The event kind.")],
    external_id: Annotated[str, typer.Option("--id", description="The id with which the event was emitted.")],
    tenant: EventTenantOption = None,
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Cancel an event for every report that has not yet frozen its run. Exit status 1 if all of them have."""
    with open_project_context(project_directory) as context:
        tenant = validate_event_identifier("tenant", resolve_event_tenant(context.project, tenant))
        actor = build_cli_actor(reason)
        # Without an actor, `cancel_event` is a dry run.
        result = cancel_event(context.ledger, kind, tenant, external_id, actor if skip_confirmation else None)
        if result.cancelled and not (skip_confirmation or as_json):
            print_hint(f"This would cancel the event {external_id} for {_format_stopped_reports(result)}.")
            if not confirm_action("Cancel it?", skip_confirmation=False):
                return
            result = cancel_event(context.ledger, kind, tenant, external_id, actor)
    if as_json:
        print_json(msgspec.to_builtins(result) | {"applied": skip_confirmation and result.cancelled})
    else:
        _print_cancellation(result)
    exit_if_attention_needed(not result.cancelled)


def _format_stopped_reports(result: EventCancellationResult) -> str:
    return format_truncated_list(result.stopped) or "every report"


def _print_cancellation(result: EventCancellationResult) -> None:
    if result.cancelled:
        print_line(f"Cancelled for {_format_stopped_reports(result)}.")
    if result.too_late:
        reports = format_truncated_list(result.too_late)
        print_line(f"Too late for {reports}: the mails are prepared. `reportfan cancel` stops any unsent.")


@app.command("events", rich_help_panel=HelpPanel.EVENTS, epilog="Example: reportfan events --unheard")
def show_events(
    kind: Annotated[str | None, typer.Argument(metavar="[KIND]", description="Filter by kind.")] = None,
    tenant: TenantFilterOption = None,
    external_id: Annotated[str | None, typer.Option("--id", description="Filter by event id.")] = None,
    without_listener: Annotated[
        bool, typer.Option("--unheard", description="List only events that no report listened to.")
    ] = False,
    limit: Annotated[
        int, typer.Option("--limit", min=1, max=1_000_000, description="The maximum number of events.")
    ] = 50,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """List events with their runs, newest first."""
    tenants = build_tenant_filter(tenant)
    with open_project_context(project_directory) as context:
        events = list_events(context.ledger, kind, tenants, external_id, without_listener=without_listener, limit=limit)
        if not events:  # an event can be emitted for a tenant that the project does not have
            require_tenant(context, tenant)
    if as_json:
        print_json(events)
    elif events:
        header = ("Emitted (UTC)", "Kind", "Tenant", "Id", "Partition", "State", "Runs")
        print_table(header, map(_format_event_row, events))
    else:
        print_line("No event matches.")


def _format_event_row(event: EventView) -> tuple[object, ...]:
    runs = ", ".join(f"{run.report} {run.period} {run.state}" for run in event.runs)
    return f"{event.at:%Y-%m-%d %H:%M:%S}", event.kind, event.tenant, event.id, event.partition, event.state, runs


@app.command("feed", rich_help_panel=HelpPanel.EVENTS, epilog="Example: reportfan feed --consumer billing --follow")
def consume_feed(
    consumer: Annotated[
        str, typer.Option("--consumer", metavar="NAME", description="The consumer whose cursor to read from.")
    ],
    follow: Annotated[bool, typer.Option("--follow", description="Keep printing entries as they arrive.")] = False,
    start_time: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", description="First move the cursor to a time, or a date in UTC."),
    ] = None,
    ack_cursor: Annotated[
        str | None,
        typer.Option("--ack", metavar="CURSOR", description="Only acknowledge the entries up to this cursor."),
    ] = None,
    auto_ack: Annotated[bool, typer.Option("--auto-ack", description="Acknowledge every printed entry.")] = False,
    _json: Annotated[bool, typer.Option("--json", description="No effect: the output is always JSON.")] = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Print a consumer's unacknowledged state changes of runs and deliveries, as JSON Lines.

    Exit status 1 if retention has deleted some of them.
    """
    if ack_cursor is not None and (follow or start_time or auto_ack):
        raise InvalidRequestError("--ack only acknowledges, so it goes with --consumer alone.")
    with open_project_context(project_directory) as context:
        if ack_cursor is not None:
            print_json(acknowledge_feed_cursor(context.ledger, consumer, ack_cursor))
            return
        if start_time is not None:
            timestamp = parse_aware_datetime(f"{start_time}T00:00Z" if _ISO_DATE.fullmatch(start_time) else start_time)
            rewind_feed_consumer(context.ledger, consumer, timestamp)
        with suppress(KeyboardInterrupt):
            _stream_feed(context.ledger, consumer, follow=follow, auto_ack=auto_ack)


def _stream_feed(ledger: Ledger, consumer: str, *, follow: bool, auto_ack: bool) -> None:
    encoder = msgspec.json.Encoder()
    cursor = None
    has_lost_entries = is_gap_reported = False
    while True:
        try:
            page = read_feed(ledger, consumer, after=cursor)
            if page.fell_behind and not is_gap_reported:
                has_lost_entries = True
                print_error(f"The consumer {consumer} fell behind: retention has deleted entries that it never had.")
            is_gap_reported = page.fell_behind  # consecutive pages can report the same gap
            print(encoder.encode_lines(page.entries).decode(), end="", flush=True)
            has_advanced, cursor = page.cursor != cursor, page.cursor
            if auto_ack and has_advanced:
                acknowledge_feed_cursor(ledger, consumer, cursor)
        except LedgerUnavailableError as error:
            if not follow:
                raise
            print_error(str(error))
            time.sleep(_FEED_RETRY_DELAY_SECONDS)
            continue
        if page.more:
            continue
        if not follow:
            break
        time.sleep(_FEED_POLL_INTERVAL_SECONDS)
    if not auto_ack:
        print_hint(f"To acknowledge: reportfan feed --consumer {consumer} --ack {cursor}")
    exit_if_attention_needed(has_lost_entries)
