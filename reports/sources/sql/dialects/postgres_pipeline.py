"""Executing several statements in one round trip, with libpq's pipeline mode.

psycopg's own `pipeline()` writes each statement to the socket separately, which costs more than a small query does. It
also drops the server's reason for closing a connection.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from select import POLLIN, POLLOUT, poll
from typing import Any

from psycopg import Connection, Error, OperationalError
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus
from psycopg.pq.abc import PGconn, PGresult
from sqlalchemy import text
from sqlalchemy.dialects import postgresql

from reports.sources.sql.dialects.base import Execution

_CANCEL_TIMEOUT_SECONDS = 5
_DOLLAR_PLACEHOLDER_DIALECT = postgresql.dialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]


def execute_pipeline(connection: Connection[Any], executions: Sequence[Execution]) -> list[PGresult]:
    """Return the result of each of `executions`, or raise the first error."""
    pgconn, transformer = connection.pgconn, Transformer(connection)
    requests = []
    for execution in executions:
        sql, names = _number_placeholders(execution.sql)
        values = transformer.dump_sequence([execution.parameters[name] for name in names], [PyFormat.AUTO] * len(names))
        requests.append((sql.encode(transformer.encoding), values, transformer.types, transformer.formats))
    results: list[PGresult] = []
    try:
        pgconn.enter_pipeline_mode()
        for request in requests:
            pgconn.send_query_params(*request)
        pgconn.pipeline_sync()
        results.extend(_receive_results(pgconn))
        pgconn.exit_pipeline_mode()
    except OperationalError:
        connection.close()
        _raise_first_error(results, transformer.encoding)
        raise
    except BaseException:  # An interrupt must not leave the query running.
        with suppress(Error):
            connection.cancel_safe(timeout=_CANCEL_TIMEOUT_SECONDS)
        connection.close()
        raise
    _raise_first_error(results, transformer.encoding)
    return results


@lru_cache(maxsize=256)
def _number_placeholders(sql: str) -> tuple[str, list[str]]:
    """Return `sql` with the placeholders `$1`, `$2` and so on, and the parameter name of each."""
    compiled = text(sql).compile(dialect=_DOLLAR_PLACEHOLDER_DIALECT)
    return str(compiled), compiled.positiontup or []


def _receive_results(pgconn: PGconn) -> Iterator[PGresult]:
    """Yield the results up to the end of the pipeline. Raise `OperationalError` if the connection is lost."""
    poller = poll()
    while True:
        while pgconn.is_busy():
            poller.register(pgconn.socket, POLLIN | (POLLOUT if pgconn.flush() else 0))
            poller.poll()
            pgconn.consume_input()
        if result := pgconn.get_result():
            if result.status == ExecStatus.PIPELINE_SYNC:
                return
            yield result
        elif pgconn.status == ConnStatus.BAD:
            raise OperationalError(pgconn.get_error_message())


def _raise_first_error(results: Sequence[PGresult], encoding: str) -> None:
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result, encoding) from None
