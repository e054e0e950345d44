"""Coalescing the events of a time window into one mail for each subscriber."""

import random
import re
from datetime import timedelta

import psycopg
import pytest

from ledger.runs.leases import lease_next_runs
from tests.operations.events.helpers import (
    EVENT_KIND,
    build_shipment_event,
    cancel_with_cli,
    configure_event_report,
    emit_to_project,
    get_mail_texts,
    get_run_states,
)

MINUTE = timedelta(minutes=1)
ALL_SELLERS_SQL = "SELECT tenant, id, id AS owner, email FROM sellers WHERE tenant = :tenant"


def test_digest_contains_only_the_subscribers_own_events(project):
    project.write_file("reports/updates/order.sql", "SELECT :tenant AS tenant, 'order-' || :event_id AS item")
    project.write_file("reports/updates/news.sql", "SELECT :tenant AS tenant, 'news' AS item")
    project.write_file(
        "reports/updates/body.txt",
        "{{ period.label }} {{ event.item }}{% for name in data %}{% for row in data[name] %} {{ row.item }}"
        "{% endfor %}{% endfor %}",
    )
    shared_datasets = {name: {"query": f"{name}.sql", "shared": True} for name in ("order", "news")}
    configure_event_report(project, coalesce="15m", data=shared_datasets | {"shipments": {"attach": "csv"}})
    emit_to_project(
        project, build_shipment_event("secret", 1), build_shipment_event("b", 2), build_shipment_event("c", 1)
    )
    project.run_once()
    assert not project.relay.mails
    project.run_once(16 * MINUTE)
    assert get_run_states(project) == {"event:secret": "done"}
    assert sorted(get_mail_texts(project, 2)[0].split()) == ["event:b", "item-b", "item-b", "news", "order-b"]
    assert "item-secret item-c order-secret order-c" in get_mail_texts(project)[0]
    [second_mail] = project.relay.get_mails_to("s2@acme.test")
    assert b"secret" not in second_mail.raw

    delivery = project.lookup_delivery("s2@acme.test", "--period", "event:b")
    assert (delivery["period"], delivery["state"]) == ("event:secret", "sent")
    assert project.lookup_delivery("s3@acme.test", "--period", "event:b")["reason"] == "no such subscriber"
    assert project.replay_period(report="updates", period="event:c")["to_send"] == 0
    assert project.run_cli("resend", delivery["key"], "--yes").exit_code == 0
    project.run_once(17 * MINUTE)
    assert get_mail_texts(project, 2) == get_mail_texts(project, 2)[:1] * 2


def test_static_audience_gets_only_events_with_owned_rows(sqlite_project):
    sqlite_project.write_file("reports/updates/subscribers.sql", ALL_SELLERS_SQL)
    configure_event_report(sqlite_project, coalesce="15m")
    emit_to_project(
        sqlite_project, build_shipment_event("a", 1), build_shipment_event("b", 2), build_shipment_event("c", 1)
    )
    sqlite_project.run_once(16 * MINUTE)
    assert [get_mail_texts(sqlite_project, seller) for seller in (1, 2, 3)] == [
        ["<a><c>[item-a][item-c]"],
        ["<b>[item-b]"],
        [],
    ]
    assert sqlite_project.get_state_counts() == {"sent": 2, "skipped": 1}


def test_static_audience_gets_every_event_if_all_datasets_are_shared(sqlite_project):
    sqlite_project.write_file("reports/updates/subscribers.sql", ALL_SELLERS_SQL)
    configure_event_report(sqlite_project, coalesce="15m", data={"shipments": {"owner": None, "shared": True}})
    emit_to_project(sqlite_project, build_shipment_event("a", 1), build_shipment_event("b", 2))
    sqlite_project.run_once(16 * MINUTE)
    assert [get_mail_texts(sqlite_project, seller) for seller in (1, 2, 3)] == [["<a><b>[item-a][item-b]"]] * 3


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_each_event_is_in_exactly_one_digest_across_crashes_and_replays(project, seed):
    configure_event_report(project, coalesce="15m")
    rng, now = random.Random(seed), timedelta()
    for event_id in range(14):
        now += rng.choice([0, 1, 4, 9]) * MINUTE
        # Backdate some events, to simulate a transaction that commits late.
        emit_to_project(
            project, build_shipment_event(event_id, event_id % 2 + 1), now=now - rng.choice([0, 0, 10]) * MINUTE
        )
        if rng.random() < 0.4:
            with project.open_context(now) as context:  # simulate a scheduler that crashes while holding a lease
                context.ledger.write(lease_next_runs, ["updates"], 3 * MINUTE, include_failed=True)
        if rng.random() < 0.6:
            project.run_scheduler_once(now)
        if rng.random() < 0.2:
            project.run_cli("replay", "updates", "--period", f"event:{rng.randint(0, event_id)}", "--yes")
    for _ in range(3):
        project.run_once(now + 60 * MINUTE)
    for seller in (1, 2):
        received_ids = re.findall(r"<(\d+)>", "".join(get_mail_texts(project, seller)))
        assert sorted(map(int, received_ids)) == list(range(seller - 1, 14, 2))
    assert 1 < len(get_run_states(project)) < 14


def test_events_with_a_missing_field_fail_in_a_separate_run(project):
    configure_event_report(project, coalesce="15m")
    emit_to_project(
        project,
        build_shipment_event("x", data={"seller": 1}),
        build_shipment_event("a"),
        build_shipment_event("y", data={"seller": 1}),
        build_shipment_event("b"),
    )
    project.run_once(16 * MINUTE)
    assert get_mail_texts(project) == ["<a><b>[item-a][item-b]"]
    assert get_run_states(project) == {"event:x": "failed", "event:a": "done"}
    assert "has no field `item`" in project.list_runs("updates", "--period", "event:y")[0]["reason"]

    project.write_file("reports/updates/shipments.sql", "SELECT :tenant AS tenant, :seller AS seller_id, 'any' AS item")
    project.run_once(60 * MINUTE)
    assert get_mail_texts(project)[1:] == ["<x><y>[any][any]"]


def test_undecodable_payload_fails_in_a_separate_run(postgres_project):
    configure_event_report(postgres_project, coalesce="15m")
    with psycopg.connect(postgres_project.ledger_url) as connection:
        connection.execute("SELECT reportfan.emit(%s, 'acme', 'x', %s)", [EVENT_KIND, '{"seller": 1e5000}'])
    emit_to_project(postgres_project, build_shipment_event("a"))
    postgres_project.run_once(16 * MINUTE)
    assert get_run_states(postgres_project) == {"event:x": "failed", "event:a": "done"}


def emit_json_items(project, **items):
    """Emit an event for each item, to a digest whose query fails unless the item is JSON."""
    query = "SELECT :tenant AS tenant, :seller AS seller_id, json(:item) AS item"
    configure_event_report(project, coalesce="15m")
    project.write_file("reports/updates/shipments.sql", query)
    events = (build_shipment_event(event_id, data={"seller": 1, "item": item}) for event_id, item in items.items())
    emit_to_project(project, *events)


@pytest.mark.parametrize("event_ids", ["axby", "xyab"])
def test_event_that_breaks_the_query_fails_alone(project, event_ids):
    emit_json_items(project, **{event_id: "{" if event_id in "xy" else "1" for event_id in event_ids})
    project.run_once(16 * MINUTE)
    assert get_mail_texts(project) == ["<a><b>[1][1]"]
    assert get_run_states(project) == {"event:a": "done", "event:x": "failed", "event:y": "failed"}
    assert "malformed JSON" in project.list_runs("updates", "--period", "event:x")[0]["reason"]

    assert cancel_with_cli(project, "y").exit_code == 0
    project.write_file("reports/updates/shipments.sql", "SELECT :tenant AS tenant, :seller AS seller_id, :item AS item")
    project.run_once(60 * MINUTE)
    assert get_mail_texts(project)[1:] == ["<x>[{]"]


def test_digest_stays_whole_if_every_event_fails(sqlite_project):
    emit_json_items(sqlite_project, x="{", y="{")
    sqlite_project.run_once(16 * MINUTE)
    assert get_run_states(sqlite_project) == {"event:x": "failed"}
    assert "the event x " in sqlite_project.list_runs()[0]["reason"]
    cancel_arguments = ("cancel-event", EVENT_KIND, "--tenant", "acme", "--id", "x")
    assert sqlite_project.run_cli_json(*cancel_arguments) == {
        "cancelled": True,
        "stopped": ["updates"],
        "too_late": [],
        "applied": False,
    }
    assert sqlite_project.run_cli_json(*cancel_arguments, "--yes")["applied"]


def test_digest_does_not_reveal_the_id_of_a_cancelled_event(sqlite_project):
    configure_event_report(
        sqlite_project, coalesce="15m", subject="{{ period.label }}", data={"shipments": {"attach": "csv"}}
    )
    emit_to_project(sqlite_project, build_shipment_event("secret", 1), build_shipment_event("b", 2))
    sqlite_project.run_scheduler_once()
    cancel_with_cli(sqlite_project, "secret")
    sqlite_project.run_once(16 * MINUTE)
    [mail] = sqlite_project.relay.mails
    assert b"event:b" in mail.raw and b"secret" not in mail.raw
