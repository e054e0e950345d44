"""Tables, figures, badges and charts."""

import io
import re

import pytest
from PIL import Image

from tests.reports.helpers import (
    parse_csv_attachment,
    parse_raw_mail,
    render_preview_mail,
    set_source_rows,
    wrap_in_layout,
    write_body_templates,
)

# Has the syntax of HTML, a format string, Jinja and a block marker.
SPECIAL_CHARACTERS = "<script>%s{{ 7*7 }}<!--rf:0-->"


def test_numeric_column_starting_with_null_is_right_aligned(sqlite_project):
    set_source_rows(sqlite_project, "item, amount", ("a", None), ("b", 7))
    write_body_templates(sqlite_project)
    assert "Item  Amount\na\nb          7" in render_preview_mail(sqlite_project).text


def test_every_component_escapes_values(sqlite_project):
    set_source_rows(sqlite_project, "item, amount", (SPECIAL_CHARACTERS, 1))
    calls = [
        "table(data.shipments, {'item': data.shipments[0].item}, badges={'item': {}})",
        "table(data.shipments)",
        "figures({data.shipments[0].item: data.shipments[0].item})",
        "bar_chart(data.shipments, 'item', 'amount')",
        "line_chart(data.shipments, 'item', 'amount')",
        "badge(data.shipments[0].item)",
    ]
    write_body_templates(sqlite_project, html=wrap_in_layout("".join(f"{{{{ {call} }}}}" for call in calls)))
    mail = render_preview_mail(sqlite_project)
    assert "<script" not in mail.html
    assert mail.text.count(SPECIAL_CHARACTERS) == 8


def test_component_in_loop_with_local_variables_records_its_block(sqlite_project):
    set_source_rows(sqlite_project, "item", ("a",), ("b",))
    loop = "{% for row in data.shipments %}{% set item = row.item %}{{ figures({item: 1}) }}{% endfor %}"
    write_body_templates(sqlite_project, html=wrap_in_layout(loop))
    assert "a: 1\n\nb: 1" in render_preview_mail(sqlite_project).text


def test_line_chart_is_sent_as_inline_png(sqlite_project):
    set_source_rows(sqlite_project, "day, amount", ("a", 1), ("b", -5), ("a", 2))
    write_body_templates(sqlite_project, html=wrap_in_layout("{{ line_chart(data.shipments, 'day', 'amount') }}"))
    mail = render_preview_mail(sqlite_project)
    message = parse_raw_mail(mail.eml)
    [image] = [part for part in message.walk() if part.get_content_type() == "image/png"]
    html = message.get_body(["html"]).get_content()
    assert f"cid:{image['Content-ID'].strip('<>')}" in html
    assert "<svg" not in html
    assert "data:image/png;base64," in mail.html
    assert "a   3\nb  -5" in mail.text


@pytest.mark.parametrize("amounts", [(25, 25, 25, 100), (100, 25, 25, 0)])
def test_line_chart_is_transparent_above_line_and_tinted_below(sqlite_project, amounts):
    set_source_rows(sqlite_project, "item, amount", *zip("abcd", amounts, strict=True))
    sqlite_project.write_file("tenants.csv", "id,timezone,colour\nacme,UTC,#aa00cc")
    write_body_templates(sqlite_project, html="{{ line_chart(data.shipments, 'item', 'amount') }}")
    parts = parse_raw_mail(render_preview_mail(sqlite_project).eml).walk()
    [png] = [part.get_content() for part in parts if part.get_content_type() == "image/png"]
    image = Image.open(io.BytesIO(png)).convert("RGBA")
    above, line, below = (image.getpixel((image.width // 2, round(image.height * y))) for y in (0.65, 0.722, 0.9))
    assert above[3] == 0
    assert line == (0xAA, 0, 0xCC, 255)
    assert below == (0xAA, 0, 0xCC, 31)


def test_bar_chart_sums_bars_beyond_limit(sqlite_project):
    set_source_rows(sqlite_project, "item, amount", *((f"i{amount}", amount) for amount in range(1, 6)))
    write_body_templates(sqlite_project, txt="{{ bar_chart(data.shipments, 'item', 'amount', limit=3) }}")
    assert render_preview_mail(sqlite_project).text.split() == ["i4", "4", "i5", "5", "Others", "(3)", "6"]


def test_bar_without_label_shows_dash(sqlite_project):
    set_source_rows(sqlite_project, "item, amount", ("a", 1), (None, 2), ("", 3))
    write_body_templates(sqlite_project, txt="{{ bar_chart(data.shipments, 'item', 'amount') }}")
    assert render_preview_mail(sqlite_project).text.split() == ["a", "1", "\N{EN DASH}", "5"]


def test_truncated_table_states_row_count_and_attaches_only_visible_columns(sqlite_project):
    items = [f"i{index}" for index in range(1200)]
    set_source_rows(sqlite_project, "item, amount, margin", *((item, 1, "secret") for item in items))
    table = "{{ table(data.shipments, ['item', 'amount'], totals=['amount']) }}"
    write_body_templates(sqlite_project, html=wrap_in_layout(table))
    mail = render_preview_mail(sqlite_project)
    assert "Showing 50 of 1,200 rows" in mail.html
    assert re.search(r"Total +1,200", mail.text)
    [attachment] = mail.attachments
    assert parse_csv_attachment(attachment.content) == [["item", "amount"], *([item, "1"] for item in items)]


def test_table_with_large_rows_is_truncated_below_gmail_clipping_size(sqlite_project):
    set_source_rows(sqlite_project, "item", *[("語" * 2000,)] * 40)
    write_body_templates(sqlite_project)
    mail = render_preview_mail(sqlite_project)
    assert len(mail.html.encode()) < 100_000
    assert "of 40 rows" in mail.html
    assert len(parse_csv_attachment(mail.attachments[0].content)) == 41
