"""The choices that subscribers have made on their page, or that somebody has made at their request."""

from collections.abc import Collection, Mapping
from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import ColumnElement, delete, select, tuple_, update

from ledger.db.connection import Transaction
from ledger.models import ChoiceSetting
from ledger.subscribers.subscriptions import Subscription
from ledger.tables import subscriber_choices

_CHOICES_LOCK = "subscriber choices"
_KEY_COLUMNS = tuple(subscriber_choices.primary_key.columns)

type ChoiceKey = tuple[str, str, str, str]  # the tenant, the report, the subscriber and the setting


class StoredChoice(Struct, frozen=True, gc=False):
    tenant: str
    report: str
    subscriber: str
    setting: ChoiceSetting
    value: str
    source_value: str | None  # the subscriber list's cell when the choice was made; None until it has been read
    chosen_at: datetime
    chosen_by: str

    @property
    def key(self) -> ChoiceKey:
        return self.tenant, self.report, self.subscriber, self.setting


def select_choices(
    transaction: Transaction, tenant: str, report: str, subscriber: str | None = None
) -> list[StoredChoice]:
    """Return the choices of all subscribers of one report and tenant, or only those of `subscriber`."""
    query = select(subscriber_choices).filter_by(tenant=tenant, report=report)
    return transaction.fetch_all(StoredChoice, query if subscriber is None else query.filter_by(subscriber=subscriber))


def select_choice_page(
    transaction: Transaction, tenants: Collection[str] | None, report: str | None, after: ChoiceKey | None, limit: int
) -> list[StoredChoice]:
    """Return up to `limit` choices in the order of their keys, starting above the key `after`."""
    query = select(subscriber_choices).order_by(*_KEY_COLUMNS).limit(limit)
    if tenants is not None:
        query = query.where(subscriber_choices.c.tenant.in_(tenants))
    if report is not None:
        query = query.filter_by(report=report)
    if after is not None:
        query = query.where(tuple_(*_KEY_COLUMNS) > after)
    return transaction.fetch_all(StoredChoice, query)


def select_choice_subscriptions(transaction: Transaction, subscriber: str, tenant: str | None) -> set[Subscription]:
    """Return the subscriptions with that id that have a choice. They may never have had a delivery."""
    query = select(*subscriber_choices.c["tenant", "report", "subscriber"]).filter_by(subscriber=subscriber)
    return set(transaction.fetch_all(Subscription, query if tenant is None else query.filter_by(tenant=tenant)))


def upsert_choices(transaction: Transaction, choices: Collection[StoredChoice]) -> None:
    transaction.acquire_lock(_CHOICES_LOCK)
    for choice in choices:
        transaction.execute(delete(subscriber_choices).where(*_build_key_conditions(choice)))
        transaction.execute(subscriber_choices.insert(), **structs.asdict(choice))


def record_source_values(transaction: Transaction, source_cells: Mapping[StoredChoice, str]) -> None:
    """Record the cell that a run has read for each choice, where it differs from the choice's `source_value`.

    A first reading becomes the `source_value`. A changed cell is later than the choice, which is therefore deleted. A
    choice that has been made again since the run read it is left alone.
    """
    if source_cells:
        transaction.acquire_lock(_CHOICES_LOCK)
    for choice, cell in source_cells.items():
        conditions = (*_build_key_conditions(choice), subscriber_choices.c.chosen_at == choice.chosen_at)
        if choice.source_value is None:
            transaction.execute(update(subscriber_choices).where(*conditions).values(source_value=cell))
        else:
            transaction.execute(delete(subscriber_choices).where(*conditions))


def delete_choices(transaction: Transaction, subscriptions: Collection[Subscription]) -> None:
    for subscription in subscriptions:
        transaction.execute(delete(subscriber_choices).filter_by(**structs.asdict(subscription)))


def _build_key_conditions(choice: StoredChoice) -> list[ColumnElement[bool]]:
    return [column == value for column, value in zip(_KEY_COLUMNS, choice.key, strict=True)]
