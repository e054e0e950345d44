"""The registry of data sources: which query class a file selects, and which source executes it."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from config.fields import InputFormats
from reports.sources.base import DataSource, Query
from reports.sources.command import CommandQuery, CommandSource
from reports.sources.files.source import FileQuery, FileSource
from reports.sources.sql.query import SqlQuery, read_sql_query
from reports.sources.sql.source import SqlSource

DATA_SOURCES: Mapping[type[Query], type[DataSource[Any]]] = {
    SqlQuery: SqlSource,
    FileQuery: FileSource,
    CommandQuery: CommandSource,
}


def load_query(
    path: Path, allowed_parameters: Collection[str] | None, input_formats: InputFormats | None = None
) -> Query:
    """Return the query that the suffix of `path` selects. Raise `ProjectError` if the file is unreadable.

    If `allowed_parameters` is None, the query may use any parameter.
    """
    if path.suffix.lower() == ".sql":
        return read_sql_query(path, allowed_parameters)
    return FileQuery(path=path, input_formats=input_formats or {})
