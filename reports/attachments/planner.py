"""Decides which files go with one mail, after its templates have run."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from jinja2 import Template
from msgspec import UNSET, Struct, structs
from pydantic import SecretStr

from core.errors import RenderError
from reports.attachments.base import AttachmentSpec, DocumentContent, Sheet, TableContent, WorkbookContent
from reports.attachments.registry import OVERFLOW_FORMAT_NAME, PDF_FORMAT_NAME, WORKBOOK_FORMAT_NAME, list_formats
from reports.attachments.sheet_columns import select_sheet_columns
from reports.models.columns import ColumnType
from reports.models.edition import Edition
from reports.models.mail import RenderedMail
from reports.rendering.blocks import Block, ParagraphBlock
from reports.rendering.components.arguments import resolve_headings
from reports.rendering.components.tables.model import Table
from reports.rendering.context import RenderState
from reports.rendering.html_parser import iter_sections
from reports.rendering.loading.template_set import FILE_NAME_TEMPLATE
from reports.rendering.plain_values import format_plain
from reports.rendering.rows import TemplateRow
from reports.rendering.sandbox.environment import render_mail_template
from reports.rendering.shared_rows import SharedRows, compute_once

NO_FORMATS = "none"

_MAX_DOCUMENT_TABLE_ROW_COUNT = 2000  # about sixty pages
_FORMAT_NAME_PATTERN = re.compile(r"[^\s,;+|]+")


class TemplateOutput(Struct, frozen=True, kw_only=True):
    """A mail without its attachments, and the inputs from which they are planned."""

    mail: RenderedMail
    state: RenderState
    variables: dict[str, Any]
    document_template: Template | None


class _Coverage(Struct, frozen=True):
    """Rows and columns that a file has."""

    rows: Sequence[TemplateRow]
    columns: Collection[str]

    def includes(self, table: Table) -> bool:
        if len(table.rows) > len(self.rows) or not set(table.column_names).issubset(self.columns):
            return False
        if table.rows is self.rows:
            return True
        if type(table.rows) is SharedRows:
            return compute_once(self.rows, ("includes", table.rows.identity), lambda: self._has_rows(table.rows))
        return self._has_rows(table.rows)

    def _has_rows(self, rows: Sequence[TemplateRow]) -> bool:
        if isinstance(self.rows, list) and set(map(id, self.rows)).issuperset(map(id, rows)):
            return True  # a template has sorted or filtered them
        return rows == self.rows


class AttachmentPlanner:
    """Plans the attachments of one edition's mails."""

    def __init__(self, edition: Edition, find_template: Callable[[str], Template | None]) -> None:
        self._edition = edition
        self._find_template = find_template
        self.format_names = list_formats(edition)
        self._read_chosen_formats = edition.build_option_reader("attach")
        self._read_password = edition.build_option_reader("pdf_password")

    def plan_attachments(self, output: TemplateOutput, fields: bytes) -> list[AttachmentSpec[Any]]:
        """Return the files that the report asks for, and one with the rows of each truncated table that they lack.

        A file without rows is left out. Raise `RenderError` if a template fails, or a chosen format is not offered.
        """
        format_names, state = self._select_formats(fields), output.state
        document = self._render_document(output) if self._edition.pdf else None
        has_pdf = document is not None and PDF_FORMAT_NAME in format_names
        specs: list[AttachmentSpec[Any]] = list(self._iter_dataset_specs(output, format_names))
        contents = [spec.content for spec in specs]
        has_workbook = self._edition.workbook and WORKBOOK_FORMAT_NAME in format_names
        if has_workbook and (sheets := list(self._iter_sheets(output))):
            specs.insert(0, self._build_report_spec(output, WORKBOOK_FORMAT_NAME, WorkbookContent(sheets)))
            contents += (sheet.table for sheet in sheets)

        coverages = [_Coverage(content.rows, content.columns) for content in contents]
        if document and has_pdf:
            coverages += self._expand_tables(document, state)
        overflow_tables = _list_overflow_tables(state, coverages, has_pdf=has_pdf)
        if document and self._read_password and overflow_tables:  # their rows must not go in an unprotected file
            appendix = [table.lay_out(len(table.rows)).block for table in overflow_tables]
            document, has_pdf = structs.replace(document, appendix=appendix), True
        else:
            specs += map(_build_overflow_spec, overflow_tables)
        if document and has_pdf:
            specs.insert(0, self._build_report_spec(output, PDF_FORMAT_NAME, document))
        return specs

    def add_password(self, spec: AttachmentSpec[Any], fields: bytes) -> AttachmentSpec[Any]:
        """Return `spec`, with the subscriber's password if it is a protected PDF. A blank one raises `RenderError`."""
        if not (self._read_password and isinstance(spec.content, DocumentContent)):
            return spec
        if (password := self.read_password(fields)) is None:
            raise RenderError(
                "The subscriber's `per_subscriber.pdf_password` is blank, so the PDF cannot be protected. Give them a "
                "password, and send the period with `reportfan revise`."
            )
        return structs.replace(spec, content=structs.replace(spec.content, password=password))

    def read_password(self, fields: bytes) -> SecretStr | None:
        """Return the subscriber's `pdf_password`, or None if it is blank or the report has none."""
        cell = self._read_password(fields) if self._read_password else None
        return None if cell is None else SecretStr(format_plain(cell).strip())

    def _select_formats(self, fields: bytes) -> Collection[str]:
        if not self._read_chosen_formats or (cell := self._read_chosen_formats(fields)) is None:
            return self.format_names
        names = set(_FORMAT_NAME_PATTERN.findall(" ".join(map(str, cell)) if isinstance(cell, list) else str(cell)))
        names = {name.lower() for name in names} - {NO_FORMATS}
        if not names.issubset(self.format_names):
            raise RenderError(
                "The subscriber's `per_subscriber.attach` names a format that the report does not attach. Use any of "
                f"{', '.join((*self.format_names, NO_FORMATS))}, and send the period with `reportfan revise`."
            )
        return names

    def _render_document(self, output: TemplateOutput) -> DocumentContent:
        mail, html = output.mail, output.mail.html
        if output.document_template:
            output.state.is_in_document = True
            html = render_mail_template(output.document_template, output.variables)
        blocks: list[Block] = output.state.blocks.copy()
        if html is None:
            blocks = [ParagraphBlock(paragraph) for paragraph in (mail.text or "").split("\n\n")]
        return DocumentContent(title=mail.subject, subscriber_name=mail.subscriber_name, html=html, blocks=blocks)

    def _expand_tables(self, document: DocumentContent, state: RenderState) -> list[_Coverage]:
        """Give the tables of `document` the rows that a mail has no room for. Return those that are then complete."""
        block_indexes = set(iter_sections(document.html or "", include_mail_only=False))
        coverages = []
        for usage in state.table_usages:
            if usage.block_index is not None and usage.block_index in block_indexes:
                table = usage.table
                row_limit = len(table.rows) if self._read_password else _MAX_DOCUMENT_TABLE_ROW_COUNT
                if usage.is_truncated:
                    document.blocks[usage.block_index] = table.lay_out(row_limit).block
                if not usage.is_truncated or len(table.rows) <= row_limit:
                    coverages.append(_Coverage(table.rows, table.column_names))
        return coverages

    def _iter_dataset_specs(
        self, output: TemplateOutput, format_names: Collection[str]
    ) -> Iterator[AttachmentSpec[TableContent]]:
        for name, display in self._edition.displays.items():
            if dataset_formats := [format_name for format_name in display.attach if format_name in format_names]:
                stem = self._render_stem(f"data.{name}.{FILE_NAME_TEMPLATE}", name, output)
                headings = _translate_names(display.columns, output.state)
                for file_stem, content in self._iter_tables(name, stem, headings, output):
                    yield from (AttachmentSpec(file_stem, format_name, content) for format_name in dataset_formats)

    def _iter_sheets(self, output: TemplateOutput) -> Iterator[Sheet]:
        """Yield a sheet for each dataset, with the headings, formats and totals of the tables that show its rows."""
        locale_context, table_usages = output.state.locale_context, output.state.table_usages
        all_column_names = [self._edition.columns[name] for name in self._edition.displays]
        for name, display in self._edition.displays.items():
            if display.is_omitted_from_workbook:
                continue
            column_names = self._edition.columns[name]
            selection = select_sheet_columns(
                (usage.table for usage in table_usages if list(usage.table.leading_rows[0]) == column_names),
                output.variables["data"][name],
                output.variables["late"].get(name, ()),
                has_twin=all_column_names.count(column_names) > 1,
            )
            columns, column_types = selection.columns, self._edition.column_types.get(name, {})
            headings = {column.name: column.heading for column in columns}
            headings |= resolve_headings(
                [column for column in display.columns if column not in headings], locale_context
            )
            money_columns = [
                column
                for column in display.columns
                if column_types.get(column) is ColumnType.MONEY and column not in selection.mixed_unit_names
            ]
            total_columns = [column.name for column in columns if column.has_total] or money_columns
            total_columns = total_columns if display.totals is UNSET else display.totals
            sheet_name = resolve_headings([name], locale_context)[name]
            for title, content in self._iter_tables(name, sheet_name, headings, output):
                yield Sheet(
                    name=title,
                    table=content,
                    format_specs={column.name: column.format_spec for column in columns if column.format_spec},
                    currency_columns=money_columns if locale_context.formatter.currency else (),
                    total_columns=set(display.columns).intersection(total_columns),
                    total_label=locale_context.translations["total"],
                )

    def _iter_tables(
        self, name: str, title: str, headings: Mapping[str, str], output: TemplateOutput
    ) -> Iterator[tuple[str, TableContent]]:
        """Yield the rows of the dataset `name` and then its late rows, each with its title, unless there are none."""
        display, column_types = self._edition.displays[name], self._edition.column_types.get(name, {})
        rows_by_title = {title: output.variables["data"][name]}
        if late_rows := output.variables["late"].get(name):
            rows_by_title[output.state.locale_context.translate("{file}-late").replace("{file}", title)] = late_rows
        for rows_title, rows in rows_by_title.items():
            if rows:
                yield (
                    rows_title,
                    TableContent(
                        columns=display.columns,
                        headings=headings,
                        id_columns=display.ids,
                        rows=rows,
                        column_types=column_types,
                    ),
                )

    def _build_report_spec(
        self, output: TemplateOutput, format_name: str, content: DocumentContent | WorkbookContent
    ) -> AttachmentSpec[Any]:
        return AttachmentSpec(self._render_stem(FILE_NAME_TEMPLATE, self._edition.report, output), format_name, content)

    def _render_stem(self, template_name: str, default_prefix: str, output: TemplateOutput) -> str:
        if template := self._find_template(template_name):
            return render_mail_template(template, output.variables)
        return f"{output.state.locale_context.translate(default_prefix)}-{output.variables['period']['label']}"


def _list_overflow_tables(state: RenderState, coverages: Sequence[_Coverage], *, has_pdf: bool) -> list[Table]:
    """Return the truncated tables that the subscriber sees, and whose rows are in no file."""
    tables: list[Table] = []
    for usage in state.table_usages:
        if usage.is_truncated and (has_pdf or not usage.is_in_document):
            candidates = (*coverages, *(_Coverage(table.rows, table.column_names) for table in tables))
            if not any(coverage.includes(usage.table) for coverage in candidates):
                tables.append(usage.table)
    return tables


def _translate_names(names: Collection[str], state: RenderState) -> dict[str, str]:
    return {name: state.locale_context.translate(name) for name in names}


def _build_overflow_spec(table: Table) -> AttachmentSpec[TableContent]:
    """Only the table's columns are attached, because the others may not be meant for the subscriber."""
    rows = table.list_rows_without_markup()
    content = TableContent(
        columns=table.column_names,
        headings=_translate_names(table.column_names, table.state),
        id_columns=[],
        rows=rows,
        column_types=table.column_types,
    )
    return AttachmentSpec(table.state.locale_context.translations["all_rows"], OVERFLOW_FORMAT_NAME, content)
