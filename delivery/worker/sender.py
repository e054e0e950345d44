"""The send protocol: prepare the message, commit the intent, commit the message, and record the result."""

import asyncio
from time import monotonic
from typing import Any

from delivery.transports.base import Connection, SendResult, SendStatus, Transport
from delivery.worker.group_commit import GroupCommitter
from delivery.worker.job_errors import log_unexpected_error
from delivery.worker.jobs import FINAL_STATES, JobState, SendJob
from delivery.worker.lease import WorkerLease
from delivery.worker.relay_dispatcher import RelayDispatcher
from ledger.models import Intent

_IDLE_TIMEOUT_SECONDS = 2.0
_CONNECTION_LIMIT_BACKOFF_SECONDS = 15.0


class SenderPool:
    """All of one worker's senders for one relay."""

    def __init__(
        self,
        *,
        transport: Transport[Any],
        sender_count: int,
        dispatcher: RelayDispatcher,
        committer: GroupCommitter,
        lease: WorkerLease,
    ) -> None:
        self._transport = transport
        self._first_connection_lock = asyncio.Lock()
        self._connecting_count = 0
        self._senders = [
            Sender(pool=self, slot_index=slot_index, dispatcher=dispatcher, committer=committer, lease=lease)
            for slot_index in range(sender_count)
        ]

    @property
    def is_connected(self) -> bool:
        return any(sender.is_connected for sender in self._senders)

    @property
    def uses_connection_slots(self) -> bool:
        return self._connecting_count > 0 or self.is_connected

    async def run(self) -> None:
        """Send until cancelled. `close_connections` or `abort_connections` must follow."""
        async with asyncio.TaskGroup() as task_group:
            for sender in self._senders:
                task_group.create_task(sender.run())

    async def open_connection(self, job: SendJob) -> Connection[Any] | SendResult | None:
        """Return a new connection or the failure to open one, or None if `job` was released first."""
        self._connecting_count += 1
        try:
            # While no sender is connected, one connects at a time, so that a wrong password is not tried by all.
            async with self._first_connection_lock:
                if job.state in FINAL_STATES:
                    return None
                if not self.is_connected:
                    connection = await self._transport.open_connection()
                    if isinstance(connection, Connection):
                        return connection
                    return await self._transport.open_connection()  # a second failure starts an outage
            return await self._transport.open_connection()
        finally:
            self._connecting_count -= 1

    async def close_connections(self) -> None:
        await asyncio.gather(*(sender.close_connection() for sender in self._senders))

    def abort_connections(self) -> None:
        for sender in self._senders:
            sender.abort_connection()


class Sender:
    """Sends jobs one at a time on one connection, which it opens on demand and closes when idle."""

    def __init__(
        self,
        *,
        pool: SenderPool,
        slot_index: int,
        dispatcher: RelayDispatcher,
        committer: GroupCommitter,
        lease: WorkerLease,
    ) -> None:
        self._pool = pool
        self._slot_index = slot_index
        self._dispatcher = dispatcher
        self._committer = committer
        self._lease = lease
        self._connection: Connection[Any] | None = None
        self._next_job: SendJob | None = None  # taken early, so that the transport can pipeline its preparation

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    async def run(self) -> None:
        """Send until cancelled. An exception while sending a job ends that job with an outcome, and nothing else."""
        while True:
            job = self._next_job or await self._wait_for_job()
            self._next_job = None
            try:
                await self._send_job(job)
            except asyncio.CancelledError:
                self.abort_connection()
                raise
            except Exception as error:
                self._handle_unexpected_error(job, error)

    async def close_connection(self) -> None:
        try:
            if self._connection:
                await self._connection.close()
        except Exception as error:
            log_unexpected_error(None, error)
        finally:
            self.abort_connection()

    def abort_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.abort()

    async def _wait_for_job(self) -> SendJob:
        """Return a job once this sender has a connection slot, and the throttle permits a send."""
        dispatcher = self._dispatcher
        while not (job := dispatcher.pop_job() if self._slot_index < dispatcher.connection_slots else None):
            try:
                async with asyncio.timeout(_IDLE_TIMEOUT_SECONDS if self._connection else None):
                    await dispatcher.wait_for_jobs()
            except TimeoutError:
                await self.close_connection()
        while job.state is JobState.PREPARING and (delay := dispatcher.try_acquire_permit()):  # noqa: ASYNC110
            await asyncio.sleep(delay)
        return job

    async def _send_job(self, job: SendJob, *, is_retry: bool = False) -> None:
        dispatcher, committer, message = self._dispatcher, self._committer, job.message
        assert message
        if self._connection and not self._connection.is_open:
            self.abort_connection()
        connection = self._connection or await self._open_connection(job)
        if not connection:
            return

        job.started_at = monotonic()
        if failure := await connection.prepare_message(message):
            failure = await dispatcher.verify_rejection(connection, job, failure)
        if job.state in FINAL_STATES:  # it was released meanwhile, by a pause, an outage or a shutdown
            self.abort_connection()
            return
        if failure:
            await self._handle_failure(job, failure, is_retry=is_retry)
            return

        job.set_state(JobState.AWAITING_INTENT)
        intent = Intent(date_header=message.date_header, body_hash=message.body_hash, redirected=message.redirected)
        committer.call_during_commit(dispatcher.render_ahead)
        is_claim_held = await committer.commit_intent(job.delivery, intent)
        # This may render a message, so it comes first: nothing slow may lie between the lease check and the commit.
        next_job = self._next_job = dispatcher.pop_unthrottled_job()
        if not (is_claim_held and self._lease.is_valid):
            self.abort_connection()
            self._return_next_job()
            dispatcher.requeue_without_penalty(
                job, "The worker lost its hold on the mail, and closed the connection before its end."
            )
            return

        job.set_state(JobState.COMMITTING)
        committer.record_send_started()
        commit_started_at = monotonic()
        try:
            result = await connection.commit_message(message, next_job.message if next_job else None)
        finally:
            committer.record_send_finished(monotonic() - commit_started_at)
        if result.status is SendStatus.ACCEPTED:
            dispatcher.handle_acceptance(job, result)
        else:
            self._return_next_job()
            await self._handle_failure(job, result, is_retry=is_retry)

    async def _open_connection(self, job: SendJob) -> Connection[Any] | None:
        """Return a new connection, or give `job` back to the dispatcher and return None."""
        result = await self._pool.open_connection(job)
        if not isinstance(result, SendResult):
            self._connection = result
        elif not self._pool.is_connected:
            self._dispatcher.handle_connection_failure(job, result)
        elif job.state is JobState.PREPARING:  # the relay works, but accepts no more connections
            self._dispatcher.return_job(job)
            await asyncio.sleep(_CONNECTION_LIMIT_BACKOFF_SECONDS)
        else:
            self._dispatcher.release_job(job)
        return self._connection

    async def _handle_failure(self, job: SendJob, result: SendResult, *, is_retry: bool) -> None:
        if result.is_connection_stale and not is_retry and result.status is not SendStatus.UNKNOWN:
            self.abort_connection()
            if job.state is JobState.COMMITTING:
                job.set_state(JobState.RETRYING)
            await self._send_job(job, is_retry=True)
            return
        self._dispatcher.handle_failure(job, result)
        if connection := self._connection:
            if connection.is_open:
                await connection.reset()
            if not connection.is_open:
                self.abort_connection()

    def _handle_unexpected_error(self, job: SendJob, error: Exception) -> None:
        """Finish `job` as unknown if the relay may have it, and as a temporary failure if not."""
        log_unexpected_error(job, error)
        self.abort_connection()
        self._return_next_job()
        error_name = type(error).__name__
        if job.state is JobState.COMMITTING:
            reason = f"An unexpected {error_name} occurred while the mail was being handed to the relay."
            self._dispatcher.handle_failure(job, SendResult(SendStatus.UNKNOWN, reason))
        elif job.state not in FINAL_STATES:
            reason = f"An unexpected {error_name} occurred before the mail was handed to the relay."
            self._dispatcher.handle_failure(job, SendResult(SendStatus.DEFERRED, reason, similarity_key=error_name))

    def _return_next_job(self) -> None:
        next_job, self._next_job = self._next_job, None
        if next_job:
            self._dispatcher.return_job(next_job)
