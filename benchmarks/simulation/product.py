"""The only module of the simulation that drives reportfan. Another version needs only another class like this."""

import asyncio
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from unittest.mock import patch

import httpx2
import msgspec

from console.public.app import create_public_app
from core.errors import ProjectError
from delivery.worker.loop import StopConditions
from delivery.worker.worker import Worker
from ledger.db.connection import Ledger
from ledger.db.schema import open_ledger
from operations.context import AppContext
from operations.maintenance.retention import apply_pruning, plan_pruning
from operations.monitoring.health import check_health
from reports.project import load_project
from reports.sources.pools import SourcePools
from scheduler.service import Scheduler
from tests.support.project import invoke_cli

# A worker waits for the first probes of an outage, so the clock runs fast meanwhile, for less than one lease in all.
_CLOCK_STEP_PER_POLL = timedelta(seconds=1)
_MAX_ACCELERATED_POLL_COUNT = 30
_MAX_POLL_COUNT = 500


class Product:
    """Runs passes and commands in this process. Like a service, the passes share one pool of ledger connections."""

    def __init__(self, root, now):
        self._root = root
        self._exit_stack = ExitStack()
        self.set_clock(now)

    def __enter__(self):
        # Commands open their own `Ledger`, so the shift is set on the class. The setter ignores the constructor's.
        clock_shift = property(lambda _ledger: self._clock_shift, lambda _ledger, _value: None)
        self._exit_stack.enter_context(patch.object(Ledger, "clock_shift", clock_shift, create=True))
        result = self.run_command("migrate")
        assert result.exit_code == 0, result.stderr
        ledger_url = load_project(self._root).ledger_url
        self._ledger = self._exit_stack.enter_context(open_ledger(ledger_url, guard_writes=True))
        return self

    def __exit__(self, *_exception_info):
        self._exit_stack.close()

    def set_clock(self, now):
        self._clock_shift = now - datetime.now(UTC)

    def run_command(self, *arguments):
        return invoke_cli(*arguments, "--project", self._root)

    def run_pass(self):
        """Do what `run --once` does, and return the findings as `health --json` lists them.

        If the project cannot be loaded, both commands fail with that error, so it is returned as a finding.
        """
        try:
            with self._open_context() as context:
                with suppress(ProjectError):  # `health` has to report whatever stops a scheduler
                    Scheduler(context.project, context.ledger, context.sources).run_once()
                apply_pruning(context, plan_pruning(context))
                self._run_worker(context)
                return msgspec.to_builtins(check_health(context).findings)
        except ProjectError as error:
            return [{"id": "", "kind": "exit status 2", "message": str(error), "tenants": {"": 1}}]

    def post_unsubscribe(self, url):
        """Send the one-click request of RFC 8058 to the public application, without a socket."""

        async def send_request(application):
            async with httpx2.AsyncClient(transport=httpx2.ASGITransport(application)) as client:
                (await client.post(url, data={"List-Unsubscribe": "One-Click"})).raise_for_status()

        with self._open_context() as context:
            asyncio.run(send_request(create_public_app(context)))

    @contextmanager
    def _open_context(self):
        project = load_project(self._root)
        with SourcePools(project) as sources:
            yield AppContext(project, self._ledger, sources)

    def _run_worker(self, context):
        poll_counts = count(1)

        def advance_clock():
            poll_count = next(poll_counts)
            assert poll_count < _MAX_POLL_COUNT, f"The worker has not finished its pass after {poll_count} polls"
            if poll_count <= _MAX_ACCELERATED_POLL_COUNT:
                self._clock_shift += _CLOCK_STEP_PER_POLL
            return False

        stop_conditions = StopConditions(should_stop=advance_clock, should_stop_when_idle=lambda: True)
        Worker(context.project, context.ledger, "simulation").run(stop_conditions)
