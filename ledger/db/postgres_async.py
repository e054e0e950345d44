"""Executing a prepared statement from the event loop, on libpq's non-blocking interface.

The send path waits for one such statement for every few messages. Sending it from the event loop saves two hand-overs
between threads.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from psycopg import Connection
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult


class AsyncSession:
    """Owns an autocommit connection. It serves one caller at a time, and must be closed after any exception."""

    def __init__(self, connection: Connection[Any]) -> None:
        self._connection = connection
        self._pgconn = connection.pgconn
        self._transformer = Transformer(connection)
        self._statement_names: dict[str, bytes] = {}

    async def fetch_rows(self, sql: str, parameters: Sequence[str | int]) -> list[tuple[Any, ...]]:
        """Execute `sql`, whose placeholders are `$1`, `$2` and so on. Raise the errors that psycopg does."""
        pgconn, transformer = self._pgconn, self._transformer
        values = [str(value).encode(transformer.encoding) for value in parameters]
        if self._connection.prepare_threshold is None:  # a pooler may run each statement in another session
            pgconn.send_query_params(sql.encode(), values)
        else:
            pgconn.send_query_prepared(self._statement_names.get(sql) or await self._prepare_statement(sql), values)
        result = await self._receive_result()
        transformer.set_pgresult(result)
        return transformer.load_rows(0, result.ntuples, tuple)

    def close(self) -> None:
        self._connection.close()

    async def _prepare_statement(self, sql: str) -> bytes:
        name = b"reportfan_%d" % len(self._statement_names)
        self._pgconn.send_prepare(name, sql.encode())
        await self._receive_result()
        self._statement_names[sql] = name
        return name

    async def _receive_result(self) -> PGresult:
        """Return the statement's result once the server is ready for the next, which proves the commit."""
        pgconn, loop = self._pgconn, asyncio.get_running_loop()
        results: list[PGresult] = []
        while pgconn.flush():
            await self._wait_for_socket(loop.add_writer, loop.remove_writer)
        while True:
            while pgconn.is_busy():
                await self._wait_for_socket(loop.add_reader, loop.remove_reader)
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                return results[0]
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result, self._transformer.encoding)
            results.append(result)

    async def _wait_for_socket(self, add_watcher: Callable[..., None], remove_watcher: Callable[[int], bool]) -> None:
        descriptor, ready_event = self._pgconn.socket, asyncio.Event()
        add_watcher(descriptor, ready_event.set)
        try:
            await ready_event.wait()
        finally:
            remove_watcher(descriptor)
