"""The content of a report without its styling. The HTML part, the text part and documents all show these blocks.

The tags and the encoded field names are a released interface: users' `report.typ` files read them.
"""

from typing import Literal

from msgspec import Struct, field

from reports.rendering.charts.drawing import Bar, Plot

type RowKind = Literal["group", "subtotal"]
type StruckText = list[str]  # the parts of a text, of which those with an odd index are struck


class HeadingBlock(Struct, tag="heading", gc=False):
    text: str
    level: int


class ParagraphBlock(Struct, tag="paragraph", gc=False):
    text: str


class FigureChange(Struct, frozen=True, gc=False, kw_only=True):
    """A figure's change against an earlier value."""

    direction: Literal["up", "down", "none"]  # selects the arrow; "none" has no arrow
    text: str  # follows the arrow, such as "12%"
    tone: str  # "good", "bad" or "neutral"
    note: str  # follows the text in a muted colour, such as "from $1,100"


class FiguresBlock(Struct, tag="figures", gc=False):
    items: list[tuple[str, str]]  # label, formatted value
    changes: dict[int, FigureChange] = {}  # by the index of an item
    struck_texts: dict[int, StruckText] = {}  # by twice the index of an item for its label, plus 1 for its value


class TableBlock(Struct, tag="grid", gc=False, kw_only=True):
    headings: list[str]
    columns: list[list[str]]
    numeric_flags: list[bool] = field(name="numeric")  # for each column
    totals: list[str] | None = None
    truncation_note: str | None = field(name="note", default=None)  # set if rows are omitted
    # By row index; other rows hold data. A group's heading is in its row's first cell, which spans all columns.
    row_kinds: dict[int, RowKind] = {}
    # These three map a column index to an item for each row. An empty item leaves its cell plain.
    badge_tones: dict[int, list[str]] = {}
    highlight_tones: dict[int, list[str]] = {}
    link_urls: dict[int, list[str]] = {}
    struck_texts: dict[int, dict[int, StruckText]] = {}  # by column index and row index


class ChartBlock(Struct, tag="chart", gc=False, kw_only=True):
    """A line or column chart, which has a `plot`, or a bar chart, which has `bars`."""

    is_line_chart: bool = field(name="line")
    labels: list[str]
    values: list[float]  # in a line chart, fractions of the axis range
    formatted_values: list[str] = field(name="shown")
    axis_labels: tuple[str, str] = field(name="scale", default=("", ""))  # a line chart's bottom and top
    plot: Plot | None = None
    bars: list[Bar] = []  # one for each item of `labels` and `formatted_values`
    zero_position: float = 0  # of the bars' zero line, which is drawn unless this is 0
    alt_text: str = ""
    text_form: TableBlock | None = None  # the values of all series, for the text part


type Block = HeadingBlock | ParagraphBlock | FiguresBlock | TableBlock | ChartBlock
