"""A tenant's days and times are right on each database, or the query is refused with a correction that works."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import pytest

from config.settings import load_settings
from core.errors import DataError
from reports.models.columns import ColumnType, LocalDateTime
from reports.sources.base import ReadRequest
from reports.sources.sql.query import load_sql_query
from reports.sources.sql.source import SqlSource
from reports.sources.sql.time_zones import planner
from tests.operations.events import helpers as event_helpers
from tests.reports.helpers import render_preview_mail, write_body_templates
from tests.reports.sources.dialects.helpers import TOKYO_PARAMETERS, open_source
from tests.support import mariadb

NEW_YORK = "America/New_York"
WINDOW = "at >= :start AND at < :end"
# The sale is at 22:30 on 30 November in New York. `wall` holds that time, and `at` and `zoned` hold UTC.
SALE_TIME = datetime(2026, 12, 1, 3, 30, tzinfo=UTC)
CREATE_SALES = """
    CREATE TABLE sales (at {naive}, zoned {zoned}, wall {naive}, day date);
    INSERT INTO sales
    VALUES ('2026-12-01 03:30:00', '2026-12-01 03:30:00{offset}', '2026-11-30 22:30:00', '2026-11-30');
"""


@pytest.fixture(scope="module")
def mariadb_server():
    if not mariadb.find_mariadb_executable():
        pytest.skip(mariadb.MARIADB_INSTALL_HINT)
    with mariadb.run_mariadb() as server:
        statements = CREATE_SALES.format(naive="datetime", zoned="timestamp", offset="")
        server.execute_sql(f"CREATE DATABASE shop; USE shop; SET time_zone = '+00:00'; {statements}")
        command = ["mariadb-tzinfo-to-sql", f"/usr/share/zoneinfo/{NEW_YORK}", NEW_YORK]
        server.execute_sql("USE mysql;" + subprocess.check_output(command, text=True).replace("\\d |", "DELIMITER |"))
        yield server


@pytest.fixture(scope="module")
def postgres_url(cluster):
    database_name = cluster.create_database()
    cluster.execute_sql(CREATE_SALES.format(naive="timestamp", zoned="timestamptz", offset="Z"), database_name)
    return cluster.get_url(database_name)


@pytest.fixture
def read_rows(request, tmp_path):
    """Return a function that executes a query on a database with the table `sales`, for the tenant's 30 November."""

    def get_url(database):
        if database == "postgres":
            return request.getfixturevalue("postgres_url")
        if database == "mariadb":
            return f"mariadb://root@127.0.0.1:{request.getfixturevalue('mariadb_server').port}/shop"
        path = tmp_path / f"shop.{database}"
        statements = CREATE_SALES.format(naive="timestamp", zoned="timestamptz", offset="Z")
        if database == "duckdb" and not path.exists():
            pytest.importorskip("duckdb").connect(path).execute(statements.replace("(at", '("at"')).close()
        elif not path.exists():
            sqlite3.connect(path).executescript(statements).connection.close()
        return f"{database}:///{path}"

    def read_rows(database, sql, *, zone=NEW_YORK, source_zone="UTC", types=None, period_zone=None):
        (tmp_path / "settings.toml").write_text(
            f'[sources.default]\nurl = "{get_url(database)}"\ntimezone = "{source_zone}"'
        )
        (tmp_path / "query.sql").write_text(sql)
        start = datetime(2026, 11, 30, tzinfo=ZoneInfo(zone)).astimezone(UTC)
        parameters = {"tenant": "acme", "timezone": zone, "start": start, "end": start + timedelta(days=1)}
        parameters |= {"start_date": date(2026, 11, 30), "end_date": date(2026, 12, 1)}
        settings = load_settings(tmp_path / "settings.toml")
        query = load_sql_query(tmp_path / "query.sql", parameters, settings.sources["default"])
        with closing(SqlSource(settings, tmp_path)) as source, source.open_session() as session:
            table = session.read_table(
                query,
                ReadRequest(
                    parameters=parameters, timezone=zone, column_types=types or {}, period_timezone=period_zone
                ),
            )
            return [tuple(getattr(cell, "value", cell) for cell in row) for rows in table.batches for row in rows]

    return read_rows


def store_times(tmp_path, values):
    with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as connection, connection:
        connection.execute("CREATE TABLE sales (id, at)")
        connection.executemany("INSERT INTO sales VALUES (?, ?)", enumerate(values))


@pytest.mark.parametrize(
    ("database", "expression", "expected"),
    [
        *(
            (database, expression, expected)
            for database in ("postgres", "duckdb")
            for expression, expected in [
                ("date_trunc('month', zoned)", "2026-11-01"),
                ("date_trunc('month', s.at)", "2026-11-01"),
                (f"date_trunc('day', s.at AT TIME ZONE '{NEW_YORK}')", "2026-11-30"),
                ("zoned::date", "2026-11-30"),
                ("date(s.at)", "2026-11-30"),
                ("(zoned - interval '4 hours')::date", "2026-11-30"),
                ("extract(day FROM coalesce(zoned, now()))", "30"),
                ("date_part('hour', zoned)", "22"),
            ]
        ),
        ("postgres", "at AT TIME ZONE :timezone", "2026-11-30 22:30"),
        ("postgres", "to_char(zoned, 'YYYY-MM')", "2026-11"),
        ("postgres", "zoned::varchar(10)", "2026-11-30"),
        ("duckdb", "strftime(zoned, '%Y-%m')", "2026-11"),
        ("duckdb", "time_bucket(interval 1 day, zoned)", "2026-11-30"),
        ("mariadb", "date(at)", "2026-11-30"),
        ("mariadb", "month(zoned)", "11"),
        ("mariadb", "date_format(at, '%Y-%m')", "2026-11"),
        ("mariadb", "weekday(at)", "0"),
        ("mariadb", "datediff(at, '2026-11-01')", "29"),
        ("mariadb", "datediff('2026-12-05', at)", "5"),
        ("sqlite", "date(at)", "2026-11-30"),
        ("sqlite", "date(zoned, '-4 hours')", "2026-11-30"),
        ("sqlite", "datetime(at, 'start of month')", "2026-11-01"),
        ("sqlite", "strftime('%Y-%m', at)", "2026-11"),
        ("sqlite", "substr(at, 1, 10)", "2026-11-30"),
    ],
)
def test_utc_calendar_field_is_refused_with_working_correction(read_rows, database, expression, expected):
    with pytest.raises(DataError, match=f"shifted for {NEW_YORK}") as error:
        read_rows(database, f"SELECT {expression} FROM sales s")
    correction = re.search(r"Write (.*) wherever", str(error.value))[1]
    [(value,)] = read_rows(database, f"SELECT {correction} FROM sales s")
    assert str(value).startswith(expected)
    assert not isinstance(value, datetime) or type(value) is LocalDateTime


@pytest.mark.parametrize("database", ["postgres", "mariadb", "sqlite", "duckdb"])
@pytest.mark.parametrize(
    "sql",
    [
        "WITH a (t) AS (SELECT zoned FROM sales), b AS (SELECT * FROM a) SELECT date(t) FROM b",
        "SELECT date(t) FROM (SELECT max(zoned) AS t FROM sales UNION ALL SELECT NULL) q",
        "SELECT count(*) FROM sales GROUP BY date(zoned)",
        "SELECT (SELECT date(zoned)) FROM sales",
        "SELECT 1 FROM sales WHERE zoned >= :start_date",
        "SELECT 1 FROM sales WHERE day >= :start",
    ],
)
def test_shift_is_found_anywhere_in_query(read_rows, database, sql):
    with pytest.raises(DataError, match=r":timezone|Compare it with"):
        read_rows(database, sql)


@pytest.mark.parametrize("database", ["postgres", "mariadb", "sqlite", "duckdb"])
def test_correct_queries_are_not_refused(read_rows, database):
    def read_day(sql, **options):
        return str(read_rows(database, sql, **options)[0][0])

    assert read_day("SELECT date(day) FROM sales WHERE day >= :start_date") == "2026-11-30"
    assert read_day("SELECT date(zoned) FROM sales", zone="UTC") == "2026-12-01"
    assert read_day("SELECT date(zoned) FROM sales", zone="Atlantic/Reykjavik") == "2026-12-01"
    assert read_day("SELECT date(wall) FROM sales", source_zone=NEW_YORK) == "2026-11-30"
    assert read_day("SELECT date(wall) FROM sales", types={"wall": ColumnType.LOCAL}) == "2026-11-30"


@pytest.mark.parametrize("database", ["postgres", "duckdb"])
def test_group_by_repeats_expression_with_timezone_parameter(read_rows, database):
    day = "(zoned AT TIME ZONE :timezone)::date"
    assert read_rows(database, f"SELECT {day}, count(*) FROM sales GROUP BY {day}") == [(date(2026, 11, 30), 1)]


def test_hour_truncation_is_refused_only_for_fractional_offset(read_rows):
    sql = "SELECT date_trunc('hour', zoned) FROM sales"
    assert read_rows("postgres", sql) == [(SALE_TIME.replace(minute=0),)]
    with pytest.raises(DataError, match="shifted"):
        read_rows("postgres", sql, zone="Asia/Kolkata")


@pytest.mark.parametrize(
    ("database", "expression", "expected"),
    [
        ("postgres", "zoned AT TIME ZONE :timezone", LocalDateTime(2026, 11, 30, 22, 30)),
        ("postgres", "zoned AT TIME ZONE 'UTC'", SALE_TIME.replace(tzinfo=None)),
        ("postgres", "(ARRAY[zoned])[1] AT TIME ZONE :timezone", LocalDateTime(2026, 11, 30, 22, 30)),
        ("postgres", "date_trunc('month', day)", LocalDateTime(2026, 11, 1)),
        ("postgres", "date_trunc('month', zoned, :timezone)", datetime(2026, 11, 1, 4, tzinfo=UTC)),
        (
            "postgres",
            "(SELECT min(d) FROM generate_series(:start_date, :end_date, '1 day') d)",
            LocalDateTime(2026, 11, 30),
        ),
        ("duckdb", "timezone(:timezone, zoned)", LocalDateTime(2026, 11, 30, 22, 30)),
        ("mariadb", "CONVERT_TZ(at, '+00:00', :timezone)", LocalDateTime(2026, 11, 30, 22, 30)),
        ("sqlite", "local_time(at, :timezone)", LocalDateTime(2026, 11, 30, 22, 30)),
    ],
)
def test_converted_time_is_local_through_aliases(read_rows, database, expression, expected):
    [(*_, value)] = read_rows(database, f"WITH q AS (SELECT *, {expression} AS t FROM sales) SELECT * FROM q")
    assert (type(value), value) == (type(expected), expected)


def test_zone_that_mariadb_lacks_is_refused(read_rows):
    with pytest.raises(DataError, match=r"CONVERT_TZ would give NULL.*Asia/Tokyo.*mariadb-tzinfo-to-sql"):
        read_rows("mariadb", "SELECT CONVERT_TZ(at, '+00:00', :timezone) FROM sales", zone="Asia/Tokyo")
    with pytest.raises(DataError, match="stored with a zone"):
        read_rows("mariadb", "SELECT * FROM sales", source_zone="America/Toronto")
    sql = "SELECT wall FROM sales WHERE wall >= :start AND wall < :end"
    assert read_rows("mariadb", sql, source_zone="America/Toronto") == [(SALE_TIME,)]


@pytest.mark.parametrize("database", ["postgres", "mariadb", "sqlite", "duckdb"])
@pytest.mark.parametrize("column", ["wall", "zoned"])
def test_source_timezone_applies_to_window_and_values(read_rows, database, column):
    sql = f"SELECT {column} FROM sales WHERE {column} >= :start AND {column} < :end"
    [(value,)] = read_rows(database, sql, source_zone=NEW_YORK)
    assert (datetime.fromisoformat(value) if isinstance(value, str) else value) == SALE_TIME
    assert read_rows(database, sql, zone="UTC", source_zone=NEW_YORK) == []


# The hours around New York's 30 November, which is indexes 1 to 24.
HOURS = [datetime(2026, 11, 30, 4, tzinfo=UTC) + timedelta(hours=hour) for hour in range(26)]


@pytest.mark.parametrize(
    "format_time",
    [
        lambda time: f"{time:%Y-%m-%dT%H:%M:%SZ}",
        lambda time: f"{time:%Y-%m-%dT%H:%M:%S}",
        lambda time: time.isoformat(timespec="milliseconds"),
        lambda time: int(time.timestamp()),
        lambda time: int(time.timestamp()) * 1000,
        datetime.timestamp,
    ],
    ids=["utc", "naive", "offset", "seconds", "milliseconds", "float"],
)
def test_sqlite_bounds_match_stored_format(read_rows, tmp_path, format_time):
    store_times(tmp_path, map(format_time, HOURS))
    rows = read_rows("sqlite", f"SELECT id FROM sales WHERE {WINDOW}")
    assert [row[0] for row in rows] == list(range(1, 25))


@pytest.mark.parametrize(
    "values",
    [
        [time.astimezone(ZoneInfo("Asia/Tokyo")).isoformat() for time in HOURS],
        [time.isoformat(" T"[time.hour % 2]) for time in HOURS],
        [time.timestamp() if time.hour % 2 else time.isoformat() for time in HOURS],
        [f"{time:%Y-%m-%d %H:%M}" for time in HOURS],
        [time.timestamp() / 86400 + 2440587.5 for time in HOURS],
    ],
)
def test_unsortable_sqlite_column_is_refused_with_working_correction(read_rows, tmp_path, values):
    store_times(tmp_path, values)
    with pytest.raises(DataError, match="the column `at` holds") as error:
        read_rows("sqlite", f"SELECT id FROM sales WHERE {WINDOW}")
    correction = re.search(r"Write (.*) in its place", str(error.value))[1]
    rows = read_rows("sqlite", f"SELECT id FROM sales WHERE {correction} >= :start AND {correction} < :end")
    assert [row[0] for row in rows] == list(range(1, 25))


def test_sqlite_epoch_column_with_explicit_conversion(read_rows, tmp_path):
    store_times(tmp_path, (int(time.timestamp()) for time in HOURS))
    for source_zone in ("UTC", "Asia/Tokyo"):
        for condition in ("at >= unixepoch(:start)", "datetime(at, 'unixepoch') >= :start"):
            assert read_rows("sqlite", f"SELECT min(id) FROM sales WHERE {condition}", source_zone=source_zone) == [
                (1,)
            ]
    for condition in ("datetime(at) >= :start", "at >= datetime(:start, '-1 day')", "at >= :start_date"):
        with pytest.raises(DataError, match="`at` holds"):
            read_rows("sqlite", f"SELECT id FROM sales WHERE {condition}")


@pytest.mark.parametrize(
    ("database", "sql", "expected"),
    [
        ("mariadb", "SELECT 100--20\n, 'Ana\\'s -- 5%' /*!50000 , :tenant */", (120, "Ana's -- 5%", "acme")),
        ("postgres", "SELECT /* a /* b */ :c */ $$:d %s$$, (ARRAY[1, 2])[:n] FROM (SELECT 1 n) q -- e", (":d %s", [1])),
        ("sqlite", "SELECT 5 % 3, '%(a)s \\:b ?', :tenant -- it's", (2, "%(a)s \\:b ?", "acme")),
        ("duckdb", "SELECT 5 % 3, '%(a)s', [1, 2][n:n], :tenant FROM (SELECT 2 n) -- it's", (2, "%(a)s", [2], "acme")),
        ("mariadb", "VALUES (1) /*M! LIMIT 1 ROWS EXAMINED 5 */", (1,)),
    ],
)
def test_sql_reaches_database_as_written(read_rows, database, sql, expected):
    assert read_rows(database, sql) == [expected]


def test_mail_shows_tenant_month_with_timezone_parameter(sqlite_project, postgres_url):
    sqlite_project.set_tenants(acme=NEW_YORK)
    sqlite_project.configure(sources={"default": postgres_url})
    identity = "SELECT :tenant AS tenant, 1 AS seller_id"
    sqlite_project.write_file("reports/shipments/subscribers.sql", f"{identity}, 1 id, 1 AS owner, 'a@b.test' email")
    sqlite_project.write_file(
        "reports/shipments/shipments.sql",
        f"{identity}, date_trunc('month', zoned AT TIME ZONE :timezone) AS item FROM sales",
    )
    write_body_templates(sqlite_project, txt="{{ data.shipments[0].item|date('yyyy-MM-dd') }}")
    assert render_preview_mail(sqlite_project).text.strip() == "2026-11-01"


@pytest.mark.parametrize(
    ("file_content", "variables"),
    [
        ('default = {url = "old", timezone = "Asia/Tokyo"}', {"DEFAULT": "new"}),
        ('default = {url_file = "old", timezone = "Asia/Tokyo"}', {"DEFAULT__URL": "new"}),
        ('default = {url = "old", timezone = "Asia/Tokyo"}', {"DEFAULT_FILE": "url"}),
        ('default_file = "url"', {"DEFAULT__TIMEZONE": "Asia/Tokyo"}),
        ('default = "old"', {"DEFAULT": "new", "DEFAULT__TIMEZONE": "Asia/Tokyo"}),
        ("", {"DEFAULT__TIMEZONE": "Asia/Tokyo", "DEFAULT": "new"}),
    ],
)
def test_source_url_and_timezone_are_set_independently(tmp_path, monkeypatch, file_content, variables):
    (tmp_path / "url").write_text("new")
    (tmp_path / "settings.toml").write_text(f"[sources]\n{file_content}")
    for name, value in variables.items():
        monkeypatch.setenv(f"REPORTFAN_SOURCES__{name}", value)
    source = load_settings(tmp_path / "settings.toml").sources["default"]
    assert (source.url.get_secret_value(), source.timezone) == ("new", "Asia/Tokyo")


@pytest.mark.parametrize("database", ["postgres", "mariadb", "sqlite", "duckdb"])
def test_query_that_starts_an_expression_with_a_parameter_is_analyzed(read_rows, database):
    with pytest.raises(DataError, match="shifted"):
        read_rows(database, "SELECT :tenant AS tenant, date(zoned) FROM sales WHERE (:tenant = 'acme' OR 1 = 0)")


def test_unparsable_query_with_timezone_parameter_needs_declared_types(read_rows, monkeypatch):
    monkeypatch.setattr("reports.sources.sql.time_zones.analyzer.parse_query", lambda *_: None)
    sql = "SELECT zoned, day, zoned AT TIME ZONE :timezone AS t FROM sales"
    with pytest.raises(DataError, match=r"cannot be parsed.*`t`"):
        read_rows("postgres", sql)
    assert read_rows("postgres", sql, types={"t": ColumnType.LOCAL})[0][:2] == (SALE_TIME, date(2026, 11, 30))
    assert read_rows("postgres", "SELECT at FROM sales") == [(SALE_TIME.replace(tzinfo=None),)]


@pytest.mark.parametrize(
    ("database", "expression"),
    [
        ("postgres", "at - interval '5 hours'"),
        ("duckdb", "s.at - interval 5 hour"),
        ("mariadb", "date_sub(at, interval 5 hour)"),
        ("sqlite", "datetime(at, '-5 hours')"),
        ("sqlite", "strftime('%Y-%m-%d %H:%M', zoned, '-5 hours')"),
    ],
)
def test_tenant_offset_in_output_needs_declared_type(read_rows, database, expression):
    sql = f"SELECT {expression} AS t FROM sales s"
    with pytest.raises(DataError, match=r"shifted twice.*`t`"):
        read_rows(database, sql)
    for options in ({"types": {"t": ColumnType.LOCAL}}, {"types": {"t": ColumnType.INSTANT}}, {"zone": "Asia/Tokyo"}):
        assert str(read_rows(database, sql, **options)[0][0]).startswith("2026-11-30 22:30")


@pytest.mark.parametrize(
    ("database", "expression", "expected"),
    [
        ("postgres", "to_char(zoned, 'YYYY-MM-DD HH24:MI')", SALE_TIME),
        ("postgres", "zoned::text", SALE_TIME),
        ("duckdb", "strftime(s.at, '%Y-%m-%d %H:%M:%S')", SALE_TIME),
        ("mariadb", "date_format(at, '%Y-%m-%d %H:%i')", SALE_TIME),
        ("postgres", "to_char(zoned AT TIME ZONE :timezone, 'YYYY-MM-DD HH24:MI')", "2026-11-30 22:30"),
        (
            "mariadb",
            "cast(date_format(convert_tz(at, '+00:00', :timezone), '%Y-%m-01') AS datetime)",
            LocalDateTime(2026, 11, 1),
        ),
        ("sqlite", "date(local_time(at, :timezone)) || ' 00:00:00'", LocalDateTime(2026, 11, 30)),
    ],
)
def test_formatted_time_keeps_its_zone(read_rows, database, expression, expected):
    [(value,)] = read_rows(database, f"SELECT {expression} FROM sales s")
    assert (type(value), value) == (type(expected), expected)


@pytest.mark.parametrize(
    ("database", "expression"),
    [
        ("postgres", "current_date"),
        ("postgres", "now()::date"),
        ("duckdb", "today()"),
        ("mariadb", "curdate()"),
        ("mariadb", "date(now())"),
        ("sqlite", "date('now')"),
        ("sqlite", "date('now', '-24 hours')"),
    ],
)
def test_current_date_is_refused_while_tenant_date_differs(read_rows, monkeypatch, database, expression):
    def set_current_time(instant):
        monkeypatch.setattr(planner, "_get_current_time", lambda: instant)

    set_current_time(SALE_TIME - timedelta(hours=12))
    assert read_rows(database, f"SELECT {expression}")
    set_current_time(SALE_TIME)
    with pytest.raises(DataError, match="current date in UTC") as error:
        read_rows(database, f"SELECT {expression}")
    correction = re.search(r"Write (.*) for the tenant's date", str(error.value))[1]
    earliest_date = datetime.now(ZoneInfo(NEW_YORK)).date()
    [(value,)] = read_rows(database, f"SELECT {correction}")
    assert str(earliest_date) <= str(value) <= str(datetime.now(ZoneInfo(NEW_YORK)).date())


@pytest.mark.parametrize("stored_time", ["2025-11-03T01:00:00Z", None])
def test_unchanged_sqlite_database_is_analyzed_once(sqlite_project, tmp_path, monkeypatch, stored_time):
    store_times(tmp_path, [stored_time])
    path = tmp_path / "shop.sqlite"
    os.utime(path, (0, 0))
    (tmp_path / "query.sql").write_text(f"SELECT id FROM sales WHERE {WINDOW}")
    query = load_sql_query(tmp_path / "query.sql", TOKYO_PARAMETERS)
    monkeypatch.setattr(planner, "_ANALYSIS_TTL_SECONDS", 0)
    monkeypatch.setattr(planner, "analyze_query", analyze_query := Mock(wraps=planner.analyze_query))

    with open_source(sqlite_project, f"sqlite:///{path}") as source:

        def read_for_tenant(zone):
            with source.open_session() as session:
                return list(session.read_table(query, ReadRequest(parameters=TOKYO_PARAMETERS, timezone=zone)).batches)

        for zone in (NEW_YORK, "Europe/Berlin", "Asia/Tokyo"):
            read_for_tenant(zone)
        assert analyze_query.call_count == 1
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE sales SET at = unixepoch('2025-11-03 01:00:00')")
        assert read_for_tenant("Asia/Tokyo") == [[(0,)]]


def test_period_timezone_decides_which_days_are_right(read_rows):
    assert read_rows("postgres", "SELECT zoned::date FROM sales", period_zone="UTC") == [(date(2026, 12, 1),)]
    with pytest.raises(DataError, match="shifted for Asia/Tokyo"):
        read_rows("postgres", "SELECT zoned::date FROM sales", zone="UTC", period_zone="Asia/Tokyo")


def test_timezone_parameter_follows_period_timezone(sqlite_project):
    sqlite_project.set_tenants(acme=NEW_YORK)
    sqlite_project.add_sellers(1)
    sqlite_project.configure_report(period_timezone="Asia/Tokyo")
    sqlite_project.write_file(
        "reports/shipments/shipments.sql",
        "SELECT :tenant AS tenant, 1 AS seller_id, :timezone AS zone, local_time(:start, :timezone) AS item",
    )
    write_body_templates(sqlite_project, txt="{{ data.shipments[0].zone }} {{ data.shipments[0].item }}")
    assert render_preview_mail(sqlite_project).text == "Asia/Tokyo 2025-11-03 00:00:00"


@pytest.mark.parametrize(("fields", "expected"), [({}, NEW_YORK), ({"timezone": "ship's time"}, "ship's time")])
def test_event_field_overrides_timezone_parameter(sqlite_project, fields, expected):
    sqlite_project.set_tenants(acme=NEW_YORK)
    sqlite_project.add_sellers(1)
    event_helpers.configure_event_report(sqlite_project)
    sqlite_project.write_file(
        "reports/updates/shipments.sql", "SELECT :tenant AS tenant, :seller AS seller_id, :timezone AS item"
    )
    event_helpers.emit_to_project(sqlite_project, event_helpers.build_shipment_event("a", data={"seller": 1, **fields}))
    sqlite_project.run_once()
    assert f"<a>[{expected}]" in event_helpers.get_mail_texts(sqlite_project)
