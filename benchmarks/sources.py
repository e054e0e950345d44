"""Measure the reference job with its shipments in each kind of source. The sellers stay in PostgreSQL."""

import csv
import json
import sqlite3
from contextlib import ExitStack, closing

import duckdb
import psycopg
from xlsxwriter import Workbook

from benchmarks.environment import REPORT_DIRECTORY, REPORT_SETTINGS_PATH
from tests.support.mariadb import run_mariadb

_COLUMN_TYPES = {
    "tenant": "varchar(20)",
    "seller_id": "integer",
    **dict.fromkeys(("order_ref", "item", "status", "carrier"), "text"),
    "cents": "integer",
    "updated_at": "datetime",
}
_CREATE_TABLE_SQL = f"CREATE TABLE shipments ({', '.join(map(' '.join, _COLUMN_TYPES.items()))})"
_CREATE_INDEX_SQL = "CREATE INDEX by_seller ON shipments (tenant, seller_id, updated_at)"
_EXPORT_SQL = """
    SELECT tenant, seller_id, order_ref, item, status, carrier, cents, (updated_at AT TIME ZONE 'UTC')::text
      FROM shipments"""


def measure_sources(environment):
    for label, (seller_count, configure_source) in _VARIANTS.items():
        project = environment.create_project(seller_count)
        with ExitStack() as cleanup:
            configure_source(project, cleanup)
            measurement = project.measure_replayed_send()
        yield f"{label}, {seller_count:,} mails", measurement.format_send_cost(seller_count)


def _use_mariadb(project, cleanup):
    server = cleanup.enter_context(run_mariadb("--local-infile"))
    server.execute_sql(
        f"CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop; {_CREATE_TABLE_SQL}; "
        f"LOAD DATA LOCAL INFILE '{_write_csv(project)}' INTO TABLE shipments "
        f"FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' IGNORE 1 LINES; {_CREATE_INDEX_SQL}"
    )
    _set_database(project, f"mysql://root@127.0.0.1:{server.port}/shop")


def _use_sqlite(project, _cleanup):
    placeholders = ", ".join("?" * len(_COLUMN_TYPES))
    with closing(sqlite3.connect(project.directory / "shop.db")) as connection, connection:
        connection.execute(_CREATE_TABLE_SQL)
        connection.executemany(f"INSERT INTO shipments VALUES ({placeholders})", _fetch_shipments(project))
        connection.execute(_CREATE_INDEX_SQL)
    _set_database(project, "sqlite:///shop.db")


def _use_parquet(project, _cleanup):
    parquet_path = project.directory / "shipments.parquet"
    with duckdb.connect(project.directory / "shop.duckdb") as connection:
        connection.read_csv(_write_csv(project)).write_parquet(str(parquet_path))
        connection.read_parquet(str(parquet_path)).create_view("shipments")
    _set_database(project, "duckdb:///shop.duckdb")


def _use_csv(project, _cleanup):
    _set_file(project, _write_csv(project))


def _use_xlsx(project, _cleanup):
    path = project.directory / REPORT_DIRECTORY / "shipments.xlsx"
    with Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([list(_COLUMN_TYPES), *_fetch_shipments(project)]):
            sheet.write_row(index, 0, row)
    _set_file(project, path)


def _use_json_lines(project, _cleanup):
    _set_file(project, _write_json_lines(project))


def _use_command(project, _cleanup):
    _replace_query(project, f'command = ["cat", "{_write_json_lines(project).name}"]')


def _fetch_shipments(project):
    with psycopg.connect(project.variables["REPORTFAN_SOURCES__DEFAULT"]) as connection:
        return connection.execute(_EXPORT_SQL).fetchall()


def _write_csv(project):
    path = project.directory / REPORT_DIRECTORY / "shipments.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([_COLUMN_TYPES, *_fetch_shipments(project)])
    return path


def _write_json_lines(project):
    path = project.directory / REPORT_DIRECTORY / "shipments.jsonl"
    records = (dict(zip(_COLUMN_TYPES, row, strict=True)) for row in _fetch_shipments(project))
    path.write_text("".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records))
    return path


def _set_database(project, url):
    project.variables["REPORTFAN_SOURCES__SHOP"] = url
    project.add_report_settings(dataset='source = "shop"')


def _set_file(project, path):
    _replace_query(project, f'file = "{path.name}"\nperiod_column = "updated_at"')


def _replace_query(project, settings):
    project.edit_file(REPORT_SETTINGS_PATH, lambda text: text.replace('query = "shipments.sql"', settings))


# The seller count of each variant, and the function that moves the shipments into its source.
_VARIANTS = {
    "PostgreSQL": (10_000, lambda _project, _cleanup: None),
    "MariaDB": (8000, _use_mariadb),
    "SQLite": (10_000, _use_sqlite),
    "Parquet through DuckDB": (10_000, _use_parquet),
    "CSV": (4000, _use_csv),
    "XLSX": (3000, _use_xlsx),
    "JSON Lines": (4000, _use_json_lines),
    "a command": (4000, _use_command),
}
