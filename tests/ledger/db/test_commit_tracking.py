"""A host notices a ledger that went back in time, even if the database shows no sign of a restore."""

import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import delete, select, update

from core.errors import LedgerRestoredError
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.db import commit_records, commit_tracking
from ledger.db.commit_records import CommitRecord, CommitRecordStore
from ledger.db.connection import Ledger
from ledger.db.restore_detection import get_block_reason
from ledger.db.schema import open_ledger
from ledger.tables import commit_counters, identity
from operations.maintenance.retention import apply_pruning, plan_pruning
from tests.formats.test_release_upgrade import restore_identity, write_marker_file
from tests.support import postgres
from tests.support.backups import clone_database, load_sql_script
from tests.support.project import REPOSITORY_ROOT, ProjectFixture

TOUCH_IDENTITY = update(identity).values(id=identity.c.id).returning(identity.c.id)


def commit_statement(ledger):
    return asyncio.run(ledger.write_statement(TOUCH_IDENTITY))


def commit_change(ledger):
    ledger.write(insert_audit_entry, Actor("test"), "test", "a change")


def get_counts(ledger):
    return ledger.read(lambda transaction: transaction.fetch_dict(select(commit_counters)))


@contextmanager
def lose_commits(url):
    """Reset the counters to their values before the block, as a restore does."""

    def restore_counts(transaction):
        transaction.execute(delete(commit_counters))
        transaction.bulk_insert(commit_counters, ["id", "commit_count"], counts.items())

    with Ledger(url) as untracked_ledger:
        counts = get_counts(untracked_ledger)
        yield
        untracked_ledger.write(restore_counts)


def copy_directory_in_place(source, target):
    """Keep the inodes of `target`, as the rollback of a disk snapshot does."""
    for path in target.iterdir():
        if not (source / path.name).exists():
            path.unlink()
    shutil.copytree(source, target, dirs_exist_ok=True)


def assert_held_until_recovered(project):
    project.run_worker_once()
    assert len(project.relay.mails) == 2
    finding = project.run_cli_json("health")["findings"][0]
    assert finding["kind"] == "restored" and "gone back in time" in finding["message"]
    assert project.run_cli_json("recover", "--yes")["unknown"] == 2
    project.run_once()
    assert len(project.relay.mails) == 2 and not project.run_cli_json("recover")["noticed"]


@pytest.mark.parametrize("is_home_the_ledger_directory", [False, True])
@pytest.mark.slow
def test_sqlite_directory_put_back_with_its_marker_file_is_held(
    tmp_path, relay, monkeypatch, is_home_the_ledger_directory
):
    (ledger_directory := tmp_path / "ledger").mkdir()
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(ledger_directory if is_home_the_ledger_directory else tmp_path / "home"))
    monkeypatch.setattr(commit_records, "_PERSISTENT_TEMPORARY_DIRECTORY", tmp_path / "var_tmp")
    project = ProjectFixture(tmp_path / "project", f"sqlite:///{ledger_directory}/ledger.db", relay)
    project.run_cli("migrate")
    project.add_sellers(2)
    project.replay_period()
    shutil.copytree(ledger_directory, tmp_path / "snapshot")
    project.run_worker_once()
    for _ in range(2):  # the same snapshot is noticed again after a recovery
        copy_directory_in_place(tmp_path / "snapshot", ledger_directory)
        assert_held_until_recovered(project)


def test_snapshot_from_before_an_upgrade_is_held_after_the_next_upgrade(tmp_path, relay):
    (ledger_directory := tmp_path / "ledger").mkdir()
    project = ProjectFixture(tmp_path / "project", f"sqlite:///{ledger_directory}/ledger.db", relay)
    load_sql_script(project.ledger_url, (REPOSITORY_ROOT / "tests/formats/0001.sqlite.sql").read_text())
    restore_identity(project)
    write_marker_file(project)
    shutil.copytree(ledger_directory, tmp_path / "snapshot")
    for is_restored in (False, True):
        assert project.run_cli("migrate").exit_code == 0
        assert project.run_cli_json("recover")["noticed"] == is_restored
        with open_ledger(project.ledger_url) as ledger:
            commit_change(ledger)
        copy_directory_in_place(tmp_path / "snapshot", ledger_directory)


@pytest.mark.slow
def test_crash_is_not_held_but_a_base_backup_that_is_simply_started_is(cluster, tmp_path, relay):
    with postgres.run_postgres_cluster(fsync="off") as server:
        project = ProjectFixture(tmp_path, server.get_url("postgres"), relay)
        project.run_cli("migrate")
        project.add_sellers(2)
        project.replay_period()
        server.run_program("pg_basebackup", "-d", project.ledger_url, "-D", "backup", "-c", "fast", "--no-sync")
        server.stop()
        server.start()
        project.run_worker_once()
        assert project.get_state_counts() == {"sent": 2}

        server.stop()
        shutil.rmtree(server.directory / "data")
        (server.directory / "backup").rename(server.directory / "data")
        server.start()
        assert_held_until_recovered(project)


def test_running_process_without_a_state_directory_refuses_its_next_write(ledger_url, monkeypatch, caplog):
    monkeypatch.setattr(commit_records, "_iter_state_directories", lambda _: [Path(os.devnull) / "state"])
    with open_ledger(ledger_url, guard_writes=True) as ledger:
        commit_change(ledger)
        with lose_commits(ledger_url):
            commit_change(ledger)
        with pytest.raises(LedgerRestoredError, match="gone back in time"):
            commit_change(ledger)
    assert "XDG_STATE_HOME" in caplog.records[0].reason


def test_loss_of_a_single_group_commit_refuses_the_next_one(ledger, ledger_url):
    assert commit_statement(ledger)
    with lose_commits(ledger_url):
        assert commit_statement(ledger)
    assert commit_statement(ledger) == []
    assert "gone back in time" in ledger.read(get_block_reason)


def test_group_commit_takes_one_round_trip(postgres_url, tmp_path):
    with open_ledger(postgres_url) as ledger, (tmp_path / "trace").open("w") as trace_file:
        commit_statement(ledger)
        [session] = ledger.dialect._idle_sessions
        client = session._pgconn
        client.trace(trace_file.fileno())
        assert commit_statement(ledger)
        client.untrace()
    assert (tmp_path / "trace").read_text().count("ReadyForQuery") == 1


def test_recovery_on_another_host_voids_the_records_of_a_running_process(project, monkeypatch, tmp_path):
    with open_ledger(project.ledger_url) as ledger:
        with lose_commits(project.ledger_url):
            commit_change(ledger)
            commit_statement(ledger)
        with monkeypatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(tmp_path / "other_host"))
            assert project.run_cli_json("recover", "--yes")["applied"]
        commit_change(ledger)
        assert commit_statement(ledger) and not ledger.read(get_block_reason)

        with lose_commits(project.ledger_url):
            commit_change(ledger)
        assert ledger.hold_if_behind()


def test_restore_drill_on_the_same_host_does_not_hold_the_original(project, request):
    project.add_sellers(2)
    project.replay_period()
    project.configure(ledger=clone_database(project.ledger_url, request))
    assert project.run_cli("pause").exit_code == 0
    assert project.run_cli_json("recover", "--yes")["applied"]
    project.run_once()
    project.configure(ledger=project.ledger_url)
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 2}


def test_concurrent_writers_raise_no_alarm_and_restarts_add_no_counters(ledger_url):
    def write_repeatedly(ledger):
        for _ in range(10):
            commit_change(ledger)
            assert not ledger.hold_if_behind()

    for _ in range(2):
        with open_ledger(ledger_url) as first, open_ledger(ledger_url) as second, ThreadPoolExecutor(4) as pool:
            list(pool.map(write_repeatedly, [first, second] * 2))
            counts = get_counts(first)
    assert list(counts.values()) == [40, 40]


def test_transaction_that_changes_nothing_is_not_counted(ledger):
    ledger.write(lambda transaction: transaction.execute(delete(commit_counters)))
    assert get_counts(ledger) == {}


def prune_counters(project, monkeypatch, *days):
    """Prune as another host would, once on each of `days` from now."""
    monkeypatch.setattr(commit_tracking, "_MAX_COUNTER_COUNT", 0)
    for day in days:
        with Ledger(project.ledger_url, clock_shift=timedelta(days=day)) as other_host:
            other_host.write(commit_tracking.prune_commit_counters)


def test_pruned_idle_counter_raises_no_alarm_and_its_successor_is_tracked(project, ledger, monkeypatch):
    commit_change(ledger)
    prune_counters(project, monkeypatch, 0, 8)
    assert get_counts(ledger) == {} and not ledger.hold_if_behind()
    with lose_commits(project.ledger_url):
        commit_change(ledger)
        assert list(get_counts(ledger).values()) == [1] and not ledger.read(get_block_reason)
    assert ledger.hold_if_behind()


def test_pruning_keeps_an_active_counter(project, ledger, monkeypatch):
    for day in (0, 8):
        commit_change(ledger)
        prune_counters(project, monkeypatch, day)
    assert list(get_counts(ledger).values()) == [2]


def test_pruning_a_restored_ledger_on_another_host_does_not_hide_the_restore(project, ledger, monkeypatch, tmp_path):
    commit_change(ledger)
    with lose_commits(project.ledger_url):
        commit_change(ledger)
    with monkeypatch.context() as patch:
        patch.setattr(commit_tracking, "_MAX_COUNTER_COUNT", 0)
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "other_host"))
        with project.open_context() as context:
            apply_pruning(context, plan_pruning(context))
    assert ledger.hold_if_behind()


def test_damaged_record_is_ignored():
    record = CommitRecord(counter_id="a1", commit_count=199, generation=1, location=2)
    assert CommitRecord.decode_line(record.encode_line()) == record
    for line in (b"", b"\0" * 80, record.encode_line().replace(b"199", b"299")):
        assert CommitRecord.decode_line(line) is None


def test_state_directory_that_others_can_write_is_not_read():
    store = CommitRecordStore("ledger", None)
    file = store.acquire_file(generation=1, location=2)
    file.save_record(file.record)
    file.close()
    assert store.read_records() == [file.record]
    Path(os.environ["XDG_STATE_HOME"], "reportfan").chmod(0o777)
    assert store.read_records() == []
