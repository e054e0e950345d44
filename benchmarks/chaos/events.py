"""The event workload: a buyer receives each event once in its own mail, ordered per partition, and once in a digest."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise, product

from sqlalchemy import text

from ledger.identifiers import compute_business_key
from operations.events.emit import build_new_event, emit_events

_PER_EVENT_REPORT = "update"
_DIGEST_REPORT = "digest"
BUYER_ADDRESS = b"buyer@chaos.test"
_PARTITION_COUNT = 4
_EMIT_BATCH_SIZE = 12
_BUYER_SQL = f"SELECT :tenant AS tenant, 'buyer' AS id, '{BUYER_ADDRESS.decode()}' AS email WHERE :event_id <> ''"

EVENT_REPORT_FILES = {
    f"reports/{report}/{name}": content
    for report, coalesce_setting in ((_PER_EVENT_REPORT, ""), (_DIGEST_REPORT, 'coalesce = "2s"'))
    for name, content in {
        "report.toml": f'event = "order.changed"\nsubject = "Order"\nsubscribers = "buyer.sql"\n{coalesce_setting}',
        "buyer.sql": _BUYER_SQL,
        "body.txt": f"{report} {{{{ events|map(attribute='id')|join(' ') }}}}",
    }.items()
}

_EVENT_RUNS_QUERY = text(
    "SELECT e.external_id, l.report, r.period FROM events e"
    " JOIN event_runs l ON l.event_id = e.id JOIN runs r ON r.id = l.run_id"
)
_ORDERING_EXEMPT_PERIODS_QUERY = text(
    "SELECT DISTINCT r.period FROM history h JOIN runs r ON r.id = h.run_id"
    f" WHERE r.report = '{_PER_EVENT_REPORT}' AND h.delivery_id IS NOT NULL AND h.state IN ('unknown', 'failed')"
)
_UNROUTED_COUNT_QUERY = text("SELECT count(*) FROM events WHERE listener_count IS NULL")


@dataclass
class EventWorkload:
    tenant: str
    total_count: int
    emitted_count: int = 0

    @property
    def date_range(self):
        today = datetime.now(UTC).date()
        return f"{today - timedelta(days=1)}..{today}"

    def emit_up_to_fraction(self, ledger, fraction):
        """Emit events until `fraction` of the total is reached. After a failed commit, the same ids are retried."""
        if fraction >= 1:
            target_count = self.total_count
        else:
            target_count = int(self.total_count * fraction) // _EMIT_BATCH_SIZE * _EMIT_BATCH_SIZE
        fields = {"kind": "order.changed", "tenant": self.tenant}
        events = [
            build_new_event(fields | {"id": event_id, "partition": event_id % _PARTITION_COUNT})
            for event_id in range(self.emitted_count, target_count)
        ]
        emit_events(ledger, events)
        self.emitted_count = max(self.emitted_count, target_count)

    def is_fully_routed(self, ledger):
        if self.emitted_count < self.total_count:
            return False
        return ledger.read(lambda transaction: transaction.execute(_UNROUTED_COUNT_QUERY).scalar_one()) == 0

    def count_violations(self, ledger, relay, states_by_key):
        """Count the events that a report mailed twice, never, or out of order.

        Later events may overtake a dead letter or an unknown, so those are exempt from the ordering check.
        """
        arrivals = [
            (report, int(event_id)) for report, *event_ids in relay.read_buyer_mails() for event_id in event_ids
        ]
        arrival_counts = Counter(arrivals)
        event_runs = ledger.read(lambda transaction: transaction.execute(_EVENT_RUNS_QUERY).all())
        unknowns = {
            (report, int(external_id))
            for external_id, report, period in event_runs
            if states_by_key.get(compute_business_key(self.tenant, "buyer", period, report, 1).hex()) == "unknown"
        }
        expected_arrivals = set(product((_PER_EVENT_REPORT, _DIGEST_REPORT), range(self.total_count)))
        exempt_periods = ledger.read(
            lambda transaction: set(transaction.execute(_ORDERING_EXEMPT_PERIODS_QUERY).scalars())
        )
        ordered_ids = [
            event_id
            for report, event_id in arrivals
            if report == _PER_EVENT_REPORT and f"event:{event_id}" not in exempt_periods
        ]
        inversion_count = sum(
            next_id < previous_id
            for partition in range(_PARTITION_COUNT)
            for previous_id, next_id in pairwise(
                event_id for event_id in ordered_ids if event_id % _PARTITION_COUNT == partition
            )
        )
        return {
            "twice": arrival_counts.total() - len(arrival_counts),
            "never": len(expected_arrivals - arrival_counts.keys() - unknowns),
            "out of order": inversion_count,
        }
