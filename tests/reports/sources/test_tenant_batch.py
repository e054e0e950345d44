"""Prefetching the queries of several tenants from a real PostgreSQL server."""

from unittest.mock import patch

from reports.sources.base import ReadRequest
from reports.sources.sql.dialects.postgres import PostgresAdapter
from reports.sources.tenant_batch import TenantBatch


def test_query_that_repeats_for_each_period_is_not_executed_again_after_prefetch(sqlite_project, cluster):
    sqlite_project.configure(sources={"default": cluster.get_url("postgres")})
    sqlite_project.write_file("reports/shipments/subscribers.sql", "SELECT CAST(:tenant AS text) AS tenant")
    with sqlite_project.open_context() as context, TenantBatch(context.sources) as batch:

        def read_tenant_cell(tenant_id):
            with batch.begin_transaction() as transaction:
                query = context.project.reports["shipments"].subscribers_query
                [[(cell,)]] = transaction.read_table(query, ReadRequest(parameters={"tenant": tenant_id})).batches
                return cell

        assert list(map(read_tenant_cell, "aa")) == ["a", "a"]
        batch.prefetch_tenants(["b", "c"])
        with patch.object(PostgresAdapter, "stream_rows", side_effect=AssertionError("executed again")):
            assert list(map(read_tenant_cell, "bbcc")) == ["b", "b", "c", "c"]
        assert read_tenant_cell("b") == "b"
