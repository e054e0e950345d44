"""MariaDB as a source, and sources with no driver."""

import signal

import pytest

from core.errors import DataError
from tests.reports.helpers import render_preview_mail, write_body_templates
from tests.support import mariadb
from tests.support.project import REPORT_DATE

QUERY_PATH = "reports/shipments/shipments.sql"
SELECT_PREFIX = "SELECT 'acme' AS tenant, 1 AS seller_id, "


@pytest.fixture(scope="module")
def server():
    pytest.importorskip("pymysql")
    if not mariadb.find_mariadb_executable():
        pytest.skip(mariadb.MARIADB_INSTALL_HINT)
    with mariadb.run_mariadb() as server:
        server.execute_sql(f"""
            CREATE DATABASE shop; USE shop; SET time_zone = '+00:00';
            CREATE TABLE sellers AS SELECT 'acme' AS tenant, 1 AS id, 's1@acme.test' AS email, 'Zoe' AS name;
            CREATE TABLE calls (id INT, at TIMESTAMP, cost DECIMAL(9, 4), paid BIT(1), took TIME);
            INSERT INTO calls
            SELECT seq, '{REPORT_DATE}' + INTERVAL seq * 10 SECOND, IF(seq % 2, 0.0125, NULL), seq = 1, '08:30'
              FROM seq_0_to_9999;
        """)
        yield server


@pytest.fixture
def project(sqlite_project, server):
    sqlite_project.configure(sources={"default": f"mariadb://root@127.0.0.1:{server.port}/shop"})
    return sqlite_project


@pytest.mark.parametrize("scheme", ["mysql", "mariadb", "mariadb+pymysql"])
@pytest.mark.slow
def test_multi_batch_result_is_read_in_utc_with_its_types(project, server, scheme):
    project.configure(sources={"default": f"{scheme}://root@127.0.0.1:{server.port}/shop"})
    project.write_file(QUERY_PATH, f"{SELECT_PREFIX} calls.* FROM calls WHERE at >= :start AND at < :end ORDER BY id")
    write_body_templates(
        project,
        txt="{% set rows = data.shipments %}{{ rows|length }} {{ rows|total('cost') }} {{ rows|total('paid') }} "
        "{{ rows[0].at|time('HH:mm') }} {{ rows[0].took|time('HH:mm') }} {{ 'paid' if rows[0].paid else 'free' }}",
    )
    assert render_preview_mail(project).text.split() == ["8640", "54.0000", "1", "00:00", "08:30", "free"]


def test_apostrophe_in_hash_comment_does_not_hide_parameter(project):
    project.write_file(
        QUERY_PATH,
        f"# Note: each seller's calls\n{SELECT_PREFIX} count(*) AS item FROM calls WHERE at < :end # that's all",
    )
    assert "[8640]" in render_preview_mail(project).text


def test_zero_bit_is_false_in_ready_query(project):
    project.write_file(QUERY_PATH, f"{SELECT_PREFIX} 'a' AS item")
    project.write_file("reports/shipments/ready.sql", "SELECT paid FROM calls WHERE id = 0")
    project.configure_report(ready="ready.sql")
    assert "not ready" in render_preview_mail(project).notes[0]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (f"{SELECT_PREFIX}\n cots FROM calls", r"shipments.sql, line 2: Unknown column 'cots'"),
        ("DELETE FROM calls RETURNING id", "READ ONLY"),
        (f"{SELECT_PREFIX} count(*) AS n FROM calls a, calls b, calls c WHERE a.id + b.id > c.id", "timed out"),
    ],
)
def test_invalid_writing_or_slow_query_fails_with_its_cause(project, query, message):
    project.configure(scheduler={"query_timeout": "1s"})
    project.write_file(QUERY_PATH, query)
    with pytest.raises(DataError, match=message):
        render_preview_mail(project)


@pytest.mark.slow
def test_unresponsive_server_times_out(project, server):
    project.configure(scheduler={"query_timeout": "1s"})
    server.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(DataError, match=r"cannot be reached: .*timed out"):
            render_preview_mail(project)
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("scheme", ["snowflake", "mssql+pyodbc"])
def test_missing_driver_is_reported(sqlite_project, scheme):
    sqlite_project.configure(sources={"default": f"{scheme}://127.0.0.1/shop"})
    assert f"has no driver for {scheme}://" in sqlite_project.run_cli("check").stdout


def test_unread_rows_of_condition_query_leave_connection_usable(project):
    project.write_file(QUERY_PATH, f"{SELECT_PREFIX} count(*) AS item FROM calls")
    project.write_file("reports/shipments/ready.sql", "SELECT 1 FROM seq_1_to_60000")
    project.configure_report(ready="ready.sql")
    assert "[10000]" in render_preview_mail(project).text
