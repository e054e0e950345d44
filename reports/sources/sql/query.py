"""A user's SQL file, and the rejection of common mistakes in it.

Every command loads the project, but few execute a query. A file is therefore tokenized on first use, and at load time
only if its text could hold a mistake.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, override

from config.fields import read_text_file
from config.settings import SourceSettings
from core.errors import ProjectError
from reports.sources.base import Query

if TYPE_CHECKING:
    from reports.sources.sql.statement import Statement

# By the scheme of a URL. sqlglot's name for standard SQL is the empty string.
_SQLGLOT_DIALECTS = {
    **{name: name for name in ("bigquery", "duckdb", "oracle", "redshift", "snowflake", "sqlite", "trino")},
    **dict.fromkeys(("postgres", "postgresql"), "postgres"),
    **dict.fromkeys(("mysql", "mariadb"), "mysql"),
    **dict.fromkeys(("clickhouse", "clickhousedb"), "clickhouse"),
    "mssql": "tsql",
}
_POSSIBLE_PARAMETER_PATTERN = re.compile(r"(?<![\w:]):([^\W\d]\w*)")
_COMPARED_BOUND_PATTERN = re.compile(r"[<>=]\s*:(?:start|end)\b(?!\s*(?:::|/\*))")
_SINGLE_QUERY_PATTERN = re.compile(r"(?:\s|--[^\n]*+)*+(?:select|with)\b[^;]*[;\s]*", re.IGNORECASE)
_AGGREGATION_PATTERN = re.compile(r"\bgroup\s+by\b|\b(?:sum|count)\s*\(", re.IGNORECASE)
_UNCOMMENTED_START_PATTERN = re.compile(r"^[^\n#/-]*[<>=]\s*:start(?:_date)?\b", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class SqlQuery(Query):
    text: str
    allowed_parameters: frozenset[str] | None  # None for an event's query, whose fields are unknown until it arrives
    source: SourceSettings | None = None  # its URL selects the dialect
    _statements_by_dialect: dict[str, Statement] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    @override
    def parameter_names(self) -> frozenset[str]:
        return frozenset(parameter.name for parameter in self.get_statement(get_dialect(self.source)).parameters)

    @property
    @override
    def has_period_filter(self) -> bool:
        is_evident = "/*" not in self.text and _UNCOMMENTED_START_PATTERN.search(self.text)
        return bool(is_evident) or super().has_period_filter

    @cached_property
    @override
    def row_count_column(self) -> str | None:
        if "count" not in self.text.lower():
            return None
        from reports.sources.sql.aggregates import find_row_count_column

        dialect = get_dialect(self.source)
        return find_row_count_column(self.get_statement(dialect), dialect)

    @cached_property
    @override
    def is_aggregate(self) -> bool:
        return _AGGREGATION_PATTERN.search(self.text) is not None

    @cached_property
    @override
    def volatile_columns(self) -> frozenset[str]:
        from reports.sources.sql.volatility import find_volatile_columns

        dialect = get_dialect(self.source)
        return find_volatile_columns(self.get_statement(dialect), dialect)

    def get_statement(self, dialect: str) -> Statement:
        """Return the statement as `dialect` reads it. Raise `ProjectError` if it has a mistake."""
        if dialect not in self._statements_by_dialect:
            from reports.sources.sql.statement import scan_statement

            statement = scan_statement(self.text, dialect, self.allowed_parameters)
            self._validate_statement(statement)
            self._statements_by_dialect[dialect] = statement
        return self._statements_by_dialect[dialect]

    def _validate_statement(self, statement: Statement) -> None:
        from reports.sources.sql.time_zones.bound_casts import find_bound_cast_to_date

        def build_error(offset: int, message: str) -> ProjectError:
            return ProjectError(f"{self.path}, line {_get_line_number(self.text, offset)}: {message}.")

        if (offset := statement.second_statement_offset) is not None:
            raise build_error(offset, "a query file holds one statement, and this one goes on after `;`")
        if not statement.code.strip():
            raise ProjectError(f"{self.path} holds no query.")
        if self.allowed_parameters is None:
            return
        for parameter in statement.parameters:
            if parameter.name not in self.allowed_parameters:
                choices = ", ".join(f":{choice}" for choice in sorted(self.allowed_parameters)) or "none"
                raise build_error(
                    parameter.start, f"there is no parameter :{parameter.name} (this query gets {choices})"
                )
        if bound := find_bound_cast_to_date(statement):
            raise build_error(
                int(bound["offset"]),
                f"casting :{bound['name']}, or a time made from it, to a date gives the UTC date, not the tenant's; "
                f"use :{bound['name']}_date, or name a zone with AT TIME ZONE",
            )


def read_sql_query(
    path: Path, allowed_parameters: Collection[str] | None, source: SourceSettings | None = None
) -> SqlQuery:
    """Return the query in the file at `path`, which is validated when it is executed.

    If `allowed_parameters` is None, the query may use any parameter. `source` is the database that will execute it.
    """
    allowed_names = None if allowed_parameters is None else frozenset(allowed_parameters)
    return SqlQuery(path=path, text=read_text_file(path), allowed_parameters=allowed_names, source=source)


def load_sql_query(
    path: Path, allowed_parameters: Collection[str] | None, source: SourceSettings | None = None
) -> SqlQuery:
    """As `read_sql_query`, but raise `ProjectError` at once unless the file is one statement with valid parameters."""
    query = read_sql_query(path, allowed_parameters, source)
    if _may_be_invalid(query):
        query.get_statement(get_dialect(source))
    return query


def get_dialect(source: SourceSettings | None) -> str:
    """Return sqlglot's name for the dialect of `source`."""
    try:
        url = source.url.get_secret_value() if source else ""
    except ProjectError:  # a process that reads no source need not have access to its `url_file`
        url = ""
    return _SQLGLOT_DIALECTS.get(re.split(r"[+:]", url)[0], "")


def find_line_number(code: str, word: str) -> int | None:
    """Return the line of the first occurrence of `word` in `code`, in any letter case, or None."""
    match = re.search(rf"(?<!\w){re.escape(word)}(?!\w)", code, re.IGNORECASE)
    return _get_line_number(code, match.start()) if match else None


def _may_be_invalid(query: SqlQuery) -> bool:
    """Return False for a single query that has only allowed parameters, and only compares `:start` and `:end`."""
    if not _SINGLE_QUERY_PATTERN.fullmatch(query.text):
        return True
    if query.allowed_parameters is None:
        return False
    names = set(_POSSIBLE_PARAMETER_PATTERN.findall(query.text))
    uncompared_names = set(_POSSIBLE_PARAMETER_PATTERN.findall(_COMPARED_BOUND_PATTERN.sub(" ", query.text)))
    return bool(names - query.allowed_parameters or uncompared_names & {"start", "end"})


def _get_line_number(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
