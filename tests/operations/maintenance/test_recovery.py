"""Detecting and recovering a ledger that was restored from a backup."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import func, select, update

from core.errors import InvalidRequestError, LedgerRestoredError
from ledger.admin.audit_log import Actor
from ledger.db.restore_detection import mark_ledger_authoritative
from ledger.db.schema import open_ledger
from ledger.events.feed import FeedOffset, update_consumer_offset
from ledger.evidence.store import store_evidence
from ledger.models import EvidenceRecord, EvidenceType
from ledger.tables import consumers, history
from operations.maintenance.recovery import apply_recovery, plan_recovery
from tests.support import postgres
from tests.support.backups import clone_database, get_sqlite_file
from tests.support.project import REPORT_DATE, ProjectFixture, format_toml, parse_utc, wait_until

REPORT_DATES = (REPORT_DATE, "2025-11-04", "2025-11-05")


def get_period_states(project):
    return {run["period"]: run["counts"] or run["state"] for run in project.list_runs()}


def recover_ledger(project, now, until=None):
    with project.open_context(now) as context:
        return apply_recovery(context, plan_recovery(context, until and parse_utc(until)), Actor("test"))


def restore_stale_backup(project, request):
    """Back up with day 1's mail queued, send days 1 and 2, and switch the project to the backup. Return its URL."""
    project.add_sellers(2, days=REPORT_DATES)
    project.run_scheduler_once(f"{REPORT_DATE} 12:00")
    project.run_scheduler_once("2025-11-04 07:30")
    backup_url = clone_database(project.ledger_url, request)
    project.run_once("2025-11-05 07:30")
    project.configure(ledger=backup_url)
    assert len(project.relay.mails) == 4
    return backup_url


def test_restored_ledger_is_held_and_recovery_sends_no_duplicates(project, request):
    backup_url = restore_stale_backup(project, request)
    with open_ledger(backup_url, guard_writes=True) as ledger, pytest.raises(LedgerRestoredError):
        ledger.write(mark_ledger_authoritative)
    assert project.run_cli("migrate").exit_code == 0
    project.run_worker_once()
    result = project.run_cli("run", "--once")
    assert result.exit_code == 1 and "reportfan recover" in result.stderr
    assert project.run_cli("replay", "shipments", "--period", REPORT_DATES[1], "--yes").exit_code == 1
    assert project.run_cli_json("health")["findings"][0]["kind"] == "restored"
    assert get_period_states(project) == {REPORT_DATE: {"queued": 2}}

    assert recover_ledger(project, "2025-11-06 08:00", until="2025-11-05 09:00").unknown == 4
    project.run_once("2025-11-06 08:10")
    assert get_period_states(project) == dict(
        zip(REPORT_DATES, [{"unknown": 2}, {"unknown": 2}, {"sent": 2}], strict=True)
    )
    assert len({mail.key for mail in project.relay.mails}) == len(project.relay.mails) == 6


def test_relay_evidence_resolves_unknowns_created_by_recovery(sqlite_project, request):
    restore_stale_backup(sqlite_project, request)
    recover_ledger(sqlite_project, "2025-11-05 09:00")
    evidence_records = [
        EvidenceRecord(event=EvidenceType.ACCEPTED, key=bytes.fromhex(mail.key), source="log")
        for mail in sqlite_project.relay.mails
    ]
    with sqlite_project.open_context() as context:
        store_evidence(context.ledger, evidence_records)
    assert get_period_states(sqlite_project) == {REPORT_DATE: {"sent": 2}, "2025-11-04": {"sent": 2}}


def test_run_that_cannot_be_read_during_recovery_is_held(sqlite_project, request):
    restore_stale_backup(sqlite_project, request)
    sqlite_project.execute_sql("ALTER TABLE shipments RENAME TO renamed")
    assert recover_ledger(sqlite_project, "2025-11-05 09:00").held == 1
    sqlite_project.execute_sql("ALTER TABLE renamed RENAME TO shipments")
    sqlite_project.run_once("2025-11-05 12:00")
    assert get_period_states(sqlite_project) == {REPORT_DATE: {"unknown": 2}, "2025-11-04": "held"}


@pytest.mark.slow
def test_service_resumes_when_the_hold_is_lifted(sqlite_project, request):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    sqlite_project.configure(ledger=clone_database(sqlite_project.ledger_url, request))
    service = sqlite_project.spawn_cli("run", "--role", "scheduler", "--role", "worker")
    wait_until(lambda: "ledger held" in service.output())
    assert not sqlite_project.relay.mails
    sqlite_project.run_cli_json("recover", "--nothing-lost", "--yes")
    wait_until(lambda: len(sqlite_project.relay.mails) == 2)


def test_backup_of_a_recovered_ledger_is_detected(sqlite_project, request):
    sqlite_project.configure(ledger=(first_backup_url := clone_database(sqlite_project.ledger_url, request)))
    assert sqlite_project.run_cli_json("recover", "--yes")["applied"]
    sqlite_project.configure(ledger=clone_database(first_backup_url, request))
    assert sqlite_project.run_cli_json("recover")["noticed"]


def test_nothing_lost_option_lifts_the_hold_caused_by_vacuum(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    assert sqlite_project.run_cli("recover", "--nothing-lost", "--yes").exit_code == 2
    assert "offset" in sqlite_project.run_cli("recover", "--until", "yesterday").stderr
    with closing(sqlite3.connect(get_sqlite_file(sqlite_project.ledger_url))) as connection:
        connection.execute("VACUUM")
    assert sqlite_project.run_cli_json("recover", "--nothing-lost", "--yes")["noticed"]
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"sent": 2}


def test_feed_order_survives_restore_into_a_cluster_with_lower_transaction_ids(postgres_project, request):
    project = postgres_project
    project.add_sellers(1, days=REPORT_DATES)
    project.replay_period()
    project.run_worker_once()
    with project.open_context() as context:
        context.ledger.write(
            lambda transaction: transaction.execute(update(history).values(transaction_id=10**12 + history.c.position))
        )
        context.ledger.write(update_consumer_offset, "reader", FeedOffset(10**12 + 2, 2))
    project.configure(ledger=clone_database(project.ledger_url, request))
    project.run_cli_json("recover", "--nothing-lost", "--yes")
    project.replay_period(period=REPORT_DATES[1])
    with project.open_context() as context:
        feed_order_query = select(history.c.position).order_by(history.c.transaction_id, history.c.position)
        positions = context.ledger.read(lambda transaction: transaction.execute(feed_order_query).scalars().all())
        assert positions == sorted(positions)
        assert context.ledger.read(lambda transaction: transaction.execute(select(consumers)).one())[1:3] == (0, 2)


@pytest.mark.slow
def test_standby_promotion_holds_an_open_ledger(cluster, tmp_path, relay):
    with postgres.run_postgres_cluster(fsync="off") as dedicated_cluster:
        project = ProjectFixture(tmp_path, dedicated_cluster.get_url("postgres"), relay)
        project.run_cli("migrate")
        project.add_sellers(1)
        project.replay_period()
        with open_ledger(project.ledger_url, guard_writes=True) as ledger:
            ledger.write(lambda transaction: transaction.execute(select(func.count())))
            dedicated_cluster.run_program("pg_ctl", "stop", "-w", "-D", "data")
            ledger.close()
            (dedicated_cluster.directory / "data/standby.signal").touch()
            dedicated_cluster.start()
            dedicated_cluster.run_program("pg_ctl", "promote", "-w", "-D", "data")
            with pytest.raises(LedgerRestoredError):
                ledger.write(lambda transaction: transaction.execute(select(func.count())))
        project.run_worker_once()
        assert not relay.mails


@pytest.mark.parametrize("copy_method", ["overwrite file", "copy file", "copy directory"])
def test_copied_sqlite_file_is_held(sqlite_project, tmp_path, copy_method):
    ledger_file, backup_directory = Path(get_sqlite_file(sqlite_project.ledger_url)), tmp_path / "backup"
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    backup_directory.mkdir()
    for path in tmp_path.glob("*ledger.db*") if copy_method == "copy directory" else [ledger_file]:
        shutil.copy2(path, backup_directory)
    sqlite_project.run_worker_once()
    if copy_method == "overwrite file":
        shutil.copy(backup_directory / ledger_file.name, ledger_file)
    else:
        sqlite_project.configure(ledger=f"sqlite:///{backup_directory / ledger_file.name}")
    assert sqlite_project.run_cli("migrate").exit_code == 0
    sqlite_project.run_worker_once()
    assert [finding["kind"] for finding in sqlite_project.run_cli_json("health")["findings"]][:1] == ["restored"]
    assert sqlite_project.run_cli_json("recover", "--yes")["unknown"] == 2
    sqlite_project.run_once()
    assert len(sqlite_project.relay.mails) == 2 and not sqlite_project.run_cli_json("recover")["noticed"]


def test_renaming_the_sqlite_directory_does_not_hold_the_ledger(sqlite_project, tmp_path):
    (tmp_path / "before").mkdir()
    sqlite_project.configure(ledger=f"sqlite:///{tmp_path}/before/ledger.db")
    sqlite_project.run_cli("migrate")
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    (tmp_path / "before").rename(tmp_path / "after")
    sqlite_project.configure(ledger=f"sqlite:///{tmp_path}/after/ledger.db")
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"sent": 2}


def test_until_before_the_backup_time_is_rejected(project, request):
    restore_stale_backup(project, request)
    result = project.run_cli("recover", "--until", f"{REPORT_DATE}T07:00Z", "--yes")
    assert result.exit_code == 2 and "2025-11-04 07:30" in result.stderr


def test_interrupted_recovery_can_be_repeated(project, request, monkeypatch):
    restore_stale_backup(project, request)
    with monkeypatch.context() as patch:
        patch.setattr("operations.maintenance.recovery.mark_deliveries_unknown", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            recover_ledger(project, "2025-11-06 08:00", until="2025-11-05 09:00")
    assert recover_ledger(project, "2025-11-06 08:05", until="2025-11-05 09:00").unknown == 4


def test_invalid_report_blocks_recovery_until_it_is_fixed(sqlite_project, request):
    restore_stale_backup(sqlite_project, request)
    sqlite_project.write_file("reports/shipments/report.toml", "every = ")
    with pytest.raises(InvalidRequestError, match="shipments"):
        recover_ledger(sqlite_project, "2025-11-05 09:00")
    sqlite_project.configure_report()
    assert recover_ledger(sqlite_project, "2025-11-05 09:10").unknown == 4


def test_recovery_marks_subscribers_skipped_by_a_partial_replay_unknown(project, request):
    project.add_sellers(3)
    project.replay_period("--subscriber", "1")
    project.run_worker_once()
    backup_url = clone_database(project.ledger_url, request)
    project.replay_period()
    project.run_worker_once()
    project.configure(ledger=backup_url)
    assert [run["deliveries"] for run in project.run_cli_json("recover", "--yes")["runs"]] == [2]
    assert project.replay_period()["newly_queued"] == 0
    assert project.get_state_counts() == {"sent": 1, "unknown": 2}


def test_database_created_from_the_ledger_as_a_template_is_held(postgres_project, cluster):
    postgres_project.add_sellers(1)
    postgres_project.replay_period()
    postgres_project.configure(
        ledger=cluster.get_url(cluster.create_database(postgres_project.ledger_url.rpartition("/")[2]))
    )
    postgres_project.run_worker_once()
    assert not postgres_project.relay.mails and postgres_project.run_cli_json("recover")["noticed"]


def test_plan_names_the_events_that_have_no_run_yet(sqlite_project):
    sqlite_project.add_sellers(1)
    query = {"query": "sellers.sql", "owner": "id"}
    sqlite_project.write_file("reports/update/sellers.sql", "SELECT tenant, id, id AS owner, email FROM sellers")
    sqlite_project.write_file(
        "reports/update/report.toml",
        f'event = "changed"\nsubject = "Update"\nsubscribers = "sellers.sql"\ndata.sellers = {format_toml(query)}',
    )
    assert sqlite_project.run_cli("emit", "changed", "--tenant", "acme", "--id", "1").exit_code == 0

    result = sqlite_project.run_cli("recover", "--yes")

    assert "the mail that is due for 1 event without a run" in result.stdout
    assert "1 delivery became unknown" in result.stdout
