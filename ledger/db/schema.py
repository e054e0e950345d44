"""Opening a ledger of the current format, and creating or upgrading one."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import Column, MetaData, Table, Text, insert, inspect, select

import migrations
from core.errors import LedgerError, LedgerNotFoundError, LedgerOutdatedError
from ledger.db.commit_tracking import CommitTrackingLedger
from ledger.db.connection import Ledger, Transaction
from ledger.db.marker_file import MarkerFileLedger, block_ledger_if_copied
from ledger.db.restore_detection import GuardedLedger, get_block_reason, is_ledger_read_only, renew_origin
from ledger.db.upgrade_unsubscribes import extend_address_unsubscribes
from ledger.tables import identity

CURRENT_FORMAT = migrations.FORMATS[-1]
_alembic_version = Table("alembic_version", MetaData(), Column("version_num", Text))


class _TrackedLedger(CommitTrackingLedger, MarkerFileLedger):
    pass


class _GuardedTrackedLedger(GuardedLedger, _TrackedLedger):
    pass


def open_ledger(url: str, *, clock_shift: timedelta = timedelta(), guard_writes: bool = False) -> Ledger:
    """Open the ledger at `url`. With `guard_writes`, every write fails unless the database is authoritative.

    Raise `LedgerNotFoundError` if there is no ledger. It is never created implicitly, because a lost setting must not
    look as if nothing had ever been sent. Raise `LedgerError` if it has another format or has been moved.
    """
    ledger_class = _GuardedTrackedLedger if guard_writes else _TrackedLedger
    ledger = ledger_class(url, clock_shift=clock_shift)
    try:
        stored_format = None if ledger.dialect.is_database_missing() else ledger.read(_select_format)
        if stored_format is None:
            raise LedgerNotFoundError(
                f"There is no ledger at {ledger.name}. Check the `ledger` setting; "
                "if this project has never run, create one with `reportfan migrate`."
            )
        if stored_format != CURRENT_FORMAT:
            raise LedgerOutdatedError(
                f"The ledger {ledger.name} is from an older release: it has format {stored_format}, "
                f"not {CURRENT_FORMAT}. Stop every service that uses it, then run `reportfan migrate`."
            )
        _check_identity(ledger)
        with suppress(LedgerError):  # a read-only user may still look, and every write repeats the comparison
            ledger.hold_if_behind()
    except LedgerError:
        ledger.close()
        raise
    return ledger


def migrate_ledger(ledger: Ledger) -> str | None:
    """Create or upgrade `ledger` in one transaction. Return its previous format, or None if it was created.

    Concurrent calls are safe.
    """
    try:
        ledger.dialect.create_database()
    except OSError as error:
        raise LedgerError(f"The ledger {ledger.name} cannot be created: {error.strerror}.") from error
    if stored_format := ledger.read(_select_format):
        _check_identity(ledger)
    if stored_format == CURRENT_FORMAT:  # this path takes no lock, so every host may migrate at startup
        return stored_format
    # Alembic is slow to import, and no other command needs it. It is imported before the transaction begins, where the
    # delay holds no lock and cannot exceed the idle timeout.
    from alembic.command import upgrade
    from alembic.config import Config

    def run_revisions(transaction: Transaction) -> None:
        config = Config(attributes={"connection": transaction.connection, "schema": transaction.dialect.schema})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent).replace("%", "%%"))
        upgrade(config, "head")

    return ledger.write(_upgrade_schema, run_revisions)


def get_ledger_secret(transaction: Transaction) -> bytes:
    """Return the ledger's random key, which signs values that must be verified when they come back."""
    secret: bytes = transaction.execute(select(identity.c.secret)).scalar_one()
    return secret


def get_ledger_creation_time(transaction: Transaction) -> datetime:
    created_at: datetime = transaction.execute(select(identity.c.created_at)).scalar_one()
    return created_at


def _check_identity(ledger: Ledger) -> None:
    """Raise `LedgerError` if `ledger` has been moved, and block it if it is a file copy."""
    if ledger.read(is_ledger_read_only):
        raise LedgerError(ledger.read(get_block_reason))
    block_ledger_if_copied(ledger)


def _upgrade_schema(transaction: Transaction, run_revisions: Callable[[Transaction], None]) -> str | None:
    transaction.acquire_lock("migrate")
    previous_format = _select_format(transaction)
    if previous_format == CURRENT_FORMAT:  # another host migrated first
        return previous_format
    # An upgrade that changes the origin must renew it, but must not make a restored copy authoritative.
    should_renew_origin = previous_format is None or (
        transaction.dialect.does_upgrade_change_origin and not get_block_reason(transaction)
    )
    transaction.dialect.create_schema(transaction.connection)
    transaction.dialect.assume_owner_role(transaction.connection)
    run_revisions(transaction)
    if previous_format is None:
        transaction.execute(
            insert(identity).values(
                id=secrets.token_hex(16), created_at=transaction.now, secret=secrets.token_bytes(32), origin=""
            )
        )
    elif previous_format == migrations.FORMATS[0]:
        extend_address_unsubscribes(transaction, get_ledger_secret(transaction))
    if should_renew_origin:
        renew_origin(transaction)
    return previous_format


def _select_format(transaction: Transaction) -> str | None:
    """Return the ledger's format, or None if there is no ledger. Raise `LedgerError` if the format is unknown."""
    if not inspect(transaction.connection).has_table(_alembic_version.name, transaction.dialect.schema):
        return None
    stored_format: str | None = transaction.execute(select(_alembic_version)).scalar()
    if stored_format is not None and stored_format not in migrations.FORMATS:
        raise LedgerError(
            f"The ledger {transaction.dialect.display_name} has format {stored_format}, "
            "which is newer than this release knows. Upgrade reportfan."
        )
    return stored_format
