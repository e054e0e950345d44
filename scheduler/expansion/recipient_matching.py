"""Which of a subscriber's current recipients a frozen delivery stands for, after their cells may have changed.

An address is the same recipient under any role and key. So the key that it has in one edition does not matter in the
next, and adding, removing or reordering addresses neither repeats nor loses a mail.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct, structs

from core.addresses import get_comparison_key
from core.routes import Route, get_address_role, get_destination_name
from ledger.db.connection import Ledger
from ledger.deliveries.queries import Delivery, list_run_deliveries
from ledger.models import ACCEPTED_DELIVERY_STATES
from ledger.runs.store import Run
from reports.snapshot.snapshot import Snapshot, Subscriber

_MAX_INDEXED_LOOKUP_COUNT = 100  # for more subscribers, one pass over the run is faster than their whole histories
_PAGE_SIZE = 5000


class RecipientMatches(Struct, frozen=True, kw_only=True):
    recipients: dict[int, Subscriber]  # by delivery id; one that is no longer listed is missing
    listed_subscriber_ids: set[str]
    added_count: int  # the recipients of the same subscribers for whom the run has no delivery


def match_recipients(ledger: Ledger, run: Run, audience: Snapshot, deliveries: Sequence[Delivery]) -> RecipientMatches:
    """Return who would get each of `deliveries`, which belong to `run`, according to the current `audience`."""
    siblings = _group_by_subscriber(deliveries)
    if run.extra_delivery_count:
        siblings = _group_by_subscriber(_iter_subscriber_deliveries(ledger, run, siblings.keys()))
    recipients: dict[int, Subscriber] = {}
    listed_ids, added_count = set(), 0
    for subscriber_id, subscriber_deliveries in siblings.items():
        if current_recipients := audience.list_recipients(subscriber_id):
            listed_ids.add(subscriber_id)
            assignments = assign_recipients(subscriber_deliveries, current_recipients)
            added_count += len(current_recipients) - len(assignments)
            recipients |= {
                delivery.id: assignments[delivery.route]
                for delivery in subscriber_deliveries
                if delivery.route in assignments
            }
    return RecipientMatches(recipients=recipients, listed_subscriber_ids=listed_ids, added_count=added_count)


def _group_by_subscriber(deliveries: Iterable[Delivery]) -> dict[str, list[Delivery]]:
    groups = defaultdict(list)
    for delivery in deliveries:
        groups[delivery.subscriber].append(delivery)
    return groups


def _iter_subscriber_deliveries(ledger: Ledger, run: Run, subscriber_ids: Collection[str]) -> Iterator[Delivery]:
    if len(subscriber_ids) <= _MAX_INDEXED_LOOKUP_COUNT:
        for subscriber_id in subscriber_ids:
            yield from ledger.read(list_run_deliveries, run.id, subscriber=subscriber_id)
        return
    last_id = 0
    while page := ledger.read(list_run_deliveries, run.id, after=last_id, limit=_PAGE_SIZE):
        yield from (delivery for delivery in page if delivery.subscriber in subscriber_ids)
        last_id = page[-1].id


def find_same_recipient(delivery: Delivery, recipients: Sequence[Subscriber]) -> Subscriber | None:
    """Return the one of `recipients` who has what `delivery` delivered.

    A subscriber who had one address and still has one is the same recipient, even if the address has changed.
    """
    is_plain = len(recipients) == 1 and recipients[0].route is None
    if not (is_plain and delivery.route is None) and not get_destination_name(delivery.route):
        address_key = get_comparison_key(delivery.address)
        for recipient in recipients:
            if not get_destination_name(recipient.route) and get_comparison_key(recipient.address) == address_key:
                return recipient
        if delivery.route is not None:
            return None
    return next((recipient for recipient in recipients if recipient.route == delivery.route), None)


def assign_recipients(deliveries: Sequence[Delivery], recipients: Sequence[Subscriber]) -> dict[Route, Subscriber]:
    """Return who should get the mail of each route of `deliveries`, which are all that a subscriber has in one run.

    A route keeps its address while that is listed. Otherwise it takes a new address of the same role, as after the
    correction of a typing error. No recipient gets two routes. Each result has the route that it is assigned to.
    """
    deliveries_by_route: defaultdict[Route, list[Delivery]] = defaultdict(list)
    for delivery in sorted(deliveries, key=lambda delivery: -delivery.copy):
        deliveries_by_route[delivery.route].append(delivery)
    mail_recipients = [recipient for recipient in recipients if not get_destination_name(recipient.route)]
    unassigned = {get_comparison_key(recipient.address): recipient for recipient in mail_recipients}
    assignments = {
        recipient.route: recipient
        for recipient in recipients
        if get_destination_name(recipient.route) and recipient.route in deliveries_by_route
    }
    mail_routes = [route for route in deliveries_by_route if not get_destination_name(route)]
    for route in mail_routes:
        address_keys = [get_comparison_key(delivery.address) for delivery in deliveries_by_route[route]]
        if listed := [unassigned.pop(key) for key in address_keys if key in unassigned]:
            assignments[route] = listed[0]

    def get_rank(route: Route) -> tuple[bool, bool, str]:
        """A new address most likely corrects one that got no mail."""
        last_delivery = deliveries_by_route[route][0]
        return last_delivery.fields is None, last_delivery.state in ACCEPTED_DELIVERY_STATES, route or ""

    for route in sorted(set(mail_routes) - assignments.keys(), key=get_rank):
        role = get_address_role(route)
        if keys := [key for key, recipient in unassigned.items() if get_address_role(recipient.route) is role]:
            assignments[route] = unassigned.pop(keys[0])
    return {route: structs.replace(recipient, route=route) for route, recipient in assignments.items()}
