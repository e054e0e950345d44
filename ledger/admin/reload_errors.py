"""The edits that running services have rejected or rolled back, so that `health` shows them on every host."""

from datetime import timedelta

from sqlalchemy import delete, insert, select

from core.text import sanitize_text
from ledger.admin.health_state import ComponentErrorRecord
from ledger.db.connection import Transaction
from ledger.tables import component_errors

# A service renews its entry, so that the entry of one that was killed expires.
RENEWAL_INTERVAL = timedelta(minutes=1)

_EXPIRY = 5 * RENEWAL_INTERVAL
_COMPONENT_PREFIX = "reload "
_IS_RELOAD_ERROR = component_errors.c.component.startswith(_COMPONENT_PREFIX)


def set_reload_error(transaction: Transaction, service_name: str, message: str | None) -> None:
    """Record or renew the error of the service `service_name`, or clear it if `message` is None."""
    component = _COMPONENT_PREFIX + service_name
    is_expired = _IS_RELOAD_ERROR & (component_errors.c.started_at < transaction.now - _EXPIRY)
    transaction.execute(delete(component_errors).where((component_errors.c.component == component) | is_expired))
    if message is not None:
        transaction.execute(
            insert(component_errors), component=component, message=sanitize_text(message), started_at=transaction.now
        )


def select_reload_errors(transaction: Transaction) -> list[ComponentErrorRecord]:
    query = (
        select(component_errors.c.message, component_errors.c.started_at)
        .where(_IS_RELOAD_ERROR, component_errors.c.started_at >= transaction.now - _EXPIRY)
        .order_by(component_errors.c.component)
    )
    return transaction.fetch_all(ComponentErrorRecord, query)
