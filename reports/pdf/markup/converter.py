"""Conversion of a document's HTML into elements."""

import binascii
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product, takewhile

from msgspec import structs
from pybase64 import b64decode

from core.errors import RenderError
from reports.attachments.base import DocumentContent
from reports.models.mail import Attachment
from reports.pdf import theme
from reports.pdf.elements import Element, Grid, GridCell, Length, PageBreak, Paragraph, Picture, Rule, Space
from reports.pdf.engine.images import load_image
from reports.pdf.engine.text import Span
from reports.pdf.markup.styles import (
    Declarations,
    InheritedStyle,
    get_alignment,
    get_border,
    get_declarations,
    get_margin,
    has_page_break,
    inherit_style,
    parse_colour,
    parse_length,
)
from reports.pdf.markup.tree import Node, parse_tree
from reports.rendering.blocks import Block, HeadingBlock, ParagraphBlock
from reports.rendering.html_parser import iter_sections

type _StyledNode = tuple[Node, Declarations, InheritedStyle]

_COMPONENT_TAG = "rf-component"
_REPLACED_TAGS = ("br", "img", _COMPONENT_TAG)  # their content is not their children
_SPACING_PROPERTIES = frozenset(("width", "min-width", "margin-left", "margin-right", "padding-left", "padding-right"))
_CELL_TAGS = ("td", "th")
_ROW_TAGS = ("tr", "thead", "tbody", "tfoot")
_ROW_GROUP_ORDER = {"thead": -1, "tfoot": 1}
_BLOCK_TAGS = {
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "div", "dl", "dt", "figcaption"),
    *("figure", "footer", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "html", "li", "main", "nav", "ol", "p"),
    *("pre", "section", "table", "td", "th", "tr", "ul"),
}
_WHITESPACE_PATTERN = re.compile(r"[ \t\r\n\f]+")
_DATA_URL_PATTERN = re.compile(r"data:image/[\w+.-]+;base64,")
_REMOTE_URL_PATTERN = re.compile(r"(?:https?:)?//", re.IGNORECASE)
_VERTICAL_ALIGNMENTS = {"middle": 0.5, "bottom": 1}
_MAX_CELL_SPAN = 100
_INDENT = Length(18)
_CELL_PADDING, _PANEL_PADDING, _COLUMN_GAP = 5, 9, 12
_THIN_RULE = Rule(theme.RULE_COLOUR, 0.5)


def convert_document(
    content: DocumentContent, images: Mapping[str, Attachment], style: InheritedStyle
) -> list[Element]:
    """Return the elements of `content`. `images` are keyed by their `src`. Raise `RenderError` for an unknown image."""
    if content.html is None:
        elements = [element for block in content.blocks for element in _convert_component(block, style)]
    else:
        html = "".join(
            section if isinstance(section, str) else f'<{_COMPONENT_TAG} index="{section}"></{_COMPONENT_TAG}>'
            for section in iter_sections(content.html, include_mail_only=False)
        )
        elements = _Converter(content.blocks, images).convert_children(parse_tree(html), style)
    return [*elements, *(element for table in content.appendix for element in (PageBreak(), table))]


def _convert_component(block: Block, style: InheritedStyle) -> list[Element]:
    if isinstance(block, HeadingBlock | ParagraphBlock):
        paragraph = Paragraph(spans=[Span(block.text, style.text)], alignment="start", direction=style.direction)
        return [paragraph, Space(theme.BODY_SIZE)]
    return [block]


class _Flow:
    """The elements of one block, and its inline text that is not yet a paragraph."""

    def __init__(self, style: InheritedStyle) -> None:
        self._style = style
        self._elements: list[Element] = []
        self._spans: list[Span] = []

    def add_text(self, text: str, style: InheritedStyle) -> None:
        if not style.keeps_line_breaks:
            text = _WHITESPACE_PATTERN.sub(" ", text)
            if not self._spans or self._spans[-1].text.endswith((" ", "\n")):
                text = text.lstrip(" ")
        if text:
            self._spans.append(Span(text, style.text))

    def add_line_break(self, style: InheritedStyle) -> None:
        self._spans.append(Span("\n", style.text))

    def add_elements(self, *elements: Element) -> None:
        self._elements = self.finish()
        self._elements += elements

    def finish(self) -> list[Element]:
        spans, self._spans, style = self._spans, [], self._style
        if spans and spans[-1].text == "\n" and len(spans) > 1:  # it ends a line, and starts none
            spans.pop()
        if spans:
            self._elements.append(
                Paragraph(
                    spans=spans, alignment=style.alignment, direction=style.direction, is_heading=style.is_heading
                )
            )
        return self._elements


class _Converter:
    def __init__(self, component_blocks: Sequence[Block], images: Mapping[str, Attachment]) -> None:
        self._component_blocks = component_blocks
        self._images = images

    def convert_children(self, node: Node, style: InheritedStyle) -> list[Element]:
        flow = _Flow(style)
        self._add_children(flow, node, style)
        return flow.finish()

    def _add_children(self, flow: _Flow, parent: Node, parent_style: InheritedStyle) -> None:
        item_number = _parse_integer(parent.attributes.get("start"))
        has_block_children = get_declarations(parent).get("display", "").endswith(("flex", "grid"))
        for node in parent.children:
            if isinstance(node, str):
                flow.add_text(node, parent_style)
                continue
            if (declarations := get_declarations(node)).get("display") == "none":
                continue
            is_block = node.tag in _BLOCK_TAGS or (
                node.tag not in _REPLACED_TAGS and (has_block_children or _declares_block(declarations))
            )
            style = inherit_style(parent_style, node, declarations, is_inline=not is_block)
            if has_page_break(declarations, "before"):
                flow.add_elements(PageBreak())
            if is_block:
                marker = f"{item_number}." if parent.tag == "ol" else "\N{BULLET}"
                item_number += node.tag == "li"
                flow.add_elements(
                    Space(get_margin(declarations, "top", style.text.size)),
                    *self._convert_block(node, declarations, style, marker),
                    Space(get_margin(declarations, "bottom", style.text.size)),
                )
            else:
                self._add_inline_node(flow, node, declarations, style)
            if has_page_break(declarations, "after"):
                flow.add_elements(PageBreak())

    def _add_inline_node(self, flow: _Flow, node: Node, declarations: Declarations, style: InheritedStyle) -> None:
        if node.tag == "br":
            flow.add_line_break(style)
        elif node.tag == "img":
            self._add_image(flow, node, declarations, style)
        elif node.tag == _COMPONENT_TAG:
            flow.add_elements(*_convert_component(self._component_blocks[int(node.attributes["index"])], style))
        else:
            separator = "" if _SPACING_PROPERTIES.isdisjoint(declarations) else " "  # or two numbers would read as one
            flow.add_text(separator, style)
            self._add_children(flow, node, style)
            flow.add_text(separator, style)

    def _add_image(self, flow: _Flow, node: Node, declarations: Declarations, style: InheritedStyle) -> None:
        source = node.attributes.get("src", "")
        if not source or _REMOTE_URL_PATTERN.match(source):  # rendering uses no network, so that it is repeatable
            flow.add_text(node.attributes.get("alt", ""), style)
            return
        height = parse_length(declarations.get("height", ""))
        picture = Picture(
            image=load_image(self._read_image(source)),
            width=parse_length(declarations.get("width", "")),
            height=height.points if height and height.points else None,
            alignment=style.alignment,
            link_url=style.text.link_url,
        )
        flow.add_elements(picture)

    def _read_image(self, source: str) -> bytes:
        if match := _DATA_URL_PATTERN.match(source):
            try:
                return b64decode(source[match.end() :])
            except binascii.Error, ValueError:
                raise RenderError("an image has a data URL that is not valid Base64") from None
        if (image := self._images.get(source.removeprefix("./"))) is None:
            raise RenderError(f"the image {source[:100]!r} is not a PNG, JPEG or GIF file of the project")
        return image.content

    def _convert_block(
        self, node: Node, declarations: Declarations, style: InheritedStyle, marker: str
    ) -> list[Element]:
        """Return the elements of a block without its margins. `marker` precedes it if it is a list item."""
        if node.tag == "table":
            return self._convert_table(node, declarations, style)
        if node.tag == "hr":
            return [get_border(declarations, "top") or _THIN_RULE]
        elements = self.convert_children(node, style)
        if node.tag in ("li", "blockquote", "dd"):
            markers: list[Element] = []
            if node.tag == "li":
                markers.append(
                    Paragraph(spans=[Span(marker, style.text)], alignment="start", direction=style.direction)
                )
            cells = [GridCell(elements=markers, width=_INDENT), GridCell(elements=elements, column_index=1)]
            return [Grid(rows=[cells])]
        cell = _build_cell(elements, declarations)
        if cell.background or cell.top_rule or cell.bottom_rule:
            padding = _PANEL_PADDING if cell.background else 0
            return [Grid(rows=[[cell]], vertical_padding=padding or _CELL_PADDING, horizontal_padding=padding)]
        return elements

    def _convert_table(self, node: Node, declarations: Declarations, style: InheritedStyle) -> list[Element]:
        """A table with heading cells or a `border` holds data, and gets rules. Any other only arranges its cells."""
        style = structs.replace(style, alignment="start")  # a table's own alignment places it, not its text
        styled_rows = _iter_rows(node, style, {"background": declarations.get("background", "")})
        cell_rows = [
            list(_iter_children(row, row_style, _CELL_TAGS, row_declarations))
            for row, row_declarations, row_style in styled_rows
        ]
        heading_flags = [[cell.tag == "th" for cell, _, _ in cells] for cells in cell_rows]
        header_row_count = len(list(takewhile(all, heading_flags)))
        has_rules = _parse_integer(node.attributes.get("border"), default=0) > 0 or any(map(any, heading_flags))
        rows = self._convert_rows(cell_rows, row_rule=_THIN_RULE if has_rules else None)
        is_padded = has_rules or any(cell.background for cells in rows for cell in cells)
        grid = Grid(
            rows=rows,
            header_row_count=header_row_count if header_row_count < len(rows) else 0,
            width=parse_length(declarations.get("width", "")) or Length(fraction=1),
            alignment=get_alignment(declarations, "start"),
            vertical_padding=_CELL_PADDING if is_padded else _CELL_PADDING / 2,
            horizontal_padding=_CELL_PADDING if is_padded else 0,
            column_gap=0 if is_padded else _COLUMN_GAP,
        )
        return [*self.convert_children(Node("", {}, list(_iter_content_outside_cells(node))), style), grid]

    def _convert_rows(self, cell_rows: Sequence[Sequence[_StyledNode]], row_rule: Rule | None) -> list[list[GridCell]]:
        """A cell that spans rows has its content in the first, and leaves a gap in the others."""
        rows: list[list[GridCell]] = [[] for _ in cell_rows]
        occupied_positions: set[tuple[int, int]] = set()
        for row_index, cells in enumerate(cell_rows):
            column_index = 0
            for node, declarations, style in cells:
                while (row_index, column_index) in occupied_positions:
                    column_index += 1
                row_span, column_span = _get_span(node, "rowspan"), _get_span(node, "colspan")
                occupied_positions.update(
                    product(range(row_index, row_index + row_span), range(column_index, column_index + column_span))
                )
                cell = _build_cell(self.convert_children(node, style), declarations)
                top_rule = cell.top_rule or (row_rule if row_index else None)
                rows[row_index].append(
                    structs.replace(cell, column_index=column_index, column_span=column_span, top_rule=top_rule)
                )
        return rows


def _declares_block(declarations: Declarations) -> bool:
    is_floating = declarations.get("float") in ("left", "right")
    return is_floating or declarations.get("display") in ("block", "flex", "grid", "table-cell")


def _iter_rows(parent: Node, style: InheritedStyle, inherited: Declarations) -> Iterator[_StyledNode]:
    children = _iter_children(parent, style, _ROW_TAGS, inherited)
    for node, declarations, node_style in sorted(children, key=lambda child: _ROW_GROUP_ORDER.get(child[0].tag, 0)):
        if node.tag == "tr":
            yield node, declarations, node_style
        else:
            yield from _iter_rows(node, node_style, declarations)


def _iter_content_outside_cells(parent: Node) -> Iterator[Node | str]:
    """Yield a table's caption and any misplaced content. As in a browser, these precede the table."""
    for child in parent.children:
        if isinstance(child, str) or child.tag not in (_CELL_TAGS if parent.tag == "tr" else _ROW_TAGS):
            yield child
        elif parent.tag != "tr":
            yield from _iter_content_outside_cells(child)


def _iter_children(
    parent: Node, style: InheritedStyle, tags: tuple[str, ...], parent_declarations: Declarations
) -> Iterator[_StyledNode]:
    """Yield the visible parts of a table that have one of `tags`. They inherit backgrounds and borders."""
    defaults = {name: value for name, value in parent_declarations.items() if name.startswith(("background", "border"))}
    for node in parent.children:
        if isinstance(node, Node) and node.tag in tags:
            declarations = {**defaults, **get_declarations(node)}
            if declarations.get("display") != "none":
                yield node, declarations, inherit_style(style, node, declarations, is_inline=False)


def _build_cell(elements: list[Element], declarations: Declarations) -> GridCell:
    return GridCell(
        elements=elements,
        width=parse_length(declarations.get("width", "")),
        vertical_alignment=_VERTICAL_ALIGNMENTS.get(declarations.get("vertical-align", ""), 0),
        background=parse_colour(declarations.get("background", "")),
        top_rule=get_border(declarations, "top"),
        bottom_rule=get_border(declarations, "bottom"),
    )


def _get_span(cell: Node, attribute_name: str) -> int:
    return min(max(_parse_integer(cell.attributes.get(attribute_name)), 1), _MAX_CELL_SPAN)


def _parse_integer(text: str | None, default: int = 1) -> int:
    return int(text) if text and re.fullmatch(r"[0-9]{1,9}", text) else default
