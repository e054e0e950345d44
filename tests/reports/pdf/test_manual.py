"""The templates in `docs/how-to/documents.md` work as they are written."""

import re

import pytest

from tests.reports.helpers import write_image
from tests.reports.pdf.helpers import extract_text, render_document
from tests.support.project import REPOSITORY_ROOT


def find_example(language):
    [example] = re.findall(
        rf"^```{language}\n(.*?)^```",
        (REPOSITORY_ROOT / "docs/how-to/documents.md").read_text(),
        re.MULTILINE | re.DOTALL,
    )
    return example


@pytest.mark.parametrize("uses_typst", [False, True], ids=["built-in layout", "Typst"])
def test_example_document(sqlite_project, uses_typst):
    for name in ("signature.png", "letterhead.png"):
        write_image(sqlite_project, f"reports/shipments/{name}", colour="red")
    if uses_typst:
        sqlite_project.write_file("reports/shipments/report.typ", find_example("typst"))
    sqlite_project.configure(mail={"currency": "USD"})
    html = find_example("html").replace("data.sales", "data.shipments")
    pages = extract_text(render_document(sqlite_project, html, "order_ref, item, amount", [("A-1", "Mug", 12.5)]))
    assert "A-1 Mug $12.50" in pages[0]
    assert "Payouts are made within 14 days." in pages[0 if uses_typst else 1]


def test_check_names_a_document_that_is_not_attached(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file("reports/shipments/document.html", "Text")
    assert "document.html is sent only if" in " ".join(sqlite_project.run_cli("check", "--no-relay").stdout.split())
