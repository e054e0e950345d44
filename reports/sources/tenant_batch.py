"""Reading many small tenants in one source transaction, with one round trip for all their queries."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from core.errors import DataError
from reports.sources.pools import SourcePools, SourceTransaction
from reports.sources.sql.query import SqlQuery
from reports.sources.sql.source import SqlSession


class TenantBatch:
    """Replaces `SourcePools` for the consecutive runs of one thread, which then share an SQL session.

    Prefetching never changes a result: a run gets a prefetched table only for the same SQL and the same parameters,
    and executes any other query in the same snapshot.
    """

    def __init__(self, sources: SourcePools) -> None:
        self._sources = sources
        self._session: SqlSession | None = None
        self._session_cleanup = ExitStack()
        self.is_sharing = True

    @contextmanager
    def begin_transaction(self) -> Iterator[SourceTransaction]:
        with self._sources.begin_transaction() as transaction:
            if self.is_sharing:
                self._session = self._session or self._session_cleanup.enter_context(self._sources.open_sql_session())
                transaction.add_session(SqlQuery, self._session)
            try:
                yield transaction
            except BaseException:  # The database may have aborted the transaction.
                self.stop_sharing()
                raise

    def prefetch_tenants(self, tenant_ids: Collection[str]) -> bool:
        """Repeat the queries executed so far for each of `tenant_ids`. Return False if the database cannot."""
        with suppress(DataError):  # The tenant whose query failed gets the error when it executes that query itself.
            if self._session and self._session.prefetch_tenants(tenant_ids):
                return True
        self.stop_sharing()
        return False

    def stop_sharing(self) -> None:
        """End the shared transaction. Each later run has its own."""
        self.is_sharing, self._session = False, None
        self._session_cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_sharing()
