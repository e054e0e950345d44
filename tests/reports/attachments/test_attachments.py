"""Attachments of complete mails, from the source rows to the relay."""

import re
from datetime import date, datetime

import pytest

from reports.attachments.csv_writer import CsvWriter
from tests.reports.helpers import (
    get_attachment_contents,
    parse_csv_attachment,
    parse_raw_mail,
    parse_xlsx_attachment,
    render_preview_mail,
    set_source_rows,
    write_body_templates,
)
from tests.support.project import REPORT_DATE


def render_attachments(project):
    return get_attachment_contents(parse_raw_mail(render_preview_mail(project).eml))


def send_run_with_large_owner(project, row_count):
    """Send a run with CSV attachments to three sellers, the first of whom has `row_count` rows."""
    project.add_sellers(3)
    project.execute_sql(
        f"WITH RECURSIVE series(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM series WHERE n < {row_count}) "
        f"INSERT INTO shipments SELECT 'acme', 1, hex(randomblob(12)), '{REPORT_DATE} 13:00:00' FROM series"
    )
    write_body_templates(project)
    project.configure_report(data={"shipments": {"attach": "csv"}})
    project.replay_period()
    project.run_worker_once()


def test_csv_uses_configured_delimiter_decimal_mark_and_file_name(sqlite_project):
    set_source_rows(sqlite_project, "item, amount", ("Größe", 1.5))
    sqlite_project.configure(mail={"csv_delimiter": ";", "csv_decimal": ","})
    sqlite_project.configure_report(
        data={"shipments": {"attach": "csv", "columns": ["item", "amount"], "file_name": "出荷/{{ tenant.id }}"}}
    )
    assert render_attachments(sqlite_project) == {"出荷-acme.csv": "\ufeffitem;amount\r\nGröße;1,5\r\n".encode()}


def test_colliding_file_names_are_made_unique_within_each_format(sqlite_project):
    sqlite_project.add_sellers(1)
    dataset = {"query": "shipments.sql", "owner": "seller_id", "attach": "csv"}
    sqlite_project.configure_report(
        data={
            "shipments": {"attach": ["csv", "xlsx"], "file_name": "a"},
            "same_name": dataset | {"file_name": "a"},
            "same_after_sanitizing": dataset | {"file_name": "A?"},
            "same_as_counter": dataset | {"file_name": "a-2"},
        }
    )
    names = [attachment.name for attachment in render_preview_mail(sqlite_project).attachments]
    assert names == ["a.csv", "a.xlsx", "a-3.csv", "A-4.csv", "a-2.csv"]


@pytest.mark.slow
def test_attachments_hold_only_owner_rows_and_resent_copy_has_same_bytes(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.add_shipments(("acme", 1, '#panic("x") $', f"{REPORT_DATE} 13:00:00"))
    write_body_templates(sqlite_project)
    sqlite_project.configure_report(attach="pdf", data={"shipments": {"attach": ["csv", "xlsx"]}})
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    [original] = sqlite_project.relay.get_mails_to("s2@acme.test")
    sqlite_project.run_cli_json("resend", original.key, "--yes")
    sqlite_project.run_worker_once()

    attachments = get_attachment_contents(original.message)
    expected_rows = [["seller_id", "item", "updated_at"], ["2", f"acme-2-{REPORT_DATE}", f"{REPORT_DATE} 12:00:00"]]
    assert parse_csv_attachment(attachments[f"shipments-{REPORT_DATE}.csv"]) == expected_rows
    expected_rows[1][2] = datetime.fromisoformat(expected_rows[1][2])
    assert parse_xlsx_attachment(attachments[f"shipments-{REPORT_DATE}.xlsx"]) == expected_rows
    assert attachments[f"shipments-{REPORT_DATE}.pdf"].startswith(b"%PDF")
    [_, copy] = sqlite_project.relay.get_mails_to("s2@acme.test")
    assert get_attachment_contents(copy.message) == attachments
    assert sqlite_project.get_state_counts() == {"sent": 3}


def test_shared_dataset_is_written_once_and_owned_dataset_per_subscriber(sqlite_project, monkeypatch):
    written_stems = []
    write_attachment = CsvWriter.write_attachment

    def record_write(writer, stem, content):
        written_stems.append(stem)
        return write_attachment(writer, stem, content)

    monkeypatch.setattr(CsvWriter, "write_attachment", record_write)
    sqlite_project.add_sellers(3)
    sqlite_project.write_file("reports/shipments/news.sql", "SELECT 'Open on Sunday' AS headline")
    shared_dataset = {"query": "news.sql", "shared": True, "all_tenants": True, "attach": "csv"}
    sqlite_project.configure_report(data={"news": shared_dataset, "shipments": {"attach": "csv", "columns": ["item"]}})
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    for seller_id in "123":
        [mail] = sqlite_project.relay.get_mails_to(f"s{seller_id}@acme.test")
        attachments = get_attachment_contents(mail.message)
        assert {name: parse_csv_attachment(content)[1:] for name, content in attachments.items()} == {
            f"news-{REPORT_DATE}.csv": [["Open on Sunday"]],
            f"shipments-{REPORT_DATE}.csv": [[f"acme-{seller_id}-{REPORT_DATE}"]],
        }
    assert written_stems.count(f"news-{REPORT_DATE}") == 1


def test_large_pdf_has_repeatable_bytes(sqlite_project):
    set_source_rows(sqlite_project, "item", *[(f"{index:040}",) for index in range(300)])
    write_body_templates(sqlite_project)
    sqlite_project.configure_report(attach="pdf")
    assert render_preview_mail(sqlite_project).attachments == render_preview_mail(sqlite_project).attachments


@pytest.mark.slow
def test_large_owner_gets_truncated_mail_with_zipped_csv_and_does_not_delay_others(sqlite_project):
    send_run_with_large_owner(sqlite_project, row_count=60_000)
    last_mail = sqlite_project.relay.mails[-1]
    assert last_mail.recipients == ["s1@acme.test"]
    assert "of 60,000 rows" in last_mail.html
    assert len(last_mail.html) < 90_000
    archive = get_attachment_contents(last_mail.message)[f"shipments-{REPORT_DATE}.zip"]
    assert len(parse_csv_attachment(archive)) == 60_001


def test_mail_over_relay_size_limit_fails_with_reason(sqlite_project):
    sqlite_project.relay.stop()
    sqlite_project.relay.options["data_size_limit"] = 100_000
    sqlite_project.relay.start()
    send_run_with_large_owner(sqlite_project, row_count=3000)
    assert sqlite_project.get_state_counts() == {"sent": 2, "failed": 1}
    assert "too large" in sqlite_project.lookup_delivery("s1@acme.test", "--period", REPORT_DATE)["reason"]


@pytest.mark.parametrize(
    "templates",
    [
        {"txt": "Hello\n\n#{{ subscriber.name }}"},
        {"html": "<h3>A</h3><table><tr><td>a</td><td></td></tr><tr><td>b</td><td>2</td><td>x</td></tr></table>"},
        {"html": "{{ line_chart(data.shipments, 'item', 'amount') }}{{ bar_chart(data.shipments, 'item', 'amount') }}"},
        {"html": "{{ figures({}) }}{{ table([]) }}{{ bar_chart([], 'a', 'b') }}{{ table(data.shipments, limit=0) }}"},
    ],
    ids=["text only", "ragged table", "charts of zero", "empty components"],
)
def test_edge_case_body_renders_as_pdf(sqlite_project, templates):
    set_source_rows(sqlite_project, "item, amount", ("a", 0))
    write_body_templates(sqlite_project, **templates)
    sqlite_project.configure_report(attach="pdf", file_name="Übersicht")
    assert render_attachments(sqlite_project)["Übersicht.pdf"].startswith(b"%PDF")


@pytest.mark.parametrize(("column_count", "is_landscape"), [(3, False), (12, True)])
def test_pdf_with_wide_table_is_landscape(sqlite_project, column_count, is_landscape):
    column_list = ", ".join(f"c{index}" for index in range(column_count))
    set_source_rows(sqlite_project, column_list, ("ORD-12345-678",) * column_count)
    write_body_templates(sqlite_project)
    sqlite_project.configure_report(attach="pdf")
    [pdf] = render_preview_mail(sqlite_project).attachments
    width, height = map(float, re.search(rb"/MediaBox ?\[0 0 (\S+) (\S+?)\]", pdf.content).groups())
    assert (width > height) == is_landscape


def test_postgres_types_are_written_as_numbers_and_local_times(postgres_project):
    project = postgres_project
    project.configure(sources={"default": project.ledger_url})
    project.set_tenants(acme="Asia/Tokyo")
    project.write_file(
        "reports/shipments/subscribers.sql", "SELECT :tenant AS tenant, 1 id, 1 AS owner, 'a@b.test' email"
    )
    project.write_file(
        "reports/shipments/shipments.sql",
        "SELECT :tenant AS tenant, 1 AS seller_id, -12.50::numeric AS amount, "
        "timestamptz '2026-03-01 12:00Z' AS updated_at, date '2026-03-01' AS day, NULL AS note",
    )
    project.configure_report(data={"shipments": {"attach": ["csv", "xlsx"]}})
    write_body_templates(project)
    mail = render_preview_mail(project)
    csv_content, xlsx_content = (attachment.content for attachment in mail.attachments)
    local_time = datetime.fromisoformat("2026-03-01 21:00")
    assert parse_csv_attachment(csv_content)[1] == ["1", "-12.50", "2026-03-01 21:00:00", "2026-03-01", ""]
    assert parse_xlsx_attachment(xlsx_content)[1] == ["1", -12.5, local_time, date(2026, 3, 1), ""]
    assert "-12.50" in mail.text
    assert "9:00" in mail.text
