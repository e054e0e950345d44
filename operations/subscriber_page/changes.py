"""Changing one subscription: its status and its choices. The page, the API and support's view all use this."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from msgspec import Struct

from core.datetimes import get_zone
from core.errors import DataError, InvalidRequestError, ProjectError
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.connection import Transaction
from ledger.evidence.suppressions import ANY_SUBSCRIBER, RECIPIENT_SOURCE, Recipient
from ledger.maintenance.erasure import is_delivery_erased
from ledger.models import ChoiceSetting
from ledger.subscribers.choices import StoredChoice, select_choices, upsert_choices
from ledger.subscribers.request_limits import try_record_request
from ledger.subscribers.subscriptions import Subscription
from operations.context import AppContext
from operations.evidence.unsubscribe import lift_staff_opt_outs, list_address_recipients, resume_report, stop_report
from operations.maintenance.data_subject import list_subscription_deliveries
from operations.subscriber_page.audience import ListedSubscriber, read_listed_subscriber
from operations.subscriber_page.errors import (
    InvalidLinkError,
    InvalidPauseDateError,
    RateLimitError,
    UnknownSubscriberError,
)
from operations.subscriber_page.subscriptions import (
    SubscriptionState,
    SubscriptionStatus,
    apply_stored_choices,
    find_latest_deliveries,
    load_combined_state,
    load_subscription_state,
    resolve_settings,
    select_offered_settings,
)
from operations.subscriber_page.tenants import get_tenant_locale, get_tenant_timezone, load_tenant
from reports.choices import parse_choice
from reports.project import Project

AUDIT_COMMAND = "subscription"
MAX_PAUSE_DURATION = timedelta(days=366)

_CHOICE_REQUEST_LIMITS = {timedelta(hours=1): 20}  # each request reads the subscriber list


class SubscriptionChange(Struct, frozen=True, kw_only=True):
    status: SubscriptionStatus | None = None  # None leaves it as it is
    paused_until: date | None = None
    choices: Mapping[str, str] = {}


def change_subscription(
    context: AppContext, recipient: Recipient, change: SubscriptionChange, actor: Actor | None = None
) -> SubscriptionState:
    """Apply all of `change` or nothing, and return the new state. `actor` is None for the recipient's own request.

    Raise `InvalidRequestError` if the report does not allow the change, and `UnknownSubscriberError`.
    """
    project = context.project
    if recipient.subscriber == ANY_SUBSCRIBER and (change.choices or change.status is SubscriptionStatus.PAUSED):
        raise InvalidLinkError("The link of a Cc or a Bcc can only stop and resume the mail to it.")
    if change.paused_until and change.status is not SubscriptionStatus.PAUSED:
        raise InvalidPauseDateError('`paused_until` needs the status "paused".')
    listed_subscriber = _read_subscriber(context, recipient, is_rate_limited=not actor) if change.choices else None
    source_cells = listed_subscriber.source_cells if listed_subscriber else None
    source = actor.name if actor else RECIPIENT_SOURCE

    def apply_change(transaction: Transaction) -> SubscriptionState:
        if change.choices and not actor:
            _require_known_subscriber(transaction, recipient, listed_subscriber)
        state = load_subscription_state(transaction, project, recipient)
        new_choices = _build_new_choices(transaction, project, state, change.choices, source_cells, source)
        descriptions = [f"{choice.setting} = {choice.value}" for choice in new_choices]
        if new_choices:
            upsert_choices(transaction, new_choices)
            state = load_subscription_state(transaction, project, recipient)  # a pause ends in the new zone
        if change.status:
            _apply_status(transaction, project, recipient, state, change, source)
            descriptions.append(f"paused until {change.paused_until}" if change.paused_until else change.status)
        if actor and descriptions:
            outcome = ", ".join(descriptions) + (" (one of several addresses)" if recipient.route else "")
            summary = f"{recipient.report}, tenant {recipient.tenant}, subscriber {recipient.subscriber}: {outcome}"
            target = AuditTarget(tenant=recipient.tenant, report=recipient.report, outcome=outcome)
            insert_audit_entry(transaction, actor, AUDIT_COMMAND, summary, [target])
        return (load_combined_state if actor else load_subscription_state)(transaction, project, recipient)

    return context.ledger.write(apply_change)


def get_pause_date_range(now: datetime, timezone: str) -> tuple[date, date]:
    """Return the earliest and the latest date until which a report can be paused."""
    today = now.astimezone(get_zone(timezone)).date()
    return today + timedelta(days=1), today + MAX_PAUSE_DURATION


def _read_subscriber(context: AppContext, recipient: Recipient, *, is_rate_limited: bool) -> ListedSubscriber | None:
    """Return the subscriber from today's list, or None if that fails. The next run then records their cells."""
    subscription = Subscription(recipient.tenant, recipient.report, recipient.subscriber)
    subject = ("choices", recipient.tenant, recipient.subscriber)
    if is_rate_limited and not context.ledger.write(try_record_request, subject, _CHOICE_REQUEST_LIMITS):
        raise RateLimitError("The subscriber's choices have been saved too often in the last hour.")
    if recipient.report in context.project.calendar_reports:
        with suppress(DataError, ProjectError):
            return read_listed_subscriber(context, subscription)
    return None


def _require_known_subscriber(
    transaction: Transaction, recipient: Recipient, listed_subscriber: ListedSubscriber | None
) -> None:
    """Raise `UnknownSubscriberError` unless `recipient` has a delivery, or is listed and has not been erased.

    A link never expires, so without this it could store data about an erased person, or for the id's next holder.
    """
    if find_latest_deliveries(transaction, recipient)[recipient.report]:
        return
    subscription = Subscription(recipient.tenant, recipient.report, recipient.subscriber)
    is_listed = listed_subscriber and listed_subscriber.find_address(recipient.address)
    if not is_listed or any(map(is_delivery_erased, list_subscription_deliveries(transaction, [subscription]))):
        raise UnknownSubscriberError("The link's subscriber has been erased, or has no delivery and is not listed.")


def _build_new_choices(
    transaction: Transaction,
    project: Project,
    state: SubscriptionState,
    requested_values: Mapping[str, str],
    source_cells: Mapping[str, str] | None,
    source: str,
) -> list[StoredChoice]:
    """Return a choice for each of `requested_values` that differs from what the next run would use.

    A form submits every setting. One that is not changed must go on following the report's and the tenant's defaults.
    """
    if not requested_values:
        return []
    definition, current_values = project.get_report(state.report).definition, state.choices
    if source_cells is not None:
        tenant = load_tenant(transaction, project, state.tenant)
        stored_choices = select_choices(transaction, state.tenant, state.report, state.subscriber)
        settings = resolve_settings(
            definition,
            {**source_cells, **apply_stored_choices(definition, stored_choices, source_cells)},
            tenant_timezone=get_tenant_timezone(project, tenant),
            tenant_locale=get_tenant_locale(project, tenant),
        )
        current_values = select_offered_settings(definition, settings)
    new_choices = []
    for setting, text in requested_values.items():
        try:
            value = parse_choice(definition, setting, text)
        except ValueError as error:
            if text == state.choices.get(setting):  # a value from the source, which a form shows and submits
                continue
            raise InvalidRequestError(f"The choice for {state.report} is invalid: {error}.") from None
        if value != current_values[setting]:
            new_choices.append(
                StoredChoice(
                    tenant=state.tenant,
                    report=state.report,
                    subscriber=state.subscriber,
                    setting=ChoiceSetting(setting),
                    value=value,
                    source_value=None if source_cells is None else source_cells[setting],
                    chosen_at=transaction.now,
                    chosen_by=source,
                )
            )
    return new_choices


def _apply_status(
    transaction: Transaction,
    project: Project,
    recipient: Recipient,
    state: SubscriptionState,
    change: SubscriptionChange,
    source: str,
) -> None:
    if state.is_mandatory:
        if change.status is not SubscriptionStatus.ACTIVE:
            raise InvalidRequestError(f"The report {state.report} is mandatory, so it cannot be stopped or paused.")
        return
    is_for_all_addresses = source != RECIPIENT_SOURCE and recipient.route is None
    if is_for_all_addresses and (address_recipients := list_address_recipients(transaction, recipient)):
        lift_staff_opt_outs(transaction, address_recipients)
    elif change.status is not SubscriptionStatus.STOPPED:
        resume_report(transaction, project, recipient)
    if change.status is SubscriptionStatus.STOPPED:
        stop_report(transaction, recipient, source)
    elif change.status is SubscriptionStatus.PAUSED:
        ends_at = _compute_pause_end(change.paused_until, transaction.now, state.timezone)
        stop_report(transaction, recipient, source, until=ends_at)


def _compute_pause_end(paused_until: date | None, now: datetime, timezone: str) -> datetime:
    first_date, last_date = get_pause_date_range(now, timezone)
    if paused_until is None or not first_date <= paused_until <= last_date:
        raise InvalidPauseDateError(f"A pause needs `paused_until`, a date from {first_date} to {last_date}.")
    return datetime.combine(paused_until, time(), get_zone(timezone))
