"""Audit entries that format 1 wrote for several tenants become visible to each of them."""

import sqlite3
from contextlib import closing
from pathlib import Path

from ledger.admin.audit_log import select_audit_entries


def test_released_entries_are_cut_to_the_readers_tenants(sqlite_project):
    ledger_path = sqlite_project.root / "released.db"
    with closing(sqlite3.connect(ledger_path)) as connection:
        connection.executescript((Path(__file__).parent / "0001.sqlite.sql").read_text())
        connection.executescript("""
            UPDATE runs SET tenant = 'zenith' WHERE period = '2025-11-04';
            UPDATE history SET action_id = 1 WHERE action_id = 2;
            DELETE FROM actions WHERE id > 1;
            UPDATE actions SET tenant = NULL, summary = 'shipments 2025-11-03..2025-11-04, 2 tenants: 6 to send';
            INSERT INTO actions (at, actor, command, summary) VALUES
                ('2027-01-06 07:00:00.000', 'ana', 'pause', 'everything'),
                ('2027-01-06 07:00:00.000', 'ana', 'acknowledge',
                 'shipments 2025-11-01 (tenants acme, zenith) was missed.');
        """)
    sqlite_project.configure(ledger=f"sqlite:///{ledger_path}")
    result = sqlite_project.run_cli("migrate")
    assert result.exit_code == 0, result.stderr

    with sqlite_project.open_context() as context:
        entries = context.ledger.read(select_audit_entries, ["acme"])
    assert [(entry.command, entry.summary) for entry in entries] == [
        ("acknowledge", "tenant acme"),
        ("pause", "everything"),
        ("replay", "shipments 2025-11-03, tenant acme"),
    ]
