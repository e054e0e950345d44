"""Run one scenario: inject faults while the processes send, let them drain the queue, and evaluate the result."""

import random
import shutil
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.chaos.archive import evaluate_archive
from benchmarks.chaos.environments import SCENARIOS
from benchmarks.chaos.events import EventWorkload
from benchmarks.chaos.faults import FREEZE_WORKER, KILL_WORKER, FaultInjector
from benchmarks.chaos.processes import HostProcess
from benchmarks.chaos.relay import run_faulty_relay
from benchmarks.chaos.result import evaluate_scenario
from benchmarks.chaos.workload import WORKLOAD_REPORT, WORKLOAD_TENANTS, write_workload
from core.errors import LedgerUnavailableError
from ledger.db.connection import Ledger
from ledger.models import DeliveryState, RunState
from ledger.runs.store import fetch_runs, list_open_runs

_PROGRESS_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.05
_REPLAY_INTERVAL_SECONDS = 12
_MAX_FAULTS_PER_POLL = 5
# With a safeguard disabled, only the fault that it protects against is injected.
_FAULT_NAMES_BY_SAFEGUARD = {"intent": KILL_WORKER, "fence": FREEZE_WORKER}


def run_scenario(name, delivery_count, fault_count, seed, *, disabled_safeguard=None, idempotent=False):
    """Run the scenario `name` and return its ScenarioResult. An unexpected failure keeps the project directory."""
    directory, rng = Path(tempfile.mkdtemp(prefix="reportfan-chaos-")), random.Random(seed)
    with ExitStack() as stack:
        environment = stack.enter_context(SCENARIOS[name](directory, delivery_count))
        relay = stack.enter_context(
            run_faulty_relay(environment.host, directory / "accepted", is_mail_api=environment.uses_mail_api)
        )
        workload = write_workload(directory, environment, relay, delivery_count, idempotent=idempotent)
        expected_keys = workload.compute_expected_keys()
        expected_run_count = len(workload.periods) * len(WORKLOAD_TENANTS)
        ledger = stack.enter_context(Ledger(environment.ledger_url))
        event_workload = EventWorkload(tenant=WORKLOAD_TENANTS[0], total_count=max(48, delivery_count // 1000))
        worker_hosts = [
            HostProcess(directory, command_prefix=prefix, disabled_safeguard=disabled_safeguard)
            for prefix in ((), (), environment.remote_command_prefix)
        ]
        scheduler_hosts = [HostProcess(directory), HostProcess(directory)]
        replay_hosts = [HostProcess(directory), HostProcess(directory)]
        for host in (*worker_hosts, *scheduler_hosts, *replay_hosts):
            stack.callback(host.kill)
        injector = FaultInjector(
            rng=rng,
            environment=environment,
            relay=relay,
            ledger=ledger,
            worker_hosts=worker_hosts,
            expansion_hosts=scheduler_hosts + replay_hosts,
        )
        stack.callback(injector.revert_faults, force=True)

        accepted_count, last_progress_at, next_replay_at = 0, time.monotonic(), 0.0
        while time.monotonic() - last_progress_at < _PROGRESS_TIMEOUT_SECONDS:
            time.sleep(_POLL_INTERVAL_SECONDS)
            injector.revert_faults()
            for host in worker_hosts:
                if not host.is_running:
                    host.start("run", "--role", "worker")
            if accepted_count != relay.accepted_count.value:
                accepted_count, last_progress_at = relay.accepted_count.value, time.monotonic()
            progress = accepted_count / len(expected_keys)
            _inject_due_faults(injector, fault_count, progress, _FAULT_NAMES_BY_SAFEGUARD.get(disabled_safeguard))

            with suppress(LedgerUnavailableError):
                event_workload.emit_up_to_fraction(ledger, progress / 0.8)
                is_fully_routed = event_workload.is_fully_routed(ledger)
                runs = ledger.read(fetch_runs, report=WORKLOAD_REPORT)
                unfinished_runs = [
                    run
                    for run in ledger.read(list_open_runs)
                    if run.state is not RunState.DONE or DeliveryState.FAILED in run.counts
                ]
                if is_fully_routed and not unfinished_runs and len(runs) == expected_run_count:
                    break
                _throttle_schedulers(scheduler_hosts, runs, workload.seller_count)
                if runs and time.monotonic() > next_replay_at and not any(host.is_running for host in replay_hosts):
                    next_replay_at = time.monotonic() + _REPLAY_INTERVAL_SECONDS
                    report, period = _choose_replay_target(unfinished_runs, workload.periods, event_workload, rng)
                    for host in replay_hosts:  # two identical replays run concurrently
                        host.start("replay", report, "--period", period, "--yes")
        injector.revert_faults(force=True)
        result = evaluate_scenario(
            ledger=ledger,
            relay=relay,
            expected_keys=expected_keys,
            fault_counts=injector.injected_counts,
            event_workload=event_workload,
            archive_result=environment.archive_directory
            and evaluate_archive(ledger, environment.archive_directory, workload),
        )
    if result.passed or disabled_safeguard:
        shutil.rmtree(directory)
    else:
        print(f"The project, its log and the relay's log are in {directory}.")
    return result


def _inject_due_faults(injector, fault_count, progress, fault_name):
    """Spread `fault_count` faults over the first 90% of the deliveries, so that each has work to interrupt."""
    due_count = min(fault_count, int(fault_count * progress / 0.9)) - injector.injected_counts.total()
    for _ in range(min(_MAX_FAULTS_PER_POLL, due_count)):
        injector.inject_fault(fault_name)
    if fault_name is None and injector.injected_counts.total() < fault_count:
        injector.inject_expansion_fault()


def _throttle_schedulers(scheduler_hosts, runs, seller_count):
    """Run the schedulers only while the queue is short, so that runs are still expanded late in the scenario."""
    queue_is_short = sum(run.counts.get(DeliveryState.QUEUED, 0) for run in runs) < 4 * seller_count
    for host in scheduler_hosts:
        if not queue_is_short:
            host.kill()
        elif not host.is_running:
            host.start("run", "--role", "scheduler")


def _choose_replay_target(unfinished_runs, periods, event_workload, rng):
    """Return the report and `--period` value of one missed period, or else of all dead letters of one report."""
    if missed_periods := [run.period for run in unfinished_runs if run.state is RunState.MISSED]:
        return WORKLOAD_REPORT, rng.choice(missed_periods)
    failed_reports = sorted({run.report for run in unfinished_runs if DeliveryState.FAILED in run.counts})
    report = rng.choice(failed_reports or [WORKLOAD_REPORT])
    return report, f"{periods[0]}..{periods[-1]}" if report == WORKLOAD_REPORT else event_workload.date_range
