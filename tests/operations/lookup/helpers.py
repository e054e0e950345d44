"""Changes to a test project's subscribers, and to what the ledger knows about their mail."""

from ledger.evidence.store import store_evidence
from ledger.evidence.suppressions import Recipient
from ledger.models import EvidenceRecord, EvidenceType
from ledger.subscribers.directory import select_backlog
from operations.evidence.unsubscribe import UnsubscribeAction, apply_unsubscribe_action
from operations.lookup.directory import index_next_batch


def update_seller(project, seller_id, **values):
    for column, value in values.items():
        project.execute_sql(f"UPDATE sellers SET {column} = ? WHERE id = ?", (value, seller_id))


def send_period(project, period, *arguments, **options):
    project.replay_period(*arguments, period=period, **options)
    project.run_worker_once()


def index_backlog(project):
    with project.open_context() as context:
        while context.ledger.read(select_backlog, 1):
            context.ledger.write(index_next_batch)


def record_bounce(context, mail, occurred_at=None, *, is_hard_bounce=True):
    record = EvidenceRecord(
        event=EvidenceType.BOUNCE,
        source="provider",
        key=bytes.fromhex(mail.key),
        address=mail.recipients[0],
        is_hard_bounce=is_hard_bounce,
        detail="550 5.1.1 User unknown",
        occurred_at=occurred_at,
    )
    store_evidence(context.ledger, [record])


def unsubscribe(context, seller_id, address):
    recipient = Recipient("acme", "shipments", str(seller_id), address)
    apply_unsubscribe_action(context, recipient, UnsubscribeAction.REPORT)
