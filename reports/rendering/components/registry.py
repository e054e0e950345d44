"""The components and filters of mail templates, by name.

These names and the functions' parameter names are a released interface. A component returns HTML from a macro of
`macros.html` in an HTML template, and plain text in any other template.
"""

from collections.abc import Callable
from typing import Any

from reports.rendering.components.charts import render_bar_chart, render_column_chart, render_line_chart
from reports.rendering.components.figures import compare_values, render_badge, render_figures
from reports.rendering.components.filters import add_running_total, build_format_filter, filter_rows, sum_column
from reports.rendering.components.table import render_table
from reports.rendering.components.text import translate_text
from reports.rendering.formatters import FORMAT_METHODS

TEMPLATE_COMPONENTS: dict[str, Callable[..., str]] = {
    "table": render_table,
    "figures": render_figures,
    "badge": render_badge,
    "bar_chart": render_bar_chart,
    "line_chart": render_line_chart,
    "column_chart": render_column_chart,
}
# Unlike the components, these need no macros.
TEMPLATE_FUNCTIONS: dict[str, Callable[..., Any]] = {"change": compare_values, "_": translate_text}
TEMPLATE_FILTERS: dict[str, Callable[..., Any]] = {
    **{name: build_format_filter(format_method) for name, format_method in FORMAT_METHODS.items()},
    "total": sum_column,
    "running_total": add_running_total,
    "where": filter_rows,
}
