"""`redirect_to` and `allow_domains` against a ledger that production uses."""

import pytest
from sqlalchemy import update

from core.errors import LedgerError
from delivery.worker.worker import Worker
from ledger.tables import identity, runs
from scheduler.service import Scheduler
from tests.support.project import REPORT_DATE, wait_until

REDIRECT = {"redirect_to": "qa@dev.test"}
ALLOW_DOMAINS = {"allow_domains": ["dev.test"]}
PRODUCTION = {"redirect_to": None, "allow_domains": None}
with_each_test_setting = pytest.mark.parametrize("test_setting", [REDIRECT, ALLOW_DOMAINS], ids=str)


def freeze_staging_rows(project, test_setting):
    project.configure(mail=test_setting)
    project.add_sellers(2)
    project.execute_sql("UPDATE shipments SET item = 'staging'")
    project.replay_period()


def switch_to_production(project):
    project.configure(mail=PRODUCTION)
    project.execute_sql("UPDATE shipments SET item = 'production'")


def get_texts(project, address="s1@acme.test"):
    return [mail.text for mail in project.relay.get_mails_to(address)]


def get_messages(project):
    return [finding["message"] for finding in project.run_cli_json("health")["findings"]]


def erase_restrictions(project):
    """Make the ledger look as if it had been upgraded from format 1."""
    with project.open_context() as context:
        context.ledger.write(lambda transaction: transaction.execute(update(identity).values(restriction=None)))
        context.ledger.write(lambda transaction: transaction.execute(update(runs).values(restriction=0)))


@with_each_test_setting
def test_staging_is_refused_by_production_ledger_and_takes_no_queued_mail(project, test_setting):
    project.add_sellers(2)
    project.replay_period()
    project.configure(mail=test_setting)
    for arguments in (
        ("run", "--once"),
        ("replay", "shipments", "--period", "2025-11-04", "--yes"),
        ("prune", "--yes"),
    ):
        result = project.run_cli(*arguments)
        assert result.exit_code == 2
        assert "has been used without it" in result.stderr
    assert "has been used without it" in " ".join(project.run_cli("check", "--no-relay").stdout.split())

    project.configure(mail=PRODUCTION)
    project.run_worker_once()
    assert project.relay.recipients == {"s1@acme.test": 1, "s2@acme.test": 1}


def test_staging_processes_that_started_first_stop_once_production_uses_the_ledger(project):
    project.add_sellers(1)
    project.configure(mail=REDIRECT)
    with project.open_context() as staging:
        scheduler = Scheduler(staging.project, staging.ledger, staging.sources)
        scheduler.run_once()
        project.configure(mail=PRODUCTION)
        project.replay_period()
        for run_once in (scheduler.run_once, Worker(staging.project, staging.ledger, "staging").run_once):
            with pytest.raises(LedgerError, match="has been used without it"):
                run_once()
    assert project.get_state_counts() == {"queued": 1}


@pytest.mark.slow
def test_running_staging_worker_claims_nothing_that_production_queues(postgres_project):
    postgres_project.add_sellers(1)
    worker = postgres_project.spawn_cli("run", "--role", "worker", REPORTFAN_MAIL__REDIRECT_TO="qa@dev.test")
    wait_until(lambda: postgres_project.run_cli_json("health")["workers"])
    postgres_project.replay_period()
    assert worker.wait(30) == 2
    postgres_project.run_worker_once()
    assert postgres_project.relay.recipients == {"s1@acme.test": 1}


@with_each_test_setting
@pytest.mark.parametrize("has_staging_sent", [True, False])
def test_production_reads_a_period_again_that_staging_froze(project, test_setting, has_staging_sent):
    freeze_staging_rows(project, test_setting)
    if has_staging_sent:
        project.run_worker_once()
    switch_to_production(project)
    project.run_once()
    assert get_texts(project) == []
    [message] = get_messages(project)
    assert "frozen under a test setting" in message
    assert "`reportfan replay`" in message

    assert project.replay_period()["newly_queued"] == 2
    assert project.replay_period()["newly_queued"] == 0
    project.run_worker_once()
    assert get_texts(project) == ["Hello Seller 1: [production]"]
    assert (project.get_state_counts(), get_messages(project)) == ({"sent": 2}, [])


@pytest.mark.slow
def test_run_that_mailed_an_allowed_domain_is_kept_and_revised(project):
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 3, 'qa@dev.test', 'QA')")
    project.add_shipments(("acme", 3, "", f"{REPORT_DATE} 12:00:00"))
    freeze_staging_rows(project, ALLOW_DOMAINS)
    project.run_worker_once()
    switch_to_production(project)
    assert project.replay_period("--cancelled")["newly_queued"] == 0
    key = project.lookup_delivery("3", "--period", REPORT_DATE)["key"]
    assert "test setting" in project.run_cli("resend", key, "--yes").stderr
    assert "`reportfan revise`" in get_messages(project)[0]

    project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")
    project.run_worker_once()
    assert (get_texts(project), get_messages(project)) == (["Hello Seller 1: [production]"], [])


@with_each_test_setting
def test_upgraded_ledger_that_has_mailed_subscribers_refuses_staging(sqlite_project, test_setting):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    erase_restrictions(sqlite_project)
    sqlite_project.configure(mail=test_setting)
    assert "has been used without it" in sqlite_project.run_cli("run", "--once").stderr


def test_mail_that_was_redirected_before_an_upgrade_is_not_replayed(sqlite_project):
    freeze_staging_rows(sqlite_project, REDIRECT)
    sqlite_project.run_worker_once()
    erase_restrictions(sqlite_project)
    sqlite_project.configure(mail=PRODUCTION)
    summary = sqlite_project.replay_period()
    assert summary["newly_queued"] == 0
    assert "`reportfan revise`" in summary["runs"][0]["notes"][0]
    assert sqlite_project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")["newly_queued"] == 2
