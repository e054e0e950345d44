"""A project's open data sources, and transactions that dispatch each query to the source for its class."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Protocol, Self

from reports.project import Project
from reports.sources.base import DataSource, Query, ReadRequest, SourceSession, SourceTable
from reports.sources.registry import DATA_SOURCES
from reports.sources.sql.query import SqlQuery
from reports.sources.sql.source import SqlSession, SqlSource


class TransactionFactory(Protocol):
    def begin_transaction(self) -> AbstractContextManager[SourceTransaction]:
        """Return the transaction for the reads of one run."""


class SourcePools:
    """One instance of each registered `DataSource`, with its connection pools. Thread-safe; connects on first use."""

    def __init__(self, project: Project) -> None:
        self._sources = {
            query_class: source_class(project.settings, project.root)
            for query_class, source_class in DATA_SOURCES.items()
        }

    @contextmanager
    def begin_transaction(self) -> Iterator[SourceTransaction]:
        with ExitStack() as cleanup:
            yield SourceTransaction(self._sources, cleanup)

    def open_sql_session(self) -> AbstractContextManager[SqlSession]:
        source = self._sources[SqlQuery]
        assert isinstance(source, SqlSource)
        return source.open_session()

    def close(self) -> None:
        for source in self._sources.values():
            source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SourceTransaction:
    """The reads of one run. All queries of one class share a session, which is opened by the first of them."""

    def __init__(self, sources: Mapping[type[Query], DataSource[Any]], cleanup: ExitStack) -> None:
        self._sources = sources
        self._cleanup = cleanup
        self._sessions: dict[type[Query], SourceSession[Any]] = {}

    def add_session[Q: Query](self, query_class: type[Q], session: SourceSession[Q]) -> None:
        """Use `session`, which the caller closes, for the queries of `query_class`."""
        self._sessions[query_class] = session

    def read_table(self, query: Query, request: ReadRequest) -> SourceTable:
        """Execute `query`. Raise `DataError` if it fails or times out."""
        query_class = type(query)
        if query_class not in self._sessions:
            self._sessions[query_class] = self._cleanup.enter_context(self._sources[query_class].open_session())
        return self._sessions[query_class].read_table(query, request)
