"""The console's pages and scripts, in Chromium."""

import os
import pty
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from console.servers import build_sign_in_url
from tests.support.project import REPORT_DATE, wait_until


def sign_in(page, console, role):
    page.goto(build_sign_in_url(console.url, console.create_token(role)))
    page.wait_for_url(f"{console.url}/")


def run_worker_in_thread(project, at=None):
    """Run a worker once. It needs its own thread, because Playwright runs an event loop on this one."""
    with ThreadPoolExecutor() as pool:
        pool.submit(project.run_worker_once, at).result()


@pytest.mark.slow
def test_search_displays_the_mail_and_a_double_click_sends_one_copy(sqlite_project, start_console, page):
    sqlite_project.configure_report(data={"shipments": {"attach": ["csv"]}})
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    run_worker_in_thread(sqlite_project)
    sign_in(page, start_console(sqlite_project), "support")

    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("S2@acme.test\n")
    page.get_by_role("button", name="Copy the sentence").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == sqlite_project.lookup_delivery("2")["answer"]
    expect(page.frame_locator("iframe").get_by_text(f"acme-2-{REPORT_DATE}")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name=".csv").click()
    [attachment] = sqlite_project.relay.get_mails_to("s2@acme.test")[0].message.iter_attachments()
    assert download.value.path().read_bytes() == attachment.get_payload(decode=True)

    page.get_by_role("link", name="Send a copy").click()
    page.get_by_role("button", name="Send the copy").dblclick()
    expect(page.locator("#explanation")).to_contain_text("will go out shortly")
    run_worker_in_thread(sqlite_project)
    expect(page.locator("#explanation")).to_contain_text(re.compile("A copy .* was sent to s2@acme.test"))
    assert sqlite_project.relay.recipients == {"s1@acme.test": 1, "s2@acme.test": 2}


@pytest.mark.slow
def test_keyboard_replay_from_the_calendar_displays_live_progress(sqlite_project, start_console, page):
    sqlite_project.add_sellers(3)
    sqlite_project.run_scheduler_once("2025-11-02 08:00")
    sign_in(page, start_console(sqlite_project, "2025-11-04 12:00"), "operator")

    page.get_by_role("link", name="Calendar").click()
    page.wait_for_load_state()
    page.get_by_role("link", name="acme 2025-11-02: Overdue with no run").focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=f"The plan for shipments {REPORT_DATE}")).to_be_visible()
    expect(page.get_by_role("button", name="Queue 3 mails")).to_be_visible()
    page.get_by_label("Reason").fill("scheduler was down")
    page.keyboard.press("Enter")
    expect(page.get_by_text("3 mails still to go")).to_be_visible()

    run_worker_in_thread(sqlite_project, "2025-11-04 12:01")
    expect(page.get_by_text("Nothing is left to send")).to_be_visible()
    assert sqlite_project.relay.recipients == {f"s{number}@acme.test": 1 for number in (1, 2, 3)}
    assert sqlite_project.run_cli_json("audit")[0]["reason"] == "scheduler was down"


@pytest.mark.slow
def test_mail_html_cannot_run_scripts_or_load_urls_and_smtp_replies_are_escaped(sqlite_project, start_console, page):
    console = start_console(sqlite_project)
    active_content = f'<script>document.write("script ran")</script><img src="{console.url}/static/icon.svg?from-mail">'
    sqlite_project.write_file(
        "reports/shipments/body.html", f'<p style="color: rgb(1, 2, 3)">Hello</p>{active_content}'
    )
    sqlite_project.add_sellers(1)
    sqlite_project.relay.on_data = lambda recipient: "250 Ok <b id=injected>queued</b>"
    sqlite_project.replay_period()
    run_worker_in_thread(sqlite_project)
    loaded_urls = []
    page.on("response", lambda response: loaded_urls.append(response.url))
    sign_in(page, console, "support")
    page.goto(f"{console.url}/?q=1")

    mail_frame = page.frame_locator("iframe")
    expect(mail_frame.get_by_text("Hello")).to_have_css("color", "rgb(1, 2, 3)")
    assert "script ran" not in mail_frame.locator("body").inner_text()
    assert not [url for url in loaded_urls if "from-mail" in url]
    expect(page.get_by_text("250 Ok <b id=injected>queued</b>")).to_be_visible()


@pytest.mark.slow
def test_demo_on_a_terminal_serves_the_console_until_sigint(tmp_path, page):
    master_fd, slave_fd = pty.openpty()
    arguments = [sys.executable, "-P", "-m", "reportfan", "demo", str(tmp_path / "demo")]
    with (
        subprocess.Popen(arguments, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd) as demo,
        os.fdopen(master_fd, "r+b", 0) as terminal,
    ):
        try:
            os.close(slave_fd)
            terminal.write(b"y\n")
            url_matches = (re.search(rb"http://\S+#[\w-]+", line) for line in terminal)
            page.goto(next(filter(None, url_matches))[0].decode())
            page.get_by_role("searchbox").fill("seller42@berlin.example")
            page.keyboard.press("Enter")
            page.get_by_role("link", name="Send a copy").click()
            initial_mail_count = len(list(tmp_path.glob("demo/inbox/*")))
            page.get_by_role("button", name="Send the copy").click()
            wait_until(lambda: len(list(tmp_path.glob("demo/inbox/*"))) > initial_mail_count)
            demo.send_signal(signal.SIGINT)
            assert demo.wait(30) == 0
        finally:
            demo.kill()
