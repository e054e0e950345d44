"""Helpers that render one mail through the real snapshot and rendering code, without a ledger or a relay."""

import csv
import email
import email.policy
import io
import zipfile

from PIL import Image
from python_calamine import CalamineWorkbook

from operations.authoring.context import open_preview_context
from operations.authoring.preview import preview_mail
from reports.project import load_project
from scheduler.periods.selection import parse_selection
from tests.support.project import REPORT_DATE

BODY_TEMPLATE_PREFIX = "reports/shipments/body"
ZIP_SIGNATURE = b"PK"


def write_body_templates(project, **sources_by_suffix):
    """Replace all of the report's body templates. The keyword `de_html` writes `body.de.html`."""
    for path in project.root.glob(f"{BODY_TEMPLATE_PREFIX}*"):
        path.unlink()
    for suffix, source in sources_by_suffix.items():
        project.write_file(f"{BODY_TEMPLATE_PREFIX}.{suffix.replace('_', '.')}", source)


def write_image(project, name, *, colour, size=(120, 40)):
    """Write an image in the format of its suffix, and return its bytes."""
    path = project.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path.read_bytes()


def wrap_in_layout(content):
    return f'{{% extends "layout.html" %}}{{% block content %}}{content}{{% endblock %}}'


def set_source_rows(project, column_list, *rows):
    """Add seller 1, and make the report's query return `rows` for that seller."""
    project.add_sellers(1)
    project.execute_sql(f"CREATE TABLE source_rows ({column_list})")
    project.execute_sql(f"INSERT INTO source_rows VALUES ({', '.join('?' * len(rows[0]))})", *rows)
    project.write_file("reports/shipments/shipments.sql", "SELECT 'acme' AS tenant, 1 AS seller_id, * FROM source_rows")


def render_preview_mail(project, subscriber_id=None, tenant_id=None):
    with open_preview_context(load_project(project.root)) as context:
        return preview_mail(context, "shipments", tenant_id, subscriber_id, parse_selection(REPORT_DATE))


def parse_raw_mail(raw_mail):
    return email.message_from_bytes(raw_mail, policy=email.policy.default)


def get_attachment_contents(message):
    """Return the bytes of each attachment by its file name."""
    return {part.get_filename(): part.get_payload(decode=True) for part in message.iter_attachments()}


def parse_csv_attachment(content, delimiter=","):
    """Return the rows of a CSV file, which may be inside a ZIP archive."""
    if content.startswith(ZIP_SIGNATURE):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            content = archive.read(archive.namelist()[0])
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""), delimiter=delimiter))


def parse_xlsx_attachment(content):
    """Return the rows of the first sheet."""
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        return workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
