"""The subscriber's page in Chromium: on a phone, by keyboard, and with scripts turned off."""

import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.public.helpers import DAYS, find_link_paths, send_first_period
from tests.console.web.conftest import chromium  # noqa: F401 (a fixture)
from tests.support.bounce_messages import get_suppressed_addresses
from tests.support.project import REPOSITORY_ROOT
from tests.support.public_client import open_public_client

pytestmark = pytest.mark.slow

CATALOG = tomllib.loads((REPOSITORY_ROOT / "templates/public/words.toml").read_text())
PHONE_VIEWPORT = {"width": 340, "height": 700}


@pytest.fixture(params=["en", "de", "he"])
def words(request):
    return CATALOG[request.param] | {"language": request.param}


@pytest.fixture
def page(chromium, sqlite_project, words):  # noqa: F811
    """Yield seller 1's page on a phone without script."""
    sqlite_project.configure(mail={"locale": words["language"]})
    choices = {"at": True, "timezone": True, "locale": ["en", "de", "fr"]}
    with ThreadPoolExecutor() as executor:  # Playwright's event loop occupies this thread, and the worker needs its own
        path = executor.submit(
            send_first_period, sqlite_project, archive=True, choices=choices, data={"shipments": {"attach": ["csv"]}}
        ).result()
    with (
        open_public_client(sqlite_project) as client,
        chromium.new_context(
            viewport=PHONE_VIEWPORT, java_script_enabled=False, base_url=str(client.base_url)
        ) as context,
    ):
        page = context.new_page()
        page.goto(path)
        yield page


def press_enter_on(page, text):
    """Reach the control with `text` by the Tab key alone, and activate it."""
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.locator(":focus").all_inner_texts() == [text]:
            return page.keyboard.press("Enter")
    raise AssertionError(f"The Tab key does not reach {text!r}.")


def test_keyboard_pauses_resumes_and_chooses(page, words):
    heading = page.get_by_role("heading", level=1)
    press_enter_on(page, words["pause_heading"])
    page.get_by_label(words["pause_label"]).fill(str(datetime.now(UTC).date() + timedelta(days=7)))
    press_enter_on(page, words["pause"])
    expect(heading).to_have_text(words["paused_title"])
    press_enter_on(page, words["back_to_reports"])
    expect(heading).to_have_text(words["your_reports"])
    press_enter_on(page, words["resume"])
    expect(heading).to_have_text(words["resumed_title"])
    press_enter_on(page, words["back_to_reports"])
    expect(heading).to_have_text(words["your_reports"])

    press_enter_on(page, words["choices_heading"])
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
    page.get_by_label(words["label_at"]).select_option("18:00")
    page.get_by_label(words["label_timezone"]).select_option("America/New_York")
    page.get_by_label(words["label_locale"]).select_option(label="Français")
    press_enter_on(page, words["save"])
    expect(heading).to_have_text(CATALOG["fr"]["saved_title"])
    expect(page.get_by_text("18:00 · America/New York · Français")).to_be_visible()


def test_second_tap_of_a_double_tap_changes_nothing(page, words, sqlite_project):
    for role, label, next_title in (("button", "stop", "stopped_title"), ("link", "back_to_reports", "your_reports")):
        box = page.get_by_role(role, name=words[label]).bounding_box()
        for _ in range(2):
            page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
            expect(page.get_by_role("heading", level=1)).to_have_text(words[next_title])
    page.reload()
    expect(page.get_by_text(words["status_stopped"], exact=True)).to_be_visible()
    assert get_suppressed_addresses(sqlite_project) == [("s1@acme.test", "unsubscribe")]


def test_sign_in_link_leads_to_a_past_mail_and_its_file(page, words, sqlite_project):
    page.get_by_role("button", name=words["send_link"]).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(words["link_sent_title"])
    assert words["sign_in_warning"] in sqlite_project.relay.mails[-1].text
    page.goto(*find_link_paths(sqlite_project.relay.mails[-1], "archive"))
    page.get_by_role("link", name="Shipments").click()
    expect(page.frame_locator("iframe").get_by_text("Hello Seller 1")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name=".csv").click()
    assert f"acme-1-{DAYS[0]}" in Path(download.value.path()).read_text()
