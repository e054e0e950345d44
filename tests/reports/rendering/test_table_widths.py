"""The width of a default table in the built-in layout, in Chromium."""

import pytest

from tests.console.web.conftest import chromium  # noqa: F401 (a fixture)
from tests.reports.helpers import render_preview_mail, set_source_rows, write_body_templates

LAYOUT_WIDTH = 640
TIMESTAMP = "2025-11-03 22:30:00"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "expected_table_count"),
    [
        (("ORD-10001", "Desk lamp", "DELIVERED", "Hamburg", "DHL", 120, 1234.5, "2025-11-03"), 1),
        (("ORD-100001", "Monochrome", "DELIVERED", "WAREHOUSE", "Hamburg", 120, 1234.5, TIMESTAMP), 2),
        (("PO-2025-000123", "Documentation", "MANAGEMENT", "Recommended", 12345678.25, 98765432.75), 2),
        (("A1", "ann.lee@a-long-domain.example", "Desk lamp with a shade", "paid", 3, 12.5), 1),
    ],
    ids=["8 narrow columns", "8 columns", "6 wide columns", "6 columns that wrap"],
)
def test_table_is_split_only_if_it_would_widen_the_layout(sqlite_project, chromium, row, expected_table_count):  # noqa: F811
    set_source_rows(sqlite_project, ", ".join("abcdefgh"[: len(row)]), row)
    write_body_templates(sqlite_project)
    with chromium.new_page() as page:
        page.set_content(render_preview_mail(sqlite_project).html)
        assert page.locator(".card").bounding_box()["width"] == LAYOUT_WIDTH
        assert page.locator(".grid").count() == expected_table_count
