"""Evaluate a file destination: it must have exactly one whole file for each subscriber of each run."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import text

from benchmarks.chaos.workload import WORKLOAD_TENANTS

_UNSENT_COUNT_QUERY = text("SELECT count(*) FROM deliveries WHERE route = 'destination:archive' AND state <> 'sent'")


@dataclass(frozen=True, kw_only=True)
class ArchiveResult:
    expected_count: int
    duplicate_count: int
    missing_count: int
    damaged_count: int
    unsent_count: int

    @property
    def passed(self):
        return self.duplicate_count == self.missing_count == self.damaged_count == self.unsent_count == 0

    def __str__(self):
        return (
            f"{self.expected_count:,} archive copies: {self.duplicate_count} twice, {self.missing_count} missing, "
            f"{self.damaged_count} damaged, {self.unsent_count} not recorded as sent"
        )


def evaluate_archive(ledger, directory, workload):
    file_counts, damaged_count = Counter(), 0
    for path in directory.glob("*/*/*/*/*"):
        tenant, _, period, delivery_directory, _ = path.relative_to(directory).parts
        seller = delivery_directory.partition("-")[0]
        file_counts[tenant, period, seller] += 1
        damaged_count += path.read_bytes() != f"\N{BYTE ORDER MARK}id\r\n{seller}\r\n".encode()
    expected = {
        (tenant, period.replace(":", "-"), str(seller))
        for tenant in WORKLOAD_TENANTS
        for period in workload.periods
        for seller in range(workload.seller_count)
    }
    return ArchiveResult(
        expected_count=len(expected),
        duplicate_count=file_counts.total() - len(file_counts),
        missing_count=len(expected - file_counts.keys()),
        damaged_count=damaged_count,
        unsent_count=ledger.read(lambda transaction: transaction.execute(_UNSENT_COUNT_QUERY).scalar_one()),
    )
