"""A run's frozen content: its edition and templates. `reports` defines their encoding."""

from collections.abc import Collection

from sqlalchemy import select, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.tables import editions, templates

_SELECT_EDITIONS = select(editions).where(in_id_list(editions.c.run_id, "ids"))


def fetch_frozen_editions(transaction: Transaction, run_ids: Collection[int]) -> dict[int, bytes]:
    """Return each run's encoded edition by run id, omitting runs whose content has been pruned."""
    return transaction.fetch_dict(_SELECT_EDITIONS, ids=list(run_ids)) if run_ids else {}


def replace_frozen_edition(transaction: Transaction, run_id: int, old_content: bytes, new_content: bytes) -> None:
    """Replace the run's encoded edition, unless an erasure has changed it from `old_content`."""
    transaction.execute(update(editions).filter_by(run_id=run_id, content=old_content).values(content=new_content))


def fetch_template_files(transaction: Transaction, versions: Collection[str]) -> dict[str, dict[str, str]]:
    """Return, for each template version, the text of its files by name."""
    return transaction.fetch_dict(select(templates).where(templates.c.version.in_(versions))) if versions else {}
