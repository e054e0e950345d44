"""`reportfan test` renders a report from fixture rows, with no database, ledger or relay."""

import re

import pytest

from reports.project import load_project
from tests.support.project import REPORT_DATE, ProjectFixture

CASE = "reports/shipments/tests/monday"
SUBSCRIBERS = "id,owner,email,name\n1,1,ana@acme.test,Ana\n2,2,bo@acme.test,Bo\n3,3,cy@acme.test,Cy\n"
SHIPMENTS = "seller_id,item,amount\n1,lamp,1234.50\n2,mug,8\n"
AMOUNTS_TEMPLATE = "{% for row in data.shipments %}{{ row.item }}: {{ row.amount|number(2) }}\n{% endfor %}"


@pytest.fixture
def project(tmp_path, relay):
    """A project with one test case, and with neither a ledger nor a source."""
    project = ProjectFixture(tmp_path, "sqlite:///missing.db", relay)
    project.configure(sources=None)
    (tmp_path / "reports/shipments/body.html").unlink()
    project.write_file("reports/shipments/body.txt", AMOUNTS_TEMPLATE)
    project.write_file(f"{CASE}/test.toml", f"period = {REPORT_DATE}")
    project.write_file(f"{CASE}/subscribers.csv", SUBSCRIBERS)
    project.write_file(f"{CASE}/shipments.csv", SHIPMENTS)
    return project


def record_output(project):
    result = project.run_cli("test", "--update")
    assert result.exit_code == 0, result
    return (project.root / CASE / "expected.snap").read_text()


def test_output_is_recorded_then_compared(project):
    result = project.run_cli("test")
    assert result.exit_code == 1 and "expected.snap does not exist yet" in result.stdout
    assert record_output(project) == (
        "Tenant acme, period 2025-11-03\n\n"
        "=== Subscriber 1 <ana@acme.test>\nFrom: Reports <reports@shop.test>\nSubject: Shipments for 2025-11-03\n\n"
        "lamp: 1,234.50\n\n"
        "=== Subscriber 2 <bo@acme.test>\nFrom: Reports <reports@shop.test>\nSubject: Shipments for 2025-11-03\n\n"
        "mug: 8.00\n\n"
        "=== Subscriber 3 <cy@acme.test>\nNot sent (skipped): There was nothing to report for this period.\n"
    )
    assert project.run_cli("test", "shipments", "--case", "monday").stdout == "passed  shipments/monday\n1 passed.\n"

    project.write_file(f"{CASE}/shipments.csv", SHIPMENTS.replace("mug,8", "mug,9"))
    result = project.run_cli("test", "--json")
    assert result.exit_code == 1 and not (project.root / "missing.db").exists() and not project.relay.mails
    assert [line for line in result.json[0]["diff"][2:] if line[0] != " "] == [
        "@@ -11,5 +11,5 @@ Subscriber 2 <bo@acme.test>",
        "-mug: 8.00",
        "+mug: 9.00",
    ]


def test_cases_are_not_templates_and_survive_windows_line_endings(project, monkeypatch):
    monkeypatch.setenv("REPORTFAN_SOURCES__DEFAULT", "sqlite:///source.db")
    version = load_project(project.root).reports["shipments"].templates.version
    (project.root / CASE / "expected.snap").write_bytes(record_output(project).replace("\n", "\r\n").encode())
    assert project.run_cli("test").exit_code == 0
    assert load_project(project.root).reports["shipments"].templates.version == version


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("shipments.csv", "\ufeffShipments\r\n\r\nSeller ID;Item;Amount\r\n1;lamp;1.234,50\r\n2;mug;8\r\n;;\r\n"),
        ("shipments.csv", "tenant,seller_id,item,amount\nacme,1,lamp,1234.5\nacme,2,mug,8\nbolt,2,other,1\n"),
        ("shipments.jsonl", '{"seller_id":1,"item":"lamp","amount":1234.5}\n{"seller_id":2,"item":"mug","amount":8}'),
    ],
)
def test_rows_give_the_same_output_however_they_are_saved(project, is_shared, file_name, text):
    if is_shared:
        project.configure_report(data={"shipments": {"owner": None, "shared": True}})
    record_output(project)
    (project.root / CASE / "shipments.csv").unlink()
    project.write_file(f"{CASE}/{file_name}", text)
    result = project.run_cli("test")
    assert result.exit_code == 0, result.stdout


def test_ambiguous_date_needs_its_format_and_timestamps_are_in_utc(project):
    project.set_tenants(acme="UTC", berlin="Europe/Berlin")
    project.write_file("reports/shipments/body.txt", "{{ data.shipments[0].at|datetime('yyyy-MM-dd HH:mm') }}")
    project.write_file(f"{CASE}/shipments.csv", "seller_id,at\n1,03/11/2025 12:00\n")
    project.write_file(f"{CASE}/test.toml", settings := f"period = {REPORT_DATE}\ntenant = 'berlin'\n")
    result = project.run_cli("test", "--update")
    assert result.exit_code == 2 and "`data.shipments.input_formats.at`" in result.stdout
    project.write_file(f"{CASE}/test.toml", settings + "data.shipments.input_formats.at = 'DMY'")
    assert "\n2025-11-03 13:00\n" in record_output(project)


def test_output_has_html_and_attached_tables(project):
    project.configure_report(data={"shipments": {"attach": ["csv", "xlsx"], "columns": ["item", "amount"]}})
    project.write_file("reports/shipments/body.html", '<p style="color: red">Only in HTML</p>')
    output = record_output(project)
    assert "--- HTML\nOnly in HTML\n" in output
    assert "--- Attachment shipments-2025-11-03.csv\nitem | amount\nlamp | 1234.50\n" in output
    assert "lamp | 1234.5\n" in output.partition("--- Attachment shipments-2025-11-03.xlsx")[2]


def test_output_follows_windows_send_if_and_recipients(project):
    previous_day = {"query": "shipments.sql", "owner": "seller_id", "window": "previous"}
    condition = "data.shipments|total('amount') > data.before|total('amount')"
    project.configure_report(data={"before": previous_day}, send_if=condition, cc="boss@acme.test")
    project.write_file("reports/shipments/body.txt", "{{ data.before[0].amount }} on {{ windows.before.first_day }}")
    project.write_file(f"{CASE}/before.csv", "seller_id,amount\n1,5\n2,9\n")
    _, first_mail, second_mail, _ = record_output(project).split("=== ")
    assert re.search(r"^Sent to .*boss@acme.test", first_mail, re.MULTILINE) and "5 on 2025-11-02" in first_mail
    assert "(skipped)" in second_mail and "send_if" in second_mail and "Subject" not in second_mail

    project.configure_report(send_if="data.shipments[0].amuont")
    result = project.run_cli("test", "--update")
    assert result.exit_code == 1 and "amuont" in result.stdout


def test_output_follows_translations_and_frequencies(project):
    project.configure_report(every=["day", "week"], per_subscriber={"every": "frequency"})
    project.write_file("reports/shipments/body.txt", '{{ _("Hello") }} {{ subscriber.id }}')
    project.write_file("reports/shipments/translations.toml", '[de]\nHello = "Hallo"')
    subscribers = "id,owner,email,locale,frequency\n1,1,a@acme.test,de,day\n2,2,b@acme.test,,\n3,1,c@acme.test,,week\n"
    project.write_file(f"{CASE}/subscribers.csv", subscribers)
    assert re.findall(r"H[ae]llo \d", record_output(project)) == ["Hallo 1", "Hello 2"]


@pytest.mark.slow
def test_output_has_the_document_and_the_workbook_but_no_password(project):
    project.configure_report(attach=["pdf", "xlsx"])
    project.write_file("reports/shipments/document.html", "<p>Statement of {{ subscriber.name }}</p>")
    output = record_output(project)
    assert "Statement of Ana" in output and "--- Attachment shipments-2025-11-03.pdf" in output
    assert "lamp | 1234.5\n" in output.partition("--- Attachment shipments-2025-11-03.xlsx")[2]
    assert project.run_cli("test").exit_code == 0

    project.configure_report(attach="pdf", per_subscriber={"pdf_password": "pin"})
    project.write_file(f"{CASE}/subscribers.csv", "id,owner,email,name,pin\n1,1,ana@acme.test,Ana,s3cret\n")
    output = record_output(project)
    assert "Statement of Ana" in output and "s3cret" not in output


def test_event_report_has_a_fixed_time_and_no_conditions(project):
    project.write_file("reports/shipments/when.sql", "SELECT 0")
    project.configure_report(every=None, at=None, event="shipped", when="when.sql", subject="{{ event.data.ref }}")
    project.write_file("reports/shipments/shipments.sql", "SELECT :ref AS item")
    project.write_file("reports/shipments/body.txt", "{{ event.at|date('yyyy-MM-dd') }}")
    project.write_file(f"{CASE}/test.toml", "event.ref = 'A-7'")
    assert "Subject: A-7\n\n2026-01-01\n" in record_output(project)


def test_tenants_of_a_database_are_replaced_by_a_fixture(project):
    project.write_file("tenants.sql", "SELECT id, timezone FROM tenants")
    project.configure(tenants="tenants.sql")
    assert "needs a tenants.csv" in project.run_cli("test").stdout
    project.write_file(f"{CASE}/tenants.csv", "id,timezone,locale\nberlin,Europe/Berlin,de\n")
    assert "lamp: 1.234,50" in record_output(project)


@pytest.mark.parametrize(
    ("name", "text", "expected_exit_code", "expected_message"),
    [
        ("reports/shipments/body.txt", "\n{{ subscriber.nmae }}", 1, "For subscriber 1: body.txt, line 2"),
        ("reports/shipments/body.txt", "{% if %}", 2, "body.txt, line 1"),
        (f"{CASE}/test.toml", "", 2, "set only a `period`"),
        (f"{CASE}/test.toml", "period = '2025-11-03..2025-11-04'", 2, "is not one period"),
        (f"{CASE}/test.toml", "period = '2025-11-03'\ntenant = 'nobody'", 2, "nobody"),
        (f"{CASE}/shipment.csv", SHIPMENTS, 2, "Did you mean"),
        (f"{CASE}/shipments.jsonl", "", 2, "both have rows"),
        (f"{CASE}/shipments.csv", "item\nlamp\n", 2, "no header with the columns seller_id"),
        ("reports/shipments/tests/new/subscribers.csv", SUBSCRIBERS, 2, "test.toml: No such file"),
    ],
)
def test_error_names_its_cause_and_records_nothing(project, name, text, expected_exit_code, expected_message):
    expected_output = record_output(project)
    project.write_file(name, text)
    result = project.run_cli("test", "--update")
    assert result.exit_code == expected_exit_code and expected_message in result.stdout
    assert (project.root / CASE / "expected.snap").read_text() == expected_output


def test_running_no_case_is_an_error(project):
    assert "Did you mean" in project.run_cli("test", "--case", "mondy").stderr
    project.configure_report("invoices")
    result = project.run_cli("test", "invoices")
    assert result.exit_code == 2 and "reports/invoices/tests/NAME/" in result.stderr


def test_late_fixture_fills_the_late_rows_of_its_dataset(project):
    project.write_file("reports/shipments/body.txt", AMOUNTS_TEMPLATE + "Late: {{ late.shipments|total('amount') }}")
    project.write_file(f"{CASE}/late.shipments.csv", "seller_id,item,amount\n1,rug,5\n1,mat,6\n3,cup,7\n")
    result = project.run_cli("test", "--update")
    assert result.exit_code == 2 and "needs `data.shipments.id`" in result.stdout

    project.configure_report(data={"shipments": {"query": "shipments.sql", "owner": "seller_id", "id": "item"}})
    output = record_output(project)
    assert re.findall(r"^\w+: [\d,.]+$", output, re.MULTILINE) == [
        *("lamp: 1,234.50", "Late: 11"),
        *("mug: 8.00", "Late: 0"),
        "Late: 7",
    ]

    project.write_file(f"{CASE}/late.shipments.csv", "seller_id,amount,item\n1,5,rug\n")
    result = project.run_cli("test")
    assert result.exit_code == 2 and "must have the same columns as shipments.csv" in result.stdout


@pytest.mark.parametrize(
    ("cell", "column_type", "expected_text"),
    [
        ("45964", "date", "2025-11-03"),
        ("45964.75", "local", "2025-11-03 18:00:00"),
        ("45964", "decimal", "45964"),
    ],
)
def test_excel_serial_date_needs_a_type_and_is_then_converted(project, cell, column_type, expected_text):
    project.write_file("reports/shipments/body.txt", "Sold {{ data.shipments[0].sold_on }}.")
    project.write_file(f"{CASE}/shipments.csv", f"seller_id,sold_on\n1,{cell}\n")
    result = project.run_cli("test", "--update")
    assert result.exit_code == 2 and "how Excel saves 2025-11-03" in result.stdout

    project.write_file(f"{CASE}/test.toml", f"period = {REPORT_DATE}\ndata.shipments.types.sold_on = '{column_type}'")
    assert f"Sold {expected_text}." in record_output(project)


def test_amount_that_moves_to_another_column_of_the_document_fails_the_case(project):
    project.configure_report(attach="pdf")
    project.write_file("reports/shipments/body.txt", "Cover note")
    project.write_file("reports/shipments/document.html", "{{ table(data.shipments, ['item', 'debit', 'credit']) }}")
    project.write_file(f"{CASE}/shipments.csv", "seller_id,item,debit,credit\n1,lamp,10,\n1,mug,1,2\n")
    record_output(project)
    project.write_file(f"{CASE}/shipments.csv", "seller_id,item,debit,credit\n1,lamp,,10\n1,mug,1,2\n")
    result = project.run_cli("test")
    assert result.exit_code == 1 and "-lamp     10\n  +lamp             10\n" in result.stdout
