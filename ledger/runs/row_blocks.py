"""A run's frozen rows, stored as compressed blocks. `reports` defines the encoding of a chunk, one owner's rows.

A block is a row of the table `row_chunks` that holds the chunks of the owners `first_owner` to `owner`, and the ranges
of a run's blocks do not overlap. An owner with many rows has several blocks to itself, numbered by `chunk_index`. A row
without `first_owner`, which format 1 wrote, is one uncompressed chunk.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Set
from compression import zstd
from itertools import groupby
from operator import attrgetter, itemgetter

from msgspec import DecodeError, Struct, msgpack, structs
from sqlalchemy import BigInteger, ColumnElement, Text, delete, func, select, tuple_, update

from ledger.db.connection import Ledger, Transaction
from ledger.db.sql_types import build_batch_subquery
from ledger.tables import row_chunks

ROW_BLOCK_COLUMNS = ("run_id", "owner", "chunk_index", "first_owner", "content")

# Loading one mail decompresses a whole block. A larger block saves few more bytes.
_TARGET_BLOCK_BYTES = 24 * 1024
_BLOCK_PAGE_SIZE = 200
_OWNER_SAMPLING_STRIDE = 8
_COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
_DAMAGED_CHUNK = b""  # It cannot be decoded, so rendering fails. Omitting the chunk would mail an empty report.
_REWRITE_LOCK_NAME = "row blocks"  # A rewrite can change a block's key, so a row lock would not serialize it.

_decode_chunks = msgpack.Decoder(dict[str, bytes]).decode

type RunOwner = tuple[int, str]
type BlockKey = tuple[int, str, int]


class RowBlock(Struct, frozen=True, gc=False):
    """The values of `ROW_BLOCK_COLUMNS`."""

    run_id: int
    owner: str
    chunk_index: int
    first_owner: str | None
    content: bytes

    @classmethod
    def from_chunks(cls, run_id: int, chunks: dict[str, bytes], chunk_index: int = 0) -> RowBlock:
        content = zstd.compress(msgpack.encode(chunks), options=_COMPRESSION_OPTIONS)
        return cls(run_id, max(chunks), chunk_index, min(chunks), content)

    @property
    def key(self) -> BlockKey:
        return self.run_id, self.owner, self.chunk_index

    def covers_owner(self, owner: str) -> bool:
        return (self.owner if self.first_owner is None else self.first_owner) <= owner <= self.owner

    def decode_chunks(self) -> dict[str, bytes] | None:
        """Return the chunk of each owner, or None if the block is damaged."""
        if self.first_owner is None:
            return {self.owner: self.content}
        try:
            return _decode_chunks(zstd.decompress(self.content))
        except zstd.ZstdError, DecodeError:
            return None


def pack_row_blocks(run_id: int, chunks: Iterable[tuple[str, int, bytes]]) -> Iterator[RowBlock]:
    """Pack each `(owner, chunk_index, chunk)`, in ascending order, into blocks.

    If an owner has several chunks, the first must have at least `_TARGET_BLOCK_BYTES`. The chunk of a blank
    owner has row hashes, which later runs load without the rows, so it gets a block of its own.
    """
    buffered_chunks: dict[str, bytes] = {}
    buffered_bytes = 0
    for owner, chunk_index, chunk in chunks:
        buffered_bytes += len(chunk)
        is_separate = chunk_index or not owner.strip()
        if buffered_chunks and (is_separate or buffered_bytes > _TARGET_BLOCK_BYTES):
            yield RowBlock.from_chunks(run_id, buffered_chunks)
            buffered_chunks, buffered_bytes = {}, len(chunk)
        if is_separate:
            yield RowBlock.from_chunks(run_id, {owner: chunk}, chunk_index)
            buffered_bytes = 0
        else:
            buffered_chunks[owner] = chunk
    if buffered_chunks:
        yield RowBlock.from_chunks(run_id, buffered_chunks)


def insert_row_blocks(transaction: Transaction, blocks: Collection[RowBlock]) -> None:
    if blocks:
        transaction.bulk_insert(row_chunks, ROW_BLOCK_COLUMNS, map(structs.astuple, blocks))


_SELECT_BLOCKS = select(*(row_chunks.c[name] for name in ROW_BLOCK_COLUMNS)).execution_options(binary_results=True)
_RUN_OWNERS = build_batch_subquery("run_owners", run_id=BigInteger(), owner=Text())
_next_block = row_chunks.alias("next_block")
_NEXT_BLOCK_OWNER = (
    select(func.min(_next_block.c.owner))
    .where(_next_block.c.run_id == _RUN_OWNERS.c.run_id, _next_block.c.owner >= _RUN_OWNERS.c.owner)
    .scalar_subquery()
)
_NEXT_BLOCKS = (
    select(_RUN_OWNERS.c.run_id, _RUN_OWNERS.c.owner, _NEXT_BLOCK_OWNER.label("block_owner"))
    .cte("next_blocks")
    .prefix_with("MATERIALIZED")
)
_CANDIDATE_BLOCKS = (
    select(_NEXT_BLOCKS.c.run_id, _NEXT_BLOCKS.c.block_owner, func.max(_NEXT_BLOCKS.c.owner).label("max_owner"))
    .group_by(_NEXT_BLOCKS.c.run_id, _NEXT_BLOCKS.c.block_owner)
    .subquery("candidate_blocks")
)
_SELECT_OWNER_BLOCKS = _SELECT_BLOCKS.join_from(
    _CANDIDATE_BLOCKS,
    row_chunks,
    (row_chunks.c.run_id == _CANDIDATE_BLOCKS.c.run_id) & (row_chunks.c.owner == _CANDIDATE_BLOCKS.c.block_owner),
).where(func.coalesce(row_chunks.c.first_owner, row_chunks.c.owner) <= _CANDIDATE_BLOCKS.c.max_owner)


def fetch_row_chunks(transaction: Transaction, run_owners: Iterable[RunOwner]) -> dict[RunOwner, list[bytes]]:
    """Return the unordered row chunks of each `(run_id, owner)`, omitting owners that have no rows."""
    requested_keys = set(run_owners)
    sorted_keys = sorted(requested_keys)
    # The owners of a claim are usually adjacent, so the blocks of a sample of them hold all the others too.
    sampled_keys = sorted_keys[::_OWNER_SAMPLING_STRIDE] + sorted_keys[-1:]
    chunks_by_key = _extract_chunks(_fetch_owner_blocks(transaction, sampled_keys), requested_keys)
    remaining_keys = requested_keys.difference(chunks_by_key, sampled_keys)
    return chunks_by_key | _extract_chunks(_fetch_owner_blocks(transaction, remaining_keys), remaining_keys)


def _extract_chunks(blocks: Iterable[RowBlock], requested_keys: Set[RunOwner]) -> dict[RunOwner, list[bytes]]:
    chunks_by_key: dict[RunOwner, list[bytes]] = {}
    for block in blocks:
        if (chunks := block.decode_chunks()) is None:
            chunks = dict.fromkeys(filter(block.covers_owner, map(itemgetter(1), requested_keys)), _DAMAGED_CHUNK)
        for owner, chunk in chunks.items():
            if (key := (block.run_id, owner)) in requested_keys:
                chunks_by_key.setdefault(key, []).append(chunk)
    return chunks_by_key


def iter_row_chunks(transaction: Transaction, condition: ColumnElement[bool]) -> Iterator[tuple[RunOwner, bytes]]:
    """Yield every chunk of the blocks that match `condition`, in constant memory."""
    blocks = _fetch_block_page(transaction, condition, None)
    while blocks:
        for block in blocks:
            for owner, chunk in (block.decode_chunks() or {}).items():
                yield (block.run_id, owner), chunk
        blocks = _fetch_block_page(transaction, condition, blocks[-1].key)


def rewrite_row_chunks(
    transaction: Transaction, run_owners: Collection[RunOwner], rewrite: Callable[[bytes], bytes | None]
) -> None:
    """Replace each chunk of the set `run_owners` with `rewrite(chunk)`, or delete it if that is None."""
    transaction.acquire_lock(_REWRITE_LOCK_NAME)
    for block in _fetch_owner_blocks(transaction, run_owners):
        if (chunks := block.decode_chunks()) is None:  # It may still contain the data that must be erased.
            transaction.execute(
                update(row_chunks)
                .filter_by(run_id=block.run_id, owner=block.owner, chunk_index=block.chunk_index)
                .values(content=_DAMAGED_CHUNK)
            )
            continue
        new_chunks = {
            owner: new_chunk
            for owner, chunk in chunks.items()
            if (new_chunk := rewrite(chunk) if (block.run_id, owner) in run_owners else chunk) is not None
        }
        if new_chunks != chunks:
            _replace_blocks(transaction, {block: new_chunks})


def delete_owned_blocks(transaction: Transaction, run_id: int) -> None:
    """Delete the run's blocks, also damaged ones, except those of blank owners, which contain only row hashes."""
    transaction.acquire_lock(_REWRITE_LOCK_NAME)
    transaction.execute(delete(row_chunks).filter_by(run_id=run_id).where(func.trim(row_chunks.c.owner) != ""))


def prune_row_blocks(ledger: Ledger, run_id: int, kept_owners: Collection[str]) -> Iterator[None]:
    """Delete the run's chunks of all owners but `kept_owners`, yielding after each transaction."""
    is_in_run, after = row_chunks.c.run_id == run_id, None

    def prune_page(transaction: Transaction) -> None:
        transaction.acquire_lock(_REWRITE_LOCK_NAME)
        _replace_blocks(transaction, _plan_pruning(_fetch_block_page(transaction, is_in_run, after), kept_owners))

    while blocks := ledger.read(_fetch_block_page, is_in_run, after):
        if _plan_pruning(blocks, kept_owners):
            ledger.write(prune_page)
            yield
        after = blocks[-1].key


def _plan_pruning(blocks: Iterable[RowBlock], kept_owners: Collection[str]) -> dict[RowBlock, dict[str, bytes]]:
    """Return the remaining chunks of each block that loses some."""
    replacements: dict[RowBlock, dict[str, bytes]] = {}
    for block in blocks:
        if kept_owners and (chunks := block.decode_chunks()) is not None:
            if len(kept_chunks := {owner: chunks[owner] for owner in chunks if owner in kept_owners}) < len(chunks):
                replacements[block] = kept_chunks
        elif not any(map(block.covers_owner, kept_owners)):
            replacements[block] = {}
    return replacements


_BLOCK_KEY = tuple_(*row_chunks.primary_key)


def _fetch_owner_blocks(transaction: Transaction, run_owners: Collection[RunOwner]) -> list[RowBlock]:
    return transaction.fetch_all(RowBlock, _SELECT_OWNER_BLOCKS, run_owners=list(run_owners)) if run_owners else []


def _fetch_block_page(
    transaction: Transaction, condition: ColumnElement[bool], after: BlockKey | None
) -> list[RowBlock]:
    query = _SELECT_BLOCKS.where(condition).order_by(*row_chunks.primary_key).limit(_BLOCK_PAGE_SIZE)
    return transaction.fetch_all(RowBlock, query.where(after < _BLOCK_KEY) if after else query)


def _replace_blocks(transaction: Transaction, replacements: dict[RowBlock, dict[str, bytes]]) -> None:
    """Replace each block with one that has the given chunks. No deleted owner remains as a bound of its range."""
    for run_id, blocks in groupby(replacements, attrgetter("run_id")):
        keys = [block.key for block in blocks]
        owners = [owner for _, owner, _ in keys]  # SQLite uses no index for a list of tuples.
        transaction.execute(
            delete(row_chunks).filter_by(run_id=run_id).where(row_chunks.c.owner.in_(owners), _BLOCK_KEY.in_(keys))
        )
    insert_row_blocks(
        transaction,
        [
            RowBlock.from_chunks(block.run_id, chunks, block.chunk_index)
            for block, chunks in replacements.items()
            if chunks
        ],
    )
