"""The adapter for Google BigQuery."""

from collections.abc import Callable
from typing import Any, override

from sqlalchemy import URL, Connection, Engine, create_engine, event

from reports.sources.sql.dialects.base import DialectAdapter, InvalidSourceError


class BigqueryAdapter(DialectAdapter):
    """Each query is a job with its own snapshot. The driver binds an aware datetime as TIMESTAMP."""

    @classmethod
    @override
    def get_driver_requirements(cls, url: URL) -> str:
        return "sqlalchemy-bigquery"

    @property
    @override
    def error_classes(self) -> tuple[type[Exception], ...]:
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import GoogleAuthError

        # The DBAPI wraps the errors of starting a job, but not those of fetching its pages.
        return (*super().error_classes, GoogleAPIError, GoogleAuthError, OSError)

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        """Do nothing: the settings are part of each job."""

    @override
    def _create_engine(self, url: URL) -> Engine:
        from google.auth.exceptions import GoogleAuthError

        try:
            engine = create_engine(url, pool_size=self._pool_size, hide_parameters=True)  # a pre-ping would be a job
        except GoogleAuthError as error:  # the dialect loads the credentials before the first connection
            raise InvalidSourceError(f"has no usable credentials: {error}") from error
        event.listen(engine, "do_connect", self._configure_jobs, named=True)
        return engine

    def _configure_jobs(self, *, cparams: dict[str, Any], **_: object) -> None:
        """Add the timeout and the time zone to the job defaults that the dialect derived from the URL."""
        from google.cloud.bigquery import ConnectionProperty, QueryJobConfig

        client = cparams["client"]
        job_config = client.default_query_job_config or QueryJobConfig()
        job_config.job_timeout_ms = self._timeout_milliseconds
        job_config.connection_properties = [
            *(item for item in job_config.connection_properties if item.key != "time_zone"),
            ConnectionProperty("time_zone", "UTC"),  # a project can have another default
        ]
        client.default_query_job_config = job_config
