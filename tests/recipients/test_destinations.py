"""`deliver_to`: each destination is a delivery of its own in the queue, in plans and in every view."""

import csv
import io
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from sqlalchemy import text

from ledger.evidence.repeated_bounces import select_sent_deliveries
from operations.monitoring.health import check_health
from tests.console.web.helpers import ConsoleServer
from tests.recipients.helpers import (
    NEXT_DAY,
    SELLER,
    change_shipments,
    compute_key,
    configure_recipients,
    get_states,
    list_deliveries,
    refuse_addresses,
    revise_period,
    send_period,
    set_cells,
    unsubscribe_address,
)
from tests.support.http_apis import FakeWebhookReceiver, Response
from tests.support.project import REPORT_DATE


@pytest.fixture
def receiver():
    with FakeWebhookReceiver() as service:
        yield service


def configure_destinations(project, receiver=None, seller_count=1, **cells):
    """Deliver to mail, to the directory `archive` and, if there is a `receiver`, to the webhook `hook`."""
    (project.root / "archive").mkdir()
    destinations = {"archive": {"url": (project.root / "archive").as_uri()}}
    if receiver:
        destinations["hook"] = receiver.settings
    project.configure(destinations=destinations)
    configure_recipients(project, seller_count, **cells)
    project.configure_report(deliver_to=["mail", *destinations])


def list_stored_files(project):
    return sorted((project.root / "archive").glob("acme/**/*.eml"))


def read_health_output(project):
    return " ".join(project.run_cli("health").stdout.split())


def test_each_destination_gets_one_delivery_with_its_own_key(project, receiver):
    configure_destinations(project, receiver)

    plan, recipients = send_period(project)

    assert (plan["to_send"], recipients, len(list_stored_files(project)), len(receiver.accepted)) == (3, [SELLER], 1, 1)
    assert {item.get("destination"): item["key"] for item in list_deliveries(project)} == {
        None: compute_key(),
        "archive": compute_key("destination:archive"),
        "hook": compute_key("destination:hook"),
    }
    [run] = project.list_runs()
    assert (run["counts"], run["destinations"]) == ({"sent": 3}, {"archive": {"sent": 1}, "hook": {"sent": 1}})
    assert send_period(project)[0]["to_send"] == 0


def test_subscriber_chooses_among_the_reports_destinations(sqlite_project):
    configure_destinations(sqlite_project, seller_count=4, deliver_to="Archive")
    set_cells(sqlite_project, 2, deliver_to="mail, https://elsewhere.test")
    set_cells(sqlite_project, 3, deliver_to="mial")

    plan, recipients = send_period(sqlite_project)

    assert recipients == ["s2@acme.test", "s4@acme.test"]
    assert sorted(
        (item["subscriber"], item.get("destination", ""), item["state"]) for item in list_deliveries(sqlite_project)
    ) == [
        ("1", "archive", "sent"),
        ("2", "", "sent"),
        ("3", "", "rejected"),
        ("4", "", "sent"),
        ("4", "archive", "sent"),
    ]
    assert "names an unknown destination in 2 of its rows" in " ".join(plan["runs"][0]["notes"])
    set_cells(sqlite_project, 3, deliver_to="mail")
    assert send_period(sqlite_project)[1] == ["s3@acme.test"]


@pytest.mark.slow
def test_unsubscribe_stops_the_mail_and_the_webhook_but_not_the_archive(sqlite_project, receiver):
    sqlite_project.configure(public={"url": "https://mail.shop.test"})
    configure_destinations(sqlite_project, receiver)
    send_period(sqlite_project)
    unsubscribe_address(sqlite_project, SELLER)

    assert send_period(sqlite_project, period=NEXT_DAY)[0]["to_send"] == 1

    assert get_states(sqlite_project, NEXT_DAY) == {SELLER: "skipped", "hook": "skipped", "archive": "sent"}


def test_bad_or_suppressed_address_stops_no_destination(sqlite_project, receiver):
    configure_destinations(sqlite_project, receiver, seller_count=2, email="")
    sqlite_project.run_cli("suppress", "add", "s2@acme.test")
    assert send_period(sqlite_project)[1] == []
    assert sqlite_project.get_state_counts() == {"sent": 4, "rejected": 1, "skipped": 1}
    assert (len(list_stored_files(sqlite_project)), len(receiver.accepted)) == (2, 2)


@pytest.mark.slow
def test_outage_of_a_destination_holds_up_no_other_and_is_reported_as_its_own(project, receiver):
    configure_destinations(project, receiver, seller_count=2)
    receiver.faults.extend([Response(401, headers={"Retry-After": "600"})] * 50)

    assert send_period(project)[1] == [SELLER, "s2@acme.test"]

    assert project.list_runs()[0]["destinations"] == {"archive": {"sent": 2}, "hook": {"queued": 2}}
    assert "The destination hook has been paused" in read_health_output(project)
    answer = project.lookup_delivery(compute_key("destination:hook"))["answer"]
    assert answer.endswith("is ready for the destination “hook”, and will go out once that is available again.")
    receiver.faults.clear()
    project.run_worker_once()
    assert (project.get_state_counts(), len(receiver.accepted), len(project.relay.mails)) == ({"sent": 6}, 2, 2)


@pytest.mark.slow
def test_refusal_of_a_destination_is_a_dead_letter_that_replay_sends_only_there(project, receiver):
    configure_destinations(project, receiver)
    receiver.faults.extend([Response(422)] * 5)
    send_period(project)
    assert get_states(project) == {SELLER: "sent", "archive": "sent", "hook": "failed"}
    assert "destination hook" in project.run_cli("dead-letters", "retry", "--report", "shipments", "--list").stdout
    receiver.faults.clear()

    plan, recipients = send_period(project)

    assert (plan["to_send"], recipients, len(receiver.accepted)) == (1, [], 1)
    assert project.list_runs()[0]["destinations"]["hook"] == {"sent": 1}


@pytest.mark.slow
def test_archive_copies_do_not_hide_that_most_mail_was_lost(project):
    configure_destinations(project, seller_count=1)
    refuse_addresses(project, SELLER)
    project.run_once(f"{NEXT_DAY} 06:00")
    project.run_once(f"{NEXT_DAY} 07:01")
    assert get_states(project) == {SELLER: "rejected", "archive": "sent"}
    with project.open_context(f"{NEXT_DAY} 07:02") as context:
        assert "undelivered" in {finding.kind for finding in check_health(context).findings}


@pytest.mark.slow
def test_revise_delivers_to_a_new_destination_and_corrects_all(sqlite_project, receiver):
    configure_destinations(sqlite_project, receiver, deliver_to="mail archive")
    send_period(sqlite_project)
    set_cells(sqlite_project, deliver_to=None)
    assert revise_period(sqlite_project)[1] == []
    assert (len(list_stored_files(sqlite_project)), len(receiver.accepted)) == (1, 1)

    change_shipments(sqlite_project)

    assert revise_period(sqlite_project)[1] == [SELLER]
    assert (len(list_stored_files(sqlite_project)), len(receiver.accepted)) == (2, 2)


def test_redirect_and_preview_write_to_no_destination(sqlite_project, receiver):
    configure_destinations(sqlite_project, receiver)
    sqlite_project.configure(mail={"redirect_to": "test@shop.test"})
    assert sqlite_project.run_cli("preview", "shipments", "--all", "--period", REPORT_DATE).exit_code == 0
    assert send_period(sqlite_project)[1] == ["test@shop.test"]
    assert (list_stored_files(sqlite_project), receiver.requests) == ([], [])

    sqlite_project.configure(mail={"redirect_to": None})

    assert send_period(sqlite_project)[1] == [SELLER]
    assert sqlite_project.list_runs()[0]["destinations"] == {"archive": {"sent": 1}, "hook": {"sent": 1}}


def test_removed_destination_with_queued_deliveries_is_a_finding(sqlite_project):
    configure_destinations(sqlite_project)
    sqlite_project.replay_period()
    sqlite_project.configure(destinations={"archive": None})
    sqlite_project.configure_report(deliver_to=["mail"])
    assert "wait for the destination archive, which is not in the settings" in read_health_output(sqlite_project)


def test_archive_copy_is_no_accepted_mail_of_its_address(project):
    configure_destinations(project)
    send_period(project)
    with project.open_context() as context:
        assert len(context.ledger.read(select_sent_deliveries, SELLER)) == 1  # or no bounces would ever be in a row


def test_sql_view_names_roles_and_destinations(project):
    configure_destinations(project, bcc="audit@shop.test")
    project.replay_period()
    query = "SELECT address, role, destination FROM report_deliveries LEFT JOIN report_recipients USING (key)"
    with project.open_context() as context:
        rows = context.ledger.read(lambda transaction: set(map(tuple, transaction.execute(text(query)))))
    assert rows == {(SELLER, None, None), ("audit@shop.test", "bcc", None), (SELLER, None, "archive")}


def test_erase_lists_the_stored_files(project, receiver):
    configure_destinations(project, receiver, seller_count=2)
    send_period(project)

    summary = project.run_cli_json("erase", SELLER, "--yes")

    assert summary["destinations"] == ["archive", "hook"]
    [url] = summary["stored_files"]
    assert unquote(urlsplit(url).path) == str(list_stored_files(project)[0])


def test_erasing_a_cc_lists_the_stored_messages_that_name_it(sqlite_project):
    configure_destinations(sqlite_project)
    sqlite_project.configure(destinations={"archive": {"eml": True}})
    sqlite_project.configure_report(cc=["manager@shop.test"], bcc=["audit@shop.test"])
    send_period(sqlite_project)

    [url] = sqlite_project.run_cli_json("erase", "manager@shop.test", "--yes")["stored_files"]

    assert b"Cc: manager@shop.test" in Path(unquote(urlsplit(url).path)).read_bytes()
    assert "stored_files" not in sqlite_project.run_cli_json("erase", "audit@shop.test", "--yes")


@pytest.mark.slow
def test_lookup_feed_console_api_and_metrics_name_the_destination(sqlite_project):
    configure_destinations(sqlite_project)
    send_period(sqlite_project)
    _, status = sqlite_project.run_cli_json("lookup", SELLER, "--period", REPORT_DATE)
    assert (status["destination"], status["is_forwardable"]) == ("archive", False)
    assert "was sent to the destination “archive” on" in status["answer"]

    server = ConsoleServer(sqlite_project)
    try:
        api, browser = server.create_api_client(), server.create_browser_client()
        entries = api.get("/api/feed", params={"consumer": "test"}).json()["entries"]
        assert {entry.get("destination") for entry in entries if entry["state"] == "sent"} == {None, "archive"}
        run_path = f"/runs/{status['run_id']}"
        assert api.get(f"/api{run_path}").json()["destinations"] == {"archive": {"sent": 1}}
        assert "Destination archive" in browser.get(run_path).text
        assert "<h1>destination archive</h1>" in browser.get(f"/deliveries/{status['key']}").text
        assert "destination archive" in browser.get("/subscriber", params={"tenant": "acme", "q": "1"}).text
        rows = csv.DictReader(io.StringIO(browser.get(f"{run_path}/deliveries.csv").text))
        assert [row["destination"] for row in rows] == ["", "archive"]
        metric = 'reportfan_recent_destination_deliveries{destination="archive",report="shipments",state="sent"} 1.0'
        assert metric in api.get("/metrics").text
    finally:
        server.close()


@pytest.mark.slow
def test_every_recipient_waits_for_the_subscribers_send_time(project):
    configure_destinations(project, seller_count=2, cc="manager@shop.test")
    project.write_file(
        "reports/shipments/subscribers.sql",
        "SELECT *, id AS owner, iif(id = 1, '09:00', NULL) AS hour FROM sellers WHERE tenant = :tenant",
    )
    project.configure_report(per_subscriber={"at": "hour"})
    project.run_scheduler_once(f"{NEXT_DAY} 06:00")

    project.run_once(f"{NEXT_DAY} 07:01")
    assert (project.relay.recipients, len(list_stored_files(project))) == ({"s2@acme.test": 1}, 1)

    project.run_once(f"{NEXT_DAY} 09:01")
    assert (len(project.relay.mails), len(list_stored_files(project))) == (3, 2)
