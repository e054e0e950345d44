"""The project that `init` writes."""

import io
import re
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from python_calamine import CalamineWorkbook

from reports.attachments.registry import DOCUMENT_FORMATS
from tests.reports.pdf.helpers import assert_legible, extract_text
from tests.support.project import invoke_cli

pytestmark = pytest.mark.slow


def create_project(directory):
    """Return a function that runs a command on a new starter project, and returns its JSON output."""
    assert invoke_cli("init", directory).exit_code == 0

    def run_command(*arguments):
        result = invoke_cli(*arguments, "--project", directory, "--json")
        assert result.exit_code == 0, result
        return result.json

    return run_command


def preview_german_statement(run_command, output_directory):
    """Return the content of each file of the preview, by its name without the period."""
    run_command("preview", "statement", "--tenant", "berlin", "--subscriber", "42", "--out", output_directory)
    return {re.sub(r"-\d{4}-\d\d", "", path.name): path.read_bytes() for path in output_directory.rglob("*.*")}


def read_sheets(content):
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    return {
        name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in workbook.sheet_names
    }


def list_check_notes(run_command):
    return [result["message"] for result in run_command("check", "--no-relay") if result["advice"]]


def test_starter_passes_check_its_cases_and_a_dry_run(tmp_path):
    run_command = create_project(tmp_path)
    assert list_check_notes(run_command) == []
    assert len(run_command("test")) == 1
    for report_id, min_mail_count in (("shipments", 2), ("statement", 5)):  # quiet sellers get no daily mail
        for dry_run in run_command("preview", report_id, "--all"):
            assert dry_run["to_send"] >= min_mail_count and dry_run["notes"] == []


def test_statement_for_berlin_is_german_and_its_files_agree(tmp_path):
    files = preview_german_statement(create_project(tmp_path / "project"), tmp_path / "preview")
    assert files.keys() == {"mail.html", "mail.txt", "mail.eml", "Abrechnung.pdf", "Abrechnung.xlsx"}
    sheets = read_sheets(files["Abrechnung.xlsx"])
    assert list(sheets) == ["Buchungen", "Vormonat"]
    headings, *rows, totals = sheets["Buchungen"]
    assert headings == sheets["Vormonat"][0] == ["Datum", "Bestellnummer", "Artikel", "Betrag"]
    assert totals[3] == pytest.approx(sum(row[3] for row in rows)) and min(row[3] for row in rows) < 0

    net_sales = f"{totals[3]:,.2f}".translate(str.maketrans(",.", ".,"))
    mail_text, pdf_text = files["mail.txt"].decode(), "\n".join(extract_text(files["Abrechnung.pdf"]))
    assert f"Umsatz: {net_sales}" in mail_text and f"Summe {net_sales}" in pdf_text
    assert not re.search(r"(?i)\b(?:your|sales?|refunds?|order|item|amount|total|from)\b", mail_text + pdf_text)
    assert_legible(files["Abrechnung.pdf"])


def test_starter_works_without_the_pdf_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(DOCUMENT_FORMATS, "pdf", replace(DOCUMENT_FORMATS["pdf"], optional_module="missing_module"))
    run_command = create_project(tmp_path / "project")
    [note] = list_check_notes(run_command)
    assert note.endswith('document.html is sent only if the report has attach = ["pdf"].')
    files = preview_german_statement(run_command, tmp_path / "preview")
    assert files.keys() == {"mail.html", "mail.txt", "mail.eml", "Abrechnung.xlsx"}
    assert read_sheets(files["Abrechnung.xlsx"])["Buchungen"][0] == ["Datum", "Bestellnummer", "Artikel", "Betrag"]


def test_sample_sellers_need_no_font_besides_the_bundled_one(tmp_path):
    create_project(tmp_path)
    with closing(sqlite3.connect(tmp_path / "marketplace.db")) as connection:
        texts = connection.execute("SELECT name FROM sellers UNION SELECT item FROM shipments").fetchall()
    assert max(character for [text] in texts for character in text) <= "\N{LATIN SMALL LETTER LONG S}"
