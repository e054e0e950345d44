"""Parsing of a rendered HTML body into blocks, for the text part and for documents.

A component wraps its HTML in marker comments that hold its block's index, so only the HTML between components is
parsed. A value cannot forge a marker, because values are escaped.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from html.parser import HTMLParser
from itertools import zip_longest

from reports.rendering.blocks import Block, HeadingBlock, ParagraphBlock, TableBlock

# A marker's label applies to the HTML up to the next marker:
#   a number   that block replaces the HTML
#   `skip`     shown only in the HTML part
#   `mail`     shown in both parts of the mail, but in no document
#   empty      shown everywhere
_MARKER_START, _MARKER_END = "<!--rf:", "-->"
_MAIL_ONLY_LABEL = "mail"
_HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCK_TAGS = {"p", "div", "li", "ul", "ol", "blockquote", "section", "pre", "hr", "dt", "dd", "caption"} | set(
    _HEADING_LEVELS
)
_CELL_TAGS = {"td", "th"}
_HIDDEN_TAGS = {"style", "script", "title"}
_VOID_TAGS = {"br", "hr", "img"}
_STRUCK_TAGS = {"s", "strike", "del"}
STRIKE_MARK = "~~"  # around struck text, which would otherwise read as valid
_LINE_BREAK = "\0"  # not "\n", which is ordinary whitespace in HTML
_MAX_CACHED_FRAGMENT_LENGTH = 2000


def wrap_in_markers(block_index: int, html: str) -> str:
    return f"{_MARKER_START}{block_index}{_MARKER_END}{html}{_MARKER_START}{_MARKER_END}"


def iter_sections(html: str, *, include_mail_only: bool) -> Iterator[int | str]:
    """Yield, in document order, the block index of each component and the HTML between the components."""
    for section in (_MARKER_END + html).split(_MARKER_START):  # the first section has an empty label
        label, _, fragment = section.partition(_MARKER_END)
        if label.isdecimal():
            yield int(label)
        elif not label or (include_mail_only and label == _MAIL_ONLY_LABEL):
            yield fragment


def parse_blocks(html: str, component_blocks: Sequence[Block], *, include_mail_only: bool = True) -> list[Block]:
    """Return the blocks of `html` in document order. Its markers hold indexes into `component_blocks`."""
    blocks: list[Block] = []
    for section in iter_sections(html, include_mail_only=include_mail_only):
        if isinstance(section, int):
            blocks.append(component_blocks[section])
        elif fragment := section.strip():
            is_cacheable = len(fragment) < _MAX_CACHED_FRAGMENT_LENGTH
            blocks += _parse_fragment_cached(fragment) if is_cacheable else _parse_fragment(fragment)
    return blocks


def _parse_fragment(html: str) -> list[Block]:
    parser = _BlockParser()
    parser.feed(html)
    parser.close()
    return parser.blocks


_parse_fragment_cached = lru_cache(maxsize=256)(_parse_fragment)  # most fragments repeat in all of a run's mails


class _BlockParser(HTMLParser):
    """A row with several cells is table data. A row with one cell is layout, as is usual in HTML mail."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        self._pending_text = ""
        self._pending_cells: list[str] = []
        self._pending_rows: list[list[str]] = []
        self._is_hidden = False
        self._is_in_cell = False
        self._link_url = ""
        self._struck_tags: list[str] = []  # the outermost struck element, and the open ones of its name inside it

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _CELL_TAGS:
            self._end_cell()
            self._is_in_cell = True
        elif tag in ("tr", "table"):
            self._end_row()
        elif tag in _BLOCK_TAGS:
            self._end_paragraph()
            if tag == "li":
                self._pending_text += "- "
        elif tag == "br":
            self._pending_text += _LINE_BREAK
        elif tag == "a":
            self._link_url = dict(attrs).get("href") or ""
        elif tag == "img":
            self._pending_text += dict(attrs).get("alt") or ""
        if self._struck_tags:
            if tag == self._struck_tags[0]:
                self._struck_tags.append(tag)
        elif tag in _STRUCK_TAGS or (tag not in _VOID_TAGS and "line-through" in (dict(attrs).get("style") or "")):
            self._struck_tags.append(tag)
            self._pending_text += STRIKE_MARK
        self._is_hidden = tag in _HIDDEN_TAGS

    def handle_endtag(self, tag: str) -> None:
        self._is_hidden = False
        if self._struck_tags and self._struck_tags[-1] == tag:
            self._struck_tags.pop()
            if not self._struck_tags:
                self._pending_text += STRIKE_MARK
        if tag in _CELL_TAGS:
            self._end_cell()
        elif tag == "tr":
            self._end_row()
        elif tag == "table":
            self._end_row()
            self._end_table()
        elif tag in _BLOCK_TAGS:
            self._end_paragraph(_HEADING_LEVELS.get(tag))
        elif tag == "a":
            self._end_link()

    def handle_data(self, data: str) -> None:
        if not self._is_hidden:
            self._pending_text += data

    def close(self) -> None:
        super().close()
        self._end_row()
        self._end_table()

    def _end_link(self) -> None:
        """Append an absolute URL, unless the link's text already shows it."""
        if ":" in self._link_url and not self._pending_text.endswith(self._link_url.removeprefix("mailto:")):
            self._pending_text += f" <{self._link_url}>"

    def _end_paragraph(self, heading_level: int | None = None) -> None:
        if self._is_in_cell and not heading_level:
            self._pending_text += _LINE_BREAK
        else:
            self._add_text_block(self._pop_text(), heading_level)

    def _end_cell(self) -> None:
        if self._is_in_cell:
            self._pending_cells.append(self._pop_text())
        self._is_in_cell = False

    def _end_row(self) -> None:
        self._end_cell()
        cells, self._pending_cells = self._pending_cells, []
        if len(cells) > 1:
            self._pending_rows.append([cell.replace("\n", " ") for cell in cells])
        elif cells:
            self._add_text_block(cells[0])
        self._add_text_block(self._pop_text())

    def _end_table(self) -> None:
        rows, self._pending_rows = self._pending_rows, []
        if columns := [list(column) for column in zip_longest(*rows, fillvalue="")]:
            self.blocks.append(TableBlock(headings=[], columns=columns, numeric_flags=[False] * len(columns)))

    def _pop_text(self) -> str:
        """Return the pending text with its whitespace collapsed, and clear it."""
        text, self._pending_text = self._pending_text, ""
        return "\n".join(filter(None, (" ".join(line.split()) for line in text.split(_LINE_BREAK))))

    def _add_text_block(self, text: str, heading_level: int | None = None) -> None:
        if text:
            self._end_table()
            self.blocks.append(HeadingBlock(text, heading_level) if heading_level else ParagraphBlock(text))
