"""Column types store the same value however it is written."""

from datetime import datetime
from zoneinfo import ZoneInfo

from sqlalchemy import insert, select

from ledger.tables import component_errors

TIMESTAMP = datetime(2025, 11, 3, 7, 30, tzinfo=ZoneInfo("Europe/Berlin"))


def test_bound_and_bulk_inserted_timestamps_are_stored_identically(ledger):
    def insert_and_select(transaction):
        transaction.execute(insert(component_errors), component="bound", message="", started_at=TIMESTAMP)
        transaction.bulk_insert(component_errors, ("component", "message", "started_at"), [("bulk", "", TIMESTAMP)])
        query = select(component_errors.c.component, component_errors.c.started_at)
        return transaction.fetch_dict(query.where(component_errors.c.started_at == TIMESTAMP))

    assert ledger.write(insert_and_select) == {"bound": TIMESTAMP, "bulk": TIMESTAMP}
