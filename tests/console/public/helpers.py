"""Reading links from mails, and submitting the forms of the subscriber's page."""

import re
from urllib.parse import urlsplit

PUBLIC_URL = "https://mail.shop.test"
DAYS = ("2025-11-03", "2025-11-04", "2025-11-05", "2025-11-06")


def find_link_paths(mail, route):
    return [urlsplit(url).path for url in re.findall(rf"https?://\S+?/{route}/\S+", mail.text)]


def get_page_path(project, address="s1@acme.test"):
    """Return the path in the footer of the first mail to `address`."""
    [path] = find_link_paths(project.relay.get_mails_to(address)[0], "unsubscribe")
    return path


def send_period(project, period=DAYS[0], report="shipments"):
    project.replay_period(period=period, report=report)
    project.run_worker_once()


def send_first_period(project, seller_count=1, **report_settings):
    """Send the first of `DAYS` with a public URL, and return the path of seller 1's page."""
    project.configure(public={"url": PUBLIC_URL})
    project.configure_report(**report_settings)
    project.add_sellers(seller_count, days=DAYS)
    send_period(project)
    return get_page_path(project)


def submit_change(client, page_path, **fields):
    return client.post(f"{page_path}?form=subscription", data={"report": "shipments"} | fields)


def request_archive_path(project, client, page_path):
    """Ask for a sign-in link, and return its path from the mail that arrives."""
    response = client.post(f"{page_path}?form=sign-in")
    assert response.status_code == 200, response.text
    [path] = find_link_paths(project.relay.mails[-1], "archive")
    return path


def list_archived_keys(client, archive_path):
    response = client.get(archive_path)
    assert response.status_code == 200
    return re.findall(rf'href="{archive_path}/(\w+)"', response.text)
