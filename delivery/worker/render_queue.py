"""Renders one relay's jobs slightly ahead of its senders."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from operator import attrgetter
from time import monotonic

from config.settings import Settings
from core.cpus import count_usable_cpus
from core.errors import LedgerError, LedgerUnavailableError, RenderError
from delivery.message.composer import MessageRequest
from delivery.policies.retry import build_crash_outcome, build_failure_outcome
from delivery.worker.job_errors import handle_render_error, log_unexpected_error
from delivery.worker.jobs import FINAL_STATES, JobState, SendJob, load_delivery_chunks
from delivery.worker.lease import WorkerLease
from delivery.worker.render_process import (
    RenderProcessError,
    RenderProcessPool,
    RenderRequest,
    compose_output,
    describe_render_error,
)
from ledger.db.connection import Ledger
from ledger.models import Outcome

# After this many inline renders of this duration, the rest of a run is rendered in subprocesses.
_SLOW_RENDER_SECONDS = 0.1
_MAX_SLOW_RENDER_COUNT = 5
_MIN_PROCESS_COUNT = 2  # so that one message that hangs does not stop the others
_LARGE_JOB_ROW_COUNT = 20_000
_TIMEOUT_SECONDS_PER_ROW = 0.001
_BACKPRESSURE_POLL_SECONDS = 0.01
_LEDGER_RETRY_DELAY_SECONDS = 1


class RenderQueue:
    """Takes jobs from CLAIMED to RENDERED, or passes their outcome to `finish_job` if that fails for any reason.

    Small jobs are rendered on the event loop. Large or slow ones, and crash suspects, are rendered in subprocesses.
    """

    def __init__(
        self, *, settings: Settings, ledger: Ledger, lease: WorkerLease, finish_job: Callable[[SendJob, Outcome], None]
    ) -> None:
        self._redirect_to = settings.mail.redirect_to
        self._delivery_settings = settings.delivery
        self._ledger = ledger
        self._lease = lease
        self._finish_job = finish_job
        self._process_pool = RenderProcessPool()
        self._inline_jobs: deque[SendJob] = deque()
        self._subprocess_jobs: asyncio.Queue[SendJob] = asyncio.Queue()
        self._large_jobs: asyncio.Queue[SendJob] = asyncio.Queue()  # separate, so that no other job waits behind one
        self._rendered_jobs: deque[SendJob] = deque()
        self._jobs_added_event = asyncio.Event()

    @property
    def available_job_count(self) -> int:
        """How many jobs `pop_job` could return without waiting."""
        return len(self._inline_jobs) + len(self._rendered_jobs)

    @property
    def subprocess_job_count(self) -> int:
        return self._subprocess_jobs.qsize() + self._large_jobs.qsize()

    async def run(self, prefetch_count: int) -> None:
        """Render jobs in subprocesses until cancelled, pausing while more than `prefetch_count` await a sender."""
        subprocess_queues = [self._subprocess_jobs] * max(_MIN_PROCESS_COUNT, count_usable_cpus())
        try:
            async with asyncio.TaskGroup() as task_group:
                task_group.create_task(self._process_pool.close_surplus_processes())
                for queue in (*subprocess_queues, self._large_jobs):
                    task_group.create_task(self._consume_queue(queue, prefetch_count))
        finally:
            await self._process_pool.close()

    def add_jobs(self, jobs: Iterable[SendJob]) -> None:
        inline_jobs = list(self._inline_jobs)
        for job in jobs:
            if job.content_chunks is not None and job.delivery.row_count < job.render_context.slow_row_count:
                inline_jobs.append(job)
            elif job.delivery.row_count > _LARGE_JOB_ROW_COUNT:
                self._large_jobs.put_nowait(job)
            else:
                self._subprocess_jobs.put_nowait(job)
        self._inline_jobs = deque(sorted(inline_jobs, key=attrgetter("priority")))
        self._notify_waiters()

    async def wait_for_jobs(self) -> None:
        """Wait until jobs are next added. Another waiter may take them first."""
        await self._jobs_added_event.wait()

    def pop_job(self) -> SendJob | None:
        """Return the next RENDERED job, after rendering one inline if none is ready."""
        while self._inline_jobs and not self._rendered_jobs:
            self.render_next_job(1)
        return self._rendered_jobs.popleft() if self._rendered_jobs else None

    def push_front(self, job: SendJob) -> None:
        self._rendered_jobs.appendleft(job)
        self._notify_waiters()

    def render_next_job(self, prefetch_count: int) -> None:
        """Render one job inline, unless `prefetch_count` jobs are rendered already."""
        if not self._inline_jobs or len(self._rendered_jobs) >= prefetch_count:
            return
        job = self._inline_jobs.popleft()
        context = job.render_context
        if context.slow_render_count >= _MAX_SLOW_RENDER_COUNT:
            self._subprocess_jobs.put_nowait(job)
            return
        started_at = monotonic()
        try:
            request = self._build_message_request(job, job.content_chunks or ())
            job.message = compose_output(context.composer, request, job.payload_spec)
        except Exception as error:
            self._finish_job(job, self._build_render_error_outcome(job, error))
        else:
            job.set_state(JobState.RENDERED)
            self._rendered_jobs.append(job)
        if monotonic() - started_at > _SLOW_RENDER_SECONDS:
            context.slow_render_count += 1

    def discard_released_jobs(self) -> None:
        self._inline_jobs = deque(job for job in self._inline_jobs if job.state not in FINAL_STATES)
        self._rendered_jobs = deque(job for job in self._rendered_jobs if job.state not in FINAL_STATES)
        for queue in (self._subprocess_jobs, self._large_jobs):
            for job in [queue.get_nowait() for _ in range(queue.qsize())]:
                if job.state not in FINAL_STATES:
                    queue.put_nowait(job)

    def _build_message_request(self, job: SendJob, content_chunks: Sequence[bytes]) -> MessageRequest:
        delivery = job.delivery
        # An unknown attempt that is repeated under an idempotency key must have the same bytes.
        fixed_date = delivery.original_date_header or job.date_header
        return MessageRequest(
            key=delivery.key,
            subscriber_id=delivery.subscriber,
            address=delivery.address,
            fields=delivery.fields,
            content_chunks=content_chunks,
            date_header=fixed_date or datetime.fromtimestamp(int(self._lease.get_ledger_timestamp()), UTC),
            tracking_headers=job.tracking_headers,
            redirect_to=self._redirect_to,
            route=delivery.route,
        )

    def _notify_waiters(self) -> None:
        self._jobs_added_event.set()
        self._jobs_added_event.clear()

    async def _consume_queue(self, queue: asyncio.Queue[SendJob], prefetch_count: int) -> None:
        while True:
            while len(self._rendered_jobs) > prefetch_count:  # noqa: ASYNC110 (bounds the memory of large messages)
                await asyncio.sleep(_BACKPRESSURE_POLL_SECONDS)
            await self._render_in_subprocess(await queue.get())

    async def _render_in_subprocess(self, job: SendJob) -> None:
        failure = None
        try:
            job.message = await self._process_pool.compose_message(await self._build_render_request(job))
        except LedgerError:
            raise  # it is permanent and not this job's fault, so it stops the worker
        except Exception as error:
            failure = self._build_subprocess_error_outcome(job, error)
        if job.state is JobState.RELEASED:
            return
        if failure:
            self._finish_job(job, failure)
        else:
            job.set_state(JobState.RENDERED)
            self._rendered_jobs.append(job)
            self._notify_waiters()

    async def _build_render_request(self, job: SendJob) -> RenderRequest:
        context, delivery, content_chunks = job.render_context, job.delivery, job.content_chunks
        while content_chunks is None:
            try:
                content_chunks = await asyncio.to_thread(self._ledger.read, load_delivery_chunks, delivery)
            except LedgerUnavailableError:
                await asyncio.sleep(_LEDGER_RETRY_DELAY_SECONDS)
        return RenderRequest(
            frozen_edition=context.frozen_edition,
            templates=context.templates,
            message_request=self._build_message_request(job, content_chunks),
            payload_spec=job.payload_spec,
            timeout_seconds=self._lease.duration_seconds + delivery.row_count * _TIMEOUT_SECONDS_PER_ROW,
        )

    def _build_render_error_outcome(self, job: SendJob, error: Exception) -> Outcome:
        return handle_render_error(job, error).to_outcome(job.delivery, self._lease.get_ledger_time())

    def _build_subprocess_error_outcome(self, job: SendJob, error: Exception) -> Outcome:
        if isinstance(error, RenderError):
            return self._build_render_error_outcome(job, error)
        delivery, now = job.delivery, self._lease.get_ledger_time()
        if isinstance(error, RenderProcessError):
            crash_count = (delivery.crash_count or 0) + 1
            return build_crash_outcome(
                str(error), attempt_count=delivery.retry_budget_used, crash_count=crash_count, now=now
            )
        # The failure is outside the renderer, such as a failed fork, so a later attempt may succeed.
        log_unexpected_error(job, error)
        return build_failure_outcome(
            f"The mail could not be rendered: {describe_render_error(error)}",
            attempt_count=delivery.retry_budget_used + 1,
            is_permanent=False,
            settings=self._delivery_settings,
            now=now,
        )
