"""The index of names and addresses: what it finds, when it is written, and what removes data from it."""

from datetime import timedelta
from threading import Event

import pytest
from sqlalchemy import select

from ledger.maintenance.transfer import count_table_rows
from ledger.subscribers.directory import select_backlog
from ledger.tables import directory_entries, directory_terms
from operations.lookup.directory import run_indexing_loop
from operations.lookup.search import look_up_delivery_statuses
from operations.maintenance.retention import apply_pruning, plan_pruning
from tests.formats.generate_fixtures import FIXTURE_DIRECTORY
from tests.operations.lookup.helpers import index_backlog, send_period, update_seller
from tests.support.backups import load_sql_script
from tests.support.project import REPORT_DATE, ProjectFixture, wait_until
from tests.support.schedules import record_continuous_operation

NEXT_DAY = "2025-11-04"


@pytest.fixture(autouse=True)
def disable_other_searches(monkeypatch):
    """Leave the index as the only way to find a name."""
    monkeypatch.setattr("operations.lookup.directory._MAX_UNINDEXED_SEARCH_COUNT", 0)
    monkeypatch.setattr("operations.lookup.audiences._MAX_MATCH_COUNT", 0)


def send_to_named_sellers(project):
    project.add_sellers(3, days=(REPORT_DATE, NEXT_DAY))
    update_seller(project, 1, name="Blue Bikes", email="ana@bikes.test")
    update_seller(project, 2, name="Blue Café")
    send_period(project, REPORT_DATE)
    index_backlog(project)


def dump_directory(project):
    with project.open_context() as context:
        queries = (select(directory_entries), select(directory_terms))
        return context.ledger.read(lambda transaction: [sorted(transaction.execute(query)) for query in queries])


def prune_after_days(project, days):
    with project.open_context(timedelta(days=days)) as context:
        record_continuous_operation(context)
        apply_pruning(context, plan_pruning(context))
    index_backlog(project)


def test_name_or_part_of_an_address_finds_the_subscriber_or_candidates(project):
    send_to_named_sellers(project)
    for query, expected_id in {"blue bik": "1", "ana@bi": "1", "CAFE": "2", "Seller 3": "3"}.items():
        status = project.lookup_delivery(query)
        assert (status["subscriber"], status["state"]) == (expected_id, "sent")
    assert [item["name"] for item in project.lookup_delivery("blue")["candidates"]] == ["Blue Café", "Blue Bikes"]
    assert project.lookup_delivery("green")["reason"] == "no such subscriber"


def test_part_of_an_address_may_start_inside_a_word(sqlite_project):
    project = sqlite_project
    project.add_sellers(2)
    update_seller(project, 1, email="info@bluebikeshop.test")
    update_seller(project, 2, email="ana@shop.test")
    send_period(project, REPORT_DATE)
    index_backlog(project)
    for query in ("bikeshop", "ikes", "eshop.te", "fo@blue"):
        assert project.lookup_delivery(query)["subscriber"] == "1"
    assert {item["subscriber"] for item in project.lookup_delivery("shop.test")["candidates"]} == {"1", "2"}


def test_unindexed_deliveries_are_searched_up_to_a_limit(sqlite_project, monkeypatch):
    sqlite_project.add_sellers(30)
    sqlite_project.replay_period()
    monkeypatch.setattr("operations.lookup.directory._MAX_UNINDEXED_SEARCH_COUNT", 20)
    assert sqlite_project.lookup_delivery("Seller 10")["subscriber"] == "10"
    assert "Not every" in sqlite_project.lookup_delivery("Seller 9")["next_step"]


def test_only_a_changed_subscriber_is_written(project, monkeypatch):
    monkeypatch.setattr("operations.lookup.directory._BATCH_SIZE", 2)
    monkeypatch.setattr("operations.lookup.directory._DELIVERIES_PER_RANGE", 1)
    send_to_named_sellers(project)
    old_entries, _ = dump_directory(project)
    update_seller(project, 2, name="Red Café")
    send_period(project, NEXT_DAY)
    index_backlog(project)
    assert len(old_entries) == 3
    assert [entry.name for entry in set(dump_directory(project)[0]).symmetric_difference(old_entries)] == ["Red Café"]


def test_search_is_limited_to_the_given_tenants_and_follows_a_rename(project):
    project.set_tenants(acme="UTC", beta="UTC")
    send_to_named_sellers(project)
    with project.open_context() as context:
        [status] = look_up_delivery_statuses(context, "blue", tenants=["beta"]).statuses
    assert (status.reason, status.candidates) == ("no such subscriber", [])
    project.set_tenants(bolt="UTC", beta="UTC")
    project.run_cli_json("rename", "tenant", "acme", "bolt", "--yes")
    assert project.lookup_delivery("bikes", "--tenant", "bolt", "--period", REPORT_DATE)["state"] == "sent"


def test_erasure_removes_the_person_also_from_the_names_of_others(project):
    send_to_named_sellers(project)
    update_seller(project, 3, name="Care of ana@bikes.test")
    send_period(project, NEXT_DAY)
    index_backlog(project)
    project.run_cli_json("erase", "ana@bikes.test", "--yes")
    assert "bikes" not in str(dump_directory(project)).lower()
    index_backlog(project)
    assert "bikes" not in str(dump_directory(project)).lower()
    assert project.lookup_delivery("care of", "--period", NEXT_DAY)["subscriber"] == "3"


def test_name_is_pruned_with_the_content_and_address_with_the_history(project):
    send_to_named_sellers(project)
    prune_after_days(project, 91)
    assert "blue" not in str(dump_directory(project)).lower()
    assert project.lookup_delivery("ana@bi", "--period", REPORT_DATE)["state"] == "sent"
    prune_after_days(project, 731)
    assert dump_directory(project) == [[], []]


def test_pruning_keeps_a_subscriber_who_has_a_later_mail(project):
    project.add_sellers(1, days=(REPORT_DATE, "2026-02-01"))
    update_seller(project, 1, name="Blue Bikes")
    for timestamp in ("2025-11-03T12:00", "2025-11-04T08:00", "2026-02-02T08:00"):
        project.run_once(timestamp)
        index_backlog(project)
    with project.open_context("2026-02-10T08:00") as context:
        record_continuous_operation(context)
        plan = plan_pruning(context)
        apply_pruning(context, plan)
    index_backlog(project)
    assert any(batch.runs for batch in plan.values())
    assert project.lookup_delivery("blue", "--period", REPORT_DATE)["state"] == "sent"


@pytest.mark.slow
def test_moved_ledger_keeps_its_index(sqlite_project, cluster):
    send_to_named_sellers(sqlite_project)
    target_url = cluster.get_url(cluster.create_database())
    sqlite_project.run_cli_json("move", target_url, "--yes")
    sqlite_project.configure(ledger=target_url)
    assert sqlite_project.lookup_delivery("bikes")["subscriber"] == "1"


def test_single_pass_indexes_the_existing_backlog(sqlite_project):
    sqlite_project.add_sellers(2)
    send_period(sqlite_project, REPORT_DATE)
    with sqlite_project.open_context() as context:
        run_indexing_loop(context.ledger, Event(), once=True)
        row_counts = context.ledger.read(count_table_rows)
    assert (row_counts["directory_entries"], row_counts["directory_backlog"]) == (2, 0)


def test_single_pass_leaves_replayed_mail_to_the_next_pass(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    with sqlite_project.open_context() as context:
        run_indexing_loop(context.ledger, Event(), once=True)
        row_counts = context.ledger.read(count_table_rows)
    assert (row_counts["directory_entries"], row_counts["directory_backlog"]) == (0, 1)


@pytest.mark.slow
def test_service_indexes_in_the_background(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    sqlite_project.spawn_cli("run", "--role", "scheduler")
    with sqlite_project.open_context() as context:
        wait_until(lambda: not context.ledger.read(select_backlog, 1))
    assert sqlite_project.lookup_delivery("Seller 2", "--period", REPORT_DATE)["subscriber"] == "2"


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_ledger_of_format_1_is_indexed_after_its_upgrade(request, database, tmp_path, relay):
    empty_url = f"sqlite:///{tmp_path}/ledger.db"
    if database == "postgres":
        cluster = request.getfixturevalue("cluster")
        empty_url = cluster.get_url(cluster.create_database())
    load_sql_script(empty_url, (FIXTURE_DIRECTORY / f"0001.{database}.sql").read_text())
    project = ProjectFixture(tmp_path / "project", empty_url, relay)
    assert project.run_cli("migrate").exit_code == 0
    project.run_cli_json("recover", "--nothing-lost", "--yes")
    index_backlog(project)
    status = project.lookup_delivery("seller 1", "--period", REPORT_DATE)
    assert (status["name"], status["state"]) == ("Seller 1", "sent")
