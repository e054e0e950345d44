"""A histogram of recent send attempts by time and outcome."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from ledger.admin.statistics import sample_attempts
from ledger.db.connection import Transaction
from ledger.models import ACCEPTED_DELIVERY_STATES

_BUCKET_COUNT = 60


@dataclass(frozen=True)
class ThroughputBucket:
    start: datetime
    accepted_count: int
    not_accepted_count: int

    @property
    def total_count(self) -> int:
        return self.accepted_count + self.not_accepted_count


@dataclass(frozen=True)
class ThroughputHistogram:
    buckets: list[ThroughputBucket]
    bucket_duration: timedelta
    is_estimated: bool  # True if the counts are extrapolated from a sample


def compute_throughput(transaction: Transaction, window: timedelta) -> ThroughputHistogram:
    """Count the attempts in the last `window`, in buckets that are aligned to multiples of their duration."""
    bucket_duration = window / _BUCKET_COUNT
    current_bucket_start = transaction.now - timedelta(seconds=transaction.now.timestamp()) % bucket_duration
    window_start = current_bucket_start + bucket_duration - window

    sample = sample_attempts(transaction, window_start)
    accepted_counts: Counter[int] = Counter()
    not_accepted_counts: Counter[int] = Counter()
    for occurred_at, state in sample.attempts:
        counts = accepted_counts if state in ACCEPTED_DELIVERY_STATES else not_accepted_counts
        counts[(occurred_at - window_start) // bucket_duration] += sample.weight

    buckets = [
        ThroughputBucket(
            start=window_start + index * bucket_duration,
            accepted_count=accepted_counts[index],
            not_accepted_count=not_accepted_counts[index],
        )
        for index in range(_BUCKET_COUNT)
    ]
    return ThroughputHistogram(buckets=buckets, bucket_duration=bucket_duration, is_estimated=sample.weight > 1)
