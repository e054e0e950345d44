"""The headers and return paths that link evidence and unsubscribes to a delivery."""

import json
from email import message_from_string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from config.settings import PublicSettings, RelayProviderSettings, Settings
from delivery.message.mime import TrackingHeaders
from delivery.message.tracking import TrackingHeaderBuilder
from delivery.message.unsubscribe_tokens import UnsubscribeTokenCodec
from ledger.evidence.suppressions import Recipient
from ledger.keyed_hashes import compute_mail_signature
from tests.support.bounce_messages import (
    add_signature_header,
    build_arf,
    build_dsn,
    get_delivery_states,
    get_suppressed_addresses,
    ingest_messages,
    send_to_sellers,
)

SECRET = b"s" * 32
KEY = b"k" * 32
FIRST_ADDRESS = "s1@acme.test"
SECOND_ADDRESS = "s2@acme.test"
LONG_IDS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1).map(
    lambda text: (text * 20)[:500]
)


def build_tracking_headers(address=FIRST_ADDRESS, **relay_settings):
    return TrackingHeaderBuilder(RelayProviderSettings(**relay_settings), Settings(), SECRET).build_headers(
        KEY, Recipient("acme", "shipments", "1", address)
    )


def parse_tracking_headers(**relay_settings):
    """Return the headers other than the signature."""
    headers = message_from_string(build_tracking_headers(**relay_settings).headers)
    del headers["X-Reportfan-Seal"]
    return headers


def test_default_settings_add_only_the_signature():
    signed_tag = KEY[:12] + compute_mail_signature(SECRET, KEY, FIRST_ADDRESS)
    assert build_tracking_headers() == TrackingHeaders(headers=f"X-Reportfan-Seal: {signed_tag.hex()}\r\n")


def test_each_provider_gets_the_key_in_its_own_header():
    key = KEY.hex()
    assert dict(parse_tracking_headers(provider="ses", configuration_set="reports")) == {
        "X-SES-MESSAGE-TAGS": f"reportfan_key={key}",
        "X-SES-CONFIGURATION-SET": "reports",
    }
    assert json.loads(parse_tracking_headers(provider="sendgrid")["X-SMTPAPI"]) == {
        "unique_args": {"reportfan_key": key}
    }
    assert json.loads(parse_tracking_headers(provider="mailgun")["X-Mailgun-Variables"]) == {"reportfan_key": key}
    assert dict(parse_tracking_headers(provider="postmark")) == {
        "X-PM-Metadata-reportfan_key": key,
        "X-PM-KeepID": "true",
    }


def test_idempotency_key_is_stable_across_retries_and_changes_with_the_address():
    assert (
        build_tracking_headers(provider="resend")
        == build_tracking_headers(provider="resend")
        != build_tracking_headers(SECOND_ADDRESS, provider="resend")
    )
    assert parse_tracking_headers(provider="resend")["Resend-Idempotency-Key"].startswith(KEY.hex())


@given(st.builds(Recipient, LONG_IDS, LONG_IDS, LONG_IDS, LONG_IDS, st.just(False)))
def test_unsubscribe_link_yields_valid_headers_and_decodes_only_with_the_secret(recipient):
    tracking_headers = TrackingHeaderBuilder(
        RelayProviderSettings(), Settings(public=PublicSettings(url="https://mail.shop.test/")), SECRET
    ).build_headers(KEY, recipient)
    token = tracking_headers.unsubscribe_url.removeprefix("https://mail.shop.test/unsubscribe/")
    assert UnsubscribeTokenCodec(SECRET).decode_token(token) == recipient
    assert UnsubscribeTokenCodec(b"other").decode_token(token) is None
    assert tracking_headers.headers.isascii() and max(map(len, tracking_headers.headers.split("\r\n"))) <= 998
    assert (
        "".join(message_from_string(tracking_headers.headers)["List-Unsubscribe"].split())
        == f"<{tracking_headers.unsubscribe_url}>"
    )


def test_signed_return_path_identifies_the_delivery_unless_forged(sqlite_project):
    sqlite_project.configure(smtp={"return_path": "a-name-of-23-characters@shop.test"})
    send_to_sellers(sqlite_project)
    [first_mail] = sqlite_project.relay.get_mails_to(FIRST_ADDRESS)
    [second_mail] = sqlite_project.relay.get_mails_to(SECOND_ADDRESS)
    assert len(first_mail.sender.partition("@")[0]) == 64
    forged_return_path = second_mail.sender[:48] + first_mail.sender[48:]
    result_counts = ingest_messages(
        sqlite_project,
        build_dsn(None, FIRST_ADDRESS, to=first_mail.sender.upper()),
        build_dsn(None, SECOND_ADDRESS, to=forged_return_path),
    )
    assert result_counts == {"applied": 1, "unmatched": 1}
    assert get_delivery_states(sqlite_project, FIRST_ADDRESS, SECOND_ADDRESS) == ["bounced", "sent"]
    assert get_suppressed_addresses(sqlite_project) == [(FIRST_ADDRESS, "bounce")]


def test_signed_only_ignores_unsigned_bounces(sqlite_project):
    sqlite_project.configure(smtp={"return_path": "bounces@shop.test"}, evidence={"signed_only": True})
    keys = send_to_sellers(sqlite_project)
    ingest_messages(
        sqlite_project,
        build_dsn(keys[FIRST_ADDRESS], FIRST_ADDRESS, to=sqlite_project.relay.get_mails_to(FIRST_ADDRESS)[0].sender),
        build_dsn(keys[SECOND_ADDRESS], SECOND_ADDRESS),
    )
    assert get_delivery_states(sqlite_project, FIRST_ADDRESS, SECOND_ADDRESS) == ["bounced", "sent"]


def test_complaint_without_return_path_is_verified_by_the_signature_header(sqlite_project):
    sqlite_project.configure(smtp={"return_path": "bounces@shop.test"})
    keys = send_to_sellers(sqlite_project)
    [mail] = sqlite_project.relay.get_mails_to(FIRST_ADDRESS)
    ingest_messages(
        sqlite_project,
        add_signature_header(mail, build_arf(keys[FIRST_ADDRESS], FIRST_ADDRESS)),
        add_signature_header(mail, build_arf(keys[SECOND_ADDRESS], SECOND_ADDRESS)),
    )
    assert get_suppressed_addresses(sqlite_project) == [(FIRST_ADDRESS, "complaint")]


def test_auto_reply_to_the_return_path_resolves_an_unknown(sqlite_project):
    sqlite_project.configure(smtp={"return_path": "bounces@shop.test"})
    send_to_sellers(sqlite_project, 1, disconnect_addresses=[FIRST_ADDRESS])
    ingest_messages(
        sqlite_project,
        f"From: {FIRST_ADDRESS}\nTo: {sqlite_project.relay.mails[0].sender}\n"
        "Subject: Out of office\n\nUser unknown until May.",
    )
    assert (get_delivery_states(sqlite_project, FIRST_ADDRESS), get_suppressed_addresses(sqlite_project)) == (
        ["sent"],
        [],
    )


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"smtp": {"return_path": f"{'b' * 24}@shop.test"}}, "at most 23 letters"),
        ({"smtp": {"webhook_secret": "x"}}, "`webhook_secret` needs provider"),
        ({"smtp": {"provider": "ses", "sns_topic": "events"}}, "must be a topic's ARN"),
        ({"public": {"url": "http://mail.shop.test"}}, "must start with https://"),
        ({"public": {"url": "https://mail.shop.test/>\r\nBcc: x"}}, "a host and perhaps a plain path"),
        (
            {"evidence": {"imap": {"host": "imap.test", "security": "none", "username": "u", "password": "p"}}},
            "unencrypted",
        ),
    ],
)
def test_unsafe_setting_is_rejected(sqlite_project, settings, expected_message):
    sqlite_project.configure(**settings)
    result = sqlite_project.run_cli("suppress", "list")
    assert result.exit_code == 2 and expected_message in result.stderr
