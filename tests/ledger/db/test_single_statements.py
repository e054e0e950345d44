"""`Ledger.write_statement` runs on the event loop, and survives whatever happens to its connection."""

import asyncio

import psycopg
import pytest
import uvloop
from sqlalchemy import Text, bindparam, func, select

from core.errors import LedgerUnavailableError
from ledger.db.connection import Ledger
from ledger.db.postgres_async import AsyncSession

SELECT_TEXT = select(bindparam("text", type_=Text()))
SELECT_PROCESS_ID = select(func.pg_backend_pid())
WAIT_FOR_LOCK = select(func.pg_advisory_xact_lock(bindparam("lock_id")).is_(None))


@pytest.fixture
def postgres_ledger(postgres_url):
    with Ledger(postgres_url) as ledger:
        yield ledger


def test_parameter_larger_than_the_socket_buffer_is_sent_whole(ledger):
    text = "Zoë 山田" * 2_000_000
    assert asyncio.run(ledger.write_statement(SELECT_TEXT, text=text)) == [(text,)]


def test_concurrent_statements_get_their_own_results(ledger):
    async def write_all():
        return await asyncio.gather(*(ledger.write_statement(SELECT_TEXT, text=str(index)) for index in range(5)))

    assert asyncio.run(write_all()) == [[(str(index),)] for index in range(5)]


def test_terminated_connection_is_transient_and_replaced(postgres_ledger, postgres_url):
    [(process_id,)] = asyncio.run(postgres_ledger.write_statement(SELECT_PROCESS_ID))
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("SELECT pg_terminate_backend(%s, 10000)", [process_id])
    with pytest.raises(LedgerUnavailableError):
        asyncio.run(postgres_ledger.write_statement(SELECT_PROCESS_ID))
    assert asyncio.run(postgres_ledger.write_statement(SELECT_PROCESS_ID)) != [(process_id,)]


def test_connection_that_is_terminated_during_a_statement_is_transient_on_uvloop(postgres_ledger):
    terminate_self = select(func.pg_terminate_backend(func.pg_backend_pid()))
    with pytest.raises(LedgerUnavailableError):
        uvloop.run(postgres_ledger.write_statement(terminate_self))
    assert uvloop.run(postgres_ledger.write_statement(SELECT_TEXT, text="next")) == [("next",)]


def test_connection_that_is_in_use_when_the_others_are_closed_is_not_reused(postgres_ledger):
    async def close_connections_during_statement():
        task = asyncio.create_task(postgres_ledger.write_statement(SELECT_PROCESS_ID), eager_start=True)
        postgres_ledger.dialect.close_connections()
        return await task

    first_rows = asyncio.run(postgres_ledger.write_statement(SELECT_PROCESS_ID))
    assert asyncio.run(close_connections_during_statement()) == first_rows
    assert asyncio.run(postgres_ledger.write_statement(SELECT_PROCESS_ID)) != first_rows


def test_result_of_a_cancelled_statement_never_answers_the_next_one(postgres_ledger, postgres_url):
    asyncio.run(postgres_ledger.write_statement(WAIT_FOR_LOCK, lock_id=1))
    with psycopg.connect(postgres_url) as connection:
        connection.execute("SELECT pg_advisory_xact_lock(1)")
        with pytest.raises(TimeoutError):  # this also shows that the event loop is not blocked
            asyncio.run(asyncio.wait_for(postgres_ledger.write_statement(WAIT_FOR_LOCK, lock_id=1), 0.05))
    assert asyncio.run(postgres_ledger.write_statement(SELECT_TEXT, text="next")) == [("next",)]


@pytest.mark.parametrize(("prepare_threshold", "expected_count"), [(2, 1), (None, 0)], ids=["dedicated", "pooler"])
def test_statement_is_prepared_once_and_never_behind_a_pooler(postgres_url, prepare_threshold, expected_count):
    with psycopg.connect(postgres_url, autocommit=True, prepare_threshold=prepare_threshold) as connection:
        session = AsyncSession(connection)
        for number in range(3):
            assert asyncio.run(session.fetch_rows("SELECT $1::int + 1", [number])) == [(number + 1,)]
        assert connection.execute("SELECT count(*) FROM pg_prepared_statements").fetchone() == (expected_count,)
