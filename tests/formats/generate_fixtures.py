"""Generates a small populated ledger of the current format for each database.

Run `python -m tests.formats.generate_fixtures` for each new format. Never regenerate the files of a released format.
"""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import migrations
from tests.support import postgres
from tests.support.backups import dump_database
from tests.support.project import REPORT_DATE, ProjectFixture
from tests.support.relay import ACCEPT_AND_DISCONNECT, RecordingRelay

FIXTURE_DIRECTORY = Path(__file__).parent
NEXT_REPORT_DATE = "2025-11-04"


def populate_ledger(project):
    """Create a run with a sent, a rejected and an unknown mail, a queued run, a suppression, a token and an event."""
    project.configure(smtp={"connections": 1})
    project.add_sellers(3, days=(REPORT_DATE, NEXT_REPORT_DATE))
    project.relay.on_rcpt = {"s2@acme.test": "550 5.1.1 No such user"}.get
    project.relay.on_data = {"s3@acme.test": ACCEPT_AND_DISCONNECT}.get
    project.run_cli("migrate")
    project.replay_period()
    project.run_worker_once()
    project.replay_period(period=NEXT_REPORT_DATE)
    for command in ("suppress add s2@acme.test", "token create ana", "emit shipped --tenant acme --id first"):
        result = project.run_cli(*command.split())
        assert result.exit_code == 0, result.stderr


@patch("socket.gethostname", lambda: "host")  # this patch and the next fix the actor in the audit log
@patch.dict(os.environ, SUDO_USER="operator")
def main():
    with (
        postgres.run_postgres_cluster(fsync="off") as cluster,
        tempfile.TemporaryDirectory() as directory,
        RecordingRelay() as relay,
    ):
        urls = {"sqlite": f"sqlite:///{directory}/ledger.db", "postgres": cluster.get_url("postgres")}
        for database, url in urls.items():
            populate_ledger(ProjectFixture(Path(directory, database), url, relay))
            (FIXTURE_DIRECTORY / f"{migrations.FORMATS[-1]}.{database}.sql").write_text(dump_database(url))


if __name__ == "__main__":
    main()
