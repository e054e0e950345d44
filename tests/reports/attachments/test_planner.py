"""Which files go with a mail, and what the report's workbook holds."""

import io
import zipfile
from xml.etree import ElementTree

import pytest
from python_calamine import CalamineWorkbook

from core.errors import RenderError
from tests.reports.helpers import render_preview_mail, set_source_rows, write_body_templates
from tests.support.project import REPORT_DATE


def list_attachment_names(project):
    return [item.name.replace(f"-{REPORT_DATE}", "") for item in render_preview_mail(project).attachments]


def read_sheets(content):
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        return {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in workbook.sheet_names
        }


def read_cell_details(content):
    """Return the number format and the formula of each cell of the first sheet."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {name: ElementTree.fromstring(archive.read(name)) for name in archive.namelist()}
    styles = parts["xl/styles.xml"]
    patterns_by_id = {item.get("numFmtId"): item.get("formatCode") for item in styles.iterfind(".//{*}numFmt")}
    patterns = [patterns_by_id.get(item.get("numFmtId")) for item in styles.find("{*}cellXfs")]
    cells = parts["xl/worksheets/sheet1.xml"].iterfind(".//{*}c")
    return {cell.get("r"): (patterns[int(cell.get("s", 0))], cell.findtext("{*}f")) for cell in cells}


def test_workbook_has_a_sheet_for_each_dataset_with_the_headings_formats_and_totals_of_its_table(sqlite_project):
    set_source_rows(sqlite_project, "item, amount, rate", ("=1+1", 1200.5, 0.25), ("b\x01&", -200, 0.5))
    sqlite_project.write_file("reports/shipments/fees.sql", "SELECT 'Listing' AS fee_name, 3 AS price")
    sqlite_project.configure(mail={"currency": "EUR"})
    fees = {"query": "fees.sql", "shared": True, "all_tenants": True, "types": {"price": "money"}}
    datasets = {
        "shipments": {"columns": ["item", "amount", "rate"]},
        "open_fees": fees,
        "history": fees | {"totals": []},
    }
    sqlite_project.configure_report(attach="xlsx", data=datasets)
    html = (
        "{{ table(data.shipments|sort(attribute='amount'), {'item': 'Product', 'amount': 'Net', 'rate': 'Share'}, "
        "{'amount': 'money', 'rate': 'percent:1'}, totals=['amount'], limit=1) }}"
    )
    write_body_templates(sqlite_project, html=html)

    [workbook] = render_preview_mail(sqlite_project).attachments
    assert workbook.name == f"shipments-{REPORT_DATE}.xlsx"
    assert read_sheets(workbook.content) == {
        "Shipments": [
            ["Product", "Net", "Share"],
            ["=1+1", 1200.5, 0.25],
            ["b\x01&", -200, 0.5],
            ["Total", 1000.5, ""],
        ],
        "Open fees": [["Fee name", "Price"], ["Listing", 3], ["Total", 3]],
        "History (2)": [["Fee name", "Price"], ["Listing", 3]],  # Excel reserves the name History
    }
    details = read_cell_details(workbook.content)
    assert [details[reference] for reference in ("A2", "B2", "C2", "B4")] == [
        (None, None),
        ('"€"#,##0.00', None),
        ("#,##0.0%", None),
        ('"€"#,##0.00', "SUBTOTAL(109,B2:B3)"),
    ]


def test_dataset_with_sheet_false_is_omitted_from_the_workbook(sqlite_project):
    set_source_rows(sqlite_project, "amount", (5,))
    sqlite_project.write_file("reports/shipments/market.sql", "SELECT 40 AS amount")
    market = {"query": "market.sql", "shared": True, "all_tenants": True, "sheet": False}
    sqlite_project.configure_report(attach="xlsx", data={"market": market})
    write_body_templates(sqlite_project, txt="Market: {{ data.market|total('amount') }}")
    mail = render_preview_mail(sqlite_project)
    assert "Market: 40" in mail.text
    assert list(read_sheets(mail.attachments[0].content)) == ["Shipments"]


def test_total_has_no_formula_if_excel_would_miss_a_number(sqlite_project):
    set_source_rows(sqlite_project, "amount", (10**16,), (5 - 10**16,), (2,))
    sqlite_project.configure_report(attach="xlsx", data={"shipments": {"columns": ["amount"], "totals": ["Amount"]}})
    write_body_templates(sqlite_project, html="Cover note")
    [workbook] = render_preview_mail(sqlite_project).attachments
    assert read_sheets(workbook.content)["Shipments"][-1] == [7]
    assert read_cell_details(workbook.content)["A5"] == ("0", None)


def test_empty_report_has_no_file_without_rows(sqlite_project):
    sqlite_project.add_sellers(1, days=())
    sqlite_project.configure_report(when_empty="send", attach="xlsx", data={"shipments": {"attach": ["csv", "xlsx"]}})
    assert list_attachment_names(sqlite_project) == []


@pytest.mark.parametrize(
    ("settings", "document", "expected_names"),
    [
        ({}, None, ["all rows.csv"]),
        ({"attach": "pdf"}, None, ["shipments.pdf"]),
        ({"attach": "pdf"}, "{{ table(data.shipments) }}", ["shipments.pdf"]),
        ({"attach": "pdf"}, "{{ table(data.shipments, ['item']) }}", ["shipments.pdf", "all rows.csv"]),
        ({"attach": "xlsx"}, None, ["shipments.xlsx"]),
        ({"data": {"shipments": {"attach": "csv"}}}, None, ["shipments.csv"]),
    ],
)
def test_overflow_csv_goes_only_if_no_file_has_all_rows(sqlite_project, settings, document, expected_names):
    set_source_rows(sqlite_project, "item, amount", ("a", 1), ("b", 2), ("c", 3))
    write_body_templates(sqlite_project, html="{{ table(data.shipments|reverse, ['item', 'amount'], limit=1) }}")
    if document:
        sqlite_project.write_file("reports/shipments/document.html", document)
    sqlite_project.configure_report(**settings)
    assert list_attachment_names(sqlite_project) == expected_names


def test_overflow_csv_goes_if_the_pdf_is_truncated_too(sqlite_project, monkeypatch):
    monkeypatch.setattr("reports.attachments.planner._MAX_DOCUMENT_TABLE_ROW_COUNT", 2)
    set_source_rows(sqlite_project, "item", ("a",), ("b",), ("c",))
    write_body_templates(sqlite_project, html="{{ table(data.shipments, limit=1) }}")
    sqlite_project.configure_report(attach="pdf")
    assert list_attachment_names(sqlite_project) == ["shipments.pdf", "all rows.csv"]


def choose_formats(project, cell):
    project.add_sellers(1)
    project.write_file("reports/shipments/subscribers.sql", f"SELECT *, id AS owner, '{cell}' AS formats FROM sellers")
    project.configure_report(
        attach=["pdf", "xlsx"], per_subscriber={"attach": "formats"}, data={"shipments": {"attach": "csv"}}
    )


@pytest.mark.parametrize(
    ("cell", "expected_names"),
    [
        ("", ["shipments.pdf", "shipments.xlsx", "shipments.csv"]),
        ("PDF", ["shipments.pdf"]),
        ("csv, xlsx", ["shipments.xlsx", "shipments.csv"]),
        ("none", []),
    ],
)
def test_subscriber_chooses_among_the_formats_of_the_report(sqlite_project, cell, expected_names):
    choose_formats(sqlite_project, cell)
    assert list_attachment_names(sqlite_project) == expected_names


def test_format_that_the_report_does_not_offer_fails_the_mail(sqlite_project):
    choose_formats(sqlite_project, "docx")
    with pytest.raises(RenderError, match="Use any of pdf, xlsx, csv, none"):
        render_preview_mail(sqlite_project)


@pytest.mark.parametrize(
    ("html", "expected_heading", "expected_format", "has_total"),
    [
        (
            "{{ show(data.shipments|sort(attribute='amount'), 'USD') }}{{ show(data.twin|reverse|list, 'JPY') }}",
            "USD",
            '"$"#,##0.00',
            True,
        ),
        ("{{ show(data.shipments, 'USD') }}{{ show(data.shipments[1:], 'JPY') }}", "USD", '"$"#,##0.00', True),
        ("{{ show(data.shipments[:1], 'USD') }}{{ show(data.shipments[1:], 'JPY') }}", "Amount", "#,##0.00", False),
        ("{{ show(data.shipments[:1], 'USD') }}", "Amount", "#,##0.00", False),
    ],
    ids=["dataset with the same columns", "complete table", "table for each currency", "table of one currency"],
)
def test_sheet_never_gets_the_currency_of_other_rows(
    sqlite_project, html, expected_heading, expected_format, has_total
):
    set_source_rows(sqlite_project, "amount", (10.25,), (300.5,))
    sqlite_project.configure(mail={"currency": "EUR"})
    dataset = {"query": "shipments.sql", "owner": "seller_id", "columns": ["amount"], "types": {"amount": "money"}}
    sqlite_project.configure_report(attach="xlsx", data={"shipments": dataset, "twin": dataset})
    macro = (
        "{% macro show(rows, currency) %}"
        "{{ table(rows, {'amount': currency}, {'amount': 'money:' ~ currency}, totals=['amount']) }}{% endmacro %}"
    )
    write_body_templates(sqlite_project, html=macro + html)
    [workbook] = render_preview_mail(sqlite_project).attachments
    expected_rows = [[expected_heading], [10.25], [300.5], *[[310.75]] * has_total]
    assert read_sheets(workbook.content)["Shipments"] == expected_rows
    assert read_cell_details(workbook.content)["A2"] == (expected_format, None)
