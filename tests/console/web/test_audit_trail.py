"""The audit trail, input errors in forms, and an operator's pause, resume and cancel work."""

import pytest
from playwright.sync_api import expect

from console.servers import build_sign_in_url
from console.web.wording import remove_command_options
from tests.console.web.helpers import create_failure_scenario, find_form, get_page_text
from tests.support.project import REPORT_DATE

BROWSER_HEADERS = {"Accept": "text/html"}


def queue_two_tenants(project):
    project.set_tenants(acme="UTC", zenith="UTC")
    project.add_sellers(2)
    project.add_sellers(3, "zenith")
    project.replay_period()


def test_an_action_across_tenants_is_cut_to_the_readers_tenants(project, start_console):
    queue_two_tenants(project)
    project.run_cli("cancel", "shipments", "--period", REPORT_DATE, "--yes", "--reason", "wrong prices")
    console = start_console(project)

    response = console.create_api_client("operator", "acme").get("/api/audit")
    cancellation, replay = response.json()
    assert "zenith" not in response.text
    assert replay["command"] == "replay"
    assert [cancellation[name] for name in ("summary", "reason", "result")] == [
        f"shipments {REPORT_DATE}, tenant acme",
        "wrong prices",
        "run cancelled, 2 mails stopped",
    ]
    [full_entry] = [entry for entry in project.run_cli_json("audit") if entry["command"] == "cancel"]
    assert (full_entry["tenants"], full_entry["result"]) == (["acme", "zenith"], "run cancelled, 5 mails stopped")


def test_viewing_a_mail_or_an_attachment_is_recorded_once(sqlite_project, start_console):
    sqlite_project.configure_report(data={"shipments": {"attach": ["csv"]}})
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    key = sqlite_project.lookup_delivery("1")["key"]
    client = start_console(sqlite_project).create_browser_client("support")

    suffixes = ("", "", "/file?attachment=1", "/file?attachment=2")
    assert [client.get(f"/deliveries/{key}{suffix}").status_code for suffix in suffixes] == [200, 200, 200, 404]
    views = [
        (entry["key"], entry["result"]) for entry in sqlite_project.run_cli_json("audit") if entry["command"] == "view"
    ]
    assert views == [(key, "attachment 1 downloaded"), (key, "mail viewed")]


def test_viewing_a_revision_diff_is_recorded_once_for_each_tenant(sqlite_project, start_console):
    queue_two_tenants(sqlite_project)
    sqlite_project.run_worker_once()
    client = start_console(sqlite_project).create_browser_client()
    parameters = {"report": "shipments", "period": REPORT_DATE}
    client.get("/revise", params=parameters)  # has no diff
    sqlite_project.execute_sql("UPDATE shipments SET item = 'lamp'")
    for tenant in ("acme", "acme", ""):
        assert "[lamp]" in client.get("/revise", params=parameters | {"tenant": tenant}).text
    for arguments in (("--list",), ("--diff",)):
        sqlite_project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, *arguments)

    views = [entry for entry in sqlite_project.run_cli_json("audit") if entry["command"] == "view"]
    assert [entry["tenants"] for entry in views] == [["acme", "zenith"], ["zenith"], ["acme"]]
    assert {entry["result"] for entry in views} == {"revision diff viewed"}


def test_dead_letter_finding_leads_to_a_retry_and_not_to_a_replay(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "acme")
    client = start_console(sqlite_project).create_browser_client()
    page = client.get("/overview")
    assert "reportfan dead-letters retry" in get_page_text(page)
    assert "/replay/plan" not in page.text
    page = client.get("/progress", params={"report": "shipments", "period": REPORT_DATE})
    assert "failed.</a> " in page.text


def test_an_input_error_keeps_the_form_and_its_values(sqlite_project, start_console):
    client = start_console(sqlite_project).create_browser_client()
    url, fields = find_form(client.get("/overview"), "/pause")
    fields |= {"report": "shipments", "tenant": "acne", "reason": '"><b>bold'}

    page = client.post(url, data=fields, headers=BROWSER_HEADERS)
    assert page.is_client_error
    assert "acne" in get_page_text(page)
    assert 'name="reason" value="&#34;&gt;&lt;b&gt;bold"' in page.text
    assert '<option selected="">shipments' in page.text

    for path in ("/runs", "/replay/plan", "/revise"):
        headers = BROWSER_HEADERS | {"Referer": f"{path}?report=shipments&period=never"}  # itself an input error
        page = client.get(path, params={"report": "shipments", "period": "someday"}, headers=headers)
        assert page.is_client_error
        assert 'name="period" value="someday"' in page.text


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "Fix that, and `reportfan replay --rejected` sends them.",
            "Fix that, and a replay that includes rejected mail sends them.",
        ),
        ("If it is new, run `reportfan release a --period 2026-11 --tenant b`.", "If it is new, release the run."),
        ("`reportfan events --unheard` lists them.", "`reportfan events` lists them."),
    ],
)
def test_messages_on_pages_have_no_command_options(message, expected):
    assert remove_command_options(message) == expected


@pytest.mark.slow
def test_operator_pauses_resumes_cancels_and_reads_the_audit_trail(project, start_console, page):
    queue_two_tenants(project)
    console = start_console(project)
    page.goto(build_sign_in_url(console.url, console.create_token("operator")))
    page.wait_for_url(f"{console.url}/")
    dialog = page.get_by_role("dialog")

    page.goto(f"{console.url}/overview")
    page.get_by_role("button", name="Pause sending…").click()
    dialog.get_by_label("Tenant").fill("acne")
    dialog.get_by_label("Reason").fill("prices look wrong")
    dialog.get_by_role("button", name="Pause sending").click()
    expect(dialog.get_by_role("alert")).to_contain_text("acne")
    expect(dialog.get_by_label("Reason")).to_have_value("prices look wrong")
    dialog.get_by_label("Tenant").fill("")
    dialog.get_by_role("button", name="Pause sending").click()
    expect(page.get_by_text("sending is paused")).to_be_visible()
    expect(page.get_by_text("all is well")).to_have_count(0)

    page.get_by_role("row").filter(has=page.get_by_role("cell", name="acme", exact=True)).get_by_role("link").click()
    expect(page.locator("#run header .badge")).to_have_text("paused")
    run_url = page.url
    page.get_by_role("button", name="Resume…").click()
    expect(dialog).to_contain_text("It covers every report, every tenant and every period.")
    dialog.get_by_label("Reason").fill("only acme is wrong")
    dialog.get_by_role("button", name="Resume sending").click()
    expect(page.get_by_text("Resumed: everything.")).to_be_visible()

    page.goto(run_url)
    page.get_by_role("button", name="Cancel…").click()
    dialog.get_by_role("button", name="Cancel the run").click()
    expect(page.locator("#run header .badge")).to_have_text("cancelled")

    page.goto(f"{console.url}/audit")
    expect(page.get_by_role("row").filter(has_text="resumed")).to_contain_text("only acme is wrong")
    page.get_by_role("row").filter(has_text="2 mails stopped").get_by_role("link").click()
    expect(page.get_by_role("row").last).to_contain_text("2 cancelled")
