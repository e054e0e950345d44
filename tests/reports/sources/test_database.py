"""PostgreSQL and SQLite as sources: parameters, types, isolation, streaming and timeouts."""

import pytest

from tests.support.project import REPORT_DATE

# Tokyo's 3 November runs from 15:00 UTC on the 2nd to 15:00 UTC on the 3rd.
BOUNDARY_ROWS = [
    ("before", "2025-11-02 14:59:59", "2025-11-02"),
    ("first", "2025-11-02 15:00:00", "2025-11-03"),
    ("last", "2025-11-03 14:59:59", "2025-11-03"),
    ("after", "2025-11-03 15:00:00", "2025-11-04"),
]


@pytest.fixture
def execute_source_sql(sqlite_project, cluster):
    """Make a new PostgreSQL database the project's source, and return a function that executes SQL in it."""
    database_name = cluster.create_database()
    cluster.execute_sql(
        "CREATE TABLE sellers AS SELECT 'acme' tenant, 1 id, 's1@acme.test' email, 'Seller 1' AS name", database_name
    )
    sqlite_project.configure(sources={"default": cluster.get_url(database_name)})
    return lambda statement: cluster.execute_sql(statement, database_name)


def send_report(project, query, template=None):
    """Replay the period with `query`, and return the run's error or the text of the first mail."""
    project.write_file("reports/shipments/shipments.sql", query)
    if template:
        project.write_file("reports/shipments/body.txt", template)
    [run] = project.replay_period()["runs"]
    project.run_worker_once()
    return run["error"] or project.relay.mails[0].text


@pytest.mark.parametrize(
    "window",
    ["zoned >= :start AND zoned < :end", "naive >= :start AND naive < :end", "day >= :start_date AND day < :end_date"],
)
def test_period_bounds_are_half_open_on_postgresql(sqlite_project, execute_source_sql, window):
    sqlite_project.set_tenants(acme="Asia/Tokyo")
    execute_source_sql("CREATE TABLE shipments (item text, zoned timestamptz, naive timestamp, day date)")
    for item, timestamp, day in BOUNDARY_ROWS:
        execute_source_sql(f"INSERT INTO shipments VALUES ('{item}', '{timestamp}Z', '{timestamp}', '{day}')")
    query = f"SELECT :tenant AS tenant, 1 AS seller_id, item FROM shipments WHERE {window} ORDER BY zoned"
    assert send_report(sqlite_project, query) == "Hello Seller 1: [first] [last]"


@pytest.mark.parametrize("window", ["at >= :start AND at < :end", "day >= :start_date AND day < :end_date"])
def test_period_bounds_are_half_open_on_sqlite(sqlite_project, window):
    sqlite_project.set_tenants(acme="Asia/Tokyo")
    sqlite_project.add_sellers(1, days=())
    sqlite_project.execute_sql("CREATE TABLE boundary_rows (item, at, day)")
    sqlite_project.execute_sql("INSERT INTO boundary_rows VALUES (?, ?, ?)", *BOUNDARY_ROWS)
    query = f"SELECT :tenant AS tenant, 1 AS seller_id, item FROM boundary_rows WHERE {window}"
    assert send_report(sqlite_project, query) == "Hello Seller 1: [first] [last]"


def test_value_types_survive_serialization(sqlite_project, execute_source_sql):
    query = f"""SELECT :tenant::text AS tenant, 1 AS seller_id, ':not_a_parameter 100%' AS item, -- nor :this
                       12.50 AS price, date '{REPORT_DATE}' AS day, timestamptz '{REPORT_DATE} 12:00Z' AS at,
                       NULL AS nothing;"""
    template = "{% set r = data.shipments[0] %}{{ r.item }} {{ r.price * 3 }} {{ r.day.year }} "
    template += "{{ r.at.timestamp() }}{{ r.nothing }}"
    assert send_report(sqlite_project, query, template) == ":not_a_parameter 100% 37.50 2025 1762171200"


def test_postgresql_source_is_read_only(sqlite_project, execute_source_sql):
    execute_source_sql("CREATE SEQUENCE numbers")
    assert "read-only" in send_report(sqlite_project, "SELECT :tenant AS tenant, nextval('numbers') AS seller_id")


def test_sqlite_source_is_read_only(sqlite_project):
    sqlite_project.add_sellers(1)
    assert "readonly" in send_report(sqlite_project, "DELETE FROM shipments RETURNING *")


def test_queries_of_a_run_share_one_transaction(sqlite_project, execute_source_sql):
    transaction_state = "txid_current_snapshot()::text || now()::text"
    sqlite_project.write_file(
        "reports/shipments/subscribers.sql", f"SELECT *, id AS owner, {transaction_state} AS seen FROM sellers"
    )
    level = "current_setting('transaction_isolation')"
    query = f"SELECT tenant, id AS seller_id, {transaction_state} AS item, {level} AS level FROM sellers"
    template = "{{ subscriber.seen == data.shipments[0].item }} {{ data.shipments[0].level }}"
    assert send_report(sqlite_project, query, template) == "True repeatable read"


def test_slow_postgresql_query_times_out(sqlite_project, execute_source_sql):
    sqlite_project.configure(scheduler={"query_timeout": "200ms"})
    assert "timed out" in send_report(
        sqlite_project, "SELECT :tenant AS tenant, 1 AS seller_id, pg_sleep(60)::text AS item"
    )


def test_check_rejects_date_cast_of_period_bound(sqlite_project):
    sqlite_project.write_file(
        "reports/shipments/shipments.sql", "SELECT * FROM shipments\nWHERE updated_at >= :start::date"
    )
    result = sqlite_project.run_cli("check")
    assert result.exit_code == 2
    assert "shipments.sql, line 2: casting" in result.stdout


@pytest.mark.parametrize("row_count", [4999, 5000, 5001, 10_000])
@pytest.mark.slow
def test_no_row_is_lost_at_batch_boundary(sqlite_project, execute_source_sql, row_count):
    query = f"SELECT :tenant AS tenant, 1 AS seller_id, n AS item FROM generate_series(1, {row_count}) n"
    template = "{{ data.shipments|length }} {{ data.shipments|sum('item') }}"
    assert send_report(sqlite_project, query, template) == f"{row_count} {row_count * (row_count + 1) // 2}"


@pytest.mark.parametrize(
    ("column", "cause"), [("1 / (7000 - n)", "division by zero"), ("sqrt(7000 - n)", "cannot take square root")]
)
def test_error_in_later_batch_fails_run_with_its_cause(sqlite_project, execute_source_sql, column, cause):
    query = f"SELECT :tenant AS tenant, 1 AS seller_id, {column} AS item FROM generate_series(1, 8000) n"
    assert f"shipments.sql: {cause}" in send_report(sqlite_project, query)
    assert not sqlite_project.relay.mails


def test_shared_rows_have_same_types_in_preview_and_revision(sqlite_project, execute_source_sql, tmp_path):
    sqlite_project.configure_report(data={"rates": {"query": "rates.sql", "shared": True, "all_tenants": True}})
    sqlite_project.write_file("reports/shipments/rates.sql", f"SELECT 12.50 AS fee, date '{REPORT_DATE}' AS day")
    template = "{{ data.rates[0].fee }} {{ data.rates[0].day }}"
    assert (
        send_report(sqlite_project, "SELECT :tenant AS tenant, 1 AS seller_id, 'a' AS item", template)
        == f"12.50 {REPORT_DATE}"
    )
    assert sqlite_project.run_cli_json("revise", "shipments", "--period", REPORT_DATE)["to_send"] == 0
    sqlite_project.run_cli("preview", "shipments", "--period", REPORT_DATE, "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.glob("*/mail.txt")] == [f"12.50 {REPORT_DATE}"]


def test_unread_rows_of_condition_query_do_not_fail_next_query(sqlite_project, execute_source_sql):
    sqlite_project.write_file("reports/shipments/ready.sql", "SELECT 7000 / (7000 - n) FROM generate_series(1, 8000) n")
    sqlite_project.configure_report(ready="ready.sql")
    assert send_report(sqlite_project, "SELECT :tenant AS tenant, 1 AS seller_id, 'a' AS item") == "Hello Seller 1: [a]"


def test_cursors_of_earlier_queries_are_closed(sqlite_project, execute_source_sql):
    sqlite_project.write_file("reports/shipments/ready.sql", "SELECT generate_series(1, 8000)")
    sqlite_project.configure_report(ready="ready.sql")
    query = "SELECT :tenant AS tenant, 1 AS seller_id, count(*) AS item FROM pg_cursors WHERE name <> ''"
    assert send_report(sqlite_project, query) == "Hello Seller 1: [1]"


@pytest.mark.parametrize("row_number", [1, 7000, 17_000])
@pytest.mark.parametrize(
    ("fault_expression", "cause"),
    [("pg_terminate_backend(pg_backend_pid())", "terminating"), ("pg_sleep(60)", "timed out")],
)
def test_disconnect_or_timeout_in_any_batch_fails_only_that_run(
    sqlite_project, execute_source_sql, fault_expression, cause, row_number
):
    sqlite_project.configure(scheduler={"query_timeout": "1s" if cause == "timed out" else "1m", "readers": 1})
    sqlite_project.set_tenants(acme="UTC", zenith="UTC")
    sqlite_project.write_file(
        "reports/shipments/subscribers.sql", "SELECT :tenant AS tenant, id, id AS owner, email FROM sellers"
    )
    item = f"CASE WHEN n = {row_number} AND :tenant = 'acme' THEN {fault_expression}::text END"
    row_count = "CASE WHEN :tenant = 'acme' THEN 18000 ELSE 1 END"
    query = f"SELECT :tenant AS tenant, 1 AS seller_id, {item} AS item FROM generate_series(1, {row_count}) n"
    sqlite_project.write_file("reports/shipments/shipments.sql", query)
    failed_run, other_run = sqlite_project.replay_period()["runs"]
    assert "shipments.sql" in failed_run["error"] and cause in failed_run["error"]
    assert (failed_run["to_send"], other_run["to_send"]) == (0, 1)
