"""Bounds the expensive work that anonymous requests cause, so that the public port cannot starve the workers."""

import time
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from threading import Lock

from operations.subscriber_page.errors import ServiceBusyError

MAX_PENDING_COUNT = 12  # each holds one of the server's 40 threads, and webhooks need the others
MAX_PENDING_COUNT_PER_CLIENT = 3
_IDLE_TO_BUSY_RATIO = 1.0  # so the work takes at most half of one core
_MAX_IDLE_SECONDS = 10.0


class WorkLimiter:
    """Runs one task at a time, and stays idle after each for as long as it took. It rejects a long queue."""

    def __init__(self) -> None:
        self._count_lock = Lock()
        self._task_lock = Lock()
        self._pending_counts: Counter[Hashable] = Counter()
        self._idle_until = 0.0

    @contextmanager
    def acquire_slot(self, client: Hashable) -> Iterator[None]:
        """Wait until the block may run. Raise `ServiceBusyError` if too many tasks wait, in all or for `client`."""
        with self._count_lock:
            counts = self._pending_counts
            if counts.total() >= MAX_PENDING_COUNT or counts[client] >= MAX_PENDING_COUNT_PER_CLIENT:
                raise ServiceBusyError("Too many requests are waiting. Try again in a minute.")
            counts[client] += 1
        try:
            with self._task_lock:
                time.sleep(max(0.0, self._idle_until - time.monotonic()))
                started_at = time.monotonic()
                try:
                    yield
                finally:
                    ended_at = time.monotonic()
                    self._idle_until = ended_at + min((ended_at - started_at) * _IDLE_TO_BUSY_RATIO, _MAX_IDLE_SECONDS)
        finally:
            with self._count_lock:
                self._pending_counts -= Counter([client])
