"""Frozen content that cannot be decoded fails only the deliveries that need it."""

import pytest
from sqlalchemy import delete, update

from ledger.runs.store import fetch_runs
from ledger.tables import editions, row_chunks
from reports.attachments.registry import TABLE_FORMATS


@pytest.mark.parametrize(
    ("statement", "expected_counts"),
    [
        (update(editions).values(content=b"\xc1damaged"), {"failed": 3}),
        (delete(editions), {"failed": 3}),
        (update(row_chunks).values(content=b"\xc1damaged"), {"failed": 3}),
    ],
)
def test_damaged_content_fails_only_its_deliveries(project, statement, expected_counts):
    project.set_tenants(acme="UTC", beta="UTC")
    project.add_sellers(3)
    project.add_sellers(3, "beta")
    project.replay_period()
    with project.open_context() as context:
        [run] = context.ledger.read(fetch_runs, tenants=["acme"])
        context.ledger.write(lambda transaction: transaction.execute(statement.filter_by(run_id=run.id)))
    project.run_worker_once()
    counts_by_tenant = {run["tenant"]: run["counts"] for run in project.list_runs()}
    assert counts_by_tenant == {"acme": expected_counts, "beta": {"sent": 3}}


@pytest.mark.slow
def test_attachment_format_that_the_worker_lacks_fails_only_its_deliveries(sqlite_project, monkeypatch):
    sqlite_project.configure_report("statement", data={"shipments": {"attach": ["csv"]}})
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    sqlite_project.replay_period(report="statement")
    sqlite_project.configure_report("statement", data={"shipments": {"attach": None}})
    monkeypatch.delitem(TABLE_FORMATS, "csv")
    sqlite_project.run_worker_once()
    counts_by_report = {run["report"]: run["counts"] for run in sqlite_project.list_runs()}
    assert counts_by_report == {"shipments": {"sent": 2}, "statement": {"failed": 2}}
    assert "attachment format 'csv'" in sqlite_project.lookup_delivery("1", "--report", "statement")["reason"]
