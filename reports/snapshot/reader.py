"""Reads one run: checks its conditions, executes its queries in one source transaction, and builds its edition."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import UNSET, structs

from core.errors import DataError, DataNotReadyError, RunCancelledError
from reports.attachments.registry import PDF_FORMAT_NAME, WORKBOOK_FORMAT_NAME
from reports.choices import list_offered_settings
from reports.definition import Report
from reports.models.edition import Edition
from reports.models.period import Period, ReportEvent, Window
from reports.project import Project
from reports.rendering.loading.assets import read_logo
from reports.schedules import get_period_frequency
from reports.snapshot.audience.choices import Choice, ChoiceOverlay
from reports.snapshot.audience.conditions import apply_send_if
from reports.snapshot.audience.schedules import ScheduleCounts, ScheduleRules, assign_schedules
from reports.snapshot.builder import SnapshotBuilder, SubscriberIdFilter, reject_ambiguities
from reports.snapshot.digest import read_digest
from reports.snapshot.row_hashes import (
    LateRowWindow,
)
from reports.snapshot.snapshot import Snapshot
from reports.snapshot.spool import Spool
from reports.sources.pools import TransactionFactory
from reports.tenants import Tenant


def read_snapshot(
    project: Project,
    sources: TransactionFactory,
    spool: Spool,
    report: Report,
    tenant: Tenant,
    period: Period,
    *,
    edition: int = 1,
    audience_only: bool = False,
    late_row_window: LateRowWindow | None = None,
    windows: Mapping[str, Window] | None = None,
    dry_run: bool = False,
    schedule_rules: ScheduleRules | None = None,
    choices: Sequence[Choice] = (),
    id_filter: SubscriberIdFilter | None = None,
) -> Snapshot:
    """Read the subscribers and, unless `audience_only`, the datasets into `spool`, in one source transaction.

    Raise `DataError` or `ProjectError` on any failure, so that a failed read is never mistaken for an empty one.
    A false `ready` raises `DataNotReadyError`, and a false `when` raises `RunCancelledError`. In a `dry_run`, which
    mails no subscriber, both only add to the snapshot's note. `windows` has the bounds of each dataset with a `window`.
    `id_filter` omits the other subscribers, which makes a search by id several times as fast.
    """
    if tenant.error:
        raise DataError(tenant.error)
    reject_ambiguities(report, "tenant", tenant.ambiguities)
    started_at, definition = time.monotonic(), report.definition
    if definition.event and not period.events:
        raise RunCancelledError("The run has no event to report: it was cancelled, pruned or erased.")

    logo = None if audience_only else read_logo(project.root, tenant.branding.get("logo"))
    with sources.begin_transaction() as transaction:
        builder = SnapshotBuilder(
            source_transaction=transaction,
            spool=spool,
            snapshot_id=spool.allocate_snapshot_id(),
            report=report,
            tenant=tenant,
            period=period,
            windows=windows or {},
            is_multi_tenant=bool(project.settings.tenants),
            choice_overlay=ChoiceOverlay(definition, choices),
            id_filter=id_filter,
            complete_until=None if dry_run or audience_only else _get_required_instant(period),
        )
        events, rules, counts = period.events, schedule_rules or ScheduleRules(), ScheduleCounts()
        if not audience_only:
            events = _filter_events(builder, dry_run=dry_run)
            if not rules.select_audience:
                _check_readiness(builder, events, dry_run=dry_run)
        if len(period.events) > 1:
            subscriber_columns = read_digest(builder, events)
            period = structs.replace(period, events=())  # all subscribers share the edition, but not these events
        else:
            builder.event = events[0] if events else None
            subscriber_columns = builder.read_subscribers()
            counts = assign_schedules(builder, subscriber_columns, rules)
            # Nobody waits for the data of a frequency that no listed subscriber has.
            if rules.select_audience and not audience_only and (counts.selected_count or not counts.unselected_count):
                _check_readiness(builder, events, dry_run=dry_run)
            if not audience_only and (counts.selected_count or not rules.select_audience):
                builder.read_datasets(late_row_window)
                builder.match_owners(builder)
            if counts.unselected_count:
                builder.remove_unselected_subscribers()

    frozen_edition = Edition(
        report=report.id,
        number=edition,
        tenant=tenant.fields | tenant.branding,
        period=period,
        period_timezone=definition.period_timezone or tenant.timezone,
        sender=tenant.get_sender(project.settings),
        reply_to=tenant.fields.get("reply_to") or project.settings.mail.reply_to,
        subscriber_columns=subscriber_columns,
        columns=builder.columns,
        shared=builder.shared_rows,
        mandatory=definition.mandatory,
        displays=builder.displays,
        pdf=PDF_FORMAT_NAME in definition.attach,
        workbook=WORKBOOK_FORMAT_NAME in definition.attach or UNSET,
        paper=definition.paper or UNSET,
        subscriber_types=builder.subscriber_types,
        column_types=builder.column_types,
        option_columns=(builder.option_columns if subscriber_columns else None) or UNSET,
        attach_as=UNSET if definition.attach_as == "auto" else definition.attach_as,
        has_page_features=definition.archive or bool(list_offered_settings(definition)) or UNSET,
        addressing=definition.addressing or UNSET,
        windows=dict(builder.windows) or UNSET,
        frequency=get_period_frequency(period.label, definition) or UNSET,
    ).to_bytes()
    snapshot = Snapshot(
        read_seconds=time.monotonic() - started_at,
        edition=Edition.from_bytes(frozen_edition),
        frozen_edition=frozen_edition,
        templates=report.templates.add_logo(logo),
        relay=tenant.relay,
        row_count=builder.row_count,
        note=builder.note,
        spool=spool,
        snapshot_id=builder.snapshot_id,
        late_row_hashes=builder.late_row_hashes,
        event_ids=tuple(event.number for event in events),
        mismatched_subscriber_ids=frozenset(builder.mismatched_subscriber_ids),
        choice_source_changes=builder.choice_overlay.source_changes,
        unselected_count=counts.unselected_count,
        has_send_times=counts.waiting_count > 0,
        late_row_groups=builder.late_row_groups,
        repeated_row_owner_keys=frozenset(builder.repeated_row_owner_keys),
        total_window_row_count=builder.total_window_row_count,
        window_row_counts=builder.count_window_rows(),
    )
    return snapshot if audience_only else apply_send_if(snapshot, definition)


def _filter_events(builder: SnapshotBuilder, *, dry_run: bool) -> tuple[ReportEvent, ...]:
    """Return the events for which `when` is true. If there is none, raise `RunCancelledError` unless `dry_run`."""
    condition, events = builder.report.definition.when, builder.period.events
    if not (condition and events):
        return events
    if matching_events := tuple(event for event in events if builder.evaluate_condition(condition, event)):
        return matching_events
    builder.notes.append(f"It is no longer wanted: {condition.query.name} does not say yes.")
    if not dry_run:
        raise RunCancelledError(builder.note)
    return events


def _check_readiness(builder: SnapshotBuilder, events: Sequence[ReportEvent], *, dry_run: bool) -> None:
    """Raise `DataNotReadyError`, unless `dry_run`, if `ready` is false for the period or for any of `events`."""
    condition = builder.report.definition.ready
    if not condition or all(builder.evaluate_condition(condition, event) for event in events or (None,)):
        return
    builder.notes.append(f"The data is not ready: {condition.query.name} does not say yes.")
    if not dry_run:
        raise DataNotReadyError(builder.note)


def _get_required_instant(period: Period) -> datetime:
    """Return the instant up to which a source must have every commit: that of the last event, or the period's end."""
    return max((event.at for event in period.events), default=period.end)
