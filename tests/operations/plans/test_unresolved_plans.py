"""Retrying and dismissing dead letters, and resolving unknowns, send only what their plans list."""

import pytest

from tests.console.web.helpers import create_failure_scenario, get_page_text, submit_form
from tests.operations.plans.helpers import create_dead_letters
from tests.support.project import REPORT_DATE


@pytest.mark.slow
def test_retry_covers_periods_and_events_and_mails_nobody_else(project):
    project.set_tenants(acme="UTC", zenith="UTC")
    project.configure_report("updates", every=None, at=None, event="shipped")
    project.write_file("reports/updates/shipments.sql", "SELECT * FROM shipments WHERE tenant = :tenant")
    project.add_sellers(2, days=(REPORT_DATE, "2025-11-04"))
    project.add_sellers(2, "zenith")
    project.run_cli("emit", "shipped", "--tenant", "acme", "--id", "first")
    project.run_scheduler_once()
    create_dead_letters(project, "--tenant", "acme", period=f"{REPORT_DATE}..2025-11-04")

    result = project.run_cli_json("dead-letters", "retry", "--all", "--list", "--yes")
    project.run_worker_once()
    assert {mail["period"] for mail in result["mails"]} == {REPORT_DATE, "2025-11-04", "event:first"}
    assert result["newly_queued"] == 3
    assert project.relay.recipients == {"s1@acme.test": 3, "s2@acme.test": 3}


@pytest.mark.slow
def test_dismissal_clears_the_finding_and_only_a_replay_of_cancelled_mail_undoes_it(sqlite_project):
    sqlite_project.add_sellers(3)
    create_dead_letters(sqlite_project)
    assert sqlite_project.run_cli("health").exit_code == 1
    result = sqlite_project.run_cli("dead-letters", "dismiss", "--report", "shipments", "--list", "--yes")
    assert "s1@acme.test" in result.stdout and "Dismissed 1 dead letter" in result.stdout
    assert sqlite_project.run_cli("health").exit_code == 0
    assert [sqlite_project.replay_period(*options)["to_send"] for options in ((), ("--cancelled",))] == [0, 1]


def test_retry_reports_a_subscriber_who_has_left(sqlite_project):
    sqlite_project.add_sellers(2)
    create_dead_letters(sqlite_project)
    sqlite_project.execute_sql("DELETE FROM sellers WHERE id = 1")
    result = sqlite_project.run_cli("dead-letters", "retry", "--all", "--yes")
    assert result.exit_code == 1 and "has left the audience" in result.stdout


def test_api_retries_only_the_tokens_tenants_and_only_with_the_fingerprint(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "acme", "zenith")
    client = start_console(sqlite_project).create_api_client("operator", "acme")
    plan = client.post("/api/dead-letters/plan", json={"action": "retry"}).json()
    assert [mail["address"] for mail in plan["mails"]] == ["s4@acme.test"]
    confirmation = {"fingerprint": plan["fingerprint"]}
    assert client.post("/api/dead-letters/apply", json=confirmation | {"action": "dismiss"}).status_code == 409
    result = client.post("/api/dead-letters/apply", json=confirmation | {"action": "retry"}).json()
    assert result["plan"]["newly_queued"] == 1

    plan = client.post("/api/resolve/plan", json={"as": "unsent"}).json()
    assert [mail["address"] for mail in plan["mails"]] == ["s3@acme.test"]
    result = client.post("/api/resolve/apply", json={"as": "unsent", "fingerprint": plan["fingerprint"]}).json()
    assert result["plan"]["newly_queued"] == 1


@pytest.mark.slow
def test_unknown_of_cancelled_run_is_not_offered_as_sent_again(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "acme")
    sqlite_project.replay_period()  # queues the dead letter, so that the run can be cancelled
    sqlite_project.run_cli("cancel", "shipments", "--period", REPORT_DATE, "--yes")
    client = start_console(sqlite_project).create_browser_client()
    plan_page = submit_form(client, client.get("/unknowns"), "/unknowns", every="on", verdict="unsent")
    assert "Record 1 unknown as unsent, and queue 0 mails" in get_page_text(plan_page)
    assert "Its run is cancelled" in get_page_text(plan_page)
    result = sqlite_project.run_cli("resolve", "--all", "--as", "unsent", "--yes")
    assert result.exit_code == 1 and "queued 0 mails" in result.stdout
