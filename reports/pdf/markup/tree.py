"""Parsing of HTML into a tree of nodes. As in a browser, an end tag that HTML makes optional may be missing."""

from html.parser import HTMLParser
from typing import override

from msgspec import Struct

from core.errors import RenderError

_MAX_DEPTH = 60
_VOID_TAGS = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
_PARAGRAPH_ENDING_TAGS = ("p", "div", "ul", "ol", "dl", "table", "hr", "blockquote", *(f"h{n}" for n in range(1, 7)))
# For a start tag: the open tags that it closes, and the tags beyond which it closes none.
_IMPLIED_END_TAGS = {
    **dict.fromkeys(_PARAGRAPH_ENDING_TAGS, ({"p"}, {"td", "th", "table"})),
    **dict.fromkeys(("td", "th"), ({"td", "th"}, {"tr", "table"})),
    **dict.fromkeys(("thead", "tbody", "tfoot"), ({"thead", "tbody", "tfoot", "tr"}, {"table"})),
    **dict.fromkeys(("dt", "dd"), ({"dt", "dd"}, {"dl", "table"})),
    "tr": ({"tr"}, {"table"}),
    "li": ({"li"}, {"ul", "ol", "table"}),
    "body": ({"head"}, {"html"}),
}


class Node(Struct, frozen=True):
    tag: str
    attributes: dict[str, str]
    children: list[Node | str] = []


def parse_tree(html: str) -> Node:
    """Return a root node without a tag. Raise `RenderError` if `html` is nested too deeply."""
    builder = _TreeBuilder()
    builder.feed(html)
    builder.close()
    return builder.root


class _TreeBuilder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.root = Node("", {})
        self._open_nodes = [self.root]

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _IMPLIED_END_TAGS:
            self._close_nodes(*_IMPLIED_END_TAGS[tag])
        node = Node(tag, {name: value or "" for name, value in attrs})
        self._open_nodes[-1].children.append(node)
        if tag not in _VOID_TAGS:
            self._open_nodes.append(node)
        if len(self._open_nodes) > _MAX_DEPTH:
            raise RenderError(f"its HTML is nested more than {_MAX_DEPTH} levels deep; is a </{tag}> missing?")

    @override
    def handle_endtag(self, tag: str) -> None:
        self._close_nodes({tag}, {"table"})

    @override
    def handle_data(self, data: str) -> None:
        self._open_nodes[-1].children.append(data)

    def _close_nodes(self, tags: set[str], boundary_tags: set[str]) -> None:
        """Close the innermost open node that has one of `tags`, unless one of `boundary_tags` is inside it."""
        for index in range(len(self._open_nodes) - 1, 0, -1):
            if self._open_nodes[index].tag in tags:
                del self._open_nodes[index:]
                return
            if self._open_nodes[index].tag in boundary_tags:
                return
