"""Select, inject and revert faults."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psycopg
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from benchmarks.chaos.environments import drop_packets
from benchmarks.chaos.relay import SMTP_FAULT_POINT_WEIGHTS
from benchmarks.chaos.workload import REPLY_TIMEOUT_SECONDS, WORKLOAD_LEASE_SECONDS
from core.errors import LedgerUnavailableError

KILL_WORKER = "kill worker"
FREEZE_WORKER = "freeze worker"
_KILL_DURING_EXPANSION = "kill in mid expansion"
_STAGING_RUNS_QUERY = text(
    "SELECT 1 FROM runs WHERE next_read_at IS NOT NULL"
    " AND EXISTS (SELECT 1 FROM row_chunks WHERE row_chunks.run_id = runs.id)"
)


@dataclass(frozen=True)
class _Fault:
    name: str  # printed in the result
    inject: Callable[[], bool]  # returns False if the fault is not applicable at the moment
    weight: int


class FaultInjector:
    def __init__(self, *, rng, environment, relay, ledger, worker_hosts, expansion_hosts):
        self._rng = rng
        self._environment = environment
        self._relay = relay
        self._ledger = ledger
        self._worker_hosts = worker_hosts
        self._expansion_hosts = expansion_hosts  # the hosts that expand runs: schedulers and replays
        self._active_outages = {}  # resource name -> (deadline, revert function)
        self.injected_counts = Counter()
        self._faults = [
            _Fault(KILL_WORKER, self._kill_worker, weight=16),
            _Fault("kill host", self._kill_host, weight=3),
            _Fault(FREEZE_WORKER, self._suspend_worker, weight=7),
            _Fault("kill scheduler", self._kill_scheduler, weight=4),
            _Fault("relay drops", self._drop_relay_connection, weight=30),
            _Fault("relay stalls", self._stall_relay, weight=15),
        ]
        if environment.cluster:
            self._faults.append(_Fault("cut database connections", self._terminate_database_connections, weight=10))
            self._faults.append(_Fault("crash database", self._crash_database, weight=2))
        if environment.remote_command_prefix:
            self._faults.append(_Fault("partition", self._partition_network, weight=20))
        if environment.disk_directory:
            self._faults.append(_Fault("fill disk", self._fill_disk, weight=5))

    def inject_fault(self, fault_name=None):
        """Try to inject the fault named `fault_name`, or a random one if it is None.

        Every fault is injected once before any is repeated, so that a short run covers all of them.
        """
        candidates = [fault for fault in self._faults if fault_name in (None, fault.name)]
        candidates = [fault for fault in candidates if not self.injected_counts[fault.name]] or candidates
        [fault] = self._rng.choices(candidates, [candidate.weight for candidate in candidates])
        if fault.inject():
            self.injected_counts[fault.name] += 1

    def inject_expansion_fault(self):
        """Kill the expansion hosts if a run is being staged. Staging is too brief for a random fault to hit it."""
        quota = 1 + self.injected_counts.total() // 40
        if self.injected_counts[_KILL_DURING_EXPANSION] >= quota or self._active_outages.keys() & {"database", "disk"}:
            return
        with suppress(LedgerUnavailableError):
            if self._is_staging() and any(host.is_running and not host.is_suspended for host in self._expansion_hosts):
                for host in self._expansion_hosts:
                    host.kill()
                self.injected_counts[_KILL_DURING_EXPANSION] += self._is_staging()

    def revert_faults(self, *, force=False):
        """End the outages whose deadline has passed, or all of them if `force` is set."""
        for resource, (deadline, revert) in list(self._active_outages.items()):
            if force or time.monotonic() >= deadline:
                del self._active_outages[resource]
                revert()

    def _kill_worker(self):
        host = self._rng.choice(self._worker_hosts)
        if not host.get_child_pids() or host.is_suspended:
            return False
        host.kill_children()
        return True

    def _kill_host(self):
        host = self._rng.choice(self._worker_hosts)
        if not host.get_child_pids() or host.is_suspended:
            return False
        host.kill()
        return True

    def _kill_scheduler(self):
        host = self._rng.choice(self._expansion_hosts)
        if not host.is_running:
            return False
        host.kill()
        return True

    def _suspend_worker(self):
        host = self._rng.choice(self._worker_hosts)
        if any(worker_host.is_suspended for worker_host in self._worker_hosts) or not host.get_child_pids():
            return False
        duration_seconds = self._rng.uniform(1.5, 2.5) * WORKLOAD_LEASE_SECONDS
        return self._start_outage("worker", duration_seconds, host.suspend, host.resume)

    def _drop_relay_connection(self):
        self._relay.inject_failure(self._choose_fault_point(), stall_seconds=0)
        return True

    def _stall_relay(self):
        fault_point = self._choose_fault_point()
        self._relay.inject_failure(fault_point, stall_seconds=self._rng.uniform(0.1, 1.7) * REPLY_TIMEOUT_SECONDS)
        return True

    def _terminate_database_connections(self):
        statement = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'reportfan'"
        try:
            return bool(self._environment.cluster.execute_sql(statement))
        except psycopg.OperationalError:
            return False

    def _crash_database(self):
        cluster = self._environment.cluster
        duration_seconds = self._rng.uniform(0, 1.5) * WORKLOAD_LEASE_SECONDS
        return self._start_outage("database", duration_seconds, cluster.stop, cluster.start)

    def _partition_network(self):
        ledger_port, relay_port = self._environment.cluster.port, self._relay.port
        ports = self._rng.choice([[ledger_port], [relay_port], [ledger_port, relay_port]])
        duration_seconds = self._rng.uniform(0.5, 2.5) * WORKLOAD_LEASE_SECONDS
        return self._start_outage("network", duration_seconds, lambda: drop_packets(ports), lambda: drop_packets([]))

    def _fill_disk(self):
        filler_path = self._environment.disk_directory / "filler"

        def write_filler():
            # A truncated WAL must grow on the next write.
            with suppress(OperationalError), self._ledger.dialect.engine.connect() as connection:
                connection.execute(text("PRAGMA wal_checkpoint(TRUNCATE)"))
            with filler_path.open("wb", buffering=0) as file, suppress(OSError):
                while file.write(bytes(2**22)):
                    pass

        duration_seconds = self._rng.uniform(0.5, 2) * WORKLOAD_LEASE_SECONDS
        return self._start_outage("disk", duration_seconds, write_filler, filler_path.unlink)

    def _choose_fault_point(self):
        return self._rng.choices(list(SMTP_FAULT_POINT_WEIGHTS), list(SMTP_FAULT_POINT_WEIGHTS.values()))[0]

    def _start_outage(self, resource, duration_seconds, apply, revert):
        """Call `apply` and schedule `revert`. Return False if `resource` already has an active outage."""
        if resource in self._active_outages:
            return False
        apply()
        self._active_outages[resource] = (time.monotonic() + duration_seconds, revert)
        return True

    def _is_staging(self):
        return self._ledger.read(lambda transaction: transaction.execute(_STAGING_RUNS_QUERY).first() is not None)
