"""The snapshot builder works with any registered `DataSource`."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import pytest

from core.errors import DataError
from reports.models.columns import ColumnType
from reports.project import load_project
from reports.snapshot.reader import read_snapshot
from reports.snapshot.spool import Spool
from reports.sources.base import Column, DataSource, Query, SourceTable
from reports.sources.pools import SourcePools
from reports.sources.registry import DATA_SOURCES
from reports.tenants import read_tenants
from scheduler.periods.calendar import Calendar
from scheduler.periods.timeline import Timeline
from tests.support.project import REPORT_DATE, parse_utc

SCHEMA = [Column("tenant", ColumnType.TEXT), Column("id", ColumnType.INTEGER), Column("owner"), Column("email")]


@dataclass(frozen=True, kw_only=True)
class InMemoryQuery(Query):
    rows: list


class InMemorySource(DataSource):
    def open_session(self):
        return nullcontext(self)

    def read_table(self, query, request):
        assert (request.parameters["tenant"], request.parameters["start"]) == ("acme", parse_utc(REPORT_DATE))
        return SourceTable(path=query.path, schema=SCHEMA, batches=iter([query.rows]))


@pytest.fixture
def read_subscribers(sqlite_project, monkeypatch):
    """Return a function that reads a snapshot whose subscribers come from `InMemorySource`."""
    monkeypatch.setitem(DATA_SOURCES, InMemoryQuery, InMemorySource)
    sqlite_project.add_sellers(1)
    project = load_project(sqlite_project.root)
    report = project.get_report("shipments")
    period = Timeline.from_calendar(Calendar("UTC", "UTC", every="day")).get_period_at(parse_utc(REPORT_DATE))

    def read_with_rows(*rows):
        query = InMemoryQuery(path=project.root / "memory", rows=list(rows))
        with SourcePools(project) as sources, Spool() as spool:
            tenant = read_tenants(project, sources).tenants_by_id["acme"]
            snapshot = read_snapshot(project, sources, spool, replace(report, subscribers_query=query), tenant, period)
            return list(snapshot.iter_subscribers())

    return read_with_rows


def test_subscribers_from_new_source_are_joined_to_sql_rows(read_subscribers):
    [subscriber] = read_subscribers(("acme", 7, 1, "ann@acme.test"))
    assert (subscriber.id, subscriber.address, subscriber.row_count) == ("7", "ann@acme.test", 1)


def test_new_source_gets_tenant_isolation_check(read_subscribers):
    with pytest.raises(DataError, match="memory gave a row of another tenant"):
        read_subscribers(("beta", 7, 1, "bo@beta.test"))
