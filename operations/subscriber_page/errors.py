"""The errors of a subscriber's requests. The page shows a translated text for each class, never the message."""

from http import HTTPStatus

from core.errors import InvalidRequestError, NotFoundError, ReportfanError


class InvalidLinkError(NotFoundError):
    """The token is malformed, or does not grant what the request asks for."""


class ExpiredLinkError(NotFoundError):
    """The token was valid, but its time has passed."""

    http_status = HTTPStatus.GONE


class MailUnavailableError(NotFoundError):
    """The mail's content has been pruned or erased, or the mail is not the caller's."""


class UnknownSubscriberError(NotFoundError):
    """The link is valid, but its subscriber has been erased or is no longer known."""


class ArchiveUnavailableError(NotFoundError):
    """No report with an archive has this subscriber in its audience at an address that can be mailed."""


class InvalidPauseDateError(InvalidRequestError):
    """The end of a pause is missing, malformed, or outside the allowed range."""


class RateLimitError(InvalidRequestError):
    """The subscriber has made too many requests of one kind."""

    http_status = HTTPStatus.TOO_MANY_REQUESTS


class ServiceBusyError(ReportfanError):
    """The request cannot be served now. Repeating it later is safe."""

    http_status = HTTPStatus.SERVICE_UNAVAILABLE
