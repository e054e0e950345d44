"""Health findings, their acknowledgement, and alerts."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from ledger.queue.outages import insert_outage
from operations.monitoring.alerts import send_alerts
from operations.monitoring.health import check_health
from tests.support.http_server import RecordingHttpServer
from tests.support.mail_servers import IMAP_PASSWORD, run_dovecot
from tests.support.postgres import find_unused_port
from tests.support.project import REPORT_DATE, wait_until
from tests.support.relay import ACCEPT_AND_DISCONNECT


def list_open_findings(project, now=None):
    with project.open_context(now) as context:
        return [finding for finding in check_health(context).findings if not finding.acknowledged]


def test_missing_run_past_its_deadline_is_one_finding_across_tenants(project):
    project.set_tenants(**{f"t{index:03}": "UTC" for index in range(300)})
    project.run_scheduler_once("2025-11-03T12:00")
    assert list_open_findings(project, "2025-11-04T08:59") == []
    [finding] = list_open_findings(project, "2025-11-04T09:01")
    assert (finding.kind, finding.report, finding.period, len(finding.tenants)) == (
        "no_run",
        "shipments",
        REPORT_DATE,
        300,
    )
    assert finding.message.startswith(
        f"shipments {REPORT_DATE} (tenants t000, t001, t002, t003, t004 and 295 more) is past"
    )
    assert project.run_cli("health").exit_code == 1


def test_missing_run_is_detected_if_no_scheduler_ever_ran(project):
    assert project.run_cli("health").exit_code == 0
    assert {finding.kind for finding in list_open_findings(project, timedelta(days=2))} == {"no_run"}


def test_unsent_mail_past_its_deadline_is_reported_with_queue_depth_and_age(project):
    project.add_sellers(3)
    project.run_scheduler_once("2025-11-03T12:00")
    project.run_scheduler_once("2025-11-04T07:00")
    assert list_open_findings(project, "2025-11-04T07:01") == []
    with project.open_context("2025-11-04T10:00") as context:
        health = check_health(context)
    assert [finding.kind for finding in health.findings] == ["no_worker", "overdue"]
    assert (health.queue_depth, round(health.oldest_wait_seconds / 3600)) == (3, 3)


def test_acknowledged_finding_passes_until_it_grows(project):
    project.configure(delivery={"attempts": 1})
    project.set_tenants(acme="UTC", beta="UTC")
    project.add_sellers(2)
    project.add_sellers(1, "beta")
    project.relay.on_rcpt = lambda address: "450 4.2.0 Busy" if address == "s2@acme.test" else None
    project.relay.on_data = lambda _: ACCEPT_AND_DISCONNECT
    project.replay_period("--tenant", "acme")
    project.run_worker_once()
    unknown, dead_letters = project.run_cli_json("health")["findings"]
    assert (unknown["kind"], dead_letters["kind"]) == ("unknown", "dead_letters")

    project.run_cli("acknowledge", unknown["id"], "--reason", "Customer has it")
    assert project.run_cli("health").exit_code == 1
    project.run_cli("acknowledge", "--all")
    assert project.run_cli("health").exit_code == 0
    project.replay_period("--tenant", "beta")
    project.run_worker_once()
    assert [finding.id for finding in list_open_findings(project)] == [unknown["id"]]


def test_audience_that_drops_to_zero_is_a_finding(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.run_once("2025-11-03T12:00")
    sqlite_project.run_once("2025-11-04T08:00")
    sqlite_project.execute_sql("DELETE FROM sellers")
    sqlite_project.run_once("2025-11-05T08:00")
    sqlite_project.run_once("2025-11-06T08:00")
    assert [(finding.kind, finding.period) for finding in list_open_findings(sqlite_project, "2025-11-06T09:00")] == [
        ("nobody", "2025-11-04")
    ]


@pytest.mark.slow
def test_concurrent_checks_alert_once_and_suspend_the_heartbeat(project):
    def send_alerts_at(now):
        with project.open_context(now) as context:
            send_alerts(context)

    project.add_sellers(1)
    project.run_scheduler_once("2025-11-03T12:00")
    with RecordingHttpServer() as webhook_server, RecordingHttpServer() as heartbeat_server:
        project.configure(
            alerts={"webhook": webhook_server.url, "heartbeat": heartbeat_server.url, "to": ["oncall@example.test"]}
        )
        send_alerts_at("2025-11-04T08:00")
        assert (len(webhook_server.requests), len(heartbeat_server.requests)) == (0, 1)

        webhook_server.responder = lambda _: (503, {})
        send_alerts_at("2025-11-04T10:00")
        webhook_server.responder = lambda _: (200, {})
        with ThreadPoolExecutor() as executor:
            list(executor.map(send_alerts_at, ["2025-11-04T10:01"] * 4))
        assert (len(webhook_server.requests), len(heartbeat_server.requests)) == (2, 1)

        project.run_once("2025-11-04T10:02")
        send_alerts_at("2025-11-04T10:03")
    assert (len(webhook_server.requests), len(heartbeat_server.requests)) == (2, 2)
    assert json.loads(webhook_server.requests[1].body)["findings"][0]["period"] == REPORT_DATE
    [alert] = project.relay.get_mails_to("oncall@example.test")
    assert f"shipments {REPORT_DATE} (tenant acme) is past its deadline" in alert.text


@pytest.mark.parametrize("role", ["worker", "web"])
@pytest.mark.slow
def test_service_sends_alerts_in_any_role(sqlite_project, role):
    sqlite_project.run_scheduler_once("2025-11-03T12:00")
    with RecordingHttpServer() as webhook_server:
        sqlite_project.configure(alerts={"webhook": webhook_server.url}, web={"port": find_unused_port()})
        sqlite_project.spawn_cli("run", "--role", role)
        assert "no_run" in wait_until(lambda: webhook_server.requests)[0].body


@pytest.mark.slow
def test_requeued_mail_becomes_overdue_relative_to_its_requeue_time(sqlite_project):
    sqlite_project.configure(delivery={"attempts": 1})
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.relay.on_rcpt = lambda _: "450 4.2.0 Busy"
    sqlite_project.run_worker_once()
    sqlite_project.run_cli("pause")
    sqlite_project.replay_period()
    assert "overdue" not in [finding.kind for finding in list_open_findings(sqlite_project, timedelta(hours=1))]
    assert "overdue" in [finding.kind for finding in list_open_findings(sqlite_project, timedelta(hours=3))]


@pytest.mark.slow
def test_acknowledging_one_outage_does_not_hide_the_next(sqlite_project):
    sqlite_project.add_sellers(1, days=[REPORT_DATE, "2025-11-04"])
    finding_ids = []
    for day in (REPORT_DATE, "2025-11-04"):
        sqlite_project.replay_period(period=day)
        with sqlite_project.open_context() as context:
            context.ledger.write(insert_outage, "default", "", "535 No")
        finding_ids += [finding.id for finding in list_open_findings(sqlite_project) if finding.kind == "relay"]
        sqlite_project.run_cli("acknowledge", "--all")
        sqlite_project.run_worker_once()
    assert len(set(finding_ids)) == 2


def test_tenant_scoped_health_shows_relay_outage_without_other_tenants_data(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    with sqlite_project.open_context() as context:
        for relay in ("default", "other"):
            context.ledger.write(insert_outage, relay, "", "530 Account of Beta Ltd suspended")
        health = check_health(context, ["acme"])
    assert [(outage.relay, outage.tenant) for outage in health.outages] == [("default", "acme")]
    assert "relay" in [finding.kind for finding in health.findings]
    assert "Beta" not in str(health)


@pytest.mark.slow
def test_recurring_finding_is_unacknowledged_even_without_alert_channels(sqlite_project):
    sqlite_project.configure_report(every="quarter", at=None)
    sqlite_project.configure_report("other", every="never")
    assert sqlite_project.run_cli("acknowledge", "--all").exit_code == 0 and list_open_findings(sqlite_project) == []
    sqlite_project.configure_report("other", every="quarter", at=None)
    assert sqlite_project.spawn_cli("run", "--once").wait(60) == 0
    sqlite_project.configure_report("other", every="never")
    assert [finding.kind for finding in list_open_findings(sqlite_project)] == ["project"]


@pytest.mark.slow
def test_acknowledged_count_shrinks_with_its_finding(project):
    project.relay.on_data = lambda address: ACCEPT_AND_DISCONNECT
    project.configure(smtp={"connections": 1})
    project.add_sellers(2)
    project.replay_period()
    project.run_worker_once()
    project.run_cli("acknowledge", "--all")
    project.run_cli_json("resolve", project.lookup_delivery("s1@acme.test")["key"], "--as", "unsent", "--yes")
    assert list_open_findings(project) == []
    project.run_worker_once()
    assert [finding.kind for finding in list_open_findings(project)] == ["unknown"]


@pytest.mark.slow
def test_persistent_mailbox_error_is_a_finding_and_does_not_block_sending(project):
    after_stall_threshold = timedelta(minutes=6)
    project.configure_report(every="quarter", at=None)
    project.add_sellers(1)
    project.replay_period(period="2025-Q4")
    with run_dovecot() as dovecot:
        credentials = {"username": "bounces", "password_file": "secret", "ca_file": str(dovecot.ca_file)}
        project.configure(evidence={"imap": {"host": "127.0.0.1", "port": dovecot.tls_port, **credentials}})
        assert project.spawn_cli("run", "--once").wait(60) == 0
        assert len(project.relay.mails) == 1 and list_open_findings(project) == []
        [finding] = list_open_findings(project, after_stall_threshold)
        assert finding.kind == "mailbox" and "secret: No such file" in finding.message

        project.write_file("secret", IMAP_PASSWORD)
        assert project.spawn_cli("run", "--once").wait(60) == 0
    assert list_open_findings(project, after_stall_threshold) == []
