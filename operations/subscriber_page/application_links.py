"""The links that an application asks for on behalf of a subscriber whom it has signed in itself."""

from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from core.errors import ProjectError
from delivery.message.tracking import UNSUBSCRIBE_PATH
from delivery.message.unsubscribe_tokens import UnsubscribeTokenCodec
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.schema import get_ledger_secret
from ledger.subscribers.subscriptions import Subscription
from operations.context import AppContext
from operations.subscriber_page.archive import build_archive_url, create_archive_grant
from operations.subscriber_page.audience import find_recipient
from operations.subscriber_page.errors import ArchiveUnavailableError


class SubscriberLinks(Struct, frozen=True, kw_only=True):
    page_url: str  # it does not expire
    archive_url: str | None  # None if none of the subscriber's reports has an archive
    archive_expires_at: datetime | None


def create_subscriber_links(context: AppContext, subscription: Subscription, actor: Actor) -> SubscriberLinks:
    """Return the links, and record in the audit log that `actor` has them. Raise `NotFoundError` or `DataError`."""
    if not (public_url := context.project.settings.public.url):
        raise ProjectError("A link needs `public.url` in reportfan.toml.")
    recipient, grant = find_recipient(context, subscription, prefer_source=True), None
    with suppress(ArchiveUnavailableError):
        grant = create_archive_grant(context, recipient)
    summary = f"{recipient.report}, tenant {recipient.tenant}, subscriber {recipient.subscriber}"
    outcome = "page and archive links created" if grant else "page link created"
    target = AuditTarget(tenant=recipient.tenant, report=recipient.report, outcome=outcome)
    context.ledger.write(insert_audit_entry, actor, "link", summary, [target])
    token = UnsubscribeTokenCodec(context.ledger.read(get_ledger_secret)).encode_token(recipient)
    return SubscriberLinks(
        page_url=f"{public_url}{UNSUBSCRIBE_PATH}/{token}",
        archive_url=build_archive_url(context, grant) if grant else None,
        archive_expires_at=grant.expires_at if grant else None,
    )
