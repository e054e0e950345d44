"""Sending a copy of a frozen mail with `resend`."""

from hashlib import sha256

import pytest

from ledger.admin.audit_log import Actor
from operations.evidence.suppressions import SuppressionRequest, add_suppressions
from operations.remediation.resend import apply_resend, plan_resend
from tests.support.project import REPORT_DATE


def send_original(project):
    """Send the period to two sellers, and return the key of the first one's delivery."""
    project.add_sellers(2)
    project.replay_period()
    project.run_worker_once()
    return project.lookup_delivery("1", "--period", REPORT_DATE)["key"]


def test_copy_sends_frozen_mail_to_current_address_under_new_key(project):
    key = send_original(project)
    project.execute_sql("UPDATE sellers SET email = 'new@acme.test' WHERE id = 1")
    project.execute_sql("UPDATE shipments SET item = 'changed'")
    assert "new@acme.test (it was s1@acme.test)" in project.run_cli("resend", key).stdout
    queued_key = project.run_cli_json("resend", key, "--yes", "--reason", "lost")["queued"]
    project.run_worker_once()

    [original], [copy] = project.relay.get_mails_to("s1@acme.test"), project.relay.get_mails_to("new@acme.test")
    assert queued_key == copy.key == sha256(f"acme\x001\x00{REPORT_DATE}\x00shipments\x001\x001".encode()).hexdigest()
    assert copy.text == original.text and copy.message["Message-ID"] != original.message["Message-ID"]
    assert project.get_state_counts() == {"sent": 3}
    assert ("resend", "lost") in [(entry["command"], entry["reason"]) for entry in project.run_cli_json("audit")]


def test_repeated_request_sends_one_copy_unless_again_is_given(sqlite_project):
    key = send_original(sqlite_project)
    for _ in range(2):
        sqlite_project.run_cli("resend", key, "--yes")
        sqlite_project.run_cli("resend", key, "--yes")
        sqlite_project.run_worker_once()
    assert sqlite_project.relay.recipients["s1@acme.test"] == 2
    assert sqlite_project.run_cli_json("resend", key, "--yes", "--again")["queued"]


def test_only_first_of_two_concurrent_plans_queues_copy(project):
    key = send_original(project)
    with project.open_context() as context:
        plans = [plan_resend(context, key) for _ in range(2)]
        assert [bool(apply_resend(context, plan, Actor("support"))) for plan in plans] == [True, False]


@pytest.mark.parametrize(
    ("subscribers_query", "expected_error"),
    [
        ("SELECT *, 2 AS owner FROM sellers", "another owner"),
        ("SELECT *, id AS owner FROM sellers WHERE id > 1", "left"),
    ],
)
def test_copy_is_rejected_for_removed_subscriber_or_changed_owner(sqlite_project, subscribers_query, expected_error):
    key = send_original(sqlite_project)
    sqlite_project.write_file("reports/shipments/subscribers.sql", subscribers_query)
    result = sqlite_project.run_cli("resend", key, "--yes")
    assert result.exit_code == 2 and expected_error in result.stderr


def test_unsent_mail_is_requeued_under_its_own_key_so_replay_cannot_duplicate_it(sqlite_project):
    sqlite_project.relay.on_rcpt = {"s1@acme.test": "550 5.1.1 No"}.get
    key = send_original(sqlite_project)
    sqlite_project.execute_sql("UPDATE sellers SET email = 'new@acme.test' WHERE id = 1")
    assert sqlite_project.run_cli_json("resend", key, "--yes")["queued"] == key
    sqlite_project.run_worker_once()
    assert sqlite_project.replay_period("--rejected")["to_send"] == 0
    assert sqlite_project.get_state_counts() == {"sent": 2}


def test_copy_after_correction_uses_last_edition(sqlite_project):
    key = send_original(sqlite_project)
    sqlite_project.execute_sql("UPDATE shipments SET item = 'fixed' WHERE seller_id = 2")
    sqlite_project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")
    assert sqlite_project.run_cli_json("resend", key, "--yes")["edition"] == 2
    sqlite_project.run_worker_once()
    assert sqlite_project.relay.recipients == {"s1@acme.test": 2, "s2@acme.test": 2}


def test_suppressed_address_is_excluded_from_copy_replay_and_correction(sqlite_project):
    key = send_original(sqlite_project)
    with sqlite_project.open_context() as context:
        add_suppressions(context, [SuppressionRequest("s1@acme.test", None, None)], Actor("support"))
    assert "suppressed" in sqlite_project.run_cli("resend", key, "--yes").stderr
    sqlite_project.execute_sql("UPDATE shipments SET item = 'fixed'")
    assert sqlite_project.run_cli_json("revise", "shipments", "--period", REPORT_DATE)["to_send"] == 1

    sqlite_project.add_shipments(("acme", 1, "next", "2025-11-04 12:00:00"))
    for _ in range(2):  # The first replay expands the run, and the second finds it frozen.
        [period_summary] = sqlite_project.replay_period(period="2025-11-04")["runs"]
        assert period_summary["to_send"] == 0 and "suppressed" in period_summary["notes"][0]
        sqlite_project.run_worker_once()
