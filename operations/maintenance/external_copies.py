"""What a data subject's deliveries have left at destinations, where an erasure cannot reach it."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from core.routes import AddressRole, get_address_role, get_destination_name
from delivery.payloads.models import STORED_FILES_PREFIX
from ledger.db.connection import Transaction
from ledger.deliveries.queries import Delivery, get_delivery_histories, list_run_deliveries
from ledger.runs.store import get_runs_by_id


class ExternalCopies(Struct, frozen=True, kw_only=True):
    destination_names: list[str]  # those that have, or may have, received the subject's data
    file_urls: list[str]


def find_external_copies(transaction: Transaction, deliveries: Collection[Delivery]) -> ExternalCopies:
    """Return the copies of a subject's `deliveries`, and each stored `.eml` that has the subject in its Cc header."""
    urls_by_destination = _find_stored_urls(transaction, deliveries)
    for name, urls in _find_stored_urls(transaction, _list_cc_siblings(transaction, deliveries)).items():
        if eml_urls := {url for url in urls if url.endswith(".eml")}:
            urls_by_destination.setdefault(name, set()).update(eml_urls)
    return ExternalCopies(
        destination_names=sorted(urls_by_destination), file_urls=sorted(set().union(*urls_by_destination.values()))
    )


def _list_cc_siblings(transaction: Transaction, deliveries: Collection[Delivery]) -> list[Delivery]:
    """Return the deliveries that have the run and the subscriber of a Cc in `deliveries`, if it has destinations."""
    cc_deliveries = [delivery for delivery in deliveries if get_address_role(delivery.route) is AddressRole.CC]
    runs_by_id = get_runs_by_id(transaction, {delivery.run_id for delivery in cc_deliveries})
    return [
        sibling
        for delivery in cc_deliveries
        if runs_by_id[delivery.run_id].has_destinations
        for sibling in list_run_deliveries(transaction, delivery.run_id, subscriber=delivery.subscriber)
    ]


def _find_stored_urls(transaction: Transaction, deliveries: Iterable[Delivery]) -> dict[str, set[str]]:
    """Return the URLs of the stored files for each destination that has, or may have, one of `deliveries`."""
    names_by_id = {delivery.id: name for delivery in deliveries if (name := get_destination_name(delivery.route))}
    histories = get_delivery_histories(transaction, names_by_id) if names_by_id else {}
    urls_by_destination: dict[str, set[str]] = {}
    for delivery_id, history in histories.items():
        # An attempt has a `date_header` if it committed an intent, after which the destination may have its data.
        for entry in (entry for entry in history if entry.date_header):
            urls = urls_by_destination.setdefault(names_by_id[delivery_id], set())
            if entry.reason and entry.reason.startswith(STORED_FILES_PREFIX):
                urls.update(entry.reason.removeprefix(STORED_FILES_PREFIX).split())
    return urls_by_destination
