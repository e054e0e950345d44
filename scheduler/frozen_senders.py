"""Applies a corrected `from` to frozen editions. No other frozen value can make a relay refuse a whole run."""

import logging
from collections.abc import Mapping
from datetime import datetime

from msgspec import DecodeError

from config.settings import Settings
from ledger.db.connection import Ledger, Transaction
from ledger.queue.outages import advance_outage_probes, select_obstructed_runs
from ledger.runs.snapshots import fetch_frozen_editions, replace_frozen_edition
from ledger.runs.store import lock_runs
from reports.models.edition import Edition
from reports.tenants import Tenant

log = logging.getLogger("reportfan.scheduler")


class SenderCorrector:
    """Gives its tenant's current sender to each run whose queued mail the relay is not taking."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._checked_senders: dict[int, str] = {}  # by run id, so that an outage does not decode each edition again

    def correct_senders(self, tenants: Mapping[str, Tenant]) -> None:
        senders = {
            run_id: tenant.get_sender(self._settings)
            for run_id, tenant_id in self._ledger.read(select_obstructed_runs).items()
            if (tenant := tenants.get(tenant_id)) and not tenant.error
        }
        unchecked_senders = dict(senders.items() - self._checked_senders.items())
        if run_ids := self._ledger.read(find_outdated_senders, unchecked_senders):
            self._ledger.write(update_frozen_senders, {run_id: senders[run_id] for run_id in run_ids})
            log.info("sender corrected", extra={"runs": len(run_ids)})
        self._checked_senders = senders


def find_outdated_senders(transaction: Transaction, senders: Mapping[int, str]) -> list[int]:
    """Return the ids of the runs whose frozen sender differs from the one in `senders`, which is keyed by run id."""
    return [
        run_id
        for run_id, frozen_edition in fetch_frozen_editions(transaction, senders).items()
        if _replace_sender(frozen_edition, senders[run_id], transaction.now)
    ]


def update_frozen_senders(transaction: Transaction, senders: Mapping[int, str]) -> None:
    """Store `senders`, which is keyed by run id, and probe the outages of those runs at once."""
    advance_outage_probes(transaction, senders.keys())
    for run_id, frozen_edition in fetch_frozen_editions(transaction, lock_runs(transaction, senders)).items():
        if new_edition := _replace_sender(frozen_edition, senders[run_id], transaction.now):
            replace_frozen_edition(transaction, run_id, frozen_edition, new_edition)


def _replace_sender(frozen_edition: bytes, sender: str, now: datetime) -> bytes | None:
    """Return `frozen_edition` with `sender`, or None if it has that sender already or cannot be decoded."""
    try:
        edition = Edition.from_bytes(frozen_edition)
    except DecodeError, ValueError, ArithmeticError:  # a worker fails its deliveries
        return None
    return None if edition.sender == sender else edition.replace_sender(sender, now).to_bytes()
