"""Resolving `unknown` deliveries."""

import pytest

from ledger.deliveries.queries import list_run_deliveries
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.models import DeliveryState
from ledger.runs.store import fetch_runs
from tests.support.project import REPORT_DATE


def create_unknown(project):
    """Send the period to two sellers, mark the first one's delivery as unknown, and return its key."""
    project.add_sellers(2)
    project.replay_period()
    project.run_worker_once()
    with project.open_context() as context:
        [run] = context.ledger.read(fetch_runs)
        [delivery] = context.ledger.read(list_run_deliveries, run.id, subscriber="1")
        transition = StateTransition(
            delivery_id=delivery.id, expected_state=delivery.state, state=DeliveryState.UNKNOWN
        )
        context.ledger.write(apply_transitions, [transition], None)
    return delivery.key.hex()


@pytest.mark.parametrize(
    ("resolution", "expected_counts"), [("sent", {"sent": 2}), ("unsent", {"sent": 1, "queued": 1})]
)
def test_unknown_is_requeued_only_if_resolved_as_unsent(sqlite_project, resolution, expected_counts):
    key = create_unknown(sqlite_project)
    assert sqlite_project.run_cli_json("resolve", key, "--as", resolution, "--yes")["resolved"] == 1
    assert sqlite_project.get_state_counts() == expected_counts


def test_unsent_unknown_of_superseded_edition_queues_skipped_correction(sqlite_project):
    create_unknown(sqlite_project)
    sqlite_project.execute_sql("UPDATE shipments SET item = 'fixed' WHERE seller_id = 2")
    sqlite_project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")
    assert sqlite_project.run_cli_json("resolve", "--all", "--as", "unsent", "--yes")["resolved"] == 1
    counts_by_edition = {run["edition"]: run["counts"] for run in sqlite_project.list_runs()}
    assert counts_by_edition == {1: {"sent": 1, "cancelled": 1}, 2: {"queued": 2}}
