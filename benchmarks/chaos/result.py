"""Evaluate a scenario by comparing the relay's log with the ledger."""

from dataclasses import dataclass

from sqlalchemy import text

from benchmarks.chaos.archive import ArchiveResult
from benchmarks.chaos.workload import CONNECTIONS_PER_WORKER

_STATES_QUERY = text("SELECT key, state FROM deliveries WHERE route IS NULL")
_UNKNOWN_COUNTS_QUERY = text(
    "SELECT worker_id, reason LIKE 'The worker stopped%' AS is_rescued, count(*) AS unknown_count FROM history"
    " WHERE state = 'unknown' AND attempt IS NOT NULL AND relay = 'default' GROUP BY 1, 2"
)


@dataclass(frozen=True, kw_only=True)
class ScenarioResult:
    delivery_count: int
    fault_counts: dict[str, int]
    duplicate_count: int
    lost_count: int  # neither accepted by the relay nor recorded as `unknown`
    false_sent_count: int  # recorded as `sent`, but not accepted by the relay
    unknown_count: int  # left for an operator to resolve
    max_lost_worker_unknowns: int
    live_worker_unknown_count: int
    broken_connection_count: int
    event_count: int
    event_violation_counts: dict[str, int]
    archive_result: ArchiveResult | None

    @property
    def passed(self):
        return (
            self.duplicate_count == self.lost_count == self.false_sent_count == 0
            and not any(self.event_violation_counts.values())
            and (not self.archive_result or self.archive_result.passed)
            and self.max_lost_worker_unknowns <= CONNECTIONS_PER_WORKER
            and self.live_worker_unknown_count <= self.broken_connection_count
        )

    def __str__(self):
        faults = ", ".join(f"{name} {count}" for name, count in sorted(self.fault_counts.items()))
        violations = ", ".join(f"{count} {name}" for name, count in self.event_violation_counts.items())
        max_unknowns = self.max_lost_worker_unknowns
        summary = f"""{"passed" if self.passed else "FAILED"}
  {self.delivery_count:,} deliveries, {sum(self.fault_counts.values()):,} faults: {faults}
  {self.duplicate_count} duplicates, {self.lost_count} lost, {self.false_sent_count} sent that the server lacks
  {self.event_count:,} events, each mailed alone and in a digest: {violations}
  {self.unknown_count} unknown at the end
  at most {max_unknowns} unknown from one lost worker, which had {CONNECTIONS_PER_WORKER} connections
  {self.live_worker_unknown_count} unknown in live workers, from {self.broken_connection_count} broken connections"""
        return f"{summary}\n  {self.archive_result}" if self.archive_result else summary


def evaluate_scenario(*, ledger, relay, expected_keys, fault_counts, event_workload, archive_result):
    accepted_counts = relay.count_accepted_keys()
    state_rows = ledger.read(lambda transaction: transaction.execute(_STATES_QUERY).all())
    states_by_key = {bytes(key).hex(): state for key, state in state_rows}
    unknown_rows = ledger.read(lambda transaction: transaction.execute(_UNKNOWN_COUNTS_QUERY).all())
    return ScenarioResult(
        delivery_count=len(expected_keys),
        fault_counts={name: count for name, count in fault_counts.items() if count},
        duplicate_count=accepted_counts.total() - len(accepted_counts),
        lost_count=sum(key not in accepted_counts and states_by_key.get(key) != "unknown" for key in expected_keys),
        false_sent_count=sum(state == "sent" and key not in accepted_counts for key, state in states_by_key.items()),
        unknown_count=sum(state == "unknown" for state in states_by_key.values()),
        max_lost_worker_unknowns=max((row.unknown_count for row in unknown_rows if row.is_rescued), default=0),
        live_worker_unknown_count=sum(row.unknown_count for row in unknown_rows if not row.is_rescued),
        broken_connection_count=relay.injected_failure_count.value + fault_counts["partition"] * CONNECTIONS_PER_WORKER,
        event_count=event_workload.total_count,
        event_violation_counts=event_workload.count_violations(ledger, relay, states_by_key),
        archive_result=archive_result,
    )
