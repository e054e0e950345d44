"""Files as datasets, and the typed columns of subscriber and tenant files."""

import os
from contextlib import nullcontext
from datetime import UTC, date, datetime

import pytest
from xlsxwriter import Workbook

from core.errors import DataError, RenderError
from reports.project import load_project
from reports.sources.base import ReadRequest
from reports.sources.files import source
from reports.sources.pools import SourcePools
from tests.reports.helpers import (
    get_attachment_contents,
    parse_csv_attachment,
    render_preview_mail,
    write_body_templates,
)

HEADER = "Tenant;Seller ID;Day;Amount\n"
SALES_CSV = HEADER + (
    "acme;1;02.11.2025;7\nacme;1;03.11.2025;1.200\nacme;1,0;03.11.2025;18.000,25\n"
    "acme;2;03.11.2025;8\nbeta;1;03.11.2025;9\nacme;1;04.11.2025;10\n"
)
SALES_JSON_LINES = (
    '{"tenant": "acme", "seller_id": 1, "day": "2025-11-03", "amount": 19200.25}\n'
    '{"tenant": "beta", "seller_id": 1, "day": "2025-11-03", "amount": 9}\n'
    '{"tenant": "acme", "seller_id": 1, "day": "2025-11-04T00:00:00Z", "amount": 10}\n'
)


def configure_dataset(project, content, file="sales.csv", **settings):
    project.add_sellers(1)
    project.write_file(f"reports/shipments/{file}", content)
    project.configure_report(data={"shipments": {"query": None, "file": file, "period_column": "day", **settings}})
    write_body_templates(project, txt="{{ data.shipments|total('amount')|money('USD') }}")


def configure_subscribers(project, template, *fees):
    project.add_sellers(1)
    rows = "".join(f"acme;{index};1;s{index}@acme.test;{fee}\n" for index, fee in enumerate(fees, 1))
    project.write_file("reports/shipments/list.csv", f"tenant;id;owner;email;fee\n{rows}")
    project.configure_report(subscribers="list.csv")
    write_body_templates(project, txt=template)


@pytest.mark.parametrize(("file", "content"), [("sales.csv", SALES_CSV), ("sales.jsonl", SALES_JSON_LINES)])
def test_subscriber_gets_own_rows_of_tenant_and_period(sqlite_project, file, content):
    configure_dataset(sqlite_project, content, file)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert [mail.message.get_content().strip() for mail in sqlite_project.relay.mails] == ["$19,200.25"]


def test_workbook_dataset_is_limited_to_the_period(sqlite_project):
    configure_dataset(sqlite_project, "", "sales.xlsx")
    with Workbook(sqlite_project.root / "reports/shipments/sales.xlsx", {"default_date_format": "d.m.yy"}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["tenant", "seller_id", "day", "amount", "serial"])
        sheet.write_row(1, 0, ["acme", 1, date(2025, 11, 3), 1.1, 1e23])
        sheet.write_row(2, 0, ["acme", 1, date(2025, 11, 4), 5, 1])
    write_body_templates(sqlite_project, txt="{{ data.shipments|total('amount') }} {{ data.shipments[0].serial }}")
    assert render_preview_mail(sqlite_project).text == f"1.1 {10**23}"


def test_file_without_period_column_needs_all_periods(sqlite_project):
    configure_dataset(sqlite_project, SALES_CSV, period_column=None)
    assert "would mail the same rows" in load_project(sqlite_project.root).report_errors["shipments"]
    sqlite_project.configure_report(data={"shipments": {"all_periods": True}})
    assert render_preview_mail(sqlite_project).text == "$19,217.25"


@pytest.mark.parametrize(("column_type", "expected"), [("local", "$1.00"), ("instant", "$2.00")])
def test_timestamp_without_zone_needs_a_type(sqlite_project, column_type, expected):
    sqlite_project.set_tenants(acme="America/New_York")
    configure_dataset(sqlite_project, HEADER + "acme;1;2025-11-03 01:00;1\nacme;1;2025-11-04 01:00;2")
    with pytest.raises(DataError, match=r"row 2: the time in `day` has no zone. Set `data.shipments.types.day`"):
        render_preview_mail(sqlite_project)
    sqlite_project.configure_report(data={"shipments": {"types": {"day": column_type}}})
    assert render_preview_mail(sqlite_project).text == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("acme;1;;5", "row 2: `day` is blank"),
        ("acme;1;45964;5", "row 2: `day` is not a date"),
        ("acme;1;03/11/2025;5", 'row 2: `day` .* Set `data.shipments.input_formats.day` to "DMY" or "MDY"'),
        ("acme;1;2025-11-03;1.200", 'row 2: `amount` .* to "1,234.56" or "1.234,56"'),
    ],
)
def test_unusable_cell_fails_the_run_with_row_and_column(sqlite_project, row, message):
    configure_dataset(sqlite_project, HEADER + row)
    with pytest.raises(DataError, match=message):
        render_preview_mail(sqlite_project)


def test_declared_formats_resolve_ambiguous_columns(sqlite_project):
    input_formats = {"day": "DMY", "amount": "1.234,56"}
    configure_dataset(sqlite_project, HEADER + "acme;1;03/11/2025;1.200", input_formats=input_formats)
    assert render_preview_mail(sqlite_project).text == "$1,200.00"


def test_file_is_parsed_once_for_all_tenants_and_again_after_an_edit(sqlite_project, monkeypatch):
    configure_dataset(sqlite_project, SALES_CSV, period_column=None, all_periods=True)
    project, parsed_paths, parse_file = load_project(sqlite_project.root), [], source.parse_file
    monkeypatch.setattr(
        source, "parse_file", lambda path, options: parsed_paths.append(path) or parse_file(path, options)
    )
    query = project.get_report("shipments").dataset_queries["shipments"]
    os.utime(query.path, (0, 0))

    def count_rows(tenant_id):
        with sources.begin_transaction() as transaction:
            table = transaction.read_table(query, ReadRequest(header_columns=["day"], tenant_filter=tenant_id))
            return sum(map(len, table.batches))

    with SourcePools(project) as sources:
        assert (count_rows("acme"), count_rows("beta"), len(parsed_paths)) == (5, 1, 1)
        query.path.write_text(SALES_CSV.replace("acme", "beta"))
        assert count_rows("beta") == 6


@pytest.mark.parametrize("is_atomic", [False, True])
def test_file_that_changes_during_a_read_is_rejected_unless_it_is_renamed(sqlite_project, monkeypatch, is_atomic):
    configure_dataset(sqlite_project, SALES_CSV, period_column=None, all_periods=True)
    project, parse_file = load_project(sqlite_project.root), source.parse_file
    query = project.get_report("shipments").dataset_queries["shipments"]

    def parse_and_overwrite_file(path, options):
        table = parse_file(path, options)
        output_path = path.with_suffix(".tmp") if is_atomic else path
        output_path.write_text(SALES_CSV * 2)
        output_path.replace(path)
        return table

    monkeypatch.setattr(source, "parse_file", parse_and_overwrite_file)
    expectation = nullcontext() if is_atomic else pytest.raises(DataError, match="modified while it was being read")
    with SourcePools(project) as sources, sources.begin_transaction() as transaction, expectation:
        transaction.read_table(query, ReadRequest(header_columns=["day"], tenant_filter="acme"))


def test_subscriber_cell_prints_as_typed_and_formats_by_its_column(sqlite_project):
    configure_subscribers(
        sqlite_project, "{{ subscriber.fee }} {{ subscriber.fee|money('USD') }}", "1.200", "18.000,25"
    )
    assert render_preview_mail(sqlite_project, "1").text == "1.200 $1,200.00"


def test_ambiguous_subscriber_column_fails_only_if_its_value_is_needed(sqlite_project):
    configure_subscribers(sqlite_project, "{% if subscriber.fee %}{{ subscriber.fee }}{% endif %}", "7", "1.200")
    assert render_preview_mail(sqlite_project, "2").text == "1.200"
    write_body_templates(sqlite_project, txt="{% set fee = subscriber['fee'] %}{{ fee|money('USD') }}")
    with pytest.raises(DataError, match=r"list.csv, row 3: `fee` .* Set `subscribers.input_formats.fee`"):
        render_preview_mail(sqlite_project, "2")


def test_ambiguous_tenant_column_needs_a_declared_format(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file("tenants.csv", "id,timezone,since\nacme,UTC,04/03/2026")
    write_body_templates(sqlite_project, txt="{{ tenant.since|date }}")
    with pytest.raises(DataError, match=r"tenants.csv, row 2: `since` .* Set `input_formats.since`"):
        render_preview_mail(sqlite_project)
    sqlite_project.configure(input_formats={"since": "DMY"})
    assert render_preview_mail(sqlite_project).text == "Mar 4, 2026"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("rows|sort(attribute='amount')|join(' ', attribute='amount')", "7 10 1.200 18.000,25"),
        ("rows|selectattr('amount', '>', 9.5)|list|length", "3"),
        ("rows|sum(attribute='amount')", "19217.25"),
        ("rows[1].amount * 2 - rows[0].amount", "2393"),
        ("rows[1].amount|int", "1200"),
        ("rows|where(amount=1200)|length + rows|where(amount='1.200')|length", "2"),
        ("rows[1].amount + ' EUR'", "1.200 EUR"),
    ],
)
def test_template_operators_use_the_value_of_a_cell(sqlite_project, expression, expected):
    configure_dataset(sqlite_project, SALES_CSV, period_column=None, all_periods=True)
    write_body_templates(sqlite_project, txt=f"{{% set rows = data.shipments %}}{{{{ {expression} }}}}")
    assert render_preview_mail(sqlite_project).text == expected


def test_false_and_blank_cells_of_a_dataset_are_not_true(sqlite_project):
    rows = "".join(f"acme;1;2025-11-03;{paid}\n" for paid in ("TRUE", "false", ""))
    configure_dataset(sqlite_project, f"tenant;seller_id;day;paid\n{rows}")
    write_body_templates(sqlite_project, txt="{{ data.shipments|selectattr('paid')|list|length }}")
    assert render_preview_mail(sqlite_project).text == "1"


def test_table_and_attachment_show_the_values_of_cells(sqlite_project):
    configure_dataset(sqlite_project, SALES_CSV, attach="csv", columns=["day", "amount"])
    write_body_templates(sqlite_project, txt="{{ table(data.shipments, ['amount']) }}")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    [mail] = sqlite_project.relay.mails
    assert mail.message.get_body().get_content().split()[-2:] == ["1,200", "18,000.25"]
    [content] = get_attachment_contents(mail.message).values()
    assert parse_csv_attachment(content)[1:] == [["2025-11-03", "1200"], ["2025-11-03", "18000.25"]]


@pytest.mark.parametrize(
    ("row", "modification_day", "is_waiting"),
    [
        ("acme;1;02.11.2025;7", 3, True),
        ("acme;1;02.11.2025;7", 4, False),
        ("acme;1;03.11.2025;7", 3, False),
        ("beta;1;03.11.2025;7", 3, False),
        ("acme;1;20.11.2025;7", 1, False),
    ],
)
def test_run_waits_for_stale_file(sqlite_project, row, modification_day, is_waiting):
    configure_dataset(sqlite_project, f"{HEADER}{row}\n")
    modification_time = datetime(2025, 11, modification_day, 2, tzinfo=UTC).timestamp()
    os.utime(sqlite_project.root / "reports/shipments/sales.csv", (modification_time, modification_time))
    sqlite_project.run_cli("replay", "shipments", "--period", "2025-11-03", "--yes")
    [run] = sqlite_project.list_runs("--period", "2025-11-03")
    assert (run["state"] == "waiting") is is_waiting
    assert ("`touch` it" in (run["reason"] or "")) is is_waiting


def test_percentage_keeps_its_sign_in_table(sqlite_project):
    configure_dataset(sqlite_project, f"{HEADER}acme;1;03.11.2025;5%\nacme;1;03.11.2025;100%\n")
    write_body_templates(sqlite_project, txt="{{ table(data.shipments, ['amount']) }}")
    assert render_preview_mail(sqlite_project).text.split() == ["Amount", "5%", "100%"]


def test_formula_error_in_dataset_is_shown_and_not_left_out_of_total(sqlite_project):
    configure_dataset(sqlite_project, f"{HEADER}acme;1;03.11.2025;5\nacme;1;03.11.2025;#REF!\n")
    with pytest.raises(RenderError, match="'amount' cannot be totalled"):
        render_preview_mail(sqlite_project)
    write_body_templates(sqlite_project, txt="{{ table(data.shipments, ['amount']) }}")
    assert render_preview_mail(sqlite_project).text.split() == ["Amount", "5", "#REF!"]


def test_subscriber_workbook_may_have_twenty_digit_number(sqlite_project):
    configure_subscribers(sqlite_project, "{{ subscriber.fee }}")
    with Workbook(sqlite_project.root / "reports/shipments/list.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["tenant", "id", "owner", "email", "fee"])
        sheet.write_row(1, 0, ["acme", 1, 1, "s1@acme.test", 1.23456789012345e19])
    sqlite_project.configure_report(subscribers="list.xlsx")
    assert render_preview_mail(sqlite_project).text == "12345678901234500000"
