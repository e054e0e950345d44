"""PDF attachments. They have the built-in layout, unless the report has a Typst template."""

from functools import cached_property
from typing import override

from core.errors import RenderError
from reports.attachments.base import AttachmentWriter, DocumentContent
from reports.attachments.registry import TYPST_TEMPLATE
from reports.models.mail import Attachment
from reports.pdf import theme
from reports.pdf.engine.file import Metadata, build_pdf
from reports.pdf.engine.images import load_image
from reports.pdf.engine.shaping import TextStyle
from reports.pdf.engine.text import MAX_TEXT_LENGTH
from reports.pdf.layout.pages import Letterhead, PageSetup, layout_pages
from reports.pdf.markup.converter import convert_document
from reports.pdf.markup.styles import InheritedStyle
from reports.pdf.paper import DEFAULT_PAPER, PAPER_SIZES
from reports.rendering.blocks import TableBlock
from reports.rendering.direction import get_text_direction
from reports.rendering.html_parser import iter_sections
from reports.rendering.images import ProjectImages, get_content_url


class PdfWriter(AttachmentWriter[DocumentContent]):
    @override
    def write_attachment(self, stem: str, content: DocumentContent) -> Attachment:
        # Typst and the encryption are imported lazily, because most reports use neither.
        try:
            _reject_oversized_cells(content)
            if TYPST_TEMPLATE in self.context.template_files:
                from reports.pdf.typst_template import compile_typst_template

                pdf = compile_typst_template(content, self.context)
            else:
                pdf = self._draw_document(content)
            if content.password is not None:
                from reports.pdf.encryption import encrypt_pdf

                pdf = encrypt_pdf(pdf, content.password.get_secret_value())
        except RenderError as error:
            raise RenderError(f"{stem}.pdf: {error}") from error
        return Attachment(name=f"{stem}.pdf", media_type="application/pdf", content=pdf)

    @cached_property
    def _images(self) -> ProjectImages:
        return ProjectImages(self.context.template_files)

    def _draw_document(self, content: DocumentContent) -> bytes:
        edition, locale = self.context.edition, self.context.formatter.locale
        direction, language = get_text_direction(locale), locale.replace("_", "-")
        style = TextStyle(size=theme.BODY_SIZE, colour=theme.TEXT_COLOUR, language=language)
        elements = convert_document(
            content, self._images.images_by_source, InheritedStyle(text=style, direction=direction)
        )
        setup = PageSetup(
            size=PAPER_SIZES[edition.paper or DEFAULT_PAPER],
            direction=direction,
            style=style,
            letterhead=self._build_letterhead(content),
            footer_text=content.title,
        )
        metadata = Metadata(
            title=content.title,
            author=str(edition.tenant["name"]),
            language=language,
            direction=direction,
            created_at=edition.period.end,
        )
        return build_pdf(layout_pages(elements, setup), metadata)

    def _build_letterhead(self, content: DocumentContent) -> Letterhead | None:
        """Return None for a document that places the logo itself."""
        tenant, logo = self.context.edition.tenant, self._images.logo
        sections = iter_sections(content.html or "", include_mail_only=False)
        if logo and any(isinstance(section, str) and get_content_url(logo) in section for section in sections):
            return None
        return Letterhead(
            tenant_name=str(tenant["name"]),
            logo=load_image(logo.content) if logo else None,
            subscriber_name=content.subscriber_name,
            colour=tenant["colour"],
        )


def _reject_oversized_cells(content: DocumentContent) -> None:
    """Raise `RenderError` before any layout, which would take many seconds."""
    for table in (block for block in (*content.blocks, *content.appendix) if isinstance(block, TableBlock)):
        for index, texts in enumerate(table.columns):
            if (length := max(map(len, texts), default=0)) > MAX_TEXT_LENGTH:
                column = f"`{table.headings[index]}`" if table.headings else index + 1
                raise RenderError(
                    f"a cell in the column {column} has {length:,} characters, and the limit is {MAX_TEXT_LENGTH:,}. "
                    "Shorten it in the query, or leave the column out of the table"
                )
