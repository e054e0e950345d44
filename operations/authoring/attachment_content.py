"""Reading a rendered attachment back, to show its content in a preview or to compare it in a test."""

import csv
import io
from pathlib import PurePosixPath

from reports.models.mail import Attachment

type Sheet = list[list[str]]


def read_attachment_sheets(attachment: Attachment, csv_delimiter: str) -> dict[str, Sheet]:
    """Return the cells of each table by its sheet's name, which is empty for CSV. Other formats have no tables."""
    match PurePosixPath(attachment.name).suffix.lower():
        case ".csv":
            text = attachment.content.decode("utf-8-sig", errors="replace")
            csv.field_size_limit(max(csv.field_size_limit(), len(text)))
            return {"": list(csv.reader(io.StringIO(text, newline=""), delimiter=csv_delimiter))}
        case ".xlsx":
            from python_calamine import CalamineWorkbook

            with CalamineWorkbook.from_filelike(io.BytesIO(attachment.content)) as workbook:
                sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names)
                return {sheet.name: [list(map(_format_cell, row)) for row in sheet.to_python()] for sheet in sheets}
    return {}


def _format_cell(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
