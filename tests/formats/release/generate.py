"""Write the released format's fixtures: `0001.sqlite.sql`, `0001.postgres.sql` and `0001.json`.

Run it against a checkout of commit f46eac2, the release with ledger format 1. Copy this directory into that checkout,
and run `python -m tests.formats.release.generate` from its root. It drives the product only through its commands.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.support import postgres
from tests.support.backups import dump_database
from tests.support.project import REPOSITORY_ROOT, ProjectFixture
from tests.support.relay import ACCEPT_AND_DISCONNECT, RecordingRelay

FIXTURE_DIRECTORY = Path(__file__).parent
FIRST_PERIOD, REVISED_PERIOD, RETRY_PERIOD, PAUSED_PERIOD = PERIODS = tuple(f"2025-11-0{day}" for day in range(3, 7))
EVENT_KIND = "shipment.updated"

# The audit trail and the worker names contain the host name.
_ENTRY_POINT = "import socket; socket.gethostname = lambda: 'host'; from console.__main__ import main; main()"
_SUBSCRIBERS_QUERY = "SELECT tenant, id, id AS owner, email, name{} FROM sellers WHERE tenant = :tenant AND id = {}"


def create_project(project):
    """Six sellers, the daily reports `shipments` and `statements`, and the event report `updates`."""
    project.configure(
        smtp={"connections": 1, "return_path": "bounces@shop.test", "helo": "host"},
        public={"url": "https://mail.shop.test"},
        delivery={"retry_after": "1h"},
    )
    project.add_sellers(6, days=PERIODS)

    project.configure_report(
        "statements", subject="Abrechnung {{ period.label }}", data={"shipments": {"attach": ["csv"]}}
    )
    project.write_file("reports/statements/subscribers.sql", _SUBSCRIBERS_QUERY.format(", 'de_DE' AS locale", 1))
    project.write_file(
        "reports/statements/body.html",
        '{% extends "layout.html" %}{% block content %}<p>{{ 1234.5 | number(2) }}</p>'
        '{% for row in data.shipments %}<p>{{ row.item }}</p>{% endfor %}{% include "signature.html" %}{% endblock %}',
    )
    project.write_file("templates/signature.html", "<p>Original signature</p>")
    (project.root / "reports/statements/body.txt").unlink()

    project.configure_report("updates", every=None, at=None, event=EVENT_KIND, subject="Update {{ event.id }}")
    project.write_file("reports/updates/subscribers.sql", _SUBSCRIBERS_QUERY.format("", ":seller"))
    project.write_file("reports/updates/shipments.sql", "SELECT :tenant AS tenant, :seller AS seller_id, :item AS item")


def correct_shipments(project):
    """Change the rows of sellers 1 and 2 in `REVISED_PERIOD`."""
    project.execute_sql(
        "UPDATE shipments SET item = 'corrected' WHERE seller_id <= 2 AND date(updated_at) = ?", (REVISED_PERIOD,)
    )


def fill_ledger(project):
    """Run the scenario, and return what the test cannot read from the dump."""

    def run_command(*arguments, allowed_statuses=(0,)):
        result = subprocess.run(
            [sys.executable, "-P", "-c", _ENTRY_POINT, *arguments],
            cwd=project.root,
            env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT), "SUDO_USER": "operator"},
            capture_output=True,
            text=True,
        )
        assert result.returncode in allowed_statuses, result.stdout + result.stderr
        return result.stdout

    def queue_period(period, report="shipments"):
        run_command("replay", report, "--period", period, "--yes")

    def run_service(deferred_address=None):
        project.relay.on_rcpt = {deferred_address: "450 4.2.2 Mailbox full"}.get
        run_command("run", "--once", allowed_statuses=(0, 1))  # 1: there is an unknown or a dead letter

    def read_feed():
        return [json.loads(line) for line in run_command("feed", "--consumer", "billing").splitlines()]

    create_project(project)
    run_command("migrate")

    # Seller 3's delivery becomes unknown, and seller 4's a dead letter.
    project.configure(delivery={"attempts": 1})
    project.relay.on_data = {"s3@acme.test": ACCEPT_AND_DISCONNECT}.get
    queue_period(FIRST_PERIOD)
    run_service(deferred_address="s4@acme.test")
    project.configure(delivery={"attempts": None})
    project.relay.on_data = lambda address: None
    run_command("feed", "--consumer", "billing", "--ack", read_feed()[-1]["cursor"])

    # Seller 1's correction is sent, and seller 2's stays queued.
    queue_period(REVISED_PERIOD)
    run_service()
    correct_shipments(project)
    run_command("revise", "shipments", "--period", REVISED_PERIOD, "--yes")
    run_service(deferred_address="s2@acme.test")

    queue_period(RETRY_PERIOD)
    run_service(deferred_address="s5@acme.test")

    # The service does not run after this point.
    queue_period(PAUSED_PERIOD)
    run_command("pause", "shipments", "--period", PAUSED_PERIOD)
    queue_period(FIRST_PERIOD, "statements")
    run_command("suppress", "add", "s6@acme.test")
    run_command("emit", EVENT_KIND, "--tenant", "acme", "--id", "pending", "--data", '{"seller": 2, "item": "parcel"}')
    token = run_command("token", "create", "helpdesk", "--role", "support").strip()

    first_mail = project.relay.get_mails_to("s1@acme.test")[0]
    return {
        "generated_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "token": token,
        "unsubscribe_url": first_mail.message["List-Unsubscribe"].strip("<>"),
        "return_path": first_mail.sender,
        "received_mails": [f"{mail.key} {mail.recipients[0]}" for mail in project.relay.mails],
        "unacknowledged_cursors": [entry["cursor"] for entry in read_feed()],
    }


def main():
    metadata = {}
    with (
        postgres.run_postgres_cluster(fsync="off", timezone="UTC") as cluster,
        tempfile.TemporaryDirectory() as directory,
    ):
        for database, url in {
            "sqlite": f"sqlite:///{directory}/ledger.db",
            "postgres": cluster.get_url("postgres"),
        }.items():
            with RecordingRelay(pipelining=False) as relay:
                metadata[database] = fill_ledger(ProjectFixture(Path(directory, database), url, relay))
            sql = dump_database(url)
            for machine_value in (
                directory,
                str(REPOSITORY_ROOT),
                f"@{socket.gethostname()}",
                f"{socket.gethostname()}/",
            ):
                assert machine_value not in sql, f"The {database} dump contains {machine_value!r}."
            (FIXTURE_DIRECTORY / f"0001.{database}.sql").write_text(sql)
    (FIXTURE_DIRECTORY / "0001.json").write_text(json.dumps(metadata, indent=2) + "\n")


if __name__ == "__main__":
    main()
