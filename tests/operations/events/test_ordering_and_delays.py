"""Ordering within a partition, delays, send conditions and cancellation of events."""

from collections import Counter
from datetime import timedelta

import pytest

from ledger.admin.audit_log import Actor
from ledger.runs.leases import lease_next_runs
from operations.events.manage import cancel_event
from reports.snapshot.reader import read_snapshot
from reports.snapshot.spool import Spool
from scheduler.expansion.expander import expand_runs
from scheduler.run_periods import get_run_period
from tests.operations.events.helpers import (
    EVENT_KIND,
    build_shipment_event,
    cancel_with_cli,
    configure_event_report,
    emit_to_project,
    get_mail_texts,
    get_run_states,
)
from tests.support.project import wait_until

HOUR = timedelta(hours=1)


def test_retry_blocks_only_its_own_partition_and_subscriber(project):
    attempt_counts = Counter()

    def defer_first_attempt(address):
        attempt_counts[address] += 1
        return "451 4.3.0 Try later" if (address, attempt_counts[address]) == ("s1@acme.test", 1) else None

    project.relay.on_data = defer_first_attempt
    emit_to_project(
        project,
        build_shipment_event("paid", partition="o1"),
        build_shipment_event("shipped", partition="o1"),
        build_shipment_event("seller2", 2, partition="o1"),
    )
    project.run_once()
    emit_to_project(project, build_shipment_event("other", partition="o2"))
    project.run_once()
    assert (get_mail_texts(project), get_mail_texts(project, 2)) == (
        ["<other>[item-other]"],
        ["<seller2>[item-seller2]"],
    )
    project.run_once(HOUR)
    project.run_once(HOUR)
    assert get_mail_texts(project)[1:] == ["<paid>[item-paid]", "<shipped>[item-shipped]"]


def test_dead_letter_unblocks_its_partition_and_is_sent_by_a_date_replay(sqlite_project):
    sqlite_project.configure(delivery={"attempts": 1})
    replies = iter(["451 4.3.0 Try later"])
    sqlite_project.relay.on_data = lambda _: next(replies, None)
    emit_to_project(
        sqlite_project, build_shipment_event("paid", partition="o1"), build_shipment_event("shipped", partition="o1")
    )
    sqlite_project.run_once()
    sqlite_project.run_once()
    assert get_mail_texts(sqlite_project) == ["<shipped>[item-shipped]"]
    due_date = sqlite_project.list_runs()[-1]["due"][:10]
    assert sqlite_project.replay_period(report="updates", period=due_date)["to_send"] == 1
    sqlite_project.run_once()
    assert get_mail_texts(sqlite_project)[1:] == ["<paid>[item-paid]"]


@pytest.mark.slow
def test_partition_order_holds_across_worker_processes(project):
    service = project.spawn_cli("run", "--role", "scheduler", "--role", "worker", "--processes", 2)
    emit_to_project(
        project, *(build_shipment_event(event_id, partition=f"order-{event_id % 6}") for event_id in range(24))
    )
    wait_until(lambda: len(project.relay.mails) == 24 or service.poll())
    emit_to_project(project, build_shipment_event(24, partition="order-0"))
    wait_until(lambda: len(project.relay.mails) == 25 or service.poll())
    received_ids = [int(mail.message["Subject"].split()[1]) for mail in project.relay.mails]
    assert sorted(received_ids, key=lambda event_id: event_id % 6) == sorted(
        range(25), key=lambda event_id: event_id % 6
    )


def test_delayed_event_can_be_cancelled_until_it_is_frozen(project):
    configure_event_report(project, delay="24h")
    with project.open_context() as context:
        send_at = (context.ledger.get_current_time() + HOUR).isoformat()
    emit_to_project(
        project,
        build_shipment_event("kept"),
        build_shipment_event("dropped"),
        build_shipment_event("timed", send_at=send_at),
    )
    project.run_once()
    assert project.lookup_delivery("s1@acme.test", "--period", "event:kept")["reason"] == "not due yet"
    assert cancel_with_cli(project, "dropped").exit_code == 0
    project.run_once(2 * HOUR)
    assert get_run_states(project) == {"event:kept": "waiting", "event:dropped": "cancelled", "event:timed": "done"}
    project.run_once(25 * HOUR)
    result = cancel_with_cli(project, "kept")
    assert result.exit_code == 1 and "Too late for updates" in result.stdout
    assert project.replay_period("--cancelled", report="updates", period="event:dropped")["to_send"] == 0
    project.run_once(26 * HOUR)
    assert get_mail_texts(project) == ["<timed>[item-timed]", "<kept>[item-kept]"]
    assert project.lookup_delivery("s1@acme.test", "--period", "event:dropped")["reason"] == "event cancelled"


def test_event_cancelled_between_snapshot_and_publish_is_excluded_from_digest(project):
    configure_event_report(project, coalesce="15m")
    emit_to_project(project, build_shipment_event("a"), build_shipment_event("b"))
    project.run_scheduler_once()
    with project.open_context(HOUR) as context, Spool() as spool:
        [run] = context.ledger.write(lease_next_runs, ["updates"], HOUR, include_failed=False)
        report, period = context.project.get_report("updates"), get_run_period(context.ledger, run)
        snapshot = read_snapshot(
            context.project, context.sources, spool, report, context.load_tenant_directory().tenants["acme"], period
        )
        assert cancel_event(context.ledger, EVENT_KIND, "acme", "a", Actor("test")).cancelled
        assert expand_runs(context.project, context.ledger, report, [(run, snapshot)]) == {}
    project.run_once(2 * HOUR)
    assert get_mail_texts(project) == ["<b>[item-b]"]


def test_when_query_is_evaluated_at_the_due_time(sqlite_project):
    sqlite_project.write_file(
        "reports/updates/condition.sql", "SELECT count(*) FROM shipments WHERE seller_id = :seller"
    )
    configure_event_report(sqlite_project, delay="1h", when="condition.sql")
    emit_to_project(sqlite_project, build_shipment_event("a", 1), build_shipment_event("b", 2))
    sqlite_project.run_once()
    sqlite_project.execute_sql("DELETE FROM shipments WHERE seller_id = 2")
    sqlite_project.run_once(2 * HOUR)
    assert list(sqlite_project.relay.recipients) == ["s1@acme.test"]
    assert (
        "condition.sql does not say yes"
        in sqlite_project.lookup_delivery("s2@acme.test", "--period", "event:b")["reason"]
    )


def test_single_pass_sends_digest_after_concurrent_cancellation(project, monkeypatch):
    configure_event_report(project, coalesce="15m")
    emit_to_project(project, build_shipment_event("a"), build_shipment_event("b"))
    project.run_scheduler_once()

    def read_and_cancel(*arguments, **options):
        snapshot = read_snapshot(*arguments, **options)
        cancel_with_cli(project, "a")
        return snapshot

    monkeypatch.setattr("scheduler.expansion.reader.read_snapshot", read_and_cancel)
    project.run_once(HOUR)
    assert get_mail_texts(project) == ["<b>[item-b]"]
