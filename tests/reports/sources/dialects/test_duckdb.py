"""DuckDB as a source: database files, data files, read-only mode, locks and the timeout."""

import os
import subprocess
import sys

import duckdb
import pytest

from core.errors import DataError
from reports.sources.base import ROW_BATCH_SIZE
from tests.reports.sources.dialects.helpers import BOUNDARY_TIMES, open_source, open_table, query_source, read_rows

URL = "duckdb:///shop.duckdb"
WINDOW_QUERY = "SELECT item FROM shipments WHERE {0} >= :start AND {0} < :end ORDER BY zoned"


@pytest.fixture
def project(sqlite_project):
    with duckdb.connect(sqlite_project.root / "shop.duckdb") as connection:
        connection.execute("CREATE TABLE shipments (item text, zoned timestamptz, naive timestamp)")
        for item, timestamp in BOUNDARY_TIMES.items():
            connection.execute("INSERT INTO shipments VALUES (?, ?, ?)", [item, f"{timestamp}Z", timestamp])
        for suffix in ("parquet", "csv", "json"):
            connection.execute(f"COPY shipments TO '{sqlite_project.root}/shipments.{suffix}'")
    return sqlite_project


def run_python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})


@pytest.mark.parametrize("column", ["zoned", "naive"])
def test_period_bounds_are_half_open(project, column):
    assert query_source(project, URL, WINDOW_QUERY.format(column)) == [("first",), ("last",)]


@pytest.mark.slow
def test_command_line_ignores_host_time_zone(project, tmp_path):
    project.set_tenants(acme="Asia/Tokyo")
    project.configure(sources={"default": URL})
    project.write_file(
        "reports/shipments/subscribers.sql",
        "SELECT :tenant AS tenant, 1 AS id, 1 AS owner, 's1@acme.test' AS email, 'Zoe' AS name",
    )
    project.write_file(
        "reports/shipments/shipments.sql",
        WINDOW_QUERY.format("naive").replace("item", ":tenant AS tenant, 1 AS seller_id, item"),
    )
    arguments = ["--project", project.root, "preview", "shipments", "--period", "2025-11-03", "--out", tmp_path / "out"]
    result = run_python("import reportfan; reportfan.main()", *arguments, TZ="America/Los_Angeles")
    assert result.returncode == 0, result.stdout + result.stderr
    assert [path.read_text().strip() for path in tmp_path.glob("out/*/mail.txt")] == ["Hello Zoe: [first] [last]"]


@pytest.mark.parametrize("url", [URL, "duckdb://", "duckdb:///:memory:"])
@pytest.mark.parametrize("file_name", ["shipments.parquet", "shipments.csv", "shipments.json", "*.parquet"])
def test_data_file_is_relative_to_project(project, url, file_name):
    query = WINDOW_QUERY.format("zoned::timestamptz").replace("shipments", f"'{file_name}'")
    assert query_source(project, url, query) == [("first",), ("last",)]


def test_project_path_may_contain_comma(project):
    with open_source(project, "duckdb://") as source:
        source.project_root = project.root / "Acme, Inc"
        source.project_root.mkdir()
        (source.project_root / "rates.csv").write_text("fee\n7\n")
        assert read_rows(source, "FROM 'rates.csv'") == [(7,)]


def test_file_in_working_directory_never_replaces_project_file(project, tmp_path_factory, monkeypatch):
    working_directory = tmp_path_factory.mktemp("working")
    (working_directory / "shipments.csv").write_text("item\nwrong\n")
    monkeypatch.chdir(working_directory)
    with pytest.raises(DataError, match=r"in place of the project's shipments\.csv"):
        query_source(project, URL, "SELECT count(*) FROM 'shipments.csv'")
    monkeypatch.chdir(project.root)
    assert query_source(project, URL, "SELECT count(*) FROM 'shipments.csv'") == [(4,)]


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM shipments", "COPY shipments TO '{}'", "COPY (PIVOT shipments ON item) TO '{}'", "LOAD json"],
)
def test_statement_other_than_select_is_refused(project, statement):
    output_path = project.root / "output.csv"
    with pytest.raises(DataError, match=r"query\.sql"):
        query_source(project, URL, statement.format(output_path))
    assert not output_path.exists()


def test_pivot_is_allowed(project):
    assert query_source(project, URL, "PIVOT (SELECT item FROM shipments) ON item USING count(*)") == [(1, 1, 1, 1)]


def test_session_is_read_only_and_downloads_no_extension(project):
    query = "SELECT current_setting('access_mode'), current_setting('autoinstall_known_extensions'), '100%'"
    assert query_source(project, f"{URL}?autoinstall_known_extensions=true", query) == [("read_only", False, "100%")]


def test_missing_database_file_is_reported_and_not_created(project):
    with pytest.raises(DataError, match=r"cannot be reached: .*absent\.duckdb"):
        query_source(project, "duckdb:///absent.duckdb", "SELECT 1")
    assert not (project.root / "absent.duckdb").exists()


def test_error_names_its_line(project):
    with pytest.raises(DataError, match=r"query\.sql, line 2: .*itme"):
        query_source(project, URL, "SELECT\n itme FROM shipments")


def test_writer_is_not_blocked_between_runs(project):
    writer = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute('DELETE FROM shipments')"
    with open_source(project, URL) as source:
        with open_table(source, "FROM range(100000)"):  # left unread, and concurrent with the next session
            assert read_rows(source, "SELECT count(*) FROM shipments") == [(4,)]
        assert run_python(writer, project.root / "shop.duckdb").stderr == ""
        assert read_rows(source, "SELECT count(*) FROM shipments") == [(0,)]


def test_rows_are_streamed(project):
    with open_source(project, URL) as source, open_table(source, "FROM range(1000000000000)") as table:
        assert len(next(table.batches)) == ROW_BATCH_SIZE


@pytest.mark.parametrize("columns", ["sum(hash(range))", "range"])
def test_slow_query_times_out(project, columns):
    with pytest.raises(DataError, match="timed out"):
        query_source(project, URL, f"SELECT {columns} FROM range(1000000000000)", timeout="200ms")
