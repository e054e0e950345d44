"""A project's own `report.typ`."""

import io
from pathlib import Path

import pytest
from pypdf import PdfReader

from core.errors import RenderError
from reports.project import load_project
from tests.reports.helpers import write_image
from tests.reports.pdf.helpers import extract_text, render_document

RELEASED_TEMPLATE = Path(__file__).with_name("released_report.typ").read_text()


def test_template_of_the_release_shows_every_component(sqlite_project):
    sqlite_project.write_file("templates/report.typ", RELEASED_TEMPLATE)
    html = (
        "<h1>Title</h1>{{ figures({'Sales': 1234}) }}{{ line_chart(data.shipments, 'item', 'amount') }}"
        "{{ bar_chart(data.shipments, 'item', 'amount') }}{{ table(data.shipments, ['item', 'amount'], limit=1) }}"
    )
    [text] = extract_text(render_document(sqlite_project, html, "item, amount", [("a", 3), ("b", 7)]))
    assert "Title\nSales\n1,234" in text
    assert "a 3\nb 7\nItem Amount\na 3\nb 7" in text


def test_template_reads_the_files_beside_it_and_only_those_are_frozen(sqlite_project):
    write_image(sqlite_project, "logo.png", colour="red")
    write_image(sqlite_project, "templates/images/stamp.png", colour="blue")
    sqlite_project.configure(mail={"logo": "logo.png"})
    sqlite_project.write_file("terms.json", '{"days": 14}')
    sqlite_project.write_file("templates/people.csv", "secret")
    sqlite_project.write_file("templates/main.typ", '#let terms = json("terms.json")')
    sqlite_project.write_file("templates/parts/stamp.typ", '#image("../images/stamp.png")')
    sqlite_project.write_file(
        "templates/report.typ",
        '#import "main.typ": terms\n#let report = json(bytes(sys.inputs.report))\n'
        'Due in #terms.days days\n#include "parts/stamp.typ"\n#image(report.logo)',
    )
    pdf = render_document(sqlite_project, "Text")
    assert extract_text(pdf) == ["Due in 14 days"]
    assert len(PdfReader(io.BytesIO(pdf)).pages[0].images) == 2
    assert not any("people" in name for name in load_project(sqlite_project.root).reports["shipments"].templates.files)


def test_missing_glyph_is_an_error(sqlite_project):
    sqlite_project.write_file("templates/report.typ", RELEASED_TEMPLATE)
    with pytest.raises(RenderError, match=r"U\+10FFFD"):
        render_document(sqlite_project, "\U0010fffd")


@pytest.mark.parametrize(
    ("template", "expected_text"),
    [
        (RELEASED_TEMPLATE, "Sales\n5 (▲ 25% from 4)\nNorth South\nlamp 3 7"),
        (
            "#let (figures, chart) = json(bytes(sys.inputs.report)).blocks\n"
            "#figures.items.at(0).at(1) #figures.changes.len() #chart.plot.legend.len()",
            "512",
        ),
    ],
    ids=["released fields", "new fields"],
)
def test_template_gets_every_series_and_change(sqlite_project, template, expected_text):
    sqlite_project.write_file("templates/report.typ", template)
    html = "{{ figures({'Sales': change(5, 4)}) }}{{ column_chart(data.shipments, 'item', ['north', 'south']) }}"
    [text] = extract_text(render_document(sqlite_project, html, "item, north, south", [("lamp", 3, 7)]))
    assert expected_text.replace(" ", "") in text.replace(" ", "")
