"""The preview page shows the project's files as they are now."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.web.helpers import get_page_text
from tests.console.web.test_browser import sign_in
from tests.reports.helpers import wrap_in_layout
from tests.support.project import REPORT_DATE

QUERY = {"report": "shipments", "period": REPORT_DATE}
BODY_PATH = "reports/shipments/body.html"


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        (BODY_PATH, "<p>\n{% if %}", "body.html, line 2: Expected an expression"),
        ("reportfan.toml", "tenant = 1", "unknown setting tenant"),
    ],
)
def test_broken_file_is_shown_instead_of_the_last_good_version(
    sqlite_project, start_console, name, text, expected_message
):
    sqlite_project.add_sellers(1)
    client = start_console(sqlite_project).create_browser_client()
    version = client.get("/preview/version").text
    assert client.get("/preview", params=QUERY).status_code == 200 and client.get("/preview/version").text == version
    sqlite_project.write_file(name, text)
    response = client.get("/preview", params=QUERY)
    assert response.status_code == 400 and expected_message in get_page_text(response).replace("`", "")
    assert client.get("/preview/version").text != version


def test_pickers_list_only_the_accessible_tenants_and_their_subscribers(sqlite_project, start_console):
    sqlite_project.set_tenants(acme="UTC", bolt="UTC")
    for tenant in ("acme", "bolt"):
        sqlite_project.add_sellers(2, tenant)
    client = start_console(sqlite_project, "2025-11-05T12:00").create_browser_client("support", "bolt")
    html = client.get("/preview", params={"report": "shipments"}).text
    assert "s2@bolt.test" in html and '<option value="2025-11-02">' in html and "acme" not in html
    assert "acme.test" not in client.get("/preview", params=QUERY | {"tenant": "acme"}).text


def test_example_mail_of_an_event_report_can_be_downloaded(sqlite_project, start_console):
    sqlite_project.add_sellers(1)
    sqlite_project.configure_report(every=None, at=None, event="shipped", data={"shipments": {"attach": "csv"}})
    sqlite_project.write_file("reports/shipments/shipments.sql", "SELECT * FROM shipments")
    client = start_console(sqlite_project).create_browser_client()
    url = "/preview/file?attachment=1&report=shipments&tenant=acme&subscriber=1"
    assert url.replace("&", "&amp;") + '"' in client.get("/preview", params={"report": "shipments"}).text
    response = client.get(url + "&inline=true")
    assert "acme-1-" in response.text and response.headers["Content-Disposition"].startswith("attachment")


@pytest.mark.slow
def test_author_picks_a_mail_changes_its_view_and_sees_each_save(sqlite_project, start_console, page, tmp_path):
    sqlite_project.set_tenants(acme="UTC", bolt="UTC")
    sqlite_project.add_sellers(3)
    sqlite_project.add_sellers(1, "bolt")
    sqlite_project.configure_report(attach="pdf", data={"shipments": {"attach": "csv"}})
    template = wrap_in_layout("<h1>Hello {{ subscriber.name }}</h1>{{ table(data.shipments) }}")
    sqlite_project.write_file(BODY_PATH, template)
    console = start_console(sqlite_project, "2025-11-04T12:00")
    sign_in(page, console, "operator")
    mail = page.frame_locator("iframe[title='The mail']")

    def get_view():
        """Return the mail's width, and whether its background is dark."""
        width, colour = mail.locator("body").evaluate("body => [innerWidth, getComputedStyle(body).backgroundColor]")
        return [width, int(re.search(r"\d+", colour)[0]) < 128]

    page.goto(f"{console.url}/preview?report=shipments")
    page.get_by_label("Subscriber").select_option("3")
    expect(mail.get_by_role("heading", name="Hello Seller 3")).to_be_visible()
    expect(page.locator(".attachment table")).to_contain_text("acme-3-2025-11-03")
    assert page.request.get(console.url + page.locator(".attachment iframe").get_attribute("src")).body()[:4] == b"%PDF"
    assert get_view()[1] is False
    page.screenshot(path=tmp_path / "desktop.png", full_page=True)

    page.get_by_label("Phone").check()
    with page.expect_navigation():
        page.get_by_label("Dark").check()
    sqlite_project.write_file(BODY_PATH, template.replace("}}</h1>", "}</h1>"))
    expect(page.get_by_role("alert")).to_contain_text("body.html, line 1")
    page.screenshot(path=tmp_path / "error.png", full_page=True)
    sqlite_project.write_file(BODY_PATH, template.replace("Hello", "Goodbye"))
    expect(mail.get_by_role("heading", name="Goodbye Seller 3")).to_be_visible()
    assert get_view() == [375, True]
    page.screenshot(path=tmp_path / "phone.png", full_page=True)

    page.get_by_label("Tenant").select_option("bolt")
    expect(mail.get_by_role("heading", name="Goodbye Seller 1")).to_be_visible()
