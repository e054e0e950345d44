"""What a PDF shows, from a project's templates to the page."""

import io
import time

import pytest
from PIL import ImageChops
from pypdf import PdfReader

from core.errors import RenderError
from reports.pdf.engine.shaping import shape_run
from tests.reports.helpers import (
    get_attachment_contents,
    render_preview_mail,
    set_source_rows,
    wrap_in_layout,
    write_body_templates,
    write_image,
)
from tests.reports.pdf.helpers import (
    assert_legible,
    extract_text,
    extract_words,
    find_word,
    get_page_size,
    list_text_runs,
    rasterize_first_page,
    render_document,
    render_pdf,
    require_font,
)
from tests.support.project import REPORT_DATE

A4_WIDTH, MARGIN = 595.28, 54
RED = (255, 0, 0)


def find_colour_bounds(pdf, colour):
    """Return the left, top, right and bottom of the first page's pixels of `colour`, in points."""
    image = rasterize_first_page(pdf)
    channels = [
        band.point(lambda value, expected=expected: 255 * (abs(value - expected) < 20))
        for band, expected in zip(image.split(), colour, strict=True)
    ]
    bounds = ImageChops.darker(ImageChops.darker(*channels[:2]), channels[2]).getbbox()
    return bounds and [edge / 2 for edge in bounds]


def test_document_template_is_the_pdf_and_the_mail_is_a_cover_note(sqlite_project):
    pdf = render_document(sqlite_project, wrap_in_layout("<h1>Statement</h1>{{ table(data.shipments, ['item']) }}"))
    assert extract_text(pdf) == ["acme Seller 1\nStatement\nItem\na\nShipments for 2025-11-03 1/1"]
    assert render_preview_mail(sqlite_project).text == "Cover note\n"

    sqlite_project.write_file("reports/shipments/document.de.html", "Abrechnung")
    sqlite_project.configure(mail={"locale": "de_AT"})
    assert "Abrechnung" in extract_text(render_pdf(sqlite_project))[0]


def test_revise_notices_a_change_that_only_the_document_shows(sqlite_project):
    render_document(sqlite_project, "{{ data.shipments[0].item }}")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    sqlite_project.execute_sql("UPDATE source_rows SET item = 'corrected'")
    result = sqlite_project.run_cli("revise", "shipments", "--tenant", "acme", "--period", REPORT_DATE, "--yes")
    assert result.exit_code == 0, result.stderr
    sqlite_project.run_worker_once()
    [pdf] = get_attachment_contents(sqlite_project.relay.mails[1].message).values()
    assert "corrected" in extract_text(pdf)[0].splitlines()


def test_inline_styles_select_fonts_and_links(sqlite_project):
    html = (
        "<style>.key { font-weight: 700 }</style><p>plain</p><p><b>bold</b></p><p><em>italic</em></p>"
        "<p class='key'><i>both</i></p><p style='font-size:2px'>tiny</p><p style='display:none'>hidden</p>"
        "<p><a href='https://acme.test/ü?a=(1)'>link</a></p><p><a href='javascript:x'>script</a></p>"
    )
    pdf = render_document(sqlite_project, html)
    assert list_text_runs(pdf)[2:7] == [
        ("plain", "Inter-Regular", 10),
        ("bold", "Inter-SemiBold", 10),
        ("italic", "Inter-Italic", 10),
        ("both", "Inter-SemiBoldItalic", 10),
        ("tiny", "Inter-Regular", 7),
    ]
    assert "hidden" not in extract_text(pdf)[0]
    [link] = PdfReader(io.BytesIO(pdf)).pages[0].annotations
    assert link["/A"]["/URI"] == "https://acme.test/%C3%BC?a=(1)"
    assert link["/Rect"][2] == pytest.approx(find_word(extract_words(pdf), "link").right, abs=1)


def test_struck_text_is_marked_in_the_pdf_and_in_the_text_part(sqlite_project):
    sqlite_project.add_sellers(1)
    write_body_templates(sqlite_project, html="Was <s style='color:red'>. . . .</s> free")
    sqlite_project.configure_report(attach="pdf")
    assert render_preview_mail(sqlite_project).text == "Was ~~. . . .~~ free\n"
    pdf = render_pdf(sqlite_project)
    _, top, _, bottom = find_colour_bounds(pdf, RED)
    word = find_word(extract_words(pdf), "Was")
    assert top == pytest.approx((word.top + word.bottom) / 2, abs=1.5)  # the dots alone are on the baseline
    assert bottom - top > 2


STRUCK_PRICE = "{% set price %}~~a <s><del>$10</del> net</s> free{% endset %}"


@pytest.mark.parametrize(
    "component",
    [
        "figures({'Fee': price})",
        "figures({price: 'Fee'})",
        "table([{'fee': price}])",
        "table([{'fee': price, 'kind': 'a'}], group_by='kind', badges={'fee': {}})",
    ],
)
def test_struck_text_in_a_component_is_struck_in_the_pdf(sqlite_project, monkeypatch, component):
    struck_texts = set()

    def record_run(text, style, **options):
        if style.is_struck:
            struck_texts.add(text)
        return shape_run(text, style, **options)

    monkeypatch.setattr("reports.pdf.engine.text.shape_run", record_run)
    html = f"{STRUCK_PRICE}{{{{ {component} }}}}"
    pdf = render_document(sqlite_project, html)
    assert "~~a $10 net free" in " ".join(extract_text(pdf)[0].split())
    assert struck_texts == {"$10 net"}
    write_body_templates(sqlite_project, html=html)
    assert "~~a ~~$10 net~~ free" in render_preview_mail(sqlite_project).text


def test_tildes_in_a_value_stay_text_in_the_pdf(sqlite_project):
    pdf = render_document(sqlite_project, "{{ table([{'fee': '~~$10~~'}, {'fee': '<b>~~$20~~</b>'|safe}]) }}")
    assert {"~~$10~~", "~~$20~~"} <= set(extract_text(pdf)[0].split())


def test_alignment_lists_and_page_breaks(sqlite_project):
    html = (
        "<p align='right'>right</p><p style='text-align:center'>centre</p><ol start='3'><li>third<li>fourth</ol>"
        "<table><tr><td>near<td align='right'>far</table><p style='break-before:page'>second</p>"
        "<div style='page-break-after:always'></div>last<div style='break-after:page'></div>"
    )
    pdf = render_document(sqlite_project, html)
    words = extract_words(pdf)
    for text in ("right", "far"):
        assert find_word(words, text).right == pytest.approx(A4_WIDTH - MARGIN, abs=1)
    assert find_word(words, "centre").left + find_word(words, "centre").right == pytest.approx(A4_WIDTH, abs=1)
    assert "3. third\n4. fourth\nnear far" in extract_text(pdf)[0]
    assert [page.splitlines()[0] for page in extract_text(pdf)[1:]] == ["second", "last"]


def test_logo_heads_the_first_page_unless_the_document_places_it(sqlite_project):
    write_image(sqlite_project, "logo.png", colour="red", size=(300, 100))
    sqlite_project.configure(mail={"logo": "logo.png"})
    pdf = render_document(sqlite_project, wrap_in_layout("Text"))
    assert find_colour_bounds(pdf, RED) == pytest.approx([MARGIN, MARGIN, MARGIN + 96, MARGIN + 32], abs=1)

    sqlite_project.write_file(
        "reports/shipments/document.html", "<p align=right><img src='{{ tenant.logo }}' width=80>"
    )
    left, _, right, _ = find_colour_bounds(render_pdf(sqlite_project), RED)
    assert [left, right] == pytest.approx([A4_WIDTH - MARGIN - 60, A4_WIDTH - MARGIN], abs=1)


def test_images_come_from_the_project_and_never_from_the_network(sqlite_project):
    write_image(sqlite_project, "reports/shipments/photo.jpg", colour="red", size=(2000, 1000))
    pdf = render_document(sqlite_project, "<img src='photo.jpg'><img src='https://acme.test/x.png' alt='Remote'>")
    left, top, right, bottom = find_colour_bounds(pdf, RED)
    assert [right - left, bottom - top] == pytest.approx([A4_WIDTH - 2 * MARGIN, A4_WIDTH / 2 - MARGIN], abs=1.5)
    assert "Remote" in extract_text(pdf)[0]

    sqlite_project.write_file("reports/shipments/document.html", "<img src='absent.png'>")
    with pytest.raises(RenderError, match=r"\.pdf: the image 'absent\.png' is not a PNG, JPEG or GIF file"):
        render_pdf(sqlite_project)


@pytest.mark.parametrize(
    ("paper", "expected_size"), [(None, (595, 842)), ("letter", (612, 792)), ("a5-landscape", (595, 420))]
)
def test_paper(sqlite_project, paper, expected_size):
    assert get_page_size(render_document(sqlite_project, "Text", paper=paper)) == expected_size


def test_large_figures_and_long_tokens_do_not_overprint(sqlite_project):
    amounts = {label: -123_456_789_012 - index for index, label in enumerate("ABCDE")}
    token = "0123456789abcdef" * 12
    html = (
        f"{{{{ figures({amounts}) }}}}{{{{ table(data.shipments, ['token', 'other', 'amount']) }}}}<p>{token}</p>"
        f"{{{{ bar_chart(data.shipments, 'token', 'amount') }}}}<table><tr><td>{token}<td>{token}<td>-9,876.54</table>"
    )
    pdf = render_document(sqlite_project, html, "token, other, amount", [(token, token.upper(), -1234567.25)])
    assert_legible(pdf)
    texts = {word.text for word in extract_words(pdf)}
    assert texts >= {*(f"{amount:,}" for amount in amounts.values()), "-1,234,567.25", "-9,876.54"}


@pytest.mark.parametrize("is_component", [True, False], ids=["component", "written in HTML"])
def test_table_of_forty_columns_continues_below_in_legible_type(sqlite_project, is_component):
    names, values = [f"c{index}" for index in range(40)], [f"ID-{index:06}" for index in range(40)]
    html = (
        f"{{{{ table(data.shipments, {names}) }}}}" if is_component else f"<table><tr><td>{'<td>'.join(values)}</table>"
    )
    pdf = render_document(sqlite_project, html, ", ".join(names), [values])
    assert_legible(pdf)
    texts = [word.text for word in extract_words(pdf)]
    assert set(texts) >= set(values)
    assert texts.count(values[0]) > 1  # each part starts with the first column
    assert get_page_size(pdf) == (842, 595)


def test_long_table_repeats_its_headings_and_loses_no_row(sqlite_project):
    rows = [(f"row{index}", 1) for index in range(100)]
    html = "{{ table(data.shipments, ['item', 'amount'], totals=['amount']) }}"
    pages = [page.splitlines() for page in extract_text(render_document(sqlite_project, html, "item, amount", rows))]
    assert [lines[0] for lines in pages[1:]] == ["Item Amount"] * 2
    assert [line for lines in pages for line in lines if line.startswith("row")] == [f"{item} 1" for item, _ in rows]
    assert pages[-1][-2:] == ["Total 100", "Shipments for 2025-11-03 3/3"]


def test_cell_taller_than_a_page_continues_on_the_next(sqlite_project):
    lines = [f"line{index}" for index in range(120)]
    pdf = render_document(sqlite_project, "{{ table(data.shipments, ['item']) }}", rows=[("\n".join(lines),)])
    assert [word.text for word in extract_words(pdf) if word.text.startswith("line")] == lines
    assert_legible(pdf)


def test_oversized_cell_is_refused_quickly(sqlite_project):
    render_document(sqlite_project, "{{ table(data.shipments) }}")
    sqlite_project.execute_sql("UPDATE source_rows SET item = ?", ("x" * 500_000,))
    started_at = time.process_time()
    with pytest.raises(RenderError, match="a cell in the column `Item` has 500,000 characters"):
        render_pdf(sqlite_project)
    assert time.process_time() - started_at < 1


def test_missing_glyph_is_an_error(sqlite_project):
    with pytest.raises(RenderError, match=r"no installed font has the character U\+10FFFD\. Install"):
        render_document(sqlite_project, "{{ table(data.shipments) }}", rows=[("a\U0010fffd",)])


def test_controls_and_pdf_syntax_in_values_stay_text(sqlite_project):
    pdf = render_document(sqlite_project, "{{ table(data.shipments, ['item']) }}", rows=[(") Tj\t<b>\\ \x01é€",)])
    assert ") Tj <b>\\ é€" in extract_text(pdf)[0]


def test_japanese_wraps_between_characters_and_emoji_are_drawn(sqlite_project):
    require_font("語")
    require_font("📦")
    text = "日本語の文章です。" * 12
    pdf = render_document(sqlite_project, f"<p>{text}</p>📦")
    lines = extract_text(pdf)[0].splitlines()[1:-1]
    assert "".join(lines).replace("📦", "") == text
    assert not any(line.startswith("。") for line in lines)
    assert_legible(pdf)
    assert len(PdfReader(io.BytesIO(pdf)).pages[0].images) == 1


def test_right_to_left_document_mirrors_text_and_tables_but_not_the_time_axis(sqlite_project):
    require_font("ש")
    sqlite_project.configure(mail={"locale": "he"})
    html = (
        "<p>שלום First Second (אבג) Last</p>{{ table(data.shipments, {'item': 'Item', 'amount': 'Amount'}) }}"
        "{{ line_chart(data.shipments, 'item', 'amount') }}"
    )
    pdf = render_document(sqlite_project, html, "item, amount", [("early", -10), ("late", 90)])
    words = extract_words(pdf)
    sentence = sorted(
        (word for word in words if abs(word.top - find_word(words, "First").top) < 5), key=lambda word: word.left
    )
    # Poppler lists a word's characters from left to right, and a mirrored bracket keeps its logical character.
    assert [word.text.strip("()") for word in sentence if word.text.strip("()")] == [
        "Last",
        "גבא",
        "First",
        "Second",
        "םולש",
    ]
    assert sentence[-1].right == pytest.approx(A4_WIDTH - MARGIN, abs=1)
    assert find_word(words, "Amount").left < find_word(words, "Item").left
    assert "-10" in {word.text for word in words}
    early_tick, late_tick = ([word for word in words if word.text == text][-1] for text in ("early", "late"))
    assert early_tick.top == late_tick.top
    assert early_tick.left < late_tick.left


def test_bytes_do_not_depend_on_earlier_documents(sqlite_project):
    set_source_rows(sqlite_project, "item", ("Größe",))
    write_body_templates(sqlite_project, html="<h1>é</h1>{{ table(data.shipments) }}")
    sqlite_project.configure_report(attach="pdf")
    first_pdf = render_pdf(sqlite_project)
    sqlite_project.execute_sql("UPDATE source_rows SET item = 'Ελλάδα'")
    assert render_pdf(sqlite_project) != first_pdf
    sqlite_project.execute_sql("UPDATE source_rows SET item = 'Größe'")
    assert render_pdf(sqlite_project) == first_pdf


@pytest.mark.parametrize(
    ("html", "expected_text"),
    [
        ("<div style='display:flex'><span>2</span><span>5.00</span></div>", "2\n5.00"),
        ("<p>2<span style='float:right'>5.00</span></p>", "2\n5.00"),
        ("<span style='display:inline-block;width:80px'>2</span><span>5.00</span>", "2 5.00"),
        ("<p>Due<span style='visibility:hidden'> internal</span></p>", "Due"),
        (
            "<table><tfoot><tr><td>Total</tfoot><tr><td>Lamp</tr><thead><tr><th>Item</thead></table>",
            "Item\nLamp\nTotal",
        ),
    ],
    ids=["flex", "float", "inline-block", "visibility", "tfoot"],
)
def test_document_has_the_text_that_a_browser_shows(sqlite_project, html, expected_text):
    [text] = extract_text(render_document(sqlite_project, f"<p>Start</p>{html}<p>End</p>"))
    assert f"Start\n{expected_text}\nEnd" in text


@pytest.mark.parametrize(
    ("html", "is_background_dark"),
    [
        ("<div style='background:linear-gradient(#123,#345);color:white'><p>Due</p></div>", False),
        ("<body style='background:#111;color:#fff'>Due</body>", False),
        ("<p style='background:rgba(0,0,0,0)'>Due</p>", False),
        ("<p style='background:#0000000d'>Due</p>", False),
        ("<div style='color:white'><p style='background:#444'>Due</p></div>", True),
    ],
    ids=["gradient", "body", "transparent", "translucent", "inherited colour"],
)
def test_text_contrasts_with_the_background_that_is_drawn(sqlite_project, html, is_background_dark):
    pdf = render_document(sqlite_project, html)
    word = find_word(extract_words(pdf), "Due")
    image = rasterize_first_page(pdf).crop([2 * edge for edge in (word.left, word.top, word.right, word.bottom)])
    darkest, brightest = image.convert("L").getextrema()
    assert brightest - darkest > 150
    assert (image.convert("L").getpixel((0, 0)) < 128) == is_background_dark


def test_right_to_left_document_aligns_digits_and_keeps_the_order_of_untranslated_text(sqlite_project):
    require_font("ش")
    sqlite_project.configure(mail={"locale": "ar", "currency": "EUR"})
    html = "<p>Credit {{ -12.5|money }} on {{ period.first_day|date }} only</p>{{ table(data.shipments, ['amount']) }}"
    words = extract_words(render_document(sqlite_project, html, "amount", [(7,), (98765,)]))
    line = [word for word in words if abs(word.top - find_word(words, "Credit").top) < 5]
    text = "".join(word.text for word in sorted(line, key=lambda word: word.left))
    assert "".join(filter(str.isprintable, text)) == "Credit-12.50€on03/11/2025only"
    assert find_word(words, "7").right == pytest.approx(find_word(words, "98765").right, abs=0.5)
