"""Compressed row blocks give back exactly each owner's chunks, also after a rewrite or a pruning."""

import random
from collections import defaultdict

import pytest
from sqlalchemy import insert, select, true, update

from ledger.maintenance.erasure import erase_row_chunks
from ledger.runs.row_blocks import (
    fetch_row_chunks,
    insert_row_blocks,
    iter_row_chunks,
    pack_row_blocks,
    prune_row_blocks,
    rewrite_row_chunks,
)
from ledger.tables import row_chunks

OWNERS = sorted({"", " ", "é", "山田", "😀", "ﬁ", *map(str, range(400))})


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr("ledger.runs.row_blocks._TARGET_BLOCK_BYTES", 100)
    monkeypatch.setattr("ledger.runs.row_blocks._BLOCK_PAGE_SIZE", 7)


def store_random_chunks(ledger, generator):
    """Store two runs in blocks and a third as format 1 did. Return the chunks by run id and owner."""
    expected = {}
    for run_id in (1, 2, 3):
        for owner in sorted(generator.sample(OWNERS, 150)):
            sizes = [120, 120, 5] if generator.random() < 0.05 else [generator.randrange(1, 40)]
            expected[run_id, owner] = list(map(generator.randbytes, sizes))
    for run_id in (1, 2, 3):
        chunks = [
            (owner, index, chunk)
            for (chunk_run_id, owner), owner_chunks in expected.items()
            for index, chunk in enumerate(owner_chunks)
            if chunk_run_id == run_id
        ]
        if run_id == 3:
            rows = [
                {"run_id": 3, "owner": owner, "chunk_index": index, "content": chunk} for owner, index, chunk in chunks
            ]
            execute_statement(ledger, insert(row_chunks).values(rows))
        else:
            ledger.write(insert_row_blocks, list(pack_row_blocks(run_id, chunks)))
    return expected


def execute_statement(ledger, statement):
    return ledger.write(lambda transaction: transaction.execute(statement))


def sort_chunks(chunks_by_key):
    return {key: sorted(chunks) for key, chunks in chunks_by_key.items()}


def assert_stored_chunks(ledger, expected, generator):
    all_keys = [(run_id, owner) for run_id in (1, 2, 3) for owner in OWNERS]
    for keys in (all_keys, generator.sample(all_keys, 30)):
        assert sort_chunks(ledger.read(fetch_row_chunks, keys)) == {
            key: sorted(expected[key]) for key in keys if key in expected
        }
    scanned_chunks = defaultdict(list)
    for key, chunk in ledger.read(lambda transaction: list(iter_row_chunks(transaction, true()))):
        scanned_chunks[key].append(chunk)
    assert scanned_chunks == expected
    rows = ledger.read(lambda transaction: transaction.execute(select(row_chunks)).all())
    bounds = {(row.run_id, owner) for row in rows for owner in (row.owner, row.first_owner) if owner is not None}
    assert bounds <= expected.keys()


@pytest.mark.parametrize("seed", range(2))
def test_blocks_match_a_model_after_each_operation(ledger, seed):
    generator = random.Random(seed)
    expected = store_random_chunks(ledger, generator)
    assert_stored_chunks(ledger, expected, generator)

    rewritten_keys = set(generator.sample(list(expected), 60))
    ledger.write(rewrite_row_chunks, rewritten_keys, lambda chunk: chunk + b"!")
    expected |= {key: [chunk + b"!" for chunk in expected[key]] for key in rewritten_keys}
    assert_stored_chunks(ledger, expected, generator)

    deleted_keys = set(generator.sample(list(expected), 100))
    ledger.write(rewrite_row_chunks, deleted_keys, lambda _chunk: None)
    expected = {key: chunks for key, chunks in expected.items() if key not in deleted_keys}
    assert_stored_chunks(ledger, expected, generator)

    for run_id, kept_owners in ((1, set(generator.sample(OWNERS, 80))), (2, set()), (3, set(OWNERS[::2]))):
        assert list(prune_row_blocks(ledger, run_id, kept_owners))
        expected = {key: chunks for key, chunks in expected.items() if key[0] != run_id or key[1] in kept_owners}
        assert_stored_chunks(ledger, expected, generator)


def test_damaged_block_gives_its_owners_an_undecodable_chunk(ledger):
    intact_block, block = pack_row_blocks(1, [("a", 0, b"a" * 99), ("b", 0, b"bb"), ("c", 0, b"cc")])
    ledger.write(insert_row_blocks, [intact_block, block])
    execute_statement(
        ledger, update(row_chunks).filter_by(owner="c").values(content=block.content.replace(b"bb", b"bx"))
    )

    chunks = ledger.read(fetch_row_chunks, [(1, owner) for owner in "abcd"] + [(2, "b")])
    assert chunks == {(1, "a"): [b"a" * 99], (1, "b"): [b""], (1, "c"): [b""]}

    ledger.write(rewrite_row_chunks, {(1, "b")}, lambda _chunk: None)
    assert (
        ledger.read(
            lambda transaction: transaction.execute(select(row_chunks.c.content).filter_by(owner="c")).scalar_one()
        )
        == b""
    )
    assert ledger.read(fetch_row_chunks, [(1, "c")]) == {(1, "c"): [b""]}


def test_erasing_all_owners_of_a_run_deletes_damaged_blocks_and_keeps_row_hashes(ledger):
    chunks = [("", 0, b"hashes"), (" ", 0, b"late hashes"), ("a", 0, b"a" * 99), ("b", 0, b"bb")]
    ledger.write(insert_row_blocks, [*pack_row_blocks(1, chunks), *pack_row_blocks(2, chunks[3:])])
    execute_statement(ledger, update(row_chunks).filter_by(run_id=1, owner="b").values(content=b"damaged bb"))

    ledger.write(erase_row_chunks, {1: None})

    remaining_chunks = ledger.read(fetch_row_chunks, [*((1, owner) for owner, _, _ in chunks), (2, "b")])
    assert remaining_chunks == {(1, ""): [b"hashes"], (1, " "): [b"late hashes"], (2, "b"): [b"bb"]}
