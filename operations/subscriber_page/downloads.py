"""Download links: which delivery a link opens, and until when."""

from dataclasses import dataclass
from hmac import compare_digest

from core.errors import NotFoundError
from delivery.message.download_links import create_download_token_codec
from ledger.db.connection import Transaction
from ledger.db.schema import get_ledger_secret
from ledger.deliveries.queries import get_deliveries_by_key, get_delivery_histories
from ledger.evidence.suppressions import Recipient
from ledger.keyed_hashes import compute_mail_signature
from ledger.runs.store import get_runs_by_id
from operations.subscriber_page.errors import ExpiredLinkError, InvalidLinkError, MailUnavailableError


@dataclass(frozen=True, kw_only=True)
class Download:
    key: str
    recipient: Recipient
    error: NotFoundError | None  # why the link no longer works


def find_download(transaction: Transaction, token: str) -> Download:
    """Return what the link with `token` was made for. Raise `InvalidLinkError` or `MailUnavailableError`."""
    secret = get_ledger_secret(transaction)
    if not (grant := create_download_token_codec(secret).decode_token(token)):
        raise InvalidLinkError("The token is not that of a download link.")
    if not (delivery := next(iter(get_deliveries_by_key(transaction, [grant.key])), None)):
        raise MailUnavailableError("The record of the mail has been deleted.")
    # A mail that has only just been sent is still claimed, and has no history yet.
    history = get_delivery_histories(transaction, [delivery.id])[delivery.id]
    date_header = max((entry.date_header for entry in history if entry.date_header), default=transaction.now)
    signature = compute_mail_signature(secret, delivery.key, delivery.address)
    error: NotFoundError | None = None
    if delivery.fields is None or not compare_digest(grant.signature, signature):
        error = MailUnavailableError("The mail has been pruned or erased, or has been sent to another address since.")
    elif date_header + grant.lifetime <= transaction.now:
        error = ExpiredLinkError("The download link has expired.")
    run = get_runs_by_id(transaction, [delivery.run_id])[delivery.run_id]
    recipient = Recipient(run.tenant, run.report, delivery.subscriber, delivery.address)
    return Download(key=delivery.key.hex(), recipient=recipient, error=error)
