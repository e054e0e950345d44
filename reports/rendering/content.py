"""One subscriber's report as values, for the destinations that receive neither a mail nor its files."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from reports.attachments.base import TableContent
from reports.attachments.planner import TemplateOutput
from reports.models.edition import Edition
from reports.rendering.blocks import Block, ParagraphBlock
from reports.rendering.formatters import LocaleFormatter
from reports.rendering.html_parser import parse_blocks
from reports.rendering.rows import TemplateRow


class ReportContent(Struct, frozen=True, kw_only=True):
    subscriber_id: str
    subscriber_name: str
    subject: str
    period: Mapping[str, Any]  # the template variable
    events: Sequence[Mapping[str, Any]]  # the template variable
    list_blocks: Callable[[], Sequence[Block]]  # parses the HTML, which a webhook does not need
    datasets: Mapping[str, TableContent]
    late_datasets: Mapping[str, TableContent]
    formatter: LocaleFormatter


def build_report_content(edition: Edition, output: TemplateOutput) -> ReportContent:
    mail, variables = output.mail, output.variables

    def build_tables(rows_by_dataset: Mapping[str, Sequence[TemplateRow]]) -> dict[str, TableContent]:
        return {
            name: TableContent(
                columns=display.columns,
                id_columns=display.ids,
                rows=rows_by_dataset[name],
                column_types=edition.column_types.get(name, {}),
            )
            for name, display in edition.displays.items()
            if name in rows_by_dataset
        }

    def list_blocks() -> Sequence[Block]:
        if mail.html is None:
            return [ParagraphBlock(mail.text or "")]
        return parse_blocks(mail.html, output.state.blocks, include_mail_only=False)

    return ReportContent(
        subscriber_id=variables["subscriber"]["id"],
        subscriber_name=mail.subscriber_name,
        subject=mail.subject,
        period=variables["period"],
        events=variables.get("events", ()),
        list_blocks=list_blocks,
        datasets=build_tables(variables["data"]),
        late_datasets=build_tables(variables["late"]),
        formatter=output.state.locale_context.formatter,
    )
