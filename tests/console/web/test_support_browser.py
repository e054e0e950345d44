"""Support's work from the search to a copy, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.web.test_browser import run_worker_in_thread, sign_in
from tests.operations.lookup.helpers import record_bounce, unsubscribe, update_seller
from tests.support.project import REPORT_DATE

NEXT_DAY = "2025-11-04"


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def assert_page_fits_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.set_viewport_size({"width": 1280, "height": 800})


@pytest.mark.slow
def test_support_finds_a_shop_by_name_and_sends_a_copy_once_that_can_work(project, start_console, page):
    project.configure(mail={"locale": "de"})
    project.configure_report(title="Daily shipments", titles={"de": "Sendungen"})
    project.add_sellers(2, days=(REPORT_DATE, NEXT_DAY))
    update_seller(project, 1, name="Blue Bikes")
    update_seller(project, 2, name="Blue <b>Café</b>")
    for day in (REPORT_DATE, NEXT_DAY):
        project.replay_period(period=day)
        run_worker_in_thread(project)
    console = start_console(project)
    record_bounce(console.context, project.relay.get_mails_to("s1@acme.test")[-1])
    unsubscribe(console.context, 2, "s2@acme.test")
    sign_in(page, console, "support")
    copy_link = page.get_by_role("link", name="Send a copy")

    search(page, "nobody@acme.test")
    expect(page.get_by_text("No subscriber was found")).to_be_visible()
    expect(page.get_by_role("button", name="Copy")).to_have_count(0)
    search(page, "blue")
    expect(page.get_by_role("link", name="Blue <b>Café</b>")).to_be_visible()
    assert_page_fits_a_phone(page)
    page.get_by_role("link", name="Blue Bikes").click()
    expect(page.locator("#explanation")).to_contain_text("came back as undeliverable")
    expect(page.get_by_text("Have the address corrected")).to_be_visible()
    expect(copy_link).to_have_count(0)
    page.get_by_role("button", name="Copy it in German").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith("Der Bericht „Sendungen“ für 4. November 2025")
    assert_page_fits_a_phone(page)

    update_seller(project, 1, email="ana@bikes.test")
    search(page, "Ana <ana@bikes.test>;")
    copy_link.click()
    expect(page.get_by_text("goes to ana@bikes.test. It is edition 1")).to_be_visible()
    page.get_by_role("button", name="Send the copy").click()
    expect(page.locator("#explanation")).to_contain_text("will go out shortly")
    run_worker_in_thread(project)
    expect(page.locator("#explanation")).to_contain_text("was sent to ana@bikes.test")
    expect(page.locator(".timeline")).to_contain_text("The mail bounced")
    assert len(project.relay.get_mails_to("ana@bikes.test")) == 1
    assert_page_fits_a_phone(page)

    page.get_by_role("link", name="About Blue Bikes").click()
    expect(page.get_by_text("it goes out to ana@bikes.test")).to_be_visible()
    expect(page.get_by_role("row", name="ana@bikes.test")).to_contain_text("current")
    expect(page.get_by_role("row", name="s1@acme.test bounce")).to_be_visible()
    assert_page_fits_a_phone(page)
    page.get_by_role("link", name=REPORT_DATE).click()
    expect(page.locator("#explanation")).to_contain_text("was sent to s1@acme.test")

    search(page, "s2@acme.test")
    expect(page.locator("#explanation")).to_contain_text("was sent to s2@acme.test")
    expect(page.get_by_text("The recipient has unsubscribed")).to_be_visible()
    expect(copy_link).to_have_count(0)
