"""The group commit: one statement writes the intents of all connections and the outcomes of their previous messages."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from core.errors import LedgerUnavailableError
from ledger.db.connection import Ledger
from ledger.models import Intent, Outcome
from ledger.queue.claims import ClaimedDelivery, ClaimUpdate, write_claim_updates
from ledger.queue.workers import record_late_outcome

log = logging.getLogger("reportfan.worker")

# A commit costs as much CPU time as several messages. If the relay's latency is below the first value, waiting briefly
# for the other connections is cheaper than committing twice. With a slower relay it would only add to the round trip.
_MAX_LATENCY_FOR_LINGER_SECONDS = 0.008
_LINGER_SECONDS = 0.003
# Other work starts only after this long: SQLite's thread needs the GIL, and a server on this host needs a core.
_SEND_ALLOWANCE_SECONDS = 0.001
_LATENCY_SMOOTHING_FACTOR = 0.02
_MAX_LATENCY_SAMPLE_SECONDS = 1.0
_MIN_RETRY_DELAY_SECONDS = 0.05
_MAX_RETRY_DELAY_SECONDS = 1.0


@dataclass(slots=True)
class _Group:
    updates: list[ClaimUpdate] = field(default_factory=list)
    intent_waiters: list[tuple[ClaimedDelivery, asyncio.Future[bool]]] = field(default_factory=list)
    idle_callbacks: list[Callable[[], None]] = field(default_factory=list)

    def run_idle_callbacks(self) -> None:
        while self.idle_callbacks:
            self.idle_callbacks.pop()()


class GroupCommitter:
    """Writes one group at a time. The updates that arrive meanwhile form the next group."""

    def __init__(self, ledger: Ledger, worker_id: int) -> None:
        self._ledger = ledger
        self._worker_id = worker_id
        self._loop = asyncio.get_running_loop()
        self._next_group = _Group()
        self._submitted_groups: asyncio.Queue[_Group] = asyncio.Queue()
        self._is_writing = False
        self._submit_handle: asyncio.Handle | None = None
        self._active_send_count = 0
        self._average_latency_seconds = 0.0
        self._unarchived_ids: Counter[int] = Counter()
        self._flushed_event = asyncio.Event()
        self._flushed_event.set()

    async def run(self) -> None:
        """Write groups until cancelled. Raise any error of a write but `LedgerUnavailableError`."""
        while True:
            await self._write_group(await self._submitted_groups.get())

    def commit_intent(self, delivery: ClaimedDelivery, intent: Intent) -> asyncio.Future[bool]:
        """Return a future that is True once `intent` is committed, or False if the claim is gone.

        After False, the message must not be sent.
        """
        future = self._loop.create_future()
        self._next_group.intent_waiters.append((delivery, future))
        self._add_update(ClaimUpdate(delivery.id, delivery.batch_number, intent=intent, outcome=None))
        return future

    def call_during_commit(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the pending updates are on their way, when the event loop would otherwise be idle."""
        self._next_group.idle_callbacks.append(callback)

    def record_outcome(self, delivery: ClaimedDelivery, outcome: Outcome) -> None:
        """Queue `outcome`. It is committed no later than any intent that is requested after it."""
        self._add_update(ClaimUpdate(delivery.id, delivery.batch_number, intent=None, outcome=outcome))

    def record_send_started(self) -> None:
        """Note that a connection awaits the relay's response, and will soon have updates to add."""
        self._active_send_count += 1

    def record_send_finished(self, latency_seconds: float) -> None:
        self._active_send_count -= 1
        sample_seconds = min(latency_seconds, _MAX_LATENCY_SAMPLE_SECONDS)
        self._average_latency_seconds += (sample_seconds - self._average_latency_seconds) * _LATENCY_SMOOTHING_FACTOR
        if not self._active_send_count and self._submit_handle:  # there is nothing left to linger for
            self._submit_handle.cancel()
            self._submit_handle = self._loop.call_soon(self._submit_group)

    async def flush_updates(self, timeout_seconds: float) -> bool:
        """Wait until every queued update is committed. Return False if that takes over `timeout_seconds`."""
        try:
            await asyncio.wait_for(self._flushed_event.wait(), timeout_seconds)
        except TimeoutError:
            return False
        return True

    def get_unarchived_ids(self) -> list[int]:
        """Return the deliveries whose outcome is committed on the claim, and not yet moved to their history."""
        return list(self._unarchived_ids.elements())

    def acknowledge_archived_ids(self, delivery_ids: Sequence[int]) -> None:
        """Forget `delivery_ids`. One that has been claimed and finished again since it was returned remains."""
        self._unarchived_ids -= Counter(delivery_ids)

    def _add_update(self, update: ClaimUpdate) -> None:
        self._next_group.updates.append(update)
        if not (self._is_writing or self._submit_handle):
            self._flushed_event.clear()
            self._schedule_group()

    def _schedule_group(self) -> None:
        if self._is_writing or self._submit_handle or not self._next_group.updates:
            return
        if self._active_send_count and self._average_latency_seconds < _MAX_LATENCY_FOR_LINGER_SECONDS:
            self._submit_handle = self._loop.call_later(_LINGER_SECONDS, self._submit_group)
        else:
            self._submit_handle = self._loop.call_soon(self._submit_group)

    def _submit_group(self) -> None:
        self._submitted_groups.put_nowait(self._next_group)
        self._next_group, self._is_writing, self._submit_handle = _Group(), True, None

    async def _write_group(self, group: _Group) -> None:
        ledger, worker_id = self._ledger, self._worker_id
        self._loop.call_later(_SEND_ALLOWANCE_SECONDS, group.run_idle_callbacks)
        held_batch_numbers = await _retry_write(write_claim_updates, ledger, worker_id, group.updates)
        finished_ids = []
        for update in group.updates:
            if not update.outcome:
                continue
            if held_batch_numbers.get(update.delivery_id) == update.batch_number:
                finished_ids.append(update.delivery_id)
            else:  # the claim has been rescued, but this worker may still resolve its own `unknown` attempt
                await _retry_write(
                    asyncio.to_thread, ledger.write, record_late_outcome, worker_id, update.delivery_id, update.outcome
                )
        self._is_writing = False
        self._unarchived_ids.update(finished_ids)
        for delivery, future in group.intent_waiters:
            if not future.done():
                future.set_result(held_batch_numbers.get(delivery.id) == delivery.batch_number)
        if self._next_group.updates:
            self._loop.call_soon(self._schedule_group)  # after the senders that were just woken have sent
        else:
            self._flushed_event.set()


async def _retry_write[T](write: Callable[..., Awaitable[T]], *arguments: object) -> T:
    """Call `write` until the ledger is available. Only the write is ever retried, never the send."""
    delay_seconds = _MIN_RETRY_DELAY_SECONDS
    while True:
        try:
            return await write(*arguments)
        except LedgerUnavailableError as error:
            log.debug("ledger unavailable", extra={"reason": str(error)})
        await asyncio.sleep(delay_seconds)
        delay_seconds = min(_MAX_RETRY_DELAY_SECONDS, delay_seconds * 2)
