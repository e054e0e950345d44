"""The file format of an Excel workbook (ECMA-376): a ZIP archive of XML parts.

A general library takes several times as long for each cell, and a workbook is written for every mail.
"""

import io
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape
from itertools import batched, chain
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from msgspec import Struct

_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN_NAMESPACE = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONSHIP_TYPES = f"{_SCHEMAS}/officeDocument/2006/relationships"
_CONTENT_TYPE_PREFIX = "application/vnd.openxmlformats-"
_FIRST_CUSTOM_FORMAT_ID = 164
_ROW_BATCH_SIZE = 500
_COMPRESSION_LEVEL = 2
# XML cannot hold these characters, so Excel writes them as `_xHHHH_`, and escapes text that looks like that.
_UNREPRESENTABLE_CHARACTERS = "\x00-\x08\x0b-\x1f\ufffe\uffff"
_UNREPRESENTABLE_PATTERN = re.compile(
    f"[{_UNREPRESENTABLE_CHARACTERS}]|_(?=x[0-9A-Fa-f]{{4}}[_{_UNREPRESENTABLE_CHARACTERS}])"
)


class CellStyle(Struct, frozen=True, gc=False):
    number_pattern: str = "General"
    is_heading: bool = False
    is_total: bool = False


class SheetLayout(Struct, frozen=True, kw_only=True):
    name: str
    column_widths: Sequence[int]
    filtered_row_count: int  # including the heading row, which is frozen
    is_right_to_left: bool


class WorkbookPackage:
    """A workbook that is being written. Add each sheet, and then call `finish`."""

    def __init__(self, *, shares_strings: bool) -> None:
        """Shared strings are what every viewer reads, but they must all be held in memory."""
        self._buffer = io.BytesIO()
        self._archive = ZipFile(self._buffer, "w")
        self._shares_strings = shares_strings
        self._string_indexes: dict[str, int] = {}
        self._style_indexes = {CellStyle(): 0}
        self._sheets: list[SheetLayout] = []

    def get_style_index(self, style: CellStyle) -> int:
        return self._style_indexes.setdefault(style, len(self._style_indexes))

    def format_text(self, text: str) -> str:
        """Return the end of a text cell's XML, which follows its reference and style."""
        if self._shares_strings:
            return f't="s"><v>{self._string_indexes.setdefault(text, len(self._string_indexes))}</v></c>'
        return f't="inlineStr"><is>{_format_text_element(text)}</is></c>'

    def add_sheet(self, layout: SheetLayout, row_elements: Iterable[str]) -> None:
        self._sheets.append(layout)
        columns = "".join(
            f'<col min="{number}" max="{number}" width="{width}" customWidth="1"/>'
            for number, width in enumerate(layout.column_widths, 1)
        )
        start = (
            f'<worksheet xmlns="{_MAIN_NAMESPACE}"><sheetViews>'
            f'<sheetView rightToLeft="{layout.is_right_to_left:d}" workbookViewId="0">'
            '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
            f"</sheetView></sheetViews><cols>{columns}</cols><sheetData>"
        )
        end = f'</sheetData><autoFilter ref="{_format_filter_range(layout).replace("$", "")}"/></worksheet>'
        row_batches = map("".join, batched(row_elements, _ROW_BATCH_SIZE, strict=False))
        self._write_part(f"xl/worksheets/sheet{len(self._sheets)}.xml", chain([start], row_batches, [end]))

    def finish(self, *, title: str, created_at: datetime) -> bytes:
        parts = [("worksheet", f"worksheets/sheet{number}.xml") for number in range(1, len(self._sheets) + 1)]
        parts += [("styles", "styles.xml"), ("sharedStrings", "sharedStrings.xml")]
        strings = "".join(f"<si>{_format_text_element(text)}</si>" for text in self._string_indexes)
        for name, xml in {
            "[Content_Types].xml": _format_content_types([("sheet.main", "workbook.xml"), *parts]),
            "_rels/.rels": _format_relationships(
                (f"{_RELATIONSHIP_TYPES}/officeDocument", "xl/workbook.xml"),
                (f"{_SCHEMAS}/package/2006/relationships/metadata/core-properties", "docProps/core.xml"),
            ),
            "docProps/core.xml": _format_properties(title, created_at),
            "xl/workbook.xml": _format_workbook(self._sheets),
            "xl/_rels/workbook.xml.rels": _format_relationships(
                *((f"{_RELATIONSHIP_TYPES}/{kind}", path) for kind, path in parts)
            ),
            "xl/styles.xml": _format_styles(list(self._style_indexes)),
            "xl/sharedStrings.xml": f'<sst xmlns="{_MAIN_NAMESPACE}">{strings}</sst>',
        }.items():
            self._write_part(name, [xml])
        self._archive.close()
        return self._buffer.getvalue()

    def _write_part(self, name: str, chunks: Iterable[str]) -> None:
        entry = ZipInfo(name)  # has a fixed timestamp, so the bytes are repeatable
        entry.compress_type, entry.compress_level = ZIP_DEFLATED, _COMPRESSION_LEVEL
        with self._archive.open(entry, "w") as file:
            file.writelines(chunk.encode(errors="replace") for chunk in chain([_DECLARATION], chunks))


def get_column_letters(index: int) -> str:
    """Return `A` for 0 and `AA` for 26."""
    quotient, remainder = divmod(index, 26)
    return (get_column_letters(quotient - 1) if quotient else "") + chr(ord("A") + remainder)


def _escape_text(text: str) -> str:
    return escape(_UNREPRESENTABLE_PATTERN.sub(lambda match: f"_x{ord(match[0]):04X}_", text))


def _format_text_element(text: str) -> str:
    return f'<t xml:space="preserve">{_escape_text(text)}</t>'


def _format_filter_range(layout: SheetLayout) -> str:
    return f"$A$1:${get_column_letters(len(layout.column_widths) - 1)}${layout.filtered_row_count}"


def _format_content_types(parts: Iterable[tuple[str, str]]) -> str:
    overrides = "".join(
        f'<Override PartName="/xl/{path}" ContentType="{_CONTENT_TYPE_PREFIX}officedocument.spreadsheetml.{kind}+xml"/>'
        for kind, path in parts
    )
    return (
        f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_CONTENT_TYPE_PREFIX}package.relationships+xml"/>'
        '<Default Extension="xml" ContentType="application/xml"/>'
        f'<Override PartName="/docProps/core.xml" ContentType="{_CONTENT_TYPE_PREFIX}package.core-properties+xml"/>'
        f"{overrides}</Types>"
    )


def _format_relationships(*types_and_targets: tuple[str, str]) -> str:
    relationships = "".join(
        f'<Relationship Id="rId{number}" Type="{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(types_and_targets, 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{relationships}</Relationships>'


def _format_properties(title: str, created_at: datetime) -> str:
    return (
        f'<cp:coreProperties xmlns:cp="{_SCHEMAS}/package/2006/metadata/core-properties" '
        'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:dcterms="http://purl.org/dc/terms/" '
        f'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"><dc:title>{_escape_text(title)}</dc:title>'
        f'<dcterms:created xsi:type="dcterms:W3CDTF">{created_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}</dcterms:created>'
        "</cp:coreProperties>"
    )


def _format_workbook(layouts: Sequence[SheetLayout]) -> str:
    sheets = "".join(
        f'<sheet name="{escape(layout.name)}" sheetId="{number}" r:id="rId{number}"/>'
        for number, layout in enumerate(layouts, 1)
    )
    filter_names = "".join(
        f'<definedName name="_xlnm._FilterDatabase" localSheetId="{index}" hidden="1">'
        f"'{escape(layout.name.replace("'", "''"))}'!{_format_filter_range(layout)}</definedName>"
        for index, layout in enumerate(layouts)
    )
    return (
        f'<workbook xmlns="{_MAIN_NAMESPACE}" xmlns:r="{_RELATIONSHIP_TYPES}"><bookViews><workbookView/></bookViews>'
        f"<sheets>{sheets}</sheets><definedNames>{filter_names}</definedNames></workbook>"
    )


def _format_styles(styles: Sequence[CellStyle]) -> str:
    patterns = dict.fromkeys(style.number_pattern for style in styles if style.number_pattern != "General")
    format_ids = {pattern: number for number, pattern in enumerate(patterns, _FIRST_CUSTOM_FORMAT_ID)}
    formats = "".join(f'<numFmt numFmtId="{format_ids[text]}" formatCode="{escape(text)}"/>' for text in patterns)
    cell_formats = "".join(
        f'<xf numFmtId="{format_ids.get(style.number_pattern, 0)}" fontId="{style.is_heading or style.is_total:d}" '
        f'fillId="0" borderId="{1 if style.is_heading else 2 if style.is_total else 0}" xfId="0" '
        'applyNumberFormat="1" applyFont="1" applyBorder="1"/>'
        for style in styles
    )
    font = '<sz val="11"/><name val="Calibri"/><family val="2"/></font>'
    return (
        f'<styleSheet xmlns="{_MAIN_NAMESPACE}">{formats and f"<numFmts>{formats}</numFmts>"}'
        f'<fonts count="2"><font>{font}<font><b/>{font}</fonts><fills count="2">'
        '<fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>'
        '<borders count="3"><border><left/><right/><top/><bottom/><diagonal/></border>'
        '<border><left/><right/><top/><bottom style="thin"/><diagonal/></border>'
        '<border><left/><right/><top style="thin"/><bottom/><diagonal/></border></borders>'
        '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
        f'<cellXfs count="{len(styles)}">{cell_formats}</cellXfs>'
        '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
    )
