"""Ingest the evidence in a webhook request."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import structs

from core.errors import NotFoundError
from delivery.evidence.webhooks.base import WebhookRequest, WebhookTooEarlyError
from delivery.evidence.webhooks.registry import create_webhook_parser
from ledger.db.connection import Transaction
from ledger.evidence.provider_message_ids import find_key_by_provider_message_id, is_mail_in_flight
from ledger.evidence.store import IngestResult, store_evidence
from ledger.models import EvidenceRecord
from operations.context import AppContext


def ingest_webhook(
    context: AppContext, relay_name: str | None, headers: Mapping[str, str], body: bytes
) -> Counter[IngestResult]:
    """Authenticate a request and store its evidence. `relay_name` is None for the generic webhook.

    A relay's evidence matches only attempts through that relay. Raise `NotFoundError` if the webhook is not
    configured, `WebhookTooEarlyError` if the request must be repeated, and what `WebhookParser.parse_request` raises.
    """
    if not (parser := create_webhook_parser(context.project.settings, relay_name)):
        raise NotFoundError("There is no such webhook.")
    records = parser.parse_request(WebhookRequest(headers=headers, body=body, received_at=datetime.now(UTC)))
    if relay_name and any(record.provider_message_id and not record.key for record in records):
        records = context.ledger.read(_add_missing_keys, relay_name, records)
    # The provider account may also carry other applications' mail. It has no key, and its recipients are not stored.
    return store_evidence(
        context.ledger, [structs.replace(record, relay=relay_name) for record in records if record.key]
    )


def _add_missing_keys(transaction: Transaction, relay_name: str, records: list[EvidenceRecord]) -> list[EvidenceRecord]:
    """Give each record without a key that of the delivery with its `provider_message_id`, if there is one."""

    def find_key(record: EvidenceRecord) -> bytes | None:
        if record.key or not record.provider_message_id:
            return record.key
        # In this order, so that an outcome that is recorded between the two queries is not missed by both.
        is_in_flight = is_mail_in_flight(transaction, relay_name, record.address or "")
        key = find_key_by_provider_message_id(transaction, relay_name, record.provider_message_id)
        if is_in_flight and not key:
            raise WebhookTooEarlyError("The outcome of a mail to this recipient is not recorded yet. Retry later.")
        return key

    return [structs.replace(record, key=find_key(record)) for record in records]
