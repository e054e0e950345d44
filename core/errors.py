"""The exception hierarchy, with the exit status and HTTP status of each class.

A message says what is wrong, names the values involved, and says what to do next. Exceptions that only one package
raises and handles are defined in that package, and derive from a class of this module.
"""

from http import HTTPStatus
from typing import ClassVar

EXIT_NEEDS_ATTENTION = 1
EXIT_USAGE_ERROR = 2


class ReportfanError(Exception):
    """The base class of every anticipated error. Commands and routes show its message without a traceback."""

    exit_status: ClassVar[int] = EXIT_NEEDS_ATTENTION
    http_status: ClassVar[HTTPStatus] = HTTPStatus.INTERNAL_SERVER_ERROR


class InvalidRequestError(ReportfanError):
    """The arguments of a command or request are invalid. Nothing was changed."""

    exit_status = EXIT_USAGE_ERROR
    http_status = HTTPStatus.BAD_REQUEST


class InvalidSelectionError(InvalidRequestError):
    """A period label or range cannot be parsed, or selects nothing."""


class NotFoundError(InvalidRequestError):
    """The resource does not exist, or the caller may not see it. The message does not reveal which."""

    http_status = HTTPStatus.NOT_FOUND


class ConcurrentModificationError(ReportfanError):
    """Another process changed or holds the data that an operation needs. Repeating the operation is safe."""

    http_status = HTTPStatus.CONFLICT


class ProjectError(ReportfanError):
    """A project file or a setting is invalid."""

    exit_status = EXIT_USAGE_ERROR
    http_status = HTTPStatus.CONFLICT


class RenderError(ReportfanError):
    """One subscriber's mail could not be rendered."""

    http_status = HTTPStatus.CONFLICT


class DataError(ReportfanError):
    """A source could not be read, or returned data that cannot be used."""

    http_status = HTTPStatus.BAD_GATEWAY


class DataNotReadyError(DataError):
    """The report's `ready` query says that the period's data is incomplete."""


class RunCancelledError(DataError):
    """An event's run must not be sent, and reading it again would not change that."""


class LedgerError(ReportfanError):
    """The ledger is missing, misconfigured or of another format. Only `LedgerUnavailableError` is worth a retry."""

    exit_status = EXIT_USAGE_ERROR
    http_status = HTTPStatus.SERVICE_UNAVAILABLE


class LedgerNotFoundError(LedgerError):
    """No ledger has been created at the configured URL."""


class LedgerOutdatedError(LedgerError):
    """The ledger has the format of an older release, and has not been migrated."""


class LedgerUnavailableError(LedgerError):
    """The database did not respond or could not write. A commit in progress may or may not have taken effect."""

    exit_status = EXIT_NEEDS_ATTENTION


class LedgerRestoredError(LedgerUnavailableError):
    """The ledger is a restored copy that may lack sent mail, so writes are blocked until an operator recovers it."""
