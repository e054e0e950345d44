"""Helpers that read a PDF with Poppler, which shares no code with the writer."""

import io
import shutil
import subprocess
from dataclasses import dataclass
from itertools import combinations
from xml.etree import ElementTree

import pytest
from PIL import Image
from pypdf import PdfReader

from core.errors import RenderError
from reports.pdf.engine.fonts import select_font
from tests.reports.helpers import render_preview_mail, set_source_rows, write_body_templates

_NAMESPACE = "{http://www.w3.org/1999/xhtml}"


@dataclass(frozen=True)
class Word:
    text: str
    page_number: int
    left: float
    top: float
    right: float
    bottom: float


def require_font(character):
    try:
        select_font(character, is_bold=False, is_italic=False)
    except RenderError as error:
        pytest.skip(str(error))


def run_poppler(program, pdf, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is missing. On Debian or Ubuntu: apt-get install poppler-utils")
    result = subprocess.run([program, *arguments], input=pdf, capture_output=True, check=True)
    assert result.stderr == b""
    return result.stdout


def extract_text(pdf, *arguments):
    """Return the text of each page, with each line's whitespace collapsed."""
    pages = run_poppler("pdftotext", pdf, "-layout", *arguments, "-", "-").decode().split("\f")[:-1]
    return ["\n".join(" ".join(line.split()) for line in page.splitlines() if line.strip()) for page in pages]


def extract_words(pdf):
    root = ElementTree.fromstring(run_poppler("pdftotext", pdf, "-bbox", "-", "-"))
    return [
        Word(word.text, number, *(float(word.get(name)) for name in ("xMin", "yMin", "xMax", "yMax")))
        for number, page in enumerate(root.iter(f"{_NAMESPACE}page"), 1)
        for word in page
    ]


def find_word(words, text):
    return next(word for word in words if word.text == text)


def rasterize_first_page(pdf):
    """Return an image with two pixels for each point."""
    return Image.open(io.BytesIO(run_poppler("pdftoppm", pdf, "-r", "144", "-singlefile", "-")))


def list_text_runs(pdf):
    """Return the text, the font's name and the size of each run."""
    runs = []

    def record_run(text, _matrix, _text_matrix, font, size):
        if text.strip():
            runs.append((text.strip(), font["/BaseFont"].partition("+")[2], size))

    for page in PdfReader(io.BytesIO(pdf)).pages:
        page.extract_text(visitor_text=record_run)
    return runs


def get_page_size(pdf):
    box = PdfReader(io.BytesIO(pdf)).pages[0].mediabox
    return round(box.width), round(box.height)


def assert_legible(pdf):
    """Assert that no word covers another or leaves the margins, and that none is below 7 pt."""
    words, (width, height) = extract_words(pdf), get_page_size(pdf)
    assert [word for word in words if word.left < 50 or word.right > width - 50 or word.bottom > height - 30] == []
    overlapping_pairs = [
        (first.text, second.text)
        for first, second in combinations(words, 2)
        if first.page_number == second.page_number
        and min(first.right, second.right) - max(first.left, second.left) > 0.5
        and min(first.bottom, second.bottom) - max(first.top, second.top) > 3
    ]
    assert overlapping_pairs == []
    assert min(size for _, _, size in list_text_runs(pdf)) >= 7


def render_pdf(project):
    return next(item.content for item in render_preview_mail(project).attachments if item.name.endswith(".pdf"))


def render_document(project, html, column_list="item", rows=(("a",),), **settings):
    """Return the PDF of a report with `html` as its `document.html`, and a cover note as its mail."""
    set_source_rows(project, column_list, *rows)
    write_body_templates(project, html="<p>Cover note</p>")
    project.write_file("reports/shipments/document.html", html)
    project.configure_report(attach="pdf", **settings)
    return render_pdf(project)
