"""Layout of the `figures` component. Figures that do not fit side by side continue in further rows."""

import math
from itertools import batched

from reports.pdf import theme
from reports.pdf.engine.canvas import Canvas
from reports.pdf.engine.shaping import LINE_HEIGHT
from reports.pdf.engine.text import layout_text
from reports.pdf.layout.frame import Frame, RowCell, Slice, layout_row, layout_value
from reports.rendering.blocks import FigureChange, FiguresBlock

_VALUE_SIZE = 15
_PADDING = 12
_GAP = 6
_MIN_CARD_WIDTH = 84
_CORNER_RADIUS = 6
_ARROW_SIZE, _ARROW_GAP = 6, 3


def layout_figures(block: FiguresBlock, frame: Frame) -> list[Slice]:
    """Return a card for each figure. All cards have the same width, which fits the widest value."""
    if not block.items:
        return []
    value_style = frame.derive_style(size=_VALUE_SIZE, is_bold=True)
    label_style = frame.derive_style(size=theme.SMALL_SIZE, colour=theme.MUTED_COLOUR)
    texts = [
        (block.struck_texts.get(2 * index, label), block.struck_texts.get(2 * index + 1, value))
        for index, (label, value) in enumerate(block.items)
    ]
    value_width = max(line.width for _, value in texts for line in layout_value(value, value_style))
    max_column_count = int((frame.width + _GAP) // (max(value_width + 2 * _PADDING, _MIN_CARD_WIDTH) + _GAP)) or 1
    column_count = math.ceil(len(block.items) / math.ceil(len(block.items) / max_column_count))
    card_width = (frame.width + _GAP) / column_count - _GAP
    text_frame = frame.with_width(card_width - 2 * _PADDING)

    slices = []
    for items in batched(enumerate(texts), column_count, strict=False):
        cells = []
        for column_index, (index, (label, value)) in enumerate(items):
            lines = text_frame.slice_text(label, label_style) + text_frame.slice_text(value, value_style)
            if change := block.changes.get(index):
                lines += _layout_change(change, text_frame)
            x = frame.get_x(column_index * (card_width + _GAP), card_width)
            cells.append(RowCell(x=x, width=card_width, slices=lines, padding=_PADDING))
        for index, row in enumerate(layout_row(cells, frame, _PADDING - 2)):
            canvas = Canvas()
            for cell in cells:
                canvas.fill_rectangle(cell.x, 0, card_width, row.box.height, theme.PANEL_COLOUR, _CORNER_RADIUS)
            canvas.place_box(row.box, 0, 0)
            slices.append(Slice(canvas.build_box(frame.width, row.box.height), space_before=0 if index else _GAP))
    return slices


def _layout_change(change: FigureChange, frame: Frame) -> list[Slice]:
    colour, _ = theme.TONE_COLOURS[change.tone]
    indent = 0 if change.direction == "none" else _ARROW_SIZE + _ARROW_GAP
    style = frame.derive_style(size=theme.SMALL_SIZE, colour=colour, is_bold=True)
    note_style = frame.derive_style(size=theme.SMALL_SIZE, colour=theme.MUTED_COLOUR)
    first_line, *other_lines = layout_text(change.text, style, frame.width - indent)
    canvas = Canvas()
    if indent:
        left, middle = frame.get_x(0, _ARROW_SIZE), theme.SMALL_SIZE * LINE_HEIGHT / 2
        rise = _ARROW_SIZE * (0.42 if change.direction == "up" else -0.42)
        corners = [(left, middle + rise), (left + _ARROW_SIZE, middle + rise), (left + _ARROW_SIZE / 2, middle - rise)]
        canvas.fill_polygon(corners, colour)
    canvas.place_box(first_line, frame.get_x(indent, first_line.width), 0)
    note_lines = layout_text(change.note, note_style, frame.width) if change.note else []
    note_offset = indent + first_line.width + (_ARROW_GAP if change.text else 0)
    if len(note_lines) == 1 and not other_lines and note_offset + note_lines[0].width <= frame.width:
        note = note_lines.pop()
        canvas.place_box(note, frame.get_x(note_offset, note.width), 0)
    return [Slice(canvas.build_box(frame.width, first_line.height)), *frame.slice_lines([*other_lines, *note_lines])]
