"""Selects the adapter for a source's URL."""

from collections.abc import Mapping

from sqlalchemy import URL

from reports.sources.sql.dialects.base import DialectAdapter
from reports.sources.sql.dialects.duckdb import DuckdbAdapter
from reports.sources.sql.dialects.generic import GenericAdapter
from reports.sources.sql.dialects.mysql import MysqlAdapter
from reports.sources.sql.dialects.postgres import PostgresAdapter
from reports.sources.sql.dialects.sqlite import SqliteAdapter
from reports.sources.sql.dialects.warehouses.bigquery import BigqueryAdapter
from reports.sources.sql.dialects.warehouses.clickhouse import ClickhouseAdapter
from reports.sources.sql.dialects.warehouses.oracle import OracleAdapter
from reports.sources.sql.dialects.warehouses.redshift import RedshiftAdapter
from reports.sources.sql.dialects.warehouses.snowflake import SnowflakeAdapter
from reports.sources.sql.dialects.warehouses.sql_server import SqlServerAdapter
from reports.sources.sql.dialects.warehouses.trino import TrinoAdapter

# Keyed by the backend name of a URL: its scheme without `+driver`.
_DIALECT_ADAPTERS: Mapping[str, type[DialectAdapter]] = {
    "postgres": PostgresAdapter,
    "postgresql": PostgresAdapter,
    "mysql": MysqlAdapter,
    "mariadb": MysqlAdapter,
    "sqlite": SqliteAdapter,
    "duckdb": DuckdbAdapter,
    "mssql": SqlServerAdapter,
    "oracle": OracleAdapter,
    "snowflake": SnowflakeAdapter,
    "bigquery": BigqueryAdapter,
    "redshift": RedshiftAdapter,
    "clickhouse": ClickhouseAdapter,
    "clickhousedb": ClickhouseAdapter,
    "trino": TrinoAdapter,
}


def get_adapter_class(url: URL) -> type[DialectAdapter]:
    return _DIALECT_ADAPTERS.get(url.get_backend_name(), GenericAdapter)
