"""Each subscriber gets only their own rows, and an error affects only its own subscriber or run."""

from datetime import timedelta

import pytest

from tests.support.project import REPORT_DATE, wait_until

NOON = f"{REPORT_DATE} 12:00:00"
INFINITE_QUERY = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE :tenant = '{}') SELECT max(i) FROM n"
)


def insert_seller_rows(project, *rows):
    project.execute_sql("INSERT INTO sellers VALUES (?, ?, ?, 'Seller')", *rows)


def get_received_texts(project):
    return sorted((mail.recipients[0], mail.text.removeprefix("Hello Seller: ")) for mail in project.relay.mails)


def test_each_mail_contains_only_its_owners_rows(project):
    project.set_tenants(acme="UTC", beta="UTC")
    insert_seller_rows(
        project,
        ("acme", "42", "a@x.test"),
        ("beta", 42, "b@x.test"),
        ("acme", 7, "a@x.test"),
        ("acme", "007", "c@x.test"),
    )
    project.add_shipments(("acme", 42, "acme-42", NOON), ("beta", 42.0, "beta-42", NOON), ("acme", 7, "acme-7", NOON))
    project.add_shipments(("acme", "007", "acme-007", NOON), ("acme", None, "unowned", NOON))
    project.replay_period()
    project.run_worker_once()
    assert get_received_texts(project) == [
        ("a@x.test", "[acme-42]"),
        ("a@x.test", "[acme-7]"),
        ("b@x.test", "[beta-42]"),
        ("c@x.test", "[acme-007]"),
    ]


def test_join_that_returns_rows_of_another_tenant_fails_run(project):
    project.set_tenants(acme="UTC", beta="UTC")
    project.add_sellers(1)
    project.add_sellers(1, "beta")
    cross_tenant_query = "SELECT s.* FROM sellers p JOIN shipments s ON s.seller_id = p.id WHERE p.tenant = :tenant"
    project.write_file("reports/shipments/shipments.sql", cross_tenant_query)
    project.run_scheduler_once("2025-11-03T12:00")
    project.run_once("2025-11-04T12:00")

    assert project.relay.mails == []
    [run] = project.list_runs("--tenant", "acme")
    assert run["state"] == "failed"
    assert "shipments.sql gave a row of" in run["reason"]


def test_duplicate_subscriber_gets_one_mail_and_conflicting_addresses_are_rejected(project):
    project.add_sellers(2)
    insert_seller_rows(project, ("acme", "1", " S1@acme.test "), ("acme", 2, "other@acme.test"))
    project.replay_period()
    project.run_worker_once()
    assert project.relay.recipients == {"s1@acme.test": 1}
    status = project.lookup_delivery("2")
    assert status["state"] == "rejected"
    assert "two addresses, 's2@acme.test' and 'other@acme.test'" in status["reason"]


def test_subscriber_with_several_owners_gets_all_their_rows_in_query_order(sqlite_project):
    sqlite_project.write_file(
        "reports/shipments/staff.csv",
        "tenant,id,owner,email,name\nacme,m,2,m@x.test,Seller\nacme,m,1,m@x.test,Seller\nacme,n,,n@x.test,Seller\nbeta,o,1,o@x.test,Seller\n",
    )
    sqlite_project.configure_report(subscribers="staff.csv")
    sqlite_project.add_shipments(
        ("acme", 2, "a", NOON),
        ("acme", 1, "b", NOON),
        ("acme", 3, "c", NOON),
        ("acme", 2, "d", NOON),
        ("acme", "", "e", NOON),
    )
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert get_received_texts(sqlite_project) == [("m@x.test", "[a] [b] [d]")]
    assert sqlite_project.get_state_counts() == {"sent": 1, "skipped": 1}


@pytest.mark.parametrize(
    ("subscriber_id", "expected_reason"),
    [(None, "blank"), ("  ", "blank"), ("a\0b", "NUL"), (1.2345678901234567e18, "exact")],
)
def test_invalid_subscriber_id_is_reported(sqlite_project, subscriber_id, expected_reason):
    sqlite_project.add_sellers(1)
    insert_seller_rows(sqlite_project, ("acme", subscriber_id, "x@x.test"))
    sqlite_project.replay_period()
    [run] = sqlite_project.list_runs()
    assert run["audience"] == 1
    assert expected_reason in run["reason"]


def test_each_error_is_recorded_with_its_reason_and_other_subscribers_get_their_mail(project):
    project.set_tenants(acme="UTC", unzoned="Mars/Olympus", corrupt="UTC")
    project.add_sellers(4)
    project.add_sellers(1, "corrupt")
    project.execute_sql("UPDATE sellers SET email = 'two@at@signs' WHERE id = 2")
    project.write_file("reports/shipments/body.txt", "\n{{ 1 // (subscriber.owner - 3) }}")
    query = (
        "SELECT *, json(CASE tenant WHEN 'corrupt' THEN '{' ELSE '1' END) AS j FROM shipments WHERE tenant = :tenant"
    )
    project.write_file("reports/shipments/shipments.sql", query)
    project.run_scheduler_once("2025-11-03T12:00")
    project.run_once("2025-11-04T12:00")

    assert project.relay.recipients == {"s1@acme.test": 1, "s4@acme.test": 1}
    runs = {run["tenant"]: run for run in project.list_runs()}
    assert runs["acme"]["counts"] == {"sent": 2, "rejected": 1, "failed": 1}
    assert (runs["unzoned"]["state"], runs["corrupt"]["state"]) == ("failed", "failed")
    assert "'Mars/Olympus' is not a time zone" in runs["unzoned"]["reason"]
    assert "shipments.sql: malformed JSON" in runs["corrupt"]["reason"]
    assert "is not one mail address" in project.lookup_delivery("2", "--period", REPORT_DATE)["reason"]
    assert "body.txt, line 2: " in project.lookup_delivery("3", "--period", REPORT_DATE)["reason"]


def test_tenant_gets_overdue_mail_after_its_timezone_is_fixed(sqlite_project):
    sqlite_project.set_tenants(acme="Mars/Olympus", beta="UTC")
    sqlite_project.add_sellers(1)
    sqlite_project.run_once("2025-11-03T12:00")
    sqlite_project.set_tenants(acme="UTC", beta="UTC")
    sqlite_project.run_once("2025-11-04T12:00")
    assert sqlite_project.relay.recipients == {"s1@acme.test": 1}


def test_failed_run_is_read_again_after_retry_delay(project):
    project.add_sellers(1)
    project.execute_sql("ALTER TABLE shipments RENAME TO renamed")
    project.run_scheduler_once("2025-11-03T12:00")
    project.run_once("2025-11-04T12:00")
    project.execute_sql("ALTER TABLE renamed RENAME TO shipments")
    project.run_once("2025-11-04T12:00:30")
    assert project.list_runs()[0]["state"] == "failed"
    project.run_once("2025-11-04T12:02")
    assert project.get_state_counts() == {"sent": 1}


@pytest.mark.slow
def test_hanging_query_times_out_without_delaying_other_tenants(sqlite_project):
    sqlite_project.configure(scheduler={"query_timeout": "3s"})
    sqlite_project.set_tenants(**{"a-hanging": "UTC", "acme": "UTC"})
    sqlite_project.write_file("reports/shipments/slow.sql", INFINITE_QUERY.format("a-hanging"))
    sqlite_project.configure_report(
        at=None,
        settle="0s",
        when_empty="send",
        data={"slow": {"query": "slow.sql", "shared": True, "all_tenants": True}},
    )
    sqlite_project.add_sellers(1)
    sqlite_project.run_scheduler_once(-timedelta(days=1))

    sqlite_project.spawn_cli("run", "--role", "scheduler")
    wait_until(lambda: [run["state"] for run in sqlite_project.list_runs("--tenant", "acme")] == ["sending"])
    assert sqlite_project.list_runs("--tenant", "a-hanging")[0]["state"] == "waiting"
    [run] = wait_until(lambda: [run for run in sqlite_project.list_runs() if run["state"] == "failed"])
    assert "slow.sql timed out" in run["reason"]


def test_retry_sends_frozen_mail_after_data_templates_and_settings_change(project):
    project.add_sellers(1)
    project.replay_period()
    project.relay.on_data = lambda _: "451 4.3.0 Try again later"
    project.run_worker_once()
    assert project.lookup_delivery("1")["state"] == "queued"

    project.execute_sql("UPDATE shipments SET item = 'changed'")
    project.execute_sql("UPDATE sellers SET name = 'changed'")
    project.write_file("reports/shipments/body.txt", "changed")
    project.configure_report(subject="changed")
    project.configure(mail={"from": "changed@shop.test"})
    project.relay.on_data = lambda _: None
    project.run_worker_once(timedelta(minutes=2))

    [mail] = project.relay.mails
    assert b"changed" not in mail.raw
    assert mail.text == f"Hello Seller 1: [acme-1-{REPORT_DATE}]"
    first_attempt, second_attempt = project.lookup_delivery("1")["attempts"]
    assert (first_attempt["state"], second_attempt["state"]) == ("queued", "sent")
    assert first_attempt["body_hash"] == second_attempt["body_hash"]
    assert first_attempt["template"] == second_attempt["template"]


def test_shared_rows_reach_every_subscriber_but_do_not_make_mail_nonempty(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.execute_sql("DELETE FROM shipments WHERE seller_id = 2")
    sqlite_project.write_file("reports/shipments/news.sql", "SELECT 'Closed on Friday' AS items")
    sqlite_project.configure_report(data={"news": {"query": "news.sql", "shared": True, "all_tenants": True}})
    sqlite_project.write_file("reports/shipments/body.txt", "{{ data.news[0].items }}")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert get_received_texts(sqlite_project) == [("s1@acme.test", "Closed on Friday")]
    assert sqlite_project.lookup_delivery("2")["state"] == "skipped"


@pytest.mark.parametrize("owner", ['"1,000"', "1.000", '"1,001"'])
def test_owner_with_possible_thousands_separator_is_rejected(sqlite_project, owner):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file("reports/shipments/staff.csv", f"tenant,id,owner,email\nacme,m,{owner},m@x.test\n")
    sqlite_project.configure_report(subscribers="staff.csv")
    assert "row 2" in sqlite_project.replay_period()["runs"][0]["error"]
