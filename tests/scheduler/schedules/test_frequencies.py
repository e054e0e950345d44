"""Several frequencies under one report id. 2025-11-03 is the Monday of 2025-W45."""

import random
from collections import Counter
from datetime import timedelta

import pytest
from sqlalchemy import select

from ledger import tables
from ledger.admin.audit_log import Actor
from ledger.models import ChoiceSetting, IdKind
from ledger.subscribers.choices import StoredChoice, upsert_choices
from operations.maintenance.rename import apply_rename, plan_rename
from operations.maintenance.retention import apply_pruning, plan_pruning
from operations.monitoring.reconciliation import reconcile_calendar
from operations.replay.apply import apply_replay
from operations.replay.plan import plan_replay
from scheduler.expansion import frequencies
from scheduler.periods.selection import parse_selection
from tests.scheduler.schedules.helpers import (
    FREQUENCIES,
    list_days,
    list_labels,
    list_reported_items,
    look_up_answers,
    replay_at,
    revise_at,
    run_mornings,
    set_choice,
    set_up_sellers,
)
from tests.support.project import parse_utc
from tests.support.schedules import list_finding_kinds, move_path

WEEK = list_days("2025-11-03", 7)
DAILY, WEEKLY = {"every": "day"}, {"every": "week"}


def start_report(project, *choices, every=("day", "week"), **settings):
    set_up_sellers(project, *choices, every=every if isinstance(every, str) else list(every), **settings)
    project.run_scheduler_once("2025-11-03 12:00")


def list_span_subscribers(project):
    with project.open_context() as context:
        query = select(tables.frequency_spans.c.subscriber).distinct()
        return sorted(context.ledger.read(lambda transaction: transaction.execute(query).scalars().all()))


def test_each_subscriber_gets_only_their_frequency(project):
    start_report(project, {}, WEEKLY, {"every": "sometimes"})
    run_mornings(project, "2025-11-10")
    assert [list_labels(project, seller_id) for seller_id in (1, 2, 3)] == [WEEK, ["2025-W45"], WEEK]
    assert list_reported_items(project, 2) == WEEK
    assert list_finding_kinds(project, "2025-11-10 07:06") == []


def test_frequency_that_nobody_has_chosen_is_not_read_and_is_no_finding(sqlite_project):
    sqlite_project.write_file("reports/shipments/ready.sql", "SELECT count(*) FROM shipments WHERE :tenant > ''")
    start_report(sqlite_project, WEEKLY, every=("week", "day"), ready="ready.sql", hold_if_change="10%")
    run_mornings(sqlite_project, "2025-11-10")
    sqlite_project.execute_sql("DROP TABLE shipments")
    run_mornings(sqlite_project, "2025-11-11")
    assert {run["state"] for run in sqlite_project.list_runs()} == {"done"}
    assert list_finding_kinds(sqlite_project, "2025-11-11 07:06") == []
    assert list_labels(sqlite_project, 1) == ["2025-W45"]


def test_switch_to_a_longer_period_stops_the_shorter_one_at_once(sqlite_project):
    start_report(sqlite_project, DAILY)
    run_mornings(sqlite_project, "2025-11-04")
    set_choice(sqlite_project, 1, every="week")
    run_mornings(sqlite_project, "2025-11-10")
    assert list_labels(sqlite_project, 1) == ["2025-11-03", "2025-W45"]


def test_switch_to_a_shorter_period_still_gets_the_longer_one_that_has_begun(project):
    start_report(project, WEEKLY)
    run_mornings(project, "2025-11-08")
    set_choice(project, 1, every="day")
    run_mornings(project, "2025-11-10")
    run_mornings(project, "2025-11-17")
    assert list_labels(project, 1) == [*list_days("2025-11-08", 9), "2025-W45"]


@pytest.mark.slow
def test_new_subscriber_gets_nothing_of_the_default_frequency(sqlite_project):
    start_report(sqlite_project, {}, DAILY, every=("week", "day"))
    sqlite_project.execute_sql("UPDATE sellers SET tenant = 'later' WHERE id = 2")
    run_mornings(sqlite_project, "2025-11-08")
    sqlite_project.execute_sql("UPDATE sellers SET tenant = 'acme'")
    run_mornings(sqlite_project, "2025-11-10")
    assert list_labels(sqlite_project, 2) == WEEK[5:]


@pytest.mark.parametrize(
    ("old_every", "new_every", "choice", "expected_labels"),
    [
        ("day", ["day", "week"], {}, [*WEEK, "2025-11-10"]),
        ("day", ["week", "day"], {}, [*WEEK[:5], "2025-W45"]),
        ("week", ["week", "day"], DAILY, [*WEEK[5:], "2025-11-10", "2025-W45"]),
        ("week", ["day", "month"], {}, [*WEEK[5:], "2025-11-10", "2025-W45"]),
        (["day", "week"], "day", WEEKLY, [*WEEK[5:], "2025-11-10", "2025-W45"]),
        (["day", "week"], "week", {}, [*WEEK[:5], "2025-W45"]),
        (["week", "day"], ["day", "week"], {}, [*WEEK[5:], "2025-11-10", "2025-W45"]),
    ],
    ids=str,
)
@pytest.mark.slow
def test_change_of_the_offered_frequencies_neither_repeats_nor_omits(
    sqlite_project, old_every, new_every, choice, expected_labels
):
    start_report(sqlite_project, choice, every=old_every)
    run_mornings(sqlite_project, "2025-11-08")
    sqlite_project.configure_report(every=new_every)
    sqlite_project.run_once("2025-11-08 12:00")
    run_mornings(sqlite_project, "2025-11-11")
    assert list_labels(sqlite_project, 1) == expected_labels
    assert list_finding_kinds(sqlite_project, "2025-11-11 07:06") == []


@pytest.mark.slow
def test_removed_frequency_ends_after_its_current_period(project):
    start_report(project, WEEKLY, every="day")
    for every in (["day", "week"], "day"):
        project.configure_report(every=every)
        project.run_once("2025-11-05 12:00")
    run_mornings(project, "2025-11-11")
    run_mornings(project, "2025-11-17")
    assert [run["period"] for run in project.list_runs() if "W" in run["period"]] == ["2025-W45"]
    assert list_finding_kinds(project, "2025-11-17 07:06") == []


@pytest.mark.slow
def test_label_that_an_earlier_calendar_used_merges_into_the_next_period(sqlite_project):
    start_report(sqlite_project, DAILY, every="day")
    sqlite_project.configure_report(every="hour", at=None, per_subscriber=None)
    sqlite_project.run_once("2025-11-03 12:30")
    sqlite_project.configure_report(every=["hour", "week"])
    sqlite_project.run_once("2025-11-03 12:40")
    sqlite_project.configure_report(every=None, cron="0 * * * *")
    sqlite_project.run_once("2025-11-03 12:50")
    sqlite_project.run_once("2025-11-03 15:05")
    labels = [run["period"] for run in sqlite_project.list_runs()]
    assert len(labels) == len(set(labels))
    assert "2025-11-03T14:00+00:00" in labels
    assert set(list_reported_items(sqlite_project, 1)) == {"2025-11-03"}


@pytest.mark.slow
def test_plan_is_not_applied_if_a_subscriber_has_since_switched_to_its_frequency(sqlite_project):
    start_report(sqlite_project, DAILY, WEEKLY, on={"week": "wed"})
    run_mornings(sqlite_project, "2025-11-09")
    selection = parse_selection("2025-W45")
    with (
        sqlite_project.open_context("2025-11-10 06:00") as context,
        plan_replay(context, "shipments", selection) as plan,
    ):
        set_choice(sqlite_project, 1, every="week")
        run_mornings(sqlite_project, "2025-11-10")
        assert apply_replay(context, plan, Actor("test")).newly_queued == 0
    run_mornings(sqlite_project, "2025-11-12")
    assert list_labels(sqlite_project, 1) == [*WEEK[:6], "2025-W45"]


def test_health_reports_a_period_of_any_frequency_that_has_no_run(sqlite_project):
    start_report(sqlite_project, WEEKLY, on={"week": "wed"})
    run_mornings(sqlite_project, "2025-11-11")
    with sqlite_project.open_context("2025-11-12 10:00") as context:
        owed_periods = context.ledger.read(reconcile_calendar, context.project, []).owed_periods
    assert sorted(owed.period for owed in owed_periods) == ["2025-11-11", "2025-W45"]


@pytest.mark.parametrize(
    ("selection", "expected_labels"),
    [
        ("2025-11-03", ["2025-11-03"]),
        ("2025-W45", ["2025-W45"]),
        ("2025-W45..2025-W46", ["2025-W45", "2025-W46"]),
        ("2025-11-03..2025-11-04", ["2025-11-03", "2025-11-04", "2025-W45"]),
    ],
)
def test_label_selects_its_own_frequency_and_a_range_of_dates_all(sqlite_project, selection, expected_labels):
    set_up_sellers(sqlite_project, DAILY, WEEKLY, every=FREQUENCIES)
    assert sqlite_project.replay_period(period=selection)["newly_queued"] == len(expected_labels)
    assert sqlite_project.replay_period(period="2025-11-03..2025-11-16")["newly_queued"] == 16 - len(expected_labels)
    assert sorted(run["period"] for run in sqlite_project.list_runs("--period", selection)) == expected_labels


def test_periods_and_preview_know_every_frequency(sqlite_project):
    set_up_sellers(sqlite_project, DAILY, WEEKLY, every=FREQUENCIES)
    periods = sqlite_project.run_cli_json("periods", "shipments", "--from", "2025-12-01", "--to", "2025-12-01")
    assert [period["period"] for period in periods] == ["2025-12-01", "2025-W49", "2025-12"]

    def preview(*arguments):
        return sqlite_project.run_cli_json("preview", "shipments", "--out", sqlite_project.root / "out", *arguments)

    assert "-W" in preview("--subscriber", "2")["period"]
    assert preview("--period", "2025-W45")["subscriber"] == "2"
    assert "has the frequency `day`" in " ".join(preview("--period", "2025-W45", "--subscriber", "1")["notes"])
    [result] = sqlite_project.run_cli_json("preview", "shipments", "--all", "--period", "2025-W45")
    assert result["audience"] == 1


@pytest.mark.slow
def test_revision_corrects_those_who_got_the_period_whatever_they_have_now(project):
    start_report(project, DAILY, WEEKLY)
    run_mornings(project, "2025-11-04")
    set_choice(project, 1, every="week")
    set_choice(project, 2, every="day")
    run_mornings(project, "2025-11-05")
    project.execute_sql("UPDATE shipments SET item = 'fixed'")
    assert revise_at(project, "2025-11-05 09:00", "2025-11-03").newly_queued == 1
    project.run_worker_once("2025-11-05 09:01")
    assert list_reported_items(project, 1) == ["2025-11-03", "fixed"]


@pytest.mark.slow
def test_replay_of_a_missed_period_includes_those_who_have_switched_since(sqlite_project):
    start_report(sqlite_project, WEEKLY, DAILY, catch_up="1h")
    run_mornings(sqlite_project, "2025-11-09")
    sqlite_project.run_once("2025-11-10 12:00")
    set_choice(sqlite_project, 1, every="day")
    run_mornings(sqlite_project, "2025-11-11")
    assert replay_at(sqlite_project, "2025-11-11 09:00", "2025-W45").newly_queued == 1
    sqlite_project.run_worker_once("2025-11-11 09:01")
    assert list_labels(sqlite_project, 1) == ["2025-11-10", "2025-W45"]


@pytest.mark.slow
def test_each_frequency_reports_a_late_row_once(sqlite_project):
    sqlite_project.write_file(
        "reports/shipments/body.txt", "{% for row in late.shipments %} [{{ row.item }}]{% endfor %} ."
    )
    start_report(sqlite_project, DAILY, WEEKLY, data={"shipments": {"id": "item"}})
    run_mornings(sqlite_project, "2025-11-10")
    sqlite_project.add_shipments(*(("acme", seller_id, "late", "2025-11-09 13:00:00") for seller_id in (1, 2)))
    run_mornings(sqlite_project, "2025-11-17")
    assert [list_reported_items(sqlite_project, seller_id) for seller_id in (1, 2)] == [["late"], ["late"]]


@pytest.mark.slow
def test_late_row_is_reported_by_a_frequency_that_was_not_read_before(sqlite_project):
    sqlite_project.write_file(
        "reports/shipments/body.txt", "{% for row in late.shipments %} [{{ row.item }}]{% endfor %} ."
    )
    start_report(sqlite_project, DAILY, data={"shipments": {"id": "item"}})
    run_mornings(sqlite_project, "2025-11-10")
    set_choice(sqlite_project, 1, every="week")
    sqlite_project.add_shipments(("acme", 1, "late", "2025-11-09 13:00:00"))
    run_mornings(sqlite_project, "2025-11-17")
    assert list_reported_items(sqlite_project, 1) == ["late"]


def start_report_with_late_rows(project, *choices):
    project.write_file("reports/shipments/body.txt", "{% for row in late.shipments %} [{{ row.item }}]{% endfor %} .")
    start_report(project, *choices, data={"shipments": {"id": "item"}})
    run_mornings(project, "2025-11-10")


@pytest.mark.slow
@pytest.mark.parametrize("other_choice", [DAILY, WEEKLY], ids=str)
def test_subscriber_who_switches_gets_a_late_row_once(project, other_choice):
    start_report_with_late_rows(project, DAILY, other_choice, other_choice)
    set_choice(project, 2, every="day")
    project.add_shipments(*(("acme", seller_id, "late", "2025-11-09 13:00:00") for seller_id in (1, 2, 3)))
    run_mornings(project, "2025-11-11")
    for seller_id in (1, 2):
        set_choice(project, seller_id, every="week")
    run_mornings(project, "2025-11-17")
    assert "2025-W46" in list_labels(project, 1)
    assert [list_reported_items(project, seller_id) for seller_id in (1, 2, 3)] == [["late"]] * 3
    assert revise_at(project, "2025-11-17 09:00", "2025-W46").newly_queued == 0
    assert revise_at(project, "2025-11-17 09:00", "2025-11-10").newly_queued == 0


@pytest.mark.slow
def test_late_row_is_kept_for_a_subscriber_who_shares_an_owner_with_one_who_switched(sqlite_project):
    start_report_with_late_rows(sqlite_project, DAILY, WEEKLY)
    sqlite_project.write_file(
        "reports/shipments/subscribers.sql", "SELECT *, 1 AS owner FROM sellers WHERE :tenant > ''"
    )
    sqlite_project.add_shipments(("acme", 1, "late", "2025-11-09 13:00:00"))
    run_mornings(sqlite_project, "2025-11-11")
    set_choice(sqlite_project, 1, every="week")
    run_mornings(sqlite_project, "2025-11-17")
    assert list_reported_items(sqlite_project, 2) == ["late"]


@pytest.mark.slow
@pytest.mark.parametrize("is_interrupted", [False, True])
def test_many_switches_are_recorded_in_bounded_batches(project, monkeypatch, is_interrupted):
    batch_sizes, start_span = [], frequencies.start_frequency_span

    def record_batch(transaction, report, tenant, subscriber_ids, span):
        batch_sizes.append(len(subscriber_ids))
        if is_interrupted and len(batch_sizes) == 3:
            raise RuntimeError("The read is interrupted after its first batch.")
        start_span(transaction, report, tenant, subscriber_ids, span)

    monkeypatch.setattr(frequencies, "start_frequency_span", record_batch)
    monkeypatch.setattr(frequencies, "_MAX_PENDING_SPAN_COUNT", 2)
    monkeypatch.setattr("reports.snapshot.audience.schedules._BATCH_SIZE", 2)
    start_report(project, *[{}] * 7, every="week")
    project.configure_report(every=["day", "week"])
    for now in ("2025-11-08 12:00", "2025-11-09 07:05", "2025-11-09 08:05", "2025-11-10 07:05"):
        project.run_once(now)
    assert max(batch_sizes) == 2
    assert [list_labels(project, seller_id) for seller_id in range(1, 8)] == [[*WEEK[5:], "2025-W45"]] * 7


@pytest.mark.parametrize(
    ("settings", "period", "expected_frequency"),
    [
        ({"every": FREQUENCIES}, "2025-11-03", "day"),
        ({"every": ["day", "week"]}, "2025-W45", "week"),
        ({"every": "month"}, "2025-11", "month"),
        ({"every": "month", "anchor": "2025-11-02"}, "2025-11-02", "month"),
        ({"every": "2 weeks", "anchor": "2025-11-03"}, "2025-11-03", "2 weeks"),
        ({"every": "2 quarters"}, "2025-07-01", "2 quarters"),
        ({"every": "quarter", "fiscal_year_start": "april"}, "FY2025-26-Q3", "quarter"),
        ({"every": "year", "fiscal_year_start": "december"}, "FY2024-25", "year"),
        ({"every": "12 hours", "at": None, "per_subscriber": None}, "2025-11-03T12:00+00:00", "12 hours"),
    ],
    ids=str,
)
def test_templates_get_the_frequency_of_the_period(sqlite_project, settings, period, expected_frequency):
    set_up_sellers(sqlite_project, {"every": expected_frequency}, subject="{{ period.frequency }}", **settings)
    sqlite_project.replay_period(period=period)
    sqlite_project.run_worker_once()
    assert [mail.message["Subject"] for mail in sqlite_project.relay.mails] == [expected_frequency]


@pytest.mark.slow
def test_hold_compares_with_the_same_frequency_and_ignores_switches(sqlite_project):
    start_report(sqlite_project, DAILY, DAILY, WEEKLY, hold_if_change="30%")
    run_mornings(sqlite_project, "2025-11-09")
    set_choice(sqlite_project, 2, every="week")
    run_mornings(sqlite_project, "2025-11-10")
    assert {run["state"] for run in sqlite_project.list_runs()} == {"done"}
    sqlite_project.add_shipments(*(("acme", 3, index, "2025-11-15 13:00:00") for index in range(20)))
    run_mornings(sqlite_project, "2025-11-17")
    assert sorted(run["period"] for run in sqlite_project.list_runs() if run["state"] == "held") == [
        "2025-11-15",
        "2025-W46",
    ]


def test_rows_of_a_subscriber_with_another_frequency_are_no_near_miss(sqlite_project):
    start_report(sqlite_project, DAILY, WEEKLY)
    for table, column in (("sellers", "id"), ("shipments", "seller_id")):
        sqlite_project.execute_sql(f"UPDATE {table} SET {column} = iif({column} = 1, 'a', 'A')")
    run_mornings(sqlite_project, "2025-11-04")
    assert list_finding_kinds(sqlite_project, "2025-11-04 07:06") == []


def test_lookup_answers_for_the_subscribers_own_frequency(sqlite_project):
    start_report(sqlite_project, WEEKLY)
    run_mornings(sqlite_project, "2025-11-10")
    assert list(look_up_answers(sqlite_project, "2025-11-10 08:00", 1)) == ["2025-W45"]
    answers = look_up_answers(sqlite_project, "2025-11-10 08:00", 1, "2025-11-05")
    assert list(answers) == ["2025-W45", "2025-11-05"]
    assert answers["2025-11-05"].endswith("because that frequency was not chosen for the subscription.")
    set_choice(sqlite_project, 1, every="day")
    assert "will not be sent" in look_up_answers(sqlite_project, "2025-11-10 08:00", 1, "2025-W46")["2025-W46"]


def test_lookup_knows_the_frequency_of_a_subscriber_whom_only_a_replay_has_read(sqlite_project):
    start_report(sqlite_project, DAILY, WEEKLY)
    replay_at(sqlite_project, "2025-11-03 13:00", "2025-W44")
    assert list(look_up_answers(sqlite_project, "2025-11-03 14:00", 1)) == ["2025-11-03"]
    answer = look_up_answers(sqlite_project, "2025-11-03 14:00", 1, "2025-W44")["2025-W44"]
    assert answer.endswith("because that frequency was not chosen for the subscription.")


@pytest.mark.slow
def test_choice_from_the_subscribers_page_is_a_switch_like_any_other(sqlite_project):
    start_report(sqlite_project, DAILY, choices={"at": True})
    run_mornings(sqlite_project, "2025-11-08")
    with sqlite_project.open_context("2025-11-08 12:00") as context:
        now, values = context.ledger.get_current_time(), {ChoiceSetting.EVERY: "week", ChoiceSetting.AT: "18:00"}
        choices = [StoredChoice("acme", "shipments", "1", *item, None, now, "test") for item in values.items()]
        context.ledger.write(upsert_choices, choices)
    run_mornings(sqlite_project, "2025-11-10")
    assert list_labels(sqlite_project, 1) == WEEK[:5]
    sqlite_project.run_worker_once("2025-11-10 18:00")
    assert list_labels(sqlite_project, 1) == [*WEEK[:5], "2025-W45"]


def test_window_follows_the_frequency_of_the_run(sqlite_project):
    sqlite_project.write_file("reports/shipments/body.txt", "{% for row in data.before %} [{{ row.item }}]{% endfor %}")
    before = {"query": "shipments.sql", "owner": "seller_id", "window": "previous"}
    set_up_sellers(sqlite_project, DAILY, WEEKLY, every=FREQUENCIES, data={"before": before})
    for period in ("2025-11-10", "2025-W46"):
        sqlite_project.replay_period(period=period)
    sqlite_project.run_worker_once()
    assert [list_reported_items(sqlite_project, seller_id) for seller_id in (1, 2)] == [WEEK[-1:], WEEK]


@pytest.mark.slow
def test_rename_keeps_every_frequency_and_a_switch_that_is_under_way(project):
    start_report(project, WEEKLY)
    run_mornings(project, "2025-11-08")
    set_choice(project, 1, every="day")
    run_mornings(project, "2025-11-09")
    move_path(project, "reports/shipments", "reports/orders")
    project.run_scheduler_once("2025-11-09 08:00")
    with project.open_context("2025-11-09 09:00") as context:
        apply_rename(context, plan_rename(context, IdKind.REPORT, "shipments", "orders"), Actor("test"))
    run_mornings(project, "2025-11-10")
    assert list_labels(project, 1) == [*WEEK[5:], "2025-W45"]


@pytest.mark.slow
def test_erasure_and_retention_delete_recorded_frequencies(project):
    start_report(project, DAILY, DAILY, DAILY)
    project.configure(retention={"content": "2d", "history": "2d"})
    run_mornings(project, "2025-11-04")
    assert project.run_cli("erase", "s1@acme.test", "--yes").exit_code == 0
    assert list_span_subscribers(project) == ["2", "3"]
    project.execute_sql("DELETE FROM sellers WHERE id < 3")
    run_mornings(project, "2025-11-05", 3)
    with project.open_context("2025-11-07 08:00") as context:
        apply_pruning(context, plan_pruning(context))
    assert list_span_subscribers(project) == ["3"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1])
def test_random_switches_over_a_year_repeat_no_period_and_omit_no_day(sqlite_project, seed):
    project, generator = sqlite_project, random.Random(seed)
    year, seller_ids, steady_seller_id = list_days("2025-01-01", 365), range(1, 7), 1
    values = {
        "every": [None, "day", "week", "month", "2 weeks", "never"],
        "at": [None, "00:00", "02:30", "06:59", "23:30"],
        "timezone": [None, "America/New_York", "Pacific/Kiritimati", "Pacific/Pago_Pago"],
    }
    project.set_tenants(acme="Europe/Berlin")
    set_up_sellers(project, *[{}] * len(seller_ids), first_day=year[0], day_count=365, every="week")
    set_choice(project, steady_seller_id, every="week")
    now = parse_utc("2025-01-01 12:00")
    while now < parse_utc("2026-02-08"):
        project.run_once(f"{now:%F %R}")
        now += timedelta(minutes=generator.randrange(30, 5 * 24 * 60))
        for seller_id in seller_ids:
            for option, candidates in values.items():
                if generator.random() < 0.2 and (seller_id, option) != (steady_seller_id, "every"):
                    set_choice(project, seller_id, **{option: generator.choice(candidates)})
        if generator.random() < 0.15:
            offered = ["week", *generator.sample(["day", "month", "2 weeks"], generator.choice([0, 1, 2, 3, 3]))]
            generator.shuffle(offered)
            anchor = "2025-01-06" if "2 weeks" in offered else None
            project.configure_report(every=offered if len(offered) > 1 else offered[0], anchor=anchor)

    for seller_id in seller_ids:
        assert max(Counter(list_labels(project, seller_id)).values()) == 1
        assert sorted(set(list_reported_items(project, seller_id))) == year
    assert list_reported_items(project, steady_seller_id) == year
    assert {len(label) for label in list_labels(project, 2)} >= {len("2025-01"), len("2025-W01"), len("2025-01-01")}
    assert {run["state"] for run in project.list_runs("--limit", "1000")} <= {"done", "sending"}
