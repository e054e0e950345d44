"""Datasets with a `window`: how each source reads them, and what they do not count toward."""

import sys

import pytest

from reports.project import load_project
from tests.support.schedules import DAYS, list_finding_kinds, list_mailed_periods

BODY = (
    "{{ data.before|map(attribute='item')|join(',') }} {{ windows.before.first_day }} {{ windows.shipments.last_day }}"
)
PRINT_BOUND = (
    "import os, json; print(json.dumps(dict(tenant='acme', seller_id=1, item=os.environ['REPORT_START_DATE'])))"
)


def add_window(project, window, **dataset):
    dataset = dataset or {"query": "shipments.sql"}
    project.configure_report(data={"before": {"owner": "seller_id", "window": window, **dataset}})
    project.write_file("reports/shipments/body.txt", BODY)


@pytest.mark.parametrize(
    ("dataset", "item"),
    [
        ({"query": "shipments.sql"}, "acme-1-2025-11-03"),
        ({"file": "rows.csv", "period_column": "day"}, "third"),
        ({"command": [sys.executable, "-c", PRINT_BOUND]}, "2025-11-03"),
    ],
)
def test_each_source_reads_the_window(sqlite_project, dataset, item):
    sqlite_project.add_sellers(1, days=DAYS[:3])
    rows = "tenant,seller_id,day,item\nacme,1,2025-11-03,third\nacme,1,2025-11-04,fourth\n"
    sqlite_project.write_file("reports/shipments/rows.csv", rows)
    add_window(sqlite_project, "previous", **dataset)
    sqlite_project.replay_period(period="2025-11-04")
    sqlite_project.run_worker_once()
    [mail] = sqlite_project.relay.mails
    assert mail.text.strip() == f"{item} 2025-11-03 2025-11-04"


@pytest.mark.parametrize("ownership", [{}, {"owner": None, "shared": True}])
def test_context_does_not_make_a_mail_non_empty(sqlite_project, ownership):
    sqlite_project.add_sellers(1)
    add_window(sqlite_project, "30d")
    sqlite_project.configure_report(data={"shipments": ownership})
    assert sqlite_project.replay_period(period="2025-11-03..2025-11-04")["to_send"] == 1
    assert "nothing to report" in sqlite_project.lookup_delivery("s1@acme.test", "--period", "2025-11-04")["answer"]


def test_context_causes_neither_a_hold_nor_late_rows(sqlite_project):
    sqlite_project.add_sellers(1, days=DAYS)
    add_window(sqlite_project, "month_to_date")
    sqlite_project.configure_report(hold_if_change="10%")
    for day in DAYS[:4]:
        sqlite_project.run_once(f"{day}T08:00")
    sqlite_project.add_shipments(("acme", 1, "backdated", "2025-11-01 12:00:00"))
    sqlite_project.run_once("2025-11-07T08:00")
    assert list_mailed_periods(sqlite_project) == DAYS[:4]
    assert list_finding_kinds(sqlite_project, "2025-11-07T08:01") == []


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"query": "subscribers.sql"}, "`data.before.window` has no effect"),
        ({"query": "shipments.sql", "id": "item"}, "has no late rows"),
    ],
)
def test_window_that_cannot_apply_is_a_report_error(sqlite_project, dataset, message):
    add_window(sqlite_project, "previous", **dataset)
    assert message in load_project(sqlite_project.root).report_errors["shipments"]
