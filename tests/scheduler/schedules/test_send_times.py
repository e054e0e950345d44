"""Mail that waits for its subscriber's local hour."""

from sqlalchemy import select

from ledger import tables
from ledger.maintenance.recovery import select_possibly_sent_runs
from ledger.runs.store import fetch_runs
from operations.lookup.search import look_up_delivery_statuses
from operations.queries.period_status import PeriodStatus, derive_period_status, load_period_facts
from scheduler.periods.selection import parse_selection
from tests.scheduler.schedules.helpers import list_labels, look_up_answers, replay_at, revise_at, set_up_sellers
from tests.support.project import parse_utc
from tests.support.schedules import list_finding_kinds, unsubscribe_seller


def freeze_first_period(project, *choices):
    set_up_sellers(project, *choices)
    project.run_scheduler_once("2025-11-03 12:00")
    project.run_once("2025-11-04 07:05")


def list_mailed_sellers(project):
    return sorted(int(mail.recipients[0][1]) for mail in project.relay.mails)


def test_each_mail_goes_at_its_local_hour_with_the_data_that_was_frozen(project):
    freeze_first_period(project, {"at": "06:00"}, {}, {"timezone": "Asia/Tokyo"}, {"at": "18:00"}, {"at": "18:00"})
    project.execute_sql("DELETE FROM shipments")
    for now, expected_sellers in [
        ("2025-11-04 17:59", [2]),
        ("2025-11-04 18:00", [2, 4, 5]),
        ("2025-11-04 22:00", [2, 3, 4, 5]),
        ("2025-11-05 06:00", [1, 2, 3, 4, 5]),
    ]:
        project.run_worker_once(now)
        assert list_mailed_sellers(project) == expected_sellers
    assert all("[2025-11-03]" in mail.text for mail in project.relay.mails)
    with project.open_context("2025-11-05 06:30") as context:
        ledger = context.ledger
        [facts] = ledger.read(load_period_facts, context.project, ledger.read(fetch_runs)).values()
        assert derive_period_status(facts, ledger.get_current_time()) is PeriodStatus.DONE
        assert ledger.read(lambda transaction: transaction.execute(select(tables.send_times)).all()) == []


def test_deadline_counts_from_the_send_time(project):
    freeze_first_period(project, {}, {"at": "12:00"}, {"at": "23:00"})
    assert "overdue" not in list_finding_kinds(project, "2025-11-04 13:59")
    assert "overdue" in list_finding_kinds(project, "2025-11-04 14:01")
    project.run_worker_once("2025-11-04 14:02")
    assert "overdue" not in list_finding_kinds(project, "2025-11-04 22:00")


def test_waiting_mail_is_no_finding(sqlite_project):
    freeze_first_period(sqlite_project, {"at": "23:00"})
    sqlite_project.run_scheduler_once("2025-11-04 22:00")
    assert list_finding_kinds(sqlite_project, "2025-11-04 22:00") == []


def test_mail_that_is_being_retried_is_overdue_while_other_mail_waits(sqlite_project):
    freeze_first_period(sqlite_project, {"at": "12:00"}, {"at": "23:00"})
    sqlite_project.relay.on_rcpt = lambda _address: "450 4.2.0 Greylisted"
    sqlite_project.run_worker_once("2025-11-04 14:00")
    assert "overdue" in list_finding_kinds(sqlite_project, "2025-11-04 14:01")


def test_lookup_says_when_the_mail_will_go(sqlite_project):
    freeze_first_period(sqlite_project, {"at": "20:00", "timezone": "Asia/Tokyo"})
    answer = look_up_answers(sqlite_project, "2025-11-04 08:00", 1)["2025-11-03"]
    assert answer.endswith("is ready, and will be sent to s1@acme.test on 4 November 2025 at 20:00 (Asia/Tokyo).")
    answer = look_up_answers(sqlite_project, "2025-11-04 08:00", 1, "2025-11-04")["2025-11-04"]
    assert "goes out to s1@acme.test on 5 November 2025 at 20:00 (Asia/Tokyo)" in answer


def test_unsubscribe_stops_a_waiting_mail_and_lookup_says_so(sqlite_project):
    freeze_first_period(sqlite_project, {"at": "18:00"})
    unsubscribe_seller(sqlite_project, 1)
    answer = look_up_answers(sqlite_project, "2025-11-04 08:00", 1)["2025-11-03"]
    assert answer.endswith("will not be sent to s1@acme.test, because the recipient has unsubscribed.")
    sqlite_project.run_worker_once("2025-11-04 18:00")
    assert sqlite_project.get_state_counts() == {"skipped": 1}


def test_invalid_choice_gets_the_default_and_is_reported(sqlite_project):
    freeze_first_period(sqlite_project, {"at": "25:00"}, {"timezone": "Europe/Pariss"})
    assert list_mailed_sellers(sqlite_project) == [1, 2]
    [run] = sqlite_project.list_runs()
    assert "has no usable `at`, so the default applies, in 1 of its rows ('25:00'" in run["reason"]
    assert "did you mean Europe/Paris" in run["reason"]
    assert "no usable `at`" in sqlite_project.run_cli("check").stdout


def test_replay_goes_at_once(sqlite_project):
    set_up_sellers(sqlite_project, {"at": "23:00"})
    replay_at(sqlite_project, "2025-11-04 08:00", "2025-11-03")
    sqlite_project.run_worker_once("2025-11-04 08:01")
    assert list_labels(sqlite_project, 1) == ["2025-11-03"]


def test_revision_of_waiting_mail_keeps_its_hour(sqlite_project):
    freeze_first_period(sqlite_project, {}, {"at": "18:00"})
    sqlite_project.execute_sql("UPDATE shipments SET item = 'fixed'")
    assert revise_at(sqlite_project, "2025-11-04 09:00", "2025-11-03").newly_queued == 2
    sqlite_project.run_worker_once("2025-11-04 09:01")
    assert list_mailed_sellers(sqlite_project) == [1, 1]
    sqlite_project.run_worker_once("2025-11-04 18:01")
    [mail] = sqlite_project.relay.get_mails_to("s2@acme.test")
    assert "[fixed]" in mail.text


def test_clock_that_goes_back_does_not_release_waiting_mail(sqlite_project):
    freeze_first_period(sqlite_project, {"at": "18:00"})
    sqlite_project.run_once("2025-11-04 09:00")
    sqlite_project.run_once("2025-11-04 08:50")
    assert list_mailed_sellers(sqlite_project) == []


def test_recovery_counts_waiting_mail_as_possibly_sent_because_a_replay_can_release_it(project):
    freeze_first_period(project, {"at": "12:00"}, {"at": "18:00"}, {"at": "23:00"})
    with project.open_context("2025-11-04 13:00") as context:
        [(_, delivery_count)] = context.ledger.read(select_possibly_sent_runs, parse_utc("2025-11-04 12:30"))
    assert delivery_count == 3


def test_further_addresses_wait_with_their_subscriber(sqlite_project):
    set_up_sellers(sqlite_project, {"at": "18:00"}, {}, {"at": "20:00"})
    sqlite_project.execute_sql("UPDATE sellers SET email = email || ', t' || id || '@acme.test'")
    sqlite_project.run_scheduler_once("2025-11-03 12:00")
    sqlite_project.run_once("2025-11-04 18:00")
    assert list_mailed_sellers(sqlite_project) == [1, 1, 2, 2]


def test_replay_names_and_releases_waiting_mail(project):
    freeze_first_period(project, {}, {"at": "18:00"}, {"at": "18:00"}, {"at": "18:00"}, {"at": "23:00"})
    unsubscribe_seller(project, 3)
    summary = replay_at(project, "2025-11-04 08:00", "2025-11-03")
    assert (summary.to_send, summary.newly_queued, summary.queued, summary.already_sent) == (3, 3, 1, 1)
    assert summary.runs[0].notes == ("3 mails are waiting for their subscribers' hours, and will be sent at once.",)
    assert replay_at(project, "2025-11-04 08:01", "2025-11-03").to_send == 0
    for now in ("2025-11-04 08:02", "2025-11-04 23:01"):
        project.run_worker_once(now)
        assert list_mailed_sellers(project) == [1, 2, 4, 5]
    assert project.get_state_counts() == {"sent": 4, "skipped": 1}


def test_replay_for_one_subscriber_releases_only_their_mail(project):
    freeze_first_period(project, *[{"at": "18:00"}] * 3)
    assert replay_at(project, "2025-11-04 08:00", "2025-11-03", "2").newly_queued == 1
    project.run_worker_once("2025-11-04 17:59")
    assert list_mailed_sellers(project) == [2]
    assert "at 18:00 (UTC)" in look_up_answers(project, "2025-11-04 17:59", 3)["2025-11-03"]
    project.run_worker_once("2025-11-04 18:00")
    assert list_mailed_sellers(project) == [1, 2, 3]


def test_correction_of_released_mail_does_not_wait(sqlite_project):
    freeze_first_period(sqlite_project, {"at": "18:00"})
    replay_at(sqlite_project, "2025-11-04 08:00", "2025-11-03")
    sqlite_project.run_worker_once("2025-11-04 08:01")
    sqlite_project.execute_sql("UPDATE shipments SET item = 'fixed'")
    revise_at(sqlite_project, "2025-11-04 09:00", "2025-11-03")
    sqlite_project.run_worker_once("2025-11-04 09:01")
    assert list_mailed_sellers(sqlite_project) == [1, 1]


def test_others_keep_their_hours_after_a_replay_for_one_subscriber(project):
    set_up_sellers(project, {"at": "23:00"}, {}, {"at": "18:00"}, {"at": "18:00"}, {"timezone": "Asia/Tokyo"})
    project.run_scheduler_once("2025-11-03 12:00")
    replay_at(project, "2025-11-04 03:00", "2025-11-03", "1")
    project.run_worker_once("2025-11-04 03:01")
    project.run_once("2025-11-04 07:05")
    assert "at 07:00 (Asia/Tokyo)" in look_up_answers(project, "2025-11-04 08:00", 5)["2025-11-03"]
    assert "overdue" not in list_finding_kinds(project, "2025-11-04 17:00")
    for now, expected_sellers in [("17:59", [1, 2]), ("18:00", [1, 2, 3, 4]), ("22:00", [1, 2, 3, 4, 5])]:
        project.run_worker_once(f"2025-11-04 {now}")
        assert list_mailed_sellers(project) == expected_sellers


def test_unsubscribe_stops_a_waiting_webhook_but_not_a_waiting_file(sqlite_project, tmp_path):
    webhook = {"url": f"http://127.0.0.1:{sqlite_project.relay.port}/reports", "secret": "whsec_" + "A" * 32}
    sqlite_project.configure(destinations={"archive": {"url": tmp_path.as_uri()}, "billing": webhook})
    set_up_sellers(sqlite_project, {"at": "18:00"}, deliver_to=["mail", "archive", "billing"])
    for now in ("2025-11-03 12:00", "2025-11-04 07:05"):
        sqlite_project.run_scheduler_once(now)
    unsubscribe_seller(sqlite_project, 1)
    with sqlite_project.open_context("2025-11-04 08:00") as context:
        statuses = look_up_delivery_statuses(context, "1", selection=parse_selection("2025-11-03")).statuses
    answers = [status.answer for status in statuses]
    assert any("will not be sent to the destination “billing”" in answer for answer in answers), answers
    assert any("will be sent to the destination “archive”" in answer for answer in answers), answers
    assert replay_at(sqlite_project, "2025-11-04 08:00", "2025-11-03").to_send == 1
