"""The state of a recipient's subscriptions, as the ledger has it.

A subscriber id is unique only within its report, and both an id and an address can pass to another person. So a
recipient's reports are those that have had a delivery for that id at that address.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, time
from enum import StrEnum

from msgspec import Struct, structs

from config.branding import normalize_locale
from core.datetimes import get_zone
from ledger.db.connection import Transaction
from ledger.deliveries.queries import Delivery, get_deliveries_by_id
from ledger.evidence.suppressions import ANY_SUBSCRIBER, Recipient, find_suppressed, select_opt_outs
from ledger.models import ChoiceSetting, SuppressionReason
from ledger.subscribers.choices import StoredChoice, select_choices
from ledger.subscribers.subscriptions import select_address_references
from operations.evidence.unsubscribe import list_address_recipients
from operations.lookup.subscriber_fields import load_field_readers
from operations.subscriber_page.tenants import get_tenant_locale, get_tenant_timezone, load_tenant
from reports.choices import format_time_of_day, list_offered_settings, list_offered_values
from reports.definition import ReportDefinition
from reports.project import Project
from reports.rendering.loading.locales import list_locale_fallbacks
from reports.schedules import ScheduleChoice, resolve_schedule
from reports.snapshot.audience.choices import is_choice_latest, is_choice_offered
from reports.tenants import Tenant


class SubscriptionStatus(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    STOPPED = "stopped"


class AddressStatus(Struct, frozen=True, kw_only=True):
    address: str
    status: SubscriptionStatus
    paused_until: date | None


class SubscriptionState(Struct, frozen=True, kw_only=True):
    tenant: str
    report: str
    subscriber: str
    address: str
    status: SubscriptionStatus
    paused_until: date | None  # the first day on which mail is sent again
    is_suppressed: bool  # a bounce, a complaint or an operator stops mail to `address`, whatever the status is
    is_mandatory: bool
    has_archive: bool
    timezone: str
    locale: str
    choices: dict[str, str]  # the effective value of each offered setting
    offered_values: dict[str, list[str]]
    address_statuses: tuple[AddressStatus, ...] = ()  # see `load_combined_state`


class RecipientState(Struct, frozen=True, kw_only=True):
    tenant: Tenant
    subscriptions: list[SubscriptionState]  # the first is that of the recipient's own report
    is_all_stopped: bool


def load_recipient_state(transaction: Transaction, project: Project, recipient: Recipient) -> RecipientState:
    tenant = load_tenant(transaction, project, recipient.tenant)
    subscriptions = [
        _load_state(transaction, project, tenant, structs.replace(recipient, report=report_id), delivery)
        for report_id, delivery in find_latest_deliveries(transaction, recipient).items()
        if report_id == recipient.report or _is_report_enabled(project, report_id)
    ]
    is_all_stopped = any(entry.report is None for entry in select_opt_outs(transaction, recipient))
    return RecipientState(tenant=tenant, subscriptions=subscriptions, is_all_stopped=is_all_stopped)


def load_subscription_state(transaction: Transaction, project: Project, recipient: Recipient) -> SubscriptionState:
    tenant = load_tenant(transaction, project, recipient.tenant)
    latest_delivery = find_latest_deliveries(transaction, recipient)[recipient.report]
    return _load_state(transaction, project, tenant, recipient, latest_delivery)


def load_combined_state(transaction: Transaction, project: Project, recipient: Recipient) -> SubscriptionState:
    """Return the state for the console and the API, which lists each of several addresses in `address_statuses`.

    The other fields are then those of the address that gets mail soonest.
    """
    address_recipients = list_address_recipients(transaction, recipient)
    if not (states := [load_subscription_state(transaction, project, item) for item in address_recipients]):
        return load_subscription_state(transaction, project, recipient)
    address_statuses = tuple(
        AddressStatus(address=state.address, status=state.status, paused_until=state.paused_until) for state in states
    )
    soonest_state = min(
        states,
        key=lambda state: (
            state.status is SubscriptionStatus.STOPPED,
            state.paused_until or date.min,
            state.is_suppressed,
        ),
    )
    return structs.replace(soonest_state, address_statuses=address_statuses)


def find_latest_deliveries(transaction: Transaction, recipient: Recipient) -> dict[str, Delivery | None]:
    """Return the latest delivery of each of the recipient's reports, their own report first. That one may have none."""
    references = select_address_references(transaction, recipient.tenant, recipient.subscriber, recipient.address)
    delivery_ids = {reference.report: reference.id for reference in references}
    deliveries = {delivery.id: delivery for delivery in get_deliveries_by_id(transaction, delivery_ids.values())}
    return {recipient.report: None} | {
        report_id: deliveries[delivery_id] for report_id, delivery_id in sorted(delivery_ids.items())
    }


def resolve_settings(
    definition: ReportDefinition, cells: Mapping[str, str], *, tenant_timezone: str, tenant_locale: str
) -> dict[str, str]:
    """Return the value of every setting for a subscriber with `cells`. A blank or invalid cell gets the default."""
    choice = ScheduleChoice(**{name: cells.get(name) or None for name in ScheduleChoice.__struct_fields__})
    schedule, locale = resolve_schedule(choice, definition, tenant_timezone), tenant_locale
    with suppress(ValueError):
        locale = normalize_locale(cells.get(ChoiceSetting.LOCALE) or locale)
    return {
        ChoiceSetting.EVERY: schedule.every or "",
        ChoiceSetting.AT: format_time_of_day(schedule.at or definition.at or time()),
        ChoiceSetting.TIMEZONE: schedule.timezone,
        ChoiceSetting.LOCALE: locale,
    }


def select_offered_settings(definition: ReportDefinition, settings: Mapping[str, str]) -> dict[str, str]:
    """Return the offered ones among `settings`. A locale such as `de_AT` becomes `de`, if only that is offered."""
    values = {setting: settings[setting] for setting in list_offered_settings(definition)}
    if locale := values.get(ChoiceSetting.LOCALE):
        offered_locales = (name for name in list_locale_fallbacks(locale) if name in definition.choices.locale)
        values[ChoiceSetting.LOCALE] = next(offered_locales, locale)
    return values


def apply_stored_choices(
    definition: ReportDefinition, choices: Iterable[StoredChoice], source_cells: Mapping[str, str] | None
) -> dict[str, str]:
    """Return the value of each choice that a run would apply. `source_cells` is None if they have not been read."""
    return {
        choice.setting: choice.value
        for choice in choices
        if is_choice_offered(definition, choice)
        and (source_cells is None or is_choice_latest(choice, source_cells[choice.setting]))
    }


def _is_report_enabled(project: Project, report_id: str) -> bool:
    report = project.reports.get(report_id)
    return report.definition.enabled if report else report_id in project.report_errors


def _load_state(
    transaction: Transaction, project: Project, tenant: Tenant, recipient: Recipient, latest_delivery: Delivery | None
) -> SubscriptionState:
    report = project.reports.get(recipient.report)
    is_mandatory = bool(report and report.definition.mandatory)
    timezone, locale = get_tenant_timezone(project, tenant), get_tenant_locale(project, tenant)
    choices: dict[str, str] = {}
    offered_values: dict[str, list[str]] = {}
    is_subscriber = recipient.subscriber != ANY_SUBSCRIBER
    if report and is_subscriber:
        stored_choices = select_choices(transaction, recipient.tenant, recipient.report, recipient.subscriber)
        cells = _read_frozen_cells(transaction, latest_delivery)
        cells |= apply_stored_choices(report.definition, stored_choices, None)
        settings = resolve_settings(report.definition, cells, tenant_timezone=timezone, tenant_locale=locale)
        timezone, locale = settings[ChoiceSetting.TIMEZONE], settings[ChoiceSetting.LOCALE]
        choices = select_offered_settings(report.definition, settings)
        offered_values = {name: list(values) for name, values in list_offered_values(report.definition).items()}

    opt_outs = [] if is_mandatory else select_opt_outs(transaction, recipient)
    status, paused_until = SubscriptionStatus.ACTIVE, None
    if any(entry.category is SuppressionReason.UNSUBSCRIBE for entry in opt_outs):
        status = SubscriptionStatus.STOPPED
    elif ends_at := max((entry.ends_at for entry in opt_outs if entry.ends_at), default=None):
        status, paused_until = SubscriptionStatus.PAUSED, ends_at.astimezone(get_zone(timezone)).date()
    return SubscriptionState(
        tenant=recipient.tenant,
        report=recipient.report,
        subscriber=recipient.subscriber,
        address=recipient.address,
        status=status,
        paused_until=paused_until,
        is_suppressed=is_address_suppressed(transaction, recipient),
        is_mandatory=is_mandatory,
        has_archive=bool(report and report.definition.archive and is_subscriber),
        timezone=timezone,
        locale=locale,
        choices=choices,
        offered_values=offered_values,
    )


def is_address_suppressed(transaction: Transaction, recipient: Recipient) -> bool:
    """Return True if something other than the recipient's own request stops mail to their address."""
    return bool(find_suppressed(transaction, [structs.replace(recipient, mandatory=True)]))


def _read_frozen_cells(transaction: Transaction, delivery: Delivery | None) -> dict[str, str]:
    if delivery is None or delivery.fields is None:
        return {}
    field_reader = load_field_readers(transaction, [delivery.run_id])[delivery.run_id]
    return {setting: field_reader.read_setting(delivery.fields, setting) for setting in ChoiceSetting}
