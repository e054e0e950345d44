"""The source databases that the ledger's project has read, and samples of the subscribers that they gave."""

from collections.abc import Collection

from sqlalchemy import delete, select

from ledger.db.connection import Transaction
from ledger.db.sql_types import insert_or_ignore
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row
from ledger.tables import project_sources, runs


def select_source_fingerprints(transaction: Transaction) -> set[str]:
    return set(transaction.execute(select(project_sources.c.fingerprint)).scalars())


def insert_source_fingerprints(transaction: Transaction, fingerprints: Collection[str]) -> None:
    for fingerprint in sorted(set(fingerprints) - select_source_fingerprints(transaction)):
        transaction.execute(insert_or_ignore(project_sources), fingerprint=fingerprint)


def replace_source_fingerprints(transaction: Transaction, fingerprints: Collection[str]) -> None:
    transaction.execute(delete(project_sources))
    insert_source_fingerprints(transaction, fingerprints)


def select_latest_frozen_runs(transaction: Transaction, report_ids: Collection[str], limit: int) -> list[Run]:
    """Return the newest calendar runs of `report_ids` that have subscribers and have not been pruned."""
    query = (
        select(*RUN_COLUMNS)
        .where(runs.c.report.in_(report_ids), runs.c.frozen_at.is_not(None), runs.c.end.is_not(None))
        .where(runs.c.audience > 0)
        .order_by(runs.c.id.desc())
        .limit(limit)
    )
    return [run for run in transaction.fetch_all(build_run_from_row, query) if not run.retention_stage_started]
