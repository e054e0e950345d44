"""Rate limits on what a subscriber's page does on request. They hold across all processes."""

from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import delete, select

from ledger.db.connection import Transaction
from ledger.db.schema import get_ledger_secret
from ledger.keyed_hashes import hash_request_subject
from ledger.tables import subscriber_requests

MAX_REQUEST_WINDOW = timedelta(days=1)
_REQUESTS_LOCK = "subscriber requests"

type RequestLimits = Mapping[timedelta, int]  # the allowed count in each window of at most `MAX_REQUEST_WINDOW`


def try_record_request(transaction: Transaction, subject: tuple[str, ...], limits: RequestLimits) -> bool:
    """Record a request of `subject` and return True, or return False if that would exceed one of `limits`."""
    transaction.acquire_lock(_REQUESTS_LOCK)
    columns, now = subscriber_requests.c, transaction.now
    subject_hash = hash_request_subject(get_ledger_secret(transaction), *subject)
    times = transaction.execute(select(columns.requested_at).filter_by(subject_hash=subject_hash)).scalars().all()
    if any(sum(time > now - window for time in times) >= count for window, count in limits.items()):
        return False
    transaction.execute(delete(subscriber_requests).where(columns.requested_at < now - MAX_REQUEST_WINDOW))
    transaction.execute(subscriber_requests.insert(), subject_hash=subject_hash, requested_at=now)
    return True
