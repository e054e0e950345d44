"""Formatting of blocks as plain text, for a mail's text part."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat

from reports.rendering.blocks import (
    Block,
    ChartBlock,
    FigureChange,
    FiguresBlock,
    HeadingBlock,
    ParagraphBlock,
    TableBlock,
)

_MAX_COLUMN_WIDTH = 40  # one long cell must not widen all the other rows
_COLUMN_SEPARATOR = "  "
_ARROWS = {"up": "\N{BLACK UP-POINTING TRIANGLE}", "down": "\N{BLACK DOWN-POINTING TRIANGLE}", "none": ""}
_HIGHLIGHT_MARKS = {"": "", "good": "(+)", "info": "(*)", "neutral": "(*)", "warning": "(!)", "bad": "(!!)"}


def format_blocks_as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(format_block_as_text, blocks)) + "\n"


def format_block_as_text(block: Block) -> str:
    match block:
        case ParagraphBlock():
            return block.text
        case TableBlock():
            return _format_table(block)
        case HeadingBlock():
            underline = "=" if block.level == 1 else "-"
            return f"{block.text}\n{underline * _get_display_width(block.text)}"
        case FiguresBlock():
            lines = [f"{label}: {value}" for label, value in block.items]
            for index, change in block.changes.items():
                lines[index] = format_figure(lines[index], change)
            return "\n".join(lines)
        case ChartBlock():
            return _format_table(
                block.text_form
                or TableBlock(headings=[], columns=[block.labels, block.formatted_values], numeric_flags=[False, True])
            )


def format_figure(text: str, change: FigureChange | None) -> str:
    """Return a figure's `text` with its change in parentheses."""
    if change is None:
        return text
    return f"{text} ({' '.join(filter(None, (_ARROWS[change.direction], change.text, change.note)))})"


def _format_table(table: TableBlock) -> str:
    """Align the columns. A highlight is a mark after its cell, and a row's links follow its last column."""
    first_row_index = 1 if table.headings else 0
    group_indexes = [index for index, kind in table.row_kinds.items() if kind == "group"]
    totals = table.totals or []
    padded_columns = []
    indent = 0  # of the next column
    for index, (cells, is_numeric) in enumerate(zip(table.columns, table.numeric_flags, strict=True)):
        heading, total = table.headings[index : index + 1], totals[index : index + 1]
        if group_indexes and index == 0:  # a group's heading spans all columns, so it must not widen the first
            cells = ["" if table.row_kinds.get(row) == "group" else cell for row, cell in enumerate(cells)]
        padded_cells, width = _pad_cells([*heading, *cells, *total], align_right=is_numeric, indent=indent)
        if index in table.highlight_tones and any(tones := table.highlight_tones[index]):
            marks = [*("" for _ in heading), *(_HIGHLIGHT_MARKS[tone] for tone in tones), *("" for _ in total)]
            padded_marks, mark_width = _pad_cells(marks, align_right=False, indent=0)
            padded_cells, width = (
                list(map("{} {}".format, padded_cells, padded_marks, strict=True)),
                width + 1 + mark_width,
            )
        padded_columns.append(padded_cells)
        indent += width + len(_COLUMN_SEPARATOR)
    lines = list(map(_COLUMN_SEPARATOR.join, zip(*padded_columns, strict=True)))
    if table.link_urls:
        for row_index, urls in enumerate(zip(*table.link_urls.values(), strict=True), first_row_index):
            lines[row_index] += "".join(f"{_COLUMN_SEPARATOR}<{url}>" for url in dict.fromkeys(urls) if url)
    for row_index in group_indexes:
        lines[first_row_index + row_index] = "\n" + " ".join(table.columns[0][row_index].split())
    if group_indexes and table.totals:
        lines[-1] = "\n" + lines[-1]
    if table.truncation_note:
        lines.append(table.truncation_note)
    return "\n".join(map(str.rstrip, lines))


def _pad_cells(cells: Sequence[str], *, align_right: bool, indent: int) -> tuple[list[str], int]:
    """Return the cells of the column that starts at `indent`, padded to the same display width, and that width.

    After a cell that is too wide for the column, its row continues on a new line.
    """
    joined_cells = "".join(cells)
    if "\n" in joined_cells or "\r" in joined_cells or "\t" in joined_cells:
        cells = [" ".join(cell.splitlines()).replace("\t", " ") for cell in cells]
    pad = str.rjust if align_right else str.ljust
    if cells and joined_cells.isascii() and (column_width := max(map(len, cells))) <= _MAX_COLUMN_WIDTH:
        return list(map(pad, cells, repeat(column_width))), column_width
    widths = list(map(_get_display_width, cells))
    column_width = max((width for width in widths if width <= _MAX_COLUMN_WIDTH), default=0)
    line_break = "\n" + " " * (indent + column_width)
    padded_cells = [
        pad(cell, len(cell) + column_width - width) if width <= column_width else cell + line_break
        for cell, width in zip(cells, widths, strict=True)
    ]
    return padded_cells, column_width


def _get_display_width(text: str) -> int:
    """Return the number of columns that `text` occupies in a monospaced font."""
    if text.isascii():
        return len(text)
    # A longer text would keep its memory in the cache, and is unlikely to repeat.
    return _measure_width_cached(text) if len(text) <= _MAX_COLUMN_WIDTH else _measure_width(text)


def _measure_width(text: str) -> int:
    import wcwidth  # imported lazily: its tables take about 30 ms to load

    return wcwidth.width(text, control_codes="ignore")


_measure_width_cached = lru_cache(maxsize=4096)(_measure_width)
