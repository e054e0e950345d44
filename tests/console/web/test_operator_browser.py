"""An operator's replay, revision and dead-letter work, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.web.test_browser import run_worker_in_thread, sign_in
from tests.support.project import REPORT_DATE


@pytest.mark.slow
def test_operator_replays_handles_dead_letters_and_revises(project, start_console, page, tmp_path):
    project.configure(delivery={"attempts": 1})
    project.add_sellers(4)
    console = start_console(project)
    sign_in(page, console, "operator")

    page.goto(f"{console.url}/replay")
    page.get_by_label("Period").fill(REPORT_DATE)
    page.get_by_role("button", name="Show the plan").click()
    expect(page.locator("#mails tbody tr")).to_have_count(4)
    page.get_by_label("Subscriber").fill("2")
    expect(page.get_by_role("button", name="Queue 4 mails")).to_be_disabled()
    expect(page.get_by_text("The fields no longer match this plan")).to_be_visible()
    page.screenshot(path=tmp_path / "replay.png", full_page=True)
    page.get_by_label("Subscriber").fill("")
    page.get_by_role("button", name="Queue 4 mails").click()
    expect(page.get_by_text("4 mails still to go")).to_be_visible()
    project.relay.on_rcpt = dict.fromkeys(("s3@acme.test", "s4@acme.test"), "450 4.2.2 Mailbox full").get
    run_worker_in_thread(project)
    project.relay.on_rcpt = lambda _: None

    page.get_by_role("link", name="2 mails have failed").click()
    page.get_by_label("s4@acme.test").check()
    page.screenshot(path=tmp_path / "dead_letters.png", full_page=True)
    page.get_by_role("button", name="Dismiss the selected").click()
    page.get_by_role("button", name="Dismiss 1 dead letter").click()
    page.get_by_role("button", name="Retry all that match").click()
    expect(page.locator("#mails")).to_contain_text("s3@acme.test")
    page.screenshot(path=tmp_path / "retry.png", full_page=True)
    page.get_by_role("button", name="Retry 1 dead letter").click()
    expect(page.get_by_text("There is no dead letter")).to_be_visible()
    run_worker_in_thread(project)

    project.execute_sql("UPDATE shipments SET item = 'lamp' WHERE seller_id = 1")
    page.goto(f"{console.url}/runs/1")
    page.get_by_role("link", name="Revise").click()
    expect(page.locator("ins")).to_have_text("Hello Seller 1: [lamp]")
    project.execute_sql("UPDATE shipments SET item = 'mug' WHERE seller_id = 1")
    page.get_by_role("button", name="Queue 1 correction and 1 first mail").click()
    expect(page.get_by_text("The plan has changed since you saw it")).to_be_visible()
    expect(page.locator("ins")).to_have_text("Hello Seller 1: [mug]")
    page.screenshot(path=tmp_path / "revise.png", full_page=True)
    page.get_by_role("button", name="Queue 1 correction and 1 first mail").click()
    expect(page.get_by_text("Queued 2 mails")).to_be_visible()
    run_worker_in_thread(project)
    assert project.relay.recipients == {"s1@acme.test": 2, "s2@acme.test": 1, "s3@acme.test": 1, "s4@acme.test": 1}
    assert "[mug]" in project.relay.get_mails_to("s1@acme.test")[1].text


@pytest.mark.slow
def test_fields_cannot_differ_from_the_plan_without_javascript(sqlite_project, start_console, chromium):
    sqlite_project.add_sellers(4)
    console = start_console(sqlite_project)
    with chromium.new_context(java_script_enabled=False) as context:
        context.request.post(f"{console.url}/sign-in", form={"token": console.create_token("operator")})
        page = context.new_page()
        page.goto(f"{console.url}/replay/plan?report=shipments&period={REPORT_DATE}&rejected=on")
        expect(page.get_by_label("Subscriber")).to_be_disabled()
        page.get_by_role("link", name="Edit these fields").click()
        expect(page.get_by_role("button", name="Queue")).to_have_count(0)
        expect(page.get_by_label("Also addresses that the relay refused")).to_be_checked()
        page.get_by_label("Subscriber").fill("2")
        page.get_by_role("button", name="Show the plan").click()
        page.get_by_role("button", name="Queue 1 mail").click()
        expect(page.get_by_text("Queued 1 mail.")).to_be_visible()
