"""`per_subscriber.pdf_password`."""

import io
import subprocess

import pytest
from pypdf import PdfReader

from core.errors import ProjectError, RenderError
from reports.pdf.encryption import encrypt_pdf
from reports.project import load_project
from tests.reports.helpers import get_attachment_contents, render_preview_mail, set_source_rows, write_body_templates
from tests.reports.pdf.helpers import extract_text, render_document
from tests.support.project import REPORT_DATE

PASSWORD = "correct-horse"


def protect_report(project, password_sql=f"'{PASSWORD}'"):
    project.write_file(
        "reports/shipments/subscribers.sql", f"SELECT *, id AS owner, {password_sql} AS Pin FROM sellers"
    )
    project.configure_report(attach="pdf", per_subscriber={"pdf_password": "pin"})


@pytest.mark.parametrize(
    "typst_template", [None, "#json(bytes(sys.inputs.report)).blocks.first().text"], ids=["built-in", "Typst"]
)
def test_pdf_opens_only_with_the_password_and_has_repeatable_bytes(sqlite_project, typst_template):
    if typst_template:
        sqlite_project.write_file("templates/report.typ", typst_template)
    plain_pdf = render_document(sqlite_project, "<a href='https://acme.test/secret'>Balance</a>")
    pdf = encrypt_pdf(plain_pdf, "pässword")

    assert extract_text(pdf, "-upw", "pässword") == extract_text(plain_pdf)
    for wrong_password in ("", "password"):
        with pytest.raises(subprocess.CalledProcessError):
            extract_text(pdf, "-upw", wrong_password, "-opw", wrong_password)
    reader = PdfReader(io.BytesIO(pdf), password="pässword", strict=True)
    assert (reader.trailer["/Encrypt"]["/R"], reader.trailer["/Encrypt"]["/CF"]["/StdCF"]["/CFM"]) == (6, "/AESV3")
    assert reader.metadata == PdfReader(io.BytesIO(plain_pdf)).metadata
    assert b"acme.test".hex().encode() not in pdf
    assert encrypt_pdf(plain_pdf, "pässword") == pdf
    other_reader = PdfReader(io.BytesIO(encrypt_pdf(plain_pdf + b"\n", "pässword")), password="pässword")
    assert other_reader.trailer["/Encrypt"]["/U"] != reader.trailer["/Encrypt"]["/U"]


@pytest.mark.parametrize("typed_password", ["007", "01/02/1990", "1990-01-02T10:00"])
def test_password_in_a_file_is_used_as_typed(sqlite_project, typed_password):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file(
        "reports/shipments/list.csv", f"tenant,id,owner,email,pin\nacme,1,1,a@acme.test,{typed_password}"
    )
    sqlite_project.configure_report(attach="pdf", subscribers="list.csv", per_subscriber={"pdf_password": "pin"})
    write_body_templates(sqlite_project, html="Balance")
    [pdf] = render_preview_mail(sqlite_project).attachments
    assert "Balance" in extract_text(pdf.content, "-upw", typed_password)[0]


@pytest.mark.slow
def test_blank_password_fails_that_delivery_and_no_output_shows_a_password(sqlite_project, caplog):
    project = sqlite_project
    project.add_sellers(2)
    write_body_templates(project, html="{{ subscriber|tojson }}")
    protect_report(project, f"CASE id WHEN 1 THEN '{PASSWORD}' ELSE ' ' END")
    project.replay_period()
    project.run_worker_once()
    [mail] = project.relay.mails
    [pdf] = get_attachment_contents(mail.message).values()
    outputs = [mail.html, *extract_text(pdf, "-upw", PASSWORD)]
    assert all("s1@acme.test" in output for output in outputs)
    assert "pdf_password` is blank" in project.lookup_delivery("s2@acme.test", "--period", REPORT_DATE)["reason"]

    protect_report(project, f"'{PASSWORD}' || id")
    revise_arguments = ("revise", "shipments", "--tenant", "acme", "--period", REPORT_DATE)
    for arguments in (
        ("check", "--no-relay"),
        ("lookup", "s1@acme.test", "--json"),
        ("runs", "--json"),
        (*revise_arguments, "--diff", "--yes"),
    ):
        result = project.run_cli(*arguments)
        assert result.exit_code == 0, result.stderr
        outputs += (result.stdout, result.stderr)
    assert [output for output in (*outputs, caplog.text) if PASSWORD in output] == []
    project.run_worker_once()
    assert project.relay.recipients == {"s1@acme.test": 2, "s2@acme.test": 1}


@pytest.mark.slow
def test_revise_sends_the_document_again_only_to_those_whose_password_has_changed(sqlite_project):
    project = sqlite_project
    project.add_sellers(2)
    write_body_templates(project, html="Balance")
    protect_report(project)
    project.replay_period()
    project.run_worker_once()
    protect_report(project, f"CASE id WHEN 1 THEN 'replacement' ELSE '{PASSWORD} ' END")
    revise_arguments = ("revise", "shipments", "--period", REPORT_DATE, "--yes")
    output = project.run_cli(*revise_arguments, "--diff").stdout
    assert "PDF password" in output
    assert "replacement" not in output
    project.run_worker_once()
    assert project.relay.recipients == {"s1@acme.test": 2, "s2@acme.test": 1}
    [pdf] = get_attachment_contents(project.relay.mails[-1].message).values()
    assert "Balance" in extract_text(pdf, "-upw", "replacement")[0]
    assert project.run_cli_json(*revise_arguments)["newly_queued"] == 0


def test_template_cannot_read_the_password(sqlite_project):
    sqlite_project.add_sellers(1)
    protect_report(sqlite_project)
    write_body_templates(sqlite_project, html="{{ subscriber.Pin }}")
    with pytest.raises(RenderError, match="there is no field `Pin`"):
        render_preview_mail(sqlite_project)


@pytest.mark.parametrize("document", [None, "Summary"], ids=["table in the PDF", "table only in the mail"])
def test_rows_that_the_mail_omits_go_only_in_the_protected_pdf(sqlite_project, monkeypatch, document):
    monkeypatch.setattr("reports.attachments.planner._MAX_DOCUMENT_TABLE_ROW_COUNT", 3)
    items = [f"row{index}" for index in range(5)]
    set_source_rows(sqlite_project, "item", *zip(items))
    write_body_templates(sqlite_project, html="{{ table(data.shipments, ['item'], limit=1) }}")
    if document:
        sqlite_project.write_file("reports/shipments/document.html", document)
    protect_report(sqlite_project)
    [pdf] = render_preview_mail(sqlite_project).attachments
    assert [line for line in extract_text(pdf.content, "-upw", PASSWORD)[-1].splitlines() if "row" in line] == items


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"per_subscriber": {"pdf_password": "pin"}}, 'needs attach = ["pdf"]'),
        ({"attach": "pdf", "per_subscriber": {"pdf_password": "ID"}}, "whose values are shown"),
    ],
)
def test_invalid_password_settings(sqlite_project, settings, expected_error):
    sqlite_project.configure_report(**settings)
    with pytest.raises(ProjectError) as error:
        load_project(sqlite_project.root).get_report("shipments")
    assert expected_error in str(error.value)


@pytest.mark.parametrize(
    ("stored_password", "typed_password", "normalized_password"),
    [("パス\uff12", "パス\uff12", "パス2"), ("mu\u0308ller  \r\n", "mu\u0308ller", "müller")],
    ids=["full-width digit", "decomposed and padded"],
)
def test_pdf_opens_whether_or_not_the_reader_normalizes_the_password(
    sqlite_project, stored_password, typed_password, normalized_password
):
    pdf = encrypt_pdf(render_document(sqlite_project, "Balance"), stored_password)
    assert "Balance" in extract_text(pdf, "-upw", typed_password)[0]
    assert "Balance" in extract_text(pdf, "-opw", normalized_password)[0]
    with pytest.raises(subprocess.CalledProcessError):
        extract_text(pdf, "-opw", "")
