"""Jumps of the clock, in both directions."""

import time
from datetime import timedelta
from threading import Event

import pytest

from ledger.maintenance.transfer import count_table_rows
from operations.maintenance.retention import apply_pruning, plan_pruning
from scheduler import timers
from tests.operations.events.helpers import build_shipment_event, configure_event_report, emit_to_project
from tests.support.project import wait_until
from tests.support.schedules import DAYS, list_finding_kinds, list_mailed_periods, list_open_findings


def run_day(project, day_index, seller_ids=(1,)):
    """Add the rows of one day, and run at the send time of the next morning."""
    day = DAYS[day_index]
    project.add_shipments(*(("acme", seller_id, f"item-{day}", f"{day} 18:00:00") for seller_id in seller_ids))
    project.run_once(f"{DAYS[day_index + 1]}T07:05")


def prune_and_count_chunks(project, now):
    with project.open_context(now) as context:
        apply_pruning(context, plan_pruning(context))
        return context.ledger.read(count_table_rows)["row_chunks"]


@pytest.mark.parametrize("wrong_time", ["2025-11-08T12:00", "2026-11-03T12:00"])
@pytest.mark.parametrize("has_pass_before_period_ends", [True, False])
@pytest.mark.slow
def test_periods_read_by_a_clock_that_was_ahead_are_sent_when_due(project, wrong_time, has_pass_before_period_ends):
    project.add_sellers(1, days=())
    project.run_once("2025-11-03T12:00")
    project.run_once(wrong_time)
    assert list_finding_kinds(project, "2025-11-03T12:05") == ["clock"]
    if has_pass_before_period_ends:
        project.run_once("2025-11-03T12:10")
    for day_index in range(3):
        run_day(project, day_index)
    assert list_mailed_periods(project) == DAYS[:3]
    assert [mail.text for mail in project.relay.mails] == [f"Hello Seller 1: [item-{day}]" for day in DAYS[:3]]


@pytest.mark.slow
def test_reread_mails_only_those_who_got_nothing_and_names_the_correction(project):
    project.add_sellers(2, days=())
    project.add_shipments(("acme", 1, "early", f"{DAYS[0]} 01:00:00"))
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-04T12:00")
    project.run_once("2025-11-03T12:05")
    run_day(project, 0, seller_ids=(1, 2))
    assert dict(project.relay.recipients) == {"s1@acme.test": 1, "s2@acme.test": 1}
    [finding] = list_open_findings(project, "2025-11-04T13:00")
    assert (finding.kind, finding.period, finding.tenants) == ("read_early", DAYS[0], {"acme": 1})
    assert project.replay_period()["to_send"] == 0

    assert project.run_cli_json("revise", "shipments", "--period", DAYS[0], "--yes")["to_send"] == 1
    project.run_worker_once()
    assert f"[early] [item-{DAYS[0]}]" in project.relay.get_mails_to("s1@acme.test")[-1].text
    assert "read_early" not in list_finding_kinds(project, None)


@pytest.mark.slow
def test_clock_that_is_briefly_behind_causes_no_mail(project):
    project.add_sellers(1, days=())
    project.run_once("2025-11-03T12:00")
    for day_index in range(3):
        run_day(project, day_index, seller_ids=(1, 2))
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 2, 's2@acme.test', 'Seller 2')")
    for now in ("2024-11-06T08:00", "2025-11-06T09:00", "2024-11-06T08:00"):
        project.run_once(now)
    assert list_finding_kinds(project, "2024-11-06T08:01") == ["clock"]
    run_day(project, 3, seller_ids=(1, 2))
    assert (list_mailed_periods(project), list_mailed_periods(project, "s2@acme.test")) == (DAYS[:4], [DAYS[3]])
    assert list_finding_kinds(project, "2025-11-07T12:00") == []


@pytest.mark.slow
def test_clock_that_is_ahead_and_later_behind_sends_each_period_once(sqlite_project):
    sqlite_project.add_sellers(1, days=["2025-11-01"])
    for now in ("2025-11-03T12:00", "2026-11-03T12:00", "2025-11-03T12:05"):
        sqlite_project.run_once(now)
    run_day(sqlite_project, 0)
    sqlite_project.run_once("2025-10-20T12:00")
    run_day(sqlite_project, 1)
    assert list_mailed_periods(sqlite_project) == DAYS[:2]
    assert list_finding_kinds(sqlite_project, "2025-11-05T12:00") == ["clock"]


def test_report_first_seen_by_a_clock_that_was_ahead_starts_now(sqlite_project):
    sqlite_project.add_sellers(1, days=())
    sqlite_project.run_once("2026-11-03T12:00")
    sqlite_project.run_once("2025-11-03T12:00")
    run_day(sqlite_project, 0)
    assert list_mailed_periods(sqlite_project) == DAYS[:1]


def test_retry_that_was_scheduled_in_the_future_is_brought_forward(project):
    project.add_sellers(1)
    project.run_once("2025-11-03T12:00")
    project.relay.on_rcpt = lambda _: "450 4.2.0 Busy"
    project.run_scheduler_once("2025-11-04T07:05")
    project.run_once("2025-11-04T20:00")
    project.relay.on_rcpt = lambda _: None
    project.run_once("2025-11-04T07:10")
    assert list_mailed_periods(project) == DAYS[:1]


def test_event_emitted_while_the_clock_was_ahead_is_sent(project):
    project.add_sellers(1, days=())
    configure_event_report(project, delay="1h")
    project.run_once("2025-11-03T12:00")
    emit_to_project(project, build_shipment_event("a"), now="2025-11-03T22:00")
    project.run_once("2025-11-03T22:01")
    assert list_finding_kinds(project, "2025-11-03T12:02") == ["clock"]
    project.run_once("2025-11-03T12:03")
    assert len(project.relay.mails) == 1


def test_retention_trusts_a_jump_only_after_a_week(project):
    project.add_sellers(1, days=())
    project.run_once("2025-11-03T12:00")
    run_day(project, 0)
    assert prune_and_count_chunks(project, "2026-11-04T12:00") == 1
    project.configure_report(enabled=False)
    project.run_once("2026-11-04T12:00")
    assert prune_and_count_chunks(project, "2026-11-04T12:01") == 1
    project.run_once("2026-11-12T12:00")
    assert prune_and_count_chunks(project, "2026-11-12T12:01") == 0


def test_monthly_pass_prunes_one_pass_later(sqlite_project):
    sqlite_project.add_sellers(1, days=())
    sqlite_project.run_once("2025-11-03T12:00")
    run_day(sqlite_project, 0)
    sqlite_project.configure_report(enabled=False)
    chunk_counts = []
    for month in ("2025-12", "2026-01", "2026-02", "2026-03"):
        sqlite_project.run_once(f"{month}-05T12:00")
        chunk_counts.append(prune_and_count_chunks(sqlite_project, f"{month}-05T12:01"))
    assert chunk_counts == [1, 1, 1, 0]


def test_timers_fire_after_the_host_clock_goes_back(monkeypatch):
    fired = Event()
    periodic_timers = timers.PeriodicTimers()
    periodic_timers.add_job(fired.set, interval_seconds=timedelta(days=5).total_seconds(), name="job")
    periodic_timers.start()
    try:
        periodic_timers.follow_clock()
        assert not fired.is_set()
        monkeypatch.setattr(timers, "time", lambda: time.time() - 3600)
        periodic_timers.follow_clock()
        wait_until(fired.is_set)
    finally:
        periodic_timers.stop()


def configure_late_rows(project):
    project.configure_report(data={"shipments": {"id": "item"}})
    loops = (
        f"{{% for row in {section}.shipments %}}[{{{{ row.item }}}}]{{% endfor %}}" for section in ("data", "late")
    )
    project.write_file("reports/shipments/body.txt", " late ".join(loops))
    project.add_sellers(1, days=())
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-04T12:00")  # the clock is ahead, and the first day is frozen without rows


def test_reread_omits_the_rows_that_a_later_period_sent_as_late(sqlite_project):
    configure_late_rows(sqlite_project)
    sqlite_project.add_shipments(("acme", 1, "first", f"{DAYS[0]} 12:01:00"))
    sqlite_project.run_once("2025-11-05T12:00")
    sqlite_project.run_once("2025-11-03T12:05")
    run_day(sqlite_project, 0)
    assert [mail.text.strip() for mail in sqlite_project.relay.mails] == ["late [first]", f"[item-{DAYS[0]}] late"]


def test_rows_of_a_period_that_awaits_its_reread_are_not_late(sqlite_project):
    configure_late_rows(sqlite_project)
    sqlite_project.run_once("2025-11-03T12:05")
    sqlite_project.add_shipments(("acme", 1, "first", f"{DAYS[0]} 18:00:00"))
    query = (sqlite_project.root / "reports/shipments/shipments.sql").read_text()
    sqlite_project.write_file("reports/shipments/shipments.sql", query.replace("FROM shipments", "FROM missing"))
    sqlite_project.run_once("2025-11-05T07:05")  # both days fail, and wait for a retry
    sqlite_project.write_file("reports/shipments/shipments.sql", query)
    assert sqlite_project.replay_period(period=DAYS[1])["to_send"] == 0

    sqlite_project.run_once("2025-11-05T08:00")
    assert [mail.text.strip() for mail in sqlite_project.relay.mails] == ["[first] late"]


def test_clock_that_is_behind_does_not_cancel_a_pending_reread(sqlite_project):
    sqlite_project.add_sellers(1, days=())
    for now in ("2025-11-03T12:00", "2025-11-04T12:00", "2025-11-03T12:05", "2025-10-29T12:00"):
        sqlite_project.run_once(now)
    run_day(sqlite_project, 0)
    assert list_mailed_periods(sqlite_project) == DAYS[:1]


def test_correcting_a_clock_that_was_behind_keeps_the_period_that_an_absent_tenant_is_owed(sqlite_project):
    sqlite_project.add_sellers(1, days=DAYS[:1])
    sqlite_project.run_once("2025-11-03T12:00")
    sqlite_project.set_tenants(bolt="UTC")
    sqlite_project.run_once("2025-12-13T12:00")  # the clock is ahead when the new id is first seen
    sqlite_project.run_once("2025-11-03T12:05")
    sqlite_project.run_cli_json("rename", "tenant", "acme", "bolt", "--yes")
    sqlite_project.set_tenants(cork="UTC")
    for now in ("2025-11-04T07:05", "2025-10-30T07:10", "2025-11-04T07:15"):
        sqlite_project.run_once(now)
    sqlite_project.set_tenants(bolt="UTC")
    sqlite_project.run_once("2025-11-04T07:20")
    assert [run["period"] for run in sqlite_project.list_runs() if run["tenant"] == "bolt"] == DAYS[:1]


@pytest.mark.parametrize("wrong_time", ["2025-11-05T12:00", "2025-11-14T12:00"], ids=["failed", "missed"])
def test_run_that_only_a_wrong_clock_stopped_is_not_reported_before_it_is_due(sqlite_project, wrong_time):
    sqlite_project.execute_sql("DROP TABLE shipments")
    for now in ("2025-11-03T12:00", wrong_time, "2025-11-03T12:05"):
        sqlite_project.run_once(now)
    assert list_finding_kinds(sqlite_project, "2025-11-04T03:00") == ["clock"]


def test_revise_resolves_an_early_read_even_if_nobody_lacks_a_row(sqlite_project):
    sqlite_project.add_sellers(1)
    for now in ("2025-11-03T12:00", "2025-11-04T12:00", "2025-11-03T12:05"):
        sqlite_project.run_once(now)
    template = (sqlite_project.root / "reports/shipments/body.txt").read_text()
    sqlite_project.write_file("reports/shipments/body.txt", f"Temporary notice. {template}")
    sqlite_project.run_once("2025-11-04T07:05")
    sqlite_project.write_file("reports/shipments/body.txt", template)
    assert list_finding_kinds(sqlite_project, "2025-11-04T13:00") == ["read_early"]

    assert sqlite_project.run_cli_json("revise", "shipments", "--period", DAYS[0], "--yes")["to_send"] == 0
    assert "read_early" not in list_finding_kinds(sqlite_project, None)


def test_rename_does_not_report_a_run_that_only_a_wrong_clock_failed(sqlite_project):
    sqlite_project.execute_sql("DROP TABLE shipments")
    for now in ("2025-11-03T12:00", "2025-11-05T12:00", "2025-11-03T12:05"):
        sqlite_project.run_once(now)
    sqlite_project.set_tenants(bolt="UTC")
    sqlite_project.run_cli_json("rename", "tenant", "acme", "bolt", "--yes")
    assert list_finding_kinds(sqlite_project, "2025-11-04T03:00") == ["clock"]


def test_tenant_that_is_renamed_while_the_clock_is_a_year_behind_repeats_no_period(sqlite_project):
    sqlite_project.add_sellers(1, days=())
    sqlite_project.run_once("2025-11-03T12:00")
    run_day(sqlite_project, 0)
    sqlite_project.run_once("2024-11-04T08:00")
    sqlite_project.set_tenants(bolt="UTC")
    for table_name in ("sellers", "shipments"):
        sqlite_project.execute_sql(f"UPDATE {table_name} SET tenant = 'bolt'")
    for now in ("2024-11-04T08:05", "2025-11-04T08:10"):
        sqlite_project.run_once(now)
    assert list_mailed_periods(sqlite_project) == DAYS[:1]
    assert "renamed" in list_finding_kinds(sqlite_project, "2025-11-04T08:15")
