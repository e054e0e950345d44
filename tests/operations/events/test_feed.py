"""The status feed and the SQL views."""

import json
from datetime import timedelta

import psycopg
import pytest
from sqlalchemy import text

from operations.events.feed import acknowledge_feed_cursor, read_feed
from operations.maintenance.retention import apply_pruning, plan_pruning
from tests.console.web.helpers import ConsoleServer
from tests.operations.events.helpers import build_shipment_event, emit_to_project
from tests.support.project import wait_until
from tests.support.schedules import record_continuous_operation

INSERT_HISTORY_SQL = (
    "INSERT INTO reportfan.history (occurred_at, run_id, version, state) SELECT now(), id, 99, %s FROM reportfan.runs"
)


def read_feed_with_cli(project, consumer, *options):
    return [json.loads(line) for line in project.run_cli("feed", "--consumer", consumer, *options).stdout.splitlines()]


def emit_and_send(project, event_id, **fields):
    emit_to_project(project, build_shipment_event(event_id, **fields))
    project.run_once()


@pytest.mark.slow
def test_consumer_offsets_are_independent_and_advance_only_on_acknowledgement(project):
    emit_and_send(project, "a")
    entries = wait_until(
        lambda: len(current_entries := read_feed_with_cli(project, "billing")) == 4 and current_entries
    )
    changes = [(entry["type"], entry["state"], entry["version"]) for entry in entries]
    assert changes == [("run", "waiting", 0), ("run", "sending", 1), ("delivery", "sent", 1), ("run", "done", 2)]
    assert (entries[2]["key"], entries[2]["address"]) == (project.relay.mails[0].key, "s1@acme.test")
    assert read_feed_with_cli(project, "billing") == entries
    for index in (1, 0):
        assert project.run_cli("feed", "--consumer", "billing", "--ack", entries[index]["cursor"]).exit_code == 0
        assert read_feed_with_cli(project, "billing") == entries[2:]
    assert read_feed_with_cli(project, "search", "--auto-ack") == entries
    assert read_feed_with_cli(project, "search") == []
    assert read_feed_with_cli(project, "search", "--from", "2020-01-01") == entries
    assert read_feed_with_cli(project, "search", "--from", entries[2]["at"]) == entries[2:]
    assert read_feed_with_cli(project, "search", "--from", "2900-01-01") == []
    assert "beyond the end" in project.run_cli("feed", "--consumer", "billing", "--ack", "999999999-1").stderr


def test_entry_whose_transaction_commits_late_is_not_skipped(postgres_project):
    emit_and_send(postgres_project, "a")
    consumed_states = []
    with postgres_project.open_context() as context:

        def consume_entry():
            page = read_feed(context.ledger, "billing", limit=1)
            acknowledge_feed_cursor(context.ledger, "billing", page.cursor)
            consumed_states.extend(entry.state for entry in page.entries)
            return consumed_states

        wait_until(lambda: "done" in consume_entry())
        with (
            psycopg.connect(postgres_project.ledger_url) as first_connection,
            psycopg.connect(postgres_project.ledger_url) as second_connection,
        ):
            first_connection.execute(INSERT_HISTORY_SQL, ["first"])
            second_connection.execute(INSERT_HISTORY_SQL, ["second"])
            second_connection.commit()
            assert consume_entry()[4:] == []
            first_connection.execute(INSERT_HISTORY_SQL, ["first again"])
        wait_until(lambda: "second" in consume_entry())
    assert consumed_states[4:] == ["first", "first again", "second"]


def test_consumer_behind_the_pruned_offset_gets_an_error(sqlite_project):
    assert read_feed_with_cli(sqlite_project, "billing") == []
    emit_and_send(sqlite_project, "a")
    with sqlite_project.open_context() as context:
        for statement in ("DELETE FROM history", "UPDATE identity SET pruned_position = 4"):
            context.ledger.write(lambda transaction, sql: transaction.execute(text(sql)), statement)
    result = sqlite_project.run_cli("feed", "--consumer", "billing", "--auto-ack")
    assert result.exit_code == 1 and "fell behind" in result.stderr
    assert [sqlite_project.run_cli("feed", "--consumer", name).exit_code for name in ("billing", "new")] == [0, 0]


@pytest.mark.slow
def test_new_or_rewound_consumer_falls_behind_only_on_later_pruning(project):
    def send_and_prune(event_id):
        emit_and_send(project, event_id)
        with project.open_context(timedelta(days=731)) as context:
            record_continuous_operation(context)
            apply_pruning(context, plan_pruning(context))

    def get_exit_codes():
        return [project.run_cli("feed", "--consumer", name).exit_code for name in ("new", "rewound")]

    read_feed_with_cli(project, "rewound")
    send_and_prune("a")
    assert get_exit_codes() == [0, 1]
    read_feed_with_cli(project, "rewound", "--from", "2020-01-01")
    assert get_exit_codes() == [0, 0]
    send_and_prune("b")
    assert get_exit_codes() == [1, 1]


@pytest.mark.slow
def test_follow_prints_new_entries(sqlite_project):
    process = sqlite_project.spawn_cli("feed", "--consumer", "billing", "--follow")
    for event_number in (1, 2):
        emit_and_send(sqlite_project, event_number)
        wait_until(lambda expected_count=event_number: process.output().count('"state":"done"') == expected_count)
    assert process.output().count('"state":"sent"') == 2


def test_feed_api_scopes_entries_and_consumers_to_the_token(sqlite_project):
    sqlite_project.set_tenants(acme="UTC", zenith="UTC")
    emit_and_send(sqlite_project, "a")
    emit_and_send(sqlite_project, "b", tenant="zenith")
    console = ConsoleServer(sqlite_project)
    try:
        tenant_client, unrestricted_client = console.create_api_client("support", "acme"), console.create_api_client()

        def fetch_page(client):
            return client.get("/api/feed", params={"consumer": "billing"}).json()

        page = fetch_page(tenant_client)
        assert {entry["tenant"] for entry in page["entries"]} == {"acme"}
        tenant_client.post("/api/feed/ack", json={"consumer": "billing", "cursor": page["cursor"]})
        assert (len(fetch_page(tenant_client)["entries"]), len(fetch_page(unrestricted_client)["entries"])) == (0, 6)
        tenant_client.post("/api/feed/rewind", json={"consumer": "billing", "from": "2020-01-01T00:00Z"})
        assert fetch_page(tenant_client) == page
    finally:
        console.close()


def test_views_are_readable_without_table_privileges(postgres_project):
    emit_and_send(postgres_project, "a")
    views = [f"reportfan.report_{name}" for name in ("runs", "deliveries", "attempts")]
    with psycopg.connect(postgres_project.ledger_url) as connection:
        role = f"bi_{connection.info.dbname}"
        connection.execute(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA reportfan TO {role}")
        connection.execute(f"GRANT SELECT ON {', '.join(views)} TO {role}; SET ROLE {role}")
        assert [connection.execute(f"SELECT period FROM {view}").fetchall() for view in views] == [[("event:a",)]] * 3


def test_views_expose_runs_deliveries_and_attempts(project):
    emit_and_send(project, "a")
    key = project.relay.mails[0].key
    with project.open_context() as context:

        def fetch_rows(query):
            return context.ledger.read(lambda transaction: list(map(tuple, transaction.execute(text(query)))))

        assert fetch_rows("SELECT report, period, state, audience, sent FROM report_runs") == [
            ("updates", "event:a", "done", 1, 1)
        ]
        assert fetch_rows("SELECT key, subscriber, state, attempts FROM report_deliveries") == [(key, "1", "sent", 1)]
        assert fetch_rows("SELECT key, attempt, address, substr(reply, 1, 3) FROM report_attempts") == [
            (key, 1, "s1@acme.test", "250")
        ]
