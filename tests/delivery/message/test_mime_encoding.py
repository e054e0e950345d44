"""Any name, subject or row value arrives as the same text, and cannot inject a header or a part."""

import email
import email.policy
from datetime import UTC, datetime
from email.header import decode_header, make_header

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delivery.message.mime import MessageBuilder
from reports.models.mail import RenderedMail
from tests.support.project import REPORT_DATE

EXPECTED_HEADERS = ["Auto-Submitted", "Content-Type", "Date", "From", "MIME-Version", "Message-ID", "Subject", "To"]
EXPECTED_HEADERS += ["X-Auto-Response-Suppress", "X-Reportfan-Key"]
SPECIAL_FRAGMENTS = [
    "\r\n",
    "\n",
    "\r\n.\r\n",
    "Bcc: x@y.test",
    '"',
    "\\",
    ",",
    "<a@b.test>",
    "=?utf-8?q?x?=",
    "山田",
    "x" * 1200,
    " ",
]
TEXTS = st.lists(st.sampled_from(SPECIAL_FRAGMENTS) | st.text(max_size=10), max_size=6).map("".join)


def strip_invisible(text):
    return "".join(
        character for character in text if character > " " and character != "\x7f" and not character.isspace()
    )


@pytest.mark.slow
@settings(max_examples=300)
@given(TEXTS, TEXTS, TEXTS)
def test_any_text_round_trips_through_the_standard_library_parser(name, subject, body):
    builder = MessageBuilder("Zoë's, Shop <shop@shop.test>", None)
    mail = RenderedMail(name, subject, body, body)
    content = builder.build_message(mail, bytes(32), "ann@x.test", datetime.now(UTC)).content

    lines = content.split(b"\r\n")
    assert content.isascii()
    assert not any(len(line) > 998 or line.startswith(b".") or b"\n" in line or b"\r" in line for line in lines)
    parsed = email.message_from_bytes(content, policy=email.policy.default)
    assert sorted(parsed.keys()) == EXPECTED_HEADERS
    [recipient] = parsed["To"].addresses
    assert recipient.addr_spec == "ann@x.test"
    assert strip_invisible(name).startswith(strip_invisible(recipient.display_name))
    assert len(name) > 200 or strip_invisible(name) == strip_invisible(recipient.display_name)
    assert strip_invisible(
        str(make_header(decode_header(email.message_from_bytes(content)["Subject"])))
    ) == strip_invisible(subject)
    assert parsed["From"].addresses[0].display_name == "Zoë's, Shop"
    assert [part.get_content() for part in parsed.iter_parts()] == [body, body]


@pytest.mark.parametrize("name", ['Lee, Ann "Annie"', "山田 花子", "Eve\r\nBcc: eve@evil.test"])
def test_special_characters_round_trip_through_an_smtp_server(sqlite_project, name):
    item = f"<b>&</b>\n.\n.dot\n{'x' * 5000}"
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', 1, 'ann@bücher.test', ?)", (name,))
    sqlite_project.add_shipments(("acme", 1, item, f"{REPORT_DATE} 12:00:00"))
    sqlite_project.configure_report(subject="For {{ subscriber.name }}")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()

    [mail] = sqlite_project.relay.mails
    assert mail.recipients == ["ann@xn--bcher-kva.test"]
    assert sorted(mail.message.keys()) == [*EXPECTED_HEADERS, "X-Reportfan-Seal"]
    assert mail.message["To"].addresses[0].display_name == name.replace("\r\n", " ")
    assert mail.message["Subject"] == "For " + name.replace("\r\n", " ")
    assert mail.text == f"Hello {name}: [{item}]"
    assert "&lt;b&gt;&amp;&lt;/b&gt;" in mail.html
    assert max(map(len, mail.raw.split(b"\r\n"))) <= 998
