"""Evidence that could be misclassified or matched to the wrong delivery."""

from datetime import UTC, datetime
from functools import partial

import pytest

from delivery.evidence.bounces.parser import parse_bounce_message
from delivery.evidence.hard_bounce import is_hard_bounce
from ledger.evidence.store import store_evidence
from ledger.models import EvidenceRecord, EvidenceType
from tests.support.bounce_messages import (
    build_arf,
    build_original_headers,
    get_suppressed_addresses,
    ingest_messages,
    ingest_signed_report,
    send_to_sellers,
)

ADDRESS = "s1@acme.test"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("550 5.1.1 <bounces+ab@shop.test> Sender not found", False),
        ("553 5.1.2 Bad sender's system address", False),
        ("550 5.1.1 From address not verified", False),
        ("550 5.1.1 <ana@blockhaus.example>: User unknown", True),
    ],
)
def test_sender_rejection_is_soft_and_keywords_inside_an_address_are_ignored(reply, expected):
    assert is_hard_bounce(reply) is expected


@pytest.mark.parametrize(
    ("subject", "text"),
    [
        ("Return receipt", "It was successfully delivered.\n  Subject: Failed shipments"),
        ("Re: Returned items", "Thanks"),
    ],
)
def test_receipt_that_quotes_the_subject_is_not_a_bounce(subject, text):
    message = (
        f'From: postmaster@acme.test\nSubject: {subject}\nContent-Type: multipart/mixed; boundary="b"\n\n'
        f"--b\n\n{text}\n--b\nContent-Type: text/rfc822-headers\n\n{build_original_headers('0' * 64, ADDRESS)}\n--b--\n"
    )
    assert not [status for status in parse_bounce_message(message.encode()).recipient_statuses if status.event]


def test_complaint_with_hashed_recipient_is_matched_by_key(sqlite_project):
    send_to_sellers(sqlite_project)
    key = sqlite_project.lookup_delivery(ADDRESS)["key"]
    ingest_signed_report(sqlite_project, build_arf(key, "9c1185a5c5e9fc54612808977ee8f548@acme.test"))
    assert len(get_suppressed_addresses(sqlite_project)) == 1


def test_unsigned_complaint_is_unmatched_if_return_path_is_signed(sqlite_project):
    sqlite_project.configure(smtp={"return_path": "bounces@shop.test"})
    send_to_sellers(sqlite_project)
    ingest_messages(sqlite_project, build_arf(sqlite_project.lookup_delivery(ADDRESS)["key"], ADDRESS))
    assert not get_suppressed_addresses(sqlite_project)
    assert [record["address"] for record in sqlite_project.run_cli_json("ingest", "--unmatched")] == [ADDRESS]


@pytest.mark.parametrize("occurred_at", [None, datetime(1, 1, 1, tzinfo=UTC)])
def test_bounce_without_valid_timestamp_does_not_undo_a_lift(sqlite_project, occurred_at):
    send_to_sellers(sqlite_project)
    key = bytes.fromhex(sqlite_project.lookup_delivery(ADDRESS)["key"])
    build_bounce = partial(EvidenceRecord, event=EvidenceType.BOUNCE, key=key, address=ADDRESS, is_hard_bounce=True)
    with sqlite_project.open_context() as context:
        store_evidence(context.ledger, [build_bounce(source="a webhook")])
        assert sqlite_project.run_cli("suppress", "lift", ADDRESS).exit_code == 0
        store_evidence(context.ledger, [build_bounce(source="a log", occurred_at=occurred_at)])
    assert not get_suppressed_addresses(sqlite_project)
