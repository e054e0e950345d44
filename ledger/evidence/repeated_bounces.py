"""Find an address whose latest mails have all bounced, which shows that it is invalid even if no single bounce does."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct
from sqlalchemy import bindparam, select

from ledger.db.connection import Transaction
from ledger.identifiers import MAX_AUDIENCE_SIZE, compute_search_hash
from ledger.keyed_hashes import canonicalize_address
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState
from ledger.runs.destination_counts import build_mail_condition, build_mail_count
from ledger.tables import deliveries, runs

# Days, not periods, so that an hourly report or several reports do not turn one short fault into a suppression.
REPEATED_BOUNCE_DAY_COUNT = 3
_MAX_STREAK_LENGTH = 500


class SentDelivery(Struct, frozen=True):
    id: int
    address: str
    state: DeliveryState
    due: datetime
    run_bounced_count: int
    run_accepted_count: int

    @property
    def is_in_blanket_failure(self) -> bool:
        """Whether most of the run bounced, which points to the sender or the relay instead of this address."""
        return self.run_bounced_count > max(1, self.run_accepted_count / 2)


_SELECT_SENT_DELIVERIES = (
    select(
        deliveries.c.id,
        deliveries.c.address,
        deliveries.c.state,
        runs.c.due,
        runs.c.bounced,
        build_mail_count(*ACCEPTED_DELIVERY_STATES),
    )
    .join_from(deliveries, runs, runs.c.id == deliveries.c.id // MAX_AUDIENCE_SIZE)
    .where(deliveries.c.address_hash == bindparam("address_hash"), deliveries.c.state.in_(ACCEPTED_DELIVERY_STATES))
    .where(build_mail_condition())
    .order_by(runs.c.due.desc(), deliveries.c.id.desc())
    .limit(_MAX_STREAK_LENGTH)
)


def select_sent_deliveries(transaction: Transaction, address: str) -> list[SentDelivery]:
    """Return the latest deliveries to `address` that a relay accepted, of any tenant and report, newest first."""
    candidates = transaction.fetch_all(SentDelivery, _SELECT_SENT_DELIVERIES, address_hash=compute_search_hash(address))
    canonical_address = canonicalize_address(address)
    return [delivery for delivery in candidates if canonicalize_address(delivery.address) == canonical_address]


def find_bounce_streak(newest_first: Iterable[SentDelivery]) -> list[int] | None:
    """Return the ids of the newest deliveries that span `REPEATED_BOUNCE_DAY_COUNT` due dates, if all have bounced."""
    delivery_ids, due_dates = [], set()
    for delivery in newest_first:
        if delivery.state is not DeliveryState.BOUNCED or delivery.is_in_blanket_failure:
            return None
        delivery_ids.append(delivery.id)
        due_dates.add(delivery.due.date())
        if len(due_dates) == REPEATED_BOUNCE_DAY_COUNT:
            return delivery_ids
    return None
