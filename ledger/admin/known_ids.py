"""Every report id and tenant id that the project has had, and the renames between them."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import Text, delete, exists, select, tuple_, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import build_batch_subquery, insert_or_ignore
from ledger.models import IdKind
from ledger.tables import distinct_schedules, known_ids, renames


class KnownId(Struct, frozen=True):
    kind: IdKind
    id: str
    first_seen_at: datetime
    absent_since: datetime | None = None  # None while the project has the id
    acknowledged_at: datetime | None = None  # when an operator accepted the absence as a removal


class RenameMap(Struct, frozen=True):
    """The current id of each former id. A chain of renames is stored with its last id as the target of every link."""

    reports: dict[str, str] = {}
    tenants: dict[str, str] = {}

    def get_mapping(self, kind: IdKind) -> dict[str, str]:
        return self.reports if kind is IdKind.REPORT else self.tenants

    def resolve_id(self, kind: IdKind, any_id: str) -> str:
        """Return the current id of the report or tenant that has or had `any_id`."""
        return self.get_mapping(kind).get(any_id, any_id)

    def list_equivalent_ids(self, kind: IdKind, any_id: str) -> list[str]:
        """Return the current id and all former ids of the report or tenant that has or had `any_id`."""
        current_id = self.resolve_id(kind, any_id)
        return [current_id, *(old_id for old_id, new_id in self.get_mapping(kind).items() if new_id == current_id)]


def select_known_ids(transaction: Transaction, kind: IdKind) -> dict[str, KnownId]:
    records = transaction.fetch_all(KnownId, select(known_ids).where(known_ids.c.kind == kind))
    return {record.id: record for record in records}


_ID_BATCH = build_batch_subquery("ids", kind=Text(), id=Text())
_DELETE_KNOWN_IDS = delete(known_ids).where(tuple_(known_ids.c.kind, known_ids.c.id).in_(select(_ID_BATCH)))


def upsert_known_ids(transaction: Transaction, records: Collection[KnownId]) -> None:
    """Store `records`. The caller holds `CURSORS_LOCK`."""
    if records:
        transaction.execute(_DELETE_KNOWN_IDS, ids=[(record.kind, record.id) for record in records])
        transaction.bulk_insert(known_ids, KnownId.__struct_fields__, map(structs.astuple, records))


_SELECT_RENAMES = select(renames.c.kind, renames.c.old_id, renames.c.new_id)


def load_rename_map(transaction: Transaction) -> RenameMap:
    rename_map = RenameMap()
    for kind, old_id, new_id in transaction.execute(_SELECT_RENAMES):
        rename_map.get_mapping(kind)[old_id] = new_id
    return rename_map


def insert_rename(transaction: Transaction, kind: IdKind, old_id: str, new_id: str) -> None:
    """Record that `old_id`, and every id that it had before, is now `new_id`. The caller holds `CURSORS_LOCK`."""
    transaction.execute(delete(renames).filter_by(kind=kind, old_id=new_id))  # it returns to a former id
    transaction.execute(update(renames).filter_by(kind=kind, new_id=old_id).values(new_id=new_id))
    transaction.execute(renames.insert(), kind=kind, old_id=old_id, new_id=new_id)
    transaction.execute(_DELETE_KNOWN_IDS, ids=[(kind, old_id)])


def insert_distinct_schedule(transaction: Transaction, report: str, tenant: str) -> None:
    """Record an operator's statement that this report and tenant are not a removed pair under another name."""
    transaction.execute(insert_or_ignore(distinct_schedules), report=report, tenant=tenant)


def is_distinct_schedule(transaction: Transaction, report: str, tenant: str) -> bool:
    condition = (distinct_schedules.c.report == report) & (distinct_schedules.c.tenant == tenant)
    return bool(transaction.execute(select(exists().where(condition))).scalar())
