"""What happens in a simulation: incidents of overlapping faults, or operation without any fault."""

from datetime import time, timedelta

from benchmarks.simulation.faults import FAULT_WEIGHTS, FAULTS, choose_weighted
from benchmarks.simulation.model import Schedule, Violation, ViolationKind
from benchmarks.simulation.remedies import acknowledge_findings, asks_only_for_acknowledgement, follow_remedies

_MAX_INCIDENTS_PER_FAULT = 3  # a narrow choice of faults can run out, as unsubscribes do
_MAX_PASSES_PER_INCIDENT = 4
_MAX_FAULTS_PER_PASS = 3
_REPAIR_PROBABILITY = 0.35  # for each active fault, after each pass
# The waits before the passes of a recovery. The last ones outlast the longest default backoff, which is five hours.
_RECOVERY_DELAYS = tuple(timedelta(minutes=minutes) for minutes in (1, 1, 35, 1, 320, 1, 320))
_BAD_ADDRESS_COUNT = 2  # among 100 subscribers


def run_faults(simulation, fault_count, fault_names=tuple(FAULTS)):
    """Inject at least `fault_count` faults, and then continue until every row has fallen due."""
    # One run is larger than the circuit breaker's threshold of ten, and the others are smaller.
    _add_subscribers(simulation, (14, 4, 2))
    simulation.add_subscriber(simulation.installation.tenants[0], has_mailbox=False)
    for _ in range(2):
        simulation.advance_time(timedelta(days=1))
        simulation.run_pass()
    for _ in range(_MAX_INCIDENTS_PER_FAULT * fault_count):
        if simulation.result.fault_counts.total() >= fault_count:
            break
        _run_incident(simulation, {name: FAULT_WEIGHTS[name] for name in fault_names})
        _recover(simulation)
    _drain_rows(simulation, _recover)


def run_without_faults(simulation, day_count):
    """Run a daily and a weekly report for `day_count` days. Each week, new bad addresses replace the old ones."""
    installation = simulation.installation
    installation.reports[1].schedule = Schedule("week", time(9, 30))
    _add_subscribers(simulation, (70, 20, 8))
    for day_index in range(day_count):
        if day_index % 7 == 0:
            for subscriber in [subscriber for subscriber in installation.subscribers if not subscriber.has_mailbox]:
                installation.delete_subscriber(subscriber)
            for subscriber in simulation.random.sample(installation.subscribers, _BAD_ADDRESS_COUNT):
                simulation.add_subscriber(subscriber.tenant, has_mailbox=False)
        simulation.advance_time(timedelta(days=1))
        simulation.run_pass()
        _require_no_findings(simulation)
    _drain_rows(simulation, _require_no_findings)


def _add_subscribers(simulation, counts):
    for tenant, subscriber_count in zip(simulation.installation.tenants, counts, strict=True):
        for _ in range(subscriber_count):
            simulation.add_subscriber(tenant)


def _run_incident(simulation, fault_weights):
    random, active_faults = simulation.random, []
    for _ in range(random.randint(1, _MAX_PASSES_PER_INCIDENT)):
        for _ in range(random.randint(1, _MAX_FAULTS_PER_PASS)):
            name = choose_weighted(random, fault_weights)
            fault = FAULTS[name](simulation)
            for _ in fault:  # runs up to the `yield`, if the fault can be injected
                simulation.result.fault_counts[name] += 1
                active_faults.append(fault)
                break
        simulation.advance_time(timedelta(minutes=random.randint(60, 24 * 60)))
        simulation.run_pass()
        for fault in [fault for fault in active_faults if random.random() < _REPAIR_PROBABILITY]:
            active_faults.remove(fault)
            next(fault, None)
    for fault in active_faults:
        next(fault, None)


def _recover(simulation):
    """With every cause repaired, follow the findings' remedies, which must deliver each row that is overdue."""
    for delay in _RECOVERY_DELAYS:
        simulation.advance_time(delay)
        simulation.run_pass()
        if all(map(asks_only_for_acknowledgement, simulation.findings)):
            break
        follow_remedies(simulation)
    else:
        simulation.run_pass()
    for finding in simulation.findings:
        rows = [row for row in simulation.list_owed_rows() if finding.names_row(row)]
        simulation.record_lost_rows(ViolationKind.FAILED_REMEDY, rows, f"is still owed after: {finding.message}")
        if not (rows or asks_only_for_acknowledgement(finding)):
            description = f"this finding remains after its remedy: {finding.message}"
            simulation.record_violation(Violation(kind=ViolationKind.FAILED_REMEDY, description=description))
    acknowledge_findings(simulation)
    simulation.trace.record_healthy_state(simulation.now)


def _require_no_findings(simulation):
    for finding in simulation.findings:
        simulation.record_violation(Violation(kind=ViolationKind.FALSE_FINDING, description=finding.message))


def _drain_rows(simulation, handle_findings):
    """Commit no more rows, and run passes until each one has been received or recorded as a violation."""
    simulation.commits_rows = False
    while simulation.model.list_pending_rows():
        simulation.advance_time(timedelta(days=1))
        simulation.run_pass()
        if simulation.findings:
            handle_findings(simulation)
            simulation.record_lost_rows(ViolationKind.FAILED_REMEDY, simulation.list_owed_rows(), "is still owed")
