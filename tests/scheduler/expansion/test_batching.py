"""Small runs are leased and published in batches, and a slow or failing run does not affect the rest of its batch."""

from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from threading import Event

import pytest
from msgspec import structs

from core.errors import LedgerUnavailableError
from ledger.admin.audit_log import Actor
from ledger.identifiers import compute_business_key
from ledger.models import RunState
from ledger.runs.leases import lease_next_runs, publish_staged_runs, release_lease_with_state
from ledger.runs.store import fetch_runs, update_run
from operations.replay.apply import apply_replay
from operations.replay.plan import plan_replay
from reports.snapshot.reader import read_snapshot
from reports.snapshot.spool import Spool
from scheduler.due_runs import create_due_runs, get_calendar_period
from scheduler.expansion import staging
from scheduler.expansion.expander import expand_runs
from scheduler.expansion.late_rows import claim_late_rows
from scheduler.periods.selection import parse_selection
from scheduler.service import Scheduler
from tests.support.project import REPORT_DATE, wait_until

BEFORE_DUE = f"{REPORT_DATE} 08:00"
AFTER_DUE = "2025-11-04 08:00"


def add_tenants(project, tenant_count):
    """Add tenants and return their ids. Tenant n has 1 + n % 3 sellers with a shipment, and one without."""
    tenant_ids = [f"t{index:03}" for index in range(tenant_count)]
    project.set_tenants(**dict.fromkeys(tenant_ids, "UTC"))
    sellers = [
        (tenant_id, seller_id) for index, tenant_id in enumerate(tenant_ids) for seller_id in range(2 + index % 3)
    ]
    project.execute_sql("INSERT INTO sellers VALUES (?1, ?2, 's' || ?2 || '@' || ?1 || '.test', 'S')", *sellers)
    shipments = [
        (tenant_id, seller_id, f"{tenant_id}-{seller_id}", f"{REPORT_DATE} 12:00:00")
        for tenant_id, seller_id in sellers
        if seller_id
    ]
    project.add_shipments(*shipments)
    return tenant_ids


def get_run_states(project):
    return {run["tenant"]: run["state"] for run in project.list_runs()}


@contextmanager
def start_blocked_scheduler(project, monkeypatch):
    """Yield a context and a scheduler whose only reader is blocked on the tenant t002, with later runs prefetched."""
    read_started, read_unblocked = Event(), Event()

    def read_or_block(project, sources, spool, report, tenant, period, **options):
        if tenant.id == "t002" and not read_started.is_set():
            read_started.set()
            read_unblocked.wait()
        return read_snapshot(project, sources, spool, report, tenant, period, **options)

    monkeypatch.setattr("scheduler.expansion.reader.read_snapshot", read_or_block)
    monkeypatch.setattr("scheduler.expansion.pool._FAST_READ_THRESHOLD_SECONDS", 60)
    project.configure(scheduler={"readers": 1})
    with project.open_context(AFTER_DUE) as context:
        scheduler = Scheduler(context.project, context.ledger, context.sources)
        try:
            scheduler.process_due_runs()
            assert read_started.wait(20)
            yield context, scheduler
        finally:
            read_unblocked.set()
            scheduler.run_once()


@pytest.mark.parametrize("expanded_by", ["scheduler", "replay"])
@pytest.mark.slow
def test_batched_runs_keep_their_own_counts_and_rows(project, expanded_by):
    tenant_ids = add_tenants(project, 130)
    if expanded_by == "replay":
        assert project.replay_period()["newly_queued"] == 259
    else:
        project.run_scheduler_once(BEFORE_DUE)
        project.run_scheduler_once(AFTER_DUE)
    project.run_worker_once()
    assert {run["tenant"]: run["counts"] for run in project.list_runs()} == {
        tenant_id: {"sent": 1 + index % 3, "skipped": 1} for index, tenant_id in enumerate(tenant_ids)
    }
    assert Counter(mail.text for mail in project.relay.mails) == Counter(
        f"Hello S: [{tenant_id}-{seller_id}]"
        for index, tenant_id in enumerate(tenant_ids)
        for seller_id in range(1, 2 + index % 3)
    )
    assert project.lookup_delivery("s0@t129.test", "--period", REPORT_DATE)["state"] == "skipped"


def test_lost_lease_does_not_prevent_publishing_rest_of_batch(project):
    add_tenants(project, 3)
    project.run_scheduler_once(BEFORE_DUE)
    with project.open_context(AFTER_DUE) as context, Spool() as spool:
        report, tenants = context.project.get_report("shipments"), context.load_tenant_directory().tenants
        create_due_runs(context.ledger, context.project.calendar_reports)
        leased_runs = context.ledger.write(lease_next_runs, ["shipments"], timedelta(hours=1), 3, include_failed=False)
        run_snapshots = []
        for run in leased_runs:
            tenant, period = tenants[run.tenant], get_calendar_period(run)
            run_snapshots.append((run, read_snapshot(context.project, context.sources, spool, report, tenant, period)))
        [lost_run] = [run for run in leased_runs if run.tenant == "t001"]
        context.ledger.write(release_lease_with_state, lost_run, RunState.HELD, "Held by another process.", None)
        assert len(expand_runs(context.project, context.ledger, report, run_snapshots)) == 2
    assert get_run_states(project) == {"t000": "sending", "t001": "held", "t002": "sending"}


def test_constraint_violation_fails_only_the_run_that_caused_it(project, monkeypatch):
    tenant_ids = add_tenants(project, 20)

    def compute_colliding_key(tenant_id, *key_fields):
        return b"duplicate" if tenant_id == "t007" else compute_business_key(tenant_id, *key_fields)

    monkeypatch.setattr(staging, "compute_business_key", compute_colliding_key)
    project.run_scheduler_once(BEFORE_DUE)
    project.run_scheduler_once(AFTER_DUE)
    assert get_run_states(project) == dict.fromkeys(tenant_ids, "sending") | {"t007": "failed"}


@pytest.mark.slow
def test_hanging_query_does_not_delay_staged_or_prefetched_runs(sqlite_project):
    tenant_ids = add_tenants(sqlite_project, 40)
    infinite_query = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE :tenant = 't020') SELECT max(i) FROM n"
    )
    subscribers_query = (sqlite_project.root / "reports/shipments/subscribers.sql").read_text()
    sqlite_project.write_file("reports/shipments/subscribers.sql", f"{subscribers_query} AND ({infinite_query})")
    sqlite_project.configure(scheduler={"readers": 4, "query_timeout": "4s"})
    sqlite_project.run_scheduler_once(BEFORE_DUE)
    with sqlite_project.open_context(AFTER_DUE) as context:
        scheduler = Scheduler(context.project, context.ledger, context.sources)
        expected_states = dict.fromkeys(tenant_ids, "sending") | {"t020": "waiting"}

        def run_tick_and_check_states():
            scheduler.process_due_runs()
            return get_run_states(sqlite_project) == expected_states

        wait_until(run_tick_and_check_states)
        scheduler.run_once()
    assert get_run_states(sqlite_project)["t020"] == "failed"


def test_runs_prefetched_behind_slow_read_are_released_to_another_scheduler(project, monkeypatch):
    tenant_ids = add_tenants(project, 10)
    project.run_scheduler_once(BEFORE_DUE)
    with start_blocked_scheduler(project, monkeypatch) as (context, blocked_scheduler):
        expected_states = dict.fromkeys(tenant_ids, "sending") | {"t002": "waiting"}

        def run_ticks_and_check_states():
            blocked_scheduler.process_due_runs()
            Scheduler(context.project, context.ledger, context.sources).run_once()
            return get_run_states(project) == expected_states

        wait_until(run_ticks_and_check_states, timeout_seconds=10)


@pytest.mark.slow
def test_stop_preserves_failure_count_and_order_of_released_runs(project, monkeypatch):
    monkeypatch.setattr("scheduler.expansion.pool._MAX_PREFETCH_COUNT", 16)
    tenant_ids = add_tenants(project, 30)
    project.run_scheduler_once(BEFORE_DUE)
    project.execute_sql("ALTER TABLE sellers RENAME TO renamed")
    project.run_scheduler_once("2025-11-04 07:01")
    project.execute_sql("ALTER TABLE renamed RENAME TO sellers")
    with project.open_context(AFTER_DUE) as context:  # Schedule the retries in the order of the tenant ids.
        for run in context.ledger.read(fetch_runs):
            retry_at = run.due + timedelta(seconds=tenant_ids.index(run.tenant))
            context.ledger.write(update_run, run.id, next_read_at=retry_at)
    with start_blocked_scheduler(project, monkeypatch) as (context, scheduler):
        stop_event = Event()
        stop_event.set()
        scheduler.run_once(stop_event)
        released_runs = context.ledger.write(lease_next_runs, ["shipments"], timedelta(), 15, include_failed=True)
        assert {run.failure_count for run in released_runs} == {1}
        assert {run.tenant for run in released_runs} == set(tenant_ids[2:17])


def test_shared_rows_count_towards_batch_size(sqlite_project, monkeypatch):
    add_tenants(sqlite_project, 6)
    sqlite_project.write_file("reports/shipments/notes.sql", "SELECT hex(zeroblob(600000)) AS note")
    sqlite_project.configure_report(data={"notes": {"query": "notes.sql", "shared": True, "all_tenants": True}})
    batch_sizes = []

    def record_batch_size(transaction, publications):
        batch_sizes.append(len(publications))
        return publish_staged_runs(transaction, publications)

    monkeypatch.setattr(staging, "publish_staged_runs", record_batch_size)
    sqlite_project.replay_period()
    assert batch_sizes == [2, 2, 2]


def test_late_row_locks_are_acquired_in_tenant_order(sqlite_project, monkeypatch):
    """A fixed order prevents a deadlock between two readers."""
    tenant_ids = add_tenants(sqlite_project, 2)
    sqlite_project.configure_report(data={"shipments": {"id": "item"}})
    sqlite_project.write_file("reports/shipments/body.txt", "{{ late.shipments|length }}")
    sqlite_project.replay_period()
    sqlite_project.add_shipments(*((tenant_id, 1, "late", f"{REPORT_DATE} 13:00:00") for tenant_id in tenant_ids))
    locked_tenant_ids = []

    def record_lock_order(transaction, run, period_ends_by_hash):
        locked_tenant_ids.append(run.tenant)
        claim_late_rows(transaction, run, period_ends_by_hash)

    monkeypatch.setattr(staging, "claim_late_rows", record_lock_order)
    with (
        sqlite_project.open_context() as context,
        plan_replay(context, "shipments", parse_selection("2025-11-04")) as plan,
    ):
        apply_replay(context, structs.replace(plan, steps=plan.steps[::-1]), Actor("test"))
    assert locked_tenant_ids == tenant_ids


def test_ledger_outage_during_publish_raises_and_next_pass_recovers(project, monkeypatch):
    tenant_ids = add_tenants(project, 5)
    project.run_scheduler_once(BEFORE_DUE)

    def raise_unavailable(*_):
        raise LedgerUnavailableError("The ledger is unavailable.")

    with monkeypatch.context() as patch:
        patch.setattr(staging, "publish_staged_runs", raise_unavailable)
        with pytest.raises(LedgerUnavailableError):
            project.run_scheduler_once(AFTER_DUE)
    project.run_scheduler_once("2025-11-04 08:02")
    assert get_run_states(project) == dict.fromkeys(tenant_ids, "sending")
