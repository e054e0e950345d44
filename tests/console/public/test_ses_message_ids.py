"""Events of Amazon SES that have no delivery key, because the relay has no configuration set."""

from contextlib import closing

import pytest

from tests.support.bounce_messages import get_suppressed_addresses
from tests.support.http_apis import FakeSesApi, configure_relay
from tests.support.providers import FakeSes
from tests.support.public_client import open_public_client

ADDRESS = "s1@acme.test"


@pytest.fixture
def sns():
    with closing(FakeSes()) as sns:
        yield sns


def post_bounce(project, sns, message_id, address=ADDRESS):
    body, headers = sns.build_identity_notification(message_id, address)
    with open_public_client(project) as client:
        return client.post("/webhooks/default", content=body, headers=headers).status_code


def send_period(project):
    project.add_sellers(1)
    project.replay_period()
    project.run_worker_once()


@pytest.mark.slow
def test_event_is_matched_by_the_id_in_the_api_response(project, sns):
    with FakeSesApi() as api:
        configure_relay(project, api, **sns.settings)
        send_period(project)
    assert post_bounce(project, sns, "id-of-another-application") == 200
    assert project.get_state_counts() == {"sent": 1}
    assert post_bounce(project, sns, "ses-1") == 200
    assert (project.get_state_counts(), get_suppressed_addresses(project)) == ({"bounced": 1}, [(ADDRESS, "bounce")])


def test_event_is_matched_by_the_id_in_the_smtp_reply(sqlite_project, sns):
    sqlite_project.configure(smtp=sns.settings)
    send_period(sqlite_project)
    reply = sqlite_project.lookup_delivery("1")["attempts"][0]["reply"]
    assert post_bounce(sqlite_project, sns, reply.split()[-1]) == 200
    assert sqlite_project.get_state_counts() == {"bounced": 1}


@pytest.mark.slow
def test_event_that_precedes_the_outcome_must_be_repeated(sqlite_project, sns):
    status_codes = []

    class EarlyEventSesApi(FakeSesApi):
        def handle_request(self, request):
            status_codes.append(post_bounce(sqlite_project, sns, "ses-1"))
            status_codes.append(post_bounce(sqlite_project, sns, "other", "customer@other.test"))
            return super().handle_request(request)

    with EarlyEventSesApi() as api:
        configure_relay(sqlite_project, api, **sns.settings)
        send_period(sqlite_project)
    assert [*status_codes, post_bounce(sqlite_project, sns, "ses-1")] == [503, 200, 200]
    assert sqlite_project.get_state_counts() == {"bounced": 1}
