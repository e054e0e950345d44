"""CSV and Excel files as sources of tenants and subscribers."""

import pytest
from xlsxwriter import Workbook

from core.errors import DataError, ProjectError
from reports.sources.spreadsheet import MAX_SPREADSHEET_BYTES, read_spreadsheet
from tests.reports.helpers import render_preview_mail

CANONICAL_CSV = "id,email,name\n42,zoe@x.test,Zoë\n007,bo@x.test,Bo\n"
EXPECTED_ROWS = [{"id": "42", "email": "zoe@x.test", "name": "Zoë"}, {"id": "007", "email": "bo@x.test", "name": "Bo"}]


def read_rows(path):
    table = read_spreadsheet(path, ("id", "email"))
    return [dict(zip(table.columns, row, strict=True)) for rows in table.batches for row in rows]


def write_workbook(path, *sheets):
    with Workbook(path) as workbook:
        for rows in sheets:
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 1, row)
    return path


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV.replace(",", ";"),
        CANONICAL_CSV.replace(",", "\t"),
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace("id,email,name", " ID , E-Mail ,NAME\xa0"),
        CANONICAL_CSV.replace("\n", "\n\n,,\n"),
        'Sellers, "autumn" list\n\n' + CANONICAL_CSV,
        CANONICAL_CSV.replace("42", "42.0"),
        CANONICAL_CSV.replace("\n", ",,\n"),
        CANONICAL_CSV.replace("007", "id,email,name\n007"),
    ],
)
def test_csv_formatting_variants_give_same_rows(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert read_rows(tmp_path / "a.csv") == EXPECTED_ROWS


def test_workbook_gives_same_rows_as_csv(tmp_path):
    rows = [["Sellers"], [], ["ID ", "Email", "Name"], [42, "zoe@x.test", "Zoë"], [], ["007", " bo@x.test", "Bo"]]
    assert read_rows(write_workbook(tmp_path / "a.xlsx", [["Notes"]], rows)) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CANONICAL_CSV.replace("007", "1.23457E+15").encode(), "row 3: the id 1.23457E.15 has been rounded"),
        (CANONICAL_CSV.replace("Zoë", "Lee, Zoë").encode(), "row 2 has more cells"),
        (CANONICAL_CSV.replace("Zoë", '"Zoë').encode(), "quote is not closed"),
        (CANONICAL_CSV.replace("name", "Email").encode(), "two columns called `email`"),
        (CANONICAL_CSV.replace("email", "mail").encode(), "no header with the columns id, email"),
        (CANONICAL_CSV.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_malformed_csv_is_rejected_with_its_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises((DataError, ProjectError), match=message):
        read_rows(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("owner", "cause"),
    [
        *((f"1{separator}001", "thousands separators") for separator in ",. \xa0\u202f'\u2019"),
        *((owner, "thousands separators") for owner in ("1,00,001", "1,001.00", "1 001,00")),
        *((owner, "error of a formula") for owner in ("#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV")),
        ("\uff11\uff10", "digits 0 to 9"),
    ],
)
def test_corrupted_owner_id_is_rejected(tmp_path, owner, cause):
    (tmp_path / "a.csv").write_text(f"id;email;owner\n1;a@x.test;{owner}\n")
    with pytest.raises(DataError, match=f"row 2: .*{cause}"):
        read_rows(tmp_path / "a.csv")


@pytest.mark.parametrize("owner", ["#1001", "12 34", "10.100.100.0", "A 001"])
def test_unusual_owner_id_is_preserved(tmp_path, owner):
    (tmp_path / "a.csv").write_text(f"id;email;owner\n1;a@x.test;{owner}\n")
    assert read_rows(tmp_path / "a.csv")[0]["owner"] == owner


def test_formula_error_is_blank_in_value_column_and_rejected_in_owner_column(tmp_path):
    def read_with_formula_errors(*cell_references):
        with Workbook(tmp_path / "a.xlsx") as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_row("A1", ["id", "email", "owner", "name"])
            sheet.write_row("A2", [1, "a@x.test", 7, "Ann"])
            for cell_reference in cell_references:
                sheet.write_formula(cell_reference, "=NA()", None, "#N/A")
        return read_rows(tmp_path / "a.xlsx")

    assert read_with_formula_errors("D2", "C3") == [{"id": "1", "email": "a@x.test", "owner": "7", "name": ""}]
    with pytest.raises(DataError, match="row 2: the id #N/A is the error of a formula"):
        read_with_formula_errors("C2")


def test_workbook_with_rounded_id_or_two_matching_sheets_is_rejected(tmp_path):
    rows = [["id", "email"], [1234567890123456789.0, "a@x.test"]]
    with pytest.raises(DataError, match=r"row 2: .* too long to be exact"):
        read_rows(write_workbook(tmp_path / "a.xlsx", rows))
    with pytest.raises(DataError, match="2 sheets"):
        read_rows(write_workbook(tmp_path / "b.xlsx", rows, rows))


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(MAX_SPREADSHEET_BYTES + 1)
    with pytest.raises(DataError, match="the limit is 50,000,000"):
        read_rows(tmp_path / "a.csv")


def test_note_lists_subscribers_with_blank_id_blank_owner_or_misspelled_tenant(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.configure_report(subscribers="list.csv")
    sqlite_project.write_file(
        "reports/shipments/list.csv",
        "tenant,id,owner,email,name\nacme,1,1.0,a@x.test\nacme,,1,b@x.test\nAcme,3,1,c@x.test\nacme,4,,d@x.test",
    )
    mail = render_preview_mail(sqlite_project)
    assert "acme-1-" in mail.text
    assert "blank in row 3" in mail.notes[0] and "'Acme' is not spelt exactly" in mail.notes[0]
    assert "has no owner in 1 of its rows (it is blank in row 5)" in mail.notes[0]
