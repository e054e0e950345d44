"""The content of a document with its styling, before it has positions. Lengths are in points."""

from typing import Literal

from msgspec import Struct

from reports.pdf.engine.images import RasterImage
from reports.pdf.engine.text import Span
from reports.rendering.blocks import ChartBlock, FiguresBlock, TableBlock
from reports.rendering.direction import TextDirection

type Alignment = Literal["start", "end", "left", "right", "center"]


class Length(Struct, frozen=True, gc=False):
    """A number of points plus a fraction of the available width."""

    points: float = 0
    fraction: float = 0

    def resolve(self, available_width: float) -> float:
        return min(available_width, self.points + self.fraction * available_width)


class Paragraph(Struct, frozen=True, kw_only=True):
    spans: list[Span]
    alignment: Alignment
    direction: TextDirection | None  # None follows the first letter
    is_heading: bool = False


class Picture(Struct, frozen=True, kw_only=True):
    """An image, which is scaled to fit `width` and `height` and keeps its aspect ratio."""

    image: RasterImage
    width: Length | None
    height: float | None
    alignment: Alignment
    link_url: str | None = None


class Space(Struct, frozen=True):
    """A vertical margin. Of adjacent ones, only the largest counts."""

    height: float


class PageBreak(Struct, frozen=True):
    pass


class Rule(Struct, frozen=True):
    colour: str
    thickness: float


class GridCell(Struct, frozen=True, kw_only=True):
    elements: list[Element]
    column_index: int = 0
    column_span: int = 1
    width: Length | None = None
    vertical_alignment: float = 0  # the fraction of the free height that is above the elements
    background: str | None = None
    top_rule: Rule | None = None
    bottom_rule: Rule | None = None


class Grid(Struct, frozen=True, kw_only=True):
    """Cells side by side: a table that is written in HTML, a list item, or a block with a background."""

    rows: list[list[GridCell]]
    header_row_count: int = 0  # these rows repeat on each page
    width: Length = Length(fraction=1)
    alignment: Alignment = "start"
    vertical_padding: float = 0
    horizontal_padding: float = 0  # of each cell
    column_gap: float = 0


type Element = Paragraph | Picture | Space | PageBreak | Rule | Grid | FiguresBlock | TableBlock | ChartBlock
