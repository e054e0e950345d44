"""The archive: sign-in links, and whose mails they open."""

import html
import shutil
from datetime import timedelta

import pytest

from tests.console.public.helpers import (
    DAYS,
    PUBLIC_URL,
    get_page_path,
    list_archived_keys,
    request_archive_path,
    send_first_period,
    send_period,
    submit_change,
)
from tests.operations.events.helpers import build_shipment_event, configure_event_report, emit_to_project
from tests.support.public_client import open_public_client

ARCHIVE_SETTINGS = {"archive": True, "data": {"shipments": {"attach": ["csv"]}}}


def list_keys_by_sign_in(project, page_path):
    with open_public_client(project) as client:
        return list_archived_keys(client, request_archive_path(project, client, page_path))


def test_sign_in_link_opens_the_mail_and_its_file_as_they_were_sent(project):
    page_path = send_first_period(project, **ARCHIVE_SETTINGS)
    [sent_mail] = project.relay.mails
    project.execute_sql("UPDATE shipments SET item = 'changed'")
    project.write_file("reports/shipments/body.html", "changed")
    with open_public_client(project) as client:
        archive_path = request_archive_path(project, client, page_path)
        assert project.relay.mails[-1].recipients == ["s1@acme.test"]
        assert list_archived_keys(client, archive_path) == [sent_mail.key]
        page, file = (client.get(f"{archive_path}/{sent_mail.key}{suffix}") for suffix in ("", "/1"))
        assert client.get(f"{archive_path}/{sent_mail.key}/2").status_code == 404
    assert f"<p>acme-1-{DAYS[0]}</p>" in html.unescape(page.text) and "changed" not in page.text
    assert file.content == next(sent_mail.message.iter_attachments()).get_payload(decode=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("takeover_sql", "address"),
    [
        ("UPDATE sellers SET email = 'successor@acme.test' WHERE id = 1", "successor@acme.test"),
        ("UPDATE sellers SET email = iif(id = 2, 's1@acme.test', 'moved@acme.test')", "s1@acme.test"),
    ],
    ids=["id", "address"],
)
def test_new_holder_sees_nothing_of_the_former_one(sqlite_project, takeover_sql, address):
    send_first_period(sqlite_project, 2, **ARCHIVE_SETTINGS)
    sqlite_project.execute_sql(takeover_sql)
    sqlite_project.relay.mails.clear()
    send_period(sqlite_project, DAYS[1])
    [own_mail] = sqlite_project.relay.get_mails_to(address)
    assert list_keys_by_sign_in(sqlite_project, get_page_path(sqlite_project, address)) == [own_mail.key]


def test_mail_of_a_former_owner_column_is_hidden(sqlite_project):
    page_path = send_first_period(sqlite_project, **ARCHIVE_SETTINGS)
    sqlite_project.write_file(
        "reports/shipments/subscribers.sql", "SELECT tenant, id, 7 AS owner, email FROM sellers WHERE tenant = :tenant"
    )
    assert list_keys_by_sign_in(sqlite_project, page_path) == []


def test_old_link_mails_the_current_address_without_revealing_it(sqlite_project):
    page_path = send_first_period(sqlite_project, **ARCHIVE_SETTINGS)
    sqlite_project.execute_sql("UPDATE sellers SET email = 'new@acme.test'")
    with open_public_client(sqlite_project) as client:
        assert "new@" not in client.post(f"{page_path}?form=sign-in").text
    assert sqlite_project.relay.mails[-1].recipients == ["new@acme.test"]


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["no archive", "left the list", "suppressed", "source down"])
def test_no_link_is_sent_without_a_verified_address(sqlite_project, cause):
    page_path = send_first_period(sqlite_project, archive=cause != "no archive")
    if cause == "suppressed":
        sqlite_project.run_cli_json("suppress", "add", "s1@acme.test", "--yes")
    sqlite_project.execute_sql(
        {"left the list": "DELETE FROM sellers", "source down": "DROP TABLE sellers"}.get(cause, "")
    )
    with open_public_client(sqlite_project) as client:
        response = client.post(f"{page_path}?form=sign-in")
    assert (response.status_code, len(sqlite_project.relay.mails)) == (503 if cause == "source down" else 404, 1)
    assert "sellers" not in response.text


@pytest.mark.slow
def test_sign_in_links_are_rate_limited_for_each_subscriber(project):
    page_path = send_first_period(project, 2, archive=True)

    def request_links(path, count, clock_shift=None):
        with open_public_client(project, clock_shift) as client:
            return [client.post(f"{path}?form=sign-in").status_code for _ in range(count)]

    assert request_links(page_path, 4) == [200, 200, 200, 429]
    assert request_links(get_page_path(project, "s2@acme.test"), 1) == [200]
    assert request_links(page_path, 1, timedelta(minutes=61)) == [200]
    assert project.relay.recipients == {"s1@acme.test": 5, "s2@acme.test": 2}


@pytest.mark.slow
def test_erasure_empties_an_open_archive(sqlite_project):
    page_path = send_first_period(sqlite_project, 2, **ARCHIVE_SETTINGS)
    with open_public_client(sqlite_project) as client:
        archive_path = request_archive_path(sqlite_project, client, page_path)
        [key] = list_archived_keys(client, archive_path)
        sqlite_project.run_cli_json("erase", "s1@acme.test", "--yes")
        assert list_archived_keys(client, archive_path) == []
        assert client.get(f"{archive_path}/{key}/1").status_code == 404


@pytest.mark.slow
def test_cc_link_reaches_neither_the_choices_nor_the_archive(sqlite_project):
    page_path = send_first_period(
        sqlite_project, cc=["manager@acme.test"], choices={"locale": ["en", "de"]}, archive=True
    )
    [own_mail], cc_path = (
        sqlite_project.relay.get_mails_to("s1@acme.test"),
        get_page_path(sqlite_project, "manager@acme.test"),
    )
    with open_public_client(sqlite_project) as client:
        page = client.get(cc_path)
        assert "manager@acme.test" in page.text and not any(
            word in page.text for word in ("s1@", "<select", "sign-in", "paused_until")
        )
        for form, fields in (("sign-in", {}), ("subscription", {"locale": "de"})):
            assert client.post(f"{cc_path}?form={form}", data=fields).status_code == 404
        assert "You are unsubscribed" in client.post(f"{cc_path}?wish=all").text
        assert "Stopped" not in client.get(page_path).text
    assert list_keys_by_sign_in(sqlite_project, page_path) == [own_mail.key]


@pytest.mark.slow
def test_archived_pdf_has_the_password_of_the_mailed_one(sqlite_project):
    sqlite_project.write_file(
        "reports/shipments/subscribers.sql",
        "SELECT tenant, id, id AS owner, email, name, 'secret' AS pin FROM sellers WHERE tenant = :tenant",
    )
    page_path = send_first_period(sqlite_project, archive=True, attach=["pdf"], per_subscriber={"pdf_password": "pin"})
    [sent_mail] = sqlite_project.relay.mails
    with open_public_client(sqlite_project) as client:
        content = client.get(f"{request_archive_path(sqlite_project, client, page_path)}/{sent_mail.key}/1").content
    assert b"/Encrypt" in content
    assert content == next(sent_mail.message.iter_attachments()).get_payload(decode=True)


@pytest.mark.slow
def test_event_mails_and_digests_share_an_archive_and_choices(sqlite_project):
    project = sqlite_project
    shutil.rmtree(project.root / "reports/shipments")
    project.configure(public={"url": PUBLIC_URL})
    project.add_sellers(2)
    configure_event_report(project, archive=True, choices={"locale": ["en", "de"]}, subjects={"de": "Neu"})
    emit_to_project(project, build_shipment_event("a"))
    project.run_once()
    page_path = get_page_path(project)
    with open_public_client(project) as client:
        submit_change(client, page_path, report="updates", locale="de")
    configure_event_report(project, coalesce="15m")
    emit_to_project(project, build_shipment_event("b"), build_shipment_event("c", 2), build_shipment_event("d"))
    project.run_once()
    project.run_once(timedelta(minutes=16))
    own_mails = project.relay.get_mails_to("s1@acme.test")
    assert [mail.message["Subject"] for mail in own_mails] == ["Update a", "Neu"]
    assert list_keys_by_sign_in(project, page_path) == [mail.key for mail in reversed(own_mails)]
