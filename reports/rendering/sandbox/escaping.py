"""HTML escaping that returns plain strings.

The output equals that of `markupsafe.escape`, which spends most of its time on constructing a `Markup` object.
"""

from collections.abc import Sequence

from markupsafe import escape


def escape_text(text: str) -> str:
    if "&" in text or "<" in text or ">" in text or '"' in text or "'" in text:
        return (
            text.replace("&", "&amp;")
            .replace("<", "&lt;")
            .replace(">", "&gt;")
            .replace('"', "&#34;")
            .replace("'", "&#39;")
        )
    return text


def escape_cells(cells: Sequence[str]) -> Sequence[str]:
    """Escape each cell that is not `Markup`."""
    joined_cells = "".join(cells)
    if escape_text(joined_cells) == joined_cells:  # true for most columns, and faster than a call for each cell
        return cells
    return [escape_text(cell) if type(cell) is str else escape(cell) for cell in cells]
