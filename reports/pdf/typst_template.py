"""Compilation of a `report.typ`: a project's own, or the one that release 0.1.0 froze with its editions.

Typst receives the blocks as JSON data, so no value is ever evaluated as Typst code.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import typst

from core.errors import RenderError
from reports.attachments.base import DocumentContent, WriterContext
from reports.attachments.registry import TYPST_TEMPLATE
from reports.pdf.engine.fonts import select_font
from reports.pdf.paper import DEFAULT_PAPER
from reports.rendering.blocks import Block, ChartBlock, FiguresBlock, TableBlock
from reports.rendering.loading.assets import decode_files, find_frozen_logo
from reports.rendering.plain_text import format_figure

# Typst caches each layout for its next ten compilations, and a layout of 2,000 rows takes over 100 MB. Compiling
# empty documents after a large one ages the cache, so that only the last two large layouts remain. That is enough for
# a table of shared rows to be laid out only once.
_LARGE_INPUT_LENGTH = 10_000
_CACHE_AGING_COMPILATION_COUNT = 5
# A field is read as `block.name` or `block.at("name")`.
_SERIES_FIELD_PATTERN = re.compile(rb'[."](?:plot|text_form)\b')
_CHANGES_FIELD_PATTERN = re.compile(rb'[."]changes\b')


def compile_typst_template(content: DocumentContent, context: WriterContext) -> bytes:
    """Return the PDF, or raise `RenderError`."""
    files, logo = decode_files(context.template_files), find_frozen_logo(context.template_files)
    sources = b"\n".join(source for name, source in files.items() if name.endswith(".typ"))
    blocks = [_adapt_block(block, sources) for block in content.list_blocks()]
    report_json = _encode_report(content, blocks, context, logo_path=f"/{logo.name}" if logo else None)
    for character in sorted(set() if report_json.isascii() else set(report_json)):
        if unicodedata.category(character) not in ("Cc", "Zl", "Zp"):
            select_font(character, is_bold=False, is_italic=False)  # raises where Typst would print a box
    source = files.pop(TYPST_TEMPLATE)
    with _open_root_directory(files | ({logo.name: logo.content} if logo else {})) as root:
        compiler = typst.Compiler(root=root, font_paths=_load_fonts())
        try:
            pdf = compiler.compile(
                source,
                format="pdf",
                sys_inputs={"report": report_json},
                timestamp=context.edition.period.end,
                pdf_tags=False,
            )
        except typst.TypstError as error:
            raise RenderError(error.message.replace(f"{root}/", "")) from error
        if len(report_json) > _LARGE_INPUT_LENGTH:
            for _ in range(_CACHE_AGING_COMPILATION_COUNT):
                compiler.compile(b"", format="pdf")
    assert isinstance(pdf, bytes)
    return pdf


@contextmanager
def _open_root_directory(files: Mapping[str, bytes]) -> Iterator[Path]:
    """Yield a temporary directory with `files`, because Typst reads images and data only from a disk.

    Without files, yield the working directory. Editions of release 0.1.0 froze none, and read theirs from there.
    """
    if not files:
        yield Path.cwd()
        return
    with TemporaryDirectory(prefix="reportfan-typst-") as directory_name:
        root = Path(directory_name).resolve()
        for name, file_content in files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file_content)
        yield root


def _adapt_block(block: Block, sources: bytes) -> Block:
    """Return `block` in a form that loses no value in a template whose `sources` read only the released fields.

    Those fields hold a chart's first series without its name, which would be taken for the total, and no change.
    """
    match block:
        case ChartBlock(text_form=TableBlock(headings=[_, *_]) as table) if not _SERIES_FIELD_PATTERN.search(sources):
            return table
        case FiguresBlock() if block.changes and not _CHANGES_FIELD_PATTERN.search(sources):
            items = enumerate(block.items)
            return FiguresBlock(
                [(label, format_figure(value, block.changes.get(index))) for index, (label, value) in items]
            )
    return block


def _encode_report(content: DocumentContent, blocks: list[Block], context: WriterContext, logo_path: str | None) -> str:
    """Return the input of `report.typ`. Its keys are a released interface."""
    tenant = context.edition.tenant
    report = {
        "title": content.title,
        "tenant": str(tenant["name"]),
        "subscriber": content.subscriber_name,
        "colour": tenant["colour"],
        "language": context.formatter.locale.partition("_")[0],
        "blocks": blocks,
        "logo": logo_path,
        "paper": context.edition.paper or DEFAULT_PAPER,
    }
    return msgspec.json.encode(report).decode()


@cache
def _load_fonts() -> typst.Fonts:
    return typst.Fonts()
