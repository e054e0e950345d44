"""One subscriber as the source lists them today. The ledger learns of a change only with the next run."""

from msgspec import Struct

from core.errors import InvalidRequestError, NotFoundError
from core.routes import Route, is_subscriber_mail
from ledger.evidence.suppressions import Recipient
from ledger.keyed_hashes import canonicalize_address
from ledger.subscribers.subscriptions import Subscription, select_latest_addresses
from operations.context import AppContext
from operations.evidence.unsubscribe import list_address_recipients
from operations.lookup.audiences import open_current_audience
from operations.lookup.subscriber_fields import SubscriberFieldReader
from operations.subscriber_page.tenants import load_tenant
from reports.choices import list_offered_settings


class ListedSubscriber(Struct, frozen=True, kw_only=True):
    address: str
    routes_by_address: dict[str, Route]  # the valid addresses of the `email` cell
    owners: list[str]
    source_cells: dict[str, str]  # by the name of each offered setting, without stored choices; "" for a blank

    def find_address(self, address: str) -> str | None:
        """Return `address` as the `email` cell spells it, or None if it is not a valid address of that cell."""
        key = canonicalize_address(address)
        return next((listed for listed in self.routes_by_address if canonicalize_address(listed) == key), None)


def read_listed_subscriber(context: AppContext, subscription: Subscription) -> ListedSubscriber | None:
    """Return the subscriber from the list of a calendar report, or None. Raise `DataError` or `ProjectError`."""
    report = context.project.get_report(subscription.report)
    tenant = context.ledger.read(load_tenant, context.project, subscription.tenant)
    id_filter = {subscription.subscriber}.__contains__
    with open_current_audience(context, report, tenant, choices=(), id_filter=id_filter) as snapshot:
        if not (subscriber := snapshot.find_subscriber(subscription.subscriber)):
            return None
        field_reader = SubscriberFieldReader.from_edition(snapshot.frozen_edition)
        mails = [item for item in snapshot.iter_recipients(subscriber.id) if is_subscriber_mail(item.route)]
    return ListedSubscriber(
        address=subscriber.address,
        routes_by_address={item.address: item.route for item in mails or [subscriber] if not item.address_error},
        owners=subscriber.owners,
        source_cells={
            setting: field_reader.read_setting(subscriber.fields, setting)
            for setting in list_offered_settings(report.definition)
        },
    )


def find_recipient(context: AppContext, subscription: Subscription, *, prefer_source: bool = False) -> Recipient:
    """Return the subscriber with the address of their latest mail, or of today's list if they have had none.

    With `prefer_source`, the address in today's list comes first, because the id may have passed to somebody else, and
    the result has its route. Without it, the result stands for all addresses of the subscriber.
    Raise `NotFoundError` if neither has them, and `DataError` or `ProjectError` if the list cannot be read.
    """
    addresses = context.ledger.read(select_latest_addresses, subscription.subscriber, [subscription.tenant])
    address, route = addresses.get(subscription), None
    if (prefer_source or not address) and subscription.report in context.project.calendar_reports:
        listed_subscriber = read_listed_subscriber(context, subscription)
        address = listed_subscriber.address if listed_subscriber else address
        if listed_subscriber and prefer_source:
            route = listed_subscriber.routes_by_address.get(listed_subscriber.address)
    if not address:
        raise NotFoundError(
            f"The report {subscription.report} has no subscriber {subscription.subscriber!r} "
            f"in the tenant {subscription.tenant}."
        )
    return Recipient(subscription.tenant, subscription.report, subscription.subscriber, address, route=route)


def find_address_recipient(context: AppContext, subscription: Subscription, address: str) -> Recipient:
    """Return `address` as one of the subscriber's several, or the whole subscription if `address` is blank.

    Raise `InvalidRequestError` if it is not one of several, or as `find_recipient` does.
    """
    recipient = find_recipient(context, subscription)
    if not address:
        return recipient
    for address_recipient in context.ledger.read(list_address_recipients, recipient):
        if canonicalize_address(address_recipient.address) == canonicalize_address(address):
            return address_recipient
    raise InvalidRequestError("`address` must be one of the subscription's `address_statuses`, or be omitted.")
