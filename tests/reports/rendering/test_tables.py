"""Groups, labels, links and highlights of tables, and the work that shared rows cost."""

import re

import pytest

from core.errors import RenderError
from reports.rendering import rows as rows_module
from reports.rendering.components import filters
from reports.rendering.components.tables import columns
from reports.rendering.shared_rows import SharedRows
from tests.reports.helpers import parse_csv_attachment, set_source_rows, write_body_templates
from tests.reports.rendering.helpers import compute_fingerprint, list_text_lines, render_expression

GROUPED_TABLE = "table(rows, ['item', 'amount'], totals=['amount'], group_by='region'{})"


@pytest.fixture
def project(sqlite_project):
    rows = ("North <1>", "lamp", 10), (None, "pen", -2), ("North <1>", "desk", 1200)
    set_source_rows(sqlite_project, "region, item, amount", *rows)
    return sqlite_project


@pytest.mark.parametrize("is_lazy", [False, True], ids=["list", "lazy rows"])
def test_groups_have_subtotals_in_one_aligned_table(project, monkeypatch, is_lazy):
    if is_lazy:
        monkeypatch.setattr(rows_module, "_MAX_EAGERLY_DECODED_BYTES", 0)
    mail = render_expression(project, GROUPED_TABLE.format(""))
    assert mail.text.split("\n\n") == [
        "Item      Amount",
        "North <1>\nlamp          10\ndesk       1,200\nSubtotal   1,210",
        "\N{EN DASH}\npen           -2\nSubtotal      -2",
        "Total      1,208\n",
    ]
    assert mail.html.count("<table") == 1
    assert re.search(r'colspan="2"[^>]*>North &lt;1&gt;</td>', mail.html)


def test_truncated_group_keeps_its_whole_subtotal_and_file_has_group_column(project):
    mail = render_expression(project, GROUPED_TABLE.format(", limit=1"))
    assert list_text_lines(mail)[1:5] == ["North <1>", "lamp 10", "Subtotal 1,210", "Total 1,208"]
    assert parse_csv_attachment(mail.attachments[0].content)[:2] == [
        ["region", "item", "amount"],
        ["North <1>", "lamp", "10"],
    ]


def test_badge_has_tone_of_its_value_and_text_of_its_label(project):
    mail = render_expression(
        project, "table(rows, ['item'], badges={'item': {'pen': 'bad'}}, labels={'item': {'pen': 'Biro'}})"
    )
    assert re.findall(r'class="badge (\w+)"[^>]*>(\w+)', mail.html) == [
        ("neutral", "lamp"),
        ("bad", "Biro"),
        ("neutral", "desk"),
    ]
    assert list_text_lines(mail) == ["Item", "lamp", "Biro", "desk"]


def test_link_pattern_encodes_cells_and_skips_null(project):
    mail = render_expression(project, "table(rows[:2], ['item'], links={'item': 'https://x.test/{region}?a&b'})")
    assert re.findall(r'href="([^"]*)"', mail.html) == ["https://x.test/North%20%3C1%3E?a&amp;b"]
    assert list_text_lines(mail) == ["Item", "lamp <https://x.test/North%20%3C1%3E?a&b>", "pen"]


def test_only_safe_urls_of_a_column_are_linked(sqlite_project):
    urls = [
        "javascript:alert(1)",
        " JAVA\tSCRIPT:x",
        "data:text/html,x",
        "//x.test",
        None,
        'https://x.test/"a',
        "tel:+1",
    ]
    set_source_rows(sqlite_project, "item, url", *(("a", url) for url in urls))
    html = render_expression(sqlite_project, "table(rows, ['item'], links={'item': 'url'})").html
    assert re.findall(r'href="([^"]*)"', html) == ["https://x.test/&#34;a", "tel:+1"]


def test_first_matching_threshold_highlights_cell(project):
    rules = "[{'below': 0, 'tone': 'bad'}, {'at_most': 10}]"
    mail = render_expression(project, GROUPED_TABLE.format(f", highlight={{'amount': {rules}}}"))
    assert re.findall(r'class="highlight (\w+)"[^>]*>([^<]+)', mail.html) == [("warning", "10"), ("bad", "-2")]
    assert "lamp          10 (!)\ndesk       1,200\n" in mail.text
    assert "pen           -2 (!!)\n" in mail.text


def test_date_threshold_ignores_null(sqlite_project):
    set_source_rows(sqlite_project, "due", ("2025-11-02",), (None,), ("2025-11-03",))
    mail = render_expression(sqlite_project, "table(rows, ['due'], highlight={'due': {'below': period.first_day}})")
    assert list_text_lines(mail) == ["Due", "Nov 2, 2025 (!)", "Nov 3, 2025"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("links={'item': 'javascript:{item}'}", "must start with https://"),
        ("links={'item': 'https://x.test/{itme}'}", "no column 'itme'"),
        ("highlight={'amount': {'over': 1}}", "`highlight` cannot be 'over'; use one of above"),
        ("highlight={'amount': 5}", "needs a threshold"),
        ("highlight={'amount': {'above': 'many'}}", "must be a number or a date"),
        ("group_by='area'", "no column 'area'"),
    ],
)
def test_invalid_argument_is_named(project, arguments, expected_message):
    with pytest.raises(RenderError, match=re.escape(expected_message)):
        render_expression(project, f"table(rows, {arguments})")


def test_link_and_highlight_are_changes_but_colour_is_not(project):
    def compute_for(arguments):
        html = f"{{{{ table(data.shipments, {arguments}) }}}}{{{{ line_chart(data.shipments, 'item', 'amount') }}}}"
        write_body_templates(project, html=html, txt="Unchanged")
        return compute_fingerprint(project)

    plain_fingerprint = compute_for("")
    assert compute_for("links={'item': 'https://x.test/{item}'}") != plain_fingerprint
    assert compute_for("highlight={'amount': {'below': 0}}") != plain_fingerprint
    project.configure(mail={"colour": "#aa00cc"})
    assert compute_for("") == plain_fingerprint


def test_only_long_words_may_break(sqlite_project):
    set_source_rows(sqlite_project, "item, amount", ("x" * 60, 1), ("two short words here", 22))
    mail = render_expression(sqlite_project, "table(rows, ['item', 'amount'])")
    assert re.findall(r"word-break[^>]*>([^<]+)", mail.html) == ["x" * 60]
    assert mail.text.splitlines()[1:] == ["x" * 60, f"{1:28}", f"two short words here{22:8}"]


def test_wide_table_is_split_and_repeats_its_first_column(sqlite_project):
    names = [f"M{index}" for index in range(20)]
    set_source_rows(sqlite_project, ", ".join(["item", *names]), ("lamp", *[123456.5] * 20))
    html = render_expression(sqlite_project, f"table(rows, {['item', *names]})").html
    assert re.findall(r">(M\d+)</th>", html) == names
    assert html.count("<table") == html.count(">lamp<") == 4


def test_shared_rows_are_added_once_for_all_mails(sqlite_project, monkeypatch):
    sqlite_project.add_sellers(5)
    sqlite_project.write_file("reports/shipments/prices.sql", "SELECT 'a' AS kind, 2 AS price UNION ALL SELECT 'b', 3")
    dataset = {"query": "prices.sql", "shared": True, "all_tenants": True}
    sqlite_project.configure_report(data={"prices": dataset})
    body = """{{ data.prices|total("price") }} {{ data.prices|where(kind="b")|total("price") }}
        {{ table(data.prices, totals=["price"], group_by="kind") }}"""
    write_body_templates(sqlite_project, txt=body)
    added_values, to_decimal = [], filters.to_decimal
    monkeypatch.setattr(filters, "to_decimal", lambda value: added_values.append(value) or to_decimal(value))
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert [mail.message.get_body().get_content()[:3] for mail in sqlite_project.relay.mails] == ["5 3"] * 5
    assert added_values == [2, 3, 3, 2, 3]  # the total, the selection's total, and the subtotals


@pytest.mark.parametrize("selection", ["", '|where(kind="a")'])
@pytest.mark.parametrize("attach", [["csv"], None])
def test_revise_reads_shared_rows_equally_often_for_any_subscriber_count(
    sqlite_project, monkeypatch, selection, attach
):
    project, scans = sqlite_project, []
    project.execute_sql("CREATE TABLE prices AS SELECT 'a' AS kind, 1 AS price")
    project.execute_sql("INSERT INTO prices VALUES (?, ?)", ("a", 2), ("b", 3), ("a", 4))
    project.write_file("reports/shipments/prices.sql", "SELECT * FROM prices")
    project.configure_report(
        data={"prices": {"query": "prices.sql", "shared": True, "all_tenants": True, "attach": attach}}
    )
    write_body_templates(project, txt=f"{{{{ table(data.prices{selection}, limit=1) }}}}")

    def count_revise_scans(period, subscriber_count):
        project.execute_sql("DELETE FROM sellers")
        project.add_sellers(subscriber_count, days=[period])
        project.replay_period(period=period)
        project.run_worker_once()
        project.execute_sql("UPDATE prices SET price = price + 1 WHERE rowid = 4")  # only the file has this row
        with monkeypatch.context() as patch:
            patch.setattr(SharedRows, "__iter__", lambda rows: scans.append(period) or list.__iter__(rows))
            project.run_cli_json("revise", "shipments", "--period", period, "--yes")
        project.run_worker_once()
        corrections = [
            mail for mail in project.relay.mails if mail.message["Subject"] == f"Correction: Shipments for {period}"
        ]
        assert len(corrections) == subscriber_count
        return scans.count(period)

    assert count_revise_scans("2025-11-03", 2) == count_revise_scans("2025-11-04", 20) > 0


def test_single_group_has_no_subtotal_that_repeats_the_total(sqlite_project):
    set_source_rows(sqlite_project, "kind, item, price", ("sale", "lamp", 2), ("sale", "mug", 3))
    mail = render_expression(sqlite_project, "table(rows, ['item', 'price'], totals='price', group_by='kind')")
    assert list_text_lines(mail) == ["Item Price", "sale", "lamp 2", "mug 3", "Total 5"]


def test_only_a_column_of_short_codes_is_kept_from_wrapping(sqlite_project):
    set_source_rows(sqlite_project, "code, item, token", ("A-<1>", "Two-tone lamp", "a-" * 9), ("B-2", "mug", "c"))
    html = render_expression(sqlite_project, "table(rows, ['code', 'item', 'token'])").html
    assert re.findall(r'white-space:nowrap">([^<]*)', html) == ["A-&lt;1&gt;", "B-2"]


def test_columns_are_reused_only_for_equal_arguments(sqlite_project, monkeypatch):
    set_source_rows(sqlite_project, "a, b", ("x", 2))
    resolved_specs, resolve_columns = [], columns._resolve_columns
    monkeypatch.setattr(
        columns, "_resolve_columns", lambda spec, context: resolved_specs.append(spec) or resolve_columns(spec, context)
    )
    arguments = ["{'a': 'A', 'b': 'B'}"] * 3 + [
        "{'b': 'B', 'a': 'A'}",
        "{'a': '<b>A</b>'}",
        "{'a': '<b>A</b>'|safe}",
        "['b']|map('lower')",
    ]
    mail = render_expression(sqlite_project, " + ".join(f"table(rows, {argument})" for argument in arguments))
    assert list_text_lines(mail)[::2] == ["A B", "A B", "A B", "B A", "<b>A</b>", "A", "B"]
    assert len(resolved_specs) == 5


def test_table_macro_that_repeats_a_cell_is_an_error(sqlite_project):
    set_source_rows(sqlite_project, "a", ("x",))
    row = "<!--row-->{% for numeric, cell in row %}{{ cell }}{{ cell }}{% endfor %}<!--row-->"
    sqlite_project.write_file(
        "templates/macros.html", f"{{% macro table(headings, row, totals, note) %}}{row}{{% endmacro %}}"
    )
    with pytest.raises(RenderError, match="each cell of `row` exactly once"):
        render_expression(sqlite_project, "table(rows)")
