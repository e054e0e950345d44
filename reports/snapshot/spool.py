"""A temporary SQLite database that joins subscribers to their rows, so that memory use is constant at any size."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import batched, chain, count
from typing import Self

from reports.snapshot.audience.owner_matching import OwnerKeys, compute_near_miss_key

DIGEST_MEMBER_OWNER = "  "  # held by every subscriber of a digest; it is blank, so it is no row's owner
COMMON_DIGEST_SCOPE = "common"  # the scope of a digest's rows that do not depend on the event
# The values of `send_times.send_at` that are not timestamps.
UNSELECTED = -1.0
SEND_IMMEDIATELY = 0.0
_INSERT_BATCH_SIZE = 32

# Bulk rows are tuples, for speed. The columns of the first two are those of their tables in `_SCHEMA`.
type SubscriberRecord = tuple[int, str, int, str | None, str, bytes]
type RowChunkRecord = tuple[int, str, int, int, bytes]
type SpooledSubscriberRow = tuple[str, str | None, str, bytes, int]  # the columns of `_SELECT_SUBSCRIBERS`

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -30000;
    CREATE TABLE subscribers (
        snapshot_id, id, position, owner, address, fields, PRIMARY KEY (snapshot_id, id, position)
    ) WITHOUT ROWID;
    CREATE TABLE subscribed_owners (snapshot_id, owner, PRIMARY KEY (snapshot_id, owner)) WITHOUT ROWID;
    CREATE TABLE row_chunks (snapshot_id, owner, position, row_count, content);
    CREATE INDEX row_chunks_by_owner ON row_chunks (snapshot_id, owner, position, row_count);
    CREATE TABLE owner_keys (key, owner, PRIMARY KEY (key, owner)) WITHOUT ROWID;
    CREATE TABLE send_times (
        snapshot_id, send_at, timezone, id, PRIMARY KEY (snapshot_id, send_at, timezone, id)
    ) WITHOUT ROWID;
    CREATE TABLE known_hashes (row_hash INTEGER PRIMARY KEY);
    BEGIN;
"""
_SELECT_SUBSCRIBERS = """
    SELECT id, owner, address, fields,
           (SELECT coalesce(sum(row_count), 0) FROM row_chunks
             WHERE snapshot_id = subscribers.snapshot_id AND owner = subscribers.owner) AS row_count
      FROM subscribers WHERE snapshot_id = ?
"""
_SELECT_SEND_TIME_IDS = "SELECT id FROM send_times WHERE snapshot_id = ? AND send_at = ? AND timezone = ?"
_SELECT_SUBSCRIBED_ROW_CHUNKS = """
    SELECT owner, content FROM subscribed_owners CROSS JOIN row_chunks USING (snapshot_id, owner)
     WHERE snapshot_id = ? ORDER BY subscribed_owners.owner, position
"""
# In the next two statements, the upper 32 bits of a position keep the rows of different executions distinct.
_COPY_SUBSCRIBERS = """
    INSERT INTO subscribers
    SELECT :digest_id, id, (:source_id << 32) + position, :member_owner, address, fields
      FROM subscribers WHERE snapshot_id = :source_id
"""
# Each subscriber row is granted the owner `SCOPE` and, if it has an owner, also `SCOPE:OWNER` and `common:OWNER`.
_GRANT_SCOPE = """
    INSERT INTO subscribers
    SELECT :digest_id, id, (:grant_id << 32) + 3 * position + column1, column2 || iif(column1, owner, ''),
           address, fields
      FROM subscribers CROSS JOIN (VALUES (0, :scope), (1, :scope || ':'), (2, :common_scope || ':'))
     WHERE snapshot_id = :source_id AND (column1 = 0 OR owner IS NOT NULL)
"""
_OWNS_ROWS_FILTER = "AND owner IN (SELECT owner FROM row_chunks WHERE snapshot_id IN (:first_id, :second_id))"
# In the next statements, a chunk with no rows holds row hashes. An alias is a chunk's copy under another owner.
_INSERT_OWNER_ALIASES = """
    INSERT INTO row_chunks
    SELECT DISTINCT snapshot_id, owner_keys.owner, position, row_count, content
      FROM row_chunks AS chunk CROSS JOIN owner_keys ON key = get_row_key(chunk.owner)
     WHERE snapshot_id = :rows_id AND position >= :start AND position < :stop AND row_count > 0
       AND NOT EXISTS (SELECT 1 FROM row_chunks
                        WHERE snapshot_id = :rows_id AND owner = owner_keys.owner AND position = chunk.position)
"""
# A subscriber who is listed with two spellings of one owner would otherwise get each row twice.
_CLEAR_REPEATED_OWNERS = """
    UPDATE subscribers SET owner = NULL
     WHERE snapshot_id = :audience_id AND owner IS NOT NULL
       AND EXISTS (SELECT 1 FROM subscribers AS earlier
                    WHERE snapshot_id = :audience_id AND id = subscribers.id AND position < subscribers.position
                      AND iif(owner IS NULL, 0, get_subscriber_key(owner) = get_subscriber_key(subscribers.owner)))
"""
_SELECT_UNMATCHED_OWNERS = """
    SELECT DISTINCT owner FROM row_chunks AS chunk
     WHERE snapshot_id = :rows_id AND row_count > 0
       AND NOT EXISTS (SELECT 1 FROM subscribed_owners WHERE snapshot_id = :audience_id AND owner = chunk.owner)
"""
_HAS_NO_ALIAS_FILTER = """
    AND position NOT IN (SELECT position FROM subscribed_owners CROSS JOIN row_chunks USING (owner)
                          WHERE subscribed_owners.snapshot_id = :audience_id AND row_chunks.snapshot_id = :rows_id)
"""
_SELECT_NEAR_MISS_SUBSCRIBERS = """
    SELECT id FROM subscribers
     WHERE snapshot_id = :audience_id AND owner IS NOT NULL
       AND get_near_miss_key(owner) IN (SELECT get_near_miss_key(owner) FROM ({unmatched_owners}))
"""
_SELECT_SUBSCRIBER_ROW_COUNTS = """
    SELECT id, sum(row_count)
      FROM (SELECT DISTINCT id, owner FROM subscribers WHERE snapshot_id = :snapshot_id)
           CROSS JOIN row_chunks USING (owner)
     WHERE snapshot_id = :snapshot_id AND position >= :start AND position < :stop AND row_count > 0
     GROUP BY id
"""


@cache
def _build_insert_statement(table_name: str, column_count: int, row_count: int) -> str:
    row_placeholders = f"({', '.join('?' * column_count)})"
    return f"INSERT INTO {table_name} VALUES {', '.join([row_placeholders] * row_count)}"


class Spool:
    """Holds any number of snapshots. SQLite spills it to an unlinked file only when it outgrows the cache."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", autocommit=True, check_same_thread=False)
        self._connection.executescript(_SCHEMA)
        self._connection.create_function("get_near_miss_key", 1, compute_near_miss_key, deterministic=True)
        self._ids = count()
        self._indexed_audience_ids: set[int] = set()  # the snapshots that are in `subscribed_owners`
        self._aliased_snapshot_ids: set[int] = set()

    def allocate_snapshot_id(self) -> int:
        return next(self._ids)

    def insert_subscriber_rows(self, records: Iterable[SubscriberRecord]) -> None:
        self._insert_records("subscribers", records)

    def insert_row_chunks(self, records: Iterable[RowChunkRecord]) -> None:
        self._insert_records("row_chunks", records)

    def copy_subscribers_to_digest(self, source_id: int, digest_id: int) -> None:
        """Add the subscribers of snapshot `source_id` to the digest, without access to any scope."""
        self._connection.execute("CREATE INDEX IF NOT EXISTS subscribers_by_owner ON subscribers (snapshot_id, owner)")
        self._connection.execute(
            _COPY_SUBSCRIBERS, {"source_id": source_id, "digest_id": digest_id, "member_owner": DIGEST_MEMBER_OWNER}
        )

    def grant_digest_scope(
        self, source_id: int, digest_id: int, scope: str, *, with_rows_in: tuple[int, int] | None
    ) -> None:
        """Give the subscribers of snapshot `source_id` access to `scope` of the digest.

        `with_rows_in` restricts the grant to subscribers who own rows in either of those two snapshots.
        """
        statement = _GRANT_SCOPE
        parameters = {
            "source_id": source_id,
            "digest_id": digest_id,
            "grant_id": next(self._ids),
            "scope": scope,
            "common_scope": COMMON_DIGEST_SCOPE,
        }
        if with_rows_in:
            statement += _OWNS_ROWS_FILTER
            parameters["first_id"], parameters["second_id"] = with_rows_in
        self._connection.execute(statement, parameters)

    def copy_row_chunks(self, source_id: int, digest_id: int, scope: str) -> None:
        """Copy the rows of snapshot `source_id` into the digest, with `scope:` before each owner."""
        self._connection.execute(
            "INSERT INTO row_chunks "
            "SELECT ?, ? || ':' || owner, position, row_count, content FROM row_chunks WHERE snapshot_id = ?",
            [digest_id, scope, source_id],
        )

    def insert_owner_aliases(self, audience_id: int, rows_id: int, positions: range, keys: OwnerKeys) -> None:
        """Copy the chunks of snapshot `rows_id` at `positions` to each owner in `audience_id` that has their key."""
        connection = self._connection
        connection.create_function("get_subscriber_key", 1, keys.get_subscriber_key, deterministic=True)
        connection.create_function("get_row_key", 1, keys.get_row_key, deterministic=True)
        connection.execute(_CLEAR_REPEATED_OWNERS, {"audience_id": audience_id})
        connection.execute("DELETE FROM owner_keys")
        connection.execute(
            "INSERT OR IGNORE INTO owner_keys "
            "SELECT get_subscriber_key(owner), owner FROM subscribers WHERE snapshot_id = ? AND owner IS NOT NULL",
            [audience_id],
        )
        connection.execute(
            _INSERT_OWNER_ALIASES, {"rows_id": rows_id, "start": positions.start, "stop": positions.stop}
        )
        self._aliased_snapshot_ids.add(rows_id)

    def find_near_miss_subscribers(self, audience_id: int, rows_id: int) -> set[str]:
        """Return the subscribers of `audience_id` whose owner resembles that of a row of `rows_id` that nobody gets."""
        self._index_subscribed_owners(audience_id)
        parameters = {"audience_id": audience_id, "rows_id": rows_id}
        unmatched_owners = _SELECT_UNMATCHED_OWNERS
        if rows_id in self._aliased_snapshot_ids:
            unmatched_owners += _HAS_NO_ALIAS_FILTER
        if not self._connection.execute(f"{unmatched_owners} LIMIT 1", parameters).fetchall():
            return set()
        statement = _SELECT_NEAR_MISS_SUBSCRIBERS.format(unmatched_owners=unmatched_owners)
        return {subscriber_id for (subscriber_id,) in self._connection.execute(statement, parameters)}

    def count_rows_by_subscriber(self, snapshot_id: int, positions: range) -> dict[str, int]:
        """Return how many rows each subscriber has in the chunks at `positions`, omitting those with none."""
        parameters = {"snapshot_id": snapshot_id, "start": positions.start, "stop": positions.stop}
        return dict(self._connection.execute(_SELECT_SUBSCRIBER_ROW_COUNTS, parameters))

    def iter_subscriber_rows(
        self, snapshot_id: int, subscriber_id: str | None = None
    ) -> Iterator[SpooledSubscriberRow]:
        """Return all subscriber rows, or those of `subscriber_id`, ordered by id and then as they were read."""
        if subscriber_id is None:
            return self._connection.execute(f"{_SELECT_SUBSCRIBERS} ORDER BY id, position", [snapshot_id])
        statement = f"{_SELECT_SUBSCRIBERS} AND id = ? ORDER BY position"
        return self._connection.execute(statement, [snapshot_id, subscriber_id])

    def iter_subscriber_fields(self, snapshot_id: int) -> Iterator[tuple[str, bytes]]:
        """Return the id and fields of all subscriber rows, ordered by id and then as they were read."""
        statement = "SELECT id, fields FROM subscribers WHERE snapshot_id = ? ORDER BY id, position"
        return self._connection.execute(statement, [snapshot_id])

    def list_owner_subscribers(self, snapshot_id: int, near_miss_keys: Iterable[str]) -> list[tuple[str, str]]:
        """Return the id and owner of each selected subscriber row whose owner has one of `near_miss_keys`."""
        statement = f"""
            SELECT id, owner FROM subscribers WHERE snapshot_id = ? AND id NOT IN ({_SELECT_SEND_TIME_IDS})
               AND iif(owner IS NULL, NULL, get_near_miss_key(owner)) IN (SELECT value FROM json_each(?))
        """
        parameters = [snapshot_id, snapshot_id, UNSELECTED, "", json.dumps(list(near_miss_keys))]
        return self._connection.execute(statement, parameters).fetchall()

    def insert_send_times(self, records: Iterable[tuple[int, float, str, str]]) -> None:
        self._insert_records("send_times", records)

    def list_send_times(self, snapshot_id: int) -> list[tuple[float, str]]:
        """Return each distinct time and zone of the selected subscribers, in ascending order."""
        statement = "SELECT DISTINCT send_at, timezone FROM send_times WHERE snapshot_id = ? AND send_at != ?"
        return sorted(self._connection.execute(statement, [snapshot_id, UNSELECTED]))

    def iter_subscriber_rows_at(
        self, snapshot_id: int, send_at: float, timezone: str
    ) -> Iterator[SpooledSubscriberRow]:
        """Do `iter_subscriber_rows` for the subscribers who have one item of `list_send_times`."""
        statement = f"{_SELECT_SUBSCRIBERS} AND id IN ({_SELECT_SEND_TIME_IDS}) ORDER BY id, position"
        return self._connection.execute(statement, [snapshot_id, snapshot_id, send_at, timezone])

    def delete_unselected_subscribers(self, snapshot_id: int) -> None:
        """Remove the subscribers whose send time is `UNSELECTED`, so that their rows are not frozen either."""
        statement = f"DELETE FROM subscribers WHERE snapshot_id = ? AND id IN ({_SELECT_SEND_TIME_IDS})"
        self._connection.execute(statement, [snapshot_id, snapshot_id, UNSELECTED, ""])
        self._connection.execute("DELETE FROM subscribed_owners WHERE snapshot_id = ?", [snapshot_id])
        self._indexed_audience_ids.discard(snapshot_id)

    def iter_row_chunks(self, snapshot_id: int) -> Iterator[tuple[str, bytes]]:
        """Return the owner and content of each chunk whose owner has a subscriber, grouped by owner."""
        self._index_subscribed_owners(snapshot_id)
        return self._connection.execute(_SELECT_SUBSCRIBED_ROW_CHUNKS, [snapshot_id])

    def iter_owner_row_chunks(
        self, snapshot_id: int, owner: str, excluded_positions: range = range(0)
    ) -> Iterator[tuple[str, bytes]]:
        return self._connection.execute(
            "SELECT owner, content FROM row_chunks "
            "WHERE snapshot_id = ? AND owner = ? AND NOT (position >= ? AND position < ?) ORDER BY position",
            [snapshot_id, owner, excluded_positions.start, excluded_positions.stop],
        )

    def count_subscribers(self, snapshot_id: int) -> int:
        statement = "SELECT count(DISTINCT id) FROM subscribers WHERE snapshot_id = ?"
        return int(self._connection.execute(statement, [snapshot_id]).fetchone()[0])

    def replace_known_hashes(self, row_hashes: Iterable[int]) -> None:
        """Replace the set that `find_known_hashes` searches."""
        self._connection.execute("DELETE FROM known_hashes")
        self._connection.executemany("INSERT OR IGNORE INTO known_hashes VALUES (?)", zip(row_hashes))

    def find_known_hashes(self, row_hashes: list[int]) -> set[int]:
        statement = "SELECT row_hash FROM json_each(?) CROSS JOIN known_hashes ON row_hash = value"
        return {row_hash for (row_hash,) in self._connection.execute(statement, [str(row_hashes)])}

    def _insert_records(self, table_name: str, records: Iterable[tuple[object, ...]]) -> None:
        """Insert many rows with each statement. `executemany` is slower, and gives up the GIL for every row."""
        for batch in batched(records, _INSERT_BATCH_SIZE, strict=False):
            statement = _build_insert_statement(table_name, len(batch[0]), len(batch))
            self._connection.execute(statement, list(chain.from_iterable(batch)))

    def _index_subscribed_owners(self, snapshot_id: int) -> None:
        """Fill `subscribed_owners` once, after the last subscriber of the snapshot has been inserted."""
        if snapshot_id not in self._indexed_audience_ids:
            self._indexed_audience_ids.add(snapshot_id)
            self._connection.execute(
                "INSERT OR IGNORE INTO subscribed_owners "
                "SELECT snapshot_id, owner FROM subscribers WHERE snapshot_id = ?",
                [snapshot_id],
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
