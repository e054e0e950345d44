"""A report as a chat message: its title, its figures and the start of its first table.

The limits keep any message within Slack's 150 characters for a header, 10 fields and 4,000 characters for a text, and
within Teams' 28 KB. Text is shortened, but a number never is.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from delivery.payloads.chat_markup import (
    JsonObject,
    build_slack_message,
    build_teams_message,
    build_teams_text,
)
from reports.rendering.blocks import Block, FiguresBlock, ParagraphBlock, TableBlock
from reports.rendering.content import ReportContent
from reports.rendering.plain_text import format_block_as_text

_MAX_TITLE_LENGTH = 150
_MAX_TEXT_LENGTH = 1000
_MAX_FIGURE_COUNT = 10
_MAX_FIGURE_LENGTH = 120
_MAX_ROW_COUNT = 10
_MAX_COLUMN_COUNT = 6
_MAX_CELL_LENGTH = 32
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_NUMBER_PATTERN = re.compile(r"\d+(?:[.,'\u2019\u066b\u066c\xa0\u202f]\d+)*")  # with the separators of any locale


class _Summary(Struct, frozen=True, kw_only=True):
    title: str
    subscriber_name: str  # one channel may get the reports of several subscribers
    text: str  # the paragraphs, for a report with neither figures nor a table
    figures: list[str]
    table: TableBlock | None


def build_slack_report(content: ReportContent) -> JsonObject:
    summary = _summarize_report(content)
    blocks: list[JsonObject] = []
    if summary.title:
        blocks.append({"type": "header", "text": _build_slack_text(summary.title)})
    blocks.append({"type": "context", "elements": [_build_slack_text(summary.subscriber_name)]})
    if summary.text:
        blocks.append({"type": "section", "text": _build_slack_text(summary.text)})
    if summary.figures:
        blocks.append({"type": "section", "fields": list(map(_build_slack_text, summary.figures))})
    if summary.table:  # the text of a rich text element is literal, like that of `plain_text`
        text_element = {"type": "text", "text": format_block_as_text(summary.table) or _ELLIPSIS}
        blocks.append(
            {"type": "rich_text", "elements": [{"type": "rich_text_preformatted", "elements": [text_element]}]}
        )
    return build_slack_message(summary.title) | {"blocks": blocks}


def build_teams_report(content: ReportContent) -> JsonObject:
    summary = _summarize_report(content)
    elements = [
        build_teams_text(summary.title, size="Large", weight="Bolder"),
        build_teams_text(summary.subscriber_name, isSubtle=True),
        *map(build_teams_text, filter(None, [summary.text, *summary.figures])),
    ]
    if summary.table:
        elements.append(_build_teams_table(summary.table))
    return build_teams_message(elements, version="1.5", msteams={"width": "Full"})


def _build_slack_text(text: str) -> JsonObject:
    return {"type": "plain_text", "text": text, "emoji": False}


def _build_teams_table(table: TableBlock) -> JsonObject:
    rows = [table.headings, *zip(*table.columns, strict=True), table.totals]
    return {
        "type": "Table",
        "firstRowAsHeader": bool(table.headings),
        "columns": [
            {"width": 1, "horizontalCellContentAlignment": "Right" if is_numeric else "Left"}
            for is_numeric in table.numeric_flags
        ],
        "rows": [
            {"type": "TableRow", "cells": [{"type": "TableCell", "items": [build_teams_text(cell)]} for cell in row]}
            for row in rows
            if row
        ],
    }


def _summarize_report(content: ReportContent) -> _Summary:
    blocks = content.list_blocks()
    figures = _list_figures(blocks)
    table = next((block for block in blocks if isinstance(block, TableBlock) and block.columns), None)
    paragraphs = [block.text for block in blocks if isinstance(block, ParagraphBlock)]
    return _Summary(
        title=_shorten_text(" ".join(content.subject.split()), _MAX_TITLE_LENGTH),
        subscriber_name=_shorten_text(content.subscriber_name or content.subscriber_id, _MAX_TITLE_LENGTH),
        text="" if figures or table else _shorten_text("\n\n".join(paragraphs).strip(), _MAX_TEXT_LENGTH),
        figures=[_shorten_text(figure, _MAX_FIGURE_LENGTH) for figure in figures[:_MAX_FIGURE_COUNT]],
        table=table and _shorten_table(table),
    )


def _list_figures(blocks: Sequence[Block]) -> list[str]:
    """Return each figure as the text part shows it, with its label and its change."""
    return [
        format_block_as_text(FiguresBlock([item], {0: block.changes[index]} if index in block.changes else {}))
        for block in blocks
        if isinstance(block, FiguresBlock)
        for index, item in enumerate(block.items)
    ]


def _shorten_table(table: TableBlock) -> TableBlock:
    """Return the first rows and columns. A further row or column of ellipses shows that some are omitted."""
    has_more_rows = len(table.columns[0]) > _MAX_ROW_COUNT or bool(table.truncation_note)
    has_more_columns = len(table.columns) > _MAX_COLUMN_COUNT

    def shorten_cells(cells: Sequence[str], max_count: int, has_more: bool) -> list[str]:
        return [_shorten_text(" ".join(cell.split()), _MAX_CELL_LENGTH) for cell in cells[:max_count]] + (
            [_ELLIPSIS] * (has_more and bool(cells))
        )

    columns = [shorten_cells(cells, _MAX_ROW_COUNT, has_more_rows) for cells in table.columns[:_MAX_COLUMN_COUNT]]
    return TableBlock(
        headings=shorten_cells(table.headings, _MAX_COLUMN_COUNT, has_more_columns),
        columns=columns + [[_ELLIPSIS] * len(columns[0])] * has_more_columns,
        numeric_flags=table.numeric_flags[:_MAX_COLUMN_COUNT] + [False] * has_more_columns,
        totals=shorten_cells(table.totals or (), _MAX_COLUMN_COUNT, has_more_columns) or None,
    )


def _shorten_text(text: str, max_length: int) -> str:
    """Return `text`, or its start and an ellipsis. A number that would be cut is omitted whole."""
    if len(text) <= max_length:
        return text
    end = max_length - 1
    numbers = _NUMBER_PATTERN.finditer(text, 0, 2 * max_length)
    return text[: next((match.start() for match in numbers if match.start() < end < match.end()), end)] + _ELLIPSIS
