"""The classification of SMTP replies."""

import pytest

from delivery.transports.base import SendStatus
from delivery.transports.smtp.replies import FailureScope, SmtpRejection, SmtpReply, SmtpStage


def parse_rejection(stage_name, reply):
    return SmtpRejection(SmtpStage[stage_name], SmtpReply(int(reply[:3]), reply[4:]))


@pytest.mark.parametrize(
    ("stage_name", "reply", "expected_scope"),
    [
        ("RCPT", "550 5.1.1 No such user", "DELIVERY"),
        ("RCPT", "550 Unknown user", "DELIVERY"),
        ("RCPT", "550 5.1.1 <bob@daily-limit.test>: User unknown", "DELIVERY"),
        ("RCPT", "450 4.7.1 <rate@throttle.test>: Greylisted", "DELIVERY"),
        ("RCPT", "550 5.2.1 This mailbox is disabled", "DELIVERY"),
        ("RCPT", "450 4.2.1 The user is receiving mail at a rate that prevents more", "DELIVERY"),
        ("RCPT", "451 4.7.1 Greylisted", "DELIVERY"),
        ("RCPT", "550 5.4.1 Recipient address rejected: Access denied", "AMBIGUOUS"),
        ("DOT", "552 5.3.4 Message too big", "DELIVERY"),
        ("DOT", "552 5.7.0 Blocked attachment", "DELIVERY"),
        ("DOT", "550 5.7.1 Against our policy", "AMBIGUOUS"),
        ("DOT", "451 4.3.0 Try again", "AMBIGUOUS"),
        ("RCPT", "550 5.1.8 Access denied, bad outbound sender", "RELAY"),
        ("RCPT", "550 5.1.90 Too many recipients today", "RELAY"),
        ("RCPT", "554 5.7.1 Relay access denied", "RELAY"),
        ("MAIL", "530 5.7.0 Must issue a STARTTLS command first", "RELAY"),
        ("MAIL", "550 5.7.30 Basic authentication is not supported", "RELAY"),
        ("MAIL", "550 Something new", "RELAY"),
        ("DOT", "550 5.4.5 User sending limit exceeded", "RELAY"),
        ("DOT", "550 5.7.26 Unauthenticated mail", "RELAY"),
        ("DOT", "554 5.2.0 STOREDRV.Submission.Exception", "RELAY"),
        ("DOT", "554 5.2.2 Mailbox full", "RELAY"),
        ("DOT", "554 Message rejected: Email address is not verified.", "RELAY"),
        ("DOT", "454 Throttling failure: Daily message quota exceeded", "RELAY"),
        ("DOT", "454 Throttling failure: Maximum sending rate exceeded", "THROTTLE"),
        ("MAIL", "432 4.3.2 Concurrent connections limit exceeded", "THROTTLE"),
        ("RCPT", "421 4.7.28 Unusual rate of mail", "THROTTLE"),
        ("DOT", "550 Too many requests", "THROTTLE"),
        ("DOT", "554 5.4.6 Too many hops", "AMBIGUOUS"),
        ("DOT", "552 5.2.2 Mailbox is over quota", "DELIVERY"),
        ("RCPT", "552 5.2.2 Over quota", "DELIVERY"),
        ("RCPT", "550 5.1.1 <helo@acme.test>: Recipient address rejected", "DELIVERY"),
        ("RCPT", "450 4.7.1 Client host rejected: Greylisted", "DELIVERY"),
        ("CONNECT", "535 5.7.8 Bad credentials", "RELAY"),
    ],
)
def test_rejection_has_the_expected_failure_scope(stage_name, reply, expected_scope):
    assert parse_rejection(stage_name, reply).failure_scope is FailureScope[expected_scope]


def test_552_for_too_many_recipients_is_temporary():
    assert not parse_rejection("RCPT", "552 Too many recipients").is_permanent
    assert parse_rejection("DOT", "552 Too big").is_permanent


@pytest.mark.parametrize(
    ("stage_name", "reply", "expected_status", "is_message_specific"),
    [
        ("RCPT", "550 5.1.1 No such user", SendStatus.REJECTED, True),
        ("RCPT", "451 4.7.1 Greylisted", SendStatus.DEFERRED, True),
        ("DOT", "550 5.7.1 Against our policy", SendStatus.REJECTED, False),
        ("DOT", "451 4.3.0 Try again", SendStatus.DEFERRED, False),
        ("RCPT", "421 4.7.28 Unusual rate of mail", SendStatus.THROTTLED, False),
        ("MAIL", "550 Something new", SendStatus.OUTAGE, False),
    ],
)
def test_rejection_maps_to_a_shared_result(stage_name, reply, expected_status, is_message_specific):
    result = parse_rejection(stage_name, reply).to_result()
    assert (result.status, result.reason, result.is_message_specific) == (expected_status, reply, is_message_specific)
