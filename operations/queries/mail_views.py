"""Recording who viewed a stored mail or a revision diff, or downloaded one of a mail's files."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from core.errors import DataError, LedgerError
from delivery.message.tracking import find_delivery_key
from ledger.admin.audit_log import Actor, has_audit_entry, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget, describe_scope
from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.queries import get_deliveries_by_key
from ledger.runs.store import get_runs_by_id
from operations.revision.models import MailDiff

VIEW_COMMAND = "view"

# A page that displays a mail refreshes itself, which is not another view.
_DEDUPLICATION_WINDOW = timedelta(minutes=10)


def record_mail_view(ledger: Ledger, key: str, actor: Actor, attachment_number: int | None) -> None:
    """Record that `actor` viewed the mail, or one attachment, of the existing delivery `key` (or Message-ID).

    Raises `DataError` if the ledger cannot be written; the caller must then not show the mail.
    """
    parsed_key = find_delivery_key(key) or b""
    outcome = "mail viewed" if attachment_number is None else f"attachment {attachment_number} downloaded"

    def build_target(transaction: Transaction) -> AuditTarget:
        [delivery] = get_deliveries_by_key(transaction, [parsed_key])
        run = get_runs_by_id(transaction, [delivery.run_id])[delivery.run_id]
        return AuditTarget.from_run(run, outcome, key=delivery.key.hex())

    _record_views(ledger, actor, [ledger.read(build_target)])


def record_diff_views(ledger: Ledger, report_id: str, diffs: Iterable[MailDiff], actor: Actor) -> None:
    """Record that `actor` viewed `diffs`, with one target for each tenant's period.

    Raises `DataError` if the ledger cannot be written; the caller must then not show the diffs.
    """
    targets = [
        AuditTarget(tenant=tenant_id, report=report_id, period=period, outcome="revision diff viewed")
        for tenant_id, period in sorted({(diff.tenant, diff.period) for diff in diffs})
    ]
    _record_views(ledger, actor, targets)


def _record_views(ledger: Ledger, actor: Actor, targets: Sequence[AuditTarget]) -> None:
    def select_new_targets(transaction: Transaction) -> list[AuditTarget]:
        since = transaction.now - _DEDUPLICATION_WINDOW
        return [target for target in targets if not has_audit_entry(transaction, actor, VIEW_COMMAND, target, since)]

    if new_targets := ledger.read(select_new_targets):
        try:
            ledger.write(insert_audit_entry, actor, VIEW_COMMAND, describe_scope(new_targets), new_targets)
        except LedgerError as error:
            raise DataError("The mail is not shown, because the audit trail cannot be written.") from error
