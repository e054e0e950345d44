"""Findings for rows that a subscriber did not get, each resolved by the command that it names."""

from datetime import timedelta

import pytest

from operations.monitoring.health import check_health
from reports.snapshot.reader import read_snapshot
from tests.support.project import REPORT_DATE, wait_until_equal
from tests.support.schedules import move_path

NOON = f"{REPORT_DATE} 12:00:00"
NEXT_DAY = "2025-11-04"
HOUR = timedelta(hours=1)
ROW_FINDING_KINDS = {"late_rows", "owner_mismatch"}


def send_period(project, period=REPORT_DATE):
    project.replay_period(period=period)
    project.run_worker_once()


def revise_period(project):
    summary = project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")
    project.run_worker_once()
    return summary


def get_findings(project, now=None):
    """Run a scheduler at `now` if it is given, and return the kind, period and count of each finding about rows."""
    if now:
        project.run_scheduler_once(now)
    with project.open_context(now) as context:
        findings = [finding for finding in check_health(context).findings if finding.kind in ROW_FINDING_KINDS]
    assert all("`reportfan revise`" in finding.message for finding in findings)
    return [(finding.kind, finding.period, finding.tenants["acme"]) for finding in findings]


def get_texts(project, seller_id):
    return [mail.text.rpartition(": ")[2] for mail in project.relay.get_mails_to(f"s{seller_id}@acme.test")]


def test_late_row_is_a_finding_by_default_until_revise_sends_it(project):
    project.add_sellers(3)
    project.execute_sql("DELETE FROM shipments WHERE seller_id = 2")
    send_period(project)
    project.execute_sql("DELETE FROM shipments WHERE seller_id = 3")  # the period's total stays the same
    project.add_shipments(("acme", 2, "late", NOON))
    assert get_findings(project, HOUR) == [("late_rows", REPORT_DATE, 1)]
    revise_period(project)
    assert (get_texts(project, 2), len(get_texts(project, 1))) == (["[late]"], 1)
    assert get_findings(project, 2 * HOUR) == []


def test_changed_removed_and_unsubscribed_rows_are_no_finding(sqlite_project):
    sqlite_project.add_sellers(2)
    send_period(sqlite_project)
    sqlite_project.execute_sql("UPDATE shipments SET item = 'changed'")
    sqlite_project.execute_sql("DELETE FROM shipments WHERE seller_id = 2")
    sqlite_project.add_shipments(("acme", 99, "nobody's", NOON))
    assert get_findings(sqlite_project, HOUR) == []


@pytest.mark.parametrize("dataset", [{"owner": "seller_id"}, {"shared": True}])
def test_each_dataset_is_counted_separately(sqlite_project, dataset):
    query = (sqlite_project.root / "reports/shipments/shipments.sql").read_text()
    sqlite_project.write_file("reports/shipments/refunds.sql", query.replace("FROM shipments", "FROM refunds"))
    sqlite_project.execute_sql("CREATE TABLE refunds AS SELECT * FROM shipments")
    sqlite_project.configure_report(data={"refunds": {"query": "refunds.sql", **dataset}})
    sqlite_project.add_sellers(1)
    send_period(sqlite_project)
    assert get_findings(sqlite_project, HOUR) == []
    sqlite_project.execute_sql("INSERT INTO refunds SELECT * FROM shipments")
    sqlite_project.execute_sql("DELETE FROM shipments")
    assert get_findings(sqlite_project, 5 * HOUR) == [("late_rows", REPORT_DATE, 1)]


def test_revise_resolves_finding_for_row_that_changes_no_mail(sqlite_project):
    sqlite_project.write_file("reports/shipments/body.txt", "Hello")
    sqlite_project.write_file("reports/shipments/body.html", "Hello")
    sqlite_project.add_sellers(1)
    send_period(sqlite_project)
    sqlite_project.add_shipments(("acme", 1, "late", NOON))
    assert get_findings(sqlite_project, HOUR)
    assert revise_period(sqlite_project)["newly_queued"] == 0
    assert get_findings(sqlite_project, 2 * HOUR) == []


@pytest.mark.parametrize(("late", "expected_read_count"), [(None, 4), ("0s", 0)])
def test_source_is_read_a_bounded_number_of_times(sqlite_project, monkeypatch, late, expected_read_count):
    sqlite_project.configure_report(every="quarter", on="last", data={"shipments": {"late": late}})
    sqlite_project.add_sellers(1)
    send_period(sqlite_project, "2025-Q4")
    read_periods = []

    def record_read(*arguments):
        read_periods.append(arguments[-1].label)
        return read_snapshot(*arguments)

    monkeypatch.setattr("scheduler.late_row_checks.read_snapshot", record_read)
    for hours in (0, 1, 2, 5, 6, 25, 26, 73, 74, 200):
        sqlite_project.run_scheduler_once(hours * HOUR)
    assert read_periods.count("2025-Q4") == expected_read_count


def test_last_check_is_repeated_if_the_source_fails(sqlite_project):
    sqlite_project.add_sellers(1)
    send_period(sqlite_project)
    sqlite_project.add_shipments(("acme", 1, "late", NOON))
    sqlite_project.execute_sql("ALTER TABLE shipments RENAME TO renamed")
    assert get_findings(sqlite_project, 73 * HOUR) == []
    sqlite_project.execute_sql("ALTER TABLE renamed RENAME TO shipments")
    assert get_findings(sqlite_project, 75 * HOUR) == [("late_rows", REPORT_DATE, 1)]


@pytest.mark.slow
def test_service_checks_for_late_rows(sqlite_project):
    sqlite_project.configure_report(data={"shipments": {"id": "item", "late": "1s"}})
    sqlite_project.add_sellers(1)
    send_period(sqlite_project)
    sqlite_project.add_shipments(("acme", 1, "late", NOON))
    sqlite_project.spawn_cli("run", "--role", "scheduler")
    wait_until_equal(lambda: get_findings(sqlite_project), [("late_rows", REPORT_DATE, 1)])


@pytest.mark.parametrize("ownership", [{}, {"owner": None, "shared": True}], ids=["owned", "shared"])
def test_late_row_that_own_template_omits_is_a_finding(project, ownership):
    items = "{% for row in NAME.shipments %}[{{ row.item }}]{% endfor %}"
    project.write_file("reports/shipments/body.txt", items.replace("NAME", "data") + items.replace("NAME", "late"))
    project.write_file("reports/shipments/body.de.txt", items.replace("NAME", "data"))
    query = "SELECT tenant, id, 1 AS owner, email, name, iif(id = 2, 'de', 'en') AS locale FROM sellers"
    project.write_file("reports/shipments/subscribers.sql", query)
    project.configure_report(data={"shipments": {"id": "item", **ownership}})
    project.add_sellers(2, days=())
    send_period(project)
    project.add_shipments(("acme", 1, "late", NOON))
    assert get_findings(project, HOUR) == []

    send_period(project, NEXT_DAY)
    assert get_texts(project, 1) == ["[late]"]
    assert get_texts(project, 2) == []
    assert get_findings(project) == [("late_rows", REPORT_DATE, 1)]
    revise_period(project)
    assert (get_texts(project, 2), get_findings(project)) == (["[late]"], [])


@pytest.mark.parametrize(
    ("subscriber_owner", "row_owner"),
    [
        ("ab", "AB"),
        ("ab", "ab  "),
        ("7", "007"),
        ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "A0EEBC999C0B4EF8BB6D6BB9BD380A11"),
    ],
)
@pytest.mark.parametrize("when_empty", ["skip", "send"])
def test_near_miss_owner_is_a_finding_and_never_empty(sqlite_project, subscriber_owner, row_owner, when_empty):
    sqlite_project.configure_report(when_empty=when_empty)
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', ?, 's2@acme.test', '')", [subscriber_owner])
    sqlite_project.add_shipments(("acme", row_owner, "near", NOON))
    send_period(sqlite_project)
    assert sqlite_project.relay.recipients == {"s1@acme.test": 1}
    assert "error on our side" in sqlite_project.lookup_delivery("s2@acme.test", "--period", REPORT_DATE)["answer"]
    assert sqlite_project.replay_period()["newly_queued"] == 0
    assert revise_period(sqlite_project)["runs"][0]["edition"] is None
    assert get_findings(sqlite_project) == [("owner_mismatch", REPORT_DATE, 1)]

    sqlite_project.execute_sql("UPDATE shipments SET seller_id = ? WHERE item = 'near'", [subscriber_owner])
    assert revise_period(sqlite_project)["newly_queued"] == 1
    assert (get_texts(sqlite_project, 2), get_findings(sqlite_project)) == (["[near]"], [])


def test_similar_owners_who_both_subscribe_are_no_finding(sqlite_project):
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', ?, 's1@acme.test', '')", ["ab"], ["AB"])
    sqlite_project.add_shipments(("acme", "AB", "item", NOON))
    send_period(sqlite_project)
    assert (sqlite_project.get_state_counts(), get_findings(sqlite_project)) == ({"sent": 1, "skipped": 1}, [])


def configure_aggregate_report(project, select_list, clauses, dataset):
    project.write_file(
        "reports/shipments/shipments.sql", f"SELECT tenant, seller_id, {select_list} FROM shipments WHERE {clauses}"
    )
    project.configure_report(data={"shipments": dataset})
    project.add_sellers(2)


@pytest.mark.parametrize(("dataset", "expected_count"), [({}, 1), ({"owner": None, "shared": True}, 2)])
def test_late_row_that_only_raises_a_count_is_a_finding(sqlite_project, dataset, expected_count):
    clauses = "updated_at >= :start AND updated_at < :end GROUP BY 1, 2"
    configure_aggregate_report(sqlite_project, "COUNT(*) AS item", clauses, dataset)
    send_period(sqlite_project)
    assert get_findings(sqlite_project, HOUR) == []
    sqlite_project.add_shipments(("acme", 2, "late", NOON))
    assert get_findings(sqlite_project, 5 * HOUR) == [("late_rows", REPORT_DATE, expected_count)]
    revise_period(sqlite_project)
    assert get_texts(sqlite_project, 2)[-1].endswith("[2]")


@pytest.mark.parametrize(
    ("select_list", "clauses"),
    [
        ("item, COUNT(*) AS total", "updated_at >= :start AND updated_at < :end GROUP BY 1, 2, 3"),
        ("COUNT(*) FILTER (WHERE item = 'new') AS item", "updated_at >= :start AND updated_at < :end GROUP BY 1, 2"),
        ("COUNT(*) AS total, SUM(updated_at >= :start AND updated_at < :end) AS item", "true GROUP BY 1, 2"),
    ],
)
def test_changed_row_or_later_period_in_an_aggregate_is_no_finding(sqlite_project, select_list, clauses):
    configure_aggregate_report(sqlite_project, select_list, clauses, {})
    sqlite_project.execute_sql("INSERT INTO shipments SELECT * FROM shipments")
    send_period(sqlite_project)
    sqlite_project.execute_sql("UPDATE shipments SET item = 'new' WHERE rowid = 1")
    sqlite_project.add_shipments(("acme", 1, "next", f"{NEXT_DAY} 12:00:00"))
    assert len(sqlite_project.relay.mails) == 2
    assert get_findings(sqlite_project, HOUR) == []


IN_PERIOD = "updated_at >= :start AND updated_at < :end"
BY_SELLER = f"{IN_PERIOD} GROUP BY 1, 2"


def send_amounts(project, select_list, clauses, dataset=None):
    """Send two sellers a report on shipments that each have an `amount` of 10.1."""
    configure_aggregate_report(project, select_list, clauses, dataset or {})
    project.execute_sql("ALTER TABLE shipments ADD amount DEFAULT 10.1")
    send_period(project)
    assert len(project.relay.mails) == 2


def add_late_amount(project, item, amount):
    project.execute_sql("INSERT INTO shipments VALUES ('acme', 2, ?, ?, ?)", [item, NOON, amount])


@pytest.mark.parametrize(
    ("select_list", "amount", "dataset", "expected_count"),
    [
        ("SUM(amount) AS item", 0.01, {}, 1),
        ("ROUND(SUM(amount), 2) AS item, julianday('now') AS read_at", -3, {}, 1),
        ("SUM(amount) AS item", 5, {"owner": None, "shared": True}, 2),
    ],
)
def test_late_row_that_only_changes_a_sum_is_a_finding(sqlite_project, select_list, amount, dataset, expected_count):
    send_amounts(sqlite_project, select_list, BY_SELLER, dataset)
    assert get_findings(sqlite_project, HOUR) == []
    add_late_amount(sqlite_project, "late", amount)
    assert get_findings(sqlite_project, 5 * HOUR) == [("late_rows", REPORT_DATE, expected_count)]
    assert revise_period(sqlite_project)["newly_queued"] == expected_count
    assert get_findings(sqlite_project, 6 * HOUR) == []


def test_changed_sum_is_a_finding_although_the_next_mail_sends_new_ids(sqlite_project):
    send_amounts(sqlite_project, "item, SUM(amount) AS amount", f"{BY_SELLER}, 3", {"id": "item", "attach": ["csv"]})
    add_late_amount(sqlite_project, "new group", 5)
    assert get_findings(sqlite_project, HOUR) == []
    add_late_amount(sqlite_project, f"acme-2-{REPORT_DATE}", 5)
    assert get_findings(sqlite_project, 5 * HOUR) == [("late_rows", REPORT_DATE, 1)]


def test_revise_announces_an_edition_that_only_resolves_a_finding(sqlite_project):
    send_amounts(sqlite_project, "item, amount", IN_PERIOD)
    sqlite_project.execute_sql("UPDATE shipments SET amount = 20")  # The templates do not show it.
    assert get_findings(sqlite_project, HOUR) == [("late_rows", REPORT_DATE, 2)]
    output = sqlite_project.run_cli("revise", "shipments", "--period", REPORT_DATE, "--yes").stdout
    assert "The new edition sends no mail." in output
    assert "nothing to correct" not in output
    assert get_findings(sqlite_project) == []


def test_regrouped_rows_are_no_finding(sqlite_project):
    sqlite_project.add_shipments(("acme", 2, f"acme-2-{REPORT_DATE}", NOON))
    send_amounts(sqlite_project, "item, COUNT(*) AS row_count, AVG(amount) AS mean", f"{BY_SELLER}, 3")
    sqlite_project.execute_sql("UPDATE shipments SET item = 'delivered' WHERE rowid = 1")
    assert get_findings(sqlite_project, HOUR) == []


@pytest.mark.parametrize("late_amounts", [[5], [5, -5]])
def test_split_group_without_a_count_is_a_finding_only_with_a_late_row(sqlite_project, late_amounts):
    sqlite_project.add_shipments(("acme", 1, f"acme-1-{REPORT_DATE}", NOON))
    send_amounts(sqlite_project, "item, SUM(amount) AS amount", f"{BY_SELLER}, 3")
    sqlite_project.execute_sql("UPDATE shipments SET item = 'delivered' WHERE rowid = 1")
    assert get_findings(sqlite_project, HOUR) == []
    for amount in late_amounts:
        add_late_amount(sqlite_project, f"late {amount}", amount)
    assert get_findings(sqlite_project, 5 * HOUR) == [("late_rows", REPORT_DATE, 1)]


@pytest.mark.parametrize(("item", "amount"), [("ORD-10002", 10.1), ("lamp", 20)], ids=["other key", "other amount"])
def test_late_row_that_replaces_another_is_a_finding(sqlite_project, item, amount):
    send_amounts(sqlite_project, "item, amount", IN_PERIOD)
    sqlite_project.execute_sql("DELETE FROM shipments WHERE seller_id = 2")
    add_late_amount(sqlite_project, item, amount)
    assert get_findings(sqlite_project, HOUR) == [("late_rows", REPORT_DATE, 1)]


@pytest.mark.parametrize(
    ("select_list", "clauses"),
    [
        ("item, amount, random() AS sample, julianday('now') AS read_at", f"{IN_PERIOD} ORDER BY random()"),
        ("item, (SELECT SUM(amount) FROM shipments) AS lifetime_amount", IN_PERIOD),
        ("item, (SELECT value FROM noise WHERE :start IS NOT NULL) AS hidden_random", IN_PERIOD),
    ],
    ids=["clock and random order", "other periods", "random value in a view"],
)
def test_volatile_value_is_no_finding(sqlite_project, select_list, clauses):
    sqlite_project.execute_sql("CREATE VIEW noise AS SELECT random() % 1000000000 AS value")
    send_amounts(sqlite_project, select_list, clauses)
    sqlite_project.execute_sql(f"INSERT INTO shipments VALUES ('acme', 1, 'next', '{NEXT_DAY} 12:00:00', 7)")
    assert get_findings(sqlite_project, HOUR) == []


def test_checks_that_a_wrong_clock_performed_early_are_repeated(project):
    project.add_sellers(1)
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-04T07:00")
    assert get_findings(project, "2025-11-09T07:05") == get_findings(project, "2025-11-04T07:10") == []
    project.add_shipments(("acme", 1, "late", NOON))
    assert get_findings(project, "2025-11-04T12:00") == [("late_rows", REPORT_DATE, 1)]


def test_check_that_falls_due_while_its_tenant_is_absent_is_repeated(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.run_once("2025-11-03T12:00")
    sqlite_project.run_once("2025-11-04T07:00")
    sqlite_project.add_shipments(("acme", 1, "late", NOON))
    sqlite_project.set_tenants(bolt="UTC")
    assert get_findings(sqlite_project, "2025-11-04T08:00") == []
    sqlite_project.set_tenants(acme="UTC")
    assert get_findings(sqlite_project, "2025-11-04T12:00") == [("late_rows", REPORT_DATE, 1)]


def test_early_checks_are_repeated_if_the_report_is_absent_when_the_clock_is_corrected(sqlite_project):
    sqlite_project.add_sellers(1)
    for now in ("2025-11-03T12:00", "2025-11-04T07:00", "2025-11-04T09:00", "2025-11-09T09:05"):
        sqlite_project.run_once(now)
    move_path(sqlite_project, "reports/shipments", "shipments")
    sqlite_project.run_once("2025-11-04T09:10")
    move_path(sqlite_project, "shipments", "reports/shipments")
    sqlite_project.add_shipments(("acme", 1, "late", NOON))
    assert get_findings(sqlite_project, "2025-11-04T12:00") == [("late_rows", REPORT_DATE, 1)]
