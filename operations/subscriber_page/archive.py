"""The archive: the short-lived grant that opens it, and the mails that a grant shows.

An id, an address and an owner can each pass to another person. A grant therefore has all three as they are today, and
shows only the deliveries that match in all of them.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import sha256

from msgspec import Struct, structs

from core.routes import Route
from delivery.message.link_tokens import LinkTokenCodec
from ledger.admin.known_ids import load_rename_map
from ledger.db.connection import Transaction
from ledger.db.schema import get_ledger_secret
from ledger.deliveries.queries import Delivery, get_deliveries_by_id
from ledger.evidence.suppressions import ANY_SUBSCRIBER, Recipient
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState, IdKind
from ledger.runs.store import get_runs_by_id
from ledger.subscribers.subscriptions import Subscription, select_address_references, select_latest_addresses
from operations.context import AppContext
from operations.lookup.delivery_statuses import describe_run_period
from operations.lookup.sentences import ReportPeriod
from operations.lookup.subscriber_fields import load_field_readers
from operations.subscriber_page.audience import ListedSubscriber, read_listed_subscriber
from operations.subscriber_page.errors import (
    ArchiveUnavailableError,
    ExpiredLinkError,
    InvalidLinkError,
    MailUnavailableError,
)
from operations.subscriber_page.subscriptions import find_latest_deliveries
from reports.project import Project
from reports.snapshot.spool import COMMON_DIGEST_SCOPE, DIGEST_MEMBER_OWNER

ARCHIVE_PATH = "/archive"
SIGN_IN_LIFETIME = timedelta(minutes=30)

_TOKEN_PURPOSE = "archive"
_OWNERS_HASH_BYTES = 12
# The subscriber may not have received an unknown mail, and would then look for it here.
_ARCHIVED_STATES = (*ACCEPTED_DELIVERY_STATES, DeliveryState.UNKNOWN)


class ArchiveGrant(Struct, frozen=True, array_like=True):
    """The payload of a sign-in link."""

    tenant: str
    report: str  # the report whose page or API call asked for it
    subscriber: str
    address: str
    route: Route  # None unless `address` is one of several
    owner_hashes: dict[str, bytes]  # by the id of each report that it opens
    expiry_timestamp: int

    @property
    def recipient(self) -> Recipient:
        return Recipient(self.tenant, self.report, self.subscriber, self.address, route=self.route)

    @property
    def expires_at(self) -> datetime:
        return datetime.fromtimestamp(self.expiry_timestamp, UTC)


class ArchivedMail(Struct, frozen=True, kw_only=True):
    key: str
    period: ReportPeriod
    is_correction: bool


def create_archive_grant(context: AppContext, recipient: Recipient) -> ArchiveGrant:
    """Return a grant for whoever has the subscription of `recipient` today, which may be at another address.

    Raise `ArchiveUnavailableError` if it would open nothing, and `DataError` or `ProjectError` if a list is unreadable.
    """
    project, ledger = context.project, context.ledger
    if recipient.subscriber == ANY_SUBSCRIBER:
        raise InvalidLinkError("The link of a Cc or a Bcc does not open the subscriber's archive.")

    @cache
    def read_subscriber(report_id: str) -> ListedSubscriber | None:
        return read_listed_subscriber(context, Subscription(recipient.tenant, report_id, recipient.subscriber))

    # A report on events has no list without an event, so another of the recipient's reports has the newer address.
    address, route = "", None
    report_ids = ledger.read(find_latest_deliveries, recipient)
    if list_report_id := next((report_id for report_id in report_ids if report_id in project.calendar_reports), None):
        if (listed := read_subscriber(list_report_id)) and listed.routes_by_address:
            address = listed.find_address(recipient.address) or next(iter(listed.routes_by_address))
            route = listed.routes_by_address[address]
    else:
        address, route = ledger.read(_find_event_address, recipient), recipient.route

    owner_hashes = {}
    current_recipient = Recipient(recipient.tenant, recipient.report, recipient.subscriber, address)
    for report_id, delivery in ledger.read(find_latest_deliveries, current_recipient).items() if address else ():
        if not _has_archive(project, report_id):
            continue
        if report_id in project.calendar_reports:
            if (listed := read_subscriber(report_id)) and listed.find_address(address):
                owner_hashes[report_id] = _hash_owners(listed.owners)
        elif delivery:
            owner_hashes[report_id] = _hash_owners(delivery.owners)
    if not owner_hashes:
        raise ArchiveUnavailableError(
            f"No report with `archive = true` lists the subscriber {recipient.subscriber!r} with a valid address."
        )
    return ArchiveGrant(
        tenant=recipient.tenant,
        report=recipient.report,
        subscriber=recipient.subscriber,
        address=address,
        route=route,
        owner_hashes=owner_hashes,
        expiry_timestamp=int((ledger.get_current_time() + SIGN_IN_LIFETIME).timestamp()),
    )


def build_archive_url(context: AppContext, grant: ArchiveGrant) -> str:
    token = context.ledger.read(_create_token_codec).encode_token(grant)
    return f"{context.project.settings.public.url}{ARCHIVE_PATH}/{token}"


def decode_archive_grant(transaction: Transaction, token: str) -> ArchiveGrant:
    """Return the grant with the current ids of its tenant and reports. It may have expired."""
    if not (grant := _create_token_codec(transaction).decode_token(token)):
        raise InvalidLinkError("The token is not that of a sign-in link.")
    resolve_id = load_rename_map(transaction).resolve_id
    return ArchiveGrant(
        tenant=resolve_id(IdKind.TENANT, grant.tenant),
        report=resolve_id(IdKind.REPORT, grant.report),
        subscriber=grant.subscriber,
        address=grant.address,
        route=grant.route,
        owner_hashes={resolve_id(IdKind.REPORT, report): value for report, value in grant.owner_hashes.items()},
        expiry_timestamp=grant.expiry_timestamp,
    )


def require_unexpired(grant: ArchiveGrant, now: datetime) -> None:
    if grant.expires_at <= now:
        raise ExpiredLinkError("The sign-in link has expired.")


def list_archived_mails(
    transaction: Transaction, project: Project, grant: ArchiveGrant, *, offset: int, limit: int
) -> list[ArchivedMail]:
    """Return a range of the mails that `grant` opens, newest first. Raise `ExpiredLinkError`."""
    return _describe_mails(transaction, _select_granted_deliveries(transaction, project, grant)[offset:][:limit])


def get_archived_mail(transaction: Transaction, project: Project, grant: ArchiveGrant, key: str) -> ArchivedMail:
    """Raise `ExpiredLinkError`, or `MailUnavailableError` unless `grant` opens the delivery `key`."""
    deliveries = [item for item in _select_granted_deliveries(transaction, project, grant) if item.key.hex() == key]
    if not deliveries:
        raise MailUnavailableError("The archive has no mail with that key.")
    return _describe_mails(transaction, deliveries)[0]


def _find_event_address(transaction: Transaction, recipient: Recipient) -> str:
    """Return the recipient's address if the subscription's latest run has it, or else an address of that run, or ""."""
    subscription = Subscription(recipient.tenant, recipient.report, recipient.subscriber)
    latest_address = select_latest_addresses(transaction, recipient.subscriber, [recipient.tenant]).get(
        subscription, ""
    )
    own_delivery, latest_delivery = (
        find_latest_deliveries(transaction, structs.replace(recipient, address=address))[recipient.report]
        for address in (recipient.address, latest_address)
    )
    is_current = own_delivery and latest_delivery and own_delivery.run_id == latest_delivery.run_id
    return recipient.address if is_current else latest_address


def _create_token_codec(transaction: Transaction) -> LinkTokenCodec[ArchiveGrant]:
    return LinkTokenCodec(get_ledger_secret(transaction), _TOKEN_PURPOSE, ArchiveGrant)


def _has_archive(project: Project, report_id: str) -> bool:
    return report_id in project.reports and project.reports[report_id].definition.archive


def _hash_owners(owners: Sequence[str]) -> bytes:
    if DIGEST_MEMBER_OWNER in owners:  # the other owners of a digest's delivery differ with its events
        prefix = f"{COMMON_DIGEST_SCOPE}:"
        owners = [owner.removeprefix(prefix) for owner in owners if owner.startswith(prefix)]
    return sha256("\0".join(sorted(owners)).encode()).digest()[:_OWNERS_HASH_BYTES]


def _select_granted_deliveries(transaction: Transaction, project: Project, grant: ArchiveGrant) -> list[Delivery]:
    """Return one delivery for each run, newest first. A copy stands for an original that was not sent."""
    require_unexpired(grant, transaction.now)
    references = {
        reference.id: reference
        for reference in select_address_references(transaction, grant.tenant, grant.subscriber, grant.address)
        if reference.report in grant.owner_hashes and _has_archive(project, reference.report)
    }
    deliveries_by_run = {
        delivery.run_id: delivery
        for delivery in sorted(get_deliveries_by_id(transaction, references), key=lambda item: -item.copy)
        if delivery.fields is not None
        and delivery.state in _ARCHIVED_STATES
        and _hash_owners(delivery.owners) == grant.owner_hashes[references[delivery.id].report]
    }
    return sorted(deliveries_by_run.values(), key=lambda item: (references[item.id].due, item.id), reverse=True)


def _describe_mails(transaction: Transaction, deliveries: Sequence[Delivery]) -> list[ArchivedMail]:
    runs = get_runs_by_id(transaction, {delivery.run_id for delivery in deliveries})
    field_readers = load_field_readers(transaction, [run.id for run in runs.values() if run.edition > 1])
    return [
        ArchivedMail(
            key=delivery.key.hex(),
            period=describe_run_period(runs[delivery.run_id]),
            is_correction=delivery.run_id in field_readers
            and not field_readers[delivery.run_id].has_first_mail_marker(delivery.fields or b""),
        )
        for delivery in deliveries
    ]
