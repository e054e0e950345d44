"""Sending corrected editions with `revise`."""

from hashlib import sha256

import pytest

from ledger.admin.audit_log import Actor
from ledger.runs.cancellation import insert_next_edition
from ledger.runs.store import fetch_runs
from operations.revision.apply import apply_revision
from operations.revision.plan import plan_revision
from scheduler.periods.selection import parse_selection
from tests.reports.helpers import get_attachment_contents, write_body_templates
from tests.support.project import REPORT_DATE


def send_first_edition(project):
    project.add_sellers(3)
    project.replay_period()
    project.run_worker_once()


def run_revise(project):
    return project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes", "--reason", "wrong item")


def update_item(project, seller_id, item="fixed"):
    project.execute_sql("UPDATE shipments SET item = ? WHERE seller_id = ?", (item, seller_id))


def get_counts_by_edition(project):
    return {run["edition"]: run["counts"] for run in project.list_runs()}


@pytest.mark.slow
def test_labelled_correction_goes_to_changed_and_never_sent_subscribers(project):
    send_first_edition(project)
    update_item(project, 2)
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 4, 's4@acme.test', 'New')")
    project.add_shipments(("acme", 4, "new", f"{REPORT_DATE} 12:00:00"))
    [period_summary] = run_revise(project)["runs"]
    assert (period_summary["changed"], period_summary["never_sent"], period_summary["unchanged"]) == (1, 1, 2)
    assert run_revise(project)["to_send"] == 0
    project.run_worker_once()
    assert run_revise(project)["to_send"] == project.replay_period()["to_send"] == 0

    assert get_counts_by_edition(project) == {1: {"sent": 3}, 2: {"sent": 2, "skipped": 2}}
    mail = project.relay.get_mails_to("s2@acme.test")[1]
    assert mail.message["Subject"] == f"Correction: Shipments for {REPORT_DATE}" and "[fixed]" in mail.text
    assert mail.key == sha256(f"acme\x002\x00{REPORT_DATE}\x00shipments\x002".encode()).hexdigest()
    assert [entry["reason"] for entry in project.run_cli_json("audit") if entry["command"] == "revise"] == [
        "wrong item"
    ]


def test_revise_without_yes_only_prints_plan(sqlite_project):
    send_first_edition(sqlite_project)
    update_item(sqlite_project, 2)
    assert "Changed" in sqlite_project.run_cli("revise", "shipments", "--period", REPORT_DATE).stdout
    assert get_counts_by_edition(sqlite_project) == {1: {"sent": 3}}


@pytest.mark.slow
def test_unsent_mail_of_earlier_edition_is_permanently_superseded(project):
    project.configure(delivery={"attempts": 1})
    project.relay.on_rcpt = {"s1@acme.test": "450 4.2.0 Later", "s2@acme.test": "550 5.1.1 No"}.get
    send_first_edition(project)
    assert get_counts_by_edition(project) == {1: {"failed": 1, "rejected": 1, "sent": 1}}
    project.relay.on_rcpt = lambda _: None
    update_item(project, 1)
    run_revise(project)
    project.replay_period("--cancelled", "--rejected")
    project.run_worker_once()
    assert get_counts_by_edition(project) == {1: {"cancelled": 2, "sent": 1}, 2: {"sent": 2, "skipped": 1}}
    assert project.run_cli("health").exit_code == 0


def test_outdated_queued_mail_is_cancelled_even_without_replacement(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.execute_sql("DELETE FROM shipments")
    run_revise(sqlite_project)
    sqlite_project.run_worker_once()
    assert (get_counts_by_edition(sqlite_project), sqlite_project.relay.mails) == (
        {1: {"cancelled": 1}, 2: {"skipped": 1}},
        [],
    )


def test_subscriber_whose_rows_were_deleted_gets_empty_correction(sqlite_project):
    send_first_edition(sqlite_project)
    write_body_templates(sqlite_project)
    sqlite_project.execute_sql("DELETE FROM shipments WHERE seller_id = 2")
    run_revise(sqlite_project)
    sqlite_project.run_worker_once()
    text = sqlite_project.relay.get_mails_to("s2@acme.test")[1].text
    assert "nothing to report" in text and "This report replaces" in text


@pytest.mark.slow
def test_subscriber_is_compared_with_last_received_mail(sqlite_project):
    send_first_edition(sqlite_project)
    for seller_id, item in ((1, "fixed"), (2, "fixed"), (1, f"acme-1-{REPORT_DATE}")):
        update_item(sqlite_project, seller_id, item)
        assert run_revise(sqlite_project)["to_send"] == 1
        sqlite_project.run_worker_once()
    assert sqlite_project.relay.recipients == {"s1@acme.test": 3, "s2@acme.test": 2, "s3@acme.test": 1}


def test_style_change_or_unrendered_column_needs_no_correction(sqlite_project):
    send_first_edition(sqlite_project)
    sqlite_project.write_file("reports/shipments/style.css", "p { color: teal }")
    sqlite_project.execute_sql(f"UPDATE shipments SET updated_at = '{REPORT_DATE} 13:00:00'")
    assert run_revise(sqlite_project)["to_send"] == 0


def test_mail_sent_after_planning_is_not_duplicated_and_second_apply_queues_nothing(project):
    project.add_sellers(3)
    project.replay_period()
    update_item(project, 2)
    with project.open_context() as context, plan_revision(context, "shipments", parse_selection(REPORT_DATE)) as plan:
        project.run_worker_once()
        first_result, second_result = (apply_revision(context, plan, Actor("test")) for _ in range(2))
    assert (plan.summary.to_send, first_result.newly_queued, second_result.newly_queued) == (3, 1, 0)
    assert "changed after the plan was made" in second_result.runs[0].notes[0]
    assert plan.summary.runs[0].notes == first_result.runs[0].notes == ()


def test_scheduler_finishes_correction_after_revise_process_crashes(sqlite_project):
    send_first_edition(sqlite_project)
    update_item(sqlite_project, 2)
    with sqlite_project.open_context() as context:
        context.ledger.write(insert_next_edition, context.ledger.read(fetch_runs)[0], None)
    sqlite_project.run_once()
    assert get_counts_by_edition(sqlite_project)[2] == {"sent": 1, "skipped": 2}


def test_period_without_run_cannot_be_revised(sqlite_project):
    result = sqlite_project.run_cli("revise", "shipments", "--period", REPORT_DATE, "--yes")
    assert result.exit_code == 2 and "replay" in result.stderr


def test_edition_without_column_types_is_corrected_only_where_data_changed(sqlite_project, monkeypatch):
    sqlite_project.set_tenants(acme="Asia/Tokyo")
    write_body_templates(sqlite_project)
    sqlite_project.configure_report(data={"shipments": {"attach": "csv"}})
    with monkeypatch.context() as patch:  # freezes what format 1 did: no types, and unconverted rows
        patch.setattr("reports.snapshot.column_types.decide_column_type", lambda *_, **__: None)
        send_first_edition(sqlite_project)
    assert run_revise(sqlite_project)["to_send"] == 0

    update_item(sqlite_project, 2)
    assert run_revise(sqlite_project)["to_send"] == 1
    sqlite_project.run_worker_once()
    [original_csv], [corrected_csv] = (
        get_attachment_contents(mail.message).values() for mail in sqlite_project.relay.get_mails_to("s2@acme.test")
    )
    assert b" 12:00:00" in original_csv and b" 21:00:00" in corrected_csv
