"""Download links in place of attachments."""

from datetime import timedelta

import pytest

from operations.authoring.preview import render_stored_mail
from tests.console.public.helpers import DAYS, PUBLIC_URL, find_link_paths, send_first_period, send_period
from tests.support.public_client import open_public_client

CSV_DATASET = {"shipments": {"attach": ["csv"]}}
SIZE_LIMIT = 20_000


def send_large_mail(project, **report_settings):
    """Send seller 1 a mail whose attachment exceeds `SIZE_LIMIT`, and seller 2 a small one."""
    project.configure_report(data=CSV_DATASET, **report_settings)
    for name in ("body.txt", "body.html"):
        project.write_file(f"reports/shipments/{name}", "Hello")
    project.add_sellers(2)
    project.add_shipments(("acme", 1, "x" * SIZE_LIMIT, f"{DAYS[0]} 13:00:00"))
    send_period(project)
    return project.lookup_delivery("1", "--period", DAYS[0])


@pytest.fixture
def size_limited_project(sqlite_project):
    relay = sqlite_project.relay
    relay.stop()
    relay.options["data_size_limit"] = SIZE_LIMIT
    relay.start()
    return sqlite_project


@pytest.mark.slow
def test_link_serves_the_file_repeatedly_until_it_expires(project):
    send_first_period(project, attach_as="link", data=CSV_DATASET)
    [mail] = project.relay.mails
    [path] = find_link_paths(mail, "files")
    assert list(mail.message.iter_attachments()) == [] and f'<a href="{PUBLIC_URL}{path}">shipments-' in mail.html
    with project.open_context() as context:
        stored_mail = render_stored_mail(context, mail.key)
    assert stored_mail.notes == [] and path not in stored_mail.text
    with open_public_client(project, timedelta(days=30, minutes=-1)) as client:
        assert client.head(path).status_code == 200
        assert [client.get(path).content for _ in range(2)] == [stored_mail.attachments[0].content] * 2
    with open_public_client(project, timedelta(days=30, seconds=1)) as client:
        assert client.get(path).status_code == 410


@pytest.mark.slow
def test_link_dies_with_erasure(sqlite_project):
    send_first_period(sqlite_project, 2, attach_as="link", data=CSV_DATASET)
    sqlite_project.run_cli_json("erase", "s1@acme.test", "--yes")
    paths = [find_link_paths(*sqlite_project.relay.get_mails_to(f"s{n}@acme.test"), "files")[0] for n in (1, 2)]
    with open_public_client(sqlite_project) as client:
        assert [client.get(path).status_code for path in paths] == [404, 200]


def test_link_mode_needs_a_public_url(sqlite_project):
    sqlite_project.configure_report(attach_as="link")
    assert "needs `public.url`" in sqlite_project.run_cli("preview", "shipments").stderr


@pytest.mark.slow
def test_mail_over_the_advertised_limit_goes_with_links(size_limited_project):
    project = size_limited_project
    project.configure(public={"url": PUBLIC_URL})
    assert send_large_mail(project)["state"] == "sent"
    [large_mail], [small_mail] = (project.relay.get_mails_to(f"s{n}@acme.test") for n in (1, 2))
    assert (len(list(small_mail.message.iter_attachments())), find_link_paths(small_mail, "files")) == (1, [])
    with open_public_client(project) as client:
        assert b"x" * SIZE_LIMIT in client.get(*find_link_paths(large_mail, "files")).content


@pytest.mark.parametrize(("refusal_count", "expected_state"), [(1, "sent"), (2, "rejected")])
def test_mail_that_is_refused_for_its_size_is_tried_once_with_links(sqlite_project, refusal_count, expected_state):
    replies = iter(["552 5.3.4 Message size exceeds fixed limit"] * refusal_count)
    sqlite_project.relay.on_data = lambda address: next(replies, None) if address == "s1@acme.test" else None
    sqlite_project.configure(public={"url": PUBLIC_URL})
    assert send_large_mail(sqlite_project)["state"] == expected_state
    mails = sqlite_project.relay.get_mails_to("s1@acme.test")
    assert [len(find_link_paths(mail, "files")) for mail in mails] == [1] * (expected_state == "sent")


@pytest.mark.slow
@pytest.mark.parametrize(("public_url", "attach_as"), [(PUBLIC_URL, "file"), (None, "auto")])
def test_large_mail_is_a_dead_letter_if_links_are_forbidden_or_impossible(size_limited_project, public_url, attach_as):
    size_limited_project.configure(public={"url": public_url})
    assert send_large_mail(size_limited_project, attach_as=attach_as)["state"] == "failed"


def test_links_are_in_the_card_of_the_layout_and_in_the_subscribers_language(sqlite_project):
    sqlite_project.configure(mail={"locale": "de"})
    sqlite_project.write_file("reports/shipments/body.html", '{% extends "layout.html" %}')
    send_first_period(sqlite_project, attach_as="link", data=CSV_DATASET)
    [mail] = sqlite_project.relay.mails
    assert mail.html.index("/files/") < mail.html.index("Gesendet an")
    assert "Download your files" not in mail.html + mail.text
