"""Runs `reportfan` with one safeguard of the send protocol disabled, to show that the harness detects the damage.

Usage: python -m benchmarks.chaos.disable_safeguard {intent,fence} ARGUMENTS...
"""

import sys

from msgspec import structs

from console.cli import run_cli
from delivery.worker import group_commit
from delivery.worker.lease import WorkerLease
from ledger.queue.claims import write_claim_updates


def disable_intents():
    """Send without writing an intent, so that a rescue requeues messages that the relay has accepted."""

    def write_without_intents(ledger, worker_id, updates):
        return write_claim_updates(ledger, worker_id, [structs.replace(update, intent=None) for update in updates])

    group_commit.write_claim_updates = write_without_intents


def disable_fence():
    """Send even if the claim is gone or the lease has expired."""

    async def write_without_fence(ledger, worker_id, updates):
        requested_batch_numbers = {update.delivery_id: update.batch_number for update in updates if update.intent}
        return await write_claim_updates(ledger, worker_id, updates) | requested_batch_numbers

    group_commit.write_claim_updates = write_without_fence
    WorkerLease.is_valid = True


if __name__ == "__main__":
    safeguard, *arguments = sys.argv[1:]
    {"intent": disable_intents, "fence": disable_fence}[safeguard]()
    run_cli(arguments)
