"""Listing the stored choices page by page, so that an application can copy them into its own database."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from core.errors import InvalidRequestError
from ledger.db.connection import Ledger
from ledger.subscribers.choices import ChoiceKey, select_choice_page
from operations.queries.pagination import ResultPage


class ExportedChoice(Struct, frozen=True, kw_only=True):
    tenant: str
    report: str
    subscriber: str
    setting: str
    value: str
    chosen_at: datetime
    chosen_by: str


def list_choices(
    ledger: Ledger, tenants: Collection[str] | None, report: str | None, cursor: str, limit: int
) -> ResultPage[ExportedChoice, str]:
    """Return the page after `cursor`, which is "" for the first one."""
    choices = ledger.read(select_choice_page, tenants, report, _decode_cursor(cursor) if cursor else None, limit + 1)
    page = [
        ExportedChoice(**{name: getattr(choice, name) for name in ExportedChoice.__struct_fields__})
        for choice in choices[:limit]
    ]
    next_cursor = urlsafe_b64encode("\0".join(choices[limit - 1].key).encode()).decode() if choices[limit:] else None
    return ResultPage(page, next_cursor)


def _decode_cursor(cursor: str) -> ChoiceKey:
    try:
        tenant, report, subscriber, setting = urlsafe_b64decode(cursor).decode().split("\0")
    except ValueError:
        raise InvalidRequestError("`after` must be the value from the `Link` header of the previous page.") from None
    return tenant, report, subscriber, setting
