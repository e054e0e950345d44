"""Layout of arbitrary HTML, which must neither crash nor lose text."""

import io

from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfReader

from reports.attachments.base import DocumentContent
from reports.pdf.engine.shaping import TextStyle
from reports.pdf.layout.pages import PageSetup, layout_pages
from reports.rendering.blocks import FiguresBlock, TableBlock
from tests.reports.attachments.test_writers import write_attachment

MARKER = "¤"
BLOCKS = [FiguresBlock([("Sales", "12")]), TableBlock(headings=["A"], columns=[["1"]], numeric_flags=[True])]
FRAGMENTS = [
    *(f"<{tag}>" for tag in ("p", "table", "tr", "td", "th", "ul", "li", "b", "h1", "pre", "br", "hr", "sup", "thead")),
    *(f"</{tag}>" for tag in ("p", "table", "tr", "td", "li", "b", "div")),
    *("<td colspan=3 rowspan=2>", "<td width=0>", "<td width='100%'>", "<table width=0>", "<table><tr><td>"),
    *("<div style='background:#eee;margin:9999px'>", "<p style='font-size:900px;break-before:page'>"),
    *("<div dir=rtl style='color:rgb(300,0,0);border:solid'>", "<!--rf:0--><!--rf:-->", "<!--rf:1--><!--rf:-->"),
    *(MARKER, f" {MARKER} ", "w" * 80, " ", "&nbsp;"),
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_any_html_keeps_its_text(html):
    content = DocumentContent(title="", subscriber_name="", html=html, blocks=BLOCKS)
    pages = PdfReader(io.BytesIO(write_attachment("pdf", content).content), strict=True).pages
    assert sum(page.extract_text().count(MARKER) for page in pages) >= html.count(MARKER)  # headings may repeat


def test_footer_of_few_wide_characters_is_truncated():
    style = TextStyle(size=10, colour="#000000", language="en")
    setup = PageSetup(size=(150, 200), direction="ltr", style=style, letterhead=None, footer_text="W" * 9)
    [page] = layout_pages([], setup)
    assert "\N{HORIZONTAL ELLIPSIS}" in {glyph.text for glyph in page.resources}
