"""The finding for rejected and bounced mail: it fires for a fault at any run size, and not for a few bad addresses."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from ledger.models import RunState
from ledger.tables import runs
from operations.monitoring.health import check_health
from operations.monitoring.undelivered import list_abnormal_runs
from tests.operations.events.helpers import build_shipment_event, configure_event_report, emit_to_project
from tests.support.bounce_messages import build_dsn, ingest_signed_report
from tests.support.project import REPORT_DATE

NOW = "2025-11-04T07:30"
FIRST_DUE = datetime(2025, 1, 1, tzinfo=UTC)


def list_findings(project, now=NOW):
    with project.open_context(now) as context:
        return [(finding.kind, finding.tenants) for finding in check_health(context).findings]


def send_period(project, seller_count):
    project.add_sellers(seller_count)
    project.run_scheduler_once("2025-11-03T12:00")
    project.run_once(NOW)


def find_abnormal_runs(project, days):
    """Insert runs for `days`, each a list of `(audience, rejected)` by tenant. Return the abnormal `(day, tenant)`."""
    rows = [
        {
            "report": "shipments",
            "tenant": str(tenant),
            "period": str(day),
            "edition": 1,
            "timezone": "UTC",
            **dict.fromkeys(("start", "due", "frozen_at"), FIRST_DUE + timedelta(days=day)),
            "state": RunState.DONE,
            "priority": 1,
            "audience": audience,
            "rejected": rejected,
            "sent": audience - rejected,
        }
        for day, tenants in enumerate(days)
        for tenant, (audience, rejected) in enumerate(tenants)
    ]
    with project.open_context() as context:
        context.ledger.write(lambda transaction: transaction.connection.execute(runs.insert(), rows))
        abnormal_runs = context.ledger.read(list_abnormal_runs, FIRST_DUE + timedelta(days=1))
    return [(int(run.period), int(run.tenant)) for run in abnormal_runs]


@pytest.mark.parametrize("seller_count", [1, 9])
@pytest.mark.parametrize(("hook_name", "reply"), [("on_rcpt", "550 5.1.1 No such user"), ("on_data", "554 Nein")])
def test_refused_small_run_is_a_finding_that_replay_resolves(project, hook_name, reply, seller_count):
    setattr(project.relay, hook_name, lambda _: reply)
    send_period(project, seller_count)
    assert list_findings(project) == [("undelivered", {"acme": seller_count})]

    setattr(project.relay, hook_name, lambda _: None)
    project.replay_period("--rejected")
    project.run_worker_once()
    assert list(project.relay.recipients.values()) == [1] * seller_count
    assert list_findings(project) == []


def test_only_subscriber_whose_mailbox_is_deleted_is_no_finding(project):
    send_period(project, 1)
    project.add_shipments(("acme", 1, "item", "2025-11-04 12:00:00"))
    project.relay.on_rcpt = {"s1@acme.test": "550 5.1.1 No such user"}.get
    project.run_once("2025-11-05T07:30")
    assert project.list_runs()[0]["counts"] == {"rejected": 1}
    assert list_findings(project, "2025-11-05T07:40") == []


def test_refused_event_is_a_finding_that_replay_resolves(project):
    project.add_sellers(1)
    configure_event_report(project)
    project.relay.on_data = lambda _: "554 Nein"
    emit_to_project(project, build_shipment_event("a"))
    project.run_once()
    assert list_findings(project, None) == [("undelivered", {"acme": 1})]

    project.relay.on_data = lambda _: None
    project.replay_period("--rejected", report="updates", period="event:a")
    project.run_worker_once()
    assert (len(project.relay.mails), list_findings(project, None)) == (1, [])


def test_hard_bounce_of_the_only_mail_is_no_finding(project):
    send_period(project, 1)
    ingest_signed_report(project, build_dsn(project.relay.mails[0].key, "s1@acme.test"))
    assert project.get_state_counts() == {"bounced": 1}
    assert list_findings(project) == []


@pytest.mark.slow
def test_policy_bounces_are_a_finding_that_revise_resolves(project):
    send_period(project, 3)
    for address in ("s1@acme.test", "s2@acme.test"):
        [mail] = project.relay.get_mails_to(address)
        ingest_signed_report(project, build_dsn(mail.key, address, reply="550 5.7.26 DMARC failed"))
    assert list_findings(project) == [("undelivered", {"acme": 2})]

    project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")
    project.run_worker_once()
    assert project.relay.recipients == {"s1@acme.test": 2, "s2@acme.test": 2, "s3@acme.test": 1}
    assert "undelivered" not in dict(list_findings(project))  # the command ran on the real clock, which is a finding


def test_year_with_two_percent_bad_addresses_has_no_abnormal_run(sqlite_project):
    generator = random.Random(1)
    audiences = [1, 1, 1, 1, 2, 2, 3, 5, 9, 30, 200, 50_000]
    days = [[(size, generator.binomialvariate(size, 0.02)) for size in audiences] for _ in range(365)]
    assert find_abnormal_runs(sqlite_project, days) == []


@pytest.mark.parametrize(
    ("days", "expected_runs"),
    [
        pytest.param([[(1000, 20)], [(1000, 150)], [(1000, 25)]], [(1, 0)], id="far above normal"),
        pytest.param([[(1000, 150)], [(1000, 160)], [(1000, 140)]], [], id="high but normal"),
        pytest.param([[(100, 90)], [(100, 90)], [(100, 90)]], [(1, 0), (2, 0)], id="most is never normal"),
        pytest.param([[], [(100_000, 2000), (40, 15)]], [(1, 1)], id="one small tenant"),
        pytest.param([[], [(1, 1)] * 6 + [(1, 0)]], [(1, tenant) for tenant in range(6)], id="many runs of one"),
    ],
)
def test_share_is_compared_with_the_reports_earlier_runs(project, days, expected_runs):
    assert find_abnormal_runs(project, days) == expected_runs


def send_period_with_trailing_refusals(project, refusal_count):
    project.configure(smtp={"connections": 1})
    project.relay.on_data = lambda _: "554 Nein" if len(project.relay.mails) >= 60 - refusal_count else None
    send_period(project, 60)
    project.relay.on_data = lambda _: None
    assert project.get_state_counts() == {"sent": 60 - refusal_count, "rejected": refusal_count}


def test_refusals_at_the_end_of_a_run_are_a_finding_that_replay_resolves(project):
    send_period_with_trailing_refusals(project, 4)
    assert list_findings(project) == [("undelivered", {"acme": 4})]
    project.replay_period("--rejected")
    project.run_worker_once()
    assert (list(project.relay.recipients.values()), list_findings(project)) == ([1] * 60, [])


def test_next_worker_retries_the_refusals_at_the_end_of_a_finished_run(project):
    send_period_with_trailing_refusals(project, 2)
    assert list_findings(project) == []
    project.add_shipments(("acme", 1, "item", "2025-11-04 12:00:00"))
    project.run_once("2025-11-05T07:30")
    assert project.relay.recipients == {f"s{number}@acme.test": 1 + (number == 1) for number in range(1, 61)}


@pytest.mark.parametrize("seller_count", [1, 2])
def test_relay_that_has_accepted_only_the_senders_address_is_a_finding(project, seller_count):
    project.relay.on_rcpt = lambda address: None if address.endswith("@shop.test") else "550 5.1.1 No such user"
    send_period(project, seller_count)
    assert list_findings(project) == [("undelivered", {"acme": seller_count})]
