"""Suppression of an address whose mails keep bouncing for an unspecified reason."""

from datetime import UTC, datetime, timedelta

import pytest

from delivery.evidence.hard_bounce import is_permanent_bounce
from ledger.evidence.repeated_bounces import SentDelivery, find_bounce_streak
from ledger.models import DeliveryState
from tests.support.bounce_messages import build_dsn, get_suppressed_addresses, ingest_messages, sign_report

ADDRESS, SUPPRESSED = "s1@acme.test", [("s1@acme.test", "bounce")]
DAYS = [f"2025-11-0{day}" for day in range(1, 7)]
VAGUE_REPLY = "550 5.4.1 Recipient address rejected: Access denied"


def send_period(project, day, reply=VAGUE_REPLY, addresses=(ADDRESS,), *, is_signed=True):
    """Send the period `day`, and ingest a bounce with `reply` for each of `addresses`."""
    project.replay_period(period=day)
    project.run_worker_once()
    for address in addresses:
        report = build_dsn(project.relay.get_mails_to(address)[-1].key, address, reply=reply)
        assert ingest_messages(project, sign_report(project, report) if is_signed else report) == {"applied": 1}


@pytest.mark.slow
def test_third_bounce_suppresses_and_a_lift_restarts_the_count(project):
    project.add_sellers(2, days=DAYS)
    for days in (DAYS[:3], DAYS[3:]):
        for day in days:
            assert get_suppressed_addresses(project) == []
            send_period(project, day)
        assert get_suppressed_addresses(project) == SUPPRESSED
        project.run_cli("suppress", "lift", ADDRESS)


@pytest.mark.parametrize(
    "second_period",
    [
        {"addresses": ()},
        {"reply": "550 5.7.1 Refused"},
        {"is_signed": False},
        {"addresses": (ADDRESS, "s2@acme.test")},
    ],
    ids=["no bounce", "policy", "unsigned", "whole run"],
)
@pytest.mark.slow
def test_streak_is_interrupted(sqlite_project, second_period):
    sqlite_project.add_sellers(2, days=DAYS)
    for index, day in enumerate(DAYS[:4]):
        send_period(sqlite_project, day, **(second_period if index == 1 else {}))
    assert get_suppressed_addresses(sqlite_project) == []
    send_period(sqlite_project, DAYS[4])
    assert get_suppressed_addresses(sqlite_project) == SUPPRESSED


@pytest.mark.parametrize(("hour_count", "is_streak"), [(24, False), (49, True)])
def test_hourly_bounces_must_span_three_days(hour_count, is_streak):
    newest_due = datetime(2025, 11, 4, 23, tzinfo=UTC)
    deliveries = [
        SentDelivery(index, ADDRESS, DeliveryState.BOUNCED, newest_due - timedelta(hours=index), 1, 10)
        for index in range(hour_count)
    ]
    assert bool(find_bounce_streak(deliveries)) == is_streak


@pytest.mark.parametrize(
    ("diagnostic", "status", "expected"),
    [
        ("550 Requested action not taken", "", True),
        ("Host or domain name not found", "5.4.4", True),
        ("550 5.2.1 The account is disabled", "", True),
        ("", "", False),
        ("Timed out at 192.0.2.1", "4.4.1", False),
        ("552 5.2.2 No room", "", False),
        ("554 Your host is on a block list", "5.0.0", False),
        ("550 5.7.26 DMARC", "", False),
    ],
)
def test_permanent_bounce_excludes_causes_other_than_the_address(diagnostic, status, expected):
    assert is_permanent_bounce(diagnostic, status) == expected
