"""Holidays and period files in a project: their settings, edits to them, and the commands that select their periods."""

from datetime import date

import pytest

from operations.service import reloader
from reports.project import load_project
from scheduler.periods import holidays
from tests.support.schedules import DAYS, list_finding_kinds, list_mailed_periods, list_open_findings

PERIOD_ROWS = ["OCT-25,2025-10-05,2025-11-03", "2025-P11,2025-11-04,2025-11-06", "2025-P12,2025-11-07,2025-11-09"]


def write_periods(project, rows):
    project.write_file("reports/shipments/fiscal.csv", "\n".join(["label,start,end", *rows]))
    project.configure_report(every=None, periods="fiscal.csv")


def write_holidays(project, *days):
    project.write_file("reports/shipments/holidays.csv", "\n".join(["date", *days]))
    project.configure_report(holidays="holidays.csv")


def list_period_labels(project, first_day, last_day, *arguments):
    periods = project.run_cli_json("periods", "shipments", "--from", first_day, "--to", last_day, *arguments)
    return [period["period"] for period in periods]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"every": "fortnight"}, "is not a frequency"),
        ({"every": "0 days"}, "is not a frequency"),
        ({"every": "11 years"}, "longer than 10 years"),
        ({"every": "2 Weeks"}, 'every = "2 weeks" needs `anchor`'),
        ({"anchor": "2026-01-05"}, "`anchor` is for"),
        ({"every": "2 weeks", "anchor": "2026-01-05", "week_start": "sun"}, "is a Monday"),
        ({"fiscal_year_start": 13}, "is not a month"),
        ({"holidays": "Germany"}, "is not a country code"),
        ({"holidays": "DE-XX"}, "is not a subdivision of DE, which has: BB"),
        ({"holidays": "missing.csv"}, "missing.csv: No such file"),
        ({"periods": "fiscal.csv"}, "set either `every`"),
    ],
)
def test_invalid_calendar_setting_is_a_report_error(sqlite_project, changes, message):
    sqlite_project.configure_report(**changes)
    assert message in load_project(sqlite_project.root).report_errors["shipments"]


def test_anchor_in_a_list_of_frequencies_applies_only_to_multiples(sqlite_project):
    sqlite_project.configure_report(every=["day", "2 weeks", "month"], anchor="2026-01-05")
    definition = load_project(sqlite_project.root).get_report("shipments").definition
    anchors = [definition.select_frequency(frequency).anchor for frequency in definition.frequencies]
    assert anchors == [None, date(2026, 1, 5), None]


@pytest.mark.slow
def test_edited_holiday_file_changes_only_periods_without_a_run(sqlite_project):
    sqlite_project.add_sellers(1, days=DAYS)
    write_holidays(sqlite_project, "2025-11-04")
    sqlite_project.run_once("2025-11-03T08:00")
    sqlite_project.run_once("2025-11-05T08:00")
    write_holidays(sqlite_project, "2025-11-06")
    sqlite_project.run_once("2025-11-08T08:00")

    assert list_mailed_periods(sqlite_project) == ["2025-11-03", "2025-11-05", "2025-11-07"]
    assert list_period_labels(sqlite_project, DAYS[0], DAYS[4]) == ["2025-11-03", "2025-11-05", "2025-11-07"]
    texts = "".join(mail.message.get_body("plain").get_content() for mail in sqlite_project.relay.mails)
    assert [texts.count(f"[acme-1-{day}]") for day in DAYS[:6]] == [1, 1, 1, 1, 1, 0]


@pytest.mark.slow
def test_new_release_of_the_library_changes_only_periods_without_a_run(sqlite_project, monkeypatch, request):
    sqlite_project.add_sellers(1, days=DAYS)
    sqlite_project.configure_report(holidays="DE")
    sqlite_project.run_once("2025-11-03T08:00")
    sqlite_project.run_once("2025-11-05T08:00")
    monkeypatch.setattr(holidays, "load_public_holidays", lambda *_: {date(2025, 11, 4), date(2025, 11, 6)})
    holidays.build_holiday_set.cache_clear()
    request.addfinalizer(holidays.build_holiday_set.cache_clear)
    sqlite_project.run_once("2025-11-07T08:00")
    assert list_period_labels(sqlite_project, DAYS[0], DAYS[3]) == list_mailed_periods(sqlite_project) == DAYS[:3]


def test_tenant_selects_its_holidays_and_an_invalid_code_is_a_finding(sqlite_project):
    sqlite_project.write_file("tenants.csv", "id,timezone,country\nacme,UTC,\nmunich,UTC,de-by\nodd,UTC,Bavaria\n")
    sqlite_project.write_file("reports/shipments/closed.csv", "date,tenant\n2026-01-03,\n2026-01-05,acme\n")
    sqlite_project.configure_report(holidays=["US", "closed.csv"], holidays_column="Country")
    skipped_days = {
        tenant: [day for day in range(1, 21) if f"2026-01-{day:02}" not in labels]
        for tenant in ("acme", "munich", "odd")
        for labels in [list_period_labels(sqlite_project, "2026-01-01", "2026-01-20", "--tenant", tenant)]
    }
    assert skipped_days == {"acme": [1, 3, 5, 19], "munich": [1, 3, 6], "odd": [1, 3, 19]}
    sqlite_project.run_scheduler_once("2025-11-03T08:00")
    [finding] = list_open_findings(sqlite_project, "2025-11-03T08:00")
    assert list(finding.tenants) == ["odd"]
    assert "'Bavaria' is not a country code" in finding.message


def test_misspelled_tenant_in_a_holiday_file_fails_check(sqlite_project):
    sqlite_project.write_file("reports/shipments/closed.csv", "date,tenant\n2026-01-05,ACME\n2026-01-05,former\n")
    sqlite_project.configure_report(holidays="closed.csv")
    results = sqlite_project.run_cli_json("check", "--no-ledger", "--no-relay")
    [failure] = (result for result in results if not result["ok"])
    assert "has the tenant 'ACME'" in failure["message"]


def test_reloader_notices_a_calendar_file_even_if_its_report_failed_to_load(sqlite_project, monkeypatch):
    monkeypatch.setattr(reloader, "_POLL_INTERVAL_SECONDS", 0)
    write_holidays(sqlite_project, "soon")
    reload_project = reloader.ProjectReloader(load_project(sqlite_project.root), lambda project: list(project.reports))
    sqlite_project.write_file("reports/shipments/holidays.csv", "date\n2025-11-04\n")
    assert [reload_project(False), reload_project(False)] == [None, ["shipments"]]


@pytest.mark.slow
def test_list_that_runs_out_is_a_finding_and_loses_no_period(sqlite_project):
    sqlite_project.add_sellers(1, days=DAYS)
    write_periods(sqlite_project, PERIOD_ROWS[:1])
    assert list_finding_kinds(sqlite_project, "2025-08-01") == []
    sqlite_project.run_once("2025-11-01")
    [finding] = list_open_findings(sqlite_project, "2025-11-01")
    assert "lists no period after 2025-11-03" in finding.message

    sqlite_project.run_once("2025-11-10T08:00")
    assert list_mailed_periods(sqlite_project) == ["OCT-25"]
    assert [status["period"] for status in sqlite_project.run_cli_json("lookup", "s1@acme.test")] == ["OCT-25"]
    write_periods(sqlite_project, [*PERIOD_ROWS, "2026-P01,2025-11-10,2026-06-30"])
    sqlite_project.run_once("2025-11-10T08:05")
    assert list_mailed_periods(sqlite_project) == ["2025-P11", "2025-P12", "OCT-25"]
    assert list_finding_kinds(sqlite_project, "2025-11-10T08:10") == []


def test_edited_row_of_a_sent_period_moves_its_days_to_the_next(sqlite_project):
    sqlite_project.add_sellers(1, days=DAYS)
    write_periods(sqlite_project, PERIOD_ROWS)
    sqlite_project.run_once("2025-11-01")
    sqlite_project.run_once("2025-11-04T08:00")
    write_periods(sqlite_project, ["OCT-25,2025-10-05,2025-11-04", "2025-P11,2025-11-05,2025-11-06"])
    sqlite_project.run_once("2025-11-07T08:00")
    texts = [mail.message.get_body("plain").get_content() for mail in sqlite_project.relay.mails]
    assert [[day for day in DAYS if day in text] for text in texts] == [DAYS[:1], DAYS[1:4]]


@pytest.mark.parametrize("first_rows", [["2024-P01,2024-01-01,2024-01-31"], ["2026-P02,2026-02-01,2026-02-28"]])
def test_list_that_did_not_cover_the_start_owes_exactly_the_periods_due_since(sqlite_project, first_rows):
    sqlite_project.add_sellers(1, days=DAYS)
    write_periods(sqlite_project, first_rows)
    sqlite_project.run_once("2025-11-05")
    write_periods(sqlite_project, PERIOD_ROWS)
    sqlite_project.run_once("2025-11-07T08:00")
    assert [run["period"] for run in sqlite_project.list_runs()] == ["2025-P11"]


def test_commands_select_periods_by_name(sqlite_project):
    sqlite_project.add_sellers(1, days=DAYS)
    write_periods(sqlite_project, PERIOD_ROWS)
    sqlite_project.replay_period(period="oct-25..2025-P12")
    sqlite_project.run_worker_once()

    assert list_mailed_periods(sqlite_project) == ["2025-P11", "2025-P12", "OCT-25"]
    assert {run["period"] for run in sqlite_project.list_runs("--period", "OCT-25..2025-p11")} == {"OCT-25", "2025-P11"}
    for selection in ("oct-25", "2025-10-20"):
        assert sqlite_project.lookup_delivery("s1@acme.test", "--period", selection)["period"] == "OCT-25"
    for command in (["runs"], ["lookup", "s1@acme.test"], ["replay", "shipments"]):
        assert "'2025-P13' is not a period" in sqlite_project.run_cli(*command, "--period", "2025-P13").stderr
    assert sqlite_project.run_cli("preview", "shipments", "--out", sqlite_project.root / "out").exit_code == 0
    [preview_path] = sqlite_project.root.glob("out/**/mail.eml")
    assert "Shipments for 2025-P12" in preview_path.read_text()
