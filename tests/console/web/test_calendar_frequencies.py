"""The calendar page of a report that has several frequencies."""

from tests.console.web.test_pages import parse_cell_statuses
from tests.scheduler.schedules.helpers import run_mornings, set_up_sellers


def test_calendar_shows_one_frequency_at_a_time(sqlite_project, start_console):
    set_up_sellers(sqlite_project, {"every": "week"}, every=["day", "week"])
    sqlite_project.run_scheduler_once("2025-11-09 12:00")
    run_mornings(sqlite_project, "2025-11-10")
    client = start_console(sqlite_project, "2025-11-10 08:00").create_browser_client()
    default_page, weekly_page = client.get("/calendar"), client.get("/calendar", params={"frequency": "week"})
    assert parse_cell_statuses(default_page)["acme", "2025-11-09"] == "nothing_to_send"
    statuses = parse_cell_statuses(weekly_page)
    assert [statuses["acme", f"2025-W{week}"] for week in (44, 45, 46)] == ["unscheduled", "done", "upcoming"]
    assert all("-W" in period for _, period in statuses)
    assert "<option selected>week</option>" in weekly_page.text
    assert "frequency=week" in weekly_page.text
