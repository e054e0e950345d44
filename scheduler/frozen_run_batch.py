"""What several runs were frozen with, in a constant number of statements if the runs are small."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Self

from msgspec import Struct

from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.queries import Delivery, list_deliveries_of_runs, list_run_deliveries
from ledger.runs.row_blocks import RunOwner, fetch_row_chunks
from ledger.runs.snapshots import fetch_frozen_editions
from ledger.runs.store import Run

_MAX_SMALL_AUDIENCE = 200
_MAX_SMALL_ROW_COUNT = 2000
_PAGE_SIZE = 500


def is_small_run(run: Run) -> bool:
    return run.audience <= _MAX_SMALL_AUDIENCE and run.row_count <= _MAX_SMALL_ROW_COUNT


class FrozenRunBatch(Struct, frozen=True, kw_only=True):
    """The deliveries and rows of small runs are in memory. Those of a large run are read on demand."""

    editions: Mapping[int, bytes]  # by run id, omitting pruned runs
    small_run_deliveries: Mapping[int, Sequence[Delivery]]
    small_run_chunks: Mapping[RunOwner, list[bytes]]

    @classmethod
    def load(cls, transaction: Transaction, runs: Collection[Run]) -> Self:
        deliveries = list_deliveries_of_runs(transaction, [run.id for run in runs if is_small_run(run)])
        deliveries_by_run = defaultdict(list)
        for delivery in sorted(deliveries, key=attrgetter("id")):
            deliveries_by_run[delivery.run_id].append(delivery)
        chunk_keys = ((delivery.run_id, owner) for delivery in deliveries for owner in delivery.owners)
        return cls(
            editions=fetch_frozen_editions(transaction, [run.id for run in runs]),
            small_run_deliveries=dict(deliveries_by_run),
            small_run_chunks=fetch_row_chunks(transaction, chunk_keys),
        )

    def iter_delivery_pages(self, ledger: Ledger, run: Run) -> Iterator[Sequence[Delivery]]:
        """Yield the deliveries of `run` in id order."""
        if is_small_run(run):
            yield self.small_run_deliveries.get(run.id, ())
            return
        last_id = 0
        while deliveries := ledger.read(list_run_deliveries, run.id, after=last_id, limit=_PAGE_SIZE):
            yield deliveries
            last_id = deliveries[-1].id

    def load_row_chunks(self, ledger: Ledger, run: Run, owners: Iterable[str]) -> Mapping[RunOwner, list[bytes]]:
        """Return a mapping that includes the chunks of `owners` in `run`."""
        if is_small_run(run):
            return self.small_run_chunks
        return ledger.read(fetch_row_chunks, [(run.id, owner) for owner in owners])
