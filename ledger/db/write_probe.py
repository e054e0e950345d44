"""Testing whether the ledger can be written, without changing it."""

import errno
from contextlib import suppress

from sqlalchemy import false, update

from core.errors import LedgerError, LedgerRestoredError, LedgerUnavailableError
from ledger.db.connection import Ledger, Transaction
from ledger.tables import identity

_STORAGE_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


def find_write_error(ledger: Ledger) -> str | None:
    """Return why nobody can write to `ledger`, or None. A refusal of this user alone is no such reason.

    A small write is not a sufficient test: on a full disk, it succeeds as long as it fits into existing pages.
    """
    for run_transaction, probe in ((ledger.read, _probe_storage), (ledger.write, _probe_read_only_mode)):
        with suppress(LedgerError):
            try:
                run_transaction(probe)
            except LedgerRestoredError:
                return None  # the hold is a finding of its own
            except LedgerUnavailableError as error:
                return str(error)
            except OSError as error:
                if error.errno in _STORAGE_ERROR_NUMBERS:
                    return f"The ledger {ledger.name} cannot be used: {error.strerror}"
    return None


def _probe_storage(transaction: Transaction) -> None:
    transaction.dialect.probe_storage(transaction.connection)


def _probe_read_only_mode(transaction: Transaction) -> None:
    """Several managed services make a database read-only when its disk is almost full."""
    transaction.execute(update(identity).where(false()).values(id=identity.c.id))
