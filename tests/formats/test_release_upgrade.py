"""Upgrading a ledger that the released code wrote. `release/generate.py` has the scenario."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from ledger.db.connection import Ledger
from ledger.keyed_hashes import hash_address
from tests.console.web.helpers import ConsoleServer
from tests.formats.release.generate import (
    EVENT_KIND,
    FIRST_PERIOD,
    FIXTURE_DIRECTORY,
    PAUSED_PERIOD,
    RETRY_PERIOD,
    REVISED_PERIOD,
    correct_shipments,
    create_project,
)
from tests.support.backups import get_sqlite_file, load_sql_script
from tests.support.bounce_messages import build_dsn, ingest_messages
from tests.support.project import ProjectFixture, wait_until
from tests.support.public_client import open_public_client

AFTER_RETRY_DELAY = timedelta(hours=2)  # `delivery.retry_after` is 1h, plus up to 25% jitter
VIEW_COLUMNS = {
    "report_runs": "period_start, period_end, due, state, reason, frozen_at, done_at, audience, queued, sent,"
    " delivered, bounced, unknown, rejected, failed, cancelled, skipped",
    "report_deliveries": "key, copy, subscriber, address, state, cause, reason, attempts, version",
    "report_attempts": "key, attempt, at, state, reply, address, relay, template, dated, body_hash",
}
# These two statements use the released format's names, since they run before `migrate`.
UPDATE_POSTGRES_ORIGIN = """
    UPDATE reportfan.identity SET origin = concat(
        'cluster ', (pg_control_system()).system_identifier,
        ', database ', (SELECT oid FROM pg_database WHERE datname = current_database()),
        ', table ', tableoid, ', timeline ', left(pg_walfile_name(pg_current_wal_lsn()), 8))
"""
ADVANCE_TRANSACTION_ID = """
    DO $$ BEGIN
        WHILE pg_current_xact_id()::text::bigint <= (SELECT max(writer) FROM reportfan.history) LOOP COMMIT; END LOOP;
    END $$
"""

BOTH_UPGRADE_MODES = pytest.mark.parametrize("upgrade_mode", ["in_place", "restored"])


def execute_sql(project, statement, *parameters):
    if path := get_sqlite_file(project.ledger_url):
        connection = sqlite3.connect(path, autocommit=True)
    else:
        connection = psycopg.connect(project.ledger_url, autocommit=True, options="-c search_path=reportfan")
    with closing(connection):
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None


def restore_identity(project):
    """Make the loaded dump look like the database that the release wrote, except for SQLite's marker file."""
    if get_sqlite_file(project.ledger_url):
        [(origin,)] = execute_sql(project, "SELECT origin FROM identity")
        execute_sql(project, "PRAGMA journal_mode = WAL")
        execute_sql(project, f"PRAGMA schema_version = {origin.removeprefix('schema version ')}")
    else:
        execute_sql(project, UPDATE_POSTGRES_ORIGIN)
        execute_sql(project, ADVANCE_TRANSACTION_ID)  # the feed hides entries with a transaction id from the future


def write_marker_file(project, extra_id_count=0):
    """Write the released format: the ledger's id, the marker file's inode, and the sum of all sequences."""
    ledger_path = Path(get_sqlite_file(project.ledger_url))
    marker_path = ledger_path.with_name(f".{ledger_path.name}.witness")
    marker_path.touch()
    [(ledger_id, id_count)] = execute_sql(project, "SELECT (SELECT id FROM identity), sum(seq) FROM sqlite_sequence")
    marker_path.write_text(f"{ledger_id} {marker_path.stat().st_ino} {id_count + extra_id_count:020}\n")


def run_command(project, *arguments):
    result = project.run_cli(*arguments)
    assert result.exit_code == 0, result.stdout + result.stderr
    return result.stdout


def get_delivery(project, seller, period):
    return project.lookup_delivery(f"s{seller}@acme.test", "--report", "shipments", "--period", period)


def get_counts(project, period):
    return {run["edition"]: run["counts"] for run in project.list_runs("shipments", "--period", period)}


def find_mails(project, subject):
    return [mail for mail in project.relay.mails if mail.message["Subject"] == subject]


def list_recipients(project, subject):
    return sorted(mail.recipients[0] for mail in find_mails(project, subject))


def read_feed(project, consumer):
    return [json.loads(line) for line in run_command(project, "feed", "--consumer", consumer).splitlines()]


def read_views(project):
    return {
        view: Counter(execute_sql(project, f"SELECT report, tenant, period, edition, {columns} FROM {view}"))
        for view, columns in VIEW_COLUMNS.items()
    }


def assert_blocked_until_recovered(project):
    health = project.run_cli("health")
    assert health.exit_code == 1 and "restored copy" in health.stdout + health.stderr
    replay = project.run_cli("replay", "shipments", "--period", FIRST_PERIOD, "--yes")
    assert replay.exit_code != 0 and "restored copy" in replay.stderr
    assert project.run_cli_json("recover", "--nothing-lost", "--yes")["noticed"]


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.param


@pytest.fixture
def upgrade_mode():
    return "in_place"


@pytest.fixture
def metadata(database):
    return json.loads((FIXTURE_DIRECTORY / "0001.json").read_text())[database]


@pytest.fixture
def start_time(metadata, monkeypatch):
    """Start every ledger's clock one minute after the dump was made, so that no test depends on today's date."""
    start_time = datetime.fromisoformat(metadata["generated_at"]) + timedelta(minutes=1)
    offset, initialize = start_time - datetime.now(UTC), Ledger.__init__

    def initialize_with_offset(self, *arguments, clock_shift=timedelta(), **options):
        initialize(self, *arguments, clock_shift=clock_shift + offset, **options)

    monkeypatch.setattr(Ledger, "__init__", initialize_with_offset)
    return start_time


@pytest.fixture
def loaded_project(request, database, metadata, start_time, tmp_path, relay):
    """The dump is loaded and not yet migrated. Teardown checks that no key was sent twice, before or after."""
    if database == "sqlite":
        url = f"sqlite:///{tmp_path}/ledger.db"
    else:
        cluster = request.getfixturevalue("cluster")
        url = cluster.get_url(cluster.create_database())
    load_sql_script(url, (FIXTURE_DIRECTORY / f"0001.{database}.sql").read_text())
    project = ProjectFixture(tmp_path / "project", url, relay)
    create_project(project)
    correct_shipments(project)
    yield project
    key_counts = Counter([mail.split()[0] for mail in metadata["received_mails"]] + [mail.key for mail in relay.mails])
    assert [key for key, count in key_counts.items() if count > 1] == []


@pytest.fixture
def project(loaded_project, database, upgrade_mode):
    """The upgraded ledger. Only a restored copy gets `recover`."""
    if upgrade_mode == "in_place":
        restore_identity(loaded_project)
        if database == "sqlite":
            write_marker_file(loaded_project)
    run_command(loaded_project, "migrate")
    if upgrade_mode == "restored":
        assert_blocked_until_recovered(loaded_project)
    return loaded_project


@BOTH_UPGRADE_MODES
def test_queued_mail_is_sent_with_its_frozen_content(project):
    project.execute_sql("UPDATE shipments SET item = 'changed'")
    project.write_file("templates/signature.html", "<p>Changed signature</p>")
    project.write_file("reports/shipments/body.txt", "Changed template")

    project.run_worker_once()
    [statement] = project.relay.mails  # the retries are not yet due, and the other queued run is paused
    assert statement.message["Subject"] == f"Abrechnung {FIRST_PERIOD}"
    for expected in ('lang="de', "1.234,50", f"acme-1-{FIRST_PERIOD}", "Original signature"):
        assert expected in statement.html
    [attachment] = statement.message.iter_attachments()
    assert attachment.get_filename().endswith(".csv") and f"acme-1-{FIRST_PERIOD}" in attachment.get_content()

    project.run_worker_once(AFTER_RETRY_DELAY)
    assert len(project.relay.mails) == 3
    [retry] = find_mails(project, f"Shipments for {RETRY_PERIOD}")
    assert retry.text.startswith(f"Hello Seller 5: [acme-5-{RETRY_PERIOD}]")
    deferral, acceptance = get_delivery(project, 5, RETRY_PERIOD)["attempts"]
    assert "Mailbox full" in deferral["reply"] and acceptance["reply"].startswith("250")
    [correction] = find_mails(project, f"Correction: Shipments for {REVISED_PERIOD}")
    assert correction.text.startswith("Hello Seller 2: [corrected]")
    assert get_counts(project, REVISED_PERIOD) == {1: {"sent": 6}, 2: {"sent": 2, "skipped": 4}}


@pytest.mark.slow
def test_replay_queues_only_the_dead_letter_and_the_unknown_can_be_resolved(project):
    project.run_worker_once(AFTER_RETRY_DELAY)
    assert get_counts(project, FIRST_PERIOD) == {1: {"sent": 4, "unknown": 1, "failed": 1}}
    assert project.replay_period(period=f"{REVISED_PERIOD}..{RETRY_PERIOD}")["to_send"] == 0
    assert project.run_cli_json("revise", "shipments", "--period", REVISED_PERIOD, "--yes")["to_send"] == 0

    assert project.replay_period(period=FIRST_PERIOD)["to_send"] == 1
    project.run_worker_once(AFTER_RETRY_DELAY)
    unknown = get_delivery(project, 3, FIRST_PERIOD)
    assert unknown["state"] == "unknown"
    run_command(project, "resolve", unknown["key"], "--as", "sent", "--yes")
    assert project.replay_period(period=FIRST_PERIOD)["to_send"] == 0
    assert get_counts(project, FIRST_PERIOD) == {1: {"sent": 6}}
    assert list_recipients(project, f"Shipments for {FIRST_PERIOD}") == ["s4@acme.test"]


@pytest.mark.slow
def test_stop_of_all_reports_survives_a_change_of_address_after_the_upgrade(loaded_project, request):
    project = loaded_project
    [(secret,)] = execute_sql(project, "SELECT secret FROM identity")
    execute_sql(
        project,
        "INSERT INTO suppressions (since, whom, tenant, ground, address, source) SELECT since, "
        f"'{hash_address(secret, 's1@acme.test')}', 'acme', 'unsubscribe', 's1@acme.test', 'the recipient' "
        "FROM suppressions",
    )
    request.getfixturevalue("project")  # upgrades the ledger
    project.execute_sql("UPDATE sellers SET email = 'new' || email")
    project.execute_sql("UPDATE shipments SET item = 'corrected'")

    project.run_cli_json("revise", "shipments", "--period", RETRY_PERIOD, "--yes")
    states = {
        delivery["address"]: delivery["state"]
        for delivery in project.run_cli_json("deliveries", "shipments", "--period", RETRY_PERIOD)
    }
    assert (states["news1@acme.test"], states["news2@acme.test"]) == ("skipped", "queued")


@pytest.mark.slow
def test_the_pause_the_suppression_and_the_old_unsubscribe_link_apply(project, metadata):
    with open_public_client(project) as client:
        response = client.post(urlsplit(metadata["unsubscribe_url"]).path, data={"List-Unsubscribe": "One-Click"})
    assert response.status_code == 200
    project.run_worker_once()
    assert get_counts(project, PAUSED_PERIOD) == {1: {"queued": 6}}

    run_command(project, "resume", "shipments", "--period", PAUSED_PERIOD)
    project.run_worker_once()
    assert list_recipients(project, f"Shipments for {PAUSED_PERIOD}") == [
        f"s{seller}@acme.test" for seller in range(2, 6)
    ]
    assert "unsubscribed" in get_delivery(project, 1, PAUSED_PERIOD)["answer"]
    assert get_counts(project, PAUSED_PERIOD) == {1: {"sent": 4, "skipped": 2}}


def test_the_old_token_authenticates_and_the_old_return_path_matches_a_bounce(project, metadata):
    ingest_messages(project, build_dsn(None, "s1@acme.test", to=metadata["return_path"]))
    parameters = {"q": "s1@acme.test", "report": "shipments", "period": FIRST_PERIOD}
    with closing(ConsoleServer(project)) as console:
        assert (
            console.create_client(metadata["token"][:-1]).get("/api/deliveries", params=parameters).status_code == 401
        )
        client = console.create_client(metadata["token"])
        [delivery] = client.get("/api/deliveries", params=parameters).raise_for_status().json()
        assert client.post("/api/pause", json={}).status_code == 403  # its role is still `support`
    assert delivery["state"] == "bounced"
    assert f"{delivery['key']} s1@acme.test" in metadata["received_mails"]


@BOTH_UPGRADE_MODES
@pytest.mark.slow
def test_the_feed_consumer_continues_without_a_gap_or_a_repeat(project, metadata, upgrade_mode):
    all_entries, unacknowledged = read_feed(project, "new"), read_feed(project, "billing")
    expected_cursors = metadata["unacknowledged_cursors"]
    assert 0 < len(expected_cursors) < len(all_entries)
    assert unacknowledged == all_entries[-len(expected_cursors) :]
    if upgrade_mode == "in_place":  # `recover` changes the cursors in another PostgreSQL cluster
        assert [entry["cursor"] for entry in unacknowledged] == expected_cursors

    run_command(project, "feed", "--consumer", "billing", "--ack", unacknowledged[-1]["cursor"])
    project.run_worker_once()
    [mail] = project.relay.mails
    # On PostgreSQL, a concurrent transaction such as autovacuum's delays the feed.
    wait_until(lambda: any(entry["state"] == "done" for entry in read_feed(project, "billing")))
    new_entries = read_feed(project, "billing")
    assert read_feed(project, "new") == all_entries + new_entries
    assert [(entry["key"], entry["state"]) for entry in new_entries if entry["key"]] == [(mail.key, "sent")]


def test_the_scheduler_continues_from_its_cursor_and_mails_the_pending_event(project, start_time):
    # The period of a day is due at 07:00 on the next day. Without its cursor, the scheduler would not catch up.
    first_day = (start_time - timedelta(hours=7)).date()
    expected_periods = [str(first_day + timedelta(days=offset)) for offset in range(3)]
    project.add_shipments(*(("acme", 2, f"item-{period}", f"{period} 12:00:00") for period in expected_periods))
    old_periods = {run["period"] for run in project.list_runs("shipments")}

    for _ in range(2):
        project.run_once(timedelta(days=3))
    assert sorted({run["period"] for run in project.list_runs("shipments")} - old_periods) == expected_periods
    for period in expected_periods:
        assert list_recipients(project, f"Shipments for {period}") == ["s2@acme.test"]
    [update] = find_mails(project, "Update pending")
    assert update.text.startswith("Hello Seller 2: [parcel]")


@pytest.mark.parametrize("database", ["postgres"])
def test_the_sql_functions_emit_and_cancel_events(project, start_time):
    def emit_event(event_id):
        statement = "SELECT reportfan.emit(kind => %s, tenant => 'acme', id => %s, data => %s::jsonb)"
        return execute_sql(project, statement, EVENT_KIND, event_id, '{"seller": 2, "item": "parcel"}')[0][0]

    def cancel_event(event_id):
        return execute_sql(project, "SELECT reportfan.cancel_event(%s, 'acme', %s)", EVENT_KIND, event_id)[0][0]

    assert (emit_event("pending"), emit_event("new")) == (False, True)
    assert (cancel_event("pending"), cancel_event("missing")) == (True, False)
    # `emit` reads the real clock, so run at that time or later, without calendar reports that would catch up.
    for report in ("shipments", "statements"):
        shutil.rmtree(project.root / "reports" / report)
    project.run_once(max(datetime.now(UTC) - start_time, timedelta()) + timedelta(minutes=1))
    assert (list_recipients(project, "Update pending"), list_recipients(project, "Update new")) == (
        [],
        ["s2@acme.test"],
    )
    assert not cancel_event("new")


def test_the_views_keep_their_columns_and_rows(loaded_project, database):
    project = loaded_project
    restore_identity(project)
    if database == "sqlite":
        write_marker_file(project)
    expected_rows = read_views(project)
    for _ in range(2):
        run_command(project, "migrate")
    assert all(expected_rows.values()) and read_views(project) == expected_rows

    project.run_worker_once()
    [mail] = project.relay.mails
    for view, column, expected in (
        ("report_runs", "sent", 1),
        ("report_deliveries", "key", mail.key),
        ("report_attempts", "key", mail.key),
    ):
        assert execute_sql(project, f"SELECT {column} FROM {view} WHERE report = 'statements'") == [(expected,)]


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("marker_state", ["missing", "ahead"])
def test_sqlite_file_copy_is_blocked_after_upgrade(loaded_project, marker_state):
    project = loaded_project
    restore_identity(project)
    if marker_state == "ahead":  # an older copy has replaced the ledger file
        write_marker_file(project, extra_id_count=1)
    run_command(project, "migrate")
    project.run_worker_once()
    assert project.relay.mails == []

    assert_blocked_until_recovered(project)
    project.run_worker_once()
    assert list_recipients(project, f"Abrechnung {FIRST_PERIOD}") == ["s1@acme.test"]
