"""The calendar page for periods whose labels are names."""

import re

import pytest


@pytest.mark.parametrize(
    ("settings", "last_headings"),
    [
        ({"every": None, "periods": "fiscal.csv"}, [("OCT", "25"), ("2025", "P11")]),
        ({"every": "quarter", "fiscal_year_start": 4}, [("FY2025-26", "Q2"), ("FY2025-26", "Q3")]),
        ({"every": "year", "fiscal_year_start": 4}, [("", "FY2024-25"), ("", "FY2025-26")]),
        ({"every": "2 weeks", "anchor": "2025-11-03"}, [("2025", "20 Oct"), ("2025", "3 Nov")]),
    ],
)
@pytest.mark.slow
def test_columns_show_named_periods_and_link_to_their_plans(sqlite_project, start_console, settings, last_headings):
    rows = "label,start,end\nOCT-25,2025-10-05,2025-11-01\n2025-P11,2025-11-02,2025-11-03\n"
    sqlite_project.write_file("reports/shipments/fiscal.csv", rows)
    sqlite_project.add_sellers(1)
    sqlite_project.configure_report(**settings)
    sqlite_project.run_scheduler_once("2025-11-05")
    client = start_console(sqlite_project, "2025-11-05").create_browser_client()

    page = client.get("/calendar").text
    assert re.findall(r'<th scope="col" title=".*?"><small>(.*?)</small>(.*?)</th>', page)[-2:] == last_headings
    plan_url = re.findall(r'href="(/replay/plan[^"]*)"', page)[-1].replace("&amp;", "&")
    assert client.get(plan_url).status_code == 200
    assert client.get("/calendar", params={"until": "1990-01-01"}).status_code == 200
