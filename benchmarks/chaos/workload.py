"""The project under test: an hourly report for two tenants, with a backlog of several periods."""

import math
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from benchmarks.chaos import events
from ledger.db.connection import Ledger
from ledger.db.schema import migrate_ledger
from operations.context import open_app_context
from reports.project import load_project
from scheduler.service import Scheduler

CONNECTIONS_PER_WORKER = 6
WORKLOAD_LEASE_SECONDS = 2
REPLY_TIMEOUT_SECONDS = 3
WORKLOAD_REPORT = "hourly"
WORKLOAD_TENANTS = ("east", "west")
_MAX_SELLER_COUNT = 7500  # enough for a run to be staged in several transactions
_ARCHIVED_REPORT_SETTINGS = """
    deliver_to = ["mail", "archive"]
    data.sales.attach = ["csv"]
    data.sales.columns = ["id"]
"""


@dataclass(frozen=True)
class Workload:
    seller_count: int
    periods: list[str]

    def compute_expected_keys(self):
        """Compute the keys from the documented formula, so that a delivery absent from the ledger counts as lost."""
        return {
            sha256(f"{tenant}\0{seller}\0{period}\0{WORKLOAD_REPORT}\x001".encode()).hexdigest()
            for tenant in WORKLOAD_TENANTS
            for period in self.periods
            for seller in range(self.seller_count)
        }


def write_workload(directory, environment, relay, delivery_count, *, idempotent):
    """Write a project with at least `delivery_count` deliveries due, initialize its ledger, and return the Workload."""
    seller_count = min(_MAX_SELLER_COUNT, math.ceil(delivery_count / (2 * len(WORKLOAD_TENANTS))))
    period_count = math.ceil(delivery_count / (seller_count * len(WORKLOAD_TENANTS)))
    # The last period ends at the start of the current minute, so no further period is due for nearly an hour.
    end = datetime.now(UTC).replace(second=0, microsecond=0)
    period_starts = [end - timedelta(hours=offset) for offset in range(period_count, 0, -1)]
    relay_settings = f'host = "{environment.host}"\nport = {relay.port}\nsecurity = "none"'
    if environment.uses_mail_api:
        relay_settings = f'transport = "mailgun"\napi_url = "http://{environment.host}:{relay.port}"\napi_key = "fake"'
    archive_settings = ""
    if archive := environment.archive_directory:  # an interrupted delivery is repeated after `reply_timeout`
        archive_settings = f'destinations.archive = {{ url = "{archive.as_uri()}", reply_timeout = "3s" }}'
    files = {
        "reportfan.toml": f"""
            ledger = "{environment.ledger_url}"
            tenants = "tenants.csv"
            sources.default = "sqlite:///source.db"
            mail.from = "reports@chaos.test"
            delivery = {{ lease = "{WORKLOAD_LEASE_SECONDS}s", retry_after = "1s", attempts = 1 }}
            scheduler.readers = 1
            {archive_settings}
            [smtp]
            {relay_settings}
            connections = {CONNECTIONS_PER_WORKER}
            timeout = "2s"
            reply_timeout = "{REPLY_TIMEOUT_SECONDS}s"
            {'provider = "resend"' if idempotent else ""}
        """,
        "tenants.csv": "id,timezone\n" + "".join(f"{tenant},UTC\n" for tenant in WORKLOAD_TENANTS),
        f"reports/{WORKLOAD_REPORT}/report.toml": f"""
            cron = "{end.minute} * * * *"
            settle = "0s"
            catch_up = "{max(1, period_count * 3 // 4)}h"  # the oldest periods are missed, for replays to expand
            subject = "Report"
            subscribers = "subscribers.sql"
            data.sales.query = "sales.sql"
            data.sales.owner = "id"
            {_ARCHIVED_REPORT_SETTINGS if archive else ""}
        """,
        f"reports/{WORKLOAD_REPORT}/subscribers.sql": "SELECT :tenant AS tenant, id, id AS owner, email FROM sellers",
        f"reports/{WORKLOAD_REPORT}/sales.sql": "SELECT :tenant AS tenant, id FROM sellers",
        f"reports/{WORKLOAD_REPORT}/body.txt": "{{ period.label }} {{ data.sales[0].id }}",
    }
    for relative_path, text in (files | events.EVENT_REPORT_FILES).items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text(text)
    with closing(sqlite3.connect(directory / "source.db")) as source, source:
        source.execute("CREATE TABLE sellers (id, email)")
        source.executemany(
            "INSERT INTO sellers VALUES (?, ?)", ((index, f"s{index}@chaos.test") for index in range(seller_count))
        )

    with Ledger(environment.ledger_url) as ledger:
        migrate_ledger(ledger)
    with open_app_context(load_project(directory), clock_shift=period_starts[0] - end) as context:
        Scheduler(context.project, context.ledger, context.sources).run_once()
    return Workload(seller_count=seller_count, periods=[start.isoformat(timespec="minutes") for start in period_starts])
