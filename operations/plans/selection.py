"""Selecting the unknowns or the dead letters that a plan acts on."""

from collections.abc import Collection, Sequence
from operator import attrgetter

from msgspec import Struct

from core.errors import InvalidRequestError
from delivery.message.tracking import find_delivery_key
from ledger.db.connection import Transaction
from ledger.deliveries.queries import Delivery, get_deliveries_by_key, list_run_deliveries
from ledger.models import DeliveryState
from ledger.runs.store import list_open_runs
from operations.context import AppContext, require_report
from operations.queries.runs import find_runs_by_selection
from scheduler.periods.selection import PeriodSelection


class DeliverySelection(Struct, frozen=True, kw_only=True):
    """Deliveries of `tenant_ids`, by `keys` or else by report and period. A filter that is None matches everything."""

    keys: Sequence[str] | None = None  # Keys or Message-IDs.
    report_id: str | None = None
    tenant_ids: Collection[str] | None = None
    periods: PeriodSelection | None = None


def select_deliveries(context: AppContext, selection: DeliverySelection, state: DeliveryState) -> list[Delivery]:
    """Return, in id order, the deliveries with the selected keys or, without keys, those that match and are in `state`.

    Raise `InvalidRequestError` for an unknown key or report.
    """
    if selection.keys is not None:
        deliveries = context.ledger.read(_select_by_keys, selection.keys, selection.tenant_ids)
    else:
        require_report(context, selection.report_id)
        deliveries = context.ledger.read(_select_by_filters, selection, state)
    return sorted(deliveries, key=attrgetter("id"))


def _select_by_keys(
    transaction: Transaction, keys: Sequence[str], tenant_ids: Collection[str] | None
) -> list[Delivery]:
    parsed_keys = {key: find_delivery_key(key) for key in keys}
    deliveries = get_deliveries_by_key(transaction, set(filter(None, parsed_keys.values())), tenant_ids)
    existing_keys = {delivery.key for delivery in deliveries}
    for key, parsed_key in parsed_keys.items():
        if parsed_key not in existing_keys:
            raise InvalidRequestError(f"No delivery has the key {key!r}. A lookup shows a delivery's key.")
    return deliveries


def _select_by_filters(transaction: Transaction, selection: DeliverySelection, state: DeliveryState) -> list[Delivery]:
    report_id, tenant_ids = selection.report_id, selection.tenant_ids
    if selection.periods:
        runs = find_runs_by_selection(transaction, report_id, tenant_ids, selection.periods)
    else:
        runs = list_open_runs(transaction)
    return [
        delivery
        for run in runs
        if run.counts.get(state)
        and report_id in (None, run.report)
        and (tenant_ids is None or run.tenant in tenant_ids)
        for delivery in list_run_deliveries(transaction, run.id, [state])
    ]
