"""Parsing of Postfix's log: handwritten lines, and the output of a real Postfix."""

import gzip
import mailbox
import os
import signal
import socket

import pytest

from delivery.evidence.postfix_log import PostfixLogParser
from ledger.evidence.postfix_queue import get_postfix_queue_keys
from tests.support.bounce_messages import get_delivery_states, get_suppressed_addresses, send_to_sellers
from tests.support.mail_servers import run_postfix
from tests.support.project import invoke_cli, wait_until

KEY, ADDRESS = "ab" * 32, "s1@acme.test"
MESSAGE_ID_LINE = f"cleanup[2]: 4F2A1: message-id=<{KEY}@shop.test>"
QUEUED_LINE = "qmgr[3]: 4F2A1: from=<reports@shop.test>, size=900, nrcpt=1 (queue active)"


def build_log(*lines, prefix="Nov  4 07:00:01 relay "):
    return [f"{prefix}postfix/{line}\n" for line in lines]


def build_result_line(status, dsn="2.0.0", reply="250 Ok", relay="mx.acme.test[192.0.2.1]:25"):
    return (
        f"smtp[4]: 4F2A1: to=<{ADDRESS}>, relay={relay}, delay=1, delays=0/0/0/1, dsn={dsn}, status={status} ({reply})"
    )


def parse_events(lines):
    return [
        (record.event, record.is_hard_bounce)
        for record in PostfixLogParser({}).parse_lines(lines)
        if record.key.hex() == KEY
    ]


@pytest.fixture
def postfix():
    with run_postfix() as postfix:
        yield postfix


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([], []),
        (["cleanup[2]: 4F2A1: milter-reject: END-OF-MESSAGE from a[127.0.0.1]: 5.7.1 No; to=<s1@acme.test>"], []),
        (["smtpd[1]: 4F2A1: client=other[127.0.0.1]", QUEUED_LINE, build_result_line("sent")], []),
        (["cleanup[2]: 4F2A1: message-id=<other@shop.test>", QUEUED_LINE], []),
        ([QUEUED_LINE], [("accepted", False)]),
        ([QUEUED_LINE, build_result_line("sent")], [("delivered", False)]),
        ([QUEUED_LINE, build_result_line("sent", relay="smarthost.test[192.0.2.1]:587")], [("accepted", False)]),
        (
            [QUEUED_LINE, build_result_line("bounced", "5.1.1", "550 5.1.1 Who? (in reply to RCPT TO command)")],
            [("bounce", True)],
        ),
        ([QUEUED_LINE, build_result_line("bounced", "5.7.1", "550 5.7.1 Blocked")], [("bounce", False)]),
        (
            [
                build_result_line("deferred", "4.1.1"),
                "qmgr[3]: 4F2A1: from=<r@shop.test>, status=expired, returned to sender",
            ],
            [("delay", False), ("bounce", False)],
        ),
    ],
)
def test_evidence_requires_a_line_that_shows_the_message_was_queued(lines, expected):
    assert parse_events(build_log(MESSAGE_ID_LINE, *lines)) == expected


@pytest.mark.parametrize("prefix", ["", "Nov 04 07:00:01 relay ", "2025-11-04T07:00:01.123456+01:00 relay "])
def test_syslog_and_rfc3339_prefixes_are_parsed(prefix):
    assert parse_events(build_log(MESSAGE_ID_LINE, QUEUED_LINE, prefix=prefix)) == [("accepted", False)]


def test_queue_id_is_scoped_to_its_host():
    assert parse_events(build_log(MESSAGE_ID_LINE) + build_log(QUEUED_LINE, prefix="Nov  4 07:00:01 other ")) == []


def test_client_supplied_text_is_not_parsed_as_a_log_line():
    assert (
        parse_events(
            build_log(
                MESSAGE_ID_LINE, f"smtpd[1]: warning: non-SMTP command from a[192.0.2.9]: relay postfix/{QUEUED_LINE}"
            )
        )
        == []
    )


def test_message_is_tracked_across_log_rotation(sqlite_project):
    key = send_to_sellers(sqlite_project, 1, disconnect_addresses=[ADDRESS])[ADDRESS]
    (sqlite_project.root / "mail.log.1.gz").write_bytes(
        gzip.compress(build_log(MESSAGE_ID_LINE.replace(KEY, key))[0].encode())
    )
    sqlite_project.write_file("mail.log", "".join(build_log(QUEUED_LINE)))
    paths = [sqlite_project.root / "mail.log.1.gz", sqlite_project.root / "mail.log"]
    assert sqlite_project.run_cli_json("ingest", "--postfix-log", *paths)["applied"] == 1
    reason = sqlite_project.lookup_delivery(key)["reason"]
    assert reason == "The relay took the mail, according to Postfix's log: queued as 4F2A1"


def ingest_log(project, key, *lines):
    project.write_file("mail.log", "".join(build_log(*lines)).replace(KEY, key))
    return project.run_cli_json("ingest", "--postfix-log", project.root / "mail.log")["applied"]


def test_result_in_a_later_ingest_call_is_applied(project, ledger):
    key = send_to_sellers(project, 1)[ADDRESS]
    ingest_log(project, key, MESSAGE_ID_LINE, QUEUED_LINE)
    assert ingest_log(project, key, QUEUED_LINE, build_result_line("deferred", "4.4.1")) == 1
    assert ingest_log(project, key, build_result_line("bounced", "5.1.1", "550 No"), "qmgr[3]: 4F2A1: removed") == 1
    assert get_suppressed_addresses(project) == [(ADDRESS, "bounce")]
    assert ledger.read(get_postfix_queue_keys) == {}


def test_queue_id_reused_after_a_gap_does_not_resolve_an_unknown(sqlite_project):
    key = send_to_sellers(sqlite_project, 1, disconnect_addresses=[ADDRESS])[ADDRESS]
    ingest_log(sqlite_project, key, MESSAGE_ID_LINE)
    ingest_log(sqlite_project, key, QUEUED_LINE, build_result_line("sent").replace(ADDRESS, "other@acme.test"))
    assert get_delivery_states(sqlite_project, ADDRESS) == ["unknown"]


def test_transport_with_its_own_syslog_name_is_followed():
    result_line = f"Nov  4 07:00:02 relay postfix-slow/{build_result_line('sent')}\n"
    assert parse_events([*build_log(MESSAGE_ID_LINE, QUEUED_LINE), result_line]) == [("delivered", False)]


@pytest.mark.parametrize("text", ["", "-- No entries --\n", "Nov  4 07:00:01 relay dovecot[7]: imap-login: Login\n"])
def test_log_of_a_period_without_mail_is_no_error(tmp_path, text):
    (tmp_path / "log").write_text(text)
    assert invoke_cli("ingest", "--dry-run", "--postfix-log", tmp_path / "log").exit_code == 0


def test_file_without_postfix_lines_is_reported(tmp_path):
    (tmp_path / "log").write_text("Nov  4 07:00:01 relay exim[7]: something\n")
    result = invoke_cli("ingest", "--dry-run", "--postfix-log", tmp_path / "log")
    assert result.exit_code == 1 and "has no line like `postfix/qmgr" in result.stderr


@pytest.mark.slow
def test_log_resolves_every_mail_accepted_from_killed_workers(sqlite_project, postfix):
    sqlite_project.configure(smtp={"port": postfix.port, "connections": 8}, delivery={"lease": "1s"})
    sqlite_project.add_sellers(300)
    sqlite_project.replay_period()
    for message_count in (30, 90, 150):
        worker = sqlite_project.spawn_cli("run", "--role", "worker")
        wait_until(lambda minimum=message_count: postfix.log_path.read_text().count("message-id=") >= minimum)
        os.killpg(worker.pid, signal.SIGKILL)
    wait_until(lambda: sqlite_project.run_worker_once() or sqlite_project.list_runs()[0]["state"] == "done")
    postfix.wait_until_idle()
    assert sqlite_project.get_state_counts()["unknown"]

    sqlite_project.run_cli_json("ingest", "--postfix-log", postfix.log_path)
    delivered_keys = [mail["X-Reportfan-Key"] for mail in mailbox.Maildir(postfix.seller_maildir)]
    counts = {"unknown": 0} | sqlite_project.get_state_counts()
    assert len(delivered_keys) == len(set(delivered_keys))
    assert counts == {"delivered": len(delivered_keys), "unknown": 300 - len(delivered_keys)}


def test_mail_truncated_during_data_stays_unknown(sqlite_project, postfix):
    key = send_to_sellers(sqlite_project, 1, disconnect_addresses=[ADDRESS])[ADDRESS]
    with socket.create_connection(("127.0.0.1", postfix.port)) as client:
        client.recv(1000)
        envelope = f"HELO test\r\nMAIL FROM:<reports@shop.test>\r\nRCPT TO:<{ADDRESS}>\r\nDATA\r\n"
        client.sendall(envelope.encode() + sqlite_project.relay.mails[0].raw + b"a long mail\r\n" * 5000)
        wait_until(lambda: f"message-id=<{key}@" in postfix.log_path.read_text())
    postfix.wait_until_idle()

    assert not any(sqlite_project.run_cli_json("ingest", "--postfix-log", postfix.log_path).values())
    assert get_delivery_states(sqlite_project, ADDRESS) == ["unknown"]


@pytest.mark.parametrize("source", ["log", "bounces"])
def test_real_bounce_suppresses_the_address(sqlite_project, postfix, source):
    sqlite_project.configure(smtp={"port": postfix.port, "return_path": "bounces@shop.test"})
    sqlite_project.add_sellers(2)
    sqlite_project.execute_sql("UPDATE sellers SET email = 'gone@acme.test' WHERE id = 2")
    send_to_sellers(sqlite_project, 0)
    wait_until(lambda: any(postfix.bounce_maildir.glob("new/*")))
    postfix.wait_until_idle()

    arguments = ["--postfix-log", postfix.log_path] if source == "log" else [postfix.bounce_maildir]
    sqlite_project.run_cli_json("ingest", *arguments)
    assert get_delivery_states(sqlite_project, "gone@acme.test") == ["bounced"]
    assert get_suppressed_addresses(sqlite_project) == [("gone@acme.test", "bounce")]
