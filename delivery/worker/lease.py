"""A worker's local view of its lease and of the ledger's clock."""

from datetime import UTC, datetime, timedelta
from time import monotonic
from typing import Self

from ledger.db.connection import Ledger, Transaction
from ledger.db.schema import get_ledger_secret
from ledger.queue.claims import FinalizationPolicy
from ledger.queue.workers import insert_worker

# A renewal that comes later than this fraction of the lease suggests that the ledger was unreachable.
_LATE_RENEWAL_FRACTION = 2 / 3


class WorkerLease:
    """Each `requested_at` is a `time.monotonic` reading from before the transaction that wrote the lease.

    So the lease expires here no later than it does in the ledger.
    """

    def __init__(
        self, *, worker_id: int, duration: timedelta, secret: bytes, requested_at: float, ledger_time: datetime
    ) -> None:
        self.worker_id = worker_id
        self.duration = duration
        self.duration_seconds = duration.total_seconds()
        self.secret = secret
        self.started_at = ledger_time
        self.is_lost = False
        self._renewed_at = requested_at
        self._ledger_clock_offset = ledger_time.timestamp() - requested_at
        self._interrupted_at = float("-inf")

    @classmethod
    def acquire(cls, ledger: Ledger, worker_name: str, duration: timedelta, policy: FinalizationPolicy) -> Self:
        """Register a worker in the ledger, and return its lease. This blocks on the database."""

        def register_worker(transaction: Transaction) -> tuple[int, datetime]:
            return insert_worker(transaction, worker_name, duration, policy), transaction.now

        secret = ledger.read(get_ledger_secret)
        requested_at = monotonic()
        worker_id, ledger_time = ledger.write(register_worker)
        return cls(
            worker_id=worker_id, duration=duration, secret=secret, requested_at=requested_at, ledger_time=ledger_time
        )

    @property
    def age_seconds(self) -> float:
        """The time since the last renewal."""
        return monotonic() - self._renewed_at

    @property
    def is_valid(self) -> bool:
        return not self.is_lost and monotonic() - self._renewed_at < self.duration_seconds

    @property
    def can_rescue_workers(self) -> bool:
        """False for one lease after an interruption, which may have cut off the other workers too."""
        return monotonic() - self._interrupted_at > self.duration_seconds

    def record_renewal(self, requested_at: float, ledger_time: datetime) -> None:
        if self.age_seconds > self.duration_seconds * _LATE_RENEWAL_FRACTION:
            self.record_interruption()
        self._renewed_at = requested_at
        self._ledger_clock_offset = ledger_time.timestamp() - requested_at

    def record_interruption(self) -> None:
        self._interrupted_at = monotonic()

    def mark_lost(self) -> None:
        self.is_lost = True

    def get_ledger_timestamp(self) -> float:
        """Estimate the ledger's clock as a POSIX timestamp, without a query."""
        return monotonic() + self._ledger_clock_offset

    def get_ledger_time(self) -> datetime:
        return datetime.fromtimestamp(self.get_ledger_timestamp(), UTC)
