"""Late rows, the `ready` query and `hold_if_change`."""

from datetime import date, timedelta

import pytest

from ledger.admin.audit_log import Actor
from operations.monitoring.health import check_health
from operations.replay.apply import apply_replay
from operations.replay.plan import plan_replay
from operations.revision.apply import apply_revision
from operations.revision.plan import plan_revision
from scheduler.periods.selection import parse_selection
from tests.support.project import REPORT_DATE

DAYS = [str(date.fromisoformat(REPORT_DATE) + timedelta(days=offset)) for offset in range(7)]
LATE_ROWS_TEMPLATE = (
    "{{ data.shipments|map(attribute='item')|join(',') }}|{{ late.shipments|map(attribute='item')|join(',') }}"
)


def get_next_morning(day_index, time="07:01"):
    return f"{DAYS[day_index + 1]} {time}"


def set_up_late_rows(project):
    """Enable late rows, and freeze the first day with one shipment."""
    project.configure_report(data={"shipments": {"id": "item"}})
    project.write_file("reports/shipments/body.txt", LATE_ROWS_TEMPLATE)
    project.add_sellers(2, days=())
    add_shipment(project, "first", day_index=0)
    project.replay_period()


def add_shipment(project, item, *, day_index, seller_id=1):
    project.add_shipments(("acme", seller_id, item, f"{DAYS[day_index]} 12:00:00"))


def send_and_get_texts(project, seller_id=1):
    project.run_worker_once()
    return sorted(mail.text for mail in project.relay.get_mails_to(f"s{seller_id}@acme.test"))


def test_late_row_is_sent_once_in_its_owners_next_report_separately_from_period_rows(project):
    set_up_late_rows(project)
    add_shipment(project, "late", day_index=0)
    add_shipment(project, "other-owner", day_index=0, seller_id=2)
    for day_index in (1, 2):
        add_shipment(project, f"day{day_index}", day_index=day_index)
        project.replay_period(period=DAYS[day_index])
    assert send_and_get_texts(project) == ["day1|late", "day2|", "first|"]
    assert send_and_get_texts(project, seller_id=2) == ["|other-owner"]


def test_row_older_than_late_window_is_ignored(sqlite_project):
    set_up_late_rows(sqlite_project)
    sqlite_project.replay_period(period=f"{DAYS[1]}..{DAYS[3]}")
    add_shipment(sqlite_project, "too late", day_index=0)
    add_shipment(sqlite_project, "just in time", day_index=1)
    sqlite_project.replay_period(period=DAYS[4])
    assert send_and_get_texts(sqlite_project) == ["first|", "|just in time"]


def test_rows_of_never_frozen_period_are_not_late(sqlite_project):
    set_up_late_rows(sqlite_project)
    add_shipment(sqlite_project, "day1", day_index=1)
    add_shipment(sqlite_project, "late", day_index=0)
    for day_index in (2, 1, 3):
        sqlite_project.replay_period(period=DAYS[day_index])
    assert send_and_get_texts(sqlite_project) == ["day1|", "first|", "|late"]


def test_multi_period_replay_plans_late_row_once(sqlite_project):
    set_up_late_rows(sqlite_project)
    add_shipment(sqlite_project, "late", day_index=0)
    assert sqlite_project.replay_period(period=f"{DAYS[1]}..{DAYS[2]}")["to_send"] == 1
    assert send_and_get_texts(sqlite_project) == ["first|", "|late"]


def test_late_row_read_by_two_runs_is_sent_by_first_to_freeze(project):
    set_up_late_rows(project)
    add_shipment(project, "late", day_index=0)
    add_shipment(project, "day2", day_index=2)
    with (
        project.open_context() as context,
        plan_replay(context, "shipments", parse_selection(DAYS[1])) as first_plan,
        plan_replay(context, "shipments", parse_selection(DAYS[2])) as second_plan,
    ):
        apply_replay(context, first_plan, Actor("first"))
        apply_replay(context, second_plan, Actor("second"))
    project.run_scheduler_once()
    assert send_and_get_texts(project) == ["day2|", "first|", "|late"]


def test_adding_id_setting_does_not_make_old_rows_late(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.configure_report(data={"shipments": {"id": "item"}})
    sqlite_project.write_file("reports/shipments/body.txt", LATE_ROWS_TEMPLATE)
    assert sqlite_project.replay_period(period=DAYS[1])["to_send"] == 0


def test_correction_keeps_late_rows_of_its_period(sqlite_project):
    set_up_late_rows(sqlite_project)
    add_shipment(sqlite_project, "late", day_index=0)
    sqlite_project.replay_period(period=DAYS[1])
    sqlite_project.run_worker_once()
    assert sqlite_project.run_cli_json("revise", "shipments", "--period", DAYS[1], "--yes")["to_send"] == 0
    add_shipment(sqlite_project, "day1", day_index=1)
    sqlite_project.run_cli_json("revise", "shipments", "--period", DAYS[1], "--yes")
    assert sqlite_project.replay_period(period=DAYS[2])["to_send"] == 0
    assert send_and_get_texts(sqlite_project) == ["day1|late", "first|", "|late"]


def test_revised_mail_that_repeats_a_late_row_is_a_correction_without_an_earlier_mail_of_its_period(project):
    set_up_late_rows(project)
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 3, 's3@acme.test', 'Seller 3')")
    add_shipment(project, "reported", day_index=0, seller_id=2)
    add_shipment(project, "day1", day_index=1, seller_id=3)
    project.replay_period(period=DAYS[1])
    project.run_worker_once()
    add_shipment(project, "unreported", day_index=0, seller_id=3)

    [run] = project.run_cli_json("revise", "shipments", "--period", DAYS[0], "--yes")["runs"]
    assert (run["changed"], run["never_sent"]) == (1, 1)
    project.run_worker_once()
    for seller_id, expected_mails in (
        (2, [("|reported", False), ("reported|", True)]),
        (3, [("day1|", False), ("unreported|", False)]),
    ):
        mails = project.relay.get_mails_to(f"s{seller_id}@acme.test")
        assert [(mail.text, mail.message["Subject"].startswith("Correction:")) for mail in mails] == expected_mails
    assert project.run_cli_json("revise", "shipments", "--period", DAYS[0], "--yes")["to_send"] == 0


def list_unlabelled_texts(project, seller_id):
    project.run_worker_once()
    mails = project.relay.get_mails_to(f"s{seller_id}@acme.test")
    return sorted(mail.text for mail in mails if not mail.message["Subject"].startswith("Correction:"))


def test_revised_mail_is_a_correction_while_a_replay_can_still_send_its_row_as_late(sqlite_project):
    set_up_late_rows(sqlite_project)
    add_shipment(sqlite_project, "late", day_index=0, seller_id=2)
    sqlite_project.replay_period(period=DAYS[1])
    sqlite_project.run_cli_json("cancel", "shipments", "--period", DAYS[1], "--yes")
    sqlite_project.run_cli_json("revise", "shipments", "--period", DAYS[0], "--yes")
    sqlite_project.replay_period("--cancelled", period=DAYS[1])
    assert list_unlabelled_texts(sqlite_project, 2) == ["|late"]
    assert sqlite_project.relay.recipients["s2@acme.test"] == 2


def test_late_row_is_dropped_if_its_period_is_revised_before_its_run_is_frozen(sqlite_project):
    set_up_late_rows(sqlite_project)
    add_shipment(sqlite_project, "late", day_index=0, seller_id=2)
    with (
        sqlite_project.open_context() as context,
        plan_replay(context, "shipments", parse_selection(DAYS[1])) as plan,
    ):
        sqlite_project.run_cli_json("revise", "shipments", "--period", DAYS[0], "--yes")
        apply_replay(context, plan, Actor("test"))
    sqlite_project.run_scheduler_once()
    assert list_unlabelled_texts(sqlite_project, 2) == ["late|"]


def test_revision_is_not_applied_if_a_later_run_has_reported_its_row_meanwhile(sqlite_project):
    set_up_late_rows(sqlite_project)
    add_shipment(sqlite_project, "late", day_index=0, seller_id=2)
    with (
        sqlite_project.open_context() as context,
        plan_revision(context, "shipments", parse_selection(DAYS[0])) as plan,
    ):
        sqlite_project.replay_period(period=DAYS[1])
        apply_revision(context, plan, Actor("test"))
    assert list_unlabelled_texts(sqlite_project, 2) == ["|late"]


def set_up_ready_query(project):
    """Add a `ready` query that passes once the table `loads` has the period's date."""
    project.add_sellers(2)
    project.execute_sql("CREATE TABLE loads (day)")
    project.write_file("reports/shipments/ready.sql", "SELECT count(*) FROM loads WHERE day = :start_date")
    project.configure_report(ready="ready.sql")


def test_unready_run_waits_fails_health_at_deadline_and_sends_when_ready(project):
    set_up_ready_query(project)
    project.run_scheduler_once(f"{REPORT_DATE} 12:00")
    for time, expected_ok in (("07:01", True), ("09:30", False)):
        project.run_once(get_next_morning(0, time))
        [run] = project.list_runs()
        assert (run["state"], project.relay.mails) == ("waiting", []) and "ready.sql" in run["reason"]
        with project.open_context(get_next_morning(0, time)) as context:
            assert check_health(context).ok is expected_ok
    project.execute_sql("INSERT INTO loads VALUES (?)", [REPORT_DATE])
    project.run_once(get_next_morning(0, "09:32"))
    assert project.get_state_counts() == {"sent": 2}


def test_replay_and_revise_respect_readiness(sqlite_project):
    set_up_ready_query(sqlite_project)
    assert sqlite_project.replay_period()["newly_queued"] == 0 and sqlite_project.list_runs()[0]["state"] == "waiting"
    sqlite_project.execute_sql("INSERT INTO loads VALUES (?)", [REPORT_DATE])
    assert sqlite_project.replay_period()["newly_queued"] == 2
    sqlite_project.execute_sql("DELETE FROM loads")
    result = sqlite_project.run_cli("revise", "shipments", "--period", REPORT_DATE, "--yes")
    assert result.exit_code == 1 and "not ready" in result.stderr


@pytest.mark.parametrize(
    ("source_change", "expected_reason"),
    [
        ("DELETE FROM sellers WHERE id > 1", "audience is 1, against 4"),
        (f"DELETE FROM shipments WHERE updated_at > '{DAYS[1]}' AND seller_id > 1", "row count is 1, against 4"),
    ],
)
def test_size_change_holds_run_until_release_despite_replay(sqlite_project, source_change, expected_reason):
    sqlite_project.add_sellers(4, days=DAYS[:2])
    sqlite_project.configure_report(hold_if_change="50%")
    sqlite_project.run_scheduler_once(f"{REPORT_DATE} 12:00")
    sqlite_project.run_once(get_next_morning(0))
    sqlite_project.execute_sql(source_change)
    sqlite_project.run_once(get_next_morning(1))
    [run] = sqlite_project.list_runs("--period", DAYS[1])
    assert (
        run["state"] == "held"
        and expected_reason in run["reason"]
        and expected_reason in sqlite_project.run_cli("health").stdout
    )
    assert sqlite_project.replay_period(period=DAYS[1])["newly_queued"] == 0

    assert sqlite_project.run_cli("release", "shipments", "--period", DAYS[1], "--yes").exit_code == 0
    sqlite_project.run_once()
    assert len(sqlite_project.relay.get_mails_to("s1@acme.test")) == 2


def test_replay_holds_run_that_it_creates(sqlite_project):
    sqlite_project.add_sellers(4)
    sqlite_project.configure_report(hold_if_change="50%")
    sqlite_project.replay_period()
    assert "will be held" in sqlite_project.replay_period(period=DAYS[1])["runs"][0]["consequences"][0]
    assert sqlite_project.list_runs("--period", DAYS[1])[0]["state"] == "held"


def test_waiting_run_fails_with_reason_when_its_report_becomes_invalid(sqlite_project):
    set_up_ready_query(sqlite_project)
    sqlite_project.replay_period()
    sqlite_project.write_file("reports/shipments/body.txt", "{% if %}")
    sqlite_project.run_scheduler_once(timedelta(minutes=2))
    [run] = [run for run in sqlite_project.list_runs() if run["period"] == REPORT_DATE]
    assert run["state"] == "failed" and "body.txt, line 1" in run["reason"]


def test_late_row_is_not_consumed_by_template_that_omits_it(sqlite_project):
    set_up_late_rows(sqlite_project)
    add_shipment(sqlite_project, "late", day_index=0)
    sqlite_project.write_file(
        "reports/shipments/body.txt", "{{ data.shipments|where(item='late')|length }} {{ words.late }}"
    )
    assert "show `late.shipments`" in sqlite_project.run_cli("check", "--no-relay").stdout
    assert sqlite_project.replay_period(period=DAYS[1])["to_send"] == 0
    sqlite_project.write_file("reports/shipments/body.txt", LATE_ROWS_TEMPLATE)
    assert sqlite_project.replay_period(period=DAYS[2])["to_send"] == 1


@pytest.mark.parametrize("body", ["Cover note", "{% if false %}{{ late.shipments|length }}{% endif %}Cover note"])
@pytest.mark.parametrize(("has_sheet", "expected_mail_count"), [(True, 1), (False, 0)])
def test_workbook_reports_a_late_row_only_if_its_dataset_has_a_sheet(
    sqlite_project, body, has_sheet, expected_mail_count
):
    set_up_late_rows(sqlite_project)
    add_shipment(sqlite_project, "late", day_index=0)
    sqlite_project.configure_report(attach="xlsx", data={"shipments": {"id": "item", "sheet": has_sheet}})
    sqlite_project.write_file("reports/shipments/body.txt", body)
    assert sqlite_project.replay_period(period=DAYS[1])["to_send"] == expected_mail_count


@pytest.mark.parametrize("reader_count", [1, 8])
def test_catch_up_in_one_pass_sends_late_row_once(project, reader_count):
    project.configure(scheduler={"readers": reader_count})
    project.run_scheduler_once(get_next_morning(0))
    set_up_late_rows(project)
    add_shipment(project, "late", day_index=0)
    project.run_scheduler_once(get_next_morning(5))
    assert send_and_get_texts(project) == ["first|", "|late"]
    assert [run["state"] for run in project.list_runs()] == ["done"] * 6


def test_catch_up_compares_each_run_with_those_read_before_it(sqlite_project):
    sqlite_project.add_sellers(4, days=[DAYS[0], DAYS[1], DAYS[3]])
    sqlite_project.configure(scheduler={"readers": 1})
    sqlite_project.configure_report(hold_if_change="50%")
    sqlite_project.run_scheduler_once(f"{REPORT_DATE} 12:00")
    sqlite_project.run_scheduler_once(get_next_morning(3))
    assert [run["state"] for run in sqlite_project.list_runs()] == ["sending", "held", "sending", "sending"]


def test_revise_renders_nothing_if_only_a_search_for_late_rows_is_new(sqlite_project, cluster, monkeypatch):
    sqlite_project.configure(sources={"default": cluster.get_url("postgres")})
    sqlite_project.configure_report(data={"shipments": {"id": "item"}})
    sqlite_project.write_file("reports/shipments/body.txt", LATE_ROWS_TEMPLATE)
    sqlite_project.write_file(
        "reports/shipments/subscribers.sql",
        "SELECT :tenant AS tenant, 1 AS id, 1 AS owner, 's1@acme.test' AS email, 'S' AS name",
    )
    sqlite_project.write_file(  # The type of `amount` is unknown for a period without rows.
        "reports/shipments/shipments.sql",
        f"SELECT 1.5 + 1 AS amount, :tenant AS tenant, 1 AS seller_id, 'a' AS item WHERE :start_date = '{DAYS[1]}'",
    )
    sqlite_project.replay_period(period=DAYS[1])
    sqlite_project.run_worker_once()
    sqlite_project.replay_period(period=DAYS[0])
    monkeypatch.delattr("reports.rendering.renderer.MailRenderer.compute_fingerprint")

    [run] = sqlite_project.run_cli_json("revise", "shipments", "--period", DAYS[1], "--yes")["runs"]
    assert (run["unchanged"], run["error"]) == (1, None)
