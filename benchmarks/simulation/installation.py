"""The simulated installation: its project files and its source database."""

import os
import shutil
import sqlite3
from contextlib import closing

CORRECT_SENDER = "reports@shop.test"

_SETTINGS = """\
ledger = "{ledger_url}"
tenants = "tenants.csv"
sources.default = "sqlite:///{source_file}"
mail.from = "{sender}"
public.url = "https://mail.shop.test"
smtp = {{ host = "127.0.0.1", port = {relay_port}, security = "none", connections = 2 }}
"""
_DEFINITION = """\
every = "{every}"
at = "{at:%R}"
subject = "Sales of {{{{ period.label }}}}"
subscribers = "subscribers.sql"

[data.sales]
query = "sales.sql"
owner = "owner"
"""
_SOURCE_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE tenants (key, id PRIMARY KEY);
CREATE TABLE subscribers (id PRIMARY KEY, tenant_key, email);
CREATE TABLE sales (id PRIMARY KEY, report_key, tenant_key, owner, occurred_at);
CREATE INDEX sales_by_time ON sales (report_key, tenant_key, occurred_at);
"""
_TENANT_FILTER = "tenant_key = (SELECT key FROM tenants WHERE id = :tenant)"
_SUBSCRIBERS_QUERY = f"SELECT :tenant AS tenant, id, id AS owner, email FROM subscribers WHERE {_TENANT_FILTER}"
_SALES_QUERY = (
    "SELECT :tenant AS tenant, owner, id FROM sales WHERE report_key = '{report_key}' AND "
    f"{_TENANT_FILTER} AND occurred_at >= :start AND occurred_at < :end ORDER BY owner, id"
)
_ROW_LOOP = "{{% for row in {section}.sales %}}[{section} {{{{ row.id }}}}]\n{{% endfor %}}"

BROKEN_REPORT_FILES = {
    "sales.sql": "SELECT * FROM dropped_table WHERE tenant = :tenant AND day >= :start AND day < :end",
    "subscribers.sql": "SELECT * FROM dropped_table WHERE tenant = :tenant",
    "report.toml": "every = ",
    "body.txt": "{{ (data.sales|list + late.sales|list)[0].dropped_column }}",
}


class Installation:
    """Faults change the attributes, and `deploy` writes the files that result."""

    def __init__(self, *, root, ledger_url, relay_port, reports, tenants):
        self.root, self.reports, self.tenants = root, reports, tenants
        self.subscribers = []
        self.sender = CORRECT_SENDER
        self.has_invalid_settings = False
        self.has_wrong_source = False
        self._ledger_url, self._relay_port = ledger_url, relay_port
        self._deployed_files = {}
        root.mkdir(parents=True)
        with closing(sqlite3.connect(root / "source.db")) as source:
            source.executescript(_SOURCE_SCHEMA)

    def list_schedulable_pairs(self):
        """Return the pairs of report and tenant whose calendar a scheduler can read now."""
        return [
            (report, tenant)
            for report in self.reports
            for tenant in self.tenants
            if report.is_present and report.broken_file != "report.toml" and not self.has_invalid_settings
            if tenant.is_present and not tenant.has_invalid_zone
        ]

    def insert_subscriber(self, subscriber):
        self.subscribers.append(subscriber)
        values = (subscriber.id, subscriber.tenant.key, subscriber.address)
        self._execute_sql("INSERT INTO subscribers VALUES (?, ?, ?)", [values])

    def delete_subscriber(self, subscriber):
        self.subscribers.remove(subscriber)
        self._execute_sql("DELETE FROM subscribers WHERE id = ?", [(subscriber.id,)])

    def insert_rows(self, rows):
        values = [
            (row.id, row.report.key, row.subscriber.tenant.key, row.subscriber.id, f"{row.occurred_at:%F %T}")
            for row in rows
        ]
        self._execute_sql("INSERT INTO sales VALUES (?, ?, ?, ?, ?)", values)

    def deploy(self, now):
        """Write the files that have changed, with the modification time `now`, and delete the absent reports."""
        files = self._render_files()
        for name in self._deployed_files.keys() - files.keys():
            shutil.rmtree((self.root / name).parent, ignore_errors=True)
        for name, text in files.items() - self._deployed_files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            os.utime(path, (now.timestamp(), now.timestamp()))
            if name == "tenants.csv":
                # A former id keeps its rows, so that a run which is read under it is not empty.
                values = [(tenant.key, tenant_id) for tenant in self.tenants for tenant_id in tenant.ids]
                self._execute_sql("INSERT OR IGNORE INTO tenants VALUES (?, ?)", values)
        self._deployed_files = files

    def _render_files(self):
        settings = _SETTINGS.format(
            ledger_url=self._ledger_url,
            source_file="missing/source.db" if self.has_wrong_source else "source.db",
            sender=self.sender,
            relay_port=self._relay_port,
        )
        tenant_lines = [
            f"{tenant.id},{'Mars/Olympus' if tenant.has_invalid_zone else tenant.zone}\n"
            for tenant in self.tenants
            if tenant.is_present
        ]
        return {
            "reportfan.toml": settings + ("misspelt_setting = 1\n" if self.has_invalid_settings else ""),
            "tenants.csv": "".join(["id,timezone\n", *tenant_lines]),
        } | {
            f"reports/{report.id}/{name}": BROKEN_REPORT_FILES[name] if name == report.broken_file else text
            for report in self.reports
            if report.is_present
            for name, text in _render_report_files(report).items()
        }

    def _execute_sql(self, statement, rows):
        with closing(sqlite3.connect(self.root / "source.db")) as source, source:
            source.execute("PRAGMA synchronous = OFF")
            source.executemany(statement, rows)


def _render_report_files(report):
    definition = _DEFINITION.format(every=report.schedule.every, at=report.schedule.at)
    body = _ROW_LOOP.format(section="data")
    if report.has_row_ids:
        definition += 'id = "id"\n'
        body += _ROW_LOOP.format(section="late")
    return {
        "report.toml": definition,
        "subscribers.sql": _SUBSCRIBERS_QUERY,
        "sales.sql": _SALES_QUERY.format(report_key=report.key),
        "body.txt": body,
    }
