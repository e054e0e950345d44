"""The providers' webhooks, and the generic one."""

import json
from contextlib import ExitStack, closing

import pytest

from console.public.webhooks import MAX_WEBHOOK_BODY_BYTES
from delivery.evidence.webhooks.ses import build_sns_url
from tests.support.bounce_messages import get_delivery_states, get_suppressed_addresses, send_to_sellers
from tests.support.providers import FakeGenericProvider, FakeMailgun, FakePostmark, FakeSendGrid, FakeSes
from tests.support.public_client import open_public_client

FIRST_ADDRESS, SECOND_ADDRESS = "s1@acme.test", "s2@acme.test"
STATE_BY_EVENT_TYPE = {
    "accepted": "sent",
    "delay": "sent",
    "delivered": "delivered",
    "complaint": "delivered",
    "soft": "bounced",
    "hard": "bounced",
}


@pytest.fixture
def create_provider():
    """A factory of fake providers, which closes their servers after the test."""
    with ExitStack() as stack:

        def create_fake(provider_class):
            provider = provider_class()
            return stack.enter_context(closing(provider)) if provider_class is FakeSes else provider

        yield create_fake


def configure_webhook(project, provider):
    """Enable the provider's webhook, and return its path."""
    project.configure(**{"evidence" if isinstance(provider, FakeGenericProvider) else "smtp": provider.settings})
    return "/webhooks" if isinstance(provider, FakeGenericProvider) else "/webhooks/default"


def post_requests(project, path, *requests):
    with open_public_client(project) as client:
        return [client.post(path, content=body, headers=headers) for body, headers in requests]


def get_status_codes(*arguments):
    return [response.status_code for response in post_requests(*arguments)]


for_each_provider = pytest.mark.parametrize(
    "provider_class", [FakeSes, FakeSendGrid, FakeMailgun, FakePostmark, FakeGenericProvider]
)


@for_each_provider
@pytest.mark.slow
def test_each_event_type_is_applied_once(sqlite_project, create_provider, provider_class):
    path = configure_webhook(sqlite_project, provider := create_provider(provider_class))
    keys = send_to_sellers(
        sqlite_project, len(STATE_BY_EVENT_TYPE), disconnect_addresses=[FIRST_ADDRESS, SECOND_ADDRESS]
    )
    requests = [
        provider.build_request(event_type, keys[address], address)
        for event_type, address in zip(STATE_BY_EVENT_TYPE, sorted(keys), strict=True)
    ]
    results = [response.json() for response in post_requests(sqlite_project, path, *requests, *requests)]
    assert [(result["applied"], result["repeated"]) for result in results] == [(1, 0)] * 6 + [(0, 1)] * 6
    assert get_delivery_states(sqlite_project, *sorted(keys)) == list(STATE_BY_EVENT_TYPE.values())
    assert get_suppressed_addresses(sqlite_project) == [("s4@acme.test", "complaint"), ("s6@acme.test", "bounce")]


@for_each_provider
def test_unauthenticated_request_changes_nothing(sqlite_project, create_provider, provider_class):
    path = configure_webhook(sqlite_project, provider := create_provider(provider_class))
    envelope_fields = {"certificate_url": provider.certificate_url} if provider_class is FakeSes else {}
    body, headers = create_provider(provider_class).build_request(
        "hard", send_to_sellers(sqlite_project, 1)[FIRST_ADDRESS], FIRST_ADDRESS, **envelope_fields
    )
    assert get_status_codes(sqlite_project, path, (body, headers), (body, {})) == [401, 401]
    assert set(get_status_codes(sqlite_project, path, (b"", {}), (b"\xff{", headers), (b"[" * 100_000, {}))) <= {
        400,
        401,
    }
    assert (get_delivery_states(sqlite_project, FIRST_ADDRESS), get_suppressed_addresses(sqlite_project)) == (
        ["sent"],
        [],
    )


@pytest.mark.parametrize("provider_class", [FakeSes, FakeSendGrid, FakeGenericProvider])
def test_modified_body_is_rejected(sqlite_project, create_provider, provider_class):
    path, key = configure_webhook(sqlite_project, provider := create_provider(provider_class)), "a" * 64
    body, headers = provider.build_request("hard", key, FIRST_ADDRESS)
    modified_body = (body if isinstance(body, str) else body.decode()).replace(FIRST_ADDRESS, SECOND_ADDRESS)
    assert get_status_codes(sqlite_project, path, (body, headers), (modified_body, headers)) == [200, 401]


@pytest.mark.parametrize(("provider_class", "age_seconds"), [(FakeMailgun, 25 * 3600), (FakeGenericProvider, 400)])
def test_expired_signature_is_rejected(sqlite_project, provider_class, age_seconds):
    path = configure_webhook(sqlite_project, provider := provider_class())
    assert get_status_codes(
        sqlite_project, path, provider.build_request("hard", "a" * 64, FIRST_ADDRESS, age_seconds=age_seconds)
    ) == [401]


def test_mailgun_signature_cannot_be_reused_for_another_event(sqlite_project):
    path, keys = configure_webhook(sqlite_project, mailgun := FakeMailgun()), send_to_sellers(sqlite_project)
    first, second = (
        json.loads(mailgun.build_request(event_type, keys[address], address)[0])
        for event_type, address in (("delivered", FIRST_ADDRESS), ("hard", SECOND_ADDRESS))
    )
    post_requests(
        sqlite_project, path, (json.dumps(first), {}), (json.dumps(second | {"signature": first["signature"]}), {})
    )
    assert get_delivery_states(sqlite_project, FIRST_ADDRESS, SECOND_ADDRESS) == ["delivered", "sent"]


def test_sns_requires_the_configured_topic_and_certificate_host(sqlite_project, create_provider):
    path, other_ses = configure_webhook(sqlite_project, ses := create_provider(FakeSes)), create_provider(FakeSes)
    requests = [
        ses.build_sns_request("Successfully validated SNS topic", signature_version="2", Subject="A subject"),
        ses.build_sns_request("{}", TopicArn=ses.TOPIC_ARN.replace("123", "999")),
        other_ses.build_sns_request("{}"),
        ses.build_sns_request("{}", certificate_url=f"{ses.url}/?Action=GetTopicAttributes&x=.pem"),
    ]
    assert get_status_codes(sqlite_project, path, *requests) == [200, 401, 401, 401]
    assert (len(ses.requested_paths), other_ses.requested_paths) == (1, [])
    assert build_sns_url(ses.TOPIC_ARN) == "https://sns.eu-west-1.amazonaws.com"


def test_sns_subscription_is_confirmed_without_following_subscribe_url(sqlite_project, create_provider):
    path, other_ses = configure_webhook(sqlite_project, ses := create_provider(FakeSes)), create_provider(FakeSes)
    request = ses.build_sns_request(
        "Visit the URL", Type="SubscriptionConfirmation", Token="t0ken", SubscribeURL=other_ses.url
    )
    assert get_status_codes(sqlite_project, path, request) == [200]
    assert "Action=ConfirmSubscription" in ses.requested_paths[-1] and "Token=t0ken" in ses.requested_paths[-1]
    assert other_ses.requested_paths == []


def test_unreachable_sns_certificate_returns_503(sqlite_project):
    with closing(FakeSes()) as ses:
        path = configure_webhook(sqlite_project, ses)
    assert get_status_codes(sqlite_project, path, ses.build_sns_request("{}")) == [503]


def test_relay_webhook_does_not_match_another_relays_mail(sqlite_project):
    postmark = FakePostmark()
    sqlite_project.configure(relays={"theirs": {"host": "127.0.0.1"} | postmark.settings})
    [response] = post_requests(
        sqlite_project,
        "/webhooks/theirs",
        postmark.build_request("hard", send_to_sellers(sqlite_project, 1)[FIRST_ADDRESS], FIRST_ADDRESS),
    )
    assert (response.json()["unmatched"], get_suppressed_addresses(sqlite_project)) == (1, [])


def test_empty_secret_returns_503(sqlite_project):
    sqlite_project.write_file("secret", "\n")
    sqlite_project.configure(smtp={"provider": "postmark", "webhook_secret_file": "secret"})
    assert get_status_codes(sqlite_project, "/webhooks/default", ("{}", {})) == [503]


def test_invalid_body_returns_400_and_oversized_body_413(sqlite_project):
    path = configure_webhook(sqlite_project, generic := FakeGenericProvider())
    invalid_request = generic.sign_body(json.dumps({"key": "a" * 64, "event": "delay", "hard": True}))
    invalid_response, oversized_response = post_requests(
        sqlite_project, path, invalid_request, generic.sign_body(" " * (MAX_WEBHOOK_BODY_BYTES + 1))
    )
    assert (invalid_response.status_code, oversized_response.status_code) == (400, 413)
    assert "only a bounce with a `recipient` can be `hard`" in invalid_response.text


def test_no_other_route_is_public(sqlite_project):
    with open_public_client(sqlite_project) as client:
        assert {client.get(path).status_code for path in ("/", "/docs", "/openapi.json", "/api/deliveries")} == {404}
        assert {client.post(path).status_code for path in ("/webhooks", "/webhooks/default", "/webhooks/no")} == {404}


def test_generic_secret_without_prefix_is_the_signing_key(sqlite_project):
    provider = FakeGenericProvider(plain_secret="not base64!")
    path = configure_webhook(sqlite_project, provider)
    assert get_status_codes(sqlite_project, path, provider.build_request("hard", "a" * 64, FIRST_ADDRESS)) == [200]


@pytest.mark.parametrize("secret", ["whsec_", "whsec_not base64!"])
def test_generic_secret_with_empty_or_invalid_base64_returns_503(sqlite_project, secret):
    sqlite_project.configure(evidence={"webhook_secret": secret})
    assert get_status_codes(sqlite_project, "/webhooks", FakeGenericProvider().sign_body("[]")) == [503]


@pytest.mark.parametrize(
    ("recipient_fields", "expected_state"),
    [({}, "delivered"), ({"status": "4.4.7"}, "bounced")],
    ids=["reply", "expiry"],
)
def test_ses_auto_reply_is_no_bounce(sqlite_project, create_provider, recipient_fields, expected_state):
    path = configure_webhook(sqlite_project, ses := create_provider(FakeSes))
    key = send_to_sellers(sqlite_project, 1)[FIRST_ADDRESS]
    event = json.loads(json.loads(ses.build_request("soft", key, FIRST_ADDRESS)[0])["Message"])
    event["bounce"] |= {
        "bounceType": "Transient",
        "bouncedRecipients": [{"emailAddress": FIRST_ADDRESS} | recipient_fields],
    }
    requests = ses.build_request("delivered", key, FIRST_ADDRESS), ses.build_sns_request(json.dumps(event))
    assert get_status_codes(sqlite_project, path, *requests) == [200, 200]
    assert get_delivery_states(sqlite_project, FIRST_ADDRESS) == [expected_state]


@pytest.mark.parametrize("null_fields", [{"delivery-status": None}, {"message": None}, {"message": {"headers": None}}])
def test_mailgun_event_may_have_null_fields(sqlite_project, null_fields):
    path = configure_webhook(sqlite_project, mailgun := FakeMailgun())
    key = send_to_sellers(sqlite_project, 1)[FIRST_ADDRESS]
    payload = json.loads(mailgun.build_request("delivered", key, FIRST_ADDRESS)[0])
    payload["event-data"] |= null_fields
    assert get_status_codes(sqlite_project, path, (json.dumps(payload), {})) == [200]
    assert get_delivery_states(sqlite_project, FIRST_ADDRESS) == ["delivered"]


def test_foreign_event_does_not_fail_a_sendgrid_batch(sqlite_project):
    path = configure_webhook(sqlite_project, sendgrid := FakeSendGrid())
    event = {"event": "delivered", "timestamp": 1762243200, "email": FIRST_ADDRESS}
    own_event = event | {"reportfan_key": send_to_sellers(sqlite_project, 1)[FIRST_ADDRESS], "type": 7}
    request = sendgrid.sign_events(event | {"status": {"paid": True}}, {"event": "account_status_change"}, own_event)
    assert get_status_codes(sqlite_project, path, request) == [200]
    assert get_delivery_states(sqlite_project, FIRST_ADDRESS) == ["delivered"]
