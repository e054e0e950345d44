"""Migrating a stored ledger of each format, and migrating concurrently."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

import migrations
from ledger.db.connection import Ledger
from ledger.db.schema import migrate_ledger
from tests.formats.generate_fixtures import FIXTURE_DIRECTORY, NEXT_REPORT_DATE
from tests.support.backups import load_sql_script
from tests.support.project import REPORT_DATE, ProjectFixture, wait_until


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.param


@pytest.fixture
def empty_url(request, database, tmp_path):
    if database == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    cluster = request.getfixturevalue("cluster")
    return cluster.get_url(cluster.create_database())


def migrate_concurrently(url):
    def migrate_once(_):
        with Ledger(url) as ledger:
            return migrate_ledger(ledger)

    with ThreadPoolExecutor(4) as executor:
        return list(executor.map(migrate_once, range(4)))


@pytest.mark.parametrize("revision", migrations.FORMATS)
def test_ledger_of_every_format_migrates_with_its_data(revision, database, empty_url, tmp_path, relay):
    load_sql_script(empty_url, (FIXTURE_DIRECTORY / f"{revision}.{database}.sql").read_text())
    project = ProjectFixture(tmp_path / "project", empty_url, relay)
    assert project.run_cli("migrate").exit_code == 0
    assert project.run_cli_json("recover", "--nothing-lost", "--yes")["noticed"]
    project.run_worker_once()
    assert {run["period"]: run["counts"] for run in project.list_runs()} == {
        REPORT_DATE: {"sent": 1, "rejected": 1, "unknown": 1},
        NEXT_REPORT_DATE: {"sent": 2, "skipped": 1},
    }
    assert relay.get_mails_to("s1@acme.test")[0].text.strip() == f"Hello Seller 1: [acme-1-{NEXT_REPORT_DATE}]"
    assert "No such user" in project.lookup_delivery("s2@acme.test", "--period", REPORT_DATE)["attempts"][0]["reply"]
    assert [token["name"] for token in project.run_cli_json("token", "list")] == ["ana"]


def test_upgrade_preserves_view_columns_and_rows(database, empty_url):
    def read_views(transaction):
        return {
            view_name: [dict(row) for row in transaction.execute(text(f"SELECT * FROM {view_name}")).mappings()]
            for view_name in ("report_runs", "report_deliveries", "report_attempts")
        }

    load_sql_script(empty_url, (FIXTURE_DIRECTORY / f"0001.{database}.sql").read_text())
    with Ledger(empty_url) as ledger:
        expected = ledger.read(read_views)
        assert all(expected.values())
        assert migrate_ledger(ledger) == "0001"
        assert ledger.read(read_views) == expected


def test_concurrent_migrations_create_ledger_exactly_once(empty_url):
    assert migrate_concurrently(empty_url).count(None) == 1


def test_migrate_does_not_disturb_running_worker(project):
    project.add_sellers(40)
    project.replay_period()
    with ThreadPoolExecutor(1) as executor:
        worker_future = executor.submit(project.run_worker_once)
        wait_until(lambda: migrate_concurrently(project.ledger_url) and worker_future.done())
        worker_future.result()
    assert project.get_state_counts() == {"sent": 40} and len(project.relay.mails) == 40


def test_preview_works_before_migration_and_leaves_the_format(database, empty_url, tmp_path, relay):
    load_sql_script(empty_url, (FIXTURE_DIRECTORY / f"0001.{database}.sql").read_text())
    project = ProjectFixture(tmp_path / "project", empty_url, relay)
    project.add_sellers(1)

    result = project.run_cli("preview", "shipments", "--period", REPORT_DATE, "--out", tmp_path / "preview")
    assert result.exit_code == 0, result.stderr
    [text_file] = tmp_path.glob("preview/*/mail.txt")
    assert f"[acme-1-{REPORT_DATE}]" in text_file.read_text()
    assert "Stop every service" in project.run_cli("health").stderr
    assert f"from format 0001 to {migrations.FORMATS[-1]}" in project.run_cli("migrate").stdout
    assert "is up to date" in project.run_cli("migrate").stdout
