"""Pruning content and history after their retention periods."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import select

from ledger import tables
from ledger.admin.audit_log import Actor
from ledger.events.store import fetch_events
from ledger.maintenance.retention import RetentionStage, prune_run
from ledger.maintenance.transfer import count_table_rows
from operations.maintenance.retention import apply_pruning, plan_pruning
from operations.replay.apply import apply_replay
from operations.replay.plan import plan_replay
from operations.replay.requeue_rules import ReplayOptions
from scheduler.periods.selection import parse_selection
from tests.operations.events.helpers import build_shipment_event, configure_event_report, emit_to_project, emit_with_cli
from tests.support.project import REPORT_DATE
from tests.support.relay import ACCEPT_AND_DISCONNECT
from tests.support.schedules import record_continuous_operation


def prune_after_days(project, days):
    """Prune with the clock `days` ahead, and return the row count of each table."""
    with project.open_context(timedelta(days=days)) as context:
        record_continuous_operation(context)
        apply_pruning(context, plan_pruning(context))
        return context.ledger.read(count_table_rows)


def send_report(project, seller_count=3):
    project.add_sellers(seller_count)
    project.replay_period()
    project.run_worker_once()


def test_content_is_pruned_before_history_and_runs_are_kept(project):
    send_report(project)
    assert prune_after_days(project, 89)["row_chunks"] == 1  # one block

    row_counts = prune_after_days(project, 91)
    assert (row_counts["row_chunks"], row_counts["editions"], row_counts["deliveries"]) == (0, 0, 3)
    delivery = project.lookup_delivery("s1@acme.test", "--period", REPORT_DATE)
    assert delivery["state"] == "sent" and len(delivery["attempts"]) == 1
    assert "pruned" in project.run_cli("resend", delivery["key"], "--yes").stderr

    row_counts = prune_after_days(project, 731)
    assert (row_counts["deliveries"], row_counts["history"]) == (0, 0)
    assert project.get_state_counts() == {"sent": 3}
    assert project.lookup_delivery("s1@acme.test", "--period", REPORT_DATE)["reason"] == "pruned"
    assert project.replay_period()["newly_queued"] == 0
    project.run_worker_once()
    assert len(project.relay.mails) == 3
    with project.open_context() as context:
        assert (
            context.ledger.read(
                lambda transaction: transaction.execute(select(tables.identity.c.pruned_position)).scalar()
            )
            > 0
        )


def test_old_unknown_retains_only_its_own_content_and_can_be_resent(project):
    project.relay.on_data = lambda address: ACCEPT_AND_DISCONNECT if address == "s2@acme.test" else None
    project.configure(smtp={"connections": 1})
    send_report(project)
    project.write_file("reports/shipments/body.txt", "Another text")
    row_counts = prune_after_days(project, 731)
    assert [row_counts[table] for table in ("deliveries", "row_chunks", "editions", "templates")] == [1, 1, 1, 1]

    assert project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")["newly_queued"] == 0

    project.relay.on_data = lambda address: None
    assert project.run_cli_json("resolve", "--all", "--as", "unsent", "--yes")
    project.run_worker_once()
    assert "[acme-2-" in project.relay.get_mails_to("s2@acme.test")[1].text
    row_counts = prune_after_days(project, 731)
    assert [row_counts[table] for table in ("deliveries", "row_chunks", "editions", "templates", "history")] == [0] * 5


def test_unfinished_run_is_not_pruned(project):
    project.add_sellers(3)
    project.replay_period()
    prune_after_days(project, 731)
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 3}


def test_sent_events_payload_is_cleared_and_its_id_still_deduplicates(project):
    project.add_sellers(1)
    configure_event_report(project)
    project.run_scheduler_once()
    emit_to_project(project, build_shipment_event("sent"), build_shipment_event("later", send_at="2100-01-01T00:00Z"))
    project.run_once()
    prune_after_days(project, 731)
    with project.open_context() as context:
        assert [event.external_id for event in context.ledger.read(fetch_events) if event.payload] == ["later"]
    emit_to_project(project, build_shipment_event("sent"))
    conflict = emit_with_cli(project, "sent", {"seller": 1, "item": "other"})
    assert conflict.exit_code == 2 and "other data" in conflict.stderr
    project.run_once()
    assert len(project.relay.mails) == 1


def test_concurrent_pruning_is_safe(postgres_project, monkeypatch):
    monkeypatch.setattr("ledger.maintenance.retention._PRUNE_BATCH_SIZE", 4)
    send_report(postgres_project, 30)
    with ThreadPoolExecutor() as executor:
        list(executor.map(prune_after_days, [postgres_project] * 3, [731] * 3))
    row_counts = prune_after_days(postgres_project, 0)
    assert (row_counts["deliveries"], row_counts["row_chunks"], row_counts["history"], row_counts["runs"]) == (
        0,
        0,
        0,
        1,
    )


@pytest.mark.slow
def test_prune_command_requires_confirmation_and_service_prunes_automatically(sqlite_project):
    sqlite_project.add_sellers(2)
    with sqlite_project.open_context("2025-11-03 12:00") as context:
        assert not any(batch.runs for batch in plan_pruning(context).values())
    sqlite_project.run_scheduler_once("2025-11-03 12:00")
    sqlite_project.run_once("2025-11-04 08:00")
    with sqlite_project.open_context() as context:
        record_continuous_operation(context)
    plan = sqlite_project.run_cli_json("prune")
    assert (plan["applied"], plan["content"]["deliveries"]) == (False, 2)

    sqlite_project.configure_report(every="quarter", at=None)
    sqlite_project.spawn_cli("run", "--once", "--role", "scheduler").wait(60)
    assert sqlite_project.run_cli_json("prune", "--yes")["content"]["deliveries"] == 0
    assert sqlite_project.run_cli_json("audit")[0]["command"] == "prune"


def test_pruning_a_run_retained_by_an_unknown_again_writes_nothing(project, monkeypatch):
    project.relay.on_data = {"s2@acme.test": ACCEPT_AND_DISCONNECT}.get
    project.configure(smtp={"connections": 1})
    send_report(project)
    prune_after_days(project, 91)
    with project.open_context(timedelta(days=91)) as context:
        [run] = (batch := plan_pruning(context)[RetentionStage.CONTENT]).runs
        monkeypatch.setattr(context.ledger, "write", None)
        assert list(prune_run(context.ledger, run, batch.stage, batch.cutoff)) == []


def test_early_partial_replay_retains_content_of_other_subscribers(sqlite_project):
    sqlite_project.configure(retention={"content": "1h"})
    sqlite_project.add_sellers(2)
    sqlite_project.run_scheduler_once(f"{REPORT_DATE} 12:00")
    with (
        sqlite_project.open_context("2025-11-04 01:00") as context,
        plan_replay(context, "shipments", parse_selection(REPORT_DATE), options=ReplayOptions(subscriber="1")) as plan,
    ):
        apply_replay(context, plan, Actor("test"))
    sqlite_project.run_worker_once("2025-11-04 01:01")
    with sqlite_project.open_context("2025-11-04 06:00") as context:
        apply_pruning(context, plan_pruning(context))
    sqlite_project.run_once("2025-11-04 07:01")
    assert sqlite_project.get_state_counts() == {"sent": 2}


def test_event_payload_retention_starts_when_its_run_ends(project):
    project.add_sellers(1)
    configure_event_report(project, delay="100d")
    emit_to_project(
        project, build_shipment_event("a"), build_shipment_event("unheard", kind="other", send_at="2100-01-01T00:00Z")
    )
    project.run_once(timedelta(days=101))

    def list_retained_event_ids(days):
        prune_after_days(project, days)
        with project.open_context() as context:
            return [event.external_id for event in context.ledger.read(fetch_events) if event.payload]

    assert (list_retained_event_ids(102), list_retained_event_ids(192)) == (["unheard", "a"], ["unheard"])


def test_correction_pruning_keeps_the_delivery_that_replaces_an_old_unknown(project):
    project.relay.on_data = {"s2@acme.test": ACCEPT_AND_DISCONNECT}.get
    project.configure(smtp={"connections": 1})
    send_report(project)
    project.relay.on_data = lambda address: None
    project.add_shipments(("acme", 1, "late item", f"{REPORT_DATE} 13:00:00"))
    assert project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")["newly_queued"] == 1
    project.run_worker_once()
    assert prune_after_days(project, 731)["deliveries"] == 2
    project.run_cli_json("resolve", "--all", "--as", "unsent", "--yes")
    project.run_worker_once()
    assert "[acme-2-" in project.relay.get_mails_to("s2@acme.test")[1].text
    assert prune_after_days(project, 731)["deliveries"] == 0
