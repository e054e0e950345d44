"""Moving a SQLite ledger to PostgreSQL."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from ledger import tables
from ledger.db.restore_detection import get_block_reason
from ledger.db.schema import open_ledger
from ledger.db.sequences import get_last_generated_id, set_last_generated_id
from ledger.queue.claims import FinalizationPolicy
from ledger.queue.workers import insert_worker
from tests.support.backups import get_sqlite_file
from tests.support.project import REPORT_DATE

NEXT_DATE = "2025-11-04"


@pytest.fixture
def target_url(cluster):
    return cluster.get_url(cluster.create_database())


def test_move_copies_every_table_and_resends_nothing(sqlite_project, target_url, monkeypatch):
    monkeypatch.setattr("ledger.maintenance.transfer._COPY_BATCH_SIZE", 5)
    sqlite_project.add_sellers(3, days=(REPORT_DATE, NEXT_DATE))
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    sqlite_project.replay_period(period=NEXT_DATE)
    with sqlite_project.open_context() as context:
        context.ledger.write(set_last_generated_id, tables.history, 5000)
    state_before_move = (
        sqlite_project.list_runs(),
        sqlite_project.lookup_delivery("s1@acme.test", "--period", REPORT_DATE),
    )
    assert sqlite_project.run_cli_json("move", target_url)["applied"] is False
    assert sqlite_project.run_cli_json("move", target_url, "--yes")["rows"]["deliveries"] == 6

    for command in (["run", "--once"], ["migrate"]):
        assert "has moved to postgresql://" in sqlite_project.run_cli(*command).stderr
    with (
        closing(sqlite3.connect(get_sqlite_file(sqlite_project.ledger_url))) as source_connection,
        pytest.raises(sqlite3.Error, match="sealed"),
    ):
        source_connection.execute("DELETE FROM queue")
    sqlite_project.configure(ledger=target_url)
    assert (
        sqlite_project.list_runs(),
        sqlite_project.lookup_delivery("s1@acme.test", "--period", REPORT_DATE),
    ) == state_before_move
    sqlite_project.replay_period(period=f"{REPORT_DATE}..2025-11-05")
    sqlite_project.run_worker_once()
    assert set(sqlite_project.relay.recipients.values()) == {2}
    with sqlite_project.open_context() as context:
        assert context.ledger.read(get_last_generated_id, tables.history) > 5000


def test_interrupted_move_leaves_one_authoritative_ledger_and_can_be_repeated(sqlite_project, target_url, monkeypatch):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    with monkeypatch.context() as patch:
        patch.setattr("ledger.maintenance.transfer._make_read_only", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            sqlite_project.run_cli("move", target_url, "--yes")
    with open_ledger(target_url) as target_ledger:
        assert target_ledger.read(get_block_reason)
    assert sqlite_project.run_cli_json("move", target_url, "--yes")["applied"]


def test_move_rejects_active_source_and_nonempty_target(sqlite_project, postgres_url):
    sqlite_project.add_sellers(1)
    sqlite_project.configure(ledger=postgres_url)
    sqlite_project.replay_period()
    sqlite_project.configure(ledger=sqlite_project.ledger_url)
    assert "already in use" in sqlite_project.run_cli("move", postgres_url, "--yes").stderr
    with sqlite_project.open_context() as context:
        context.ledger.write(insert_worker, "busy", timedelta(minutes=1), FinalizationPolicy())
    assert "Stop the service" in sqlite_project.run_cli("move", postgres_url, "--yes").stderr
