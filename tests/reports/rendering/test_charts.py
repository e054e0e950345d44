"""The values and axes of charts, as their text form shows them. The period is November 2025."""

import re

import pytest

from core.errors import RenderError
from tests.reports.helpers import set_source_rows
from tests.reports.rendering.helpers import list_text_lines, render_expression

DAILY_ARGUMENTS = "rows, 'day', 'amount', labels='date:~MMMd'"


@pytest.fixture
def render_lines(sqlite_project):
    sqlite_project.set_tenants(acme="UTC")
    sqlite_project.configure_report(every="month")

    def render(expression, *rows, columns="day, amount"):
        set_source_rows(sqlite_project, columns, *rows)
        return list_text_lines(render_expression(sqlite_project, expression, period="2025-11"))

    return render


def test_days_without_rows_are_zero_across_the_window(render_lines):
    lines = render_lines(f"line_chart({DAILY_ARGUMENTS})", ("2025-11-20", 7), ("2025-11-02", 100), ("2025-11-02", 1))
    assert lines == ["Nov 1 0", "Nov 2 101", "Nov 3 \N{EN DASH} Nov 19 0", "Nov 20 7", "Nov 21 \N{EN DASH} Nov 30 0"]


def test_null_is_gap_and_so_is_missing_day_of_rate(render_lines):
    rows = ("2025-11-01", 0.9), ("2025-11-01", 0.8), ("2025-11-02", None), ("2025-11-04", 0.5)
    lines = render_lines(f"line_chart({DAILY_ARGUMENTS}, format='percent', axis='data', aggregate='mean')", *rows)
    assert lines == ["Nov 1 85%", "Nov 2 \N{EN DASH}", "Nov 3 \N{EN DASH}", "Nov 4 50%"]


@pytest.mark.parametrize("chart", ["bar_chart", "line_chart", "column_chart"])
def test_rates_of_one_label_are_weighted(render_lines, chart):
    rows = ("a", 1.0, 1), ("a", 0.1, 99), ("a", None, 50), ("b", 0.5, 0)
    expression = f"{chart}(rows, 'item', 'rate', format='percent:1', weight='orders')"
    assert render_lines(expression, *rows, columns="item, rate, orders") == ["a 10.9%", "b \N{EN DASH}"]


@pytest.mark.parametrize("chart", ["bar_chart", "line_chart"])
def test_rates_of_one_label_without_weight_or_aggregate_are_an_error(render_lines, chart):
    with pytest.raises(RenderError, match="2 rows of a chart of percentages share a label"):
        render_lines(f"{chart}(rows, 'day', 'amount', format='percent')", ("2025-11-01", 1.0), ("2025-11-01", 0.1))


@pytest.mark.parametrize(
    ("arguments", "expected_lines"),
    [
        ("labels='date:~MMMd', axis='labels'", ["Nov 3 5 9", "Nov 4 6 8", "Nov 5 7 \N{EN DASH}"]),
        ("labels='date:EEE', axis='labels'", ["Mon 5 8", "Tue 6 0", "Wed 7 9"]),
    ],
    ids=["dates", "weekdays"],
)
def test_previous_dates_are_not_appended_to_label_axis(render_lines, arguments, expected_lines):
    previous = "[{'day': '2025-10-01', 'amount': 9}, {'day': '2025-10-06', 'amount': 8}]"
    rows = ("2025-11-03", 5), ("2025-11-04", 6), ("2025-11-05", 7)
    lines = render_lines(f"line_chart(rows, 'day', 'amount', previous={previous}, {arguments})", *rows)
    assert lines == ["Amount Previous", *expected_lines]


def test_instants_fall_on_days_of_tenant_zone(sqlite_project, render_lines):
    sqlite_project.set_tenants(acme="Asia/Tokyo")
    rows = ("2025-11-01 14:59:59", 1), ("2025-11-01 15:00:00", 2)
    assert render_lines(f"column_chart({DAILY_ARGUMENTS}, axis='data')", *rows) == ["Nov 1 1", "Nov 2 2"]


@pytest.mark.parametrize(
    ("days", "arguments", "expected_lines"),
    [
        (["2025-01-01", "2025-03-01"], "", ["Jan 2025 1", "Feb 2025 0", "Mar 2025 1"]),
        (["2025-01-31", "2025-03-31"], "labels='date:~MMMd'", ["Jan 31 1", "Feb 28 0", "Mar 31 1"]),
        (["2025-01-09", "2025-03-20"], "labels='date:MMM'", ["Jan 1", "Feb 0", "Mar 1"]),
        (["2025-06-01", "2025-06-08", "2025-06-22"], "labels='date:d'", ["1 1", "8 1", "15 0", "22 1"]),
        (["2025-06-03", "2025-06-05", "2025-06-17"], "labels='date:d', step='week'", ["2 2", "9 0", "16 1"]),
        (["2025-06-01 09:00:00", "2025-06-01 09:30:00"], "labels='time:HH:mm'", ["09:00 1", "09:30 1"]),
        (["2025-11-04", "2025-11-10", "2025-11-17"], "labels='date:EEE'", ["Tue 1", "Mon 2"]),
        (["2025-11-07", "2025-11-10"], "labels='date:d', axis='labels'", ["7 1", "10 1"]),
        (["2025-11-07", "9999-12-31"], "labels='date:y'", ["2025 1", "9999 1"]),
        (["2025-06-01", None], "labels='date:d'", ["1 1", "\N{EN DASH} 1"]),
    ],
    ids=["months", "month ends", "format", "weeks", "step", "half hours", "weekdays", "labels", "sentinel", "no date"],
)
def test_step_follows_rows_and_label_format(render_lines, days, arguments, expected_lines):
    assert (
        render_lines(f"line_chart(rows, 'day', 'amount', {arguments})", *((day, 1) for day in days)) == expected_lines
    )


def test_previous_window_is_aligned_by_its_start(sqlite_project, render_lines):
    sqlite_project.write_file(
        "reports/shipments/before.sql",
        "SELECT 'acme' AS tenant, 1 AS seller_id, '2025-10-02' AS day, 9 AS amount WHERE :start < :end",
    )
    sqlite_project.configure_report(data={"before": {"query": "before.sql", "owner": "seller_id"}})
    lines = render_lines(f"line_chart({DAILY_ARGUMENTS}, previous=data.before)", ("2025-11-01", 5))
    assert lines == ["Amount Previous", "Nov 1 5 0", "Nov 2 0 9", "Nov 3 \N{EN DASH} Nov 30 0 0"]


@pytest.mark.parametrize(
    ("expression", "expected_lines"),
    [
        ("line_chart(rows, 'item', {'sold': 'Sales', 'lost': 'Losses'})", ["Sales Losses", "a 4 2", "b 5 \N{EN DASH}"]),
        ("column_chart(rows, 'item', 'sold', series='region', stacked=true)", ["N S", "a 1 3", "b 0 5"]),
        ("line_chart(rows, 'item', 'sold', aggregate='last')", ["a 3", "b 5"]),
    ],
)
def test_series_have_text_form(render_lines, expression, expected_lines):
    rows = ("a", "N", 1, 2), ("a", "S", 3, None), ("b", "S", 5, None)
    assert render_lines(expression, *rows, columns="item, region, sold, lost") == expected_lines


def test_smallest_of_many_series_are_merged(render_lines):
    rows = [("x", f"s{amount}", amount) for amount in range(1, 10)]
    lines = render_lines("column_chart(rows, 'item', 'amount', series='name')", *rows, columns="item, name, amount")
    assert lines == ["s3 s4 s5 s6 s7 s8 s9 Others (2)", "x 3 4 5 6 7 8 9 3"]


def test_image_has_alt_text_and_legend(sqlite_project):
    set_source_rows(sqlite_project, "item, sold, lost", ("a", 2, 1), ("b", 9, 1), ("c", 4, 1), ("d", 3, 1))
    html = render_expression(sqlite_project, "line_chart(rows, 'item', ['sold', 'lost'])").html
    assert 'alt="Sold. a: 2; b: 9; d: 3. Lost. a: 1; d: 1"' in html
    assert re.findall(r"■</span>&nbsp;(\w+)", html) == ["Sold", "Lost"]


def test_bar_chart_keeps_every_daily_rate_in_query_order(render_lines):
    rows = [(f"2025-11-{day:02}", 0.9 + day * 7 % 10 / 100) for day in range(1, 31)]
    lines = render_lines("bar_chart(rows, 'day', 'amount', format='percent', labels='date:d')", *rows)
    assert lines == [f"{day} {90 + day * 7 % 10}%" for day in range(1, 31)]


def test_bar_chart_shows_range_of_rates_beyond_limit(render_lines):
    rows = ("a", 0.9), ("b", 0.99), ("c", 0.95)
    lines = render_lines("bar_chart(rows, 'day', 'amount', format='percent', limit=2)", *rows)
    assert lines == ["b 99%", "Others (2) 90% \N{EN DASH} 95%"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("'amount', aggregate='avg'", "`aggregate` cannot be 'avg'; use one of sum, mean"),
        ("'amount', step='days'", "`step` cannot be 'days'"),
        ("'amount', series='regoin'", "the rows have no column 'regoin'"),
        ("[]", "`value` must have 1 to 8 columns"),
    ],
)
def test_invalid_argument_is_named(render_lines, arguments, expected_message):
    with pytest.raises(RenderError, match=re.escape(expected_message)):
        render_lines(f"line_chart(rows, 'day', {arguments})", ("2025-11-01", 1))


def test_bars_of_dates_are_not_merged_after_a_row_without_a_date(render_lines):
    rows = [(f"2025-11-{day:02}", day) for day in range(1, 21)]
    lines = render_lines(f"bar_chart({DAILY_ARGUMENTS})", (None, 5), *rows)
    assert lines[1:] == [f"Nov {day} {day}" for day in range(1, 21)]


def test_float_residue_is_rounded_after_a_null_of_the_same_label(render_lines):
    rows = ("a", None), ("a", 0.1 + 0.2), ("b", 0.1 + 0.2)
    assert render_lines("line_chart(rows, 'item', 'amount')", *rows, columns="item, amount") == ["a 0.3", "b 0.3"]


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [
        (f"line_chart({DAILY_ARGUMENTS}, stacked=true)", "`line_chart` cannot be `stacked`"),
        ("column_chart(rows, 'day')", r"column_chart\(\) missing 1 required positional argument: 'value'"),
    ],
)
def test_wrong_call_names_the_component(render_lines, expression, expected_message):
    with pytest.raises(RenderError, match=expected_message):
        render_lines(expression, ("2025-11-01", 1))
