"""Stopping, pausing and resuming a recipient's reports, as entries of the suppression list.

Stopping one report is keyed by the subscription, so it survives a change of address. Stopping all of a tenant's reports
is keyed by the address, because a subscriber id is unique only within its report. It also stops each subscription that
is known to be the recipient's, and so survives a change of address too.
"""

from collections.abc import Collection
from datetime import datetime
from enum import StrEnum

from msgspec import structs

from core.routes import is_subscriber_mail
from ledger.db.connection import Transaction
from ledger.evidence.suppressions import (
    ANY_SUBSCRIBER,
    RECIPIENT_SOURCE,
    NewSuppression,
    Recipient,
    Suppression,
    insert_suppressions,
    mark_suppressions_lifted,
    resolve_recipient,
    select_opt_outs,
)
from ledger.keyed_hashes import canonicalize_address
from ledger.models import SuppressionReason
from ledger.subscribers.subscriptions import select_address_references, select_delivery_references
from operations.context import AppContext
from reports.definition import Report
from reports.project import Project
from reports.sources.files.source import FileQuery
from reports.sources.sql.query import SqlQuery


class UnsubscribeAction(StrEnum):
    REPORT = "report"
    ALL = "all"
    UNDO = "undo"


def apply_unsubscribe_action(context: AppContext, recipient: Recipient, action: UnsubscribeAction) -> None:
    """Apply `action` idempotently. `UNDO` never lifts a bounce, a complaint or a manual entry."""

    def apply_action(transaction: Transaction) -> None:
        current_recipient = resolve_recipient(transaction, recipient)
        match action:
            case UnsubscribeAction.REPORT:
                stop_report(transaction, current_recipient, RECIPIENT_SOURCE)
            case UnsubscribeAction.ALL:
                _stop_all_reports(transaction, context.project, current_recipient)
            case UnsubscribeAction.UNDO:
                _resume_all_reports(transaction, context.project, current_recipient)

    context.ledger.write(apply_action)


def stop_report(transaction: Transaction, recipient: Recipient, source: str, *, until: datetime | None = None) -> None:
    """Stop the recipient's report, or pause it if `until` is set. `source` says who asked for it.

    One of several addresses stops only the mail to itself.
    """
    entry = NewSuppression(
        category=SuppressionReason.PAUSE if until else SuppressionReason.UNSUBSCRIBE,
        tenant=recipient.tenant,
        address=recipient.address,
        source=source,
        reason=None,
        started_at=transaction.now,
        report=recipient.report,
        subscriber=recipient.subscriber if recipient.route is None else ANY_SUBSCRIBER,
        ends_at=until,
    )
    insert_suppressions(transaction, [entry])


def resume_report(transaction: Transaction, project: Project, recipient: Recipient) -> None:
    """End the pause or stop of the recipient's report. If all their reports are stopped, the others stay so."""
    if any(entry.report is None for entry in select_opt_outs(transaction, recipient)):
        _stop_subscriptions(transaction, project, recipient)
    _lift_opt_outs(transaction, recipient, select_opt_outs(transaction, recipient))


def list_address_recipients(transaction: Transaction, recipient: Recipient) -> list[Recipient]:
    """Return `recipient` for each address that the latest period had in its `email` cell, or [] if it had only one."""
    references = [
        reference
        for reference in select_delivery_references(transaction, [recipient.subscriber], [recipient.tenant])
        if reference.report == recipient.report and is_subscriber_mail(reference.route)
    ]
    if not (references and references[-1].route):
        return []
    return list(
        {
            reference.address: structs.replace(recipient, address=reference.address, route=reference.route)
            for reference in references
            if reference.period == references[-1].period and reference.route and reference.address
        }.values()
    )


def lift_staff_opt_outs(transaction: Transaction, address_recipients: Collection[Recipient]) -> None:
    """End what the console or the API has set for a subscription's several addresses, and keep their own requests.

    A request from when the subscription had one address moves to that address, so that a new entry can cover them all.
    """
    entry_ids = set()
    for recipient in address_recipients:
        for entry in select_opt_outs(transaction, structs.replace(recipient, route=None)):
            if entry.subscriber or (entry.report and entry.source != RECIPIENT_SOURCE):
                entry_ids.add(entry.id)
        for entry in select_opt_outs(transaction, recipient):
            if entry.subscriber and entry.source == RECIPIENT_SOURCE:
                _copy_opt_out(transaction, entry, recipient)
    mark_suppressions_lifted(transaction, entry_ids)


def _lift_opt_outs(transaction: Transaction, recipient: Recipient, entries: Collection[Suppression]) -> None:
    """Lift `entries` for `recipient`. If one covers several addresses, each of the others gets a copy of it."""
    for entry in entries:
        if entry.subscriber and entry.source != RECIPIENT_SOURCE:
            for other in list_address_recipients(transaction, recipient):
                if canonicalize_address(other.address) != canonicalize_address(recipient.address):
                    _copy_opt_out(transaction, entry, other)
    mark_suppressions_lifted(transaction, {entry.id for entry in entries})


def _copy_opt_out(transaction: Transaction, entry: Suppression, recipient: Recipient) -> None:
    """Give `recipient`, one of several addresses, the subscription's `entry`, unless it has one of that category."""
    entries = select_opt_outs(transaction, recipient)
    if not any(own.report and not own.subscriber and own.category is entry.category for own in entries):
        stop_report(transaction, recipient, entry.source, until=entry.ends_at)


def _stop_all_reports(transaction: Transaction, project: Project, recipient: Recipient) -> None:
    entry = NewSuppression(
        category=SuppressionReason.UNSUBSCRIBE,
        tenant=recipient.tenant,
        address=recipient.address,
        source=RECIPIENT_SOURCE,
        reason=None,
        started_at=transaction.now,
    )
    if insert_suppressions(transaction, [entry]):
        _stop_subscriptions(transaction, project, recipient)


def _resume_all_reports(transaction: Transaction, project: Project, recipient: Recipient) -> None:
    """Resume the recipient's report, and undo a stop of all reports. One that was stopped before that stays so."""
    entries = select_opt_outs(transaction, recipient)
    if stop_times := {entry.started_at for entry in entries if entry.report is None}:
        for other in _list_subscriptions(transaction, project, recipient):
            entries += [entry for entry in select_opt_outs(transaction, other) if entry.started_at in stop_times]
    _lift_opt_outs(transaction, recipient, entries)


def _stop_subscriptions(transaction: Transaction, project: Project, recipient: Recipient) -> None:
    for subscription in _list_subscriptions(transaction, project, recipient):
        stop_report(transaction, subscription, RECIPIENT_SOURCE)


def _list_subscriptions(transaction: Transaction, project: Project, recipient: Recipient) -> list[Recipient]:
    """Return `recipient` for each report that can be stopped, and in which their id is known to mean them.

    That is a report that has had a delivery for that id and address, or that has the same subscriber list as one.
    """
    if recipient.subscriber == ANY_SUBSCRIBER:
        return []
    references = select_address_references(transaction, recipient.tenant, recipient.subscriber, recipient.address)
    report_ids = {recipient.report, *(reference.report for reference in references)}
    reports = project.reports.values()
    list_keys = {_get_subscriber_list_key(report) for report in reports if report.id in report_ids}
    report_ids |= {report.id for report in reports if _get_subscriber_list_key(report) in list_keys}
    report_ids -= {report.id for report in reports if report.definition.mandatory}
    return [structs.replace(recipient, report=report_id) for report_id in sorted(report_ids)]


def _get_subscriber_list_key(report: Report) -> object:
    """Return a value that is equal for two reports only if they read the same subscribers."""
    match query := report.subscribers_query:
        case SqlQuery():
            return report.definition.subscribers.source, tuple(query.text.split())
        case FileQuery():
            return query.path.resolve()
        case _:
            return report.id
