"""Pauses that operators set, and the single condition for whether a run's mail may be sent now."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct, field, structs
from sqlalchemy import delete, exists, select

from ledger.db.connection import Transaction
from ledger.db.restore_detection import LEDGER_IS_AUTHORITATIVE
from ledger.db.sql_types import in_id_list, insert_or_ignore
from ledger.models import RunState
from ledger.tables import pauses, runs


class PauseScope(Struct, frozen=True):
    """A filter on runs. An empty field matches any value."""

    report: str = ""
    tenant: str = ""
    period: str = ""

    def matches_run(self, report: str, tenant: str, period: str) -> bool:
        return self.report in ("", report) and self.tenant in ("", tenant) and self.period in ("", period)

    def __str__(self) -> str:
        filters = (f"{name} {value}" for name in PauseScope.__struct_fields__ if (value := getattr(self, name)))
        return ", ".join(filters) or "everything"


class Pause(PauseScope, frozen=True, kw_only=True):
    started_at: datetime = field(name="since")
    actor: str
    reason: str | None


_IS_PAUSED = (
    exists()
    .where(*((pauses.c[name] == "") | (pauses.c[name] == runs.c[name]) for name in PauseScope.__struct_fields__))
    .correlate(runs)
)
RUN_IS_SENDABLE = (runs.c.state == RunState.SENDING) & ~runs.c.superseded & ~_IS_PAUSED & LEDGER_IS_AUTHORITATIVE
_SELECT_UNSENDABLE = select(runs.c.id).where(in_id_list(runs.c.id, "ids"), ~RUN_IS_SENDABLE)


def select_unsendable_run_ids(transaction: Transaction, run_ids: Iterable[int]) -> set[int]:
    """Return those of `run_ids` whose mail must not be sent now."""
    run_ids = list(run_ids)
    return set(transaction.execute(_SELECT_UNSENDABLE, ids=run_ids).scalars()) if run_ids else set()


def insert_pause(transaction: Transaction, scope: PauseScope, actor: str, reason: str | None) -> bool:
    """Pause `scope`. Return False if a pause with the same scope already exists."""
    statement = (
        insert_or_ignore(pauses)
        .values(**structs.asdict(scope), started_at=transaction.now, actor=actor, reason=reason)
        .returning(pauses.c.started_at)
    )
    return transaction.execute(statement).first() is not None


def delete_pause(transaction: Transaction, scope: PauseScope) -> None:
    transaction.execute(delete(pauses).filter_by(report=scope.report, tenant=scope.tenant, period=scope.period))
    transaction.notify_listeners()


def select_pauses(transaction: Transaction) -> list[Pause]:
    return [Pause(**row) for row in transaction.execute(select(pauses).order_by(pauses.c.started_at)).mappings()]
