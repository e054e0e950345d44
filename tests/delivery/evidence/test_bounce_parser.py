"""Parsing and ingestion of bounce and complaint messages."""

import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from delivery.evidence.bounces.parser import BounceParseError, parse_bounce_message
from delivery.evidence.hard_bounce import is_hard_bounce
from tests.support.bounce_messages import (
    build_arf,
    build_dsn,
    build_original_headers,
    get_delivery_states,
    get_suppressed_addresses,
    ingest_messages,
    ingest_signed_report,
    send_to_sellers,
)
from tests.support.project import invoke_cli

KEY, FIRST_ADDRESS, SECOND_ADDRESS = "ab" * 32, "s1@acme.test", "s2@acme.test"


def build_plain_message(body, sender="MAILER-DAEMON@mx.test", subject="failure notice"):
    returned_headers = f"Return-Path: <reports@shop.test>\n{build_original_headers(KEY, FIRST_ADDRESS)}"
    return f"From: {sender}\nSubject: {subject}\n\n{body}\n\n{returned_headers}"


def build_qmail_bounce(reply):
    greeting = "Hi. This is the qmail-send program at mx.test.\nSorry."
    return build_plain_message(f"{greeting}\n\n<{FIRST_ADDRESS}>:\n{reply}\n\n--- The mail follows.")


@pytest.mark.parametrize(
    ("message", "kind", "recipient", "is_hard"),
    [
        (build_dsn(KEY, FIRST_ADDRESS), "bounce", FIRST_ADDRESS, True),
        ("\ufeff" + build_dsn(KEY, FIRST_ADDRESS).replace("\n", "\r\n"), "bounce", FIRST_ADDRESS, True),
        (build_dsn(KEY, "zoë@acme.test").replace("message/del", "message/global-del"), "bounce", "zoë@acme.test", True),
        (build_dsn(KEY, FIRST_ADDRESS, reply="552 5.2.2 Mailbox full"), "bounce", FIRST_ADDRESS, False),
        (build_dsn(KEY, FIRST_ADDRESS, action="delayed"), "delay", FIRST_ADDRESS, False),
        (build_dsn(KEY, FIRST_ADDRESS, action="delivered", reply="250 2.0.0 Ok"), "delivered", FIRST_ADDRESS, False),
        (build_arf(KEY, FIRST_ADDRESS), "complaint", FIRST_ADDRESS, False),
        (build_arf(KEY, FIRST_ADDRESS, "not-spam"), "other", FIRST_ADDRESS, False),
        (build_arf(KEY, FIRST_ADDRESS, "auth-failure"), "other", FIRST_ADDRESS, False),
        (build_qmail_bounce("Sorry, no mailbox here by that name. (#5.1.1)"), "bounce", FIRST_ADDRESS, True),
        (build_qmail_bounce("550 5.1.1 Nobody yet. I will keep trying."), "delay", FIRST_ADDRESS, False),
        (build_plain_message("Your mail could not be delivered: 550 5.1.1"), "bounce", FIRST_ADDRESS, False),
        (
            build_plain_message(
                "I am away. If mail fails with 550 5.1.1, ring.", FIRST_ADDRESS, "Automatic reply: error report"
            ),
            "other",
            None,
            False,
        ),
        (build_plain_message("Thank you!", FIRST_ADDRESS, "Re: Shipments"), "other", None, False),
    ],
)
def test_dry_run_classifies_message_without_a_project(tmp_path, message, kind, recipient, is_hard):
    (file := tmp_path / "mail.eml").write_text(message)
    assert invoke_cli("ingest", "--dry-run", "--json", file).json == [
        {"file": str(file), "kind": kind, "recipient": recipient, "hard": is_hard}
    ]


@pytest.mark.parametrize(
    ("diagnostic", "status", "is_hard"),
    [
        ("550 5.1.1 The account does not exist", "5.1.1", True),
        ("550 5.1.10 RESOLVER.ADR.RecipientNotFound", "5.0.0", True),
        ("550 No such user (in reply to RCPT TO command)", "5.0.0", True),
        ("550 No such user", "5.0.0", False),
        ("550 5.1.1 No such user (in reply to end of DATA command)", "5.1.1", False),
        ("550 5.7.1 Go away", "5.1.1", False),
        ("550 5.1.1 Sender address rejected: user unknown", "5.1.1", False),
        ("550 5.1.1 Too many recipients this hour", "", False),
        ("450 4.1.1 User unknown (in reply to RCPT TO command)", "", False),
        ("550 5.1.8 Access denied", "", False),
        ("host 10.5.1.1 said: 550 No", "", False),
    ],
)
def test_hard_bounce_requires_unambiguous_diagnostic(diagnostic, status, is_hard):
    assert is_hard_bounce(diagnostic, status) is is_hard


@pytest.mark.parametrize("removed_header", ["X-Reportfan-Key", "Message-ID"])
def test_delivery_is_matched_by_key_header_or_message_id(sqlite_project, removed_header):
    dsn = build_dsn(send_to_sellers(sqlite_project)[FIRST_ADDRESS], FIRST_ADDRESS)
    ingest_messages(sqlite_project, dsn.replace(removed_header, "X-Lost").replace("X-Lost: <", "X-Lost: "))
    assert get_delivery_states(sqlite_project, FIRST_ADDRESS, SECOND_ADDRESS) == ["bounced", "sent"]


def test_complaint_with_redacted_recipient_suppresses_the_address(sqlite_project):
    ingest_signed_report(
        sqlite_project, build_arf(send_to_sellers(sqlite_project)[FIRST_ADDRESS], "redacted@acme.test")
    )
    assert get_suppressed_addresses(sqlite_project) == [(FIRST_ADDRESS, "complaint")]


def test_maildir_and_mbox_are_ingested_and_invalid_file_is_reported(sqlite_project):
    keys = send_to_sellers(sqlite_project, 3)
    sqlite_project.write_file("maildir/cur/1:2,S", build_dsn(keys[FIRST_ADDRESS], FIRST_ADDRESS))
    sqlite_project.write_file("maildir/new/2", "not a mail")
    sqlite_project.write_file("maildir/tmp/3", build_dsn(keys[FIRST_ADDRESS], FIRST_ADDRESS, action="delayed"))
    sqlite_project.write_file(
        "mbox",
        "".join(
            f"From MAILER-DAEMON Tue Nov  4 08:00:00 2025\n{build_dsn(keys[address], address)}\n" for address in keys
        ),
    )
    result = sqlite_project.run_cli("ingest", sqlite_project.root / "maildir", sqlite_project.root / "mbox")
    assert (result.exit_code, result.stdout) == (1, "Evidence: 3 applied, 1 already stored.\n")
    assert "new/2 is not a mail" in result.stderr


@pytest.mark.slow
def test_large_bounce_on_stdin_is_read_to_the_end(sqlite_project):
    bounce = build_dsn(send_to_sellers(sqlite_project)[FIRST_ADDRESS], FIRST_ADDRESS).replace(
        "This is the mail system.", "From the mail system:"
    )
    message = f"From MAILER-DAEMON  Tue Nov  4 08:00:00 2025\n{bounce}" + "a long attachment\n" * 100_000
    arguments = [sys.executable, "-P", "-m", "reportfan", "--project", sqlite_project.root, "ingest", "-"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        process.stdin.write(message.encode())
    assert (process.returncode, get_delivery_states(sqlite_project, FIRST_ADDRESS)) == (0, ["bounced"])


@pytest.mark.parametrize(
    ("extra_header", "body_suffix"),
    [
        (b"From: Syst\xe8me <MAILER-DAEMON@mx.test>\n", b""),
        (b"Content-Type: text/plain; charset=utf\0-8\n", b"\xff"),
    ],
    ids=["8-bit header", "NUL in charset"],
)
def test_nonstandard_bounce_with_invalid_header_bytes_is_parsed(extra_header, body_suffix):
    raw_message = extra_header + build_qmail_bounce("550 5.1.1 No such user").encode() + body_suffix
    [status] = parse_bounce_message(raw_message).recipient_statuses
    assert (status.event, status.address, status.is_hard_bounce) == ("bounce", FIRST_ADDRESS, True)


def test_unexpected_parser_exception_is_wrapped():
    with pytest.raises(BounceParseError, match="RecursionError"):
        parse_bounce_message(b"Content-Type: message/rfc822\n\n" * 5000)


MESSAGES_WITHOUT_HARD_BOUNCE = [
    build_dsn(KEY, FIRST_ADDRESS, action="delayed").encode(),
    build_arf(KEY, FIRST_ADDRESS).encode(),
    b"Content-Type: text/plain; charset=utf-8\n" + build_qmail_bounce("552 Mailbox is over quota").encode(),
]
MIME_FRAGMENTS = [
    b"\0",
    b"\xff",
    b"=?x?q?a?=",
    b"; charset*=x''%ff",
    b"\nContent-Transfer-Encoding: base64\n",
    b"\nContent-Type: multipart/mixed\n",
    b"\nContent-Type: message/rfc822\n\n",
    b"\nX-Failed-Recipients: \xff@a\n",
]


@given(
    raw_message=st.sampled_from(MESSAGES_WITHOUT_HARD_BOUNCE),
    offset=st.integers(0, 700),
    insertion=st.binary(max_size=20) | st.sampled_from(MIME_FRAGMENTS),
)
@example(raw_message=MESSAGES_WITHOUT_HARD_BOUNCE[2], offset=50, insertion=b"\xff")
def test_corruption_causes_no_unexpected_exception_and_no_hard_bounce(raw_message, offset, insertion):
    try:
        message = parse_bounce_message(raw_message[:offset] + insertion + raw_message[offset:])
    except BounceParseError as error:
        if error.__cause__:  # the parser wraps unexpected exceptions too
            raise
    else:
        assert not any(status.is_hard_bounce for status in message.recipient_statuses)


@pytest.mark.parametrize(("sender", "is_complaint"), [("staff@hotmail.com", True), (FIRST_ADDRESS, False)])
def test_outlook_junk_report_is_a_complaint(sqlite_project, sender, is_complaint):
    send_to_sellers(sqlite_project, 1)
    ingest_messages(
        sqlite_project,
        f'From: {sender}\nSubject: A report\nContent-Type: multipart/mixed; boundary="outer"\n\n'
        f"--outer\nContent-Type: message/rfc822\n\nX-HmXmrOriginalRecipient: {FIRST_ADDRESS}\n"
        f"{sqlite_project.relay.mails[0].raw.decode()}\n--outer--\n",
    )
    assert get_suppressed_addresses(sqlite_project) == [(FIRST_ADDRESS, "complaint")] * is_complaint
