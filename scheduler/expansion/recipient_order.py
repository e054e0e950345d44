"""The order in which a run's recipients get their delivery ids, and the counts that only they make necessary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched

from core.routes import get_destination_name
from ledger.models import DeliveryState
from reports.snapshot.snapshot import Snapshot, Subscriber

_SORT_BATCH_SIZE = 1000  # subscribers


@dataclass
class RecipientTally:
    """The values of the same fields of `RunPublication`."""

    extra_delivery_count: int = 0
    destination_counts: defaultdict[str, Counter[DeliveryState]] = field(default_factory=lambda: defaultdict(Counter))

    def iter_recipients(self, snapshot: Snapshot, subscribers: Iterable[Subscriber]) -> Iterator[Subscriber]:
        """Yield the recipients of `subscribers` so that those of one queue are adjacent, and form few ranges."""
        for batch in batched(subscribers, _SORT_BATCH_SIZE, strict=False):
            recipients = list(snapshot.expand_recipients(batch))
            if len(recipients) > len(batch):
                self.extra_delivery_count += len(recipients) - len(batch)
                recipients.sort(key=lambda recipient: get_destination_name(recipient.route) or "")
            yield from recipients

    def count_delivery(self, route: str, state: DeliveryState) -> None:
        if get_destination_name(route):
            self.destination_counts[route][state] += 1
