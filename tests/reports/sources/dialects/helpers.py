"""Reads a query through the SQL source alone, without a report."""

from contextlib import closing, contextmanager
from datetime import date, datetime
from zoneinfo import ZoneInfo

from reports.project import load_project
from reports.sources.base import ReadRequest
from reports.sources.sql.query import load_sql_query
from reports.sources.sql.source import SqlSource

# Tokyo's 3 November runs from 15:00 UTC on the 2nd to 15:00 UTC on the 3rd.
TOKYO_PARAMETERS = {
    "tenant": "acme",
    "start": datetime(2025, 11, 3, tzinfo=ZoneInfo("Asia/Tokyo")),
    "end": datetime(2025, 11, 4, tzinfo=ZoneInfo("Asia/Tokyo")),
    "start_date": date(2025, 11, 3),
    "end_date": date(2025, 11, 4),
}
BOUNDARY_TIMES = {
    "before": "2025-11-02 14:59:59",
    "first": "2025-11-02 15:00:00",
    "last": "2025-11-03 14:59:59",
    "after": "2025-11-03 15:00:00",
}


def open_source(project, url, timeout="30s"):
    project.configure(sources={"default": url}, scheduler={"query_timeout": timeout})
    loaded_project = load_project(project.root)
    return closing(SqlSource(loaded_project.settings, loaded_project.root))


@contextmanager
def open_table(source, sql):
    path = source.project_root / "query.sql"
    path.write_text(sql)
    with source.open_session() as session:
        yield session.read_table(load_sql_query(path, TOKYO_PARAMETERS), ReadRequest(parameters=TOKYO_PARAMETERS))


def read_rows(source, sql):
    with open_table(source, sql) as table:
        return [row for batch in table.batches for row in batch]


def query_source(project, url, sql, timeout="30s"):
    with open_source(project, url, timeout) as source:
        return read_rows(source, sql)
