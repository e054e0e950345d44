"""Unsubscribing, from the link in a mail to the next period's run."""

from urllib.parse import urlsplit

import httpx2
import pytest

from operations.authoring.preview import preview_mail, render_stored_mail
from scheduler.periods.selection import parse_selection
from tests.support.bounce_messages import build_dsn, get_suppressed_addresses, ingest_signed_report, send_to_sellers
from tests.support.mail_servers import is_port_open
from tests.support.postgres import find_unused_port
from tests.support.project import REPORT_DATE, wait_until
from tests.support.public_client import open_public_client

ADDRESS, NEXT_DAY = "s1@acme.test", "2025-11-04"
ONE_CLICK_FORM = {"List-Unsubscribe": "One-Click"}


def get_unsubscribe_url(mail):
    return mail.message["List-Unsubscribe"].strip("<>")


def send_first_mail(project, url="https://mail.shop.test"):
    """Send seller 1 a first mail, and return the path of its unsubscribe link."""
    project.configure(public={"url": url})
    send_to_sellers(project, 1, days=(REPORT_DATE, NEXT_DAY))
    return urlsplit(get_unsubscribe_url(project.relay.mails[0])).path


def send_next_mail(project, report="shipments", tenant="acme"):
    """Send the next period, and return the state of seller 1's delivery."""
    project.replay_period("--tenant", tenant, period=NEXT_DAY, report=report)
    project.run_worker_once()
    return project.lookup_delivery("1", "--period", NEXT_DAY, "--report", report, "--tenant", tenant)["state"]


@pytest.mark.slow
def test_get_changes_nothing_post_unsubscribes_and_undo_resubscribes(project):
    path = send_first_mail(project)
    with open_public_client(project) as client:
        assert "Stop this report" in client.get(f"{path}?wish=all").text
        assert get_suppressed_addresses(project) == []
        for _ in range(2):
            assert "You are unsubscribed" in client.post(path, data=ONE_CLICK_FORM).text
        assert send_next_mail(project) == "skipped"
        assert "unsubscribed" in project.lookup_delivery(ADDRESS, "--period", NEXT_DAY)["answer"]
        assert "You are subscribed again" in client.post(f"{path}?wish=undo").text
    assert send_next_mail(project) == "sent"


def test_redirected_mail_without_link_is_not_reported_as_changed(sqlite_project):
    sqlite_project.configure(public={"url": "https://mail.shop.test"}, mail={"redirect_to": "qa@shop.test"})
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert sqlite_project.relay.recipients == {"qa@shop.test": 1}
    with sqlite_project.open_context() as context:
        assert (
            render_stored_mail(context, sqlite_project.lookup_delivery(ADDRESS, "--period", REPORT_DATE)["key"]).notes
            == []
        )


def test_link_is_in_headers_and_footer_but_not_in_previews(sqlite_project):
    path = send_first_mail(sqlite_project)
    [mail] = sqlite_project.relay.mails
    assert f"List-Unsubscribe: <https://mail.shop.test{path}>\r\n".encode() in mail.raw
    assert mail.message["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert get_unsubscribe_url(mail) in mail.text and get_unsubscribe_url(mail) in mail.html
    with sqlite_project.open_context() as context:
        previews = (
            render_stored_mail(context, mail.key),
            preview_mail(context, "shipments", "acme", "1", parse_selection(REPORT_DATE)),
        )
    assert previews[0].notes == []
    for preview in previews:
        assert "Hello Seller 1" in preview.text
        assert path not in preview.text + preview.html + preview.eml.decode()


@pytest.mark.parametrize(("action", "other_report_state"), [("report", "sent"), ("all", "skipped")])
@pytest.mark.slow
def test_unsubscribe_affects_no_other_tenant_or_mandatory_report(sqlite_project, action, other_report_state):
    path = send_first_mail(sqlite_project)
    sqlite_project.set_tenants(acme="UTC", bolt="UTC")
    sqlite_project.add_sellers(1, "bolt", days=[NEXT_DAY])
    sqlite_project.execute_sql(f"UPDATE sellers SET email = '{ADDRESS}'")
    sqlite_project.configure_report("returns")
    sqlite_project.configure_report("invoices", mandatory=True)
    with open_public_client(sqlite_project) as client:
        client.post(f"{path}?wish={action}")
    assert (send_next_mail(sqlite_project), send_next_mail(sqlite_project, "returns")) == (
        "skipped",
        other_report_state,
    )
    assert (send_next_mail(sqlite_project, tenant="bolt"), send_next_mail(sqlite_project, "invoices")) == (
        "sent",
        "sent",
    )
    assert "List-Unsubscribe" not in sqlite_project.relay.mails[-1].message


@pytest.mark.slow
def test_report_unsubscribe_survives_an_address_change(sqlite_project):
    path = send_first_mail(sqlite_project)
    with open_public_client(sqlite_project) as client:
        client.post(path, files={"List-Unsubscribe": (None, "One-Click")})
    sqlite_project.execute_sql("UPDATE sellers SET email = 'new@acme.test'")
    assert send_next_mail(sqlite_project) == "skipped"


@pytest.mark.slow
def test_undo_keeps_bounces_and_lift_keeps_unsubscribes_by_default(sqlite_project):
    path = send_first_mail(sqlite_project)
    ingest_signed_report(sqlite_project, build_dsn(sqlite_project.relay.mails[0].key, ADDRESS))
    with open_public_client(sqlite_project) as client:
        client.post(f"{path}?wish=undo")
        client.post(path)
    assert get_suppressed_addresses(sqlite_project, ADDRESS) == [(ADDRESS, "bounce"), (ADDRESS, "unsubscribe")]
    assert "--unsubscribes" in sqlite_project.run_cli("suppress", "lift", ADDRESS).stderr
    assert get_suppressed_addresses(sqlite_project, "1") == [(ADDRESS, "unsubscribe")]
    sqlite_project.run_cli("suppress", "lift", ADDRESS, "--unsubscribes")
    assert get_suppressed_addresses(sqlite_project) == []


def test_truncated_or_modified_token_is_rejected(sqlite_project):
    path = send_first_mail(sqlite_project)
    with open_public_client(sqlite_project) as client:
        for invalid_path in (path[:-3], path[:20] + path[20:].swapcase(), "/unsubscribe/A", "/unsubscribe/é"):
            assert client.post(invalid_path).status_code == 404
    assert get_suppressed_addresses(sqlite_project) == []


def test_tenant_name_is_html_escaped(sqlite_project):
    sqlite_project.write_file("tenants.csv", "id,timezone,name\nacme,UTC,<b>Acme</b>\n")
    path = send_first_mail(sqlite_project)
    sqlite_project.run_scheduler_once()
    with open_public_client(sqlite_project) as client:
        assert "from &lt;b&gt;Acme&lt;/b&gt;" in client.get(path).text


@pytest.mark.slow
def test_public_role_serves_the_page_and_does_not_log_the_token(sqlite_project):
    port = find_unused_port()
    sqlite_project.configure(public={"port": port}, web={"port": find_unused_port()})
    path = send_first_mail(sqlite_project, f"http://127.0.0.1:{port}")
    service = sqlite_project.spawn_cli("run", "--role", "public")
    wait_until(lambda: is_port_open(port))
    assert (
        httpx2.post(
            get_unsubscribe_url(sqlite_project.relay.mails[0]), data=ONE_CLICK_FORM, trust_env=False
        ).status_code
        == 200
    )
    service.terminate()
    assert (service.wait(30), get_suppressed_addresses(sqlite_project)) == (0, [(ADDRESS, "unsubscribe")])
    assert path not in service.output()
