"""The JSON body of a webhook: the subscriber's rows, with the columns and the values of an attachment."""

from collections.abc import Iterator
from datetime import datetime

from core.datetimes import get_zone
from delivery.payloads.chat_markup import JsonObject
from reports.attachments.base import TableContent
from reports.models.columns import ParsedText
from reports.models.edition import Edition
from reports.rendering.content import ReportContent
from reports.rendering.formatters import LocaleFormatter
from reports.rendering.plain_values import convert_to_zone

_EVENT_TYPE = "report.ready"


def build_webhook_report(content: ReportContent, *, edition: Edition, key: bytes, created_at: datetime) -> JsonObject:
    """Return the `type`, `timestamp` and `data` that the Standard Webhooks specification recommends."""
    formatter = content.formatter
    return {
        "type": _EVENT_TYPE,
        "timestamp": created_at,
        "data": {
            "key": key.hex(),
            "tenant": str(edition.tenant["id"]),
            "report": edition.report,
            "period": {name: content.period[name] for name in ("label", "start", "end")},
            "edition": edition.number,
            "subscriber": {"id": content.subscriber_id, "name": content.subscriber_name},
            "subject": content.subject,
            "events": [event["id"] for event in content.events],
            "rows": {name: list(_iter_rows(table, formatter)) for name, table in content.datasets.items()},
            "late_rows": {name: list(_iter_rows(table, formatter)) for name, table in content.late_datasets.items()},
        },
    }


def _iter_rows(table: TableContent, formatter: LocaleFormatter) -> Iterator[JsonObject]:
    zone = get_zone(formatter.timezone)
    for row, cells in zip(table.rows, table.iter_cell_rows(formatter), strict=True):
        json_row: JsonObject = dict(zip(table.columns, cells, strict=True))
        for column, cell in json_row.items():
            if isinstance(cell, datetime):  # a spreadsheet's cell has neither the offset nor the fraction of a second
                value = row[column]
                json_row[column] = convert_to_zone(
                    value.value if isinstance(value, ParsedText) else value, zone
                ).isoformat()
        yield json_row
