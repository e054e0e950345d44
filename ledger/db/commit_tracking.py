"""Detecting a ledger that has gone back in time, by comparing it with the commits that this host has made.

Every commit increments the writer's row in `commit_counters`, and the writer then records the new count in memory and
in a file (`ledger.db.commit_records`). A row that is behind its record proves that a commit was lost, whatever the
kind of restore. The increment is conditional on that comparison, so no intent is committed to such a ledger unnoticed.

`identity.generation` increases whenever a database is accepted as the ledger, which voids all earlier records.
Pruning voids none: it deletes only idle counters, and records the highest of their ids in `identity`.
"""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from datetime import timedelta
from threading import RLock
from typing import Any, Concatenate
from zlib import crc32

from msgspec import structs
from sqlalchemy import ClauseElement, bindparam, delete, func, literal_column, select, update

from ledger.db.commit_records import (
    CommitRecord,
    CommitRecordFile,
    CommitRecordStore,
    create_record,
    get_first_counter_id,
)
from ledger.db.connection import Ledger, Transaction
from ledger.db.host_confirmation import insert_counter
from ledger.db.restore_detection import (
    LEDGER_IS_AUTHORITATIVE,
    get_block_reason,
    mark_commits_lost,
)
from ledger.tables import commit_counters, identity

# A host that keeps no files, such as a container that is started for each pass, adds rows on every start.
_MAX_COUNTER_COUNT = 10_000
_MIN_IDLE_DURATION = timedelta(days=7)

_INCREMENT_COUNTER = (
    update(commit_counters)
    .where(commit_counters.c.id == bindparam("counter_id"), commit_counters.c.commit_count >= bindparam("known_count"))
    .values(commit_count=commit_counters.c.commit_count + literal_column("1"))
    .returning(commit_counters.c.commit_count)
)
# Commits to a held copy are not recorded, because the original would then appear to have lost them.
_INCREMENT_COUNTER_UNLESS_HELD = _INCREMENT_COUNTER.where(LEDGER_IS_AUTHORITATIVE)


class _CommitsLostError(Exception):
    """Rolls back a transaction that has found the ledger to be behind."""


class _Counter:
    """A counter that one writer has to itself from the increment until the new count has been recorded."""

    def __init__(self) -> None:
        self.file: CommitRecordFile | None = None

    def get_parameters(self) -> dict[str, str | int]:
        """Return the parameters of `_INCREMENT_COUNTER`. They match no row until the counter has a file."""
        if self.file is None:
            return {"counter_id": "", "known_count": 0}
        return {"counter_id": self.file.record.counter_id, "known_count": self.file.record.commit_count}

    def record_count(self, commit_count: int) -> None:
        if self.file:
            self.file.save_record(structs.replace(self.file.record, commit_count=commit_count))


class CommitTrackingLedger(Ledger):
    """A ledger that holds itself as soon as it lacks a commit of this host."""

    def __init__(self, url: str, *, clock_shift: timedelta = timedelta()) -> None:
        super().__init__(url, clock_shift=clock_shift)
        self._location = crc32(os.fsencode(self.name))
        # `write_statement` has counters of its own, so that the send path waits for no transaction.
        self._transaction_counter = _Counter()
        self._transaction_counter_lock = RLock()
        self._idle_statement_counters: list[_Counter] = []
        self._counters = [self._transaction_counter]

    def write[**P, T](
        self, operation: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        counter = self._transaction_counter

        def run_and_count(transaction: Transaction, held_locks: ExitStack) -> tuple[T, int | None]:
            result = operation(transaction, *args, **kwargs)
            if not transaction.dialect.has_written(transaction.connection):  # an idle poll must not cost an fsync
                return result, None
            held_locks.enter_context(self._transaction_counter_lock)
            return result, self._count_transaction(transaction, counter)

        while True:
            with suppress(_CommitsLostError), ExitStack() as held_locks:
                result, commit_count = super().write(run_and_count, held_locks)
                if commit_count:
                    counter.record_count(commit_count)
                return result
            self.hold_if_behind()

    async def write_statement(self, statement: ClauseElement, /, **parameters: str | int) -> list[Any]:
        """Commit `statement` and the increment in one round trip. Return no rows if the ledger has lost commits."""
        try:
            counter = self._idle_statement_counters.pop()
        except IndexError:
            self._counters.append(counter := _Counter())
        try:
            while True:
                if counter.file:
                    commit_count, rows = await self.execute_pair(
                        _INCREMENT_COUNTER, statement, parameters | counter.get_parameters()
                    )
                    if commit_count:
                        counter.record_count(commit_count)
                        return rows
                if await asyncio.to_thread(self.hold_if_behind):
                    return []
                await asyncio.to_thread(super().write, self._register_counter, counter)
        finally:
            self._idle_statement_counters.append(counter)

    def hold_if_behind(self) -> bool:
        return self.read(self._find_lost_generation) is not None and super().write(self._mark_if_behind)

    def list_counter_ids(self) -> list[str]:
        return [record.counter_id for record in self.read(self._read_records)]

    def close(self) -> None:
        for counter in self._counters:
            if counter.file:
                counter.file.close()
        super().close()

    def _count_transaction(self, transaction: Transaction, counter: _Counter) -> int | None:
        """Increment `counter` and return its count, or None if the ledger is held. Raise `_CommitsLostError`."""
        while True:
            result = transaction.execute(_INCREMENT_COUNTER_UNLESS_HELD, **counter.get_parameters())
            if (commit_count := result.scalar()) or get_block_reason(transaction):
                return commit_count
            if self._find_lost_generation(transaction) is not None:
                raise _CommitsLostError
            self._register_counter(transaction, counter)

    def _register_counter(self, transaction: Transaction, counter: _Counter) -> None:
        """Give `counter` a file and a row of the current generation."""
        query = select(identity.c.id, identity.c.generation, identity.c.last_pruned_counter_id)
        ledger_id, generation, last_pruned_id = transaction.execute(query).one()
        if counter.file:
            counter.file.close()
        store = CommitRecordStore(ledger_id, self.file)
        counter.file = file = store.acquire_file(generation=generation, location=self._location)
        has_row = transaction.execute(select(commit_counters.c.id).filter_by(id=file.record.counter_id)).first()
        if not has_row and file.record.counter_id <= last_pruned_id:
            file.save_record(create_record(generation=generation, location=self._location))
        insert_counter(transaction, file.record.counter_id)

    def _read_records(self, transaction: Transaction) -> list[CommitRecord]:
        ledger_id = transaction.execute(select(identity.c.id)).scalar_one()
        records = [counter.file.record for counter in self._counters if counter.file]
        return records + CommitRecordStore(ledger_id, self.file).read_records()

    def _mark_if_behind(self, transaction: Transaction) -> bool:
        transaction.acquire_lock("recovery")
        if (lost_generation := self._find_lost_generation(transaction)) is not None:
            mark_commits_lost(transaction, lost_generation)
        return lost_generation is not None

    def _find_lost_generation(self, transaction: Transaction) -> int | None:
        """Return the latest generation of which the ledger lacks a commit, or None if it lacks none.

        In a read transaction this may be a false positive, because a record can be newer than the snapshot.
        """
        if not (records := self._read_records(transaction)):
            return None
        # One statement, so that a concurrent change of generation cannot make the rows appear to be lost.
        is_recorded = commit_counters.c.id.in_({record.counter_id for record in records})
        query = select(identity.c.generation, identity.c.last_pruned_counter_id, commit_counters)
        rows = transaction.execute(query.outerjoin_from(identity, commit_counters, is_recorded)).all()
        stored_counts = {row.id: row.commit_count for row in rows}
        unpruned_records = (
            record
            for record in records
            if record.counter_id in stored_counts or record.counter_id > rows[0].last_pruned_counter_id
        )
        lost_records = find_lost_records(
            unpruned_records, stored_counts, generation=rows[0].generation, location=self._location
        )
        return max((record.generation for record in lost_records), default=None)


def find_lost_records(
    records: Iterable[CommitRecord], stored_counts: Mapping[str, int], *, generation: int, location: int
) -> list[CommitRecord]:
    """Return the `records` that a ledger with `stored_counts` (by counter id), `generation` and `location` has lost.

    A record of a later generation counts only at the same location. Elsewhere it describes a copy that was recovered
    for separate use, such as a restore drill, which must not hold the original.
    """
    return [
        record
        for record in records
        if (record.generation == generation or (record.generation > generation and record.location == location))
        and stored_counts.get(record.counter_id, 0) < record.commit_count
    ]


def prune_commit_counters(transaction: Transaction) -> None:
    """If there are too many counters, delete those that have been idle for `_MIN_IDLE_DURATION`.

    A restore loses only counters that were created after its backup. Their ids are higher than any that the backup had
    pruned, so a missing row of theirs still proves the loss. A ledger that is held keeps all counters.
    """
    transaction.acquire_lock("recovery")
    counter_count = transaction.execute(select(func.count()).select_from(commit_counters)).scalar_one()
    if counter_count <= _MAX_COUNTER_COUNT or get_block_reason(transaction):
        return
    columns, cutoff = commit_counters.c, transaction.now - _MIN_IDLE_DURATION
    # Activity is observed here, so that a commit does not have to write a time.
    has_changed = columns.observed_count.is_distinct_from(columns.commit_count)
    transaction.execute(
        update(commit_counters)
        .where(has_changed)
        .values(observed_count=columns.commit_count, observed_at=transaction.now)
    )
    is_idle = ~has_changed & (columns.observed_at < cutoff) & (columns.id < get_first_counter_id(cutoff))
    if pruned_ids := transaction.execute(delete(commit_counters).where(is_idle).returning(columns.id)).scalars().all():
        last_id = max(pruned_ids)
        transaction.execute(
            update(identity).where(identity.c.last_pruned_counter_id < last_id).values(last_pruned_counter_id=last_id)
        )
