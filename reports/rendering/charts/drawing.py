"""The drawing primitives of a chart. The mail's image and documents both draw these, so their geometry is the same.

A coordinate is a fraction of the plot area: x runs from the left edge and y from the top edge, also in a right-to-left
language. A size is in CSS pixels (0.75 pt), and a colour is `#rrggbb` or `#rrggbbaa`.
"""

from msgspec import Struct

type Point = tuple[float, float]


class Polyline(Struct, tag="polyline", frozen=True, gc=False, kw_only=True):
    points: tuple[Point, ...]
    colour: str
    width: float


class Polygon(Struct, tag="polygon", frozen=True, gc=False, kw_only=True):
    """A filled shape without an outline."""

    points: tuple[Point, ...]
    colour: str


class Dot(Struct, tag="dot", frozen=True, gc=False, kw_only=True):
    centre: Point
    colour: str
    radius: float


type Shape = Polyline | Polygon | Dot


class Tick(Struct, frozen=True, gc=False):
    """An axis label outside the plot area, centred on the coordinate `position`."""

    position: float
    text: str


class LegendEntry(Struct, frozen=True, gc=False):
    text: str
    colour: str


class Plot(Struct, frozen=True, gc=False, kw_only=True):
    """A line or column chart that is laid out."""

    shapes: tuple[Shape, ...]  # in drawing order, including the gridlines and the zero line
    y_ticks: tuple[Tick, ...]  # evenly spaced, from y = 0 to y = 1
    x_ticks: tuple[Tick, ...]  # from left to right
    legend: tuple[LegendEntry, ...]  # empty for a single series


class Bar(Struct, frozen=True, gc=False, kw_only=True):
    """A horizontal bar. Its bounds are fractions of the track, from the side on which a line of text starts."""

    start: float
    end: float
    colour: str
