"""Polling of the IMAP mailbox, against a real Dovecot."""

import pytest

from tests.support.bounce_messages import (
    add_signature_header,
    build_arf,
    build_dsn,
    get_delivery_states,
    get_suppressed_addresses,
    send_to_sellers,
)
from tests.support.mail_servers import IMAP_PASSWORD, run_dovecot
from tests.support.project import wait_until

FIRST_ADDRESS, SECOND_ADDRESS = "s1@acme.test", "s2@acme.test"


@pytest.fixture(scope="module")
def dovecot_server():
    with run_dovecot() as dovecot_server:
        yield dovecot_server


@pytest.fixture
def dovecot(dovecot_server):
    """The shared server, with an empty mailbox."""
    for message_path in dovecot_server.maildir.glob("[cn][ue][rw]/*"):
        message_path.unlink()
    return dovecot_server


def configure_imap(project, dovecot, **overrides):
    credentials = {"username": "bounces", "password": IMAP_PASSWORD, "ca_file": str(dovecot.ca_file)}
    project.configure(evidence={"imap": {"host": "127.0.0.1", "port": dovecot.tls_port, **credentials, **overrides}})


def test_each_message_is_read_once_and_not_modified(project, dovecot):
    configure_imap(project, dovecot)
    keys = send_to_sellers(project)
    dovecot.deliver_message("junk", "\x01 no mail at all")
    dovecot.deliver_message(
        "bounce",
        add_signature_header(*project.relay.get_mails_to(FIRST_ADDRESS), build_dsn(keys[FIRST_ADDRESS], FIRST_ADDRESS)),
    )
    assert project.run_cli_json("ingest", "--imap")["applied"] == 1
    assert not any(project.run_cli_json("ingest", "--imap").values())

    dovecot.deliver_message(
        "complaint",
        add_signature_header(
            *project.relay.get_mails_to(SECOND_ADDRESS), build_arf(keys[SECOND_ADDRESS], SECOND_ADDRESS)
        ),
    )
    assert project.run_cli_json("ingest", "--imap") == {"applied": 1, "repeated": 0, "waiting": 0, "unmatched": 0}
    assert get_suppressed_addresses(project) == [(FIRST_ADDRESS, "bounce"), (SECOND_ADDRESS, "complaint")]
    assert sorted(message_path.name for message_path in dovecot.maildir.glob("new/*")) == [
        "bounce",
        "complaint",
        "junk",
    ]


@pytest.mark.parametrize(("signed_only", "expected"), [(None, []), (False, [(FIRST_ADDRESS, "complaint")])])
def test_unsigned_complaint_suppresses_only_if_signed_only_is_false(sqlite_project, dovecot, signed_only, expected):
    configure_imap(sqlite_project, dovecot)
    sqlite_project.configure(evidence={"signed_only": signed_only})
    dovecot.deliver_message("forged", build_arf(send_to_sellers(sqlite_project)[FIRST_ADDRESS], FIRST_ADDRESS))
    sqlite_project.run_cli("ingest", "--imap")
    assert get_suppressed_addresses(sqlite_project) == expected


@pytest.mark.slow
def test_service_polls_the_mailbox_repeatedly(sqlite_project, dovecot):
    configure_imap(sqlite_project, dovecot, security="starttls", port=dovecot.port, every="50ms")
    keys = send_to_sellers(sqlite_project)
    service = sqlite_project.spawn_cli("run", "--role", "scheduler")
    for address in keys:
        dovecot.deliver_message(
            address,
            add_signature_header(*sqlite_project.relay.get_mails_to(address), build_dsn(keys[address], address)),
        )
        wait_until(lambda address=address: get_delivery_states(sqlite_project, address) == ["bounced"])
    service.terminate()
    assert service.wait(30) == 0


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [
        ({"password": "wrong"}, "Authentication failed"),
        ({"ca_file": None}, "certificate verify failed"),
        ({"folder": "No such"}, "Mailbox doesn't exist"),
    ],
)
def test_unreadable_mailbox_reports_the_cause_without_the_password(sqlite_project, dovecot, overrides, expected_error):
    configure_imap(sqlite_project, dovecot, **overrides)
    result = sqlite_project.run_cli("ingest", "--imap")
    assert result.exit_code == 1 and expected_error in result.stderr and IMAP_PASSWORD not in result.stderr
