"""Emitting events through the command line, the API and the SQL function."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.errors import InvalidRequestError
from ledger.events.deleted_payloads import delete_payloads
from ledger.events.store import MAX_PAYLOAD_LENGTH, fetch_events
from operations.events.emit import build_new_event, has_different_payload
from reports.models.period import encode_event_json
from tests.console.web.helpers import ConsoleServer
from tests.operations.events.helpers import (
    EVENT_KIND,
    build_shipment_event,
    configure_event_report,
    emit_to_project,
    emit_with_cli,
    get_mail_texts,
    get_run_states,
)

EMIT_SQL = "SELECT reportfan.emit(%s, 'acme', %s, %s, %s)"


def emit_with_sql(connection, event_id, data=None, partition=None):
    payload = data or json.dumps({"seller": 1, "item": event_id})
    return connection.execute(EMIT_SQL, [EVENT_KIND, event_id, payload, partition]).fetchone()[0]


def test_duplicate_event_is_ignored_and_conflicting_payload_is_rejected(project):
    assert emit_with_cli(project, "e1", '{"seller": 1, "item": "lamp"}', "--json").json["new"]
    assert not emit_with_cli(project, "e1", '{"item":"lamp","seller":1.0}', "--json").json["new"]
    for conflicting_payload in ('{"seller": true, "item": "lamp"}', '{"seller": 1}'):
        conflict = emit_with_cli(project, "e1", conflicting_payload)
        assert conflict.exit_code == 2 and "other data" in conflict.stderr
    project.run_once()
    emit_with_cli(project, "e1", {"seller": 1, "item": "lamp"})
    project.run_once()
    assert get_mail_texts(project) == ["<e1>[lamp]"]
    assert get_run_states(project) == {"event:e1": "done"}


def test_payload_keeps_decimal_precision_is_escaped_and_cannot_override_tenant(sqlite_project):
    sqlite_project.add_sellers(1, "zenith")
    sqlite_project.write_file(
        "reports/updates/body.html", "{{ event.price }} {{ event.data.id }} {{ data.shipments[0].item }}"
    )
    sqlite_project.write_file(
        "reports/updates/shipments.sql", "SELECT :tenant AS tenant, 1 AS seller_id, :id || :price AS item"
    )
    price = "0.10000000000000000001"
    emit_with_cli(sqlite_project, "e1", f'{{"seller": 1, "tenant": "zenith", "id": "<b>\'", "price": {price}}}')
    sqlite_project.run_once()
    [mail] = sqlite_project.relay.mails
    assert mail.recipients == ["s1@acme.test"]
    assert mail.html.strip() == f"{price} &lt;b&gt;&#39; &lt;b&gt;&#39;{price}"


@pytest.mark.parametrize(
    ("event_id", "data", "expected_message"),
    [
        ("e", "[1]", "not a JSON object"),
        ("e", "{'a': 1}", "cannot be read"),
        ("e", json.dumps({"a": "x" * MAX_PAYLOAD_LENGTH}), "the limit is 65,536"),
        ("e", '{"a": "\\u0000"}', "NUL"),
        ("e", '{"a": 1e999999}', "exponent"),
        ("e", '{"a":' + "[" * 500 + "]" * 500 + "}", "nested"),
        (" e", "{}", "no space at an end"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_event_is_rejected_with_its_cause(sqlite_project, event_id, data, expected_message):
    result = emit_with_cli(sqlite_project, event_id, data)
    assert result.exit_code == 2 and expected_message in result.stderr
    assert sqlite_project.run_cli_json("events") == []


@pytest.mark.slow
def test_invalid_json_line_is_reported_by_number_and_valid_lines_are_stored(sqlite_project):
    lines = '\ufeff{"id": 1, "data": {"a": 1}}\r\n\r\nnot JSON\n'
    lines += '{"id": 1, "data": {"a": 2}}\n{"id": "b", "dat": 1}\n{"id": 2}'
    command = [sys.executable, "-P", "-m", "reportfan", "emit", EVENT_KIND, "--tenant", "acme", "--json"]
    result = subprocess.run(command, cwd=sqlite_project.root, input=lines.encode(), capture_output=True)
    assert (result.returncode, json.loads(result.stdout)) == (1, {"new": 2, "repeated": 0, "refused": 3})
    assert [line.split(":")[0] for line in result.stderr.decode().splitlines()] == ["Line 3", "Line 4", "Line 5"]
    assert [event["id"] for event in sqlite_project.run_cli_json("events")] == ["2", "1"]


def test_emit_token_posts_and_cancels_events_of_its_own_tenant_only(sqlite_project):
    console = ConsoleServer(sqlite_project)
    try:
        client, event_key = (
            console.create_api_client("emit", "acme"),
            {"kind": EVENT_KIND, "tenant": "acme", "id": "e1"},
        )
        body = event_key | {"data": {"seller": 1, "item": "lamp"}}
        assert [client.post("/api/events", json=body).json()["new"] for _ in range(2)] == [True, False]
        assert client.post("/api/events", json=event_key).status_code == 409
        assert client.post("/api/events", json=body | {"tenant": "zenith"}).status_code == 404
        assert client.get("/api/events").status_code == 403
        assert client.post("/api/events", json=body | {"id": "e2"}).status_code == 200
        assert client.post("/api/events/cancel", json=event_key | {"id": "e2"}).json()["cancelled"]
        sqlite_project.run_once()
        assert client.post("/api/events/cancel", json=event_key).status_code == 409
        assert get_mail_texts(sqlite_project) == ["<e1>[lamp]"]
        browser_client, delivery = console.create_browser_client(), sqlite_project.lookup_delivery("s1@acme.test")
        for page in (
            "/calendar",
            "/runs",
            "/overview",
            f"/runs/{delivery['run_id']}",
            f"/deliveries/{delivery['key']}",
        ):
            assert browser_client.get(page).status_code == 200, page
        for page in ("/?q=1&period=event:e2", "/preview?report=updates", "/replay/plan?report=updates&period=event:e1"):
            assert browser_client.get(page).status_code == 200, page
    finally:
        console.close()


def test_sql_emit_needs_only_execute_privilege_and_follows_the_callers_transaction(postgres_project):
    project = postgres_project
    with psycopg.connect(project.ledger_url) as connection:
        role = f"application_{connection.info.dbname}"
        connection.execute(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA reportfan TO {role}")
        connection.execute(f"GRANT EXECUTE ON FUNCTION reportfan.emit, reportfan.cancel_event TO {role}")
        connection.execute(f"SET ROLE {role}")
        connection.commit()
        emit_with_sql(connection, "rolled-back")
        connection.rollback()
        assert [emit_with_sql(connection, event_id) for event_id in ("committed", "committed", "cancelled")] == [
            True,
            False,
            True,
        ]

        def cancel_with_sql(event_id):
            return connection.execute(
                "SELECT reportfan.cancel_event(%s, 'acme', %s)", [EVENT_KIND, event_id]
            ).fetchone()[0]

        assert cancel_with_sql("cancelled") and not cancel_with_sql("rolled-back")
        connection.commit()
        project.run_once()
        assert not cancel_with_sql("committed")
        with pytest.raises(psycopg.errors.UniqueViolation), connection.transaction():
            emit_with_sql(connection, "committed", "{}")
        with pytest.raises(psycopg.errors.InsufficientPrivilege), connection.transaction():
            connection.execute("SELECT * FROM reportfan.events")
    assert get_mail_texts(project) == ["<committed>[committed]"]
    assert not emit_with_cli(project, "committed", {"seller": 1, "item": "committed"}, "--json").json["new"]


def test_event_that_is_inserted_first_and_committed_last_is_not_skipped(postgres_project):
    with (
        psycopg.connect(postgres_project.ledger_url) as first_connection,
        psycopg.connect(postgres_project.ledger_url) as second_connection,
    ):
        emit_with_sql(first_connection, "first")
        emit_with_sql(second_connection, "second")
        second_connection.commit()
        postgres_project.run_once()
        assert get_mail_texts(postgres_project) == ["<second>[second]"]
    postgres_project.run_once()
    assert get_mail_texts(postgres_project) == ["<second>[second]", "<first>[first]"]


def test_python_and_sql_agree_on_identifiers_payload_length_and_payload_equality(postgres_url):
    scalars = st.none() | st.booleans() | st.integers(0, 1) | st.decimals(0, 1, places=1) | st.text('a"é\n', max_size=2)
    payloads = st.dictionaries(st.sampled_from("ab"), scalars | st.lists(scalars, max_size=2), max_size=2)
    with psycopg.connect(postgres_url) as connection:

        @settings(max_examples=150)
        @given(st.text("a é\t\x7f", max_size=3), payloads, payloads)
        def check_agreement(event_id, first_data, second_data):
            try:
                first_event, second_event = (
                    build_new_event({"kind": EVENT_KIND, "tenant": "acme", "id": event_id, "data": data})
                    for data in (first_data, second_data)
                )
            except InvalidRequestError:
                with pytest.raises(psycopg.errors.InvalidParameterValue), connection.transaction():
                    emit_with_sql(connection, event_id)
                return
            query = "SELECT length(CAST(CAST(%(a)s AS jsonb) AS text)), CAST(%(a)s AS jsonb) <> CAST(%(b)s AS jsonb)"
            with connection.transaction(force_rollback=True):
                assert emit_with_sql(connection, event_id, first_event.payload)
                postgres_result = connection.execute(
                    query, {"a": first_event.payload, "b": second_event.payload}
                ).fetchone()
            assert postgres_result == (
                len(encode_event_json(first_data)),
                has_different_payload(first_event.payload, second_event.payload),
            )

        check_agreement()


def delete_all_payloads(project):
    with project.open_context() as context:
        context.ledger.write(delete_payloads, [event.id for event in context.ledger.read(fetch_events)])


def test_python_and_sql_tell_a_repeat_from_a_reused_id_after_the_payload_is_deleted(postgres_project):
    text = r'"q\\\" 1.50\n\u0001\u007f\ud83d\ude00"'
    payload = f'{{"zz": [1.50, 2.00, 100, 1.05, -0.0, 1e3, 1e-7], "é": {text}, "b": {{}}, "abc": [true, null]}}'
    repeat = f'{{"abc":[true,null],"b":{{}},"é":{text},"zz":[1.500,2,100.0,1.050,0.00,1000,0.0000001]}}'
    assert emit_with_cli(postgres_project, "e1", payload, "--json").json["new"]
    delete_all_payloads(postgres_project)
    delete_all_payloads(postgres_project)  # as an erasure after pruning does
    with psycopg.connect(postgres_project.ledger_url, autocommit=True) as connection:
        for same_payload in (payload, repeat):
            assert not emit_with_sql(connection, "e1", same_payload)
            assert not emit_with_cli(postgres_project, "e1", same_payload, "--json").json["new"]
        for other_payload in (payload.replace(" 1.50\\n", " 1.5\\n"), payload.replace("100", "1"), "{}"):
            with pytest.raises(psycopg.errors.UniqueViolation, match="other data"):
                emit_with_sql(connection, "e1", other_payload)
            assert "other data" in emit_with_cli(postgres_project, "e1", other_payload).stderr

        connection.execute("UPDATE reportfan.events SET payload_hash = NULL")  # as format 1 left it
        with pytest.raises(psycopg.errors.UniqueViolation, match="no longer stored"):
            emit_with_sql(connection, "e1", payload)
        assert "no longer stored" in emit_with_cli(postgres_project, "e1", payload).stderr


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [({"every": "day"}, "or else `event`"), ({"at": "07:00"}, "`at` is for a report without `event`")],
)
def test_report_cannot_have_both_calendar_and_event_settings(sqlite_project, changes, expected_message):
    configure_event_report(sqlite_project, **changes)
    assert expected_message in sqlite_project.run_cli("check").stdout


@pytest.mark.parametrize(("transaction_end", "expected_state"), [("commit", "cancelled"), ("rollback", "sending")])
def test_uncommitted_cancellation_blocks_only_its_own_event(postgres_project, transaction_end, expected_state):
    project, event_ids = postgres_project, "abcdef"
    configure_event_report(project, delay="1h")
    emit_to_project(project, *map(build_shipment_event, event_ids))
    project.run_scheduler_once()
    with ThreadPoolExecutor(1) as executor, psycopg.connect(project.ledger_url) as connection:
        connection.execute("SELECT reportfan.cancel_event(%s, 'acme', 'c')", [EVENT_KIND])
        executor.submit(project.run_scheduler_once, timedelta(hours=2)).result(timeout=10)
        assert get_run_states(project) == {
            f"event:{name}": "waiting" if name == "c" else "sending" for name in event_ids
        }
        getattr(connection, transaction_end)()
    project.run_scheduler_once(timedelta(hours=3))
    assert get_run_states(project)["event:c"] == expected_state
